//! Many runs: planning them, scheduling them, and going on with them later.

mod agent;
mod amend;
mod authors_plan;
mod casting;
mod forecast;
pub mod fork;
mod grants;
mod left_out;
mod masking;
mod options;
pub mod output;
mod plan_file;
mod planning;
mod preparing;
mod progress;
mod regrade;
mod schedule;
mod slicing;
pub mod slurm;
mod solo;
mod watch;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

pub use self::amend::{add_prices, ensure_cap_can_hold};
pub use self::forecast::describe;
pub use self::grants::{Grants, endpoints, read_trusted};
pub use self::masking::{secrets, unmaskable};
pub use self::options::{Options, Pace};
pub use self::plan_file::PlanFile;
pub use self::planning::{draft, plan, planned};
pub use self::preparing::Verifiers;
pub use self::progress::Bar;
pub use self::schedule::Retries;
pub use self::solo::Solo;
pub use self::watch::{cap_reached, uncounted};
use crate::episode::{Launch, RunSettings};
use crate::journal::{Folder, Outcome};
use crate::model::{Catalog, RetryPolicy, Variables, sim};
use crate::plan::{Conditions, Execution, Plan, PlannedTask, RunKey};
use crate::protocol::prompts::Prompts;
use crate::protocol::setting::{Setting, Source};
use crate::task::{self, Permissions, SandboxFactory, Task, TaskEnvironment};
use crate::util::secrets::Secrets;

const IS_A_DRIVE: &str = "a drive cannot be forked or graded again; `looparena resume` goes on with it";

/// A plan with all that it needs at hand: nothing is left that could stop it before its first model call.
pub struct Panel {
    folder: Folder,
    plan: Plan,
    rules: RunSettings,
    catalog: Catalog,
    /// Those with runs still to do.
    cases: BTreeMap<TaskKey, Case>,
    outcomes: Vec<Outcome>,
    /// Why each of these tasks of the stored plan, by its folder, cannot be run now.
    held: BTreeMap<String, String>,
}

/// What a planned task is made of. Forks of one task share it, and are readied once.
type TaskKey = (PathBuf, String, Vec<String>);

fn material(task: &PlannedTask) -> TaskKey {
    (task.path.clone(), task.hash.clone(), task.steps.clone())
}

struct Case {
    task: Task,
    task_env: TaskEnvironment,
    /// One for each step if the Worker is simulated, else none.
    solutions: Vec<sim::Solution>,
    /// Of an `acp:` Worker.
    launch: Option<Launch>,
}

fn rules(plan: &Plan, catalog: &Catalog) -> Result<RunSettings> {
    let prompts = Prompts::new(&plan.prompts).context("the plan's prompts are faulty")?;
    let (secrets, is_forkable) = (catalog.secrets.clone(), plan.execution.forkable);
    Ok(RunSettings { conditions: plan.conditions.clone(), prompts, secrets, is_forkable })
}

/// Grades a panel's snapshots again, in sandboxes that are set up as its plan says.
pub async fn regrade(folder: &Folder, with_control_points: bool, done: &dyn Fn(&RunKey)) -> Result<regrade::Regrading> {
    let plan = folder.read_plan()?;
    ensure!(plan.tasks.iter().all(|task| task.source != Source::Repository), IS_A_DRIVE);
    Grants::of(&plan).ensure_trusted(folder, &plan, &Grants::of_sandboxes(&plan.conditions))?;
    regrade::regrade(folder, with_control_points, done).await
}

/// The task as it was planned, or an error if it has changed since.
pub fn load(planned: &PlannedTask, conditions: &Conditions) -> Result<Task> {
    let task = load_as_it_stands(planned, conditions)?;
    ensure!(task.hash()? == planned.hash, amend::changed(planned));
    fork::narrow(task, planned)
}

fn load_as_it_stands(planned: &PlannedTask, conditions: &Conditions) -> Result<Task> {
    ensure!(planned.source != Source::Repository, IS_A_DRIVE);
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

pub fn sandboxes(conditions: &Conditions, folder: &Folder, secrets: &Secrets) -> Result<SandboxFactory> {
    let value_of = |name: &String| {
        let value = std::env::var(name).with_context(|| format!("--worker-env {name}"))?;
        ensure!(!secrets.holds_key(&value), "--worker-env {name} would hand a provider's key to the Worker");
        Ok((name.clone(), value))
    };
    Ok(SandboxFactory {
        choice: conditions.sandbox,
        may_use_host: !conditions.worker.is_real(),
        network: conditions.network,
        open_hosts: conditions.allow_hosts.iter().cloned().collect(),
        image: conditions.image.clone(),
        mounts: conditions.mounts.clone(),
        hidden: vec![folder.path().to_owned()],
        worker_env: conditions.worker_env.iter().map(value_of).collect::<Result<_>>()?,
        ..SandboxFactory::default()
    })
}

fn open_catalog(plan: &Plan) -> Result<Catalog> {
    let mut catalog = Catalog::open(
        &plan.models(),
        &plan.execution.routes,
        &plan.conditions.sampling,
        retry_policy(&plan.execution),
    )?;
    if !plan.conditions.agent_env.is_empty() {
        Variables::load()?.ensure_may_go_together(&plan.conditions.agent_env)?;
    }
    agent::add_secrets(plan, &mut catalog.secrets)?;
    masking::add_secrets(plan, &mut catalog.secrets);
    Ok(catalog)
}

pub fn retry_policy(execution: &Execution) -> RetryPolicy {
    RetryPolicy {
        retries: execution.max_retries,
        first_delay: seconds(execution.retry_delay_seconds),
        deadline: seconds(execution.request_timeout_seconds),
        idle: seconds(execution.idle_timeout_seconds),
        max_wait: execution.max_wait.0,
    }
}

/// A plan that was edited by hand may hold any number.
fn seconds(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds.min(Execution::MAX_SECONDS)).unwrap_or_default()
}
