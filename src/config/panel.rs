//! The options of `run`, which are also the keys of a plan file.

use std::num::NonZeroU32;
use std::path::PathBuf;

use anyhow::Result;

use super::execution::ExecutionOptions;
use super::method::MethodOptions;
use super::ranges;
use super::sandbox::{SandboxOptions, TaskOptions};
use crate::plan::{Conditions, RaceTerms};
use crate::protocol::setting::Setting;
use crate::task::Filter;

#[derive(Clone, Debug, Default, clap::Args)]
pub struct PanelOptions {
    /// A task, or a folder of tasks
    #[arg(value_name = "TASK")]
    pub tasks: Vec<PathBuf>,
    /// Runs of each task under each method [default: 3]
    #[arg(short = 'k', long, value_name = "REPEATS", value_parser = ranges::count)]
    pub repeats: Option<NonZeroU32>,
    /// Run the repeat with this number, in place of the first three; can be repeated
    #[arg(long = "repeat-id", value_name = "N")]
    pub repeat_ids: Vec<u32>,
    /// The panel's folder; an existing one is resumed [default: runs/<time>]
    #[arg(short, long, value_name = "DIR", alias = "out-dir")]
    pub output: Option<PathBuf>,
    /// Varies the seeds of all model calls [default: 0]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// End a run at its first step that fails under every pass policy
    #[arg(long)]
    pub fail_fast: bool,
    /// Drop each method once it is shown to be worse, and stop when the question is settled or -k passes are played
    #[arg(long)]
    pub race: bool,
    /// The lead, in percentage points, below which a race calls methods alike [default: 6]
    #[arg(long, value_name = "POINTS", value_parser = RaceTerms::parse_margin)]
    pub margin: Option<f64>,

    #[command(flatten)]
    pub method: MethodOptions,

    #[command(flatten)]
    pub task_options: TaskOptions,
    #[command(flatten)]
    pub filter: Filter,
    /// How much of each task a run covers; can be repeated [default: type3]
    #[arg(long = "setting", value_name = "SETTING", value_enum, ignore_case = true)]
    pub settings: Vec<Setting>,
    /// Which steps become Type II cases [default: one]
    #[arg(long, value_enum, ignore_case = true)]
    pub slices: Option<Slices>,
    /// Refuse tasks that differ from this record of `check --manifest`; one beside the tasks always applies
    #[arg(long, value_name = "FILE")]
    pub manifest: Option<PathBuf>,

    #[command(flatten)]
    pub sandbox: SandboxOptions,
    #[command(flatten)]
    pub execution: ExecutionOptions,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Slices {
    /// One valid step of each task, picked by the seed
    One,
    /// Every valid step
    All,
}

impl PanelOptions {
    pub fn conditions(&self) -> Result<Conditions> {
        let conditions = self.sandbox.conditions(&self.task_options)?;
        Ok(Conditions { seed: self.seed.unwrap_or(0), fail_fast: self.fail_fast, ..conditions })
    }
}
