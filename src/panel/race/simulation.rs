//! Seeded races with a known truth, played through the real scheduler by an executor that only keeps time.

use std::sync::LazyLock;

use fastrand::Rng;
use rayon::prelude::*;

use super::scheduler::{RaceSlot, Scheduler, SlotState};
use crate::plan::RaceTerms;
use crate::stats::{RaceVerdict, Standings};

const TASKS: usize = 250;
const PASSES: usize = 4;

/// True rates in percent, and the runs of a fixed panel with 95% power that is sized with the truth known.
const SCENARIOS: [(&[f64], Option<f64>); 5] = [
    (&[20.0, 20.0], None),
    (&[20.0; 5], None),
    (&[26.0, 20.0], Some(1260.0)),
    (&[30.0, 20.0, 18.0, 16.0, 14.0], Some(1600.0)),
    (&[40.0, 20.0, 20.0, 20.0, 20.0, 20.0, 20.0], Some(1000.0)),
];

fn normal(rng: &mut Rng) -> f64 {
    (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos()
}

/// For each method, its chance on each task. Tasks differ far more than methods do, as in the paper's data.
fn chances(rates: &[f64], tasks: usize, rng: &mut Rng) -> Vec<Vec<f64>> {
    let ease: Vec<_> = (0..tasks).map(|_| 4.0 * normal(rng)).collect();
    let of_method = |rate: &f64| {
        let logits: Vec<_> = ease.iter().map(|ease| ease + normal(rng)).collect();
        let shifted = |shift: f64| logits.iter().map(move |logit| 1.0 / (1.0 + (-logit - shift).exp()));
        let mut shift = 0.0;
        for halving in 0..20 {
            let is_low = shifted(shift).sum::<f64>() < rate / 100.0 * tasks as f64;
            shift += if is_low { 16.0 } else { -16.0 } / f64::from(1 << halving);
        }
        shifted(shift).collect()
    };
    rates.iter().map(of_method).collect()
}

/// Whether each run would pass, by round and method.
fn draw_scores(chances: &[Vec<f64>], passes: usize, rng: &mut Rng) -> Vec<Vec<bool>> {
    let mut order: Vec<_> = (0..chances[0].len()).collect();
    let mut scores = Vec::new();
    for _ in 0..passes {
        rng.shuffle(&mut order);
        scores.extend(order.iter().map(|task| Vec::from_iter(chances.iter().map(|method| rng.f64() < method[*task]))));
    }
    scores
}

struct Night<'a> {
    scores: &'a [Vec<bool>],
    /// What the journals and the plan would hold.
    stored: Vec<Vec<SlotState>>,
    started: usize,
}

impl<'a> Night<'a> {
    fn new(scores: &'a [Vec<bool>]) -> Self {
        Self { scores, stored: vec![vec![SlotState::Due; scores[0].len()]; scores.len()], started: 0 }
    }

    /// One process, which is killed once `budget` runs have come back. Failures end sooner than successes.
    fn play(&mut self, at_once: usize, budget: usize, mut has_fault: impl FnMut(RaceSlot) -> bool) -> Standings {
        let mut rng = Rng::with_seed((self.started + at_once) as u64);
        let mut scheduler = Scheduler::new(self.stored.clone(), RaceTerms::DEFAULT_MARGIN, at_once);
        let mut under_way = Vec::<(f64, RaceSlot)>::new();
        let mut now = 0.0;
        for _ in 0..budget {
            if under_way.is_empty() && scheduler.peek().is_none() {
                scheduler.note_standstill();
            }
            while let Some(slot) = scheduler.due_to_be_skipped() {
                self.stored[slot.round][slot.method] = SlotState::Skipped;
                scheduler.skip(slot);
            }
            under_way.retain(|(_, slot)| scheduler.is_needed(*slot));
            while let Some(slot) = scheduler.peek().filter(|_| under_way.len() < at_once) {
                scheduler.start(slot);
                self.started += 1;
                let usual = if self.scores[slot.round][slot.method] { 2.0 } else { 1.0 };
                under_way.push((now + usual * (0.7 * normal(&mut rng)).exp(), slot));
            }
            under_way.sort_by(|a, b| b.0.total_cmp(&a.0));
            let Some((end, slot)) = under_way.pop() else { break };
            now = end;
            if has_fault(slot) {
                scheduler.note_fault(slot);
            } else {
                let has_passed = self.scores[slot.round][slot.method];
                self.stored[slot.round][slot.method] = SlotState::Scored(has_passed);
                scheduler.note_score(slot, has_passed);
            }
        }
        scheduler.standings
    }

    fn skipped(&self) -> usize {
        self.stored.iter().flatten().filter(|state| **state == SlotState::Skipped).count()
    }
}

/// Shares are in percent of the races.
#[derive(Debug)]
struct Figures {
    right_winner: f64,
    false_winner: f64,
    no_clear_leader: f64,
    /// With those that were cancelled, or not counted.
    mean_runs: f64,
}

fn simulate(rates: &[f64], tasks: usize, passes: usize, at_once: usize, races: u64) -> Figures {
    let race = |seed| {
        let mut rng = Rng::with_seed(seed);
        let scores = draw_scores(&chances(rates, tasks, &mut rng), passes, &mut rng);
        let mut night = Night::new(&scores);
        (night.play(at_once, usize::MAX, |_| false), night.started)
    };
    let ends: Vec<_> = (0..races).into_par_iter().map(race).collect();
    let share = |holds: &dyn Fn(&Standings) -> bool| {
        100.0 * ends.iter().filter(|(standings, _)| holds(standings)).count() as f64 / races as f64
    };
    let is_best = |method: usize| method == 0 && rates[0] > rates[1];
    Figures {
        right_winner: share(&|end| end.winner().is_some_and(is_best)),
        false_winner: share(&|end| end.winner().is_some_and(|winner| !is_best(winner))),
        no_clear_leader: share(&|end| end.verdict == RaceVerdict::NoClearLeader),
        mean_runs: ends.iter().map(|(_, runs)| *runs as f64).sum::<f64>() / races as f64,
    }
}

/// `LOOPARENA_RACES=500` gives the figures of docs/race.md.
static RACES: LazyLock<Option<u64>> = LazyLock::new(|| std::env::var("LOOPARENA_RACES").ok()?.parse().ok());

#[test]
fn races_find_the_best_method_for_less_and_seldom_a_false_one() {
    for (rates, fixed_runs) in SCENARIOS {
        let races = RACES.unwrap_or(if rates.len() == 2 { 250 } else { 30 });
        let figures = simulate(rates, TASKS, PASSES, 4, races);
        println!("{rates:?}: {figures:.1?}");
        assert!(figures.false_winner <= 5.0);
        match fixed_runs {
            Some(fixed_runs) => assert!(figures.right_winner >= 92.0 && figures.mean_runs <= 0.65 * fixed_runs),
            None => assert!(figures.no_clear_leader >= 88.0),
        }
    }
}

#[test]
fn many_passes_over_few_tasks_give_few_false_winners() {
    let figures = simulate(&[20.0, 20.0], 10, 100, 4, RACES.unwrap_or(100));
    println!("10 tasks, 100 passes: {figures:.1?}");
    assert!(figures.false_winner <= 5.0);
}

#[test]
fn many_runs_at_once_waste_a_bounded_number() {
    let [few, many] = [4, 64].map(|at_once| simulate(&[26.0, 20.0], TASKS, PASSES, at_once, RACES.unwrap_or(20)));
    println!("[26.0, 20.0] with 64 at once: {many:.1?}");
    assert_eq!(few.right_winner, many.right_winner);
    assert!((few.mean_runs + 32.0..few.mean_runs + 3.0 * 64.0).contains(&many.mean_runs));
}

fn small_race(seed: u64) -> Vec<Vec<bool>> {
    let mut rng = Rng::with_seed(seed);
    draw_scores(&chances(&[55.0, 35.0, 15.0], 60, &mut rng), 4, &mut rng)
}

#[test]
fn neither_concurrency_nor_kills_nor_passing_faults_change_the_standings() {
    for seed in 0..10 {
        let scores = small_race(seed);
        let expected = Night::new(&scores).play(1, usize::MAX, |_| false);
        assert!(expected.dropped[2].is_some());
        for at_once in [3, 50] {
            let mut night = Night::new(&scores);
            for budget in [1, 7, 30, 45] {
                night.play(at_once, budget, |_| false);
            }
            let mut failed = std::collections::BTreeSet::new();
            let fails_once = |slot: RaceSlot| (slot.round + slot.method).is_multiple_of(7) && failed.insert(slot);
            assert_eq!(night.play(at_once + 1, usize::MAX, fails_once), expected);
        }
    }
}

#[test]
fn a_run_that_stays_unscored_is_skipped_alike_at_any_concurrency_and_for_good() {
    let scores = small_race(1);
    let is_broken = |slot: RaceSlot| slot.round % 9 == 2 || (slot.round % 11 == 4 && slot.method == 1);
    let expected = Night::new(&scores).play(1, usize::MAX, is_broken);
    assert_eq!(expected.winner(), Some(0));
    for at_once in [2, 8, 1000] {
        let mut night = Night::new(&scores);
        assert_eq!(night.play(at_once, usize::MAX, is_broken), expected);
        assert!(night.skipped() > 0);
        assert_eq!(night.play(at_once, usize::MAX, |_| false), expected);
    }
}

#[test]
fn a_method_that_stops_answering_holds_up_the_race_and_loses_no_round() {
    let scores = small_race(2);
    let mut night = Night::new(&scores);
    let held_up = night.play(4, usize::MAX, |slot| slot.method == 1 && slot.round >= 5);
    assert_eq!((held_up.rounds, night.skipped()), (5, 0));
    assert!(night.started < 100, "{}", night.started);
    assert_eq!(night.play(4, usize::MAX, |_| false), Night::new(&scores).play(1, usize::MAX, |_| false));
}
