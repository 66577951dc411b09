//! A commit's files, in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::task::leaks::MAX_FILE_BYTES;
use crate::workspace::Bundle;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Plain,
    Executable,
    Link,
}

#[derive(Clone, PartialEq, Eq)]
pub struct File {
    pub mode: Mode,
    pub bytes: Arc<[u8]>,
}

#[derive(Clone, Default)]
pub struct Tree {
    pub files: BTreeMap<PathBuf, File>,
    /// What the clone lacks of it, such as a submodule, and how to get that.
    pub gaps: BTreeSet<String>,
}

impl File {
    /// `None` for a link, and for what is binary or too large to be written by hand.
    pub fn text(&self) -> Option<&str> {
        let is_read = self.mode != Mode::Link && self.bytes.len() as u64 <= MAX_FILE_BYTES;
        is_read.then(|| std::str::from_utf8(&self.bytes).ok()).flatten()
    }

    pub fn add_to(&self, bundle: &mut Bundle, path: impl Into<PathBuf>) {
        match self.mode {
            Mode::Link => bundle.add_link(path, OsStr::from_bytes(&self.bytes)),
            mode => bundle.add_bytes(path, self.bytes.clone(), mode == Mode::Executable),
        }
    }
}

impl Tree {
    pub fn has(&self, path: &str) -> bool {
        self.files.contains_key(Path::new(path))
    }

    /// Empty if there is no such text.
    pub fn text(&self, path: impl AsRef<Path>) -> &str {
        self.files.get(path.as_ref()).and_then(File::text).unwrap_or_default()
    }

    /// Empty if there is no such file, or it is not TOML.
    pub fn toml(&self, path: impl AsRef<Path>) -> toml::Table {
        let bytes = self.files.get(path.as_ref()).map(|file| &*file.bytes).unwrap_or_default();
        crate::util::disk::lossy_text(bytes).parse().unwrap_or_default()
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.files.keys().map(PathBuf::as_path)
    }

    pub fn texts(&self) -> impl Iterator<Item = (&Path, &str)> {
        self.files.iter().filter_map(|(path, file)| Some((path.as_path(), file.text()?)))
    }

    pub fn bundle(&self) -> Bundle {
        self.bundle_of(|_| true)
    }

    pub fn bundle_of(&self, is_wanted: impl Fn(&Path) -> bool) -> Bundle {
        let mut bundle = Bundle::default();
        self.files.iter().filter(|(path, _)| is_wanted(path)).for_each(|(path, file)| file.add_to(&mut bundle, path));
        bundle
    }

    pub fn differences(&self, other: &Self) -> Vec<PathBuf> {
        let paths: BTreeSet<_> = self.files.keys().chain(other.files.keys()).collect();
        paths.into_iter().filter(|path| self.files.get(*path) != other.files.get(*path)).cloned().collect()
    }
}
