//! The services that a task asks for beside its own container. The task's loader has checked all of it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Exceeded, Image, Variables};
use crate::workspace::Bundle;

/// The name by which services reach the sandbox's own container.
pub const MAIN_SERVICE: &str = "main";

#[derive(Clone, Debug, Default)]
pub struct ComposeFile {
    /// Never empty, and without `main`.
    pub services: BTreeMap<String, ComposeService>,
    /// Other host names of `main`.
    pub main_aliases: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct ComposeService {
    pub image: Image,
    pub env: Variables,
    /// Keys that affect only the service's own container, such as `command`. They go to Compose as they are.
    pub settings: serde_json::Map<String, serde_json::Value>,
    pub aliases: Vec<String>,
    pub depends_on: BTreeMap<String, StartCondition>,
    pub volumes: Vec<ServiceVolume>,
    /// Each is a path, with any options after a colon.
    pub tmpfs: Vec<String>,
    /// Files of the task, by the folder that they are copied to before the service first starts.
    pub files: Vec<(PathBuf, Bundle)>,
    /// It does a job and exits, as a migration does.
    pub runs_once: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum StartCondition {
    #[default]
    #[serde(rename = "service_started")]
    Started,
    #[serde(rename = "service_healthy")]
    Healthy,
    #[serde(rename = "service_completed_successfully")]
    Completed,
}

#[derive(Clone, Debug)]
pub struct ServiceVolume {
    pub name: String,
    pub target: String,
    pub is_read_only: bool,
    /// It starts without the files that the image has at `target`, as a mounted folder would.
    pub hides_image: bool,
}

/// A service that was started from saved files exited, or failed its health check. The Worker may have left it so.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct FailedService(pub String);

/// A service that was ready no longer runs.
#[derive(Debug, thiserror::Error)]
pub enum LostService {
    #[error("the service `{name}` was lost: it {cause}")]
    Ended { name: String, cause: String },
    #[error("the services were stopped, since they went on writing past {0}")]
    OverLimit(Exceeded),
}

impl LostService {
    pub fn is_over_limit(error: &anyhow::Error) -> bool {
        matches!(error.downcast_ref(), Some(Self::OverLimit(_)))
    }
}

impl ServiceVolume {
    /// A volume that no other service mounts. It gets a name so that it can be saved.
    pub fn private(service: &str, target: &str) -> Self {
        let target = target.trim_end_matches('/');
        let name = format!("{service}.{}", &blake3::hash(target.as_bytes()).to_hex()[..12]);
        Self { name, target: target.into(), is_read_only: false, hides_image: false }
    }
}

impl ComposeFile {
    /// Every name that leads to one of the containers.
    pub fn host_names(&self) -> impl Iterator<Item = &str> {
        let of_services = self.services.iter().flat_map(|(name, service)| service.aliases.iter().chain([name]));
        of_services.chain(&self.main_aliases).map(String::as_str).chain([MAIN_SERVICE])
    }
}
