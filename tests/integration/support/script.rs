//! Models that do a `Lab` task well, for a test to depart from.

use serde_json::json;

use super::{Request, Response, Role, call, say};

pub const ADVANCE: &str = r#"{"action":"advance","rationale":"nothing is written","worker_instruction":{"goal":"Write it.","completion_condition":"It is written."}}"#;
pub const STOP: &str = r#"{"action":"stop","rationale":"it is written"}"#;

/// The Worker orients, then writes the answer and signals. The Controller advances once, then stops.
pub fn competent(request: &Request) -> Response {
    match request.role() {
        Role::Reporter => report("See [E1]."),
        Role::Controller => say(if request.turn() == 0 { ADVANCE } else { STOP }),
        Role::Worker => match request.segment() {
            (assignment, 0) if assignment.contains("\"orient\"") => call("list_files", json!({})),
            (assignment, _) if assignment.contains("\"orient\"") => say("I have looked."),
            (_, 0) => {
                let task = request.messages()[1]["content"].as_str().unwrap();
                let answer = task.split_whitespace().find(|word| word.starts_with("answer-")).unwrap_or_default();
                call("create", json!({"path": "answer.txt", "file_text": answer}))
            }
            _ => say("It is written.\nGoal complete."),
        },
    }
}

pub fn report(evidence: &str) -> Response {
    let fields = json!({
        "task_context_and_constraints": "REPORTED context",
        "work_history_and_current_state": "REPORTED history",
        "verification_and_evidence": evidence,
        "open_issues_and_uncertainty": "REPORTED doubts",
    });
    call("round_report", fields)
}
