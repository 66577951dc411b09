//! The figures of a race. It stops on what it has seen, so each of them is one that holds at any stop.

use std::collections::HashSet;

use serde::Serialize;

use super::comparison::{Comparison, rounded};
use crate::protocol::verdict::Scoring;
use crate::report::race::{RaceRecord, SkippedRun};
use crate::report::results::{Leaderboard, MethodRuns};
use crate::stats::{
    DECISIVE_EVIDENCE, HeadToHead, Interval, LEVEL, RaceVerdict, anytime_rate_interval, holm, percent, round,
};
use crate::util::text::counted;

/// With fewer, a verdict may well be another on other tasks.
const FEW_CASES: usize = 10;

#[derive(Serialize)]
pub struct RaceSummary {
    pub verdict: RaceVerdict,
    pub winner: Option<String>,
    /// Those that are counted.
    pub rounds: usize,
    /// In the order in which they were.
    pub dropped: Vec<DroppedMethod>,
    pub planned_rounds: usize,
    pub margin: f64,
    decisive_evidence: f64,
    /// That each method is not the best.
    pub evidence: Vec<EvidenceAgainst>,
    pub evidence_of_no_clear_leader: f64,
    pub skipped: Vec<SkippedRun>,
    /// It depends on `-n`, as nothing else here does.
    #[serde(skip)]
    pub uncounted_bills: Vec<f64>,
}

#[derive(Serialize)]
pub struct DroppedMethod {
    pub method: String,
    pub round: usize,
}

#[derive(Serialize)]
pub struct EvidenceAgainst {
    pub method: String,
    /// After each round that it was in.
    pub by_round: Vec<f64>,
}

impl RaceSummary {
    pub fn of(race: &RaceRecord) -> Self {
        let standings = &race.standings;
        let dropped = race.names.iter().zip(&standings.dropped);
        let mut dropped: Vec<_> = dropped
            .filter_map(|(name, round)| Some(DroppedMethod { method: name.clone(), round: (*round)? }))
            .collect();
        dropped.sort_by_key(|dropped| dropped.round);
        let against = |(name, by_round): (&String, &Vec<f64>)| EvidenceAgainst {
            method: name.clone(),
            by_round: by_round.iter().map(|evidence| round(*evidence, 3)).collect(),
        };
        Self {
            verdict: standings.verdict,
            winner: standings.winner().map(|winner| race.names[winner].clone()),
            rounds: standings.rounds,
            dropped,
            planned_rounds: race.planned_rounds,
            margin: standings.margin,
            decisive_evidence: DECISIVE_EVIDENCE,
            evidence: race.names.iter().zip(&standings.evidence_by_round).map(against).collect(),
            evidence_of_no_clear_leader: round(standings.evidence_of_no_leader, 3),
            skipped: race.skipped.clone(),
            uncounted_bills: race.uncounted_bills.clone(),
        }
    }

    pub fn dropped_in(&self, method: &str) -> Option<usize> {
        self.dropped.iter().find(|dropped| dropped.method == method).map(|dropped| dropped.round)
    }

    pub fn standing_of(&self, method: &str) -> String {
        match self.dropped_in(method) {
            Some(round) => format!("dropped in round {round}"),
            None if self.winner.is_some() => "winner".into(),
            None => "still in".into(),
        }
    }

    pub fn evidence_against(&self, method: &str) -> &[f64] {
        self.evidence.iter().find(|evidence| evidence.method == method).map_or(&[], |evidence| &evidence.by_round)
    }
}

pub fn rate_interval(successes: usize, runs: usize) -> Option<Interval> {
    rounded((runs > 0).then(|| anytime_rate_interval(successes, runs)), 2)
}

/// Each method less each one before it.
pub fn comparisons(board: &Leaderboard, scoring: Scoring) -> Vec<Comparison> {
    let entries = &board.entries;
    let pairs = (0..entries.len()).flat_map(|b| entries[b + 1..].iter().map(move |a| (a, &entries[b])));
    let compare = |(a, b): (&MethodRuns, &MethodRuns)| {
        let shared = shared_rounds(a, b, scoring);
        let mut pair = HeadToHead::default();
        shared.iter().for_each(|(_, [own, other])| pair.add(*own, *other));
        let score = |side: usize| percent(shared.iter().filter(|(_, passed)| passed[side]).count(), shared.len());
        Some(Comparison {
            a: a.method.name.clone(),
            b: b.method.name.clone(),
            score_a: round(score(0)?, 2),
            score_b: round(score(1)?, 2),
            cases: shared.iter().map(|(case, _)| case).collect::<HashSet<_>>().len(),
            units: pair.rounds,
            difference_bounds: None,
            ci95_adjusted: None,
            difference: round(pair.lead()?, 2),
            ci95: rounded(Some(pair.interval()), 2),
            p_value: pair.p_value(),
            p_adjusted: 1.0,
            significant: false,
            tasks_needed: None,
            repeats: pair.rounds.div_ceil(board.cases.len()),
            rounds: Some(pair.rounds),
        })
    };
    let mut comparisons: Vec<_> = pairs.filter_map(compare).collect();
    let adjusted = holm(&Vec::from_iter(comparisons.iter().map(|pair| pair.p_value)));
    for (pair, p_adjusted) in comparisons.iter_mut().zip(adjusted) {
        pair.p_adjusted = p_adjusted;
        pair.significant = p_adjusted <= LEVEL;
    }
    comparisons
}

/// Each round in which both have a score: its case's place, and whether each passed.
fn shared_rounds(a: &MethodRuns, b: &MethodRuns, scoring: Scoring) -> Vec<(usize, [bool; 2])> {
    let rounds = a.repeats.values().zip(b.repeats.values()).flat_map(|(own, other)| own.iter().zip(other).enumerate());
    rounds.filter_map(|(case, (own, other))| Some((case, [own.success(scoring)?, other.success(scoring)?]))).collect()
}

pub fn conclude(race: &RaceRecord, scoring: Scoring, is_simulated: bool) -> String {
    let standings = &race.standings;
    let rounds = counted(standings.rounds, "round");
    let tasks = counted(race.cases_played, "task");
    let still_in = Vec::from_iter(standings.still_in().map(|method| race.names[method].as_str())).join(", ");
    let mut sentences = vec![match standings.verdict {
        RaceVerdict::Winner => {
            format!(
                "The winner is {still_in}: after {rounds} on {tasks}, each other method is shown not to be the best."
            )
        }
        RaceVerdict::NoClearLeader => format!(
            "There is no clear leader: after {rounds} on {tasks}, no method leads all the others by {} points. \
             Still in: {still_in}.",
            standings.margin
        ),
        RaceVerdict::Open => {
            format!(
                "The race is open after {} of {}. Still in: {still_in}.",
                standings.rounds,
                counted(race.planned_rounds, "round")
            )
        }
    }];
    for name in race.names.iter().filter(|name| race.skips_of(name) > 0) {
        let skipped = counted(race.skips_of(name), "round");
        sentences.push(format!("{name} had no score in {skipped}, which count neither for it nor against it."));
    }
    let is_settled = standings.verdict != RaceVerdict::Open;
    let remarks = [
        (is_settled && race.cases_played >= FEW_CASES, "That holds for this panel's tasks."),
        (is_settled && race.cases_played < FEW_CASES, "That holds for these few tasks alone."),
        (scoring != Scoring::default(), "The race was decided by the default scoring, and not by this report's."),
        (is_simulated, "Simulated results say nothing about real models."),
    ];
    sentences.extend(remarks.into_iter().filter(|(applies, _)| *applies).map(|(_, remark)| remark.to_owned()));
    sentences.join(" ")
}
