//! What a job does: one run, exactly as a local process would, with its guard's state in the panel's folder.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio_util::sync::CancellationToken;
use tracing::info;

use super::batch::Batch;
use super::shared_state::SharedState;
use crate::journal::{Folder, LockHeld, Outcome, RunStatus};
use crate::plan::{Plan, PlannedRun};
use crate::runner::{DueRun, Guard, GuardState, Monitor, Readiness, Runner, Setup};
use crate::ui::{self, JobProgress};
use crate::util::disk;

/// Slurm signals all of a job's processes, in no set order. Tests that it killed first must not count as failed.
const SIGNAL_SPREAD: Duration = Duration::from_millis(500);
const LOCK_RETRY: Duration = Duration::from_secs(2);

/// Carries out the run at `index` of a batch. True if it is then closed.
pub async fn run_job(
    folder: &Folder,
    plan: Plan,
    batch: u32,
    index: usize,
    interruption: &CancellationToken,
) -> Result<bool> {
    let batch = Batch::read(folder, batch)?;
    let run = plan.run(batch.runs.get(index).context("the batch has no such run")?)?;
    ui::log::open(&batch.debug_log(index));
    info!("{} on {}, at {}", run.key.id(), disk::host_name(), jiff::Timestamp::now());
    let mut shared = SharedState::of(folder);
    // Reads the run's earlier bill, so that its file is replaced when the bill changes.
    shared.spent()?;
    let guard = Arc::new(Guard::with_state(Box::new(shared)));
    let outcome = Outcome::read(folder, &run);
    match (&outcome.status, guard.admit()) {
        (RunStatus::Closed, _) => return Ok(true),
        (RunStatus::NotStarted, Err(suspension)) => {
            info!("not started: {}", suspension.cause);
            return Ok(false);
        }
        _ => {}
    }
    let due = [DueRun { run: run.clone(), outcome }];
    let preparing = Setup::for_runs(folder.clone(), plan, &due, Readiness::Prepared, ui::human_controller);
    let Some((mut setup, mut faults)) = interruption.run_until_cancelled(preparing).await.transpose()? else {
        return Ok(false);
    };
    faults.pop().map_or(Ok(()), |fault| Err(fault.cause))?;
    setup.open_store()?;
    // An earlier job for this run may still be paying, so its bill is set only once this one has the run's lock.
    let mut monitor = Monitor::new(guard, Arc::new(JobProgress), &[]);
    monitor.commit_delay = SIGNAL_SPREAD;
    run_when_unlocked(&Runner { setup, monitor, interruption: interruption.clone() }, &run).await
}

/// Waits for the run's lock. A requeued job's earlier process may still hold it, until that process finishes the run or
/// its lease expires.
async fn run_when_unlocked(runner: &Runner, run: &PlannedRun) -> Result<bool> {
    for tries in 0.. {
        match runner.run(run).await {
            Err(held) if held.is::<LockHeld>() && tries == 0 => info!("waiting, because {held}"),
            Err(held) if held.is::<LockHeld>() => {}
            done => return done.map(|outcome| outcome.is_closed()),
        }
        if runner.interruption.run_until_cancelled(tokio::time::sleep(LOCK_RETRY)).await.is_none() {
            break;
        }
    }
    Ok(false)
}
