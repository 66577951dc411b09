//! Turns a user's options into a plan, new or on top of the one that the folder has.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Error, Result, bail, ensure};
use jiff::Timestamp;

use super::options::Options;
use super::preparing::Obstacle;
use super::{Grants, amend, left_out, output, permissions, slicing};
use crate::journal::Folder;
use crate::model;
use crate::plan::{Conditions, Execution, Plan, PlannedTask};
use crate::protocol::message::Role;
use crate::protocol::names::Policy;
use crate::protocol::prompts::{self, Prompts, Templates};
use crate::protocol::sampling::Route;
use crate::protocol::setting::{Setting, Source};
use crate::task::{self, Filter, Manifest, Task};
use crate::util::disk;
use crate::util::secrets::Secrets;

const DEFAULT_REPEATS: u32 = 3;
const MAX_RUNS: usize = 1_000_000;

/// All of a new plan but its tasks.
pub fn draft(options: &Options) -> Result<Plan> {
    let prompts = templates(options.prompts.as_deref())?;
    extend(empty_plan(conditions(options, &prompts)?, prompts), options)
}

/// The same, on top of the plan that the folder has.
fn outline(options: &Options, folder: &Folder) -> Result<Plan> {
    if !folder.has_plan() {
        return draft(options);
    }
    let (stored, mut named) = (folder.read_plan()?, draft(options)?);
    let has_forks = stored.tasks.iter().any(|task| task.fork.is_some());
    ensure!(!has_forks, "{} holds forks; use `looparena resume`, or another -o", folder.path().display());
    let is_drive = stored.tasks.iter().any(|task| task.source == Source::Repository);
    ensure!(!is_drive, "{} holds a drive; use `looparena resume`, or another -o", folder.path().display());
    // A panel's runs all have one rule for their time: the one that it began with.
    let uses_task_time = named.conditions.uses_task_time && stored.conditions.uses_task_time;
    amend::ensure_same(&stored.conditions, &Conditions { uses_task_time, ..named.conditions.clone() }, folder)?;
    let plan = extend(stored.clone(), options)?;
    // An address is named for a provider, so it also serves the roles that only the stored policies have.
    let mut routed = Plan { execution: Execution::default(), ..plan.clone() };
    route(options, &mut routed)?;
    named.execution.routes = routed.execution.routes;
    Grants::of(&stored).ensure_trusted(folder, &stored, &Grants::of(&plan).without(&Grants::of(&named)))?;
    Ok(plan)
}

fn extend(mut plan: Plan, options: &Options) -> Result<Plan> {
    for policy in options
        .controllers
        .iter()
        .chain((options.controllers.is_empty() && plan.policies.is_empty()).then_some(&Policy::None))
    {
        if !plan.policies.contains(policy) {
            plan.policies.push(policy.clone());
        }
    }
    let is_unsaid = options.repeat_ids.is_empty() && plan.repeats.is_empty();
    let count = options.repeats.map_or(if is_unsaid { DEFAULT_REPEATS } else { 0 }, u32::from);
    plan.repeats.extend((0..count).chain(options.repeat_ids.iter().copied()));
    options.execution.apply(&mut plan.execution);
    if options.controllers.iter().any(|policy| matches!(policy, Policy::Program(_))) {
        plan.execution.programs_dir = Some(std::env::current_dir()?);
    }
    route(options, &mut plan)?;
    amend::add_prices(&mut plan, options.prices.as_deref())?;
    Ok(plan)
}

/// `notify` hears of tasks that give no case.
pub async fn plan(options: &Options, folder: &Folder, notify: &dyn Fn(&str)) -> Result<Plan> {
    let mut plan = outline(options, folder)?;
    let filter = Filter { include: options.include.clone(), exclude: options.exclude.clone() };
    let mut causes = BTreeMap::new();
    let mut leave_out = |dir: &Path, error: Error| drop(causes.insert(dir.display().to_string(), format!("{error:#}")));
    let tasks = task::discover(&options.tasks, &filter, &permissions(&plan.conditions), notify, &mut leave_out)?;
    Manifest::enforce(options.manifest.as_deref(), &options.tasks, &tasks)?;
    let output = output::real_path(folder.path())?;
    if let Some(task) =
        tasks.iter().find(|task| output.starts_with(&task.path) && !output.starts_with(task.path.join("runs")))
    {
        bail!("the output folder lies inside the task {}; give another with -o", task.id);
    }
    plan.named_tasks = options.tasks.iter().flat_map(|path| path.canonicalize()).collect();
    let sandboxes = super::sandboxes(&plan.conditions, folder, &Secrets::default())?;
    let mut found = Vec::new();
    for task in &tasks {
        let obstacle = match cases(task, options, &plan, folder, notify).await {
            Ok(cases) => {
                found.extend(cases);
                continue;
            }
            Err(error) if error.is::<Conflict>() || plan.named_tasks.contains(&task.path) => return Err(error),
            Err(error) => Obstacle::of(error, task, &sandboxes).await,
        };
        match obstacle {
            Obstacle::OfTask(error) => leave_out(&task.path, error),
            Obstacle::OfPanel(error) => return Err(error),
        }
    }
    ensure!(!found.is_empty() || causes.is_empty(), left_out::nothing_is_left(&causes));
    found.sort_by_key(|case| std::cmp::Reverse(case.setting));
    for case in found {
        amend::add_task(&mut plan, case)?;
    }
    ensure!(!plan.tasks.is_empty(), "no task has a Type II slice");
    plan.left_out.extend(causes);
    for task in &plan.tasks {
        plan.left_out.remove(&task.path.display().to_string());
    }
    let runs = plan.tasks.len() * plan.policies.len() * plan.repeats.len();
    ensure!(runs <= MAX_RUNS, "the panel would have {runs} runs, and the limit is {MAX_RUNS}");
    Ok(plan)
}

fn empty_plan(conditions: Conditions, prompts: Templates) -> Plan {
    Plan {
        format: Plan::FORMAT,
        version: env!("CARGO_PKG_VERSION").into(),
        created: Timestamp::now(),
        conditions,
        tasks: Vec::new(),
        left_out: <_>::default(),
        named_tasks: <_>::default(),
        policies: Vec::new(),
        repeats: <_>::default(),
        execution: Execution::default(),
        prices: <_>::default(),
        defaults: <_>::default(),
        prompts,
    }
}

fn conditions(options: &Options, templates: &Templates) -> Result<Conditions> {
    let worker = options.worker.clone().context("name the Worker with --worker")?;
    let real_path = |path: &std::path::PathBuf| {
        path.canonicalize().and(std::path::absolute(path)).with_context(|| format!("cannot mount {}", path.display()))
    };
    Ok(Conditions {
        reporter: options.reporter.clone().map_or(worker.model().cloned(), |named| named.0),
        worker,
        seed: options.seed.unwrap_or(0),
        limits: options.limits(),
        uses_task_time: options.max_worker_seconds.is_none(),
        reward_key: options.reward_key.clone(),
        sampling: options.sampling()?,
        prompts_hash: prompts::hash(templates),
        sandbox: options.sandbox.unwrap_or_default(),
        network: options.network,
        allow_hosts: options.allow_hosts.iter().cloned().collect(),
        image: options.image.clone(),
        assets_root: options.assets_root.as_ref().map(std::path::absolute).transpose()?,
        mounts: options.mounts.iter().map(real_path).collect::<Result<_>>()?,
        worker_env: options.worker_env.iter().cloned().collect(),
        allow_env: options.allow_env.iter().cloned().collect(),
        agent_env: options.agent_env.iter().cloned().collect(),
        agent_dirs: options.agent_dirs.iter().map(real_path).collect::<Result<_>>()?,
        fail_fast: options.fail_fast,
    })
}

/// The built-in templates, with those in `folder` in their place.
fn templates(folder: Option<&Path>) -> Result<Templates> {
    let mut templates = prompts::built_in();
    let Some(folder) = folder else { return Ok(templates) };
    let names = templates.keys().cloned().collect::<Vec<_>>().join(", ");
    for entry in folder.read_dir().with_context(|| format!("cannot read the prompts in {}", folder.display()))? {
        let path = entry?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        match templates.get_mut(&name) {
            Some(template) => *template = disk::read_text(&path)?,
            None if name.starts_with('.') || name.ends_with('~') || name == "readme.md" => {}
            None => bail!("{} replaces no prompt; the prompts are {names}", path.display()),
        }
    }
    Prompts::new(&templates).with_context(|| format!("a prompt in {} is faulty", folder.display()))?;
    Ok(templates)
}

/// The Worker's address and key also serve other roles on its provider, and never a model of another.
fn route(options: &Options, plan: &mut Plan) -> Result<()> {
    for address in options.base_url.iter().chain(&options.controller_base_url) {
        model::storable(address)?;
    }
    let Options { base_url, base_url_env, api_key_env, .. } = options.clone();
    let shared = Route { base_url, base_url_env, api_key_env };
    let own = Route {
        base_url: options.controller_base_url.clone(),
        base_url_env: options.controller_base_url_env.clone(),
        api_key_env: options.controller_api_key_env.clone(),
    };
    let shared = if shared == Route::default() { plan.execution.routes.worker.clone() } else { shared };
    let worker_provider = plan.conditions.worker.model().map(|model| model.provider.clone());
    for role in Role::ALL {
        let models = plan.models().into_iter().filter(|(each, model)| *each == role && !model.is_simulated());
        let providers: std::collections::BTreeSet<_> = models.map(|(_, model)| model.provider.clone()).collect();
        let route = &mut plan.execution.routes[role];
        if shared != Route::default() && worker_provider.as_ref().is_some_and(|provider| providers.contains(provider)) {
            *route = shared.clone();
        }
        if role == Role::Controller && (own.base_url.is_some() || own.base_url_env.is_some()) {
            *route = own.clone();
        } else if role == Role::Controller && own.api_key_env.is_some() {
            route.api_key_env = own.api_key_env.clone();
        }
        ensure!(
            *route == Route::default() || providers.len() < 2,
            "one address and key cannot serve {role}s of several providers; use <PROVIDER>_BASE_URL and <PROVIDER>_API_KEY"
        );
    }
    Ok(())
}

/// What the task gives in the settings that are asked for.
async fn cases(
    task: &Task,
    options: &Options,
    plan: &Plan,
    folder: &Folder,
    notify: &dyn Fn(&str),
) -> Result<Vec<PlannedTask>> {
    let is_asked =
        |setting| options.settings.contains(&setting) || (options.settings.is_empty() && setting == Setting::Type3);
    if let Some(own) = task.setting {
        let fits = options.settings.is_empty() || is_asked(own);
        ensure!(fits, Conflict(format!("{} is a {} case", task.id, own.label())));
        return Ok(vec![planned(task, own)?]);
    }
    let mut slices = Vec::new();
    if is_asked(Setting::Type2) {
        slices = slicing::choose(std::slice::from_ref(task), options.slices, plan, folder, notify).await?;
    }
    let whole = is_asked(Setting::Type3).then(|| planned(task, Setting::Type3));
    whole.into_iter().chain(slices.iter().map(|slice| planned(slice, Setting::Type2))).collect()
}

#[derive(Debug, thiserror::Error)]
#[error("{0}, which conflicts with --setting; leave the flag out")]
struct Conflict(String);

pub fn planned(task: &Task, setting: Setting) -> Result<PlannedTask> {
    Ok(PlannedTask {
        case_id: task.id.clone(),
        setting,
        source: task.source,
        path: task.path.clone(),
        hash: task.hash().with_context(|| format!("cannot read {}", task.path.display()))?,
        steps: task.step_names(),
        slice_of: task.slice_of.clone(),
        fork: None,
    })
}
