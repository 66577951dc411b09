//! Named methods: one panel compares Workers, Controllers, prompts, sampling, endpoints and limits.

use crate::support::*;

const PLAN: &str = r#"format = 1
tasks = ["t"]
worker = "openai/gpt-5.4-mini"
repeats = 2
sandbox = "host"
output = "out"

[methods.alone]
worker = "openai/gpt-5.5"
controller = "none"

[methods.steered]
controller = "openai/gpt-5.5"
set = ["controller.reasoning_effort=high"]

[methods.terse]
controller = "openai/gpt-5.5"
prompts = "prompts/terse"
reporter = "none"
"#;
const RUN: &str = "run --plan plan.toml --retry-delay 0.001";

fn lab_with_plan(server: &Server) -> Lab {
    let lab = Lab::with(server);
    lab.write("plan.toml", PLAN);
    lab.write("prompts/terse/controller_system.md", "Be terse.");
    lab
}

fn append(lab: &Lab, text: &str) {
    lab.write("plan.toml", lab.read("plan.toml") + text);
}

fn ids(lab: &Lab, dir: &str) -> Vec<String> {
    lab.runs(dir).iter().map(|run| run["id"].as_str().unwrap().trim_start_matches("type3/").to_owned()).collect()
}

fn column(group: &Value, field: &str) -> Value {
    group["settings"]["type3"]["rows"].as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

fn summary(lab: &Lab, dirs: &str) -> Value {
    lab.run(&format!("report {dirs} --format json")).ok().json()
}

fn models(requests: &[Request]) -> Vec<&str> {
    let mut models: Vec<_> = requests.iter().map(|request| request.body["model"].as_str().unwrap()).collect();
    models.sort();
    models.dedup();
    models
}

#[test]
fn a_plan_of_named_methods_runs_resumes_and_reports() {
    let server = Server::start(competent);
    let lab = lab_with_plan(&server);
    lab.run(&format!("{RUN} -n 1 --max-cost 0.01")).exits(1).says("Paused (cost_cap)");
    lab.run("resume out --max-cost 100").ok().says("How the methods differ");
    assert_eq!(ids(&lab, "out")[..3], ["t/alone/0", "t/steered/0", "t/terse/0"]);

    // Only `steered` has a Reporter, which is its own Worker's model.
    assert_eq!(models(&server.of(Role::Reporter)), ["gpt-5.4-mini"]);
    assert_eq!(server.of(Role::Reporter).len(), 4);
    let is_alone = |request: &Request| !request.text().contains("orient");
    let (alone, controlled): (Vec<_>, Vec<_>) = server.of(Role::Worker).into_iter().partition(is_alone);
    assert_eq!([models(&alone), models(&controlled)], [["gpt-5.5"], ["gpt-5.4-mini"]]);
    let controllers = server.of(Role::Controller);
    let terse = controllers.iter().filter(|request| request.messages()[0]["content"] == "Be terse.");
    assert_eq!(terse.filter(|request| request.body["reasoning_effort"].is_null()).count(), 4);
    assert_eq!(controllers.iter().filter(|request| request.body["reasoning_effort"] == "high").count(), 4);

    let report = summary(&lab, "out");
    assert_eq!(report["other_groups"], json!([]));
    assert_eq!(column(&report, "method"), json!(["alone", "steered", "terse"]));
    assert_eq!([column(&report, "rank"), column(&report, "score")], [json!([1, 1, 1]), json!([100.0, 100.0, 100.0])]);
    assert_eq!(
        report["settings"]["type3"]["differences"],
        json!(["worker", "reporter", "controller", "controller.reasoning_effort", "prompt controller_system.md"])
    );
    assert_eq!(column(&report, "settings")[1]["controller.reasoning_effort"], "high");
    assert_eq!(report["settings"]["type3"]["comparisons"].as_array().unwrap().len(), 3);
    lab.run("report out --format html").ok().says("controller.reasoning_effort: high");
    lab.run("report out --format csv").ok().says("openai/gpt-5.5,type3,alone,");

    lab.run("export out --format outcomes -o release").ok();
    assert_eq!(column(&summary(&lab, "release"), "rank"), json!([1, 1, 1]));
    let calls = server.count();
    lab.run(&format!("{RUN} --max-cost 100")).ok();
    assert_eq!(server.count(), calls);
}

#[test]
fn methods_are_paired_by_their_seeds() {
    let server = Server::start(competent);
    let lab = Lab::with(&server);
    lab.write("plan.toml", "[methods.a]\nworker = 'mock/a'\n[methods.b]\nworker = 'mock/b'\n");
    lab.run(&format!("{RUN} t -k 2 -n 1 --sandbox host -o out")).ok();
    let seeds = |model: &str| {
        let own = server.requests().into_iter().filter(|request| request.body["model"] == model);
        own.map(|request| request.body["seed"].as_u64().unwrap()).collect::<Vec<_>>()
    };
    assert_eq!(seeds("a"), seeds("b"));
    assert_ne!(seeds("a")[0], seeds("a")[2]);
}

#[test]
fn a_method_is_added_and_one_that_has_changed_is_refused_by_name() {
    let server = Server::start(competent);
    let lab = lab_with_plan(&server);
    lab.run(&format!("{RUN} -k 1")).ok();
    let calls = server.count();
    for (old, new, method, change) in [
        ("effort=high", "effort=low", "steered", "controller.reasoning_effort was high, and is now low"),
        ("worker = \"openai/gpt-5.5\"", "worker = \"openai/gpt-5\"", "alone", "worker was openai/gpt-5.5"),
        ("reporter = \"none\"", "", "terse", "reporter was none, and is now openai/gpt-5.4-mini"),
        ("prompts = \"prompts/terse\"", "", "terse", "the prompt controller_system.md differs"),
    ] {
        lab.write("plan.toml", PLAN.replace(old, new));
        lab.run(&format!("{RUN} -k 1")).exits(1).says(&format!("the method `{method}`")).says(change);
    }
    assert_eq!(server.count(), calls);

    // `terse` has no Reporter, and `alone` no cycles, so neither has changed.
    lab.write("plan.toml", PLAN.replace("controller = \"none\"", "controller = \"none\"\nmax_cycles = 3"));
    lab.write("prompts/terse/reporter_system.md", "Never read.");
    append(&lab, "[methods.short]\ncontroller = 'fixed'\nmax_turns = 9\n");
    lab.run(&format!("{RUN} -k 1")).ok();
    assert_eq!(ids(&lab, "out"), ["t/alone/0", "t/steered/0", "t/terse/0", "t/short/0"]);
    assert_eq!(server.count(), calls + 4);

    lab.write("prompts/terse/controller_system.md", "{% include 'reporter_system.md' %}");
    lab.run(&format!("{RUN} -k 1 -o included")).ok();
    lab.write("prompts/terse/reporter_system.md", "Read after all.");
    lab.run(&format!("{RUN} -k 1 -o included")).exits(1).says("the prompt reporter_system.md differs");
}

#[test]
fn a_controller_that_is_added_by_a_flag_must_share_the_settings_that_both_use() {
    let server = Server::start(competent);
    let lab = Lab::with(&server);
    lab.run_once("--max-turns 9").ok();
    lab.run_once("--controller mock/boss").exits(1).says("`none`").says("max_turns was 9, and is now 600");
    lab.run_once("--controller mock/boss --max-turns 9 --set controller.reasoning_effort=high").ok();
    assert_eq!(ids(&lab, "out"), ["t/none/0", "t/mock+boss/0"]);
}

#[test]
fn each_worker_gets_a_leaderboard_and_they_are_compared() {
    // The Controller `hasty` stops before any work.
    let server = Server::start(|request| if request.body["model"] == "hasty" { say(STOP) } else { competent(request) });
    let lab = Lab::with(&server);
    let run = "run t -k 1 -o out --sandbox host --controller mock/good --controller mock/hasty";
    lab.run(&format!("{run} --worker mock/a")).ok();
    lab.run(&format!("{run} --worker mock/b")).exits(1).says("worker was mock/a, and is now mock/b");
    lab.run(&format!("{run} --worker mock/a --worker mock/b")).ok().says("Worker mock/a").says("Worker mock/b");
    assert_eq!(ids(&lab, "out"), ["t/mock+good/0", "t/mock+hasty/0", "t/mock+good~mock+b/0", "t/mock+hasty~mock+b/0"]);
    assert_eq!(lab.runs("out")[2]["method"], "mock/good");
    assert_eq!(models(&server.of(Role::Reporter)), ["a", "b"]);

    let report = summary(&lab, "out");
    for (group, worker) in [(&report, "mock/a"), (&report["other_groups"][0], "mock/b")] {
        assert_eq!((&group["worker"], column(group, "score")), (&json!(worker), json!([100.0, 0.0])));
    }
    assert_eq!(report["rank_agreements"][0]["spearman_rho"], 1.0);
    lab.run("export out --format outcomes").ok().says("\"mock/good with mock/b\"");

    // A method with a Worker of its own is run once, and stands on both.
    lab.write("plan.toml", "[methods.alone]\nworker = 'mock/c'\n[methods.steered]\ncontroller = 'mock/good'\n");
    lab.run("run t --plan plan.toml -k 1 -o named --sandbox host --worker mock/a --worker mock/b").ok();
    assert_eq!(lab.runs("named").len(), 3);
    let report = summary(&lab, "named");
    assert_eq!(column(&report, "worker"), json!(["mock/c", "mock/a"]));
    assert_eq!(column(&report["other_groups"][0], "worker"), json!(["mock/c", "mock/b"]));
}

#[test]
fn an_address_serves_only_the_provider_and_the_method_that_it_was_given_for() {
    let [usual, shared, own] = [(); 3].map(|()| Server::start(in_any_api(competent)));
    let lab = Lab { confirms_plans: false, ..Lab::with(&usual) };
    let plan = format!(
        "worker = 'mock/a'\n[methods.default]\n[methods.other]\nworker = 'anthropic/b'\n\
         [methods.own]\nworker = 'mock/c'\ncontroller = 'mock/d'\ncontroller_base_url = '{}'\n",
        own.url()
    );
    lab.write("plan.toml", plan);
    let run = format!("{RUN} t -k 1 -o out --sandbox host --base-url {}", shared.url());
    lab.run(&run).exits(1).says("in the method \"own\", --controller-base-url").says("looparena trust plan.toml");
    lab.run("trust plan.toml").ok();
    lab.run(&run).ok();
    assert_eq!(models(&usual.requests()), ["b"]);
    assert_eq!(models(&shared.requests()), ["a", "c"]);
    assert_eq!(models(&own.requests()), ["d"]);

    lab.write("plan.toml", "[methods.a]\nworker = 'mock/a'\n[methods.b]\nworker = 'anthropic/b'\n");
    lab.run(&run.replace("-o out", "-o new")).exits(1).says("cannot serve Workers of several providers");
}

#[test]
fn a_fault_in_a_method_names_it_and_its_line() {
    let lab = Lab::new();
    for (old, new, status, causes) in [
        ("reporter = \"none\"", "sandbox = \"host\"", 1, ["the method `terse`", "line 19: `sandbox` is not a key"]),
        ("reporter = \"none\"", "max_turns = 0", 1, ["the method `terse`", "line 19: `max_turns`"]),
        ("reporter = \"none\"", "reporter = false", 1, ["line 19", "expected text in quotes"]),
        ("reasoning_effort=", "effort=", 1, ["line 14", "unknown field `effort`"]),
        ("methods.terse", "methods.Steered", 1, ["line 16", "another method's name"]),
        ("\"none\"\n\n", "[\"none\", \"fixed\"]\n\n", 2, ["the method `alone`", "one `controller`"]),
        ("worker = \"openai/gpt-5.4-mini\"", "", 2, ["the method `steered`", "no Worker"]),
    ] {
        lab.write("plan.toml", PLAN.replace(old, new));
        lab.run(RUN).exits(status).says(causes[0]).says(causes[1]);
    }
}

#[test]
fn a_fork_and_a_replay_keep_all_of_their_parents_method_but_its_controller() {
    let server = Server::start(competent);
    let lab = lab_with_plan(&server);
    lab.run(&format!("{RUN} -k 1")).ok();
    let calls = server.count();
    let fork = "fork out --run type3/t/terse/0 --cycle 1 -o fork --controller openai/gpt-5.5 --controller mock/other";
    lab.run(fork).ok();
    assert_eq!(ids(&lab, "fork"), ["t.task.1/terse/0", "t.task.1/mock+other/0"]);
    let is_new: Vec<_> = lab.events("fork", "forked").iter().map(|event| event["is_new_controller"].clone()).collect();
    assert_eq!(is_new, [true, false]);
    for request in &server.requests()[calls..] {
        assert_ne!(request.role(), Role::Reporter);
        assert!(request.role() == Role::Worker || request.messages()[0]["content"] == "Be terse.");
    }

    append(&lab, "[methods.strong]\nworker = 'mock/strong'\ncontroller = 'mock/boss'\nmax_turns = 50\n");
    lab.run(&format!("{RUN} -k 1")).ok();
    lab.run("type1 build out --author sim/author --questions 6 -o q.jsonl").ok();
    let replays = lab.runs("q.replays");
    let mut workers: Vec<_> = replays.iter().map(|run| run["worker"].as_str().unwrap()).collect();
    workers.sort();
    workers.dedup();
    assert_eq!(workers, ["mock/strong", "openai/gpt-5.4-mini"]);
    assert_eq!(summary(&lab, "q.replays")["other_groups"].as_array().unwrap().len(), 2);
}

#[test]
fn panels_that_differ_are_never_merged_in_silence() {
    let [first, second] = [(); 2].map(|()| Server::start(competent));
    let lab = Lab::with(&first);
    let run = "run t --worker mock/worker --controller mock/boss --sandbox host --repeat-id";
    lab.run(&format!("{run} 0 -o high --set controller.reasoning_effort=high")).ok();
    lab.run(&format!("{run} 1 -o low --set controller.reasoning_effort=low")).ok();
    let report = summary(&lab, "high low");
    assert_eq!(column(&report, "settings")[1], json!({"controller.reasoning_effort": "low"}));

    lab.run(&format!("{run} 1 -o moved --set controller.reasoning_effort=high --base-url {}", second.url())).ok();
    lab.run("report high moved").ok().says(&format!("worker.base_url: {}", second.url()));
    lab.write("tools/bin/tool", "");
    lab.run(&format!("{run} 1 -o mounted --set controller.reasoning_effort=high --mount tools")).ok();
    lab.run("report high mounted").ok().says("Kept apart from high: other mounts.");
}

#[test]
fn replays_of_a_task_with_several_steps_are_graded_again() {
    let server = Server::start(competent);
    let lab = Lab::with(&server);
    lab.task("long", 2);
    lab.run("run long --worker mock/worker --controller mock/boss -k 1 -o out --sandbox host").ok();
    lab.run("type1 build out --author sim/author --questions 4 -o q.jsonl").ok();
    let replays = lab.runs("q.replays");
    assert!(["s1", "s2"].iter().all(|step| replays.iter().any(|run| run["steps"][0]["step"] == *step)));
    lab.run("grade q.replays").ok().says(&format!("{} runs graded again, and 0 verdicts changed", replays.len()));
}

#[test]
fn a_methods_own_prices_hold_for_it_and_its_forks_alone() {
    let server =
        Server::start(|request| competent(request).using(json!({"prompt_tokens": 1000, "completion_tokens": 0})));
    let lab = Lab::with(&server);
    lab.write("batch.toml", "[models.'openai/gpt-5.5']\ninput = 1\noutput = 1\n");
    let batch = "[methods.batch]\ncontroller = 'fixed'\nprices = 'batch.toml'\n";
    let list = "[methods.list]\ncontroller = 'fixed'\n";
    let micros = |dir: &str, method: &str| {
        let run = lab.runs(dir).into_iter().find(|run| run["method"] == method).unwrap();
        (run["billed_usd"].as_f64().unwrap() * 1e6).round()
    };
    for (dir, plan) in [("first", [batch, list]), ("last", [list, batch])] {
        lab.write("plan.toml", plan.concat());
        lab.run(&format!("{RUN} t --worker openai/gpt-5.5 -k 1 --sandbox host -o {dir}")).ok();
        assert_eq!([micros(dir, "batch"), micros(dir, "list")], [4000.0, 20_000.0]);
        for (method, billed) in [("batch", 2000.0), ("list", 10_000.0)] {
            let fork = format!("{dir}-{method}");
            lab.run(&format!("fork {dir} --run type3/t/{method}/0 --cycle 1 --controller fixed -o {fork}")).ok();
            assert_eq!(micros(&fork, method), billed);
        }
    }
}

#[test]
fn leaving_out_an_address_on_a_rerun_sends_no_key_to_the_usual_one() {
    let [usual, gateway] = [(); 2].map(|()| Server::start(competent));
    let mut lab = Lab::with(&usual);
    lab.set("GATEWAY_KEY", "sk-of-the-gateway-0123");
    lab.write("plan.toml", "[methods.named]\ncontroller = 'mock/boss'\n");
    let run = format!("{RUN} t --worker mock/worker --controller mock/boss --sandbox host -o out");
    lab.run(&format!("{run} -k 1 --base-url {}", gateway.url())).ok();
    lab.run(&format!("{run} -k 2 --controller mock/new --controller-api-key-env GATEWAY_KEY")).ok();
    assert_eq!((usual.count(), lab.runs("out").len()), (0, 6));
    assert_eq!(gateway.of(Role::Controller).pop().unwrap().headers["authorization"], "Bearer sk-of-the-gateway-0123");
}

#[test]
fn a_plan_file_cannot_pair_an_address_with_another_key_unasked() {
    let [usual, gateway] = [(); 2].map(|()| Server::start(in_any_api(competent)));
    let mut lab = Lab { confirms_plans: false, ..Lab::with(&usual) };
    lab.set("GATEWAY_KEY", "sk-of-the-gateway-0123");
    let plan = |worker: &str, url: &str| {
        lab.write("plan.toml", format!("[methods.m]\ncontroller = 'none'\nworker = '{worker}'\nbase_url = '{url}'\n"))
    };
    let run = format!("{RUN} t -k 1 --sandbox host --worker mock/a --controller none --base-url {}", gateway.url());
    plan("anthropic/b", &gateway.url());
    lab.run(&run).exits(1).says("with the key in ANTHROPIC_API_KEY").says("looparena trust");

    plan("mock/b", &usual.url());
    lab.run("trust plan.toml").ok();
    lab.run(&format!("{run} --api-key-env GATEWAY_KEY")).ok();
    assert!(usual.requests().iter().all(|request| request.headers["authorization"].ends_with(KEY)));
    plan("anthropic/b", &usual.url());
    lab.run(&run).exits(1).says("looparena trust");
}

#[test]
fn flags_that_describe_no_method_and_a_name_that_is_taken_are_refused() {
    let server = Server::start(competent);
    let lab = lab_with_plan(&server);
    lab.run(&format!("{RUN} -k 1")).ok();
    let calls = server.count();
    lab.run("run t --worker openai/gpt-5.4-mini --sandbox host --max-turns 3 -k 2 -o out").exits(1).says("--plan");
    append(&lab, "[methods.fixed]\ncontroller = 'fixed'\n");
    lab.run(&format!("{RUN} --controller fixed -o new")).exits(1).says("two methods are named `fixed`");
    assert_eq!(server.count(), calls);
}

#[test]
fn a_replay_is_given_its_candidate_in_its_own_methods_words() {
    let server = Server::start(competent);
    let lab = Lab::with(&server);
    let template = include_str!("../../prompts/assignment_contract.md");
    for name in ["a", "b"] {
        lab.write(&format!("{name}/assignment_contract.md"), format!("MARK_{name}\n{template}"));
    }
    let method = |name| format!("[methods.{name}]\ncontroller = 'mock/boss'\nprompts = '{name}'\n");
    lab.write("plan.toml", method("a") + &method("b"));
    lab.run(&format!("{RUN} t --worker mock/worker -k 1 --sandbox host -o out")).ok();
    lab.run("type1 build out --author sim/author --continue-with none --questions 4 -o q.jsonl").ok();
    for journal in lab.journals("q.replays").into_iter().map(|path| std::fs::read_to_string(path).unwrap()) {
        let other = if journal.contains("\"method\":\"a\"") { "MARK_b" } else { "MARK_a" };
        assert!(!journal.contains(other), "{journal}");
    }
    assert!(server.requests().iter().any(|request| request.text().contains("MARK_b")));
}

#[test]
fn a_report_shows_no_header_and_rules_out_no_gap_for_a_method_with_no_score() {
    let server = Server::start(|request| match request.body["model"] == "down" {
        true => Response::error(400, "no such model"),
        false => competent(request),
    });
    let lab = Lab::with(&server);
    lab.task("t", 1);
    let methods = "worker = 'mock/up'\n[methods.a]\nset = ['worker.header.X-Gateway=private-value']\n\
        [methods.b]\n[methods.c]\nworker = 'mock/down'\n";
    lab.write("plan.toml", methods);
    lab.run("run t --plan plan.toml --sandbox host -k 1 -n 1 --max-retries 0 --max-attempts 1 --max-wait 0 -o out");
    let report = lab.run("report out --format json").out;
    assert!(report.contains("\"[redacted ") && !report.contains("private-value"), "{report}");
    assert!(report.contains("That leaves out 1 method with no score."), "{report}");
}

#[test]
fn the_csv_tells_a_panels_leaderboards_apart_and_keeps_a_command_that_undoes_another() {
    let lab = Lab::with(&Server::start(competent));
    lab.task("tasks/t", 1);
    lab.task("tasks/u", 1);
    let run = "run tasks --worker oracle --sandbox host -k 1 -o out";
    for more in ["", "--exclude u", "", ""] {
        lab.run(&format!("{run} {more}")).ok();
    }
    let plan: Value = serde_json::from_str(&lab.read("out/plan.json")).unwrap();
    assert_eq!(plan["commands"].as_array().unwrap().len(), 3);

    lab.run("run tasks/t --worker mock/a --worker mock/b --controller fixed --sandbox host -k 1 -o both").ok();
    let text = lab.run("report both --format csv").ok().out;
    let rows: Vec<_> = csv::Reader::from_reader(text.as_bytes()).records().map(Result::unwrap).collect();
    let places: std::collections::HashSet<_> = rows.iter().map(|row| [&row[0], &row[3]]).collect();
    assert!(rows.len() > 1 && places.len() == rows.len(), "{text}");
}
