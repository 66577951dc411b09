//! What the files of a release have in common.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use crate::util::disk;
use crate::workspace::archive::inside;

/// For a file that is hashed in memory.
pub const MAX_FILE_BYTES: u64 = 1 << 30;

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_str(&disk::read_text(path)?).with_context(|| format!("cannot read {}", path.display()))
}

pub fn read_json_if_present<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    path.exists().then(|| read_json(path)).transpose()
}

pub fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    disk::read_bytes(path, MAX_FILE_BYTES)
}

pub fn sha256(parts: &[&[u8]]) -> String {
    hex::encode(parts.iter().fold(Sha256::new(), Digest::chain_update).finalize())
}

/// The expanded release has no version fields.
#[derive(Deserialize)]
pub struct Versioned {
    schema_version: Option<String>,
}

impl Versioned {
    pub fn check(&self, path: &Path, known: &str) -> Result<()> {
        let found = self.schema_version.as_deref().unwrap_or(known);
        let path = path.display();
        ensure!(found.eq_ignore_ascii_case(known), "{path}: the schema_version is {found}, and we read {known}");
        Ok(())
    }
}

/// A path that cannot leave the folder that it is joined to.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "PathBuf")]
pub struct Relative(PathBuf);

impl TryFrom<PathBuf> for Relative {
    type Error = String;

    fn try_from(path: PathBuf) -> Result<Self, String> {
        let relative = inside(&path).filter(|path| path.file_name().is_some());
        relative.map(Self).ok_or_else(|| format!("`{}` must be a relative path with no `..`", path.display()))
    }
}

impl AsRef<Path> for Relative {
    fn as_ref(&self) -> &Path {
        &self.0
    }
}

/// Fills a folder under another name and then renames it, so that one that exists is whole.
pub fn make_folder(target: &Path, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let partial = partial(target);
    let make = || {
        disk::remove(&partial)?;
        std::fs::create_dir_all(&partial)?;
        fill(&partial)?;
        Ok::<_, anyhow::Error>(std::fs::rename(&partial, target)?)
    };
    make().with_context(|| format!("cannot make {}", target.display()))
}

fn partial(target: &Path) -> PathBuf {
    target.with_added_extension("partial")
}
