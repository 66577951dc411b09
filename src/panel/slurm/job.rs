//! What a job does: one run, exactly as a local process would, with the board in place of shared memory.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use parking_lot::{Mutex, MutexGuard};
use tokio_util::sync::CancellationToken;

use super::batch::Batch;
use super::board::Board;
use crate::episode::{RunHooks, Suspension};
use crate::journal::{Busy, Event, Folder, Outcome, RunState, RunStatus};
use crate::model::{Approval, Variables};
use crate::panel::preparing::task_folders;
use crate::panel::schedule::Overseer;
use crate::panel::watch::{cap_reached, outage, uncounted};
use crate::panel::{Grants, Panel, Verifiers, secrets};
use crate::plan::{Plan, PlannedTask, RunKey};
use crate::util::disk;
use crate::util::secrets::Secrets;
use crate::util::text::{one_line, printable};

/// Slurm signals all of a job's processes, in no set order. Tests that it killed first must not count as failed.
const SIGNAL_SPREAD: Duration = Duration::from_millis(500);
const LOCK_RETRY: Duration = Duration::from_secs(2);

struct Job {
    plan: Plan,
    key: RunKey,
    task: PlannedTask,
    secrets: Secrets,
    board: Mutex<Board>,
    /// Holds even if the board cannot be written.
    pause: OnceLock<Suspension>,
}

/// Carries out the run at `index` of a batch. True if it is then closed.
pub async fn work(folder: &Folder, batch: u32, index: usize, interruption: &CancellationToken) -> Result<bool> {
    let key = Batch::read(folder, batch)?.runs.get(index).context("the batch has no such run")?.clone();
    let mut plan = folder.read_plan()?;
    if !approval(&plan).is_given() {
        let grants = Grants::of(&plan);
        grants.ensure_trusted(folder, &plan, &grants)?;
    }
    let hidden = task_folders(&plan);
    plan.tasks.retain(|task| (task.setting, &task.case_id) == (key.setting, &key.case_id));
    plan.repeats = [key.repeat_id].into();
    let task = plan.tasks.first().with_context(|| format!("the plan has no run {}", key.id()))?.clone();
    let job =
        Job { secrets: secrets(&plan), plan, key, task, board: Mutex::new(Board::of(folder)), pause: OnceLock::new() };
    job.log(&format!("{} on {}, at {}", job.key.id(), disk::host_name(), jiff::Timestamp::now()));
    let outcome = || Outcome::read(folder, &job.plan, job.key.clone(), &job.task);
    job.board().spent()?;
    match (outcome().standing, job.refusal()) {
        (RunStatus::Closed, _) => {}
        (RunStatus::NotStarted, Some(suspension)) => job.log(&format!("not started: {}", suspension.cause)),
        _ => {
            let done = job.execute(folder, hidden, interruption).await;
            done.map_err(|error| anyhow!("{}", job.secrets.redact(&format!("{error:#}"))))?;
        }
    }
    Ok(outcome().is_closed())
}

/// What the submitter has checked, for its jobs.
pub(super) fn approvals(plan: &Plan) -> Vec<Approval> {
    let dotenv = Variables::load().map(|variables| variables.approval(Path::new(".env")));
    dotenv.into_iter().chain([approval(plan)]).collect()
}

/// It holds while tasks and repeats are added, and options for later jobs change.
fn approval(plan: &Plan) -> Approval {
    let mut sbatch = Grants::default();
    sbatch.add_sbatch(&plan.execution.sbatch);
    Approval::of(Grants::of(plan).without(&sbatch).texts().chain([plan.created.to_string()]))
}

impl Job {
    fn log(&self, line: &str) {
        writeln!(std::io::stderr(), "{}", printable(&self.secrets.redact(line))).ok();
    }

    async fn execute(
        &self,
        folder: &Folder,
        hidden: BTreeSet<PathBuf>,
        interruption: &CancellationToken,
    ) -> Result<()> {
        let preparing = Panel::prepare_part(folder.clone(), self.plan.clone(), hidden, Verifiers::NotTried);
        let Some(mut panel) = interruption.run_until_cancelled(preparing).await.transpose()? else { return Ok(()) };
        panel.open_store()?;
        // A requeued job's earlier self may be alive. It then finishes the run, or falls silent and loses the lock.
        for tries in 0.. {
            match panel.execute_run(self.key.clone(), &self.task, self, interruption).await {
                Err(busy) if busy.is::<Busy>() && tries == 0 => self.log(&format!("waiting, because {busy}")),
                Err(busy) if busy.is::<Busy>() => {}
                done => return done,
            }
            if interruption.run_until_cancelled(tokio::time::sleep(LOCK_RETRY)).await.is_none() {
                break;
            }
        }
        Ok(())
    }

    fn board(&self) -> MutexGuard<'_, Board> {
        self.board.lock()
    }

    fn cap_reached(&self) -> Result<Option<Suspension>> {
        let mut board = self.board();
        let Some(cap) = board.cap()? else { return Ok(None) };
        Ok(cap_reached(cap, board.spent()?))
    }
}

impl RunHooks for Job {
    fn refusal(&self) -> Option<Suspension> {
        let pause = self.pause.get().cloned().or_else(|| self.board().paused());
        pause.or_else(|| self.cap_reached().unwrap_or_else(|error| Some(error.into())))
    }

    fn recorded(&self, event: &Event, state: &RunState) {
        match event {
            Event::Replied { .. } => self.board().note_answer(),
            Event::StepStarted { step, .. } => return self.log(&format!("step {step}")),
            // The last attempt may have died between its journal and the board.
            Event::AttemptStarted { .. } | Event::CallFailed { .. } => {}
            _ => return,
        }
        let billed = Outcome::of(state, &self.plan, self.key.clone(), &self.task).known_billed();
        let posted = self.board().post(&self.key, billed);
        if let Err(error) = posted {
            self.pause(&error.into());
        }
        let has_cap = |_: &Suspension| self.board().cap().is_ok_and(|cap| cap.is_some());
        uncounted(&self.plan, &self.key, event).filter(has_cap).inspect(|suspension| self.pause(suspension));
    }

    fn warn(&self, warning: &str) {
        self.log(&format!("warning: {}", one_line(warning, 2000)));
    }

    fn commit_delay(&self) -> Duration {
        SIGNAL_SPREAD
    }
}

impl Overseer for Job {
    fn pause(&self, suspension: &Suspension) {
        let masked = || {
            Suspension { cause: self.secrets.redact(&suspension.cause).into_owned(), ..suspension.clone() }.blocking()
        };
        let (suspension, board) = (self.pause.get_or_init(masked), self.board());
        if board.paused().is_none()
            && let Err(error) = board.pause(suspension)
        {
            self.warn(&format!("the other jobs were not told to pause: {error:#}"));
        }
    }

    fn leave(&self, run: &Outcome) {
        let RunStatus::Suspended(ending, cause) = &run.standing else { return self.log("done") };
        self.log(&format!("{ending}: {cause}"));
        if run.outage().is_some() {
            let in_a_row = self.board().note_no_answer(&self.key).unwrap_or(0);
            outage(in_a_row, cause).inspect(|suspension| self.pause(suspension));
        }
    }
}
