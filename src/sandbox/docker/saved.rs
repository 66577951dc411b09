//! The files of a saved container, read through the engine, so that nothing of the image runs.

use std::collections::{BTreeSet, HashMap};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail};

use super::daemon::Daemon;
use super::home::Home;
use super::records::{Records, is_ours};
use super::start::Setup;
use super::transfer;
use crate::sandbox::{Engine, Launcher, Spec};
use crate::util::disk;
use crate::workspace::SnapshotId;

/// What the engine gives a container whose image sets none.
const DEFAULT_SEARCH_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub struct SavedImage {
    daemon: Arc<Daemon>,
    launcher: Launcher,
    /// One that is never started.
    container: String,
    home: Home,
    task_image: String,
    is_task_image: bool,
    workdir: String,
    search_path: String,
}

impl SavedImage {
    /// `image` is the id in an `SystemState::Image`, or `None` for the task's own. [`Launcher::clear`] on `dir` removes
    /// whatever this leaves with the engine.
    pub async fn open(launcher: &Launcher, spec: &Spec, dir: &Path, image: Option<&str>) -> Result<Self> {
        let Engine::Docker(daemon) = &launcher.engine else { bail!("the state was saved by Docker") };
        let setup = Setup::new(daemon, launcher, spec, dir).await?;
        let task_image = setup.image.id.clone();
        let image = image.unwrap_or(&task_image);
        daemon.ensure_saved(image).await?;
        let home = setup.home.unique_part("image");
        let search_path = spec.env.get("PATH").or(setup.image.search_path.as_ref());
        Ok(Self {
            daemon: daemon.clone(),
            launcher: launcher.clone(),
            container: daemon.create_idle(&home, launcher, image, Vec::new()).await?,
            home,
            is_task_image: image == task_image,
            workdir: setup.workdir(),
            search_path: search_path.map_or(DEFAULT_SEARCH_PATH, String::as_str).to_owned(),
            task_image,
        })
    }

    /// Where the workspace is, which may be the image's `WORKDIR`.
    pub fn workdir(&self) -> &str {
        &self.workdir
    }

    /// The folders on the `PATH` of a command.
    pub fn search_path(&self) -> Vec<PathBuf> {
        std::env::split_paths(&self.search_path).map(|folder| Path::new(&self.workdir).join(folder)).collect()
    }

    /// The absolute path of all that was added, changed or removed since the task's own image, through every
    /// container and image in between. It may name folders, and what is unchanged. A removed folder stands for all in it.
    pub async fn changed_paths(&self) -> Result<Vec<PathBuf>> {
        if self.is_task_image {
            return Ok(Vec::new());
        }
        let changes = match Records::read(&self.daemon.api, &self.container).await?.changes {
            Some(changes) => changes,
            None => self.compare_whole().await?,
        };
        Ok(changes.into_iter().collect())
    }

    /// For an image without records. It reads every file of both images.
    async fn compare_whole(&self) -> Result<BTreeSet<PathBuf>> {
        let home = self.home.unique_part("image");
        let original = self.daemon.create_idle(&home, &self.launcher, &self.task_image, Vec::new()).await?;
        let before = self.digests(&original).await?;
        let after = self.digests(&self.container).await?;
        let differs = |path: &&PathBuf| before.get(*path) != after.get(*path) && !is_ours(path);
        Ok(before.keys().chain(after.keys()).filter(differs).cloned().collect())
    }

    async fn digests(&self, container: &str) -> Result<HashMap<PathBuf, blake3::Hash>> {
        let Some(archive) = transfer::download(&self.daemon.api, container, "/.").await? else {
            bail!("the engine cannot list an image's files")
        };
        disk::blocking(move || digests_of(archive)).await
    }

    /// Whether anything is at this absolute path.
    pub async fn has(&self, path: &Path) -> Result<bool> {
        transfer::exists(&self.daemon.api, &self.container, &path.to_string_lossy()).await
    }

    /// A snapshot whose one entry is the file, link or folder at this absolute path, if there is one.
    pub async fn export(&self, path: &Path) -> Result<Option<SnapshotId>> {
        let store = self.launcher.store.clone();
        transfer::snapshot(&self.daemon.api, &self.container, &path.to_string_lossy(), store).await
    }
}

fn digests_of(archive: impl Read) -> Result<HashMap<PathBuf, blake3::Hash>> {
    let mut digests = HashMap::new();
    for member in tar::Archive::new(archive).entries()? {
        let mut member = member?;
        let mut hasher = blake3::Hasher::new();
        hasher.update(&member.header().mode()?.to_le_bytes());
        hasher.update(&member.link_name_bytes().unwrap_or_default());
        hasher.update_reader(&mut member)?;
        digests.insert(Path::new("/").join(member.path()?).components().collect(), hasher.finalize());
    }
    Ok(digests)
}
