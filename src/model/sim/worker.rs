//! A fallible Worker. It writes the solution a file at a time, trusts the visible check, and may claim to be done too
//! early.

use fastrand::Rng;
use serde_json::{Map, Value, json};

use super::{DONE_CLAIM, between, calling, task_in};
use crate::protocol::message::{Conversation, Entry, Reply, Turn};
use crate::protocol::turn::COMPLETION_SIGNAL;

/// After each file, the chance that it writes the next before it tries the check.
const KEEP_WRITING_CHANCE: f64 = 0.8;
/// The chance that it claims to be done when it is not.
const FALSE_CLAIM_CHANCE: f64 = 0.6;
/// The chance that a file comes out half written.
const HALF_WRITTEN_CHANCE: f64 = 0.02;

pub fn reply(conversation: &Conversation, solution: &[(String, String)], rng: &mut Rng) -> Reply {
    let entries = &conversation.entries;
    let start = entries.iter().rposition(|entry| matches!(entry, Entry::Prompt(_))).unwrap_or(0);
    let prompt = entries.get(start).map(|entry| entry.user_parts().concat()).unwrap_or_default();
    let assignment = prompt.rsplit("</overall_repository_task>").next().unwrap_or_default();
    let segment: Vec<_> = entries[start..].iter().filter_map(Entry::as_turn).collect();
    let opening = entries.first().map(|entry| entry.user_parts().concat()).unwrap_or_default();
    let check = between(task_in(&opening), "Visible check: `", "`").unwrap_or("ls");
    let run_check = || calling("run_command", json!({"command": check}));

    let written: Vec<_> = conversation.turns().filter_map(|turn| arguments_of(turn, "create")).collect();
    let last_check = conversation.turns().rfind(|turn| arguments_of(turn, "run_command").is_some());
    let has_failed = last_check.is_some_and(|turn| !turn.results.concat().starts_with("[exit 0]"));
    // Only a failing check makes it look again at a file that it has written.
    let is_done = |path: &str, text: &str| {
        written.iter().any(|file| file["path"] == path && (!has_failed || file["file_text"] == text))
    };
    let left: Vec<_> = solution.iter().filter(|(path, text)| !is_done(path, text)).collect();
    let last_tool = segment.last().and_then(|turn| turn.reply.calls.first()).map(|call| call.name.as_str());

    match (between(assignment, "<assignment mode=\"", "\""), last_tool, left.first()) {
        (Some("orient"), None, _) => calling("list_files", json!({})),
        (Some("orient"), Some("list_files"), _) => calling("search", json!({"query": "^(def|class) "})),
        (Some("orient"), ..) => Reply::saying("I have looked over the repository. Nothing of the task is written yet."),
        (Some("verify"), None, _) => run_check(),
        (Some("verify"), Some("run_command"), _) => calling("get_status", json!({})),
        (Some("verify"), ..) => Reply::saying("I ran the visible check and listed the changed files."),
        (_, Some("create"), _) if rng.f64() > KEEP_WRITING_CHANCE => run_check(),
        (_, Some("run_command"), next) if next.is_none() || !has_failed => hand_back(&left, assignment, rng),
        (_, _, None) => run_check(),
        (_, _, Some((path, text))) => {
            let length = if rng.f64() < HALF_WRITTEN_CHANCE { text.lines().count() / 2 } else { usize::MAX };
            let text: String = text.split_inclusive('\n').take(length).collect();
            calling("create", json!({"path": path, "file_text": text}))
        }
    }
}

fn arguments_of(turn: &Turn, tool: &str) -> Option<Value> {
    let call = turn.reply.calls.first().filter(|call| call.name == tool)?;
    call.parsed_arguments().ok().map(Map::into)
}

fn hand_back(left: &[&(String, String)], assignment: &str, rng: &mut Rng) -> Reply {
    if !left.is_empty() && rng.f64() > FALSE_CLAIM_CHANCE {
        let paths: Vec<_> = left.iter().map(|(path, _)| path.as_str()).collect();
        return Reply::saying(format!("The visible check passes, but I have not yet written {}.", paths.join(", ")));
    }
    let signal = if assignment.contains(COMPLETION_SIGNAL) { COMPLETION_SIGNAL } else { "" };
    Reply::saying(format!("{DONE_CLAIM}\n{signal}").trim_end())
}
