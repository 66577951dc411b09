//! A temporary place for sandboxes and snapshots that belong to no panel.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;

use super::{Stage, Staging, Task};
use crate::util::disk::Scratch;
use crate::workspace::Store;

pub struct Workshop {
    pub store: Arc<Store>,
    scratch: Scratch,
    dirs_given: AtomicUsize,
}

impl Workshop {
    pub fn new() -> Result<Self> {
        let scratch = Scratch::new()?;
        Ok(Self { store: Store::open(&scratch.path().join("snapshots"))?, scratch, dirs_given: AtomicUsize::new(0) })
    }

    /// Does `work` with the task staged in a new workshop, and then removes all that was saved there.
    pub async fn with<T>(
        staging: &Staging,
        task: &Task,
        work: impl AsyncFnOnce(&Stage, &Self) -> Result<T>,
    ) -> Result<T> {
        let workshop = Self::new()?;
        let stage = staging.stage(task, &workshop.store).await?;
        work(&stage, &workshop).await
    }

    pub fn new_dir(&self) -> PathBuf {
        self.scratch.path().join(self.dirs_given.fetch_add(1, Ordering::Relaxed).to_string())
    }
}
