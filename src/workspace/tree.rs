//! The shape of a snapshot: a Merkle tree of folders, in the store.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};

use super::format::{Body, StoredEntry};
use super::node::{Attributes, Node};
use super::store::{Hash, PackWriter, Store};

/// Equal ids mean equal files. Ids also differ by times alone; `changes` and `differing_paths` look past those.
#[derive(Clone, Copy, Debug, PartialEq, Eq, SerializeDisplay, DeserializeFromStr)]
pub struct SnapshotId(blake3::Hash);

impl SnapshotId {
    pub(super) fn hash(&self) -> &Hash {
        self.0.as_bytes()
    }
}

impl std::fmt::Display for SnapshotId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl std::str::FromStr for SnapshotId {
    type Err = blake3::HexError;

    fn from_str(hex: &str) -> Result<Self, Self::Err> {
        hex.parse().map(Self)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "StoredEntry", into = "StoredEntry")]
pub(super) struct Entry {
    pub name: Vec<u8>,
    pub mode: u32,
    pub node: Node,
    pub attributes: Attributes,
}

impl From<Entry> for StoredEntry {
    fn from(Entry { name, mode, node, attributes }: Entry) -> Self {
        Self { name, mode, body: Body::V2(node, attributes) }
    }
}

impl From<StoredEntry> for Entry {
    fn from(StoredEntry { name, mode, body }: StoredEntry) -> Self {
        let (node, attributes) = body.into_parts();
        Self { name, mode, node, attributes }
    }
}

impl Entry {
    /// An empty folder with no name.
    pub fn new_folder() -> Self {
        Self { name: Vec::new(), mode: 0o755, node: Node::Folder { pages: Vec::new() }, attributes: <_>::default() }
    }

    pub fn name(&self) -> &OsStr {
        OsStr::from_bytes(&self.name)
    }

    pub fn is_folder(&self) -> bool {
        matches!(self.node, Node::Folder { .. })
    }

    /// Whether git could track it.
    pub fn is_blob(&self) -> bool {
        matches!(self.node, Node::File(_) | Node::Symlink { .. })
    }

    /// A key that is equal for hard links to one file. `None` if the file has no other link.
    pub fn link_key(&self) -> Option<Entry> {
        let is_linked = self.attributes.link_group.is_some() && !self.is_folder();
        is_linked.then(|| Self { name: Vec::new(), ..self.clone() })
    }

    fn pages(&self) -> &[Hash] {
        if let Node::Folder { pages } = &self.node { pages } else { &[] }
    }

    /// A folder's entries, in name order. Any other entry has none.
    pub fn children(&self, store: &Store) -> Result<Vec<Entry>> {
        let mut children = Vec::new();
        for page in self.pages() {
            children.extend(read_page(store, page)?);
        }
        Ok(children)
    }

    /// The children on the pages that `other` lacks, which are all that can differ.
    pub fn children_not_in(&self, other: Option<&Entry>, store: &Store) -> Result<Vec<Entry>> {
        let shared: HashSet<_> = other.map_or(&[][..], Entry::pages).iter().collect();
        let mut children = Vec::new();
        for page in self.pages().iter().filter(|page| !shared.contains(page)) {
            children.extend(read_page(store, page)?);
        }
        Ok(children)
    }

    /// The entry at a relative path. Links are not followed.
    pub fn descendant(self, store: &Store, path: &Path) -> Result<Option<Entry>> {
        path.iter().try_fold(Some(self), |entry, name| entry.map_or(Ok(None), |entry| entry.child(store, name)))
    }

    /// Finds a child by binary search, so it reads few pages of a large folder.
    fn child(&self, store: &Store, name: &OsStr) -> Result<Option<Entry>> {
        let mut pages = self.pages();
        while let Some(middle) = pages.get(pages.len() / 2) {
            let mut entries = read_page(store, middle)?;
            pages = match entries.binary_search_by(|entry| entry.name().cmp(name)) {
                Ok(found) => return Ok(Some(entries.swap_remove(found))),
                Err(0) => &pages[..pages.len() / 2],
                Err(end) if end == entries.len() => &pages[pages.len() / 2 + 1..],
                Err(_) => break,
            };
        }
        Ok(None)
    }

    /// A file's bytes or a link's target. It fails for a file with large holes.
    pub fn content(&self, store: &Store) -> Result<Vec<u8>> {
        match &self.node {
            Node::File(content) => content.load(store),
            Node::Symlink { target } => Ok(target.clone()),
            Node::Folder { .. } | Node::Fifo => Ok(Vec::new()),
        }
    }

    pub fn can_be_loaded(&self) -> bool {
        if let Node::File(content) = &self.node { content.can_be_loaded() } else { true }
    }

    pub fn size(&self) -> u64 {
        if let Node::File(content) = &self.node { content.size } else { 0 }
    }
}

fn read_page(store: &Store, page: &Hash) -> Result<Vec<Entry>> {
    let entries: Vec<Entry> = postcard::from_bytes(&store.get(page)?)?;
    // A store may come from someone else, and restoring it must stay inside its folder.
    let is_plain = |entry: &Entry| Path::new(entry.name()).file_name() == Some(entry.name());
    ensure!(entries.iter().all(is_plain), "a snapshot holds a file name that is a path");
    Ok(entries)
}

/// Stores a folder's entries, which are in name order, in pages of about 256. The names decide
/// where a page ends, so one change in a huge folder rewrites one page.
pub(super) fn put_folder(pack: &mut PackWriter<'_>, entries: &[Entry]) -> Result<Node> {
    let ends_page = |entry: &Entry| blake3::hash(&entry.name).as_bytes()[0] == 0;
    let pages = entries.split_inclusive(ends_page).map(|page| pack.put(&postcard::to_stdvec(page)?));
    Ok(Node::Folder { pages: pages.collect::<Result<_>>()? })
}

pub(super) fn finish_snapshot(mut pack: PackWriter<'_>, root: Entry) -> Result<SnapshotId> {
    let hash = pack.put(&postcard::to_stdvec(&root)?)?;
    pack.finish()?;
    Ok(SnapshotId(hash.into()))
}

pub(super) fn root(store: &Store, snapshot: SnapshotId) -> Result<Entry> {
    Ok(postcard::from_bytes(&store.get(snapshot.0.as_bytes())?)?)
}

/// The snapshot less every path, file or folder, that `is_omitted`.
pub fn without(store: &Store, snapshot: SnapshotId, is_omitted: &dyn Fn(&Path) -> bool) -> Result<SnapshotId> {
    fn prune(
        store: &Store,
        pack: &mut PackWriter<'_>,
        folder: &Entry,
        path: &Path,
        is_omitted: &dyn Fn(&Path) -> bool,
    ) -> Result<Node> {
        let mut children = folder.children(store)?;
        children.retain(|child| !is_omitted(&path.join(child.name())));
        for child in children.iter_mut().filter(|child| child.is_folder()) {
            child.node = prune(store, pack, child, &path.join(child.name()), is_omitted)?;
        }
        put_folder(pack, &children)
    }
    let top = root(store, snapshot)?;
    let mut pack = store.writer()?;
    let node = prune(store, &mut pack, &top, Path::new(""), is_omitted)?;
    finish_snapshot(pack, Entry { node, ..top })
}
