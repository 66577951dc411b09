//! Turns panels into groups. Panels share a group only if their runs can be compared.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use rayon::prelude::*;

use crate::journal::{Folder, Outcome, Regrade};
use crate::plan::{Conditions, Fork, Plan, PlannedTask};
use crate::protocol::names::Policy;
use crate::protocol::setting::{Network, SandboxKind, Setting};
use crate::report::results::{Case, Entry, Group, GroupKind, Journalled, Leaderboard, Method, MethodRole, Origin, Run};

pub struct Panel {
    pub folder: Folder,
    pub plan: Plan,
    /// One for each planned run.
    pub runs: Vec<Arc<Journalled>>,
}

impl Journalled {
    pub fn with_regrade(folder: &Folder, outcome: Outcome) -> Self {
        let regrade = Regrade::read(&folder.run(&outcome.key)).map_err(|error| format!("{error:#}"));
        Self { regrade, first_verdicts: outcome.steps.iter().map(|step| step.policy_pass).collect(), outcome }
    }
}

impl Panel {
    pub fn read(folder: &Folder) -> Result<Self> {
        let plan = folder.read_plan()?;
        let outcomes = folder.outcomes(&plan).into_par_iter();
        let runs = outcomes.map(|outcome| Arc::new(Journalled::with_regrade(folder, outcome))).collect();
        Ok(Self { folder: folder.clone(), plan, runs })
    }

    fn name(&self) -> String {
        self.folder.path().display().to_string()
    }

    pub fn group(&self) -> Group {
        let mut boards = BTreeMap::<Setting, Leaderboard>::new();
        for task in &self.plan.tasks {
            boards.entry(task.setting).or_default().cases.push(case(task));
        }
        let mut runs: Vec<_> = self.runs.iter().collect();
        runs.sort_by_key(|run| &run.outcome.key.case_id);
        let mut repeats = BTreeMap::<_, BTreeMap<u32, Vec<Run>>>::new();
        for run in runs {
            let key = &run.outcome.key;
            let of_method = repeats.entry((key.setting, key.method.to_string())).or_default();
            of_method.entry(key.repeat_id).or_default().push(Run::Journalled(run.clone()));
        }
        for (&setting, board) in &mut boards {
            board.cases.sort_by(|a, b| a.id.cmp(&b.id));
            board.entries.extend(self.plan.policies.iter().filter_map(|policy| {
                let repeats = repeats.remove(&(setting, policy.to_string()))?;
                Some(Entry { method: self.method(policy), stated_cost: None, repeats })
            }));
            board.put_references_first();
        }
        let kind = GroupKind::Panels(Arc::new(self.plan.conditions.clone()));
        Group { kind, inputs: vec![self.name()], boards, notes: self.fork_note().into_iter().collect() }
    }

    fn fork_note(&self) -> Option<String> {
        let forks: Vec<_> = self.plan.tasks.iter().filter_map(|task| task.fork.as_ref()).collect();
        let given = |fork: &Fork| if fork.contract.is_some() { ", with a given Contract" } else { "" };
        let start = match forks.as_slice() {
            [] => return None,
            [fork] => format!("{} of {}{}", fork.parent, fork.parent.folder.display(), given(fork)),
            _ => format!("{} control points of earlier runs", forks.len()),
        };
        Some(format!("These runs are forks from {start}. Their costs count only what came after."))
    }

    fn method(&self, policy: &Policy) -> Method {
        Method {
            name: policy.to_string(),
            model_id: policy.to_string(),
            role: if policy.is_reference() { MethodRole::Reference } else { MethodRole::Controller },
            origin: Origin::Local,
            simulated: self.plan.is_simulated(policy),
        }
    }

    /// What keeps this panel out of a group.
    fn differences(&self, own: &Group, other: &Group) -> Vec<&'static str> {
        let GroupKind::Panels(theirs) = &other.kind else { return vec!["harness"] };
        let Conditions { worker, reporter, limits, sampling, prompts_hash, network, image, worker_env, .. } =
            &self.plan.conditions;
        let has_other_cases = |(setting, board): (_, &Leaderboard)| {
            other.boards.get(setting).is_some_and(|their_board: &Leaderboard| their_board.cases != board.cases)
        };
        let checks = [
            ("Worker", *worker != theirs.worker),
            ("Reporter", own.has_controllers() && other.has_controllers() && *reporter != theirs.reporter),
            ("prompts", *prompts_hash != theirs.prompts_hash),
            ("limits", *limits != theirs.limits),
            ("sampling", sampling.worker != theirs.sampling.worker || sampling.reporter != theirs.sampling.reporter),
            ("network", *network != theirs.network),
            (
                "sandbox",
                own.isolations()
                    .zip(other.isolations())
                    .is_some_and(|(own, other)| !own.iter().any(|it| other.contains(it))),
            ),
            ("image", *image != theirs.image),
            ("variables", *worker_env != theirs.worker_env),
            (
                "tasks",
                own.boards.iter().any(has_other_cases)
                    || own.slices_other_tasks(other)
                    || other.slices_other_tasks(own),
            ),
        ];
        checks.into_iter().filter(|(_, differs)| *differs).map(|(name, _)| name).collect()
    }

    /// A method that the group already has gains repeats, or else stays a row of its own.
    fn join(&self, own: Group, group: &mut Group) {
        if own.has_controllers() && !group.has_controllers() {
            group.kind = own.kind;
        }
        let GroupKind::Panels(conditions) = &group.kind else { return };
        let is_same_controller = conditions.sampling.controller == self.plan.conditions.sampling.controller;
        for (setting, Leaderboard { cases, entries }) in own.boards {
            let board = group.boards.entry(setting).or_insert(Leaderboard { cases, entries: Vec::new() });
            for mut entry in entries {
                let is_alike = is_same_controller || !entry.method.is_controller();
                match board.entries.iter_mut().find(|known| known.method.name == entry.method.name) {
                    Some(known) if is_alike && entry.repeats.keys().all(|id| !known.repeats.contains_key(id)) => {
                        known.repeats.append(&mut entry.repeats);
                        continue;
                    }
                    None if is_alike => {}
                    _ => entry.method.name = format!("{} ({})", entry.method.name, self.name()),
                }
                board.entries.push(entry);
            }
            board.put_references_first();
        }
        group.inputs.push(self.name());
        let new_notes: Vec<_> = own.notes.into_iter().filter(|note| !group.notes.contains(note)).collect();
        group.notes.extend(new_notes);
    }
}

fn case(task: &PlannedTask) -> Case {
    let fork = task.fork.as_ref();
    let whole = task.slice_of.as_ref().or(fork.map(|fork| &fork.parent.run.case_id)).unwrap_or(&task.case_id);
    let start = fork.map(|fork| format!("{} {} {:?}", fork.parent, fork.state.workspace, fork.contract));
    let hash = Some(task.hash.clone() + &start.unwrap_or_default());
    Case { id: task.case_id.clone(), source: task.source, parent: whole.clone(), hash }
}

impl Group {
    /// As the runs recorded them; `None` if none has begun.
    fn isolations(&self) -> Option<Vec<(SandboxKind, Network)>> {
        let mut found = Vec::new();
        for run in self.journalled() {
            let isolation = run.outcome.isolation.as_ref().map(|isolation| (isolation.sandbox, isolation.network));
            found.extend(isolation.filter(|isolation| !found.contains(isolation)));
        }
        Some(found).filter(|found| !found.is_empty())
    }

    /// Whether a Type II case of this group was cut from a task that the other's Type III lacks.
    fn slices_other_tasks(&self, other: &Self) -> bool {
        let Some((slices, wholes)) = self.boards.get(&Setting::Type2).zip(other.boards.get(&Setting::Type3)) else {
            return false;
        };
        let is_foreign =
            |slice: &Case| slice.parent != slice.id && !wholes.cases.iter().any(|whole| whole.id == slice.parent);
        slices.cases.iter().any(is_foreign)
    }

    pub fn has_controllers(&self) -> bool {
        self.boards.values().flat_map(|board| &board.entries).any(|entry| entry.method.is_controller())
    }
}

impl Leaderboard {
    pub(super) fn put_references_first(&mut self) {
        self.entries.sort_by_key(|entry| entry.method.is_controller());
    }
}

pub fn gather(panels: &[Panel]) -> Vec<Group> {
    let mut groups: Vec<Group> = Vec::new();
    for panel in panels {
        let mut own = panel.group();
        if let Some(group) = groups.iter_mut().find(|group| panel.differences(&own, group).is_empty()) {
            panel.join(own, group);
            continue;
        }
        let apart = |group: &Group| {
            format!("Kept apart from {}: other {}.", group.inputs.join(", "), panel.differences(&own, group).join(", "))
        };
        let notes: Vec<_> = groups.iter().map(apart).collect();
        own.notes.extend(notes);
        groups.push(own);
    }
    for group in groups.iter_mut().filter(|group| group.inputs.len() > 1) {
        group
            .notes
            .push("These panels share their Worker, Reporter, prompts, limits and tasks, and are shown as one.".into());
    }
    groups
}
