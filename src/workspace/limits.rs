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
    /// Leaves out where a capture had got to, which may be a path of 50 KB.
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

/// What lies directly in one folder.
struct Share {
    folder: PathBuf,
    depth: usize,
    entries: u64,
    bytes: u64,
}

/// Counts the entries of a tree against the limits.
#[derive(Default)]
pub(super) struct Tally {
    entries: u64,
    bytes: u64,
    shares: Vec<Share>,
    largest_file: (u64, PathBuf),
}

impl Tally {
    /// `folder` is relative to the tree's root.
    pub fn add(&mut self, folder: &Path, name: &OsStr, bytes: u64) -> Result<(), TooLarge> {
        self.entries += 1;
        self.bytes = self.bytes.saturating_add(bytes);
        if bytes > self.largest_file.0 {
            self.largest_file = (bytes, folder.join(name));
        }
        match self.shares.last_mut() {
            Some(share) if share.folder.as_os_str() == folder.as_os_str() => {
                share.entries += 1;
                share.bytes = share.bytes.saturating_add(bytes);
            }
            _ => self.shares.push(Share { folder: folder.into(), depth: folder.iter().count(), entries: 1, bytes }),
        }
        let (excess, path) = if self.shares.last().is_some_and(|share| share.depth >= MAX_DEPTH) {
            (Excess::Depth, short_ancestor(folder))
        } else if self.entries > MAX_ENTRIES {
            (Excess::Entries, self.heaviest_folder(|share| share.entries).unwrap_or_else(|| ".".into()))
        } else if self.bytes > MAX_BYTES {
            let is_one_file = self.largest_file.0 >= self.bytes / 2;
            let folder = self.heaviest_folder(|share| share.bytes).filter(|_| !is_one_file);
            (Excess::Bytes, folder.unwrap_or_else(|| self.largest_file.1.clone()))
        } else {
            return Ok(());
        };
        Err(TooLarge { excess, path })
    }

    /// The deepest that holds half of the weight, or else the heaviest. `None` if the root's own files outweigh it.
    fn heaviest_folder(&self, weigh: fn(&Share) -> u64) -> Option<PathBuf> {
        let mut weights: HashMap<&Path, u128> = HashMap::new();
        for share in &self.shares {
            share.folder.ancestors().for_each(|folder| *weights.entry(folder).or_default() += u128::from(weigh(share)));
        }
        let total = weights.remove(Path::new(""))?;
        let rank = |(folder, weight): &(&Path, u128)| (*weight * 2 >= total).then(|| folder.iter().count());
        let (folder, weight) = weights.into_iter().max_by_key(|pair| (rank(pair), pair.1, pair.0))?;
        let loose: u128 =
            self.shares.iter().filter(|share| share.depth == 0).map(|share| u128::from(weigh(share))).sum();
        (weight > loose).then(|| folder.to_owned())
    }
}

/// Short enough to read, and deep enough that the honest files above it stay.
fn short_ancestor(folder: &Path) -> PathBuf {
    let is_short =
        |path: &&Path| path.iter().count() == 1 || (path.iter().count() <= 8 && path.as_os_str().len() <= 100);
    folder.ancestors().find(is_short).unwrap_or(folder).to_owned()
}
