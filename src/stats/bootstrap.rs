//! The authors' two-stage bootstrap: tasks within each stratum, then each task's repeats.
//!
//! Every random choice follows from names and the draw's number. So two samples with a stratum of
//! one name draw the same tasks, and two of one method draw the same repeats, which is what pairs
//! methods and settings. No method's interval depends on which other methods are in the report.

use fastrand::Rng;
use rayon::prelude::*;

use super::{Interval, percent};

pub const DRAWS: usize = 10_000;
pub const SEED: u64 = 20_260_822;

/// What one method did on one task.
#[derive(Clone, Debug)]
pub struct TaskScores {
    /// More than one where several slices were cut from the task.
    pub cases: usize,
    /// The cases solved in each repeat.
    pub successes: Vec<usize>,
}

pub struct Stratum {
    seed: u64,
    tasks: Vec<TaskScores>,
}

/// What one method did in one setting.
pub struct Sample {
    seed: u64,
    strata: Vec<Stratum>,
}

/// A rate, and what it came to in each draw.
pub struct Estimate {
    pub rate: f64,
    pub(super) draws: Vec<f64>,
}

impl Stratum {
    pub fn new(name: &str, tasks: Vec<TaskScores>) -> Self {
        Self { seed: seed_of(name), tasks }
    }
}

impl Sample {
    pub fn new(method: &str, strata: Vec<Stratum>) -> Self {
        Self { seed: seed_of(method), strata }
    }

    fn tasks(&self) -> impl Iterator<Item = &TaskScores> {
        self.strata.iter().flat_map(|stratum| &stratum.tasks)
    }

    /// The runs solved on each task.
    pub fn totals(&self) -> Vec<usize> {
        self.tasks().map(|task| task.successes.iter().sum()).collect()
    }

    /// `None` if the sample holds no run.
    pub fn estimate(&self, draws: usize) -> Option<Estimate> {
        let runs = self.tasks().map(|task| task.cases * task.successes.len()).sum();
        let rate = percent(self.totals().iter().sum(), runs)?;
        Some(Estimate { rate, draws: (0..draws).into_par_iter().filter_map(|draw| self.draw(draw as u64)).collect() })
    }

    fn draw(&self, number: u64) -> Option<f64> {
        let (mut successes, mut runs) = (0, 0);
        for stratum in &self.strata {
            let draw_seed = mix(stratum.seed, number);
            let (mut task_picker, mut repeat_picker) =
                (Rng::with_seed(draw_seed), Rng::with_seed(mix(draw_seed, self.seed)));
            for _ in 0..stratum.tasks.len() {
                let index = task_picker.usize(..stratum.tasks.len());
                let TaskScores { cases, successes: by_repeat } = &stratum.tasks[index];

                for _ in 0..by_repeat.len() {
                    successes += by_repeat[repeat_picker.usize(..by_repeat.len())];
                }
                runs += cases * by_repeat.len();
            }
        }
        percent(successes, runs)
    }
}

impl Estimate {
    pub fn interval(&self) -> Option<Interval> {
        percentile_interval(self.draws.clone())
    }

    /// Of this rate less the other, draw by draw.
    pub fn difference_interval(&self, other: &Self) -> Option<Interval> {
        percentile_interval(self.draws.iter().zip(&other.draws).map(|(a, b)| a - b).collect())
    }
}

pub(super) fn percentile_interval(mut draws: Vec<f64>) -> Option<Interval> {
    let last = draws.len().checked_sub(1)?;
    let tail = (last as f64 * 0.025).round() as usize;
    Some([tail, last - tail].map(|place| *draws.select_nth_unstable_by(place, f64::total_cmp).1))
}

fn seed_of(name: &str) -> u64 {
    let mut bytes = [0; 8];
    blake3::Hasher::new().update(name.as_bytes()).finalize_xof().fill(&mut bytes);
    mix(SEED, u64::from_le_bytes(bytes))
}

fn mix(seed: u64, salt: u64) -> u64 {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    Rng::with_seed(seed ^ salt.wrapping_mul(GOLDEN_RATIO)).u64(..)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn estimate(method: &str, strata: &[(&str, &[&[usize]])]) -> Estimate {
        let task = |successes: &&[usize]| TaskScores { cases: 1, successes: successes.to_vec() };
        let strata = strata.iter().map(|(name, tasks)| Stratum::new(name, tasks.iter().map(task).collect()));
        Sample::new(method, strata.collect()).estimate(2_000).unwrap()
    }

    #[test]
    fn tasks_are_drawn_within_their_stratum() {
        let apart = estimate("a", &[("solved", &[&[1], &[1]]), ("unsolved", &[&[0], &[0]])]);
        assert_eq!(apart.interval(), Some([50.0, 50.0]));
        assert_eq!(estimate("a", &[("all", &[&[1], &[1], &[0], &[0]])]).interval(), Some([0.0, 100.0]));
    }

    #[test]
    fn methods_share_their_tasks_and_not_their_repeats() {
        let gap = |tasks, other| estimate("a", &[("s", tasks)]).difference_interval(&estimate(other, &[("s", tasks)]));
        let (steady, fickle): (&[&[usize]], &[&[usize]]) = (&[&[1, 1], &[0, 0]], &[&[1, 0]]);
        assert_eq!(gap(steady, "b"), Some([0.0, 0.0]));
        assert_eq!(gap(fickle, "b"), Some([-100.0, 100.0]));
        assert_eq!(gap(fickle, "a"), Some([0.0, 0.0]));
    }
}
