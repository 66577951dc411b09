//! The memory and the disk that one sandbox may use.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The task's own. Where it gives none, the sandbox has a default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResourceLimits {
    pub memory_mb: Option<u64>,
    pub storage_mb: Option<u64>,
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
