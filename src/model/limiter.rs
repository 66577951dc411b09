//! Limits the calls in flight to one server. The limit is halved on a rate-limit error, and grows slowly with each
//! answer.

use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};
use tracing::debug;

#[derive(Default)]
pub struct Limiter {
    state: Mutex<State>,
    freed: Notify,
}

#[derive(Default)]
struct State {
    in_flight: usize,
    /// `None` until the first rate-limit error.
    limit: Option<f64>,
    not_before: Option<Instant>,
    /// Counts the halvings, so that one burst of refusals causes only one.
    halvings: u64,
}

pub struct Permit<'a> {
    limiter: &'a Limiter,
    halvings: u64,
}

impl Limiter {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub async fn admit(&self) -> Permit<'_> {
        loop {
            let freed = self.freed.notified();
            let pause = {
                let mut state = self.state();
                let pause = state.not_before.filter(|moment| *moment > Instant::now());
                if pause.is_none() && state.limit.is_none_or(|limit| state.in_flight < limit as usize) {
                    state.in_flight += 1;
                    return Permit { limiter: self, halvings: state.halvings };
                }
                pause
            };
            match pause {
                Some(moment) => sleep_until(moment).await,
                None => freed.await,
            }
        }
    }
}

impl Permit<'_> {
    pub fn answered(self) {
        let mut state = self.limiter.state();
        state.limit = state.limit.map(|limit| limit + 1.0 / limit);
    }

    /// Records a rate-limit error. `wait` is what the server asked for, and applies to every caller.
    pub fn refused(self, wait: Option<Duration>) {
        let mut state = self.limiter.state();
        if state.halvings == self.halvings {
            state.halvings += 1;
            state.limit = Some((state.in_flight as f64 / 2.0).max(1.0));
            debug!(limit = state.limit, "lowered the limit on calls in flight");
        }
        state.not_before = state.not_before.max(wait.map(|wait| Instant::now() + wait));
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.limiter.state().in_flight -= 1;
        self.limiter.freed.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn one_burst_of_refusals_halves_the_limit_once_and_answers_raise_it() {
        let limiter = Limiter::default();
        let admit_all = || Vec::from_iter(std::iter::from_fn(|| limiter.admit().now_or_never()).take(8));
        admit_all().into_iter().for_each(|permit| permit.refused(None));
        assert_eq!(admit_all().len(), 4);
        (0..2).for_each(|_| admit_all().into_iter().for_each(Permit::answered));
        assert_eq!(admit_all().len(), 5);
    }
}
