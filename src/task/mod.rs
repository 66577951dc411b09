//! Tasks: what a Worker is asked, where it starts, and who grades it.

pub mod audit;
mod blame;
mod discover;
mod grading;
mod harbor;
mod hashes;
pub mod leaks;
mod manifest;
mod ports;
mod reference;
pub mod release;
mod runner;
mod scbench;
mod slice;
mod slice_file;
mod step;
mod task_env;
mod temp_store;
mod trial;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;

pub use self::blame::RewardedWork;
pub use self::discover::{Filter, discover, load};
pub use self::grading::{StepWork, Submission, is_caused_by_files};
use self::hashes::Hashes;
pub use self::manifest::Manifest;
pub use self::scbench::Python;
pub use self::slice_file::PartialFix;
pub use self::step::{Solution, Step};
pub use self::task_env::{SandboxFactory, TaskEnvironment};
pub use self::temp_store::TempStore;
use crate::protocol::setting::{Setting, Source};
use crate::protocol::verdict::Verdict;
use crate::sandbox::Spec;
use crate::workspace::{Bundle, SavedState};

#[derive(Clone)]
pub struct Task {
    pub id: String,
    pub source: Source,
    pub path: PathBuf,
    /// Other folders that hold its tests or its solutions.
    pub upstream: Vec<PathBuf>,
    /// Set where the task is only fit for one.
    pub setting: Option<Setting>,
    /// For a Type II case, the Type III case that it was cut from.
    pub slice_of: Option<String>,
    pub spec: Spec,
    pub needs_python: bool,
    /// Why it cannot run with no sandbox, if it cannot.
    pub why_not_on_host: Option<String>,
    pub start: Bundle,
    /// Steps that the reference solution takes before the first episode.
    pub prelude: Vec<Step>,
    pub steps: Vec<Step>,
    /// Whether all that is outside the workspace carries over to the next step, and to the grader.
    pub keeps_system_state: bool,
    /// The configuration as it was written, for the hash.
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

#[async_trait]
pub trait Grader: Send + Sync {
    fn tests(&self) -> &Bundle;

    /// The same grader with other tests. `None` if it keeps its runner apart from the Worker's files by itself.
    fn with_tests(&self, _tests: Bundle) -> Option<Arc<dyn Grader>> {
        None
    }

    /// Whether its tests can reach what the work left running.
    fn reaches_services(&self) -> bool {
        false
    }

    /// Refuses an environment that it cannot grade in. It installs and starts nothing.
    fn check(&self, _task_env: &TaskEnvironment) -> Result<()> {
        Ok(())
    }

    /// Sets up what grading will need, so that anything missing shows before any model call.
    async fn prepare(&self, _task_env: &TaskEnvironment) -> Result<()> {
        Ok(())
    }

    /// Grades a throwaway copy of `state`, made under `dir`. An error is the grader's fault, unless
    /// [`grading::is_caused_by_files`] leaves that open.
    async fn grade(&self, task_env: &TaskEnvironment, state: &SavedState, dir: &Path) -> Result<Verdict>;
}

impl Task {
    pub fn step_index(&self, name: &str) -> Result<usize> {
        self.steps.iter().position(|step| step.name.eq_ignore_ascii_case(name)).with_context(|| {
            format!("{} has no step {name:?}; its steps are {}", self.id, self.step_names().join(", "))
        })
    }

    pub fn step_names(&self) -> Vec<String> {
        self.steps.iter().map(|step| step.name.clone()).collect()
    }
}
