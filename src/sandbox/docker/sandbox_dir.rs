//! The folder on this machine that a container belongs to. It holds a lock that shows which process owns the
//! container, and the keys by which the container and its suspended images are named.
//!
//! The keys are random and are stored in the folder, so they move with it. Each start and each suspension takes a new
//! key. An old copy of the folder therefore never finds a container that holds later work than its journal.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use backon::{BackoffBuilder, ConstantBuilder};
use serde::{Deserialize, Serialize};

use crate::util::{disk, json};

pub const KEY_LENGTH: usize = 24;

#[derive(Default, Serialize, Deserialize)]
struct Keys {
    /// Of the container or image that has the sandbox's latest files.
    current: Option<String>,
    /// Every key that the sandbox has used, oldest first.
    all: Vec<String>,
}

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

    /// A folder for an auxiliary container, such as the relay, which is cleared with this one.
    pub fn new_child(&self, kind: &str) -> Self {
        Self(self.0.join(format!("{kind}-{:016x}", fastrand::u64(..))))
    }

    pub fn inherited_changes(&self) -> PathBuf {
        self.0.join("inherited-changes")
    }

    fn keys_file(&self) -> PathBuf {
        self.0.join("container-keys.json")
    }

    fn keys(&self) -> Result<Keys> {
        if !disk::is_gone(&self.keys_file()) {
            return json::read(&self.keys_file());
        }
        // Version 0.1.0 stored no key, and used a hash of the folder's path.
        let hash = blake3::hash(self.0.display().to_string().as_bytes());
        let key = self.lock().exists().then(|| hash.to_hex()[..KEY_LENGTH].to_owned());
        Ok(Keys { current: key.clone(), all: key.into_iter().collect() })
    }

    /// Stores the key of a folder from version 0.1.0, after which the folder can be moved.
    pub fn store_key(&self) -> Result<()> {
        if self.keys_file().exists() {
            return Ok(());
        }
        let _lock = self.take_lock()?;
        json::write(&self.keys_file(), &self.keys()?)
    }

    pub fn current_key(&self) -> Result<Option<String>> {
        Ok(self.keys()?.current)
    }

    /// True also if the folder cannot be read, so that another user's containers are left alone.
    pub fn has_key(&self, key: &str) -> bool {
        self.keys().map_or(true, |keys| keys.all.iter().any(|own| own == key))
    }

    /// The key is stored before anything bears it, so that `clean` never takes that container or image for an orphan.
    pub fn new_key(&self) -> Result<String> {
        let mut keys = self.keys()?;
        let key = format!("{:032x}", fastrand::u128(..))[..KEY_LENGTH].to_owned();
        keys.all.push(key.clone());
        json::write(&self.keys_file(), &keys).map(|()| key)
    }

    /// Call this once the container or image that bears the newest key has all of the sandbox's files.
    pub fn use_newest_key(&self) -> Result<()> {
        let keys = self.keys()?;
        json::write(&self.keys_file(), &Keys { current: keys.all.last().cloned(), ..keys })
    }

    /// Exists only while the container is complete, so that one which was half filled or half removed is not adopted.
    pub fn marker(&self) -> PathBuf {
        self.0.join("container-complete")
    }

    /// The marker names the machine that wrote it, because this machine's container is stale once the run has gone on
    /// elsewhere.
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

    /// Whether a process holds the lock. `None` if the folder is gone, or is on another machine.
    pub fn is_claimed(&self) -> Option<bool> {
        match File::open(self.lock()) {
            Ok(file) => Some(file.try_lock_shared().is_err()),
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(_) => Some(true),
        }
    }
}
