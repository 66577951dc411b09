//! The folder of this machine that stands for a container, and says which process owns it.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use backon::{BackoffBuilder, ConstantBuilder};

use super::labels::SUSPENDED;
use crate::util::disk;

/// It holds only a lock and small notes.
#[derive(Clone)]
pub struct SandboxDir(pub(super) PathBuf);

impl SandboxDir {
    pub fn at(dir: &Path) -> Result<Self> {
        let dir = std::path::absolute(dir)?;
        let resolved = dir.ancestors().find_map(|base| {
            Some(base.canonicalize().ok()?.iter().chain(dir.strip_prefix(base).ok()?).collect::<PathBuf>())
        });
        Ok(Self(resolved.unwrap_or(dir)))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// For a further container that serves this one, and is cleared with it.
    pub fn new_child(&self, kind: &str) -> Self {
        Self(self.0.join(format!("{kind}-{:016x}", fastrand::u64(..))))
    }

    pub fn inherited_changes(&self) -> PathBuf {
        self.0.join("inherited-changes")
    }

    pub fn key(&self) -> String {
        blake3::hash(self.0.display().to_string().as_bytes()).to_hex()[..24].to_owned()
    }

    pub fn container(&self) -> String {
        format!("looparena-{}", self.key())
    }

    pub fn suspended_image(&self) -> String {
        format!("{SUSPENDED}:{}", self.key())
    }

    /// A crash while the container is filled or removed must not leave one that looks usable.
    pub fn marker(&self) -> PathBuf {
        self.0.join("container-complete")
    }

    /// A container here is out of date once the run has gone on elsewhere, so the marker names its machine.
    pub fn is_complete(&self) -> bool {
        fs::read_to_string(self.marker()).is_ok_and(|host| host == disk::host_name())
    }

    pub fn mark_complete(&self) -> Result<()> {
        disk::write_atomically(&self.marker(), disk::host_name().as_bytes())
    }

    fn lock(&self) -> PathBuf {
        self.0.join("owner")
    }

    /// Locks the folder for this process, until the file is dropped.
    pub fn take_lock(&self) -> Result<File> {
        let context = || format!("cannot lock {}", self.lock().display());
        fs::create_dir_all(&self.0).with_context(context)?;
        let file = File::create(self.lock()).with_context(context)?;
        // `clean` holds the lock for an instant when it tests it.
        let mut pauses = ConstantBuilder::new().with_delay(Duration::from_millis(25)).with_max_times(20).build();
        while let Err(error) = file.try_lock() {
            let pause = pauses.next().filter(|_| matches!(error, TryLockError::WouldBlock));
            std::thread::sleep(pause.ok_or(error).with_context(context)?);
        }
        Ok(file)
    }

    /// `None` if the folder is gone, or is on another machine.
    pub fn is_claimed(&self) -> Option<bool> {
        match File::open(self.lock()) {
            Ok(file) => Some(file.try_lock_shared().is_err()),
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(_) => Some(true),
        }
    }
}
