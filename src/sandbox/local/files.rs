//! File access that cannot leave a folder, by `..` or by a link.

use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use cap_std::fs::{Dir, File, MetadataExt, OpenOptions, OpenOptionsExt, Permissions, PermissionsExt};
use rustix::fs::OFlags;
use rustix::io::Errno;

use crate::sandbox::{FileError, Listed};
use crate::util::disk::{blocking, folder_mode};

/// Errors that are the machine's fault, and not that of the model's request.
const MACHINE_ERRORS: [Errno; 6] = [Errno::NOSPC, Errno::DQUOT, Errno::IO, Errno::ROFS, Errno::MFILE, Errno::NFILE];

pub async fn within<T: Send + 'static>(
    root: PathBuf,
    path: &Path,
    work: impl FnOnce(&Dir, &Path) -> io::Result<T> + Send + 'static,
) -> Result<T, FileError> {
    let path = Path::new(".").join(path);
    let done = blocking(move || {
        // A command can remove or close the folder itself, but only a broken sandbox lacks the one above.
        let is_gone = root.parent().is_none_or(|above| above.try_exists().is_ok_and(|exists| !exists));
        anyhow::ensure!(!is_gone, "{} is gone", root.display());
        if root.is_symlink() {
            return Ok(Err(ErrorKind::PermissionDenied.into()));
        }
        Ok(Dir::open_ambient_dir(root, cap_std::ambient_authority()).and_then(|dir| work(&dir, &path)))
    });
    done.await?.map_err(|error| match Errno::from_io_error(&error) {
        Some(code) if MACHINE_ERRORS.contains(&code) => FileError::Sandbox(error.into()),
        None if error.kind() == ErrorKind::PermissionDenied => FileError::outside(),
        _ => FileError::Request(error.to_string()),
    })
}

/// Opens without blocking, since opening a FIFO would wait for ever for its other end.
fn open_regular(dir: &Dir, path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    let file = dir.open_with(path, options.custom_flags(OFlags::NONBLOCK.bits() as i32))?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other(FileError::not_a_file())) }
}

pub fn read(dir: &Dir, path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
    let file = open_regular(dir, path, OpenOptions::new().read(true))?;
    if file.metadata()?.len() > max_bytes {
        return Err(io::Error::other(FileError::too_large(max_bytes)));
    }
    let mut bytes = Vec::new();
    file.take(max_bytes).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// New files and folders get the modes that a command would give them, whatever the user's umask is.
pub fn write(dir: &Dir, path: &Path, bytes: &[u8]) -> io::Result<()> {
    let is_missing = |path: &&Path| dir.metadata(path).is_err_and(|error| error.kind() == ErrorKind::NotFound);
    let folders = path.ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty());
    let missing: Vec<_> = folders.take_while(is_missing).collect();
    for folder in missing.into_iter().rev() {
        match dir.create_dir(folder) {
            // A link that leads nowhere "exists"; opening the file says better what is wrong.
            Err(error) if error.kind() == ErrorKind::AlreadyExists => continue,
            created => created?,
        }
        dir.set_permissions(folder, Permissions::from_mode(folder_mode(dir.metadata(folder)?.mode())))?;
    }
    let is_new = is_missing(&path);
    let mut file = open_regular(dir, path, OpenOptions::new().write(true).create(true).truncate(true))?;
    if is_new {
        file.set_permissions(Permissions::from_mode(0o644))?;
    }
    file.write_all(bytes)
}

pub fn list(dir: &Dir, path: &Path) -> io::Result<Vec<Listed>> {
    let folder = dir.open_dir(path)?;
    let describe = |entry: io::Result<cap_std::fs::DirEntry>| {
        let name = entry?.file_name();
        let metadata = folder.symlink_metadata(&name)?;
        let target = metadata.is_symlink().then(|| folder.read_link_contents(&name)).transpose()?;
        Ok(Listed {
            name: name.to_string_lossy().into_owned(),
            mode: metadata.mode(),
            size: metadata.len(),
            link_target: target.map(|target| target.display().to_string()),
        })
    };
    folder.entries()?.map(describe).collect()
}
