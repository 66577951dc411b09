//! One run on a task that the caller makes, for a caller that carries it out itself.

use anyhow::{Context, Result};

use super::{Case, Panel, agent, casting, masking, open_catalog, rules, sandboxes};
use crate::episode::{Roles, RunSettings};
use crate::journal::Folder;
use crate::plan::Plan;
use crate::task::{Task, TaskEnvironment, TempStore};

pub struct Solo {
    pub rules: RunSettings,
    pub task: Task,
    /// Its store is a stand-in until the caller sets the folder's own.
    pub task_env: TaskEnvironment,
    pub roles_by_step: Vec<Roles>,
}

impl Solo {
    /// Under the plan's one policy. Writes nothing to the folder.
    pub async fn prepare(folder: &Folder, plan: &Plan, task: Task) -> Result<Self> {
        let (policy, catalog) = (plan.policies.first().context("the plan has no policy")?, open_catalog(plan)?);
        if !folder.has_plan() {
            masking::ensure_no_key_is_stored(plan, &catalog.secrets)?;
        }
        if let Some(program) = casting::program(plan, policy) {
            program.check().await?;
        }
        let sandboxes = sandboxes(&plan.conditions, folder, &catalog.secrets)?;
        let mut task_env = sandboxes.environment_for(&task, &TempStore::new()?.store).await?;
        let case = Case { launch: agent::mount_agent(plan, &mut task_env)?, task, task_env, solutions: Vec::new() };
        let (folder, plan, rules) = (folder.clone(), plan.clone(), rules(plan, &catalog)?);
        let panel =
            Panel { folder, plan, rules, catalog, cases: <_>::default(), outcomes: Vec::new(), held: <_>::default() };
        Ok(Self {
            roles_by_step: panel.roles_by_step(&case, policy)?,
            rules: panel.rules,
            task: case.task,
            task_env: case.task_env,
        })
    }
}
