//! Grades a step's work: with the test runner put back, and beside the services that the work left running.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use super::harbor::NoVerdict;
use super::{Stage, Step, Task, Workshop};
use crate::protocol::verdict::Verdict;
use crate::sandbox::{Sandbox, Unstartable};
use crate::workspace::{Bundle, SavedState, SnapshotId, disk};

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
    pub async fn grade(&self, index: usize, stage: &Stage, submission: &Submission, dir: &Path) -> Result<Verdict> {
        let (Some(step), Some(work)) = (self.steps.get(index), submission.history.last()) else {
            anyhow::bail!("there is no work to grade")
        };
        let restored = Box::pin(self.restore_runner(index, stage, &submission.history, dir)).await?;
        let (alone, state) =
            restored.as_ref().map_or((stage, &work.end), |restored| (&restored.stage, &restored.state));
        let services_in = submission.services_in.clone().filter(|_| step.grader.reaches_services());
        let beside = Stage { services_in, ..alone.clone() };
        let mut graded = step.grade(&beside, state, dir).await;
        let has_passed = graded.as_ref().is_ok_and(|verdict| verdict.policy_pass.all_cases);
        if beside.services_in.is_some() && !has_passed && ends_processes_by_name(step)? {
            graded = step.grade(alone, state, dir).await.or(graded);
        }
        Ok(Verdict { put_back: restored.map(|restored| restored.put_back).unwrap_or_default(), ..graded? })
    }

    /// Grades a folder from elsewhere, as the work of all the steps up to this one.
    pub async fn grade_workspace(
        &self,
        index: usize,
        stage: &Stage,
        workspace: SnapshotId,
        workshop: &Workshop,
    ) -> Result<Verdict> {
        let mut submission = Submission::as_it_stands(&workspace.into());
        if self.steps[index].grader.with_tests(Bundle::default()).is_some() {
            let is_reachable = self.steps[..index].iter().all(|step| step.solution.is_some());
            let start = self.start_of(if is_reachable { index } else { 0 }, stage, &workshop.new_dir()).await?;
            submission.history = vec![StepWork { end: SavedState { workspace, ..start.clone() }, start }];
        }
        self.grade_or_blame(index, stage, &submission, &Vec::new, &workshop.new_dir()).await
    }
}

/// Such tests would have cleared away a server that was left on their port, had they been able to see it.
fn ends_processes_by_name(step: &Step) -> Result<bool> {
    let (tests, killer) = (step.grader.tests(), regex::Regex::new(r#"\b(pkill|killall|fuser["', ]+-k)\b"#)?);
    for path in tests.files() {
        if tests.text(path, disk::MAX_TEXT_BYTES)?.is_some_and(|text| killer.is_match(&text)) {
            return Ok(true);
        }
    }
    Ok(false)
}
