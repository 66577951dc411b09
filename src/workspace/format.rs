//! How an entry is stored. Each one says which version it has, since a snapshot that was edited or
//! copied mixes objects of several.

use serde::{Deserialize, Serialize};

use super::content::Content;
use super::node::{Attributes, Node};
use super::store::Hash;
use crate::util::handle::Time;

#[derive(Serialize, Deserialize)]
pub(super) struct StoredEntry {
    pub name: Vec<u8>,
    pub mode: u32,
    pub body: Body,
}

/// A variant is stored as its position, so new ones go last.
#[derive(Serialize, Deserialize)]
pub(super) enum Body {
    FileV1 { size: u64, modified: Time, chunks: Vec<Hash> },
    SymlinkV1 { target: Vec<u8> },
    FolderV1 { pages: Vec<Hash> },
    V2(Node, Attributes),
}

impl Body {
    pub fn into_parts(self) -> (Node, Attributes) {
        match self {
            Self::FileV1 { size, modified, chunks } => {
                (Node::File(Content::of_hashes(size, chunks)), Attributes::modified_at(modified))
            }
            Self::SymlinkV1 { target } => (Node::Symlink { target }, Attributes::default()),
            Self::FolderV1 { pages } => (Node::Folder { pages }, Attributes::default()),
            Self::V2(node, attributes) => (node, attributes),
        }
    }
}
