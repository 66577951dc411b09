//! Opens an entry through its folder's descriptor and never through a link. A path can then be of any length, and a
//! service that swaps a folder for a link cannot lead us out of the tree.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

/// Non-blocking, since opening a FIFO would wait for its other end.
const READ: OFlags = OFlags::RDONLY.union(OFlags::NONBLOCK).union(OFlags::NOCTTY).union(OFlags::CLOEXEC);

/// What opening gives for a name that is gone, or is now something else.
const REPLACED: [Errno; 4] = [Errno::NOENT, Errno::NOTDIR, Errno::LOOP, Errno::NXIO];

/// The owner's permissions that a caller needs.
#[derive(Clone, Copy, PartialEq)]
pub enum OpenFor {
    ReadFile = 0o400,
    ListFolder = 0o500,
    ChangeFolder = 0o700,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Time {
    pub seconds: i64,
    pub nanoseconds: u32,
}

/// `stat`, with the same types on every system.
#[derive(Clone, Copy)]
pub struct FileStatus {
    pub kind: FileType,
    pub mode: u32,
    /// The device and the inode.
    pub identity: (u64, u64),
    pub links: u64,
    pub size: u64,
    pub allocated: u64,
    pub modified: Time,
    pub changed: Time,
}

impl From<Stat> for FileStatus {
    #[allow(clippy::unnecessary_cast)]
    fn from(stat: Stat) -> Self {
        Self {
            kind: FileType::from_raw_mode(stat.st_mode),
            mode: stat.st_mode as u32 & 0o7777,
            identity: (stat.st_dev as u64, stat.st_ino as u64),
            links: stat.st_nlink as u64,
            size: stat.st_size as u64,
            allocated: (stat.st_blocks as u64).saturating_mul(512),
            modified: Time { seconds: stat.st_mtime as i64, nanoseconds: stat.st_mtime_nsec as u32 },
            changed: Time { seconds: stat.st_ctime as i64, nanoseconds: stat.st_ctime_nsec as u32 },
        }
    }
}

impl FileStatus {
    /// `None` if it is gone, or its folder was just closed to us.
    pub fn at(folder: impl AsFd, name: &OsStr) -> io::Result<Option<Self>> {
        match fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT | Errno::ACCESS) => Ok(None),
            stat => Ok(Some(stat?.into())),
        }
    }
}

pub fn mode(bits: u32) -> Mode {
    Mode::from_raw_mode(bits as _)
}

/// An open file or folder. If its mode had to be widened, that is undone on drop.
pub struct Handle {
    pub file: File,
    /// The status from before the mode was widened.
    pub status: FileStatus,
    is_widened: bool,
}

impl Handle {
    /// `None` if there is no longer a file, or a folder, of that name.
    pub fn open(folder: impl AsFd, name: &OsStr, access: OpenFor) -> io::Result<Option<Self>> {
        let is_file = access == OpenFor::ReadFile;
        let flags = if is_file { READ } else { READ | OFlags::DIRECTORY };
        let opened = match fs::openat(&folder, name, flags | OFlags::NOFOLLOW, Mode::empty()) {
            Err(Errno::ACCESS) => open_widened(folder.as_fd(), name, flags, access),
            opened => opened.and_then(|file| Ok(Self::new(fs::fstat(&file)?.into(), file, false))),
        };
        let mut handle = match opened {
            Err(error) if REPLACED.contains(&error) => return Ok(None),
            handle => handle?,
        };
        let needed = access as u32;
        if !is_file && !handle.is_widened && handle.status.mode & needed != needed {
            // Another user's folder may be open to us all the same.
            handle.is_widened = fs::fchmod(&handle, mode(handle.status.mode | needed)).is_ok();
        }
        Ok((!is_file || handle.status.kind == FileType::RegularFile).then_some(handle))
    }

    fn new(status: FileStatus, descriptor: OwnedFd, is_widened: bool) -> Self {
        Self { file: descriptor.into(), status, is_widened }
    }

    /// Gives the descriptor, and does not restore a widened mode.
    pub fn into_descriptor(mut self) -> io::Result<OwnedFd> {
        self.is_widened = false;
        Ok(self.file.try_clone()?.into())
    }
}

impl AsFd for Handle {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if self.is_widened {
            fs::fchmod(&self.file, mode(self.status.mode)).ok();
        }
    }
}

/// `chmod` follows links, so the entry is first pinned by a descriptor that needs no permission.
#[cfg(target_os = "linux")]
fn open_widened(folder: BorrowedFd<'_>, name: &OsStr, flags: OFlags, access: OpenFor) -> Result<Handle, Errno> {
    use std::os::fd::AsRawFd;
    let pinned = fs::openat(folder, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
    let status = FileStatus::from(fs::fstat(&pinned)?);
    let path = format!("/proc/self/fd/{}", pinned.as_raw_fd());
    widen_and_open(fs::CWD, path.as_ref(), status, flags, access)
}

#[cfg(not(target_os = "linux"))]
fn open_widened(folder: BorrowedFd<'_>, name: &OsStr, flags: OFlags, access: OpenFor) -> Result<Handle, Errno> {
    let status = fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?.into();
    widen_and_open(folder, name, status, flags | OFlags::NOFOLLOW, access)
}

fn widen_and_open(
    folder: BorrowedFd<'_>,
    name: &OsStr,
    status: FileStatus,
    flags: OFlags,
    access: OpenFor,
) -> Result<Handle, Errno> {
    /// A service may be narrowing the mode again and again.
    const ATTEMPTS: usize = 100;
    if status.kind != if access == OpenFor::ReadFile { FileType::RegularFile } else { FileType::Directory } {
        return Err(Errno::NOENT);
    }
    for _ in 0..ATTEMPTS {
        fs::chmodat(folder, name, mode(status.mode | access as u32), AtFlags::empty())?;
        match fs::openat(folder, name, flags, Mode::empty()) {
            Err(Errno::ACCESS) => {}
            opened => return Ok(Handle::new(status, opened?, true)),
        }
    }
    Err(Errno::ACCESS)
}

/// The names in a folder, each with its kind where the file system gives one. A descriptor is listed only once.
pub fn names(folder: BorrowedFd<'_>) -> io::Result<impl Iterator<Item = io::Result<(OsString, FileType)>>> {
    let listing = Dir::new(folder.try_clone_to_owned()?)?;
    let describe =
        |entry: fs::DirEntry| (OsStr::from_bytes(entry.file_name().to_bytes()).to_owned(), entry.file_type());
    let entries = listing.map(move |entry| Ok(describe(entry?)));
    Ok(entries.filter(|entry| !entry.as_ref().is_ok_and(|(name, _)| name == "." || name == "..")))
}
