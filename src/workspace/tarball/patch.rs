//! What turns one snapshot into another: paths to remove, and then an archive to lay over the rest.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};

use super::Tar;
use crate::workspace::node::{LinkGroup, Owner};
use crate::workspace::store::Store;
use crate::workspace::tree::{Entry, SnapshotId, root};

pub struct Patch {
    store: Arc<Store>,
    root_mode: u32,
    removals: Vec<PathBuf>,
    writes: Vec<Write>,
    /// Hard links that are written even where they are unchanged, because a partner is.
    relinked: HashSet<LinkGroup>,
}

struct Write {
    path: PathBuf,
    entry: Entry,
    /// The owner of the existing folder, which is kept.
    owner: Option<Owner>,
}

impl Patch {
    pub fn between(store: Arc<Store>, present: Option<SnapshotId>, wanted: SnapshotId) -> Result<Self> {
        let present = present.map(|present| root(&store, present)).transpose()?;
        let wanted = root(&store, wanted)?;
        let mut patch =
            Self { store, root_mode: wanted.mode, removals: Vec::new(), writes: Vec::new(), relinked: HashSet::new() };
        patch.compare(Path::new(""), present.as_ref(), &wanted)?;
        patch.relinked = patch.writes.iter().filter_map(|write| write.entry.attributes.link_group).collect();
        if present.is_some() && !patch.relinked.is_empty() {
            patch.removals.clear();
            patch.writes.clear();
            patch.compare(Path::new(""), present.as_ref(), &wanted)?;
        }
        Ok(patch)
    }

    /// True if an entry is made or removed in this very folder, which changes its time.
    fn compare(&mut self, folder: &Path, present: Option<&Entry>, wanted: &Entry) -> Result<bool> {
        let present = present.map(|entry| entry.children(&self.store)).transpose()?.unwrap_or_default();
        let mut present: HashMap<_, _> = present.iter().map(|entry| (entry.name(), entry)).collect();
        let mut is_touched = false;
        for entry in wanted.children(&self.store)? {
            let path = folder.join(entry.name());
            let before = present.remove(entry.name());
            let needs_relinking = match entry.attributes.link_group {
                Some(group) => self.relinked.contains(&group),
                None => entry.is_folder() && !self.relinked.is_empty(),
            };
            if before == Some(&entry) && !needs_relinking {
                continue;
            }
            let kept_folder = before.filter(|before| before.is_folder() && entry.is_folder());
            is_touched |= kept_folder.is_none();
            let position = self.writes.len();
            let owner = kept_folder.and_then(|kept| kept.attributes.owner);
            self.writes.push(Write { path: path.clone(), entry: entry.clone(), owner });
            if entry.is_folder()
                && !self.compare(&path, before, &entry)?
                && kept_folder.is_some_and(|kept| (kept.mode, &kept.attributes) == (entry.mode, &entry.attributes))
            {
                self.writes.remove(position);
            }
        }
        is_touched |= !present.is_empty();
        self.removals.extend(present.into_keys().map(|name| folder.join(name)));
        Ok(is_touched)
    }

    pub fn root_mode(&self) -> u32 {
        self.root_mode
    }

    pub fn removals(&self) -> impl Iterator<Item = &Path> {
        self.removals.iter().map(PathBuf::as_path)
    }

    pub fn append_to(&self, tar: &mut Tar, folder: &Path, owner: Owner) -> Result<()> {
        let mut first_names: HashMap<Entry, PathBuf> = HashMap::new();
        for write in &self.writes {
            let path = folder.join(&write.path);
            let first = write.entry.link_key().map(|key| first_names.entry(key).or_insert_with(|| path.clone()));
            let first = first.map(|first| first.as_path()).filter(|first| *first != path);
            let appended = tar.entry(&self.store, &path, &write.entry, write.owner.unwrap_or(owner), first);
            appended.with_context(|| format!("cannot restore {}", path.display()))?;
        }
        Ok(())
    }
}
