//! Claude Code and Codex in every role. `.ci/steps/agents.sh` installs the two programs.

mod failures;
mod gateway;
mod logins;
mod with_a_key;

use crate::support::agents::*;
use crate::support::*;

const ANSWER: &str = "echo answer-1 > answer.txt";

fn lab_of(server: &Server) -> Lab {
    Lab::with(server).with_own_home()
}

fn run(lab: &Lab, flags: &str) -> Ran {
    lab.run(&format!("run t -k 1 -o out --retry-delay 0.001 {flags}"))
}

#[test]
fn a_near_name_a_missing_program_and_an_unfit_setting_are_refused() {
    let server = Server::start(competent);
    let mut lab = lab_of(&server);
    for flag in ["--worker claude", "--worker Claude_Code", "--worker mock/w --controller claude"] {
        run(&lab, flag).exits(2).says("did you mean the agent `claude-code`?");
    }
    run(&lab, "--worker claude-code:sonnet").exits(2).says("did you mean `claude-code/sonnet`?");
    run(&lab, "--worker codex --set temperature=0").exits(1).says("`temperature` cannot be set for it");
    run(&lab, "--worker claude-code/claude-unheard-of-9 --max-cost 1").exits(1).says("has no price");
    lab.set("PATH", "/nowhere");
    run(&lab, "--worker Claude-Code --sandbox host").exits(1).says("claude-code needs the program `claude` on PATH");
    run(&lab, "--worker mock/w --controller codex/gpt-5.5").exits(1).says("codex needs the program `codex` on PATH");
    assert_eq!(server.count(), 0);
}

#[test]
fn a_run_budget_is_refused_for_an_agent_with_a_login() {
    let server = Server::start(competent);
    let mut lab = lab_of(&server);
    lab.log_in(Agent::Claude, &server);
    for roles in [
        "--worker claude-code",
        "--worker openai/gpt-5.5 --controller claude-code",
        "--worker openai/gpt-5.5 --controller openai/gpt-5.5 --reporter claude-code",
        "--worker openai/gpt-5.5 --controller openai/gpt-5.5 --team other=claude-code",
    ] {
        let ran = run(&lab, &format!("{roles} --sandbox host --run-budget 5")).exits(1);
        ran.says("cannot enforce the --run-budget").says("claude-code would use your login").says("ANTHROPIC_API_KEY");
    }
    assert_eq!(server.count(), 0);
}

/// It would report a success, with every tool call failed.
#[test]
fn codex_without_its_other_programs_cannot_be_the_worker() {
    let server = Server::start(competent);
    let mut lab = lab_of(&server);
    lab.put_on_path("codex", "#!/bin/sh\necho '{\"models\": [{\"slug\": \"m\"}]}'\n");
    run(&lab, "--worker codex --sandbox host").exits(1).says("has no codex-code-mode-host beside it");
    assert_eq!(server.count(), 0);
}

/// A script stands in for a version of Claude Code that reads its flags otherwise, and for an agent's own commands.
#[test]
fn the_gateway_forwards_only_model_calls_of_its_own_agent() {
    const PROGRAM: &str = r#"#!/usr/bin/env python3
import json, os, sys, urllib.error, urllib.request
sys.stdin.read()
def status(path, body, key=os.environ["ANTHROPIC_API_KEY"]):
    request = urllib.request.Request(os.environ["ANTHROPIC_BASE_URL"] + path, json.dumps(body).encode(), {"x-api-key": key})
    try:
        with urllib.request.urlopen(request) as response:
            return response.read() and response.status
    except urllib.error.HTTPError as error:
        return error.code
plain = {"model": "claude-haiku-4-5"}
seen = [
    status("/v1/messages", plain, "guessed"),
    status("/v1/files", plain),
    status("/v1/messages", {**plain, "tools": [{"type": "web_search_20250305", "name": "web_search"}]}),
    status("/v1/messages/count_tokens?beta=true", plain),
    status("/v1/messages?beta=true", plain),
    status("/v1/messages", {"model": "claude-opus-5-6"}),
]
print(json.dumps({"type": "assistant", "session_id": "s", "message": {"content": [{"type": "text", "text": str(seen)}]}}))
print(json.dumps({"type": "result"}))
"#;
    let server = serving(|_| words("Hello."));
    let mut lab = lab_of(&server);
    lab.put_on_path("claude", PROGRAM);
    run(&lab, "--worker claude-code --sandbox host").ok();
    assert_eq!(lab.events("out", "replied")[0]["reply"]["text"], "[401, 404, 400, 200, 200, 200]");
    let sent: Vec<_> = server.requests().into_iter().map(|it| (it.path, it.headers["x-api-key"].clone())).collect();
    let paths = ["/v1/messages/count_tokens?beta=true", "/v1/messages?beta=true", "/v1/messages"];
    assert_eq!(sent, paths.map(|path| (path.to_owned(), KEY.to_owned())));
    lab.assert_billed(0.0015 + 0.006);
}

#[test]
#[ignore = "needs claude and codex on PATH"]
fn doctor_says_which_are_logged_in_and_tests_them() {
    let server =
        serving(|call| if call.turn() == 0 { tool_call("look_up", json!({"name": "door"})) } else { words("4817") });
    let mut lab = lab_of(&server);
    for agent in BOTH {
        lab.run(&format!("doctor --model {agent}")).ok().says("it read the tool's result").says("2000 tokens in");
    }
    lab.log_in(Agent::Claude, &server);
    let ran = lab.run("doctor").says("(Claude Code) at /").says("ok       it is logged in");
    ran.says("codex is not logged in: run `codex login");
    run(&lab, "--worker mock/worker --controller codex").exits(1).says("or set OPENAI_API_KEY");
    assert_eq!(server.count(), 4);
}
