//! One step of a task: its set-up, its reference solution and its grader.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tokio::sync::Semaphore;
use tracing::debug;

use super::{Grader, TaskEnvironment, oom, ports};
use crate::protocol::verdict::Verdict;
use crate::sandbox::{Command, Place, Sandbox, Variables};
use crate::util::disk;
use crate::util::stopwatch::Stopwatch;
use crate::util::text::{Text, one_line};
use crate::workspace::{Bundle, SavedState};

const SOLVE_TIMEOUT: Duration = Duration::from_secs(3600);

/// Limits concurrent gradings to the number of cores, since tests would miss their time limits on an overloaded
/// machine.
static GRADING_SLOTS: std::sync::LazyLock<Semaphore> = std::sync::LazyLock::new(|| {
    Semaphore::new(std::thread::available_parallelism().map_or(2, |cores| cores.get().max(2)))
});

#[derive(Clone)]
pub struct Step {
    pub name: String,
    pub instruction: Text,
    /// Files that are laid over the workspace when the step begins.
    pub files: Bundle,
    pub setup: Option<Command>,
    pub health_checks: Vec<HealthCheck>,
    /// A command that prepares the workspace for a model, such as by making a virtual environment. It may fail.
    pub warm_up: Option<Command>,
    pub solution: Option<ReferenceSolution>,
    pub grader: Arc<dyn Grader>,
    /// The tests' own `.harborignore`. It reaches no sandbox, and is part of the task's hash.
    pub test_ignore_file: Bundle,
    /// Harbor's `min_reward`: if a reward is lower, the run ends after this step.
    pub min_reward: BTreeMap<String, f64>,
    /// Harbor's `agent.timeout_sec`.
    pub agent_timeout: Option<Duration>,
    /// Whether a run of its task is scored by its last step alone.
    pub last_step_decides: bool,
}

#[derive(Clone)]
pub struct HealthCheck {
    pub command: Command,
    pub interval: Duration,
    /// Failures do not count during this first period.
    pub start_period: Duration,
    pub start_interval: Duration,
    pub retries: u32,
}

#[derive(Clone)]
pub enum ReferenceSolution {
    /// The whole workspace as it should be.
    Workspace(Bundle),
    /// A folder with a `solve.sh`.
    Script { files: Bundle, env: Variables },
}

impl Step {
    pub fn new(name: &str, instruction: &str, grader: Arc<dyn Grader>) -> Self {
        Self {
            name: name.to_owned(),
            instruction: instruction.into(),
            files: Bundle::default(),
            setup: None,
            health_checks: Vec::new(),
            warm_up: None,
            solution: None,
            grader,
            test_ignore_file: Bundle::default(),
            min_reward: BTreeMap::new(),
            agent_timeout: None,
            last_step_decides: false,
        }
    }

    /// Lays down the step's files, runs its set-up and waits for its health checks. The inner error means that one of
    /// its scripts failed, and the outer that the sandbox broke.
    pub async fn set_up(&self, sandbox: &dyn Sandbox) -> Result<Result<()>> {
        if !self.files.is_empty() {
            sandbox.upload(Place::Workspace, &self.files).await?;
        }
        if let Some(setup) = &self.setup
            && let Err(error) = sandbox.exec(setup).await?.ensure_success(&format!("the set-up of {}", self.name))
        {
            return Ok(Err(error));
        }
        for check in &self.health_checks {
            if let Err(error) = check.wait(sandbox).await? {
                return Ok(Err(error));
            }
        }
        Ok(Ok(()))
    }

    /// Applies the reference solution, in a sandbox whose purpose is to solve.
    pub async fn solve(&self, sandbox: &dyn Sandbox) -> Result<()> {
        match &self.solution {
            None => bail!("the step {} has no reference solution", self.name),
            Some(ReferenceSolution::Workspace(files)) => {
                let clear = Command::new("find . -mindepth 1 -delete", SOLVE_TIMEOUT);
                sandbox.exec(&clear).await?.ensure_success("clearing the workspace")?;
                sandbox.upload(Place::Workspace, files).await
            }
            Some(ReferenceSolution::Script { files, env }) => {
                sandbox.upload(Place::Solution, files).await?;
                let script = Command::quote(format!("{}/solve.sh", sandbox.path(Place::Solution)));
                let solve = Command { keeps_leftovers: true, ..Command::new(script, SOLVE_TIMEOUT) };
                let solved = sandbox.exec(&solve.with_env(env.clone())).await?;
                sandbox.upload(Place::Solution, &Bundle::default()).await?;
                solved.ensure_success(&format!("solve.sh of {}", self.name)).map(drop)
            }
        }
    }

    /// Runs the grader on the state as it is. Leaves nothing under `dir`.
    pub async fn grade(&self, task_env: &TaskEnvironment, state: &SavedState, dir: &Path) -> Result<Verdict> {
        let slot = GRADING_SLOTS.acquire().await?;
        let _ports = if self.may_reach_other_runs(task_env)? { Some(ports::reserve().await?) } else { None };
        let stopwatch = Stopwatch::start();
        let oom_kills = oom::kills();
        let verdict = self.grader.grade(task_env, state, dir).await;
        let has_passed = verdict.as_ref().is_ok_and(|verdict| verdict.policy_pass.all_cases);
        let undisturbed = if has_passed { Ok(()) } else { ensure_undisturbed(dir, &stopwatch, oom_kills) };
        drop(slot);
        let millis = stopwatch.millis();
        let graded = task_env.launcher.clear(dir).await.and(undisturbed).and(verdict);
        let dir = dir.display();
        match &graded {
            Ok(verdict) => debug!(step = self.name, %dir, millis, has_passed, %verdict, "graded"),
            Err(error) => {
                debug!(step = self.name, %dir, millis, cause = one_line(&format!("{error:#}"), 500), "grading failed");
            }
        }
        graded.with_context(|| format!("cannot grade {}", self.name))
    }

    /// Whether its tests could reach another run's server: they name a local address, and its sandboxes share ports.
    pub fn may_reach_other_runs(&self, task_env: &TaskEnvironment) -> Result<bool> {
        Ok(task_env.shares_ports() && ports::names_local_address(self.grader.tests())?)
    }

    pub fn meets_min_reward(&self, verdict: &Verdict) -> bool {
        self.min_reward.iter().all(|(key, least)| verdict.rewards.get(key).is_some_and(|reward| reward >= least))
    }
}

/// Refuses a failing verdict that a full disk, a lack of memory, or the suspension of this process, may have caused.
fn ensure_undisturbed(dir: &Path, stopwatch: &Stopwatch, oom_kills_before: Option<u64>) -> Result<()> {
    ensure!(oom::kills() <= oom_kills_before, oom::OutOfMemory);
    let frozen = stopwatch.frozen();
    ensure!(frozen.is_zero(), "this process was suspended for {frozen:.0?} while the tests ran");
    dir.ancestors().find(|dir| dir.exists()).map_or(Ok(()), disk::ensure_room)
}

impl HealthCheck {
    /// Repeats the check until it passes. The inner error means that it never did, and the outer that the sandbox
    /// broke.
    pub async fn wait(&self, sandbox: &dyn Sandbox) -> Result<Result<()>> {
        let started = Instant::now();
        let mut failures = 0;
        loop {
            let checked = sandbox.exec(&self.command).await?.ensure_success("the health check");
            let is_starting = started.elapsed() < self.start_period;
            failures += u32::from(!is_starting);
            if checked.is_ok() || (!is_starting && failures >= self.retries) {
                return Ok(checked.map(drop));
            }
            tokio::time::sleep(if is_starting { self.start_interval } else { self.interval }).await;
        }
    }
}

impl ReferenceSolution {
    pub fn files(&self) -> &Bundle {
        match self {
            Self::Workspace(files) | Self::Script { files, .. } => files,
        }
    }
}
