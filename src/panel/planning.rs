//! Turns a user's options into a plan, new or on top of the one that the folder has.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;

use super::options::Options;
use super::{amend, permissions, slicing};
use crate::journal::{Conditions, Execution, Folder, Plan, PlannedTask};
use crate::protocol::cast::Policy;
use crate::protocol::message::Role;
use crate::protocol::prompts::{self, Prompts, Templates};
use crate::protocol::sampling::Route;
use crate::protocol::setting::{Setting, Source};
use crate::task::{self, Filter, Manifest, Task};
use crate::workspace::disk;

const DEFAULT_REPEATS: u32 = 3;
const MAX_RUNS: usize = 1_000_000;

/// All of a plan but the tasks that the options name.
pub fn outline(options: &Options, folder: &Folder) -> Result<Plan> {
    let prompts = templates(options.prompts.as_deref())?;
    let mut conditions = conditions(options, &prompts)?;
    let mut plan = if folder.has_plan() { folder.read_plan()? } else { empty_plan(conditions.clone(), prompts) };
    let has_forks = plan.tasks.iter().any(|task| task.fork.is_some());
    ensure!(!has_forks, "{} holds forks; use `looparena resume`, or another -o", folder.path().display());
    let is_drive = plan.tasks.iter().any(|task| task.source == Source::Repository);
    ensure!(!is_drive, "{} holds a drive; use `looparena resume`, or another -o", folder.path().display());
    // A panel's runs all have one rule for their time: the one that it began with.
    conditions.uses_task_time &= plan.conditions.uses_task_time;
    amend::ensure_same(&plan.conditions, &conditions, folder)?;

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
    let tasks = task::discover(&options.tasks, &filter, &permissions(&plan.conditions), notify)?;
    Manifest::enforce(options.manifest.as_deref(), &options.tasks, &tasks)?;
    let output = std::path::absolute(folder.path())?;
    if let Some(task) =
        tasks.iter().find(|task| output.starts_with(&task.path) && !output.starts_with(task.path.join("runs")))
    {
        bail!("the output folder lies inside the task {}; give another with -o", task.id);
    }
    for (case, setting) in cases(tasks, options, &plan, folder, notify).await? {
        amend::add_task(&mut plan, planned(&case, setting)?)?;
    }
    ensure!(!plan.tasks.is_empty(), "no task has a Type II slice");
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
        policies: Vec::new(),
        repeats: <_>::default(),
        execution: Execution::default(),
        prices: <_>::default(),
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

async fn cases(
    tasks: Vec<Task>,
    options: &Options,
    plan: &Plan,
    folder: &Folder,
    notify: &dyn Fn(&str),
) -> Result<Vec<(Task, Setting)>> {
    let is_asked =
        |setting| options.settings.contains(&setting) || (options.settings.is_empty() && setting == Setting::Type3);
    let (mut cases, mut to_slice) = (Vec::new(), Vec::new());
    for task in tasks {
        if let Some(own) = task.setting {
            let fits = options.settings.is_empty() || is_asked(own);
            ensure!(fits, "{} is a {} case, which conflicts with --setting; leave the flag out", task.id, own.label());
            cases.push((task, own));
            continue;
        }
        to_slice.extend(is_asked(Setting::Type2).then(|| task.clone()));
        cases.extend(is_asked(Setting::Type3).then_some((task, Setting::Type3)));
    }
    let slices = slicing::choose(&to_slice, options.slices, plan, folder, notify).await?;
    Ok(cases.into_iter().chain(slices.into_iter().map(|slice| (slice, Setting::Type2))).collect())
}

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
