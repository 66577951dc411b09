//! Files as data: snapshots of a workspace, and bundles of files to put into one.

pub mod archive;
mod bundle;
mod capture;
mod copy;
mod diff;
pub mod disk;
mod graft;
pub mod json;
mod restore;
mod search;
mod state;
mod store;
mod tarball;
mod tree;
pub mod versioned;
mod visible;

pub use bundle::Bundle;
pub use capture::Camera;
pub use copy::copy;
pub use diff::{Change, changes};
pub use graft::{Item, differing_paths, graft};
pub use restore::restore;
pub use search::{search, texts};
pub use state::{Outside, SavedState};
pub use store::Store;
pub use tarball::{Owner, Patch, Tar, snapshot_of_tar};
pub use tree::{SnapshotId, without};

/// The most that a workspace may hold. They are checked before any file is read.
pub const MAX_ENTRIES: u64 = 2_000_000;
pub const MAX_BYTES: u64 = 32 << 30;
pub const MAX_DEPTH: usize = 200;

#[derive(Debug, thiserror::Error)]
pub enum TooLarge {
    #[error("more than {MAX_ENTRIES} files and folders")]
    Entries,
    #[error("more than {} GiB of files", MAX_BYTES >> 30)]
    Bytes,
    #[error("folders nested more than {MAX_DEPTH} deep")]
    Depth,
}

/// Counts the entries of a tree against the limits.
#[derive(Default)]
struct Tally {
    entries: u64,
    bytes: u64,
}

impl Tally {
    fn add(&mut self, bytes: u64, depth: usize) -> Result<(), TooLarge> {
        self.entries += 1;
        self.bytes = self.bytes.saturating_add(bytes);
        match () {
            () if self.entries > MAX_ENTRIES => Err(TooLarge::Entries),
            () if self.bytes > MAX_BYTES => Err(TooLarge::Bytes),
            () if depth > MAX_DEPTH => Err(TooLarge::Depth),
            () => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests;
