//! The models that played in `tests/fixtures/released`, which also play when a test resumes it.

use crate::support::drive::{assign, obey};
use crate::support::*;

/// With the fixture's prices, a call costs $1, or $2 for `mock/boss`.
pub fn priced(request: &Request) -> Response {
    playing(request).using(json!({"prompt_tokens": 1000, "completion_tokens": 0}))
}

/// Competent, with an author whose three alternatives have the Worker do nothing.
pub fn playing(request: &Request) -> Response {
    let rest =
        |goal| json!({"action": "advance", "worker_instruction": {"goal": goal, "completion_condition": "Rested."}});
    match request.role() {
        Role::Controller if request.last().contains("<recorded_decision>") => {
            let alternatives = ["Rest once.", "Rest twice.", "Rest thrice."].map(rest);
            say(&json!({"alternatives": alternatives}).to_string())
        }
        Role::Worker if request.segment().0.contains("Rested.") => say("I have rested."),
        _ => competent(request),
    }
}

/// The Worker prints nine long outputs before it answers, to a server whose window is too small for them.
pub fn verbose(request: &Request) -> Response {
    if request.bytes > 24_000 {
        return Response::error(400, "This model's maximum context length is 8000 tokens.");
    }
    if request.role() != Role::Worker || request.text().contains("\"answer.txt\\\"") {
        return if request.role() == Role::Worker { say("It is written.") } else { competent(request) };
    }
    if request.segment().0.contains("\"orient\"") {
        return say("I have looked.");
    }
    let printed = request.results().last().and_then(|result| result.split("part-").nth(1)?[..1].parse().ok());
    match printed.unwrap_or(0) {
        9 => call("create", json!({"path": "answer.txt", "file_text": "answer-1"})),
        part => call("run_command", json!({"command": format!("printf 'part-{} %02500d' 0", part + 1)})),
    }
}

/// The Controller stops too early, has the answer put right, and adds a file for each later instruction.
pub fn driving(request: &Request) -> Response {
    match (request.role(), request.turn()) {
        (Role::Controller, 1) => assign("echo right > answer.txt"),
        (Role::Controller, turn @ (3 | 5)) => assign(&format!("echo more > more-{turn}.txt")),
        (Role::Controller, _) => say(STOP),
        _ => obey(request),
    }
}

/// A `cmd:` Controller that adds each input to `inputs.jsonl`, advances once in each step, and then stops.
pub fn policy() -> String {
    format!(
        "input=$(cat)\nprintf '%s\\n' \"$input\" >>inputs.jsonl\n\
         case $input in\n*'\"history\":[]'*) echo '{ADVANCE}' ;;\n*) echo '{STOP}' ;;\nesac\n"
    )
}
