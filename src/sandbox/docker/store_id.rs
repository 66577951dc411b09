//! Identifies a panel's snapshot store, so that its images stay its own when its folder is moved.
//!
//! A path cannot do that: a panel may be moved away, and a new one made in its place.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::util::{disk, json};

const FILE_NAME: &str = "docker-id.json";

#[derive(Serialize, Deserialize)]
pub struct StoreId {
    pub id: String,
    /// Where the store was when it got its id.
    pub first_path: PathBuf,
    /// Whether the store was in use before it had an id. Images from that time name it by `first_path` alone.
    has_earlier_images: bool,
}

impl StoreId {
    /// Gives the store an id if it has none. Of several processes that race to do so, all get the first one's.
    pub fn of(store: &Path) -> Result<Self> {
        let path = store.join(FILE_NAME);
        let create = || {
            let is_pack = |name: PathBuf| name.extension().is_some_and(|extension| extension == "pack");
            let new = Self {
                id: format!("{:032x}", fastrand::u128(..)),
                first_path: store.display().to_string().into(),
                has_earlier_images: store.read_dir()?.flatten().map(|entry| entry.path()).any(is_pack),
            };
            let mut file = disk::temporary_file(store)?;
            file.write_all(json::pretty(&new)?.as_bytes())?;
            file.as_file().sync_data()?;
            match file.persist_noclobber(&path) {
                Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(failure.error.into()),
                _ => anyhow::Ok(disk::sync_parent(&path)?),
            }
        };
        if !path.exists() {
            create().with_context(|| format!("cannot write {}", path.display()))?;
        }
        json::read(&path)
    }

    /// Each value by which an image may name this store.
    pub fn names(&self) -> impl Iterator<Item = String> {
        let path = self.has_earlier_images.then(|| self.first_path.display().to_string());
        [self.id.clone()].into_iter().chain(path)
    }
}

/// Whether the store that an image calls `name` is at this path. A store that cannot be read is taken to be that one,
/// so that another user's images are left alone.
pub fn is_at(name: &str, store: &Path) -> bool {
    let path = store.join(FILE_NAME);
    if disk::is_gone(&path) {
        return Path::new(name) == store && !disk::is_gone(store);
    }
    json::read::<StoreId>(&path).map_or(true, |id| id.names().any(|own| own == name))
}

/// The stores in or under `dir` that have an id.
pub fn find_under(dir: &Path) -> Vec<PathBuf> {
    let entries = ignore::WalkBuilder::new(dir).standard_filters(false).build().flatten();
    let id_files = entries.filter(|entry| entry.file_name() == FILE_NAME);
    id_files.filter_map(|file| file.path().parent().map(Path::to_owned)).collect()
}
