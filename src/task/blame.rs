//! Tells whether a Worker's files, or the task itself, kept a step from being set up or graded.
//!
//! The failed set-up or grading is repeated at once on files that are not the Worker's. If it fails there too, the task
//! or an outage is at fault, and the run is left unscored.

use std::path::Path;

use anyhow::{Context, Result};
use tracing::debug;

use super::grader::{NoVerdict, is_caused_by_files};
use super::harbor::JSON_REWARD_FILE;
use super::oom::{self, OutOfMemory};
use super::submission::Submission;
use super::{Task, TaskEnvironment, TempStore};
use crate::protocol::ending::Ending;
use crate::protocol::verdict::Verdict;
use crate::sandbox::{LostService, Purpose};
use crate::util::disk;
use crate::workspace::SavedState;

/// The most runs whose work is tried as a comparison.
const MAX_OTHER_RUNS: usize = 3;

/// Another run's work on the same step, which got a reward.
pub struct RewardedWork {
    pub state: SavedState,
    /// The work was graded with services running. That grading cannot be repeated, so its recorded reward is trusted.
    pub had_services: bool,
}

/// Marks the loss of a compose service that the work may have caused. It is the work's if it happens again beside
/// services that hold in memory what the lost ones did.
#[derive(Debug, thiserror::Error)]
#[error("the work may have caused the loss of a service")]
pub struct SuspectedLoss;

fn is_ambiguous(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(NoVerdict::Ambiguous(_)))
}

impl Task {
    /// Grades the submission. If the verifier gives no reward for it, or loses a compose service, and does not with other
    /// files, the verdict is a failure.
    pub async fn grade_or_blame(
        &self,
        index: usize,
        task_env: &TaskEnvironment,
        submission: &Submission,
        other_runs: &(dyn Fn() -> Vec<RewardedWork> + Sync),
        dir: &Path,
    ) -> Result<Verdict> {
        let error = match self.grade(index, task_env, submission, dir).await {
            Err(error) if is_caused_by_files(&error) || error.is::<LostService>() => error,
            // The kernel counts the kills of all runs together.
            Err(error) if error.is::<OutOfMemory>() && task_env.is_one_at_a_time => {
                return self.blame_for_memory(index, task_env, submission, dir, error).await;
            }
            graded => return graded,
        };
        let is_loss = error.is::<LostService>();
        let start = &submission.history.last().context("the submission holds no work to grade")?.start;
        // A verifier that exits early may write fewer keys, so only the reference solution shows whether its full set
        // of rewards is ambiguous.
        let verifier_works = match is_ambiguous(&error) {
            true => self.rewards_the_reference(index, task_env).await,
            false => {
                let of_start = self.grade(index, task_env, &Submission::as_it_stands(start), dir).await;
                of_start.map_or_else(|error| is_loss && error.is::<NoVerdict>(), |it| !it.rewards.is_empty())
                    || self.rewards_the_reference(index, task_env).await
                    || self.rewards_another_run(index, task_env, other_runs(), is_loss, dir).await
            }
        };
        debug!(task = self.id, step = self.steps[index].name, verifier_works, "tried the verifier on other files");
        if !verifier_works {
            return Err(error);
        }
        // With none beside it, the grading starts services of its own from their saved files.
        let again =
            Submission { services_in: submission.services_in.clone().filter(|_| !is_loss), ..submission.clone() };
        match self.grade(index, task_env, &again, dir).await {
            Err(error) if error.is::<LostService>() => Ok(Verdict::failure(Ending::KilledService, error.root_cause())),
            Ok(verdict) if verdict.policy_pass.all_cases => Ok(verdict),
            _ if is_loss && submission.services_in.is_some() => Err(error.context(SuspectedLoss)),
            Err(error) if is_caused_by_files(&error) => {
                let ending = if error.is::<NoVerdict>() { Ending::NoReward } else { Ending::BrokenEnvironment };
                Ok(Verdict::failure(ending, error.root_cause()))
            }
            graded => graded,
        }
    }

    /// The work is at fault if the reference solution passes in the same memory, and the work then runs out again.
    async fn blame_for_memory(
        &self,
        index: usize,
        task_env: &TaskEnvironment,
        submission: &Submission,
        dir: &Path,
        error: anyhow::Error,
    ) -> Result<Verdict> {
        let kills = oom::kills();
        let passes = self.grade_reference(index, task_env).await.is_ok_and(|verdict| verdict.policy_pass.all_cases);
        let is_enough = passes && oom::kills() == kills;
        // What was killed may have been a service, which a second grading would lack.
        if !is_enough || submission.services_in.is_some() {
            return Err(error);
        }
        match self.grade(index, task_env, submission, dir).await {
            Err(error) if error.is::<OutOfMemory>() => {
                let note =
                    "the tests ran out of memory twice, and passed in the same memory with the reference solution";
                Ok(Verdict { note: Some(note.into()), ..Verdict::default() })
            }
            graded => graded,
        }
    }

    async fn gives_reward(&self, index: usize, task_env: &TaskEnvironment, state: &SavedState, dir: &Path) -> bool {
        let graded = self.grade(index, task_env, &Submission::as_it_stands(state), dir).await;
        graded.is_ok_and(|verdict| !verdict.rewards.is_empty())
    }

    async fn rewards_the_reference(&self, index: usize, task_env: &TaskEnvironment) -> bool {
        self.grade_reference(index, task_env).await.is_ok_and(|verdict| !verdict.rewards.is_empty())
    }

    async fn rewards_another_run(
        &self,
        index: usize,
        task_env: &TaskEnvironment,
        others: Vec<RewardedWork>,
        is_loss: bool,
        dir: &Path,
    ) -> bool {
        for other in others.iter().take(MAX_OTHER_RUNS) {
            if self.gives_reward(index, task_env, &other.state, dir).await {
                return true;
            }
        }
        // An earlier reward does not show that services can run now.
        !is_loss && others.iter().any(|other| other.had_services)
    }

    /// Grades the reference solution in a temporary store, so that a panel's folder never holds the solution.
    async fn grade_reference(&self, index: usize, task_env: &TaskEnvironment) -> Result<Verdict> {
        let temp_store = TempStore::new()?;
        Box::pin(self.slice(index).grade_solution(&task_env.with_store(&temp_store.store), &temp_store)).await
    }

    /// Whether this step's set-up works after one of these states, or after the reference solution of the step before.
    pub async fn can_be_set_up(
        &self,
        index: usize,
        task_env: &TaskEnvironment,
        states: &[SavedState],
        dir: &Path,
    ) -> Result<bool> {
        let temp_store = TempStore::new()?;
        let slice = self.slice(index);
        let has_reference = slice.prelude.iter().all(|step| step.solution.is_some());
        let temp_env = task_env.with_store(&temp_store.store);
        let origins = states.iter().take(MAX_OTHER_RUNS).map(Some).chain(has_reference.then_some(None));
        for origin in origins {
            let set_up = async {
                let sandbox = match origin {
                    Some(state) => task_env.start(Purpose::Work, dir, Some(state)).await?,
                    None => slice.open(&temp_env, Purpose::Work, dir).await?,
                };
                let set_up = self.steps[index].set_up(&*sandbox).await;
                sandbox.discard().await.and(set_up)?
            };
            let works = set_up.await.is_ok();
            debug!(task = self.id, step = self.steps[index].name, works, "tried the set-up on other files");
            task_env.launcher.clear(dir).await?;
            if works {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Fails if a verifier's rewards do not say which of them decides. `task.toml` does not list them, so each verifier
    /// that could write several is run once on the untouched start.
    pub async fn ensure_clear_rewards(&self, task_env: &TaskEnvironment, temp_store: &TempStore) -> Result<()> {
        let task_env = task_env.with_store(&temp_store.store);
        let mut start = None;
        for (index, step) in self.steps.iter().enumerate() {
            let tests = step.grader.tests();
            let mut texts = tests.files().filter_map(|path| tests.text(path, disk::MAX_TEXT_BYTES).ok().flatten());
            if !texts.any(|text| text.contains(JSON_REWARD_FILE)) {
                continue;
            }
            let state = match &start {
                Some(state) => state,
                None => start.insert(self.start_of(0, &task_env, &temp_store.new_dir()).await?),
            };
            let graded = self.grade(index, &task_env, &Submission::as_it_stands(state), &temp_store.new_dir()).await;
            let ambiguity = match graded {
                Err(error) if is_ambiguous(&error) => {
                    self.grade_reference(index, &task_env).await.is_err().then_some(error)
                }
                // The verifier may have exited before it wrote any reward.
                Err(_) => self.grade_reference(index, &task_env).await.err().filter(is_ambiguous),
                Ok(_) => None,
            };
            if let Some(error) = ambiguity {
                anyhow::bail!("{} cannot be scored: {}", self.id, error.root_cause());
            }
        }
        Ok(())
    }
}
