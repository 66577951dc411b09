//! What the user has confirmed. It is kept in their own state folder, which no clone or panel can write to.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::util::disk;
use crate::util::git::Git;

/// The hash of something that a file asks for, and that the user must confirm.
#[derive(Clone, Copy)]
pub struct Approval(blake3::Hash);

impl Approval {
    /// The variable that passes approvals to a Slurm job, whose machine may not have the user's home folder.
    pub const VARIABLE: &str = "LOOPARENA_TRUSTED";

    pub fn of(parts: impl IntoIterator<Item = String>) -> Self {
        Self(blake3::hash(serde_json::Value::from_iter(parts).to_string().as_bytes()))
    }

    pub fn of_file(path: &Path, parts: impl IntoIterator<Item = String>) -> Self {
        let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        Self::of([real.display().to_string()].into_iter().chain(parts))
    }

    fn record(self) -> Option<PathBuf> {
        Some(state_folder()?.join(".trusted").join(self.to_string()))
    }

    pub fn is_given(self) -> bool {
        let passed_on = std::env::var(Self::VARIABLE).unwrap_or_default();
        passed_on.split(',').any(|hash| hash == self.to_string()) || self.record().is_some_and(|file| file.exists())
    }

    pub fn give(self) -> Result<()> {
        let file = self.record().context("there is no home folder; set XDG_STATE_HOME")?;
        if file.exists() { Ok(()) } else { disk::write_atomically(&file, b"") }
    }
}

impl std::fmt::Display for Approval {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

/// looparena's folder under `XDG_STATE_HOME`.
pub fn state_folder() -> Option<PathBuf> {
    let state = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(state.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?.join("looparena"))
}

/// Where a file of settings comes from, from the most to the least trusted.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Provenance {
    /// Git tracks the files beside it and not this one, so no clone brought it.
    Own,
    /// The user may have written it, or unpacked it.
    Unknown,
    /// Git tracks it, or another account owns it.
    Shared,
}

impl Provenance {
    pub fn of(file: &Path) -> Self {
        if file.metadata().is_ok_and(|found| found.uid() != rustix::process::geteuid().as_raw()) {
            return Self::Shared;
        }
        let target = file.is_symlink().then(|| file.canonicalize().ok()).flatten();
        let is_target_shared = target.is_some_and(|target| Self::by_git(&target) == Some(Self::Shared));
        if is_target_shared { Self::Shared } else { Self::by_git(file).unwrap_or(Self::Unknown) }
    }

    fn by_git(file: &Path) -> Option<Self> {
        let file = std::path::absolute(file).ok()?;
        let tracked = Git::at(file.parent()?).paths(&["ls-files", "-z"]).ok().filter(|paths| !paths.is_empty())?;
        let name = file.file_name()?;
        let is_tracked = tracked.iter().any(|path| path.as_os_str().eq_ignore_ascii_case(name));
        Some(if is_tracked { Self::Shared } else { Self::Own })
    }
}
