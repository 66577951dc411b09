//! What a panel can find, before it is run. Gaps are in points, and "find" means with a chance of 80%.

use super::paired::{LEVEL, fewest_tasks};
use super::race::{DECISIVE_EVIDENCE, betting_evidence};

/// A normal variable is below this with a chance of 80%.
const POWER_QUANTILE: f64 = 0.8416;
/// The same for its size, since a chance lead of either method delays a tie.
const TIE_QUANTILE: f64 = 1.2816;

/// How much two equally good methods differ by chance.
#[derive(Clone, Copy, Debug)]
pub struct Noise {
    /// The chance that their runs of one task end differently.
    pub disagreement: f64,
    /// The share of that variance which comes from one of them suiting the task, and which no repeat removes.
    pub lasting_share: f64,
}

impl Noise {
    /// Over all pairs of the seven methods in the paper's released runs.
    pub const OF_SLICES: Self = Self { disagreement: 0.166, lasting_share: 0.32 };
    pub const OF_WHOLE_TASKS: Self = Self { disagreement: 0.129, lasting_share: 0.15 };

    /// The chance that a round is no tie, if one method leads by this share of the rounds.
    fn decided_share(self, gap: f64) -> f64 {
        gap + self.disagreement * (1.0 - gap)
    }

    fn variance(self, gap: f64) -> f64 {
        self.decided_share(gap) - gap * gap
    }

    /// For the paired test among this many pairs. `units` are what is sampled, and each has `runs_each` runs of a method.
    pub fn smallest_gap_of_panel(self, units: usize, runs_each: f64, pairs: usize) -> Option<u32> {
        let count = units as f64;
        let critical = upper_quantile(LEVEL / 2.0 / pairs as f64);
        let is_found = |gap: f64| {
            let variance = self.variance(gap) * (self.lasting_share + (1.0 - self.lasting_share) / runs_each);
            // The last term allows for a sum that moves in steps.
            let needed = critical * (count * (variance + gap * gap)).sqrt() + 0.5 / runs_each;
            count * gap - POWER_QUANTILE * (count * variance).sqrt() >= needed
        };
        (units >= fewest_tasks(pairs)).then(|| first_gap(is_found).unwrap_or(100))
    }

    /// By which the best method must lead each of the others to win within these rounds.
    pub fn smallest_gap_of_race(self, rounds: usize, methods: usize) -> Option<u32> {
        first_gap(|gap| self.race_decides(rounds, methods - 1, gap, 0.0, POWER_QUANTILE))
    }

    pub fn rounds_to_win(self, points: f64, methods: usize) -> usize {
        first_rounds(|rounds| self.race_decides(rounds, methods - 1, points / 100.0, 0.0, POWER_QUANTILE))
    }

    /// Until equal methods have no clear leader.
    pub fn rounds_to_tie(self, margin: f64) -> usize {
        first_rounds(|rounds| self.race_decides(rounds, 1, 0.0, -margin, TIE_QUANTILE))
    }

    /// Whether one rival's evidence of a lead of `points` is enough by itself. `bad_luck` is in standard deviations.
    fn race_decides(self, rounds: usize, rivals: usize, gap: f64, points: f64, bad_luck: f64) -> bool {
        let rounds = rounds as f64;
        let decided = rounds * self.decided_share(gap);
        let net_wins = rounds * gap - bad_luck * (rounds * self.variance(gap)).sqrt();
        let wins = f64::midpoint(decided, net_wins);
        betting_evidence(wins, decided - wins, rounds - decided, points) >= DECISIVE_EVIDENCE * rivals as f64
    }
}

fn first_gap(is_found: impl Fn(f64) -> bool) -> Option<u32> {
    (1..=100).find(|points| is_found(f64::from(*points) / 100.0))
}

/// `usize::MAX` if no race that could be planned is long enough.
fn first_rounds(is_enough: impl Fn(usize) -> bool) -> usize {
    let counts = std::iter::successors(Some(1_usize), |count| Some(count + count / 100 + 1));
    counts.take_while(|count| *count <= 1_000_000).find(|count| is_enough(*count)).unwrap_or(usize::MAX)
}

/// The value that a normal variable passes with this chance, within 0.0005 (Abramowitz and Stegun, 26.2.23).
fn upper_quantile(chance: f64) -> f64 {
    let t = (-2.0 * chance.ln()).sqrt();
    t - (2.515_517 + t * (0.802_853 + t * 0.010_328)) / (1.0 + t * (1.432_788 + t * (0.189_269 + t * 0.001_308)))
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::stats::paired::sign_flip;
    use crate::stats::{RaceVerdict, Standings};

    const NOISE: Noise = Noise { disagreement: 0.15, lasting_share: 0.0 };

    fn difference(points: u32, rng: &mut Rng) -> i64 {
        match () {
            () if rng.u32(..100) < points => 1,
            () if rng.f64() < NOISE.disagreement => *rng.choice(&[-1, 1]).unwrap(),
            () => 0,
        }
    }

    fn how_often(mut happens: impl FnMut(&mut Rng) -> bool) -> usize {
        let mut rng = Rng::with_seed(1);
        (0..300).filter(|_| happens(&mut rng)).count() / 3
    }

    fn race(points: u32, rounds: usize, rng: &mut Rng) -> Standings {
        let mut standings = Standings::new(2, 6.0);
        while standings.rounds < rounds && standings.verdict == RaceVerdict::Open {
            let difference = difference(points, rng);
            standings.count_round(|method| Some(difference == [1, -1][method]));
        }
        standings
    }

    #[test]
    fn a_panel_finds_the_stated_gap_about_four_times_in_five() {
        for (tasks, repeats) in [(10, 1), (27, 3), (250, 1)] {
            let points = NOISE.smallest_gap_of_panel(tasks, f64::from(repeats), 1).unwrap();
            let found = how_often(|rng| {
                let task = |_| (0..repeats).map(|_| difference(points, rng)).sum();
                sign_flip(&Vec::from_iter((0..tasks).map(task))) <= LEVEL
            });
            assert!((70..=92).contains(&found), "{tasks} tasks, {points} points: {found}%");
        }
        assert_eq!(NOISE.smallest_gap_of_panel(5, 100.0, 1), None);
    }

    #[test]
    fn a_race_ends_as_stated_about_four_times_in_five() {
        for rounds in [12, 81, 300] {
            let points = NOISE.smallest_gap_of_race(rounds, 2).unwrap();
            let found = how_often(|rng| race(points, rounds, rng).winner() == Some(0));
            assert!((70..=92).contains(&found), "{rounds} rounds, {points} points: {found}%");
        }
        let rounds = NOISE.rounds_to_tie(6.0);
        let tied = how_often(|rng| race(0, rounds, rng).verdict == RaceVerdict::NoClearLeader);
        assert!((65..=92).contains(&tied), "{rounds} rounds: {tied}%");
        assert_eq!(NOISE.smallest_gap_of_race(8, 2), None);
    }
}
