//! When one call is tried again: a few times after any passing fault, and for as long as an outage lasts.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

use super::failure::{Failure, Kind};
use super::outage::{Health, Mark};
use crate::protocol::period::Period;

const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
/// A rate limit always passes, so it is given this many times the retries of other faults.
const RATE_LIMIT_PATIENCE: u32 = 3;
/// A shorter pause is not worth a word.
const NOTICEABLE: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, Debug)]
pub struct Patience {
    pub retries: u32,
    pub first_delay: Duration,
    /// For one try.
    pub deadline: Duration,
    pub idle: Duration,
    /// For an outage, or for a quota to reset.
    pub max_wait: Duration,
}

pub struct Retry<'a> {
    patience: Patience,
    health: &'a Health,
    delays: ExponentialBackoff,
    strikes: u32,
    /// As the last try failed.
    mark: Option<Mark>,
}

pub struct Pause {
    pub length: Duration,
    /// What the user is to hear, before the cause.
    pub notice: Option<String>,
}

impl<'a> Retry<'a> {
    pub fn new(patience: Patience, health: &'a Health) -> Self {
        let backoff = ExponentialBuilder::new().with_jitter().without_max_times();
        let delays = backoff.with_min_delay(patience.first_delay).with_max_delay(LONGEST_BACKOFF).build();
        Self { patience, health, delays, strikes: 0, mark: None }
    }

    /// `None` if the call is to be given up. A try that `is_billed` is never repeated for a whole outage.
    pub fn pause_after(&mut self, failure: &Failure, is_billed: bool) -> Option<Pause> {
        self.health.note_failure();
        let left = self.health.wait_left(self.patience.max_wait);
        if failure.kind == Kind::NoQuota {
            let length = failure.wait.filter(|wait| *wait <= left && !left.is_zero())?.max(Duration::from_secs(1));
            return Some(Pause { length, notice: Some(format!("waiting {} for the quota to reset:", Period(length))) });
        }
        // While other calls are answered, it is this request that fails, and waiting will not mend it.
        let now = self.health.mark();
        let is_outage = self.mark.replace(now).is_none_or(|before| before == now) && self.health.is_known();
        let length = failure.wait.max(self.delays.next()).unwrap_or_default();
        self.strikes =
            self.strikes.saturating_add(if failure.kind == Kind::Transient { RATE_LIMIT_PATIENCE } else { 1 });
        if self.strikes <= self.patience.retries.saturating_mul(RATE_LIMIT_PATIENCE) {
            let is_noticeable = failure.wait.is_some() || length >= NOTICEABLE;
            let notice = is_noticeable.then(|| format!("waiting {} s to retry", length.as_secs_f64().ceil()));
            return Some(Pause { length, notice });
        }
        let notice = format!("waiting up to {} (--max-wait) for the end of an outage:", Period(self.patience.max_wait));
        (is_outage && !is_billed && !left.is_zero()).then(|| Pause { length: length.min(left), notice: Some(notice) })
    }
}
