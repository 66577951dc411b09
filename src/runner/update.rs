//! What the runner tells whoever shows its progress.

use std::sync::Arc;
use std::time::Duration;

use super::guard::Guard;
use crate::journal::{Event, Outcome, RunState};
use crate::plan::{Method, PlannedRun};
use crate::protocol::setting::Setting;
use crate::stats::Standings;

pub enum Update<'a> {
    /// `state` includes the event. There is no event where another process has written the journal.
    Advanced { run: &'a PlannedRun, event: Option<&'a Event>, state: &'a RunState },
    /// Before another attempt.
    Waiting { run: &'a PlannedRun, delay: Duration, cause: &'a str },
    /// The runner does not go on with this run, whether or not it is closed.
    Finished { outcome: &'a Outcome },
    /// How the race of a setting stands. `open_runs` is the most that each method could still need.
    Race { setting: Setting, methods: &'a [Arc<Method>], standings: &'a Standings, open_runs: &'a [usize] },
}

pub trait Observer: Send + Sync {
    fn update(&self, update: Update<'_>, guard: &Guard);
}
