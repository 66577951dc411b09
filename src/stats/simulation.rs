//! Seeded panels with a known truth, of the paper's size: do the test and the intervals keep their word?

use fastrand::Rng;

use super::*;

const STRATA: [usize; 2] = [16, 11];
const REPEATS: usize = 3;

/// Each task has its own chance of success, spread evenly over 0 to 0.7, to which a method adds its `edge`.
fn panel<const N: usize>(rng: &mut Rng, edges: [f64; N]) -> [Sample; N] {
    let chances = STRATA.map(|tasks| (0..tasks).map(|_| 0.7 * rng.f64()).collect::<Vec<_>>());
    let names = STRATA.map(|_| rng.u64(..).to_string());
    edges.map(|edge| {
        let method = rng.u64(..).to_string();
        let mut task = |chance: &f64| {
            let successes = (0..REPEATS).map(|_| usize::from(rng.f64() < chance + edge)).collect();
            TaskScores { cases: 1, successes }
        };
        let stratum =
            |(name, chances): (&String, &Vec<f64>)| Stratum::new(name, chances.iter().map(&mut task).collect());
        Sample::new(&method, names.iter().zip(&chances).map(stratum).collect())
    })
}

fn p_value(a: &Sample, b: &Sample) -> f64 {
    sign_flip(&a.totals().into_iter().zip(b.totals()).map(|(a, b)| a as i64 - b as i64).collect::<Vec<_>>())
}

/// The percentage of `trials` panels in which each event happens.
fn how_often<const N: usize>(trials: usize, mut events: impl FnMut(&mut Rng) -> [bool; N]) -> [f64; N] {
    let mut rng = Rng::with_seed(SEED);
    let seen: Vec<_> = (0..trials).map(|_| events(&mut rng)).collect();
    std::array::from_fn(|event| percent(seen.iter().filter(|trial| trial[event]).count(), trials).unwrap())
}

#[test]
fn the_paired_test_holds_its_level_and_finds_a_real_difference() {
    let [false_alarms, family_alarms, finds] = how_often(2_000, |rng| {
        let [a, b, c, better] = panel(rng, [0.0, 0.0, 0.0, 0.3]);
        let family = [p_value(&a, &b), p_value(&a, &c), p_value(&b, &c)];
        [family[0] <= LEVEL, holm(&family).iter().any(|&p| p <= LEVEL), p_value(&better, &a) <= LEVEL]
    });
    println!("false alarms {false_alarms}%, in a family of three {family_alarms}%, finds {finds}%");
    assert!((1.0..=5.0).contains(&false_alarms) && (1.0..=5.0).contains(&family_alarms) && finds > 90.0);
}

#[test]
fn the_intervals_cover_the_truth_and_little_else() {
    let holds = |interval: Option<Interval>, truth| interval.is_some_and(|[low, high]| (low..=high).contains(&truth));
    let [rate, difference, far_rate, far_difference] = how_often(300, |rng| {
        let [a, b] = panel(rng, [0.1, 0.0]).map(|sample| sample.estimate(400).unwrap());
        let (rate, difference) = (b.interval(), a.difference_interval(&b));
        [holds(rate, 35.0), holds(difference, 10.0), holds(rate, 65.0), holds(difference, -30.0)]
    });
    println!("coverage of a rate {rate}%, of a difference {difference}%");
    assert!(rate >= 95.0 && difference >= 95.0 && far_rate < 5.0 && far_difference < 5.0);
}
