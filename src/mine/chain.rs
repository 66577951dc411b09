//! Chains changes into one task. A later change joins if it applies without the commits between, and is proved there.

use std::sync::Arc;

use anyhow::Result;

use super::change::Changeset;
use super::repository::{Commit, Repository};
use super::step::{self, ProvedStep, StepMaker};

/// For each step that is wanted, how many of the nearest changes are looked at. It keeps the work linear.
const LOOKED_AT_PER_STEP: usize = 8;

/// The steps, if `first` and some of the `later` changes, which are oldest first, make a chain of this length.
pub async fn build(
    maker: &StepMaker,
    repository: &Arc<Repository>,
    first: &Commit,
    first_step: Option<ProvedStep>,
    later: impl Iterator<Item = &Commit>,
    length: usize,
) -> Result<Option<Vec<ProvedStep>>> {
    let mut changes = Vec::new();
    for commit in later.take(LOOKED_AT_PER_STEP * (length - 1)) {
        changes.extend(step::load(repository, commit).await.ok());
    }
    let Ok(head) = step::load(repository, first).await else { return Ok(None) };
    if !could_add(&head, &changes, length - 1)? {
        return Ok(None);
    }
    let first_step = match first_step {
        Some(step) => Ok(step),
        None => maker.make(repository, first).await,
    };
    let mut steps = Vec::from_iter(first_step.ok());
    for (index, change) in changes.iter().enumerate() {
        let Some(last) = steps.last().filter(|_| steps.len() < length) else { break };
        let Some(applied) = change.applied_to(&last.change.end)? else { continue };
        if !could_add(&applied, &changes[index + 1..], length - steps.len() - 1)? {
            continue;
        }
        match maker.make_in(&repository.family, applied.following(&head), &last.testbed).await {
            Ok(step) if steps.iter().all(|earlier| keeps_tests_of(&step, earlier)) => steps.push(step),
            Ok(_) => tracing::debug!("{} does not keep the earlier tests of a chain", change.commit.id),
            Err(dropped) => tracing::debug!("{} in a chain {}", change.commit.id, dropped.reason),
        }
    }
    Ok((steps.len() == length).then_some(steps))
}

/// Whether that many of the changes apply in turn. No test is run for a chain that cannot be finished.
fn could_add(last: &Changeset, changes: &[Changeset], mut wanted: usize) -> Result<bool> {
    let mut tree = last.end.clone();
    for change in changes {
        if wanted > 0
            && let Some(applied) = change.applied_to(&tree)?
        {
            tree = applied.end;
            wanted -= 1;
        }
    }
    Ok(wanted == 0)
}

fn keeps_tests_of(step: &ProvedStep, earlier: &ProvedStep) -> bool {
    let plan = &step.proof.suite.plan;
    let is_required = |name| plan.pass_to_pass.binary_search(name).is_ok() || plan.fail_to_pass.contains(name);
    earlier.proof.suite.plan.fail_to_pass.iter().all(is_required)
}
