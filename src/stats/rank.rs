//! How far two sets of scores put the same methods in the same order.

use super::Interval;
use super::bootstrap::{Estimate, percentile_interval};

/// Spearman's rho, with ties sharing their mean rank. `None` if either side is all ties.
pub fn spearman(scores: &[[f64; 2]]) -> Option<f64> {
    // A mean rank's distance from the middle is half of the scores below less those above.
    let centred_rank = |of: &[f64; 2], side: usize| -> f64 {
        scores.iter().map(|other| f64::from(of[side].total_cmp(&other[side]) as i8)).sum()
    };
    let mut shared = 0.0;
    let mut spreads = [0.0; 2];
    for score in scores {
        let [x, y] = [0, 1].map(|side| centred_rank(score, side));
        shared += x * y;
        spreads = [spreads[0] + x * x, spreads[1] + y * y];
    }
    let spread: f64 = spreads.iter().product();
    (spread > 0.0).then(|| shared / spread.sqrt())
}

/// Over the draws in which rho is defined.
pub fn spearman_interval(methods: &[[&Estimate; 2]]) -> Option<Interval> {
    let draws = methods.iter().flatten().map(|estimate| estimate.draws.len()).min()?;
    let scores = |draw: usize| -> Vec<_> { methods.iter().map(|sides| sides.map(|side| side.draws[draw])).collect() };
    percentile_interval((0..draws).filter_map(|draw| spearman(&scores(draw))).collect())
}

/// The pairs in which the first is ahead on the first side and behind on the second. A tie reverses nothing.
pub fn reversals(scores: &[[f64; 2]]) -> Vec<[usize; 2]> {
    let pairs = (0..scores.len()).flat_map(|a| (0..scores.len()).map(move |b| [a, b]));
    pairs.filter(|&[a, b]| scores[a][0] > scores[b][0] && scores[a][1] < scores[b][1]).collect()
}

/// The best and the worst rank among `count` methods. `wins` has the winner and the loser of each significant pair.
pub fn rank_range<T: PartialEq>(method: &T, count: usize, wins: &[[T; 2]]) -> [usize; 2] {
    let times = |side: usize| wins.iter().filter(|pair| pair[side] == *method).count();
    [1 + times(1), count - times(0)]
}

#[cfg(test)]
mod tests {
    use super::super::round;
    use super::*;

    fn zip(x: [u8; 5], y: [u8; 5]) -> Vec<[f64; 2]> {
        x.into_iter().zip(y).map(|(x, y)| [x.into(), y.into()]).collect()
    }

    #[test]
    fn ties_share_their_rank() {
        let rho = |x, y| spearman(&zip(x, y)).map(|rho| round(rho, 4));
        assert_eq!(rho([39, 37, 30, 42, 39], [19, 16, 13, 20, 17]), Some(0.9747));
        assert_eq!(rho([23, 23, 26, 27, 24], [14, 13, 13, 14, 14]), Some(0.1481));
        assert_eq!(rho([1, 2, 3, 4, 5], [7; 5]), None);
    }

    #[test]
    fn only_strict_swaps_are_reversals() {
        assert_eq!(reversals(&zip([1, 2, 2, 4, 5], [1, 2, 3, 5, 4])), [[4, 3]]);
    }
}
