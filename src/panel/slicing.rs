//! Chooses the steps of a task that become Type II cases.

use anyhow::Result;
use tracing::warn;

use crate::config::Slices;
use crate::plan::Plan;
use crate::protocol::setting::Setting;
use crate::runner::Readiness;
use crate::task::{SandboxFactory, Task};

/// Only valid slices are chosen, which takes two gradings for each that is tried. One in the plan is not tried again.
pub async fn choose(
    task: &Task,
    wanted: Option<Slices>,
    plan: &Plan,
    sandboxes: &SandboxFactory,
    readiness: Readiness,
) -> Result<Vec<Task>> {
    let is_planned =
        |slice: &Task| plan.tasks.iter().any(|known| known.setting == Setting::Type2 && known.case_id == slice.id);
    let mut candidates = task.slices_in_seeded_order(plan.conditions.seed);
    candidates.sort_by_key(|slice| !is_planned(slice));
    let mut valid = Vec::new();
    for slice in candidates {
        if !valid.is_empty() && wanted != Some(Slices::All) {
            break;
        }
        let flaw = match () {
            () if is_planned(&slice) => None,
            () if readiness == Readiness::Checked && sandboxes.uses_docker(task) => {
                warn!("a dry run builds no image, so Type II slices that need one are taken to be valid");
                None
            }
            () => slice.flaw_as_slice(sandboxes).await?,
        };
        match flaw {
            Some(flaw) => warn!("{} is not a valid slice: {flaw}", slice.id),
            None => valid.push(slice),
        }
    }
    if valid.is_empty() {
        let cause = if task.steps.len() == 1 {
            "it has one step; make one with `looparena slice --start`"
        } else {
            "no step is valid"
        };
        warn!("{} has no Type II slice: {cause}", task.id);
    }
    valid.sort_by_key(|slice| slice.prelude.len());
    Ok(valid)
}
