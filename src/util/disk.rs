//! File operations that the standard library lacks: bounded reads, atomic writes and forced removal.

mod temporary;

use std::borrow::Cow;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use rustix::fs::AtFlags;
use tempfile::NamedTempFile;

pub use self::temporary::{Scratch, is_in_abandoned_folder, is_temporary, remove_abandoned, temporary_file};
use super::handle::{Handle, OpenFor};
use super::walk::walk;

/// For files that people write: tasks, plans, prices and prompts.
pub const MAX_TEXT_BYTES: u64 = 16 << 20;

/// Reads a file that a person wrote, without its byte-order mark and with Unix line ends.
pub fn read_text(path: &Path) -> Result<String> {
    read_text_within(path, MAX_TEXT_BYTES)
}

pub fn read_text_within(path: &Path, max_bytes: u64) -> Result<String> {
    read_exact_text(path, max_bytes).map(|text| normalise(&text))
}

/// Reads a UTF-8 file, and leaves its line ends as they are.
pub fn read_exact_text(path: &Path, max_bytes: u64) -> Result<String> {
    let text = String::from_utf8(read_bytes(path, max_bytes)?);
    text.with_context(|| format!("cannot read {}: it is not UTF-8 text; save it as UTF-8", path.display()))
}

pub fn read_bytes(path: &Path, max_bytes: u64) -> Result<Vec<u8>> {
    let read = || -> Result<Vec<u8>> {
        let file = File::open(path)?;
        let mut bytes = Vec::new();
        // A pipe has no size until it is read.
        let fits = file.metadata()?.len() <= max_bytes
            && file.take(max_bytes + 1).read_to_end(&mut bytes)? as u64 <= max_bytes;
        ensure!(fits, "it is larger than the limit of {} MiB", max_bytes >> 20);
        Ok(bytes)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Any file as text to show, without its byte-order mark.
pub fn lossy_text(bytes: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes))
}

/// A file's text as a Unix editor would have saved it.
pub fn normalise(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace(if text.contains('\n') { "\r\n" } else { "\r" }, "\n")
}

/// Normalises a script or a patch only if its first line ends in CRLF. Otherwise a CRLF in it is part of its content.
pub fn normalise_if_from_windows(text: &str) -> String {
    let is_from_windows = text.split('\n').next().is_some_and(|line| line.ends_with('\r'));
    if is_from_windows { normalise(text) } else { text.trim_start_matches('\u{feff}').to_owned() }
}

pub fn persist(file: NamedTempFile, path: &Path) -> io::Result<()> {
    file.as_file().sync_data()?;
    file.persist(path)?;
    sync_parent(path)
}

/// Syncs the folder, so that a newly created name survives a power cut.
pub fn sync_parent(path: &Path) -> io::Result<()> {
    File::open(parent(path))?.sync_all()
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A reader sees the old file or the new one, never a part.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    write_through(path, bytes, temporary_file)
}

/// The same, for a file that only its owner may read.
pub fn write_privately(path: &Path, bytes: &[u8]) -> Result<()> {
    write_through(path, bytes, temporary::private_file)
}

fn write_through(path: &Path, bytes: &[u8], create: fn(&Path) -> io::Result<NamedTempFile>) -> Result<()> {
    let write = || -> io::Result<()> {
        fs::create_dir_all(parent(path))?;
        let mut file = create(parent(path))?;
        file.write_all(bytes)?;
        persist(file, path)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Fills a folder under another name and then renames it, so that `target` is complete if it exists.
pub fn make_folder_atomically(target: &Path, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let partial = target.with_added_extension("partial");
    let make = || {
        remove(&partial)?;
        fs::create_dir_all(&partial)?;
        fill(&partial)?;
        anyhow::Ok(fs::rename(&partial, target)?)
    };
    make().with_context(|| format!("cannot make {}", target.display()))
}

/// For a folder that we have just made, perhaps inside the user's repository. Git would list its files as uncommitted work,
/// and so a drive would copy and commit them.
pub fn hide_from_git(folder: &Path) -> Result<()> {
    write_atomically(&folder.join(".gitignore"), b"# Written by looparena. Delete this file to commit the folder.\n*\n")
}

/// True only if the path is known not to exist, and so not if it cannot be looked at.
pub fn is_gone(path: &Path) -> bool {
    path.try_exists().is_ok_and(|exists| !exists)
}

/// Whether the path is an existing folder, or ends in a slash.
pub fn names_a_folder(path: &Path) -> bool {
    path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/")
}

/// Makes a folder and those above it that are missing, with mode 755 whatever the umask is.
pub fn create_folders(path: &Path) -> io::Result<()> {
    let missing: Vec<_> =
        path.ancestors().take_while(|folder| !folder.as_os_str().is_empty() && !folder.is_dir()).collect();
    missing.into_iter().rev().try_for_each(|folder| {
        fs::create_dir(folder)?;
        fs::set_permissions(folder, Permissions::from_mode(folder_mode(fs::metadata(folder)?.permissions().mode())))
    })
}

/// The mode for a new folder: 755, with any inherited set-group-id bit, on which a shared disk's quotas may depend.
pub fn folder_mode(made_with: u32) -> u32 {
    made_with & 0o2000 | 0o755
}

/// Makes the folder if it is missing, and closes it to other users. It keeps any set-group-id bit.
pub fn make_private_folder(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    fs::set_permissions(folder, Permissions::from_mode(fs::metadata(folder)?.permissions().mode() & 0o2000 | 0o700))
}

pub fn open_to_owner(folder: &Path) -> io::Result<()> {
    let mode = fs::metadata(folder)?.permissions().mode();
    fs::set_permissions(folder, Permissions::from_mode(mode | 0o700))
}

/// Closes a file that was written, so that it can be run at once. A process that another thread is starting holds our
/// descriptors for a moment, and until it lets go, running the file fails with "Text file busy".
pub fn close_program(file: File, reopen: impl FnOnce() -> io::Result<File>) {
    // The lock is shared with each copy of the descriptor. Without locks there is no way to wait.
    if file.try_lock().is_ok() {
        drop(file);
        reopen().and_then(|again| again.lock_shared()).ok();
    }
}

/// Removes a file, a link or a whole tree, of any depth and whatever its modes. A missing path is fine.
pub fn remove(path: &Path) -> io::Result<()> {
    let unless_gone = |removed: io::Result<()>| match removed {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed,
    };
    if !path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
        return unless_gone(fs::remove_file(path));
    }
    walk(
        path,
        |folder, name| Handle::open(folder, name, OpenFor::ChangeFolder)?.map(Handle::into_descriptor).transpose(),
        &mut |visit| {
            let flags = if visit.is_folder { AtFlags::REMOVEDIR } else { AtFlags::empty() };
            unless_gone(rustix::fs::unlinkat(visit.folder, visit.name, flags).map_err(Into::into))
        },
    )?;
    unless_gone(fs::remove_dir(path))
}

/// Fails if the disk is nearly full. Tests then fail for unrelated reasons, and that must not become a score.
pub fn ensure_room(folder: &Path) -> Result<()> {
    const NEEDED_BYTES: u64 = 16 << 20;
    let disk = rustix::fs::statvfs(folder)?;
    let has_room = disk.f_blocks == 0 || disk.f_bavail.saturating_mul(disk.f_frsize) >= NEEDED_BYTES;
    ensure!(has_room, "the disk that holds {} is full; free some space", folder.display());
    Ok(())
}

/// This machine's name, for files in a folder that several machines share.
pub fn host_name() -> String {
    // Read once, since a laptop's changes with its network.
    static NAME: LazyLock<String> = LazyLock::new(|| rustix::system::uname().nodename().to_string_lossy().into_owned());
    NAME.clone()
}

/// Waits for the file's exclusive lock. Dropping the file releases it.
pub async fn lock(path: PathBuf) -> Result<File> {
    blocking(move || {
        let file = File::options().create(true).append(true).open(&path);
        file.and_then(|file| file.lock().map(|()| file)).with_context(|| format!("cannot lock {}", path.display()))
    })
    .await
}

/// Runs blocking work on a thread of its own, so that it does not hold up other runs.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}
