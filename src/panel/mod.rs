//! Many runs: planning them, adding to them, forking them and grading them again.

mod amend;
mod command;
mod debris;
mod describe;
mod estimate;
pub mod fork;
mod grants;
mod known;
mod left_out;
mod methods;
pub mod output;
mod plan_trust;
mod planning;
mod programs;
mod race;
mod regrade;
mod routes;
mod slicing;
mod terms;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use tokio_util::sync::CancellationToken;

pub use self::amend::relocate_tasks;
pub use self::command::record_command;
pub use self::describe::describe;
pub use self::estimate::estimate;
pub use self::grants::{Grants, endpoints, read_for_job, read_trusted};
pub use self::known::{find_existing_folder, find_folder, known_folders, name_of, remember_folder};
pub use self::methods::{add_methods, replace_method};
pub use self::plan_trust::{ensure_plan_file_trusted, plan_file_grants};
pub use self::planning::{plan, planned};
pub use self::regrade::regrade;
pub use self::terms::add_prices;
use crate::episode::Suspension;
use crate::executor::LocalExecutor;
use crate::executor::slurm::{self, SlurmExecutor};
use crate::journal::{Folder, Outcome};
use crate::plan::{ExecutorKind, Plan};
use crate::runner::{
    DueRun, Executor, Guard, Monitor, PlannedRuns, Readiness, RunSource, Runner, Setup, TaskFault, open_runs,
};
use crate::ui::{self, PanelProgress};

/// A plan that is not yet stored.
#[derive(Clone)]
pub struct Draft {
    pub plan: Plan,
    /// The tasks that the command named by themselves, and cannot go on without.
    pub named_tasks: BTreeSet<PathBuf>,
    /// Whether to go on although a `cmd:` Controller's files have changed.
    pub accepts_edits: bool,
}

impl From<Plan> for Draft {
    fn from(plan: Plan) -> Self {
        Self { plan, named_tasks: BTreeSet::new(), accepts_edits: false }
    }
}

/// A plan with all that it needs at hand.
pub struct Panel {
    setup: Setup,
    runs: Vec<DueRun>,
    /// Why each of these tasks of the stored plan, by its folder, cannot be run now.
    held: BTreeMap<String, String>,
}

pub struct PanelEnd {
    pub outcomes: Vec<Outcome>,
    /// Why the panel stopped starting model calls, if it did.
    pub pause: Option<Suspension>,
    /// Why each of the runs that could not be taken up was not.
    pub refused: Vec<String>,
    /// Slurm jobs that go on without this process.
    pub jobs_left: usize,
}

impl Panel {
    /// Writes nothing to the folder. A new task that cannot be run is left out of the plan. One that the stored plan has
    /// is held: it stays, and its runs wait.
    pub async fn prepare(folder: Folder, draft: Draft, readiness: Readiness) -> Result<Self> {
        let Draft { mut plan, named_tasks, accepts_edits } = draft;
        race::ensure_attended(&plan)?;
        slurm::check(&folder, &plan.execution).await?;
        let mut runs = DueRun::read_all(&folder, &plan);
        if programs::fix_files(&folder, &mut plan, &runs, accepts_edits)? {
            // Each run has a copy of its method.
            runs = DueRun::read_all(&folder, &plan);
        }
        let open = open_runs(&plan, &runs);
        // The closed runs say which verifiers have been seen to work.
        let wanted = Vec::from_iter(runs.iter().filter(|due| due.outcome.is_closed()).chain(open.clone()).cloned());
        let (mut setup, faults) = Setup::for_runs(folder, plan, &wanted, readiness, ui::human_controller).await?;
        let is_stored = setup.folder.has_plan() && !faults.is_empty();
        let stored = if is_stored { setup.folder.read_plan()?.tasks } else { Vec::new() };
        let stored: HashSet<_> = stored.iter().map(|task| task.id()).collect();
        let mut held = BTreeMap::new();
        let mut faulty = HashSet::new();
        for TaskFault { task, cause } in faults {
            if named_tasks.contains(&task.path) || setup.plan.forks().next().is_some() {
                return Err(cause);
            }
            let causes = if stored.contains(&task.id()) { &mut held } else { &mut setup.plan.left_out };
            causes.insert(task.path.display().to_string(), format!("{cause:#}"));
            faulty.insert(task.id());
        }
        let can_go_on = open.iter().any(|due| !faulty.contains(&due.run.task.id()));
        ensure!(held.is_empty() || can_go_on, left_out::nothing_is_left(&held));
        let left_out = &faulty - &stored;
        setup.plan.remove_tasks(&left_out);
        runs.retain(|due| !left_out.contains(&due.run.task.id()));
        ensure!(left_out.is_empty() || !setup.plan.tasks.is_empty(), left_out::nothing_is_left(&setup.plan.left_out));
        for earlier in race::note_replaced(&setup.folder, &mut setup.plan, &runs)? {
            tracing::warn!(
                "other methods, tasks or another margin make a new race, which reuses the runs so far. Before it, {earlier}"
            );
        }
        Ok(Self { setup, runs, held })
    }

    pub fn plan(&self) -> &Plan {
        &self.setup.plan
    }

    pub fn summary(&self) -> String {
        describe(self.plan(), &self.runs, None)
    }

    /// A line for the tasks that stay in the plan, and cannot be run now.
    pub fn held_tasks(&self) -> Vec<String> {
        let lines = left_out::lines(&self.held, false).into_iter();
        lines
            .map(|line| format!("a task of this panel cannot be run now, and its runs stay unfinished: {line}"))
            .collect()
    }

    /// Stores the plan and carries it out. The caller holds the folder's lock.
    pub async fn execute(self, guard: Arc<Guard>, interruption: &CancellationToken) -> Result<PanelEnd> {
        let Self { mut setup, mut runs, .. } = self;
        let executor = choose_executor(&setup, open_runs(&setup.plan, &runs).is_empty()).await?;
        Grants::of(&setup.plan).remember(&setup.plan);
        setup.folder.write_plan(&setup.plan)?;
        ui::log::open(&setup.folder.log_file());
        setup.open_store()?;
        // What an excluded task has cost still counts against the cap.
        for run in setup.plan.excluded_runs() {
            guard.set_billed(&run.key.id(), Outcome::read(&setup.folder, &run).known_billed());
        }
        let monitor = Monitor::new(guard, Arc::new(PanelProgress::new(&setup.plan, &runs)), &runs);
        let runner = Arc::new(Runner { setup, monitor, interruption: interruption.clone() });
        let mut source: Box<dyn RunSource> = match runner.setup.plan.race.clone() {
            Some(terms) => Box::new(race::RaceRuns::new(&runner, terms, runs)),
            None => {
                runs.retain(|due| due.outcome.is_closed() || runner.setup.is_ready(&due.run));
                Box::new(PlannedRuns::new(runs))
            }
        };
        let left = runner.execute(&mut *source, &*executor).await?;
        programs::record_edits(&runner.setup)?;
        let outcomes = Outcome::read_all(&runner.setup.folder, &runner.setup.plan);
        if let Err(error) = debris::remove(&runner.setup.folder, &outcomes).await {
            tracing::warn!("cannot remove what a killed process left: {error:#}");
        }
        Ok(PanelEnd {
            outcomes,
            pause: runner.monitor.guard.admit().err(),
            refused: left.refused,
            jobs_left: left.jobs_left,
        })
    }
}

async fn choose_executor(Setup { folder, plan, .. }: &Setup, is_done: bool) -> Result<Box<dyn Executor>> {
    match plan.execution.executor {
        _ if is_done => {}
        ExecutorKind::Local => slurm::ensure_no_jobs(folder).await?,
        ExecutorKind::Slurm => {
            // Only the release that submitted them can have jobs on a plan of an older format, and they could not read ours.
            if folder.has_plan() && folder.read_plan()?.format < Plan::FORMAT {
                let count = slurm::live_jobs(folder).await?;
                ensure!(
                    count == 0,
                    "Slurm still has jobs of an older looparena for this folder; let them end, or cancel them"
                );
            }
            return Ok(Box::new(SlurmExecutor { approvals: grants::job_approvals(plan) }));
        }
    }
    Ok(Box::new(LocalExecutor))
}
