//! What a plan says of a race, and the order of a race's rounds.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::key::RunKey;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RaceTerms {
    /// In points. A smaller lead does not matter to the user.
    pub margin: f64,
    /// By the run's id, why each run that the race went on without stayed unscored. It is never counted later, since
    /// that could take back a verdict.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub skipped: BTreeMap<String, String>,
    /// How each race stood that a change of methods, tasks or margin has replaced.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replaced: Vec<String>,
}

impl RaceTerms {
    pub const DEFAULT_MARGIN: f64 = 6.0;

    pub fn ensure_margin(points: f64) -> Result<()> {
        ensure!(
            (1.0..=50.0).contains(&points),
            "the margin is in percentage points, from 1 to 50, and not {points}; for six points, write 6"
        );
        Ok(())
    }

    pub fn parse_margin(text: &str) -> Result<f64> {
        let points = text.parse()?;
        Self::ensure_margin(points).map(|()| points)
    }

    /// Sorts the runs of one setting into rounds: pass by pass, and each pass shuffled anew. It is the same on every
    /// machine, and a task's place among the others does not depend on which tasks there are.
    pub fn round_order(seed: u64, key: &RunKey) -> (u32, [u8; 32]) {
        (key.repeat_id, blake3::hash(format!("round\0{seed}\0{}\0{}", key.repeat_id, key.case_id).as_bytes()).into())
    }
}

impl Default for RaceTerms {
    fn default() -> Self {
        Self { margin: Self::DEFAULT_MARGIN, skipped: BTreeMap::new(), replaced: Vec::new() }
    }
}
