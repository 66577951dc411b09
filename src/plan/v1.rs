//! Reads a plan of format 1, in which a method was only a Controller's name, and a fork was a task.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use jiff::Timestamp;
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::execution::Execution;
use super::fork::Fork;
use super::key::path_part;
use super::method::{Method, ModelTerms};
use super::runs::{ForkedCase, RunSet};
use super::task::PlannedTask;
use super::{Conditions, Plan};
use crate::protocol::limits::Limits;
use crate::protocol::message::{PerRole, Role};
use crate::protocol::money::Price;
use crate::protocol::names::{ControllerName, ModelName, WorkerName};
use crate::protocol::prompts::{self, Templates};
use crate::protocol::sampling::{Api, ModelDefaults, Route, Sampling};
use crate::util::json;

/// How the SHA-256 of each template of 0.1.0 begins. Format 1 does not say which templates the user replaced.
const BUILT_IN_HASHES: [&str; 17] = [
    "3bfb28fca981",
    "2b7e0848d5e8",
    "e6cd8035985d",
    "8cf9acf4bc54",
    "6e9672dd69af",
    "1a798c4f12f8",
    "fcc00446c4e7",
    "1282746fc043",
    "78a8e856ab7a",
    "52eea705e860",
    "c5aeff746af0",
    "79744b8ff6dc",
    "99ac1cf67e00",
    "b1a1ee3ff51c",
    "7306282d37cf",
    "60a74d617b9d",
    "6bbccaecbe42",
];

#[derive(Deserialize)]
struct OldPlan {
    version: String,
    created: Timestamp,
    conditions: OldConditions,
    tasks: Vec<OldTask>,
    policies: Vec<ControllerName>,
    repeats: BTreeSet<u32>,
    execution: OldExecution,
    prices: BTreeMap<ModelName, Price>,
    prompts: Templates,
}

#[derive(Deserialize)]
struct OldConditions {
    worker: WorkerName,
    reporter: Option<ModelName>,
    limits: Limits,
    sampling: PerRole<Sampling>,
    #[serde(default)]
    agent_env: BTreeSet<String>,
    #[serde(default)]
    agent_dirs: BTreeSet<PathBuf>,
    #[serde(flatten)]
    shared: Conditions,
}

#[derive(Deserialize)]
struct OldTask {
    fork: Option<Fork>,
    #[serde(flatten)]
    task: PlannedTask,
}

#[derive(Deserialize)]
struct OldExecution {
    #[serde(default)]
    routes: PerRole<Route>,
    programs_dir: Option<PathBuf>,
    #[serde(flatten)]
    shared: Execution,
}

pub(super) fn read(file: &Path) -> Result<Plan> {
    let old: OldPlan = json::read(file)?;
    let is_built_in = |text: &str| BUILT_IN_HASHES.contains(&&hex::encode(Sha256::digest(text))[..12]);
    let (built_in, replaced): (Templates, Templates) =
        old.prompts.clone().into_iter().partition(|(_, text)| is_built_in(text));
    let mut plan = Plan {
        format: 1,
        version: old.version.clone(),
        created: old.created,
        methods: old.policies.iter().map(|controller| old.method(controller, &replaced)).collect(),
        agent_has_internet: old.conditions.worker.agent().is_some(),
        execution: old.execution.shared,
        ..Plan::new(old.conditions.shared, prompts::built_in().into_iter().chain(built_in).collect())
    };
    let methods = plan.methods.iter().map(|method| method.id.clone()).collect();
    let mut whole = RunSet { tasks: Vec::new(), methods, repeats: old.repeats, fork: None };
    for OldTask { fork, task } in old.tasks {
        let Some(start) = fork else {
            whole.tasks.push(task.id());
            plan.tasks.push(task);
            continue;
        };
        let original = PlannedTask { case_id: start.parent.run.case_id.clone(), ..task.clone() };
        let fork = Some(ForkedCase { case_id: task.case_id, steps: task.steps, start });
        plan.run_sets.push(RunSet { tasks: vec![original.id()], fork, ..whole.clone() });
        if !plan.tasks.iter().any(|known| known.id() == original.id()) {
            plan.tasks.push(original);
        }
    }
    plan.run_sets.extend((!whole.tasks.is_empty()).then_some(whole));
    Ok(plan)
}

impl OldPlan {
    fn method(&self, controller: &ControllerName, replaced: &Templates) -> Method {
        let conditions = &self.conditions;
        let mut method = Method {
            id: path_part(&controller.to_string()),
            name: controller.to_string(),
            is_named: false,
            first_worker: None,
            worker: conditions.worker.clone(),
            reporter: conditions.reporter.clone(),
            controller: controller.clone(),
            controller_dir: controller.command().and(self.execution.programs_dir.clone()),
            controller_files: None,
            limits: conditions.limits,
            uses_task_time: false,
            sampling: conditions.sampling.clone(),
            routes: PerRole::default(),
            terms: PerRole::default(),
            prompts: replaced.clone(),
            agent_env: conditions.agent_env.clone(),
            agent_dirs: conditions.agent_dirs.clone(),
            options: <_>::default(),
        };
        for role in Role::ALL {
            let Some(model) = method.model(role).cloned() else { continue };
            // Format 1 knew no Responses API, and one output cap for every model.
            let api = if model.provider == "anthropic" { Api::Messages } else { Api::Chat };
            let defaults = Some(ModelDefaults { api, max_tokens: method.sampling[role].output_cap(role) });
            method.terms[role] =
                ModelTerms { defaults, price: self.prices.get(&model).cloned(), is_price_from_file: false };
            if !model.is_simulated() {
                method.routes[role] = self.execution.routes[role].clone();
            }
        }
        method
    }
}
