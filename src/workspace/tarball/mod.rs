//! Snapshots as tar streams, for a workspace that is not a folder of this machine.

mod capture;
mod members;
mod patch;
mod pax;

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Result;
use tar::{EntryType, Header};

pub use self::capture::snapshot_of_tar;
pub use self::patch::Patch;
use super::content::Content;
use super::node::{Node, Owner};
use super::store::Store;
use super::tree::Entry;

/// An archive that is being written.
pub struct Tar {
    builder: tar::Builder<Box<dyn Write>>,
    started: u64,
}

impl Tar {
    pub fn new(writer: impl Write + 'static) -> Self {
        let started = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        Self { builder: tar::Builder::new(Box::new(writer)), started }
    }

    pub fn finish(self) -> io::Result<impl Write> {
        self.builder.into_inner()
    }

    fn header(&self, kind: EntryType, mode: u32, owner: Owner) -> Header {
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_uid(owner.user.into());
        header.set_gid(owner.group.into());
        header.set_mtime(self.started);
        header.set_size(0);
        header
    }

    pub fn folder(&mut self, path: &Path, mode: u32, owner: Owner) -> Result<()> {
        self.append(self.header(EntryType::Directory, mode, owner), path, 0, io::empty())
    }

    /// Adds a folder that replaces any existing one. A file of the same name goes first, which removes the old
    /// contents.
    pub fn empty_folder(&mut self, path: &Path, mode: u32, owner: Owner) -> Result<()> {
        self.file(path, mode, owner, 0, io::empty())?;
        self.folder(path, mode, owner)
    }

    pub(super) fn link(&mut self, path: &Path, target: &Path, owner: Owner) -> Result<()> {
        self.append_link(self.header(EntryType::Symlink, 0o777, owner), path, target)
    }

    pub(super) fn file(&mut self, path: &Path, mode: u32, owner: Owner, size: u64, bytes: impl Read) -> Result<()> {
        self.append(self.header(EntryType::Regular, mode, owner), path, size, bytes)
    }

    /// Adds one entry, without a folder's contents. With `first_name`, it is a hard link to that earlier member.
    fn entry(
        &mut self,
        store: &Store,
        path: &Path,
        entry: &Entry,
        owner: Owner,
        first_name: Option<&Path>,
    ) -> Result<()> {
        let kind = match entry.node {
            _ if first_name.is_some() => EntryType::Link,
            Node::File(_) => EntryType::Regular,
            Node::Symlink { .. } => EntryType::Symlink,
            Node::Folder { .. } => EntryType::Directory,
            Node::Fifo => EntryType::Fifo,
        };
        let mut header = self.header(kind, entry.mode, owner);
        if let Some(time) = entry.attributes.modified {
            header.set_mtime(time.seconds.try_into().unwrap_or_default());
        }
        let mut records = pax::of_attributes(&entry.attributes);
        if let (Node::File(content), None) = (&entry.node, first_name)
            && content.is_sparse
        {
            records.extend(pax::of_sparse_file(path, content.size));
            self.append_records(&records)?;
            return self.append_sparse(&header, store, content);
        }
        self.append_records(&records)?;
        match (&entry.node, first_name) {
            (_, Some(first)) => self.append_link(header, path, first),
            (Node::File(content), _) => self.append(header, path, content.size, content.reader(store)),
            (Node::Symlink { target }, _) => self.append_link(header, path, OsStr::from_bytes(target).as_ref()),
            (Node::Folder { .. } | Node::Fifo, _) => self.append(header, path, 0, io::empty()),
        }
    }

    fn append(&mut self, mut header: Header, path: &Path, size: u64, bytes: impl Read) -> Result<()> {
        header.set_size(size);
        Ok(self.builder.append_data(&mut header, path, bytes.take(size))?)
    }

    fn append_link(&mut self, mut header: Header, path: &Path, target: &Path) -> Result<()> {
        // The target is kept byte for byte where it fits, or a restored snapshot would differ.
        Ok(match header.set_link_name_literal(target.as_os_str().as_bytes()) {
            Ok(()) => self.builder.append_data(&mut header, path, io::empty()),
            Err(_) => self.builder.append_link(&mut header, path, target),
        }?)
    }

    fn append_records(&mut self, records: &pax::PaxRecords) -> io::Result<()> {
        self.builder.append_pax_extensions(records.iter().map(|(key, value)| (key.as_str(), value.as_slice())))
    }

    /// The file's name is in the PAX records, which GNU tar reads for a sparse file only before a POSIX header.
    fn append_sparse(&mut self, plain: &Header, store: &Store, content: &Content) -> Result<()> {
        let mut header = plain.clone();
        if let Some(fields) = header.as_gnu_mut() {
            (fields.magic, fields.version) = (*b"ustar\0", *b"00");
        }
        let map = pax::sparse_map(content);
        let size = map.len() as u64 + content.stored_bytes();
        self.append(header, Path::new("GNUSparseFile"), size, map.as_slice().chain(content.data_reader(store)))
    }
}
