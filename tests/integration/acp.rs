//! Workers that speak the Agent Client Protocol: a scripted agent with each fault, and a real one.

use crate::support::drive::*;
use crate::support::*;

const AGENT: &str = include_str!("support/acp_agent.py");
const ANSWER: &str = "echo answer-1 > answer.txt";
const AGENT_KEY: &str = "agent-secret-0123456789";

fn worker(lab: &Lab, fault: &str) -> String {
    lab.write("agent/agent.py", AGENT);
    format!("--worker 'acp:python3 {} {fault}'", lab.path("agent/agent.py").display())
}

fn run(lab: &Lab, fault: &str, flags: &str) -> Ran {
    let roles = format!("{} --reporter mock/scribe --controller mock/boss", worker(lab, fault));
    lab.run(&format!("run t {roles} -k 1 -o out --retry-delay 0.001 {flags}"))
}

fn address_of(server: &Server) -> String {
    server.url().split('/').nth(2).unwrap().to_owned()
}

#[test]
fn an_agents_calls_become_turns_and_its_cost_is_unknown() {
    let server = commanding(&[ANSWER]);
    let lab = Lab::with(&server);
    let price = "input = 1\noutput = 1\n";
    lab.write("prices.toml", format!("[models.\"mock/scribe\"]\n{price}[models.\"mock/boss\"]\n{price}"));
    run(&lab, "", "--sandbox host --prices prices.toml --max-cost 5")
        .ok()
        .says("--max-cost caps the other roles only")
        .says("an external agent");
    let exported = &lab.runs("out")[0];
    assert!(exported["worker"].as_str().unwrap().starts_with("acp:python3 "));
    assert_eq!(
        json!([exported["success"], exported["cost_usd"], exported["steps"][0]["worker_turns"]]),
        json!([true, null, 6])
    );

    let packet = server.of(Role::Controller)[0].last().to_owned();
    assert!(
        ["I will look.", "[E1] Worker called execute", "second line"].iter().all(|part| packet.contains(part)),
        "{packet}"
    );
    let history = server.of(Role::Reporter).pop().unwrap().text();
    assert!(history.contains("the agent shared no output") && !history.contains("PRIVATE"));
    let hand_backs: Vec<_> = history.split("Process ").skip(1).map(|rest| rest.split_once('.').unwrap().0).collect();
    assert_eq!(hand_backs[0].replace("1 times", "0 times"), hand_backs[1], "one session, told the rules once");
    wait_until(|| !is_running(&lab.path("agent").display().to_string()));
    lab.run("fork out --run type3/t/mock+boss/0 --cycle 1 --controller fixed").exits(1).says("cannot be restored");
}

#[test]
fn an_agent_in_a_drive_is_given_the_repositorys_instructions() {
    let lab = repository(&commanding(&[]), &[("AGENTS.md", "Use tabs.")]);
    lab.write("agent/agent.py", AGENT);
    let agent = format!("tee {} | python3 {}", lab.path("sent").display(), lab.path("agent/agent.py").display());
    lab.write("agent/start.sh", agent);
    let worker = format!("--worker 'acp:sh {}'", lab.path("agent/start.sh").display());
    lab.run(&arguments(&format!("{worker} --reporter none --controller mock/boss --sandbox host"))).ok();
    assert!(lab.read("sent").contains("Use tabs."));
}

#[test]
fn each_fault_is_named_and_leaves_the_run_unscored() {
    for (fault, flags, cause) in [
        ("crash", "", "the agent crashed; its standard error ends: "),
        ("hang", "--idle-timeout 5 --max-attempts 1", "the agent hung"),
        ("empty", "", "no words and no tool call"),
        ("error", "", "it stopped with `error` The provider is down."),
        ("logged-out", "", "is not logged in (Authentication required)"),
    ] {
        let mut lab = Lab::with(&commanding(&[]));
        lab.set("AGENT_KEY", AGENT_KEY);
        let ran = run(&lab, fault, &format!("--sandbox host --agent-env AGENT_KEY {flags}"))
            .exits(1)
            .says("provider_error")
            .says(cause);
        assert!(fault != "crash" || ran.err.contains("out of memory, with [redacted] [exit 1]"), "{}", ran.err);
        assert!(lab.runs("out")[0]["success"].is_null() && !lab.holds("out", AGENT_KEY));
        assert!(lab.events("out", "attempt_started").len() <= 3);
        wait_until(|| !is_running(&lab.path("agent").display().to_string()));
    }
}

#[test]
fn only_the_end_of_a_turn_finishes_an_assignment() {
    for reason in ["refusal", "max_tokens", "something_new"] {
        let lab = simple(&commanding(&[]));
        let flags = format!("{} --controller none --sandbox host", worker(&lab, &format!("stops-{reason}")));
        lab.run(&arguments(&flags)).exits(3).says(&format!("the agent stopped with `{reason}`, saying"));
    }
}

#[test]
fn a_cost_in_dollars_is_a_running_total_and_counts_against_the_cap() {
    for (currency, cap, code, money, assignments) in [
        ("USD", 1, 1, "$2.00 of $1.00, by the agent's own estimate", 1),
        ("USD", 100, 3, "$6.00 of $100.00, by the agent's own estimate", 3),
        ("EUR", 1, 3, "$0.00 of $1.00, and an unknown sum for the Worker", 3),
    ] {
        let lab = simple(&commanding(&[]));
        let roles = format!("{} --controller fixed --reporter none", worker(&lab, &format!("pays-{currency}")));
        lab.run(&arguments(&format!("{roles} --sandbox host --max-cycles 2 --max-cost {cap}"))).exits(code).says(money);
        assert_eq!(lab.events("out", "handed_back").len(), assignments);
    }
}

#[test]
fn a_new_session_takes_over_after_a_crash() {
    let lab = Lab::with(&commanding(&[ANSWER]));
    run(&lab, "crash-once", "--sandbox host").ok();
    assert_eq!((lab.runs("out")[0]["success"].as_bool(), lab.events("out", "call_failed").len()), (Some(true), 1));
}

#[test]
fn an_agent_is_told_of_a_kill_during_its_first_tool_call() {
    let lab = Lab::with(&commanding(&[]));
    lab.write("t/environment/agent.py", AGENT);
    let [sent, began] = ["sent", "began"].map(|name| lab.path(name).display().to_string());
    // The agent's first call reads this file, which is a pipe until the kill.
    let start = format!("mkdir {began} && rm notes.txt && mkfifo notes.txt || {{ rm notes.txt; : >notes.txt; }}");
    lab.write("t/environment/start.sh", format!("{start}; tee {sent} | python3 agent.py"));
    let mut run = lab.spawn("run t --worker 'acp:sh start.sh' --controller none --sandbox host -k 1 -o out");
    wait_until(|| std::fs::read_to_string(&sent).is_ok_and(|text| text.contains("allow_once")));
    run.kill().unwrap();
    Ran::of(run);
    assert!(!lab.read("sent").contains("You were interrupted") && lab.events("out", "replied").is_empty());
    lab.run("resume out").ok();
    assert!(lab.read("sent").contains("You were interrupted"));
}

#[test]
fn limits_hold_an_agent_that_never_hands_back() {
    for (fault, flag, ending) in
        [("endless", "--max-turns 5", "out_of_turns"), ("chatty", "--max-worker-seconds 1", "out_of_time")]
    {
        let lab = Lab::with(&commanding(&[]));
        run(&lab, fault, &format!("--sandbox host {flag}")).ok();
        assert_eq!(lab.ending(), ending);
        assert!(lab.runs("out")[0]["steps"][0]["worker_turns"].as_u64() <= Some(5));
    }
}

#[test]
fn an_agent_that_cannot_start_is_refused() {
    let lab = Lab::with(&commanding(&[]));
    let run = |flags: &str| lab.run(&format!("run t -k 1 --sandbox host {flags}"));
    run("--worker acp:true --controller mock/boss").exits(2).says("--reporter");
    run("--worker mock/worker --agent-env HOME").exits(2).says("only for an acp: Worker");
    run("--worker acp:no-such-agent").exits(1).says("cannot find the agent");
    run("--worker acp:true --agent-env NO_SUCH_KEY").exits(1).says("NO_SUCH_KEY: set it");
    run("--worker acp:true --agent-dir t").exits(1).says("which it must not see");
    run("--worker acp:false").exits(1).says("the agent crashed, as it started");
}

#[test]
#[ignore = "needs bubblewrap"]
fn an_agent_gets_only_what_is_named_and_the_checks_get_none_of_it() {
    let look = "echo $AGENT_KEY; cat ~/.agent/login; echo new > ~/.agent/refreshed; env | grep -c MOCK_; ls $REAL/.ssh; echo $AGENT_KEY > leak.txt";
    let server = Server::start(move |request| match (request.role(), request.turn()) {
        (Role::Controller, 0) => assign(look),
        (Role::Controller, _) => say(STOP),
        _ => report("See [E1]."),
    });
    let mut lab = simple(&server);
    let home = lab.path("home").display().to_string();
    lab.write("home/.agent/login", "signed in\n");
    lab.write("home/.ssh/id", "private");
    for (name, value) in
        [("AGENT_KEY", AGENT_KEY), ("HOME", &home), ("REAL", &home), ("PATH", "/usr/local/bin:/usr/bin:/bin")]
    {
        lab.set(name, value);
    }
    let roles = format!("{} --reporter mock/scribe --controller mock/boss", worker(&lab, ""));
    let check = "--check 'test -z \"$AGENT_KEY\" && ! cat ~/.agent/login'";
    let given = "--mount agent --worker-env REAL --agent-env AGENT_KEY --agent-dir home/.agent";
    lab.run(&arguments(&format!("{roles} {given} {check}")))
        .ok()
        .says("leak.txt (it holds a key)")
        .says("cost unknown");
    let history = server.of(Role::Reporter).pop().unwrap().text();
    assert!(history.contains(r"[redacted]\n  signed in\n  0\n  ls: cannot access"), "{history}");
    assert_eq!(lab.read("home/.agent/refreshed"), "new\n");
    assert!(!lab.read("out/runs/type3/fix-it/mock+boss/0/journal.jsonl").contains(AGENT_KEY));
}

/// The agent's flags for bubblewrap, where it has the system's Python.
fn confined(lab: &mut Lab) -> &'static str {
    lab.set("PATH", "/usr/local/bin:/usr/bin:/bin");
    "--sandbox bwrap --mount agent"
}

#[test]
#[ignore = "needs bubblewrap and curl"]
fn an_agent_reaches_its_model_and_its_server_is_graded() {
    let serve = "curl -s -d {} $MODEL_URL > model.txt; curl -s http://model.invalid http://other.invalid; \
        setsid python3 -m http.server 8123 >/dev/null 2>&1 & until curl -s localhost:8123 >/dev/null; do sleep 0.05; done";
    let model = Server::start(|_| Response::json(200, json!("from the model")));
    let mut lab = Lab::with(&commanding(&[serve]));
    lab.edit("t/task.toml", "\"no-network\"", "\"allowlist\"");
    let test = "curl -s localhost:8123/model.txt | grep -q 'from the model' && echo 1 > /logs/verifier/reward.txt";
    lab.write("t/tests/test.sh", format!("#!/bin/sh\n{test}\n"));
    lab.set("MODEL_URL", &model.url());
    lab.set("REMOTE_MODEL_URL", "https://model.invalid/v1");
    let flags = confined(&mut lab);
    run(&lab, "", flags).exits(1).says("name that host with --allow-host");
    let flags = format!("{flags} --agent-env MODEL_URL --agent-env REMOTE_MODEL_URL");
    let opening = format!("--allow-host {}", address_of(&model));
    run(&lab, "", &flags).exits(1).says(&format!("pass {opening}"));

    run(&lab, "", &format!("{flags} {opening}")).ok();
    assert_eq!(lab.runs("out")[0]["success"], true);
    assert_eq!(lab.events("out", "services_changed")[0]["services"]["ports"], json!([8123]));
    let refusals = &lab.events("out", "connections_refused")[0]["refusals"];
    assert_eq!(refusals, &json!([{"destination": "other.invalid:80", "reason": "not_listed"}]));
}

#[test]
#[ignore = "needs bubblewrap and curl"]
fn a_task_with_no_network_opens_only_the_agents_model_unless_its_panel_is_of_format_1() {
    let mut lab = Lab::with(&commanding(&["curl -s http://model.invalid http://answer.invalid"]));
    lab.set("MODEL_URL", "http://model.invalid/v1");
    let flags = confined(&mut lab);
    run(&lab, "", flags).exits(1).says("the task has no network").says("--allow-host");
    run(&lab, "", &format!("{flags} --agent-env MODEL_URL")).ok();
    assert_eq!(lab.events("out", "attempt_started")[0]["isolation"]["network"], "none");
    let refusals = &lab.events("out", "connections_refused")[0]["refusals"];
    assert_eq!(refusals, &json!([{"destination": "answer.invalid:80", "reason": "not_listed"}]));

    lab.downgrade_plan();
    std::fs::remove_dir_all(lab.path("out/runs")).unwrap();
    lab.run("trust out").ok();
    run(&lab, "", &format!("{flags} --agent-env MODEL_URL")).ok();
    assert_eq!(lab.events("out", "attempt_started")[0]["isolation"]["network"], "public");
}

#[test]
#[ignore = "needs bubblewrap"]
fn an_agents_fault_names_the_flag_for_a_local_model() {
    let mut lab = Lab::with(&commanding(&[]));
    let flags = format!("{} --max-attempts 1 --network none", confined(&mut lab));
    run(&lab, "error", &flags).exits(1).says("a model on this machine needs --allow-host localhost:PORT");
}

/// Mistral Vibe, with a model on the scripted server and nothing else to call.
#[test]
#[ignore = "needs bubblewrap, and vibe-acp on PATH"]
fn mistral_vibe_completes_a_controlled_run() {
    let server = Server::start(|request| match (request.body["model"].as_str().unwrap(), request.turn()) {
        ("scribe", _) => report("See [E1]."),
        ("boss", 0) => assign(ANSWER),
        ("boss", 1) => assign("cat answer.txt"),
        ("boss", _) => say(STOP),
        _ if request.tools().is_empty() || request.messages().last().unwrap()["role"] == "tool" => say("Handed back."),
        _ => {
            let last = request.messages().last().unwrap()["content"].to_string();
            let command = [ANSWER, "cat answer.txt"].into_iter().find(|goal| last.contains(goal));
            let arguments = json!({"command": command.unwrap_or("cat notes.txt")}).to_string();
            // Vibe fails on an id that it has seen before.
            let (id, function) = (format!("call_{}", request.number), json!({"name": "bash", "arguments": arguments}));
            let deltas = vec![json!({"tool_calls": [{"index": 0, "id": id, "function": function}]})];
            Response::Reply { deltas, finish: "tool_calls", usage: None }
        }
    });
    let mut lab = Lab::with(&server);
    let quiet = ["telemetry", "update_checks", "auto_update", "connectors", "mcp"]
        .map(|name| format!("enable_{name} = false\n"))
        .concat();
    let provider = format!("[[providers]]\nname = \"local\"\napi_base = \"{}\"\n", server.url());
    let model = "[[models]]\nname = \"coder\"\nalias = \"coder\"\nprovider = \"local\"\n";
    lab.write(
        "vibe/config.toml",
        format!("active_model = \"coder\"\n{quiet}[experiments]\nenable = false\n{provider}{model}"),
    );
    lab.set("VIBE_HOME", &lab.path("vibe").display().to_string());
    let roles = "--worker acp:vibe-acp --reporter mock/scribe --controller mock/boss";
    let given = format!("--agent-env VIBE_HOME --agent-dir vibe --allow-host {}", address_of(&server));
    lab.run(&format!("run t {roles} {given} -k 1 -o out --sandbox bwrap")).ok();

    let step = &lab.runs("out")[0]["steps"][0];
    let facts = ["ending", "tests_passed", "worker_turns", "cycles"].map(|name| &step[name]);
    assert_eq!(json!(facts), json!(["stopped", true, 6, 3]));
    let of = |model: &str| {
        server
            .requests()
            .into_iter()
            .rfind(|request| request.body["model"] == model && (model == "boss" || !request.tools().is_empty()))
            .unwrap()
    };
    assert!(of("boss").text().contains("second line"), "the cited turn has the tool's output");
    assert!(of("coder").text().contains("Get your bearings"), "one conversation spans the assignments");
}

#[test]
#[ignore = "needs Docker, and the image that .ci/steps/docker.sh builds"]
fn an_agent_runs_in_an_image() {
    let _engine = service::DOCKER.shared();
    let server = commanding(&["test -e /.dockerenv && cat ~/.agent/login > answer.txt"]);
    let mut lab = repository(&server, &[("agent.py", AGENT), ("notes.txt", "")]);
    lab.write("home/.agent/login", "right\n");
    lab.set("HOME", &lab.path("home").display().to_string());
    let roles = "--worker 'acp:python3 agent.py' --reporter none --controller mock/boss";
    lab.run(&arguments(&format!("{roles} --agent-dir home/.agent --image looparena-test-base --network none {CHECK}")))
        .ok();
}
