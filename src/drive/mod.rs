//! One run on the user's own repository. Its task is their goal, its grader their checks, and its result a branch.

mod attributes;
mod branch;
mod briefing;
mod changed_files;
mod checks;
mod commits;
mod environments;
mod history;
mod notify;
mod open;
mod place;
mod reviewer;
mod secret_files;
mod selection;
mod settings;
mod start;
mod summary;
mod toolchain;
mod tree;

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use self::branch::Branch;
use self::checks::Checks;
use self::notify::{Notifier, Occasion};
use self::reviewer::DriveReviewer;
pub use self::settings::DriveRequest;
use self::start::RepositoryCopy;
use crate::episode;
use crate::journal::{BranchState, DriveSpec, Episode, Event, Folder, Inbox, Journal, Lock, Outcome};
use crate::panel::{self, Grants};
use crate::plan::{Plan, PlannedRun};
use crate::protocol::limits::Limits;
use crate::protocol::prompts::Remark;
use crate::report::{self, DriveReport, DriveState, is_met};
use crate::runner::{DriveControl, DueRun, Guard, Monitor, RunnableTask, Runner, Setup};
use crate::task::Step;
use crate::ui::{self, DriveProgress};
use crate::util::disk;
use crate::util::text::counted;
use crate::workspace::Store;

/// A drive that is ready to run.
pub struct Drive {
    setup: Setup,
    spec: DriveSpec,
    runnable: RunnableTask,
    checks: Arc<Checks>,
    /// What a resume adds to the goal.
    instruction: Option<String>,
    model_changes: Vec<Event>,
    _lock: Lock,
}

pub struct DriveEnd {
    pub summary: String,
    pub state: DriveState,
    ending: String,
}

/// Also true of a drive that was killed while it copied the repository.
pub fn is_in(folder: &Folder) -> bool {
    DriveSpec::is_in(folder) || (!folder.has_plan() && RepositoryCopy::of(folder).exists())
}

pub fn grants(folder: &Folder, plan: &Plan) -> Result<Grants> {
    Ok(settings::grants(&DriveSpec::read(folder)?, plan))
}

impl Drive {
    /// With `starts_anyway`, a set-up that fails or a check that cannot run does not keep it from starting.
    pub async fn execute(self, starts_anyway: bool, interruption: &CancellationToken) -> Result<DriveEnd> {
        let folder = &self.setup.folder;
        let notifier = Notifier::new(&self.spec, folder, BranchState::read(folder)?.drive_name());
        // The lock is released by then, so the command may resume the drive.
        let end = self.run(notifier.clone(), starts_anyway, interruption).await;
        let (occasion, message) = match &end {
            Ok(DriveEnd { state: DriveState::Met, ending, .. }) => (Occasion::Met, ending.clone()),
            Ok(DriveEnd { state: DriveState::Unmet, ending, .. }) => (Occasion::Unmet, ending.clone()),
            Ok(DriveEnd { ending, .. }) => (Occasion::Paused, ending.clone()),
            Err(error) => (Occasion::Paused, format!("{error:#}")),
        };
        notifier.tell(occasion, message).await;
        end
    }

    async fn run(
        mut self,
        notifier: Notifier,
        starts_anyway: bool,
        interruption: &CancellationToken,
    ) -> Result<DriveEnd> {
        let run = self.setup.plan.runs().pop().context("the plan has no run")?;
        let folder = self.setup.folder.clone();
        let dir = folder.run(&run.key);
        let mut journal = Journal::open(&dir, &run.key)?;
        self.runnable.task_env.launcher.store = Store::open(&folder.snapshots())?;
        let store = self.runnable.task_env.launcher.store.clone();
        let branch = Branch::read(&folder, &self.spec, store, self.setup.secrets.clone())?;
        let step = self.ready_step(&run, journal.state().episodes.is_empty())?;
        reopen(&self.setup, &run, &mut journal, self.instruction.take())?;
        let Self { setup, spec, runnable, checks, model_changes, _lock, .. } = self;
        model_changes.iter().try_for_each(|change| journal.append(change).map(drop))?;
        settings::grants(&spec, &setup.plan).remember(&setup.plan);
        spec.write(&folder)?;
        folder.write_plan(&setup.plan)?;
        panel::remember_folder(&folder);
        ui::log::open(&folder.log_file());
        let isolation = runnable.task_env.launcher.isolation(&runnable.task_env.spec);
        ui::say(&summary::introduction(&folder, &setup.plan, &run.method, &spec, &branch.state.name, &isolation));

        let cap = setup.plan.execution.max_cost;
        let progress = Arc::new(DriveProgress::new(cap));
        let deadline = Instant::now() + spec.max_time.0;
        let branch = Arc::new(Mutex::new(branch));
        journal.state().episodes.iter().for_each(|episode| checks.follow(&branch, episode.start.workspace));
        let reviewer = Arc::new(DriveReviewer {
            controller: run.method.controller.clone(),
            limits: run.method.limits,
            deadline,
            progress: progress.clone(),
            branch,
            checks,
            step,
            task_env: runnable.task_env.clone(),
            grading: dir.join(episode::Run::GRADING),
            inbox: Inbox::of(&folder),
            notifier,
            starts_anyway,
            spec,
        });
        let so_far = [DueRun { run: run.clone(), outcome: Outcome::of(journal.state(), &run) }];
        let monitor = Monitor::new(Arc::new(Guard::new(cap)), progress.clone(), &so_far);
        let runner = Runner { setup, monitor, interruption: interruption.clone() };
        let suspension = loop {
            let control = DriveControl { reviewer: reviewer.clone(), deadline };
            let suspension = runner.attempt_until_done(&run, &runnable, &mut journal, Some(control)).await?;
            let Some(episode) = journal.state().episodes.last() else { break suspension };
            progress.show_activity("saving the work");
            let saved = save(episode, &reviewer, &dir).await.and_then(|()| RepositoryCopy::of(&folder).remove());
            progress.clear();
            let path = folder.path().display();
            saved.with_context(|| {
                format!("the work is safe in {path}, and `looparena resume` tries the branch again")
            })?;
            // The user may have said something during the last checks.
            let can_go_on = spent_budget(episode, &run.method.limits).is_none() && Instant::now() < deadline;
            if suspension.is_some() || reviewer.inbox.is_empty() || !can_go_on {
                break suspension;
            }
            reopen(&runner.setup, &run, &mut journal, None)?;
        };
        if !reviewer.inbox.is_empty() {
            warn!("an instruction of yours has not been taken up; `looparena resume` takes it");
        }
        let suspension = suspension.map(|suspension| (suspension.ending, suspension.cause));
        let report = DriveReport { is_running: false, suspension, ..DriveReport::read(&folder)? };
        let markdown = report::drive_markdown(&report);
        disk::write_atomically(
            &folder.path().join(place::SUMMARY_FILE),
            runner.setup.secrets.redact(&markdown).as_bytes(),
        )?;
        Ok(DriveEnd { summary: summary::conclusion(&folder, &report)?, state: report.state(), ending: report.ending() })
    }

    /// Gives the task's one step its tools, and if the drive is yet to start, its files and its whole goal.
    fn ready_step(&mut self, run: &PlannedRun, is_new: bool) -> Result<Step> {
        let task = Arc::make_mut(&mut self.runnable.task);
        let step = task.steps.first_mut().context("the task has no step")?;
        let keys = self.setup.secrets.keys_only();
        if is_new {
            if let Some(instruction) = self.instruction.take() {
                self.spec.goal += &format!("\n\n{}", self.setup.secrets.redact(&instruction));
                let prompts = &self.setup.settings(&run.method)?.prompts;
                step.instruction = prompts.drive_task(&self.spec.goal, &self.spec.checks)?;
            }
            (task.start, step.files) = RepositoryCopy::of(&self.setup.folder).bundles()?;
            if environments::can_be_used(&self.spec, &self.runnable.task_env) {
                environments::copy(&mut self.spec, &mut task.start, &keys)?;
            }
        }
        step.setup = Some(toolchain::mount_toolchains(&self.spec, &mut self.runnable.task_env, &keys)?);
        Ok(step.clone())
    }
}

/// Lets a drive go on if it has ended short of its goal, or if the user has more to say.
fn reopen(setup: &Setup, run: &PlannedRun, journal: &mut Journal, instruction: Option<String>) -> Result<()> {
    let Some(episode) = journal.state().episodes.last() else { return Ok(()) };
    let inbox = Inbox::of(&setup.folder);
    let has_ended_unmet = episode.verdict.is_some() && !is_met(episode);
    match spent_budget(episode, &run.method.limits) {
        Some(spent) if instruction.is_some() => bail!("{spent}"),
        Some(spent) if has_ended_unmet || !inbox.is_empty() => warn!("{spent}"),
        _ if instruction.is_some() || !inbox.is_empty() => {
            let prompts = &setup.settings(&run.method)?.prompts;
            let mut record = |text: String| {
                let remark = prompts.remark(&Remark::Instruction { text: setup.secrets.redact(&text).into() })?;
                journal.append(&Event::Reopened { instruction: Some(remark) }).map(drop)
            };
            inbox.deliver(&mut record)?;
            instruction.map_or(Ok(()), record)?;
        }
        _ if has_ended_unmet => drop(journal.append(&Event::Reopened { instruction: None })?),
        _ => {}
    }
    Ok(())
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
    let budgets = [
        (episode.cycles.len(), limits.max_cycles, "cycle"),
        (episode.counted_use().turns as usize, limits.max_turns, "turn"),
    ];
    let (used, _, unit) = budgets.into_iter().find(|(used, limit, _)| *used >= *limit as usize)?;
    Some(format!("the drive has used its {}; give it more with --max-{unit}s", counted(used, unit)))
}
