//! The files of a saved container, read through the engine, so that nothing of the image runs.

use std::collections::{BTreeSet, HashMap};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::image_notes::{ImageNotes, is_ours};
use super::launcher::DockerLauncher;
use super::sandbox_dir::SandboxDir;
use super::setup::ContainerSetup;
use super::transfer;
use crate::sandbox::Spec;
use crate::util::disk;
use crate::workspace::SnapshotId;

/// What the engine gives a container whose image sets none.
const DEFAULT_SEARCH_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub struct SavedImage {
    launcher: DockerLauncher,
    /// A container of the image, which is never started.
    container: String,
    dir: SandboxDir,
    task_image: String,
    is_task_image: bool,
    workdir: String,
    search_path: String,
}

impl SavedImage {
    /// `image` is the id in an `SystemState::Image`, or `None` for the task's own. [`DockerLauncher::clear`] on `dir` removes
    /// whatever this leaves with the engine.
    pub async fn open(launcher: &DockerLauncher, spec: &Spec, dir: &Path, image: Option<&str>) -> Result<Self> {
        let setup = ContainerSetup::new(launcher, spec, dir).await?;
        let task_image = setup.image.id.clone();
        let image = image.unwrap_or(&task_image);
        launcher.use_saved_image(image).await?;
        let dir = setup.dir.new_child("image");
        let search_path = spec.env.get("PATH").or(setup.image.search_path.as_ref());
        Ok(Self {
            launcher: launcher.clone(),
            container: launcher.create_idle(&dir, image, Vec::new()).await?,
            dir,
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
        let changes = match ImageNotes::read(&self.launcher.daemon.api, &self.container).await?.changes {
            Some(changes) => changes,
            None => self.compare_whole().await?,
        };
        Ok(changes.into_iter().collect())
    }

    /// Finds the changes of an image that has no notes, by reading every file of both images.
    async fn compare_whole(&self) -> Result<BTreeSet<PathBuf>> {
        let dir = self.dir.new_child("image");
        let original = self.launcher.create_idle(&dir, &self.task_image, Vec::new()).await?;
        let before = self.digests(&original).await?;
        let after = self.digests(&self.container).await?;
        let differs = |path: &&PathBuf| before.get(*path) != after.get(*path) && !is_ours(path);
        Ok(before.keys().chain(after.keys()).filter(differs).cloned().collect())
    }

    async fn digests(&self, container: &str) -> Result<HashMap<PathBuf, blake3::Hash>> {
        let Some(archive) = transfer::download(&self.launcher.daemon.api, container, "/.").await? else {
            bail!("the engine cannot list an image's files")
        };
        disk::blocking(move || digests_of(archive)).await
    }

    /// Whether anything is at this absolute path.
    pub async fn has(&self, path: &Path) -> Result<bool> {
        transfer::exists(&self.launcher.daemon.api, &self.container, &path.to_string_lossy()).await
    }

    /// A snapshot whose one entry is the file, link or folder at this absolute path, if there is one.
    pub async fn export(&self, path: &Path) -> Result<Option<SnapshotId>> {
        let store = self.launcher.store.clone();
        transfer::snapshot(&self.launcher.daemon.api, &self.container, &path.to_string_lossy(), store).await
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
