//! Tests on the differences between two methods, task by task, in runs solved.

pub const LEVEL: f64 = 0.05;
/// With fewer, not even a win in every family would be significant among four methods.
pub const FEWEST_FAMILIES: usize = 8;

/// The exact two-sided p: the chance of a sum this far from zero if each sign were a coin's toss.
pub fn sign_flip(differences: &[i64]) -> f64 {
    // `chances[s]` is the chance that the sizes which get a plus sign sum to `s`.
    let mut chances = vec![1.0];
    for size in differences.iter().map(|difference| difference.unsigned_abs() as usize).filter(|&size| size > 0) {
        let mut next = vec![0.0; chances.len() + size];
        for (sum, chance) in chances.iter().enumerate() {
            next[sum] += chance / 2.0;
            next[sum + size] += chance / 2.0;
        }
        chances = next;
    }
    let total = chances.len() - 1;
    let observed = differences.iter().sum::<i64>().unsigned_abs() as usize;
    let as_far = chances.iter().enumerate().filter(|(sum, _)| (2 * sum).abs_diff(total) >= observed);
    as_far.map(|(_, chance)| chance).sum::<f64>().min(1.0)
}

/// Holm's step-down correction, in the order given.
pub fn holm(p_values: &[f64]) -> Vec<f64> {
    let mut order: Vec<_> = (0..p_values.len()).collect();
    order.sort_by(|&a, &b| p_values[a].total_cmp(&p_values[b]));
    let mut adjusted = vec![1.0; p_values.len()];
    let mut floor = 0.0_f64;
    for (place, index) in order.into_iter().enumerate() {
        floor = floor.max(p_values[index] * (p_values.len() - place) as f64);
        adjusted[index] = floor.min(1.0);
    }
    adjusted
}

/// With fewer tasks, not even a win on every one is significant among this many pairs.
pub fn fewest_tasks(pairs: usize) -> usize {
    (2.0 * pairs as f64 / LEVEL).log2().ceil() as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_convolution_agrees_with_trying_every_sign() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let differences: Vec<i64> = (0..rng.usize(..10)).map(|_| rng.i64(-3..=3)).collect();
            let sum = |signs: usize| -> i64 {
                differences.iter().enumerate().map(|(bit, value)| value * (1 - 2 * (signs >> bit & 1) as i64)).sum()
            };
            let patterns = 1 << differences.len();
            let as_far = (0..patterns).filter(|&signs| sum(signs).abs() >= sum(0).abs()).count();
            assert_eq!(sign_flip(&differences), as_far as f64 / patterns as f64, "{differences:?}");
        }
    }

    #[test]
    fn holm_steps_down_and_never_falls() {
        assert_eq!(holm(&[0.25, 0.0625, 0.75, 0.1875]), [0.5625, 0.25, 0.75, 0.5625]);
        assert_eq!(holm(&[0.75, 0.75]), [1.0, 1.0]);
    }

    #[test]
    fn the_fewest_tasks_are_just_enough() {
        for pairs in [1, 3, 6, 21] {
            let best_p = |tasks| sign_flip(&vec![1; tasks]) * pairs as f64;
            assert!(best_p(fewest_tasks(pairs)) <= LEVEL && best_p(fewest_tasks(pairs) - 1) > LEVEL);
        }
    }
}
