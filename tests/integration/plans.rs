//! `--plan FILE`, in our TOML and in the authors' JSON.

use crate::support::*;

const PLAN: &str = r#"format = 1
tasks = ["../t"]
worker = "mock/worker"
controllers = ["none", "mock/boss"]
repeats = 2
output = "../out"
sandbox = "host"
max_turns = 40

[sampling.controller]
reasoning_effort = "high"

[execution]
concurrency = 1
"#;

fn methods(lab: &Lab) -> Vec<String> {
    lab.runs("out").iter().map(|run| format!("{} {}", run["method"].as_str().unwrap(), run["repeat_id"])).collect()
}

#[test]
fn a_plan_says_what_the_flags_say_and_flags_win() {
    let server = Server::start(competent);
    let lab = Lab::with(&server);
    lab.write("plans/p.toml", format!("\u{feff}{}", PLAN.replace('\n', "\r\n").replace("host", "HOST")));
    lab.run("run --plan plans/p.toml -k 1").ok().says("40 turns");
    assert_eq!(methods(&lab), ["none 0", "mock/boss 0"]);
    assert_eq!(server.of(Role::Controller)[0].body["reasoning_effort"], "high");
    let calls = server.count();
    lab.run_once("--controller mock/boss --max-turns 40 --set controller.reasoning_effort=high").ok();
    assert_eq!(server.count(), calls);

    let plan: Value = serde_json::from_str(&lab.read("out/plan.json")).unwrap();
    assert_eq!(plan["version"], env!("CARGO_PKG_VERSION"));
    assert_eq!(plan["tasks"][0]["hash"].as_str().unwrap().len(), 64);
}

#[test]
fn a_fault_in_a_plan_is_named_by_its_line() {
    let lab = Lab::new();
    for (old, new, causes) in [
        ("max_turns", "max_turn", ["line 8", "`max_turn` is not a key"]),
        ("repeats = 2", "repeats = 0", ["line 5", "1 or more"]),
        ("\"host\"", "\"vm\"", ["line 7", "bwrap"]),
        ("concurrency", "threads", ["line 14", "concurrency"]),
        ("format = 1", "format = 2", ["format", "upgrade"]),
    ] {
        lab.write("plans/p.toml", PLAN.replace(old, new));
        lab.run("run --plan plans/p.toml").exits(1).says("plans/p.toml").says(causes[0]).says(causes[1]);
    }
}

#[test]
fn both_of_the_authors_plans_run() {
    let gateway = json!([{"id": "g", "api_key_env": "GATE_KEY", "base_url_env": "GATE_URL"}]);
    let conditions = json!([
        {"id": "plain", "arm": "no-control"},
        {"id": "repeat", "arm": "controlled", "controller": {"provider": "non-adaptive-fixed"}},
        {"id": "steered", "arm": "controlled", "controller": {"model": "boss"}},
    ]);
    let type2 = json!({"cases": ["b"], "seeds": [7], "worker": {"model": "w"}, "gateway_profiles": gateway, "conditions": conditions});
    let type3 = json!({"cases": "all", "seeds": [0], "arm": "controlled", "worker_model": "w", "controller": {"model": "boss"}});
    for (mut plan, key, expected) in [
        (type2, "sk-of-the-gateway", &["none 7", "fixed 7", "openai/boss 7"][..]),
        (type3, KEY, &["openai/boss 0", "openai/boss 0"]),
    ] {
        let server = Server::start(competent);
        let mut lab = Lab::with(&server);
        lab.set("GATE_KEY", "sk-of-the-gateway");
        lab.set("GATE_URL", &server.url());
        lab.task("repo/cohort/cases/a", 1);
        lab.task("repo/cohort/cases/b", 1);
        plan["cohort_dir"] = "cohort".into();
        lab.write("repo/cohort/panel.json", plan.to_string());
        lab.run("run --plan repo/cohort/panel.json -o out --sandbox host").ok();
        assert_eq!(methods(&lab), expected);
        assert!(server.requests().iter().all(|request| request.headers["authorization"].ends_with(key)));
    }
}

#[test]
#[ignore = "needs the authors' example plans in ../shared"]
fn the_authors_example_plans_are_read() {
    for (setting, panel) in
        [("type2", "2 runs: 1 task x none, openai/CONTROLLER_MODEL_ID"), ("type3", "1 run: 1 task x openai/")]
    {
        let lab = Lab::new();
        let example = shared(&format!("reference/looparena-release/benchmarks/{setting}/panel.example.json"));
        lab.write("panel.json", std::fs::read(example).unwrap());
        lab.task(&format!("benchmarks/{setting}/cases/a"), 1);
        lab.run("run --plan panel.json --dry-run").ok().says(panel).says("openai/WORKER_MODEL_ID");
    }
}

#[test]
fn every_path_in_a_plan_is_relative_to_it() {
    let lab = Lab::new();
    lab.task("plans/t", 1);
    ["login/token", "tools/bin/tool"].iter().for_each(|file| lab.write(&format!("plans/{file}"), ""));
    lab.write("plans/p.toml", "tasks = 't'\nworker = 'acp:true'\nagent_dirs = ['login']\nmounts = ['tools']\n");
    let ran = lab.run("run --plan plans/p.toml --sandbox host --dry-run").ok();
    ran.says("/plans/login").says("/plans/tools").says("3 runs");
}

#[test]
fn a_replaced_packet_is_tried_as_its_method_will_render_it() {
    let server = Server::start(competent);
    let lab = Lab::with(&server);
    lab.write("prompts/packet.md", "{{ report.verification_and_evidence }}");
    let flags = "--controller mock/boss --prompts prompts";
    lab.run_once(&format!("{flags} --reporter none")).exits(1).says("`mock/boss` is faulty").says("packet.md");
    assert_eq!(server.count(), 0);
    lab.run_once(flags).ok();
}

#[test]
fn grading_a_panel_refuses_the_flags_that_it_would_ignore() {
    let lab = Lab::new();
    lab.task("t", 1);
    lab.run("run t --worker oracle --sandbox host -k 1 -o out").ok();
    for flag in
        ["--sandbox bwrap", "--network none", "--image other", "--mount .", "--allow-env HOME", "--reward-key k"]
    {
        lab.run(&format!("grade out {flag}")).exits(2).says("its own sandbox");
    }
    lab.run("grade out").ok();
}
