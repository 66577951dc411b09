//! All that is needed to start a sandbox again as it once stood.

use serde::{Deserialize, Serialize};

use super::SnapshotId;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedState {
    pub workspace: SnapshotId,
    /// Saved only where something needs it, such as a grader that must see installed packages.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outside: Option<SystemState>,
}

/// What a sandbox holds beyond its workspace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SystemState {
    /// The home, temporary and log folders.
    Folders(SnapshotId),
    /// The id of a whole container, committed to the Docker engine that ran it.
    Image(String),
}

impl From<SnapshotId> for SavedState {
    fn from(workspace: SnapshotId) -> Self {
        Self { workspace, outside: None }
    }
}
