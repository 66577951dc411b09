//! Input past a stated limit is refused by name, under a memory cap that reading it whole would break.

use crate::support::*;

/// Runs with at most 1 GiB of data.
fn capped(lab: &Lab, arguments: &str) -> Ran {
    lab.run_after("ulimit -d 1048576", arguments)
}

/// Sparse, so it takes no room.
fn grow(lab: &Lab, file: &str, gibibytes: u64) {
    let file = std::fs::File::options().append(true).create(true).open(lab.path(file));
    file.and_then(|file| file.set_len(gibibytes << 30)).unwrap_or_else(|error| unreachable!("{error}"));
}

#[test]
fn a_file_that_is_too_large() {
    const RUN: &str = "run t --worker mock/worker --sandbox host";
    let journal = "out/runs/type3/t/none/0/journal.jsonl";
    let server = Server::start(competent);
    for (file, arguments, limit) in [
        ("t/task.toml", RUN, "16 MiB"),
        ("t/instruction.md", RUN, "16 MiB"),
        (".env", RUN, "16 MiB"),
        ("big.toml", "run --plan big.toml", "16 MiB"),
        ("big.toml", &format!("{RUN} --prices big.toml"), "16 MiB"),
        ("prompts/packet.md", &format!("{RUN} --prompts prompts"), "16 MiB"),
        ("out/plan.json", "resume out", "256 MiB"),
        (journal, "resume out", "256 MiB"),
        ("outcomes.jsonl", "report outcomes.jsonl", "MiB"),
        ("questions.jsonl", "type1 baselines --data questions.jsonl", "MiB"),
    ] {
        let lab = Lab::with(&server);
        lab.run_once("").ok();
        lab.write("prompts/README.md", "");
        grow(&lab, file, 4);
        capped(&lab, arguments).exits(1).says(file).says(limit);
    }
}

#[test]
fn a_workspace_that_is_too_large_or_too_deep() {
    let lab = Lab::new();
    lab.task("t", 1);
    grow(&lab, "t/environment/huge", 33);
    capped(&lab, "run t --worker nop --sandbox host").exits(1).says("t/environment is too large").says("32 GiB");

    for (folder, named) in [(".", "d/d/d/d/d/d/d/d"), ("$TMPDIR", "tmp/d/d/d/d/d/d/d")] {
        let command = format!("cd {folder}; mkdir -p $(printf 'd/%.0s' $(seq 250))");
        let lab = Lab::with(&Server::start(move |request| match request.turn() {
            0 => call("run_command", json!({"command": command})),
            _ => say("Goal complete."),
        }));
        capped(&lab, "run t --worker mock/worker -k 1 -o out --sandbox host").ok();
        assert_eq!((lab.ending().as_str(), &lab.runs("out")[0]["success"]), ("workspace_too_large", &json!(false)));
        let ended = json!(lab.events("out", "ended")).to_string();
        assert!(ended.contains(&format!("more than 200 deep; the path to remove is {named}")), "{ended}");
    }
}

#[test]
fn a_panel_that_is_too_large() {
    let lab = Lab::new();
    (0..101).for_each(|number| lab.task(&format!("suite/{number}"), 1));
    capped(&lab, "run suite --worker nop -k 10001").exits(2).says("at most 10000");
    capped(&lab, "run suite --worker nop -k 10000").exits(1).says("the limit is 1000000");
}

#[test]
fn nesting_with_no_end() {
    let deep = "[".repeat(200_000);
    let lab = Lab::with(&Server::start(competent));
    lab.write("plan.toml", format!("tasks = {deep}"));
    lab.write("plan.json", format!("{{\"canary\": {deep}"));
    lab.write("prices.json", format!("{{\"a\": {deep}"));
    lab.write("p/config.yaml", format!("name: {}", &deep[..10_000]));
    lab.write("p/checkpoint_1.md", "");
    lab.write("prompts/packet.md", format!("{{{{ {deep}"));
    for (arguments, file) in [
        ("run --plan plan.toml", "plan.toml"),
        ("run --plan plan.json", "plan.json"),
        ("run t --worker mock/worker --prices prices.json", "prices.json"),
        ("run t --worker mock/worker --prompts prompts", "packet.md"),
        ("check p", "config.yaml"),
    ] {
        capped(&lab, arguments).exits(1).says(file);
    }
}

#[test]
fn a_model_that_floods_or_nests() {
    let many_calls =
        || (0..2000).map(|index| json!({"tool_calls": [{"index": index, "function": {"name": "f"}}]})).collect();
    let server = Server::start(move |request| match (request.number, request.role()) {
        (0, _) => Response::Events(vec![delta(json!({"content": "x".repeat(1 << 20)})); 70]),
        (1, _) => Response::Reply { deltas: many_calls(), finish: "stop", usage: None },
        (2, _) => call("search", json!(format!("{{\"query\": {}", "[".repeat(500_000)))),
        (3, _) => call("run_command", json!({"command": "truncate -s 40M big; head -c 1200M /dev/zero"})),
        (4, _) => call("read_file", json!({"path": "big"})),
        (_, Role::Reporter) if request.turn() == 0 => report(&"[E1-E99999999999][".repeat(30_000)),
        (_, Role::Controller) => say(&"{\"action\":[<think>".repeat(30_000)),
        _ => competent(request),
    });
    let lab = Lab::with(&server);
    capped(&lab, "run t --worker mock/worker --controller mock/boss -k 1 -o out --sandbox host --retry-delay 0").ok();
    let causes = json!(lab.events("out", "call_failed")).to_string();
    assert!(causes.contains("over 64 MiB") && causes.contains("more than 1024 tool calls"), "{causes}");
    assert!(server.requests()[5].last().contains("larger than the limit"));
    assert_eq!(lab.ending(), "invalid_contract");
}
