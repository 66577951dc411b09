//! Hands Slurm the runs that have no job, and follows all of them through their journals.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::batch::Batch;
use super::board::Board;
use super::cluster::{self, Job, State};
use super::followed::{Slot, TrackedRun};
use crate::episode::{RunHooks, Suspension};
use crate::journal::{Folder, Outcome, RunStatus};
use crate::model::Approval;
use crate::panel::schedule::{Finish, Overseer};
use crate::panel::watch::Watch;
use crate::plan::{Execution, Plan};
use crate::protocol::ending::Unscored;
use crate::util::text::counted;

const TICK: Duration = Duration::from_millis(500);
/// Each squeue burdens the whole cluster's controller, so it is asked less and less often, down to this.
const LONGEST_QUEUE_PAUSE: Duration = Duration::from_secs(30);
/// How long jobs whose runs are all closed may take to leave the queue.
const LAST_WAIT: Duration = Duration::from_secs(10);
/// Jobs in a row that end without taking up their runs, before the panel pauses.
const FALSE_STARTS: u32 = 3;
const MAX_CANCELS: u32 = 10;
/// Reasons for waiting that pass by themselves.
const USUAL_REASONS: [&str; 6] = ["None", "Priority", "Resources", "JobArrayTaskLimit", "Dependency", "BeginTime"];

struct Submitter<'a> {
    folder: &'a Folder,
    execution: &'a Execution,
    watch: Watch,
    board: Board,
    array_limit: usize,
    /// The runs that are not yet left, by their place in the plan.
    runs: BTreeMap<usize, TrackedRun<'a>>,
    /// The site takes no more jobs until ours have ended, or with none of ours until it is next asked.
    is_queue_full: bool,
    false_starts: u32,
    refused: Vec<String>,
    approvals: Vec<Approval>,
}

/// Ctrl-C cancels the jobs. Any other signal is taken for a login that ends, and leaves them running.
pub async fn submit_and_follow(folder: &Folder, plan: &Plan, interruption: &CancellationToken) -> Result<Finish> {
    let mut ctrl_c = signal(SignalKind::interrupt())?;
    // It does not give way to a signal at once, since Ctrl-C must know which jobs to cancel.
    let mut submitter = Submitter::take_stock(folder, plan).await?;
    submitter.follow(interruption).await?;
    if interruption.is_cancelled() && tokio::time::timeout(TICK, ctrl_c.recv()).await.is_ok() {
        submitter.cancel_all().await.context("the jobs may still be running")?;
    }
    let jobs_left = submitter.runs.values().filter(|run| run.slot.is_some()).count();
    Ok(Finish {
        outcomes: folder.outcomes(plan),
        pause: submitter.watch.refusal(),
        refused: submitter.refused,
        jobs_left,
    })
}

impl<'a> Submitter<'a> {
    async fn take_stock(folder: &'a Folder, plan: &'a Plan) -> Result<Self> {
        let (execution, array_limit) = (&plan.execution, cluster::array_limit().await?);
        let mut board = Board::of(folder);
        board.reopen(execution.max_cost)?;
        // The queue first: a job that ends in between has then left its journal complete.
        let mut slots = live_slots(folder).await?;
        board.spent()?;
        let outcomes = folder.outcomes(plan);
        let watch = Watch::new(plan, &outcomes);
        let (mut runs, mut refused) = (BTreeMap::new(), Vec::new());
        for (place, (outcome, (_, task))) in outcomes.into_iter().zip(plan.runs()).enumerate() {
            let slot = slots.remove(&outcome.key.id());
            // A running job keeps its own bill up to date.
            if slot.as_ref().is_none_or(|slot| slot.state == State::Pending) {
                board.post(&outcome.key, outcome.known_billed())?;
            }
            match &outcome.standing {
                RunStatus::Closed => {}
                RunStatus::Damaged(cause) => refused.push(cause.clone()),
                _ => drop(runs.insert(place, TrackedRun::new(folder, plan, task, outcome, slot))),
            }
        }
        let submitter = Self {
            folder,
            execution,
            watch,
            board,
            array_limit,
            runs,
            is_queue_full: false,
            false_starts: 0,
            refused,
            approvals: super::job::approvals(plan),
        };
        let arrays = submitter.arrays();
        if !arrays.is_empty() {
            submitter.watch.say(&format!("Slurm already has jobs for {}", counted(submitter.slots().count(), "run")));
        }
        for array in arrays {
            // It fails for an array with nothing left to start.
            cluster::throttle(array, execution.concurrency).await.ok();
        }
        Ok(submitter)
    }

    fn slots(&self) -> impl Iterator<Item = &Slot> {
        self.runs.values().filter_map(|run| run.slot.as_ref())
    }

    fn arrays(&self) -> BTreeSet<u64> {
        self.slots().map(|slot| slot.array).collect()
    }

    async fn follow(&mut self, interruption: &CancellationToken) -> Result<()> {
        let (began, mut asked, mut last_open) = (Instant::now(), Instant::now(), Instant::now());
        loop {
            self.submit(interruption).await?;
            if self.runs.is_empty() || self.execution.detaches {
                return Ok(());
            }
            if interruption.run_until_cancelled(tokio::time::sleep(TICK)).await.is_none() {
                return Ok(());
            }
            self.runs.values_mut().filter(|run| run.is_under_way()).for_each(|run| run.catch_up(&self.watch));
            let is_nearly_over = self.runs.values().all(|run| run.outcome.is_closed());
            if !is_nearly_over {
                last_open = Instant::now();
            } else if last_open.elapsed() > LAST_WAIT {
                std::mem::take(&mut self.runs).values_mut().for_each(|run| _ = self.conclude(run, None));
            }
            if is_nearly_over || asked.elapsed() >= (began.elapsed() / 20).min(LONGEST_QUEUE_PAUSE) {
                // The jobs go on while their controller is away.
                if let Err(error) = self.review().await {
                    self.watch.warn(&format!("{error:#}; trying again"));
                }
                self.is_queue_full &= !self.arrays().is_empty();
                asked = Instant::now();
            }
        }
    }

    /// An array waits for those before it, where that is needed for `-n` to hold for the whole panel.
    async fn submit(&mut self, interruption: &CancellationToken) -> Result<()> {
        if self.watch.refusal().is_some() {
            self.runs.retain(|_, run| run.slot.is_some() || run.may_need_only_grading());
        }
        let mut size = self.array_limit;
        while !self.is_queue_full && !interruption.is_cancelled() {
            let (live, all_fit) = (self.arrays(), self.runs.len() <= self.execution.concurrency);
            let after = if all_fit { BTreeSet::new() } else { live.clone() };
            let due: Vec<_> = self.runs.values_mut().filter(|run| run.slot.is_none()).take(size).collect();
            // Runs that were cut off are gathered, or each would be an array that waits for the last.
            if due.is_empty() || (!after.is_empty() && due.iter().all(|run| run.has_had_a_job)) {
                break;
            }
            let keys = due.iter().map(|run| run.outcome.key.clone()).collect();
            let batch = Arc::new(Batch::create(self.folder, keys, &self.approvals)?);
            match cluster::submit(&batch, &self.execution.sbatch, self.execution.concurrency, &after).await {
                Ok(array) => {
                    let (count, at_once) = (counted(due.len(), "run"), self.execution.concurrency);
                    self.watch.say(&format!("Submitted {count} as job array {array}, at most {at_once} at once"));
                    for (index, run) in due.into_iter().enumerate() {
                        run.hand_to(Slot { batch: batch.clone(), array, index, state: State::Pending });
                    }
                }
                Err(full) if cluster::is_queue_full(&full) => {
                    std::fs::remove_dir_all(&batch.dir)?;
                    size = due.len() / 2;
                    self.is_queue_full = size == 0 || !live.is_empty();
                    if self.is_queue_full && live.is_empty() && self.execution.detaches {
                        return Err(full);
                    } else if self.is_queue_full {
                        self.watch.warn(&format!(
                            "the site takes no more jobs ({full}); the rest are submitted later, by this process or a resume"
                        ));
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

    /// Asks Slurm how the jobs stand, and acts on it.
    async fn review(&mut self) -> Result<()> {
        let jobs = cluster::queue(self.slots().map(|slot| &slot.batch.name)).await?;
        for job in jobs.iter().filter(|job| job.state == State::Pending && !USUAL_REASONS.contains(&&*job.reason)) {
            let Job { array, reason, .. } = job;
            let is_held = reason.to_lowercase().contains("held");
            let mend = if is_held { format!("; `scontrol release {array}` lets them go on") } else { String::new() };
            self.watch.warn(&format!("Slurm is holding back jobs of array {array}: {reason}{mend}"));
        }
        let states: HashMap<_, _> = jobs.iter().map(|job| ((job.array, job.index), job.state)).collect();
        if let Some(suspension) = self.board.paused() {
            self.watch.pause(&suspension);
        }
        let mut ended = BTreeMap::new();
        for (&place, run) in &mut self.runs {
            let Some(slot) = &mut run.slot else { continue };
            match states.get(&(slot.array, slot.index)).copied() {
                Some(state) if !state.has_ended() => slot.state = state,
                end => ended.extend([(place, end)]),
            }
        }
        // All the bills first: they tell a job that met the cap from one that could not start.
        let begun = self.runs.iter_mut().filter(|(place, run)| run.is_under_way() || ended.contains_key(place));
        begun.for_each(|(_, run)| run.catch_up(&self.watch));
        for (place, end) in ended {
            if let Some(mut run) = self.runs.remove(&place)
                && (run.is_journal_late(end) || self.conclude(&mut run, end))
            {
                self.runs.insert(place, run);
            }
        }
        self.brake().await
    }

    /// Deals with a run whose job has ended, in a way that Slurm may no longer know. True if it is due another job.
    fn conclude(&mut self, run: &mut TrackedRun, end: Option<State>) -> bool {
        let Some(parting) = run.part_from_job(&self.watch, end) else { return false };
        let is_halted = self.watch.refusal().is_some();
        if parting.was_cut_off && !is_halted && run.fruitless_jobs < self.execution.max_attempts {
            self.watch.say(&format!("{}: {}; it goes on in another job", run.outcome.key.id(), parting.account));
            return true;
        }
        if parting.was_taken_up {
            self.false_starts = 0;
        } else if is_halted && !run.outcome.is_closed() {
            return false;
        } else if end == Some(State::Failed) {
            self.false_starts += 1;
        }
        if self.false_starts >= FALSE_STARTS {
            let cause = format!("{FALSE_STARTS} jobs in a row could not start; the last: {}", parting.account);
            self.watch.pause(&Suspension::new(Unscored::SandboxError, cause));
        }
        let speaks_for_itself = run.outcome.is_closed() || (parting.was_taken_up && !run.is_interrupted());
        let standing = match speaks_for_itself {
            true => run.outcome.standing.clone(),
            false => RunStatus::Suspended(Unscored::SandboxError, parting.account),
        };
        self.watch.leave(&Outcome { standing, ..run.outcome.clone() });
        false
    }

    /// Jobs that could only start and stop again need not wait for their turn.
    async fn brake(&mut self) -> Result<()> {
        let Some(suspension) = self.watch.refusal() else { return Ok(()) };
        if suspension.ending != Unscored::CostCap && self.board.paused().is_none() {
            self.board.pause(&suspension)?;
        }
        let is_pending = |run: &&TrackedRun| run.slot.as_ref().is_some_and(|slot| slot.state == State::Pending);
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
            self.watch.say("Cancelling the jobs");
        }
        // scancel fails for an array that has just ended, so only the queue says whether it worked.
        let mut arrays = self.arrays();
        for round in 1.. {
            if !arrays.is_empty() {
                // Those that wait first, or the end of one array would start the next.
                cluster::cancel(&arrays, true).await.ok();
                cluster::cancel(&arrays, false)
                    .await
                    .or_else(|error| if round < MAX_CANCELS { Ok(()) } else { Err(error) })?;
            }
            let jobs = cluster::patiently(|| cluster::queue(&names)).await?;
            if jobs.iter().all(|job| job.state.has_ended()) {
                break;
            }
            let uncancelled = jobs.iter().filter(|job| matches!(job.state, State::Pending | State::Running));
            arrays = uncancelled.map(|job| job.array).collect();
            tokio::time::sleep(TICK * 2).await;
        }
        self.runs.clear();
        Ok(())
    }
}

/// By the run's id.
async fn live_slots(folder: &Folder) -> Result<HashMap<String, Slot>> {
    let batches: HashMap<_, _> =
        Batch::all(folder)?.into_iter().map(|batch| (batch.name.clone(), Arc::new(batch))).collect();
    let jobs = cluster::patiently(|| cluster::queue(batches.keys())).await;
    let jobs = jobs.context("cannot tell which runs already have jobs")?;
    let slot = |job: Job| {
        let batch = batches.get(&job.name)?.clone();
        Some((batch.runs.get(job.index)?.id(), Slot { batch, array: job.array, index: job.index, state: job.state }))
    };
    Ok(jobs.into_iter().filter(|job| !job.state.has_ended()).filter_map(slot).collect())
}
