//! The files of a saved state, by the absolute paths that a command would use. Nothing in the state is run.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};

use super::docker::SavedImage;
use super::local::bwrap;
use super::{Launcher, Replacement, Spec};
use crate::util::disk;
use crate::workspace::{Item, SavedState, SnapshotId, Store, SystemState, differing_paths, graft};

/// Where a local sandbox shows each folder of its `SystemState::Folders`.
const OUTSIDE_FOLDERS: [(&str, &str); 2] = [("home", bwrap::HOME), ("tmp", "/tmp")];

pub struct SavedFiles {
    store: Arc<Store>,
    state: SavedState,
    image: Option<SavedImage>,
    pub workdir: PathBuf,
    /// The folders on a command's `PATH`.
    pub search_path: Vec<PathBuf>,
}

enum Location {
    Workspace(PathBuf),
    OutsideFolders(PathBuf),
    /// In the image, or else among this machine's read-only files.
    System,
}

impl SavedFiles {
    /// Under Docker this creates a container, which [`Launcher::clear`] on `dir` removes.
    pub async fn open(launcher: &Launcher, spec: &Spec, state: &SavedState, dir: &Path) -> Result<Self> {
        let image_id = match &state.outside {
            Some(SystemState::Image(id)) => Some(id.as_str()),
            Some(SystemState::Folders(_)) | None => None,
        };
        let image = match launcher.docker() {
            Some(docker) => Some(SavedImage::open(&docker, spec, dir, image_id).await?),
            None => None,
        };
        let search_path = image.as_ref().map(SavedImage::search_path).unwrap_or_else(|| {
            let listed = spec.env.get("PATH").map_or(bwrap::SEARCH_PATH, String::as_str);
            let mounted = launcher.host_access.mounts.iter().map(|mount| mount.join("bin"));
            mounted.chain(std::env::split_paths(listed)).collect()
        });
        let workdir = image.as_ref().map_or(spec.workdir.as_str(), SavedImage::workdir).into();
        Ok(Self { store: launcher.store.clone(), state: state.clone(), image, workdir, search_path })
    }

    fn outside_folders(&self) -> Option<SnapshotId> {
        match self.state.outside {
            Some(SystemState::Folders(snapshot)) => Some(snapshot),
            Some(SystemState::Image(_)) | None => None,
        }
    }

    fn locate(&self, path: &Path) -> Location {
        if let Ok(inside) = path.strip_prefix(&self.workdir) {
            return Location::Workspace(inside.to_owned());
        }
        let within = |(name, shown): (&str, &str)| Some(Path::new(name).join(path.strip_prefix(shown).ok()?));
        let found = OUTSIDE_FOLDERS.into_iter().find_map(within).filter(|_| self.image.is_none());
        found.map_or(Location::System, Location::OutsideFolders)
    }

    /// The files and links that may differ from those of `earlier`, in path order. A removed folder may be listed in
    /// place of its contents.
    pub async fn changes_since(&self, earlier: &SavedState) -> Result<Vec<PathBuf>> {
        let differing = async |before, after| {
            let store = self.store.clone();
            disk::blocking(move || differing_paths(&store, before, after)).await
        };
        let in_workspace = differing(earlier.workspace, self.state.workspace).await?;
        let mut paths: Vec<_> = in_workspace.iter().map(|path| self.workdir.join(path)).collect();
        if let (Some(SystemState::Folders(before)), Some(after)) = (&earlier.outside, self.outside_folders()) {
            for path in differing(*before, after).await? {
                let shown = |(name, shown): (&str, &str)| Some(Path::new(shown).join(path.strip_prefix(name).ok()?));
                paths.extend(OUTSIDE_FOLDERS.into_iter().find_map(shown));
            }
        }
        if let Some(image) = self.image.as_ref().filter(|_| earlier.outside != self.state.outside) {
            paths.extend(image.changed_paths().await?.into_iter().filter(|path| !path.starts_with(&self.workdir)));
        }
        paths.sort();
        // The engine lists each folder above a change too, and it sorts just before what it holds.
        let is_innermost = |(place, path): &(usize, &PathBuf)| {
            !self.workdir.starts_with(path) && paths.get(place + 1).is_none_or(|next| !next.starts_with(path))
        };
        Ok(paths.iter().enumerate().filter(is_innermost).map(|(_, path)| path.clone()).collect())
    }

    pub async fn has(&self, path: &Path) -> Result<bool> {
        match (self.locate(path), &self.image) {
            (Location::System, Some(image)) => image.has(path).await,
            (Location::System, None) => Ok(path.exists()),
            _ => Ok(self.item(path).await?.is_some()),
        }
    }

    /// What is at the path. `None` also for a local sandbox's system files, which are read-only and so never change.
    pub async fn item(&self, path: &Path) -> Result<Option<Item>> {
        let (snapshot, inside) = match (self.locate(path), &self.image) {
            (Location::Workspace(inside), _) => (Some(self.state.workspace), inside),
            (Location::OutsideFolders(inside), _) => (self.outside_folders(), inside),
            (Location::System, Some(image)) => (image.export(path).await?, path.file_name().unwrap_or_default().into()),
            (Location::System, None) => return Ok(None),
        };
        snapshot.map_or(Ok(None), |snapshot| Item::at(&self.store, snapshot, &inside))
    }

    /// Applies the edits. Gives the new state, and the edits outside the workspace that a container must apply when it
    /// starts.
    pub fn edited(&self, edits: &[(&Path, Option<&Item>)]) -> Result<(SavedState, Vec<Replacement>)> {
        let mut in_workspace = Vec::new();
        let mut in_folders = Vec::new();
        let mut replacements = Vec::new();
        for &(path, item) in edits {
            match self.locate(path) {
                Location::Workspace(inside) => in_workspace.push((inside, item)),
                Location::OutsideFolders(inside) => in_folders.push((inside, item)),
                Location::System => {
                    let name = Path::new(path.file_name().context("the root cannot be replaced")?);
                    let content = item.map(|item| item.alone(&self.store, name)).transpose()?;
                    replacements.push(Replacement { path: path.to_owned(), content });
                }
            }
        }
        let apply = |snapshot, edits: &[(PathBuf, Option<&Item>)]| {
            graft(&self.store, snapshot, &Vec::from_iter(edits.iter().map(|(path, item)| (path.as_path(), *item))))
        };
        let outside = match self.outside_folders() {
            Some(snapshot) => Some(SystemState::Folders(apply(snapshot, &in_folders)?)),
            None => self.state.outside.clone(),
        };
        Ok((SavedState { workspace: apply(self.state.workspace, &in_workspace)?, outside }, replacements))
    }
}
