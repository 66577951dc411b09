//! The most that a snapshot may hold, and which path is to blame for more.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

pub const MAX_ENTRIES: u64 = 2_000_000;
/// Holes do not count, and a file with several names counts once.
pub const MAX_BYTES: u64 = 32 << 30;
pub const MAX_DEPTH: usize = 200;
pub const MAX_XATTR_BYTES: usize = 256 << 10;

/// The files themselves are the reason that they cannot be stored.
#[derive(Debug, thiserror::Error)]
#[error("{excess}; the path to remove is {}", path.display())]
pub struct TooLarge {
    pub excess: Excess,
    pub path: PathBuf,
}

impl TooLarge {
    /// Drops the context that says where the capture had got to, which may be a path of 50 KB.
    pub(super) fn explain(error: anyhow::Error) -> anyhow::Error {
        match error.downcast::<Self>() {
            Ok(cause @ Self { excess: Excess::NoFolder, .. }) => {
                anyhow::Error::new(cause).context("cannot take a snapshot")
            }
            Ok(cause) => anyhow::Error::new(cause).context("the files are too large for a snapshot"),
            Err(other) => other,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Excess {
    #[error("more than {MAX_ENTRIES} files and folders")]
    Entries,
    #[error("more than {} GiB of files", MAX_BYTES >> 30)]
    Bytes,
    #[error("folders nested more than {MAX_DEPTH} deep")]
    Depth,
    #[error("more than {} KiB of extended attributes on one file", MAX_XATTR_BYTES >> 10)]
    Xattrs,
    #[error("a link or a file in place of the folder itself")]
    NoFolder,
    #[error("a path that is too long for Docker")]
    PathLength,
    #[error("holes that Docker would fill with zeros")]
    Holes,
}

/// The entries and bytes directly in one folder.
struct FolderSize {
    folder: PathBuf,
    depth: usize,
    entries: u64,
    bytes: u64,
}

/// Counts the entries of a tree against the limits.
#[derive(Default)]
pub(super) struct SizeCounter {
    entries: u64,
    bytes: u64,
    folders: Vec<FolderSize>,
    largest_file: (u64, PathBuf),
}

impl SizeCounter {
    /// `folder` is relative to the tree's root.
    pub fn add(&mut self, folder: &Path, name: &OsStr, bytes: u64) -> Result<(), TooLarge> {
        self.entries += 1;
        self.bytes = self.bytes.saturating_add(bytes);
        if bytes > self.largest_file.0 {
            self.largest_file = (bytes, folder.join(name));
        }
        match self.folders.last_mut() {
            Some(size) if size.folder.as_os_str() == folder.as_os_str() => {
                size.entries += 1;
                size.bytes = size.bytes.saturating_add(bytes);
            }
            _ => {
                self.folders.push(FolderSize { folder: folder.into(), depth: folder.iter().count(), entries: 1, bytes })
            }
        }
        let (excess, path) = if self.folders.last().is_some_and(|size| size.depth >= MAX_DEPTH) {
            (Excess::Depth, short_ancestor(folder))
        } else if self.entries > MAX_ENTRIES {
            (Excess::Entries, self.largest_folder(|size| size.entries).unwrap_or_else(|| ".".into()))
        } else if self.bytes > MAX_BYTES {
            let is_one_file = self.largest_file.0 >= self.bytes / 2;
            let folder = self.largest_folder(|size| size.bytes).filter(|_| !is_one_file);
            (Excess::Bytes, folder.unwrap_or_else(|| self.largest_file.1.clone()))
        } else {
            return Ok(());
        };
        Err(TooLarge { excess, path })
    }

    /// The deepest folder that holds half of the total, or else the largest. `None` if the root's own files are larger.
    fn largest_folder(&self, weigh: fn(&FolderSize) -> u64) -> Option<PathBuf> {
        let mut weights: HashMap<&Path, u128> = HashMap::new();
        for size in &self.folders {
            size.folder.ancestors().for_each(|folder| *weights.entry(folder).or_default() += u128::from(weigh(size)));
        }
        let total = weights.remove(Path::new(""))?;
        let rank = |(folder, weight): &(&Path, u128)| (*weight * 2 >= total).then(|| folder.iter().count());
        let (folder, weight) = weights.into_iter().max_by_key(|pair| (rank(pair), pair.1, pair.0))?;
        let loose: u128 = self.folders.iter().filter(|size| size.depth == 0).map(|size| u128::from(weigh(size))).sum();
        (weight > loose).then(|| folder.to_owned())
    }
}

/// An ancestor that is short enough to read, and deep enough that removing it spares the ordinary files above.
fn short_ancestor(folder: &Path) -> PathBuf {
    let is_short =
        |path: &&Path| path.iter().count() == 1 || (path.iter().count() <= 8 && path.as_os_str().len() <= 100);
    folder.ancestors().find(is_short).unwrap_or(folder).to_owned()
}
