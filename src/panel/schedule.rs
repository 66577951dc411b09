//! Carries out a panel's runs, several at once and in the plan's order.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio_util::sync::CancellationToken;

use super::watch::Watch;
use super::{Panel, fork, material, seconds, slurm};
use crate::episode::{Run, RunHooks, Suspension};
use crate::journal::{Journal, Outcome, RunState, RunStatus};
use crate::plan::{Execution, Executor, PlannedTask, RunKey};
use crate::protocol::ending::Unscored;
use crate::util::disk;
use crate::workspace::Store;
use crate::workspace::usage::{DiskUsage, LargeFile};

/// An attempt waits this many times as long as a call's first retry.
const ATTEMPT_DELAY_FACTOR: f64 = 10.0;

/// What a run shares with the others of its panel, be they in this process or in jobs.
pub(super) trait Overseer: RunHooks {
    /// No call starts after this. Those in flight are paid for, so they are left to end.
    fn pause(&self, suspension: &Suspension);

    /// Takes note of a run that this process will not go on with.
    fn leave(&self, run: &Outcome);
}

pub struct Finish {
    pub outcomes: Vec<Outcome>,
    /// Why the panel stopped starting model calls, if it did.
    pub pause: Option<Suspension>,
    /// Runs that this process could not take up, with the cause.
    pub refused: Vec<String>,
    /// Slurm jobs that go on without this process.
    pub jobs_left: usize,
}

impl Panel {
    pub fn summary(&self) -> String {
        super::describe(&self.plan, &self.outcomes, false)
    }

    pub async fn execute(mut self, interruption: &CancellationToken) -> Result<Finish> {
        match self.plan.execution.executor {
            _ if self.outcomes.iter().all(Outcome::is_closed) => {}
            Executor::Local => slurm::ensure_no_jobs(&self.folder).await?,
            Executor::Slurm => {
                self.folder.write_plan(&self.plan)?;
                let submit = || slurm::submit_and_follow(&self.folder, &self.plan, interruption);
                let finish = submit().await?;
                let is_over = finish.jobs_left == 0 && finish.pause.is_none() && !interruption.is_cancelled();
                let is_due = !worth_another_try(&finish.outcomes).is_empty();
                return if is_over && is_due { submit().await } else { Ok(finish) };
            }
        }
        self.folder.write_plan(&self.plan)?;
        self.open_store()?;
        let panel = Arc::new(self);
        let first = panel.pass(&panel.outcomes, |_| true, interruption).await?;
        let due = worth_another_try(&first.outcomes);
        if interruption.is_cancelled() || due.is_empty() {
            return Ok(first);
        }
        let second = panel.pass(&first.outcomes, |run| due.contains(&run.key.id()), interruption).await?;
        Ok(Finish { pause: first.pause.or(second.pause), refused: [first.refused, second.refused].concat(), ..second })
    }

    /// Goes on with each open run that `is_due`. `outcomes` say where all the runs stand.
    async fn pass(
        self: &Arc<Self>,
        outcomes: &[Outcome],
        is_due: impl Fn(&Outcome) -> bool,
        interruption: &CancellationToken,
    ) -> Result<Finish> {
        let watch = Arc::new(Watch::new(&self.plan, outcomes));
        let runs = self.plan.runs().into_iter().zip(outcomes);
        let open =
            runs.filter(|((_, task), run)| !run.is_closed() && self.cases.contains_key(&material(task)) && is_due(run));
        // A run that has begun may lack only its grading, which costs nothing.
        let is_allowed = |outcome: &Outcome| outcome.standing != RunStatus::NotStarted || watch.refusal().is_none();
        let due = open.filter(|(_, outcome)| !interruption.is_cancelled() && is_allowed(outcome));
        let spawn = |((key, task), _): ((RunKey, &PlannedTask), _)| {
            let (panel, watch, task, interruption) = (self.clone(), watch.clone(), task.clone(), interruption.clone());
            tokio::spawn(async move { panel.execute_run(key, &task, &*watch, &interruption).await })
        };
        let results: Vec<_> =
            stream::iter(due).map(spawn).buffer_unordered(self.plan.execution.concurrency.max(1)).try_collect().await?;
        let refused = results.into_iter().filter_map(Result::err).map(|error| format!("{error:#}")).collect();
        Ok(Finish { outcomes: self.folder.outcomes(&self.plan), pause: watch.refusal(), refused, jobs_left: 0 })
    }

    pub(super) fn open_store(&mut self) -> Result<()> {
        let store = Store::open(&self.folder.snapshots())?;
        self.cases.values_mut().for_each(|case| case.task_env.launcher.store = store.clone());
        Ok(())
    }

    pub(super) async fn execute_run(
        &self,
        key: RunKey,
        task: &PlannedTask,
        watch: &dyn Overseer,
        interruption: &CancellationToken,
    ) -> Result<()> {
        let case = self.cases.get(&material(task)).context("the task was not prepared")?;
        let (dir, roles_by_step) = (self.folder.run(&key), self.roles_by_step(case, &key.method)?);
        let open = {
            let (folder, key, task, store) =
                (self.folder.clone(), key.clone(), task.clone(), case.task_env.launcher.store.clone());
            move || fork::inherit(&folder, &key, &task, &store).and_then(|()| Journal::open(&folder.run(&key), &key))
        };
        let mut journal = disk::blocking(open).await.inspect_err(|_| self.brake_if_full(watch))?;
        let run = Run {
            task: &case.task,
            task_env: &case.task_env,
            rules: &self.rules,
            hooks: watch,
            roles_by_step: &roles_by_step,
            dir: &dir,
        };
        let mut retries = Retries::new(&self.plan.execution, journal.state());
        while !journal.state().is_closed {
            let Err(suspension) = run.attempt(&mut journal, interruption.cancelled()).await else { break };
            self.brake_if_full(watch);
            if suspension.ending != Unscored::CostCap && (suspension.is_blocking || journal.is_broken()) {
                watch.pause(&suspension);
            }
            let Some(delay) = retries.delay_after(&suspension, journal.state()).filter(|_| watch.refusal().is_none())
            else {
                break;
            };
            if interruption.run_until_cancelled(tokio::time::sleep(delay)).await.is_none() {
                break;
            }
        }
        watch.leave(&Outcome::of(journal.state(), &self.plan, key, task));
        Ok(())
    }

    fn brake_if_full(&self, watch: &dyn Overseer) {
        if let Err(full) = disk::ensure_room(self.folder.path()) {
            let culprit = self.largest_run().map(|run| format!("; {run}")).unwrap_or_default();
            watch.pause(&Suspension::from(anyhow!("{full}{culprit}")));
        }
    }

    /// Names the run that takes the most of the disk, and its largest files.
    fn largest_run(&self) -> Option<String> {
        const FILES_NAMED: usize = 3;
        let dirs = self.plan.runs().into_iter().map(|(key, _)| self.folder.run(&key));
        let measured = dirs.map(|dir| (DiskUsage::of(std::slice::from_ref(&dir)), dir));
        let (usage, dir) = measured.max_by_key(|(usage, _)| usage.bytes).filter(|(usage, _)| usage.bytes >= 1 << 20)?;
        let describe = |file: &LargeFile| {
            let path = file.path.strip_prefix(&dir).unwrap_or(&file.path);
            format!("{} ({} MiB)", path.display(), file.bytes >> 20)
        };
        let large = usage.largest.iter().filter(|file| file.bytes >= 1 << 20);
        let files: Vec<_> = large.take(FILES_NAMED).map(describe).collect();
        let files = if files.is_empty() { "many small files".into() } else { files.join(", ") };
        Some(format!("the run in {} takes the most, {} MiB, with {files}", dir.display(), usage.bytes >> 20))
    }
}

/// The ids of the runs that stopped at a grading or a set-up which another run of their task has got through. That
/// may show that their own files were at fault.
fn worth_another_try(runs: &[Outcome]) -> BTreeSet<String> {
    let mut is_rewarded = BTreeMap::new();
    for run in runs {
        for (place, step) in run.steps.iter().enumerate() {
            *is_rewarded.entry((run.key.setting, &run.key.case_id, place)).or_default() |= !step.rewards.is_empty();
        }
    }
    let is_due = |run: &&Outcome| {
        let graded = run.steps.iter().take_while(|step| step.policy_pass.is_some()).count();
        let elsewhere: Option<&bool> = is_rewarded.get(&(run.key.setting, &run.key.case_id, graded));
        match run.standing {
            RunStatus::Suspended(Unscored::GraderError, _) => elsewhere == Some(&true),
            RunStatus::Suspended(Unscored::SandboxError, _) => {
                graded > 0 && graded == run.steps.len() && elsewhere.is_some()
            }
            _ => false,
        }
    };
    runs.iter().filter(is_due).map(|run| run.key.id()).collect()
}

/// Whether, and when, a run that stalled is tried again.
pub struct Retries<'a> {
    execution: &'a Execution,
    progress: usize,
    fruitless: u32,
}

impl<'a> Retries<'a> {
    pub fn new(execution: &'a Execution, state: &RunState) -> Self {
        Self { execution, progress: progress(state), fruitless: 0 }
    }

    pub fn delay_after(&mut self, suspension: &Suspension, state: &RunState) -> Option<std::time::Duration> {
        let before = std::mem::replace(&mut self.progress, progress(state));
        self.fruitless = if self.progress > before { 1 } else { self.fruitless + 1 };
        let delay = seconds(self.execution.retry_delay_seconds * ATTEMPT_DELAY_FACTOR * f64::from(self.fruitless));
        let delay = if suspension.ending == Unscored::ProviderError { delay } else { delay / 10 };
        (self.fruitless < self.execution.max_attempts && !suspension.is_final).then_some(delay)
    }
}

/// Grows with each model call that is answered, and each step that is graded.
fn progress(state: &RunState) -> usize {
    let calls = state.episodes.iter().flat_map(|episode| episode.meters.values()).map(|meter| meter.calls.len());
    calls.sum::<usize>() + state.episodes.iter().filter(|episode| episode.verdict.is_some()).count()
}
