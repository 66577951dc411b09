//! The settings of a new container.

use std::collections::HashMap;

use anyhow::{Context, Result};
use bollard::models::{ContainerCreateBody, HealthConfig, HostConfig, HostConfigLogConfig, Mount, MountType};
use bollard::query_parameters::CreateContainerOptions;
use tracing::debug;

use super::init::init_command;
use super::labels::{CONTAINER_PREFIX, PROJECT_LABEL, SETTINGS_LABEL};
use super::launcher::DockerLauncher;
use super::sandbox_dir::SandboxDir;
use super::setup::{ContainerSetup, NetworkOwner};
use super::{MAX_PROCESSES, ROOT};
use crate::protocol::setting::Network;
use crate::sandbox::Purpose;

pub fn settings_hash(config: &ContainerCreateBody) -> Result<String> {
    let settings = serde_json::to_vec(&(&config.entrypoint, &config.host_config))?;
    Ok(blake3::hash(&settings).to_hex()[..32].to_owned())
}

impl DockerLauncher {
    /// Creates a container for `dir` under a new key. Its standard input closes when the first client detaches.
    pub(super) async fn create(&self, dir: &SandboxDir, mut config: ContainerCreateBody) -> Result<String> {
        let (key, mut labels) = self.register(dir).await?;
        // An empty value hides the project that a saved image was in.
        labels.extend([(SETTINGS_LABEL.into(), settings_hash(&config)?), (PROJECT_LABEL.into(), String::new())]);
        labels.extend(config.labels.take().unwrap_or_default());
        let no_log = HostConfigLogConfig { typ: Some("none".into()), config: Some(HashMap::new()) };
        let host_config = config.host_config.take().unwrap_or_default();
        let config = ContainerCreateBody {
            user: Some(ROOT.into()),
            working_dir: Some("/".into()),
            attach_stdin: Some(true),
            open_stdin: Some(true),
            stdin_once: Some(true),
            healthcheck: Some(HealthConfig { test: Some(vec!["NONE".into()]), ..<_>::default() }),
            labels: Some(labels),
            host_config: Some(HostConfig { init: Some(false), log_config: Some(no_log), ..host_config }),
            ..config
        };
        let options = CreateContainerOptions { name: Some(format!("{CONTAINER_PREFIX}{key}")), ..<_>::default() };
        let api = self.daemon.api.clone();
        let created = self.daemon.creations.send(async move { api.create_container(Some(options), config).await });
        let id = created.await?.context("Docker cannot create a container")?.id;
        debug!(container = id, dir = %dir.path().display(), "container created");
        Ok(id)
    }

    /// A container that is never started, through which the engine reads and writes files.
    pub(super) async fn create_idle(&self, dir: &SandboxDir, image: &str, mounts: Vec<Mount>) -> Result<String> {
        self.create_idle_with(dir, image, mounts, HashMap::new()).await
    }

    pub(super) async fn create_idle_with(
        &self,
        dir: &SandboxDir,
        image: &str,
        mounts: Vec<Mount>,
        labels: HashMap<String, String>,
    ) -> Result<String> {
        let host_config = HostConfig { network_mode: Some("none".into()), mounts: Some(mounts), ..<_>::default() };
        let config = ContainerCreateBody {
            image: Some(image.into()),
            entrypoint: Some(vec!["false".into()]),
            labels: Some(labels),
            host_config: Some(host_config),
            ..<_>::default()
        };
        self.create(dir, config).await
    }
}

impl ContainerSetup<'_> {
    /// The container's configuration, without its image.
    pub(super) async fn config(&self) -> Result<ContainerCreateBody> {
        let host_config = Some(self.host_config().await?);
        let config = ContainerCreateBody { entrypoint: Some(init_command()), host_config, ..<_>::default() };
        Ok(match (&self.project, &self.network_owner) {
            (Some(project), None) => project.with_main(config),
            _ => config,
        })
    }

    pub(super) fn memory_mb(&self) -> u64 {
        self.spec.limits.memory_mb_or_default(self.daemon.memory_mb, self.spec.is_benchmark)
    }

    async fn host_config(&self) -> Result<HostConfig> {
        let binds = self.spec.all_mounts().map(|mount| Mount {
            typ: Some(MountType::BIND),
            source: Some(mount.path.display().to_string()),
            target: Some(mount.path.display().to_string()),
            read_only: Some(!mount.is_writable),
            ..<_>::default()
        });
        let logins = self.spec.logins().map(|login| Mount {
            typ: Some(MountType::BIND),
            source: Some(login.file.display().to_string()),
            target: Some(login.inside.display().to_string()),
            read_only: Some(!login.is_writable),
            ..<_>::default()
        });
        let mut mounts: Vec<_> =
            binds.chain(logins).chain(self.daemon.binary.iter().map(|binary| binary.mount())).collect();
        let network = match (&self.network_owner, self.spec.network) {
            (Some(NetworkOwner { container, .. }), _) => {
                mounts.extend(self.copy_network_files(container).await?);
                format!("container:{container}")
            }
            (None, Network::Host) => "host".into(),
            (None, Network::Public) if self.daemon.binary.is_err() => self.daemon.public_bridge().await?.into(),
            (None, Network::None | Network::Allowlist | Network::Public) => "none".into(),
        };
        let memory = Some((self.memory_mb().min(1 << 40) << 20) as i64);
        Ok(HostConfig {
            network_mode: Some(network),
            // The engine refuses more CPUs than it has.
            nano_cpus: self.spec.container.cpus.map(|cpus| (cpus.min(self.daemon.cpus) * 1e9) as i64),
            memory,
            memory_swap: memory,
            pids_limit: Some(MAX_PROCESSES),
            // When memory runs out, the kernel should kill a command and not the harness.
            oom_score_adj: Some(500),
            // A grader's container is never resumed, so it need not outlive a crash.
            auto_remove: Some(self.spec.purpose == Purpose::Grade),
            mounts: Some(mounts),
            ..<_>::default()
        })
    }
}
