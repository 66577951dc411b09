//! The leaderboard of one setting.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use super::comparison::{self, Comparison, ScoredMethod, rounded};
use super::conclusion::conclude;
use super::diagnosis::Diagnosis;
use super::race::{self, RaceSummary};
use super::sampling::SamplingDesign;
use crate::plan::MethodSettings;
use crate::protocol::money::Cost;
use crate::protocol::setting::{Setting, Source};
use crate::protocol::verdict::{PassPolicy, Scoring};
use crate::report::method::MethodInfo;
use crate::report::results::{BoardRun, Group, Leaderboard, MethodRuns};
use crate::stats::{Estimate, Interval, mean, percent, round};

#[derive(Serialize)]
pub struct BoardSummary {
    pub label: &'static str,
    metric: &'static str,
    cost_label: &'static str,
    pub cases: usize,
    /// Fewer than the cases where several were cut from one task.
    pub tasks: usize,
    pub rows: Vec<Row>,
    pub comparisons: Vec<Comparison>,
    /// The settings in which its methods differ.
    pub differences: Vec<String>,
    /// Cases whose runs all have a score, and all the same one.
    pub solved_by_nobody: Vec<String>,
    pub solved_by_everybody: Vec<String>,
    pub conclusion: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub race: Option<RaceSummary>,
}

/// Rates and costs cover the repeats that are whole.
#[derive(Serialize)]
pub struct Row {
    #[serde(flatten)]
    pub method: MethodInfo,
    pub worker: Option<String>,
    /// Its values of the board's `differences`, less those that it has no use for.
    pub settings: BTreeMap<String, String>,
    pub rank: Option<usize>,
    #[serde(flatten)]
    pub tally: Tally,
    pub score: Option<f64>,
    pub ci95: Option<Interval>,
    #[serde(flatten)]
    pub cost: MeanCost,
    pub coverage: Coverage,
    pub successes_by_repeat: BTreeMap<u32, usize>,
    pub source_split: BTreeMap<Source, Tally>,
    /// Under `core-cases`, `all-non-error` and `all-cases`.
    pub score_by_policy: BTreeMap<String, Option<f64>>,
    /// How many cases were solved in no repeat, in one, and so on.
    pub cases_by_successes: Vec<usize>,
    pub diagnosis: Option<Diagnosis>,
    #[serde(skip)]
    pub estimate: Option<Arc<Estimate>>,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Tally {
    pub successes: usize,
    pub runs: usize,
}

#[derive(Default, Serialize)]
pub struct MeanCost {
    pub cost_usd: Option<f64>,
    pub billed_usd: Option<f64>,
    /// Some run skipped steps, or has more to come.
    pub cost_partial: bool,
    /// Some server gave no token counts.
    pub cost_estimated: bool,
}

#[derive(Serialize)]
pub struct Coverage {
    pub planned_runs: usize,
    pub scored_runs: usize,
    pub planned_repeats: usize,
    pub whole_repeats: usize,
}

type WholeRepeats = BTreeMap<u32, Vec<bool>>;

impl Tally {
    fn of<'a>(solved: impl IntoIterator<Item = &'a bool>) -> Self {
        let add = |sum: Self, &solved| Self { successes: sum.successes + usize::from(solved), runs: sum.runs + 1 };
        solved.into_iter().fold(Self::default(), add)
    }

    fn score(self) -> Option<f64> {
        percent(self.successes, self.runs).map(|score| round(score, 2))
    }
}

impl BoardSummary {
    pub fn of(group: &Group, setting: Setting, scoring: Scoring) -> Self {
        let (board, design) = (&group.boards[&setting], SamplingDesign::of(group, setting));
        let whole: Vec<_> = board.entries.iter().map(|entry| entry.whole_repeats(scoring)).collect();
        let worker = group.worker.clone().unwrap_or_default();
        let differences = differences(board);
        let entered: Vec<_> = (board.entries.iter().zip(&whole))
            .map(|(MethodRuns { method, .. }, whole)| {
                ScoredMethod::new(method, format!("{worker}\n{}", method.name), whole, &design)
            })
            .collect();
        let scored_methods: Vec<_> = entered.iter().flatten().collect();
        let comparisons = comparison::all_pairs(&scored_methods, &design);
        let rows = board.entries.iter().zip(&whole).zip(&entered).map(|((entry, whole), scored)| Row {
            rank: comparison::rank(&entry.method, &scored_methods, &comparisons),
            ci95: rounded(scored.as_ref().and_then(|scored| scored.estimate.interval()), 2),
            estimate: scored.as_ref().map(|scored| scored.estimate.clone()),
            settings: differences
                .iter()
                .filter_map(|name| Some((name.clone(), entry.method.setting(name)?.into())))
                .collect(),
            ..Row::counted(board, entry, whole, scoring)
        });
        let summary = Self {
            label: setting.label(),
            metric: "Strict Success Rate",
            cost_label: "Mean cost / run",
            cases: board.cases.len(),
            tasks: design.tasks(),
            rows: rows.collect(),
            solved_by_nobody: unanimous_cases(board, scoring, false),
            solved_by_everybody: unanimous_cases(board, scoring, true),
            conclusion: conclude(&scored_methods, &comparisons, design.tasks(), "task"),
            comparisons,
            differences,
            race: None,
        };
        summary.allowing_for_race(board, scoring)
    }

    /// Replaces each figure that assumes a fixed number of runs. A race finds the best method, and ranks no other.
    fn allowing_for_race(mut self, board: &Leaderboard, scoring: Scoring) -> Self {
        let Some(record) = &board.race else { return self };
        let race = RaceSummary::of(record);
        for (row, entry) in self.rows.iter_mut().zip(&board.entries) {
            row.tally = Tally::of(&Vec::from_iter(entry.runs().filter_map(|run| run.success(scoring))));
            row.score = row.tally.score();
            row.cost = MeanCost::over(entry, entry.runs().filter(|run| run.success(scoring).is_some()));
            row.ci95 = race::rate_interval(row.tally.successes, row.tally.runs);
            row.rank = (race.winner.as_ref() == Some(&row.method.name)).then_some(1);
            row.estimate = None;
        }
        self.comparisons = race::comparisons(board, scoring);
        self.conclusion = race::conclude(record, scoring, self.rows.iter().any(|row| row.method.simulated));
        Self { race: Some(race), ..self }
    }
}

/// Methods that are named after their Controllers need no word on differing in those alone.
fn differences(board: &Leaderboard) -> Vec<String> {
    let methods = || board.entries.iter().map(|entry| &entry.method);
    let settings: Vec<_> = methods().flat_map(|method| &method.details).map(|details| &*details.settings).collect();
    let names = MethodSettings::differing(&settings);
    let is_obvious = names == ["controller"] && !methods().any(MethodInfo::is_named);
    names.into_iter().filter(|_| !is_obvious).map(str::to_owned).collect()
}

fn unanimous_cases(board: &Leaderboard, scoring: Scoring, is_solved: bool) -> Vec<String> {
    let repeats = || board.entries.iter().flat_map(|entry| entry.repeats.values());
    let is_unanimous = |place: usize| repeats().all(|runs| runs[place].success(scoring) == Some(is_solved));
    board.cases.iter().enumerate().filter(|(place, _)| is_unanimous(*place)).map(|(_, case)| case.id.clone()).collect()
}

impl Row {
    /// All but what takes the bootstrap or the other rows.
    fn counted(board: &Leaderboard, entry: &MethodRuns, whole: &WholeRepeats, scoring: Scoring) -> Self {
        let tally = Tally::of(whole.values().flatten());
        let mut by_source = BTreeMap::<_, Vec<&bool>>::new();
        let mut cases_by_successes = vec![0; whole.len() + 1];
        for (place, case) in board.cases.iter().enumerate() {
            let solved = || whole.values().map(|repeat| &repeat[place]);
            by_source.entry(case.source).or_default().extend(solved());
            cases_by_successes[Tally::of(solved()).successes] += 1;
        }
        let under = |pass_policy: PassPolicy| {
            let whole = entry.whole_repeats(Scoring { pass_policy, ..scoring });
            (pass_policy.to_string(), Tally::of(whole.values().flatten()).score())
        };
        let scored: Vec<_> = entry.runs().filter(|run| run.success(scoring).is_some()).collect();
        Self {
            method: entry.method.clone(),
            worker: entry.method.setting("worker").map(str::to_owned),
            settings: BTreeMap::new(),
            rank: None,
            tally,
            score: tally.score(),
            ci95: None,
            cost: MeanCost::of(entry, whole),
            coverage: Coverage {
                planned_runs: entry.runs().count(),
                scored_runs: scored.len(),
                planned_repeats: entry.repeats.len(),
                whole_repeats: whole.len(),
            },
            successes_by_repeat: whole.iter().map(|(&id, solved)| (id, Tally::of(solved).successes)).collect(),
            source_split: by_source.into_iter().map(|(source, solved)| (source, Tally::of(solved))).collect(),
            score_by_policy: PassPolicy::ALL.into_iter().map(under).collect(),
            cases_by_successes: if whole.is_empty() { Vec::new() } else { cases_by_successes },
            diagnosis: Diagnosis::of(&scored.into_iter().filter_map(BoardRun::journalled).collect::<Vec<_>>(), scoring),
            estimate: None,
        }
    }
}

impl MeanCost {
    fn of(entry: &MethodRuns, whole: &WholeRepeats) -> Self {
        let covered = entry.repeats.iter().filter(|(id, _)| whole.contains_key(id)).flat_map(|(_, runs)| runs);
        Self::over(entry, covered)
    }

    fn over<'a>(entry: &MethodRuns, covered: impl Iterator<Item = &'a BoardRun>) -> Self {
        let runs: Vec<_> = covered.filter_map(BoardRun::journalled).map(|run| &run.outcome).collect();
        let costs: Option<Vec<Cost>> = runs.iter().map(|run| run.cost()).collect();
        let mean_of = |part: fn(&Cost) -> Option<f64>| {
            let parts: Vec<f64> = costs.as_ref()?.iter().map(part).collect::<Option<_>>()?;
            mean(parts).map(|usd| round(usd, 6))
        };
        Self {
            cost_usd: entry.stated_cost.or(mean_of(|cost| cost.list)),
            billed_usd: mean_of(|cost| Some(cost.billed)),
            cost_partial: runs.iter().any(|run| run.is_cost_partial()),
            cost_estimated: runs.iter().flat_map(|run| run.spend.values()).any(|spend| spend.usage.estimated),
        }
    }
}
