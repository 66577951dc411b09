//! How much of the disk a set of folders takes.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::time::SystemTime;

use rustix::fs::{self, FileType, Mode};

use crate::util::handle::FileStatus;
use crate::util::walk::{OPEN_FOLDER, Visit, walk};

const FILES_LISTED: usize = 8;

#[derive(Default)]
pub struct DiskUsage {
    /// Holes do not count, and a file with several names counts once.
    pub bytes: u64,
    /// The largest first.
    pub largest: Vec<LargeFile>,
    seen: HashSet<(u64, u64)>,
}

pub struct LargeFile {
    pub path: PathBuf,
    pub bytes: u64,
}

impl DiskUsage {
    pub fn of(folders: &[PathBuf]) -> Self {
        Self::changed_since(folders, SystemTime::UNIX_EPOCH)
    }

    /// The size of the files that changed since `time`. It may be too low: it skips folders that cannot be read, and
    /// stops if one is moved.
    pub fn changed_since(folders: &[PathBuf], time: SystemTime) -> Self {
        let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let since = (since.as_secs() as i64, since.subsec_nanos());
        let mut usage = Self::default();
        for folder in folders {
            walk(folder, open_if_readable, &mut |visit| usage.add(&visit, since)).ok();
        }
        usage
    }

    fn add(&mut self, visit: &Visit<'_>, since: (i64, u32)) -> io::Result<()> {
        let Some(status) = FileStatus::at(visit.folder, visit.name)? else { return Ok(()) };
        let bytes = status.allocated;
        if bytes == 0
            || (status.changed.seconds, status.changed.nanoseconds) < since
            || !self.seen.insert(status.identity)
        {
            return Ok(());
        }
        self.bytes = self.bytes.saturating_add(bytes);
        let rank = self.largest.partition_point(|file| file.bytes >= bytes);
        if rank < FILES_LISTED && status.kind == FileType::RegularFile {
            self.largest.insert(rank, LargeFile { path: visit.folder_path.join(visit.name), bytes });
            self.largest.truncate(FILES_LISTED);
        }
        Ok(())
    }
}

/// Requires the permission to search the folder too, which the walk needs to leave it again.
fn open_if_readable(folder: BorrowedFd<'_>, name: &OsStr) -> io::Result<Option<OwnedFd>> {
    let opened = fs::openat(folder, name, OPEN_FOLDER, Mode::empty()).ok();
    Ok(opened.filter(|opened| FileStatus::at(opened, ".".as_ref()).is_ok_and(|status| status.is_some())))
}
