//! What interruptions have cost a Worker in an episode, and the turns and time that it gets back for that.

use serde::{Deserialize, Serialize};

use crate::protocol::ending::Ending;
use crate::workspace::SavedState;

/// The most that a Worker which is recalled gets back of what it has used.
const RECALL_ALLOWANCE: WorkerUse = WorkerUse { turns: 20, millis: 600_000 };

/// In one episode. An agent whose own work destroys its sandbox each time would otherwise never reach its limits.
const MAX_REFUNDS: u32 = 3;

/// How an interruption undid an agent's work, which cannot be replayed. The later ones undo more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Setback {
    /// The step's set-up ran again, to start its servers.
    SetUpRepeated,
    /// The sandbox is as it was last saved.
    ToLastSave,
    /// The sandbox is as it was when the step began.
    ToStart,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct WorkerUse {
    pub turns: u32,
    pub millis: u64,
}

impl WorkerUse {
    fn less(self, other: Self) -> Self {
        Self { turns: self.turns.saturating_sub(other.turns), millis: self.millis.saturating_sub(other.millis) }
    }
}

/// How an episode had ended before its Worker was recalled, and how it will end again.
#[derive(Clone, Debug)]
pub struct EarlierEnd {
    pub ending: Ending,
    pub detail: String,
    /// The files that are graded, so that a recall is no second try. `None` if the recall's own are graded.
    pub state: Option<SavedState>,
}

#[derive(Clone, Debug, Default)]
pub struct Setbacks {
    /// The largest of those that the Worker has not been told of.
    pub untold: Option<Setback>,
    /// The number of turns when it was last told of one.
    pub told_at: Option<u32>,
    /// The number of turns when this attempt began, if the one before ended in the middle of an assignment.
    pub cut_off_at: Option<u32>,
    pub recalled_from: Option<EarlierEnd>,
    pub is_recall_untold: bool,
    refunded: WorkerUse,
    refunds: u32,
    counted_at_last_save: WorkerUse,
}

impl Setbacks {
    pub(super) fn counted(&self, used: WorkerUse) -> WorkerUse {
        used.less(self.refunded)
    }

    pub(super) fn save(&mut self, used: WorkerUse) {
        self.counted_at_last_save = self.counted(used);
    }

    /// The turns and the time that went into the lost work no longer count.
    pub(super) fn add(&mut self, setback: Setback, used: WorkerUse) {
        self.untold = self.untold.max(Some(setback));
        let refunded = match setback {
            Setback::SetUpRepeated => return,
            Setback::ToLastSave => used.less(self.counted_at_last_save),
            Setback::ToStart => used,
        };
        if refunded.turns > self.refunded.turns && self.refunds < MAX_REFUNDS {
            self.refunded = refunded;
            self.refunds += 1;
        }
    }

    /// A server that starts again may write a new port or token to a file, which the tests must then find. Only a Worker
    /// that a limit cut off has more to gain from its new turns than to lose with that file.
    pub(super) fn recall(&mut self, end: EarlierEnd, has_lost_server: bool, used: WorkerUse) {
        let was_done = matches!(end.ending, Ending::Stopped | Ending::Finished);
        let keeps_files = self.untold.is_none() && !(has_lost_server && was_done);
        self.recalled_from = Some(EarlierEnd { state: end.state.filter(|_| keeps_files), ..end });
        self.is_recall_untold = true;
        self.refunded = used.less(self.counted(used).less(RECALL_ALLOWANCE));
        self.save(used);
    }

    pub(super) fn tell(&mut self, turns: u32) {
        self.told_at = self.untold.take().map(|_| turns).or(self.told_at);
        self.is_recall_untold = false;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_files_from_before_a_recall_are_graded_unless_they_lack_work_or_may_name_a_lost_server() {
        let keeps_files = |ending, has_lost_server, untold| {
            let state = Some(SavedState { workspace: "0".repeat(64).parse().unwrap(), outside: None });
            let mut setbacks = Setbacks { untold, ..Setbacks::default() };
            setbacks.recall(EarlierEnd { ending, detail: String::new(), state }, has_lost_server, WorkerUse::default());
            setbacks.recalled_from.unwrap().state.is_some()
        };
        assert!(keeps_files(Ending::Stopped, false, None));
        assert!(keeps_files(Ending::AgentTimeout, true, None) && keeps_files(Ending::OutOfTurns, true, None));
        assert!(!keeps_files(Ending::Stopped, true, None));
        assert!(!keeps_files(Ending::AgentTimeout, false, Some(Setback::SetUpRepeated)));
    }

    #[test]
    fn lost_work_is_refunded_three_times() {
        let used = |turns: u32| WorkerUse { turns, millis: 1000 * u64::from(turns) };
        let mut setbacks = Setbacks::default();
        setbacks.save(used(10));
        let mut counted_after = |setback, turns| {
            setbacks.add(setback, used(turns));
            let counted = setbacks.counted(used(turns));
            assert_eq!(counted.millis, used(counted.turns).millis);
            counted.turns
        };
        assert_eq!(counted_after(Setback::SetUpRepeated, 15), 15);
        assert_eq!(counted_after(Setback::ToLastSave, 15), 10);
        assert_eq!(counted_after(Setback::ToLastSave, 15), 10);
        assert_eq!(counted_after(Setback::ToLastSave, 18), 10);
        assert_eq!(counted_after(Setback::ToStart, 20), 0);
        assert_eq!(counted_after(Setback::ToStart, 27), 7);
    }
}
