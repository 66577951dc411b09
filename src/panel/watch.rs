//! What the runs of a panel share while they go: the purse, the brake and the display.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::{Mutex, MutexGuard};

use super::forecast::Spend;
use super::progress::Progress;
use super::schedule::Overseer;
use crate::episode::{RunHooks, Suspension};
use crate::journal::{Event, Outcome, RunState, RunStatus};
use crate::model::prices;
use crate::plan::{Plan, RunKey};
use crate::protocol::ending::Unscored;
use crate::protocol::message::Role;
use crate::protocol::money::{Cost, dollars};
use crate::protocol::names::{ModelName, Policy};
use crate::protocol::verdict::Scoring;

/// Runs in a row that a provider leaves unscored, with no call answered in between, before the panel pauses.
const OUTAGE_RUNS: usize = 3;

pub struct Watch {
    plan: Plan,
    shared: Mutex<Shared>,
}

struct Shared {
    purse: Spend,
    progress: Progress,
    pause: Option<Suspension>,
    runs_lost_in_a_row: usize,
    warnings: BTreeSet<String>,
    versions: BTreeMap<ModelName, BTreeSet<String>>,
}

impl Watch {
    pub fn new(plan: &Plan, outcomes: &[Outcome]) -> Self {
        let mut versions = BTreeMap::<_, BTreeSet<_>>::new();
        for (run, role) in outcomes.iter().flat_map(|run| Role::ALL.map(|role| (run, role))) {
            if let Some(model) = plan.model(role, &run.key.method) {
                versions.entry(model.clone()).or_default().extend(run.versions[role].iter().cloned());
            }
        }
        let mut progress = Progress::new(outcomes.iter().filter(|run| run.is_closed()).count(), outcomes.len());
        if plan.policies.contains(&Policy::Human) {
            progress.keep_to_lines();
        }
        let purse = Spend::of(plan, outcomes);
        let shared =
            Shared { purse, progress, pause: None, runs_lost_in_a_row: 0, warnings: BTreeSet::new(), versions };
        Self { plan: plan.clone(), shared: Mutex::new(shared) }
    }

    fn shared(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock()
    }

    pub fn say(&self, line: &str) {
        self.shared().progress.say(line);
    }

    /// Takes note of what another process has added to a run.
    pub fn follow(&self, before: &Outcome, now: &Outcome, state: &RunState) {
        self.shared().purse.spend(&now.key, now.known_billed() - before.known_billed());
        if now.calls() > before.calls() {
            self.shared().runs_lost_in_a_row = 0;
        }
        for (role, model) in
            Role::ALL.into_iter().filter_map(|role| Some((role, self.plan.model(role, &now.key.method)?)))
        {
            now.versions[role].iter().for_each(|version| self.note_version(model, version));
        }
        self.show(&now.key, state);
    }

    fn note_version(&self, model: &ModelName, version: &str) {
        let mut shared = self.shared();
        let known = shared.versions.entry(model.clone()).or_default();
        let earlier = known.iter().cloned().collect::<Vec<_>>().join(", ");
        if known.insert(version.to_owned()) && !earlier.is_empty() {
            drop(shared);
            self.warn(&format!(
                "the model version of {model} changed from {earlier} to {version}; results may not be comparable"
            ));
        }
    }

    fn show(&self, key: &RunKey, state: &RunState) {
        let mut shared = self.shared();
        if let Some(episode) = state.episodes.last().filter(|_| shared.progress.is_live()) {
            let activity = match episode.end {
                Some(_) => format!("{}: grading", episode.step),
                None => format!(
                    "{}: cycle {}, turn {}",
                    episode.step,
                    episode.cycles.len(),
                    episode.meters.worker.calls.len()
                ),
            };
            let money = shared.purse.to_string();
            shared.progress.show(&key.id(), &activity, money);
        }
    }
}

impl Overseer for Watch {
    fn pause(&self, suspension: &Suspension) {
        self.shared().pause.get_or_insert_with(|| suspension.clone().blocking());
    }

    fn leave(&self, run: &Outcome) {
        let mut shared = self.shared();
        let result = match (&run.standing, run.success(Scoring::default())) {
            (RunStatus::Suspended(Unscored::Interrupted, _), _) => return,
            (RunStatus::Suspended(ending, cause), _) => format!("{ending}: {cause}"),
            (RunStatus::Damaged(cause), _) => cause.clone(),
            (RunStatus::Closed, Some(true)) => "passed".into(),
            (RunStatus::Closed, _) => "failed".into(),
            (RunStatus::NotStarted | RunStatus::Running, _) => "unscored".into(),
        };
        if run.is_closed() {
            shared.purse.close(run);
        } else if let Some(cause) = run.outage() {
            shared.runs_lost_in_a_row += 1;
            shared.pause = shared.pause.take().or(outage(shared.runs_lost_in_a_row, cause));
        }
        let (money, label) = (shared.purse.to_string(), if run.is_simulated { ", simulated" } else { "" });
        shared.progress.end(&run.key.id(), &format!("{result}{label}"), run.is_closed(), money);
    }
}

impl RunHooks for Watch {
    fn refusal(&self) -> Option<Suspension> {
        let shared = self.shared();
        shared.pause.clone().or_else(|| cap_reached(self.plan.execution.max_cost?, shared.purse.spent()))
    }

    fn recorded(&self, event: &Event, state: &RunState) {
        let Some(key) = &state.key else { return };
        let charge = |role: &Role, usage| {
            let cost = Cost::of(usage, self.plan.price(*role, &key.method));
            self.shared().purse.spend(key, cost.map_or(0.0, |cost| cost.billed));
            cost
        };
        match event {
            Event::Replied { role, call, .. } => {
                charge(role, &call.usage);
                if let Some(suspension) = self.plan.execution.max_cost.and_then(|_| uncounted(&self.plan, key, event)) {
                    self.shared().pause.get_or_insert(suspension);
                }
                self.shared().runs_lost_in_a_row = 0;
                if let (Some(model), Some(version)) = (self.plan.model(*role, &key.method), &call.version) {
                    self.note_version(model, version);
                }
            }
            Event::CallFailed { role, usage: Some(usage), .. } => _ = charge(role, usage),
            _ => {}
        }
        self.show(key, state);
    }

    fn warn(&self, warning: &str) {
        let mut shared = self.shared();
        if shared.warnings.insert(warning.to_owned()) {
            shared.progress.say(&format!("warning: {warning}"));
        }
    }
}

pub fn cap_reached(cap: f64, spent: f64) -> Option<Suspension> {
    let cause = || format!("{} is spent, which reaches --max-cost {}", dollars(spent), dollars(cap));
    (spent >= cap).then(|| Suspension::new(Unscored::CostCap, cause()).blocking())
}

/// Why a cap cannot hold after this event, if it is a reply whose cost is unknown.
pub fn uncounted(plan: &Plan, key: &RunKey, event: &Event) -> Option<Suspension> {
    let Event::Replied { role, call, .. } = event else { return None };
    let is_unknown = Cost::of(&call.usage, plan.price(*role, &key.method)).is_none();
    let model = plan.model(*role, &key.method).filter(|_| is_unknown)?;
    Some(Suspension::new(Unscored::CostCap, prices::unstated(model)).blocking())
}

pub fn outage(runs_lost_in_a_row: usize, last_cause: &str) -> Option<Suspension> {
    let cause = format!("{OUTAGE_RUNS} runs in a row got no answer; the last: {last_cause}");
    (runs_lost_in_a_row >= OUTAGE_RUNS).then(|| Suspension::new(Unscored::ProviderError, cause).blocking())
}
