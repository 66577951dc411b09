//! Every pair of methods on a board, compared task by task.

use std::collections::BTreeMap;
use std::sync::Arc;

use rayon::prelude::*;
use serde::Serialize;

use super::sampling::SamplingDesign;
use crate::report::method::MethodInfo;
use crate::stats::{self, Estimate, Interval, round};

#[derive(Serialize)]
pub struct Comparison {
    pub a: String,
    pub b: String,
    /// `a` less `b`, in points.
    pub difference: f64,
    pub ci95: Option<Interval>,
    pub p_value: f64,
    pub p_adjusted: f64,
    pub significant: bool,
    pub tasks_needed: Option<u64>,
    /// Of each method. The test is exact only if both have as many.
    pub repeats: usize,
    /// In a race, those that both methods played.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rounds: Option<usize>,
}

/// A method that has at least one whole repeat.
pub struct ScoredMethod<'a> {
    pub method: &'a MethodInfo,
    /// Seeds its own draws in the bootstrap.
    seed: String,
    repeats: &'a BTreeMap<u32, Vec<bool>>,
    pub estimate: Arc<Estimate>,
}

impl<'a> ScoredMethod<'a> {
    pub fn new(
        method: &'a MethodInfo,
        seed: String,
        repeats: &'a BTreeMap<u32, Vec<bool>>,
        design: &SamplingDesign,
    ) -> Option<Self> {
        let all: Vec<_> = repeats.values().map(Vec::as_slice).collect();
        let estimate = design.sample(&seed, &all).estimate(stats::DRAWS)?.into();
        Some(Self { method, seed, repeats, estimate })
    }

    /// On no more repeats than the other has, and first on those that both have: they met the same seeds.
    fn matched_to(&self, other: &Self, design: &SamplingDesign) -> Option<(Vec<usize>, Arc<Estimate>)> {
        let mut repeats: Vec<_> = self.repeats.iter().collect();
        repeats.sort_by_key(|(id, _)| !other.repeats.contains_key(id));
        let kept: Vec<_> = repeats.iter().take(other.repeats.len()).map(|(_, solved)| solved.as_slice()).collect();
        let sample = design.sample(&self.seed, &kept);
        let is_whole = kept.len() == self.repeats.len();
        let estimate = if is_whole { self.estimate.clone() } else { sample.estimate(stats::DRAWS)?.into() };
        Some((sample.totals(), estimate))
    }

    fn less(&self, other: &Self, design: &SamplingDesign) -> Option<Comparison> {
        let ((own_totals, own), (other_totals, others)) =
            (self.matched_to(other, design)?, other.matched_to(self, design)?);
        let differences: Vec<_> = own_totals.into_iter().zip(other_totals).map(|(a, b)| a as i64 - b as i64).collect();
        Some(Comparison {
            a: self.method.name.clone(),
            b: other.method.name.clone(),
            difference: round(own.rate - others.rate, 2),
            ci95: rounded(own.difference_interval(&others), 2),
            p_value: stats::sign_flip(&differences),
            p_adjusted: 1.0,
            significant: false,
            tasks_needed: stats::tasks_needed(&differences),
            repeats: self.repeats.len().min(other.repeats.len()),
            rounds: None,
        })
    }
}

impl Comparison {
    /// The method that is ahead, then the other.
    pub fn in_order(&self) -> [&str; 2] {
        if self.difference < 0.0 { [&self.b, &self.a] } else { [&self.a, &self.b] }
    }
}

pub fn rounded(interval: Option<Interval>, places: i32) -> Option<Interval> {
    interval.map(|ends| ends.map(|end| round(end, places)))
}

/// Each method less each one before it, so that reference policies are what is subtracted.
pub fn all_pairs(scored_methods: &[&ScoredMethod<'_>], design: &SamplingDesign) -> Vec<Comparison> {
    let pairs: Vec<_> =
        (0..scored_methods.len()).flat_map(|b| (b + 1..scored_methods.len()).map(move |a| (a, b))).collect();
    let mut comparisons: Vec<_> =
        pairs.par_iter().filter_map(|&(a, b)| scored_methods[a].less(scored_methods[b], design)).collect();
    let adjusted = stats::holm(&comparisons.iter().map(|pair| pair.p_value).collect::<Vec<_>>());
    for (pair, p_adjusted) in comparisons.iter_mut().zip(adjusted) {
        (pair.p_adjusted, pair.significant) = (p_adjusted, p_adjusted <= stats::LEVEL);
    }
    comparisons
}

/// One more than the ranked methods that are significantly better. Reference policies have no rank.
pub fn rank(method: &MethodInfo, scored_methods: &[&ScoredMethod<'_>], comparisons: &[Comparison]) -> Option<usize> {
    let is_ranked = |name: &str| scored_methods.iter().any(|other| other.method.name == name && other.method.is_ranked);
    let wins = comparisons.iter().filter(|pair| pair.significant).map(Comparison::in_order);
    is_ranked(&method.name)
        .then(|| 1 + wins.filter(|[winner, loser]| *loser == method.name && is_ranked(winner)).count())
}
