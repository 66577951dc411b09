//! `drive.json`: what a drive has beyond the plan of its one run.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::config::DriveLimits;
use crate::journal::Folder;
use crate::panel::Grants;
use crate::plan::Plan;
use crate::util::json;
use crate::util::period::Period;

const FILE: &str = "drive.json";

#[derive(Clone, Serialize, Deserialize)]
pub struct DriveSpec {
    pub format: u32,
    pub repository: PathBuf,
    pub goal: String,
    pub checks: Vec<String>,
    /// Programs that the user's own flags name, which are mounted in the sandbox.
    pub programs: Vec<String>,
    /// Ignored paths that were copied, from the top of the repository.
    pub copied: Vec<PathBuf>,
    pub approve: bool,
    pub max_time: Period,
    pub max_idle_cycles: u32,
    pub check_timeout: Period,
    pub start: Start,
}

/// The repository as the drive found it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Start {
    pub head: Option<String>,
    /// The head, or the uncommitted work on top of it.
    pub commit: String,
    /// Submodules, and other repositories inside this one.
    pub nested: Vec<PathBuf>,
    /// Ignored virtual environments and `node_modules`.
    pub environments: Vec<PathBuf>,
    pub has_crates: bool,
    /// Files that are never committed: they hold a key, or are marked `skip-worktree` or `assume-unchanged`.
    pub private: BTreeSet<PathBuf>,
}

impl DriveSpec {
    pub const FORMAT: u32 = 1;

    pub fn is_in(folder: &Folder) -> bool {
        folder.path().join(FILE).exists()
    }

    pub fn read(folder: &Folder) -> Result<Self> {
        read_json(folder, FILE)
    }

    /// Git runs in the repository, under its settings, and the programs and environments are mounted in the sandbox.
    pub fn grants(&self, plan: &Plan) -> Grants {
        let mut grants = Grants::of(plan);
        grants.add("-C", [&self.repository]);
        grants.add("the program", &self.programs);
        grants.add("the environment", &self.start.environments);
        grants
    }

    pub fn set_limits(&mut self, limits: &DriveLimits) {
        self.max_time = limits.max_time.unwrap_or(self.max_time);
        self.check_timeout = limits.check_timeout.unwrap_or(self.check_timeout);
        self.max_idle_cycles = limits.max_idle_cycles.map_or(self.max_idle_cycles, u32::from);
    }

    pub fn write(&self, folder: &Folder) -> Result<()> {
        write_json(folder, FILE, self)
    }
}

pub fn read_json<T: DeserializeOwned>(folder: &Folder, name: &str) -> Result<T> {
    json::read_versioned(&folder.path().join(name), DriveSpec::FORMAT)
}

pub fn write_json(folder: &Folder, name: &str, value: &impl Serialize) -> Result<()> {
    json::write(&folder.path().join(name), value)
}
