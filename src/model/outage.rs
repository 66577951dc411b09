//! Whether a server is down, as all the calls to it see that.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

#[derive(Default)]
pub struct Health(Mutex<State>);

#[derive(Default)]
struct State {
    /// It has sent some HTTP response, so its address is right.
    is_known: bool,
    answers: u64,
    /// The first failure since the last answer.
    down_since: Option<Instant>,
}

/// A moment in a server's history, from which a call can tell whether others were answered since.
#[derive(Clone, Copy, PartialEq)]
pub struct Mark(u64);

impl Health {
    pub fn mark(&self) -> Mark {
        Mark(self.0.lock().answers)
    }

    pub fn note_response(&self) {
        self.0.lock().is_known = true;
    }

    pub fn note_answer(&self) {
        let mut state = self.0.lock();
        state.answers += 1;
        state.down_since = None;
    }

    pub fn note_failure(&self) {
        self.0.lock().down_since.get_or_insert_with(Instant::now);
    }

    pub fn is_known(&self) -> bool {
        self.0.lock().is_known
    }

    /// What is left of `max_wait` for this outage.
    pub fn wait_left(&self, max_wait: Duration) -> Duration {
        self.0.lock().down_since.map_or(max_wait, |since| max_wait.saturating_sub(since.elapsed()))
    }
}
