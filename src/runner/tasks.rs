//! Loads a planned run's task, and sets up sandboxes as its plan says.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};

use crate::journal::Folder;
use crate::plan::{Conditions, Plan, PlannedRun, PlannedTask};
use crate::protocol::setting::{Setting, Source};
use crate::task::{self, Permissions, SandboxFactory, Task};
use crate::util::secrets::Secrets;
use crate::util::text::shell_word;

#[derive(Debug, thiserror::Error)]
#[error("the task {id} at {path} has changed since the panel began; restore it, or start a new panel with another -o")]
pub struct TaskChanged {
    id: String,
    path: String,
}

impl TaskChanged {
    pub fn of(task: &PlannedTask) -> Self {
        Self { id: task.case_id.clone(), path: task.path.display().to_string() }
    }
}

/// The task as it was planned, or an error if it has changed since.
pub fn load(folder: &Folder, conditions: &Conditions, run: &PlannedRun) -> Result<Task> {
    let (task, hash) = load_as_it_stands(folder, conditions, run)?;
    ensure!(hash == run.task.hash, TaskChanged::of(&run.task));
    Ok(task)
}

/// With its hash, which is the planned one if any of the task's places still has that.
pub fn load_as_it_stands(folder: &Folder, conditions: &Conditions, run: &PlannedRun) -> Result<(Task, String)> {
    let planned = &*run.task;
    ensure!(planned.source != Source::Repository, "a drive has no task that could be loaded again");
    let load_at = |path: &Path| {
        let mut task = task::load(path, &permissions(conditions))?;
        if let (Setting::Type2, None, [step]) = (planned.setting, task.setting, planned.steps.as_slice()) {
            task = task.slice(task.step_index(step)?);
        }
        let hash = task.hash()?;
        // A replay plays only the step that it was forked in.
        if let ([step], true) = (run.steps(), run.fork.is_some() && task.steps.len() > 1) {
            task = task.slice(task.step_index(step)?);
        }
        anyhow::Ok((task, hash))
    };
    let mut first = None;
    for place in planned.places(folder.path()) {
        match load_at(&place) {
            Ok((task, hash)) if hash == planned.hash => return Ok((task, hash)),
            other => first = first.or(Some(other)),
        }
    }
    first.unwrap_or_else(|| {
        Err(anyhow!(
            "{} is gone; if it has moved, say where with: looparena resume {} --tasks FOLDER",
            planned.path.display(),
            shell_word(folder.path())
        ))
    })
}

pub fn permissions(conditions: &Conditions) -> Permissions {
    Permissions {
        allow_env: conditions.allow_env.clone(),
        assets_root: conditions.assets_root.clone(),
        reward_key: conditions.reward_key.clone(),
    }
}

/// For a command that has no panel.
pub fn bare_sandboxes(conditions: &Conditions, secrets: &Secrets) -> Result<SandboxFactory> {
    let value_of = |name: &String| {
        let value = std::env::var(name).ok();
        let value = value.with_context(|| format!("--worker-env {name}: that variable is not set; export it"))?;
        ensure!(
            !secrets.holds_key(&value),
            "--worker-env {name} would hand a provider's key to the Worker; leave it out, or give the Worker a key of its own"
        );
        Ok((name.clone(), value))
    };
    Ok(SandboxFactory {
        choice: conditions.sandbox,
        network: conditions.network,
        open_hosts: conditions.allow_hosts.iter().cloned().collect(),
        image: conditions.image.clone(),
        mounts: conditions.mounts.clone(),
        worker_env: conditions.worker_env.iter().map(value_of).collect::<Result<_>>()?,
        ..SandboxFactory::default()
    })
}

/// They hide the panel, its tasks and the panels that it was forked from.
pub fn sandboxes(folder: &Folder, plan: &Plan, secrets: &Secrets) -> Result<SandboxFactory> {
    let tasks = plan.tasks.iter().chain(&plan.excluded).filter(|task| task.source != Source::Repository);
    let mut hidden = BTreeSet::from([folder.path().to_owned()]);
    hidden.extend(tasks.flat_map(|task| task.places(folder.path())));
    hidden.extend(plan.forks().map(|fork| fork.start.parent.folder.clone()));
    // Their tests and solutions may be much like the others'.
    hidden.extend(plan.left_out.keys().map(PathBuf::from));
    Ok(SandboxFactory {
        hidden: hidden.into_iter().collect(),
        is_one_at_a_time: plan.execution.concurrency == 1,
        ..bare_sandboxes(&plan.conditions, secrets)?
    })
}
