//! The Reporter's loop: it may read the workspace, and must end by handing in a valid report.

use anyhow::Context;

use super::scribe::Scribe;
use super::seat::{Seat, View};
use super::tools::ReadOnly;
use super::{Flow, end};
use crate::journal::Event;
use crate::protocol::compaction::Cut;
use crate::protocol::ending::Ending;
use crate::protocol::message::{Conversation, Entry, Reply, Role};
use crate::protocol::prompts::Notice;
use crate::protocol::report::Report;
use crate::protocol::tools::ROUND_REPORT;
use crate::protocol::turn::{self, Move, UNPARSED_CALL};
use crate::util::stopwatch::Stopwatch;

pub async fn report(scribe: &mut Scribe<'_>, seat: Option<&Seat>, tools: &ReadOnly<'_>) -> Flow {
    let Some(seat) = seat else { return Ok(scribe.record(Event::Unreported).await?) };
    loop {
        let reply = match scribe.episode()?.unsettled_reply(Role::Reporter) {
            Some(reply) => reply,
            None => ask(scribe, seat).await?,
        };
        let (chosen, started) = (Move::of(&reply), Stopwatch::start());
        let (result, notice) = match &chosen {
            Move::Call { name: ROUND_REPORT, arguments } => {
                match Report::validate(arguments, scribe.episode()?.turns()) {
                    Ok(report) => return Ok(scribe.record(Event::Reported { cited: report.cited().to_vec() }).await?),
                    Err(errors) => (Some(format!("error: {}", errors.join("; "))), Some(Notice::ReportRejected)),
                }
            }
            Move::Call { name, arguments } => (tools.call(name, arguments).await?, None),
            Move::CutOff => (None, Some(Notice::CutOff)),
            Move::Blank | Move::Text => (None, Some(Notice::ReportMissing)),
            Move::UnparsedCall | Move::MalformedCall(_) => (None, None),
        };
        let result = result.unwrap_or_else(|| chosen.refusal());
        let notice = notice.map(|notice| scribe.prompts().notice(notice)).transpose()?;
        let notice = notice.or(matches!(chosen, Move::UnparsedCall).then(|| UNPARSED_CALL.into()));
        let (results, millis) = (turn::results(result, reply.calls.len()), started.millis());
        scribe.record(Event::Settled { role: Role::Reporter, results, notice, millis }).await?;
    }
}

async fn ask(scribe: &mut Scribe<'_>, seat: &Seat) -> Flow<std::sync::Arc<Reply>> {
    let (episode, limits, prompts) = (scribe.episode()?, scribe.limits(), scribe.prompts());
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
    let under = |cut: Cut| {
        let prompt = prompts.reporter_prompt(&task, &history, cut.within(quoted_turns))?;
        let entries = cut.after(quoted_turns).apply(&[&[prompt], own.as_slice()].concat());
        Ok(Conversation { system: prompts.system(Role::Reporter)?, entries })
    };
    seat.ask(scribe, View { units: quoted_turns + own_turns, under }).await
}
