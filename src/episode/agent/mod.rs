//! A Worker that is an external agent, with its own tools and its own conversation, inside the sandbox.
//!
//! This is the one loop for all of them. A [`Session`] hides the protocol: `acp`, or the `headless` mode of Claude Code
//! and Codex.

mod acp;
mod headless;
mod prompt;
mod rpc;
mod session;
mod transcript;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::{debug, warn};

use self::acp::AcpSession;
pub use self::acp::AgentLaunch;
use self::headless::HeadlessSession;
use self::session::{AgentPrompts, Session};
use self::transcript::{FinishedCall, Transcript};
use super::context::RunContext;
use super::role_model::suspension_of;
use super::tools::Toolbox;
use super::worker::{Worker, allow_another_turn};
use super::{LoopExit, LoopResult, Suspension, budget, end};
use crate::journal::{Call, Event};
use crate::model::Fault;
use crate::model::agent::{AgentEvent, AgentFault, InstalledAgent, TurnEnd};
use crate::protocol::ending::{Ending, Unscored};
use crate::protocol::message::{Reply, Role, ToolCall};
use crate::protocol::prompts::{PromptError, Prompts};
use crate::protocol::turn::INTERRUPTED;
use crate::sandbox::{Place, Sandbox};
use crate::util::stopwatch::Stopwatch;
use crate::util::text::{Text, is_blank, one_line};

/// The most faults in one assignment. An agent that gets a little further each time would otherwise be restarted for
/// ever.
const MAX_FAULTS: u32 = 3;
/// What an agent may take to stop at a segment's bound, and still keep its process.
const STOP_TIME: Duration = Duration::from_secs(10);
const MAX_CALLS_AFTER_STOP: u32 = 4;

pub struct Agent {
    program: AgentProgram,
    /// Kept between assignments, with the servers that the agent has started.
    session: Mutex<Option<Box<dyn Session>>>,
    faults: AtomicU32,
}

pub enum AgentProgram {
    Acp(AgentLaunch),
    /// `is_confined` is false for `--sandbox host`.
    Installed {
        agent: Box<InstalledAgent>,
        is_confined: bool,
    },
}

/// Why an assignment stopped before the agent's final answer.
enum AssignmentError {
    Fault(AgentFault),
    LoopExit(LoopExit),
}

impl<T: Into<LoopExit>> From<T> for AssignmentError {
    fn from(cause: T) -> Self {
        Self::LoopExit(cause.into())
    }
}

/// One try at an assignment.
struct Progress {
    transcript: Transcript,
    /// Since the last turn.
    clock: Stopwatch,
    /// Why the gateway refused the agent a call, if it did.
    withheld: Option<Suspension>,
}

#[async_trait]
impl Worker for Agent {
    fn system(&self, prompts: &Prompts) -> Result<Text, PromptError> {
        prompts.agent_system()
    }

    async fn work(&self, context: &mut RunContext<'_>, tools: &Toolbox<'_>) -> LoopResult {
        match context.episode()?.unsettled_reply(Role::Worker) {
            Some(reply) if reply.calls.is_empty() => return hand_back(context).await,
            Some(_) => return settle(context, INTERRUPTED).await,
            None => {}
        }
        let installed = match &self.program {
            AgentProgram::Installed { agent, .. } => Some(&**agent),
            AgentProgram::Acp(_) => None,
        };
        let mut retries = None;
        let mut may_resume = true;
        loop {
            allow_another_turn(context)?;
            context.hooks.admit().map_err(LoopExit::Suspended)?;
            let turns_before = context.episode()?.turns();
            let mut session = self.take_session(tools.sandbox()).await?;
            let fault = match self.assign(&mut *session, context, tools.sandbox(), may_resume).await {
                Ok(()) => {
                    self.faults.store(0, Ordering::Relaxed);
                    self.keep(session);
                    return hand_back(context).await;
                }
                Err(AssignmentError::LoopExit(cause)) => {
                    self.keep(session);
                    return Err(cause);
                }
                Err(AssignmentError::Fault(fault)) => fault,
            };
            let has_worked = context.episode()?.turns() > turns_before;
            if has_worked {
                (retries, may_resume) = (None, true);
            }
            match (fault, installed) {
                (AgentFault::ConversationLost, _) if may_resume => {
                    warn!("an agent no longer has its conversation, so a new one is told of the work so far");
                    self.keep(session);
                    may_resume = false;
                }
                // The next try renews it first.
                (AgentFault::Provider(failure), Some(agent)) if has_worked && agent.may_need_renewal(&failure) => {
                    self.keep(session);
                }
                (AgentFault::Provider(failure), Some(agent)) => {
                    self.keep(session);
                    let cause = agent.cause_of(&failure);
                    context.record(Event::CallFailed { role: Role::Worker, cause, usage: None }).await?;
                    match retries.get_or_insert_with(|| agent.retries()).wait_after(&failure).await {
                        Ok(()) => {}
                        Err(Fault::Overflow { cause, is_imposed: false, .. }) => {
                            return end(Ending::ContextOverflow, cause);
                        }
                        Err(fault) => return Err(LoopExit::Suspended(suspension_of(fault, context))),
                    }
                }
                (fault, _) => return Err(LoopExit::Suspended(self.suspend_after(session, fault, context).await?)),
            }
        }
    }

    fn end_session(&self) {
        if self.session.lock().take().is_some() {
            debug!("the agent's process is ended");
        }
    }
}

impl Agent {
    pub fn new(program: AgentProgram) -> Self {
        Self { program, session: Mutex::default(), faults: AtomicU32::new(0) }
    }

    /// What the journal keeps its conversation under. A team has several, and a resume may change a member's program.
    fn conversation_key(&self, context: &RunContext<'_>) -> String {
        match &self.program {
            AgentProgram::Installed { agent, .. } => {
                format!("{}/{}", context.state().member(), agent.installation.kind)
            }
            AgentProgram::Acp(_) => context.state().member().to_owned(),
        }
    }

    async fn take_session(&self, sandbox: &dyn Sandbox) -> anyhow::Result<Box<dyn Session>> {
        let kept = self.session.lock().take();
        Ok(match (kept, &self.program) {
            (Some(session), _) => session,
            (None, AgentProgram::Acp(launch)) => Box::new(AcpSession::start(launch, sandbox).await?),
            (None, AgentProgram::Installed { agent, is_confined }) => {
                Box::new(HeadlessSession::start(agent, *is_confined, sandbox).await?)
            }
        })
    }

    /// An agent that was cut off in its work is ended instead.
    fn keep(&self, session: Box<dyn Session>) {
        *self.session.lock() = Some(session).filter(|session| session.is_idle());
    }

    /// Sends one prompt, and records the agent's tool calls, what it paid, and its final answer.
    async fn assign(
        &self,
        session: &mut dyn Session,
        context: &mut RunContext<'_>,
        sandbox: &dyn Sandbox,
        may_resume: bool,
    ) -> Result<(), AssignmentError> {
        session.get_ready(&sandbox.path(Place::Workspace)).await.map_err(AssignmentError::Fault)?;
        // That may have been a long wait for a login.
        context.hooks.admit().map_err(LoopExit::Suspended)?;
        let episode = context.episode()?;
        session.begin(AgentPrompts {
            opening: prompt::opening(episode, context.prompts())?,
            continuation: prompt::continuation(episode),
            conversation: episode.agent_conversations.get(&self.conversation_key(context)).filter(|_| may_resume),
        })?;

        let mut progress = Progress { transcript: Transcript::default(), clock: Stopwatch::start(), withheld: None };
        let turn_end = self.follow(session, context, sandbox, &mut progress).await;
        for bill in session.look_up_cost(sandbox).await.into_iter().chain(session.finish().await) {
            self.record_event(bill, context, &mut progress).await?;
        }
        let Progress { transcript, mut clock, withheld } = progress;
        match (turn_end, withheld) {
            (Err(AssignmentError::Fault(_)), Some(suspension)) => Err(LoopExit::Suspended(suspension).into()),
            (Err(error), _) => Err(error),
            (Ok(TurnEnd::Finished), _) if transcript.is_empty() => {
                Err(AssignmentError::Fault(AgentFault::Failed("it answered with no words and no tool call".into())))
            }
            (Ok(TurnEnd::Finished), _) => {
                // Once its last words are recorded, nothing else would say which services a kill has ended.
                super::services::note_now(context, sandbox).await?;
                Ok(record(context, &transcript.said, None, &mut clock).await?)
            }
            (Ok(TurnEnd::Unfinished(reason)), _) => {
                // Its words are no turn, since a resume would take that for a hand-back.
                let said =
                    (!is_blank(&transcript.said)).then(|| format!(", saying {:?}", one_line(&transcript.said, 500)));
                let detail = format!("the agent stopped with `{}`{}", one_line(&reason, 100), said.unwrap_or_default());
                Ok(end(Ending::Unfinished, detail)?)
            }
        }
    }

    async fn follow(
        &self,
        session: &mut dyn Session,
        context: &mut RunContext<'_>,
        sandbox: &dyn Sandbox,
        progress: &mut Progress,
    ) -> Result<TurnEnd, AssignmentError> {
        let limit = context.limits().max_worker_seconds;
        let used = Duration::from_millis(context.episode()?.counted_use().millis);
        let agent_time_left = context.episode()?.agent_time_left();
        let time_left = agent_time_left.unwrap_or(Duration::from_secs(limit.into()).saturating_sub(used));
        let assignment_clock = Stopwatch::start();
        let began = Instant::now();
        let out_of_time = || began + time_left + assignment_clock.frozen();
        let turn_end = loop {
            let idle = session.idle_timeout(progress.transcript.is_in_a_call());
            let wait = Stopwatch::start();
            match session.next(out_of_time().min(Instant::now() + idle)).await {
                Ok(AgentEvent::Ended(turn_end)) => break Ok(turn_end),
                Ok(AgentEvent::ToolCall(update)) => {
                    if let Some(finished) = progress.transcript.apply(update) {
                        record_call(context, finished, &mut progress.clock).await?;
                        for bill in session.look_up_cost(sandbox).await {
                            self.record_event(bill, context, progress).await?;
                        }
                        match allow_another_turn(context) {
                            Err(LoopExit::AtSegmentLimit) => {
                                self.stop_at_limit(session, context, progress).await?;
                                return Err(LoopExit::AtSegmentLimit.into());
                            }
                            allowed => allowed?,
                        }
                        allow_more_spending(session, context)?;
                    }
                }
                Ok(event) => self.record_event(event, context, progress).await?,
                Err(AgentFault::Hung) if !wait.frozen().is_zero() => {}
                Err(fault) => break Err(fault),
            }
        };
        while let Some(finished) = progress.transcript.close_unfinished() {
            record_call(context, finished, &mut progress.clock).await?;
        }
        match turn_end {
            Err(AgentFault::Hung) if Instant::now() >= out_of_time() && agent_time_left.is_some() => {
                Ok(end(Ending::AgentTimeout, "the Worker used the task's time")?)
            }
            Err(AgentFault::Hung) if Instant::now() >= out_of_time() => {
                Ok(end(Ending::OutOfTime, format!("the Worker used its {limit} s"))?)
            }
            turn_end => turn_end.map_err(AssignmentError::Fault),
        }
    }

    /// Records the calls that the agent makes before it stops. One that does not stop is ended.
    async fn stop_at_limit(
        &self,
        session: &mut dyn Session,
        context: &mut RunContext<'_>,
        progress: &mut Progress,
    ) -> LoopResult {
        let deadline = Instant::now() + STOP_TIME;
        let mut calls_left = if session.ask_to_stop() { MAX_CALLS_AFTER_STOP } else { 0 };
        while calls_left > 0 {
            match session.next(deadline).await {
                Ok(AgentEvent::ToolCall(update)) => {
                    let Some(finished) = progress.transcript.apply(update) else { continue };
                    record_call(context, finished, &mut progress.clock).await?;
                    calls_left -= 1;
                }
                Ok(AgentEvent::CallWaits(refused)) => drop(refused),
                Ok(AgentEvent::Ended(_)) | Err(_) => break,
                Ok(event) => self.record_event(event, context, progress).await?,
            }
        }
        while let Some(finished) = progress.transcript.close_unfinished() {
            record_call(context, finished, &mut progress.clock).await?;
        }
        Ok(())
    }

    async fn record_event(
        &self,
        event: AgentEvent,
        context: &mut RunContext<'_>,
        progress: &mut Progress,
    ) -> LoopResult {
        let role = Role::Worker;
        match event {
            AgentEvent::Said(text) => progress.transcript.hear(&text),
            AgentEvent::CallWaits(admission) => match context.hooks.admit() {
                Ok(()) => {
                    budget::check(context)?;
                    admission.send(()).ok();
                }
                Err(suspension) => progress.withheld = Some(suspension),
            },
            AgentEvent::Conversation(conversation) => {
                let agent = self.conversation_key(context);
                context.record(Event::ConversationKept { agent, conversation }).await?;
            }
            AgentEvent::Billed { usage, version, kept } => {
                let version = version.map(|version| one_line(&version, 200));
                let kept = kept.map(|conversation| Box::new((self.conversation_key(context), conversation)));
                context.record(Event::Billed { role, usage, version, kept }).await?;
            }
            AgentEvent::CallFailed { cause, usage } => {
                context.record(Event::CallFailed { role, cause, usage: Some(usage) }).await?;
            }
            AgentEvent::ToolCall(_) | AgentEvent::Other | AgentEvent::Ended(_) => {}
        }
        Ok(())
    }

    /// Ends the agent. Its fault says nothing about the method, so the run is suspended, and tried again.
    async fn suspend_after(
        &self,
        session: Box<dyn Session>,
        fault: AgentFault,
        context: &mut RunContext<'_>,
    ) -> LoopResult<Suspension> {
        let has_started = session.has_started();
        let mut cause = format!("the agent {fault}{}", if has_started { "" } else { ", as it started" });
        let stderr = session.close().await;
        if !stderr.is_empty() {
            cause += &format!("; its standard error ends: {stderr}");
        }
        context.record(Event::CallFailed { role: Role::Worker, cause: cause.clone(), usage: None }).await?;
        let is_blocking = match fault {
            AgentFault::LoginReplaced => return Ok(Suspension::new(Unscored::SandboxError, cause)),
            AgentFault::LoggedOut(_) => true,
            AgentFault::Hung => false,
            _ => !has_started,
        };
        Ok(Suspension {
            is_blocking,
            is_final: self.faults.fetch_add(1, Ordering::Relaxed) + 1 >= MAX_FAULTS,
            ..Suspension::new(Unscored::ProviderError, cause)
        })
    }
}

/// An agent whose calls pass no gateway can be held to the cap only between its tool calls.
fn allow_more_spending(session: &dyn Session, context: &RunContext<'_>) -> LoopResult {
    match context.hooks.admit() {
        Err(cap) if cap.ending == Unscored::CostCap && !session.has_gateway() => Err(LoopExit::Suspended(cap)),
        _ => Ok(()),
    }
}

async fn record(context: &mut RunContext<'_>, said: &str, call: Option<ToolCall>, clock: &mut Stopwatch) -> LoopResult {
    let text = said.trim().to_owned();
    let reply = Arc::new(Reply { text, calls: call.into_iter().collect(), ..Reply::default() });
    let millis = std::mem::replace(clock, Stopwatch::start()).millis();
    let call = Call { millis, is_billed_apart: true, ..Call::default() };
    Ok(context.record(Event::Replied { role: Role::Worker, reply, call }).await?)
}

async fn record_call(context: &mut RunContext<'_>, finished: FinishedCall, clock: &mut Stopwatch) -> LoopResult {
    let id = format!("call_{}", context.episode()?.turns() + 1);
    let call = ToolCall::new(id, finished.name, finished.arguments);
    record(context, &finished.said, Some(call), clock).await?;
    settle(context, &finished.result).await
}

async fn settle(context: &mut RunContext<'_>, result: &str) -> LoopResult {
    let results = vec![result.into()];
    Ok(context.record(Event::Settled { role: Role::Worker, results, notice: None, millis: 0 }).await?)
}

async fn hand_back(context: &mut RunContext<'_>) -> LoopResult {
    Ok(context.record(Event::HandedBack { results: Vec::new() }).await?)
}
