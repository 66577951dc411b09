//! `drive.json`: what a drive has beyond the plan of its one run.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::Result;
use jiff::SignedDuration;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_with::SerializeDisplay;

use crate::journal::{Folder, Plan};
use crate::panel::Grants;
use crate::workspace::json;

const FILE: &str = "drive.json";

#[derive(Clone, Serialize, Deserialize)]
pub struct Brief {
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

impl Brief {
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

    pub fn write(&self, folder: &Folder) -> Result<()> {
        write_json(folder, FILE, self)
    }
}

pub fn read_json<T: DeserializeOwned>(folder: &Folder, name: &str) -> Result<T> {
    json::read_versioned(&folder.path().join(name), Brief::FORMAT)
}

pub fn write_json(folder: &Folder, name: &str, value: &impl Serialize) -> Result<()> {
    json::write(&folder.path().join(name), value)
}

/// A length of time, written as `10h`, `1h 30m` or a number of seconds.
#[derive(Clone, Copy, Debug, SerializeDisplay, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Period(pub Duration);

impl Period {
    pub const LONGEST: Duration = Duration::from_secs(30 * 86_400);
}

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_lowercase();
        let parsed = text.parse::<SignedDuration>().or_else(|_| format!("{text}s").parse());
        let period = parsed.ok().and_then(|period| Duration::try_from(period).ok());
        let period = period.filter(|period| (Duration::from_secs(1)..=Self::LONGEST).contains(period));
        period.map(Self).ok_or_else(|| "expected a time from 1s to 720h, such as 45s, 90m or 10h".into())
    }
}

impl TryFrom<toml::Value> for Period {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        value.as_str().map_or_else(|| value.to_string().parse(), str::parse)
    }
}

impl std::fmt::Display for Period {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:#}", SignedDuration::from_secs(self.0.as_secs() as i64))
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::super::branch::Ledger;
    use super::*;

    #[test]
    fn the_first_format_is_still_read() {
        let folder = Folder::at(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/drive-1"));
        let brief = Brief::read(&folder).unwrap();
        assert_eq!((brief.checks, brief.max_time.0.as_secs()), (vec!["cargo test".to_owned()], 36_000));
        assert_eq!(read_json::<Ledger>(&folder, "branch.json").unwrap().name, "looparena/make-sum-add");
    }
}
