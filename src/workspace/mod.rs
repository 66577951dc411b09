//! Files as data: snapshots of a workspace, and bundles of files to put into one.

pub mod archive;
mod bundle;
mod capture;
mod content;
mod copy;
mod diff;
mod format;
mod graft;
mod limits;
mod node;
mod restore;
mod scan;
mod search;
mod state;
mod store;
mod tarball;
mod tree;
pub mod usage;
pub mod versioned;
mod visible;
mod xattrs;

pub use bundle::Bundle;
pub use capture::Snapshotter;
pub use copy::copy;
pub use diff::{Change, changes};
pub use graft::{Item, differing_paths, graft};
pub use limits::{Excess, TooLarge};
pub use node::Owner;
pub use restore::restore;
pub use search::{search, texts};
pub use state::{SavedState, SystemState};
pub use store::Store;
pub use tarball::{Patch, Tar, snapshot_of_tar};
pub use tree::{SnapshotId, without};

#[cfg(test)]
mod tests;
