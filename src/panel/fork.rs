//! Plans forks: finds the control points of a recorded run, and makes the runs that go on from one.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::methods::{add_method, changes, is_another_program};
use super::routes;
use crate::config::LoopFlags;
use crate::journal::{self, Episode, Event, Folder, RunState};
use crate::model::prices;
use crate::plan::{
    Execution, ExecutorKind, Fork, ForkedCase, Member, Method, ModelTerms, Parent, Plan, PlannedRun, PlannedTask,
    RunSet, SeedSource,
};
use crate::protocol::contract::Contract;
use crate::protocol::message::Role;
use crate::protocol::names::{ControllerName, ModelName, WorkerName};
use crate::protocol::sampling::Route;
use crate::sandbox::Daemon;
use crate::workspace::{SavedState, SystemState};

/// A control point of a recorded run.
#[derive(Clone)]
pub struct Point {
    pub parent: Parent,
    /// Worker turns before it.
    pub turns: u32,
    /// What was decided there.
    pub contract: Option<Contract>,
    /// The run is a fork, and this was decided before it began.
    pub is_inherited: bool,
    state: SavedState,
    seed_source: SeedSource,
    line: u64,
    /// The journal's line that completed the Packet, if one was made.
    packet_line: Option<u64>,
    why_unrestorable: Option<&'static str>,
}

/// The run's control points in order, and its last state.
pub fn points(folder: &Folder, plan: &Plan, planned: &PlannedRun) -> Result<(Vec<Point>, RunState)> {
    let key = &planned.key;
    let real_path = folder.path().canonicalize().with_context(|| format!("cannot read {}", folder.path().display()))?;
    let own_seed_source = SeedSource { seed: plan.conditions.seed, case_id: key.case_id.clone() };
    let mut points = Vec::<Point>::new();
    let mut names_own_folder = false;
    let own_folder = format!("{}/sandbox/workspace", key.id());
    let folded = journal::read(&folder.journal(key), |record, run| match (&record.event, points.last_mut()) {
        (Event::StepStarted { .. }, _) => names_own_folder = false,
        (Event::Replied { role: Role::Worker, reply, .. }, _) => {
            names_own_folder |= reply.calls.iter().any(|call| call.arguments.contains(&own_folder));
        }
        (Event::ControlPoint { state }, _) => {
            let Some(episode) = run.episodes.last() else { return };
            let step = episode.step.clone();
            let cycle = episode.cycles.len() as u32;
            let why_unrestorable =
                if keeps_own_conversation(&planned.method.worker) || has_used_an_agent(episode, &planned.method) {
                    Some("its Worker is a program that keeps its own conversation")
                } else if state.outside.is_none() {
                    Some("the container's own state was not saved there; make the run with --forkable")
                } else if names_own_folder {
                    Some("with no sandbox, its Worker uses the full path of a workspace that a fork would not have")
                } else {
                    None
                };
            points.push(Point {
                parent: Parent { folder: real_path.clone(), run: key.clone(), step, cycle },
                turns: episode.turns(),
                contract: None,
                is_inherited: false,
                state: state.clone(),
                seed_source: run.seed_source.clone().unwrap_or_else(|| own_seed_source.clone()),
                line: record.n,
                packet_line: None,
                why_unrestorable,
            });
        }
        (Event::Reported { .. } | Event::Unreported | Event::Briefed { .. }, Some(point)) => {
            point.packet_line = Some(record.n);
        }
        (Event::Decided { contract }, Some(point)) => point.contract = Some(contract.clone()),
        (Event::Forked { seed_source, .. }, _) => {
            for (age, point) in points.iter_mut().rev().enumerate() {
                point.is_inherited = age > 0;
                if age == 0 || point.seed_source == own_seed_source {
                    point.seed_source = seed_source.clone();
                }
            }
        }
        _ => {}
    })?;
    Ok((points, folded.state))
}

fn has_used_an_agent(episode: &Episode, method: &Method) -> bool {
    method
        .options
        .team
        .iter()
        .any(|(name, member)| keeps_own_conversation(&member.worker) && episode.team.has_member(name))
}

fn keeps_own_conversation(worker: &WorkerName) -> bool {
    worker.model().is_none() || worker.is_agent()
}

impl Point {
    pub fn has_packet(&self) -> bool {
        self.packet_line.is_some()
    }

    /// Why it cannot be restored faithfully, if it cannot.
    pub async fn why_unrestorable(&self) -> Result<Option<String>> {
        Ok(match (self.why_unrestorable, &self.state.outside) {
            (Some(cause), _) => Some(cause.into()),
            (None, Some(SystemState::Image(id))) if !Daemon::connect().await?.has(id).await? => {
                Some(format!("this Docker engine does not have {id}, the image that its container was saved in"))
            }
            _ => None,
        })
    }

    /// With `keeps_packet`, the report is not paid for again.
    pub fn fork(&self, keeps_packet: bool, contract: Option<Contract>) -> Fork {
        let lines = self.packet_line.filter(|_| keeps_packet).unwrap_or(self.line);
        Fork {
            parent: self.parent.clone(),
            lines,
            state: self.state.clone(),
            seed_source: self.seed_source.clone(),
            contract,
        }
    }
}

/// A plan under the same conditions as `original`, with no runs yet.
pub fn empty_plan(original: &Plan) -> Plan {
    let execution = Execution { max_cost: None, executor: ExecutorKind::Local, ..original.execution.clone() };
    Plan { execution, ..Plan::new(original.conditions.clone(), original.prompts.clone()) }
}

/// The method `parent` of `original`, with this Controller and Reporter and these further options. It keeps its name if it keeps its Controller.
pub fn continued(
    original: &Plan,
    parent: &Method,
    controller: &ControllerName,
    reporter: Option<&ModelName>,
    added: &LoopFlags,
) -> Result<Method> {
    let mut method = Method { controller: controller.clone(), reporter: reporter.cloned(), ..parent.clone() };
    method.controller_files = None;
    if controller.command().is_some() {
        let here = std::env::current_dir()?;
        let same_command = [parent].into_iter().chain(&original.methods).find(|other| other.controller == *controller);
        let first = same_command.and_then(|other| other.controller_dir.clone());
        method.controller_dir = first.filter(|first| !is_another_program(controller, first, &here)).or(Some(here));
    } else {
        method.controller_dir = None;
    }
    if *controller != parent.controller {
        method.name = controller.to_string();
        method.is_named = false;
    }
    for role in Role::ALL {
        if method.model(role) != parent.model(role) {
            method.routes[role] = Route::default();
            method.terms[role] = ModelTerms::default();
        }
    }
    added.apply(&mut method)?;
    routes::inherit(&mut method, parent, &original.methods);
    Ok(method)
}

/// A fork can be given a Contract that its Controller would never write, so even unused prompts and limits must agree.
fn is_same_method(plan: &Plan, known: &Method, method: &Method) -> bool {
    let has_price = |role| method.price(role).is_none_or(|price| known.price(role) == Some(price));
    let has_member = |(name, member): (&String, &Member)| {
        let price = member.terms.price.as_ref();
        known.options.team.get(name).is_some_and(|other| {
            other.route == member.route && price.is_none_or(|price| other.terms.price.as_ref() == Some(price))
        })
    };
    changes(plan, known, method).is_empty()
        && (&known.prompts, known.limits, &known.routes) == (&method.prompts, method.limits, &method.routes)
        && known.controller_dir == method.controller_dir
        && Role::ALL.into_iter().all(has_price)
        && method.options.team.iter().all(has_member)
}

/// Adds the method, which continues `parent`, to a plan of forks of `original`, unless it is there. Gives its id.
pub fn ensure_method(
    plan: &mut Plan,
    mut method: Method,
    original: &Plan,
    parent: &Method,
    prices: Option<&Path>,
) -> Result<String> {
    if let Some(known) = plan.methods.iter().find(|known| is_same_method(plan, known, &method)) {
        return Ok(known.id.clone());
    }
    method.set_id(plan.methods.iter().any(|known| known.name == method.name));
    let id = method.id.clone();
    let is_free = !plan.methods.iter().any(|known| known.is_same_as(&method));
    ensure!(is_free, "the folder has the method `{}` with other settings; give another -o", method.name);
    add_method(plan, method, Some((original, parent)), &prices::PriceFile::read(prices)?).map(|()| id)
}

/// Adds runs that take up the task of `parent`, a run in `source`, at the fork. Those that the plan has stay.
pub fn add_runs(
    plan: &mut Plan,
    source: &Folder,
    parent: &PlannedRun,
    case: ForkedCase,
    method_id: String,
    repeats: BTreeSet<u32>,
) -> Result<()> {
    let task_id = parent.task.id();
    if !plan.tasks.iter().any(|task| task.id() == task_id) {
        let mut task = PlannedTask::clone(&parent.task);
        task.refresh_paths(&source.path().canonicalize()?);
        plan.tasks.push(PlannedTask { relative_path: None, ..task });
    }
    let is_same_case = |set: &&mut RunSet| set.fork.as_ref().is_some_and(|known| known.case_id == case.case_id);
    match plan.run_sets.iter_mut().find(is_same_case) {
        Some(set) => {
            set.repeats.extend(repeats);
            if !set.methods.contains(&method_id) {
                set.methods.push(method_id);
            }
        }
        None => {
            plan.run_sets.push(RunSet { tasks: vec![task_id], methods: vec![method_id], repeats, fork: Some(case) })
        }
    }
    Ok(())
}
