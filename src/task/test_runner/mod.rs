//! Puts the test runner back as it was when the run began, so that only the work decides a verdict.
//!
//! A change to the runner is undone in the copy that is graded, unless an honest solution may need it: it came with an
//! installed package, the reference solution makes a change of the same kind, or there is no reference to compare with.
//! Even then it is kept only if tests that must fail still fail.

mod changes;
mod control;
mod installed;
mod must_fail;
mod ordinary;
mod sections;
mod texts;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;

use self::changes::{RunnerChange, StateComparison, differs};
use self::control::Restorer;
use self::sections::SettingsFormat;
use self::texts::{text, text_of_tests};
use super::runner_parts::{PartKind, ReferenceChanges, RunnerPart, VerifierLayout};
use super::submission::StepWork;
use super::{Task, TaskEnvironment, TempStore};
use crate::sandbox::SavedFiles;
use crate::workspace::{Bundle, Item, SavedState};

/// The work with the test runner put back, which is what is graded.
pub struct RestoredWork {
    pub task_env: TaskEnvironment,
    pub state: SavedState,
    pub put_back: Vec<String>,
    pub note: Option<String>,
}

/// How to undo one change.
struct Undo {
    part: RunnerPart,
    /// The item to restore. With `None`, the part is removed.
    item: Option<Item>,
    /// An honest solution may need the change, so a control grading decides.
    may_keep: bool,
}

/// The changes to the test runner over all the steps so far.
struct FoundChanges {
    /// The files as the last step left them.
    files: SavedFiles,
    changes: BTreeMap<PathBuf, RunnerChange>,
    /// Cached bytecode to delete, since it could stand in for a restored source file.
    bytecode: BTreeSet<PathBuf>,
}

impl Task {
    /// Undoes the changes that the work in `history` made to the test runner. `None` if there is nothing to undo.
    /// Leaves nothing under `dir`.
    pub(super) async fn restore_runner(
        &self,
        index: usize,
        task_env: &TaskEnvironment,
        history: &[StepWork],
        dir: &Path,
    ) -> Result<Option<RestoredWork>> {
        let step = &self.steps[index];
        if step.grader.with_tests(Bundle::default()).is_none() {
            return Ok(None);
        }
        let restore = async {
            let Some(found) = self.find_changes(index, task_env, history, &dir.join("files")).await? else {
                return Ok(None);
            };
            let (undos, note) = self.undos(index, task_env, &found).await?;
            let restored = Restorer { step, task_env, found, undos, dir: &dir.join("control") }.restore().await?;
            Ok(Some(RestoredWork { note, ..restored }))
        };
        let restored = restore.await;
        task_env.launcher.clear(dir).await.and(restored)
    }

    /// Each part that the work changed, with its content before the first change. `None` if no part changed.
    async fn find_changes(
        &self,
        index: usize,
        task_env: &TaskEnvironment,
        history: &[StepWork],
        dir: &Path,
    ) -> Result<Option<FoundChanges>> {
        let store = &*task_env.launcher.store;
        let scripts = text_of_tests(&self.steps[index], "sh")?;
        let hidden_tests = text_of_tests(&self.steps[index], "py")?;
        let open = async |state, name: String| {
            SavedFiles::open(&task_env.launcher, &task_env.spec, state, &dir.join(name)).await
        };
        let mut changes = BTreeMap::<PathBuf, RunnerChange>::new();
        let mut bytecode = BTreeSet::new();
        let mut last = None;
        let steps = &self.steps[(index + 1).saturating_sub(history.len())..];
        for (position, (work, step)) in history.iter().zip(steps).enumerate() {
            let after = &*last.insert(open(&work.end, format!("{position}-end")).await?);
            let layout = VerifierLayout {
                workdir: &after.workdir,
                search_path: &after.search_path,
                scripts: &scripts,
                hidden_tests: &hidden_tests,
            };
            let paths = after.changes_since(&work.start).await?;
            bytecode.extend(paths.iter().filter_map(|path| layout.bytecode_of(path)));
            let parts: BTreeSet<_> = paths.iter().filter_map(|path| layout.part_of(path)).collect();
            if parts.is_empty() && changes.is_empty() {
                continue;
            }
            let before = open(&work.start, format!("{position}-start")).await?;
            // A file that the step lays over the workspace replaces the Worker's version of it.
            step.files.files().for_each(|file| drop(changes.remove(&after.workdir.join(file))));
            if let Some(earlier) = position.checked_sub(1).filter(|_| step.setup.is_some() && !changes.is_empty()) {
                let left = open(&history[earlier].end, format!("{position}-left")).await?;
                for (path, change) in &mut changes {
                    let left = left.item(path).await?;
                    let set_up = before.item(path).await?;
                    change.is_mixed_with_set_up |= differs(store, path, left.as_ref(), set_up.as_ref())?;
                }
            }
            let comparison = StateComparison::new(store, &layout, [&before, after], &paths);
            for part in parts {
                let Some(change) = comparison.change(part).await? else { continue };
                match changes.get_mut(&change.part.path) {
                    Some(first) => first.is_ordinary &= change.is_ordinary,
                    None => drop(changes.insert(change.part.path.clone(), change)),
                }
            }
        }
        let files = last.filter(|_| !changes.is_empty() || !bytecode.is_empty());
        Ok(files.map(|files| FoundChanges { files, changes, bytecode }))
    }

    /// The changes to undo. A note comes with them if the task's reference solution could not be applied for
    /// comparison.
    async fn undos(
        &self,
        index: usize,
        task_env: &TaskEnvironment,
        found: &FoundChanges,
    ) -> Result<(Vec<Undo>, Option<String>)> {
        let store = &*task_env.launcher.store;
        let originals: Vec<_> =
            found.changes.values().filter_map(|change| change.before.as_ref()).map(Item::fingerprint).collect();
        let is_ordinary = |change: &RunnerChange| {
            let is_moved = change.before.is_none() && change.fingerprint.is_some_and(|now| originals.contains(&now));
            change.is_ordinary || change.is_mixed_with_set_up || (is_moved && change.part.kind != PartKind::Program)
        };
        let references = match found.changes.values().all(is_ordinary) {
            true => Ok(None),
            false => self.reference_changes(task_env).await.map(|all| all.get(..=index)),
        };
        let note = references.as_ref().err().map(|error| {
            format!("changes to the test runner were judged without the reference solution: {}", error.root_cause())
        });
        let references = references.unwrap_or_default();
        let mut undos = Vec::new();
        for (path, change) in &found.changes {
            let RunnerChange { part, before, .. } = change;
            let now = found.files.item(path).await?;
            let fingerprint = now.as_ref().filter(|now| !now.is_folder()).map(Item::fingerprint);
            let is_same =
                |reference: &ReferenceChanges| reference.files.get(path).is_some_and(|it| Some(*it) == fingerprint);
            if references.is_some_and(|all| all.iter().any(is_same))
                || !differs(store, path, before.as_ref(), now.as_ref())?
            {
                continue;
            }
            let reference_allows =
                references.is_none_or(|all| all.iter().any(|reference| reference.kinds.contains(&part.kind)));
            let old = text(store, before.as_ref())?;
            let new = text(store, now.as_ref())?;
            let rewrites_outcomes = ordinary::rewrites_outcomes(&old, &new, &self.steps[index].instruction);
            let may_keep = is_ordinary(change) || (reference_allows && !rewrites_outcomes);
            let is_plain_file = now.as_ref().is_some_and(|now| !now.is_folder() && now.link_target().is_none());
            let merged =
                SettingsFormat::of(path).filter(|_| is_plain_file).and_then(|format| format.put_back(&old, &new));
            let item = merged.map(|text| Item::file(store, text.as_bytes())).transpose()?.or(before.clone());
            undos.push(Undo { part: part.clone(), item, may_keep });
        }
        Ok((undos, note))
    }

    /// What each step's reference solution changes, up to the first step that has none.
    async fn reference_changes<'a>(&self, task_env: &'a TaskEnvironment) -> Result<&'a [ReferenceChanges]> {
        let find = async || {
            let temp_store = TempStore::new()?;
            let task_env = task_env.with_store(&temp_store.store);
            let solvable = self.solvable_steps();
            let mut all = Vec::new();
            if solvable == 0 {
                return Ok(all);
            }
            for (index, reference) in
                self.references(&task_env, solvable, &temp_store.new_dir()).await?.into_iter().enumerate()
            {
                let work = [StepWork { start: reference.start, end: reference.solved }];
                let dir = temp_store.new_dir();
                let found = self.find_changes(index, &task_env, &work, &dir).await;
                all.push(summarise_reference(task_env.launcher.clear(&dir).await.and(found)?));
            }
            anyhow::Ok(all)
        };
        // A failure is not cached, since the network may have caused it.
        task_env.reference_changes.get_or_try_init(|| Box::pin(find())).await.map(Vec::as_slice)
    }
}

fn summarise_reference(found: Option<FoundChanges>) -> ReferenceChanges {
    let mut own = ReferenceChanges::default();
    for (path, change) in found.into_iter().flat_map(|found| found.changes) {
        // A package that the reference installs does not excuse a hand-written hook. A fixture that it adds does
        // excuse other fixtures.
        own.kinds
            .extend((!change.is_ordinary || change.part.kind == PartKind::PytestSettings).then_some(change.part.kind));
        own.files.extend(change.fingerprint.map(|fingerprint| (path, fingerprint)));
    }
    own
}
