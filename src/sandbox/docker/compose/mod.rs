//! A task's compose services. Each sandbox has a project of its own: a network, a container for each service, and their
//! volumes. A saved state holds the services' files, so a clone of a sandbox has clones of its services.
//!
//! Compose never reads the task's file. It is given one that `render.rs` writes from what the loader has accepted.

mod command;
mod disk;
mod health;
mod network;
mod removal;
mod render;
mod state;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use ipnet::Ipv4Net;

pub use self::command::ensure_compose_is_installed;
use super::labels::{CONTAINER_PREFIX, PROJECT_LABEL};
use super::launcher::DockerLauncher;
use super::sandbox_dir::SandboxDir;
use super::transfer;
use crate::net::PROXY_ADDRESS;
use crate::sandbox::{ComposeFile, ComposeService, Exceeded, ServiceVolume, Variables};
use crate::workspace::Owner;

/// Where the sandbox's relay listens for the services, which thus share the sandbox's network policy.
pub const SERVICES_PROXY: SocketAddr =
    SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::UNSPECIFIED), PROXY_ADDRESS.port() - 1);
/// For all the services together. A health check's own `retries` usually end the wait long before.
const START_TIMEOUT: Duration = Duration::from_secs(900);
/// The project's folder, inside the sandbox's.
const FOLDER: &str = "services";

pub struct ComposeProject {
    launcher: DockerLauncher,
    file: Arc<ComposeFile>,
    dir: SandboxDir,
    /// The value of [`PROJECT_LABEL`] on all that belongs to it.
    key: String,
    subnet: Ipv4Net,
    is_internal: bool,
    /// The task's own image, for the containers through which volumes are copied.
    task_image: String,
    /// What it starts from. With `None`, the services start from their own images.
    saved: Option<SavedServices>,
    running: OnceLock<Vec<ServiceContainer>>,
    /// The limit that the services kept passing, if they were stopped for that.
    stopped_for: OnceLock<Exceeded>,
}

/// The images that hold the services' files. It is stored as a label of the image of the sandbox's own container.
#[derive(Default, serde::Serialize, serde::Deserialize)]
struct SavedServices {
    containers: BTreeMap<String, String>,
    /// An image with a folder for each volume.
    volumes: Option<String>,
}

struct ServiceContainer {
    service: String,
    /// The container's name in the engine.
    name: String,
    labels: HashMap<String, String>,
    image: String,
    volumes: Vec<ServiceVolume>,
    /// When it had last started, once it was ready. A later time means that it has crashed since.
    started_at: Option<String>,
}

/// What a new project is made from.
pub struct ProjectOptions<'a> {
    pub file: &'a Arc<ComposeFile>,
    pub sandbox_dir: &'a SandboxDir,
    pub task_image: &'a str,
    /// The image that the sandbox's own container starts from.
    pub from_image: &'a str,
    /// False only where there is no proxy, and the task may reach the internet.
    pub is_internal: bool,
}

impl ComposeProject {
    /// Creates the project's network, in place of any project that the sandbox had.
    pub async fn create(launcher: &DockerLauncher, options: ProjectOptions<'_>) -> Result<Self> {
        let dir = SandboxDir(options.sandbox_dir.path().join(FOLDER));
        launcher.clear(dir.path()).await?;
        let saved = SavedServices::named_by(launcher, options.from_image).await?;
        let (key, mut labels) = launcher.register(&dir).await?;
        labels.insert(PROJECT_LABEL.into(), key.clone());
        let name = format!("{CONTAINER_PREFIX}{key}");
        launcher.daemon.watchdogs.lock().insert(key.clone(), command::watchdog(&key, &name)?);
        let subnet = launcher.daemon.create_network(&name, labels, options.is_internal).await?;
        Ok(Self {
            launcher: launcher.clone(),
            file: options.file.clone(),
            dir,
            key,
            subnet,
            is_internal: options.is_internal,
            task_image: options.task_image.into(),
            saved,
            running: OnceLock::new(),
            stopped_for: OnceLock::new(),
        })
    }

    /// The name of the project, and of its network.
    fn name(&self) -> String {
        format!("{CONTAINER_PREFIX}{}", self.key)
    }

    fn volume_name(&self, volume: &str) -> String {
        format!("{}-{volume}", self.name())
    }

    fn project_label(&self) -> HashMap<String, String> {
        HashMap::from([(PROJECT_LABEL.to_owned(), self.key.clone())])
    }

    fn running(&self) -> &[ServiceContainer] {
        self.running.get().map_or(&[], Vec::as_slice)
    }

    /// The services that keep running.
    pub fn service_names(&self) -> BTreeSet<String> {
        self.running().iter().map(|container| container.service.clone()).collect()
    }

    /// Keeps connections between the containers away from the proxy.
    pub fn extend_no_proxy(&self, variables: &mut Variables) {
        let names: String = self.file.host_names().map(|name| format!(",{name}")).collect();
        for (_, value) in variables.iter_mut().filter(|(name, _)| name.eq_ignore_ascii_case("no_proxy")) {
            *value += &format!("{names},{}", self.subnet);
        }
    }

    /// Starts the services, and waits until they are healthy. `has_proxy` says whether [`SERVICES_PROXY`] listens.
    pub async fn start(&self, has_proxy: bool) -> Result<()> {
        let mut containers = Vec::new();
        // What a job has done is in the saved files, and doing it again could fail or double it.
        for (name, service) in &self.file.services {
            if self.saved.is_none() || !service.runs_once {
                let planned = self.plan(name, service).await;
                containers.push(planned.with_context(|| format!("cannot start the service `{name}`"))?);
            }
        }
        let file = self.render(&containers, has_proxy).to_string();
        let start = async {
            command::compose(&self.dir, &file, &["up", "--no-start"]).await?;
            match &self.saved {
                Some(saved) => self.restore_volumes(saved, &containers).await?,
                None => self.copy_files(&containers).await?,
            }
            let started = command::compose(&self.dir, &file, &["up", "--detach", "--no-recreate"]).await;
            // A service's own output says more than Compose does.
            self.ensure_none_has_failed(&containers).await.and(started)?;
            self.wait_until_ready(&mut containers).await
        };
        let started = tokio::time::timeout(START_TIMEOUT, start).await;
        started.with_context(|| format!("the services were not ready after {} s", START_TIMEOUT.as_secs()))??;
        containers.retain(|container| !self.file.services[&container.service].runs_once);
        self.running.get_or_init(|| containers);
        Ok(())
    }

    async fn plan(&self, name: &str, service: &ComposeService) -> Result<ServiceContainer> {
        let own = self.launcher.daemon.obtain(&service.image).await?;
        let image = match &self.saved {
            Some(saved) => saved.containers.get(name).context("the saved state does not have it")?,
            None => &own.id,
        };
        let mounted = service.volumes.iter().map(|volume| volume.target.as_str());
        let mounted: Vec<_> = mounted.chain(service.tmpfs.iter().filter_map(|path| path.split(':').next())).collect();
        let is_free = |path: &&String| mounted.iter().all(|taken| std::path::Path::new(taken) != path.as_str());
        let declared = own.volumes.iter().filter(is_free).map(|path| ServiceVolume::private(name, path));
        let (key, mut labels) = self.launcher.register(&self.dir.new_child("service")).await?;
        labels.extend(self.project_label());
        Ok(ServiceContainer {
            service: name.into(),
            name: format!("{CONTAINER_PREFIX}{key}"),
            labels,
            image: image.clone(),
            volumes: declared.chain(service.volumes.clone()).collect(),
            started_at: None,
        })
    }

    async fn copy_files(&self, containers: &[ServiceContainer]) -> Result<()> {
        for container in containers {
            for (folder, files) in self.file.services[&container.service].files.clone() {
                transfer::upload(&self.launcher.daemon.api, &container.name, "/", move |tar| {
                    files.append_to(tar, folder.strip_prefix("/")?, Owner::ROOT)
                })
                .await?;
            }
        }
        Ok(())
    }
}
