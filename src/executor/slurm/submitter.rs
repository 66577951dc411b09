//! Hands Slurm the runs that have no job, and follows all of them through their journals.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use async_trait::async_trait;
use tokio::signal::unix::{SignalKind, signal};
use tracing::{debug, info, warn};

use super::batch::Batch;
use super::cluster::{self, JobState, QueuedJob};
use super::shared_state::SharedState;
use super::tracked_run::{ArraySlot, TrackedRun};
use crate::episode::Suspension;
use crate::journal::{Folder, Outcome, RunStatus};
use crate::model::Approval;
use crate::plan::Execution;
use crate::protocol::ending::Unscored;
use crate::runner::{AttemptPolicy, DueRun, Executor, GuardState, Monitor, RunSource, Runner, Unfinished};
use crate::util::text::counted;

const TICK: Duration = Duration::from_millis(500);
/// Each squeue loads the slurmctld that the whole cluster shares, so the interval between calls grows up to this.
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(30);
/// How long jobs whose runs are all closed may take to leave the queue.
const MAX_EXIT_WAIT: Duration = Duration::from_secs(10);
/// The panel pauses when this many jobs in a row fail without starting their runs.
const MAX_FAILED_STARTS: u32 = 3;
const MAX_CANCELS: u32 = 10;
/// Reasons for a pending job that need no action from the user.
const NORMAL_PENDING_REASONS: [&str; 6] =
    ["None", "Priority", "Resources", "JobArrayTaskLimit", "Dependency", "BeginTime"];

pub struct SlurmExecutor {
    /// What the user has allowed. The jobs get these, since their machines may lack the user's home folder.
    pub approvals: Vec<Approval>,
}

#[async_trait(?Send)]
impl Executor for SlurmExecutor {
    /// Ctrl-C cancels the jobs. Any other signal is treated as a logout, and leaves them running.
    async fn execute(&self, runner: &Arc<Runner>, source: &mut dyn RunSource) -> Result<Unfinished> {
        let mut ctrl_c = signal(SignalKind::interrupt())?;
        // A signal does not interrupt this, since Ctrl-C needs the list of jobs to cancel.
        let mut submitter = Submitter::new(runner, source, &self.approvals).await?;
        submitter.follow().await?;
        if runner.interruption.is_cancelled() && tokio::time::timeout(TICK, ctrl_c.recv()).await.is_ok() {
            submitter.cancel_all().await.context("the jobs may still be running")?;
        }
        Ok(Unfinished { jobs_left: submitter.slots().count(), refused: submitter.refused })
    }
}

struct Submitter<'a> {
    runner: &'a Runner,
    folder: &'a Folder,
    execution: &'a Execution,
    monitor: &'a Monitor,
    source: &'a mut dyn RunSource,
    approvals: &'a [Approval],
    shared: SharedState,
    array_limit: usize,
    /// The runs that are not yet finished, in the order in which they were taken.
    runs: BTreeMap<usize, TrackedRun<'a>>,
    /// How many runs were ever in `runs`.
    taken: usize,
    /// The site refused more jobs. Submitting resumes at the first check of the queue that finds none of ours.
    is_queue_full: bool,
    failed_starts: u32,
    refused: Vec<String>,
}

impl<'a> Submitter<'a> {
    /// Follows the jobs that an earlier submitter left, and writes the shared state anew from the journals.
    async fn new(runner: &'a Runner, source: &'a mut dyn RunSource, approvals: &'a [Approval]) -> Result<Self> {
        let folder = &runner.setup.folder;
        let execution = &runner.setup.plan.execution;
        let mut submitter = Self {
            runner,
            folder,
            execution,
            monitor: &runner.monitor,
            source,
            approvals,
            shared: SharedState::of(folder),
            array_limit: cluster::array_limit().await?,
            runs: BTreeMap::new(),
            taken: 0,
            is_queue_full: false,
            failed_starts: 0,
            refused: Vec::new(),
        };
        submitter.shared.reopen(execution.max_cost)?;
        // The queue first: a job that ends in between has then left its journal complete.
        let mut slots = live_slots(folder).await?;
        submitter.shared.spent()?;
        let guard = &runner.monitor.guard;
        // These include accounts that belong to no run, such as a Type I build's authors.
        let mut bills = guard.bills();
        for DueRun { run, outcome } in DueRun::read_all(folder, &runner.setup.plan) {
            let id = run.key.id();
            let slot = slots.remove(&id);
            guard.set_billed(&id, outcome.known_billed());
            match &slot {
                // A running job keeps its own bill up to date.
                Some(slot) if slot.state != JobState::Pending => bills.remove(&id),
                _ => bills.insert(id, outcome.known_billed()),
            };
            if slot.is_some() && !outcome.is_closed() {
                submitter.track(TrackedRun::new(folder, run, slot));
            }
        }
        bills.iter().try_for_each(|(account, usd)| submitter.shared.set_billed(account, *usd))?;
        let arrays = submitter.arrays();
        if !arrays.is_empty() {
            info!("Slurm already has jobs for {}", counted(submitter.slots().count(), "run"));
        }
        for array in arrays {
            // It fails for an array with nothing left to start.
            cluster::throttle(array, execution.concurrency).await.ok();
        }
        Ok(submitter)
    }

    fn track(&mut self, run: TrackedRun<'a>) {
        self.taken += 1;
        self.runs.insert(self.taken, run);
    }

    fn take_due_runs(&mut self) {
        let room = if self.source.is_adaptive() { self.execution.concurrency } else { usize::MAX };
        // These have the jobs of an earlier submitter.
        let mut tracked = None::<HashSet<String>>;
        while self.runs.len() < room
            && let Some(DueRun { run, .. }) = self.source.next()
        {
            let tracked = tracked.get_or_insert_with(|| self.runs.values().map(|run| run.outcome.key.id()).collect());
            let is_tracked = tracked.contains(&run.key.id());
            let run = TrackedRun::new(self.folder, run, None);
            match &run.outcome.status {
                RunStatus::Closed => self.source.finished(&run.outcome),
                _ if is_tracked => {}
                RunStatus::Damaged(cause) => self.refused.push(cause.clone()),
                _ => self.track(run),
            }
        }
    }

    /// A job stays tracked until it has ended, since it holds a slot and may still be billed.
    async fn cancel_unneeded(&mut self) {
        if !self.source.is_adaptive() {
            return;
        }
        let is_needed = |run: &TrackedRun| self.source.is_needed(&run.outcome.key.id());
        self.runs.retain(|_, run| run.slot.is_some() || is_needed(run));
        let mut jobs = Vec::new();
        for run in self.runs.values_mut().filter(|run| !run.is_cancelled && !is_needed(run)) {
            run.is_cancelled = true;
            jobs.extend(run.slot.as_ref().map(|slot| (slot.array, slot.index)));
        }
        if !jobs.is_empty() {
            // It fails for a job that has just ended. One that it misses only runs to its end.
            cluster::cancel_jobs(&jobs).await.ok();
        }
    }

    fn is_paused(&self) -> bool {
        self.monitor.guard.admit().is_err()
    }

    fn slots(&self) -> impl Iterator<Item = &ArraySlot> {
        self.runs.values().filter_map(|run| run.slot.as_ref())
    }

    fn arrays(&self) -> BTreeSet<u64> {
        self.slots().map(|slot| slot.array).collect()
    }

    async fn follow(&mut self) -> Result<()> {
        let began = Instant::now();
        let mut asked = began;
        let mut last_open = began;
        loop {
            self.take_due_runs();
            self.cancel_unneeded().await;
            self.submit().await?;
            if self.runs.is_empty() || self.execution.detaches {
                return Ok(());
            }
            if self.runner.interruption.run_until_cancelled(tokio::time::sleep(TICK)).await.is_none() {
                return Ok(());
            }
            self.runs.values_mut().filter(|run| run.is_under_way()).for_each(|run| run.read_journal(self.monitor));
            let is_nearly_over = self.runs.values().all(|run| run.outcome.is_closed());
            if !is_nearly_over {
                last_open = Instant::now();
            } else if last_open.elapsed() > MAX_EXIT_WAIT {
                last_open = Instant::now();
                std::mem::take(&mut self.runs).values_mut().for_each(|run| _ = self.handle_job_end(run, None));
            }
            if is_nearly_over || asked.elapsed() >= (began.elapsed() / 20).min(MAX_POLL_INTERVAL) {
                // The jobs keep running while slurmctld is unreachable.
                if let Err(error) = self.check_queue().await {
                    warn!("{error:#}; trying again");
                }
                self.is_queue_full &= !self.arrays().is_empty();
                asked = Instant::now();
            }
        }
    }

    /// An array waits for those before it, where that is needed for `-n` to hold for the whole panel.
    async fn submit(&mut self) -> Result<()> {
        if self.is_paused() {
            self.runs.retain(|_, run| run.slot.is_some() || run.may_need_only_grading());
        }
        let mut size = self.array_limit;
        while !self.is_queue_full && !self.runner.interruption.is_cancelled() {
            let live = self.arrays();
            let all_fit = self.runs.len() <= self.execution.concurrency;
            let after = if all_fit { BTreeSet::new() } else { live.clone() };
            let due: Vec<_> = self.runs.values_mut().filter(|run| run.slot.is_none()).take(size).collect();
            // Resubmissions are collected into one array. Otherwise each would wait for the one before it.
            if due.is_empty() || (!after.is_empty() && due.iter().all(|run| run.has_had_a_job)) {
                break;
            }
            let keys = due.iter().map(|run| run.outcome.key.clone()).collect();
            let batch = Arc::new(Batch::create(self.folder, keys, self.approvals)?);
            match cluster::submit(&batch, &self.execution.sbatch, self.execution.concurrency, &after).await {
                Ok(array) => {
                    let count = counted(due.len(), "run");
                    let at_once = self.execution.concurrency;
                    info!("Submitted {count} as job array {array}, at most {at_once} at once");
                    for (index, run) in due.into_iter().enumerate() {
                        run.assign_slot(ArraySlot { batch: batch.clone(), array, index, state: JobState::Pending });
                    }
                }
                Err(full) if cluster::is_queue_full(&full) => {
                    std::fs::remove_dir_all(&batch.dir)?;
                    size = due.len() / 2;
                    self.is_queue_full = size == 0 || !live.is_empty();
                    if self.is_queue_full && live.is_empty() && self.execution.detaches {
                        return Err(full);
                    } else if self.is_queue_full {
                        warn!(
                            "the site takes no more jobs ({full}); the rest are submitted later, by this process or a resume"
                        );
                    }
                }
                Err(error) if live.is_empty() => return Err(error),
                Err(error) => {
                    return Err(
                        error.context("some runs were not submitted; the others go on, and a resume follows them")
                    );
                }
            }
        }
        Ok(())
    }

    /// Reads the jobs' states from Slurm, and handles the jobs that have ended.
    async fn check_queue(&mut self) -> Result<()> {
        let jobs = cluster::queue(self.slots().map(|slot| &slot.batch.name)).await?;
        for job in
            jobs.iter().filter(|job| job.state == JobState::Pending && !NORMAL_PENDING_REASONS.contains(&&*job.reason))
        {
            let QueuedJob { array, reason, .. } = job;
            let is_held = reason.to_lowercase().contains("held");
            let remedy = if is_held { format!("; `scontrol release {array}` lets them go on") } else { String::new() };
            warn!("Slurm is holding back jobs of array {array}: {reason}{remedy}");
        }
        let states: HashMap<_, _> = jobs.iter().map(|job| ((job.array, job.index), job.state)).collect();
        if let Some(suspension) = self.shared.shared_pause() {
            self.monitor.guard.pause(&suspension);
        }
        let mut ended = BTreeMap::new();
        for (&place, run) in &mut self.runs {
            let Some(slot) = &mut run.slot else { continue };
            match states.get(&(slot.array, slot.index)).copied() {
                Some(state) if !state.has_ended() => slot.state = state,
                end => ended.extend([(place, end)]),
            }
        }
        // The bills are updated first, to tell a job that met the cap from one that could not start.
        let begun = self.runs.iter_mut().filter(|(place, run)| run.is_under_way() || ended.contains_key(place));
        begun.for_each(|(_, run)| run.read_journal(self.monitor));
        for (place, end) in ended {
            if let Some(mut run) = self.runs.remove(&place)
                && (run.is_journal_late(end) || self.handle_job_end(&mut run, end))
            {
                self.runs.insert(place, run);
            }
        }
        self.cancel_if_paused().await
    }

    /// Handles a run whose job has ended. `end` is `None` if Slurm has forgotten the job. True if it needs another job.
    fn handle_job_end(&mut self, run: &mut TrackedRun, end: Option<JobState>) -> bool {
        let Some(job_end) = run.read_job_end(end) else { return false };
        debug!(run = run.outcome.key.id(), has_started_run = job_end.has_started_run, "{}", job_end.description);
        if !run.outcome.is_closed() && !self.source.is_needed(&run.outcome.key.id()) {
            let status = RunStatus::Suspended(Unscored::Interrupted, job_end.description);
            self.monitor.finish(&Outcome { status, ..run.outcome.clone() });
            self.source.finished(&run.outcome);
            return false;
        }
        let is_paused = self.is_paused();
        let why = Suspension::new(Unscored::Interrupted, &job_end.description);
        // A job's wait in the queue stands in for the delay.
        let has_attempts_left =
            run.attempts.next(&AttemptPolicy::new(self.execution, None), &why, &run.outcome).is_some();
        if job_end.needs_another_job && !is_paused && has_attempts_left {
            info!("{}: {}; it goes on in another job", run.outcome.key.id(), job_end.description);
            return true;
        }
        if job_end.has_started_run {
            self.failed_starts = 0;
        } else if is_paused && !run.outcome.is_closed() {
            return false;
        } else if end == Some(JobState::Failed) {
            self.failed_starts += 1;
        }
        if self.failed_starts >= MAX_FAILED_STARTS {
            let cause = format!("{MAX_FAILED_STARTS} jobs in a row could not start; the last: {}", job_end.description);
            self.monitor.guard.pause(&Suspension::new(Unscored::SandboxError, cause));
        }
        let has_own_cause = run.outcome.is_closed() || (job_end.has_started_run && !run.is_interrupted());
        let status = match has_own_cause {
            true => run.outcome.status.clone(),
            false => RunStatus::Suspended(Unscored::SandboxError, job_end.description),
        };
        self.monitor.finish(&Outcome { status, ..run.outcome.clone() });
        self.source.finished(&run.outcome);
        false
    }

    /// Cancels the pending jobs of a paused panel, which would exit as soon as they started.
    async fn cancel_if_paused(&mut self) -> Result<()> {
        let Err(suspension) = self.monitor.guard.admit() else { return Ok(()) };
        if suspension.ending != Unscored::CostCap {
            self.shared.share_pause(&suspension)?;
        }
        let is_pending = |run: &&TrackedRun| run.slot.as_ref().is_some_and(|slot| slot.state == JobState::Pending);
        let pending: Vec<_> = self.runs.values().filter(is_pending).collect();
        // With a filter, scancel takes all of an array's pending tasks, whichever are named.
        if !pending.is_empty() && !pending.iter().any(|run| run.may_need_only_grading()) {
            cluster::cancel(&self.arrays(), true).await?;
        }
        Ok(())
    }

    /// Returns when the jobs have closed their journals.
    async fn cancel_all(&mut self) -> Result<()> {
        let names: BTreeSet<_> = self.slots().map(|slot| slot.batch.name.clone()).collect();
        if !names.is_empty() {
            info!("Cancelling the jobs");
        }
        // scancel fails for an array that has just ended, so only the queue says whether it worked.
        let mut arrays = self.arrays();
        for round in 1.. {
            if !arrays.is_empty() {
                // Pending jobs are cancelled first, or the end of one array would start the next.
                cluster::cancel(&arrays, true).await.ok();
                cluster::cancel(&arrays, false)
                    .await
                    .or_else(|error| if round < MAX_CANCELS { Ok(()) } else { Err(error) })?;
            }
            let jobs = cluster::with_retries(|| cluster::queue(&names)).await?;
            if jobs.iter().all(|job| job.state.has_ended()) {
                break;
            }
            let uncancelled = jobs.iter().filter(|job| matches!(job.state, JobState::Pending | JobState::Running));
            arrays = uncancelled.map(|job| job.array).collect();
            tokio::time::sleep(TICK * 2).await;
        }
        self.runs.clear();
        Ok(())
    }
}

/// The pending and running jobs, by the id of their run.
async fn live_slots(folder: &Folder) -> Result<HashMap<String, ArraySlot>> {
    let batches: HashMap<_, _> =
        Batch::all(folder)?.into_iter().map(|batch| (batch.name.clone(), Arc::new(batch))).collect();
    let jobs = cluster::with_retries(|| cluster::queue(batches.keys())).await;
    let jobs = jobs.context("cannot tell which runs already have jobs")?;
    let slot = |job: QueuedJob| {
        let batch = batches.get(&job.name)?.clone();
        Some((
            batch.runs.get(job.index)?.id(),
            ArraySlot { batch, array: job.array, index: job.index, state: job.state },
        ))
    };
    Ok(jobs.into_iter().filter(|job| !job.state.has_ended()).filter_map(slot).collect())
}
