//! The sandbox whose files and processes are a Docker container's. It puts no program of ours in
//! the image, which may be for another C library or processor, and asks of it only bash.

mod build;
mod daemon;
mod exec;
mod files;
mod home;
mod image;
mod leftovers;
mod saved;
mod start;
mod transfer;
mod warden;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use async_trait::async_trait;

pub use self::daemon::Daemon;
use self::files::Access;
use self::home::Home;
pub use self::saved::SavedImage;
pub use self::start::Setup;
use self::warden::Warden;
use super::{Command, Denied, Launcher, Listed, Output, Place, Process, Purpose, Sandbox, Spec, Variables};
use crate::workspace::{Bundle, Outside, Owner, Patch, SnapshotId, Tar};

const ROOT: &str = "0:0";
const RESERVED: [&str; 6] = ["/proc", "/sys", "/dev", "/tests", "/solution", "/logs"];

pub struct Docker {
    id: String,
    daemon: Arc<Daemon>,
    launcher: Launcher,
    home: Home,
    warden: Arc<Warden>,
    purpose: Purpose,
    workdir: String,
    user: String,
    owner: Owner,
    variables: Variables,
    /// One process of ours at a time, or the end of a command would take another for its leftover.
    turn: tokio::sync::Mutex<()>,
    copies: parking_lot::Mutex<Copies>,
}

/// What is still true to the container. Either takes time in proportion to the container's files.
#[derive(Default)]
struct Copies {
    workspace: Option<SnapshotId>,
    image: Option<String>,
}

pub fn check(spec: &Spec) -> Result<()> {
    spec.ensure_clear_of(&RESERVED, "Docker")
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

    /// Ends a command whose caller gave up on it. True if no service is left that could change a file.
    async fn quieten(&self) -> Result<bool> {
        self.warden.ask(&format!("sweep; {}; is_quiet", self.ensure_workdir())).await
    }

    async fn capture(&self) -> Result<SnapshotId> {
        self.download(format!("{}/.", self.workdir)).await
    }

    async fn download(&self, path: String) -> Result<SnapshotId> {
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
        self.run(command.user.as_ref().unwrap_or(&self.user), command).await
    }

    async fn spawn(&self, script: &str, env: &Variables) -> Result<Process> {
        self.start_process(script, env).await
    }

    async fn read(&self, place: Place, path: &Path, max_bytes: u64) -> Result<Vec<u8>, Denied> {
        let user = if place == Place::Workspace { &self.user } else { ROOT };
        self.access(user, &self.path(place), path, Access::Read { max_bytes }).await
    }

    async fn write(&self, path: &Path, bytes: Vec<u8>) -> Result<(), Denied> {
        self.outdate_copies();
        self.access(&self.user, &self.workdir, path, Access::Write(&bytes)).await.map(drop)
    }

    async fn list(&self, path: &Path) -> Result<Vec<Listed>, Denied> {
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
        let _turn = self.turn.lock().await;
        let is_quiet = self.quieten().await?;
        if let Some(snapshot) = self.copies.lock().workspace {
            return Ok(snapshot);
        }
        let snapshot = self.capture().await?;
        self.copies.lock().workspace = is_quiet.then_some(snapshot);
        Ok(snapshot)
    }

    async fn save_outside(&self) -> Result<Outside> {
        let _turn = self.turn.lock().await;
        let is_quiet = self.quieten().await?;
        if let Some(image) = self.copies.lock().image.clone() {
            return Ok(Outside::Image(image));
        }
        if self.purpose == Purpose::Solve {
            // A Worker may start from this state.
            let request = format!("rm -rf {}", self.path(Place::Solution));
            ensure!(self.warden.ask(&request).await?, "cannot remove the solution from the container");
        }
        let image = self.daemon.save(&self.id).await?;
        self.copies.lock().image = is_quiet.then(|| image.clone());
        Ok(Outside::Image(image))
    }

    async fn export(&self, path: &Path) -> Result<Option<SnapshotId>> {
        match self.warden.ask(&format!("[[ -e {} ]]", Command::quote(path))).await? {
            true => self.download(path.display().to_string()).await.map(Some),
            false => Ok(None),
        }
    }

    async fn import(&self, folder: &Path, snapshot: SnapshotId) -> Result<()> {
        self.outdate_copies();
        let (store, folder, owner) = (self.launcher.store.clone(), folder.strip_prefix("/")?.to_owned(), self.owner);
        let fill = move |tar: &mut Tar| Patch::between(store, None, snapshot)?.append_to(tar, &folder, owner);
        transfer::upload(&self.daemon.api, &self.id, "/", fill).await
    }

    async fn suspend(&self) -> Result<()> {
        self.daemon.stop(&self.id).await
    }

    async fn discard(&self) -> Result<()> {
        self.launcher.clear(self.home.dir()).await
    }
}
