//! Copies snapshots from one store to another, so that the second no longer needs the first.

use std::path::Path;

use anyhow::{Context, Result};

use super::node::Node;
use super::store::{Hash, PackWriter, Store};
use super::tree::{Entry, SnapshotId};

/// Reads only what `to` lacks, and does not open the store in `from` if it lacks nothing.
pub fn copy(from: &Path, to: &Store, snapshots: &[SnapshotId]) -> Result<()> {
    if snapshots.iter().all(|snapshot| to.has(snapshot.hash())) {
        return Ok(());
    }
    from.metadata().with_context(|| format!("cannot read {}", from.display()))?;
    let from = Store::open(from)?;
    let mut pack = to.writer()?;
    let mut entries: Vec<Entry> = Vec::new();
    for snapshot in snapshots {
        entries.extend(
            copy_object(&from, &mut pack, snapshot.hash())?.map(|root| postcard::from_bytes(&root)).transpose()?,
        );
        while let Some(entry) = entries.pop() {
            match entry.node {
                Node::File(content) => {
                    content.stored_chunks().try_for_each(|(_, hash)| copy_object(&from, &mut pack, hash).map(drop))?
                }
                Node::Symlink { .. } | Node::Fifo => {}
                Node::Folder { pages } => {
                    for hash in &pages {
                        let Some(page) = copy_object(&from, &mut pack, hash)? else { continue };
                        entries.extend(postcard::from_bytes::<Vec<Entry>>(&page)?);
                    }
                }
            }
        }
    }
    pack.finish()
}

/// Copies one object, and gives its bytes. `None` if the target has it, and so also all that it refers to.
fn copy_object(from: &Store, pack: &mut PackWriter<'_>, hash: &Hash) -> Result<Option<Vec<u8>>> {
    if pack.has(hash) {
        return Ok(None);
    }
    let bytes = from.get(hash)?;
    pack.put(&bytes).map(|_| Some(bytes))
}
