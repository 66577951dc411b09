//! What a person sees while a command runs: lines and progress on standard error, questions, and the log.

mod drive;
mod forecast;
mod human;
pub mod log;
mod progress;
mod race;
mod terminal;

pub use self::drive::{DriveProgress, drive_money};
pub use self::forecast::Forecast;
pub use self::human::{approve, human_controller};
pub use self::progress::{Bar, JobProgress, PanelProgress};
pub use self::terminal::show;

/// Writes a line to standard error, and to the log.
pub fn say(text: &str) {
    tracing::info!("{text}");
}
