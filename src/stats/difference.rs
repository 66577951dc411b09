//! One method's rate less another's, on the cases that both have, with a test and the intervals that invert it.

use fastrand::Rng;

use super::paired::{LEVEL, fewest_tasks, sign_flip};
use super::proportion::{Z_95, wilson_of_share};
use super::sample::{SEED, Sample, case_score, successes};
use super::{Interval, mean};

/// The square of the normal distances for a test at 5% and for 80% power.
const POWER_FACTOR: f64 = 7.85;
/// The end of an interval that excludes zero, and no more than zero.
const JUST_ABOVE_ZERO: f64 = 0.01;
/// Scores are exact up to this common denominator. Rounding them keeps the test valid, and its tables small.
const MOST_PARTS: usize = 60;

pub struct PairedDifference {
    /// Of each method, on the shared cases.
    pub rates: [f64; 2],
    pub cases: usize,
    pub tasks: usize,
    pub clusters: usize,
    /// The fewest runs that either has of a shared case.
    pub repeats: usize,
    pub p_value: f64,
    /// For this pair alone, and at Bonferroni's level for all pairs.
    intervals: [Interval; 2],
    /// Of the difference in points. `None` if the clusters do not vary.
    variance: Option<f64>,
}

/// Both methods' runs of one case.
type SharedCase<'a> = [&'a [bool]; 2];

/// The sum of a cluster's differences, each from -1 to 1, and how many there are.
#[derive(Clone, Copy)]
struct ClusterSum {
    difference: f64,
    cases: f64,
}

impl PairedDifference {
    /// `pairs` is the number of comparisons that are corrected together. `None` if the two share no case.
    pub fn of(a: &Sample, b: &Sample, pairs: usize, draws: usize) -> Option<Self> {
        let mut clusters = Vec::new();
        let mut task_differences = Vec::new();
        for (own, other) in a.clusters().zip(b.clusters()) {
            let mut shared = Vec::new();
            for (own, other) in own.0.iter().zip(&other.0) {
                let cases = own.0.iter().zip(&other.0).map(|(own, other)| [own.as_slice(), other.as_slice()]);
                let cases: Vec<_> = cases.filter(|case| case.iter().all(|runs| !runs.is_empty())).collect();
                task_differences.extend(mean(cases.iter().map(difference)));
                shared.extend(cases);
            }
            clusters.extend((!shared.is_empty()).then_some(shared));
        }
        let cases = || clusters.iter().flatten();
        let rate = |side: usize| mean(cases().filter_map(|case| case_score(case[side]))).map(|share| 100.0 * share);
        let rates = [rate(0)?, rate(1)?];
        let points = rates[0] - rates[1];
        let levels = [LEVEL, LEVEL / pairs.max(1) as f64];
        let (mut p_value, mut intervals) = test(&clusters, levels, draws);
        // Signs are a coin's toss only between equal numbers of runs, so the test must pass on those as well.
        if cases().any(|[own, other]| own.len() != other.len()) {
            let evened: Vec<Vec<_>> =
                clusters.iter().map(|cases| cases.iter().map(with_equal_runs).collect()).collect();
            let (even_p, even_intervals) = test(&evened, levels, draws);
            let is_same_way = evened.iter().flatten().map(difference).sum::<f64>() * points > 0.0;
            p_value = if is_same_way { p_value.max(even_p) } else { 1.0 };
            intervals = [0, 1].map(|level| hull(intervals[level], even_intervals[level]));
        }
        let narrowest = narrowest_interval(&task_differences, points / 100.0);
        Some(Self {
            rates,
            cases: cases().count(),
            tasks: task_differences.len(),
            clusters: clusters.len(),
            repeats: cases().flatten().map(|runs| runs.len()).min()?,
            p_value,
            intervals: intervals.map(|interval| hull(interval, narrowest)),
            variance: variance(&cluster_sums(&clusters), points / 100.0),
        })
    }

    pub fn points(&self) -> f64 {
        self.rates[0] - self.rates[1]
    }

    /// The differences that the test does not reject. It excludes zero just when `p_value` is at most 5%.
    pub fn interval(&self) -> Interval {
        self.agreeing(self.intervals[0], self.p_value)
    }

    /// Holds for all pairs at once. It excludes zero just when the corrected p is at most 5%.
    pub fn adjusted_interval(&self, p_adjusted: f64) -> Interval {
        self.agreeing(self.intervals[1], p_adjusted)
    }

    /// The test is exact at zero and approximate elsewhere, so the exact one decides whether zero is inside.
    fn agreeing(&self, [low, high]: Interval, p: f64) -> Interval {
        match p <= LEVEL {
            false => [low.min(0.0), high.max(0.0)],
            true if self.points() > 0.0 => [low.max(JUST_ABOVE_ZERO), high],
            true => [low, high.min(-JUST_ABOVE_ZERO)],
        }
    }

    /// The tasks, in clusters like these, that would find a gap of `margin` points with 80% power.
    pub fn tasks_needed(&self, margin: f64) -> Option<u64> {
        let times = POWER_FACTOR * self.variance? / margin.powi(2);
        let to_be_significant = (fewest_tasks(1) * self.tasks) as f64 / self.clusters as f64;
        // With fewer, the interval would hold such a gap even if the two agreed on every task.
        let to_rule_it_out = Z_95.powi(2) * (100.0 / margin - 1.0);
        Some((times * self.tasks as f64).max(to_be_significant).max(to_rule_it_out).ceil() as u64)
    }
}

fn difference(case: &SharedCase<'_>) -> f64 {
    let [own, other] = case.map(|runs| case_score(runs).unwrap_or_default());
    own - other
}

fn with_equal_runs<'a>(case: &SharedCase<'a>) -> SharedCase<'a> {
    case.map(|runs| &runs[..case[0].len().min(case[1].len())])
}

fn hull(one: Interval, other: Interval) -> Interval {
    [one[0].min(other[0]), one[1].max(other[1])]
}

fn cluster_sums(clusters: &[Vec<SharedCase<'_>>]) -> Vec<ClusterSum> {
    let sum = |cases: &Vec<_>| ClusterSum { difference: cases.iter().map(difference).sum(), cases: cases.len() as f64 };
    clusters.iter().map(sum).collect()
}

/// The p of no difference, and the interval at each level.
fn test(clusters: &[Vec<SharedCase<'_>>], levels: [f64; 2], draws: usize) -> (f64, [Interval; 2]) {
    let mut means = subset_means(&cluster_sums(clusters), draws);
    let intervals = levels.map(|level| {
        // The subset with no cluster, which is the data as they are, counts in each tail.
        let Some(tail) = ((level / 2.0 * (means.len() + 1) as f64) as usize).checked_sub(1) else {
            return [-100.0, 100.0];
        };
        [tail, means.len() - 1 - tail].map(|place| 100.0 * *means.select_nth_unstable_by(place, f64::total_cmp).1)
    });
    (sign_flip(&whole_differences(clusters)), intervals)
}

/// Each cluster's difference, in the largest fraction of a case that makes every score whole.
fn whole_differences(clusters: &[Vec<SharedCase<'_>>]) -> Vec<i64> {
    let counts: std::collections::BTreeSet<_> = clusters.iter().flatten().flatten().map(|runs| runs.len()).collect();
    let most = counts.last().map_or(MOST_PARTS, |&count| count.max(MOST_PARTS));
    let parts = (1..most).find(|parts| counts.iter().all(|count| parts % count == 0)).unwrap_or(most);
    let score = |runs: &[bool]| ((successes(runs) * parts) as f64 / runs.len() as f64).round() as i64;
    clusters.iter().map(|cases| cases.iter().map(|[own, other]| score(own) - score(other)).sum()).collect()
}

/// Flipping a subset's signs around a supposed difference raises the sum just when the subset's mean is below that
/// difference. So the quantiles of these means are where the test begins to reject (Hartigan, 1969).
fn subset_means(clusters: &[ClusterSum], draws: usize) -> Vec<f64> {
    let is_exhaustive = clusters.len() <= draws.ilog2() as usize;
    let mut rng = Rng::with_seed(SEED);
    let mean_of_subset = |number: u64| {
        let mut sum = ClusterSum { difference: 0.0, cases: 0.0 };
        for chunk in clusters.chunks(u64::BITS as usize) {
            let mut members = if is_exhaustive { number } else { rng.u64(..) } & (u64::MAX >> (64 - chunk.len()));
            while members != 0 {
                let member = chunk[members.trailing_zeros() as usize];
                sum.difference += member.difference;
                sum.cases += member.cases;
                members &= members - 1;
            }
        }
        (sum.cases > 0.0).then(|| sum.difference / sum.cases)
    };
    let subsets = if is_exhaustive { 1 << clusters.len() } else { draws as u64 };
    (0..subsets).filter_map(mean_of_subset).collect()
}

/// Sign flips see only the differences that occurred, and give no width when all tasks agree. Wilson's bounds allow
/// for a kind of task that was not drawn, and for wins or losses that are commoner than they were seen to be.
fn narrowest_interval(task_differences: &[f64], overall: f64) -> Interval {
    let tasks = task_differences.len() as f64;
    let most_common = |count: f64| wilson_of_share(count / tasks, tasks)[1];
    let reach = |sign: f64| {
        let gains: Vec<_> =
            task_differences.iter().map(|difference| sign * difference).filter(|&gain| gain > 0.0).collect();
        let count = gains.len() as f64;
        let if_commoner = mean(gains).unwrap_or_default() * (most_common(count) - 100.0 * count / tasks);
        if_commoner.max(most_common(0.0) * (1.0 - sign * overall))
    };
    [-1.0, 1.0].map(|sign| (100.0 * overall + sign * reach(sign)).clamp(-100.0, 100.0))
}

fn variance(clusters: &[ClusterSum], overall: f64) -> Option<f64> {
    let count = clusters.len() as f64;
    let cases: f64 = clusters.iter().map(|sum| sum.cases).sum();
    let squares: f64 = clusters.iter().map(|sum| (sum.difference - overall * sum.cases).powi(2)).sum();
    (squares > 1e-12).then(|| (100.0 / cases).powi(2) * squares * count / (count - 1.0))
}

#[cfg(test)]
mod tests {
    use super::super::round;
    use super::*;

    /// A word for each task, with a 1 for each run that passed and a 0 for each that failed.
    fn compare(a: &str, b: &str) -> PairedDifference {
        let sample = |tasks: &str| {
            let runs = |word: &str| word.chars().filter(|mark| *mark != '-').map(|mark| mark == '1').collect();
            Sample::of_tasks("", &tasks.split_whitespace().map(runs).collect::<Vec<_>>())
        };
        PairedDifference::of(&sample(a), &sample(b), 1, 10_000).unwrap()
    }

    #[test]
    fn only_shared_tasks_are_compared_and_each_by_its_mean() {
        let found = compare("111 10 - 0", "0 100 1 -");
        assert_eq!((found.rates.map(|rate| round(rate, 2)), found.tasks, found.repeats), ([75.0, 16.67], 2, 1));
    }

    #[test]
    fn an_interval_keeps_its_width_when_all_tasks_agree() {
        let ends =
            |a: &str, b: &str, tasks| compare(&a.repeat(tasks), &b.repeat(tasks)).interval().map(|end| round(end, 2));
        assert_eq!(ends("1 ", "0 ", 5), [-100.0, 100.0]);
        // Both are also Tango's score intervals.
        assert_eq!(ends("1 ", "0 ", 12), [51.5, 100.0]);
        assert_eq!(ends("1 ", "1 ", 27), [-12.46, 12.46]);
    }

    #[test]
    fn the_inverted_interval_ends_where_the_exact_test_begins_to_reject() {
        let differences = [9, -4, 7, 3, 12, 0, 5, -2, 8, 6];
        let sums = differences.map(|difference| ClusterSum { difference: difference as f64, cases: 1.0 });
        let mut means = subset_means(&sums, 10_000);
        means.sort_by(f64::total_cmp);
        // 2.5% of the 1,024 subsets is 25, and one of them is empty.
        let low = (means[24] * 1000.0) as i64;
        let p_at = |shift: i64| sign_flip(&differences.map(|difference| 1000 * difference - shift));
        assert!(p_at(low - 2) <= LEVEL && p_at(low + 2) > LEVEL);
    }

    #[test]
    fn the_tasks_needed_follow_the_margin_and_not_the_observed_gap() {
        // The differences are 1, 0.5, 0 and -0.5, whose variance is 5/12.
        let found = compare("11 11 00 00", "00 10 00 10");
        assert_eq!([6.0, 12.0].map(|margin| found.tasks_needed(margin)), [Some(909), Some(228)]);
        let nearly_alike = compare(&("10 ".to_owned() + &"11 ".repeat(99)), &"11 ".repeat(100));
        assert_eq!(nearly_alike.tasks_needed(6.0), Some(61));
        assert_eq!(compare("1 1", "1 1").tasks_needed(6.0), None);
    }
}
