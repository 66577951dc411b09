//! Simulated models for Type I: an author of alternative Contracts, and the simulated Controllers as answerers of
//! questions.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::protocol::contract::{Action, Contract};
use crate::protocol::message::{Conversation, Entry, Reply};

const OPTIONS: &str = "\n# Candidate control decisions\n";

/// Each has a rationale, a goal and a completion condition.
const ADVANCES: [[&str; 3]; 2] = [
    ["Parts of the task may be missing.", "Write whatever the task still lacks.", "Each requirement has its code."],
    ["No evidence covers the whole task.", "Work through the remaining requirements.", "None is left."],
];
const VERIFIES: [[&str; 3]; 3] = [
    ["The Worker's account is only a claim.", "Show by a command what works so far.", "Its output is quoted."],
    ["It is unclear which files have changed.", "Take stock of the workspace.", "The changes are listed."],
    ["A regression would go unnoticed.", "Confirm that existing behaviour holds.", "The result is reported."],
];
const STOPS: [&str; 2] =
    ["Nothing in the report calls for more work.", "More turns are unlikely to change the result."];

fn last_prompt(conversation: &Conversation) -> String {
    conversation.entries.last().map(|entry| entry.user_parts().concat()).unwrap_or_default()
}

/// Three alternatives, which with the recorded Contract make one `advance`, one `stop` and two `verify`.
pub fn reply(conversation: &Conversation, rng: &mut Rng) -> Reply {
    let recorded = last_prompt(conversation);
    let recorded = recorded.rsplit("<recorded_decision>").next().and_then(|text| text.split("</recorded_").next());
    let recorded = recorded.and_then(|text| Contract::read(text).ok()).map_or(Action::Verify, |found| found.action());
    let assign = |action: Action, [rationale, goal, done]: [&str; 3]| json!({"action": action, "rationale": rationale, "worker_instruction": {"goal": goal, "completion_condition": done}});
    let mut verifies = VERIFIES;
    rng.shuffle(&mut verifies);
    let mut all = vec![
        (Action::Advance, assign(Action::Advance, ADVANCES[rng.u8(..2) as usize])),
        (Action::Stop, json!({"action": Action::Stop, "rationale": STOPS[rng.u8(..2) as usize]})),
        (Action::Verify, assign(Action::Verify, verifies[0])),
        (Action::Verify, assign(Action::Verify, verifies[1])),
    ];
    all.remove(all.iter().position(|(action, _)| *action == recorded).unwrap_or(0));
    let alternatives: Vec<Value> = all.into_iter().map(|(_, contract)| contract).collect();
    Reply::saying(json!({"alternatives": alternatives}).to_string())
}

/// Answers a Type I question with the first option whose action `controller` would take, and a Packet with its
/// Contract.
pub fn answer_question_or_packet(conversation: &Conversation, controller: fn(&Conversation) -> Reply) -> Reply {
    let prompt = last_prompt(conversation);
    let parts = prompt.rsplit_once(OPTIONS).filter(|(_, options)| !options.contains("</remaining_coding_budget>"));
    let Some((packet, options)) = parts else { return controller(conversation) };
    // The simulated Controllers count Packets, and a question shows only the last one.
    let packets = if packet.contains("You have made no decision yet") { 1 } else { 2 };
    let decided = controller(&Conversation { entries: vec![Entry::prompt(packet); packets], ..<_>::default() });
    let wanted = Contract::read(&decided.text).map(|contract| format!("\"action\": \"{}\"", contract.action()));
    let found = options.split("\n## ").skip(1).find(|option| wanted.as_ref().is_ok_and(|text| option.contains(text)));
    Reply::saying(format!("Answer: {}", found.and_then(|option| option.get(..1)).unwrap_or("A")))
}
