//! How much of the disk a set of folders takes.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::PathBuf;

use rustix::fs::{self, FileType, Mode};

use super::handle::Status;
use super::walk::{OPEN_FOLDER, Visit, walk};

const FILES_LISTED: usize = 8;

#[derive(Default)]
pub struct Usage {
    /// Holes do not count, and a file with several names counts once.
    pub bytes: u64,
    /// The largest first.
    pub largest: Vec<LargeFile>,
    /// False if the folders changed so that some of them were missed.
    pub is_complete: bool,
    seen: HashSet<(u64, u64)>,
}

pub struct LargeFile {
    pub path: PathBuf,
    pub bytes: u64,
}

impl Usage {
    /// It changes nothing, and so passes over folders that cannot be read.
    pub fn of(folders: &[PathBuf]) -> Self {
        let mut usage = Self { is_complete: true, ..Self::default() };
        for folder in folders {
            let walked = walk(folder, open_if_readable, &mut |visit| usage.add(&visit));
            usage.is_complete &= walked.is_ok();
        }
        usage
    }

    fn add(&mut self, visit: &Visit<'_>) -> io::Result<()> {
        let Some(status) = Status::at(visit.folder, visit.name)? else { return Ok(()) };
        let bytes = status.allocated;
        if bytes == 0 || !self.seen.insert(status.identity) {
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

/// Getting out of a folder again needs the permission to search it.
fn open_if_readable(folder: BorrowedFd<'_>, name: &OsStr) -> io::Result<Option<OwnedFd>> {
    let opened = fs::openat(folder, name, OPEN_FOLDER, Mode::empty()).ok();
    Ok(opened.filter(|opened| Status::at(opened, ".".as_ref()).is_ok_and(|status| status.is_some())))
}
