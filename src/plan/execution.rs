//! The part of a plan that has no bearing on a score.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::util::period::Wait;

/// How the runs are carried out. It may change on a resume.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Execution {
    pub executor: ExecutorKind,
    /// Options for `sbatch`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sbatch: Vec<String>,
    /// Whether this process leaves once Slurm has the jobs.
    #[serde(skip)]
    pub detaches: bool,
    pub concurrency: usize,
    pub max_cost: Option<f64>,
    /// Attempts in a row that get a run no further, before it is left unscored.
    pub max_attempts: u32,
    /// For each model call.
    pub max_retries: u32,
    pub retry_delay_seconds: f64,
    pub request_timeout_seconds: f64,
    pub idle_timeout_seconds: f64,
    /// For an outage to end, or a quota to reset.
    pub max_wait: Wait,
    /// Whether a container's own state is saved at each control point.
    pub forkable: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExecutorKind {
    /// In this process
    Local,
    /// Each run as a Slurm job, over a folder that the nodes share
    Slurm,
}

impl Execution {
    /// The longest wait that can be set.
    pub const MAX_SECONDS: f64 = 1e6;

    pub fn retry_delay(&self) -> Duration {
        duration(self.retry_delay_seconds)
    }

    pub fn request_timeout(&self) -> Duration {
        duration(self.request_timeout_seconds)
    }

    pub fn idle_timeout(&self) -> Duration {
        duration(self.idle_timeout_seconds)
    }
}

impl Default for Execution {
    fn default() -> Self {
        Self {
            executor: ExecutorKind::Local,
            sbatch: Vec::new(),
            detaches: false,
            concurrency: 4,
            max_cost: None,
            max_attempts: 3,
            max_retries: 6,
            retry_delay_seconds: 0.5,
            request_timeout_seconds: 900.0,
            idle_timeout_seconds: 450.0,
            max_wait: Wait(Duration::from_secs(6 * 3600)),
            forkable: false,
        }
    }
}

/// A plan that was edited by hand may hold any number.
fn duration(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds.min(Execution::MAX_SECONDS)).unwrap_or_default()
}
