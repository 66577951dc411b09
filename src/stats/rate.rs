//! The 95% interval of a rate: the authors' bootstrap where that keeps its coverage, and Wilson's elsewhere.

use super::bootstrap::Estimate;
use super::proportion::{Z_95, wilson_of_share};
use super::sample::{Cluster, Sample, Stratum};
use super::{Interval, round};

const FEWEST_TASKS_TO_RESAMPLE: usize = 20;
const FEWEST_OF_EACH_OUTCOME: usize = 5;
const RARE: f64 = 0.25;
/// The one-sided 95% lower bound on a Poisson mean, after 0 to 4 events.
const POISSON_BOUNDS: [f64; 5] = [0.0, 0.0513, 0.3554, 0.8177, 1.3663];

/// `None` if the sample holds no run.
pub fn rate_interval(sample: &Sample, draws: usize) -> Option<Interval> {
    let share = sample.rate()? / 100.0;
    if can_be_resampled(sample) {
        return Estimate::of(sample, draws)?.interval();
    }
    let tasks = effective_tasks(sample, share);
    let [low, high] = wilson_of_share(share, tasks);
    // Wilson's bound is too near the rate after a few rare events (Brown, Cai and DasGupta, 2001).
    let bound = |share: f64| {
        let events = poisson_bound(round(share * tasks, 6)).filter(|_| round(share, 6) <= RARE);
        events.map_or(100.0, |events| 100.0 * events / tasks)
    };
    Some([low.min(bound(share)), high.max(100.0 - bound(1.0 - share))])
}

/// The bootstrap is too narrow with few tasks, with families, and where nearly all of a stratum's runs end alike.
fn can_be_resampled(sample: &Sample) -> bool {
    let rarer_outcome = |stratum: &Stratum| {
        let with =
            |passed: bool| stratum.clusters.iter().filter(|it| it.cases().any(|runs| runs.contains(&passed))).count();
        with(true).min(with(false))
    };
    sample.clusters().all(|cluster| cluster.0.len() == 1)
        && sample.clusters().map(scored_tasks).sum::<usize>() >= FEWEST_TASKS_TO_RESAMPLE
        && sample.strata.iter().map(rarer_outcome).sum::<usize>() >= FEWEST_OF_EACH_OUTCOME
}

fn scored_tasks(cluster: &Cluster) -> usize {
    cluster.0.iter().filter(|task| task.0.iter().any(|runs| !runs.is_empty())).count()
}

/// How many independent tasks would tell as much (Korn and Graubard, 1998). It is never more than the tasks, nor
/// fewer than the clusters are worth at their sizes.
fn effective_tasks(sample: &Sample, share: f64) -> f64 {
    let sizes: Vec<_> =
        sample.clusters().map(|cluster| cluster.scores().count() as f64).filter(|&size| size > 0.0).collect();
    let cases: f64 = sizes.iter().sum();
    let least = cases.powi(2) / sizes.iter().map(|size| size.powi(2)).sum::<f64>();
    let residual = |cluster: &Cluster| cluster.scores().map(|score| score - share).sum::<f64>();
    let squares: f64 = sample.clusters().map(|cluster| residual(cluster).powi(2)).sum();
    let degrees = least - 1.0;
    if degrees < 1.0 || squares < 1e-12 {
        return least;
    }
    let variance = squares / cases.powi(2) * least / degrees;
    let observed = share * (1.0 - share) / variance * (Z_95 / student_95(degrees)).powi(2);
    observed.min(sample.clusters().map(scored_tasks).sum::<usize>() as f64).max(least)
}

/// The two-sided 95% point of Student's t, by the Cornish-Fisher expansion.
fn student_95(degrees: f64) -> f64 {
    let z = Z_95;
    z + (z.powi(3) + z) / (4.0 * degrees) + (5.0 * z.powi(5) + 16.0 * z.powi(3) + 3.0 * z) / (96.0 * degrees.powi(2))
}

/// Interpolated, since a task's score may be a fraction. `None` from four events up.
fn poisson_bound(events: f64) -> Option<f64> {
    let [below, above] = POISSON_BOUNDS.get(events as usize..)?.first_chunk()?;
    Some(below + events.fract() * (above - below))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interval_keeps_its_width_when_all_runs_agree() {
        let of = |passed, repeats| {
            let sample = Sample::of_tasks("a", &vec![vec![passed; repeats]; 4]);
            rate_interval(&sample, 100).map(|ends| ends.map(|end| round(end, 2)))
        };
        assert_eq!([of(true, 1), of(true, 3), of(false, 3)], [[51.01, 100.0], [51.01, 100.0], [0.0, 48.99]].map(Some));
        assert_eq!(of(true, 0), None);
    }

    #[test]
    fn students_t_matches_the_tables() {
        assert_eq!([7.0, 30.0].map(|degrees| round(student_95(degrees), 2)), [2.36, 2.04]);
    }
}
