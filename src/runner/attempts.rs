//! Whether, and when, a run that was suspended is tried again. A single model call's retries are `model`'s.

use std::time::Duration;

use tokio::time::Instant;

use crate::episode::Suspension;
use crate::journal::Outcome;
use crate::plan::Execution;
use crate::protocol::ending::Unscored;

/// After a provider's fault, an attempt waits this many times as long as a call's first retry.
const PROVIDER_DELAY_FACTOR: u32 = 10;
/// So that a server which says "now" is not asked without a pause.
const SHORTEST_QUOTA_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct AttemptPolicy {
    max_attempts: u32,
    first_delay: Duration,
    /// A drive's.
    pub deadline: Option<Instant>,
    /// A call waits for a quota by itself, for `--max-wait`. Unless the user has set that, a drive waits to its deadline.
    waits_for_quotas: bool,
}

impl AttemptPolicy {
    pub fn new(execution: &Execution, deadline: Option<Instant>) -> Self {
        Self {
            max_attempts: execution.max_attempts,
            first_delay: execution.retry_delay(),
            deadline,
            waits_for_quotas: deadline.is_some() && execution.max_wait == Execution::default().max_wait,
        }
    }

    fn time_left(&self) -> Duration {
        self.deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()))
    }

    pub fn is_overdue(&self) -> bool {
        self.time_left().is_zero()
    }
}

/// The attempts at one run.
pub struct Attempts {
    progress: usize,
    /// In a row, since the run last got further.
    failures: u32,
}

impl Attempts {
    pub fn new(run: &Outcome) -> Self {
        Self { progress: run.progress(), failures: 0 }
    }

    /// Counts an attempt that left the run as it is `now`. Gives the wait before the next, if there is to be one.
    pub fn next(&mut self, policy: &AttemptPolicy, why: &Suspension, now: &Outcome) -> Option<Duration> {
        let has_progress = now.progress() > std::mem::replace(&mut self.progress, now.progress());
        self.count(policy, why, has_progress, policy.time_left()).map(|wait| wait.min(policy.time_left()))
    }

    fn count(
        &mut self,
        policy: &AttemptPolicy,
        why: &Suspension,
        has_progress: bool,
        left: Duration,
    ) -> Option<Duration> {
        if let Some(wait) = why.reopens_in.filter(|wait| policy.waits_for_quotas && *wait < left) {
            return Some(wait.max(SHORTEST_QUOTA_WAIT));
        }
        self.failures = match (has_progress, why.ending) {
            // A job that worked until its time limit has not failed.
            (true, Unscored::Interrupted) => 0,
            (true, _) => 1,
            (false, _) => self.failures + 1,
        };
        let factor = if why.ending == Unscored::ProviderError { PROVIDER_DELAY_FACTOR } else { 1 };
        let is_worth_it = self.failures < policy.max_attempts && !why.is_blocking && !why.is_final;
        is_worth_it.then(|| policy.first_delay.saturating_mul(factor).saturating_mul(self.failures))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The wait in seconds after each attempt, of which these made progress.
    fn waits(policy: AttemptPolicy, why: &Suspension, progress: &[bool]) -> Vec<Option<u64>> {
        let mut attempts = Attempts { progress: 0, failures: 0 };
        let left = Duration::from_secs(3600);
        progress.iter().map(|&made| attempts.count(&policy, why, made, left).map(|wait| wait.as_secs())).collect()
    }

    #[test]
    fn only_attempts_that_get_no_further_use_up_the_limit() {
        let policy = AttemptPolicy::new(&Execution::default(), None);
        let outage = Suspension::new(Unscored::ProviderError, "down");
        assert_eq!(
            waits(policy, &outage, &[false, false, true, false, false]),
            [Some(5), Some(10), Some(5), Some(10), None]
        );
        assert_eq!(waits(policy, &outage.blocking(), &[true]), [None]);
        let cut_off = Suspension::new(Unscored::Interrupted, "time limit");
        assert_eq!(waits(AttemptPolicy { max_attempts: 1, ..policy }, &cut_off, &[true, false]), [Some(0), None]);
    }

    #[test]
    fn a_drive_waits_for_a_quota_that_resets_before_its_deadline() {
        let quota = |seconds| Suspension {
            reopens_in: Some(Duration::from_secs(seconds)),
            ..Suspension::new(Unscored::ProviderError, "quota").blocking()
        };
        let drive = AttemptPolicy::new(&Execution::default(), Some(Instant::now()));
        assert_eq!(waits(drive, &quota(600), &[false; 4]), [Some(600); 4]);
        assert_eq!(waits(drive, &quota(7200), &[false]), [None]);
        assert_eq!(waits(AttemptPolicy::new(&Execution::default(), None), &quota(600), &[false]), [None]);
    }
}
