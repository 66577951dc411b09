//! Temporary files and folders, which the next process removes if their own was killed.
//!
//! The owner holds a `flock` on each, so one that can be locked is abandoned. Machines that share a folder may not share
//! their locks, so each name also says where it was made, and one from elsewhere must be a day old as well.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::fs::OFlags;
use tempfile::NamedTempFile;
use tracing::debug;

use super::{host_name, is_gone, remove};

const PREFIX: &str = "looparena-tmp-";
const AGE_IF_FROM_ELSEWHERE: Duration = Duration::from_secs(86_400);

/// The folders from which this process has removed what was abandoned.
static SWEPT: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
static LIVE_FOLDERS: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

/// How the names begin that this machine makes in the folder.
fn own_prefix(folder: &Path) -> io::Result<String> {
    let metadata = fs::metadata(folder)?;
    let place = format!("{} {} {}", host_name(), metadata.dev(), metadata.ino());
    Ok(format!("{PREFIX}{}-", &blake3::hash(place.as_bytes()).to_hex()[..8]))
}

/// Creates an entry of `folder` and locks it. `create` gives `None` if another process has removed it already.
fn create_locked(
    folder: &Path,
    is_hidden: bool,
    create: impl Fn(&Path) -> io::Result<Option<File>>,
) -> io::Result<NamedTempFile> {
    if SWEPT.lock().insert(folder.to_owned()) {
        remove_abandoned(folder);
    }
    let prefix = format!("{}{}", if is_hidden { "." } else { "" }, own_prefix(folder)?);
    tempfile::Builder::new().prefix(&prefix).make_in(folder, |path| {
        // Until it is locked, another process may take it for abandoned. This error has a new name tried.
        let file = create(path)?.ok_or(ErrorKind::AlreadyExists)?;
        // Where the file system has no locks, nothing is ever found to be abandoned.
        file.lock().ok();
        if is_gone(path) { Err(ErrorKind::AlreadyExists.into()) } else { Ok(file) }
    })
}

/// A hidden file, to be renamed once it is whole. It is removed on drop.
pub fn temporary_file(folder: &Path) -> io::Result<NamedTempFile> {
    create_locked(folder, true, |path| File::create_new(path).map(Some))
}

/// The same, and no other user can open it.
pub(super) fn private_file(folder: &Path) -> io::Result<NamedTempFile> {
    create_locked(folder, true, |path| File::options().write(true).create_new(true).mode(0o600).open(path).map(Some))
}

/// A private folder that is removed on drop, whatever modes were set inside it.
pub struct Scratch {
    /// Inside the locked folder, so that its user may remove it and make it again.
    path: PathBuf,
    locked: PathBuf,
    _lock: File,
}

impl Scratch {
    /// In `TMPDIR`.
    pub fn new() -> anyhow::Result<Self> {
        let parent = std::env::temp_dir();
        Self::create(&parent, false).map_err(|error| {
            anyhow::anyhow!("cannot create a temporary folder in {}: {error}; set TMPDIR to another", parent.display())
        })
    }

    /// A hidden one, from which files can be renamed into `parent`.
    pub fn inside(parent: &Path) -> io::Result<Self> {
        Self::create(parent, true)
    }

    fn create(parent: &Path, is_hidden: bool) -> io::Result<Self> {
        let create = |path: &Path| {
            fs::create_dir(path)?;
            match File::open(path) {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
                opened => opened.map(Some),
            }
        };
        let (lock, locked) = create_locked(&parent.canonicalize()?, is_hidden, create)?.keep()?;
        lock.set_permissions(Permissions::from_mode(lock.metadata()?.mode() & 0o2000 | 0o700))?;
        let scratch = Self { path: locked.join("files"), locked, _lock: lock };
        fs::create_dir(&scratch.path)?;
        LIVE_FOLDERS.lock().insert(scratch.locked.clone());
        Ok(scratch)
    }

    /// Whether a canonical path lies in one of this process's temporary folders.
    pub fn any_contains(path: &Path) -> bool {
        let live = LIVE_FOLDERS.lock();
        path.ancestors().any(|folder| live.contains(folder))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        remove(&self.locked).ok();
        LIVE_FOLDERS.lock().remove(&self.locked);
    }
}

/// The name without the dot that hides it, if it is a temporary one.
fn temporary_name(path: &Path) -> Option<&str> {
    Some(path.file_name()?.to_str()?.trim_start_matches('.')).filter(|name| name.starts_with(PREFIX))
}

pub fn is_temporary(path: &Path) -> bool {
    temporary_name(path).is_some()
}

fn was_made_here(path: &Path) -> bool {
    let prefix = path.parent().and_then(|folder| own_prefix(folder).ok());
    temporary_name(path).zip(prefix).is_some_and(|(name, prefix)| name.starts_with(&prefix))
}

/// Its lock, if it is this user's and its process has ended.
fn lock_if_abandoned(path: &Path) -> Option<File> {
    temporary_name(path)?;
    let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32;
    let file = File::options().read(true).custom_flags(flags).open(path).ok()?;
    let metadata = file.metadata().ok()?;
    let is_old = metadata.modified().ok()?.elapsed().is_ok_and(|age| age > AGE_IF_FROM_ELSEWHERE);
    let is_ours = metadata.uid() == rustix::process::geteuid().as_raw();
    (is_ours && (is_old || was_made_here(path)) && file.try_lock_shared().is_ok()).then_some(file)
}

/// Whether the path is, or was, in a temporary folder whose process has ended or is done with it.
pub fn is_in_abandoned_folder(path: &Path) -> bool {
    path.ancestors().any(|folder| was_made_here(folder) && (is_gone(folder) || lock_if_abandoned(folder).is_some()))
}

/// Removes what dead processes left directly in the folder. What cannot be removed now is left for the next process.
pub fn remove_abandoned(folder: &Path) {
    for path in folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()) {
        if let Some(_lock) = lock_if_abandoned(&path) {
            let removed = remove(&path);
            debug!(path = %path.display(), ?removed, "removing what a dead process left");
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn only_what_has_no_living_owner_is_removed() {
        let dir = tempfile::tempdir().unwrap();
        let live = (temporary_file(dir.path()).unwrap(), Scratch::inside(dir.path()).unwrap());
        let own = own_prefix(dir.path()).unwrap();
        let (dead, users) = (dir.path().join(format!("{own}dead")), dir.path().join(".tmp-notes"));
        fs::create_dir_all(dead.join("files")).unwrap();
        fs::create_dir_all(users.join("files")).unwrap();
        std::os::unix::fs::symlink(&users, dir.path().join(format!("{own}link"))).unwrap();
        let [recent, old] = [1, 2].map(|number| dir.path().join(format!(".{PREFIX}00000000-{number}")));
        File::create(&recent).unwrap();
        File::create(&old).unwrap().set_modified(SystemTime::now() - 2 * AGE_IF_FROM_ELSEWHERE).unwrap();

        remove_abandoned(dir.path());
        assert!(live.0.path().exists() && live.1.path().exists() && users.join("files").exists() && recent.exists());
        assert!(!dead.exists() && !old.exists());
        assert!(is_in_abandoned_folder(&dead.join("files/0")) && !is_in_abandoned_folder(live.1.path()));
    }
}
