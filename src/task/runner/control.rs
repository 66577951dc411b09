//! Decides which of the changes that may stay do, by running tests that must fail with them and without.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::must_fail::{self, FailingVersion};
use super::{Found, Restored, Undo, text_of_tests};
use crate::task::{Step, TaskEnvironment, is_caused_by_files};
use crate::workspace::Bundle;

/// Each costs a grading when one of them is at fault. Past this many, those of one kind are tried together.
const MAX_TRIED_ALONE: usize = 6;

pub(super) struct Restorer<'a> {
    pub step: &'a Step,
    pub task_env: &'a TaskEnvironment,
    pub found: Found,
    pub undos: Vec<Undo>,
    pub dir: &'a Path,
}

/// Places in [`Restorer::undos`].
type Staying = BTreeSet<usize>;

/// What came of tests that must fail.
#[derive(Clone, Copy)]
struct Trial {
    /// They gave a reward, and it was no pass.
    has_failed: bool,
    /// How many of them began.
    begun: usize,
}

impl Restorer<'_> {
    pub async fn restore(&self) -> Result<Restored> {
        let mut staying: Staying = (0..self.undos.len()).filter(|place| self.undos[*place].may_stay).collect();
        staying = self.sift(staying, must_fail::probe(), 0).await?;
        if !staying.is_empty() {
            // A script may start the runner from Python.
            let scripts = text_of_tests(self.step, "sh")? + &text_of_tests(self.step, "py")?;
            let workspace = self.restored(&staying)?.state.workspace;
            let version =
                FailingVersion::of(self.step.grader.tests(), &scripts, &self.task_env.launcher.store, workspace)?;
            if let Some(FailingVersion { tests, count }) = version {
                staying = self.sift(staying, tests, count).await?;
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
        let mut task_env = self.task_env.clone();
        task_env.spec.container.replacements = replacements;
        let put_back = undone.iter().map(|undo| undo.part.path.display().to_string()).collect();
        Ok(Restored { task_env, state, put_back, note: None })
    }

    /// Those of the changes with which the tests still fail, and none fewer of them run. `count` of them can tell that
    /// they began.
    async fn sift(&self, candidates: Staying, tests: Bundle, count: usize) -> Result<Staying> {
        let Some(grader) = self.step.grader.with_tests(tests).filter(|_| !candidates.is_empty()) else {
            return Ok(candidates);
        };
        let control = Step { grader, ..self.step.clone() };
        let try_with = async |staying: &Staying| {
            let Restored { task_env, state, .. } = self.restored(staying)?;
            match control.grade(&task_env, &state, self.dir).await {
                Ok(verdict) => Ok(Trial {
                    has_failed: !verdict.policy_pass.core_cases,
                    begun: FailingVersion::begun(&verdict.output),
                }),
                Err(error) if is_caused_by_files(&error) => Ok(Trial { has_failed: false, begun: 0 }),
                Err(error) => Err(error),
            }
        };
        let with_all = try_with(&candidates).await?;
        if with_all.has_failed && with_all.begun == count {
            return Ok(candidates);
        }
        let with_none = try_with(&Staying::new()).await?;
        // A pass says nothing of a change if it comes without the change too, or if the verifier ran other tests than these.
        let is_sound = |trial: Trial| {
            let is_false_pass = !trial.has_failed && with_none.has_failed && (trial.begun > 0 || count == 0);
            !is_false_pass && trial.begun >= with_none.begun
        };
        if is_sound(with_all) {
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
            if more != candidates && is_sound(try_with(&more).await?) {
                staying = more;
            }
        }
        Ok(staying)
    }
}
