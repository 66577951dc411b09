//! Every pair of methods on a board, compared on the cases that both have.

use rayon::prelude::*;
use serde::Serialize;

use super::sampling::SamplingDesign;
use crate::report::method::MethodInfo;
use crate::stats::{self, Interval, PairedDifference, Sample, mean, round};

#[derive(Serialize)]
pub struct Comparison {
    pub a: String,
    pub b: String,
    /// The rates on the cases that both have a score for.
    pub score_a: f64,
    pub score_b: f64,
    pub cases: usize,
    /// The tasks, families or questions that the test had.
    pub units: usize,
    /// `a` less `b`, in points.
    pub difference: f64,
    /// If the unscored runs all went against `a`, and all for it. `None` if there are none.
    pub difference_bounds: Option<Interval>,
    /// It excludes zero just when `p_value` is at most 0.05.
    pub ci95: Option<Interval>,
    pub p_value: f64,
    /// It holds for all pairs at once, and excludes zero just when the pair is significant.
    pub ci95_adjusted: Option<Interval>,
    pub p_adjusted: f64,
    pub significant: bool,
    /// To find a gap of the board's margin.
    pub tasks_needed: Option<u64>,
    /// The fewest scored runs that either has of a shared case.
    pub repeats: usize,
    /// In a race, those that both methods played.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rounds: Option<usize>,
}

/// A method that has a score for at least one case.
pub struct ScoredMethod<'a> {
    pub method: &'a MethodInfo,
    pub sample: Sample,
    pub rate: f64,
    pub unscored_runs: usize,
    /// The rate if every unscored run had failed, and if every one had passed.
    pub bounds: Interval,
}

impl<'a> ScoredMethod<'a> {
    /// `scores` has the scored runs of each case, out of `repeats`. `seed` is for its own draws in the bootstrap.
    pub fn new(
        method: &'a MethodInfo,
        seed: &str,
        scores: &[Vec<bool>],
        repeats: usize,
        design: &SamplingDesign,
    ) -> Option<Self> {
        let sample = design.sample(seed, scores);
        let share = |passed: bool| {
            let count = |runs: &Vec<bool>| runs.iter().filter(|&&run| run == passed).count();
            mean(scores.iter().map(|runs| 100.0 * count(runs) as f64 / repeats as f64))
        };
        Some(Self {
            method,
            rate: sample.rate()?,
            sample,
            unscored_runs: scores.iter().map(|runs| repeats - runs.len()).sum(),
            bounds: [share(true)?, 100.0 - share(false)?],
        })
    }
}

impl Comparison {
    fn of([a, b]: [&ScoredMethod<'_>; 2], found: &PairedDifference, p_adjusted: f64, margin: f64) -> Self {
        let bounds = [a.bounds[0] - b.bounds[1], a.bounds[1] - b.bounds[0]];
        Self {
            a: a.method.name.clone(),
            b: b.method.name.clone(),
            score_a: round(found.rates[0], 2),
            score_b: round(found.rates[1], 2),
            cases: found.cases,
            units: found.clusters,
            difference: round(found.points(), 2),
            difference_bounds: rounded((a.unscored_runs + b.unscored_runs > 0).then_some(bounds), 2),
            ci95: rounded(Some(found.interval()), 2),
            p_value: found.p_value,
            ci95_adjusted: rounded(Some(found.adjusted_interval(p_adjusted)), 2),
            p_adjusted,
            significant: p_adjusted <= stats::LEVEL,
            tasks_needed: found.tasks_needed(margin),
            repeats: found.repeats,
            rounds: None,
        }
    }

    /// The method that is ahead, then the other.
    pub fn in_order(&self) -> [&str; 2] {
        if self.difference < 0.0 { [&self.b, &self.a] } else { [&self.a, &self.b] }
    }
}

pub fn rounded(interval: Option<Interval>, places: i32) -> Option<Interval> {
    interval.map(|ends| ends.map(|end| round(end, places)))
}

/// Each method less each one before it, so that reference policies are what is subtracted.
pub fn all_pairs(methods: &[&ScoredMethod<'_>], margin: f64) -> Vec<Comparison> {
    let later_ones = |b: usize| methods[b + 1..].iter().map(move |&a| [a, methods[b]]);
    let pairs: Vec<_> = (0..methods.len()).flat_map(later_ones).collect();
    let compared: Vec<_> = (pairs.par_iter())
        .filter_map(|&[a, b]| Some(([a, b], PairedDifference::of(&a.sample, &b.sample, pairs.len(), stats::DRAWS)?)))
        .collect();
    let adjusted = stats::holm(&compared.iter().map(|(_, found)| found.p_value).collect::<Vec<_>>());
    compared.iter().zip(adjusted).map(|((pair, found), p)| Comparison::of(*pair, found, p, margin)).collect()
}

/// The best and the worst rank that the significant differences allow. Reference policies have none.
pub fn rank_range(method: &MethodInfo, methods: &[&ScoredMethod<'_>], pairs: &[Comparison]) -> Option<[usize; 2]> {
    let ranked: Vec<_> = methods.iter().filter(|it| it.method.is_ranked).map(|it| it.method.name.as_str()).collect();
    let wins = pairs.iter().filter(|pair| pair.significant).map(Comparison::in_order);
    let wins: Vec<_> = wins.filter(|names| names.iter().all(|name| ranked.contains(name))).collect();
    let name = method.name.as_str();
    ranked.contains(&name).then(|| stats::rank_range(&name, ranked.len(), &wins))
}
