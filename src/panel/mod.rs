//! Many runs: planning them, scheduling them, and going on with them later.

mod agent;
mod amend;
mod authors_plan;
mod casting;
mod forecast;
pub mod fork;
mod options;
mod plan_file;
mod planning;
mod progress;
mod regrade;
mod schedule;
mod slicing;
pub mod slurm;
mod solo;
mod watch;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};

pub use self::amend::{add_prices, ensure_cap_can_hold};
pub use self::forecast::describe;
pub use self::options::{Options, Pace};
pub use self::planning::{outline, plan, planned};
pub use self::progress::Bar;
pub use self::regrade::regrade;
pub use self::schedule::Retries;
pub use self::solo::Solo;
pub use self::watch::cap_reached;
use crate::episode::{Launch, Rules};
use crate::journal::{Conditions, Execution, Folder, Outcome, Plan, PlannedTask};
use crate::model::{Catalog, Patience, Secrets, sim};
use crate::protocol::cast::{ModelName, WorkerName};
use crate::protocol::prompts::Prompts;
use crate::protocol::setting::{Setting, Source};
use crate::task::{self, Permissions, Stage, Staging, Task, Workshop};

/// How many tasks are readied at once.
const PREPARING: usize = 4;

/// A plan with all that it needs at hand: nothing is left that could stop it before its first model call.
pub struct Panel {
    folder: Folder,
    plan: Plan,
    rules: Rules,
    catalog: Catalog,
    /// Those with runs still to do.
    cases: BTreeMap<Material, Case>,
    outcomes: Vec<Outcome>,
}

/// What a planned task is made of. Forks of one task share it, and are readied once.
type Material = (PathBuf, String, Vec<String>);

fn material(task: &PlannedTask) -> Material {
    (task.path.clone(), task.hash.clone(), task.steps.clone())
}

struct Case {
    task: Task,
    stage: Stage,
    /// One for each step if the Worker is simulated, else none.
    solutions: Vec<sim::Solution>,
    /// Of an `acp:` Worker.
    launch: Option<Launch>,
}

impl Panel {
    /// Writes nothing to the folder.
    pub async fn prepare(folder: Folder, plan: Plan) -> Result<Self> {
        let hidden = task_folders(&plan);
        Self::prepare_part(folder, plan, hidden).await
    }

    /// `hidden` are the folders of the whole panel's tasks.
    async fn prepare_part(folder: Folder, plan: Plan, hidden: BTreeSet<PathBuf>) -> Result<Self> {
        slurm::check(&folder, &plan.execution).await?;
        let outcomes = folder.outcomes(&plan);
        let unfinished: BTreeSet<_> =
            outcomes.iter().filter(|run| !run.is_closed()).map(|run| (run.key.setting, &run.key.case_id)).collect();
        let catalog = if unfinished.is_empty() { Catalog::default() } else { open_catalog(&plan)? };
        let (mut staging, workshop) = (staging(&plan.conditions, &folder, &catalog.secrets)?, Workshop::new()?);
        staging.hidden.extend(hidden);
        for program in
            plan.policies.iter().filter_map(|policy| casting::program(&plan, policy)).filter(|_| !unfinished.is_empty())
        {
            program.check().await?;
        }
        let wanted = plan.tasks.iter().filter(|task| unfinished.contains(&(task.setting, &task.case_id)));
        let wanted: BTreeMap<_, _> = wanted.map(|task| (material(task), task)).collect();
        let prepare = async |planned: &PlannedTask| {
            let mut case = Case::prepare(planned, &plan.conditions, &staging, &workshop).await?;
            case.launch = agent::lodge(&plan, &mut case.stage)?;
            anyhow::Ok((material(planned), case))
        };
        let cases = stream::iter(wanted.into_values()).map(prepare).buffered(PREPARING).try_collect().await?;
        let rules = rules(&plan, &catalog)?;
        Ok(Self { folder, plan, rules, catalog, cases, outcomes })
    }
}

fn task_folders(plan: &Plan) -> BTreeSet<PathBuf> {
    let parents = plan.tasks.iter().filter_map(|task| Some(task.fork.as_ref()?.parent.folder.clone()));
    plan.tasks.iter().map(|task| task.path.clone()).chain(parents).collect()
}

fn rules(plan: &Plan, catalog: &Catalog) -> Result<Rules> {
    let prompts = Prompts::new(&plan.prompts).context("the plan's prompts are faulty")?;
    let (secrets, is_forkable) = (catalog.secrets.clone(), plan.execution.forkable);
    Ok(Rules { conditions: plan.conditions.clone(), prompts, secrets, is_forkable })
}

impl Case {
    async fn prepare(
        planned: &PlannedTask,
        conditions: &Conditions,
        staging: &Staging,
        workshop: &Workshop,
    ) -> Result<Self> {
        let task = load(planned, conditions)?;
        let stage = staging.stage(&task, &workshop.store).await?;
        let is_simulated = conditions.worker.model().is_some_and(ModelName::is_simulated);
        if let Some(step) = task.steps.iter().find(|step| step.solution.is_none()) {
            let (worker, is_needed) = (&conditions.worker, is_simulated || conditions.worker == WorkerName::Oracle);
            ensure!(
                !is_needed,
                "the Worker {worker} needs a reference solution, and {} has none for {}",
                task.id,
                step.name
            );
        }
        let mut solutions = Vec::new();
        if is_simulated {
            for reference in task.references(&stage, task.steps.len(), &workshop.new_dir()).await? {
                solutions.push(Arc::new(reference.written_files(&workshop.store)?));
            }
        } else if !task.prelude.is_empty() && planned.fork.is_none() {
            task.references(&stage, 0, &workshop.new_dir()).await?;
        }
        Ok(Self { task, stage, solutions, launch: None })
    }
}

/// The task as it was planned, or an error if it has changed since.
pub fn load(planned: &PlannedTask, conditions: &Conditions) -> Result<Task> {
    let task = load_as_it_stands(planned, conditions)?;
    ensure!(task.hash()? == planned.hash, amend::changed(planned));
    fork::narrow(task, planned)
}

fn load_as_it_stands(planned: &PlannedTask, conditions: &Conditions) -> Result<Task> {
    ensure!(
        planned.source != Source::Repository,
        "a drive cannot be forked or graded again; `looparena resume` goes on with it"
    );
    let mut task = task::load(&planned.path, &permissions(conditions))?;
    if let (Setting::Type2, None, [step]) = (planned.setting, task.setting, planned.steps.as_slice()) {
        task = task.slice(task.step_index(step)?);
    }
    Ok(task)
}

fn permissions(conditions: &Conditions) -> Permissions {
    Permissions {
        allow_env: conditions.allow_env.clone(),
        assets_root: conditions.assets_root.clone(),
        reward_key: conditions.reward_key.clone(),
    }
}

pub fn staging(conditions: &Conditions, folder: &Folder, secrets: &Secrets) -> Result<Staging> {
    let value_of = |name: &String| {
        let value = std::env::var(name).with_context(|| format!("--worker-env {name}"))?;
        ensure!(secrets.redact_error(&value) == value, "--worker-env {name} would hand a provider's key to the Worker");
        Ok((name.clone(), value))
    };
    Ok(Staging {
        choice: conditions.sandbox,
        may_use_host: !conditions.worker.is_real(),
        network: conditions.network,
        open_hosts: conditions.allow_hosts.iter().cloned().collect(),
        image: conditions.image.clone(),
        mounts: conditions.mounts.clone(),
        hidden: vec![folder.path().to_owned()],
        worker_env: conditions.worker_env.iter().map(value_of).collect::<Result<_>>()?,
        ..Staging::default()
    })
}

fn open_catalog(plan: &Plan) -> Result<Catalog> {
    let mut catalog = Catalog::open(&plan.models(), &plan.execution.routes, patience(&plan.execution))?;
    agent::add_secrets(plan, &mut catalog.secrets)?;
    // A program has all our variables, and may well call a provider that no role of ours does.
    if plan.policies.iter().any(|policy| casting::program(plan, policy).is_some()) {
        catalog.secrets.add_every_key();
    }
    Ok(catalog)
}

pub fn patience(execution: &Execution) -> Patience {
    Patience {
        retries: execution.max_retries,
        first_delay: seconds(execution.retry_delay_seconds),
        deadline: seconds(execution.request_timeout_seconds),
        idle: seconds(execution.idle_timeout_seconds),
    }
}

/// A plan that was edited by hand may hold any number.
fn seconds(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds.min(Execution::MAX_SECONDS)).unwrap_or_default()
}
