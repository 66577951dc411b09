//! When one call is tried again: a few times after any passing fault, and for as long as an outage lasts.

use std::time::{Duration, SystemTime};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::time::Instant;

use super::failure::{Failure, Kind};
use super::outage::{Health, Mark};
use crate::util::period::Period;

const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
/// A rate limit always passes, so it is given this many times the retries of other faults.
const RATE_LIMIT_PATIENCE: u32 = 3;
/// So that a server which is down, or says "now", is not asked without a pause.
const SHORTEST_WAIT: Duration = Duration::from_secs(1);
/// A shorter pause is not worth a word.
const NOTICEABLE: Duration = Duration::from_secs(4);

tokio::task_local! {
    static DEADLINE: Instant;
}

/// No call within `work` waits for a quota that resets after the deadline.
pub async fn with_deadline<T>(deadline: Instant, work: impl Future<Output = T>) -> T {
    DEADLINE.scope(deadline, work).await
}

#[derive(Clone, Copy, Debug)]
pub struct RetryPolicy {
    pub retries: u32,
    pub first_delay: Duration,
    /// For one try.
    pub deadline: Duration,
    pub idle: Duration,
    /// For an outage, or for a quota to reset.
    pub max_wait: Duration,
}

pub struct Retry<'a> {
    retry_policy: RetryPolicy,
    health: &'a Health,
    delays: ExponentialBackoff,
    strikes: u32,
    /// As the last try failed.
    mark: Option<Mark>,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Retrying,
    Waiting,
    /// With a second set of retries, which is the last.
    Recovering,
}

pub struct Pause {
    pub length: Duration,
    /// What the user is to hear, before the cause.
    pub notice: Option<String>,
}

impl<'a> Retry<'a> {
    pub fn new(retry_policy: RetryPolicy, health: &'a Health) -> Self {
        Self { retry_policy, health, delays: delays(retry_policy), strikes: 0, mark: None, stage: Stage::Retrying }
    }

    /// `None` if the call is to be given up. A failure that `may_be_waited_out` cost nothing, and came from an address
    /// that is known to be right.
    pub fn pause_after(&mut self, failure: &Failure, may_be_waited_out: bool) -> Option<Pause> {
        let now = self.health.note_failure();
        let left = self.health.wait_left(self.retry_policy.max_wait);
        if failure.kind == Kind::NoQuota {
            let until_deadline = DEADLINE.try_with(|deadline| deadline.saturating_duration_since(Instant::now()));
            let left = left.min(until_deadline.unwrap_or(left));
            let length = failure.wait.filter(|wait| *wait <= left && !left.is_zero())?.max(SHORTEST_WAIT);
            let notice = || format!("waiting {}, until {}, for the quota to reset:", Period(length), clock_in(length));
            return Some(Pause { length, notice: self.health.announce().then(notice) });
        }
        // While other calls are answered, it is this request that fails, and waiting will not mend it.
        let is_outage = self.mark.replace(now).is_none_or(|before| before == now) && may_be_waited_out;
        if self.stage == Stage::Waiting && !is_outage {
            // The outage used up the retries, and a server that has just come back often fails a few more.
            *self = Self { mark: self.mark, stage: Stage::Recovering, ..Self::new(self.retry_policy, self.health) };
        }
        let length = failure.wait.max(self.delays.next()).unwrap_or_default();
        self.strikes =
            self.strikes.saturating_add(if failure.kind == Kind::Transient { RATE_LIMIT_PATIENCE } else { 1 });
        if self.strikes <= self.retry_policy.retries.saturating_mul(RATE_LIMIT_PATIENCE) {
            let is_noticeable = failure.wait.is_some() || length >= NOTICEABLE;
            let notice = is_noticeable.then(|| format!("waiting {} s to retry", length.as_secs_f64().ceil()));
            return Some(Pause { length, notice });
        }
        if !is_outage || left.is_zero() {
            return None;
        }
        if self.stage == Stage::Retrying {
            self.stage = Stage::Waiting;
        }
        let notice = || format!("waiting for an outage to end, until {} at most (--max-wait):", clock_in(left));
        Some(Pause { length: length.max(SHORTEST_WAIT).min(left), notice: self.health.announce().then(notice) })
    }
}

fn delays(retry_policy: RetryPolicy) -> ExponentialBackoff {
    let backoff = ExponentialBuilder::new().with_jitter().without_max_times();
    backoff.with_min_delay(retry_policy.first_delay).with_max_delay(LONGEST_BACKOFF).build()
}

/// The time after this wait.
fn clock_in(wait: Duration) -> String {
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
            let mut retry = Retry::new(retry_policy, &health);
            let goes_on = |event: &char| match event {
                'a' => {
                    health.note_answer();
                    true
                }
                _ => retry.pause_after(&Failure::transient("down"), *event == 'x').is_some(),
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
