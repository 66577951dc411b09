//! A task as a plan records it: what it was, and where to find it again.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::protocol::setting::{Setting, Source};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlannedTask {
    pub case_id: String,
    pub setting: Setting,
    pub source: Source,
    pub path: PathBuf,
    /// From the panel's folder. It finds the task when both have moved together.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub relative_path: Option<PathBuf>,
    /// Of its text, starting files and tests.
    pub hash: String,
    pub steps: Vec<String>,
    /// For a Type II case, the Type III case that it was cut from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slice_of: Option<String>,
    /// Its `[metadata]`, such as its `family`. A report never loads a task.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub metadata: BTreeMap<String, String>,
}

impl PlannedTask {
    /// Unique in its panel.
    pub fn id(&self) -> String {
        format!("{}/{}", self.setting, self.case_id)
    }

    /// The names that `--include` and `--exclude` match: its own, its whole task's and its folder's.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let folder = self.path.file_name().and_then(|name| name.to_str());
        [Some(self.case_id.as_str()), self.slice_of.as_deref(), folder].into_iter().flatten()
    }

    /// The folders that exist and may hold it. Its hash decides between them.
    pub fn places(&self, panel: &Path) -> Vec<PathBuf> {
        let beside = self.relative_path.as_ref().and_then(|relative| panel.join(relative).canonicalize().ok());
        let mut places: Vec<_> = self.path.canonicalize().into_iter().chain(beside).collect();
        places.dedup();
        places
    }

    /// Corrects whichever of its two paths a move has broken. `panel` has no links in it.
    pub fn refresh_paths(&mut self, panel: &Path) {
        if let [only] = self.places(panel).as_slice() {
            let shared = panel.components().zip(only.components()).take_while(|(a, b)| a == b).count();
            let up = panel.iter().skip(shared).map(|_| "..".as_ref());
            self.relative_path = Some(up.chain(only.iter().skip(shared)).collect());
            self.path.clone_from(only);
        }
    }
}
