//! A panel's runs in the formats that other tools read.

mod atif;
mod outcomes;
mod patch;
mod runs;
mod steps;

pub use atif::atif;
pub use outcomes::release;
pub use patch::patch;
pub use runs::runs;
pub use steps::StepRows;

pub use super::input::{MANIFEST_FILE, OUTCOMES_FILE};

/// A file's text, and what the user must know that it lacks.
pub struct Exported {
    pub text: String,
    pub warnings: Vec<String>,
}
