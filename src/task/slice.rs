//! Type II cases: one step of a task, started from the reference solution of the step before.

use anyhow::{Context, Result};

use super::trial::fails_its_own_tests;
use super::{SandboxFactory, Task, TempStore};
use crate::protocol::setting::{Setting, Source};

impl Task {
    /// The step at `index` as a task of its own, with the earlier steps as its prelude.
    pub fn slice(&self, index: usize) -> Self {
        let (earlier, rest) = self.steps.split_at(index.min(self.steps.len()));
        let steps: Vec<_> = rest.iter().take(1).cloned().collect();
        Self {
            id: steps.iter().fold(self.id.clone(), |id, step| format!("{id}-{}", step.name)),
            setting: Some(Setting::Type2),
            slice_of: Some(self.id.clone()),
            prelude: [&self.prelude, earlier].concat(),
            steps,
            ..self.clone()
        }
    }

    /// A slice for each step but the first. The order depends on the seed and the task alone.
    pub fn slices_in_seeded_order(&self, seed: u64) -> Vec<Self> {
        let mut slices: Vec<_> = (1..self.steps.len()).map(|index| self.slice(index)).collect();
        slices.sort_by_cached_key(|slice| *blake3::hash(format!("{seed}\0{}", slice.id).as_bytes()).as_bytes());
        slices
    }

    /// Why this slice cannot tell good work from no work, if it cannot.
    pub async fn flaw_as_slice(&self, sandboxes: &SandboxFactory) -> Result<Option<String>> {
        if let Some(step) = self.prelude.iter().chain(&self.steps).find(|step| step.solution.is_none()) {
            return Ok(Some(format!("the step {} has no reference solution", step.name)));
        }
        match self.flaw_of_step(sandboxes).await? {
            // An SCBench checkpoint's tests already include the earlier tests that still apply.
            None if self.source != Source::Scbench => self.flaw_of_prelude(sandboxes).await,
            flaw => Ok(flaw),
        }
    }

    pub async fn flaw_of_step(&self, sandboxes: &SandboxFactory) -> Result<Option<String>> {
        let trial = TempStore::with(sandboxes, self, async |task_env, temp_store| {
            self.trials(task_env, 1, temp_store).await.into_iter().next().context("the slice has no step")?
        });
        Ok(trial.await?.flaw_as_slice())
    }

    async fn flaw_of_prelude(&self, sandboxes: &SandboxFactory) -> Result<Option<String>> {
        let earlier = Self { prelude: Vec::new(), steps: self.prelude.clone(), ..self.clone() };
        let first_flaw = TempStore::with(sandboxes, &earlier, async |task_env, temp_store| {
            for (index, step) in earlier.steps.iter().enumerate() {
                if !earlier.slice(index).grade_solution(task_env, temp_store).await?.policy_pass.all_cases {
                    return Ok(Some(fails_its_own_tests(&step.name)));
                }
            }
            Ok(None)
        });
        first_flaw.await
    }
}
