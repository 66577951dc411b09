//! The files that a commit would have to change, to get from one snapshot to another.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::diff::{changes, git_mode, is_same_file};
use super::store::Store;
use super::tree::{Entry, SnapshotId, root};
use super::visible::is_generated;

/// Every path that `changes` finds, and each changed file that `is_tracked` whatever ignores it. A folder that holds
/// a tracked file counts as tracked.
pub fn changed_paths(
    store: &Store,
    before: SnapshotId,
    after: SnapshotId,
    is_tracked: &dyn Fn(&Path) -> bool,
) -> Result<BTreeSet<PathBuf>> {
    let mut paths: BTreeSet<_> =
        changes(store, before, after, Path::new(""))?.into_iter().map(|change| change.path).collect();
    let mut pending = vec![(PathBuf::new(), root(store, before)?, Some(root(store, after)?))];
    while let Some((path, old, new)) = pending.pop() {
        let now = new.map(|new| new.children(store)).transpose()?.unwrap_or_default();
        for child in old.children(store)? {
            let path = path.join(child.name());
            let new = named(&now, &child.name);
            if new == Some(&child) || !is_tracked(&path) {
                continue;
            }
            if child.is_folder() {
                pending.push((path, child, new.cloned()));
            } else if !is_same_file(Some(&child).filter(|old| old.is_blob()), new.filter(|new| new.is_blob())) {
                paths.insert(path);
            }
        }
    }
    Ok(paths)
}

/// The new files and folders that a `.gitignore` hides, and that so are not among the `changed` paths. A folder ends in
/// a slash.
pub fn hidden_additions(
    store: &Store,
    before: SnapshotId,
    after: SnapshotId,
    changed: &BTreeSet<PathBuf>,
) -> Result<Vec<PathBuf>> {
    let mut hidden = Vec::new();
    let mut pending = vec![(PathBuf::new(), root(store, before)?, root(store, after)?)];
    while let Some((folder, old, new)) = pending.pop() {
        let earlier = old.children(store)?;
        for child in new.children(store)?.into_iter().filter(|child| !is_generated(&folder.join(child.name()))) {
            let path = folder.join(child.name());
            let is_shown = changed.range(path.clone()..).next().is_some_and(|next| next.starts_with(&path));
            match named(&earlier, &child.name) {
                Some(old) if *old != child => pending.push((path, old.clone(), child)),
                None if !is_shown && child.is_blob() => hidden.push(path),
                None if !is_shown && !child.children(store)?.is_empty() => hidden.push(path.join("")),
                _ => {}
            }
        }
    }
    Ok(hidden)
}

/// Whether the file at this path has holes so large that [`blob`] refuses it. Git would fill them in.
pub fn is_too_sparse(store: &Store, snapshot: SnapshotId, path: &Path) -> Result<bool> {
    Ok(root(store, snapshot)?.descendant(store, path)?.is_some_and(|entry| !entry.can_be_loaded()))
}

/// Git's mode for the file or link at this path, and its bytes.
pub fn blob(store: &Store, snapshot: SnapshotId, path: &Path) -> Result<Option<(&'static str, Vec<u8>)>> {
    let Some(entry) = root(store, snapshot)?.descendant(store, path)?.filter(Entry::is_blob) else { return Ok(None) };
    let bytes = entry.content(store).with_context(|| format!("cannot commit {}", path.display()))?;
    Ok(Some((git_mode(&entry), bytes)))
}

fn named<'a>(entries: &'a [Entry], name: &[u8]) -> Option<&'a Entry> {
    entries.get(entries.binary_search_by(|entry| entry.name.as_slice().cmp(name)).ok()?)
}
