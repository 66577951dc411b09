//! Finds lines in a snapshot.

use std::path::{Path, PathBuf};

use anyhow::Result;
use regex::Regex;

use super::node::Node;
use super::store::Store;
use super::tree::{Entry, SnapshotId, root};
use super::visible::IgnoreRules;
use crate::util::disk::lossy_text;

const MAX_SEARCHED_BYTES: u64 = 16 << 20;

pub struct Hit {
    pub path: PathBuf,
    pub line_number: usize,
    pub line: String,
}

struct Search<'a> {
    store: &'a Store,
    pattern: &'a Regex,
    scope: &'a Path,
    max_hits: usize,
    hits: Vec<Hit>,
    scope_exists: bool,
}

/// The first `max_hits` lines of text files under `scope`; `None` if there is no such path.
pub fn search(
    store: &Store,
    snapshot: SnapshotId,
    scope: &Path,
    pattern: &Regex,
    max_hits: usize,
) -> Result<Option<Vec<Hit>>> {
    let mut search = Search { store, pattern, scope, max_hits, hits: Vec::new(), scope_exists: false };
    search.visit(Path::new(""), &root(store, snapshot)?, &IgnoreRules::within(scope))?;
    Ok(search.scope_exists.then_some(search.hits))
}

impl Search<'_> {
    fn visit(&mut self, path: &Path, entry: &Entry, visible: &IgnoreRules<'_>) -> Result<()> {
        match entry.node {
            Node::Symlink { .. } | Node::Fifo => return Ok(()),
            Node::File(_) if entry.size() > MAX_SEARCHED_BYTES || !path.starts_with(self.scope) => {}
            Node::File(_) => self.scan(path, &entry.content(self.store)?),
            Node::Folder { .. } => {
                let children = entry.children(self.store)?;
                let visible = visible.enter(self.store, path, &children)?;
                for child in &children {
                    let path = path.join(child.name());
                    if self.hits.len() < self.max_hits && visible.shows(&path, child) {
                        self.visit(&path, child, &visible)?;
                    }
                }
            }
        }
        self.scope_exists |= path == self.scope;
        Ok(())
    }

    fn scan(&mut self, path: &Path, bytes: &[u8]) {
        if bytes.contains(&0) {
            return;
        }
        let text = lossy_text(bytes);
        let matching = (1..).zip(text.lines()).filter(|(_, line)| self.pattern.is_match(line));
        let hit = |(line_number, line): (usize, &str)| Hit { path: path.into(), line_number, line: line.into() };
        let room = self.max_hits - self.hits.len();
        self.hits.extend(matching.take(room).map(hit));
    }
}

/// Calls `visit` for each text file within `max_bytes`, ignored ones included.
pub fn texts(store: &Store, snapshot: SnapshotId, max_bytes: u64, visit: &mut dyn FnMut(&Path, &str)) -> Result<()> {
    let mut pending = vec![(PathBuf::new(), root(store, snapshot)?)];
    while let Some((path, entry)) = pending.pop() {
        pending.extend(entry.children(store)?.into_iter().rev().map(|child| (path.join(child.name()), child)));
        if (1..=max_bytes).contains(&entry.size())
            && entry.can_be_loaded()
            && let Ok(text) = String::from_utf8(entry.content(store)?)
        {
            visit(&path, &text);
        }
    }
    Ok(())
}
