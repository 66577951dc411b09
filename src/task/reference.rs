//! Builds a task's states with no model: each step's start, and the result of its reference solution.

use std::path::Path;

use anyhow::{Context, Result};

use super::{Task, TaskEnvironment};
use crate::sandbox::{Place, Purpose, Sandbox};
use crate::workspace::{SavedState, Store, changes};

/// One step, before and after its reference solution.
pub struct Reference {
    pub start: SavedState,
    pub solved: SavedState,
}

impl Task {
    /// Starts a sandbox in `dir` with the task's starting files, before the first step's own set-up.
    pub async fn open(&self, task_env: &TaskEnvironment, purpose: Purpose, dir: &Path) -> Result<Box<dyn Sandbox>> {
        let first_purpose = if self.prelude.is_empty() { purpose } else { Purpose::Solve };
        let sandbox = task_env.start(first_purpose, dir, None).await?;
        sandbox.upload(Place::Workspace, &self.start).await?;
        if self.prelude.is_empty() {
            return Ok(sandbox);
        }
        for step in &self.prelude {
            step.set_up(&*sandbox).await??;
            step.solve(&*sandbox).await?;
        }
        let state = self.save(&*sandbox).await?;
        sandbox.discard().await?;
        task_env.start(purpose, dir, Some(&state)).await
    }

    /// Saves everything that the next step, or a grader, must find.
    pub async fn save(&self, sandbox: &dyn Sandbox) -> Result<SavedState> {
        let outside = if self.keeps_system_state { Some(sandbox.save_outside().await?) } else { None };
        Ok(SavedState { workspace: sandbox.snapshot().await?, outside })
    }

    /// The state in which a step begins, after the reference solutions of those before. Leaves nothing under `dir`.
    pub async fn start_of(&self, index: usize, task_env: &TaskEnvironment, dir: &Path) -> Result<SavedState> {
        let start = async {
            let sandbox = self.slice(index).open(task_env, Purpose::Work, dir).await?;
            self.steps[index].set_up(&*sandbox).await??;
            let state = self.save(&*sandbox).await;
            sandbox.discard().await.and(state)
        };
        let start = start.await;
        task_env.launcher.clear(dir).await.and(start)
    }

    /// Applies the reference solutions of the first `steps` steps, in order. Leaves nothing under `dir`.
    pub async fn references(&self, task_env: &TaskEnvironment, steps: usize, dir: &Path) -> Result<Vec<Reference>> {
        let sandbox = self.open(task_env, Purpose::Solve, dir).await?;
        let solve_all = async {
            let mut references = Vec::new();
            for step in self.steps.iter().take(steps) {
                step.set_up(&*sandbox).await??;
                let start = self.save(&*sandbox).await?;
                step.solve(&*sandbox).await?;
                references.push(Reference { start, solved: self.save(&*sandbox).await? });
            }
            anyhow::Ok(references)
        };
        let references = solve_all.await.with_context(|| format!("cannot apply the reference solution of {}", self.id));
        sandbox.discard().await.and(references)
    }
}

impl Reference {
    /// The path and text of each text file that the solution wrote.
    pub fn written_files(&self, store: &Store) -> Result<Vec<(String, String)>> {
        let mut files = Vec::new();
        for change in changes(store, self.start.workspace, self.solved.workspace, Path::new(""))? {
            files.extend(change.new_text(store)?.map(|text| (change.path.display().to_string(), text)));
        }
        Ok(files)
    }
}
