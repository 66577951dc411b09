//! Takes a snapshot of a tar stream.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Result;
use tar::EntryType;
use tracing::debug;

use super::members::{TarMember, TarReader, plain_path};
use super::pax;
use crate::util::handle::Time;
use crate::workspace::content::{Content, ContentWriter};
use crate::workspace::limits::{SizeCounter, TooLarge};
use crate::workspace::node::{Attributes, LinkGroup, Node, Owner};
use crate::workspace::store::{PackWriter, Store};
use crate::workspace::tree::{Entry, SnapshotId, finish_snapshot, put_folder};

/// A folder's entries by name, for each folder by path.
#[derive(Default)]
struct Folders(HashMap<PathBuf, BTreeMap<Vec<u8>, Entry>>);

/// Sockets and devices are left out. An error that the files themselves cause holds a [`TooLarge`].
pub fn snapshot_of_tar(store: &Store, tar: impl Read) -> Result<SnapshotId> {
    let started = Instant::now();
    let snapshot = capture(store, tar).map_err(TooLarge::explain)?;
    debug!(%snapshot, ms = started.elapsed().as_millis(), "snapshot taken of a container's files");
    Ok(snapshot)
}

fn capture(store: &Store, tar: impl Read) -> Result<SnapshotId> {
    let mut pack = store.writer()?;
    let mut members = TarReader::new(BufReader::new(tar));
    let mut counter = SizeCounter::default();
    let mut folders = Folders::default();
    // All the names of each file that has several, by the one that came first.
    let mut links: HashMap<PathBuf, BTreeSet<PathBuf>> = HashMap::new();
    // The root has no modification time, since an upload could not restore it.
    let mut root = Entry::new_folder();
    while let Some(member) = members.next_member()? {
        let mode = member.header.mode()? & 0o7777;
        let (Some(parent), Some(name)) = (member.path.parent(), member.path.file_name()) else {
            root.mode = mode;
            continue;
        };
        let mut attributes = attributes(&member);
        let mut bytes = 0;
        let node = match member.header.entry_type() {
            EntryType::Directory => Node::Folder { pages: Vec::new() },
            EntryType::Symlink => Node::Symlink { target: member.link_target.clone() },
            EntryType::Fifo => Node::Fifo,
            EntryType::Regular | EntryType::GNUSparse => {
                let content = store_file(&mut pack, &member, &mut members.data)?;
                bytes = content.stored_bytes();
                Node::File(content)
            }
            EntryType::Link => {
                let first = plain_path(member.link_target.clone());
                let Some(entry) = folders.entry_at(&first).filter(|entry| !entry.is_folder()) else { continue };
                attributes = entry.attributes.clone();
                links.entry(first.clone()).or_default().extend([first, member.path.clone()]);
                entry.node.clone()
            }
            _ => continue,
        };
        counter.add(parent, name, bytes)?;
        let name = name.as_bytes().to_vec();
        folders.0.entry(parent.to_owned()).or_default().insert(name.clone(), Entry { name, mode, node, attributes });
    }
    for paths in links.values() {
        let link_group = paths.first().map(|first| LinkGroup::first_named(first));
        for path in paths {
            folders.entry_at(path).into_iter().for_each(|entry| entry.attributes.link_group = link_group);
        }
    }
    root.node = folders.put(&mut pack, Path::new(""))?;
    finish_snapshot(pack, root)
}

fn attributes(member: &TarMember) -> Attributes {
    let header = &member.header;
    let in_header = || Time { seconds: header.mtime().map_or(0, |seconds| seconds as i64), nanoseconds: 0 };
    let id = |key, in_header: std::io::Result<u64>| {
        member.records.get(key).map_or(in_header.ok(), |digits| pax::number(digits))?.try_into().ok()
    };
    let owner = id("uid", header.uid()).zip(id("gid", header.gid())).map(|(user, group)| Owner { user, group });
    Attributes {
        xattrs: pax::xattrs(&member.records),
        owner: owner.filter(|_| header.entry_type().is_dir()),
        ..Attributes::modified_at(pax::modified(&member.records).unwrap_or_else(in_header))
    }
}

fn store_file(pack: &mut PackWriter<'_>, member: &TarMember, data: &mut impl Read) -> Result<Content> {
    let whole = std::iter::once(0..member.size).collect();
    let mut writer = ContentWriter::new(pack, &member.path, member.size);
    for extent in member.extents.clone().unwrap_or(whole) {
        anyhow::ensure!(writer.add(extent, &mut *data)?, "the archive is cut short");
    }
    let mut content = writer.finish()?;
    // Docker's engine sends holes as zeros, so long runs of zeros are taken for holes.
    content.is_sparse = member.extents.is_some() || content.stored_bytes() < content.size;
    Ok(content)
}

impl Folders {
    fn entry_at(&mut self, path: &Path) -> Option<&mut Entry> {
        self.0.get_mut(path.parent()?)?.get_mut(path.file_name()?.as_bytes())
    }

    fn put(&mut self, pack: &mut PackWriter<'_>, path: &Path) -> Result<Node> {
        let mut entries: Vec<_> = self.0.remove(path).unwrap_or_default().into_values().collect();
        for entry in entries.iter_mut().filter(|entry| entry.is_folder()) {
            entry.node = self.put(pack, &path.join(entry.name()))?;
        }
        put_folder(pack, &entries)
    }
}
