//! Gives each role of an episode to the model or program that the plan names.

use anyhow::{Context, Result};

use super::{Case, Panel, seconds};
use crate::episode::{Agent, Human, Nop, Oracle, Program, RoleModel, Roles, Steering, Worker};
use crate::model::sim;
use crate::plan::Plan;
use crate::protocol::message::Role;
use crate::protocol::names::{Policy, WorkerName};

impl Panel {
    /// One for each step.
    pub(super) fn roles_by_step(&self, case: &Case, policy: &Policy) -> Result<Vec<Roles>> {
        let cast = |index: usize| {
            let role_model = |role, solution| self.role_model(role, policy, solution);
            let worker: Box<dyn Worker> = match self.plan.conditions.worker {
                WorkerName::Oracle => Box::new(Oracle(case.task.steps[index].clone())),
                WorkerName::Nop => Box::new(Nop),
                WorkerName::Agent(_) => Box::new(Agent::new(case.launch.clone().context("the agent is not ready")?)),
                WorkerName::Model(_) => {
                    Box::new(role_model(Role::Worker, case.solutions.get(index).cloned().unwrap_or_default())?)
                }
            };
            let steering = match policy {
                Policy::None => Steering::None,
                Policy::Fixed => Steering::Fixed,
                Policy::Model(_) | Policy::Program(_) | Policy::Human => Steering::Controlled {
                    reporter: self
                        .plan
                        .model(Role::Reporter, policy)
                        .map(|_| role_model(Role::Reporter, <_>::default()).map(Box::new))
                        .transpose()?,
                    controller: match program(&self.plan, policy) {
                        Some(program) => Box::new(program),
                        None if *policy == Policy::Human => {
                            Box::new(Human::new(&case.task.id, &case.task.steps[index].name))
                        }
                        None => Box::new(role_model(Role::Controller, <_>::default())?),
                    },
                },
            };
            Ok(Roles { worker, steering, reviewer: None })
        };
        (0..case.task.steps.len()).map(cast).collect()
    }

    fn role_model(&self, role: Role, policy: &Policy, solution: sim::Solution) -> Result<RoleModel> {
        let plan = &self.plan;
        let name = plan.model(role, policy).with_context(|| format!("the plan names no {role}"))?;
        let roles: Vec<_> = Role::ALL.into_iter().filter(|other| plan.model(*other, policy) == Some(name)).collect();
        let said = |role: &Role| plan.conditions.sampling[*role].context_window;
        let listed = plan.prices.get(name).and_then(|price| price.context_window);
        let window = said(&role).or_else(|| roles.iter().find_map(said)).or(listed);
        let (mut sampling, defaults) = (plan.conditions.sampling[role].clone(), plan.defaults[role].get(name));
        sampling.api = defaults.map(|defaults| defaults.api).or(sampling.api);
        let output_cap = defaults.map_or(sampling.output_cap(role), |defaults| defaults.max_tokens);
        Ok(RoleModel { role, model: self.catalog.model(role, name, solution)?, sampling, output_cap, window, roles })
    }
}

pub(super) fn program(plan: &Plan, policy: &Policy) -> Option<Program> {
    let Policy::Program(command) = policy else { return None };
    let (dir, timeout) = (plan.execution.programs_dir.clone(), seconds(plan.execution.request_timeout_seconds));
    Some(Program { command: command.clone(), dir, timeout })
}
