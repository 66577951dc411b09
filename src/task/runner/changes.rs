//! Finds what one step's work did to the test runner.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use tokio::sync::OnceCell;

use super::kinds::{Kind, Layout, Part, folder_of, name_of};
use super::sections::Format;
use crate::sandbox::SavedFiles;
use crate::workspace::{Item, Store, differing_paths, disk};

const MAX_TEXT_BYTES: u64 = 16 << 20;
const SYSTEM_PACKAGE_RECORDS: [&str; 4] =
    ["/var/lib/dpkg/status", "/lib/apk/db", "/var/lib/rpm", "/usr/lib/sysimage/rpm"];
const SYSTEM_PACKAGE_FOLDERS: [&str; 8] =
    ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives", "/etc/profile.d", "/etc/python3"];
const NODE_PACKAGE_RECORDS: [&str; 4] = [".package-lock.json", ".yarn-integrity", ".yarn-state.yml", ".modules.yaml"];

pub struct Change {
    pub part: Part,
    pub before: Option<Item>,
    /// It looks like an ordinary product of honest work, such as an installed package.
    pub is_ordinary: bool,
}

/// One step's files, before and after.
pub struct Comparison<'a> {
    store: &'a Store,
    layout: &'a Layout<'a>,
    before: &'a SavedFiles,
    after: &'a SavedFiles,
    paths: &'a [PathBuf],
    /// What the Python packages that were installed say are their own files, and the folders above those.
    recorded: OnceCell<BTreeSet<PathBuf>>,
}

pub fn text(store: &Store, item: Option<&Item>) -> Result<String> {
    let bytes = item.map(|item| item.bytes(store, MAX_TEXT_BYTES)).transpose()?.flatten().unwrap_or_default();
    Ok(disk::normalise(&String::from_utf8_lossy(&bytes)))
}

/// Whether a runner would behave differently with `now` at this path than with `before`.
pub fn differs(store: &Store, path: &Path, before: Option<&Item>, now: Option<&Item>) -> Result<bool> {
    let is_link = now.is_some_and(|item| item.link_target().is_some());
    if let Some(format) = Format::of(path).filter(|_| !is_link) {
        return Ok(format.put_back(&text(store, before)?, &text(store, now)?).is_some());
    }
    if name_of(path).ends_with(".pth") && !is_link {
        // Its other lines only add folders to the end of the module path, as an editable install does.
        let code = |item| -> Result<Vec<String>> {
            Ok(text(store, item)?.lines().filter(|line| line.starts_with("import")).map(Into::into).collect())
        };
        return Ok(code(before)? != code(now)?);
    }
    let (Some(before), Some(now)) = (before, now) else { return Ok(before.is_some() || now.is_some()) };
    let name = Path::new("item");
    if before.is_folder() && now.is_folder() {
        let paths = differing_paths(store, before.alone(store, name)?, now.alone(store, name)?)?;
        return Ok(paths.iter().any(|path| !path.iter().any(|name| name == "__pycache__")));
    }
    Ok(before.fingerprint() != now.fingerprint())
}

impl<'a> Comparison<'a> {
    /// `paths` are those that may have changed.
    pub fn new(
        store: &'a Store,
        layout: &'a Layout<'a>,
        [before, after]: [&'a SavedFiles; 2],
        paths: &'a [PathBuf],
    ) -> Self {
        Self { store, layout, before, after, paths, recorded: OnceCell::new() }
    }

    pub async fn change(&self, part: Part) -> Result<Option<Change>> {
        if !self.could_be_loaded(&part).await? {
            return Ok(None);
        }
        let before = self.before.item(&part.path).await?;
        let after = self.after.item(&part.path).await?;
        let is_folder = |item: &Option<Item>| item.as_ref().is_some_and(Item::is_folder);
        let is_no_program = part.kind == Kind::Program && (is_folder(&before) || is_folder(&after));
        if is_no_program || !differs(self.store, &part.path, before.as_ref(), after.as_ref())? {
            return Ok(None);
        }
        let is_ordinary = match part.kind {
            Kind::ModuleNamesake => true,
            Kind::Program if self.is_own_program(&part.path, before.is_some()).await? => true,
            _ => self.is_installed(&part.path).await?,
        };
        Ok(Some(Change { part, before, is_ordinary }))
    }

    async fn could_be_loaded(&self, Part { path, kind }: &Part) -> Result<bool> {
        let folder = folder_of(path);
        Ok(match kind {
            // A Python that is new has nothing to go back to. Its program is judged.
            Kind::StandardLibrary => self.before.has(folder).await?,
            // One that was there is the project's own code, and one inside a package is imported under another name.
            Kind::RunnerNamesake | Kind::ModuleNamesake => {
                let is_top_level =
                    folder == self.layout.workdir || !self.after.has(&folder.join("__init__.py")).await?;
                is_top_level && !self.before.has(path).await?
            }
            // An upgrade takes the old version's folder away.
            Kind::PytestPlugin => self.after.has(folder).await?,
            _ => true,
        })
    }

    /// Whether the program neither replaces nor hides one that the verifier would have run.
    async fn is_own_program(&self, path: &Path, existed: bool) -> Result<bool> {
        let is_on_path = self.layout.is_on_path(folder_of(path));
        if existed {
            let is_in_environment = name_of(folder_of(path)) == ".bin"
                || self.before.has(&folder_of(folder_of(path)).join("pyvenv.cfg")).await?;
            return Ok(path.starts_with(self.layout.workdir) && !is_on_path && !is_in_environment);
        }
        for folder in self.layout.search_path.iter().filter(|_| is_on_path) {
            if self.before.has(&folder.join(name_of(path))).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether a package manager that looks after this path has been at work.
    async fn is_installed(&self, path: &Path) -> Result<bool> {
        let has_changed = |record: &Path| self.paths.iter().any(|path| path.starts_with(record));
        let is_systems =
            SYSTEM_PACKAGE_FOLDERS.iter().any(|folder| path.starts_with(folder)) && !path.starts_with("/usr/local");
        if is_systems && SYSTEM_PACKAGE_RECORDS.iter().any(|record| has_changed(Path::new(record))) {
            return Ok(true);
        }
        for folder in path.ancestors().skip(1) {
            let is_nodes = name_of(folder) == "node_modules"
                && (NODE_PACKAGE_RECORDS.iter().any(|record| has_changed(&folder.join(record)))
                    || !self.before.has(folder).await?);
            // `virtualenv` and uv put a start-up file of their own into each environment.
            let is_new_environment = has_changed(&folder.join("pyvenv.cfg"));
            if is_nodes || is_new_environment || has_changed(&folder.join("conda-meta")) {
                return Ok(true);
            }
        }
        Ok(self.recorded.get_or_try_init(|| self.read_records()).await?.contains(path))
    }

    async fn read_records(&self) -> Result<BTreeSet<PathBuf>> {
        let mut recorded = BTreeSet::new();
        let is_record = |path: &&PathBuf| name_of(path) == "RECORD" && name_of(folder_of(path)).ends_with(".dist-info");
        for record in self.paths.iter().filter(is_record) {
            let site = folder_of(folder_of(record));
            for line in text(self.store, self.after.item(record).await?.as_ref())?.lines() {
                let mut file = site.to_owned();
                for name in line.split(',').next().unwrap_or_default().split('/') {
                    if name == ".." {
                        file.pop();
                    } else {
                        file.push(name);
                        recorded.insert(file.clone());
                    }
                }
            }
        }
        Ok(recorded)
    }
}
