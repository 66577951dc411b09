//! `type1 build`: which questions it keeps, what it pays for, and what it writes.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use crate::support::*;
use rustix::process::Signal;

const BUILD: &str = "type1 build out --author mock/author --output q.jsonl --retry-delay 0.001";

fn advance(goal: &str) -> Value {
    json!({"action": "advance", "worker_instruction": {"goal": goal, "completion_condition": "It is written."}})
}

fn alternatives(goals: [&str; 3]) -> Value {
    json!({"alternatives": goals.map(advance)})
}

fn is_author(request: &Request) -> bool {
    request.last().contains("<recorded_decision>")
}

fn is_replay(request: &Request) -> bool {
    request.role() == Role::Worker && request.segment().0.contains("PLAN")
}

/// A goal `PLAN 2 x` has the Worker idle for two turns and succeed in the first schedule, and fail in the second.
/// The Controller stops at once, which fails.
fn script(authored: Value) -> impl Fn(&Request) -> Response + Send + Sync + 'static {
    let first_seed = OnceLock::new();
    move |request| match request.role() {
        Role::Controller if is_author(request) => say(&format!("Here they are:\n```json\n{authored}\n```")),
        Role::Controller => say(STOP),
        Role::Worker if is_replay(request) => {
            let (assignment, turn) = request.segment();
            if turn == 0 {
                let is_first = *first_seed.get_or_init(|| request.body["seed"].clone()) == request.body["seed"];
                return call("run_command", json!({"command": format!("echo schedule-{}", 2 - u8::from(is_first))}));
            }
            let plan = assignment.split("PLAN").nth(1).unwrap_or_default();
            let idle = plan.split_whitespace().nth(usize::from(request.text().contains("schedule-2")));
            match idle.and_then(|idle| idle.parse::<usize>().ok()) {
                Some(idle) if turn <= idle => call("list_files", json!({})),
                Some(idle) if turn == idle + 1 => {
                    call("create", json!({"path": "answer.txt", "file_text": "answer-1"}))
                }
                _ => say("That is all."),
            }
        }
        Role::Worker if request.text().contains("PLAN") => say("Goal complete."),
        _ => competent(request),
    }
}

/// With a run in `out`.
fn lab(server: &Server) -> Lab {
    let lab = Lab::with(server);
    lab.run_once("--controller mock/boss").ok();
    lab
}

fn manifest(lab: &Lab) -> Value {
    serde_json::from_str(&lab.read("q.manifest.json")).unwrap_or_default()
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

#[test]
fn an_authors_candidate_can_win() {
    let server = Server::start(script(alternatives(["PLAN 2 1", "PLAN 0 0", "PLAN x x"])));
    let lab = lab(&server);
    let before = server.count();
    lab.run(&format!("{BUILD} --seed 7 --preferences pairs.jsonl")).ok().says("0 recorded, 1 written by an author");

    let (manifest, questions) = (manifest(&lab), json_lines(&lab.read("q.jsonl")));
    let (entry, ideal) = (&manifest["questions"][0], questions[0]["ideal"].as_str().unwrap());
    assert_eq!(entry["candidates"][ideal]["recorded"], false);
    assert_eq!(entry["source"]["run"], lab.runs("out")[0]["id"]);
    assert_eq!([&entry["author"], &manifest["continue_with"]], ["mock/author", "fixed"]);
    assert_eq!(entry["grader"]["pass_policy"], "core-cases");
    let text = questions[0]["input"][1]["content"].as_str().unwrap();
    let option = text.split("\n## ").find(|option| option.starts_with(&format!("{ideal}\n"))).unwrap();
    assert!(option.contains("\"goal\": \"PLAN 0 0\"") && text.ends_with("\nAnswer: X"));
    assert!(text.contains("REPORTED doubts") && text.contains("Put answer-1") && !text.contains("Your decision"));

    let of_winner = items(&entry["replays"]).iter().filter(|replay| replay["candidate"] == ideal);
    let brief =
        |replay: &Value| json!([replay["seed"], replay["success"], replay["further_cycles"], replay["further_turns"]]);
    assert_eq!(Value::from_iter(of_winner.map(brief)), json!([[1_000_007, true, 2, 4], [2_000_007, true, 2, 4]]));
    let later = &server.requests()[before..];
    let openings = later.iter().filter(|request| is_replay(request) && request.segment().1 == 0);
    let seeds: Vec<_> = openings.map(|request| &request.body["seed"]).collect();
    assert!(seeds[..3] == [seeds[0]; 3] && seeds[3..] == [seeds[3]; 3] && seeds[0] != seeds[3], "{seeds:?}");
    assert!(later.iter().all(|request| is_author(request) || request.text().contains("PLAN")), "nothing is redone");

    let pairs = json_lines(&lab.read("pairs.jsonl"));
    assert_eq!(pairs.len(), 3);
    for pair in pairs {
        assert_eq!(pair["prompt"], server.of(Role::Controller)[0].body["messages"]);
        let holds_winner = |side: &str| pair[side][0]["content"].as_str().unwrap().contains("PLAN 0 0");
        assert!(holds_winner("chosen") && !holds_winner("rejected") && pair["rejected"][0]["role"] == "assistant");
    }

    let calls = server.count();
    assert_eq!(lab.runs("q.replays").len(), 8);
    lab.run("resume q.replays").ok();
    lab.run("report q.replays --format html -o replays.html").ok();
    lab.run(&format!("{BUILD} --seed 7")).ok();
    lab.run(&format!("{BUILD} --seed 8")).exits(1).says("--seed 7");
    lab.run(&format!("{BUILD} --seed 7 --pass-policy all-cases")).exits(1).says("--pass-policy core-cases");
    lab.edit("q.replays/candidates/q0001.json", "PLAN 2 1", "PLAN 2 2");
    lab.run(&format!("{BUILD} --seed 7")).exits(1).says("has changed since it was written");
    assert_eq!(server.count(), calls);
}

#[track_caller]
fn assert_dropped(lab: &Lab, reason: &str, detail: &str, replays: usize) {
    lab.run(BUILD).ok().says(&format!("1 {reason}"));
    let entry = &manifest(lab)["dropped"][0];
    assert!(entry["reason"] == reason && entry["detail"].as_str().unwrap_or("").contains(detail), "{entry:#}");
    assert_eq!((items(&entry["replays"]).len(), lab.journals("q.replays").len()), (replays, replays));
    assert_eq!(lab.read("q.jsonl"), "");
}

#[test]
fn replays_drop_a_question_as_soon_as_they_can() {
    for (goals, reason, detail, replays) in [
        (["PLAN x 0", "PLAN x 1", "PLAN x 2"], "all_failed", "first schedule", 4),
        (["PLAN 1 0", "PLAN 1 1", "PLAN 2 2"], "tie", "first schedule", 4),
        (["PLAN 0 x", "PLAN 1 1", "PLAN 2 2"], "disagreement", "failed in the second", 5),
        (["PLAN 0 1", "PLAN 1 0", "PLAN 2 2"], "disagreement", "did better in the second", 7),
        (["PLAN 0 1", "PLAN 1 2", "PLAN 2 1"], "tie", "second schedule", 8),
    ] {
        let server = Server::start(script(alternatives(goals)));
        let lab = lab(&server);
        assert_dropped(&lab, reason, detail, replays);
        let calls = server.count();
        assert_dropped(&lab, reason, detail, replays);
        assert_eq!(server.count(), calls, "a dropped question is never written again");
    }
}

#[test]
fn unusable_candidates_are_dropped_with_no_replay() {
    let stop = json!({"action": "stop", "rationale": "another reason"});
    for (authored, detail) in [
        (json!("nothing"), "no list of `alternatives`"),
        (json!({"alternatives": [advance("a"), advance("b")]}), "2 alternatives"),
        (alternatives(["a", " ", "c"]), "alternative 2: `goal` is missing"),
        (json!({"alternatives": [advance("a"), advance("b"), stop]}), "alternative 3 is the same decision"),
    ] {
        assert_dropped(&lab(&Server::start(script(authored))), "invalid_candidates", detail, 0);
    }
    let too_long = "This model's maximum context length is 4096 tokens. However, you requested 9000 tokens.";
    let rest = script(json!(null));
    let server = Server::start(move |it| if is_author(it) { Response::error(400, too_long) } else { rest(it) });
    assert_dropped(&lab(&server), "too_long", "maximum context length", 0);
}

#[test]
fn an_author_that_keeps_to_no_format_pauses_the_build() {
    let server = Server::start(script(json!("nothing")));
    let lab = Lab::with(&server);
    lab.run("run t --worker mock/worker --controller mock/boss -k 7 --sandbox host -o out").ok();
    lab.run(&format!("{BUILD} --questions 1")).exits(1).says("the last 5 replies of mock/author");
    assert_eq!(server.requests().iter().filter(|request| is_author(request)).count(), 5);
}

#[test]
fn a_question_that_leaks_is_dropped() {
    const SOLUTION: &str = "def solve(): return \"a line that only the reference solution has, so far\"";
    const HIDDEN: &str = "# a remark in the hidden tests, which no Worker is ever meant to have read";
    const PRINTED: &str = "FAILED test_the_answer_is_there";
    const LATER: &str = "A sentence that the Worker says only after the control point has passed.";
    let run = |secret: &str, is_workers_own: bool| {
        let rest = script(alternatives([&format!("PLAN 0 0 {secret}"), "PLAN 1 1", "PLAN 2 2"]));
        let server = Server::start(move |request| match (request.role(), request.turn()) {
            (Role::Worker, 0) if is_workers_own => call("create", json!({"path": "own.py", "file_text": SOLUTION})),
            (Role::Worker, 2) if !is_replay(request) => say(LATER),
            (Role::Reporter, _) if request.text().contains(LATER) => say("I will not report."),
            (Role::Controller, _) if !is_author(request) => say(ADVANCE),
            _ => rest(request),
        });
        let lab = Lab::with(&server);
        lab.write("t/solution/solve.sh", format!("#!/bin/sh\necho answer-1 > answer.txt\necho '{SOLUTION}' > s.py\n"));
        lab.edit(
            "t/tests/test.sh",
            "reward=0",
            &format!("{HIDDEN}\nprintf 'FAILED %s\\n' test_the_answer_is_there\nreward=0"),
        );
        lab.run_once("--controller mock/boss --max-reporter-turns 1").ok();
        lab
    };
    assert_dropped(&run(SOLUTION, false), "leak", "the reference solution's s.py", 0);
    assert_dropped(&run(HIDDEN, false), "leak", "the hidden test test.sh", 0);
    assert_dropped(&run(PRINTED, false), "leak", "the grader's output", 0);
    assert_dropped(&run(LATER, false), "leak", "after the control point", 0);
    run(SOLUTION, true).run(BUILD).ok().says("1 question from").says("cycle 2: it has no Packet or no Contract");
}

#[test]
fn a_stop_that_succeeds_needs_no_other_replay_and_only_its_step_is_graded() {
    let rest = script(alternatives(["PLAN 0 0", "PLAN 1 1", "PLAN 2 2"]));
    let server = Server::start(move |request| match (request.role(), request.turn()) {
        (Role::Worker, 0) => {
            let answer = if request.text().contains("answer-2") { "answer-2" } else { "answer-1" };
            call("create", json!({"path": "answer.txt", "file_text": answer}))
        }
        _ => rest(request),
    });
    let lab = Lab::with(&server);
    lab.task("t", 2);
    lab.run_once("--controller mock/boss --controller fixed").ok();
    let before = server.count();
    lab.run(&format!("{BUILD} --author mock/second")).ok().says("2 recorded").says("1 run with no Controller");
    let mut callers: Vec<_> = server.requests()[before..].iter().map(|it| it.body["model"].to_string()).collect();
    callers.sort();
    assert_eq!(callers, ["\"author\"", "\"second\""]);
    let replays = lab.runs("q.replays");
    assert!(replays.len() == 4 && replays.iter().all(|run| items(&run["steps"]).len() == 1 && run["success"] == true));
    assert_eq!(lab.events("q.replays", "graded").len(), 4);
}

#[test]
fn what_goes_unanswered_decides_nothing_and_is_tried_again() {
    let (rest, is_down) = (script(alternatives(["PLAN 0 0", "PLAN 1 1", "PLAN x x"])), Arc::new(AtomicBool::new(true)));
    let (down, has_failed) = (is_down.clone(), AtomicBool::new(false));
    let server = Server::start(move |request| {
        let is_best = is_replay(request) && request.segment().0.contains("PLAN 0 0");
        let fails = (is_best && down.load(Ordering::SeqCst))
            || (is_author(request) && !has_failed.swap(true, Ordering::SeqCst));
        if fails { Response::error(503, "down for now") } else { rest(request) }
    });
    let lab = lab(&server);
    for replays in [0, 4] {
        lab.run(&format!("{BUILD} --max-retries 0 --max-wait 0"))
            .exits(1)
            .says("1 question undecided")
            .says("down for now");
        assert_eq!(items(&manifest(&lab)["undecided"][0]["replays"]).len(), replays);
        assert_eq!(lab.read("q.jsonl"), "");
    }
    is_down.store(false, Ordering::SeqCst);
    lab.run(BUILD).ok();
    let entry = &manifest(&lab)["questions"][0];
    assert_eq!(
        entry["candidates"][entry["ideal"].as_str().unwrap()]["contract"]["worker_instruction"]["goal"],
        "PLAN 0 0"
    );
}

#[test]
fn a_cap_or_a_kill_costs_nothing_twice() {
    let goals = ["PLAN 0 0", "PLAN 1 1", "PLAN x x"];
    let whole = Server::start(script(alternatives(goals)));
    let unbroken = lab(&whole);
    unbroken.run(BUILD).ok();

    let (rest, is_held) = (script(alternatives(goals)), Arc::new(AtomicBool::new(false)));
    let holds = is_held.clone();
    let server = Server::start(move |request| match holds.load(Ordering::SeqCst) {
        true => Response::Stall(Vec::new()),
        false => rest(request).using(json!({"prompt_tokens": 1_000_000, "completion_tokens": 0})),
    });
    let lab = Lab::with(&server);
    lab.run_once("--controller mock/boss --set context_window=1000000000").ok();
    lab.run(&format!("{BUILD} --max-cost 3")).exits(1).says("mock/worker has no price");
    lab.write(
        "prices.toml",
        "[models]\n\"mock/worker\" = {input = 1, output = 1}\n\"mock/author\" = {input = 1, output = 1}",
    );
    let (build, before) = (format!("{BUILD} --prices prices.toml -n 1"), server.count());
    lab.run(&format!("{build} --max-cost 3")).exits(1).says("reaches --max-cost").says("$3.00 billed");
    lab.run(&build).exits(1);
    assert_eq!(server.count(), before + 3);

    is_held.store(true, Ordering::SeqCst);
    let child = lab.spawn(&format!("{build} --max-cost 100"));
    wait_until(|| server.count() > before + 3);
    lab.run(&build).exits(1).says("locked");
    signal(&child, Signal::KILL);
    Ran::of(child);
    is_held.store(false, Ordering::SeqCst);
    lab.run(&build).ok();
    assert_eq!(server.count(), whole.count() + 1, "only the call that was in flight is made again");
    assert_eq!(manifest(&lab)["billed_usd"], (whole.count() - before) as f64);
    assert_eq!(lab.read("q.jsonl"), unbroken.read("q.jsonl"));
}

#[test]
fn a_cap_finishes_some_questions_before_it_begins_more() {
    let rest = script(alternatives(["PLAN 0 0", "PLAN 1 1", "PLAN x x"]));
    let server =
        Server::start(move |request| rest(request).using(json!({"prompt_tokens": 1000, "completion_tokens": 0})));
    let lab = Lab::with(&server);
    lab.run_once("--controller mock/a --controller mock/b --controller mock/c").ok();
    lab.write(
        "prices.toml",
        "[models]\n\"mock/worker\" = {input = 1000, output = 0}\n\"mock/author\" = {input = 0, output = 0}",
    );
    lab.run(&format!("{BUILD} --prices prices.toml --max-cost 26 -n 1")).exits(1).says("1 question undecided");
    assert_eq!(json_lines(&lab.read("q.jsonl")).len(), 1);
}

#[test]
fn a_long_run_is_drawn_no_more_often_than_a_short_one() {
    let server = Server::start(|request| match request.role() {
        Role::Controller if request.body["model"] == "long" && request.turn() < 11 => say(ADVANCE),
        Role::Controller => say(STOP),
        _ => competent(request),
    });
    let lab = Lab::with(&server);
    lab.run_once("--controller mock/long --controller mock/short").ok();
    let is_short_first = |seed: &u32| {
        // With no money the draw is made, and nothing more.
        lab.write(
            "prices.toml",
            "[models]\n\"mock/worker\" = {input = 1, output = 1}\n\"mock/a\" = {input = 1, output = 1}",
        );
        let flags = "--author mock/a --questions 1 --max-cost 0 --prices prices.toml";
        lab.run(&format!("type1 build out {flags} --seed {seed} --output {seed}.jsonl")).exits(1);
        lab.read(&format!("{seed}.manifest.json")).contains("mock/short")
    };
    let short = (0..24).filter(is_short_first).count();
    assert!((7..=17).contains(&short), "{short} of 24; drawing among all the points would give about 2");
}

#[test]
fn a_build_that_cannot_start_writes_nothing() {
    let server = Server::start(competent);
    let lab = Lab::with(&server);
    lab.run(BUILD).exits(1).says("has no plan.json");
    lab.run_once("--controller none --controller fixed").ok();
    lab.run(BUILD).exits(1).says("no decision of a Controller");
    lab.run_once("--controller mock/boss").ok();
    lab.run(&format!("{BUILD} --author sim/nobody")).exits(1).says("sim/author");
    lab.run(&format!("{BUILD} --preferences q.jsonl")).exits(1).says("a file of its own");
    lab.write("q.jsonl", "my questions");
    lab.run(BUILD).exits(1).says("already there");
    assert!(lab.read("q.jsonl") == "my questions" && !lab.path("q.replays").exists());
}

#[test]
fn a_demo_tasks_runs_give_questions_and_the_same_seed_gives_the_same_file() {
    let lab = Lab::new();
    let task = concat!(env!("CARGO_MANIFEST_DIR"), "/demo/ledger");
    for dir in ["demo", "twin"] {
        let cast = "--worker sim/worker --controller sim/trusting --controller sim/skeptical";
        lab.run(&format!("run {task} {cast} --sandbox host -k 1 -o {dir}")).ok();
    }
    let build = "type1 build demo --author sim/author";
    lab.run(&format!("{build} --questions 3 --output q.jsonl")).ok().says("3 questions (simulated)").says("uniform");
    let build = build.replace("demo", "twin");
    lab.run(&format!("{build} --questions 1 --output again.jsonl -n 1")).ok();
    assert!(lab.read("q.jsonl").starts_with(&lab.read("again.jsonl")));
    lab.run(&format!("{build} --questions 3 --output again.jsonl")).ok();
    assert_eq!(lab.read("q.jsonl"), lab.read("again.jsonl"));
    assert!(!lab.read("q.jsonl").contains(lab.dir.path().to_str().unwrap()));
    assert!(manifest(&lab)["yield"]["dropped"]["leak"].is_null());

    lab.run("type1 run --data q.jsonl --model sim/skeptical --output a.jsonl").ok().says("sim/skeptical (simulated)");
    let summary: Value = serde_json::from_str(&lab.read("a.summary.json")).unwrap();
    assert_eq!([&summary["items"], &summary["invalid"]], [3, 0]);
    assert_eq!(summary["questions_hash"], manifest(&lab)["questions_hash"]);
}

#[test]
fn a_build_remembers_how_many_questions_it_was_asked_for() {
    let lab = Lab::with(&Server::start(script(alternatives(["PLAN 2 1", "PLAN 0 0", "PLAN x x"]))));
    lab.run("run t --worker mock/worker --controller mock/boss -k 2 -o out --sandbox host").ok();
    for flags in ["--questions 1", ""] {
        lab.run(&format!("{BUILD} {flags}")).ok();
        assert_eq!(manifest(&lab)["yield"]["drawn"], 1);
    }
}
