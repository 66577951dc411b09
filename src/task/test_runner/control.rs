//! Decides which changes to the test runner are kept, by control gradings: tests that must fail are run with the
//! changes and without them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use tracing::debug;

use super::must_fail::{self, FailingTests};
use super::texts::text_of_tests;
use super::{FoundChanges, RestoredWork, Undo};
use crate::task::{Step, TaskEnvironment, is_caused_by_files};
use crate::workspace::Bundle;

/// Up to this many changes are tried one at a time, at one grading each. More are tried in groups, by kind.
const MAX_TRIED_ALONE: usize = 6;

pub(super) struct Restorer<'a> {
    pub step: &'a Step,
    pub task_env: &'a TaskEnvironment,
    pub found: FoundChanges,
    pub undos: Vec<Undo>,
    pub dir: &'a Path,
}

/// The changes that are kept, as positions in [`Restorer::undos`].
type KeptChanges = BTreeSet<usize>;

/// The result of a control grading.
#[derive(Clone, Copy)]
struct ControlResult {
    /// The tests gave a reward, and it was not a pass.
    has_failed: bool,
    /// How many of the tests started.
    started: usize,
}

impl Restorer<'_> {
    pub async fn restore(&self) -> Result<RestoredWork> {
        let mut kept: KeptChanges = (0..self.undos.len()).filter(|position| self.undos[*position].may_keep).collect();
        kept = self.keep_harmless(kept, must_fail::probe(), 0).await?;
        if !kept.is_empty() {
            // A verifier may start the runner from a Python script too.
            let scripts = text_of_tests(self.step, "sh")? + &text_of_tests(self.step, "py")?;
            let workspace = self.restored(&kept)?.state.workspace;
            let failing =
                FailingTests::of(self.step.grader.tests(), &scripts, &self.task_env.launcher.store, workspace)?;
            if let Some(FailingTests { tests, count }) = failing {
                kept = self.keep_harmless(kept, tests, count).await?;
            }
        }
        self.restored(&kept)
    }

    /// The work with every change undone but those that are `kept`.
    fn restored(&self, kept: &KeptChanges) -> Result<RestoredWork> {
        let undone =
            self.undos.iter().enumerate().filter(|(position, _)| !kept.contains(position)).map(|(_, undo)| undo);
        let undone: Vec<_> = undone.collect();
        let is_left = |cache: &&PathBuf| !undone.iter().any(|undo| cache.starts_with(&undo.part.path));
        let caches = self.found.bytecode.iter().filter(is_left).map(|cache| (cache.as_path(), None));
        let edits: Vec<_> =
            undone.iter().map(|undo| (undo.part.path.as_path(), undo.item.as_ref())).chain(caches).collect();
        let (state, replacements) = self.found.files.edited(&edits)?;
        let mut task_env = self.task_env.clone();
        task_env.spec.container.replacements = replacements;
        let put_back = undone.iter().map(|undo| undo.part.path.display().to_string()).collect();
        Ok(RestoredWork { task_env, state, put_back, note: None })
    }

    /// The `candidates` with which `tests` still fail, and as many of them start. `count` is the number of tests that
    /// record their start.
    async fn keep_harmless(&self, candidates: KeptChanges, tests: Bundle, count: usize) -> Result<KeptChanges> {
        let Some(grader) = self.step.grader.with_tests(tests).filter(|_| !candidates.is_empty()) else {
            return Ok(candidates);
        };
        let control = Step { grader, ..self.step.clone() };
        let try_with = async |kept: &KeptChanges| {
            let RestoredWork { task_env, state, .. } = self.restored(kept)?;
            let result = match control.grade(&task_env, &state, self.dir).await {
                Ok(verdict) => ControlResult {
                    has_failed: !verdict.policy_pass.core_cases,
                    started: FailingTests::started(&verdict.output),
                },
                Err(error) if is_caused_by_files(&error) => ControlResult { has_failed: false, started: 0 },
                Err(error) => return Err(error),
            };
            let paths: Vec<_> = kept.iter().map(|position| &self.undos[*position].part.path).collect();
            debug!(with_changes = ?paths, result.has_failed, result.started, "ran tests that must fail");
            Ok(result)
        };
        let with_all = try_with(&candidates).await?;
        if with_all.has_failed && with_all.started == count {
            return Ok(candidates);
        }
        let with_none = try_with(&KeptChanges::new()).await?;
        // A pass is not held against a change if the tests also pass without it, or if the verifier ran other tests
        // than these.
        let is_harmless = |result: ControlResult| {
            let is_false_pass = !result.has_failed && with_none.has_failed && (result.started > 0 || count == 0);
            !is_false_pass && result.started >= with_none.started
        };
        if is_harmless(with_all) {
            return Ok(candidates);
        }
        let mut groups = BTreeMap::<_, KeptChanges>::new();
        for &position in &candidates {
            let own_group = (candidates.len() <= MAX_TRIED_ALONE).then_some(position);
            groups.entry((self.undos[position].part.kind, own_group)).or_default().insert(position);
        }
        let mut kept = KeptChanges::new();
        for group in groups.into_values() {
            let more = &kept | &group;
            if more != candidates && is_harmless(try_with(&more).await?) {
                kept = more;
            }
        }
        Ok(kept)
    }
}
