//! The markers for providers' caches, and what they save.

use std::process::Command;

use crate::support::*;

/// The caching benchmark, on a short episode. Each model comes with the most that its share may be.
fn assert_shares(pace: &str, limits: &[(&str, f64)]) {
    let mut python = Command::new("python3");
    python.args(["-B", concat!(env!("CARGO_MANIFEST_DIR"), "/bench/caching.py"), env!("CARGO_BIN_EXE_looparena")]);
    python.args(["--cycles", "5", "--turns", "3", "--paces", pace, "--models"]);
    let output = python.args(limits.iter().map(|(model, _)| model)).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let table = String::from_utf8(output.stdout).unwrap();
    let shares: Vec<f64> = table.split_whitespace().filter_map(|word| word.parse().ok()).collect();
    assert_eq!(shares.len(), limits.len());
    assert!(shares.iter().zip(limits).all(|(share, (_, limit))| share <= limit), "{table}");
}

#[test]
fn caches_that_match_only_at_a_marker_are_hit() {
    assert_shares(
        "short",
        &[
            ("openai/gpt-5.6", 0.445),
            ("openrouter/openai/gpt-5.6", 0.445),
            ("anthropic/claude-sonnet-4-6", 0.432),
            ("openrouter/qwen/qwen3.7-plus", 0.414),
        ],
    );
}

#[test]
fn caches_last_through_long_cycles() {
    assert_shares(
        "long",
        &[
            ("anthropic/claude-sonnet-4-6", 0.521),
            ("openrouter/anthropic/claude-sonnet-4.6", 0.519),
            ("dashscope/qwen3.7-plus", 0.412),
        ],
    );
}

fn lab_with(server: &Server, providers: &[&str]) -> Lab {
    let mut lab = Lab::with(server);
    for provider in providers {
        lab.set(&format!("{provider}_BASE_URL"), &server.url());
        lab.set(&format!("{provider}_API_KEY"), KEY);
    }
    lab
}

fn is_marked(request: &Request) -> bool {
    let body = request.body.to_string();
    body.contains("cache_control") || body.contains("prompt_cache_breakpoint")
}

#[test]
fn only_those_known_to_take_markers_get_them() {
    for (model, flags) in [
        ("mock/gpt-5.6", ""),
        ("openai/gpt-5.5", ""),
        ("dashscope/glm-5.2", ""),
        ("openrouter/anthropic/claude-sonnet-4.6", "--set extra.cache_control=null"),
    ] {
        let server = Server::start(competent);
        let lab = lab_with(&server, &["DASHSCOPE", "OPENROUTER"]);
        lab.run(&format!("run t --worker {model} --controller {model} -k 1 -o out --sandbox host {flags}")).ok();
        for request in server.requests() {
            assert!(!is_marked(&request), "{model}");
            assert!(request.messages().iter().all(|message| message["content"].is_string()), "{model}");
        }
    }
}

#[test]
fn a_server_that_refuses_a_marker_is_asked_once() {
    for (model, field) in [("openai/gpt-5.6", "prompt_cache_breakpoint"), ("dashscope/qwen3.7-plus", "cache_control")] {
        let server = Server::start(move |request| match is_marked(request) {
            true => Response::error(400, &format!("Unknown parameter: 'messages[1].content[0].{field}'")),
            false => competent(request),
        });
        let lab = lab_with(&server, &["DASHSCOPE"]);
        lab.run(&format!("run t --worker {model} --controller mock/boss -k 1 -o out --sandbox host")).ok().says(field);
        assert_eq!(lab.runs("out")[0]["success"], true);
        assert_eq!(server.requests().iter().filter(|request| is_marked(request)).count(), 1, "{model}");
    }
}
