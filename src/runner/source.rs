//! Where the runner gets its runs.

use std::collections::{BTreeMap, HashMap, VecDeque};

use crate::journal::{Folder, Outcome, PartInRace, Race, RunStatus};
use crate::plan::{Plan, PlannedRun};
use crate::protocol::ending::Unscored;

/// A planned run, and how far it has come.
#[derive(Clone)]
pub struct DueRun {
    pub run: PlannedRun,
    pub outcome: Outcome,
}

impl DueRun {
    /// Every run of the plan, in its order.
    pub fn read_all(folder: &Folder, plan: &Plan) -> Vec<Self> {
        let pairs = plan.runs().into_iter().zip(Outcome::read_all(folder, plan));
        pairs.map(|(run, outcome)| Self { run, outcome }).collect()
    }
}

/// The runs that may still be carried out. In a panel that is no race, these are all that are not closed.
pub fn open_runs<'a>(plan: &Plan, runs: &'a [DueRun]) -> Vec<&'a DueRun> {
    let parts = Race::parts(plan, runs.iter().map(|due| &due.outcome));
    let is_open = |(place, due): &(usize, &DueRun)| match parts.get(place) {
        Some(part) => *part == PartInRace::Ahead && Race::score(&due.outcome).is_none(),
        None => !due.outcome.is_closed(),
    };
    runs.iter().enumerate().filter(is_open).map(|(_, due)| due).collect()
}

/// Decides which runs are carried out, and in which order.
pub trait RunSource {
    /// `None` if no run can start now. It is asked again whenever a run has finished.
    fn next(&mut self) -> Option<DueRun>;

    /// It does not hear of a run that was never started, as after a pause.
    fn finished(&mut self, outcome: &Outcome);

    /// Asked once nothing is under way and `next` gives nothing. True if it then has more to give.
    fn refill(&mut self) -> bool;

    /// Whether its later runs depend on earlier ones. An executor then takes only as many as can start.
    fn is_adaptive(&self) -> bool {
        false
    }

    /// An executor may cancel a run once this is false.
    fn is_needed(&self, _id: &str) -> bool {
        true
    }
}

/// Each open run in the plan's order, and then once more those that are worth another try.
pub struct PlannedRuns {
    runs: Vec<DueRun>,
    /// In `runs`, by id, of those that were given out.
    places: HashMap<String, usize>,
    queue: VecDeque<usize>,
    has_refilled: bool,
}

impl PlannedRuns {
    pub fn new(runs: Vec<DueRun>) -> Self {
        let queue = (0..runs.len()).filter(|place| !runs[*place].outcome.is_closed()).collect();
        Self { runs, places: HashMap::new(), queue, has_refilled: false }
    }
}

impl RunSource for PlannedRuns {
    fn next(&mut self) -> Option<DueRun> {
        let place = self.queue.pop_front()?;
        let due = self.runs.get(place)?;
        self.places.insert(due.run.key.id(), place);
        Some(due.clone())
    }

    fn finished(&mut self, outcome: &Outcome) {
        if let Some(place) = self.places.remove(&outcome.key.id()) {
            self.runs[place].outcome = outcome.clone();
        }
    }

    fn refill(&mut self) -> bool {
        if !std::mem::replace(&mut self.has_refilled, true) {
            self.queue = worth_another_try(&self.runs);
        }
        !self.queue.is_empty()
    }
}

/// The places of the runs that stopped at a grading or a set-up which another run of their task has got through. That
/// may show that their own files were at fault.
fn worth_another_try(runs: &[DueRun]) -> VecDeque<usize> {
    let mut is_rewarded = BTreeMap::new();
    for DueRun { outcome: run, .. } in runs {
        for (place, step) in run.steps.iter().enumerate() {
            *is_rewarded.entry((run.key.setting, &run.key.case_id, place)).or_default() |= !step.rewards.is_empty();
        }
    }
    let is_due = |run: &Outcome| {
        let graded = run.steps.iter().take_while(|step| step.policy_pass.is_some()).count();
        let elsewhere: Option<&bool> = is_rewarded.get(&(run.key.setting, &run.key.case_id, graded));
        match run.status {
            RunStatus::Suspended(Unscored::GraderError, _) => elsewhere == Some(&true),
            RunStatus::Suspended(Unscored::SandboxError, _) => {
                graded > 0 && graded == run.steps.len() && elsewhere.is_some()
            }
            _ => false,
        }
    };
    (0..runs.len()).filter(|place| is_due(&runs[*place].outcome)).collect()
}
