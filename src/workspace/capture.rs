//! Takes snapshots of a folder, reading only the files that changed since the last one.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use rustix::fs::{CWD, SeekFrom, seek};
use rustix::io::Errno;
use tracing::debug;

use super::bundle::ReadAt;
use super::content::{Content, ContentWriter};
use super::limits::{Excess, TooLarge};
use super::node::{Attributes, LinkGroup, Node};
use super::scan::{Kind, Listing, Scanned, scan};
use super::store::{PackWriter, Store};
use super::tree::{Entry, SnapshotId, finish_snapshot, put_folder};
use super::xattrs::{self, Xattrs};
use crate::util::handle::{FileStatus, Handle, OpenFor, Time};

/// A file changed this recently could change again without a new time stamp.
const CLOCK_RESOLUTION: Duration = Duration::from_millis(50);
/// The same margin, for a file system that keeps whole seconds.
const COARSE_CLOCK_RESOLUTION: Duration = Duration::from_secs(2);

/// Identifies one version of a file's content. It uses the change time, which unlike the modification time cannot be
/// forged.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct FileVersion {
    identity: (u64, u64),
    size: u64,
    changed: Time,
}

/// The content and attributes of the files that were read, so that an unchanged one is not opened again.
type ContentCache = HashMap<FileVersion, (Content, Xattrs)>;

pub struct Snapshotter {
    store: Arc<Store>,
    root: PathBuf,
    known: ContentCache,
}

/// One snapshot, while it is being stored.
struct Capture<'a> {
    pack: PackWriter<'a>,
    before: ContentCache,
    after: ContentCache,
    names: HashMap<(u64, u64), u32>,
    link_groups: HashMap<(u64, u64), LinkGroup>,
}

/// A folder that is opened only if a file in it has to be read.
struct LazyFolder<'a> {
    parent: Option<&'a LazyFolder<'a>>,
    path: &'a Path,
    handle: &'a OnceCell<Option<Handle>>,
}

impl Snapshotter {
    /// `root` may be a link to a folder. One that takes the folder's place later is not followed.
    pub fn new(store: Arc<Store>, root: PathBuf) -> Self {
        Self { store, root: root.canonicalize().unwrap_or(root), known: ContentCache::new() }
    }

    /// Sockets and devices are left out. An error that the files themselves cause holds a [`TooLarge`].
    pub fn snapshot(&mut self) -> Result<SnapshotId> {
        let started = Instant::now();
        let snapshot = self.capture().map_err(TooLarge::explain)?;
        debug!(root = %self.root.display(), %snapshot, ms = started.elapsed().as_millis(), "snapshot taken");
        Ok(snapshot)
    }

    fn capture(&mut self) -> Result<SnapshotId> {
        let started = SystemTime::UNIX_EPOCH.elapsed()?;
        let pack = self.store.writer()?;
        let root = Handle::open(CWD, self.root.as_os_str(), OpenFor::ListFolder);
        let Some(root) = root.with_context(|| format!("cannot read {}", self.root.display()))? else {
            let is_replaced = self.root.symlink_metadata().is_ok();
            ensure!(!is_replaced, TooLarge { excess: Excess::NoFolder, path: self.root.clone() });
            // On the host, a command can delete its own workspace.
            ensure!(self.root.parent().is_some_and(Path::exists), "{} is gone", self.root.display());
            return finish_snapshot(pack, Entry::new_folder());
        };
        let status = root.status;
        let path = Path::new("");
        let scan_state = Mutex::default();
        let listing = scan(&root, path, &scan_state)?;
        let mut capture = Capture {
            pack,
            after: ContentCache::with_capacity(self.known.len()),
            before: std::mem::take(&mut self.known),
            names: scan_state.into_inner().names,
            link_groups: HashMap::new(),
        };
        let handle = OnceCell::from(Some(root));
        let (node, xattrs) = capture.folder(&LazyFolder { parent: None, path, handle: &handle }, listing)?;
        let attributes = Attributes { xattrs, ..Attributes::modified_at(status.modified) };
        let snapshot = finish_snapshot(capture.pack, Entry { name: Vec::new(), mode: status.mode, node, attributes })?;
        self.known = capture.after;
        self.known.retain(|version, _| version.is_older_than(started));
        Ok(snapshot)
    }
}

impl FileVersion {
    fn is_older_than(&self, time: Duration) -> bool {
        let changed = Duration::new(self.changed.seconds as u64, self.changed.nanoseconds);
        let resolution = if self.changed.nanoseconds == 0 { COARSE_CLOCK_RESOLUTION } else { CLOCK_RESOLUTION };
        changed.saturating_add(resolution) < time
    }
}

impl LazyFolder<'_> {
    /// `None` if the entry, or a folder above it, is no longer what the scan saw.
    fn open(&self, name: &OsStr, access: OpenFor) -> io::Result<Option<Handle>> {
        if let (None, Some(parent), Some(own_name)) = (self.handle.get(), self.parent, self.path.file_name()) {
            self.handle.set(parent.open(own_name, OpenFor::ListFolder)?).ok();
        }
        match self.handle.get() {
            Some(Some(folder)) => Handle::open(folder, name, access),
            _ => Ok(None),
        }
    }
}

impl Capture<'_> {
    fn folder(&mut self, folder: &LazyFolder<'_>, listing: Listing) -> Result<(Node, Xattrs)> {
        let mut entries = Vec::with_capacity(listing.entries.len());
        for Scanned { name, status, kind } in listing.entries {
            let path = || folder.path.join(&name);
            let (node, xattrs) = match kind {
                Kind::Folder(inner) => {
                    self.folder(&LazyFolder { parent: Some(folder), path: &path(), handle: &OnceCell::new() }, inner)?
                }
                Kind::Symlink(target) => (Node::Symlink { target }, Xattrs::new()),
                Kind::Fifo => (Node::Fifo, Xattrs::new()),
                Kind::File => {
                    let stored = self.file(folder, &name, &status);
                    let stored = stored.with_context(|| format!("cannot store {}", path().display()))?;
                    let Some((content, xattrs)) = stored else { continue };
                    (Node::File(content), xattrs)
                }
            };
            let is_linked = status.links > 1 && self.names.get(&status.identity).is_some_and(|names| *names > 1);
            let link_group = is_linked
                .then(|| *self.link_groups.entry(status.identity).or_insert_with(|| LinkGroup::first_named(&path())));
            let attributes = Attributes { xattrs, link_group, ..Attributes::modified_at(status.modified) };
            entries.push(Entry { name: name.into_vec(), mode: status.mode, node, attributes });
        }
        Ok((put_folder(&mut self.pack, &entries)?, listing.xattrs))
    }

    fn file(
        &mut self,
        folder: &LazyFolder<'_>,
        name: &OsStr,
        status: &FileStatus,
    ) -> Result<Option<(Content, Xattrs)>> {
        let version = FileVersion { identity: status.identity, size: status.size, changed: status.changed };
        let known = match self.before.remove(&version).or_else(|| self.after.remove(&version)) {
            Some(known) => known,
            None => {
                let Some(handle) = folder.open(name, OpenFor::ReadFile)? else { return Ok(None) };
                let known = self.read(&handle, &folder.path.join(name))?;
                if handle.status.identity != status.identity {
                    return Ok(Some(known));
                }
                known
            }
        };
        self.after.insert(version, known.clone());
        Ok(Some(known))
    }

    fn read(&mut self, handle: &Handle, path: &Path) -> Result<(Content, Xattrs)> {
        let file = &handle.file;
        let size = handle.status.size;
        // Space that is reserved and unwritten also looks like a hole, but is allocated.
        let is_sparse = handle.status.allocated < size && seek(file, SeekFrom::Hole(0)).is_ok_and(|hole| hole < size);
        let mut writer = ContentWriter::new(&mut self.pack, path, size);
        let mut offset = 0;
        while offset < size {
            let extent = if is_sparse { first_extent(file, offset..size)? } else { offset..size };
            offset = extent.end;
            if extent.is_empty() || !writer.add(extent.clone(), ReadAt(file, extent.start))? {
                break;
            }
        }
        let mut content = writer.finish()?;
        content.is_sparse = is_sparse;
        Ok((content, xattrs::read(file, path)?))
    }
}

/// The first run of data in this part of the file. It is empty if there is none.
fn first_extent(file: &File, within: Range<u64>) -> io::Result<Range<u64>> {
    let find = || {
        let start = seek(file, SeekFrom::Data(within.start))?;
        Ok(start..seek(file, SeekFrom::Hole(start))?.min(within.end))
    };
    match find() {
        Err(Errno::NXIO) => Ok(0..0),
        found => Ok(found?),
    }
}
