//! What `task.toml` says of the files that a separate verifier gets from the Worker's container.

use std::path::PathBuf;

use serde::Deserialize;

use super::values::{ContainerUser, Seconds};

#[derive(Clone, Deserialize)]
#[serde(untagged, expecting = "a path, or a table with a `source`")]
pub enum Artifact {
    Path(PathBuf),
    Table {
        source: PathBuf,
        #[serde(default)]
        exclude: Vec<String>,
        service: Option<String>,
    },
}

/// A `[[verifier.collect]]` command, which prepares the artifacts in the Worker's container.
#[derive(Clone, Deserialize)]
pub struct CollectCommand {
    pub command: String,
    pub service: Option<String>,
    pub timeout_sec: Option<Seconds>,
    pub user: Option<ContainerUser>,
}
