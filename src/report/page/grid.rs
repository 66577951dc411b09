//! Tasks down, methods across, and a square for each run.

use std::collections::BTreeSet;

use maud::{Markup, html};

use super::{Serving, notes};
use crate::journal::RunStatus;
use crate::protocol::verdict::Scoring;
use crate::report::results::{BoardRun, Leaderboard, MethodRuns, RunResult};
use crate::report::summary::BoardSummary;
use crate::report::tables;

pub fn grid(board: &Leaderboard, figures: &BoardSummary, scoring: Scoring, serving: Serving<'_>) -> Markup {
    let entry = |name: &str| board.entries.iter().find(|entry| entry.method.name == name);
    let entries: Vec<&MethodRuns> =
        tables::shown_order(figures).iter().filter_map(|row| entry(&row.method.name)).collect();
    let square = |run: &BoardRun, label: String| {
        if !has_square(run) {
            return html! {};
        }
        let result = run.result(scoring);
        let class = format!("square {}", result.class());
        let label = format!("{label}: {result}");
        let journalled = if let BoardRun::Uncounted(run) = run { Some(&**run) } else { run.journalled() };
        match journalled.filter(|run| serving.has_page_of(&run.outcome)).map(|run| run.outcome.key.id()) {
            Some(id) => {
                html! { a class=(class) id=(id) href={ "/run/" (id) } title=(label) aria-label=(label) { (result.glyph()) } }
            }
            None => html! { span class=(class) title=(label) role="img" aria-label=(label) { (result.glyph()) } },
        }
    };
    html! {
        div.scroll {
            table.grid aria-label="Every run, by case and method" {
                thead { tr { td {} @for entry in &entries { th scope="col" title=(entry.method.label()) { span { (entry.method.name) } } } } }
                tbody { @for (place, case) in board.cases.iter().enumerate() {
                    tr {
                        th scope="row" title=(case.id) { (case.id) }
                        @for entry in &entries { td { @for (repeat, runs) in &entry.repeats {
                            (square(&runs[place], format!("{}, {}, repeat {repeat}", case.id, entry.method.label())))
                        } } }
                    }
                } }
            }
        }
        (legend(entries.iter().flat_map(|entry| entry.repeats.values().flatten()).filter(|run| has_square(run)).map(|run| run.result(scoring))))
        (notes(&tables::unanimous(figures)))
    }
}

/// A race may leave most of its planned runs unstarted.
fn has_square(run: &BoardRun) -> bool {
    !matches!(run, BoardRun::Uncounted(run) if run.outcome.status == RunStatus::NotStarted)
}

pub fn legend(run_results: impl IntoIterator<Item = RunResult>) -> Markup {
    html! {
        p.legend { @for result in BTreeSet::from_iter(run_results) {
            span { span class={ "square " (result.class()) } aria-hidden="true" { (result.glyph()) } (result) }
        } }
    }
}
