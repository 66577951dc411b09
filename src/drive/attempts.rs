//! Keeps a drive going through faults and quota resets, for as long as its clock allows.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::reviewer::DriveReviewer;
use crate::episode::{Run, Suspension};
use crate::journal::Journal;
use crate::model;
use crate::panel::Retries;
use crate::plan::Execution;
use crate::protocol::ending::Unscored;
use crate::util::period::Period;

/// So that a server which says "now" is not asked without a pause.
const SHORTEST_WAIT: Duration = Duration::from_secs(1);

/// `None` once the run is closed.
pub async fn persist(
    run: &Run<'_>,
    journal: &mut Journal,
    execution: &Execution,
    reviewer: &DriveReviewer,
    interruption: &CancellationToken,
) -> Option<Suspension> {
    let (deadline, mut retries) = (reviewer.deadline, Retries::new(execution, journal.state()));
    // A call waits by itself for `--max-wait`. Unless the user has set that, a drive gives a quota all of its time.
    let outwaits_calls = execution.max_wait == Execution::default().max_wait;
    while !journal.state().is_closed {
        // The deadline cuts off whatever is under way. One more attempt then ends the episode, and runs the checks.
        let is_overdue = Instant::now() >= deadline;
        let cut_off = interruption.run_until_cancelled(async {
            if is_overdue { std::future::pending().await } else { sleep_until(deadline).await }
        });
        let attempt = run.attempt(journal, async { cut_off.await.unwrap_or_default() });
        let mut suspension = model::with_deadline(deadline, Box::pin(attempt)).await.err()?;
        suspension.cause = run.rules.secrets.redact(&suspension.cause).into_owned();
        if interruption.is_cancelled() || is_overdue || journal.is_broken() {
            return Some(suspension);
        }
        let left = deadline.saturating_duration_since(Instant::now());
        let wait = match suspension.reopens_in {
            _ if left.is_zero() => continue,
            Some(wait) if wait < left && outwaits_calls => wait.max(SHORTEST_WAIT),
            _ if suspension.is_blocking => return Some(suspension),
            _ => match retries.delay_after(&suspension, journal.state()) {
                Some(delay) => delay,
                None => return Some(suspension),
            },
        };
        let waiting = format!("waiting {}", Period(wait.max(SHORTEST_WAIT)));
        reviewer.display.say(&format!("{waiting} to try again: {}", suspension.cause));
        reviewer.display.act(&waiting);
        if interruption.run_until_cancelled(sleep_until(deadline.min(Instant::now() + wait))).await.is_none() {
            return Some(Suspension::new(Unscored::Interrupted, "stopped by a signal"));
        }
    }
    None
}
