//! One attempt at a run: its steps in order, each played in a sandbox and then graded.

use std::path::Path;

use anyhow::{Context, Result};

use super::cycle::{Cast, play};
use super::scribe::{Rules, Scribe};
use super::tools::Toolbox;
use super::{Break, Stall, Supervisor};
use crate::journal::{Episode, Event, Journal, StepOutcome, TAKEN_OVER};
use crate::protocol::cast::WorkerName;
use crate::protocol::ending::Unscored;
use crate::protocol::setting::Source;
use crate::protocol::tools::WriteTool;
use crate::protocol::turn::Move;
use crate::sandbox::{Engine, Place, Purpose, Sandbox};
use crate::task::{Stage, Step, Task};
use crate::workspace::{SnapshotId, disk};

/// Under the run's folder.
const SANDBOX: &str = "sandbox";
const GRADING: &str = "grading";
/// There while a sandbox is being brought up to its journal.
const REBUILDING: &str = ".rebuilding";

const SHARED_PORTS: &str = "a task's tests use local ports, and its Workers share this machine's, so runs that go at \
    once can reach each other's servers; use Docker, `--network none` or `-n 1`";

pub struct Run<'a> {
    pub task: &'a Task,
    pub stage: &'a Stage,
    pub rules: &'a Rules,
    pub supervisor: &'a dyn Supervisor,
    /// One for each step.
    pub casts: &'a [Cast],
    pub dir: &'a Path,
}

type Live = Option<Box<dyn Sandbox>>;

impl Run<'_> {
    pub const GRADING: &'static str = GRADING;

    /// Goes on from wherever the journal ends, until the run is closed, stalls or is interrupted.
    pub async fn attempt(&self, journal: &mut Journal, interrupted: impl Future<Output = ()>) -> Result<(), Stall> {
        let scribe = &mut Scribe::new(journal, self.rules, self.supervisor);
        let mut live = None;
        let result = tokio::select! {
            biased;
            () = interrupted => Err(Stall::new(Unscored::Interrupted, "stopped by a signal")),
            result = self.go_on(scribe, &mut live) => result,
        };
        self.casts.iter().for_each(|cast| cast.worker.dismiss());
        let Err(mut stall) = result else { return Ok(()) };
        stall.cause = self.rules.secrets.redact(&stall.cause).into_owned();
        // The stall is what the user must hear of. Whatever fails here is mended by the next attempt.
        if let Some(sandbox) = live {
            sandbox.suspend().await.ok();
        }
        self.stage.launcher.clear(&self.dir.join(GRADING)).await.ok();
        scribe
            .record(Event::Suspended {
                ending: stall.ending,
                cause: stall.cause.clone(),
                is_rejection: stall.is_rejection,
            })
            .await
            .ok();
        Err(stall)
    }

    /// The workspace as a stalled attempt left it.
    pub async fn suspended_workspace(&self) -> Result<Option<SnapshotId>> {
        if self.may_be_behind() {
            return Ok(None);
        }
        let left = self.stage.launcher.adopt(&self.stage.spec_for(self.purpose()), &self.dir.join(SANDBOX)).await?;
        let Some(sandbox) = left else { return Ok(None) };
        let snapshot = sandbox.snapshot().await;
        sandbox.suspend().await.and(snapshot).map(Some)
    }

    async fn go_on(&self, scribe: &mut Scribe<'_>, live: &mut Live) -> Result<(), Stall> {
        let isolation = self.stage.launcher.isolation(&self.stage.spec);
        scribe.record(Event::AttemptStarted { version: env!("CARGO_PKG_VERSION").into(), isolation }).await?;
        for (index, (step, cast)) in self.task.steps.iter().zip(self.casts).enumerate() {
            if scribe.state().episodes.len() == index && !self.open_step(scribe, live, step, cast).await? {
                break;
            }
            if scribe.state().episodes[index].end.is_none() {
                self.play_step(scribe, live, cast).await?;
            }
            if scribe.state().episodes[index].verdict.is_none() {
                self.grade_step(scribe, step).await?;
            }
            if self.ends_the_run(step, &scribe.state().episodes[index]) {
                break;
            }
        }
        discard(live).await?;
        for folder in [SANDBOX, GRADING] {
            self.stage.launcher.clear(&self.dir.join(folder)).await?;
        }
        Ok(scribe.record(Event::Closed).await?)
    }

    fn purpose(&self) -> Purpose {
        if self.rules.conditions.worker == WorkerName::Oracle { Purpose::Solve } else { Purpose::Work }
    }

    /// False if the step's set-up refuses work that had already failed, which ends the run.
    async fn open_step(&self, scribe: &mut Scribe<'_>, live: &mut Live, step: &Step, cast: &Cast) -> Result<bool> {
        let (dir, episodes) = (self.dir.join(SANDBOX), &scribe.state().episodes);
        let sandbox = match (live.take(), episodes.last().and_then(|last| last.end.as_ref())) {
            (Some(sandbox), _) => sandbox,
            (None, Some(end)) => self.stage.start(self.purpose(), &dir, Some(&end.state)).await?,
            (None, None) => self.task.open(self.stage, self.purpose(), &dir).await?,
        };
        let sandbox = &**live.insert(sandbox);
        match step.set_up(sandbox).await? {
            Err(_) if episodes.iter().any(|episode| StepOutcome::of(episode).fails_under_every_scoring()) => {
                return Ok(false);
            }
            set_up => set_up?,
        }
        if let Some(warm_up) = step.warm_up.as_ref().filter(|_| self.rules.conditions.worker.is_real()) {
            sandbox.exec(warm_up).await?;
        }
        if self.rules.conditions.worker.is_real() && step.could_cross_runs(self.stage, self.stage.spec.network)? {
            self.supervisor.warn(SHARED_PORTS);
        }
        let (prompts, budget) = (scribe.prompts(), scribe.limits().budget(0));
        // With no sandbox the full path is this run's alone, and would lead a fork's Worker to its parent's folder.
        let is_on_host = matches!(self.stage.launcher.engine, Engine::Host);
        let workdir = if is_on_host { ".".into() } else { sandbox.path(Place::Workspace) };
        let started = Event::StepStarted {
            step: step.name.clone(),
            task: step.instruction.clone(),
            system: cast.worker.system(prompts)?,
            prompt: prompts.worker_task(&step.instruction, &workdir, budget)?,
            state: self.task.save(sandbox).await?,
        };
        scribe.record(started).await.map(|()| true)
    }

    async fn play_step(&self, scribe: &mut Scribe<'_>, live: &mut Live, cast: &Cast) -> Result<(), Stall> {
        let sandbox = match live.take() {
            Some(sandbox) => sandbox,
            None => self.recover(scribe.episode()?).await?,
        };
        let sandbox = &**live.insert(sandbox);
        for marker in [TAKEN_OVER, REBUILDING] {
            disk::remove(&self.dir.join(marker)).context("cannot write to the run's folder")?;
        }
        let tools = Toolbox::new(sandbox, &self.stage.launcher, scribe.episode()?.start.workspace);
        let (ending, detail) = match play(scribe, cast, &tools).await {
            Err(Break::Ended(ending, detail)) => (ending, detail),
            Err(Break::Stalled(stall)) => return Err(stall),
        };
        cast.worker.dismiss();
        scribe.record(Event::Ended { ending, detail, state: self.task.save(sandbox).await? }).await?;
        if !self.task.keeps_outside {
            discard(live).await?;
        }
        Ok(())
    }

    /// The sandbox of an episode that was under way: the one that was left, or else its last saved state with the
    /// Worker's later edits and commands done again.
    async fn recover(&self, episode: &Episode) -> Result<Box<dyn Sandbox>> {
        let (dir, purpose) = (self.dir.join(SANDBOX), self.purpose());
        // A reference solution that was cut off cannot be applied over itself.
        if purpose == Purpose::Work
            && !self.may_be_behind()
            && let Some(sandbox) = self.stage.launcher.adopt(&self.stage.spec_for(purpose), &dir).await?
        {
            return Ok(sandbox);
        }
        disk::write_atomically(&self.dir.join(REBUILDING), b"")?;
        let (state, turns_before) = episode.last_saved();
        let sandbox = self.stage.start(purpose, &dir, Some(state)).await?;
        let tools = Toolbox::new(&*sandbox, &self.stage.launcher, episode.start.workspace);
        for turn in episode.worker.turns().skip(turns_before as usize).filter(|turn| !turn.results.is_empty()) {
            if let Move::Call { name, arguments } = Move::of(&turn.reply)
                && name.parse::<WriteTool>().is_ok()
            {
                self.supervisor
                    .warn("a sandbox was lost, so it was rebuilt from its last snapshot and the calls since");
                tools.call(name, &arguments).await?;
            }
        }
        Ok(sandbox)
    }

    /// Whether the sandbox that was left could lack edits that the journal has. After a machine's death it is still the
    /// best there is of an agent's work, which cannot be done again, and of a drive's, which a person reviews.
    fn may_be_behind(&self) -> bool {
        let is_replayed = self.rules.conditions.worker.agent().is_none() && self.task.source != Source::Repository;
        self.dir.join(REBUILDING).exists() || (is_replayed && self.dir.join(TAKEN_OVER).exists())
    }

    async fn grade_step(&self, scribe: &mut Scribe<'_>, step: &Step) -> Result<(), Stall> {
        let state = &scribe.episode()?.end.as_ref().context("the episode has not ended")?.state;
        let graded = step.grade(self.stage, state, &self.dir.join(GRADING)).await;
        let mut verdict = graded.map_err(|error| Stall::new(Unscored::GraderError, error))?;
        verdict.output = self.rules.secrets.redact(&verdict.output).into_owned();
        Ok(scribe.record(Event::Graded { verdict }).await?)
    }

    fn ends_the_run(&self, step: &Step, episode: &Episode) -> bool {
        (self.rules.conditions.fail_fast && StepOutcome::of(episode).fails_under_every_scoring())
            || episode.verdict.as_ref().is_some_and(|verdict| !step.lets_the_run_go_on(verdict))
    }
}

async fn discard(live: &mut Live) -> Result<()> {
    match live.take() {
        Some(sandbox) => sandbox.discard().await,
        None => Ok(()),
    }
}
