//! Hosted providers as their servers behave: each API, what they refuse, and their outages.

mod conformance;
mod doctor;
mod gateways;
mod refusals;
mod responses;
mod settings;
mod waiting;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::support::*;

const CONTROLLED: &str = "--controller mock/boss";

fn serving(script: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Server {
    Server::start(in_any_api(script))
}

/// The script is told whether the flag, which starts as true, still is.
fn switchable(script: impl Fn(&Request, bool) -> Response + Send + Sync + 'static) -> (Server, Arc<AtomicBool>) {
    let flag = Arc::new(AtomicBool::new(true));
    let seen = flag.clone();
    (serving(move |request| script(request, seen.load(SeqCst))), flag)
}

fn successes(lab: &Lab) -> Value {
    lab.runs("out").iter().map(|run| run["success"].clone()).collect()
}

/// Of the only run: whether it passed, and its Worker's turns.
fn outcome(lab: &Lab) -> Value {
    let run = &lab.runs("out")[0];
    json!([run["success"], run["steps"][0]["worker_turns"]])
}

fn answer() -> Response {
    call("create", json!({"path": "answer.txt", "file_text": "answer-1"}))
}

/// A call whose result is some 20 kB.
fn long_listing() -> Response {
    call("run_command", json!({"command": "echo answer-1 >answer.txt; seq 4000"}))
}
