//! Visits a tree of any depth with two open descriptors and no recursion.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{self, FileType, Mode, OFlags};

use super::handle::{self, FileStatus};

pub const OPEN_FOLDER: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

pub struct Visit<'a> {
    pub folder: BorrowedFd<'a>,
    pub folder_path: &'a Path,
    pub name: &'a OsStr,
    pub is_folder: bool,
}

struct Level {
    name: OsString,
    identity: (u64, u64),
    unvisited_folders: Vec<OsString>,
}

/// Calls `visit` for everything under `root`, and for each folder after its contents. A folder for which `open` gives
/// `None` is not entered. It fails if a folder is moved while the walk is inside it.
pub fn walk(
    root: &Path,
    open: fn(BorrowedFd<'_>, &OsStr) -> io::Result<Option<OwnedFd>>,
    visit: &mut dyn FnMut(Visit<'_>) -> io::Result<()>,
) -> io::Result<()> {
    let Some(mut folder) = open(fs::CWD, root.as_os_str())? else { return Ok(()) };
    let mut path = root.to_owned();
    let mut levels = vec![enter(&folder, &path, OsString::new(), visit)?];
    while let Some(level) = levels.last_mut() {
        let name = match level.unvisited_folders.pop() {
            Some(name) => {
                if let Some(child) = open(folder.as_fd(), &name)? {
                    path.push(&name);
                    let level = enter(&child, &path, name, visit)?;
                    if !level.unvisited_folders.is_empty() {
                        levels.push(level);
                        folder = child;
                        continue;
                    }
                    path.pop();
                    level.name
                } else {
                    name
                }
            }
            None => {
                let name = std::mem::take(&mut level.name);
                levels.pop();
                let Some(parent) = levels.last() else { break };
                folder = leave(&folder, parent, &mut path)?;
                name
            }
        };
        visit(Visit { folder: folder.as_fd(), folder_path: &path, name: &name, is_folder: true })?;
    }
    Ok(())
}

/// Visits a folder's files, and notes its subfolders for later.
fn enter(
    folder: &OwnedFd,
    folder_path: &Path,
    name: OsString,
    visit: &mut dyn FnMut(Visit<'_>) -> io::Result<()>,
) -> io::Result<Level> {
    let identity = FileStatus::from(fs::fstat(folder)?).identity;
    let mut unvisited_folders = Vec::new();
    for entry in handle::names(folder.as_fd())? {
        let (name, mut kind) = entry?;
        if kind == FileType::Unknown {
            kind = FileStatus::at(folder, &name)?.map_or(kind, |status| status.kind);
        }
        if kind == FileType::Directory {
            unvisited_folders.push(name);
        } else {
            visit(Visit { folder: folder.as_fd(), folder_path, name: &name, is_folder: false })?;
        }
    }
    Ok(Level { name, identity, unvisited_folders })
}

fn leave(folder: &OwnedFd, parent: &Level, path: &mut PathBuf) -> io::Result<OwnedFd> {
    let above = fs::openat(folder, "..", OPEN_FOLDER, Mode::empty())?;
    if FileStatus::from(fs::fstat(&above)?).identity != parent.identity {
        return Err(io::Error::other("a folder was moved while it was being read"));
    }
    path.pop();
    Ok(above)
}
