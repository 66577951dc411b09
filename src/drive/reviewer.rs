//! What a drive adds to the control cycle: its time limit, its limit on idle cycles, a commit a cycle, approval and the
//! checks.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::branch::{Branch, BranchHistory, BranchState};
use super::checks::Checks;
use super::spec::DriveSpec;
use crate::episode::{LoopExit, LoopResult, Review, Reviewer};
use crate::journal::{Episode, Phase, RejectReason};
use crate::protocol::contract::{Action, Contract};
use crate::protocol::ending::Ending;
use crate::protocol::limits::Limits;
use crate::protocol::message::Role;
use crate::protocol::names::ControllerName;
use crate::protocol::prompts::Remark;
use crate::protocol::turn::COMPLETION_SIGNAL;
use crate::protocol::verdict::Verdict;
use crate::sandbox::Sandbox;
use crate::task::{Step, TaskEnvironment};
use crate::ui::{DriveProgress, approve};
use crate::util::disk;
use crate::util::text::counted;
use crate::workspace::{SavedState, SnapshotId, changes};

/// If a Controller stops this many times in one cycle, the stop is accepted, and the drive ends with failing checks.
const MAX_STOPS: usize = 3;

pub struct DriveReviewer {
    pub spec: DriveSpec,
    pub controller: ControllerName,
    pub limits: Limits,
    pub deadline: Instant,
    pub progress: Arc<DriveProgress>,
    pub branch: Arc<Mutex<Branch>>,
    pub checks: Arc<Checks>,
    pub step: Step,
    pub task_env: TaskEnvironment,
    /// Where the checks' sandbox goes.
    pub grading: PathBuf,
}

#[async_trait]
impl Reviewer for DriveReviewer {
    async fn allow(&self, episode: &Episode) -> LoopResult {
        self.checks.ports.lock().clone_from(&episode.services.running.ports);
        if episode.phase == Phase::Reporting
            && let Err(error) = self.save(episode, None).await
        {
            tracing::warn!("the branch is behind, and is tried again later: {error:#}");
        }
        // A decision that was already made is acted on first. The limits only prevent further work.
        let is_stop = episode.decisions().next_back().is_some_and(|contract| contract.action() == Action::Stop);
        let is_unread = episode.unsettled == Some(Role::Controller) && !self.spec.approve;
        if is_unread || (episode.phase == Phase::Assigning && is_stop) {
            return Ok(());
        }
        if Instant::now() >= self.deadline {
            return Err(LoopExit::Ended(Ending::OutOfTime, format!("--max-time {} has passed", self.spec.max_time)));
        }
        if episode.phase == Phase::Assigning && self.is_idle(episode).await? {
            let cycles = counted(self.spec.max_idle_cycles as usize, "cycle");
            return Err(LoopExit::Ended(Ending::Blocked, format!("no file changed in {cycles}")));
        }
        Ok(())
    }

    async fn review(&self, episode: &Episode, proposal: Contract, sandbox: &dyn Sandbox) -> LoopResult<Review> {
        let mut contract = proposal.clone();
        let mut remarks = Vec::new();
        if self.spec.approve {
            self.progress.clear();
            contract = approve(&episode.controller_input(&self.limits), &proposal).await?;
        }
        if contract != proposal {
            remarks.push((
                RejectReason::Overruled,
                Remark::Overruled { contract: serde_json::json!(contract).to_string() },
            ));
        }
        if contract.action() != Action::Stop {
            return Ok(Review { remarks, contract: Some(contract) });
        }
        let verdict = self.check(episode, sandbox).await.context("cannot run the checks")?;
        if verdict.policy_pass.all_cases || episode.rejections(RejectReason::ChecksFailed) + 1 >= MAX_STOPS {
            return Ok(Review { remarks, contract: Some(contract) });
        }
        // Fixed control cannot be asked again.
        let goal = format!("Make the failing checks pass. Only when they do, end with the line: {COMPLETION_SIGNAL}");
        let contract = (self.controller == ControllerName::Fixed)
            .then(|| Contract::plain(Action::Advance, &goal, &verdict.output));
        remarks.push((RejectReason::ChecksFailed, Remark::ChecksFailed { output: verdict.output }));
        Ok(Review { remarks, contract })
    }
}

impl DriveReviewer {
    /// Brings the branch up to the last control point, or up to `now`.
    pub async fn save(&self, episode: &Episode, now: Option<SnapshotId>) -> Result<()> {
        let branch = self.branch.clone();
        let history = BranchHistory::of(episode, now);
        disk::blocking(move || branch.lock().update(&history)).await
    }

    pub fn state(&self) -> BranchState {
        self.branch.lock().state.clone()
    }

    async fn is_idle(&self, episode: &Episode) -> Result<bool> {
        let cycles = episode.cycles.get(episode.reopened_after..).unwrap_or_default();
        let Some(first) = cycles.len().checked_sub(self.spec.max_idle_cycles as usize + 1) else { return Ok(false) };
        let snapshots: Vec<_> = cycles[first..].iter().map(|cycle| cycle.state.workspace).collect();
        let store = self.task_env.launcher.store.clone();
        disk::blocking(move || {
            let is_same = |pair: &[SnapshotId]| Ok(changes(&store, pair[0], pair[1], Path::new(""))?.is_empty());
            snapshots.windows(2).try_fold(true, |so_far, pair| if so_far { is_same(pair) } else { Ok(false) })
        })
        .await
    }

    async fn check(&self, episode: &Episode, sandbox: &dyn Sandbox) -> Result<Verdict> {
        self.progress.show_activity("running the checks");
        let saved = &episode.cycles.last().context("no cycle has started")?.state;
        let outside = match &saved.outside {
            Some(outside) => outside.clone(),
            None => sandbox.save_outside().await?,
        };
        let services = sandbox.services().await?;
        *self.checks.ports.lock() = services.ports;
        // The last result is not reused: a check may be flaky, or depend on files outside the workspace.
        self.checks.clear_cached_verdict();
        let state = SavedState { workspace: saved.workspace, outside: Some(outside) };
        let verdict = self.step.grade(&self.task_env, &state, &self.grading).await?;
        self.progress.checked(&verdict);
        Ok(verdict)
    }
}
