//! `regrade.json`: later verdicts on a run's snapshots. It lies beside the journal, whose verdicts do not change.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::protocol::verdict::{PassPolicy, Verdict};
use crate::util::json;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Regrade {
    pub format: u32,
    /// The hash of the task as it was graded, which may have changed since it was run.
    pub task_hash: String,
    /// The steps that had ended, in the journal's order.
    pub steps: Vec<RegradedStep>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RegradedStep {
    pub step: String,
    /// One for each cycle, if they were asked for.
    pub control_points: Option<Vec<Regraded>>,
    pub end: Regraded,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Regraded {
    Verdict(Verdict),
    /// Why the snapshot could not be graded.
    Unavailable(String),
}

impl Regraded {
    pub fn passes(&self, policy: PassPolicy) -> Option<bool> {
        match self {
            Self::Verdict(verdict) => Some(verdict.policy_pass.under(policy)),
            Self::Unavailable(_) => None,
        }
    }
}

impl Regrade {
    pub const FORMAT: u32 = 1;

    pub fn file(run_dir: &Path) -> PathBuf {
        run_dir.join("regrade.json")
    }

    /// `None` if the run was never regraded.
    pub fn read(run_dir: &Path) -> Result<Option<Self>> {
        let path = Self::file(run_dir);
        path.exists().then(|| json::read_versioned(&path, Self::FORMAT)).transpose()
    }

    pub fn write(&self, run_dir: &Path) -> Result<()> {
        json::write(&Self::file(run_dir), self)
    }
}
