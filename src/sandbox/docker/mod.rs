//! The sandbox whose files and processes are a Docker container's. It asks of the image only bash, and puts no
//! program of ours in it: the helper is mounted, where the engine can run it.

mod beside;
mod build;
mod commit;
mod create;
mod daemon;
mod endpoint;
mod exec;
mod files;
mod helper;
mod home;
mod image;
mod leftovers;
mod limits;
mod multiplex;
mod network;
mod prepare;
mod processes;
mod records;
mod replace;
mod saved;
mod services;
mod sparse;
mod start;
mod transfer;
mod warden;

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use tokio::task::JoinSet;

use self::beside::Neighbour;
use self::daemon::CONNECTED;
pub use self::daemon::Daemon;
use self::files::Access;
use self::helper::Helper;
pub use self::helper::protocol::HELPER_ARGUMENT;
pub use self::helper::serve as serve_as_helper;
use self::home::Home;
use self::limits::Limits;
use self::network::WayOut;
use self::processes::{Processes, Tag};
pub use self::saved::SavedImage;
pub use self::start::Setup;
use self::warden::ContainerInit;
use super::{Command, FileError, Launcher, Listed, Output, Place, Process, Purpose, Sandbox, Spec, Variables};
use crate::net::Refusal;
use crate::protocol::services::Services;
use crate::workspace::{Bundle, Owner, Patch, SavedState, SnapshotId, SystemState, Tar, TooLarge};

const ROOT: &str = "0:0";
const RESERVED: [&str; 6] = ["/proc", "/sys", "/dev", "/tests", "/solution", "/logs"];

pub struct Docker {
    id: String,
    daemon: Arc<Daemon>,
    launcher: Launcher,
    home: Home,
    warden: Arc<ContainerInit>,
    helper: Option<Arc<Helper>>,
    processes: Arc<Processes>,
    limits: Arc<Limits>,
    _watcher: JoinSet<()>,
    way_out: Option<WayOut>,
    purpose: Purpose,
    workdir: String,
    user: String,
    owner: Owner,
    variables: Variables,
    /// The inodes of what listened before any command ran. `None` where others share the network namespace.
    first_sockets: Option<HashSet<u64>>,
    /// One operation of ours at a time.
    turn: tokio::sync::Mutex<Unfinished>,
    copies: parking_lot::Mutex<Copies>,
}

/// What the next operation must clear up, if the caller of the last one gave up on it.
#[derive(Default)]
struct Unfinished {
    command: Option<Tag>,
    is_frozen: bool,
}

/// What is still true to the container. Either takes time in proportion to the container's files.
#[derive(Default)]
struct Copies {
    workspace: Option<SnapshotId>,
    image: Option<String>,
}

pub fn check(spec: &Spec) -> Result<()> {
    spec.ensure_clear_of(&RESERVED, "Docker")?;
    CONNECTED.get().map_or(Ok(()), |daemon| network::check(daemon, spec))
}

/// Relative to the root. The workspace has no fixed path.
fn fixed_path(place: Place) -> &'static str {
    match place {
        Place::Workspace => "",
        Place::Solution => "solution",
        Place::Tests => "tests",
        Place::Verifier => "logs/verifier",
    }
}

impl Docker {
    /// A request to the warden. Unlike a mount point, the workspace's own folder can be deleted.
    fn ensure_workdir(&self) -> String {
        format!("ensure_folder {} {}", Command::quote(&self.workdir), self.owner)
    }

    fn outdate_copies(&self) {
        *self.copies.lock() = Copies::default();
    }

    /// True if no process is left that could change a file.
    async fn is_quiet(&self) -> Result<bool> {
        self.warden.ask(&self.ensure_workdir()).await?;
        Ok(self.processes.list().await?.iter().all(|member| member.tag == Tag::HARNESS))
    }

    async fn capture(&self) -> Result<SnapshotId> {
        if let Some(helper) = &self.helper {
            match helper.snapshot(&self.workdir, self.launcher.store.clone()).await {
                // A damaged image or a lack of memory may stop the helper, and not the engine.
                Err(error) if !error.is::<TooLarge>() => {}
                snapshot => return snapshot,
            }
        }
        self.daemon.ensure_no_large_holes(&self.id, self.limits.asked).await?;
        self.download(&format!("{}/.", self.workdir)).await?.context("the workspace is gone")
    }

    async fn download(&self, path: &str) -> Result<Option<SnapshotId>> {
        transfer::snapshot(&self.daemon.api, &self.id, path, self.launcher.store.clone()).await
    }
}

#[async_trait]
impl Sandbox for Docker {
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
        let _turn = self.take_turn().await?;
        self.services_among(&self.processes.list().await?).await
    }

    fn take_refusals(&self) -> Vec<Refusal> {
        self.way_out.as_ref().map(|way_out| way_out.proxy.take_refusals()).unwrap_or_default()
    }

    async fn start_beside(&self, spec: &Spec, dir: &Path, from: &SavedState) -> Result<Box<dyn Sandbox>> {
        self.launcher.clear(dir).await?;
        let mut setup = Setup::new(&self.daemon, &self.launcher, spec, dir).await?;
        setup.neighbour = Some(Neighbour { container: self.id.clone(), helper: self.helper.clone() });
        Ok(Box::new(setup.create(Some(from)).await.context("cannot start the sandbox")?))
    }

    async fn read(&self, place: Place, path: &Path, max_bytes: u64) -> Result<Vec<u8>, FileError> {
        let user = if place == Place::Workspace { &self.user } else { ROOT };
        self.access(user, &self.path(place), path, Access::Read { max_bytes }).await
    }

    async fn write(&self, path: &Path, bytes: Vec<u8>) -> Result<(), FileError> {
        self.outdate_copies();
        self.access(&self.user, &self.workdir, path, Access::Write(&bytes)).await.map(drop)
    }

    async fn list(&self, path: &Path) -> Result<Vec<Listed>, FileError> {
        files::parse_listing(&self.access(&self.user, &self.workdir, path, Access::List).await?)
    }

    async fn upload(&self, place: Place, bundle: &Bundle) -> Result<()> {
        if place == Place::Workspace && bundle.is_empty() {
            return Ok(());
        }
        self.outdate_copies();
        let (bundle, owner, folder) = (bundle.clone(), self.owner, Path::new(fixed_path(place)));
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
        let _turn = self.take_turn().await?;
        let is_quiet = self.is_quiet().await?;
        if let Some(snapshot) = self.copies.lock().workspace {
            return Ok(snapshot);
        }
        let snapshot = self.capture().await?;
        self.copies.lock().workspace = is_quiet.then_some(snapshot);
        Ok(snapshot)
    }

    async fn save_outside(&self) -> Result<SystemState> {
        if self.purpose == Purpose::Solve {
            // A Worker may start from this state.
            self.remove(&[self.path(Place::Solution).into()]).await?;
        }
        let mut turn = self.take_turn().await?;
        let is_quiet = self.is_quiet().await?;
        if let Some(image) = self.copies.lock().image.clone() {
            return Ok(SystemState::Image(image));
        }
        let image = self.commit(&mut turn).await?;
        self.copies.lock().image = is_quiet.then(|| image.clone());
        Ok(SystemState::Image(image))
    }

    async fn export(&self, path: &Path) -> Result<Option<SnapshotId>> {
        match self.warden.ask(&format!("[[ -e {} ]]", Command::quote(path))).await? {
            true => self.download(&path.to_string_lossy()).await,
            false => Ok(None),
        }
    }

    async fn import(&self, folder: &Path, snapshot: SnapshotId) -> Result<()> {
        self.outdate_copies();
        let (store, folder, owner) = (self.launcher.store.clone(), folder.strip_prefix("/")?.to_owned(), self.owner);
        let fill = move |tar: &mut Tar| Patch::between(store, None, snapshot)?.append_to(tar, &folder, owner);
        self.upload_with_holes("/", fill).await
    }

    async fn suspend(&self) -> Result<()> {
        self.daemon.stop(&self.id).await
    }

    async fn discard(&self) -> Result<()> {
        self.launcher.clear(self.home.dir()).await
    }
}
