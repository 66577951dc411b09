//! Decides a question from its replays, and names the next replay that could change the result.

use serde::{Deserialize, Serialize};

use crate::type1::question::Letter;

/// What is added to the build's seed for each schedule.
pub const SCHEDULES: [u64; 2] = [1_000_000, 2_000_000];

/// One candidate under one schedule, by its index in [`SCHEDULES`].
pub type Slot = (Letter, usize);

/// A replay that has its score. The counts are of what came after the fork.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Score {
    pub success: bool,
    pub further_cycles: u32,
    pub further_turns: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum DropReason {
    AllFailed,
    Tie,
    Disagreement,
    Leak,
    InvalidCandidates,
    TooLong,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DropCause {
    pub reason: DropReason,
    pub detail: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Judgement {
    Kept(Letter),
    Dropped(DropCause),
    /// Undecided until these replays are scored. The list is empty while there are no candidates.
    Open(Vec<Slot>),
}

impl Score {
    /// Lower is better.
    fn rank(self) -> (bool, u32, u32) {
        (!self.success, self.further_cycles, self.further_turns)
    }
}

/// `stop` is the candidate that ends the work, if one does. If it succeeds, no other can match it.
pub fn decide(stop: Option<Letter>, score: impl Fn(Slot) -> Option<Score>) -> Judgement {
    let winner = || {
        let winner = first_schedule(stop, |letter| score((letter, 0)))?;
        let mut rivals: Vec<_> = Letter::ALL.into_iter().filter(|letter| *letter != winner).collect();
        // The free replay goes first, and then the rival that is likeliest to beat the winner.
        rivals.sort_by_key(|letter| (Some(*letter) != stop, score((*letter, 0)).map(Score::rank)));
        rivals.retain(|_| Some(winner) != stop);
        second_schedule(winner, &rivals, |letter| score((letter, 1))).map(|()| winner)
    };
    winner().map_or_else(|judgement| judgement, Judgement::Kept)
}

fn dropped<T>(reason: DropReason, detail: String) -> Result<T, Judgement> {
    Err(Judgement::Dropped(DropCause { reason, detail }))
}

fn first_schedule(stop: Option<Letter>, score: impl Fn(Letter) -> Option<Score>) -> Result<Letter, Judgement> {
    if let Some(stop) = stop
        && score(stop).ok_or(Judgement::Open(vec![(stop, 0)]))?.success
    {
        return Ok(stop);
    }
    let missing: Vec<_> = Letter::ALL.into_iter().filter(|letter| score(*letter).is_none()).collect();
    if !missing.is_empty() {
        return Err(Judgement::Open(missing.into_iter().map(|letter| (letter, 0)).collect()));
    }
    let rank = |letter: &Letter| score(*letter).filter(|score| score.success).map(Score::rank);
    let best = Letter::ALL.iter().filter_map(rank).min();
    match Vec::from_iter(Letter::ALL.into_iter().filter(|letter| best.is_some() && rank(letter) == best))[..] {
        [] => dropped(DropReason::AllFailed, "no candidate succeeded in the first schedule".into()),
        [winner] => Ok(winner),
        [one, other, ..] => {
            dropped(DropReason::Tie, format!("{one} and {other} did equally well in the first schedule"))
        }
    }
}

/// Asks for one replay at a time, since any of them may drop the question.
fn second_schedule(
    winner: Letter,
    rivals: &[Letter],
    score: impl Fn(Letter) -> Option<Score>,
) -> Result<(), Judgement> {
    let score = |letter| score(letter).ok_or(Judgement::Open(vec![(letter, 1)]));
    let own = score(winner)?;
    if !own.success {
        return dropped(DropReason::Disagreement, format!("{winner} won the first schedule, and failed in the second"));
    }
    for &rival in rivals {
        let rank = score(rival)?.rank();
        if rank < own.rank() {
            let detail = format!("{winner} won the first schedule, and {rival} did better in the second");
            return dropped(DropReason::Disagreement, detail);
        } else if rank == own.rank() {
            return dropped(DropReason::Tie, format!("{winner} and {rival} did equally well in the second schedule"));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The paper's rule, with all eight replays at hand.
    fn papers_rule(scores: &[[Score; 4]; 2]) -> Option<Letter> {
        let [first, second] = scores.map(|scores| {
            let beats = |one: Score, other: Score| {
                !other.success || (one.further_cycles, one.further_turns) < (other.further_cycles, other.further_turns)
            };
            let wins = |a: usize| scores[a].success && (0..4).all(|b| a == b || beats(scores[a], scores[b]));
            Letter::ALL.into_iter().find(|letter| wins(letter.index()))
        });
        first.filter(|_| first == second)
    }

    #[test]
    fn skipping_replays_never_changes_the_result() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut kept = 0;
        let mut replays = 0;
        for _ in 0..5000 {
            let stop = Letter::ALL.get(random.usize(..6)).copied();
            let scores = [(); 2].map(|()| {
                Letter::ALL.map(|letter| match Some(letter) == stop {
                    true => Score { success: random.u8(..4) == 0, further_cycles: 0, further_turns: 0 },
                    false => Score {
                        success: random.bool(),
                        further_cycles: random.u32(..2),
                        further_turns: random.u32(1..3),
                    },
                })
            });
            let mut run = Vec::new();
            let winner = loop {
                match decide(stop, |slot| run.contains(&slot).then(|| scores[slot.1][slot.0.index()])) {
                    Judgement::Open(slots) => run.extend(slots),
                    Judgement::Kept(letter) => break Some(letter),
                    Judgement::Dropped(_) => break None,
                }
            };
            assert_eq!(winner, papers_rule(&scores), "{scores:?}");
            kept += usize::from(winner.is_some());
            replays += run.len();
        }
        assert!(kept > 500 && replays < 5000 * 6, "{kept} kept with {replays} replays");
    }
}
