//! Writes a snapshot out again.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use anyhow::{Context, Result};

use super::store::Store;
use super::tree::{Entry, Node, SnapshotId, root};

/// Fills `target`, which must be an empty folder.
pub fn restore(store: &Store, snapshot: SnapshotId, target: &Path) -> Result<()> {
    fill(store, &root(store, snapshot)?, target)
}

fn fill(store: &Store, folder: &Entry, path: &Path) -> Result<()> {
    for child in folder.children(store)? {
        let path = path.join(child.name());
        create(store, &child, &path).with_context(|| format!("cannot restore {}", path.display()))?;
        if child.is_folder() {
            fill(store, &child, &path)?;
        }
    }
    // Last, since the mode may forbid writing.
    Ok(fs::set_permissions(path, Permissions::from_mode(folder.mode))?)
}

fn create(store: &Store, entry: &Entry, path: &Path) -> Result<()> {
    match &entry.node {
        Node::Folder { .. } => fs::create_dir(path)?,
        Node::Symlink { target } => symlink(OsStr::from_bytes(target), path)?,
        Node::File { modified: (seconds, nanoseconds), chunks, .. } => {
            let mut file = File::create_new(path)?;
            for chunk in chunks {
                file.write_all(&store.get(chunk)?)?;
            }
            file.set_permissions(Permissions::from_mode(entry.mode))?;
            if let Ok(time) = jiff::Timestamp::new(*seconds, *nanoseconds as i32).and_then(TryInto::try_into) {
                file.set_modified(time)?;
            }
            if entry.mode & 0o111 != 0 {
                super::disk::close_program(file, path);
            }
        }
    }
    Ok(())
}
