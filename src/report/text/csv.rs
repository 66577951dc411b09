//! One CSV row for each method in each setting.

use anyhow::Result;
use serde::Serialize;

use crate::report::method::{MethodInfo, MethodRole, Origin};
use crate::report::summary::Summary;
use crate::stats::Interval;
use crate::util::text::one_line;

#[derive(Serialize)]
struct Line {
    /// Rows of one group and setting can be compared.
    group: String,
    worker: Option<String>,
    setting: String,
    method: String,
    role: MethodRole,
    origin: Origin,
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
    planned_runs: usize,
    invalid_rate: Option<f64>,
}

/// A spreadsheet would run a cell that starts like a formula.
fn inert(text: &str) -> String {
    let line = one_line(text, usize::MAX);
    if line.starts_with(['=', '+', '-', '@']) { format!("'{line}") } else { line }
}

impl Line {
    fn of(group: &str, setting: &str, method: &MethodInfo, score: Option<f64>, ci95: Option<Interval>) -> Self {
        Self {
            group: inert(group),
            worker: None,
            setting: setting.into(),
            method: inert(&method.name),
            role: method.role,
            origin: method.origin,
            simulated: method.simulated,
            rank: None,
            successes: 0,
            runs: 0,
            score,
            ci95_low: ci95.map(|[low, _]| low),
            ci95_high: ci95.map(|[_, high]| high),
            cost_usd: None,
            billed_usd: None,
            scored_runs: 0,
            planned_runs: 0,
            invalid_rate: None,
        }
    }
}

pub fn csv(summary: &Summary) -> Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for group in summary.groups() {
        for (setting, row) in
            group.settings.iter().flat_map(|(name, board)| board.rows.iter().map(move |row| (name, row)))
        {
            writer.serialize(Line {
                worker: row.worker.as_ref().or(group.worker.as_ref()).map(|worker| inert(worker)),
                rank: row.rank,
                successes: row.tally.successes,
                runs: row.tally.runs,
                cost_usd: row.cost.cost_usd,
                billed_usd: row.cost.billed_usd,
                scored_runs: row.coverage.scored_runs,
                planned_runs: row.coverage.planned_runs,
                ..Line::of(&group.inputs.join(" + "), &setting.to_string(), &row.method, row.score, row.ci95)
            })?;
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
            planned_runs: row.questions,
            invalid_rate: row.invalid_rate,
            ..Line::of(&format!("question set {}", row.question_set), "type1", &row.method, row.score, row.ci95)
        })?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}
