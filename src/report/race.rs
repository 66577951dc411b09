//! How a race went, as a leaderboard holds it.

use serde::Serialize;

use crate::stats::Standings;

pub struct RaceRecord {
    pub standings: Standings,
    /// Of its methods, as their leaderboard has them.
    pub names: Vec<String>,
    pub planned_rounds: usize,
    /// How many cases the counted rounds were on.
    pub cases_played: usize,
    pub skipped: Vec<SkippedRun>,
    /// What was billed for each run that was started and is not counted.
    pub uncounted_bills: Vec<f64>,
}

impl RaceRecord {
    pub fn skips_of(&self, method: &str) -> usize {
        self.skipped.iter().filter(|run| run.method == method).count()
    }
}

#[derive(Clone, Serialize)]
pub struct SkippedRun {
    pub method: String,
    pub round: usize,
    pub id: String,
    pub cause: String,
}
