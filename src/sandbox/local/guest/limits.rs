//! Holds a sandbox to its memory and its disk by measuring them. A cgroup or a quota would need root, and resource
//! limits would break sparse files and programs that only reserve address space.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::Deserialize;

use super::memory::MemoryLimit;
use super::storage::StorageLimit;
use crate::sandbox::ResourceLimits;
use crate::sandbox::resources::GUEST_LIMITS_VARIABLE;

/// About the fastest that a program fills memory or the page cache.
const BYTES_PER_SECOND: f64 = 4e9;
const LONGEST_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
struct Settings {
    limits: ResourceLimits,
    folders: Vec<PathBuf>,
    is_benchmark: bool,
}

#[derive(Default)]
pub struct Limits {
    pub memory: Option<MemoryLimit>,
    pub storage: Option<StorageLimit>,
}

impl Limits {
    pub fn from_environment() -> Result<Self> {
        let Ok(text) = std::env::var(GUEST_LIMITS_VARIABLE) else { return Ok(Self::default()) };
        let settings: Settings = serde_json::from_str(&text).context("cannot read the sandbox's limits")?;
        Ok(Self {
            memory: MemoryLimit::new(settings.limits, settings.is_benchmark),
            storage: StorageLimit::new(settings.limits, settings.folders, settings.is_benchmark),
        })
    }

    /// Nothing ran until now, so nothing needs to be measured at once.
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

/// The soonest that so much room could be used up.
pub fn time_to_fill(room_bytes: u64, shortest: Duration) -> Instant {
    Instant::now() + Duration::from_secs_f64(room_bytes as f64 / BYTES_PER_SECOND).clamp(shortest, LONGEST_INTERVAL)
}
