//! Enforces a sandbox's memory and disk limits by measuring. A cgroup or a quota would need root, and `setrlimit` would
//! break sparse files and programs that only reserve address space.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result};
use serde::Deserialize;

use super::memory::MemoryLimit;
use super::storage::StorageLimit;
use crate::sandbox::ResourceLimits;
use crate::sandbox::resources::GUEST_LIMITS_VARIABLE;

#[derive(Deserialize)]
struct Settings {
    limits: ResourceLimits,
    folders: Vec<PathBuf>,
    is_benchmark: bool,
}

#[derive(Default)]
pub struct GuestLimits {
    pub memory: Option<MemoryLimit>,
    pub storage: Option<StorageLimit>,
}

impl GuestLimits {
    pub fn from_environment() -> Result<Self> {
        let Ok(text) = std::env::var(GUEST_LIMITS_VARIABLE) else { return Ok(Self::default()) };
        let settings: Settings = serde_json::from_str(&text).context("cannot read the sandbox's limits")?;
        Ok(Self {
            memory: MemoryLimit::new(settings.limits, settings.is_benchmark),
            storage: StorageLimit::new(settings.limits, settings.folders, settings.is_benchmark),
        })
    }

    /// Restarts the checks after a time in which nothing ran, and so nothing needs to be measured at once.
    pub fn resume(&mut self) {
        self.memory.iter_mut().for_each(|memory| memory.schedule(0));
        self.storage.iter_mut().for_each(StorageLimit::schedule);
    }

    pub fn next_check(&self) -> Option<Instant> {
        let memory = self.memory.as_ref().map(|memory| memory.next_check);
        let storage = self.storage.as_ref().map(|storage| storage.next_check);
        memory.into_iter().chain(storage).min()
    }
}
