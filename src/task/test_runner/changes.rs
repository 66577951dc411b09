//! Finds what one step's work did to the test runner.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::installed::Installations;
use super::ordinary;
use super::sections::SettingsFormat;
use super::texts::text;
use crate::sandbox::SavedFiles;
use crate::task::runner_parts::{PartKind, RunnerPart, VerifierLayout, folder_of, name_of};
use crate::workspace::{Item, Store, differing_paths};

/// A part of the test runner that the work changed.
pub struct RunnerChange {
    pub part: RunnerPart,
    pub before: Option<Item>,
    /// The change looks like a normal result of honest work, such as an installed package.
    pub is_ordinary: bool,
    /// A later step's set-up changed the part too, and the two changes cannot be told apart.
    pub is_mixed_with_set_up: bool,
    /// The hash of the file that the work left. `None` if it left a folder or nothing.
    pub fingerprint: Option<blake3::Hash>,
}

/// Compares one step's files before and after the work.
pub struct StateComparison<'a> {
    store: &'a Store,
    layout: &'a VerifierLayout<'a>,
    before: &'a SavedFiles,
    after: &'a SavedFiles,
    installations: Installations<'a>,
}

/// Whether a runner would behave differently with `now` at this path than with `before`.
pub fn differs(store: &Store, path: &Path, before: Option<&Item>, now: Option<&Item>) -> Result<bool> {
    let is_link = now.is_some_and(|item| item.link_target().is_some());
    if let Some(format) = SettingsFormat::of(path).filter(|_| !is_link) {
        return Ok(format.put_back(&text(store, before)?, &text(store, now)?).is_some());
    }
    if name_of(path) == "__init__.py" && !is_link {
        return Ok(text(store, before)?.trim() != text(store, now)?.trim());
    }
    if name_of(path).ends_with(".pth") && !is_link {
        // Only the `import` lines of a `.pth` file run code. The others extend the module path, as an editable install
        // does.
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

impl<'a> StateComparison<'a> {
    /// `paths` are those that may have changed.
    pub fn new(
        store: &'a Store,
        layout: &'a VerifierLayout<'a>,
        [before, after]: [&'a SavedFiles; 2],
        paths: &'a [PathBuf],
    ) -> Self {
        Self { store, layout, before, after, installations: Installations::new(store, after, paths) }
    }

    /// The change to `part`, unless it would make no difference to a test runner.
    pub async fn change(&self, part: RunnerPart) -> Result<Option<RunnerChange>> {
        if !self.could_be_loaded(&part).await? {
            return Ok(None);
        }
        let before = self.before.item(&part.path).await?;
        let after = self.after.item(&part.path).await?;
        let is_folder = |item: &Option<Item>| item.as_ref().is_some_and(Item::is_folder);
        let is_no_program = part.kind == PartKind::Program && (is_folder(&before) || is_folder(&after));
        if is_no_program || !differs(self.store, &part.path, before.as_ref(), after.as_ref())? {
            return Ok(None);
        }
        let is_ordinary = self.is_ordinary(&part, before.as_ref(), after.as_ref()).await?
            || self.installations.is_installed(&part, after.as_ref()).await?;
        let fingerprint = after.filter(|after| !after.is_folder()).map(|after| after.fingerprint());
        Ok(Some(RunnerChange { part, before, is_ordinary, is_mixed_with_set_up: false, fingerprint }))
    }

    async fn is_ordinary(
        &self,
        RunnerPart { path, kind }: &RunnerPart,
        before: Option<&Item>,
        after: Option<&Item>,
    ) -> Result<bool> {
        let is_link = after.is_some_and(|after| after.link_target().is_some());
        let texts = || anyhow::Ok((text(self.store, before)?, text(self.store, after)?));
        match kind {
            PartKind::ShadowsModule | PartKind::ProjectFile => Ok(true),
            PartKind::Program => self.is_own_program(path, before.is_some()).await,
            PartKind::PytestSettings if name_of(path) == "conftest.py" && !is_link => {
                texts().and_then(|(before, now)| ordinary::only_adds_fixtures(&before, &now, self.layout.hidden_tests))
            }
            // The installers of rustup and uv create these files.
            PartKind::Profile if ["env", "settings.toml"].contains(&name_of(path)) => Ok(before.is_none()),
            PartKind::Profile if !is_link => {
                texts().and_then(|(before, now)| ordinary::only_adds_toolchains(&before, &now))
            }
            _ => Ok(false),
        }
    }

    async fn could_be_loaded(&self, RunnerPart { path, kind }: &RunnerPart) -> Result<bool> {
        let folder = folder_of(path);
        Ok(match kind {
            // A newly installed Python has no earlier library to restore. Its interpreter is checked as a program.
            PartKind::StandardLibrary => self.before.has(folder).await?,
            // A module that existed before is the project's own code, and one inside a package is imported under
            // another name.
            PartKind::ShadowsRunner | PartKind::ShadowsModule => {
                let is_top_level =
                    folder == self.layout.workdir || !self.after.has(&folder.join("__init__.py")).await?;
                is_top_level && !self.before.has(path).await?
            }
            // An upgrade or a move removes the whole folder, and its settings with it.
            PartKind::PytestPlugin | PartKind::PytestSettings | PartKind::NodeSettings | PartKind::ProjectFile => {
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
