//! Decides when a call is tried again: a few times after a transient fault, and for as long as an outage lasts.

use std::time::{Duration, SystemTime};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::time::Instant;

use super::failure::{FailureKind, RequestFailure};
use super::outage::{AnswerCount, Health};
use crate::util::period::Period;

const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
/// A rate limit always ends, so it is given this many times the retries of other faults.
const RATE_LIMIT_RETRY_FACTOR: u32 = 3;
/// The shortest wait during an outage or for a quota, even if the server asks for none.
const SHORTEST_WAIT: Duration = Duration::from_secs(1);
/// The user is not told of a shorter wait.
const SHORTEST_ANNOUNCED_WAIT: Duration = Duration::from_secs(4);

tokio::task_local! {
    static DEADLINE: Instant;
}

/// Runs `work`, in which no call waits for a quota that resets after `deadline`.
pub async fn with_deadline<T>(deadline: Instant, work: impl Future<Output = T>) -> T {
    DEADLINE.scope(deadline, work).await
}

#[derive(Clone, Copy, Debug)]
pub struct RetryPolicy {
    pub retries: u32,
    pub first_delay: Duration,
    /// The time limit of one try.
    pub deadline: Duration,
    /// The longest time that a response may go without progress.
    pub idle: Duration,
    /// The longest wait for an outage to end, or for a quota to reset.
    pub max_wait: Duration,
}

/// The retries of one call.
pub struct RetryState<'a> {
    retry_policy: RetryPolicy,
    health: &'a Health,
    delays: ExponentialBackoff,
    /// A transient fault adds [`RATE_LIMIT_RETRY_FACTOR`], and a rate limit 1.
    weighted_failures: u32,
    /// The model's count of answers when this call last failed.
    answers_at_last_failure: Option<AnswerCount>,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Retrying,
    /// The retries are used up, and the call is waiting for an outage to end.
    Waiting,
    /// The outage has ended, and the call has a second and last set of retries.
    Recovering,
}

pub struct RetryDelay {
    pub length: Duration,
    /// A warning for the user, which the cause of the failure follows.
    pub notice: Option<String>,
}

impl<'a> RetryState<'a> {
    pub fn new(retry_policy: RetryPolicy, health: &'a Health) -> Self {
        Self {
            retry_policy,
            health,
            delays: delays(retry_policy),
            weighted_failures: 0,
            answers_at_last_failure: None,
            phase: Phase::Retrying,
        }
    }

    /// How long to wait before the next try, or `None` to give up. `may_be_waited_out` says that the failure cost
    /// nothing, and came from an address that is known to be right.
    pub fn pause_after(&mut self, failure: &RequestFailure, may_be_waited_out: bool) -> Option<RetryDelay> {
        let answers = self.health.note_failure();
        let left = self.health.wait_left(self.retry_policy.max_wait);
        if failure.kind == FailureKind::NoQuota {
            let until_deadline = DEADLINE.try_with(|deadline| deadline.saturating_duration_since(Instant::now()));
            let left = left.min(until_deadline.unwrap_or(left));
            let length = failure.wait.filter(|wait| *wait <= left && !left.is_zero())?.max(SHORTEST_WAIT);
            let notice =
                || format!("waiting {}, until {}, for the quota to reset:", Period(length), date_after(length));
            return Some(RetryDelay { length, notice: self.health.announce().then(notice) });
        }
        // If other calls are answered meanwhile, this request is at fault, and waiting will not help.
        let is_outage =
            self.answers_at_last_failure.replace(answers).is_none_or(|before| before == answers) && may_be_waited_out;
        if self.phase == Phase::Waiting && !is_outage {
            // The outage used up the retries, and a server that has just come back often fails a few more.
            *self = Self {
                answers_at_last_failure: self.answers_at_last_failure,
                phase: Phase::Recovering,
                ..Self::new(self.retry_policy, self.health)
            };
        }
        let length = failure.wait.max(self.delays.next()).unwrap_or_default();
        let weight = if failure.kind == FailureKind::Transient { RATE_LIMIT_RETRY_FACTOR } else { 1 };
        self.weighted_failures = self.weighted_failures.saturating_add(weight);
        if self.weighted_failures <= self.retry_policy.retries.saturating_mul(RATE_LIMIT_RETRY_FACTOR) {
            let is_noticeable = failure.wait.is_some() || length >= SHORTEST_ANNOUNCED_WAIT;
            let notice = is_noticeable.then(|| format!("waiting {} s to retry", length.as_secs_f64().ceil()));
            return Some(RetryDelay { length, notice });
        }
        if !is_outage || left.is_zero() {
            return None;
        }
        if self.phase == Phase::Retrying {
            self.phase = Phase::Waiting;
        }
        let notice = || format!("waiting for an outage to end, until {} at most (--max-wait):", date_after(left));
        Some(RetryDelay { length: length.max(SHORTEST_WAIT).min(left), notice: self.health.announce().then(notice) })
    }
}

fn delays(retry_policy: RetryPolicy) -> ExponentialBackoff {
    let backoff = ExponentialBuilder::new().with_jitter().without_max_times();
    backoff.with_min_delay(retry_policy.first_delay).with_max_delay(LONGEST_BACKOFF).build()
}

/// The date and time at which this wait ends.
fn date_after(wait: Duration) -> String {
    httpdate::fmt_http_date(SystemTime::now() + wait)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_that_fails_alone_is_given_up_and_an_outage_renews_the_retries_once() {
        let hour = Duration::from_secs(3600);
        let retry_policy =
            RetryPolicy { retries: 1, first_delay: Duration::ZERO, deadline: hour, idle: hour, max_wait: hour };
        // Each `x` is a failure of this call, each `$` one that was billed, and each `a` an answer to another call.
        let survived = |history: &str| {
            let health = Health::default();
            let mut retry = RetryState::new(retry_policy, &health);
            let goes_on = |event: &char| match event {
                'a' => {
                    health.note_answer();
                    true
                }
                _ => retry.pause_after(&RequestFailure::transient("down"), *event == 'x').is_some(),
            };
            history.chars().take_while(goes_on).collect::<String>()
        };
        assert_eq!(survived("xxxxxx"), "xxxxxx");
        assert_eq!(survived("xaxax"), "xa");
        assert_eq!(survived("$$$"), "$");
        assert_eq!(survived("xxxaxax"), "xxxaxa");
        assert_eq!(survived("xxx$xxax"), "xxx$xxa");
    }
}
