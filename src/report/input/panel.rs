//! Turns one panel into groups of runs that can be compared: one, or one for each Worker that it was repeated for.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::Result;
use rayon::prelude::*;

use super::races::PanelRaces;
use crate::journal::{Folder, Outcome, Regrade};
use crate::plan::{Fork, Method, Plan, PlannedRun};
use crate::protocol::names::WorkerName;
use crate::protocol::setting::{Network, Setting};
use crate::report::method::{MethodDetails, MethodInfo, MethodRole, Origin};
use crate::report::provenance::PanelProvenance;
use crate::report::results::{BoardCase, Group, GroupKind, JournalledRun, Leaderboard, MethodRuns};

pub struct PanelResults {
    pub folder: Folder,
    pub plan: Plan,
    /// One for each planned run.
    pub runs: Vec<Arc<JournalledRun>>,
    races: PanelRaces,
}

/// The runs of each case, in the order of the cases' ids.
type RunsByCase<'a> = BTreeMap<(Setting, &'a str), Vec<&'a Arc<JournalledRun>>>;

impl JournalledRun {
    pub fn with_regrade(folder: &Folder, planned: PlannedRun, outcome: Outcome) -> Self {
        let regrade = Regrade::read(&folder.run(&outcome.key)).map_err(|error| format!("{error:#}"));
        let first_verdicts = outcome.steps.iter().map(|step| step.policy_pass).collect();
        Self { planned, regrade, first_verdicts, outcome, is_regraded: false }
    }
}

impl PanelResults {
    pub fn read(folder: &Folder) -> Result<Self> {
        let plan = folder.read_plan()?;
        let read =
            |run: PlannedRun| Arc::new(JournalledRun::with_regrade(folder, run.clone(), Outcome::read(folder, &run)));
        let runs = plan.runs().into_par_iter().map(read).collect();
        Ok(Self::new(folder, plan, runs))
    }

    pub fn new(folder: &Folder, plan: Plan, runs: Vec<Arc<JournalledRun>>) -> Self {
        let races = PanelRaces::of(&plan, &Vec::from_iter(runs.iter().map(|run| &run.outcome)));
        Self { folder: folder.clone(), plan, runs, races }
    }

    pub fn groups(&self) -> Vec<Group> {
        if self.plan.race.is_some() {
            return self.as_one_group().into_iter().collect();
        }
        let mut groups = Vec::new();
        for (methods, cases) in self.blocks() {
            let is_repeated = |method: &Method| methods.iter().filter(|other| other.name == method.name).count() > 1;
            // A named method with a Worker of its own stands on every Worker's leaderboard.
            let belongs_to_one = |method: &Method| !method.is_named || is_repeated(method);
            let mut workers = Vec::<&WorkerName>::new();
            for method in methods.iter().filter(|method| belongs_to_one(method)) {
                workers.extend((!workers.contains(&&method.worker)).then_some(&method.worker));
            }
            if workers.len() < 2 {
                groups.push(self.group(&methods, &cases, |method| method.name.clone()));
                continue;
            }
            for worker in workers {
                let mut own = methods.clone();
                own.retain(|method| method.worker == *worker || !belongs_to_one(method));
                let group = self.group(&own, &cases, |method| method.name.clone());
                groups.push(Group { worker: Some(worker.to_string()), ..group });
            }
        }
        groups
    }

    /// All its runs as one group, in which a repeated method is named with its Worker. `None` if its methods were not
    /// all given the same cases.
    pub fn as_one_group(&self) -> Option<Group> {
        let [(methods, cases)] = <[_; 1]>::try_from(self.blocks()).ok()?;
        let name = |method: &Method| match methods.iter().filter(|other| other.name == method.name).count() {
            1 => method.name.clone(),
            _ => format!("{} with {}", method.name, method.worker),
        };
        Some(self.group(&methods, &cases, name))
    }

    /// The cases that were given to the same methods, with those methods. Only replays make more than one such block.
    fn blocks(&self) -> Vec<(Vec<&Method>, RunsByCase<'_>)> {
        let mut cases = RunsByCase::new();
        for run in &self.runs {
            cases.entry((run.outcome.key.setting, &run.outcome.key.case_id)).or_default().push(run);
        }
        let mut blocks = BTreeMap::<BTreeSet<&str>, RunsByCase<'_>>::new();
        for (case, runs) in cases {
            blocks
                .entry(runs.iter().map(|run| run.planned.method.id.as_str()).collect())
                .or_default()
                .insert(case, runs);
        }
        let methods_of = |ids: &BTreeSet<&str>| self.plan.methods.iter().filter(|it| ids.contains(&*it.id)).collect();
        blocks.into_iter().map(|(ids, cases)| (methods_of(&ids), cases)).collect()
    }

    fn group(&self, methods: &[&Method], cases: &RunsByCase<'_>, name: impl Fn(&Method) -> String) -> Group {
        let places: HashMap<_, _> = methods.iter().enumerate().map(|(place, method)| (&method.id, place)).collect();
        let entry = |method: &&Method| MethodRuns {
            method: self.info(method, name(method)),
            stated_cost: None,
            is_raced: self.plan.race.is_some(),
            repeats: <_>::default(),
        };
        let entries: Vec<_> = methods.iter().map(entry).collect();
        let mut boards = BTreeMap::<Setting, Leaderboard>::new();
        for ((setting, _), runs) in cases {
            let board = boards.entry(*setting).or_insert_with(|| Leaderboard {
                cases: Vec::new(),
                entries: entries.clone(),
                race: self.races.by_setting.get(setting).cloned(),
            });
            board.cases.extend(runs.first().map(|run| case(&run.planned)));
            for (run, &place) in runs.iter().filter_map(|run| Some((run, places.get(&run.planned.method.id)?))) {
                let repeat = board.entries[place].repeats.entry(run.outcome.key.repeat_id).or_default();
                repeat.push(self.races.board_run(run));
            }
        }
        boards.values_mut().for_each(Leaderboard::put_references_first);
        let own_runs = || cases.values().flatten().filter(|run| places.contains_key(&run.planned.method.id));
        let outcomes: Vec<_> = own_runs().map(|run| &run.outcome).collect();
        let tasks: Vec<_> = own_runs().map(|run| &*run.planned.task).collect();
        let worker = methods.first().map(|first| &first.worker);
        let notes = self.fork_note().into_iter().chain(self.excluded_note());
        let notes = notes.chain(methods.iter().copied().filter_map(edit_note)).chain(self.races.notes.clone());
        let mut conditions = self.plan.conditions.clone();
        conditions.network = conditions.network.or(self.plan.agent_has_internet.then_some(Network::Public));
        Group {
            kind: GroupKind::Panels(Arc::new(conditions)),
            worker: worker.filter(|worker| methods.iter().all(|it| it.worker == **worker)).map(ToString::to_string),
            inputs: vec![self.folder.path().display().to_string()],
            boards,
            notes: notes.collect(),
            provenance: vec![PanelProvenance::of(&self.folder, &self.plan, methods, &outcomes, &tasks)],
        }
    }

    fn excluded_note(&self) -> Option<String> {
        let names: Vec<_> = self.plan.excluded.iter().map(|task| task.case_id.as_str()).collect();
        (!names.is_empty()).then(|| format!("Set aside by `run --exclude`, for every method: {}.", names.join(", ")))
    }

    fn fork_note(&self) -> Option<String> {
        let forks: Vec<_> = self.plan.forks().map(|fork| &fork.start).collect();
        let given = |fork: &Fork| if fork.contract.is_some() { ", with a given Contract" } else { "" };
        let start = match forks.as_slice() {
            [] => return None,
            [fork] => format!("{} of {}{}", fork.parent, fork.parent.folder.display(), given(fork)),
            _ => format!("{} control points of earlier runs", forks.len()),
        };
        Some(format!("These runs are forks from {start}. Their costs count only what came after."))
    }

    fn info(&self, method: &Method, name: String) -> MethodInfo {
        let is_reference = method.controller.is_reference();
        let settings = self.plan.settings_of(method).with_addresses(method);
        let settings = Arc::new(settings.with_program_files(method, &self.folder.program_outputs(method)));
        MethodInfo {
            name,
            model_id: method.controller.to_string(),
            role: if is_reference { MethodRole::Reference } else { MethodRole::Controller },
            origin: Origin::Local,
            simulated: method.is_simulated(),
            is_ranked: method.is_named || !is_reference,
            details: Some(MethodDetails { is_named: method.is_named, settings }),
        }
    }
}

fn edit_note(method: &Method) -> Option<String> {
    let files = Vec::from_iter(method.controller_files.as_ref()?.edited.iter().cloned()).join(", ");
    (!files.is_empty())
        .then(|| format!("The Controller of {} was edited between its decisions: {files}.", method.label()))
}

fn case(run: &PlannedRun) -> BoardCase {
    let task = &run.task;
    let fork = run.fork.as_ref().map(|fork| &fork.start);
    let whole = fork.map(|fork| &fork.parent.run.case_id).or(task.slice_of.as_ref()).unwrap_or(&task.case_id);
    let start = fork.map(|fork| format!("{} {} {:?}", fork.parent, fork.state.workspace, fork.contract));
    let hash = Some(task.hash.clone() + &start.unwrap_or_default());
    BoardCase {
        id: run.key.case_id.clone(),
        source: task.source,
        parent: whole.clone(),
        hash,
        metadata: task.metadata.clone(),
    }
}

impl Leaderboard {
    pub(super) fn put_references_first(&mut self) {
        self.entries.sort_by_key(|entry| entry.method.is_ranked);
    }
}
