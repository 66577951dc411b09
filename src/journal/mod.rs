//! What a panel's folder records. The journal is the run: every state, score and cost is a fold
//! over its events.

mod budget;
mod drive;
mod episode;
mod event;
mod folder;
mod inbox;
mod lock;
mod meter;
mod outcome;
#[cfg(test)]
mod properties;
mod race;
mod reader;
mod regrade;
mod services;
mod setbacks;
mod state;
mod takeover;
mod team;
mod writer;

pub use budget::{spent, spent_before};
pub use drive::{BranchChanges, BranchState, ChangedFile, DriveSpec, FileChange, Start};
pub use episode::{Cycle, Episode, Phase};
pub use event::{Call, Event, JOURNAL_FORMAT, Record, RejectReason};
pub use folder::Folder;
pub use inbox::Inbox;
pub use lock::{Lock, LockHeld};
pub use outcome::{MemberSpend, OptionUse, Outcome, RoleSpend, RunStatus, StepOutcome};
pub use race::{PartInRace, Race};
pub use reader::{FoldedJournal, read, read_run};
pub use regrade::{Regrade, Regraded, RegradedStep};
pub use setbacks::{EarlierEnd, Setback};
pub use state::RunState;
pub use takeover::TAKEN_OVER;
pub use writer::Journal;
