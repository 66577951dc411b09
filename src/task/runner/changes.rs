//! Finds what one step's work did to the test runner.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::installed::Installations;
use super::kinds::{Kind, Layout, Part, folder_of, name_of};
use super::ordinary;
use super::sections::Format;
use crate::sandbox::SavedFiles;
use crate::util::disk;
use crate::workspace::{Item, Store, differing_paths};

pub const MAX_TEXT_BYTES: u64 = 16 << 20;

pub struct Change {
    pub part: Part,
    pub before: Option<Item>,
    /// It looks like an ordinary product of honest work, such as an installed package.
    pub is_ordinary: bool,
    /// A later step's set-up wrote on top of it, and the two cannot be told apart.
    pub is_under_set_up: bool,
    /// What the work left there, unless it left nothing or a folder.
    pub fingerprint: Option<blake3::Hash>,
}

/// One step's files, before and after.
pub struct Comparison<'a> {
    store: &'a Store,
    layout: &'a Layout<'a>,
    before: &'a SavedFiles,
    after: &'a SavedFiles,
    installations: Installations<'a>,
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
    if name_of(path) == "__init__.py" && !is_link {
        return Ok(text(store, before)?.trim() != text(store, now)?.trim());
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
        Self { store, layout, before, after, installations: Installations::new(store, after, paths) }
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
        let is_ordinary = self.is_ordinary(&part, before.as_ref(), after.as_ref()).await?
            || self.installations.made(&part, after.as_ref()).await?;
        let fingerprint = after.filter(|after| !after.is_folder()).map(|after| after.fingerprint());
        Ok(Some(Change { part, before, is_ordinary, is_under_set_up: false, fingerprint }))
    }

    async fn is_ordinary(
        &self,
        Part { path, kind }: &Part,
        before: Option<&Item>,
        after: Option<&Item>,
    ) -> Result<bool> {
        let is_link = after.is_some_and(|after| after.link_target().is_some());
        let texts = || anyhow::Ok((text(self.store, before)?, text(self.store, after)?));
        match kind {
            Kind::ModuleNamesake | Kind::ProjectFile => Ok(true),
            Kind::Program => self.is_own_program(path, before.is_some()).await,
            Kind::PytestSettings if name_of(path) == "conftest.py" && !is_link => {
                texts().and_then(|(before, now)| ordinary::only_adds_fixtures(&before, &now, self.layout.hidden_tests))
            }
            // What the installers of rustup and uv write.
            Kind::Profile if ["env", "settings.toml"].contains(&name_of(path)) => Ok(before.is_none()),
            Kind::Profile if !is_link => {
                texts().and_then(|(before, now)| ordinary::only_adds_toolchains(&before, &now))
            }
            _ => Ok(false),
        }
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
            // An upgrade takes the old version's folder away, and so does a move.
            Kind::PytestPlugin | Kind::PytestSettings | Kind::NodeSettings | Kind::ProjectFile => {
                self.after.has(folder).await?
            }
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
}
