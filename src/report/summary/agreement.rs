//! Whether a cheaper measure puts the Controllers in the same order as a costlier one.

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;

use super::GroupSummary;
use super::board::{BoardSummary, Row, bootstrap_seed};
use super::comparison::rounded;
use super::questions::AnswerRow;
use super::sampling::SamplingDesign;
use crate::journal::Outcome;
use crate::protocol::names::{ControllerName, ModelName};
use crate::protocol::setting::Setting;
use crate::protocol::verdict::Scoring;
use crate::report::method::{MethodInfo, Origin};
use crate::report::results::{Group, GroupKind, MethodRuns, Results};
use crate::stats::{self, Estimate, Interval, mean, round};

#[derive(Default, Serialize)]
pub struct Findings {
    best_type3_ssr_percent: Option<f64>,
    /// The plain mean over the Controllers whose costs are known and whole in both settings.
    pub mean_type2_cost_reduction_percent: Option<f64>,
    pub type2_cost_reduction_percent: BTreeMap<String, f64>,
    pub type2_type3_spearman_rho: Option<f64>,
    /// It takes knowing which Type II case was cut from which task.
    pub type2_type3_spearman_ci95: Option<Interval>,
    /// The first of each pair is ahead in Type II and behind in Type III.
    pub type2_type3_rank_reversals: Vec<[String; 2]>,
    pub type2_type3_controllers: usize,
}

#[derive(Default, Serialize)]
pub struct Agreement {
    pub between: [String; 2],
    pub controllers: usize,
    pub simulated: bool,
    pub spearman_rho: Option<f64>,
    pub spearman_ci95: Option<Interval>,
    pub rank_reversals: Vec<[String; 2]>,
}

/// The Controllers that can be put in order.
enum Ranking<'a> {
    Board { group: &'a Group, setting: Setting, scoring: Scoring, entries: Vec<&'a MethodRuns> },
    Questions(Vec<&'a AnswerRow>),
}

/// A Controller that was never called has a score that is the Worker's alone, as when every run ended in its first
/// segment.
fn has_steered(entry: &MethodRuns) -> bool {
    let is_called = |run: &Outcome| {
        matches!(run.method.controller, ControllerName::None | ControllerName::Fixed)
            || run.spend.controller.calls > 0
            || run.steps.iter().any(|step| !step.actions.is_empty())
    };
    entry.runs().any(|run| run.journalled().is_none_or(|run| is_called(&run.outcome)))
}

impl<'a> Ranking<'a> {
    fn of_board(group: &'a Group, setting: Setting, scoring: Scoring) -> Self {
        let has_score = |entry: &MethodRuns| entry.runs().any(|run| run.success(scoring).is_some());
        let entries = group.boards.get(&setting).into_iter().flat_map(|board| &board.entries);
        let entries = entries
            .filter(|entry| entry.method.is_ranked && !entry.is_raced && has_score(entry) && has_steered(entry))
            .collect();
        Self::Board { group, setting, scoring, entries }
    }

    fn methods(&self) -> Vec<&'a MethodInfo> {
        match self {
            Self::Board { entries, .. } => entries.iter().map(|entry| &entry.method).collect(),
            Self::Questions(rows) => rows.iter().map(|row| &row.method).collect(),
        }
    }

    /// Of the methods at these places, on the cases that they all have a score for. `None` if there is no such case.
    fn estimates(&self, places: &[usize]) -> Option<Vec<Estimate>> {
        match self {
            Self::Questions(rows) => {
                places.iter().map(|&place| Estimate::of(rows[place].sample.as_ref()?, stats::DRAWS)).collect()
            }
            Self::Board { group, setting, scoring, entries } => {
                let design = SamplingDesign::of(group, *setting);
                let scores: Vec<_> = places.iter().map(|&place| entries[place].scores(*scoring)).collect();
                let is_shared = |case: usize| scores.iter().all(|cases| !cases[case].is_empty());
                let of_method = |(&place, own): (&usize, &Vec<Vec<bool>>)| {
                    let kept =
                        |(case, runs): (usize, &Vec<bool>)| if is_shared(case) { runs.clone() } else { Vec::new() };
                    let shared: Vec<_> = own.iter().enumerate().map(kept).collect();
                    Estimate::of(&design.sample(&bootstrap_seed(group, &entries[place].method), &shared), stats::DRAWS)
                };
                places.iter().zip(&scores).map(of_method).collect()
            }
        }
    }
}

/// Two methods may share a Controller, and neither is then that model's row.
fn only_place(methods: &[&MethodInfo], fits: impl Fn(&MethodInfo) -> bool) -> Option<usize> {
    let mut found = (0..methods.len()).filter(|&place| fits(methods[place]));
    found.next().filter(|_| found.next().is_none())
}

impl Agreement {
    /// `None` if fewer than two Controllers are in both.
    fn of(
        between: [String; 2],
        rankings: [&Ranking<'_>; 2],
        is_same: fn(&MethodInfo, &MethodInfo) -> bool,
    ) -> Option<Self> {
        let [first, second] = rankings.map(Ranking::methods);
        let matched = |method: &&MethodInfo| {
            let other = only_place(&second, |other| is_same(method, other))?;
            Some((only_place(&first, |rival| is_same(rival, second[other]))?, other))
        };
        let (own_places, other_places): (Vec<_>, Vec<_>) = first.iter().filter_map(matched).unzip();
        if own_places.len() < 2 {
            return None;
        }
        let own = rankings[0].estimates(&own_places)?;
        let others = rankings[1].estimates(&other_places)?;
        let estimates: Vec<_> = own.iter().zip(&others).map(|(own, other)| [own, other]).collect();
        let scores: Vec<_> = estimates.iter().map(|sides| sides.map(|side| round(side.rate, 2))).collect();
        let rho = stats::spearman(&scores);
        let names = |pair: [usize; 2]| pair.map(|place| first[own_places[place]].name.clone());
        Some(Self {
            between,
            controllers: own_places.len(),
            simulated: own_places.iter().zip(&other_places).any(|(&a, &b)| first[a].simulated || second[b].simulated),
            spearman_rho: rho.map(|rho| round(rho, 6)),
            spearman_ci95: rounded(rho.and_then(|_| stats::spearman_interval(&estimates)), 4),
            rank_reversals: stats::reversals(&scores).into_iter().map(names).collect(),
        })
    }
}

fn has_same_name(a: &MethodInfo, b: &MethodInfo) -> bool {
    a.name == b.name
}

/// A release's rows match only its own, and a bare name is the model that `openai/` serves.
fn is_same_model(a: &MethodInfo, b: &MethodInfo) -> bool {
    let model = |method: &MethodInfo| method.model_id.parse::<ModelName>().map_err(|_| method.model_id.clone());
    (a.origin == Origin::Release) == (b.origin == Origin::Release) && model(a) == model(b)
}

/// For two Workers. A method that has a Worker of its own stands on both leaderboards, and would agree with itself.
fn is_repeated_method(a: &MethodInfo, b: &MethodInfo) -> bool {
    match (&a.details, &b.details) {
        (Some(_), Some(_)) => has_same_name(a, b) && a.setting("worker") != b.setting("worker"),
        _ => is_same_model(a, b),
    }
}

impl Findings {
    pub fn of(group: &Group, settings: &BTreeMap<Setting, BoardSummary>, scoring: Scoring) -> Self {
        let [slices, wholes] = [Setting::Type2, Setting::Type3].map(|setting| settings.get(&setting));
        let rankings = [Setting::Type2, Setting::Type3].map(|setting| Ranking::of_board(group, setting, scoring));
        let agreement = Agreement::of(<_>::default(), rankings.each_ref(), has_same_name).unwrap_or_default();
        let [slices, wholes] = [slices, wholes].map(|board| board.map_or(&[][..], |board| &board.rows));
        let full_cost = |row: &Row| row.cost.cost_usd.filter(|_| row.method.is_ranked && !row.cost.cost_partial);
        let reduction = |slice: &Row| {
            let whole = full_cost(wholes.iter().find(|row| has_same_name(&row.method, &slice.method))?)?;
            (whole > 0.0).then_some((slice.method.name.clone(), 100.0 * (1.0 - full_cost(slice)? / whole)))
        };
        let reductions: BTreeMap<_, _> = slices.iter().filter_map(reduction).collect();
        Self {
            best_type3_ssr_percent: wholes
                .iter()
                .filter(|row| row.method.is_ranked)
                .filter_map(|row| row.score)
                .reduce(f64::max),
            mean_type2_cost_reduction_percent: mean(reductions.values().copied()).map(|mean| round(mean, 1)),
            type2_cost_reduction_percent: reductions.into_iter().map(|(name, saved)| (name, round(saved, 1))).collect(),
            type2_type3_spearman_rho: agreement.spearman_rho,
            type2_type3_spearman_ci95: agreement.spearman_ci95.filter(|_| is_paired(group)),
            type2_type3_rank_reversals: agreement.rank_reversals,
            type2_type3_controllers: agreement.controllers,
        }
    }
}

fn is_paired(group: &Group) -> bool {
    let parents = |setting| -> HashSet<_> {
        group.boards.get(&setting).into_iter().flat_map(|board| &board.cases).map(|case| &case.parent).collect()
    };
    !parents(Setting::Type2).is_disjoint(&parents(Setting::Type3))
}

/// Each set of questions against each group's Type III, and each Worker against each other on the same cases.
pub fn across(
    results: &Results,
    summaries: &[GroupSummary],
    answers: &[Vec<AnswerRow>],
    scoring: Scoring,
) -> Vec<Agreement> {
    let is_own = |(group, _): &(&Group, _)| !matches!(group.kind, GroupKind::WithRelease(_));
    let groups: Vec<_> = results.groups.iter().zip(summaries).filter(is_own).collect();
    let side = |summary: &GroupSummary, setting: Setting| format!("{}: {}", setting.label(), summary.title);
    let mut agreements = Vec::new();
    for (place, &(group, summary)) in groups.iter().enumerate() {
        for (number, rows) in (1..).zip(answers) {
            let type1 = Ranking::Questions(rows.iter().filter(|row| row.sample.is_some()).collect());
            let name = if answers.len() > 1 { format!("Type I, set {number}") } else { "Type I".into() };
            let type3 = Ranking::of_board(group, Setting::Type3, scoring);
            agreements.extend(Agreement::of([name, side(summary, Setting::Type3)], [&type1, &type3], is_same_model));
        }
        for &(other_group, other) in groups[place + 1..].iter().filter(|(_, other)| other.worker != summary.worker) {
            for (&setting, board) in &group.boards {
                let their_cases = other_group.boards.get(&setting).into_iter().flat_map(|board| &board.cases);
                if their_cases.map(|case| &case.id).eq(board.cases.iter().map(|case| &case.id)) {
                    let [own, others] = [group, other_group].map(|group| Ranking::of_board(group, setting, scoring));
                    let between = [side(summary, setting), side(other, setting)];
                    agreements.extend(Agreement::of(between, [&own, &others], is_repeated_method));
                }
            }
        }
    }
    agreements
}
