//! One run on a task that the caller makes, for a caller that carries it out itself.

use anyhow::{Context, Result};

use super::{Case, Panel, agent, casting, masking, open_catalog, rules, staging};
use crate::episode::{Cast, Rules};
use crate::journal::Folder;
use crate::plan::Plan;
use crate::task::{Stage, Task, Workshop};

pub struct Solo {
    pub rules: Rules,
    pub task: Task,
    /// Its store is a stand-in until the caller sets the folder's own.
    pub stage: Stage,
    pub casts: Vec<Cast>,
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
        let staging = staging(&plan.conditions, folder, &catalog.secrets)?;
        let mut stage = staging.stage(&task, &Workshop::new()?.store).await?;
        let case = Case { launch: agent::lodge(plan, &mut stage)?, task, stage, solutions: Vec::new() };
        let (folder, plan, rules) = (folder.clone(), plan.clone(), rules(plan, &catalog)?);
        let panel =
            Panel { folder, plan, rules, catalog, cases: <_>::default(), outcomes: Vec::new(), held: <_>::default() };
        Ok(Self { casts: panel.casts(&case, policy)?, rules: panel.rules, task: case.task, stage: case.stage })
    }
}
