//! Walks the container's own files.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::descriptors;
use crate::sandbox::docker::helper::protocol::{DiskGrowth, HelperError, OpenFile};

/// Linux allows 4,096, of which the engine needs some for the container's place on its disk.
const MAX_PATH_BYTES: usize = 3900;
/// Linux allows no more for a value, or for the list of names.
const MAX_XATTR_BYTES: usize = 64 << 10;

pub type Xattrs = Vec<(Vec<u8>, Vec<u8>)>;

/// Yields each entry below a folder, parents first. It skips entries that vanish during the walk.
pub struct Walk {
    /// The file system to stay on. `None` enters mounts too.
    device: Option<u64>,
    folders: Vec<PathBuf>,
    listing: Option<fs::ReadDir>,
}

impl Walk {
    pub fn of_container() -> Self {
        Self::of_mount(Path::new("/"))
    }

    fn of_mount(top: &Path) -> Self {
        Self { device: fs::metadata(top).ok().map(|top| top.dev()), ..Self::of_folder(top) }
    }

    pub fn of_folder(folder: &Path) -> Self {
        Self { device: None, folders: vec![folder.to_owned()], listing: None }
    }
}

impl Iterator for Walk {
    type Item = (PathBuf, Metadata);

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let Some(Ok(entry)) = self.listing.as_mut().and_then(Iterator::next) else {
                self.listing = fs::read_dir(self.folders.pop()?).ok();
                continue;
            };
            let Ok(metadata) = entry.metadata() else { continue };
            if metadata.is_dir() {
                if self.device.is_some_and(|device| device != metadata.dev()) {
                    continue;
                }
                self.folders.push(entry.path());
            }
            return Some((entry.path(), metadata));
        }
    }
}

pub fn ensure_short(path: &Path) -> Result<(), HelperError> {
    if path.as_os_str().len() <= MAX_PATH_BYTES {
        return Ok(());
    }
    let top = path.ancestors().take_while(|above| above.as_os_str().len() > 100).last();
    Err(HelperError::LongPath(top.unwrap_or(path).into()))
}

/// Uses the change time, which no program can forge.
pub fn has_changed(metadata: &Metadata, since: SystemTime) -> bool {
    let since = since.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    (metadata.ctime(), metadata.ctime_nsec()) >= (since.as_secs() as i64, since.subsec_nanos().into())
}

pub fn allocated(metadata: &Metadata) -> u64 {
    metadata.blocks().saturating_mul(512)
}

pub fn usage(since: SystemTime, volumes: &[String]) -> DiskGrowth {
    let mut usage = DiskGrowth::default();
    let mut seen = HashSet::new();
    let mut is_new =
        |metadata: &Metadata| has_changed(metadata, since) && seen.insert((metadata.dev(), metadata.ino()));
    let in_volumes = volumes.iter().flat_map(|volume| Walk::of_mount(Path::new(volume)));
    for (_, metadata) in Walk::of_container().chain(in_volumes) {
        if is_new(&metadata) {
            usage.bytes += allocated(&metadata);
        }
    }
    // Read last, so that a file which is still growing has its latest size.
    for open in descriptors::all().into_iter().filter(|open| open.metadata.is_file() && !open.is_in_memory()) {
        let bytes = allocated(&open.metadata);
        if open.is_deleted() && is_new(&open.metadata) {
            usage.bytes += bytes;
        }
        if open.is_writable && has_changed(&open.metadata, since) {
            let file = usage.open_files.entry(open.metadata.ino()).or_insert(OpenFile { bytes, writers: Vec::new() });
            file.writers.push(open.pid);
        }
    }
    usage
}

/// Whether a command could have set this attribute. Others belong to the machine, as SELinux's do, or to the storage
/// driver.
fn is_kept(name: &[u8]) -> bool {
    let is_drivers = name.starts_with(b"user.overlay.") || name.starts_with(b"user.fuseoverlayfs.");
    (name.starts_with(b"user.") && !is_drivers)
        || name.starts_with(b"system.posix_acl_")
        || name == b"security.capability"
}

pub fn xattrs(path: &Path) -> Xattrs {
    if rustix::fs::llistxattr_query(path).unwrap_or(0) == 0 {
        return Vec::new();
    }
    let mut names = vec![0_u8; MAX_XATTR_BYTES];
    let mut value = vec![0_u8; MAX_XATTR_BYTES];
    let length = rustix::fs::llistxattr(path, &mut names[..]).unwrap_or(0);
    let read = |name: &[u8]| {
        let length = rustix::fs::lgetxattr(path, name, &mut value[..]).ok()?;
        Some((name.to_vec(), value[..length].to_vec()))
    };
    names[..length].split(|&byte| byte == 0).filter(|name| is_kept(name)).filter_map(read).collect()
}
