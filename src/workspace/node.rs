//! What an entry of a snapshot is, apart from its name: its content and its attributes.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::content::Content;
use super::store::Hash;
use super::xattrs::Xattrs;
use crate::util::handle::Time;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Node {
    File(Content),
    Symlink { target: Vec<u8> },
    Folder { pages: Vec<Hash> },
    Fifo,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Attributes {
    /// The modification time, which build tools rely on. `None` means the time at which the entry is restored.
    pub modified: Option<Time>,
    pub xattrs: Xattrs,
    pub link_group: Option<LinkGroup>,
    /// Only for a folder of a container, whose time cannot be set without giving its owner.
    pub owner: Option<Owner>,
}

/// Entries of one group are hard links to one file, for as long as they differ in nothing but their names. Each holds
/// the whole file, so any of them can be replaced or dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct LinkGroup(Hash);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Owner {
    pub user: u32,
    pub group: u32,
}

impl Owner {
    pub const ROOT: Self = Self { user: 0, group: 0 };
}

impl std::fmt::Display for Owner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.user, self.group)
    }
}

impl LinkGroup {
    /// Names a group by its first path, which unlike an inode is the same after a restore.
    pub fn first_named(path: &Path) -> Self {
        Self(*blake3::hash(path.as_os_str().as_bytes()).as_bytes())
    }
}

impl Attributes {
    pub fn modified_at(time: Time) -> Self {
        Self { modified: Some(time), ..Self::default() }
    }
}
