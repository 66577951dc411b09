//! One method's scored runs, laid out as they were sampled: strata of clusters of tasks.

use fastrand::Rng;

use super::mean;

pub const SEED: u64 = 20_260_822;

/// What one method did in one setting. Samples that are compared have the same shape.
pub struct Sample {
    pub(super) seed: u64,
    pub(super) strata: Vec<Stratum>,
}

pub struct Stratum {
    pub(super) seed: u64,
    pub(super) clusters: Vec<Cluster>,
}

/// The unit that is independent of the others: one task, or a family of tasks.
#[derive(Clone, Debug)]
pub struct Cluster(pub Vec<TaskScores>);

/// For each case that was cut from a task, whether each of its scored runs passed. A case may have none.
#[derive(Clone, Debug)]
pub struct TaskScores(pub Vec<Vec<bool>>);

impl Stratum {
    pub fn new(name: &str, clusters: Vec<Cluster>) -> Self {
        Self { seed: seed_of(name), clusters }
    }
}

impl Cluster {
    pub(super) fn cases(&self) -> impl Iterator<Item = &[bool]> {
        self.0.iter().flat_map(|task| &task.0).map(Vec::as_slice)
    }

    /// From 0 to 1, of each case that has one.
    pub(super) fn scores(&self) -> impl Iterator<Item = f64> {
        self.cases().filter_map(case_score)
    }
}

impl Sample {
    pub fn new(method: &str, strata: Vec<Stratum>) -> Self {
        Self { seed: seed_of(method), strata }
    }

    pub(super) fn clusters(&self) -> impl Iterator<Item = &Cluster> {
        self.strata.iter().flat_map(|stratum| &stratum.clusters)
    }

    /// The mean score of the cases that have one.
    pub fn rate(&self) -> Option<f64> {
        mean(self.clusters().flat_map(Cluster::scores)).map(|share| 100.0 * share)
    }
}

pub(super) fn successes(runs: &[bool]) -> usize {
    runs.iter().filter(|&&passed| passed).count()
}

pub(super) fn case_score(runs: &[bool]) -> Option<f64> {
    (!runs.is_empty()).then(|| successes(runs) as f64 / runs.len() as f64)
}

fn seed_of(name: &str) -> u64 {
    let mut bytes = [0; 8];
    blake3::Hasher::new().update(name.as_bytes()).finalize_xof().fill(&mut bytes);
    mix(SEED, u64::from_le_bytes(bytes))
}

pub(super) fn mix(seed: u64, salt: u64) -> u64 {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    Rng::with_seed(seed ^ salt.wrapping_mul(GOLDEN_RATIO)).u64(..)
}

#[cfg(test)]
impl Sample {
    /// One stratum, in which each task is a cluster of one case.
    pub(super) fn of_tasks(method: &str, tasks: &[Vec<bool>]) -> Self {
        let clusters = tasks.iter().map(|runs| Cluster(vec![TaskScores(vec![runs.clone()])]));
        Self::new(method, vec![Stratum::new("all", clusters.collect())])
    }
}
