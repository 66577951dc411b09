//! One run as the submitter sees it: its job, its journal as it grows, and its job's log.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::batch::Batch;
use super::cluster::State;
use crate::episode::RunHooks;
use crate::journal::{Folded, Folder, Outcome, RunStatus};
use crate::panel::watch::Watch;
use crate::plan::{Plan, PlannedTask};
use crate::protocol::ending::Unscored;
use crate::util::text::one_line;

const LONGEST_CACHING: Duration = Duration::from_secs(70);

/// A run's place in a job array.
pub struct Slot {
    pub batch: Arc<Batch>,
    pub array: u64,
    pub index: usize,
    pub state: State,
}

pub struct TrackedRun<'a> {
    folder: &'a Folder,
    plan: &'a Plan,
    task: &'a PlannedTask,
    pub outcome: Outcome,
    /// `None` while it is due a job.
    pub slot: Option<Slot>,
    /// Jobs in a row that got it no further.
    pub fruitless_jobs: u32,
    journal: Folded,
    /// How it stood when its job was submitted or found.
    before: Outcome,
    /// Its job was already ending when the user asked for the run to go on.
    is_owed_a_job: bool,
    pub has_had_a_job: bool,
    /// When its job was first seen to have completed, with the journal not yet closed.
    awaited_since: Option<Instant>,
}

/// How a job left its run.
pub struct JobEnd {
    /// For people.
    pub account: String,
    pub was_taken_up: bool,
    /// Another job could go on with it, and nobody asked for it to stop.
    pub was_cut_off: bool,
}

impl<'a> TrackedRun<'a> {
    pub fn new(
        folder: &'a Folder,
        plan: &'a Plan,
        task: &'a PlannedTask,
        outcome: Outcome,
        slot: Option<Slot>,
    ) -> Self {
        Self {
            folder,
            plan,
            task,
            is_owed_a_job: slot.as_ref().is_some_and(|slot| slot.state == State::Completing),
            has_had_a_job: false,
            awaited_since: None,
            before: outcome.clone(),
            outcome,
            slot,
            fruitless_jobs: 0,
            journal: Folded::default(),
        }
    }

    pub fn hand_to(&mut self, slot: Slot) {
        (self.slot, self.before) = (Some(slot), self.outcome.clone());
    }

    pub fn is_under_way(&self) -> bool {
        self.slot.as_ref().is_some_and(|slot| slot.state != State::Pending)
    }

    pub fn is_interrupted(&self) -> bool {
        matches!(self.outcome.standing, RunStatus::Running | RunStatus::Suspended(Unscored::Interrupted, _))
    }

    /// Grading costs nothing, so it is worth one job even when no call may start.
    pub fn may_need_only_grading(&self) -> bool {
        !self.has_had_a_job && self.outcome.steps.last().is_some_and(|step| step.ending.is_some())
    }

    /// A job completes only once its run is closed, but a network file system can hide that for a while.
    pub fn is_journal_late(&mut self, end: Option<State>) -> bool {
        let is_behind = end == Some(State::Completed) && !self.outcome.is_closed();
        is_behind && self.awaited_since.get_or_insert_with(Instant::now).elapsed() < LONGEST_CACHING
    }

    pub fn catch_up(&mut self, watch: &Watch) {
        let (key, lines) = (&self.outcome.key, self.journal.lines);
        if self.journal.read_on(&self.folder.journal(key), |_, _| {}).is_err() {
            // A network file system can show a write in part. Real damage is named when the panel ends.
            self.journal = Folded::default();
        } else if self.journal.lines > lines {
            let now = Outcome::of(&self.journal.state, self.plan, key.clone(), self.task);
            watch.follow(&self.outcome, &now, &self.journal.state);
            self.outcome = now;
        }
    }

    /// Reads the log of its job, which has ended, and passes on its warnings. `None` if the run had no job.
    pub fn part_from_job(&mut self, watch: &Watch, end: Option<State>) -> Option<JobEnd> {
        let Slot { batch, array, index, .. } = self.slot.take()?;
        (self.journal, self.has_had_a_job) = (Folded::default(), true);
        let (log, mut tail_line) = (batch.log(index), None);
        for line in File::open(&log).into_iter().flat_map(|file| BufReader::new(file).lines().map_while(Result::ok)) {
            match line.strip_prefix("warning: ") {
                Some(warning) => watch.warn(warning),
                None => tail_line = Some(one_line(&line, 500)),
            }
        }
        let how = end.map_or("left the queue".into(), |state| format!("ended as {state}"));
        let account = match (tail_line, end) {
            (Some(words), _) => format!("job {array}_{index} {how}, and {} ends: {words}", log.display()),
            (None, Some(State::Failed)) => {
                format!("job {array}_{index} {how} with no log; can its node reach {}?", batch.dir.display())
            }
            (None, _) => format!("job {array}_{index} {how}"),
        };
        let was_taken_up = self.outcome.attempts > self.before.attempts || self.before.standing == RunStatus::Running;
        // Slurm forgets a job a few minutes after its end.
        let was_killed = matches!(end, Some(State::Failed) | None) && was_taken_up && self.is_interrupted();
        let is_due = std::mem::take(&mut self.is_owed_a_job) || was_killed || end.is_some_and(State::is_mishap);
        self.fruitless_jobs =
            if progress(&self.outcome) > progress(&self.before) { 0 } else { self.fruitless_jobs + 1 };
        Some(JobEnd { account, was_taken_up, was_cut_off: is_due && !self.outcome.is_closed() })
    }
}

fn progress(run: &Outcome) -> usize {
    run.calls() + run.steps.iter().filter(|step| step.policy_pass.is_some()).count()
}
