//! A folder as a tar stream. The engine's own has no extended attributes, and sends holes as zeros.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use tar::{EntryType, Header};

use super::files::{Walk, ensure_short, xattrs};
use super::holes::{Extents, copy_exactly};
use crate::sandbox::docker::helper::protocol::HelperError;

const BLOCK_BYTES: u64 = 512;

type PaxRecords = Vec<(String, Vec<u8>)>;

struct Archive {
    builder: tar::Builder<BufWriter<File>>,
    /// The first path of each file that has hard links, by device and inode.
    first_names: HashMap<(u64, u64), PathBuf>,
}

pub fn write(folder: &Path) -> Result<(), HelperError> {
    // `Stdout` is line-buffered, and would search all the data for line ends.
    let output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let builder = tar::Builder::new(BufWriter::with_capacity(1 << 18, output));
    // Dropping a builder writes the end marker, which would make a failed archive look complete.
    let mut archive = std::mem::ManuallyDrop::new(Archive { builder, first_names: HashMap::new() });
    archive.add(folder, Path::new("."), &fs::metadata(folder)?)?;
    for (path, metadata) in Walk::of_folder(folder) {
        ensure_short(&path)?;
        archive.add(&path, path.strip_prefix(folder).unwrap_or(&path), &metadata)?;
    }
    archive.builder.finish()?;
    Ok(archive.builder.get_mut().flush()?)
}

impl Archive {
    /// Skips sockets, devices, and files that a service has just removed.
    fn add(&mut self, path: &Path, name: &Path, metadata: &Metadata) -> Result<(), HelperError> {
        let mut records = vec![("path".to_owned(), name.as_os_str().as_bytes().to_vec())];
        let attributes =
            xattrs(path).into_iter().filter_map(|(key, value)| Some((String::from_utf8(key).ok()?, value)));
        let attributes = attributes.filter(|(key, _)| !key.contains('='));
        records.extend(attributes.map(|(key, value)| (format!("SCHILY.xattr.{key}"), value)));
        let identity = (metadata.dev(), metadata.ino());
        let link_to = |target: &Path| ("linkpath".to_owned(), target.as_os_str().as_bytes().to_vec());
        if metadata.is_dir() {
            return Ok(self.begin(EntryType::Directory, metadata, &records, 0)?);
        }
        if let Some(first) = self.first_names.get(&identity) {
            records.push(link_to(first));
            return Ok(self.begin(EntryType::Link, metadata, &records, 0)?);
        }
        if metadata.is_symlink() {
            let Ok(target) = fs::read_link(path) else { return Ok(()) };
            records.push(link_to(&target));
            self.begin(EntryType::Symlink, metadata, &records, 0)?;
        } else if metadata.file_type().is_fifo() {
            self.begin(EntryType::Fifo, metadata, &records, 0)?;
        } else if !metadata.is_file() || !self.add_file(path, metadata, records)? {
            return Ok(());
        }
        if metadata.nlink() > 1 {
            self.first_names.insert(identity, name.to_owned());
        }
        Ok(())
    }

    /// False if the file has just been removed.
    fn add_file(&mut self, path: &Path, metadata: &Metadata, mut records: PaxRecords) -> Result<bool, HelperError> {
        let file = match rustix::fs::open(path, OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK, Mode::empty()) {
            Err(rustix::io::Errno::NOENT | rustix::io::Errno::LOOP) => return Ok(false),
            opened => File::from(opened.map_err(io::Error::from)?),
        };
        let extents = Extents::of(&file, metadata, path)?;
        let size = extents.as_ref().map_or(metadata.len(), Extents::compact_bytes);
        if extents.is_some() {
            records.push(("GNU.sparse.realsize".into(), metadata.len().to_string().into_bytes()));
        }
        self.begin(EntryType::Regular, metadata, &records, size)?;
        let output = self.builder.get_mut();
        match extents {
            Some(extents) => extents.write_compact(&file, output)?,
            None => copy_exactly(&file, size, output)?,
        }
        copy_exactly(io::empty(), size.wrapping_neg() % BLOCK_BYTES, output)?;
        Ok(true)
    }

    /// Times are in whole seconds, as a commit keeps them, so that a clone has the same snapshot.
    fn begin(&mut self, kind: EntryType, metadata: &Metadata, records: &PaxRecords, size: u64) -> io::Result<()> {
        self.builder.append_pax_extensions(records.iter().map(|(key, value)| (key.as_str(), value.as_slice())))?;
        let mut header = Header::new_ustar();
        header.set_entry_type(kind);
        header.set_mode(metadata.mode() & 0o7777);
        header.set_uid(metadata.uid().into());
        header.set_gid(metadata.gid().into());
        header.set_mtime(metadata.mtime().try_into().unwrap_or_default());
        header.set_size(size);
        header.set_cksum();
        self.builder.get_mut().write_all(header.as_bytes())
    }
}
