//! A panel that plays rounds, drops each method that is shown to be worse, and stops when its question is settled.
//! `stats/race.rs` has the verdict, and `journal/race.rs` reads it from a panel's outcomes.

mod scheduler;
#[cfg(test)]
mod simulation;
mod source;
mod terms;

pub(super) use self::source::RaceRuns;
pub(super) use self::terms::{apply_options, ensure_attended, note_replaced};
