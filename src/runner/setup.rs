//! Gets all that a plan's open runs need, so that nothing is left to stop them before their first model call.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, stream};

use super::roles::{self, HumanController, RunnableTask};
use super::source::DueRun;
use super::tasks::{TaskChanged, load, sandboxes};
use super::{agent, secrets};
use crate::episode::{AgentLaunch, Roles, RunSettings};
use crate::journal::Folder;
use crate::model::{self, Catalog, RetryPolicy};
use crate::plan::{Conditions, Execution, Method, Plan, PlannedRun, PlannedTask};
use crate::protocol::message::PerRole;
use crate::protocol::names::{ModelName, WorkerName};
use crate::protocol::prompts::Prompts;
use crate::protocol::setting::{SandboxChoice, SandboxKind};
use crate::sandbox::Engine;
use crate::task::{SandboxFactory, Task, TaskEnvironment, TempStore};
use crate::util::secrets::Secrets;
use crate::workspace::Store;

/// How many tasks are prepared at once.
const CONCURRENCY: usize = 4;

/// How far tasks are taken before the first model call. Each level includes the one before.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Readiness {
    /// Nothing is pulled, built or run, so no run can follow.
    Checked,
    Prepared,
    /// A verifier that has not graded yet is run, to see that its rewards can be read.
    VerifiersTried,
}

/// A task that cannot be run, for a cause that is its own.
pub struct TaskFault {
    pub task: Arc<PlannedTask>,
    pub cause: anyhow::Error,
}

pub struct Setup {
    pub folder: Folder,
    pub plan: Plan,
    pub secrets: Secrets,
    catalog: Catalog,
    human: HumanController,
    /// By the method's id.
    settings: HashMap<String, RunSettings>,
    tasks: HashMap<TaskKey, PreparedTask>,
}

/// A task's id and the steps that are played. Forks of one task share it, and it is prepared once.
type TaskKey = (String, Vec<String>);

fn task_key(run: &PlannedRun) -> TaskKey {
    (run.task.id(), run.steps().to_vec())
}

struct PreparedTask {
    case: RunnableTask,
    /// What each method with an agent among its Workers has in place of the case's own, by its id.
    agents: HashMap<String, (TaskEnvironment, BTreeMap<String, AgentLaunch>)>,
}

enum Failure {
    OfTask(anyhow::Error),
    /// The user's settings, or this machine.
    OfPanel(anyhow::Error),
}

impl Setup {
    /// Finds the keys and programs of the methods that have open runs. It writes nothing to the folder.
    pub async fn new(folder: Folder, plan: Plan, open: &[&Method], human: HumanController) -> Result<Self> {
        let mut models = plan.models();
        models.retain(|model| open.iter().any(|method| method.models().any(|own| own == *model)));
        open.iter().copied().try_for_each(super::prices::ensure_budget_is_metered)?;
        let catalog = Catalog::open(&models, retry_policy(&plan.execution))?;
        let mut secrets = secrets::secrets(&plan);
        let mut settings = HashMap::new();
        for method in open {
            agent::add_secrets(method, &mut secrets)?;
        }
        secrets::ensure_no_key_is_stored(&folder, &plan, &secrets)?;
        for &method in open {
            if let Some(program) = roles::program(method, &folder, &plan.execution) {
                program.check().await?;
            }
            let of_method = RunSettings {
                method: method.clone(),
                conditions: Conditions { fail_fast: plan.fails_fast(), ..plan.conditions.clone() },
                addresses: PerRole::from_fn(|role| model::base_url(&method.model_spec(role)?)),
                prompts: Prompts::new(&plan.templates_of(method)).context("the plan's prompts are faulty")?,
                secrets: secrets.clone(),
                is_forkable: plan.execution.forkable,
            };
            settings.insert(method.id.clone(), of_method);
        }
        Ok(Self { folder, plan, secrets, catalog, human, settings, tasks: HashMap::new() })
    }

    /// The same, with the task of each of these runs that is open. One task that cannot be run does not stop the others.
    pub async fn for_runs(
        folder: Folder,
        plan: Plan,
        runs: &[DueRun],
        readiness: Readiness,
        human: HumanController,
    ) -> Result<(Self, Vec<TaskFault>)> {
        let open = || runs.iter().filter(|due| !due.outcome.is_closed()).map(|due| &due.run);
        let methods: BTreeMap<_, _> = open().map(|run| (&run.method.id, &*run.method)).collect();
        let mut setup = Self::new(folder, plan, &Vec::from_iter(methods.into_values()), human).await?;
        let mut sandboxes = sandboxes(&setup.folder, &setup.plan, &setup.secrets)?;
        sandboxes.is_one_at_a_time |= open().count() == 1;
        let temp_store = TempStore::new()?;
        let is_graded = |due: &&DueRun| due.outcome.steps.iter().any(|step| step.policy_pass.is_some());
        let graded: HashSet<_> = runs.iter().filter(is_graded).map(|due| due.run.task.id()).collect();
        let wanted: BTreeMap<_, _> = open().map(|run| (task_key(run), run)).collect();
        let prepare = async |(key, run): (TaskKey, &PlannedRun)| {
            let is_proven = run.fork.is_some() || graded.contains(&key.0);
            let readiness = if is_proven && readiness > Readiness::Prepared { Readiness::Prepared } else { readiness };
            (key, run.task.clone(), setup.prepare(run, &sandboxes, &temp_store, readiness).await)
        };
        let mut tasks = HashMap::new();
        let mut faults = Vec::new();
        let mut results = stream::iter(wanted).map(prepare).buffered(CONCURRENCY);
        while let Some((key, task, result)) = results.next().await {
            match result {
                Ok(prepared) => tasks.extend(prepared.map(|prepared| (key, prepared))),
                Err(Failure::OfTask(cause)) => faults.push(TaskFault { task, cause }),
                Err(Failure::OfPanel(error)) => return Err(error),
            }
        }
        drop(results);
        setup.tasks = tasks;
        Ok((setup, faults))
    }

    /// `None` if it is only checked.
    async fn prepare(
        &self,
        run: &PlannedRun,
        sandboxes: &SandboxFactory,
        temp_store: &TempStore,
        readiness: Readiness,
    ) -> Result<Option<PreparedTask>, Failure> {
        let task = load(&self.folder, &self.plan.conditions, run).map_err(|error| {
            if error.is::<TaskChanged>() { Failure::OfPanel(error) } else { Failure::OfTask(error) }
        })?;
        let task_env = match readiness {
            Readiness::Checked => sandboxes.check(&task, &temp_store.store).await.map(|()| None),
            _ => sandboxes.environment_for(&task, &temp_store.store).await.map(Some),
        };
        let task_env = match task_env {
            Ok(task_env) => task_env,
            Err(error) => {
                return Err(machine_fault(&task, sandboxes).await.map_or(Failure::OfTask(error), Failure::OfPanel));
            }
        };
        self.methods()
            .flat_map(Method::workers)
            .try_for_each(|worker| ensure_solution(&task, worker))
            .map_err(Failure::OfTask)?;
        let Some(task_env) = task_env else { return Ok(None) };
        task_env.launcher.accepts_folder(self.folder.path()).map_err(Failure::OfPanel)?;
        let mut case = RunnableTask { task: task.into(), task_env, solutions: Vec::new(), launches: BTreeMap::new() };
        self.apply_reference(&mut case, run, temp_store, readiness).await.map_err(Failure::OfTask)?;
        let mut agents = HashMap::new();
        for method in self.methods().filter(|method| method.workers().any(WorkerName::is_agent)) {
            let mut task_env = case.task_env.clone();
            let launches =
                agent::mount_agents(&self.plan, method, &self.catalog, &mut task_env).map_err(Failure::OfPanel)?;
            agents.insert(method.id.clone(), (task_env, launches));
        }
        Ok(Some(PreparedTask { case, agents }))
    }

    /// Applies the reference solution where a run will need it.
    async fn apply_reference(
        &self,
        case: &mut RunnableTask,
        run: &PlannedRun,
        temp_store: &TempStore,
        readiness: Readiness,
    ) -> Result<()> {
        let RunnableTask { task, task_env, solutions, .. } = case;
        if self.methods().flat_map(Method::workers).any(is_simulated) {
            for reference in task.references(task_env, task.steps.len(), &temp_store.new_dir()).await? {
                solutions.push(Arc::new(reference.written_files(&temp_store.store)?));
            }
        } else if !task.prelude.is_empty() && run.fork.is_none() {
            task.references(task_env, 0, &temp_store.new_dir()).await?;
        }
        if readiness == Readiness::VerifiersTried && self.methods().flat_map(Method::workers).any(WorkerName::is_real) {
            task.ensure_clear_rewards(task_env, temp_store).await?;
        }
        Ok(())
    }

    /// For a task that is on no disk, as a drive's is. Its store is a stand-in until the caller sets the folder's own.
    pub async fn case_of(&self, task: Task, method: &Method) -> Result<RunnableTask> {
        let sandboxes = sandboxes(&self.folder, &self.plan, &self.secrets)?;
        let mut task_env = sandboxes.environment_for(&task, &TempStore::new()?.store).await?;
        task_env.launcher.accepts_folder(self.folder.path())?;
        let launches = agent::mount_agents(&self.plan, method, &self.catalog, &mut task_env)?;
        Ok(RunnableTask { task: task.into(), task_env, solutions: Vec::new(), launches })
    }

    /// Gives the tasks the folder's own snapshot store.
    pub fn open_store(&mut self) -> Result<()> {
        let store = Store::open(&self.folder.snapshots())?;
        for PreparedTask { case, agents } in self.tasks.values_mut() {
            let task_envs = agents.values_mut().map(|(task_env, _)| task_env).chain([&mut case.task_env]);
            task_envs.for_each(|task_env| task_env.launcher.store = store.clone());
        }
        Ok(())
    }

    /// Those that have open runs.
    pub fn methods(&self) -> impl Iterator<Item = &Method> {
        self.plan.methods.iter().filter(|method| self.settings.contains_key(&method.id))
    }

    pub fn settings(&self, method: &Method) -> Result<&RunSettings> {
        self.settings.get(&method.id).with_context(|| format!("the method {} was not set up", method.name))
    }

    pub fn is_ready(&self, run: &PlannedRun) -> bool {
        self.tasks.contains_key(&task_key(run))
    }

    pub(super) fn case(&self, run: &PlannedRun) -> Result<RunnableTask> {
        let PreparedTask { case, agents } = self.tasks.get(&task_key(run)).context("the task was not prepared")?;
        Ok(match agents.get(&run.method.id).cloned() {
            Some((task_env, launches)) => RunnableTask { task_env, launches, ..case.clone() },
            None => case.clone(),
        })
    }

    pub(super) fn roles_by_step(&self, case: &RunnableTask, method: &Method) -> Result<Vec<Roles>> {
        roles::by_step(case, method, &self.catalog, &self.folder, &self.plan.execution, self.human)
    }
}

fn is_simulated(worker: &WorkerName) -> bool {
    worker.model().is_some_and(ModelName::is_simulated)
}

fn ensure_solution(task: &Task, worker: &WorkerName) -> Result<()> {
    let Some(step) = task.steps.iter().find(|step| step.solution.is_none()) else { return Ok(()) };
    ensure!(
        !is_simulated(worker) && *worker != WorkerName::Oracle,
        "the Worker {worker} needs a reference solution, and {} has none for {}; add one, or use another Worker",
        task.id,
        step.name
    );
    Ok(())
}

/// For a task that got no sandbox. Gives the cause if the kind of sandbox that every task would use does not work here.
pub async fn machine_fault(task: &Task, sandboxes: &SandboxFactory) -> Option<anyhow::Error> {
    let has_image = task.spec.container.image.is_some() || sandboxes.image.is_some();
    let sandbox = match sandboxes.choice {
        _ if sandboxes.engine.initialized() => return None,
        SandboxChoice::Docker => SandboxKind::Docker,
        SandboxChoice::Auto if sandboxes.image.is_some() => SandboxKind::Docker,
        SandboxChoice::Auto if !has_image => SandboxKind::Bwrap,
        SandboxChoice::Bwrap => SandboxKind::Bwrap,
        SandboxChoice::Auto | SandboxChoice::Host => return None,
    };
    Engine::find(sandbox).await.err()
}

pub fn retry_policy(execution: &Execution) -> RetryPolicy {
    RetryPolicy {
        retries: execution.max_retries,
        first_delay: execution.retry_delay(),
        deadline: execution.request_timeout(),
        idle: execution.idle_timeout(),
        max_wait: execution.max_wait.0,
    }
}
