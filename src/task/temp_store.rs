//! A temporary place for sandboxes and snapshots that belong to no panel.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;

use super::{SandboxFactory, Task, TaskEnvironment};
use crate::util::disk::Scratch;
use crate::workspace::Store;

pub struct TempStore {
    pub store: Arc<Store>,
    scratch: Scratch,
    dirs_given: AtomicUsize,
}

impl TempStore {
    pub fn new() -> Result<Self> {
        let scratch = Scratch::new()?;
        Ok(Self { store: Store::open(&scratch.path().join("snapshots"))?, scratch, dirs_given: AtomicUsize::new(0) })
    }

    /// Runs `work` with the task's environment on a new temporary store, which is removed afterwards.
    pub async fn with<T>(
        sandboxes: &SandboxFactory,
        task: &Task,
        work: impl AsyncFnOnce(&TaskEnvironment, &Self) -> Result<T>,
    ) -> Result<T> {
        let temp_store = Self::new()?;
        let task_env = sandboxes.environment_for(task, &temp_store.store).await?;
        work(&task_env, &temp_store).await
    }

    /// A path for a sandbox that no other caller gets.
    pub fn new_dir(&self) -> PathBuf {
        self.scratch.path().join(self.dirs_given.fetch_add(1, Ordering::Relaxed).to_string())
    }
}
