//! Forks. A fork's journal begins as a copy of its parent's, cut at a control point; the rest is an ordinary resume.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;

use crate::journal::{self, Event, Folder, JOURNAL_FORMAT, Lock, Record, RunState};
use crate::plan::{Fork, Parent, Plan, PlannedTask, RunKey, SeedSource};
use crate::protocol::contract::Contract;
use crate::protocol::message::Role;
use crate::protocol::names::Policy;
use crate::protocol::sampling::Route;
use crate::sandbox::Daemon;
use crate::task::Task;
use crate::util::disk;
use crate::workspace::{self, SavedState, SnapshotId, Store, SystemState};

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
    luck: SeedSource,
    line: u64,
    /// The journal's line that completed the Packet, if one was made.
    packet_line: Option<u64>,
    obstacle: Option<&'static str>,
}

/// The run's control points in order, and its last state.
pub fn points(folder: &Folder, plan: &Plan, key: &RunKey) -> Result<(Vec<Point>, RunState)> {
    let real_path = folder.path().canonicalize().with_context(|| format!("cannot read {}", folder.path().display()))?;
    let own_luck = SeedSource { seed: plan.conditions.seed, case_id: key.case_id.clone() };
    let (mut points, mut names_own_folder) = (Vec::<Point>::new(), false);
    let own_folder = format!("{}/sandbox/workspace", key.id());
    let folded = journal::read(&folder.journal(key), |record, run| match (&record.event, points.last_mut()) {
        (Event::StepStarted { .. }, _) => names_own_folder = false,
        (Event::Replied { role: Role::Worker, reply, .. }, _) => {
            names_own_folder |= reply.calls.iter().any(|call| call.arguments.contains(&own_folder));
        }
        (Event::ControlPoint { state }, _) => {
            let Some(episode) = run.episodes.last() else { return };
            let (step, cycle) = (episode.step.clone(), episode.cycles.len() as u32);
            let obstacle = if plan.conditions.worker.model().is_none() {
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
                luck: run.luck.clone().unwrap_or_else(|| own_luck.clone()),
                line: record.n,
                packet_line: None,
                obstacle,
            });
        }
        (Event::Reported { .. } | Event::Unreported, Some(point)) => point.packet_line = Some(record.n),
        (Event::Decided { contract }, Some(point)) => point.contract = Some(contract.clone()),
        (Event::Forked { luck, .. }, _) => {
            for (age, point) in points.iter_mut().rev().enumerate() {
                point.is_inherited = age > 0;
                if age == 0 || point.luck == own_luck {
                    point.luck = luck.clone();
                }
            }
        }
        _ => {}
    })?;
    Ok((points, folded.state))
}

impl Point {
    pub fn has_packet(&self) -> bool {
        self.packet_line.is_some()
    }

    /// Why it cannot be restored faithfully, if it cannot.
    pub async fn obstacle(&self) -> Result<Option<String>> {
        Ok(match (self.obstacle, &self.state.outside) {
            (Some(obstacle), _) => Some(obstacle.into()),
            (None, Some(SystemState::Image(id))) if !Daemon::connect().await?.has(id).await? => {
                Some(format!("this Docker engine does not have {id}, the image that its container was saved in"))
            }
            _ => None,
        })
    }

    /// With `keeps_packet`, the report is not paid for again.
    pub fn fork(&self, keeps_packet: bool, contract: Option<Contract>) -> Fork {
        let lines = self.packet_line.filter(|_| keeps_packet).unwrap_or(self.line);
        Fork { parent: self.parent.clone(), lines, state: self.state.clone(), luck: self.luck.clone(), contract }
    }
}

/// A plan under the same conditions as `parent`, with no runs yet.
pub fn empty_plan(parent: &Plan) -> Plan {
    let mut plan = Plan {
        version: env!("CARGO_PKG_VERSION").into(),
        created: Timestamp::now(),
        tasks: Vec::new(),
        left_out: <_>::default(),
        policies: Vec::new(),
        repeats: <_>::default(),
        ..parent.clone()
    };
    (plan.execution.max_cost, plan.execution.executor) = (None, crate::plan::Executor::Local);
    plan
}

/// Adds a policy to a plan of forks of `original`.
pub fn admit(plan: &mut Plan, policy: &Policy, original: &Plan) -> Result<()> {
    if plan.policies.contains(policy) {
        return Ok(());
    }
    plan.policies.push(policy.clone());
    if matches!(policy, Policy::Program(_)) && !original.policies.contains(policy) {
        plan.execution.programs_dir = Some(std::env::current_dir()?);
    }
    // An address and a key that were given for one provider's models go to no other's.
    let providers = |plan: &Plan, roles: &[Role]| -> BTreeSet<String> {
        let named = plan.policies.iter().flat_map(|policy| roles.iter().filter_map(|role| plan.model(*role, policy)));
        named.filter(|model| !model.is_simulated()).map(|model| model.provider.clone()).collect()
    };
    let mut routes = original.execution.routes.clone();
    for role in [Role::Reporter, Role::Controller] {
        let now = providers(plan, &[role]);
        let source = [role, Role::Worker].into_iter().find(|source| {
            original.execution.routes[*source] != Route::default() && !now.is_disjoint(&providers(original, &[*source]))
        });
        ensure!(
            source.is_none() || now.len() == 1,
            "the original's address and key cannot serve {role}s of several providers; fork into a folder for each"
        );
        routes[role] = source.map(|source| original.execution.routes[source].clone()).unwrap_or_default();
    }
    plan.execution.routes = routes;
    Ok(())
}

/// The task of the run that `fork` starts from, under a name of its own.
pub fn planned(parent: &Plan, fork: Fork, case_id: String) -> Result<PlannedTask> {
    let task = parent.task(&fork.parent.run)?;
    Ok(PlannedTask { case_id, slice_of: None, fork: Some(fork), ..task.clone() })
}

/// A replay plays only the step that it was forked in.
pub(super) fn narrow(task: Task, planned: &PlannedTask) -> Result<Task> {
    Ok(match planned.steps.as_slice() {
        [step] if planned.fork.is_some() && task.steps.len() > 1 => task.slice(task.step_index(step)?),
        _ => task,
    })
}

/// Gives a fork that has not begun its journal and its snapshots. From then on it needs nothing of its parent's folder.
pub(super) fn inherit(folder: &Folder, key: &RunKey, task: &PlannedTask, store: &Store) -> Result<()> {
    let Some(fork) = &task.fork else { return Ok(()) };
    let (dir, path) = (folder.run(key), folder.journal(key));
    std::fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
    let _lock = Lock::take(&dir)?;
    if journal::read(&path, |_, _| {})?.state.luck.is_some() {
        return Ok(());
    }
    ensure!(!path.exists(), "{} is not a fork's journal; remove it to start the fork again", path.display());
    lay(&path, key, task, fork, store).with_context(|| format!("cannot fork {}", fork.parent))
}

fn lay(path: &Path, key: &RunKey, task: &PlannedTask, fork: &Fork, store: &Store) -> Result<()> {
    let parent = Folder::at(&fork.parent.folder);
    let mut events = vec![(Timestamp::now(), Event::RunOpened { format: JOURNAL_FORMAT, run: key.clone() })];
    journal::read(&parent.journal(&fork.parent.run), |record, run| {
        let is_inherited = match record.event {
            Event::RunOpened { .. } | Event::AttemptStarted { .. } | Event::Suspended { .. } => false,
            Event::Overflowed { .. } => true,
            _ => run.episodes.last().is_some_and(|episode| task.steps.contains(&episode.step)),
        };
        events.extend((is_inherited && record.n <= fork.lines).then(|| (record.at, record.event.clone())));
    })?;
    let is_new_controller = key.method != fork.parent.run.method;
    let forked = Event::Forked { parent: fork.parent.clone(), luck: fork.luck.clone(), is_new_controller };
    let decided = fork.contract.clone().map(|contract| Event::Decided { contract });
    events.extend([forked].into_iter().chain(decided).map(|event| (Timestamp::now(), event)));

    let gone = || format!("{} no longer holds that run", parent.path().display());
    let (mut run, mut lines) = (RunState::default(), Vec::new());
    for (n, (at, event)) in (1..).zip(events) {
        run.apply(&event).ok().with_context(gone)?;
        serde_json::to_writer(&mut lines, &Record { n, at, event })?;
        lines.push(b'\n');
    }
    let is_same = run.episodes.last().is_some_and(|episode| *episode.last_saved().0 == fork.state);
    ensure!(is_same, gone());
    workspace::copy(&parent.snapshots(), store, &snapshots(&run))?;
    disk::write_atomically(path, &lines)
}

fn snapshots(run: &RunState) -> Vec<SnapshotId> {
    let states = run.episodes.iter().flat_map(|episode| {
        let later = episode.cycles.iter().map(|cycle| &cycle.state).chain(episode.end.iter().map(|end| &end.state));
        [&episode.start].into_iter().chain(later)
    });
    let folders = |state: &SavedState| match state.outside {
        Some(SystemState::Folders(snapshot)) => Some(snapshot),
        Some(SystemState::Image(_)) | None => None,
    };
    states.flat_map(|state| [Some(state.workspace), folders(state)]).flatten().collect()
}
