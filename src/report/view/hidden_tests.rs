//! Takes out of a run all that could name or quote its hidden tests, before any page is made from it.

use crate::journal::{Regraded, RunStatus};
use crate::protocol::verdict::{Rewards, Verdict};
use crate::report::results::JournalledRun;
use crate::report::timeline::{Timeline, WITHHELD};

/// A verifier may write a further reward for each test, under the test's name.
const PUBLIC_REWARDS: [&str; 2] = ["reward", "success"];

pub fn withhold_from_timeline(timeline: &mut Timeline<'_>) {
    timeline.withhold_causes();
    timeline.state.episodes.iter_mut().flat_map(|episode| &mut episode.verdict).for_each(withhold_from_verdict);
}

pub fn withhold_from_run(run: &mut JournalledRun) {
    if let RunStatus::Suspended(_, cause) | RunStatus::Damaged(cause) = &mut run.outcome.status {
        *cause = WITHHELD.into();
    }
    run.outcome.steps.iter_mut().for_each(|step| step.rewards = public(&step.rewards));
    run.regrade = run.regrade.clone().map_err(|_| "A run's regrade.json cannot be read.".into());
    for step in run.regrade.iter_mut().flatten().flat_map(|regrade| &mut regrade.steps) {
        for snapshot in step.control_points.iter_mut().flatten().chain([&mut step.end]) {
            match snapshot {
                Regraded::Verdict(verdict) => withhold_from_verdict(verdict),
                Regraded::Unavailable(cause) => *cause = WITHHELD.into(),
            }
        }
    }
}

/// It names what is kept, so that a field that is added later is withheld.
fn withhold_from_verdict(verdict: &mut Verdict) {
    let Verdict { policy_pass, groups, failure, .. } = *verdict;
    *verdict = Verdict { policy_pass, groups, failure, rewards: public(&verdict.rewards), ..Verdict::default() };
}

fn public(rewards: &Rewards) -> Rewards {
    rewards.clone().into_iter().filter(|(key, _)| PUBLIC_REWARDS.contains(&key.as_str())).collect()
}
