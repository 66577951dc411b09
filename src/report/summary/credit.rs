//! Partial credit: how much of a task a method got done, beside whether it got all of it done.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::journal::{Outcome, StepOutcome};
use crate::protocol::verdict::Scoring;
use crate::report::results::{BoardRun, Leaderboard, MethodRuns};
use crate::stats::round;

/// The reward in which a Harbor task, such as a mined one, gives the share of its tests that pass.
const TESTS_REWARD: &str = "tests_passed";

/// Means over the cases, of the runs that are over. A step that was skipped earns nothing.
#[derive(Serialize)]
pub struct PartialCredit {
    pub steps_passed_percent: Option<f64>,
    /// Over the cases whose grader counts its tests.
    pub tests_passed_percent: Option<f64>,
    /// Each of Harbor's rewards, over the cases that give it.
    pub rewards: BTreeMap<String, f64>,
}

/// What each case's grader has reported for any run. A run that lacks it, as after a crash, earns nothing.
pub struct GraderReports {
    counts_tests: Vec<bool>,
    reward_keys: Vec<BTreeSet<String>>,
}

impl GraderReports {
    pub fn of(board: &Leaderboard) -> Self {
        let mut counts_tests = vec![false; board.cases.len()];
        let mut reward_keys = vec![BTreeSet::new(); board.cases.len()];
        let runs =
            board.entries.iter().flat_map(|entry| entry.repeats.values()).flat_map(|runs| runs.iter().enumerate());
        for (place, run) in runs {
            for step in run.journalled().iter().flat_map(|run| run.outcome.deciding_steps()) {
                counts_tests[place] |= step.groups.is_some() || step.rewards.contains_key(TESTS_REWARD);
                reward_keys[place].extend(step.rewards.keys().filter(|key| *key != TESTS_REWARD).cloned());
            }
        }
        Self { counts_tests, reward_keys }
    }
}

impl PartialCredit {
    /// `None` with no journal of a run that is over.
    pub fn of(entry: &MethodRuns, reports: &GraderReports, scoring: Scoring) -> Option<Self> {
        entry.runs().find_map(closed)?;
        let percent = |applies: &dyn Fn(usize) -> bool, credit: &dyn Fn(&StepOutcome) -> f64| {
            let share = entry.mean_of(|place, run| {
                let run = closed(run).filter(|_| applies(place))?;
                Some(run.steps.iter().map(credit).sum::<f64>() / run.planned_steps.max(1) as f64)
            });
            share.map(|share| round(100.0 * share, 2))
        };
        let reward = |key: &String| {
            let mean = entry.mean_of(|place, run| {
                let run = closed(run).filter(|_| reports.reward_keys[place].contains(key))?;
                Some(run.rewards().get(key).copied().unwrap_or_default())
            });
            Some((key.clone(), round(mean?, 4)))
        };
        let keys: BTreeSet<_> = reports.reward_keys.iter().flatten().collect();
        Some(Self {
            steps_passed_percent: percent(&|_| true, &|step| f64::from(step.success(scoring) == Some(true))),
            tests_passed_percent: percent(&|place| reports.counts_tests[place], &share_of_tests),
            rewards: keys.into_iter().filter_map(reward).collect(),
        })
    }
}

fn closed(run: &BoardRun) -> Option<&Outcome> {
    run.journalled().map(|run| &run.outcome).filter(|run| run.is_closed())
}

fn share_of_tests(step: &StepOutcome) -> f64 {
    let Some(groups) = step.groups else {
        return step.rewards.get(TESTS_REWARD).map_or(0.0, |share| share.clamp(0.0, 1.0));
    };
    let total = groups.total();
    f64::from(total.passed) / f64::from(total.total.max(1))
}
