//! Workers: a model that calls tools, the reference solution, and one that does nothing.

use std::sync::Arc;

use async_trait::async_trait;

use super::context::RunContext;
use super::conversation_cache::ConversationCache;
use super::role_model::{ConversationView, RoleModel};
use super::tools::Toolbox;
use super::{LoopExit, LoopResult, budget, end, services};
use crate::journal::{Episode, Event};
use crate::protocol::compaction::Compaction;
use crate::protocol::ending::Ending;
use crate::protocol::limits::MAX_BLANK_REPLIES;
use crate::protocol::message::{Conversation, Entry, Reply, Role};
use crate::protocol::prompts::{Notice, PromptError, Prompts};
use crate::protocol::tools::WriteTool;
use crate::protocol::turn::{self, INTERRUPTED, ReplyKind, SEGMENT_IS_OVER, TIME_IS_UP, UNPARSED_CALL};
use crate::task::Step;
use crate::util::stopwatch::Stopwatch;
use crate::util::text::Text;

#[async_trait]
pub trait Worker: Send + Sync {
    fn system(&self, prompts: &Prompts) -> Result<Text, PromptError> {
        prompts.system(Role::Worker)
    }

    /// A team's member of this name, other than its default.
    fn member(&self, _name: &str) -> Option<&dyn Worker> {
        None
    }

    /// Ends any process that it keeps between assignments.
    fn end_session(&self) {}

    /// Works on the latest assignment, until `HandedBack` is recorded, or returns between turns to be called again. It
    /// reads [`Episode::own_conversation`], and returns the error of [`allow_another_turn`], which it calls between turns.
    async fn work(&self, context: &mut RunContext<'_>, tools: &Toolbox<'_>) -> LoopResult;
}

#[async_trait]
impl Worker for RoleModel {
    async fn work(&self, context: &mut RunContext<'_>, tools: &Toolbox<'_>) -> LoopResult {
        let mut cache = ConversationCache::default();
        loop {
            let (reply, is_resumed) = match context.episode()?.unsettled_reply(Role::Worker) {
                Some(reply) => (reply, true),
                None => (next_reply(self, context, &mut cache).await?, false),
            };
            let reply_kind = ReplyKind::of(&reply);
            let started = Stopwatch::start();
            if reply_kind.is_hand_back() {
                let results = vec!["Handed back.".into(); reply.calls.len()];
                return Ok(context.record(Event::HandedBack { results }).await?);
            }
            let time_left = context.episode()?.agent_time_left();
            let result = match &reply_kind {
                ReplyKind::Call { .. } if context.episode()?.was_asked_to_hand_back() => Some(SEGMENT_IS_OVER.into()),
                ReplyKind::Call { name, .. } if is_resumed && name.parse::<WriteTool>().is_ok() => {
                    Some(INTERRUPTED.into())
                }
                ReplyKind::Call { .. } if time_left.is_some_and(|left| left.is_zero()) => Some(TIME_IS_UP.into()),
                ReplyKind::Call { name, arguments } => tools.call(name, arguments, time_left).await?,
                _ => None,
            };
            let mut result = result.unwrap_or_else(|| reply_kind.refusal());
            // Only a command reaches the network, and clients do not show why a proxy refused them.
            if let Some(running) = tools.take_services() {
                services::note(context, running)?;
                let refusals = services::note_refusals(context, tools.sandbox())?;
                result.extend(refusals.iter().map(|refusal| format!("\n[{refusal}]")));
            }
            let notice = match reply_kind {
                ReplyKind::CutOff => Some(context.prompts().notice(Notice::CutOff)?),
                ReplyKind::Blank => Some(context.prompts().notice(Notice::Blank)?),
                ReplyKind::UnparsedCall => Some(UNPARSED_CALL.into()),
                _ => None,
            };
            let results = turn::results(result, reply.calls.len());
            let millis = started.millis();
            context.record(Event::Settled { role: Role::Worker, results, notice, millis }).await?;
            if is_resumed || context.has_instruction() {
                return Ok(());
            }
        }
    }
}

async fn next_reply(
    model: &RoleModel,
    context: &mut RunContext<'_>,
    cache: &mut ConversationCache,
) -> LoopResult<Arc<Reply>> {
    allow_another_turn(context)?;
    let render = &|episode: &Episode, compaction: Compaction| {
        let Conversation { system, entries } = episode.own_conversation();
        Ok(Conversation { system, entries: compaction.apply(&entries) })
    };
    let units = context.episode()?.replies(Role::Worker);
    model.ask(context, ConversationView { units, render }, cache).await
}

pub(super) fn allow_another_turn(context: &RunContext<'_>) -> LoopResult {
    let episode = context.episode()?;
    let limits = context.limits();
    budget::check(context)?;
    check_agent_time(episode)?;
    if blank_replies(episode) >= MAX_BLANK_REPLIES as usize {
        return end(Ending::WorkerSilent, format!("{MAX_BLANK_REPLIES} empty replies in a row"));
    }
    if context.budget()?.left == 0 {
        return end(Ending::OutOfTurns, format!("the Worker used its {} turns", limits.max_turns));
    }
    if episode.agent_millis.is_none() && episode.counted_use().millis / 1000 >= limits.max_worker_seconds.into() {
        return end(Ending::OutOfTime, format!("the Worker used its {} s", limits.max_worker_seconds));
    }
    if episode.is_at_segment_limit() { Err(LoopExit::AtSegmentLimit) } else { Ok(()) }
}

pub(super) fn check_agent_time(episode: &Episode) -> LoopResult {
    match episode.agent_millis.filter(|limit| episode.counted_use().millis >= *limit) {
        Some(limit) => end(Ending::AgentTimeout, format!("the Worker used the task's {} s", limit as f64 / 1e3)),
        None => Ok(()),
    }
}

/// The number of consecutive blank replies at the end of this segment. Replies that were cut off are ignored.
fn blank_replies(episode: &Episode) -> usize {
    let segment = episode.worker.entries.iter().rev().take_while(|entry| !matches!(entry, Entry::Prompt(_)));
    let whole = segment.filter_map(Entry::as_turn).filter(|turn| !turn.reply.cut_off);
    whole.take_while(|turn| matches!(ReplyKind::of(&turn.reply), ReplyKind::Blank)).count()
}

pub struct Oracle(pub Step);

#[async_trait]
impl Worker for Oracle {
    async fn work(&self, context: &mut RunContext<'_>, tools: &Toolbox<'_>) -> LoopResult {
        self.0.solve(tools.sandbox()).await?;
        Nop.work(context, tools).await
    }
}

pub struct Nop;

#[async_trait]
impl Worker for Nop {
    async fn work(&self, context: &mut RunContext<'_>, _: &Toolbox<'_>) -> LoopResult {
        Ok(context.record(Event::HandedBack { results: Vec::new() }).await?)
    }
}
