//! What holds of the statistics on any input.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const DRAWS: usize = 60;
const REPEATS: usize = 3;

/// The successes of each task, in each repeat.
fn outcomes() -> impl Strategy<Value = Vec<Vec<usize>>> {
    vec(vec(0..=1_usize, REPEATS), 1..12)
}

fn estimate(method: &str, outcomes: &[Vec<usize>]) -> Estimate {
    let tasks = outcomes.iter().map(|successes| TaskScores { cases: 1, successes: successes.clone() });
    Sample::new(method, vec![Stratum::new("all", tasks.collect())]).estimate(DRAWS).unwrap()
}

fn is_near(one: f64, other: f64) -> bool {
    (one - other).abs() < 1e-9
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_p_value_ignores_order_side_scale_and_ties(differences in vec(-4..=4_i64, 0..30), scale in 1..4_i64) {
        let p = sign_flip(&differences);
        prop_assert!(p > 0.0 && p <= 1.0);
        let mirrored: Vec<_> = differences.iter().rev().map(|difference| -scale * difference).chain([0, 0]).collect();
        prop_assert!(is_near(sign_flip(&mirrored), p));
    }

    #[test]
    fn the_tasks_needed_ignore_side_and_scale(differences in vec(-4..=4_i64, 0..30), scale in 1..4_i64) {
        let mirrored: Vec<_> = differences.iter().map(|difference| -scale * difference).collect();
        prop_assert_eq!(tasks_needed(&mirrored), tasks_needed(&differences));
    }

    #[test]
    fn holm_keeps_the_order_and_lies_between_no_correction_and_bonferronis(raw in vec(0.0..=1.0_f64, 0..12)) {
        let adjusted = holm(&raw);
        for (p, corrected) in raw.iter().zip(&adjusted) {
            prop_assert!(p <= corrected && *corrected <= (p * raw.len() as f64).min(1.0));
            prop_assert!(raw.iter().zip(&adjusted).all(|(other, its)| other < p || its >= corrected));
        }
    }

    #[test]
    fn wilson_holds_the_rate_mirrors_and_narrows(successes in 0..300_usize, failures in 1..300_usize) {
        let trials = successes + failures;
        let [low, high] = wilson(successes, trials).unwrap();
        prop_assert!((low - 1e-9..high).contains(&percent(successes, trials).unwrap()));
        let [mirrored_low, mirrored_high] = wilson(failures, trials).unwrap();
        prop_assert!(is_near(mirrored_low, 100.0 - high) && is_near(mirrored_high, 100.0 - low));
        let [closer_low, closer_high] = wilson(2 * successes, 2 * trials).unwrap();
        prop_assert!(closer_high - closer_low < high - low);
    }

    #[test]
    fn rho_and_reversals_depend_only_on_order(scores in vec(prop::array::uniform2(1..9_u8), 0..9)) {
        let scores: Vec<_> = scores.iter().map(|pair| pair.map(f64::from)).collect();
        let map = |change: fn([f64; 2]) -> [f64; 2]| scores.iter().copied().map(change).collect::<Vec<_>>();
        let rho = spearman(&scores);
        prop_assert!(rho.is_none_or(|rho| rho.abs() <= 1.0));
        prop_assert_eq!(spearman(&map(|[x, y]| [y, x.exp()])), rho);
        prop_assert_eq!(spearman(&map(|[x, y]| [x, -y])), rho.map(|rho| -rho));
        prop_assert_eq!(reversals(&map(|[x, y]| [y, x.exp()])).len(), reversals(&scores).len());
        prop_assert!(reversals(&map(|[x, _]| [x, x])).is_empty());
    }

    #[test]
    fn counting_failures_mirrors_a_rate_and_its_interval(outcomes in outcomes()) {
        let failures: Vec<Vec<_>> = outcomes.iter().map(|task| task.iter().map(|won| 1 - won).collect()).collect();
        let solved = estimate("a", &outcomes);
        let failed = estimate("a", &failures);
        let successes: usize = outcomes.iter().flatten().sum();
        prop_assert!(is_near(solved.rate * (outcomes.len() * REPEATS) as f64, 100.0 * successes as f64));
        let [low, high] = solved.interval().unwrap();
        let [failed_low, failed_high] = failed.interval().unwrap();
        prop_assert!(0.0 <= low && low <= high && high <= 100.0);
        prop_assert!(is_near(failed_low, 100.0 - high) && is_near(failed_high, 100.0 - low));
    }

    #[test]
    fn a_difference_is_the_same_from_either_side(one in outcomes(), other in outcomes()) {
        let tasks = one.len().min(other.len());
        let a = estimate("a", &one[..tasks]);
        let b = estimate("b", &other[..tasks]);
        let [low, high] = a.difference_interval(&b).unwrap();
        prop_assert_eq!(b.difference_interval(&a), Some([-high, -low]));
        prop_assert_eq!(a.difference_interval(&estimate("a", &one[..tasks])), Some([0.0, 0.0]));
    }
}
