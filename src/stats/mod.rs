//! The arithmetic of results. Rates and differences are in percentage points. Nothing here does I/O.

mod bootstrap;
mod difference;
mod paired;
mod power;
#[cfg(test)]
mod properties;
mod proportion;
mod race;
mod rank;
mod rate;
mod sample;
#[cfg(test)]
mod simulation;

pub use bootstrap::{DRAWS, Estimate};
pub use difference::PairedDifference;
pub use paired::{FEWEST_FAMILIES, LEVEL, fewest_tasks, holm};
pub use power::Noise;
pub use proportion::{percent, wilson};
pub use race::{DECISIVE_EVIDENCE, HeadToHead, RaceVerdict, Standings, anytime_rate_interval, evidence_share};
pub use rank::{rank_range, reversals, spearman, spearman_interval};
pub use rate::rate_interval;
pub use sample::{Cluster, SEED, Sample, Stratum, TaskScores};

/// The two ends of a 95% interval.
pub type Interval = [f64; 2];

pub fn round(value: f64, places: i32) -> f64 {
    let scale = 10_f64.powi(places);
    // Adding zero turns a negative zero, which would print with its sign, into a plain one.
    (value * scale).round() / scale + 0.0
}

/// `None` of no values.
pub fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let (count, sum) = values.into_iter().fold((0_usize, 0.0), |(count, sum), value| (count + 1, sum + value));
    (count > 0).then(|| sum / count as f64)
}
