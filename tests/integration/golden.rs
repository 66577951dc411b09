//! Every kind of request, byte for byte. A change to one changes scores and spoils caches, so it must be meant.

use std::collections::BTreeSet;

use crate::loop_options::{ALL, advance, steered};
use crate::support::drive::{CHECK, drive, simple};
use crate::support::golden::{self, Golden};
use crate::support::released::{driving, playing, policy, verbose};
use crate::support::*;

/// Runs the task `t` with these arguments, into `out`.
#[track_caller]
fn assert_run_matches(name: &str, arguments: &str) {
    let thinking = |request: &Request| competent(request).after(json!({"reasoning_content": "Let me think."}));
    let server = Server::start(in_any_api(thinking));
    let lab = Lab::with(&server);
    lab.run(&format!("run t -k 1 -n 1 -o out --sandbox host {arguments}")).ok();
    assert!(lab.runs("out").iter().all(|run| run["success"] == true));
    Golden::new(&lab).requests(&server.requests()).assert_matches(name);
}

#[test]
fn no_controller() {
    assert_run_matches("none", "--worker mock/worker --controller none");
}

#[test]
fn fixed_control() {
    assert_run_matches("fixed", "--worker mock/worker --controller fixed");
}

#[test]
fn no_reporter() {
    assert_run_matches("no-reporter", "--worker mock/worker --controller mock/boss --reporter none");
}

#[test]
fn chat_completions_with_settings() {
    let roles = "--worker mock/worker --reporter mock/reporter --controller mock/boss";
    let settings = "--set top_p=0.9 --set worker.temperature=0.3 --set reporter.max_tokens=900 \
        --set controller.reasoning_effort=high --set controller.extra.top_k=5 --set worker.header.x-team=blue";
    assert_run_matches("chat-settings", &format!("{roles} {settings} --seed 11 --max-turns 40"));
}

#[test]
fn chat_completions_at_openai() {
    assert_run_matches("chat-openai", "--worker openai/gpt-5.4-mini --controller openai/gpt-5.5 --set api=chat");
}

#[test]
fn responses() {
    let roles = "--worker openai/gpt-5.4-mini --controller openai/gpt-5.5";
    assert_run_matches("responses", &format!("{roles} --set api=responses --set reasoning_effort=low"));
}

#[test]
fn messages() {
    let roles = "--worker anthropic/claude-sonnet-4-6 --controller anthropic/claude-opus-4-6";
    assert_run_matches("messages", &format!("{roles} --set worker.reasoning_effort=low"));
}

#[test]
fn a_model_controller_over_two_steps_and_two_repeats() {
    let server = Server::start(competent);
    let lab = Lab::with(&server);
    lab.task("t", 2);
    lab.run("run t --worker mock/worker --controller mock/boss -k 2 -n 1 -o out --sandbox host").ok();
    Golden::new(&lab).requests(&server.requests()).assert_matches("model");
}

#[test]
fn a_program_as_controller() {
    for (name, flags) in [("program", ""), ("program-no-reporter", "--reporter none")] {
        let server = Server::start(competent);
        let lab = Lab::with(&server);
        lab.write("policy.sh", policy());
        lab.run_once(&format!("--controller 'cmd:sh policy.sh' {flags}")).ok();
        let inputs = json_lines(&lab.read("inputs.jsonl"));
        Golden::new(&lab).requests(&server.requests()).inputs(&inputs).assert_matches(name);
    }
}

#[test]
fn notices_after_unusable_replies() {
    let server = Server::start(|request| match request.number {
        0 => say("I was going to").finishing("length"),
        1 => say(""),
        2 => call("no_such_tool", json!({})),
        4 => say("A report in plain text."),
        5 => report("It cites nothing."),
        _ => competent(request),
    });
    let lab = Lab::with(&server);
    lab.run_once("--controller mock/boss").ok();
    Golden::new(&lab).requests(&server.requests()).assert_matches("notices");
}

#[test]
fn compaction() {
    let server = Server::start(|request| match request.role() {
        Role::Reporter if request.bytes <= 24_000 && request.text().contains("part-9") => report("See [E2-E10]."),
        _ => verbose(request),
    });
    let lab = Lab::with(&server);
    lab.run_once("--controller mock/boss").ok();
    let compacted: BTreeSet<_> = lab.events("out", "compacted").iter().map(|event| event["role"].to_string()).collect();
    assert_eq!(compacted.len(), 3, "{compacted:?}");
    Golden::new(&lab).requests(&server.requests()).assert_matches("compaction");
}

#[test]
fn checks_a_budget_and_a_team() {
    let (server, lab) = steered(vec![
        advance("loop", json!({"max_turns": 1, "checks": ["cat answer.txt 2>/dev/null", "echo seen"]})),
        advance("echo answer-1 > answer.txt", json!({"worker": "strong"})),
        advance("true", json!({})),
    ]);
    lab.run_once(&format!("--controller mock/boss --prices prices.toml {ALL}")).ok();
    Golden::new(&lab).requests(&server.requests()).assert_matches("loop-options");
}

#[test]
fn forks() {
    let server = Server::start(competent);
    let lab = Lab::with(&server);
    lab.run_once("--controller mock/boss").ok();
    let before = server.count();
    lab.write("mine.json", ADVANCE.replace("Write it.", "Write it my way."));
    let fork = "fork out --run type3/t/mock+boss/0 --cycle 1 -n 1";
    lab.run(&format!("{fork} --controller mock/other -k 2 -o other")).ok();
    lab.run(&format!("{fork} --contract mine.json -o mine")).ok();
    Golden::new(&lab).requests(&server.requests()[before..]).assert_matches("fork");
}

#[test]
fn a_drive_that_is_turned_back_and_reopened() {
    let server = Server::start(driving);
    let lab = simple(&server);
    drive(&lab, CHECK).ok();
    lab.run("resume out --say 'Add more'").ok();
    Golden::new(&lab).requests(&server.requests()).assert_matches("drive");
}

#[test]
fn a_type1_build_and_the_scoring_of_its_questions() {
    let server = Server::start(in_any_api(playing));
    let lab = Lab::with(&server);
    lab.run_once("--controller mock/boss").ok();
    let before = server.count();
    lab.run("type1 build out --author mock/author --output q.jsonl --seed 7 -n 1").ok().says("2 questions");
    // Questions and replays are independent, so their order is no promise.
    let mut requests = server.requests().split_off(before);
    let lab_path = lab.dir.path().display().to_string();
    requests.sort_by_key(|request| (request.messages().len(), request.body.to_string().replace(&lab_path, "")));
    Golden::new(&lab).requests(&requests).assert_matches("type1-build");

    let before = server.count();
    let models = ["mock/m", "openai/gpt-5.5 --set api=responses", "anthropic/claude-opus-4-6"];
    for (number, model) in models.iter().enumerate() {
        lab.run(&format!("type1 run --data q.jsonl --model {model} --concurrency 1 --output {number}.jsonl")).ok();
    }
    Golden::new(&lab).requests(&server.requests()[before..]).assert_matches("type1-run");
}

#[test]
fn every_kept_text_is_in_use() {
    if golden::is_rewriting() {
        return;
    }
    let files = files_under(&golden::folder());
    let (texts, goldens): (Vec<_>, Vec<_>) = files.iter().partition(|file| file.parent().unwrap().ends_with("texts"));
    let content: String = goldens.iter().map(|file| std::fs::read_to_string(file).unwrap()).collect();
    let used: BTreeSet<_> = golden::REFERENCE.captures_iter(&content).map(|found| found[1].to_owned()).collect();
    let kept: BTreeSet<_> = texts.iter().map(|file| file.file_stem().unwrap().to_string_lossy().into_owned()).collect();
    assert_eq!(used, kept);
}
