//! A share of independent trials, such as the questions of Type I.

use super::Interval;

pub(super) const Z_95: f64 = 1.959_963_984_540_054;

/// `None` of no trials.
pub fn percent(successes: usize, trials: usize) -> Option<f64> {
    (trials > 0).then(|| (100 * successes) as f64 / trials as f64)
}

/// Wilson's score interval, which keeps a width at 0% and 100%.
pub fn wilson(successes: usize, trials: usize) -> Option<Interval> {
    Some(wilson_of_share(percent(successes, trials)? / 100.0, trials as f64))
}

/// For an effective number of trials, which need not be whole.
pub(super) fn wilson_of_share(share: f64, trials: f64) -> Interval {
    let pull = Z_95 * Z_95 / trials;
    let reach = Z_95 * ((share * (1.0 - share) + pull / 4.0) / trials).sqrt();
    [-reach, reach].map(|side| (100.0 * (share + pull / 2.0 + side) / (1.0 + pull)).clamp(0.0, 100.0))
}

#[cfg(test)]
mod tests {
    use super::super::round;
    use super::wilson;

    #[test]
    fn wilson_matches_the_textbook() {
        let rounded = |successes, trials| wilson(successes, trials).map(|ends| ends.map(|end| round(end, 2)));
        assert_eq!(rounded(81, 263), Some([25.53, 36.62]));
        assert_eq!(rounded(0, 20), Some([0.0, 16.11]));
        assert_eq!(rounded(0, 0), None);
    }
}
