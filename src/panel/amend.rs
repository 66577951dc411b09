//! What may be added to a panel that has begun, and what may not change.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use crate::journal::Folder;
use crate::model::{self, prices};
use crate::plan::{Conditions, Plan, PlannedTask};
use crate::protocol::message::Role;
use crate::protocol::money::Price;
use crate::protocol::names::ModelName;

pub fn ensure_same(before: &Conditions, now: &Conditions, folder: &Folder) -> Result<()> {
    let mut found = Vec::new();
    differences("", &json!(before), &json!(now), &mut found);
    ensure!(
        found.is_empty(),
        "{} was run with other settings: {}. Use the same ones, `looparena resume`, or another -o",
        folder.path().display(),
        found.join("; ")
    );
    Ok(())
}

fn differences(name: &str, before: &Value, now: &Value, found: &mut Vec<String>) {
    match (before, now) {
        _ if before == now => {}
        _ if name == "prompts_hash" => found.push("the prompts differ".into()),
        (Value::Object(old), Value::Object(new)) => {
            for key in old.keys().chain(new.keys().filter(|key| !old.contains_key(*key))) {
                let name = match name {
                    "limits" => format!("{key} (--{})", key.replace('_', "-")),
                    "" => key.clone(),
                    outer => format!("{outer}.{key}"),
                };
                differences(&name, &before[key], &now[key], found);
            }
        }
        _ => found.push(format!("{name} was {before}, and is now {now}")),
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the task {id} at {path} has changed since the panel began; restore it, or start a new panel with another -o")]
pub struct Changed {
    id: String,
    path: String,
}

pub fn changed(task: &PlannedTask) -> anyhow::Error {
    Changed { id: task.case_id.clone(), path: task.path.display().to_string() }.into()
}

pub fn add_task(plan: &mut Plan, task: PlannedTask) -> Result<()> {
    match plan.tasks.iter_mut().find(|known| (known.setting, &known.case_id) == (task.setting, &task.case_id)) {
        None => plan.tasks.push(task),
        Some(known) if known.hash == task.hash => known.path = task.path,
        Some(_) => return Err(changed(&task)),
    }
    Ok(())
}

/// Gives each model its price and its defaults. Those that the plan has are frozen. A model that had no price may get one.
pub fn add_prices(plan: &mut Plan, file: Option<&Path>) -> Result<()> {
    let models: Vec<_> = plan.models().into_iter().map(|(role, model)| (role, model.clone())).collect();
    let given = prices::PriceFile::read(file)?;
    for (role, model) in models {
        let route = &plan.execution.routes[role];
        let listed_name = model::listed_name(&model, route);
        if let Some(frozen) = plan.prices.get(&model) {
            // An older plan lacks the rates that were not read then.
            let is_same = |price: Price| *frozen == price || *frozen == price.basic();
            let is_kept = given.price(&model, &listed_name)?.is_none_or(is_same);
            ensure!(is_kept, "the price of {model} differs from the one frozen in the plan: {}", json!(frozen));
        } else if let Some(price) = given.or_listed(&model, &listed_name)? {
            plan.prices.insert(model.clone(), price);
        }
        if !plan.defaults[role].contains_key(&model) {
            let defaults = model::defaults(role, &model, route, &plan.conditions.sampling[role])?;
            plan.defaults[role].insert(model, defaults);
        }
    }
    Ok(())
}

/// A model whose calls cost an unknown sum.
pub fn unpriced(plan: &Plan) -> Option<&ModelName> {
    let is_stated = |role: Role, model| prices::is_stated(&model::listed_name(model, &plan.execution.routes[role]));
    let mut models = plan.models().into_iter();
    models.find(|(role, model)| !plan.prices.contains_key(model) && !is_stated(*role, model)).map(|(_, model)| model)
}

pub fn ensure_cap_can_hold(plan: &Plan) -> Result<()> {
    if let Some(model) = plan.execution.max_cost.and_then(|_| unpriced(plan)) {
        bail!("--max-cost cannot hold, because {model} has no price; give it one with --prices");
    }
    Ok(())
}
