//! Turns a user's options into a plan, new or on top of the one that the folder has.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, bail, ensure};

use super::grants::Grants;
use super::{Draft, amend, left_out, methods, output, race, slicing};
use crate::config::{PanelConfig, PanelOptions};
use crate::journal::Folder;
use crate::plan::{Plan, PlannedTask};
use crate::protocol::prompts;
use crate::protocol::setting::{Setting, Source};
use crate::runner::{self, Readiness};
use crate::task::{self, Manifest, SandboxFactory, Task};
use crate::util::secrets::Secrets;

const DEFAULT_REPEATS: u32 = 3;
const MAX_RUNS: usize = 1_000_000;

pub async fn plan(config: &PanelConfig, folder: &Folder, readiness: Readiness) -> Result<Draft> {
    let options = &config.options;
    let mut plan = without_tasks(config, folder)?;
    race::apply_options(&mut plan, options)?;
    let named_tasks = options.tasks.iter().flat_map(|path| path.canonicalize()).collect();
    add_tasks(&mut plan, options, &named_tasks, folder, readiness).await?;
    let mut repeats = plan.repeats();
    let is_unsaid = options.repeat_ids.is_empty() && repeats.is_empty();
    repeats.extend(0..options.repeats.map_or(if is_unsaid { DEFAULT_REPEATS } else { 0 }, u32::from));
    repeats.extend(&options.repeat_ids);
    plan.cross(repeats);
    ensure!(
        plan.run_count() <= MAX_RUNS,
        "the panel would have {} runs, and the limit is {MAX_RUNS}; lower -k, or split the tasks among several panels",
        plan.run_count()
    );
    super::record_command(&mut plan);
    Ok(Draft { named_tasks, ..plan.into() })
}

fn without_tasks(config: &PanelConfig, folder: &Folder) -> Result<Plan> {
    let wanted = config.methods()?;
    let mut named = Plan::new(config.options.conditions()?, prompts::built_in());
    config.options.execution.apply(&mut named.execution);
    if !folder.has_plan() {
        return methods::add_methods(&mut named, &wanted, false).map(|()| named);
    }
    let stored = folder.read_plan()?;
    let path = folder.path().display();
    ensure!(stored.forks().next().is_none(), "{path} holds forks; use `looparena resume`, or another -o");
    let is_drive = stored.tasks.iter().any(|task| task.source == Source::Repository);
    ensure!(!is_drive, "{path} holds a drive; use `looparena resume`, or another -o");
    if stored.race.is_some() || config.options.race {
        // A race fails fast whatever this says, and no score depends on it.
        named.conditions.fail_fast = stored.conditions.fail_fast;
    }
    amend::ensure_same(&stored.conditions, &named.conditions, folder)?;
    let mut plan = stored.clone();
    config.options.execution.apply(&mut plan.execution);
    methods::add_methods(&mut plan, &wanted, !config.names_a_method()).with_context(|| path.to_string())?;
    named.methods = wanted.into_iter().map(|wanted| wanted.method).collect();
    Grants::of(&stored).ensure_trusted(folder, &stored, &Grants::of(&plan).without(&Grants::of(&named)))?;
    Ok(plan)
}

async fn add_tasks(
    plan: &mut Plan,
    options: &PanelOptions,
    named_tasks: &BTreeSet<PathBuf>,
    folder: &Folder,
    readiness: Readiness,
) -> Result<()> {
    let mut causes = BTreeMap::new();
    let mut leave_out = |dir: &Path, error: Error| drop(causes.insert(dir.display().to_string(), format!("{error:#}")));
    let permissions = runner::permissions(&plan.conditions);
    let tasks = task::discover(&options.tasks, &options.filter, &permissions, &mut leave_out)?;
    Manifest::enforce(options.manifest.as_deref(), &options.tasks, &tasks)?;
    let output = output::real_path(folder.path())?;
    if let Some(task) =
        tasks.iter().find(|task| output.starts_with(&task.path) && !output.starts_with(task.path.join("runs")))
    {
        bail!("the output folder lies inside the task {}; give another with -o", task.id);
    }
    let sandboxes = runner::sandboxes(folder, plan, &Secrets::default())?;
    let mut found = Vec::new();
    for task in &tasks {
        match cases(task, options, plan, &sandboxes, readiness).await {
            Ok(cases) => found.extend(cases),
            Err(error) if error.is::<Conflict>() || named_tasks.contains(&task.path) => return Err(error),
            Err(error) => match runner::machine_fault(task, &sandboxes).await {
                Some(fault) => return Err(fault),
                None => leave_out(&task.path, error),
            },
        }
    }
    ensure!(!found.is_empty() || causes.is_empty(), left_out::nothing_is_left(&causes));
    found.sort_by_key(|case| std::cmp::Reverse(case.setting));
    amend::add_tasks(plan, found)?;
    ensure!(
        !plan.tasks.is_empty(),
        "no task has a Type II slice, which takes several steps and a reference solution; use `--setting type3`, or `looparena mine --steps 3`"
    );
    amend::exclude_tasks(plan, &options.filter.exclude)?;
    plan.left_out.extend(causes);
    for task in &plan.tasks {
        plan.left_out.remove(&task.path.display().to_string());
    }
    Ok(())
}

/// What the task gives in the settings that are asked for.
async fn cases(
    task: &Task,
    options: &PanelOptions,
    plan: &Plan,
    sandboxes: &SandboxFactory,
    readiness: Readiness,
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
        slices = slicing::choose(task, options.slices, plan, sandboxes, readiness).await?;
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
        relative_path: None,
        hash: task.hash().with_context(|| format!("cannot read {}", task.path.display()))?,
        steps: task.step_names(),
        slice_of: task.slice_of.clone(),
        metadata: task.metadata(),
    })
}
