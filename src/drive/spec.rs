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
    /// Programs that the user's own flags name, which the sandbox shows.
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
    /// Files whose content here is for no commit: they hold a key, or git was told to overlook their changes.
    #[serde(default)]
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

    /// Git runs in the repository, under its settings, and the sandbox shows the programs and environments.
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

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::super::branch::BranchState;
    use super::*;

    #[test]
    fn the_first_format_is_still_read() {
        let folder = Folder::at(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/drive-1"));
        let spec = DriveSpec::read(&folder).unwrap();
        assert_eq!((spec.checks, spec.max_time.0.as_secs()), (vec!["cargo test".to_owned()], 36_000));
        assert_eq!(read_json::<BranchState>(&folder, "branch.json").unwrap().name, "looparena/make-sum-add");
    }
}
