//! Tracks a model's outages across all the calls to it. One model may be down while others at its address answer.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

#[derive(Default)]
pub struct Health(Mutex<State>);

#[derive(Default)]
struct State {
    answers: u64,
    /// The first failure since the last answer.
    down_since: Option<Instant>,
    /// The user has been told of this outage.
    is_announced: bool,
}

/// How many answers a model has given. By comparing two counts, a call can tell whether other calls were answered
/// between.
#[derive(Clone, Copy, PartialEq)]
pub struct AnswerCount(u64);

impl Health {
    /// Records an answer. Returns the length of the outage that it ends, if the user was told of that outage.
    pub fn note_answer(&self) -> Option<Duration> {
        let mut state = self.0.lock();
        state.answers += 1;
        let was_announced = std::mem::take(&mut state.is_announced);
        state.down_since.take().filter(|_| was_announced).map(|since| since.elapsed())
    }

    pub fn note_failure(&self) -> AnswerCount {
        let mut state = self.0.lock();
        state.down_since.get_or_insert_with(Instant::now);
        AnswerCount(state.answers)
    }

    /// True only for the first call that asks in each outage.
    pub fn announce(&self) -> bool {
        !std::mem::replace(&mut self.0.lock().is_announced, true)
    }

    /// What is left of `max_wait` for this outage.
    pub fn wait_left(&self, max_wait: Duration) -> Duration {
        self.0.lock().down_since.map_or(max_wait, |since| max_wait.saturating_sub(since.elapsed()))
    }
}
