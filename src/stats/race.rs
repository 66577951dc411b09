//! A race's evidence and its verdict, by betting (Waudby-Smith and Ramdas, 2024). A fair bettor's wealth ever reaches K
//! with a chance of at most 1/K, so these figures hold wherever the race is looked at or stopped.

use serde::Serialize;

use super::Interval;

/// The evidence that decides. Where its claim is false, it is ever reached with a chance of at most 2.5%.
pub const DECISIVE_EVIDENCE: f64 = 40.0;
/// The shares of its wealth that each bettor stakes on a round.
const STAKES: [f64; 5] = [0.1, 0.2, 0.4, 0.6, 0.8];

/// One method's results against another, over the rounds in which both have a score.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct HeadToHead {
    pub wins: usize,
    pub losses: usize,
    pub rounds: usize,
}

impl HeadToHead {
    pub fn add(&mut self, has_passed: bool, has_other_passed: bool) {
        self.wins += usize::from(has_passed && !has_other_passed);
        self.losses += usize::from(!has_passed && has_other_passed);
        self.rounds += 1;
    }

    fn reversed(self) -> Self {
        Self { wins: self.losses, losses: self.wins, ..self }
    }

    /// That it leads by more than this many points, which may be negative.
    pub fn evidence(self, points: f64) -> f64 {
        let ties = self.rounds - self.wins - self.losses;
        betting_evidence(self.wins as f64, self.losses as f64, ties as f64, points)
    }

    /// In points. `None` before the first round.
    pub fn lead(self) -> Option<f64> {
        (self.rounds > 0).then(|| 100.0 * (self.wins as f64 - self.losses as f64) / self.rounds as f64)
    }

    /// The leads that the evidence does not rule out.
    pub fn interval(self) -> Interval {
        [self.least_lead(), -self.reversed().least_lead()]
    }

    fn least_lead(self) -> f64 {
        let mut ruled_out = -100.0;
        let mut possible = 100.0;
        for _ in 0..40 {
            let middle = f64::midpoint(ruled_out, possible);
            *(if self.evidence(middle) >= DECISIVE_EVIDENCE { &mut ruled_out } else { &mut possible }) = middle;
        }
        ruled_out
    }

    /// Two-sided. It is at most 0.05 just when the interval excludes zero.
    pub fn p_value(self) -> f64 {
        (2.0 / self.evidence(0.0).max(self.reversed().evidence(0.0))).min(1.0)
    }
}

/// The bettors' mean wealth. The counts may be expected ones, and so not whole.
pub(super) fn betting_evidence(wins: f64, losses: f64, ties: f64, points: f64) -> f64 {
    // A wealth that is finite can be averaged, and written as JSON.
    const MAX_LOG: f64 = 600.0;
    let lead = points / 100.0;
    let mut sum = 0.0;
    for stake in STAKES {
        let log_gain = |difference: f64| (stake * (difference - lead) / (1.0 + lead)).ln_1p();
        sum += (wins * log_gain(1.0) + losses * log_gain(-1.0) + ties * log_gain(0.0)).min(MAX_LOG).exp();
    }
    sum / STAKES.len() as f64
}

/// A 95% interval for one method's rate that holds at any stop.
pub fn anytime_rate_interval(successes: usize, runs: usize) -> Interval {
    HeadToHead { wins: successes, losses: runs - successes, rounds: runs }.interval().map(|lead| 50.0 + lead / 2.0)
}

/// How far some evidence has come from none to decisive, from 0 to 1. Evidence multiplies, so the scale is logarithmic.
pub fn evidence_share(evidence: f64) -> f64 {
    evidence.max(1.0).log(DECISIVE_EVIDENCE).min(1.0)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RaceVerdict {
    Winner,
    /// No method leads all the others by the margin.
    NoClearLeader,
    Open,
}

/// A race after some rounds. Methods are known by their places, and rounds are numbered from 1.
#[derive(Clone, Debug, PartialEq)]
pub struct Standings {
    /// In points.
    pub margin: f64,
    pub rounds: usize,
    pub verdict: RaceVerdict,
    /// The round after which each method was dropped, if it was.
    pub dropped: Vec<Option<usize>>,
    /// For each method, the evidence that it is not the best, after each round that it was in.
    pub evidence_by_round: Vec<Vec<f64>>,
    /// The evidence that none of the methods still in leads by the margin.
    pub evidence_of_no_leader: f64,
    /// `pairs[a][b]` is a's results against b.
    pairs: Vec<Vec<HeadToHead>>,
}

impl Standings {
    pub fn new(methods: usize, margin: f64) -> Self {
        Self {
            margin,
            rounds: 0,
            verdict: RaceVerdict::Open,
            dropped: vec![None; methods],
            evidence_by_round: vec![Vec::new(); methods],
            evidence_of_no_leader: 1.0,
            pairs: vec![vec![HeadToHead::default(); methods]; methods],
        }
    }

    pub fn still_in(&self) -> impl Iterator<Item = usize> {
        (0..self.dropped.len()).filter(|method| self.dropped[*method].is_none())
    }

    /// Whether further rounds need this method's runs.
    pub fn plays_on(&self, method: usize) -> bool {
        self.verdict == RaceVerdict::Open && self.dropped[method].is_none()
    }

    /// The rounds that were counted while the method was in.
    pub fn rounds_of(&self, method: usize) -> usize {
        self.dropped[method].unwrap_or(self.rounds)
    }

    pub fn winner(&self) -> Option<usize> {
        self.still_in().next().filter(|_| self.verdict == RaceVerdict::Winner)
    }

    pub fn evidence_against(&self, method: usize) -> f64 {
        self.evidence_by_round[method].last().copied().unwrap_or(1.0)
    }

    /// Counts the next round of an open race. A method with no score has the round skipped for its pairs.
    pub fn count_round(&mut self, score_of: impl Fn(usize) -> Option<bool>) {
        let mut playing: Vec<_> = self.still_in().collect();
        let scores: Vec<_> = playing.iter().filter_map(|&method| Some((method, score_of(method)?))).collect();
        for &(a, a_passed) in &scores {
            for &(b, b_passed) in &scores {
                self.pairs[a][b].add(a_passed, b_passed);
            }
        }
        self.rounds += 1;
        for &method in &playing {
            let evidence = self.rivals_evidence(method, 0.0);
            self.evidence_by_round[method].push(evidence);
        }
        // The method with the least evidence against it stays, so that a race is never left empty.
        playing.sort_by(|a, b| self.evidence_against(*a).total_cmp(&self.evidence_against(*b)));
        for &method in playing.iter().skip(1) {
            self.dropped[method] = (self.evidence_against(method) >= DECISIVE_EVIDENCE).then_some(self.rounds);
        }
        let within_margin = self.still_in().map(|method| self.rivals_evidence(method, -self.margin));
        self.evidence_of_no_leader = within_margin.fold(f64::MAX, f64::min);
        if self.still_in().count() == 1 {
            self.verdict = RaceVerdict::Winner;
        } else if self.evidence_of_no_leader >= DECISIVE_EVIDENCE {
            self.verdict = RaceVerdict::NoClearLeader;
        }
    }

    /// The mean over all the other methods, dropped ones too, of the evidence that they lead it by more than `points`.
    fn rivals_evidence(&self, method: usize, points: f64) -> f64 {
        let rivals = (0..self.pairs.len()).filter(|rival| *rival != method);
        super::mean(rivals.map(|rival| self.pairs[rival][method].evidence(points))).unwrap_or(1.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn played(methods: usize, rounds: impl IntoIterator<Item = Vec<Option<bool>>>) -> Standings {
        let mut standings = Standings::new(methods, 6.0);
        for scores in rounds {
            if standings.verdict == RaceVerdict::Open {
                standings.count_round(|method| scores[method]);
            }
        }
        standings
    }

    #[test]
    fn the_evidence_has_its_known_values() {
        for (wins, losses, rounds, points, expected) in
            [(10, 0, 40, 0.0, 100.942), (8, 0, 40, 0.0, 34.870), (20, 5, 150, 0.0, 49.237), (12, 12, 200, -6.0, 6.549)]
        {
            let found = HeadToHead { wins, losses, rounds }.evidence(points);
            assert!((found - expected).abs() < 0.001, "{found} is not {expected}");
        }
        assert!(HeadToHead { wins: 1_000_000, losses: 0, rounds: 1_000_000 }.evidence(0.0).is_finite());
    }

    #[test]
    fn the_interval_holds_the_lead_and_agrees_with_the_test() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let wins = rng.usize(..30);
            let losses = rng.usize(..15);
            let pair = HeadToHead { wins, losses, rounds: wins + losses + rng.usize(1..60) };
            let [low, high] = pair.interval();
            assert!((low..=high).contains(&pair.lead().unwrap()), "{pair:?}");
            assert_eq!(low > 0.0 || high < 0.0, pair.p_value() <= 0.05, "{pair:?}");
        }
        assert_eq!(HeadToHead::default().interval(), [-100.0, 100.0]);
        let [low, high] = anytime_rate_interval(20, 20);
        assert!((70.0..85.0).contains(&low) && high == 100.0, "{low} to {high}");
    }

    #[test]
    fn nine_straight_wins_make_a_winner_and_skipped_rounds_are_no_evidence() {
        let win = vec![Some(true), Some(false)];
        let standings = played(2, vec![win.clone(); 20]);
        assert_eq!((standings.winner(), standings.dropped[1]), (Some(0), Some(9)));
        let with_skips = [vec![vec![Some(true), None]; 5], vec![win; 20]].concat();
        assert_eq!(played(2, with_skips).dropped, [None, Some(14)]);
    }

    #[test]
    fn equal_leaders_drop_the_third_and_then_have_no_clear_leader() {
        let standings = played(3, vec![vec![Some(true), Some(true), Some(false)]; 500]);
        assert_eq!(standings.dropped, [None, None, Some(9)]);
        assert_eq!((standings.verdict, standings.winner()), (RaceVerdict::NoClearLeader, None));
        assert_eq!(standings.evidence_by_round[2].len(), 9);
        assert!((100..130).contains(&standings.rounds), "{}", standings.rounds);
    }
}
