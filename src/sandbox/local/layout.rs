//! The folder that holds a local sandbox's files.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::sandbox::Place;
use crate::util::disk;
use crate::workspace::{SavedState, Store, SystemState, restore};

/// The files that bubblewrap shows as `/etc/passwd` and `/etc/group`.
pub const ACCOUNT_FILES: [(&str, &str); 2] = [
    ("passwd", "root:x:0:0::/root:/bin/bash\nagent:x:1000:1000::/home/agent:/bin/bash\n"),
    ("group", "root:x:0:\nagent:x:1000:\n"),
];

#[derive(Clone)]
pub struct LocalLayout(PathBuf);

impl LocalLayout {
    pub fn at(dir: &Path) -> Result<Self> {
        Ok(Self(std::path::absolute(dir)?))
    }

    pub fn root(&self) -> &Path {
        &self.0
    }

    /// Holds `home`, `tmp` and `logs`: all that is writable beyond the workspace.
    pub fn outside(&self) -> PathBuf {
        self.0.join("outside")
    }

    pub fn place(&self, place: Place) -> PathBuf {
        self.0.join(match place {
            Place::Workspace => "workspace",
            Place::Solution => "solution",
            Place::Tests => "tests",
            Place::Verifier => "outside/logs/verifier",
        })
    }

    /// Exists only while the folder is complete, so that one which was half filled or half removed is not adopted.
    fn marker(&self) -> PathBuf {
        self.0.join("complete")
    }

    /// The folders are checked too, since on the host a command can replace them.
    pub fn is_complete(&self) -> bool {
        self.marker().exists() && is_folder(&self.place(Place::Workspace)) && is_folder(&self.outside())
    }

    pub fn mark_incomplete(&self) -> Result<()> {
        Ok(disk::remove(&self.marker())?)
    }

    pub fn create(&self, store: &Store, from: Option<&SavedState>) -> Result<()> {
        // These follow the user's umask, which says who may look into a panel.
        fs::create_dir_all(&self.0).with_context(|| format!("cannot create {}", self.0.display()))?;
        let places = [Place::Workspace, Place::Solution, Place::Tests].map(|place| self.place(place));
        for folder in places.into_iter().chain([self.outside()]) {
            disk::create_folders(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
        }
        if let Some(state) = from {
            restore(store, state.workspace, &self.place(Place::Workspace))?;
        }
        match from.and_then(|state| state.outside.as_ref()) {
            Some(SystemState::Folders(snapshot)) => restore(store, *snapshot, &self.outside())?,
            Some(SystemState::Image(_)) => anyhow::bail!("the state was saved by Docker, and needs `--sandbox docker`"),
            None => {}
        }
        // A Worker may have left a file, a link or a closed folder under any of these names.
        disk::open_to_owner(&self.outside())?;
        for name in ["home", "tmp", "logs", "logs/agent", "logs/artifacts"] {
            let folder = self.outside().join(name);
            if is_folder(&folder) {
                disk::open_to_owner(&folder)?;
            } else {
                disk::remove(&folder)?;
                disk::create_folders(&folder)?;
            }
        }
        // Nothing that a Worker left in the verifier's folder, or a link in its place, may reach a grader.
        disk::remove(&self.place(Place::Verifier))?;
        disk::create_folders(&self.place(Place::Verifier))?;
        for (name, text) in ACCOUNT_FILES {
            fs::write(self.0.join(name), text)?;
            fs::set_permissions(self.0.join(name), Permissions::from_mode(0o644))?;
        }
        Ok(fs::write(self.marker(), "")?)
    }

    /// Removes a place's contents but not its folder, which may be a mount point.
    pub fn empty(&self, place: Place) -> Result<()> {
        let folder = self.place(place);
        anyhow::ensure!(!folder.is_symlink(), "{} was replaced by a link", folder.display());
        disk::open_to_owner(&folder)?;
        fs::read_dir(folder)?.try_for_each(|entry| Ok(disk::remove(&entry?.path())?))
    }
}

/// False for a link to a folder.
fn is_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir())
}
