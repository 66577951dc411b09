//! What the runner tells whoever shows its progress.

use std::time::Duration;

use super::guard::Guard;
use crate::journal::{Event, Outcome, RunState};
use crate::plan::PlannedRun;

pub enum Update<'a> {
    /// `state` includes the event. There is no event where another process has written the journal.
    Advanced { run: &'a PlannedRun, event: Option<&'a Event>, state: &'a RunState },
    /// Before another attempt.
    Waiting { run: &'a PlannedRun, delay: Duration, cause: &'a str },
    /// The runner does not go on with this run, whether or not it is closed.
    Finished { outcome: &'a Outcome },
}

pub trait Observer: Send + Sync {
    fn update(&self, update: Update<'_>, guard: &Guard);
}
