//! Tasks: what a Worker is asked, where it starts, and how its work is graded.
//!
//! `harbor`, `scbench` and `release` each load one format into a [`Task`], and `discover` chooses among them.
//! `sandbox_factory` gives a task its [`TaskEnvironment`], and `grading` turns a [`Submission`] into a verdict.

pub mod audit;
mod blame;
pub mod cargo_settings;
pub mod dependencies;
mod discover;
mod environment;
mod grader;
mod grading;
mod harbor;
mod hashes;
pub mod leaks;
mod manifest;
mod metadata;
mod oom;
mod ports;
mod python;
mod reference;
pub mod release;
mod runner_parts;
mod sandbox_factory;
mod scbench;
mod slice;
mod slice_file;
mod step;
mod submission;
mod temp_store;
mod test_runner;
pub mod toolchain;
mod trial;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result};

pub use self::blame::{RewardedWork, SuspectedLoss};
pub use self::discover::{Filter, discover, load};
pub use self::environment::TaskEnvironment;
pub use self::grader::{Grader, is_caused_by_files};
pub use self::manifest::Manifest;
pub use self::sandbox_factory::SandboxFactory;
pub use self::slice_file::PartialFix;
pub use self::step::{ReferenceSolution, Step};
pub use self::submission::{StepWork, Submission};
pub use self::temp_store::TempStore;
use crate::protocol::setting::{Setting, Source};
use crate::sandbox::Spec;
use crate::workspace::Bundle;

#[derive(Clone)]
pub struct Task {
    pub id: String,
    pub source: Source,
    pub path: PathBuf,
    /// Other folders that hold its tests or its solutions, and so are hidden from the Worker.
    pub upstream: Vec<PathBuf>,
    /// Set if the task can run in only one setting.
    pub setting: Option<Setting>,
    /// For a Type II case, the Type III case that it was cut from.
    pub slice_of: Option<String>,
    pub spec: Spec,
    pub needs_python: bool,
    /// Set for a task that was mined with no image.
    pub dependencies: Option<dependencies::Dependencies>,
    /// Why the task cannot run with `--sandbox host`, if it cannot.
    pub why_not_on_host: Option<String>,
    /// The files that the workspace starts with.
    pub start: Bundle,
    /// For a slice, the earlier steps, whose reference solutions are applied before the first episode.
    pub prelude: Vec<Step>,
    pub steps: Vec<Step>,
    /// Whether the files outside the workspace carry over to the next step and to the grader.
    pub keeps_system_state: bool,
    /// The text of the task's configuration, which is a part of its hash.
    pub config: String,
}

/// What the user allows a task's files to do.
#[derive(Clone, Debug, Default)]
pub struct Permissions {
    /// Variables of this machine that a task may read.
    pub allow_env: BTreeSet<String>,
    /// Where the authors' cases find their upstream files, if not in the usual place.
    pub assets_root: Option<PathBuf>,
    /// The key of a Harbor verifier's rewards that is its verdict.
    pub reward_key: Option<String>,
}

impl Task {
    pub fn step_index(&self, name: &str) -> Result<usize> {
        self.steps.iter().position(|step| step.name.eq_ignore_ascii_case(name)).with_context(|| {
            format!("{} has no step {name:?}; its steps are {}", self.id, self.step_names().join(", "))
        })
    }

    /// The number of steps, from the first, that have a reference solution.
    fn solvable_steps(&self) -> usize {
        self.steps.iter().take_while(|step| step.solution.is_some()).count()
    }

    pub fn step_names(&self) -> Vec<String> {
        self.steps.iter().map(|step| step.name.clone()).collect()
    }
}
