//! Preserves what a commit would lose: the engine writes holes out as zeros, drops extended attributes, and may break a
//! hard link to a file of the image. Both `stash` and `unstash` can be interrupted and run again.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{XattrFlags, lsetxattr};
use rustix::process::{Pid, Signal, kill_process_group};
use serde::{Deserialize, Serialize};

use super::files::{Walk, Xattrs, ensure_short, has_changed, xattrs};
use super::holes::{self, Extents};
use crate::sandbox::docker::helper::protocol::HelperError;
use crate::sandbox::docker::image_notes;
use crate::util::disk;

const FOLDER: &str = "/.looparena-aside";
const NOTES: &str = "/.looparena-aside/notes";
/// Linking a file anew copies it out of the image, and a package manager may have linked gigabytes.
const MAX_RENEWED_LINKS: usize = 200;

#[derive(Default, Serialize, Deserialize)]
struct Notes {
    /// The data of each sparse file is in a file named by its index here.
    sparse: Vec<Sparse>,
    attributes: Vec<(OsString, Xattrs)>,
    /// The paths of each group of hard links.
    links: Vec<Vec<OsString>>,
}

#[derive(Serialize, Deserialize)]
struct Sparse {
    path: OsString,
    size: u64,
    modified: SystemTime,
}

fn data_path(position: usize) -> PathBuf {
    Path::new(FOLDER).join(position.to_string())
}

/// No other process may run until [`unstash`]. The files keep their inodes, so a service that has one open goes on.
pub fn stash(since: SystemTime, ends_processes: bool) -> Result<(), HelperError> {
    if ends_processes {
        // Group 1 means every other process but the first.
        kill_process_group(Pid::INIT, Signal::KILL).ok();
        unstash(&[])?;
    }
    disk::remove(Path::new(FOLDER))?;
    fs::DirBuilder::new().mode(0o700).create(FOLDER)?;
    let mut notes = Notes::default();
    let mut names: HashMap<u64, Vec<OsString>> = HashMap::new();
    for (path, metadata) in
        Walk::of_container().filter(|(path, metadata)| has_changed(metadata, since) && !image_notes::is_ours(path))
    {
        ensure_short(&path)?;
        if metadata.is_file() && metadata.nlink() > 1 {
            let known = names.entry(metadata.ino()).or_default();
            known.push(path.clone().into());
            if known.len() > 1 {
                continue;
            }
        }
        let attributes = xattrs(&path);
        if !attributes.is_empty() {
            notes.attributes.push((path.clone().into(), attributes));
        }
        if holes::may_have_holes(&metadata) {
            notes.sparse.extend(copy_data(&path, &metadata, &data_path(notes.sparse.len()))?);
        }
    }
    notes.links = names.into_values().filter(|names| names.len() > 1).collect();
    let encoded = postcard::to_stdvec(&notes).map_err(io::Error::other)?;
    fs::write(NOTES, encoded)?;
    for sparse in &notes.sparse {
        File::options().write(true).open(&sparse.path)?.set_len(0)?;
    }
    Ok(())
}

/// `None` if it has no holes after all, or is a running program, which cannot be emptied.
fn copy_data(path: &Path, metadata: &Metadata, to: &Path) -> Result<Option<Sparse>, HelperError> {
    let Ok(file) = File::options().read(true).write(true).open(path) else { return Ok(None) };
    let Some(extents) = Extents::of(&file, metadata, path)? else { return Ok(None) };
    let mut compact = BufWriter::new(File::create(to)?);
    extents.write_compact(&file, &mut compact)?;
    compact.flush()?;
    Ok(Some(Sparse { path: path.into(), size: metadata.len(), modified: metadata.modified()? }))
}

pub fn unstash(except: &[OsString]) -> Result<(), HelperError> {
    let notes: Notes = fs::read(NOTES).ok().and_then(|bytes| postcard::from_bytes(&bytes).ok()).unwrap_or_default();
    let except: HashSet<&Path> = except.iter().map(Path::new).collect();
    let applies = |path: &OsString| !Path::new(path).ancestors().any(|above| except.contains(above));
    let is_file = |path: &OsString| fs::symlink_metadata(path).is_ok_and(|metadata| metadata.is_file());
    // Links come first. Writing to a file of the image breaks its hard links, though they may still show one inode.
    let sparse_paths = notes.sparse.iter().map(|sparse| &sparse.path);
    let written: HashSet<_> = sparse_paths.chain(notes.attributes.iter().map(|(path, _)| path)).collect();
    for names in notes.links.iter().filter(|names| names.iter().all(|name| applies(name) && is_file(name))) {
        let Some((first, others)) = names.split_first() else { continue };
        let is_renewed = notes.links.len() <= MAX_RENEWED_LINKS || written.contains(first);
        for other in others {
            if is_renewed || fs::metadata(first)?.ino() != fs::metadata(other)?.ino() {
                link(Path::new(first), Path::new(other))?;
            }
        }
    }
    for (position, sparse) in notes.sparse.iter().enumerate() {
        if applies(&sparse.path) && is_file(&sparse.path) {
            let file = File::options().write(true).open(&sparse.path)?;
            holes::fill(&file, sparse.size, File::open(data_path(position))?)?;
            file.set_modified(sparse.modified)?;
        }
    }
    for (path, attributes) in notes.attributes.iter().filter(|(path, _)| applies(path)) {
        for (name, value) in attributes {
            lsetxattr(path, name.as_slice(), value, XattrFlags::empty()).ok();
        }
    }
    disk::remove(Path::new(NOTES))?;
    disk::remove(Path::new(FOLDER))?;
    Ok(disk::remove(Path::new(image_notes::FOLDER))?)
}

/// Replaces `other` with a hard link to `first`, and keeps the folder's modification time.
fn link(first: &Path, other: &Path) -> io::Result<()> {
    let folder = File::open(other.parent().unwrap_or(other))?;
    let modified = folder.metadata()?.modified()?;
    fs::remove_file(other)?;
    fs::hard_link(first, other)?;
    folder.set_modified(modified)
}

pub fn expand(files: &[(OsString, u64)]) -> Result<(), HelperError> {
    for (path, size) in files {
        let mut file = File::options().read(true).write(true).open(path)?;
        let modified = file.metadata()?.modified()?;
        let mut compact = tempfile::tempfile_in("/")?;
        io::copy(&mut file, &mut compact)?;
        io::Seek::rewind(&mut compact)?;
        holes::fill(&file, *size, compact)?;
        file.set_modified(modified)?;
    }
    Ok(())
}
