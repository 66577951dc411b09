//! Reads a `.tar.gz` that someone else made. No member's name ever reaches the file system: the
//! contents go to one nameless file, and the result is a bundle.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use flate2::bufread::MultiGzDecoder;
use tar::EntryType;

use super::bundle::{Bundle, Content, Item};
use super::limits::MAX_DEPTH;

const MAX_MEMBERS: usize = 100_000;
const MAX_EXPANDED_BYTES: u64 = 8 << 30;
const MAX_LINK_HOPS: usize = 40;
/// A workspace is often packed inside a folder with one of these names.
const WRAPPERS: [&str; 2] = ["workspace", "controlled_workspace"];

type Items = BTreeMap<PathBuf, Item>;

/// Every member, under its own name.
pub fn read(archive: &Path) -> Result<Bundle> {
    read_with(archive, |items| items)
}

/// Like [`read`], but without a wrapping folder and without the files that macOS adds.
pub fn read_workspace(archive: &Path) -> Result<Bundle> {
    read_with(archive, |mut items| {
        let is_macos_metadata = |name: &[u8]| name == b"__MACOSX" || name == b".DS_Store" || name.starts_with(b"._");
        items.retain(|path, _| !path.iter().any(|name| is_macos_metadata(name.as_encoded_bytes())));
        let wraps = |name: &&str| {
            let is_folder = items.get(Path::new(name)).is_none_or(|item| matches!(item, Item::Folder));
            is_folder && items.keys().all(|path| path.starts_with(name))
        };
        let Some(wrapper) = WRAPPERS.into_iter().find(wraps) else { return items };
        items.into_iter().filter_map(|(path, item)| Some((path.strip_prefix(wrapper).ok()?.to_owned(), item))).collect()
    })
}

fn read_with(archive: &Path, tidy: impl FnOnce(Items) -> Items) -> Result<Bundle> {
    let read = || {
        let items = tidy(members(MultiGzDecoder::new(BufReader::new(File::open(archive)?)))?);
        let mut bundle = Bundle::default();
        for (path, item) in &items {
            check_place(&items, path, item).with_context(|| format!("member {}", path.display()))?;
            bundle.insert(path.clone(), item.clone());
        }
        Ok::<_, anyhow::Error>(bundle)
    };
    read().with_context(|| format!("cannot unpack {}", archive.display()))
}

fn members(tar: impl Read) -> Result<Items> {
    let contents = Arc::new(tempfile::tempfile().context("cannot create a temporary file")?);
    let mut writer = BufWriter::new(&*contents);
    let mut offset = 0;
    let mut items = Items::new();
    let mut tar = tar::Archive::new(tar);
    for (index, member) in tar.entries()?.enumerate() {
        ensure!(index < MAX_MEMBERS, "it has more than {MAX_MEMBERS} members");
        let mut member = member.context("it is not a whole .tar.gz file")?;
        let name = member.path()?.into_owned();
        let size = member.size();
        let shown = name.display();
        ensure!(size <= MAX_EXPANDED_BYTES - offset, "it expands to more than {} GiB", MAX_EXPANDED_BYTES >> 30);
        let path = inside(&name).with_context(|| format!("member {shown} lies outside the workspace"))?;
        let item = match member.header().entry_type() {
            EntryType::XGlobalHeader => continue,
            EntryType::Directory => Item::Folder,
            EntryType::Symlink => Item::Symlink(member.link_name()?.unwrap_or_default().into_owned()),
            EntryType::Regular | EntryType::Continuous => {
                let copied = io::copy(&mut member, &mut writer).with_context(|| format!("member {shown}"))?;
                ensure!(copied == size, "it ends in the middle of {shown}");
                let content = Content::Span { file: contents.clone(), range: offset..offset + size };
                offset += size;
                Item::File { content, is_executable: member.header().mode()? & 0o100 != 0 }
            }
            EntryType::Link => bail!("member {shown} is a hard link"),
            _ => bail!("member {shown} is not a file, a folder or a symbolic link"),
        };
        ensure!(items.insert(path, item).is_none(), "member {shown} occurs twice");
    }
    // The checksum comes last.
    io::copy(&mut tar.into_inner().take(1 << 20), &mut io::sink()).context("it is damaged")?;
    writer.flush()?;
    Ok(items)
}

/// The path without any `.`, or `None` if it is absolute or has a `..`.
pub fn inside(path: &Path) -> Option<PathBuf> {
    let parts = path.components().filter(|part| *part != Component::CurDir);
    parts.map(|part| matches!(part, Component::Normal(_)).then_some(part)).collect()
}

fn check_place(items: &Items, path: &Path, item: &Item) -> Result<()> {
    ensure!(path.iter().count() <= MAX_DEPTH, "it is more than {MAX_DEPTH} folders deep");
    let is_no_folder = |parent: &&Path| items.get(*parent).is_some_and(|item| !matches!(item, Item::Folder));
    if let Some(parent) = path.ancestors().skip(1).find(is_no_folder) {
        bail!("it lies under {}, which is not a folder", parent.display());
    }
    if let Item::Symlink(target) = item {
        let resolved = resolve(items, PathBuf::new(), path, &mut 0);
        ensure!(resolved.is_some(), "its link to {} leads outside the workspace, or in a circle", target.display());
    }
    Ok(())
}

/// Follows links as the kernel would, since `link/..` is not where it seems to be.
fn resolve(items: &Items, mut place: PathBuf, path: &Path, hops: &mut usize) -> Option<PathBuf> {
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir => place.pop().then_some(())?,
            Component::Normal(name) => match items.get(&place.join(name)) {
                Some(Item::Symlink(_)) if *hops == MAX_LINK_HOPS => return None,
                Some(Item::Symlink(target)) => {
                    *hops += 1;
                    place = resolve(items, place, target, hops)?;
                }
                _ => place.push(name),
            },
            Component::RootDir | Component::Prefix(_) => return None,
        }
    }
    Some(place)
}
