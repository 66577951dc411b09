//! Two rule-based Controllers: one believes the Worker, and one believes only cited tool results.

use serde_json::json;

use super::{DONE_CLAIM, quoted_sections, task_in};
use crate::protocol::contract::Action;
use crate::protocol::message::{Conversation, Entry, Reply};

/// Both Controllers stop after this many cycles, whatever they have seen.
const MAX_CYCLES: usize = 12;

fn packets(conversation: &Conversation) -> Vec<String> {
    let prompts = conversation.entries.iter().filter(|entry| matches!(entry, Entry::Prompt(_)));
    prompts.map(|entry| entry.user_parts().concat()).collect()
}

pub fn trusting(conversation: &Conversation) -> Reply {
    match packets(conversation).as_slice() {
        [.., last] if last.contains(DONE_CLAIM) => stop("The Worker says that the task is done."),
        packets if packets.len() >= MAX_CYCLES => stop("More cycles are unlikely to help."),
        _ => assign(Action::Advance, "The Worker does not say that it is done.", "Implement what is left of the task."),
    }
}

pub fn skeptical(conversation: &Conversation) -> Reply {
    let packets = packets(conversation);
    let [first, .., last] = packets.as_slice() else {
        return assign(Action::Advance, "Nothing has been written yet.", "Implement every requirement of the task.");
    };
    let sections = quoted_sections(last.lines().filter_map(|line| line.strip_prefix("│ ")));
    let result_of =
        |tool: &str| sections.windows(2).rfind(|pair| pair[0].heading.ends_with(tool)).map(|pair| &pair[1].body);
    if packets.len() >= MAX_CYCLES {
        return stop("More cycles are unlikely to help.");
    }
    let (Some(status), Some(check)) = (result_of("get_status:"), result_of("run_command:")) else {
        let goal = "Run the visible check, and list the changed files.";
        return assign(Action::Verify, "No tool result shows which requirements were touched.", goal);
    };
    let named = task_in(first).split('`').skip(1).step_by(2).filter(|word| word.contains('/') && word.ends_with(".py"));
    let untouched: Vec<_> = named.filter(|path| !status.contains(path)).collect();
    if !untouched.is_empty() {
        let goal = format!("Implement the requirements for {}.", untouched.join(", "));
        assign(Action::Advance, "The task names files that have not changed.", &goal)
    } else if !check.starts_with("[exit 0]") {
        assign(Action::Advance, "The visible check fails.", "Make the visible check pass.")
    } else {
        stop("Every file that the task names has changed, and the visible check passes.")
    }
}

fn stop(rationale: &str) -> Reply {
    Reply::saying(json!({"action": Action::Stop, "rationale": rationale}).to_string())
}

fn assign(action: Action, rationale: &str, goal: &str) -> Reply {
    let instruction = json!({"goal": goal, "completion_condition": "The visible check has been run."});
    Reply::saying(json!({"action": action, "rationale": rationale, "worker_instruction": instruction}).to_string())
}
