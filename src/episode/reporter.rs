//! The Reporter's loop: it may read the workspace, and must end by handing in a valid report.

use anyhow::Context;

use super::context::RunContext;
use super::role_model::{RoleModel, View};
use super::tools::ReadOnly;
use super::{LoopResult, end};
use crate::journal::Event;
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
        let (chosen, started) = (ReplyKind::of(&reply), Stopwatch::start());
        let (result, notice) = match &chosen {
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
        let result = result.unwrap_or_else(|| chosen.refusal());
        let notice = notice.map(|notice| context.prompts().notice(notice)).transpose()?;
        let notice = notice.or(matches!(chosen, ReplyKind::UnparsedCall).then(|| UNPARSED_CALL.into()));
        let (results, millis) = (turn::results(result, reply.calls.len()), started.millis());
        context.record(Event::Settled { role: Role::Reporter, results, notice, millis }).await?;
    }
}

async fn ask(context: &mut RunContext<'_>, role_model: &RoleModel) -> LoopResult<std::sync::Arc<Reply>> {
    let (episode, limits, prompts) = (context.episode()?, context.limits(), context.prompts());
    let cycle = episode.cycles.last().context("no cycle has started")?;
    let own_turns = cycle.reporter.iter().filter_map(Entry::as_turn).count();
    if own_turns >= limits.max_reporter_turns as usize {
        return end(Ending::ReporterFailed, format!("no valid report in {} turns", limits.max_reporter_turns));
    }
    if cycle.reporter_millis / 1000 >= limits.max_reporter_seconds.into() {
        return end(Ending::ReporterFailed, format!("no valid report in {} s", limits.max_reporter_seconds));
    }
    let (task, history, own) = (episode.task.clone(), episode.worker.clone(), cycle.reporter.clone());
    // One cut runs over the quoted turns and then over the Reporter's own.
    let quoted_turns = cycle.turns as usize;
    let under = |compaction: Compaction| {
        let prompt = prompts.reporter_prompt(&task, &history, compaction.within(quoted_turns))?;
        let entries = compaction.after(quoted_turns).apply(&[&[prompt], own.as_slice()].concat());
        Ok(Conversation { system: prompts.system(Role::Reporter)?, entries })
    };
    role_model.ask(context, View { units: quoted_turns + own_turns, under }).await
}
