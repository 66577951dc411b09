//! Everything that is decided before a container is created. Other files of this folder add the steps that use it.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};

use super::compose::{ComposeProject, ProjectOptions};
use super::daemon::Daemon;
use super::helper::Helper;
use super::image_config::ImageConfig;
use super::launcher::DockerLauncher;
use super::sandbox_dir::SandboxDir;
use crate::protocol::setting::Network;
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
    /// The compose services. With a network owner, they are that container's.
    pub(super) project: Option<Arc<ComposeProject>>,
}

/// The container whose network namespace another joins.
pub struct NetworkOwner {
    pub container: String,
    pub helper: Option<Arc<Helper>>,
}

impl<'a> ContainerSetup<'a> {
    pub async fn new(launcher: &'a DockerLauncher, spec: &'a Spec, dir: &Path) -> Result<Self> {
        let daemon = &launcher.daemon;
        super::bridge::check(daemon, spec, &launcher.host_access)?;
        let wanted = launcher.host_access.image_for(spec)?;
        let image = daemon.obtain(&wanted).await?;
        if let Some(volume) = image.volumes.first() {
            bail!(
                "cannot use the image {wanted}: it declares VOLUME {volume}, which is not supported: the grader would \
                 not see what is put there; use an image without it"
            );
        }
        launcher.register_store().await?;
        Ok(Self { daemon, launcher, spec, image, dir: SandboxDir::at(dir)?, network_owner: None, project: None })
    }

    /// Creates the network for the compose services, if there are any, of a container that starts from this image.
    pub(super) async fn create_project(&mut self, from_image: &str) -> Result<()> {
        let Some(file) = self.spec.compose.as_ref().filter(|_| self.network_owner.is_none()) else { return Ok(()) };
        let is_internal = self.spec.network != Network::Public || self.daemon.binary.is_ok();
        let options =
            ProjectOptions { file, sandbox_dir: &self.dir, task_image: &self.image.id, from_image, is_internal };
        self.project = Some(Arc::new(ComposeProject::create(self.launcher, options).await?));
        Ok(())
    }

    pub(super) fn workdir(&self) -> String {
        let image_workdir = self.image.workdir.as_ref().filter(|_| self.spec.container.prefers_image_workdir);
        image_workdir.unwrap_or(&self.spec.workdir).trim_end_matches('/').to_owned()
    }
}
