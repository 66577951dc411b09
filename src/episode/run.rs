//! One attempt at a run: its steps in order, each run in a sandbox and then graded.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};

use super::checks::CheckRunner;
use super::context::{RunContext, RunSettings};
use super::cycle::{Roles, run_loop};
use super::tools::Toolbox;
use super::{LoopExit, RunHooks, Suspension, budget, services};
use crate::journal::{self, EarlierEnd, Episode, Event, Journal, StepOutcome, TAKEN_OVER};
use crate::protocol::ending::{Ending, Unscored};
use crate::protocol::names::WorkerName;
use crate::protocol::services::Services;
use crate::protocol::setting::Source;
use crate::sandbox::{Engine, LostService, Place, Purpose, Sandbox, Unstartable};
use crate::task::{Step, Task, TaskEnvironment};
use crate::util::disk;
use crate::workspace::{SavedState, TooLarge};

/// These three are names in the run's folder.
pub(super) const SANDBOX: &str = "sandbox";
pub(super) const GRADING: &str = "grading";
/// A marker that exists while a sandbox is being rebuilt from the journal.
pub(super) const REBUILDING: &str = ".rebuilding";

const SHARED_PORTS: &str = "a task's tests use local ports, and its Workers share this machine's, so runs that go at \
    once can reach each other's servers; use a sandbox without `--network host`, or `-n 1`";

pub struct Run<'a> {
    pub task: &'a Task,
    pub task_env: &'a TaskEnvironment,
    pub settings: &'a RunSettings,
    pub hooks: &'a dyn RunHooks,
    /// One for each step.
    pub roles_by_step: &'a [Roles],
    pub dir: &'a Path,
}

/// The sandbox that is running now, if there is one.
pub(super) type LiveSandbox = Option<Arc<dyn Sandbox>>;

impl Run<'_> {
    pub const GRADING: &'static str = GRADING;

    /// Continues from the end of the journal, until the run is closed, suspended or interrupted.
    pub async fn attempt(
        &self,
        journal: &mut Journal,
        interrupted: impl Future<Output = ()>,
    ) -> Result<(), Suspension> {
        let context = &mut RunContext::new(journal, self.settings, self.hooks);
        let mut live = None;
        let result = tokio::select! {
            biased;
            () = interrupted => Err(Suspension::new(Unscored::Interrupted, "stopped by a signal")),
            result = self.run_steps(context, &mut live) => result,
        };
        self.roles_by_step.iter().for_each(|roles| roles.worker.end_session());
        let Err(mut suspension) = result else { return Ok(()) };
        suspension.cause = self.settings.secrets.redact(&suspension.cause).into_owned();
        // Errors here are ignored, so that they do not hide the suspension's cause. The next attempt cleans up again.
        if let Some(sandbox) = live {
            sandbox.suspend().await.ok();
        }
        self.task_env.launcher.clear(&self.dir.join(GRADING)).await.ok();
        context
            .record(Event::Suspended {
                ending: suspension.ending,
                cause: suspension.cause.clone(),
                is_rejection: suspension.is_rejection,
            })
            .await
            .ok();
        Err(suspension)
    }

    async fn run_steps(&self, context: &mut RunContext<'_>, live: &mut LiveSandbox) -> Result<(), Suspension> {
        let isolation = self.task_env.launcher.isolation(&self.task_env.spec);
        let addresses = self.settings.addresses.clone();
        context
            .record(Event::AttemptStarted { version: env!("CARGO_PKG_VERSION").into(), isolation, addresses })
            .await?;
        for (index, (step, roles)) in self.task.steps.iter().zip(self.roles_by_step).enumerate() {
            if context.state().episodes.len() == index && !self.open_step(context, live, index).await? {
                break;
            }
            let mut has_suspected_loss = false;
            while context.state().episodes[index].verdict.is_none() {
                match context.state().episodes[index].end {
                    None => self.run_episode(context, live, roles).await?,
                    Some(_) => {
                        let graded = self.grade_step(context, live, &mut has_suspected_loss).await;
                        // Each further attempt would pay for another recall, and take its calls for progress.
                        let is_final = context.episode()?.setbacks.recalled_from.is_some();
                        graded.map_err(|suspension| Suspension { is_final, ..suspension })?
                    }
                }
            }
            if self.ends_the_run(step, &context.state().episodes[index]) {
                break;
            }
        }
        discard(live).await?;
        for folder in [SANDBOX, GRADING] {
            self.task_env.launcher.clear(&self.dir.join(folder)).await?;
        }
        Ok(context.record(Event::Closed).await?)
    }

    pub(super) fn purpose(&self) -> Purpose {
        if self.settings.method.worker == WorkerName::Oracle { Purpose::Solve } else { Purpose::Work }
    }

    /// The episode at `index` of each of the panel's runs on the same task.
    pub(super) fn other_episodes(&self, index: usize) -> Vec<Episode> {
        let episode = |dir: PathBuf| journal::read_run(&dir).ok()?.episodes.into_iter().nth(index);
        // A run's folder is its task's, then its method's, then its repeat's.
        let folders_in = |dir: &Path| dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let methods = self.dir.ancestors().nth(2).into_iter().flat_map(folders_in);
        methods.flat_map(|method| Vec::from_iter(folders_in(&method))).filter_map(episode).collect()
    }

    /// Sets up the step and starts its episode. False if the set-up fails after an earlier step has failed the run.
    async fn open_step(&self, context: &mut RunContext<'_>, live: &mut LiveSandbox, index: usize) -> Result<bool> {
        let step = &self.task.steps[index];
        let last_state = context.state().episodes.last().and_then(|last| Some(last.end.as_ref()?.state.clone()));
        if let Err(error) = self.set_up(live, step, last_state.as_ref()).await? {
            let Some(state) = last_state else { return Err(error) };
            let episodes = &context.state().episodes;
            if episodes.iter().any(fails_the_run) {
                return Ok(false);
            }
            discard(live).await?;
            let others =
                self.other_episodes(index).into_iter().filter(|other| other.ending() != Some(Ending::SetupFailed));
            let starts =
                episodes.last().map(|last| last.start.clone()).into_iter().chain(others.map(|other| other.start));
            if !self.task.can_be_set_up(index, self.task_env, &Vec::from_iter(starts), &self.dir.join(GRADING)).await? {
                return Err(error);
            }
            if let Err(error) = self.set_up(live, step, Some(&state)).await? {
                context.note(&self.step_started(context, index, ".", state.clone(), None, None)?)?;
                let ended = Event::Ended { ending: Ending::SetupFailed, detail: format!("{error:#}"), state };
                return context.note(&ended).map(|()| true);
            }
        }
        let sandbox = &**live.as_ref().context("no sandbox was set up")?;
        if let Some(warm_up) = step.warm_up.as_ref().filter(|_| self.settings.method.runs_real_commands()) {
            sandbox.exec(warm_up).await?;
        }
        if self.settings.method.runs_real_commands() && step.may_reach_other_runs(self.task_env)? {
            tracing::warn!("{SHARED_PORTS}");
        }
        // With no sandbox the full path is this run's alone, and would lead a fork's Worker to its parent's folder.
        let is_on_host = matches!(self.task_env.launcher.engine, Engine::Host);
        let workdir = if is_on_host { ".".into() } else { sandbox.path(Place::Workspace) };
        let briefing = match &self.roles_by_step[index].reviewer {
            Some(reviewer) => reviewer.prepare(sandbox).await?,
            None => None,
        };
        let may_have_services = step.setup.is_some() || self.task_env.spec.compose.is_some();
        let running = if may_have_services { sandbox.services().await? } else { Services::default() };
        let state = self.task.save(sandbox).await?;
        context.record(self.step_started(context, index, &workdir, state, Some(&running), briefing)?).await?;
        services::note(context, running)?;
        services::note_refusals(context, sandbox).map(|_| true)
    }

    /// The inner error may be the fault of the files that the last step left.
    pub(super) async fn set_up(
        &self,
        live: &mut LiveSandbox,
        step: &Step,
        last_state: Option<&SavedState>,
    ) -> Result<Result<()>> {
        let dir = self.dir.join(SANDBOX);
        let sandbox = match (live.take(), last_state) {
            (Some(sandbox), _) => sandbox,
            (None, Some(state)) => match self.task_env.start(self.purpose(), &dir, Some(state)).await {
                Err(error) if error.is::<Unstartable>() => return Ok(Err(error)),
                started => started?.into(),
            },
            (None, None) => self.task.open(self.task_env, self.purpose(), &dir).await?.into(),
        };
        step.set_up(&**live.insert(sandbox)).await
    }

    fn step_started(
        &self,
        context: &RunContext<'_>,
        index: usize,
        workdir: &str,
        state: SavedState,
        running: Option<&Services>,
        briefing: Option<String>,
    ) -> Result<Event> {
        let step = &self.task.steps[index];
        let prompts = context.prompts();
        let prompt = prompts.worker_task(&step.instruction, workdir, context.limits().budget(0))?;
        let before = context.state().episodes.last().map(|last| last.services.as_left());
        let notice = before.zip(running).and_then(|(before, now)| services::notice_of_new_step(&before, now));
        let notice = notice.or(briefing.map(Into::into));
        let agent_timeout = step.agent_timeout.filter(|_| self.settings.method.uses_task_time);
        Ok(Event::StepStarted {
            step: step.name.clone(),
            task: step.instruction.clone(),
            system: self.roles_by_step[index].worker.system(prompts)?,
            prompt: notice.map_or(prompt.clone(), |notice| format!("{prompt}\n\n{notice}").into()),
            state,
            agent_millis: agent_timeout.map(|timeout| timeout.as_millis() as u64),
            last_step_decides: step.last_step_decides,
        })
    }

    async fn run_episode(
        &self,
        context: &mut RunContext<'_>,
        live: &mut LiveSandbox,
        roles: &Roles,
    ) -> Result<(), Suspension> {
        if live.is_none() {
            let (sandbox, setback) = match self.recover(&context.state().episodes).await {
                Ok(recovered) => recovered,
                Err(error) => return self.fail_for_workspace(context, error).await,
            };
            *live = Some(sandbox);
            setback.map_or(Ok(()), |setback| context.note(&Event::SetBack { setback }))?;
        }
        if !self.can_replay() {
            self.restart_set_up_servers(context, live).await?;
        }
        let sandbox = &**live.as_ref().context("no sandbox was set up")?;
        for marker in [TAKEN_OVER, REBUILDING] {
            disk::remove(&self.dir.join(marker)).context("cannot write to the run's folder")?;
        }
        // A rebuild starts again what the commands that it repeats had started.
        if !context.episode()?.services.lost.is_empty() {
            services::note_now(context, sandbox).await?;
        }
        let tools = Toolbox::new(sandbox, &self.task_env.launcher, context.episode()?.start.workspace);
        let checks = CheckRunner { task_env: self.task_env, dir: self.dir.join(GRADING) };
        let Err(exit) = run_loop(context, roles, &tools, &checks).await;
        // A drive is compared with nothing, so work that is done and paid for stands.
        let exit = if roles.reviewer.is_some() { exit } else { budget::unless_overspent(context, exit) };
        let (ending, detail) = match exit {
            LoopExit::Ended(ending, detail) => (ending, detail),
            LoopExit::Suspended(suspension) => return Err(suspension),
            LoopExit::AtSegmentLimit => return Err(anyhow!("a segment's bound was reached outside a segment").into()),
        };
        let earlier = context.episode()?.setbacks.recalled_from.clone();
        let EarlierEnd { ending, detail, state: kept } = earlier.unwrap_or(EarlierEnd { ending, detail, state: None });
        let save = async {
            services::note_now(context, sandbox).await?;
            // An agent's services would end with it.
            if context.episode()?.services.running.is_empty() {
                roles.worker.end_session();
            }
            match &kept {
                Some(state) => Ok(state.clone()),
                None => self.task.save(sandbox).await,
            }
        };
        match save.await {
            Ok(state) => context.record(Event::Ended { ending, detail, state }).await?,
            Err(error) => self.fail_for_workspace(context, error).await?,
        }
        // The next step must not start from what a recalled Worker changed.
        if kept.is_some() && context.episode()?.services.running.is_empty() {
            discard(live).await?;
        }
        if !self.task.keeps_system_state {
            roles.worker.end_session();
            discard(live).await?;
        }
        Ok(())
    }

    /// Ends the episode as a failure if the Worker's own files caused the error. A drive is suspended instead, so
    /// that the files can be fixed.
    async fn fail_for_workspace(&self, context: &mut RunContext<'_>, error: anyhow::Error) -> Result<(), Suspension> {
        let ending = match self.task.source {
            Source::Repository => return Err(error.into()),
            _ if error.is::<TooLarge>() || LostService::is_over_limit(&error) => Ending::WorkspaceTooLarge,
            _ if error.is::<Unstartable>() => Ending::BrokenEnvironment,
            _ => return Err(error.into()),
        };
        let state = context.episode()?.last_saved().0.clone();
        Ok(context.record(Event::Ended { ending, detail: format!("{error:#}"), state }).await?)
    }

    fn ends_the_run(&self, step: &Step, episode: &Episode) -> bool {
        let failure = episode.verdict.as_ref().and_then(|verdict| verdict.failure);
        (self.settings.conditions.fail_fast && fails_the_run(episode))
            || failure.is_some_and(Ending::leaves_nothing_to_grade)
            || episode.verdict.as_ref().is_some_and(|verdict| !step.meets_min_reward(verdict))
    }
}

/// Whether the episode fails the run under every scoring, whatever the later steps do.
fn fails_the_run(episode: &Episode) -> bool {
    !episode.last_step_decides && StepOutcome::of(episode).fails_under_every_scoring()
}

pub(super) async fn discard(live: &mut LiveSandbox) -> Result<()> {
    match live.take() {
        Some(sandbox) => sandbox.discard().await,
        None => Ok(()),
    }
}
