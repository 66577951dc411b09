//! What all the containers of one task are started with.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use super::daemon::Daemon;
use crate::sandbox::{HostAccess, remove_sandbox_dir};
use crate::workspace::Store;

#[derive(Clone)]
pub struct DockerLauncher {
    pub daemon: Arc<Daemon>,
    pub store: Arc<Store>,
    pub host_access: Arc<HostAccess>,
}

impl DockerLauncher {
    /// Removes `dir`, with the containers and suspended images of every sandbox in or under it.
    pub async fn clear(&self, dir: &Path) -> Result<()> {
        self.daemon.clear(dir).await?;
        remove_sandbox_dir(dir).await
    }
}
