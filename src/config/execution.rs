//! How runs are carried out. All of it may change on a resume.

use std::num::NonZeroU32;

use anyhow::{Result, ensure};

use super::ranges;
use super::sbatch::sbatch_words;
use crate::plan::{Execution, ExecutorKind};
use crate::util::period::Wait;

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Execution")]
pub struct ExecutionOptions {
    /// Where the runs are carried out [default: local]
    #[arg(long, value_enum, ignore_case = true)]
    pub executor: Option<ExecutorKind>,
    /// Options for sbatch, such as "--partition=cpu --time=8:00:00"; can be repeated
    #[arg(long, value_name = "OPTIONS", allow_hyphen_values = true)]
    pub sbatch: Vec<String>,
    /// Leave once Slurm has the jobs; `resume` follows them again
    #[arg(long)]
    pub detach: bool,
    /// Runs at once [default: 4]
    #[arg(short = 'n', long, value_name = "CONCURRENCY", value_parser = ranges::count)]
    pub concurrency: Option<NonZeroU32>,
    /// Start no model call once the panel or the drive has been billed this much in all
    #[arg(long, value_name = "USD", value_parser = ranges::dollars)]
    pub max_cost: Option<f64>,
    /// Attempts in a row that get a run no further, before it is left unscored [default: 3]
    #[arg(long, value_name = "N")]
    pub max_attempts: Option<NonZeroU32>,
    /// Retries of a failed model call [default: 6]
    #[arg(long, value_name = "N")]
    pub max_retries: Option<u32>,
    /// The wait before the first retry, which then doubles [default: 0.5]
    #[arg(long, value_name = "SECONDS", value_parser = ranges::seconds)]
    pub retry_delay: Option<f64>,
    /// Time for one try of a model call [default: 900]
    #[arg(long, value_name = "SECONDS", value_parser = ranges::seconds)]
    pub request_timeout: Option<f64>,
    /// Time to wait on a reply that brings nothing new [default: 450]
    #[arg(long, value_name = "SECONDS", value_parser = ranges::seconds)]
    pub idle_timeout: Option<f64>,
    /// Time to wait for an outage to end or a quota to reset, in seconds or as in 90m; 0 never waits [default: 6h]
    #[arg(long, value_name = "TIME")]
    pub max_wait: Option<Wait>,
    /// Also save a container's own state at each control point, for `fork` and `type1 build`
    #[arg(long)]
    pub forkable: bool,
}

impl ExecutionOptions {
    pub fn check(&self) -> Result<()> {
        sbatch_words(&self.sbatch)?;
        ensure!(
            !self.detach || self.executor != Some(ExecutorKind::Local),
            "--detach is for `--executor slurm`; leave it out to run on this machine"
        );
        Ok(())
    }

    /// These must have passed [`Self::check`].
    pub fn apply(&self, execution: &mut Execution) {
        let implied = (self.detach || !self.sbatch.is_empty()).then_some(ExecutorKind::Slurm);
        execution.executor = self.executor.or(implied).unwrap_or(execution.executor);
        execution.detaches = self.detach;
        if !self.sbatch.is_empty() {
            execution.sbatch = sbatch_words(&self.sbatch).unwrap_or_default();
        }
        execution.concurrency = self.concurrency.map_or(execution.concurrency, |count| count.get() as usize);
        execution.max_cost = self.max_cost.or(execution.max_cost);
        execution.max_wait = self.max_wait.unwrap_or(execution.max_wait);
        execution.forkable |= self.forkable;
        execution.max_attempts = self.max_attempts.map_or(execution.max_attempts, u32::from);
        execution.max_retries = self.max_retries.unwrap_or(execution.max_retries);
        execution.retry_delay_seconds = self.retry_delay.unwrap_or(execution.retry_delay_seconds);
        execution.request_timeout_seconds = self.request_timeout.unwrap_or(execution.request_timeout_seconds);
        execution.idle_timeout_seconds = self.idle_timeout.unwrap_or(execution.idle_timeout_seconds);
    }
}
