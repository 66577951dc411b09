//! What a report keeps of a panel's races. It is taken before any choice of tasks, scoring or verdicts, none of which
//! can change how a race went.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use crate::journal::{Outcome, PartInRace, Race, RunStatus};
use crate::plan::{Method, Plan};
use crate::protocol::ending::Unscored;
use crate::protocol::setting::Setting;
use crate::report::race::{RaceRecord, SkippedRun};
use crate::report::results::{BoardRun, JournalledRun};

#[derive(Default)]
pub struct PanelRaces {
    pub by_setting: BTreeMap<Setting, Arc<RaceRecord>>,
    /// The ids of the runs that are neither counted nor missing.
    uncounted: HashSet<String>,
    pub notes: Vec<String>,
}

impl PanelRaces {
    /// `outcomes` has one for each planned run.
    pub fn of(plan: &Plan, outcomes: &[&Outcome]) -> Self {
        let Some(terms) = &plan.race else { return Self::default() };
        let parts = Race::parts(plan, outcomes.iter().copied());
        let is_uncounted = |place: &usize| is_uncounted(parts[place], outcomes[*place]);
        let record = |Race { setting, methods, rounds, standings }| {
            let names: Vec<_> = methods.iter().map(|method: &Arc<Method>| name(method, &methods)).collect();
            let mut skipped = Vec::new();
            for (round, runs) in (1..=standings.rounds).zip(&rounds) {
                for (method, place) in names.iter().zip(runs).filter(|(_, place)| parts[*place] == PartInRace::Skipped)
                {
                    let id = outcomes[*place].key.id();
                    skipped.push(SkippedRun { method: method.clone(), round, cause: terms.skipped[&id].clone(), id });
                }
            }
            let uncounted = rounds.iter().flatten().copied().filter(is_uncounted).map(|place| outcomes[place]);
            let started = uncounted.filter(|run| run.status != RunStatus::NotStarted);
            let played = rounds.iter().take(standings.rounds).flatten().map(|place| &outcomes[*place].key.case_id);
            let record = RaceRecord {
                planned_rounds: rounds.len(),
                cases_played: played.collect::<HashSet<_>>().len(),
                uncounted_bills: started.map(Outcome::known_billed).collect(),
                standings,
                names,
                skipped,
            };
            (setting, Arc::new(record))
        };
        Self {
            by_setting: Race::all(plan, outcomes.iter().copied()).into_iter().map(record).collect(),
            uncounted: parts.keys().copied().filter(is_uncounted).map(|place| outcomes[place].key.id()).collect(),
            notes: terms
                .replaced
                .iter()
                .map(|earlier| format!("This race reuses runs. Before it, {earlier}."))
                .collect(),
        }
    }

    pub fn board_run(&self, run: &Arc<JournalledRun>) -> BoardRun {
        match !self.uncounted.is_empty() && self.uncounted.contains(&run.outcome.key.id()) {
            true => BoardRun::Uncounted(run.clone()),
            false => BoardRun::Journalled(run.clone()),
        }
    }
}

/// A run ahead of the counted rounds shows as what it is only while it runs, or if a fault has stopped it.
fn is_uncounted(part: PartInRace, run: &Outcome) -> bool {
    let has_score = Race::score(run).is_some();
    match (part, &run.status) {
        (PartInRace::Counted, _) => false,
        (PartInRace::NotNeeded, _) => true,
        (PartInRace::Skipped, _) => has_score,
        (PartInRace::Ahead, RunStatus::NotStarted) => true,
        (PartInRace::Ahead, RunStatus::Suspended(Unscored::Interrupted | Unscored::CostCap, _)) => true,
        (PartInRace::Ahead, _) => has_score,
    }
}

fn name(method: &Method, all: &[Arc<Method>]) -> String {
    match all.iter().filter(|other| other.name == method.name).count() {
        1 => method.name.clone(),
        _ => format!("{} with {}", method.name, method.worker),
    }
}
