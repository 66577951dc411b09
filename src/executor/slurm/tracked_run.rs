//! One run as the submitter sees it: its job, its journal as it grows, and its job's log.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::batch::Batch;
use super::cluster::JobState;
use crate::journal::{FoldedJournal, Folder, Outcome, RunStatus};
use crate::plan::PlannedRun;
use crate::protocol::ending::Unscored;
use crate::runner::{Attempts, Monitor};
use crate::util::text::one_line;

/// How long a network file system may hide another machine's writes.
const MAX_CACHE_DELAY: Duration = Duration::from_secs(70);

/// A run's place in a job array.
pub struct ArraySlot {
    pub batch: Arc<Batch>,
    pub array: u64,
    pub index: usize,
    pub state: JobState,
}

pub struct TrackedRun<'a> {
    folder: &'a Folder,
    run: PlannedRun,
    pub outcome: Outcome,
    /// `None` while the run waits to be submitted.
    pub slot: Option<ArraySlot>,
    /// Each job counts as one attempt.
    pub attempts: Attempts,
    journal: FoldedJournal,
    /// The outcome when the run's job was submitted or found.
    before: Outcome,
    /// Its job was already ending when the user asked for the run to go on.
    was_ending_at_resume: bool,
    pub has_had_a_job: bool,
    /// Because its source no longer needs it.
    pub is_cancelled: bool,
    /// When its job was first seen to have completed, with the journal not yet closed.
    awaited_since: Option<Instant>,
}

/// How a job left its run.
pub struct JobEnd {
    /// For a message to the user.
    pub description: String,
    /// Whether the job began an attempt at the run.
    pub has_started_run: bool,
    /// The run is unfinished, and neither its own work nor a person stopped it.
    pub needs_another_job: bool,
}

impl<'a> TrackedRun<'a> {
    pub fn new(folder: &'a Folder, run: PlannedRun, slot: Option<ArraySlot>) -> Self {
        // Read now, after the queue: a job that ended in between has left its journal complete.
        let outcome = Outcome::read(folder, &run);
        Self {
            folder,
            run,
            attempts: Attempts::new(&outcome),
            was_ending_at_resume: slot.as_ref().is_some_and(|slot| slot.state == JobState::Completing),
            has_had_a_job: false,
            is_cancelled: false,
            awaited_since: None,
            before: outcome.clone(),
            outcome,
            slot,
            journal: FoldedJournal::default(),
        }
    }

    pub fn assign_slot(&mut self, slot: ArraySlot) {
        self.slot = Some(slot);
        self.before = self.outcome.clone();
    }

    pub fn is_under_way(&self) -> bool {
        self.slot.as_ref().is_some_and(|slot| slot.state != JobState::Pending)
    }

    pub fn is_interrupted(&self) -> bool {
        matches!(self.outcome.status, RunStatus::Running | RunStatus::Suspended(Unscored::Interrupted, _))
    }

    /// Grading costs nothing, so it is worth one job even when no call may start.
    pub fn may_need_only_grading(&self) -> bool {
        !self.has_had_a_job && self.outcome.steps.last().is_some_and(|step| step.ending.is_some())
    }

    /// A job completes only once its run is closed, but a network file system can hide that for a while.
    pub fn is_journal_late(&mut self, end: Option<JobState>) -> bool {
        let is_behind = end == Some(JobState::Completed) && !self.outcome.is_closed();
        is_behind && self.awaited_since.get_or_insert_with(Instant::now).elapsed() < MAX_CACHE_DELAY
    }

    pub fn read_journal(&mut self, monitor: &Monitor) {
        let lines = self.journal.lines;
        if self.journal.read_new_lines(&self.folder.journal(&self.run.key), |_, _| {}).is_err() {
            // A network file system can show a write in part. Real damage is named when the panel ends.
            self.journal = FoldedJournal::default();
        } else if self.journal.lines > lines {
            self.outcome = monitor.follow(&self.run, &self.outcome, &self.journal.state);
        }
    }

    /// Reads the log of its job, which has ended, and passes on its warnings. `None` if the run had no job.
    pub fn read_job_end(&mut self, end: Option<JobState>) -> Option<JobEnd> {
        let ArraySlot { batch, array, index, .. } = self.slot.take()?;
        self.journal = FoldedJournal::default();
        self.has_had_a_job = true;
        let log = batch.log(index);
        let mut last_line = None;
        for line in File::open(&log).into_iter().flat_map(|file| BufReader::new(file).lines().map_while(Result::ok)) {
            match line.strip_prefix("warning: ") {
                Some(warning) => tracing::warn!("{warning}"),
                None => last_line = Some(one_line(&line, 500)),
            }
        }
        let how = end.map_or("left the queue".into(), |state| format!("ended as {state}"));
        let description = match (last_line, end) {
            (Some(line), _) => format!("job {array}_{index} {how}, and {} ends: {line}", log.display()),
            (None, Some(JobState::Failed)) => {
                format!("job {array}_{index} {how} with no log; can its node reach {}?", batch.dir.display())
            }
            (None, _) => format!("job {array}_{index} {how}"),
        };
        let has_started_run = self.outcome.attempts > self.before.attempts || self.before.status == RunStatus::Running;
        // Slurm forgets a job a few minutes after its end.
        let was_killed = matches!(end, Some(JobState::Failed) | None) && has_started_run && self.is_interrupted();
        let is_due = std::mem::take(&mut self.was_ending_at_resume)
            || was_killed
            || end.is_some_and(JobState::is_ended_by_cluster);
        Some(JobEnd { description, has_started_run, needs_another_job: is_due && !self.outcome.is_closed() })
    }
}
