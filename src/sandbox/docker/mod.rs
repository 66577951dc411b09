//! The Docker sandbox. The image needs only bash. Nothing of ours is installed in it: the helper is mounted from a
//! volume.
//!
//! Start with `start.rs` (a new container), `exec.rs` (commands) and `commit.rs` (saved states). `adopt.rs` resumes a
//! container, and `cleanup.rs` and `clean.rs` remove what is left. `compose` runs a task's other containers.

mod abandoned;
mod adopt;
mod bridge;
mod build;
mod clean;
mod cleanup;
mod commit;
mod compose;
mod create;
mod daemon;
mod endpoint;
mod exec;
mod files;
mod helper;
mod helper_volume;
mod image;
mod image_config;
mod image_notes;
mod init;
mod labels;
mod launcher;
mod leftover;
mod limits;
mod locations;
mod multiplex;
mod network;
mod network_files;
mod prepare;
mod processes;
mod replace;
mod sandbox_dir;
mod saved;
mod services;
mod setup;
mod sparse;
mod start;
mod store_id;
mod transfer;

use std::collections::HashSet;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use bollard::container::LogOutput;
use futures_util::Stream;
use tokio::task::JoinSet;
use tracing::debug;

pub use self::clean::CleanOptions;
use self::compose::ComposeProject;
use self::daemon::CONNECTED;
pub use self::daemon::Daemon;
use self::files::FileAction;
use self::helper::Helper;
pub use self::helper::protocol::HELPER_ARGUMENT;
pub use self::helper::serve as serve_as_helper;
use self::init::ContainerInit;
pub use self::launcher::DockerLauncher;
use self::limits::LimitMonitor;
use self::network::ProxyRelay;
use self::processes::{ProcessTag, ProcessTracker};
use self::sandbox_dir::SandboxDir;
pub use self::saved::SavedImage;
pub use self::setup::ContainerSetup;
use self::setup::NetworkOwner;
use super::{Command, FileError, Listed, Output, Place, Process, Purpose, Sandbox, Spec, Variables};
use crate::net::Refusal;
use crate::protocol::services::Services;
use crate::protocol::setting::Network;
use crate::workspace::{Bundle, Owner, Patch, SavedState, SnapshotId, SystemState, Tar, TooLarge};

/// The standard output and standard error of a process, as the engine streams them.
type Frames = Pin<Box<dyn Stream<Item = Result<LogOutput, bollard::errors::Error>> + Send>>;

const ROOT: &str = "0:0";
/// Enough for any build, and few enough that the machine survives a fork bomb.
const MAX_PROCESSES: i64 = 4096;
const RESERVED: [&str; 6] = ["/proc", "/sys", "/dev", "/tests", "/solution", "/logs"];

pub struct DockerSandbox {
    id: String,
    daemon: Arc<Daemon>,
    launcher: DockerLauncher,
    dir: SandboxDir,
    init: Arc<ContainerInit>,
    helper: Option<Arc<Helper>>,
    processes: Arc<ProcessTracker>,
    limits: Arc<LimitMonitor>,
    _watcher: JoinSet<()>,
    relay: Option<ProxyRelay>,
    project: Option<Arc<ComposeProject>>,
    purpose: Purpose,
    workdir: String,
    user: String,
    owner: Owner,
    variables: Variables,
    /// The inodes of the sockets that listened before any command ran. `None` if the network namespace is shared.
    first_sockets: Option<HashSet<u64>>,
    /// Held during each operation, so that only one runs at a time.
    pending: tokio::sync::Mutex<PendingCleanup>,
    cached: parking_lot::Mutex<CachedSnapshots>,
}

/// What the next operation must undo first, if the previous one was cancelled.
#[derive(Default)]
struct PendingCleanup {
    command: Option<ProcessTag>,
    is_frozen: bool,
}

/// Snapshots that still match the container. They are kept because taking one reads all of its files.
#[derive(Default)]
struct CachedSnapshots {
    workspace: Option<SnapshotId>,
    image: Option<String>,
}

pub fn check(spec: &Spec, host_access: &super::HostAccess) -> Result<()> {
    spec.ensure_clear_of(&RESERVED, "Docker")?;
    if spec.compose.is_some() {
        let remedy = "leave out `--network host`, and name what it must reach with --allow-host";
        anyhow::ensure!(spec.network != Network::Host, "its compose services need a network of their own; {remedy}");
        compose::ensure_compose_is_installed()?;
    }
    CONNECTED.get().map_or(Ok(()), |daemon| bridge::check(daemon, spec, host_access))
}

/// A place's path relative to the container's root. The workspace has no fixed path.
fn fixed_path(place: Place) -> &'static str {
    match place {
        Place::Workspace => "",
        Place::Solution => "solution",
        Place::Tests => "tests",
        Place::Verifier => "logs/verifier",
    }
}

impl DockerSandbox {
    /// Shell text for the init process that recreates the workspace's folder, which a command can delete.
    fn ensure_workdir(&self) -> String {
        format!("ensure_folder {} {}", Command::quote(&self.workdir), self.owner)
    }

    fn invalidate_cache(&self) {
        *self.cached.lock() = CachedSnapshots::default();
    }

    /// True if no process is left that could change a file.
    async fn is_idle(&self) -> Result<bool> {
        self.init.ask(&self.ensure_workdir()).await?;
        Ok(self.processes.list().await?.iter().all(|process| process.tag == ProcessTag::HARNESS))
    }

    async fn capture(&self) -> Result<SnapshotId> {
        if let Some(helper) = &self.helper {
            match helper.snapshot(&self.workdir, self.launcher.store.clone()).await {
                // A damaged image or a lack of memory may stop the helper, and not the engine.
                Err(error) if !error.is::<TooLarge>() => {
                    debug!(container = self.id, "the helper cannot take a snapshot, so the engine will: {error:#}");
                }
                snapshot => return snapshot,
            }
        }
        self.daemon.ensure_no_large_holes(&self.id, self.limits.declared).await?;
        self.download(&format!("{}/.", self.workdir)).await?.context("the workspace is gone")
    }

    async fn download(&self, path: &str) -> Result<Option<SnapshotId>> {
        transfer::snapshot(&self.daemon.api, &self.id, path, self.launcher.store.clone()).await
    }
}

#[async_trait]
impl Sandbox for DockerSandbox {
    fn path(&self, place: Place) -> String {
        match place {
            Place::Workspace => self.workdir.clone(),
            place => format!("/{}", fixed_path(place)),
        }
    }

    async fn exec(&self, command: &Command) -> Result<Output> {
        self.run(command.user.as_ref().unwrap_or(&self.user), command, self.processes.new_command_tag()).await
    }

    async fn spawn(&self, script: &str, env: &Variables) -> Result<Process> {
        self.start_process(script, env).await
    }

    async fn services(&self) -> Result<Services> {
        let _guard = self.lock_operations().await?;
        self.services_among(&self.processes.list().await?).await
    }

    fn take_refusals(&self) -> Vec<Refusal> {
        self.relay.as_ref().map(|relay| relay.proxy.take_refusals()).unwrap_or_default()
    }

    async fn start_beside(&self, spec: &Spec, dir: &Path, from: &SavedState) -> Result<Box<dyn Sandbox>> {
        self.launcher.clear(dir).await?;
        let mut setup = ContainerSetup::new(&self.launcher, spec, dir).await?;
        if self.project.is_none() || spec.joins_compose {
            setup.network_owner = Some(NetworkOwner { container: self.id.clone(), helper: self.helper.clone() });
            setup.project.clone_from(&self.project);
        }
        let sandbox = setup.create(Some(from)).await.context("cannot start the sandbox")?;
        debug!(dir = %dir.display(), "sandbox started in another's network");
        Ok(Box::new(sandbox))
    }

    async fn read(&self, place: Place, path: &Path, max_bytes: u64) -> Result<Vec<u8>, FileError> {
        let user = if place == Place::Workspace { &self.user } else { ROOT };
        self.access(user, &self.path(place), path, FileAction::Read { max_bytes }).await
    }

    async fn write(&self, path: &Path, bytes: Vec<u8>) -> Result<(), FileError> {
        self.invalidate_cache();
        self.access(&self.user, &self.workdir, path, FileAction::Write(&bytes)).await.map(drop)
    }

    async fn list(&self, path: &Path) -> Result<Vec<Listed>, FileError> {
        files::parse_listing(&self.access(&self.user, &self.workdir, path, FileAction::List).await?)
    }

    async fn upload(&self, place: Place, bundle: &Bundle) -> Result<()> {
        if place == Place::Workspace && bundle.is_empty() {
            return Ok(());
        }
        self.invalidate_cache();
        let bundle = bundle.clone();
        let owner = self.owner;
        let folder = Path::new(fixed_path(place));
        let base = if place == Place::Workspace { &self.workdir } else { "/" };
        transfer::upload(&self.daemon.api, &self.id, base, move |tar| {
            if place != Place::Workspace {
                tar.empty_folder(folder, 0o777, owner)?;
            }
            bundle.append_to(tar, folder, owner)
        })
        .await
    }

    async fn snapshot(&self) -> Result<SnapshotId> {
        let _guard = self.lock_operations().await?;
        let is_idle = self.is_idle().await?;
        if let Some(snapshot) = self.cached.lock().workspace {
            return Ok(snapshot);
        }
        let snapshot = self.capture().await?;
        self.cached.lock().workspace = is_idle.then_some(snapshot);
        Ok(snapshot)
    }

    async fn save_outside(&self) -> Result<SystemState> {
        if self.purpose == Purpose::Solve {
            // A Worker may start from this state.
            self.remove(&[self.path(Place::Solution).into()]).await?;
        }
        let mut pending = self.lock_operations().await?;
        let is_idle = self.is_idle().await?;
        if let Some(image) = self.cached.lock().image.clone() {
            return Ok(SystemState::Image(image));
        }
        let image = self.commit(&mut pending).await?;
        // Services change their files with no command.
        self.cached.lock().image = (is_idle && self.project.is_none()).then(|| image.clone());
        Ok(SystemState::Image(image))
    }

    async fn export(&self, path: &Path) -> Result<Option<SnapshotId>> {
        match self.init.ask(&format!("[[ -e {} ]]", Command::quote(path))).await? {
            true => self.download(&path.to_string_lossy()).await,
            false => Ok(None),
        }
    }

    async fn import(&self, folder: &Path, snapshot: SnapshotId) -> Result<()> {
        self.invalidate_cache();
        let store = self.launcher.store.clone();
        let folder = folder.strip_prefix("/")?.to_owned();
        let owner = self.owner;
        let fill = move |tar: &mut Tar| Patch::between(store, None, snapshot)?.append_to(tar, &folder, owner);
        self.upload_with_holes("/", fill).await
    }

    async fn suspend(&self) -> Result<()> {
        // Measuring starts processes, and the engine hangs if one starts just as it pauses a container to save it.
        self.limits.meter.lock().await.take();
        match &self.project {
            Some(project) => self.suspend_with(project).await,
            None => self.daemon.stop(&self.id).await,
        }
    }

    async fn discard(&self) -> Result<()> {
        self.launcher.clear(self.dir.path()).await?;
        debug!(dir = %self.dir.path().display(), "sandbox discarded");
        Ok(())
    }
}
