//! Takes snapshots of a folder, reading only the files that changed since the last one.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Read, Seek};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use rayon::prelude::*;

use super::Tally;
use super::store::{Hash, PackWriter, Store};
use super::tree::{CHUNK_BYTES, Entry, Node, SnapshotId, put_folder, seal};

/// A file changed this recently could change again without a new time stamp.
const CLOCK_GRAIN: Duration = Duration::from_millis(50);
/// The same, on a file system that keeps whole seconds.
const COARSE_CLOCK_GRAIN: Duration = Duration::from_secs(2);

const SIDE_BY_SIDE: usize = 6;

/// What must be the same for a file's content to be taken as the same. No program can set the
/// change time, so a forged modification time fools nothing.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Stamp {
    inode: u64,
    size: u64,
    changed: (i64, i64),
}

pub struct Camera {
    store: Arc<Store>,
    root: PathBuf,
    known: HashMap<Stamp, Vec<Hash>>,
}

struct Scanned {
    name: OsString,
    mode: u32,
    kind: Kind,
}

enum Kind {
    File { stamp: Stamp, modified: (i64, u32) },
    Symlink,
    Folder(Vec<Scanned>),
}

/// Modes that were widened so that their owner could read, and are put back on drop.
#[derive(Default)]
struct Widened(Vec<(PathBuf, u32)>);

impl Widened {
    fn ensure(&mut self, path: &Path, mode: u32, needed: u32) -> Result<()> {
        if mode & needed != needed {
            fs::set_permissions(path, Permissions::from_mode(mode | needed))?;
            self.0.push((path.to_owned(), mode));
        }
        Ok(())
    }
}

impl Drop for Widened {
    fn drop(&mut self) {
        for (path, mode) in self.0.iter().rev() {
            fs::set_permissions(path, Permissions::from_mode(*mode)).ok();
        }
    }
}

struct Exposure<'a> {
    pack: PackWriter<'a>,
    started: Duration,
    before: HashMap<Stamp, Vec<Hash>>,
    after: HashMap<Stamp, Vec<Hash>>,
    widened: Widened,
}

impl Camera {
    pub fn new(store: Arc<Store>, root: PathBuf) -> Self {
        Self { store, root, known: HashMap::new() }
    }

    /// Sockets, pipes and devices are left out, and hard links become separate files.
    pub fn snapshot(&mut self) -> Result<SnapshotId> {
        let mut exposure = Exposure {
            pack: self.store.writer()?,
            started: SystemTime::UNIX_EPOCH.elapsed()?,
            after: HashMap::with_capacity(self.known.len()),
            before: std::mem::take(&mut self.known),
            widened: Widened::default(),
        };
        let mode = permission_bits(&fs::metadata(&self.root)?);
        let survey = Mutex::default();
        let scanned = scan(&self.root, mode, 1, &survey)?;
        exposure.widened = survey.into_inner().widened;
        let node = exposure.folder(&self.root, scanned)?;
        let snapshot = seal(exposure.pack, mode, node)?;
        self.known = exposure.after;
        Ok(snapshot)
    }
}

fn permission_bits(metadata: &Metadata) -> u32 {
    metadata.mode() & 0o7777
}

/// A service or an external agent may still be at work, and remove a file that was listed a moment ago.
fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// What the threads of one scan share.
#[derive(Default)]
struct Survey {
    tally: Tally,
    widened: Widened,
}

/// Most of a snapshot's time goes here, so folders are scanned side by side.
fn scan(folder: &Path, mode: u32, depth: usize, survey: &Mutex<Survey>) -> Result<Vec<Scanned>> {
    let shared = || survey.lock();
    shared().widened.ensure(folder, mode, 0o500)?;
    let listing = fs::read_dir(folder).and_then(|entries| {
        let described = entries.map(|entry| entry.and_then(|entry| Ok((entry.file_name(), entry.metadata()?))));
        described.filter_map(|entry| unless_gone(entry).transpose()).collect()
    });
    let mut listing: Vec<(OsString, Metadata)> =
        unless_gone(listing).with_context(|| format!("cannot read {}", folder.display()))?.unwrap_or_default();
    listing.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    let mut entries = Vec::with_capacity(listing.len());
    let mut counting = shared();
    for (name, metadata) in listing {
        counting.tally.add(metadata.len(), depth).context("the workspace is too large for a snapshot")?;
        let kind = if metadata.is_dir() {
            Kind::Folder(Vec::new())
        } else if metadata.is_symlink() {
            Kind::Symlink
        } else if metadata.is_file() {
            let changed = (metadata.ctime(), metadata.ctime_nsec());
            let stamp = Stamp { inode: metadata.ino(), size: metadata.len(), changed };
            Kind::File { stamp, modified: (metadata.mtime(), metadata.mtime_nsec() as u32) }
        } else {
            continue;
        };
        entries.push(Scanned { name, mode: permission_bits(&metadata), kind });
    }
    drop(counting);
    let folders: Vec<_> = entries.iter_mut().filter(|entry| matches!(entry.kind, Kind::Folder(_))).collect();
    let descend = |entry: &mut Scanned| {
        scan(&folder.join(&entry.name), entry.mode, depth + 1, survey).map(|found| entry.kind = Kind::Folder(found))
    };
    // A few folders are done sooner than they are handed out, and deep recursion needs a plain stack.
    if folders.len() > SIDE_BY_SIDE && depth <= SIDE_BY_SIDE {
        folders.into_par_iter().try_for_each(descend)?;
    } else {
        folders.into_iter().try_for_each(descend)?;
    }
    Ok(entries)
}

impl Exposure<'_> {
    fn folder(&mut self, folder: &Path, scanned: Vec<Scanned>) -> Result<Node> {
        let mut entries = Vec::with_capacity(scanned.len());
        for Scanned { name, mode, kind } in scanned {
            let path = || folder.join(&name);
            let node = match kind {
                Kind::Folder(children) => Some(self.folder(&path(), children)?),
                Kind::Symlink => unless_gone(fs::read_link(path()))?
                    .map(|target| Node::Symlink { target: target.into_os_string().into_vec() }),
                Kind::File { stamp, modified } => {
                    let stored = self.file(path, mode, stamp);
                    let stored = stored.with_context(|| format!("cannot store {}", path().display()))?;
                    stored.map(|(size, chunks)| Node::File { size, modified, chunks })
                }
            };
            entries.extend(node.map(|node| Entry { name: name.into_vec(), mode, node }));
        }
        put_folder(&mut self.pack, &entries)
    }

    /// Its size as it was read, and its chunks.
    fn file(&mut self, path: impl Fn() -> PathBuf, mode: u32, stamp: Stamp) -> Result<Option<(u64, Vec<Hash>)>> {
        let (size, chunks) = match self.before.remove(&stamp) {
            Some(chunks) => (stamp.size, chunks),
            None => {
                self.widened.ensure(&path(), mode, 0o400)?;
                let Some(mut file) = unless_gone(File::open(path()))? else { return Ok(None) };
                let chunks = put_chunks(&mut self.pack, &file, stamp.size)?;
                (file.stream_position()?, chunks)
            }
        };
        let changed = Duration::new(stamp.changed.0 as u64, stamp.changed.1 as u32);
        let grain = if stamp.changed.1 == 0 { COARSE_CLOCK_GRAIN } else { CLOCK_GRAIN };
        if changed.saturating_add(grain) < self.started {
            self.after.insert(stamp, chunks.clone());
        }
        Ok(Some((size, chunks)))
    }
}

pub(super) fn put_chunks(pack: &mut PackWriter<'_>, source: impl Read, size: u64) -> Result<Vec<Hash>> {
    let mut source = source.take(size);
    let mut chunk = Vec::with_capacity(size.min(CHUNK_BYTES) as usize);
    let mut chunks = Vec::new();
    while source.by_ref().take(CHUNK_BYTES).read_to_end(&mut chunk)? > 0 {
        chunks.push(pack.put(&chunk)?);
        chunk.clear();
    }
    Ok(chunks)
}
