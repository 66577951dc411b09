//! One CSV row for each method in each setting.

use std::collections::HashSet;

use anyhow::Result;
use serde::Serialize;

use crate::protocol::setting::Setting;
use crate::report::method::{MethodInfo, MethodRole, Origin};
use crate::report::provenance::ModelProvenance;
use crate::report::summary::{GroupSummary, Row, Split, Summary};
use crate::stats::{Interval, RaceVerdict};
use crate::util::text::one_line;

#[derive(Default, Serialize)]
struct Line {
    /// Rows of one group and setting can be compared.
    group: String,
    worker: Option<String>,
    setting: String,
    method: String,
    role: Option<MethodRole>,
    origin: Option<Origin>,
    simulated: bool,
    rank: Option<usize>,
    successes: usize,
    runs: usize,
    score: Option<f64>,
    ci95_low: Option<f64>,
    ci95_high: Option<f64>,
    cost_usd: Option<f64>,
    billed_usd: Option<f64>,
    scored_runs: usize,
    planned_runs: Option<usize>,
    invalid_rate: Option<f64>,
    rank_worst: Option<usize>,
    score_if_unscored_failed: Option<f64>,
    score_if_unscored_passed: Option<f64>,
    steps_passed_percent: Option<f64>,
    tests_passed_percent: Option<f64>,
    reward: Option<f64>,
    cost_per_solved_usd: Option<f64>,
    on_frontier: Option<bool>,
    /// With `--by`, a method has a further row for each value.
    by: Option<String>,
    by_value: Option<String>,
    looparena_versions: Option<String>,
    prompts_hash: Option<String>,
    /// Each role's model, with its prices for a million tokens in and out.
    prices: Option<String>,
    tasks_hash: Option<String>,
    commands: Option<String>,
    /// In a race, methods play different rounds, so these say more than the scores do.
    race_verdict: Option<RaceVerdict>,
    race_standing: Option<String>,
}

/// A spreadsheet would run a cell that starts like a formula.
pub fn inert(text: &str) -> String {
    let line = one_line(text, usize::MAX);
    if line.starts_with(['=', '+', '-', '@']) { format!("'{line}") } else { line }
}

impl Line {
    fn of(group: &str, setting: &str, method: &MethodInfo, score: Option<f64>, ci95: Option<Interval>) -> Self {
        Self {
            group: inert(group),
            setting: setting.into(),
            method: inert(&method.name),
            role: Some(method.role),
            origin: Some(method.origin),
            simulated: method.simulated,
            score,
            ci95_low: ci95.map(|[low, _]| low),
            ci95_high: ci95.map(|[_, high]| high),
            ..Self::default()
        }
    }

    /// The columns that say whose figures they are, and how they were made.
    fn of_method(
        group: &GroupSummary,
        setting: Setting,
        row: &Row,
        score: Option<f64>,
        ci95: Option<Interval>,
    ) -> Self {
        let worker = row.worker.as_ref().or(group.worker.as_ref());
        let labels = [row.method.name.clone(), format!("{} with {}", row.method.name, worker.map_or("", |it| it))];
        let panels = || group.provenance.iter().filter(|_| row.method.origin != Origin::Release);
        let methods = || panels().flat_map(|panel| &panel.methods).filter(|method| labels.contains(&method.method));
        let price = |used: &ModelProvenance| {
            let price =
                used.price.as_ref().map_or("unknown".into(), |price| format!("{}/{}", price.input, price.output));
            format!("{} {price}", used.model)
        };
        let race = group.settings.get(&setting).and_then(|board| board.race.as_ref());
        Self {
            race_verdict: race.map(|race| race.verdict),
            race_standing: race.map(|race| race.standing_of(&row.method.name)),
            worker: worker.map(|worker| inert(worker)),
            looparena_versions: cell(panels().flat_map(|panel| panel.looparena_versions.clone())),
            prompts_hash: cell(methods().map(|method| method.prompts_hash.clone())),
            prices: cell(methods().flat_map(|method| &method.models).map(price)),
            tasks_hash: cell(panels().map(|panel| panel.tasks_hash.clone())),
            commands: cell(panels().flat_map(|panel| panel.commands.clone())),
            ..Self::of(&group.inputs.join(" + "), &setting.to_string(), &row.method, score, ci95)
        }
    }

    fn of_row(group: &GroupSummary, setting: Setting, row: &Row) -> Self {
        let credit = row.partial_credit.as_ref();
        Self {
            rank: row.rank,
            rank_worst: row.rank_worst,
            successes: row.tally.successes,
            runs: row.tally.runs,
            cost_usd: row.cost.cost_usd,
            billed_usd: row.cost.billed_usd,
            scored_runs: row.coverage.scored_runs,
            planned_runs: Some(row.coverage.planned_runs),
            score_if_unscored_failed: row.score_bounds.map(|[low, _]| low),
            score_if_unscored_passed: row.score_bounds.map(|[_, high]| high),
            steps_passed_percent: credit.and_then(|credit| credit.steps_passed_percent),
            tests_passed_percent: credit.and_then(|credit| credit.tests_passed_percent),
            reward: credit.and_then(|credit| credit.rewards.get("reward").copied()),
            cost_per_solved_usd: row.cost.cost_per_solved_usd,
            on_frontier: row.on_frontier,
            ..Self::of_method(group, setting, row, row.score, row.ci95)
        }
    }

    fn of_split(group: &GroupSummary, setting: Setting, rows: &[Row], split: &Split) -> Vec<Self> {
        let parts = split.groups.iter().flat_map(|part| rows.iter().zip(&part.rows).map(move |rows| (part, rows)));
        let lines = parts.map(|(part, (whole, row))| Self {
            by: Some(inert(&split.field)),
            by_value: part.value.as_deref().map(inert),
            successes: row.successes,
            runs: row.runs,
            scored_runs: row.runs,
            ..Self::of_method(group, setting, whole, row.score, row.ci95)
        });
        lines.collect()
    }
}

/// The different values, in their order.
fn cell(values: impl Iterator<Item = String>) -> Option<String> {
    let mut seen = HashSet::new();
    let distinct: Vec<_> = values.filter(|value| seen.insert(value.clone())).collect();
    (!distinct.is_empty()).then(|| inert(&distinct.join("; ")))
}

pub fn csv(summary: &Summary) -> Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for group in summary.groups() {
        // One panel has a leaderboard for each of its Workers.
        let shares_inputs = summary.groups().filter(|other| other.inputs == group.inputs).count() > 1;
        for (&setting, board) in &group.settings {
            let whole = board.rows.iter().map(|row| Line::of_row(group, setting, row));
            let parts = board.splits.iter().flat_map(|split| Line::of_split(group, setting, &board.rows, split));
            for mut line in whole.chain(parts) {
                if shares_inputs {
                    line.group = inert(&format!("{}: {}", group.inputs.join(" + "), group.title));
                }
                writer.serialize(line)?;
            }
        }
    }
    for row in &summary.type1 {
        writer.serialize(Line {
            rank: row.rank,
            successes: row.correct,
            runs: row.questions,
            cost_usd: row.cost_usd,
            billed_usd: row.billed_usd,
            scored_runs: row.questions - row.api_errors,
            planned_runs: Some(row.questions),
            rank_worst: row.rank_worst,
            invalid_rate: row.invalid_rate,
            ..Line::of(&format!("question set {}", row.question_set), "type1", &row.method, row.score, row.ci95)
        })?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}
