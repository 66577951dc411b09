//! Gives each role of an episode to the model or program that its method names.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};

use crate::episode::{
    Agent, AgentLaunch, AgentProgram, CommandController, Controller, Nop, Oracle, RoleModel, Roles, Steering, Team,
    Worker,
};
use crate::journal::Folder;
use crate::model::agent::InstalledAgent;
use crate::model::{Catalog, sim};
use crate::plan::{Execution, Method};
use crate::protocol::additions::DEFAULT_MEMBER;
use crate::protocol::message::Role;
use crate::protocol::names::{ControllerName, WorkerName};
use crate::protocol::setting::SandboxKind;
use crate::task::{Task, TaskEnvironment};

/// Makes the `human` Controller for the episode that the label names. It lives in `ui`, which is above the runner.
pub type HumanController = fn(label: String) -> Box<dyn Controller>;

/// A task, ready for one method's Worker.
#[derive(Clone)]
pub struct RunnableTask {
    pub task: Arc<Task>,
    pub task_env: TaskEnvironment,
    /// One for each step if a Worker is simulated, else none.
    pub(super) solutions: Vec<sim::Solution>,
    /// Of each `acp:` Worker, by its name as a member of the team.
    pub(super) launches: BTreeMap<String, AgentLaunch>,
}

pub(super) fn by_step(
    case: &RunnableTask,
    method: &Method,
    catalog: &Catalog,
    folder: &Folder,
    execution: &Execution,
    human: HumanController,
) -> Result<Vec<Roles>> {
    let model = |role, solution| role_model(method, role, catalog, solution).map(Box::new);
    let mut all = Vec::new();
    for (index, step) in case.task.steps.iter().enumerate() {
        let member = |name: &str| worker(case, index, name, &method.member(name), catalog);
        let members = method.options.team.keys().map(|name| Ok((name.clone(), member(name)?)));
        let worker = match member(DEFAULT_MEMBER)? {
            default if method.has_team() => Box::new(Team { default, members: members.collect::<Result<_>>()? }),
            only => only,
        };
        let controlled_by = |controller| {
            let reporter = method.model(Role::Reporter).map(|_| model(Role::Reporter, <_>::default())).transpose()?;
            anyhow::Ok(Steering::Controlled { reporter, controller })
        };
        let steering = match &method.controller {
            ControllerName::None => Steering::None,
            ControllerName::Fixed => Steering::Fixed,
            ControllerName::Human => controlled_by(human(format!("{}, {}", case.task.id, step.name)))?,
            ControllerName::Model(_) => controlled_by(model(Role::Controller, <_>::default())?)?,
            ControllerName::Program(_) => {
                controlled_by(Box::new(program(method, folder, execution).context("no command")?))?
            }
        };
        all.push(Roles { worker, steering, reviewer: None });
    }
    Ok(all)
}

/// The Worker of `method`, which has this `name` in a team, for the step at `index`.
fn worker(
    case: &RunnableTask,
    index: usize,
    name: &str,
    method: &Method,
    catalog: &Catalog,
) -> Result<Box<dyn Worker>> {
    let solution = case.solutions.get(index).cloned().unwrap_or_default();
    Ok(match method.worker {
        WorkerName::Oracle => Box::new(Oracle(case.task.steps[index].clone())),
        WorkerName::Nop => Box::new(Nop),
        WorkerName::Agent(_) => {
            Box::new(Agent::new(AgentProgram::Acp(case.launches.get(name).context("the agent is not ready")?.clone())))
        }
        WorkerName::Model(_) => match installed(method, Role::Worker, catalog) {
            Some(agent) => {
                let is_confined = case.task_env.launcher.engine.kind() != SandboxKind::Host;
                Box::new(Agent::new(AgentProgram::Installed { agent: agent.into(), is_confined }))
            }
            None => Box::new(role_model(method, Role::Worker, catalog, solution)?),
        },
    })
}

fn installed(method: &Method, role: Role, catalog: &Catalog) -> Option<InstalledAgent> {
    Some(catalog.agent(&method.model_spec(role)?)?.clone().with_price(method.price(role).cloned()))
}

fn role_model(method: &Method, role: Role, catalog: &Catalog, solution: sim::Solution) -> Result<RoleModel> {
    let spec = method.model_spec(role).with_context(|| format!("the method names no {role}"))?;
    let roles: Vec<_> = Role::ALL.into_iter().filter(|other| method.model(*other) == Some(&spec.name)).collect();
    let said = |role: &Role| method.sampling[*role].context_window;
    let listed = method.price(role).and_then(|price| price.context_window);
    let window = said(&role).or_else(|| roles.iter().find_map(said)).or(listed);
    let model = match installed(method, role, catalog) {
        Some(agent) => Arc::new(agent),
        None => catalog.model(&spec, solution)?,
    };
    let defaults = method.terms[role].defaults;
    let mut sampling = spec.sampling;
    sampling.api = defaults.map(|defaults| defaults.api).or(sampling.api);
    let output_cap = defaults.map_or(sampling.output_cap(role), |defaults| defaults.max_tokens);
    Ok(RoleModel { role, model, sampling, output_cap, window, roles })
}

pub(super) fn program(method: &Method, folder: &Folder, execution: &Execution) -> Option<CommandController> {
    let command = method.controller.command()?.to_owned();
    Some(CommandController {
        command,
        dir: method.program_dir().to_owned(),
        files: method.controller_files.clone().unwrap_or_default(),
        outputs: folder.program_outputs(method),
        timeout: execution.request_timeout(),
    })
}
