//! How an entry is stored. Each one says which version it has, since a snapshot that was edited or
//! copied mixes objects of several.

use serde::{Deserialize, Serialize};

use super::content::Content;
use super::store::Hash;
use super::tree::{Attributes, Entry, Node};
use crate::util::handle::Time;

#[derive(Serialize, Deserialize)]
pub(super) struct StoredEntry {
    name: Vec<u8>,
    mode: u32,
    body: Body,
}

/// A variant is stored as its position, so new ones go last.
#[derive(Serialize, Deserialize)]
enum Body {
    FileV1 { size: u64, modified: Time, chunks: Vec<Hash> },
    SymlinkV1 { target: Vec<u8> },
    FolderV1 { pages: Vec<Hash> },
    V2(Node, Attributes),
}

impl From<Entry> for StoredEntry {
    fn from(Entry { name, mode, node, attributes }: Entry) -> Self {
        Self { name, mode, body: Body::V2(node, attributes) }
    }
}

impl From<StoredEntry> for Entry {
    fn from(StoredEntry { name, mode, body }: StoredEntry) -> Self {
        let (node, attributes) = match body {
            Body::FileV1 { size, modified, chunks } => {
                (Node::File(Content::of_hashes(size, chunks)), Attributes::modified_at(modified))
            }
            Body::SymlinkV1 { target } => (Node::Symlink { target }, Attributes::default()),
            Body::FolderV1 { pages } => (Node::Folder { pages }, Attributes::default()),
            Body::V2(node, attributes) => (node, attributes),
        };
        Self { name, mode, node, attributes }
    }
}
