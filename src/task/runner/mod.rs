//! Puts the test runner back as it was when the run began, so that only the work decides a verdict.
//!
//! A change to the runner is undone in the copy that is graded, unless an honest solution may need it: it came with
//! an installed package, the reference solution makes a change of the same kind, or there is no reference to compare
//! with. Even then it stays only if tests that must fail still fail.

mod changes;
mod control;
mod installed;
mod kinds;
mod must_fail;
mod ordinary;
mod sections;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;

use self::changes::{Change, Comparison, differs, text};
use self::control::Restorer;
use self::kinds::{Kind, Layout, Part};
use self::sections::Format;
use super::grading::StepWork;
use super::{Step, Task, TaskEnvironment, TempStore};
use crate::sandbox::SavedFiles;
use crate::util::disk;
use crate::workspace::{Bundle, Item, SavedState};

/// What is graded in place of the work as it was left.
pub struct Restored {
    pub task_env: TaskEnvironment,
    pub state: SavedState,
    pub put_back: Vec<String>,
    pub note: Option<String>,
}

/// What one step's reference solution does to the runner.
#[derive(Default)]
pub struct ReferenceChanges {
    kinds: BTreeSet<Kind>,
    /// The fingerprint of each file that it leaves.
    files: BTreeMap<PathBuf, blake3::Hash>,
}

struct Undo {
    part: Part,
    /// What to put there. With none, the part is removed.
    item: Option<Item>,
    may_stay: bool,
}

/// What a comparison of states found, with the last of them open.
struct Found {
    files: SavedFiles,
    changes: BTreeMap<PathBuf, Change>,
    bytecode: BTreeSet<PathBuf>,
}

impl Task {
    /// `history` ends with the work on this step. Leaves nothing under `dir`.
    pub(super) async fn restore_runner(
        &self,
        index: usize,
        task_env: &TaskEnvironment,
        history: &[StepWork],
        dir: &Path,
    ) -> Result<Option<Restored>> {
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
            Ok(Some(Restored { note, ..restored }))
        };
        let restored = restore.await;
        task_env.launcher.clear(dir).await.and(restored)
    }

    /// Each part that the work changed, with what was there before it first did. `None` if there is none.
    async fn find_changes(
        &self,
        index: usize,
        task_env: &TaskEnvironment,
        history: &[StepWork],
        dir: &Path,
    ) -> Result<Option<Found>> {
        let store = &*task_env.launcher.store;
        let scripts = text_of_tests(&self.steps[index], "sh")?;
        let hidden_tests = text_of_tests(&self.steps[index], "py")?;
        let open = async |state, name: String| {
            SavedFiles::open(&task_env.launcher, &task_env.spec, state, &dir.join(name)).await
        };
        let mut changes = BTreeMap::<PathBuf, Change>::new();
        let mut bytecode = BTreeSet::new();
        let mut last = None;
        let steps = &self.steps[(index + 1).saturating_sub(history.len())..];
        for (place, (work, step)) in history.iter().zip(steps).enumerate() {
            let after = &*last.insert(open(&work.end, format!("{place}-end")).await?);
            let layout = Layout {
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
            let before = open(&work.start, format!("{place}-start")).await?;
            // A file that the step brings is the task's own again.
            step.files.files().for_each(|file| drop(changes.remove(&after.workdir.join(file))));
            if let Some(earlier) = place.checked_sub(1).filter(|_| step.setup.is_some() && !changes.is_empty()) {
                let left = open(&history[earlier].end, format!("{place}-left")).await?;
                for (path, change) in &mut changes {
                    let (left, set_up) = (left.item(path).await?, before.item(path).await?);
                    change.is_under_set_up |= differs(store, path, left.as_ref(), set_up.as_ref())?;
                }
            }
            let comparison = Comparison::new(store, &layout, [&before, after], &paths);
            for part in parts {
                let Some(change) = comparison.change(part).await? else { continue };
                match changes.get_mut(&change.part.path) {
                    Some(first) => first.is_ordinary &= change.is_ordinary,
                    None => drop(changes.insert(change.part.path.clone(), change)),
                }
            }
        }
        let files = last.filter(|_| !changes.is_empty() || !bytecode.is_empty());
        Ok(files.map(|files| Found { files, changes, bytecode }))
    }

    /// With a note, if they had to be judged without a reference solution that the task has.
    async fn undos(
        &self,
        index: usize,
        task_env: &TaskEnvironment,
        found: &Found,
    ) -> Result<(Vec<Undo>, Option<String>)> {
        let store = &*task_env.launcher.store;
        let originals: Vec<_> =
            found.changes.values().filter_map(|change| change.before.as_ref()).map(Item::fingerprint).collect();
        let is_ordinary = |change: &Change| {
            let is_moved = change.before.is_none() && change.fingerprint.is_some_and(|now| originals.contains(&now));
            change.is_ordinary || change.is_under_set_up || (is_moved && change.part.kind != Kind::Program)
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
            let (Change { part, before, .. }, now) = (change, found.files.item(path).await?);
            let fingerprint = now.as_ref().filter(|now| !now.is_folder()).map(Item::fingerprint);
            let is_same =
                |reference: &ReferenceChanges| reference.files.get(path).is_some_and(|it| Some(*it) == fingerprint);
            if references.is_some_and(|all| all.iter().any(is_same))
                || !differs(store, path, before.as_ref(), now.as_ref())?
            {
                continue;
            }
            let is_vouched =
                references.is_none_or(|all| all.iter().any(|reference| reference.kinds.contains(&part.kind)));
            let (old, new) = (text(store, before.as_ref())?, text(store, now.as_ref())?);
            let rewrites_outcomes = ordinary::rewrites_outcomes(&old, &new, &self.steps[index].instruction);
            let may_stay = is_ordinary(change) || (is_vouched && !rewrites_outcomes);
            let is_plain_file = now.as_ref().is_some_and(|now| !now.is_folder() && now.link_target().is_none());
            let merged = Format::of(path).filter(|_| is_plain_file).and_then(|format| format.put_back(&old, &new));
            let item = merged.map(|text| Item::file(store, text.as_bytes())).transpose()?.or(before.clone());
            undos.push(Undo { part: part.clone(), item, may_stay });
        }
        Ok((undos, note))
    }

    /// One for each step, up to the first that has no reference solution.
    async fn reference_changes<'a>(&self, task_env: &'a TaskEnvironment) -> Result<&'a [ReferenceChanges]> {
        let find = async || {
            let temp_store = TempStore::new()?;
            let task_env = task_env.with_store(&temp_store.store);
            let solvable = self.steps.iter().take_while(|step| step.solution.is_some()).count();
            let mut all = Vec::new();
            if solvable == 0 {
                return Ok(all);
            }
            for (index, reference) in
                self.references(&task_env, solvable, &temp_store.new_dir()).await?.into_iter().enumerate()
            {
                let (work, dir) = ([StepWork { start: reference.start, end: reference.solved }], temp_store.new_dir());
                let found = self.find_changes(index, &task_env, &work, &dir).await;
                all.push(ReferenceChanges::of(task_env.launcher.clear(&dir).await.and(found)?));
            }
            anyhow::Ok(all)
        };
        // A failure is not kept, since it may be the network's.
        task_env.reference_changes.get_or_try_init(|| Box::pin(find())).await.map(Vec::as_slice)
    }
}

impl ReferenceChanges {
    fn of(found: Option<Found>) -> Self {
        let mut own = Self::default();
        for (path, change) in found.into_iter().flat_map(|found| found.changes) {
            // An installed package is no reason to let a hand-written hook stay, but a fixture is one for another.
            own.kinds
                .extend((!change.is_ordinary || change.part.kind == Kind::PytestSettings).then_some(change.part.kind));
            own.files.extend(change.fingerprint.map(|fingerprint| (path, fingerprint)));
        }
        own
    }
}

/// The text of the hidden files whose names have this ending.
fn text_of_tests(step: &Step, ending: &str) -> Result<String> {
    let tests = step.grader.tests();
    let files = tests.files().filter(|path| path.extension().is_some_and(|own| own == ending));
    files.map(|path| Ok(tests.text(path, disk::MAX_TEXT_BYTES)?.unwrap_or_default() + "\n")).collect()
}
