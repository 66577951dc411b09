//! Everything that is decided before a container is created. Other files of this folder add the steps that use it.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use super::daemon::Daemon;
use super::helper::Helper;
use super::image_config::ImageConfig;
use super::launcher::DockerLauncher;
use super::sandbox_dir::SandboxDir;
use crate::sandbox::Spec;

pub struct ContainerSetup<'a> {
    pub(super) daemon: &'a Arc<Daemon>,
    pub(super) launcher: &'a DockerLauncher,
    pub(super) spec: &'a Spec,
    /// The task's own image, even if the container starts from a saved one.
    pub(super) image: Arc<ImageConfig>,
    pub(super) dir: SandboxDir,
    /// Set for a grader that joins the network namespace of the Worker's container.
    pub(super) network_owner: Option<NetworkOwner>,
}

/// The container whose network namespace another joins.
pub struct NetworkOwner {
    pub container: String,
    pub helper: Option<Arc<Helper>>,
}

impl<'a> ContainerSetup<'a> {
    pub async fn new(launcher: &'a DockerLauncher, spec: &'a Spec, dir: &Path) -> Result<Self> {
        let daemon = &launcher.daemon;
        let image = daemon.obtain(&launcher.host_access.image_for(spec)?).await?;
        launcher.register_store().await?;
        Ok(Self { daemon, launcher, spec, image, dir: SandboxDir::at(dir)?, network_owner: None })
    }

    pub(super) fn workdir(&self) -> String {
        let image_workdir = self.image.workdir.as_ref().filter(|_| self.spec.container.prefers_image_workdir);
        image_workdir.unwrap_or(&self.spec.workdir).trim_end_matches('/').to_owned()
    }
}
