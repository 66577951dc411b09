//! The one runner. It takes runs from a [`RunSource`], hands them to an [`Executor`], owns their attempts, the cap and
//! interruption, and tells an [`Observer`] what happens. Panels, forks, replays, Slurm jobs and drives all use it.

mod agent;
mod attempts;
mod disk_space;
mod fork;
mod guard;
mod monitor;
mod prices;
mod roles;
mod secrets;
mod setup;
pub mod single_call;
mod source;
mod tasks;
mod update;

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, debug};

pub use self::attempts::{AttemptPolicy, Attempts};
pub use self::guard::{Guard, GuardState};
pub use self::monitor::{Monitor, warn_of_new_address};
pub use self::prices::{ensure_cap_can_hold, is_unpriced, unpriced};
pub use self::roles::RunnableTask;
pub use self::secrets::{secrets, unmaskable};
pub use self::setup::{Readiness, Setup, TaskFault, machine_fault, retry_policy};
pub use self::source::{DueRun, PlannedRuns, RunSource, open_runs};
pub use self::tasks::{TaskChanged, bare_sandboxes, load, load_as_it_stands, permissions, sandboxes};
pub use self::update::{Observer, Update};
use crate::episode::{Reviewer, Run, Suspension};
use crate::journal::{Journal, Outcome};
use crate::model;
use crate::plan::PlannedRun;
use crate::protocol::ending::Unscored;
use crate::util::disk;

/// Where runs are carried out. Each run ends in [`Runner::run`], in this process or in another.
#[async_trait(?Send)]
pub trait Executor {
    /// Returns once the source has nothing more to give, and nothing is under way that this process waits for.
    async fn execute(&self, runner: &Arc<Runner>, source: &mut dyn RunSource) -> Result<Unfinished>;
}

/// What an executor leaves.
#[derive(Default)]
pub struct Unfinished {
    /// Why each of the runs that could not be taken up was not.
    pub refused: Vec<String>,
    /// Jobs that go on without this process.
    pub jobs_left: usize,
}

pub struct Runner {
    pub setup: Setup,
    pub monitor: Monitor,
    pub interruption: CancellationToken,
}

/// What a drive adds to a run.
pub struct DriveControl {
    pub reviewer: Arc<dyn Reviewer>,
    pub deadline: Instant,
}

impl Runner {
    pub async fn execute(self: &Arc<Self>, source: &mut dyn RunSource, executor: &dyn Executor) -> Result<Unfinished> {
        let mut refused = Vec::new();
        loop {
            let left = executor.execute(self, source).await?;
            refused.extend(left.refused);
            if left.jobs_left > 0 || self.interruption.is_cancelled() || !source.refill() {
                return Ok(Unfinished { refused, jobs_left: left.jobs_left });
            }
        }
    }

    /// Goes on with a planned run until it is closed, or is worth no further attempt now.
    pub async fn run(&self, run: &PlannedRun) -> Result<Outcome> {
        let case = self.setup.case(run)?;
        let open = {
            let folder = self.setup.folder.clone();
            let store = case.task_env.launcher.store.clone();
            let run = run.clone();
            move || fork::inherit(&folder, &run, &store).and_then(|()| Journal::open(&folder.run(&run.key), &run.key))
        };
        let mut journal = disk::blocking(open).await.inspect_err(|_| self.pause_if_disk_is_full())?;
        self.attempt_until_done(run, &case, &mut journal, None).await?;
        Ok(Outcome::of(journal.state(), run))
    }

    /// The same, on a journal that the caller has opened. Gives why the run is not closed, if it is not.
    pub async fn attempt_until_done(
        &self,
        run: &PlannedRun,
        case: &RunnableTask,
        journal: &mut Journal,
        drive: Option<DriveControl>,
    ) -> Result<Option<Suspension>> {
        let mut roles_by_step = self.setup.roles_by_step(case, &run.method)?;
        for roles in &mut roles_by_step {
            roles.reviewer = drive.as_ref().map(|drive| drive.reviewer.clone());
        }
        let episodes = Run {
            task: &case.task,
            task_env: &case.task_env,
            settings: self.setup.settings(&run.method)?,
            hooks: &self.monitor.hooks(run),
            roles_by_step: &roles_by_step,
            dir: &self.setup.folder.run(&run.key),
        };
        let policy = AttemptPolicy::new(&self.setup.plan.execution, drive.map(|drive| drive.deadline));
        let attempts = self.attempts(run, &episodes, journal, policy);
        let suspension = attempts.instrument(tracing::debug_span!("run", id = %run.key.id())).await;
        self.monitor.finish(&Outcome::of(journal.state(), run));
        Ok(suspension)
    }

    async fn attempts(
        &self,
        run: &PlannedRun,
        episodes: &Run<'_>,
        journal: &mut Journal,
        policy: AttemptPolicy,
    ) -> Option<Suspension> {
        let guard = &self.monitor.guard;
        let mut attempts = Attempts::new(&Outcome::of(journal.state(), run));
        while !journal.state().is_closed {
            // A deadline cuts off whatever is under way. One more attempt then ends the episode, and grades it.
            let was_overdue = policy.is_overdue();
            let suspension = self.attempt(episodes, journal, policy.deadline, was_overdue).await.err()?;
            self.pause_if_disk_is_full();
            let may_go_on = !self.interruption.is_cancelled() && !was_overdue && !journal.is_broken();
            if may_go_on && policy.is_overdue() {
                continue;
            }
            let delay = attempts.next(&policy, &suspension, &Outcome::of(journal.state(), run));
            let Some(delay) = delay.filter(|_| may_go_on && guard.admit().is_ok()) else {
                if suspension.ending != Unscored::CostCap && (suspension.is_blocking || journal.is_broken()) {
                    guard.pause(&suspension);
                }
                return Some(suspension);
            };
            debug!("another attempt follows in {delay:.1?}");
            self.monitor.tell(Update::Waiting { run, delay, cause: &suspension.cause });
            if self.interruption.run_until_cancelled(tokio::time::sleep(delay)).await.is_none() {
                return Some(Suspension::new(Unscored::Interrupted, "stopped by a signal"));
            }
        }
        None
    }

    async fn attempt(
        &self,
        episodes: &Run<'_>,
        journal: &mut Journal,
        deadline: Option<Instant>,
        is_overdue: bool,
    ) -> Result<(), Suspension> {
        let cut_off = async {
            match deadline.filter(|_| !is_overdue) {
                Some(deadline) => drop(tokio::time::timeout_at(deadline, self.interruption.cancelled()).await),
                None => self.interruption.cancelled().await,
            }
        };
        let attempt = Box::pin(episodes.attempt(journal, cut_off));
        match deadline {
            Some(deadline) => model::with_deadline(deadline, attempt).await,
            None => attempt.await,
        }
    }

    fn pause_if_disk_is_full(&self) {
        if let Err(full) = disk_space::ensure_room(&self.setup.folder, &self.setup.plan) {
            self.monitor.guard.pause(&full.into());
        }
    }
}
