//! Restores the sandbox of an episode that was interrupted.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use tracing::{debug, warn};

use super::run::{REBUILDING, Run, SANDBOX};
use super::tools::Toolbox;
use crate::journal::{Episode, Setback, TAKEN_OVER};
use crate::protocol::setting::Source;
use crate::protocol::tools::WriteTool;
use crate::protocol::turn::{ReplyKind, has_run};
use crate::sandbox::{FailedService, LostService, Purpose, Sandbox};
use crate::task::{Step, SuspectedLoss, TaskEnvironment};
use crate::util::disk;
use crate::workspace::SnapshotId;

/// How long services that were started again may take to listen.
const START_TIME: Duration = Duration::from_secs(30);

/// A drive's workspace, as a suspended attempt left it in the run's folder `dir`.
pub async fn suspended_workspace(task_env: &TaskEnvironment, dir: &Path) -> Result<Option<SnapshotId>> {
    if dir.join(REBUILDING).exists() {
        return Ok(None);
    }
    let left = task_env.launcher.adopt(&task_env.spec_for(Purpose::Work), &dir.join(SANDBOX)).await?;
    let Some(sandbox) = left else { return Ok(None) };
    let snapshot = sandbox.snapshot().await;
    sandbox.suspend().await.and(snapshot).map(Some)
}

/// Waits until the sandbox listens on these ports, or will not come to that. Gives those on which it listens.
pub(super) async fn wait_for_ports(sandbox: &dyn Sandbox, ports: &BTreeSet<u16>) -> Result<BTreeSet<u16>> {
    let started = Instant::now();
    loop {
        let services = sandbox.services().await?;
        if services.ports.is_superset(ports) || !services.has_processes() || started.elapsed() > START_TIME {
            return Ok(services.ports);
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// A sandbox, and what it lacks of an agent's work.
type Recovered = (Arc<dyn Sandbox>, Option<Setback>);

impl Run<'_> {
    /// Gives the last episode its sandbox again. With no interruption its compose services would not have had to start
    /// from their files, so it is not the Worker's failure if they cannot, and the step is set up beside new ones.
    pub(super) async fn recover(&self, episodes: &[Episode]) -> Result<Recovered> {
        let restored = self.restore(episodes.last().context("no step has started")?).await;
        let without_blame = |error: anyhow::Error| anyhow!("{error:#}");
        match restored {
            Err(error) if !error.is::<FailedService>() => Err(error),
            Err(error) if self.purpose() != Purpose::Work => Err(without_blame(error)),
            Err(error) => {
                let way = if self.can_replay() { "replayed" } else { "begun again" };
                warn!("{}; so the step is {way} beside new services", error.root_cause());
                disk::write_atomically(&self.dir.join(REBUILDING), b"")?;
                let recovered = match self.can_replay() {
                    true => self.replay_for_compose(episodes).await.map(|sandbox| (sandbox, None)),
                    false => self.set_up_anew(episodes).await.map(|sandbox| (sandbox, Some(Setback::ToStart))),
                };
                if recovered.is_err() {
                    self.task_env.launcher.clear(&self.dir.join(SANDBOX)).await.ok();
                }
                recovered.map_err(without_blame)
            }
            Ok(recovered) => Ok(recovered),
        }
    }

    /// Adopts the sandbox that the last attempt left. If there is none, restores the last saved state, and replays the
    /// Worker's later edits and commands.
    async fn restore(&self, episode: &Episode) -> Result<Recovered> {
        let dir = self.dir.join(SANDBOX);
        let purpose = self.purpose();
        // A reference solution that was cut off cannot be applied over itself.
        if purpose == Purpose::Work
            && !self.may_be_behind()
            && let Some(sandbox) = self.task_env.launcher.adopt(&self.task_env.spec_for(purpose), &dir).await?
        {
            debug!("adopted the sandbox that the last attempt left");
            return Ok((sandbox.into(), None));
        }
        let (state, turns_before) = episode.last_saved();
        disk::write_atomically(&self.dir.join(REBUILDING), b"")?;
        debug!("rebuilding the sandbox from the state that was saved after turn {turns_before}");
        let sandbox = self.task_env.start(purpose, &dir, Some(state)).await?;
        if self.replay(&*sandbox, episode, turns_before).await? > 0 {
            warn!("a sandbox was lost, so it was rebuilt from its last snapshot and the calls since");
        }
        let setback = if turns_before == 0 { Setback::ToStart } else { Setback::ToLastSave };
        let is_work_lost = !self.can_replay() && episode.turns() > turns_before;
        if is_work_lost {
            warn!("a sandbox was lost, so its agent must do again what it did since the last snapshot");
        }
        Ok((sandbox.into(), is_work_lost.then_some(setback)))
    }

    /// Whether the sandbox that was left could lack edits that the journal has. After a takeover the sandbox is still
    /// used for an agent, whose work cannot be replayed, and for a drive, whose work a person reviews.
    pub(super) fn may_be_behind(&self) -> bool {
        let is_replayed = self.can_replay() && self.task.source != Source::Repository;
        self.dir.join(REBUILDING).exists() || (is_replayed && self.dir.join(TAKEN_OVER).exists())
    }

    /// Replays the whole step in a new sandbox, to start the services that an interruption ended after the Worker's
    /// last turn. Grading uses only its services, not its files. `None` if they do not start.
    pub(super) async fn restart_services(&self, step: &Step, episode: &Episode) -> Result<Option<Box<dyn Sandbox>>> {
        debug!(ports = ?episode.services.missing_ports(), "replaying the step to restart its services");
        let sandbox = self.task_env.start(self.purpose(), &self.dir.join(SANDBOX), Some(&episode.start)).await?;
        if let Some(setup) = step.setup.as_ref().filter(|_| !episode.services.set_up_ports.is_empty()) {
            sandbox.exec(setup).await?;
        }
        self.redo(step, &*sandbox, episode).await?;
        let missing = episode.services.missing_ports();
        let open = wait_for_ports(&*sandbox, &missing).await?;
        // A server of the set-up may choose its port anew each time.
        match open.is_superset(&(&missing - &episode.services.set_up_ports)) && open.len() >= missing.len() {
            true => Ok(Some(sandbox)),
            false => sandbox.discard().await.map(|()| None),
        }
    }

    /// An agent runs its own tools, so the journal has no calls to repeat.
    pub(super) fn can_replay(&self) -> bool {
        self.settings.method.workers().all(|worker| !worker.is_agent())
    }

    /// Sets the last step up in a new sandbox and replays it, so that its compose services hold in memory what they would
    /// have held with no interruption.
    pub(super) async fn replay_for_compose(&self, episodes: &[Episode]) -> Result<Arc<dyn Sandbox>> {
        let (episode, earlier) = episodes.split_last().context("no step has started")?;
        let sandbox = self.set_up_anew(episodes).await?;
        self.redo(&self.task.steps[earlier.len()], &*sandbox, episode).await.map(|()| sandbox)
    }

    /// A new sandbox in which the last step is set up, as it was at first.
    pub(super) async fn set_up_anew(&self, episodes: &[Episode]) -> Result<Arc<dyn Sandbox>> {
        let (_, earlier) = episodes.split_last().context("no step has started")?;
        let last_state = earlier.last().and_then(|last| Some(&last.end.as_ref()?.state));
        let mut live = None;
        self.set_up(&mut live, &self.task.steps[earlier.len()], last_state).await??;
        live.context("no sandbox was set up")
    }

    /// Does all of the episode's work again.
    async fn redo(&self, step: &Step, sandbox: &dyn Sandbox, episode: &Episode) -> Result<()> {
        let redone = match self.purpose() {
            Purpose::Solve => step.solve(sandbox).await,
            Purpose::Work | Purpose::Grade => self.replay(sandbox, episode, 0).await.map(drop),
        };
        redone.map_err(|error| if error.is::<LostService>() { error.context(SuspectedLoss) } else { error })
    }

    /// Repeats the Worker's edits and commands, and returns how many. An interrupted call is skipped: it may have
    /// crashed the sandbox, and the Worker has decided since whether to repeat it.
    async fn replay(&self, sandbox: &dyn Sandbox, episode: &Episode, turns_before: u32) -> Result<usize> {
        let tools = Toolbox::new(sandbox, &self.task_env.launcher, episode.start.workspace);
        let mut count = 0;
        for turn in episode.worker.turns().skip(turns_before as usize) {
            if turn.results.first().is_some_and(|result| has_run(result))
                && let ReplyKind::Call { name, arguments } = ReplyKind::of(&turn.reply)
                && name.parse::<WriteTool>().is_ok()
            {
                tools.call(name, &arguments, None).await?;
                count += 1;
            }
        }
        sandbox.take_refusals();
        Ok(count)
    }
}
