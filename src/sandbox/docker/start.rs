//! Makes a container, or takes over one that an earlier process left.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bollard::models::{ContainerCreateBody, HealthConfig, HostConfig, HostConfigLogConfig, Mount, MountType};
use bollard::query_parameters::CreateContainerOptions;

use super::daemon::{Daemon, if_found};
use super::home::Home;
use super::image::Found;
use super::leftovers::{DIR_LABEL, STORE_LABEL};
use super::warden::{self, Warden};
use super::{Copies, Docker, ROOT, transfer};
use crate::protocol::setting::Network;
use crate::protocol::text::one_line;
use crate::sandbox::command::UNATTENDED;
use crate::sandbox::{Command, Launcher, Place, Purpose, Spec, Variables};
use crate::workspace::{Outside, Owner, Patch, SavedState, SnapshotId, disk};

/// Enough for any build, and few enough that a fork bomb leaves the machine standing.
const MAX_PROCESSES: i64 = 4096;
const ENTRYPOINT_SECONDS: u64 = 60;
const REMOVE_EACH: &str = r#"cd -- "$1" && while IFS= read -r -d '' path; do rm -rf -- "$path" || exit; done"#;

pub struct Setup<'a> {
    daemon: &'a Arc<Daemon>,
    launcher: &'a Launcher,
    spec: &'a Spec,
    image: Arc<Found>,
    store: PathBuf,
    home: Home,
}

impl<'a> Setup<'a> {
    pub async fn new(daemon: &'a Arc<Daemon>, launcher: &'a Launcher, spec: &'a Spec, dir: &Path) -> Result<Self> {
        let image = daemon.obtain(&launcher.image(spec)?, &|_| {}).await?;
        let store = launcher.store.dir().canonicalize()?;
        daemon.note_store(&store).await?;
        Ok(Self { daemon, launcher, spec, image, store, home: Home::at(dir)? })
    }

    pub async fn create(self, from: Option<&SavedState>) -> Result<Docker> {
        self.daemon.claim(&self.home)?;
        let outside = from.and_then(|state| state.outside.as_ref());
        let image = match outside {
            None => &self.image.id,
            Some(Outside::Image(id)) if self.daemon.has(id).await? => id,
            Some(Outside::Image(id)) => {
                bail!(
                    "this Docker engine does not have {id}, the image that the state was saved in; use the \
                     engine that saved it, or delete the run's folder to run it anew"
                )
            }
            Some(Outside::Folders(_)) => bail!("the state was saved by another kind of sandbox than Docker"),
        };
        let made = async {
            let sandbox = self.open(self.new_container(image).await?, Some(image.clone())).await?;
            if outside.is_none() {
                sandbox.hand_over_workdir().await?;
            }
            if let Some(state) = from {
                sandbox.restore(state.workspace).await?;
            }
            sandbox.renew_logs().await?;
            self.home.mark_complete()?;
            Ok(sandbox)
        };
        let made = made.await;
        if made.is_err() {
            self.launcher.clear(self.home.dir()).await.ok();
        }
        made
    }

    /// A process that was killed leaves the container itself, and one that ended well an image of it.
    pub async fn adopt(self) -> Result<Option<Docker>> {
        if !self.home.is_complete() {
            return Ok(None);
        }
        self.daemon.claim(&self.home)?;
        let (api, suspended) = (&self.daemon.api, self.home.suspended_image());
        let id = match if_found(api.inspect_container(&self.home.container(), None).await)?.and_then(|found| found.id) {
            Some(id) => self.daemon.stop(&id).await.map(|()| id)?,
            None if self.daemon.has(&suspended).await? => self.new_container(&suspended).await?,
            None => return Ok(None),
        };
        self.open(id, None).await.map(Some)
    }

    /// A container's network and limits are fixed, so its files move to a new one.
    pub async fn remake(self) -> Result<Docker> {
        self.daemon.shelve(&self.home.container(), &self.home).await?;
        self.adopt().await?.context("the container is gone")
    }

    async fn new_container(&self, image: &str) -> Result<String> {
        let labels = [(DIR_LABEL, self.home.dir()), (STORE_LABEL, &self.store)];
        let config = ContainerCreateBody {
            image: Some(image.into()),
            entrypoint: Some(["bash", "--norc", "-p", "-c"].map(Into::into).into()),
            cmd: Some(vec![warden::SCRIPT.into()]),
            user: Some(ROOT.into()),
            working_dir: Some("/".into()),
            attach_stdin: Some(true),
            open_stdin: Some(true),
            stdin_once: Some(true),
            healthcheck: Some(HealthConfig { test: Some(vec!["NONE".into()]), ..<_>::default() }),
            labels: Some(labels.map(|(label, path)| (label.into(), path.display().to_string())).into()),
            host_config: Some(self.host_config()),
            ..<_>::default()
        };
        let options = CreateContainerOptions { name: Some(self.home.container()), ..<_>::default() };
        let api = self.daemon.api.clone();
        let created = self.daemon.creations.send(async move { api.create_container(Some(options), config).await });
        Ok(created.await??.id)
    }

    fn host_config(&self) -> HostConfig {
        let network = match self.spec.network {
            Network::None | Network::Allowlist => "none",
            Network::Public => "bridge",
            Network::Host => "host",
        };
        let mounts = self.spec.all_mounts().map(|mount| Mount {
            typ: Some(MountType::BIND),
            source: Some(mount.path.display().to_string()),
            target: Some(mount.path.display().to_string()),
            read_only: Some(!mount.is_writable),
            ..<_>::default()
        });
        let memory = self.spec.limits.memory_mb.map(|megabytes| (megabytes.min(1 << 40) << 20) as i64);
        HostConfig {
            network_mode: Some(network.into()),
            // The engine refuses more CPUs than it has.
            nano_cpus: self.spec.container.cpus.map(|cpus| (cpus.min(self.daemon.cpus) * 1e9) as i64),
            memory,
            memory_swap: memory,
            pids_limit: Some(MAX_PROCESSES),
            // When memory runs out, the kernel is to take a command and not the harness.
            oom_score_adj: Some(500),
            init: Some(false),
            // No one would take up a grader's clone after a crash.
            auto_remove: Some(self.spec.purpose == Purpose::Grade),
            mounts: Some(mounts.collect()),
            log_config: Some(HostConfigLogConfig { typ: Some("none".into()), config: Some(HashMap::new()) }),
            ..<_>::default()
        }
    }

    fn variables(&self) -> Variables {
        let mut variables: Variables = UNATTENDED.map(|(name, value)| (name.into(), value.into())).into();
        variables.extend(self.spec.env.clone());
        variables
    }

    /// `equal_image` is one from which the same container would be made.
    async fn open(&self, id: String, equal_image: Option<String>) -> Result<Docker> {
        let or_root = |user: &str| if user.is_empty() { ROOT.to_owned() } else { user.to_owned() };
        let image_workdir = self.image.workdir.as_ref().filter(|_| self.spec.container.prefers_image_workdir);
        let mut sandbox = Docker {
            warden: Arc::new(Warden::start(&self.daemon.api, &id).await?),
            id,
            daemon: self.daemon.clone(),
            launcher: self.launcher.clone(),
            home: self.home.clone(),
            purpose: self.spec.purpose,
            workdir: image_workdir.unwrap_or(&self.spec.workdir).trim_end_matches('/').to_owned(),
            user: or_root(self.spec.container.user.as_ref().unwrap_or(&self.image.user)),
            owner: Owner::ROOT,
            variables: self.variables(),
            turn: <_>::default(),
            copies: Copies { workspace: None, image: equal_image }.into(),
        };
        sandbox.owner = sandbox.identify().await?;
        ensure!(
            sandbox.warden.ask(&sandbox.ensure_workdir()).await?,
            "cannot make the workspace at {}",
            sandbox.workdir
        );
        if !self.image.entrypoint.is_empty() {
            sandbox.run(&or_root(&self.image.user), &entrypoint_command(&self.image.entrypoint)).await?;
        }
        Ok(sandbox)
    }
}

/// An entry point may start services that the task needs. It gets a command that does nothing,
/// and is left running if it does not return.
fn entrypoint_command(entrypoint: &[String]) -> Command {
    let words: Vec<_> = entrypoint.iter().map(Command::quote).collect();
    let wait = format!("while kill -0 $! && ((SECONDS < {ENTRYPOINT_SECONDS})); do sleep 0.1; done");
    let script = format!("{} true & {wait}", words.join(" "));
    Command { keeps_leftovers: true, ..Command::new(script, Duration::from_secs(2 * ENTRYPOINT_SECONDS)) }
}

impl Docker {
    async fn identify(&self) -> Result<Owner> {
        if self.user == ROOT {
            return Ok(Owner::ROOT);
        }
        let answer = self.call(&self.user, r#"printf %s "$UID:$GROUPS""#, &[], &[]).await?;
        let text = String::from_utf8_lossy(&answer.output);
        let parse = || {
            text.split_once(':')
                .and_then(|(user, group)| Some(Owner { user: user.parse().ok()?, group: group.parse().ok()? }))
        };
        parse().with_context(|| format!("cannot run as `{}`: {}", self.user, one_line(&text, 300)))
    }

    /// `WORKDIR` makes a folder that only root can write to, whoever `USER` is.
    async fn hand_over_workdir(&self) -> Result<()> {
        if self.owner.user != 0 {
            self.outdate_copies();
            let request = format!("chown {} -- {}/.", self.owner, Command::quote(&self.workdir));
            ensure!(self.warden.ask(&request).await?, "cannot give the workspace to {}", self.user);
        }
        Ok(())
    }

    /// Touches only what differs, so the rest keeps its owners and hard links.
    async fn restore(&self, wanted: SnapshotId) -> Result<()> {
        let (present, store, owner) = (self.capture().await?, self.launcher.store.clone(), self.owner);
        if present == wanted {
            return Ok(());
        }
        self.outdate_copies();
        let patch = disk::blocking(move || Patch::between(store, Some(present), wanted)).await?;
        let removals: Vec<u8> =
            patch.removals().flat_map(|path| [path.as_os_str().as_bytes(), b"\0"].concat()).collect();
        let removed = self.call(ROOT, REMOVE_EACH, &[&self.workdir], &removals).await?;
        ensure!(removed.code == 0, "cannot clear the workspace: {}", one_line(&removed.errors, 300));
        let request = format!("chmod {:05o} -- {}/.", patch.root_mode(), Command::quote(&self.workdir));
        transfer::upload(&self.daemon.api, &self.id, &self.workdir, move |tar| {
            patch.append_to(tar, Path::new(""), owner)
        })
        .await?;
        self.warden.ask(&request).await.map(drop)
    }

    /// Whatever a Worker left where rewards go, a link included, is gone before a grader comes.
    async fn renew_logs(&self) -> Result<()> {
        transfer::upload(&self.daemon.api, &self.id, "/", |tar| {
            for folder in ["logs", "logs/agent", "logs/artifacts"] {
                tar.folder(Path::new(folder), 0o777, Owner::ROOT)?;
            }
            tar.empty_folder(Path::new(super::fixed_path(Place::Verifier)), 0o777, Owner::ROOT)
        })
        .await
    }
}
