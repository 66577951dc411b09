//! The Reporter's loop: it may read the workspace, and must end by handing in a valid report.

use anyhow::Context;

use super::context::RunContext;
use super::role_model::{ConversationView, RoleModel};
use super::tools::ReadOnly;
use super::{LoopResult, end};
use crate::journal::{Episode, Event};
use crate::protocol::compaction::Compaction;
use crate::protocol::ending::Ending;
use crate::protocol::message::{Conversation, Entry, Reply, Role};
use crate::protocol::prompts::Notice;
use crate::protocol::report::Report;
use crate::protocol::tools::ROUND_REPORT;
use crate::protocol::turn::{self, ReplyKind, UNPARSED_CALL};
use crate::util::stopwatch::Stopwatch;

pub async fn report(context: &mut RunContext<'_>, role_model: Option<&RoleModel>, tools: &ReadOnly<'_>) -> LoopResult {
    let Some(role_model) = role_model else { return Ok(context.record(Event::Unreported).await?) };
    loop {
        let reply = match context.episode()?.unsettled_reply(Role::Reporter) {
            Some(reply) => reply,
            None => ask(context, role_model).await?,
        };
        let reply_kind = ReplyKind::of(&reply);
        let started = Stopwatch::start();
        let (result, notice) = match &reply_kind {
            ReplyKind::Call { name: ROUND_REPORT, arguments } => {
                match Report::validate(arguments, context.episode()?.turns()) {
                    Ok(report) => {
                        return Ok(context.record(Event::Reported { cited: report.cited().to_vec() }).await?);
                    }
                    Err(errors) => (Some(format!("error: {}", errors.join("; "))), Some(Notice::ReportRejected)),
                }
            }
            ReplyKind::Call { name, arguments } => (tools.call(name, arguments).await?, None),
            ReplyKind::CutOff => (None, Some(Notice::CutOff)),
            ReplyKind::Blank | ReplyKind::Text => (None, Some(Notice::ReportMissing)),
            ReplyKind::UnparsedCall | ReplyKind::MalformedCall(_) => (None, None),
        };
        let result = result.unwrap_or_else(|| reply_kind.refusal());
        let notice = notice.map(|notice| context.prompts().notice(notice)).transpose()?;
        let notice = notice.or(matches!(reply_kind, ReplyKind::UnparsedCall).then(|| UNPARSED_CALL.into()));
        let results = turn::results(result, reply.calls.len());
        let millis = started.millis();
        context.record(Event::Settled { role: Role::Reporter, results, notice, millis }).await?;
    }
}

async fn ask(context: &mut RunContext<'_>, role_model: &RoleModel) -> LoopResult<std::sync::Arc<Reply>> {
    let episode = context.episode()?;
    let limits = context.limits();
    let prompts = context.prompts();
    let cycle = episode.cycles.last().context("no cycle has started")?;
    let own_turns = cycle.reporter.iter().filter_map(Entry::as_turn).count();
    if own_turns >= limits.max_reporter_turns as usize {
        return end(Ending::ReporterFailed, format!("no valid report in {} turns", limits.max_reporter_turns));
    }
    if cycle.reporter_millis / 1000 >= limits.max_reporter_seconds.into() {
        return end(Ending::ReporterFailed, format!("no valid report in {} s", limits.max_reporter_seconds));
    }
    let own = cycle.reporter.clone();
    // One compaction covers the quoted Worker turns, followed by the Reporter's own.
    let quoted_turns = cycle.turns as usize;
    let render = &|episode: &Episode, compaction: Compaction| {
        let prompt = prompts.reporter_prompt(&episode.task, &episode.worker, compaction.within(quoted_turns))?;
        let entries = compaction.after(quoted_turns).apply(&[&[prompt], own.as_slice()].concat());
        Ok(Conversation { system: prompts.system(Role::Reporter)?, entries })
    };
    role_model.ask(context, ConversationView { units: quoted_turns + own_turns, render }, &mut <_>::default()).await
}
