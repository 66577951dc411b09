//! The memory and the disk that one sandbox may use.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Tells a local sandbox's guest what to enforce, as JSON.
pub(super) const GUEST_LIMITS_VARIABLE: &str = "LOOPARENA_GUEST_LIMITS";

const DEFAULT_STORAGE_MB: u64 = 20 << 10;
/// The least default. If the disk has less room than this, the sandbox is not to blame for filling it.
const LEAST_STORAGE_MB: u64 = 8;

/// The limits that a task declares. `None` means the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResourceLimits {
    pub memory_mb: Option<u64>,
    pub storage_mb: Option<u64>,
}

impl ResourceLimits {
    /// A benchmark's sandbox shares the machine with other runs. A drive's is alone, and must build the user's
    /// repository.
    pub fn memory_mb_or_default(&self, machine_mb: u64, is_benchmark: bool) -> u64 {
        self.memory_mb.unwrap_or(if is_benchmark { machine_mb / 2 } else { machine_mb / 10 * 9 })
    }

    /// How much a sandbox may add to a disk that has `free_mb` left when it starts. A snapshot and a grader's copy
    /// may each take as much again.
    pub fn storage_mb_or_default(&self, free_mb: u64, is_benchmark: bool) -> u64 {
        let default = if is_benchmark { DEFAULT_STORAGE_MB.min(free_mb / 4) } else { free_mb / 2 };
        self.storage_mb.unwrap_or(default.max(LEAST_STORAGE_MB))
    }
}

/// The limit for which processes were ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exceeded {
    Memory { limit_mb: u64 },
    Storage { limit_mb: u64 },
}

impl fmt::Display for Exceeded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Memory { limit_mb } => write!(f, "the sandbox's limit of {limit_mb} MB of memory"),
            Self::Storage { limit_mb } => write!(f, "the sandbox's limit of {limit_mb} MB of disk"),
        }
    }
}
