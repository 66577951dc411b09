//! What holds across methods and settings, and what is missing, in sentences.

use std::collections::BTreeMap;

use super::{Builder, Table, simulated_mark, span};
use crate::report::summary::{Agreement, BoardSummary, GroupSummary};
use crate::util::text::{counted, one_line};

/// The JSON has them all.
const MOST_NAMED: usize = 12;
const MOST_RUNS_NAMED: usize = 3;
const FEW_CONTROLLERS: usize = 4;
const FEW_CONTROLLERS_NOTE: &str = "With fewer than four Controllers, rho and its interval say next to nothing.";

fn some_of(names: &[impl AsRef<str>], most: usize) -> String {
    let named: Vec<_> = names.iter().take(most).map(AsRef::as_ref).collect();
    let rest = if names.len() > most { format!(" and {} more", names.len() - most) } else { String::new() };
    named.join(", ") + &rest
}

fn reversal_list(reversals: &[[String; 2]]) -> String {
    let pairs: Vec<_> = reversals.iter().map(|[a, b]| format!("{a} with {b}")).collect();
    if pairs.is_empty() { "none".into() } else { some_of(&pairs, MOST_NAMED) }
}

pub fn unanimous(board: &BoardSummary) -> Vec<String> {
    let lists = [("no run", &board.solved_by_nobody), ("every run", &board.solved_by_everybody)];
    let sentence = |(who, cases): (_, &Vec<_>)| {
        format!("Solved by {who} ({} of {}): {}.", cases.len(), board.cases, some_of(cases, MOST_NAMED))
    };
    lists.into_iter().filter(|(_, cases)| !cases.is_empty()).map(sentence).collect()
}

/// Type II against Type III.
pub fn findings(group: &GroupSummary) -> Vec<String> {
    let found = &group.findings;
    let mark = simulated_mark(group.simulated);
    let over = counted(found.type2_type3_controllers, "Controller");
    let mut sentences = Vec::new();
    if found.type2_type3_controllers > 1 {
        sentences.push(match (found.type2_type3_spearman_rho, found.type2_type3_spearman_ci95) {
            (None, _) => format!("Spearman's rho is undefined{mark}: in one setting all {over} tie."),
            (Some(rho), Some(ends)) => {
                format!("Spearman's rho is {rho:.4} over {over}{mark}, with a 95% interval from {}.", span(ends))
            }
            (Some(rho), None) => format!(
                "Spearman's rho is {rho:.4} over {over}{mark}. Its interval needs --pairs, \
                 which says from which task each Type II case was cut."
            ),
        });
        sentences.push(format!("Rank reversals: {}.", reversal_list(&found.type2_type3_rank_reversals)));
        sentences.extend((found.type2_type3_controllers < FEW_CONTROLLERS).then(|| FEW_CONTROLLERS_NOTE.into()));
    }
    sentences.extend(found.mean_type2_cost_reduction_percent.map(|saved| {
        let over = counted(found.type2_cost_reduction_percent.len(), "Controller");
        let way = if saved < 0.0 { "more" } else { "less" };
        format!("A Type II run costs {:.1}% {way} than a Type III run, as a mean over {over}{mark}.", saved.abs())
    }));
    sentences
}

pub fn agreements(agreements: &[Agreement]) -> Option<Table> {
    Builder::new("Rank agreement", agreements)
        .words("Between", |found| found.between[0].clone())
        .words("And", |found| found.between[1].clone())
        .figure("Controllers", |found| Some(format!("{}{}", found.controllers, simulated_mark(found.simulated))))
        .figure("Spearman's rho", |found| {
            Some(found.spearman_rho.map_or("undefined".into(), |rho| format!("{rho:.4}")))
        })
        .figure("95% interval", |found| found.spearman_ci95.map(span))
        .figure("Reversals", |found| Some(found.rank_reversals.len()))
        .note(FEW_CONTROLLERS_NOTE, |found| found.controllers < FEW_CONTROLLERS)
        .finish()
}

/// A line for each cause.
pub fn unscored(group: &GroupSummary) -> Vec<String> {
    let mut by_cause = BTreeMap::<_, Vec<_>>::new();
    for run in &group.unscored {
        by_cause.entry(one_line(&run.cause, 400)).or_default().push(&run.id);
    }
    let line = |(cause, ids): (_, Vec<_>)| {
        format!("{} unscored, {cause} ({})", counted(ids.len(), "run"), some_of(&ids, MOST_RUNS_NAMED))
    };
    by_cause.into_iter().map(line).collect()
}
