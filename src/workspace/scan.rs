//! The first half of taking a snapshot: lists a tree and checks it against the limits, without reading any file.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use rayon::prelude::*;
use rustix::fs::{FileType, readlinkat};
use rustix::io::Errno;

use super::limits::{MAX_ENTRIES, SizeCounter};
use super::xattrs::{self, Xattrs};
use crate::util::handle::{self, FileStatus, Handle, OpenFor};

const PARALLEL_THRESHOLD: usize = 6;

pub(super) struct Scanned {
    pub name: OsString,
    pub status: FileStatus,
    pub kind: Kind,
}

pub(super) enum Kind {
    File,
    Fifo,
    Symlink(Vec<u8>),
    Folder(Listing),
}

#[derive(Default)]
pub(super) struct Listing {
    pub entries: Vec<Scanned>,
    pub xattrs: Xattrs,
}

/// What the threads of one scan share.
#[derive(Default)]
pub(super) struct ScanState {
    counter: SizeCounter,
    /// How many names in the tree each file has, if it has several anywhere.
    pub names: HashMap<(u64, u64), u32>,
}

impl ScanState {
    fn count(&mut self, folder: &Path, entry: &Scanned) -> Result<()> {
        let mut bytes = entry.status.size.min(entry.status.allocated);
        if entry.status.links > 1 && entry.status.kind != FileType::Directory {
            let names = self.names.entry(entry.status.identity).or_default();
            *names += 1;
            bytes = if *names == 1 { bytes } else { 0 };
        }
        Ok(self.counter.add(folder, &entry.name, bytes)?)
    }
}

/// Most of a snapshot's time goes here, so folders are scanned in parallel.
pub(super) fn scan(folder: &Handle, path: &Path, scan_state: &Mutex<ScanState>) -> Result<Listing> {
    let cannot_read = || format!("cannot read {}", Path::new(".").join(path).display());
    let mut entries = list(folder).with_context(cannot_read)?;
    entries.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    // A name that is made anew during the listing may be listed twice.
    entries.dedup_by(|a, b| a.name == b.name);
    let mut counting = scan_state.lock();
    entries.iter().try_for_each(|entry| counting.count(path, entry))?;
    drop(counting);
    let folders: Vec<_> = entries.iter_mut().filter(|entry| matches!(entry.kind, Kind::Folder(_))).collect();
    let descend = |entry: &mut Scanned| {
        let path = path.join(&entry.name);
        let child = Handle::open(folder, &entry.name, OpenFor::ListFolder);
        if let Some(child) = child.with_context(|| format!("cannot read {}", path.display()))? {
            entry.kind = Kind::Folder(scan(&child, &path, scan_state)?);
        }
        anyhow::Ok(())
    };
    // Threads cost more than they save for a few folders, and deep recursion would overflow their stacks.
    if folders.len() > PARALLEL_THRESHOLD && path.iter().count() < PARALLEL_THRESHOLD {
        folders.into_par_iter().try_for_each(descend)?;
    } else {
        folders.into_iter().try_for_each(descend)?;
    }
    Ok(Listing { entries, xattrs: xattrs::read(folder, path)? })
}

/// A service may remove or replace an entry at any moment, and it is then left out.
fn list(folder: &Handle) -> Result<Vec<Scanned>> {
    let mut entries = Vec::new();
    for entry in handle::names(folder.as_fd())? {
        let (name, _) = entry?;
        let Some(status) = FileStatus::at(folder, &name)? else { continue };
        let kind = match status.kind {
            FileType::RegularFile => Kind::File,
            FileType::Directory => Kind::Folder(Listing::default()),
            FileType::Fifo => Kind::Fifo,
            FileType::Symlink => match readlinkat(folder, &name, Vec::new()) {
                Err(Errno::NOENT | Errno::INVAL | Errno::ACCESS) => continue,
                target => Kind::Symlink(target?.into_bytes()),
            },
            _ => continue,
        };
        entries.push(Scanned { name, status, kind });
        if entries.len() as u64 > MAX_ENTRIES {
            break;
        }
    }
    Ok(entries)
}
