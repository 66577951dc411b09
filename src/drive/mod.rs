//! One run on the user's own repository. Its task is their goal, its grader their checks, and its result a branch.

mod branch;
mod checks;
mod open;
mod reviewer;
mod spec;
mod start;
mod summary;
mod toolchain;

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use self::branch::Branch;
use self::checks::Checks;
pub use self::open::{DriveChanges, DriveRequest};
use self::reviewer::DriveReviewer;
use self::spec::DriveSpec;
use self::start::RepositoryCopy;
use self::summary::{DriveSummary, is_met};
use crate::episode::{self, Suspension};
use crate::journal::{Episode, Event, Folder, Journal, Lock, Outcome};
use crate::panel::Grants;
use crate::plan::{Plan, PlannedRun};
use crate::protocol::limits::Limits;
use crate::protocol::prompts::Remark;
use crate::runner::{DriveControl, DueRun, Guard, Monitor, RunnableTask, Runner, Setup};
use crate::task::Step;
use crate::ui::{self, DriveProgress};
use crate::util::text::counted;
use crate::workspace::Store;

/// A drive that is ready to run.
pub struct Drive {
    setup: Setup,
    spec: DriveSpec,
    runnable: RunnableTask,
    checks: Arc<Checks>,
    _lock: Lock,
}

pub struct DriveEnd {
    pub summary: String,
    pub is_met: bool,
    /// Why the drive stopped without an ending.
    pub suspension: Option<Suspension>,
}

pub fn is_in(folder: &Folder) -> bool {
    DriveSpec::is_in(folder)
}

pub fn grants(folder: &Folder, plan: &Plan) -> Result<Grants> {
    Ok(DriveSpec::read(folder)?.grants(plan))
}

impl Drive {
    pub async fn execute(mut self, instruction: Option<&str>, interruption: &CancellationToken) -> Result<DriveEnd> {
        let run = self.setup.plan.runs().pop().context("the plan has no run")?;
        let folder = self.setup.folder.clone();
        let dir = folder.run(&run.key);
        let mut journal = Journal::open(&dir, &run.key)?;
        self.runnable.task_env.launcher.store = Store::open(&folder.snapshots())?;
        let store = self.runnable.task_env.launcher.store.clone();
        let branch = Branch::read(&folder, &self.spec, store, self.setup.secrets.clone())?;
        let step = self.start_or_reopen(&run, &mut journal, instruction)?;
        let Self { setup, spec, runnable, checks, _lock } = self;
        spec.write(&folder)?;
        spec.grants(&setup.plan).remember(&setup.plan);
        folder.write_plan(&setup.plan)?;
        ui::log::open(&folder.log_file());
        let isolation = runnable.task_env.launcher.isolation(&runnable.task_env.spec);
        ui::say(&summary::introduction(&folder, &setup.plan, &run.method, &spec, &branch.state.name, &isolation));

        let cap = setup.plan.execution.max_cost;
        let progress = Arc::new(DriveProgress::new(cap));
        let deadline = Instant::now() + spec.max_time.0;
        let reviewer = Arc::new(DriveReviewer {
            controller: run.method.controller.clone(),
            limits: run.method.limits,
            deadline,
            progress: progress.clone(),
            branch: Arc::new(Mutex::new(branch)),
            checks,
            step,
            task_env: runnable.task_env.clone(),
            grading: dir.join(episode::Run::GRADING),
            spec,
        });
        let so_far = [DueRun { run: run.clone(), outcome: Outcome::of(journal.state(), &run) }];
        let monitor = Monitor::new(Arc::new(Guard::new(cap)), progress.clone(), &so_far);
        let runner = Runner { setup, monitor, interruption: interruption.clone() };
        let control = DriveControl { reviewer: reviewer.clone(), deadline };
        let suspension = runner.attempt_until_done(&run, &runnable, &mut journal, Some(control)).await?;

        let episode = journal.state().episodes.last();
        if let Some(episode) = episode {
            progress.show_activity("saving the work");
            let saved = save(episode, &reviewer, &dir).await.and_then(|()| RepositoryCopy::of(&folder).remove());
            progress.clear();
            let path = folder.path().display();
            saved.with_context(|| {
                format!("the work is safe in {path}, and `looparena resume` tries the branch again")
            })?;
        }
        let summary = DriveSummary {
            folder: &folder,
            method: &run.method,
            spec: &reviewer.spec,
            state: &reviewer.state(),
            episode,
            suspension: suspension.as_ref(),
            money: ui::drive_money(&Outcome::of(journal.state(), &run), cap),
        };
        Ok(DriveEnd { summary: summary.render()?, is_met: episode.is_some_and(is_met), suspension })
    }

    /// Gives a new drive its files, and lets one that has ended go on. Returns the task's one step.
    fn start_or_reopen(&mut self, run: &PlannedRun, journal: &mut Journal, instruction: Option<&str>) -> Result<Step> {
        let prompts = &self.setup.settings(&run.method)?.prompts;
        let remark = |text: &str| prompts.remark(&Remark::Instruction { text: self.setup.secrets.redact(text).into() });
        let instruction = instruction.map(remark).transpose()?;
        let task = Arc::make_mut(&mut self.runnable.task);
        let step = task.steps.first_mut().context("the task has no step")?;
        step.setup = toolchain::mount_toolchains(&self.spec, &mut self.runnable.task_env)?;
        let Some(episode) = journal.state().episodes.last() else {
            if let Some(instruction) = instruction {
                self.spec.goal += &format!("\n\n{instruction}");
                step.instruction = prompts.drive_task(&self.spec.goal, &self.spec.checks)?;
            }
            (task.start, step.files) = RepositoryCopy::of(&self.setup.folder).bundles()?;
            return Ok(step.clone());
        };
        let has_ended_unmet = episode.verdict.is_some() && !is_met(episode);
        match spent_budget(episode, &run.method.limits) {
            Some(spent) if instruction.is_some() => bail!("{spent}"),
            Some(spent) if has_ended_unmet => warn!("{spent}"),
            _ if instruction.is_some() || has_ended_unmet => drop(journal.append(&Event::Reopened { instruction })?),
            _ => {}
        }
        Ok(step.clone())
    }
}

/// Commits the final workspace, also that of a suspended run. `dir` is the run's folder.
async fn save(episode: &Episode, reviewer: &DriveReviewer, dir: &std::path::Path) -> Result<()> {
    let now = match &episode.end {
        Some(end) => Some(end.state.workspace),
        None => episode::suspended_workspace(&reviewer.task_env, dir).await.unwrap_or_else(|error| {
            warn!("the branch lacks the work of the last cycle: {error:#}");
            None
        }),
    };
    reviewer.save(episode, now).await
}

fn spent_budget(episode: &Episode, limits: &Limits) -> Option<String> {
    let budgets =
        [(episode.cycles.len(), limits.max_cycles, "cycle"), (episode.turns() as usize, limits.max_turns, "turn")];
    let (used, _, unit) = budgets.into_iter().find(|(used, limit, _)| *used >= *limit as usize)?;
    Some(format!("the drive has used its {}; give it more with --max-{unit}s", counted(used, unit)))
}
