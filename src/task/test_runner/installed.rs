//! Tells files that a package manager installed from files that were edited by hand.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use base64::Engine;
use sha2::{Digest, Sha256};
use tokio::sync::OnceCell;

use super::texts::{MAX_TEXT_BYTES, text};
use crate::sandbox::SavedFiles;
use crate::task::runner_parts::{PartKind, RunnerPart, folder_of, name_of};
use crate::workspace::{Item, Store};

const DEBIAN_RECORDS: &str = "/var/lib/dpkg/info";
/// The databases of apk and rpm. We can see that they changed, but not for which package.
const OTHER_SYSTEM_RECORDS: [&str; 3] = ["/lib/apk/db", "/var/lib/rpm", "/usr/lib/sysimage/rpm"];

pub struct Installations<'a> {
    store: &'a Store,
    after: &'a SavedFiles,
    /// Every changed path, sorted.
    paths: &'a [PathBuf],
    /// Each file of the Python packages that were installed, with its hash as their `RECORD` gives it.
    python_files: OnceCell<BTreeMap<PathBuf, String>>,
    /// Each file and folder of the Debian packages that were installed.
    debian_files: OnceCell<BTreeSet<PathBuf>>,
}

impl<'a> Installations<'a> {
    pub fn new(store: &'a Store, after: &'a SavedFiles, paths: &'a [PathBuf]) -> Self {
        Self { store, after, paths, python_files: OnceCell::new(), debian_files: OnceCell::new() }
    }

    fn changes_in(&self, top: &Path) -> impl Iterator<Item = &'a PathBuf> {
        let first = self.paths.partition_point(|path| path.as_path() < top);
        self.paths[first..].iter().take_while(move |path| path.starts_with(top))
    }

    fn has_changed(&self, top: &Path) -> bool {
        self.changes_in(top).next().is_some()
    }

    /// Whether a package manager installed `now`, which is the item at the part's path.
    pub async fn is_installed(&self, RunnerPart { path, kind }: &RunnerPart, now: Option<&Item>) -> Result<bool> {
        let has_beside = |record: &str| path.ancestors().skip(1).any(|folder| self.has_changed(&folder.join(record)));
        let is_link = now.is_some_and(|item| item.link_target().is_some());
        let has_installers_mark = match kind {
            // Installing another version changes the package's `package.json`.
            PartKind::NodePackage => self.changes_in(path).any(|path| name_of(path) == "package.json"),
            PartKind::Program if name_of(folder_of(path)) == ".bin" => is_link,
            // A new virtual environment brings an interpreter, and with some tools a start-up file.
            PartKind::Program | PartKind::PythonStartup => has_beside("pyvenv.cfg"),
            _ => false,
        };
        let is_system_path = path.starts_with("/usr") && !path.starts_with("/usr/local");
        let is_from_apk_or_rpm =
            is_system_path && OTHER_SYSTEM_RECORDS.iter().any(|record| self.has_changed(Path::new(record)));
        Ok(has_installers_mark
            || is_from_apk_or_rpm
            || has_beside("conda-meta")
            || self.matches_python_records(path, now).await?
            || self.is_from_dpkg(path).await?)
    }

    async fn is_from_dpkg(&self, path: &Path) -> Result<bool> {
        let read = async || {
            let mut files = BTreeSet::new();
            for list in self.changes_in(Path::new(DEBIAN_RECORDS)).filter(|path| name_of(path).ends_with(".list")) {
                files.extend(text(self.store, self.after.item(list).await?.as_ref())?.lines().map(PathBuf::from));
            }
            anyhow::Ok(files)
        };
        let files = self.debian_files.get_or_try_init(read).await?;
        // `/bin` is often a link to `/usr/bin`, and a package may name either.
        let unmerged = Path::new("/").join(path.strip_prefix("/usr").unwrap_or(path));
        Ok(files.contains(path) || files.contains(&unmerged))
    }

    /// Whether each changed file of the part is one that a new `RECORD` lists, with the hash that it gives.
    async fn matches_python_records(&self, top: &Path, now: Option<&Item>) -> Result<bool> {
        let recorded = self.python_files.get_or_try_init(|| self.read_python_records()).await?;
        let is_listed = recorded.range(top.to_owned()..).next().is_some_and(|(path, _)| path.starts_with(top));
        let Some(now) = now.filter(|_| is_listed) else { return Ok(false) };
        let snapshot = now.alone(self.store, Path::new(name_of(top)))?;
        for path in self.changes_in(top).filter(|path| !path.iter().any(|name| name == "__pycache__")) {
            let file = Item::at(self.store, snapshot, path.strip_prefix(folder_of(top))?)?;
            let Some(bytes) = file.map(|file| file.bytes(self.store, MAX_TEXT_BYTES)).transpose()?.flatten() else {
                continue;
            };
            let hash = base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(Sha256::digest(bytes));
            let is_same = |given: &String| given.strip_prefix("sha256=").is_none_or(|given| given == hash);
            if !recorded.get(path).is_some_and(is_same) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn read_python_records(&self) -> Result<BTreeMap<PathBuf, String>> {
        let mut recorded = BTreeMap::new();
        let is_record = |path: &&PathBuf| name_of(path) == "RECORD" && name_of(folder_of(path)).ends_with(".dist-info");
        for record in self.paths.iter().filter(is_record) {
            for line in text(self.store, self.after.item(record).await?.as_ref())?.lines() {
                let mut fields = line.split(',');
                let mut file = folder_of(folder_of(record)).to_owned();
                for name in fields.next().unwrap_or_default().split('/') {
                    if name == ".." {
                        file.pop();
                    } else {
                        file.push(name);
                    }
                }
                recorded.insert(file, fields.next().unwrap_or_default().to_owned());
            }
        }
        Ok(recorded)
    }
}
