//! Chooses the steps of each task that become Type II cases.

use anyhow::Result;

use super::options::Slices;
use crate::journal::Folder;
use crate::plan::Plan;
use crate::protocol::setting::Setting;
use crate::task::Task;
use crate::util::secrets::Secrets;

/// Only valid slices are chosen, which takes two gradings for each that is tried. One in the plan is not tried again.
pub async fn choose(
    tasks: &[Task],
    wanted: Option<Slices>,
    plan: &Plan,
    folder: &Folder,
    notify: &dyn Fn(&str),
) -> Result<Vec<Task>> {
    let sandboxes = super::sandboxes(&plan.conditions, folder, &Secrets::default())?;
    let is_planned =
        |slice: &Task| plan.tasks.iter().any(|known| known.setting == Setting::Type2 && known.case_id == slice.id);
    let mut chosen = Vec::new();
    for task in tasks {
        let mut candidates: Vec<_> = task.slices_in_seeded_order(plan.conditions.seed);
        candidates.sort_by_key(|slice| !is_planned(slice));
        let mut valid = Vec::new();
        for slice in candidates {
            if !valid.is_empty() && wanted != Some(Slices::All) {
                break;
            }

            let flaw = if is_planned(&slice) { None } else { slice.flaw_as_slice(&sandboxes).await? };
            match flaw {
                Some(flaw) => notify(&format!("{} is not a valid slice: {flaw}", slice.id)),
                None => valid.push(slice),
            }
        }
        if valid.is_empty() {
            let mend = if task.steps.len() == 1 {
                "it has one step; make one with `looparena slice --start`"
            } else {
                "no step is valid"
            };
            notify(&format!("{} has no Type II slice: {mend}", task.id));
        }
        valid.sort_by_key(|slice| slice.prelude.len());
        chosen.extend(valid);
    }
    Ok(chosen)
}
