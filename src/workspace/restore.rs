//! Writes a snapshot out again.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{self, AtFlags, Mode, OFlags, Timespec, Timestamps, UTIME_OMIT};
use rustix::io::Errno;

use super::content::{Content, is_zero};
use super::limits::MAX_DEPTH;
use super::node::Node;
use super::store::Store;
use super::tree::{Entry, SnapshotId, root};
use super::xattrs;
use crate::util::disk;
use crate::util::handle::{Handle, OpenFor, Time, mode};
use crate::util::walk::OPEN_FOLDER;

/// The smallest hole that a common file system keeps.
const BLOCK_BYTES: usize = 4096;

struct Restorer<'a> {
    store: &'a Store,
    target: &'a Path,
    root: BorrowedFd<'a>,
    /// Where each file that has several names was written.
    linked: HashMap<Entry, PathBuf>,
}

/// Fills `target`, which must be an empty folder.
pub fn restore(store: &Store, snapshot: SnapshotId, target: &Path) -> Result<()> {
    let folder = File::open(target).with_context(|| format!("cannot restore {}", target.display()))?;
    let mut restorer = Restorer { store, target, root: folder.as_fd(), linked: HashMap::new() };
    restorer.fill(folder.as_fd(), Path::new(""), &root(store, snapshot)?)
}

impl Restorer<'_> {
    fn fill(&mut self, folder: BorrowedFd<'_>, path: &Path, entry: &Entry) -> Result<()> {
        // A store may come from someone else, and the stack is finite.
        ensure!(path.iter().count() <= 2 * MAX_DEPTH, "a snapshot is deeper than any that can be taken");
        for child in entry.children(self.store)? {
            let path = path.join(child.name());
            let target = self.target;
            let cannot_restore = || format!("cannot restore {}", target.join(&path).display());
            self.create(folder, &path, &child).with_context(cannot_restore)?;
            if child.is_folder() {
                let inner =
                    fs::openat(folder, child.name(), OPEN_FOLDER, Mode::empty()).with_context(cannot_restore)?;
                self.fill(inner.as_fd(), &path, &child)?;
            }
        }
        // Last, since the mode may forbid writing, and each new entry changes the time.
        set_attributes(folder, entry)
    }

    fn create(&mut self, folder: BorrowedFd<'_>, path: &Path, entry: &Entry) -> Result<()> {
        let name = entry.name();
        if let Some(key) = entry.link_key() {
            if let Some(first) = self.linked.get(&key)
                && link(self.root, first, folder, name)?
            {
                return Ok(());
            }
            self.linked.insert(key, path.to_owned());
        }
        match &entry.node {
            Node::Folder { .. } => return Ok(fs::mkdirat(folder, name, Mode::RWXU)?),
            Node::File(content) => return self.create_file(folder, entry, content),
            Node::Symlink { target } => fs::symlinkat(target.as_slice(), folder, name)?,
            Node::Fifo => {
                create_fifo(folder, name, &self.target.join(path))?;
                fs::chmodat(folder, name, mode(entry.mode), AtFlags::empty())?;
            }
        }
        if let Some(time) = entry.attributes.modified {
            fs::utimensat(folder, name, &timestamps(time), AtFlags::SYMLINK_NOFOLLOW)?;
        }
        Ok(())
    }

    fn create_file(&self, folder: BorrowedFd<'_>, entry: &Entry, content: &Content) -> Result<()> {
        let open = |flags| fs::openat(folder, entry.name(), flags | OFlags::CLOEXEC, mode(0o600)).map(File::from);
        let file = open(OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
        write_content(self.store, content, &file)?;
        set_attributes(file.as_fd(), entry)?;
        if entry.mode & 0o111 != 0 {
            disk::close_program(file, || Ok(open(OFlags::RDONLY)?));
        }
        Ok(())
    }
}

fn write_content(store: &Store, content: &Content, file: &File) -> Result<()> {
    let mut written = 0;
    let write_zeros = |range: std::ops::Range<u64>| {
        static ZEROS: [u8; 1 << 16] = [0; 1 << 16];
        let length_at = |offset: u64| (range.end - offset).min(ZEROS.len() as u64) as usize;
        range.clone().step_by(ZEROS.len()).try_for_each(|offset| file.write_all_at(&ZEROS[..length_at(offset)], offset))
    };
    for (range, hash) in content.stored_chunks() {
        let bytes = store.get(hash)?;
        if content.is_sparse {
            let blocks = (range.start..).step_by(BLOCK_BYTES).zip(bytes.chunks(BLOCK_BYTES));
            blocks.filter(|(_, block)| !is_zero(block)).try_for_each(|(at, block)| file.write_all_at(block, at))?;
        } else {
            write_zeros(written..range.start)?;
            file.write_all_at(&bytes, range.start)?;
        }
        written = range.end;
    }
    Ok(if content.is_sparse { file.set_len(content.size) } else { write_zeros(written..content.size) }?)
}

fn set_attributes(file: BorrowedFd<'_>, entry: &Entry) -> Result<()> {
    xattrs::write(file, &entry.attributes.xattrs)?;
    fs::fchmod(file, mode(entry.mode))?;
    Ok(entry.attributes.modified.map_or(Ok(()), |time| fs::futimens(file, &timestamps(time)))?)
}

fn timestamps(modified: Time) -> Timestamps {
    Timestamps {
        last_access: Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
        last_modification: Timespec { tv_sec: modified.seconds, tv_nsec: modified.nanoseconds.into() },
    }
}

/// Creates a hard link to `first`. False if the file system cannot. It opens each parent in turn, since the path may be
/// very long or have a folder without permissions.
fn link(base: BorrowedFd<'_>, first: &Path, folder: BorrowedFd<'_>, name: &OsStr) -> io::Result<bool> {
    let mut parts = first.iter();
    let top = parts.next().unwrap_or_default();
    if !parts.as_path().as_os_str().is_empty() {
        let inner = Handle::open(base, top, OpenFor::ListFolder)?.ok_or(io::ErrorKind::NotFound)?;
        return link(inner.as_fd(), parts.as_path(), folder, name);
    }
    match fs::linkat(base, top, folder, name, AtFlags::empty()) {
        Err(Errno::MLINK | Errno::PERM | Errno::NOTSUP) => Ok(false),
        linked => Ok(linked.map(|()| true)?),
    }
}

#[cfg(not(target_vendor = "apple"))]
fn create_fifo(folder: BorrowedFd<'_>, name: &OsStr, _path: &Path) -> Result<()> {
    Ok(fs::mkfifoat(folder, name, mode(0o600))?)
}

/// `rustix` has no `mkfifoat` on macOS.
#[cfg(target_vendor = "apple")]
fn create_fifo(_folder: BorrowedFd<'_>, _name: &OsStr, path: &Path) -> Result<()> {
    ensure!(std::process::Command::new("mkfifo").arg("--").arg(path).status()?.success(), "mkfifo failed");
    Ok(())
}
