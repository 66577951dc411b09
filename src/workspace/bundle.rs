//! A set of files to put into a sandbox. Large ones stay on disk until they are needed.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::{FileExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::limits::SizeCounter;
use super::{Owner, Tar};
use crate::util::disk;

#[derive(Clone, Debug)]
pub(super) enum Content {
    /// A file on disk, with its size and modification time when it was listed.
    Disk(PathBuf, u64, SystemTime),
    Memory(Arc<[u8]>),
    Span {
        file: Arc<File>,
        range: Range<u64>,
    },
}

#[derive(Clone, Debug)]
pub(super) enum Item {
    Folder,
    File { content: Content, is_executable: bool },
    Symlink(PathBuf),
}

/// Items by relative path. A folder sorts before what it holds.
#[derive(Clone, Debug, Default)]
pub struct Bundle(BTreeMap<PathBuf, Item>);

impl Content {
    fn size(&self) -> u64 {
        match self {
            Self::Disk(_, size, _) => *size,
            Self::Memory(bytes) => bytes.len() as u64,
            Self::Span { range, .. } => range.end - range.start,
        }
    }

    fn open(&self) -> io::Result<Box<dyn Read + '_>> {
        Ok(match self {
            Self::Disk(path, size, modified) => {
                let file = File::open(path)?;
                let now = file.metadata()?;
                // Without this check, a `git pull` during a panel would grade a run by other tests than its plan
                // records.
                if (now.len(), now.modified()?) != (*size, *modified) {
                    return Err(io::Error::other(format!("{} has changed since this command began", path.display())));
                }
                Box::new(file)
            }
            Self::Memory(bytes) => Box::new(&**bytes),
            Self::Span { file, range } => Box::new(ReadAt(file, range.start).take(range.end - range.start)),
        })
    }
}

/// Reads from a position of its own, so that threads can share the file.
pub(super) struct ReadAt<'a>(pub &'a File, pub u64);

impl Read for ReadAt<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read_at(buffer, self.1).inspect(|length| self.1 += *length as u64)
    }
}

impl Bundle {
    /// All that is in `folder`, with links kept as links. A missing folder gives an empty bundle.
    pub fn of_folder(folder: &Path) -> Result<Self> {
        let mut bundle = Self::default();
        if folder.exists() {
            bundle.add(Path::new(""), folder, None)?;
        }
        Ok(bundle)
    }

    /// Like [`Self::of_folder`], but each link is replaced by its target, which must be inside `boundary`.
    pub fn of_folder_within(folder: &Path, boundary: &Path) -> Result<Self> {
        let mut bundle = Self::default();
        if folder.exists() {
            bundle.add(Path::new(""), folder, Some(&boundary.canonicalize()?))?;
        }
        Ok(bundle)
    }

    /// Adds the file or folder at `source` as `name`.
    pub fn add(&mut self, name: &Path, source: &Path, links_within: Option<&Path>) -> Result<()> {
        let mut counter = SizeCounter::default();
        let walk =
            ignore::WalkBuilder::new(source).standard_filters(false).follow_links(links_within.is_some()).build();
        for entry in walk {
            let entry = entry?;
            let path = entry.path();
            let metadata = entry.metadata()?;
            let relative = path.strip_prefix(source)?;
            let counted = counter.add(relative.parent().unwrap_or(relative), entry.file_name(), metadata.len());
            // These are a task's or a user's files, and no Worker is to be blamed for them.
            counted.map_err(|cause| anyhow!("{} is too large: {}", source.display(), cause.excess))?;
            if let Some(boundary) = links_within.filter(|_| entry.path_is_symlink()) {
                let is_inside = path.canonicalize()?.starts_with(boundary);
                ensure!(is_inside, "{} is a link that leads out of {}", path.display(), boundary.display());
            }
            let item = if metadata.is_dir() || (entry.depth() == 0 && path.is_dir()) {
                Item::Folder
            } else if metadata.is_symlink() {
                Item::Symlink(fs::read_link(path)?)
            } else if metadata.is_file() {
                let is_executable = metadata.permissions().mode() & 0o100 != 0;
                Item::File {
                    content: Content::Disk(path.to_owned(), metadata.len(), metadata.modified()?),
                    is_executable,
                }
            } else {
                bail!("{} is not a file, a folder or a link", path.display());
            };
            self.insert(name.iter().chain(relative).collect(), item);
        }
        Ok(())
    }

    pub(super) fn insert(&mut self, path: PathBuf, item: Item) {
        for folder in path.ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty()) {
            self.0.insert(folder.to_owned(), Item::Folder);
        }
        if !path.as_os_str().is_empty() {
            self.0.insert(path, item);
        }
    }

    pub fn add_text(&mut self, path: impl Into<PathBuf>, text: &str, is_executable: bool) {
        self.add_bytes(path, text.as_bytes(), is_executable);
    }

    pub fn add_bytes(&mut self, path: impl Into<PathBuf>, bytes: impl Into<Arc<[u8]>>, is_executable: bool) {
        self.insert(path.into(), Item::File { content: Content::Memory(bytes.into()), is_executable });
    }

    pub fn add_link(&mut self, path: impl Into<PathBuf>, target: impl Into<PathBuf>) {
        self.insert(path.into(), Item::Symlink(target.into()));
    }

    /// Adds the items of `other` under `folder`, in place of any with the same paths.
    pub fn overlay(&mut self, folder: impl AsRef<Path>, other: &Bundle) {
        for (path, item) in &other.0 {
            self.insert(folder.as_ref().join(path), item.clone());
        }
    }

    pub fn retain(&mut self, is_kept: impl Fn(&Path, bool) -> bool) {
        self.0.retain(|path, item| is_kept(path, matches!(item, Item::Folder)));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn files(&self) -> impl Iterator<Item = &Path> {
        let files = self.0.iter().filter(|(_, item)| matches!(item, Item::File { .. }));
        files.map(|(path, _)| path.as_path())
    }

    /// `None` unless the path is a UTF-8 file within `max_bytes`.
    pub fn text(&self, path: impl AsRef<Path>, max_bytes: u64) -> Result<Option<String>> {
        Ok(self.bytes(path, max_bytes)?.and_then(|bytes| String::from_utf8(bytes).ok()))
    }

    /// `None` unless the path is a file within `max_bytes`.
    pub fn bytes(&self, path: impl AsRef<Path>, max_bytes: u64) -> Result<Option<Vec<u8>>> {
        let Some(Item::File { content, .. }) = self.0.get(path.as_ref()) else { return Ok(None) };
        let mut bytes = Vec::new();
        content.open()?.take(max_bytes + 1).read_to_end(&mut bytes)?;
        Ok(Some(bytes).filter(|bytes| bytes.len() as u64 <= max_bytes))
    }

    /// Hashes names, contents and executable bits, but not where the files are on disk.
    pub fn hash_into(&self, hasher: &mut blake3::Hasher) -> Result<()> {
        for (path, item) in &self.0 {
            let description = match item {
                Item::Folder => "folder".to_owned(),
                Item::Symlink(target) => format!("link {}", target.display()),
                Item::File { content, is_executable } => {
                    let read = || Ok::<_, io::Error>(blake3::Hasher::new().update_reader(content.open()?)?.finalize());
                    let hash = read().with_context(|| format!("cannot read {}", path.display()))?;
                    format!("file {is_executable} {hash}")
                }
            };
            hasher.update(path.as_os_str().as_encoded_bytes()).update(format!("\0{description}\0").as_bytes());
        }
        hasher.update(b"\0");
        Ok(())
    }

    pub fn append_to(&self, tar: &mut Tar, folder: &Path, owner: Owner) -> Result<()> {
        let mut append = |path: &Path, item: &Item| match item {
            Item::Folder => tar.folder(path, 0o755, owner),
            Item::Symlink(target) => tar.link(path, target, owner),
            Item::File { content, is_executable } => {
                tar.file(path, file_mode(*is_executable), owner, content.size(), content.open()?)
            }
        };
        for (path, item) in &self.0 {
            append(&folder.join(path), item).with_context(|| format!("cannot send {}", path.display()))?;
        }
        Ok(())
    }

    /// Replaces whatever is in the way, so a link that a Worker left there is never followed.
    pub fn write_to(&self, folder: &Path) -> Result<()> {
        for (path, item) in &self.0 {
            let path = folder.join(path);
            write_item(item, &path).with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(())
    }
}

fn file_mode(is_executable: bool) -> u32 {
    if is_executable { 0o755 } else { 0o644 }
}

fn write_item(item: &Item, path: &Path) -> io::Result<()> {
    if let (Item::Folder, Ok(existing)) = (item, path.symlink_metadata())
        && existing.is_dir()
    {
        return disk::open_to_owner(path);
    }
    disk::remove(path)?;
    match item {
        Item::Folder => disk::create_folders(path),
        Item::Symlink(target) => symlink(target, path),
        Item::File { content, is_executable } => {
            let mut file = File::create_new(path)?;
            io::copy(&mut content.open()?, &mut file)?;
            file.set_permissions(Permissions::from_mode(file_mode(*is_executable)))?;
            if *is_executable {
                disk::close_program(file, || File::open(path));
            }
            Ok(())
        }
    }
}
