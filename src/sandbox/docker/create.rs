//! The settings of a new container.

use std::collections::HashMap;

use anyhow::Result;
use bollard::models::{ContainerCreateBody, HealthConfig, HostConfig, HostConfigLogConfig, Mount, MountType};
use bollard::query_parameters::CreateContainerOptions;

use super::beside::Neighbour;
use super::daemon::Daemon;
use super::home::Home;
use super::leftovers::{DIR_LABEL, STORE_LABEL};
use super::start::Setup;
use super::{ROOT, warden};
use crate::protocol::setting::Network;
use crate::sandbox::{Launcher, Purpose};

/// Enough for any build, and few enough that a fork bomb leaves the machine standing.
const MAX_PROCESSES: i64 = 4096;
/// A hash of all that is fixed when a container is made, but its image.
pub const SETTINGS_LABEL: &str = "looparena.settings";

pub fn warden_command() -> Vec<String> {
    ["bash", "--norc", "-p", "-c", warden::SCRIPT].map(Into::into).into()
}

pub fn settings_hash(config: &ContainerCreateBody) -> Result<String> {
    let settings = serde_json::to_vec(&(&config.entrypoint, &config.host_config))?;
    Ok(blake3::hash(&settings).to_hex()[..32].to_owned())
}

impl Daemon {
    /// The container belongs to `home`, and its input ends when the first attachment to it does.
    pub(super) async fn create(
        &self,
        home: &Home,
        launcher: &Launcher,
        mut config: ContainerCreateBody,
    ) -> Result<String> {
        self.claim(home)?;
        let labels = [
            (DIR_LABEL.into(), home.dir().display().to_string()),
            (STORE_LABEL.into(), launcher.store.dir().canonicalize()?.display().to_string()),
            (SETTINGS_LABEL.into(), settings_hash(&config)?),
        ];
        let no_log = HostConfigLogConfig { typ: Some("none".into()), config: Some(HashMap::new()) };
        let host_config = config.host_config.take().unwrap_or_default();
        let config = ContainerCreateBody {
            user: Some(ROOT.into()),
            working_dir: Some("/".into()),
            attach_stdin: Some(true),
            open_stdin: Some(true),
            stdin_once: Some(true),
            healthcheck: Some(HealthConfig { test: Some(vec!["NONE".into()]), ..<_>::default() }),
            labels: Some(labels.into()),
            host_config: Some(HostConfig { init: Some(false), log_config: Some(no_log), ..host_config }),
            ..config
        };
        let options = CreateContainerOptions { name: Some(home.container()), ..<_>::default() };
        let api = self.api.clone();
        let created = self.creations.send(async move { api.create_container(Some(options), config).await });
        Ok(created.await??.id)
    }

    /// A container that is never started, through which the engine reads and writes files.
    pub(super) async fn create_idle(
        &self,
        home: &Home,
        launcher: &Launcher,
        image: &str,
        mounts: Vec<Mount>,
    ) -> Result<String> {
        let host_config = HostConfig { network_mode: Some("none".into()), mounts: Some(mounts), ..<_>::default() };
        let config = ContainerCreateBody {
            image: Some(image.into()),
            entrypoint: Some(vec!["false".into()]),
            host_config: Some(host_config),
            ..<_>::default()
        };
        self.create(home, launcher, config).await
    }
}

impl Setup<'_> {
    /// All but the image.
    pub(super) async fn config(&self) -> Result<ContainerCreateBody> {
        let host_config = Some(self.host_config().await?);
        Ok(ContainerCreateBody { entrypoint: Some(warden_command()), host_config, ..<_>::default() })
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
        let mut mounts: Vec<_> = binds.chain(self.daemon.binary.iter().map(|binary| binary.mount())).collect();
        let network = match (&self.neighbour, self.spec.network) {
            (Some(Neighbour { container, .. }), _) => {
                mounts.extend(self.own_network_files(container).await?);
                format!("container:{container}")
            }
            (None, Network::Host) => "host".into(),
            (None, Network::Public) if self.daemon.binary.is_err() => "bridge".into(),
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
            // When memory runs out, the kernel is to take a command and not the harness.
            oom_score_adj: Some(500),
            // No one would take up a grader's clone after a crash.
            auto_remove: Some(self.spec.purpose == Purpose::Grade),
            mounts: Some(mounts),
            ..<_>::default()
        })
    }
}
