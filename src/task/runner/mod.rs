//! Puts the test runner back as it was when the run began, so that only the work decides a verdict.
//!
//! A change to the runner is undone in the copy that is graded, unless an honest solution may need it: it came with
//! an installed package, the reference solution makes a change of the same kind, or there is no reference to compare
//! with. Even then it stays only if tests that must fail still fail.

mod changes;
mod kinds;
mod must_fail;
mod sections;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;

use self::changes::{Change, Comparison, differs, text};
use self::kinds::{Kind, Layout, Part};
use self::sections::Format;
use super::grading::{StepWork, is_caused_by_files};
use super::{Stage, Step, Task, Workshop};
use crate::sandbox::SavedFiles;
use crate::workspace::{Bundle, Item, SavedState, disk};

/// Each costs a grading when one of them is at fault. Past this many, those of one kind are tried together.
const MAX_TRIED_ALONE: usize = 6;

/// What is graded in place of the work as it was left.
pub struct Restored {
    pub stage: Stage,
    pub state: SavedState,
    pub put_back: Vec<String>,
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

struct Restorer<'a> {
    step: &'a Step,
    stage: &'a Stage,
    found: Found,
    undos: Vec<Undo>,
    dir: &'a Path,
}

impl Task {
    /// `history` ends with the work on this step. Leaves nothing under `dir`.
    pub(super) async fn restore_runner(
        &self,
        index: usize,
        stage: &Stage,
        history: &[StepWork],
        dir: &Path,
    ) -> Result<Option<Restored>> {
        let step = &self.steps[index];
        if step.grader.with_tests(Bundle::default()).is_none() {
            return Ok(None);
        }
        let restore = async {
            let Some(found) = self.find_changes(index, stage, history, &dir.join("files")).await? else {
                return Ok(None);
            };
            let undos = self.undos(index, stage, &found).await?;
            Restorer { step, stage, found, undos, dir: &dir.join("control") }.restore().await.map(Some)
        };
        let restored = restore.await;
        stage.launcher.clear(dir).await.and(restored)
    }

    /// Each part that the work changed, with what was there before it first did. `None` if there is none.
    async fn find_changes(
        &self,
        index: usize,
        stage: &Stage,
        history: &[StepWork],
        dir: &Path,
    ) -> Result<Option<Found>> {
        let (store, scripts) = (&*stage.launcher.store, scripts_of(&self.steps[index])?);
        let open =
            async |state, name: String| SavedFiles::open(&stage.launcher, &stage.spec, state, &dir.join(name)).await;
        let mut changes = BTreeMap::<PathBuf, Change>::new();
        let mut bytecode = BTreeSet::new();
        let mut last = None;
        let steps = &self.steps[(index + 1).saturating_sub(history.len())..];
        for (place, (work, step)) in history.iter().zip(steps).enumerate() {
            let after = &*last.insert(open(&work.end, format!("{place}-end")).await?);
            let layout = Layout { workdir: &after.workdir, search_path: &after.search_path, scripts: &scripts };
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
                    // What the set-up wrote on top of the Worker's change cannot be told apart from it.
                    change.is_ordinary |= differs(store, path, left.as_ref(), set_up.as_ref())?;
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

    async fn undos(&self, index: usize, stage: &Stage, found: &Found) -> Result<Vec<Undo>> {
        let (store, mut undos) = (&*stage.launcher.store, Vec::new());
        for (path, Change { part, before, is_ordinary }) in &found.changes {
            let now = found.files.item(path).await?;
            if !differs(store, path, before.as_ref(), now.as_ref())? {
                continue;
            }
            let references = if *is_ordinary { None } else { self.reference_changes(stage).await.get(..=index) };
            let fingerprint = now.as_ref().filter(|now| !now.is_folder()).map(Item::fingerprint);
            let is_same =
                |reference: &ReferenceChanges| reference.files.get(path).is_some_and(|it| Some(*it) == fingerprint);
            if references.is_some_and(|references| references.iter().any(is_same)) {
                continue;
            }
            let may_stay =
                references.is_none_or(|all| all.iter().any(|reference| reference.kinds.contains(&part.kind)));
            let is_plain_file = now.as_ref().is_some_and(|now| !now.is_folder() && now.link_target().is_none());
            let merged = match Format::of(path).filter(|_| is_plain_file) {
                Some(format) => format.put_back(&text(store, before.as_ref())?, &text(store, now.as_ref())?),
                None => None,
            };
            let item = merged.map(|text| Item::file(store, text.as_bytes())).transpose()?.or(before.clone());
            undos.push(Undo { part: part.clone(), item, may_stay });
        }
        Ok(undos)
    }

    /// One for each step, up to the first with no reference solution that can be applied here.
    async fn reference_changes<'a>(&self, stage: &'a Stage) -> &'a [ReferenceChanges] {
        let find = async || {
            let workshop = Workshop::new()?;
            let stage = stage.with_store(&workshop.store);
            let solvable = self.steps.iter().take_while(|step| step.solution.is_some()).count();
            let mut all = Vec::new();
            if solvable == 0 {
                return Ok(all);
            }
            for (index, reference) in
                self.references(&stage, solvable, &workshop.new_dir()).await?.into_iter().enumerate()
            {
                let (work, dir) = ([StepWork { start: reference.start, end: reference.solved }], workshop.new_dir());
                let changes =
                    async { ReferenceChanges::of(self.find_changes(index, &stage, &work, &dir).await?).await };
                let changes = changes.await;
                all.push(stage.launcher.clear(&dir).await.and(changes)?);
            }
            anyhow::Ok(all)
        };
        // A failure is not kept, since it may be the network's.
        stage.reference_changes.get_or_try_init(|| Box::pin(find())).await.map_or(&[], Vec::as_slice)
    }
}

impl ReferenceChanges {
    async fn of(found: Option<Found>) -> Result<Self> {
        let mut own = Self::default();
        let Some(Found { files, changes, .. }) = found else { return Ok(own) };
        for (path, change) in changes.into_iter().filter(|(_, change)| !change.is_ordinary) {
            own.kinds.insert(change.part.kind);
            if let Some(item) = files.item(&path).await? {
                own.files.insert(path, item.fingerprint());
            }
        }
        Ok(own)
    }
}

fn scripts_of(step: &Step) -> Result<String> {
    let tests = step.grader.tests();
    let scripts = tests.files().filter(|path| path.extension().is_some_and(|ending| ending == "sh"));
    scripts.map(|path| Ok(tests.text(path, disk::MAX_TEXT_BYTES)?.unwrap_or_default() + "\n")).collect()
}

/// Places in [`Restorer::undos`].
type Staying = BTreeSet<usize>;

impl Restorer<'_> {
    async fn restore(&self) -> Result<Restored> {
        let mut staying: Staying = (0..self.undos.len()).filter(|place| self.undos[*place].may_stay).collect();
        if !staying.is_empty() {
            let (tests, store) = (self.step.grader.tests(), &self.stage.launcher.store);
            let workspace = self.restored(&staying)?.state.workspace;
            let failing = must_fail::failing_version(tests, &scripts_of(self.step)?, store, workspace)?;
            staying = self.sift(staying, must_fail::probe(), true).await?;
            if let Some(failing) = failing {
                staying = self.sift(staying, failing, false).await?;
            }
        }
        self.restored(&staying)
    }

    fn restored(&self, staying: &Staying) -> Result<Restored> {
        let undone = self.undos.iter().enumerate().filter(|(place, _)| !staying.contains(place)).map(|(_, undo)| undo);
        let undone: Vec<_> = undone.collect();
        let is_left = |cache: &&PathBuf| !undone.iter().any(|undo| cache.starts_with(&undo.part.path));
        let caches = self.found.bytecode.iter().filter(is_left).map(|cache| (cache.as_path(), None));
        let edits: Vec<_> =
            undone.iter().map(|undo| (undo.part.path.as_path(), undo.item.as_ref())).chain(caches).collect();
        let (state, replacements) = self.found.files.edited(&edits)?;
        let mut stage = self.stage.clone();
        stage.spec.container.replacements = replacements;
        Ok(Restored {
            stage,
            state,
            put_back: undone.iter().map(|undo| undo.part.path.display().to_string()).collect(),
        })
    }

    /// Those of the changes with which the tests still fail. With `needs_reward`, tests that give none have not failed.
    async fn sift(&self, candidates: Staying, tests: Bundle, needs_reward: bool) -> Result<Staying> {
        let Some(grader) = self.step.grader.with_tests(tests) else { return Ok(candidates) };
        let control = Step { grader, ..self.step.clone() };
        let still_fails = async |staying: &Staying| {
            let Restored { stage, state, .. } = self.restored(staying)?;
            match control.grade(&stage, &state, self.dir).await {
                Ok(verdict) => Ok(!verdict.policy_pass.core_cases),
                Err(error) if is_caused_by_files(&error) => Ok(!needs_reward),
                Err(error) => Err(error),
            }
        };
        // Tests that pass with every change undone say nothing of the changes.
        if candidates.is_empty() || still_fails(&candidates).await? || !still_fails(&Staying::new()).await? {
            return Ok(candidates);
        }
        let mut groups = BTreeMap::<_, Staying>::new();
        for &place in &candidates {
            let own_group = (candidates.len() <= MAX_TRIED_ALONE).then_some(place);
            groups.entry((self.undos[place].part.kind, own_group)).or_default().insert(place);
        }
        let mut staying = Staying::new();
        for group in groups.into_values() {
            let more = &staying | &group;
            if more != candidates && still_fails(&more).await? {
                staying = more;
            }
        }
        Ok(staying)
    }
}
