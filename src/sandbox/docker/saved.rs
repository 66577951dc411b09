//! The files of a saved container, read through the engine, so that nothing of the image runs.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use crate::sandbox::{Launcher, Spec};
use crate::workspace::SnapshotId;

pub struct SavedImage;

impl SavedImage {
    /// `image` is the id in an `Outside::Image`, or `None` for the task's own. [`Launcher::clear`] on `dir` removes
    /// whatever this leaves with the engine.
    pub async fn open(_launcher: &Launcher, _spec: &Spec, _dir: &Path, _image: Option<&str>) -> Result<Self> {
        bail!("not built")
    }

    /// Where the workspace is, which may be the image's `WORKDIR`.
    pub fn workdir(&self) -> &str {
        ""
    }

    /// The folders on the `PATH` of a command.
    pub fn search_path(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// The absolute path of all that was added, changed or removed since the task's own image, through every
    /// container and image in between. It may name folders, and what is unchanged. A removed folder stands for all in it.
    pub async fn changed_paths(&self) -> Result<Vec<PathBuf>> {
        Ok(Vec::new())
    }

    /// Whether anything is at this absolute path.
    pub async fn has(&self, _path: &Path) -> Result<bool> {
        Ok(false)
    }

    /// A snapshot whose one entry is the file, link or folder at this absolute path, if there is one.
    pub async fn export(&self, _path: &Path) -> Result<Option<SnapshotId>> {
        Ok(None)
    }
}
