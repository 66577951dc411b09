//! Gets the verdict on an episode that has ended.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use super::Suspension;
use super::context::RunContext;
use super::run::{GRADING, LiveSandbox, Run, SANDBOX, discard};
use crate::journal::{Episode, Event};
use crate::protocol::ending::{Ending, OutOfTurns, Unscored};
use crate::protocol::setting::Source;
use crate::protocol::verdict::Verdict;
use crate::task::{RewardedWork, StepWork, Submission, SuspectedLoss};

/// Each step's start and end, for as many as have ended.
pub fn history(episodes: &[Episode]) -> Vec<StepWork> {
    let work =
        |episode: &Episode| Some(StepWork { start: episode.start.clone(), end: episode.end.as_ref()?.state.clone() });
    episodes.iter().map_while(work).collect()
}

/// The tests need what an interruption ended or undid, and only the Worker can bring it back.
#[derive(Debug, thiserror::Error)]
#[error("the Worker must be recalled")]
struct NeedsWorker;

impl Run<'_> {
    /// Grades the last episode, or recalls its Worker. A sandbox with background processes is kept for the tests, and
    /// discarded after them. `has_suspected_loss` says whether an earlier grading of this step met a [`SuspectedLoss`].
    pub(super) async fn grade_step(
        &self,
        context: &mut RunContext<'_>,
        live: &mut LiveSandbox,
        has_suspected_loss: &mut bool,
    ) -> Result<(), Suspension> {
        let has_services = !context.episode()?.services.running.is_empty();
        let services_in = live.take_if(|_| has_services);
        let graded = match *has_suspected_loss && self.can_replay() {
            true => self.verdict_of_replay(&context.state().episodes, live).await,
            false => self.verdict(context, services_in.clone(), live).await,
        };
        if let Some(sandbox) = services_in {
            // A server that was slow to start may only now have its port.
            if let Ok(services) = sandbox.services().await {
                super::services::note(context, services)?;
            }
            self.roles_by_step.iter().for_each(|roles| roles.worker.end_session());
            sandbox.discard().await?;
        }
        let verdict = match graded {
            Ok(verdict) => verdict,
            Err(error) if error.is::<NeedsWorker>() => return Ok(self.recall(context, live).await?),
            Err(error) if !error.is::<SuspectedLoss>() => return Err(Suspension::new(Unscored::GraderError, error)),
            Err(error) if *has_suspected_loss => Verdict::failure(Ending::KilledService, error.root_cause()),
            Err(_) => {
                *has_suspected_loss = true;
                let needs_worker = !self.can_replay() && self.can_recall(context);
                return if needs_worker { Ok(self.recall(context, live).await?) } else { Ok(()) };
            }
        };
        if let Some((named, used)) = self.settings.conditions.reward_key.as_ref().zip(verdict.reward_key.as_ref())
            && named != used
        {
            tracing::warn!("{} has no reward named `{named}`, so `{used}` decides", self.task.id);
        }
        Ok(context.record(Event::Graded { verdict }).await?)
    }

    /// An episode that fails whatever the tests say is not worth a recall.
    fn can_recall(&self, context: &RunContext<'_>) -> bool {
        let end = context.episode().ok().and_then(|episode| episode.end.as_ref());
        end.is_some_and(|end| end.ending.is_submission(OutOfTurns::Submit))
            && self.task.source != Source::Repository
            && self.settings.method.member(context.state().member()).worker.is_real()
    }

    /// The Worker goes on from the saved end, and never in a sandbox whose services the tests may have reached.
    async fn recall(&self, context: &mut RunContext<'_>, live: &mut LiveSandbox) -> Result<()> {
        self.roles_by_step.iter().for_each(|roles| roles.worker.end_session());
        discard(live).await?;
        self.task_env.launcher.clear(&self.dir.join(SANDBOX)).await?;
        context.record(Event::Recalled).await
    }

    /// Whether a run is scored, or its Worker recalled, is settled before the tests run. Otherwise only failures would go
    /// missing, or get a second try.
    async fn verdict(
        &self,
        context: &RunContext<'_>,
        services_in: LiveSandbox,
        live: &mut LiveSandbox,
    ) -> Result<Verdict> {
        let episodes = &context.state().episodes;
        let episode = context.episode()?;
        let index = episodes.len() - 1;
        let end = episode.end.as_ref().context("the episode has not ended")?;
        if end.ending.leaves_nothing_to_grade() {
            return Ok(Verdict::failure(end.ending, &end.detail));
        }
        let step = &self.task.steps[index];
        let mut submission = Submission { history: history(episodes), services_in };
        let services = &episode.services;
        let is_submission = end.ending.is_submission(OutOfTurns::Submit);
        let can_recall = self.can_recall(context);
        if !self.can_replay() {
            let has_lost_services = !services.lost.ports.is_empty() || !services.lost.containers.is_empty();
            let is_untold = episode.setbacks.untold.is_some() || (has_lost_services && step.grader.reaches_services());
            ensure!(!(is_untold && can_recall), NeedsWorker);
            return self.grade_or_blame(index, &submission).await;
        }
        if let Some(port) = services.missing_ports().first().filter(|_| step.grader.reaches_services()) {
            discard(live).await?;
            discard(&mut submission.services_in).await?;
            submission.services_in = self.restart_services(step, episode).await?.map(Arc::from);
            if submission.services_in.is_none() && is_submission {
                ensure!(!(services.has_lost_own_ports() && can_recall), NeedsWorker);
                bail!("an interruption ended the service on port {port}, and it did not start again");
            }
            let graded = self.grade_or_blame(index, &submission).await;
            discard(&mut submission.services_in).await?;
            return self.task_env.launcher.clear(&self.dir.join(SANDBOX)).await.and(graded);
        }
        let verdict = self.grade_or_blame(index, &submission).await?;
        // Work whose compose services were restarted may fail only for want of what they held in memory.
        if verdict.policy_pass.all_cases || !services.has_restarted_containers || !step.grader.reaches_services() {
            return Ok(verdict);
        }
        discard(&mut submission.services_in).await?;
        self.verdict_of_replay(episodes, live).await
    }

    /// Grades the saved files beside new compose services, on which the step is replayed.
    async fn verdict_of_replay(&self, episodes: &[Episode], live: &mut LiveSandbox) -> Result<Verdict> {
        discard(live).await?;
        let graded = async {
            let services_in = Some(self.replay_for_compose(episodes).await?);
            self.grade_or_blame(episodes.len() - 1, &Submission { history: history(episodes), services_in }).await
        };
        let graded = graded.await;
        self.task_env.launcher.clear(&self.dir.join(SANDBOX)).await.and(graded)
    }

    async fn grade_or_blame(&self, index: usize, submission: &Submission) -> Result<Verdict> {
        let rewarded = |episode: Episode| {
            let had_services = episode.services.has_ports();
            episode.verdict.filter(|verdict| !verdict.rewards.is_empty())?;
            Some(RewardedWork { state: episode.end?.state, had_services })
        };
        let others = || self.other_episodes(index).into_iter().filter_map(rewarded).collect();
        self.task.grade_or_blame(index, self.task_env, submission, &others, &self.dir.join(GRADING)).await
    }
}
