//! The authors' two-stage bootstrap: clusters within each stratum, then each case's runs.
//!
//! Every random choice follows from names and the draw's number. So two samples with a stratum of
//! one name draw the same clusters, and two of one method draw the same repeats, which is what pairs
//! methods and settings. No method's interval depends on which other methods are in the report.

use fastrand::Rng;
use rayon::prelude::*;

use super::sample::{Cluster, Sample, mix};
use super::{Interval, round};

pub const DRAWS: usize = 10_000;
/// Equal rates must tie in a ranking, in whatever order their terms were added.
const PLACES: i32 = 8;

/// A rate, and what it came to in each draw.
pub struct Estimate {
    pub rate: f64,
    pub(super) draws: Vec<f64>,
}

impl Estimate {
    /// `None` if the sample holds no run.
    pub fn of(sample: &Sample, draws: usize) -> Option<Self> {
        let rate = round(sample.rate()?, PLACES);
        let cases = |cluster: &Cluster| cluster.cases().filter(|runs| !runs.is_empty()).map(<[_]>::to_vec).collect();
        let strata: Vec<(u64, Vec<ScoredCases>)> =
            sample.strata.iter().map(|stratum| (stratum.seed, stratum.clusters.iter().map(cases).collect())).collect();
        let draws = (0..draws).into_par_iter().map(|number| draw(&strata, sample.seed, number as u64).unwrap_or(rate));
        Some(Self { rate, draws: draws.collect() })
    }

    pub(super) fn interval(self) -> Option<Interval> {
        percentile_interval(self.draws)
    }
}

/// The runs of each case of a cluster that has any.
type ScoredCases = Vec<Vec<bool>>;

/// `None` if it drew only clusters with no score.
fn draw(strata: &[(u64, Vec<ScoredCases>)], method_seed: u64, number: u64) -> Option<f64> {
    let mut total = 0.0;
    let mut cases = 0_u32;
    for (stratum_seed, clusters) in strata {
        let draw_seed = mix(*stratum_seed, number);
        let mut cluster_picker = Rng::with_seed(draw_seed);
        let mut run_picker = Rng::with_seed(mix(draw_seed, method_seed));
        for _ in clusters {
            for runs in &clusters[cluster_picker.usize(..clusters.len())] {
                let mut passed = 0_u32;
                for _ in runs {
                    passed += u32::from(runs[run_picker.usize(..runs.len())]);
                }
                total += f64::from(passed) / runs.len() as f64;
                cases += 1;
            }
        }
    }
    (cases > 0).then(|| round(100.0 * total / f64::from(cases), PLACES))
}

pub(super) fn percentile_interval(mut draws: Vec<f64>) -> Option<Interval> {
    let last = draws.len().checked_sub(1)?;
    let tail = (last as f64 * 0.025).round() as usize;
    Some([tail, last - tail].map(|place| *draws.select_nth_unstable_by(place, f64::total_cmp).1))
}

#[cfg(test)]
mod tests {
    use super::super::{Stratum, TaskScores};
    use super::*;

    #[test]
    fn tasks_are_drawn_within_their_stratum() {
        let stratum = |name, passed| Stratum::new(name, vec![Cluster(vec![TaskScores(vec![vec![passed]])]); 2]);
        let apart = Sample::new("a", vec![stratum("solved", true), stratum("unsolved", false)]);
        let together = Sample::of_tasks("a", &[true, true, false, false].map(|passed| vec![passed]));
        let interval = |sample| Estimate::of(sample, 2_000).unwrap().interval();
        assert_eq!([interval(&apart), interval(&together)], [Some([50.0, 50.0]), Some([0.0, 100.0])]);
    }

    #[test]
    fn methods_share_their_tasks_and_not_their_repeats() {
        let draws = |method, tasks: &[Vec<bool>]| Estimate::of(&Sample::of_tasks(method, tasks), 100).unwrap().draws;
        let steady = [vec![true, true], vec![false, false]];
        let varying = [vec![true, false]];
        assert_eq!(draws("a", &steady), draws("b", &steady));
        assert_ne!(draws("a", &varying), draws("b", &varying));
    }
}
