//! Readies a plan's tasks. One that cannot be run does not stop the others.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use futures_util::{StreamExt, stream};

use super::amend::Changed;
use super::{Case, Panel, agent, casting, left_out, load, masking, material, open_catalog, rules, sandboxes, slurm};
use crate::journal::Folder;
use crate::model::Catalog;
use crate::plan::{Conditions, Executor, Plan, PlannedTask};
use crate::protocol::names::{ModelName, WorkerName};
use crate::protocol::setting::{SandboxChoice, SandboxKind};
use crate::sandbox::Engine;
use crate::task::{SandboxFactory, Task, TempStore};

/// How many tasks are readied at once.
const PREPARING: usize = 4;

/// Whether a verifier may be run before the first model call, to see that its rewards can be read.
#[derive(Clone, Copy, PartialEq)]
pub enum Verifiers {
    Tried,
    NotTried,
}

/// Why a task could not be readied.
pub(super) enum Obstacle {
    OfTask(anyhow::Error),
    /// The user's settings, or this machine.
    OfPanel(anyhow::Error),
}

impl Obstacle {
    /// For an error in staging the task.
    pub(super) async fn of(error: anyhow::Error, task: &Task, sandboxes: &SandboxFactory) -> Self {
        let has_image = task.spec.container.image.is_some() || sandboxes.image.is_some();
        let sandbox = match sandboxes.choice {
            SandboxChoice::Docker => SandboxKind::Docker,
            SandboxChoice::Auto if sandboxes.image.is_some() => SandboxKind::Docker,
            SandboxChoice::Auto if !has_image && !sandboxes.may_use_host => SandboxKind::Bwrap,
            SandboxChoice::Bwrap => SandboxKind::Bwrap,
            SandboxChoice::Auto | SandboxChoice::Host => return Self::OfTask(error),
        };
        if sandboxes.engine.initialized() {
            return Self::OfTask(error);
        }
        Engine::find(sandbox).await.map_or_else(Self::OfPanel, |_| Self::OfTask(error))
    }
}

impl Panel {
    /// Writes nothing to the folder.
    pub async fn prepare(folder: Folder, plan: Plan, verifiers: Verifiers) -> Result<Self> {
        let hidden = task_folders(&plan);
        Self::prepare_part(folder, plan, hidden, verifiers).await
    }

    /// `hidden` are the folders of the whole panel's tasks.
    pub(super) async fn prepare_part(
        folder: Folder,
        mut plan: Plan,
        hidden: BTreeSet<PathBuf>,
        verifiers: Verifiers,
    ) -> Result<Self> {
        slurm::check(&folder, &plan.execution).await?;
        let mut outcomes = folder.outcomes(&plan);
        let unfinished: BTreeSet<_> =
            outcomes.iter().filter(|run| !run.is_closed()).map(|run| (run.key.setting, &run.key.case_id)).collect();
        let graded = outcomes.iter().filter(|run| run.steps.iter().any(|step| step.policy_pass.is_some()));
        let graded: BTreeSet<_> = graded.map(|run| (run.key.setting, &run.key.case_id)).collect();
        let catalog = if unfinished.is_empty() { Catalog::default() } else { open_catalog(&plan)? };
        if !folder.has_plan() {
            masking::ensure_no_key_is_stored(&plan, &catalog.secrets)?;
        }
        let (mut sandboxes, temp_store) = (sandboxes(&plan.conditions, &folder, &catalog.secrets)?, TempStore::new()?);
        sandboxes.hidden.extend(hidden);
        for program in
            plan.policies.iter().filter_map(|policy| casting::program(&plan, policy)).filter(|_| !unfinished.is_empty())
        {
            program.check().await?;
        }
        let wanted = plan.tasks.iter().filter(|task| unfinished.contains(&(task.setting, &task.case_id)));
        let wanted: BTreeMap<_, _> = wanted.map(|task| (material(task), task)).collect();
        let prepare = async |planned: &PlannedTask| {
            let is_proven = planned.fork.is_some() || graded.contains(&(planned.setting, &planned.case_id));
            let verifiers = if is_proven { Verifiers::NotTried } else { verifiers };
            (planned.clone(), Case::prepare(planned, &plan, &sandboxes, &temp_store, verifiers).await)
        };
        let (mut cases, mut faults) = (BTreeMap::new(), Vec::new());
        let mut prepared = stream::iter(wanted.into_values()).map(prepare).buffered(PREPARING);
        while let Some((planned, case)) = prepared.next().await {
            let is_required = planned.fork.is_some() || plan.named_tasks.contains(&planned.path);
            match case {
                Ok(case) => drop(cases.insert(material(&planned), case)),
                Err(Obstacle::OfTask(error)) if !is_required => faults.push((planned, format!("{error:#}"))),
                Err(Obstacle::OfTask(error) | Obstacle::OfPanel(error)) => return Err(error),
            }
        }
        drop(prepared);

        let count = plan.tasks.len();
        let held = leave_out(&folder, &mut plan, faults)?;
        // Slurm would be given the runs of a held task too, and jobs that cannot start pause the panel.
        let can_go_on = !cases.is_empty() && plan.execution.executor == Executor::Local;
        ensure!(held.is_empty() || can_go_on, left_out::nothing_is_left(&held));
        ensure!(count == 0 || !plan.tasks.is_empty(), left_out::nothing_is_left(&plan.left_out));
        if plan.tasks.len() < count {
            outcomes = folder.outcomes(&plan);
        }
        let rules = rules(&plan, &catalog)?;
        Ok(Self { folder, plan, rules, catalog, cases, outcomes, held })
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// A line for the tasks that stay in the plan, and cannot be run now.
    pub fn held_tasks(&self) -> Vec<String> {
        let lines = left_out::lines(&self.held, false).into_iter();
        lines
            .map(|line| format!("a task of this panel cannot be run now, and its runs stay unfinished: {line}"))
            .collect()
    }
}

/// Takes new tasks out of the plan. Gives the causes of those that the stored plan has, which stay.
fn leave_out(folder: &Folder, plan: &mut Plan, faults: Vec<(PlannedTask, String)>) -> Result<BTreeMap<String, String>> {
    let stored = if folder.has_plan() && !faults.is_empty() { folder.read_plan()?.tasks } else { Vec::new() };
    let stored: BTreeSet<_> = stored.iter().map(|task| (task.setting, &task.case_id)).collect();
    let (held, new): (Vec<_>, Vec<_>) =
        faults.iter().partition(|(task, _)| stored.contains(&(task.setting, &task.case_id)));
    let gone: BTreeSet<_> = new.iter().map(|(task, _)| material(task)).collect();
    plan.tasks.retain(|task| !gone.contains(&material(task)));
    let by_folder = |(task, cause): &(PlannedTask, String)| (task.path.display().to_string(), cause.clone());
    plan.left_out.extend(new.into_iter().map(by_folder));
    Ok(held.into_iter().map(by_folder).collect())
}

/// With those that were left out, whose tests and solutions may be much like the others'.
pub(super) fn task_folders(plan: &Plan) -> BTreeSet<PathBuf> {
    let parents = plan.tasks.iter().filter_map(|task| Some(task.fork.as_ref()?.parent.folder.clone()));
    let left_out = plan.left_out.keys().map(PathBuf::from);
    plan.tasks.iter().map(|task| task.path.clone()).chain(parents).chain(left_out).collect()
}

impl Case {
    async fn prepare(
        planned: &PlannedTask,
        plan: &Plan,
        sandboxes: &SandboxFactory,
        temp_store: &TempStore,
        verifiers: Verifiers,
    ) -> Result<Self, Obstacle> {
        let task = load(planned, &plan.conditions)
            .map_err(|error| if error.is::<Changed>() { Obstacle::OfPanel(error) } else { Obstacle::OfTask(error) })?;
        let task_env = match sandboxes.environment_for(&task, &temp_store.store).await {
            Ok(task_env) => task_env,
            Err(error) => return Err(Obstacle::of(error, &task, sandboxes).await),
        };
        let mut case = Self { task, task_env, solutions: Vec::new(), launch: None };
        case.try_out(planned, &plan.conditions, temp_store, verifiers).await.map_err(Obstacle::OfTask)?;
        case.launch = agent::mount_agent(plan, &mut case.task_env).map_err(Obstacle::OfPanel)?;
        Ok(case)
    }

    /// Applies the reference solution where a run will need it.
    async fn try_out(
        &mut self,
        planned: &PlannedTask,
        conditions: &Conditions,
        temp_store: &TempStore,
        verifiers: Verifiers,
    ) -> Result<()> {
        let (task, task_env, worker) = (&self.task, &self.task_env, &conditions.worker);
        let is_simulated = worker.model().is_some_and(ModelName::is_simulated);
        if let Some(step) = task.steps.iter().find(|step| step.solution.is_none()) {
            ensure!(
                !is_simulated && *worker != WorkerName::Oracle,
                "the Worker {worker} needs a reference solution, and {} has none for {}",
                task.id,
                step.name
            );
        }
        if is_simulated {
            for reference in task.references(task_env, task.steps.len(), &temp_store.new_dir()).await? {
                self.solutions.push(Arc::new(reference.written_files(&temp_store.store)?));
            }
        } else if !task.prelude.is_empty() && planned.fork.is_none() {
            task.references(task_env, 0, &temp_store.new_dir()).await?;
        }
        if worker.is_real() && verifiers == Verifiers::Tried {
            task.ensure_clear_rewards(task_env, temp_store).await?;
        }
        Ok(())
    }
}
