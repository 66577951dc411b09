//! A Reporter that summarises the Worker's latest assignment, and cites its checks and its last message.

use serde_json::json;

use super::{Quoted, calling, quoted_sections, task_in};
use crate::protocol::message::{Conversation, Reply};
use crate::protocol::report::FIELDS;
use crate::protocol::tools::ROUND_REPORT;
use crate::util::text::one_line;

pub fn reply(conversation: &Conversation) -> Reply {
    let parts = conversation.entries.first().map(|entry| entry.user_parts()).unwrap_or_default();
    let title = parts.first().and_then(|part| task_in(part).trim().lines().next()).unwrap_or_default();
    let latest = parts.iter().nth_back(1).map_or("", |part| part);
    let assignment = latest.lines().skip_while(|line| !line.contains("<assignment mode=")).nth(1).unwrap_or_default();
    let sections = quoted_sections(latest.lines());

    let edits = sections.iter().filter(|section| section.heading == "Worker called create:").count();
    let last_message = sections.last().map(|Quoted { turn, body, .. }| format!("\"{}\" [{turn}]", one_line(body, 300)));
    let is_check =
        |pair: &&[Quoted<'_>]| ["run_command:", "get_status:"].iter().any(|tool| pair[0].heading.ends_with(tool));
    let describe = |pair: &[Quoted<'_>]| {
        let tool = pair[0].heading.trim_start_matches("Worker called ").trim_end_matches(':');
        format!("- `{tool}` gave: {} [{}]", one_line(&pair[1].body, 200), pair[0].turn)
    };
    let checks: Vec<_> = sections.windows(2).filter(is_check).map(describe).collect();

    let [context, history, evidence, issues] = FIELDS;
    let report = json!({
        context: format!("Overall task: {}\n\nLatest assignment: {}", title.trim_start_matches("# "), assignment.trim()),
        history: format!("Files written for this assignment: {edits}. The Worker's last word: {}", last_message.unwrap_or_default()),
        evidence: if checks.is_empty() { "No check was run.".to_owned() } else { checks.join("\n") },
        issues: "A check shows only what it covers. The rest is the Worker's own account.",
    });
    calling(ROUND_REPORT, report)
}
