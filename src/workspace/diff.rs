//! What changed between two snapshots. It needs no git, in the workspace or out of it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;

use super::node::Node;
use super::store::Store;
use super::tree::{Entry, SnapshotId, root};
use super::visible::IgnoreRules;

const MAX_DIFFED_BYTES: u64 = 4 << 20;

/// A file or link that was added, modified or deleted.
pub struct Change {
    pub path: PathBuf,
    before: Option<Entry>,
    after: Option<Entry>,
}

/// The changes under `scope`, in path order, without ignored and generated files.
pub fn changes(store: &Store, before: SnapshotId, after: SnapshotId, scope: &Path) -> Result<Vec<Change>> {
    let mut found = Vec::new();
    let sides = [Some(root(store, before)?), Some(root(store, after)?)];
    compare(store, Path::new(""), sides, &IgnoreRules::within(scope), &mut found)?;
    Ok(found)
}

fn compare(
    store: &Store,
    path: &Path,
    sides: [Option<Entry>; 2],
    visible: &IgnoreRules<'_>,
    found: &mut Vec<Change>,
) -> Result<()> {
    let [before, after] = sides.clone().map(|side| side.filter(Entry::is_blob));
    if !is_same_file(before.as_ref(), after.as_ref()) {
        found.push(Change { path: path.to_owned(), before, after });
    }
    let mut children: BTreeMap<Vec<u8>, [Option<Entry>; 2]> = BTreeMap::new();
    let mut inner = visible.clone();
    for (side, folder) in sides.iter().enumerate() {
        let Some(folder) = folder else { continue };
        let entries = folder.children(store)?;
        inner = visible.enter(store, path, &entries)?;
        for entry in entries {
            let pair = children.entry(entry.name.clone()).or_default();
            pair[side] = Some(entry);
        }
    }
    for pair in children.into_values().filter(|[before, after]| before != after) {
        let Some(entry) = pair.iter().flatten().last() else { continue };
        let path = path.join(entry.name());
        if inner.shows(&path, entry) {
            compare(store, &path, pair, &inner, found)?;
        }
    }
    Ok(())
}

/// Compares as git does: by content and executable bit, and not by time.
pub(super) fn is_same_file(before: Option<&Entry>, after: Option<&Entry>) -> bool {
    let (Some(before), Some(after)) = (before, after) else { return before == after };
    git_mode(before) == git_mode(after)
        && match (&before.node, &after.node) {
            (Node::File(old), Node::File(new)) => old.has_bytes_of(new),
            (old, new) => old == new,
        }
}

pub(super) fn git_mode(entry: &Entry) -> &'static str {
    match entry.node {
        Node::Symlink { .. } => "120000",
        _ if entry.mode & 0o100 != 0 => "100755",
        _ => "100644",
    }
}

impl Change {
    /// The file at this path in both snapshots, whatever ignores it. `None` if neither has one.
    pub fn at(store: &Store, snapshots: [SnapshotId; 2], path: &Path) -> Result<Option<Self>> {
        let [before, after] = snapshots.map(|snapshot| root(store, snapshot)?.descendant(store, path));
        let [before, after] = [before?, after?].map(|side| side.filter(Entry::is_blob));
        Ok((before.is_some() || after.is_some()).then(|| Self { path: path.to_owned(), before, after }))
    }

    pub fn letter(&self) -> char {
        match (&self.before, &self.after) {
            (None, _) => 'A',
            (_, None) => 'D',
            _ => 'M',
        }
    }

    /// The file as it now stands; `None` if it is gone, or is not text of a modest size.
    pub fn new_text(&self, store: &Store) -> Result<Option<String>> {
        if self.after.is_some() { text(store, self.after.as_ref()) } else { Ok(None) }
    }

    /// Whether a patch can carry it: both sides are text of a modest size.
    pub fn is_textual(&self, store: &Store) -> Result<bool> {
        Ok(text(store, self.before.as_ref())?.is_some() && text(store, self.after.as_ref())?.is_some())
    }

    /// The file as it stood before, on the same terms as [`Self::new_text`].
    pub fn old_text(&self, store: &Store) -> Result<Option<String>> {
        if self.before.is_some() { text(store, self.before.as_ref()) } else { Ok(None) }
    }

    /// The bytes that it had before, if it was a regular file.
    pub fn old_file(&self, store: &Store) -> Result<Option<Vec<u8>>> {
        let file = self.before.as_ref().filter(|entry| matches!(entry.node, Node::File(_)));
        file.map(|entry| entry.content(store)).transpose()
    }

    /// The change as `git diff` would print it.
    pub fn patch(&self, store: &Store) -> Result<String> {
        let name = |prefix: &str| {
            let name = format!("{prefix}/{}", self.path.display());
            if name.contains(['"', '\\', '\n', '\t']) { format!("{name:?}") } else { name }
        };
        let side = |entry: &Option<Entry>, prefix| entry.as_ref().map_or("/dev/null".into(), |_| name(prefix));
        let from = side(&self.before, "a");
        let to = side(&self.after, "b");
        let modes = match (self.before.as_ref().map(git_mode), self.after.as_ref().map(git_mode)) {
            (None, Some(new)) => format!("new file mode {new}\n"),
            (Some(old), None) => format!("deleted file mode {old}\n"),
            (Some(old), Some(new)) if old != new => format!("old mode {old}\nnew mode {new}\n"),
            _ => String::new(),
        };
        let body = match (text(store, self.before.as_ref())?, text(store, self.after.as_ref())?) {
            (Some(old), Some(new)) if old == new => String::new(),
            (Some(old), Some(new)) => format!("--- {from}\n+++ {to}\n{}", hunks(&old, &new)),
            _ => format!("Binary files {from} and {to} differ\n"),
        };
        Ok(format!("diff --git {} {}\n{modes}{body}", name("a"), name("b")))
    }
}

/// Only a line feed ends a line for git, whereas `similar` would also end one at a lone carriage return.
fn hunks(old: &str, new: &str) -> String {
    let [old, new] = [old, new].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let diff = similar::TextDiff::configure().timeout(Duration::from_secs(1)).diff_slices(&old, &new);
    let mut text = String::new();
    for hunk in diff.unified_diff().iter_hunks() {
        text += &format!("{}\n", hunk.header());
        for line in hunk.iter_changes() {
            let end = if line.value().ends_with('\n') { "" } else { "\n\\ No newline at end of file\n" };
            text += &format!("{}{}{end}", line.tag(), line.value());
        }
    }
    text
}

fn text(store: &Store, entry: Option<&Entry>) -> Result<Option<String>> {
    match entry {
        None => Ok(Some(String::new())),
        Some(entry) if entry.size() > MAX_DIFFED_BYTES => Ok(None),
        Some(entry) => Ok(String::from_utf8(entry.content(store)?).ok().filter(|text| !text.contains('\0'))),
    }
}
