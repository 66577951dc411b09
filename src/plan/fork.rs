//! How a plan and a journal say that a run goes on from another run's control point.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::key::RunKey;
use crate::protocol::contract::Contract;
use crate::workspace::SavedState;

/// Where the runs of a fork begin.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fork {
    pub parent: Parent,
    /// How many lines of the parent's journal are inherited.
    pub lines: u64,
    /// At the control point. It shows that the parent is still the run that was forked.
    pub state: SavedState,
    #[serde(rename = "luck")]
    pub seed_source: SeedSource,
    /// The decision at the control point, in place of the Controller's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub contract: Option<Contract>,
}

/// A control point of a recorded run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parent {
    pub folder: PathBuf,
    pub run: RunKey,
    pub step: String,
    /// From 1.
    pub cycle: u32,
}

/// What a fork's seeds come from, in place of its own panel's seed and its own name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SeedSource {
    pub seed: u64,
    pub case_id: String,
}

impl std::fmt::Display for Parent {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}, step {}, cycle {}", self.run.id(), self.step, self.cycle)
    }
}
