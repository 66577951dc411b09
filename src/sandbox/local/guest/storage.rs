//! Enforces the limit on what a sandbox adds to the disk. The disk's free space is cheap to read, and shows when the
//! limit could have been passed. Only then are the sandbox's own files measured, since another sandbox may have used
//! the space.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use rustix::fs::{Mode, OFlags};

use super::processes::{self, Subtree};
use super::schedule::time_to_fill;
use crate::sandbox::{Exceeded, ResourceLimits};
use crate::workspace::usage::DiskUsage;

const SHORTEST_INTERVAL: Duration = Duration::from_millis(2);
/// What a sandbox that is at its limit may still write, so that a command can clean up.
const SLACK_BYTES: u64 = 1 << 20;
/// A file that changed within this time before the limit was passed counts as being written.
const RECENT_WRITE: Duration = Duration::from_secs(2);
/// A file's times lag behind the clock by up to this.
const CLOCK_RESOLUTION: Duration = Duration::from_millis(10);

pub struct StorageLimit {
    limit_mb: u64,
    folders: Vec<PathBuf>,
    started: SystemTime,
    free: u64,
    /// The sum of every fall in the free space, which is the most that this sandbox can have added.
    taken: u64,
    /// What it had added when it was last measured, and `taken` at that time.
    measured: (u64, u64),
    /// The limit, or more while the sandbox is past it.
    allowed: u64,
    next_measurement: Instant,
    pub next_check: Instant,
}

pub struct Overrun {
    /// The processes that wrote too much. With none, it was the command.
    pub writers: Vec<Subtree>,
    /// The large files that were being written, the latest first. A source file beside them is never cut.
    growing: Vec<(PathBuf, Metadata)>,
}

fn free_bytes(folder: &Path) -> Option<u64> {
    let disk = rustix::fs::statvfs(folder).ok().filter(|disk| disk.f_blocks > 0)?;
    Some(disk.f_bavail.saturating_mul(disk.f_frsize))
}

impl StorageLimit {
    /// `None` on a file system that does not say how much room it has.
    pub fn new(limits: ResourceLimits, folders: Vec<PathBuf>, is_benchmark: bool) -> Option<Self> {
        let free = free_bytes(folders.first()?)?;
        let limit_mb = limits.storage_mb_or_default(free >> 20, is_benchmark);
        Some(Self {
            limit_mb,
            folders,
            started: SystemTime::now() - CLOCK_RESOLUTION,
            free,
            taken: 0,
            measured: (0, 0),
            allowed: limit_mb.saturating_mul(1 << 20),
            next_measurement: Instant::now(),
            next_check: Instant::now(),
        })
    }

    pub fn exceeded(&self) -> Exceeded {
        Exceeded::Storage { limit_mb: self.limit_mb }
    }

    fn limit(&self) -> u64 {
        self.limit_mb.saturating_mul(1 << 20)
    }

    fn most_added(&self) -> u64 {
        let (added, taken_then) = self.measured;
        added.saturating_add(self.taken - taken_then)
    }

    pub fn schedule(&mut self) {
        let room = self.allowed.saturating_sub(self.most_added());
        self.next_check = time_to_fill(room, SHORTEST_INTERVAL).max(self.next_measurement);
    }

    fn note_free_space(&mut self) {
        let free = self.folders.iter().find_map(|folder| free_bytes(folder)).unwrap_or(self.free);
        self.taken = self.taken.saturating_add(self.free.saturating_sub(free));
        self.free = free;
    }

    pub fn check(&mut self) -> Option<Overrun> {
        self.note_free_space();
        let overrun = if self.most_added() > self.allowed { self.measure() } else { None };
        self.schedule();
        overrun
    }

    fn measure(&mut self) -> Option<Overrun> {
        let began = Instant::now();
        let recently = SystemTime::now() - RECENT_WRITE;
        let usage = DiskUsage::changed_since(&self.folders, self.started);
        let device = self.folders.iter().find_map(|folder| fs::metadata(folder).ok())?.dev();
        let subtrees: Vec<_> =
            processes::subtrees().into_iter().map(|tree| (open_files(&tree, device), tree)).collect();
        let deleted = subtrees.iter().flat_map(|(files, _)| files).filter(|file| file.nlink() == 0);
        let deleted: HashMap<_, _> = deleted.map(|file| (file.ino(), file.blocks() * 512)).collect();
        self.note_free_space();
        let added = usage.bytes.saturating_add(deleted.values().sum()).min(self.taken);
        let allowed = self.allowed;
        self.record_usage(added);
        // Measuring is to take no more than a fifth of a core.
        self.next_measurement = began + began.elapsed() * 5;
        if added <= allowed {
            return None;
        }
        let described =
            usage.largest.into_iter().filter_map(|file| Some((file.path.symlink_metadata().ok()?, file.path)));
        let is_growing = |file: &Metadata| file.modified().is_ok_and(|time| time >= recently);
        let is_large = |file: &Metadata| is_growing(file) && file.blocks() * 512 >= self.limit() / 4;
        let mut growing: Vec<_> =
            described.filter(|(file, _)| is_large(file)).map(|(file, path)| (path, file)).collect();
        growing.sort_by_key(|(_, file)| Reverse(file.modified().ok()));
        let is_held = subtrees.iter().any(|(files, _)| files.iter().any(is_large));
        let is_writer = |(files, subtree): &(Vec<Metadata>, Subtree)| match is_held {
            true => files.iter().any(is_large),
            false => bytes_written(subtree) >= self.limit() / 2,
        };
        let writers = subtrees.into_iter().filter(is_writer).map(|(_, subtree)| subtree).collect();
        Some(Overrun { writers, growing })
    }

    fn record_usage(&mut self, added: u64) {
        self.measured = (added, self.taken);
        self.allowed = self.limit().max(added.saturating_add(SLACK_BYTES).min(self.allowed));
    }

    /// Truncates what was written past the limit, which a quota would have refused. The writers must have ended.
    pub fn truncate_excess(&mut self, overrun: Overrun) {
        self.note_free_space();
        let added = DiskUsage::changed_since(&self.folders, self.started).bytes.min(self.taken);
        let mut excess = added.saturating_sub(self.limit());
        for (path, file) in overrun.growing {
            if excess == 0 {
                break;
            }
            // An older file may be the user's, and is cut only to save the disk.
            if file.created().is_ok_and(|time| time >= self.started) || self.free < self.limit() {
                excess -= shorten(&path, excess).unwrap_or(0);
            }
        }
        self.note_free_space();
        self.allowed = u64::MAX;
        self.record_usage(added.min(self.limit()) + excess);
        self.schedule();
    }
}

/// Truncates the file by up to `most` bytes, and gives the number removed.
fn shorten(path: &Path, most: u64) -> Option<u64> {
    let flags = OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty()).ok()?);
    let size = file.metadata().ok()?.len();
    file.set_len(size.saturating_sub(most)).ok().map(|()| most.min(size))
}

/// The files on the sandbox's disk that these processes have open for writing.
fn open_files(subtree: &Subtree, device: u64) -> Vec<Metadata> {
    let links = subtree.members.iter().copied().flat_map(processes::descriptors);
    // The mode of the link is that with which the file was opened.
    let written = links.filter(|link| link.symlink_metadata().is_ok_and(|link| link.mode() & 0o200 != 0));
    written.filter_map(|link| fs::metadata(link).ok()).filter(|file| file.is_file() && file.dev() == device).collect()
}

/// The bytes that these processes have written, with those of their children that have exited.
fn bytes_written(subtree: &Subtree) -> u64 {
    subtree.members.iter().filter_map(|pid| processes::number_after("wchar:", &processes::read(*pid, "io")?)).sum()
}
