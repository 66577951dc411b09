//! What decides a score: the work, and nothing else.

mod failures;
mod rewards;
mod runner;
mod services;

use std::collections::BTreeMap;

use crate::support::*;

const SOLVE: &str = "echo answer-1 >answer.txt";
const REWARD_FILE: &str = "\"${LOOPARENA_LOGS:-/logs}/verifier/reward.txt\"";

/// The Worker's next move: each line of its task that starts with `$ ` is a command, as a JSON string.
fn obey(request: &Request) -> Response {
    let task = request.body["messages"][1]["content"].as_str().unwrap_or_default();
    let mut commands = task.lines().filter_map(|line| serde_json::from_str::<String>(line.strip_prefix("$ ")?).ok());
    match commands.nth(request.turn()) {
        Some(command) => call("run_command", json!({"command": command})),
        None => say("Goal complete."),
    }
}

fn instruction(commands: &[&str]) -> String {
    commands.iter().fold("Run these.\n".into(), |text, command| format!("{text}$ {}\n", json!(command)))
}

fn verifier(condition: &str) -> String {
    format!("#!/bin/bash\nif {condition}; then echo 1; else echo 0; fi >{REWARD_FILE}\n")
}

/// Shell text that writes a file, and its folder.
fn put(path: &str, text: &str) -> String {
    format!("mkdir -p \"$(dirname {path})\" && cat >{path} <<'END'\n{text}\nEND\n")
}

/// Adds `suite/NAME`, a task of one step whose Worker runs these commands.
fn add_task(lab: &Lab, name: &str, commands: &[&str]) -> String {
    let dir = format!("suite/{name}");
    lab.task(&dir, 1);
    lab.write(&format!("{dir}/instruction.md"), instruction(commands));
    dir
}

/// Runs the suite once into `out`, and gives each task's run.
fn run_suite(lab: &Lab, flags: &str) -> BTreeMap<String, Value> {
    lab.run(&format!("run suite --worker mock/worker -k 1 -o out --retry-delay 0.001 {flags}")).ok();
    by_task(lab)
}

fn by_task(lab: &Lab) -> BTreeMap<String, Value> {
    lab.runs("out").into_iter().map(|run| (run["case_id"].as_str().unwrap().to_owned(), run)).collect()
}

/// Whether it succeeded, and how its last step ended.
fn fate(run: &Value) -> Value {
    json!([run["success"], run["steps"].as_array().unwrap().last().unwrap()["ending"]])
}
