//! Grades a step's work: with the test runner put back, and beside the services that the work left running.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use super::harbor::NoVerdict;
use super::runner::Restored;
use super::{Step, Task, TaskEnvironment, TempStore};
use crate::protocol::verdict::Verdict;
use crate::sandbox::{Sandbox, Unstartable};
use crate::workspace::{Bundle, SavedState, SnapshotId};

/// A step's files as the Worker found them, and as it left them.
#[derive(Clone)]
pub struct StepWork {
    pub start: SavedState,
    pub end: SavedState,
}

#[derive(Clone)]
pub struct Submission {
    /// Each step so far. The last is the one to grade.
    pub history: Vec<StepWork>,
    /// The sandbox of the work, if something still runs in it. It must not be worked in again, since a service may
    /// have kept what the tests sent it.
    pub services_in: Option<Arc<dyn Sandbox>>,
}

impl Submission {
    /// A state that no Worker has touched, or whose past is of no interest.
    pub fn as_it_stands(state: &SavedState) -> Self {
        Self { history: vec![StepWork { start: state.clone(), end: state.clone() }], services_in: None }
    }
}

/// Whether a grading failed in a way that the graded files could have brought about.
pub fn is_caused_by_files(error: &anyhow::Error) -> bool {
    error.is::<NoVerdict>() || error.is::<Unstartable>()
}

impl Task {
    /// Leaves nothing under `dir`.
    pub async fn grade(
        &self,
        index: usize,
        task_env: &TaskEnvironment,
        submission: &Submission,
        dir: &Path,
    ) -> Result<Verdict> {
        let (Some(step), Some(work)) = (self.steps.get(index), submission.history.last()) else {
            anyhow::bail!("there is no work to grade")
        };
        let restored = Box::pin(self.restore_runner(index, task_env, &submission.history, dir)).await?;
        let (alone, state) =
            restored.as_ref().map_or((task_env, &work.end), |restored| (&restored.task_env, &restored.state));
        let mut verdict = match submission.services_in.as_ref().filter(|_| step.grader.reaches_services()) {
            Some(live) => grade_with_services(step, alone, state, live, dir).await?,
            None => step.grade(alone, state, dir).await?,
        };
        if verdict.policy_pass.all_cases {
            verdict.output.clear();
        }
        if let Some(Restored { put_back, note, .. }) = restored {
            verdict.put_back = put_back;
            verdict.note = verdict.note.or(note);
        }
        Ok(verdict)
    }

    /// Grades a folder from elsewhere, as the work of all the steps up to this one.
    pub async fn grade_workspace(
        &self,
        index: usize,
        task_env: &TaskEnvironment,
        workspace: SnapshotId,
        temp_store: &TempStore,
    ) -> Result<Verdict> {
        let mut submission = Submission::as_it_stands(&workspace.into());
        if self.steps[index].grader.with_tests(Bundle::default()).is_some() {
            let is_reachable = self.steps[..index].iter().all(|step| step.solution.is_some());
            let start = self.start_of(if is_reachable { index } else { 0 }, task_env, &temp_store.new_dir()).await?;
            submission.history = vec![StepWork { end: SavedState { workspace, ..start.clone() }, start }];
        }
        self.grade_or_blame(index, task_env, &submission, &Vec::new, &temp_store.new_dir()).await
    }
}

async fn grade_with_services(
    step: &Step,
    alone: &TaskEnvironment,
    state: &SavedState,
    live: &Arc<dyn Sandbox>,
    dir: &Path,
) -> Result<Verdict> {
    let beside = TaskEnvironment { services_in: Some(live.clone()), ..alone.clone() };
    let is_listening = async || anyhow::Ok(!live.services().await?.ports.is_empty());
    let was_listening = is_listening().await?;
    let graded = step.grade(if was_listening { &beside } else { alone }, state, dir).await;
    match &graded {
        Ok(verdict) if verdict.policy_pass.all_cases => graded,
        Err(error) if !is_caused_by_files(error) => graded,
        // A server that was slow to start.
        _ if !was_listening && is_listening().await? => step.grade(&beside, state, dir).await,
        // The tests may want the port for a server of their own, and cannot see the one that holds it to end it. A
        // server that a set-up started may be the very one that had to be stopped.
        _ if was_listening && step.setup.is_none() => match step.grade(alone, state, dir).await {
            Ok(verdict) if verdict.policy_pass.all_cases => Ok(verdict),
            _ => graded,
        },
        _ => graded,
    }
}
