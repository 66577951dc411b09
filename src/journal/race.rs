//! How a panel's races stand. This follows from its plan and its outcomes alone, whoever ran them and in what order.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::outcome::Outcome;
use crate::plan::{Method, Plan, RaceTerms};
use crate::protocol::setting::Setting;
use crate::protocol::verdict::Scoring;
use crate::stats::{RaceVerdict, Standings};
use crate::util::text::counted;

/// The race of one setting. All of a panel's methods are in it, whatever their Workers.
#[derive(Clone)]
pub struct Race {
    pub setting: Setting,
    pub methods: Vec<Arc<Method>>,
    /// Every planned round in order, with the place of each method's run among the outcomes.
    pub rounds: Vec<Vec<usize>>,
    pub standings: Standings,
}

/// What a run is to its race.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum PartInRace {
    Counted,
    /// It stayed unscored, and the race went on without it.
    Skipped,
    /// Its round is not yet counted.
    Ahead,
    /// Its method was dropped before its round, or the race had ended.
    NotNeeded,
}

impl Race {
    /// None unless the plan is a race's. `outcomes` has one for each planned run.
    pub fn all<'a>(plan: &Plan, outcomes: impl IntoIterator<Item = &'a Outcome>) -> Vec<Self> {
        let Some(terms) = &plan.race else { return Vec::new() };
        let outcomes = Vec::from_iter(outcomes);
        let mut settings = BTreeMap::<Setting, BTreeMap<_, Vec<usize>>>::new();
        for (place, Outcome { key, .. }) in outcomes.iter().enumerate() {
            let rounds = settings.entry(key.setting).or_default();
            rounds.entry(RaceTerms::round_order(plan.conditions.seed, key)).or_default().push(place);
        }
        let races = settings
            .into_iter()
            .map(|(setting, rounds)| Self::count(setting, rounds.into_values().collect(), &outcomes, terms));
        races.collect()
    }

    /// Rounds are counted strictly in order, since failures tend to end sooner or later than successes.
    fn count(setting: Setting, mut rounds: Vec<Vec<usize>>, outcomes: &[&Outcome], terms: &RaceTerms) -> Self {
        let methods: Vec<_> = rounds.iter().take(1).flatten().map(|place| outcomes[*place].method.clone()).collect();
        // Only a plan that was edited by hand has other rounds.
        rounds.retain(|round| round.iter().map(|run| &outcomes[*run].method.id).eq(methods.iter().map(|it| &it.id)));
        let mut standings = Standings::new(methods.len(), terms.margin);
        for round in &rounds {
            let is_skipped = |method: usize| terms.skipped.contains_key(&outcomes[round[method]].key.id());
            let score = |method: usize| Self::score(outcomes[round[method]]).filter(|_| !is_skipped(method));
            let is_ready = standings.still_in().all(|method| score(method).is_some() || is_skipped(method));
            if !is_ready || standings.verdict != RaceVerdict::Open {
                break;
            }
            standings.count_round(score);
        }
        Self { setting, methods, rounds, standings }
    }

    /// A race is decided by the default scoring, so that no choice made afterwards can change its verdict.
    pub fn score(run: &Outcome) -> Option<bool> {
        run.success(Scoring::default())
    }

    /// By the run's place among the outcomes. Empty unless the plan is a race's.
    pub fn parts<'a>(plan: &Plan, outcomes: impl IntoIterator<Item = &'a Outcome>) -> HashMap<usize, PartInRace> {
        let Some(terms) = &plan.race else { return HashMap::new() };
        let outcomes = Vec::from_iter(outcomes);
        let mut parts = HashMap::new();
        for Self { rounds, standings, .. } in Self::all(plan, outcomes.iter().copied()) {
            for (round, runs) in rounds.iter().enumerate() {
                for (method, &place) in runs.iter().enumerate() {
                    let part = match () {
                        () if round >= standings.rounds_of(method) && !standings.plays_on(method) => {
                            PartInRace::NotNeeded
                        }
                        () if terms.skipped.contains_key(&outcomes[place].key.id()) => PartInRace::Skipped,
                        () if round < standings.rounds => PartInRace::Counted,
                        () => PartInRace::Ahead,
                    };
                    parts.insert(place, part);
                }
            }
        }
        parts
    }

    /// The verdict in a few words.
    pub fn brief(&self) -> String {
        let rounds = counted(self.standings.rounds, "round");
        match (self.standings.winner(), self.standings.verdict) {
            (Some(winner), _) => format!("{} won after {rounds}", self.methods[winner].label()),
            (None, RaceVerdict::Open) => format!("open after {rounds}"),
            (None, _) => format!("no clear leader after {rounds}"),
        }
    }
}
