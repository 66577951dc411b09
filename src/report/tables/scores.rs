//! Leaderboards, and what their scores are made of.

use std::collections::BTreeSet;

use super::{Builder, INTERVAL, Table, percent, race, simulated_mark, span};
use crate::protocol::ending::OutOfTurns;
use crate::protocol::money::dollars;
use crate::protocol::verdict::{PassPolicy, Scoring};
use crate::report::summary::{AnswerRow, BoardSummary, Comparison, GroupSummary, QuestionSetSummary, Row, Tally};
use crate::util::text::counted;

const FEW_TASKS: usize = 10;
const FEW_TASKS_NOTE: &str = "An interval is too narrow when there are few tasks, or all of its runs end alike.";
const RANK_NOTE: &str = "Methods share a rank unless one is significantly better.";

pub fn provenance(group: &GroupSummary, scoring: Scoring) -> String {
    let has_journals = group.settings.values().flat_map(|board| &board.rows).any(|row| row.diagnosis.is_some());
    let out_of_turns = match scoring.out_of_turns {
        _ if !has_journals => "",
        OutOfTurns::Fail => ", and running out of turns is a failure",
        OutOfTurns::Submit => ", and running out of turns is a submission",
    };
    format!("From {}. The pass policy is {}{out_of_turns}.", group.inputs.join(", "), scoring.pass_policy)
}

/// Reference policies, then the ranked methods from the best score down. In a race, those that are still in come first.
pub fn shown_order(board: &BoardSummary) -> Vec<&Row> {
    let mut rows: Vec<_> = board.rows.iter().collect();
    if let Some(race) = &board.race {
        rows.sort_by_key(|row| race.dropped_in(&row.method.name).is_some());
        return rows;
    }
    let place = |row: &Row| if row.method.is_ranked { -row.score.unwrap_or(-1.0) } else { f64::MIN };
    rows.sort_by(|a, b| place(a).total_cmp(&place(b)));
    rows
}

fn fraction(Tally { successes, runs }: Tally) -> Option<String> {
    (runs > 0).then(|| format!("{successes}/{runs}"))
}

fn cost(row: &Row, usd: Option<f64>) -> Option<String> {
    let mark = |applies, mark| if applies { mark } else { "" };
    Some(format!("{}{}{}", mark(row.cost.cost_estimated, "~"), dollars(usd?), mark(row.cost.cost_partial, "+")))
}

pub fn leaderboard(board: &BoardSummary) -> Option<Table> {
    if let Some(summary) = &board.race {
        return race::standings(board, summary, shown_order(board), |row| cost(row, row.cost.cost_usd));
    }
    let is_short = |row: &Row| row.coverage.scored_runs < row.coverage.planned_runs;
    let has_gaps = board.rows.iter().any(is_short);
    let has_savings =
        board.rows.iter().any(|row| row.cost.billed_usd.is_some_and(|usd| Some(usd) != row.cost.cost_usd));
    let has_ranks = board.rows.iter().any(|row| row.rank.is_some());
    let has_cost = |row: &Row| row.cost.cost_usd.is_some();
    Builder::new(format!("{}, {}", board.label, counted(board.cases, "case")), shown_order(board))
        .figure("Rank", |row| row.rank)
        .words("Method", |row| row.method.label())
        .figure("Solved", |row| fraction(row.tally))
        .figure("Strict Success Rate", |row| Some(row.score.map_or("withheld".into(), percent)))
        .figure(INTERVAL, |row| row.ci95.map(span))
        .figure("Cost / run", |row| cost(row, row.cost.cost_usd).or((row.tally.runs > 0).then(|| "unknown".into())))
        .figure("Billed / run", |row| cost(row, row.cost.billed_usd.filter(|_| has_savings)))
        .figure("Runs scored", |row| {
            has_gaps.then(|| format!("{}/{}", row.coverage.scored_runs, row.coverage.planned_runs))
        })
        .figure("Whole repeats", |row| {
            has_gaps.then(|| format!("{}/{}", row.coverage.whole_repeats, row.coverage.planned_repeats))
        })
        .note(RANK_NOTE, |row| row.rank.is_some())
        .note("Reference policies have no rank.", |row| has_ranks && !row.method.is_ranked)
        .note(FEW_TASKS_NOTE, |row| row.ci95.is_some_and(|[low, high]| low == high || board.tasks < FEW_TASKS))
        .note("A rate covers only the repeats in which every case has a score.", |row| is_short(row))
        .note("Cost is at list price with no cache, as in the paper. Billed is with the cache.", |_| has_savings)
        .note("+ Some runs have steps that were skipped or are still to come.", |row| {
            has_cost(row) && row.cost.cost_partial
        })
        .note("~ A server gave no token counts, so they are estimated.", |row| has_cost(row) && row.cost.cost_estimated)
        .finish()
}

pub fn differences(board: &BoardSummary) -> Option<Table> {
    const ROLES: [(&str, &str); 3] = [("Worker", "worker"), ("Reporter", "reporter"), ("Controller", "controller")];
    let rows = shown_order(board).into_iter().filter(|row| !row.settings.is_empty());
    let mut table = Builder::new("How the methods differ", rows).words("Method", |row| row.method.name.clone());
    for (header, name) in ROLES {
        table = table.optional_words(header, |row| row.settings.get(name).cloned());
    }
    let others = |row: &&Row| {
        let is_shown = |(name, value): &(&String, &String)| {
            ROLES.iter().all(|(_, role)| role != name) && !["default", "built-in"].contains(&value.as_str())
        };
        let settings: Vec<_> =
            row.settings.iter().filter(is_shown).map(|(name, value)| format!("{name}: {value}")).collect();
        (!settings.is_empty()).then(|| settings.join("; "))
    };
    table.optional_words("Other settings", others).finish()
}

pub fn breakdown(board: &BoardSummary) -> Option<Table> {
    let rows = shown_order(board).into_iter().filter(|row| row.score.is_some() && board.race.is_none());
    let mut table = Builder::new("By source, repeat and pass policy", rows).words("Method", |row| row.method.label());
    for source in board.rows.iter().flat_map(|row| row.source_split.keys()).collect::<BTreeSet<_>>() {
        table = table.figure(source.to_string(), |row| fraction(*row.source_split.get(source)?));
    }
    let repeats: BTreeSet<_> = board.rows.iter().flat_map(|row| row.successes_by_repeat.keys()).collect();
    table = table.figure("By repeat", |row| {
        let solved = repeats.iter().map(|id| row.successes_by_repeat.get(id).map_or("-".into(), usize::to_string));
        Some(solved.collect::<Vec<_>>().join(", "))
    });
    for policy in PassPolicy::ALL.map(|policy| policy.to_string()) {
        table = table.figure(&policy, |row| row.score_by_policy.get(&policy).copied().flatten().map(percent));
    }
    let spread = |row: &&Row| Some(row.cases_by_successes.iter().map(usize::to_string).collect::<Vec<_>>().join(", "));
    let most = board.rows.iter().map(|row| row.coverage.whole_repeats).max().unwrap_or_default();
    table
        .figure(format!("Cases at 0/{most} to {most}/{most}"), spread)
        .note("A method with fewer whole repeats has fewer counts of cases, from 0 up.", |row| {
            row.coverage.whole_repeats < most
        })
        .finish()
}

/// `unit` is what was sampled, in the plural.
pub fn comparisons(pairs: &[Comparison], unit: &str, is_simulated: bool) -> Option<Table> {
    if pairs.iter().any(|pair| pair.rounds.is_some()) {
        return race::pairs(pairs, is_simulated);
    }
    let p = |value: f64| if value < 0.000_05 { "<0.0001".into() } else { format!("{value:.4}") };
    let is_uneven = pairs.iter().any(|pair| pair.repeats != pairs[0].repeats);
    Builder::new(format!("Paired differences{}", simulated_mark(is_simulated)), pairs)
        .words("Method", |pair| pair.a.clone())
        .words("Less", |pair| pair.b.clone())
        .figure("Points", |pair| Some(format!("{:+.2}", pair.difference)))
        .figure(INTERVAL, |pair| pair.ci95.map(span))
        .figure("p", |pair| Some(p(pair.p_value)))
        .figure("Holm's p", |pair| Some(format!("{}{}", if pair.significant { "* " } else { "" }, p(pair.p_adjusted))))
        .figure(format!("{unit} needed"), |pair| pair.tasks_needed)
        .figure("Repeats", |pair| is_uneven.then_some(pair.repeats))
        .note("* Significant at 5%.", |pair| pair.significant)
        .note(&format!("{unit} needed: to detect a difference of that size with 80% power."), |pair| {
            pair.tasks_needed.is_some()
        })
        .finish()
}

/// From the best score down.
pub fn shown_answers<'a>(set: &QuestionSetSummary, rows: &'a [AnswerRow]) -> Vec<&'a AnswerRow> {
    let mut rows: Vec<_> = rows.iter().filter(|row| row.question_set == set.question_set).collect();
    rows.sort_by(|a, b| b.score.unwrap_or(-1.0).total_cmp(&a.score.unwrap_or(-1.0)));
    rows
}

pub fn questions(set: &QuestionSetSummary, rows: &[AnswerRow]) -> Option<Table> {
    let shuffled = if set.shuffled { ", with the choices shuffled" } else { "" };
    Builder::new(format!("Type I, {}{shuffled}", counted(set.questions, "question")), shown_answers(set, rows))
        .figure("Rank", |row| row.rank)
        .words("Method", |row| row.method.label())
        .figure("Correct", |row| fraction(Tally { successes: row.correct, runs: row.questions }))
        .figure("Contract Accuracy", |row| Some(row.score.map_or("withheld".into(), percent)))
        .figure(INTERVAL, |row| row.ci95.map(span))
        .figure("Invalid Rate", |row| row.invalid_rate.map(percent))
        .count("API errors", |row| row.api_errors)
        .figure("Cost", |row| row.cost_usd.map(dollars))
        .note("Accuracy is withheld until every question has an answer.", |row| row.score.is_none())
        .finish()
}
