//! What holds of the statistics on any input.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::paired::sign_flip;
use super::*;

const DRAWS: usize = 60;
const REPEATS: usize = 3;

/// The scored runs of each task. The first task has some.
fn outcomes() -> impl Strategy<Value = Vec<Vec<bool>>> {
    let others = vec(vec(any::<bool>(), 0..=REPEATS), 0..30);
    (vec(any::<bool>(), 1..=REPEATS), others).prop_map(|(first, others)| [vec![first], others].concat())
}

fn is_near(one: f64, other: f64) -> bool {
    (one - other).abs() < 1e-7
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
        let failures: Vec<Vec<_>> = outcomes.iter().map(|task| task.iter().map(|won| !won).collect()).collect();
        let solved = Sample::of_tasks("a", &outcomes);
        let [low, high] = rate_interval(&solved, DRAWS).unwrap();
        let [failed_low, failed_high] = rate_interval(&Sample::of_tasks("a", &failures), DRAWS).unwrap();
        prop_assert!(0.0 <= low && low < high && high <= 100.0);
        prop_assert!((low - 1e-6..high + 1e-6).contains(&solved.rate().unwrap()));
        prop_assert!(is_near(failed_low, 100.0 - high) && is_near(failed_high, 100.0 - low));
    }

    #[test]
    fn a_difference_agrees_with_its_test_from_either_side(one in outcomes(), other in outcomes(), edge in 0..30_usize) {
        let mut one = one;
        one.iter_mut().take(edge).for_each(|runs| runs.fill(true));
        let a = Sample::of_tasks("a", &one);
        let b = Sample::of_tasks("b", &other);
        let found = PairedDifference::of(&a, &b, 3, 400).unwrap();
        let p_adjusted = 3.0 * found.p_value;
        for ([low, high], p) in [(found.interval(), found.p_value), (found.adjusted_interval(p_adjusted), p_adjusted)] {
            prop_assert_eq!(low > 0.0 || high < 0.0, p <= LEVEL);
            prop_assert!(low < high && (low - 1e-6..high + 1e-6).contains(&found.points()));
        }
        let mirrored = PairedDifference::of(&b, &a, 3, 400).unwrap();
        prop_assert!(is_near(mirrored.p_value, found.p_value) && is_near(mirrored.interval()[0], -found.interval()[1]));
    }
}
