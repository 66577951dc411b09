//! `--controller-checks`, `--run-budget` and `--team`.

mod budget;
mod checks;
mod plans;
mod resume;
mod team;

use crate::support::*;

const ANSWER: &str = "echo answer-1 > answer.txt";
const BOSS: &str = "--controller mock/boss --prices prices.toml";
pub const ALL: &str = "--controller-checks --run-budget 50 --team strong=mock/strong";

/// With [`metered`], a call costs $0.10 for the Worker and the Reporter, $0.20 for the Controller and $1 for `strong`.
pub const PRICES: &str = r#"[models]
"mock/worker" = {input = 1, cached_input = 0.1, output = 0}
"mock/boss" = {input = 2, output = 0}
"mock/strong" = {input = 10, output = 0}
"#;

pub fn metered(response: Response) -> Response {
    response.using(json!({"prompt_tokens": 100_000, "completion_tokens": 1}))
}

/// An `advance` with these further fields.
pub fn advance(goal: &str, mut fields: Value) -> Value {
    fields["action"] = "advance".into();
    fields["worker_instruction"] = json!({"goal": goal, "completion_condition": "Done."});
    fields
}

fn model(request: &Request) -> &str {
    request.body["model"].as_str().unwrap()
}

/// The Controller gives these Contracts and then stops. A Worker runs its goal as a command, and says who it is. With
/// the goal `loop` it reads until it is asked to hand back, and with `deaf` for ever.
fn script(contracts: &[Value], request: &Request) -> Response {
    let has_goal = |goal: &str| request.segment().0.contains(&format!("\">\n{goal}\n</assignment>"));
    metered(match request.role() {
        Role::Controller => say(&contracts.get(request.turn()).map_or(STOP.into(), Value::to_string)),
        Role::Reporter => report("See [E1]."),
        Role::Worker if request.last().contains("Please hand back now") && has_goal("deaf") => {
            call("run_command", json!({"command": "touch too-late"}))
        }
        Role::Worker if request.last().contains("Please hand back now") => say("I was cut short."),
        Role::Worker if has_goal("loop") || has_goal("deaf") => call("list_files", json!({})),
        Role::Worker if request.segment().1 == 0 && !request.segment().0.contains("\"orient\"") => drive::obey(request),
        Role::Worker => say(&format!("Summary {} of {}.", request.turn(), model(request))),
    })
}

pub fn steered(contracts: Vec<Value>) -> (Server, Lab) {
    let server = Server::start(move |request| script(&contracts, request));
    let lab = priced(&server);
    (server, lab)
}

fn priced(server: &Server) -> Lab {
    let lab = Lab::with(server);
    lab.write("prices.toml", PRICES);
    lab
}

fn packets(server: &Server) -> Vec<String> {
    server.of(Role::Controller).iter().map(|request| request.last().to_owned()).collect()
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "no {part:?} in\n{text}"));
}

/// Contracts that use every option.
fn varied() -> Vec<Value> {
    vec![
        advance("echo wrong > answer.txt", json!({"checks": ["grep answer-1 answer.txt", "cat answer.txt"]})),
        advance("loop", json!({"max_turns": 2, "worker": "strong"})),
        advance("deaf", json!({"max_turns": 1})),
        advance(ANSWER, json!({"worker": "strong", "checks": ["grep answer-1 answer.txt"]})),
    ]
}

/// A finished run in `out` that used every option.
pub fn varied_run() -> (Server, Lab) {
    let (server, lab) = steered(varied());
    lab.run_once(&format!("{BOSS} {ALL}")).ok();
    (server, lab)
}

#[test]
fn with_no_option_the_fields_are_unknown_keys() {
    let (server, lab) = steered(vec![advance(ANSWER, json!({"checks": 7, "max_turns": "x", "worker": "nobody"}))]);
    lab.run_once(BOSS).ok();
    assert_eq!(lab.runs("out")[0]["success"], true);
    assert_eq!(lab.events("out", "decided")[0]["contract"].as_object().unwrap().len(), 5);
    assert!(lab.events("out", "briefed").is_empty() && !lab.read("out/plan.json").contains("\"team\""));
    assert!(server.requests().iter().all(|request| !request.text().contains("Also for this decision")));
    assert!(!lab.run("report out").ok().out.contains("options changed"));
}

#[test]
fn a_wrong_type_or_an_unknown_name_is_an_invalid_contract() {
    for (fields, cause) in [
        (json!({"checks": "make"}), "`checks` must be a list of strings"),
        (json!({"checks": ["a", "b", "c", "d", "e", "f"]}), "at most 5"),
        (json!({"max_turns": 0}), "`max_turns` must be a whole number above 0"),
        (json!({"worker": "nobody"}), "`worker` must be one of: default, strong"),
    ] {
        let (_server, lab) = steered(vec![advance(ANSWER, fields)]);
        lab.run_once(&format!("{BOSS} {ALL}")).ok();
        assert_eq!(json!([lab.ending(), lab.runs("out")[0]["success"]]), json!(["invalid_contract", false]));
        assert_has(lab.events("out", "ended")[0]["detail"].as_str().unwrap(), &[cause]);
    }
}

#[test]
fn options_that_cannot_work_are_refused_before_any_call() {
    let (server, lab) = steered(Vec::new());
    for (flags, cause) in [
        ("--controller-checks", "--controller-checks needs a Controller that writes Contracts"),
        ("--controller fixed --team a=mock/strong", "--team needs a Controller"),
        ("--controller mock/boss --team mock/strong", "write NAME=WORKER"),
        ("--controller mock/boss --team 'a b=mock/strong'", "a member's name is"),
        ("--controller mock/boss --team Default=mock/strong", "is the name of the --worker"),
        ("--controller mock/boss --team a=oracle", "cannot be in a team"),
        ("--controller mock/boss --team a=mock/strong --team A=mock/worker", "two members of the team are named"),
        ("--run-budget 0", "a sum of dollars above 0"),
        ("--run-budget NaN", "a sum of dollars above 0"),
    ] {
        lab.run_once(flags).exits(2).says(cause);
    }
    assert!(server.count() == 0 && !lab.path("out").exists());
}

#[test]
fn a_panel_keeps_its_options_and_reports_keep_other_options_apart() {
    let (_server, lab) = steered(Vec::new());
    lab.run_once(&format!("{BOSS} --controller none {ALL}"))
        .ok()
        .says("ordered checks, $50.00 a run, strong=mock/strong");
    lab.run_once(&format!("{BOSS} --controller none {ALL}")).ok();
    for (flags, change) in [
        (ALL.replace("--controller-checks", ""), "controller_checks was on, and is now off"),
        (ALL.replace("50", "60"), "run_budget was $50, and is now $60"),
        (ALL.replace("mock/strong", "mock/worker"), "team was strong=mock/strong, and is now strong=mock/worker"),
    ] {
        lab.run_once(&format!("{BOSS} {flags}")).exits(1).says(change);
    }
    lab.run(&format!("run t --worker mock/worker -k 1 --sandbox host -o plain {BOSS}")).ok();
    lab.run("report out plain").ok().says("other options of the loop");
}

#[test]
fn the_options_work_with_a_users_own_prompts() {
    let (server, lab) = steered(varied());
    lab.write("own/packet.md", "OWN PACKET");
    lab.write("own/controller_system.md", "OWN SYSTEM");
    lab.run_once(&format!("{BOSS} {ALL} --prompts own")).ok();
    assert_has(&server.of(Role::Controller)[1].text(), &["OWN SYSTEM", "max_turns", "OWN PACKET", "Check 1: exit 1"]);
}

/// Keeps each input, and gives the Contract of the file that has its cycle's number.
pub fn program(lab: &Lab) -> &'static str {
    for (number, contract) in varied().into_iter().chain([json!({"action": "stop"})]).enumerate() {
        lab.write(&format!("contract{number}.json"), contract.to_string());
    }
    lab.write("boss.sh", "n=$(ls | grep -c ^input); cat > input$n.json; cat contract$n.json\n");
    "--controller 'cmd:sh boss.sh' --reporter none --prices prices.toml"
}

fn schema_accepts(lab: &Lab, schema: &str, file: &str) -> bool {
    let validator = std::env::var("LOOPARENA_CHECK_JSONSCHEMA").unwrap_or("check-jsonschema".into());
    let schema = format!("{}/schemas/{schema}.schema.json", env!("CARGO_MANIFEST_DIR"));
    let mut check = std::process::Command::new(validator);
    check.args(["--schemafile", &schema]).arg(lab.path(file)).output().unwrap().status.success()
}

#[test]
fn a_program_gets_and_gives_the_same_fields() {
    let (_server, lab) = steered(Vec::new());
    lab.run_once(&format!("{} {ALL}", program(&lab))).ok();
    assert_eq!(lab.runs("out")[0]["success"], true);
    let [first, second, third] =
        [0, 1, 2].map(|n| serde_json::from_str::<Value>(&lab.read(&format!("input{n}.json"))).unwrap());
    assert_eq!(first["packet"]["checks"], json!([]));
    assert_eq!(
        second["packet"]["checks"][1],
        json!({"command": "cat answer.txt", "exit_code": 0, "output": "wrong\n"})
    );
    let by_role = json!({"worker": 3.3, "reporter": 0.0, "controller": 0.0});
    assert_eq!(third["packet"]["money"], json!({"total": 50.0, "spent": 3.3, "left": 46.7, "spent_by_role": by_role}));
    let strong = json!({"name": "strong", "worker": "mock/strong", "price": {"input": 10.0, "output": 0.0}});
    assert_eq!(third["packet"]["team"][1], strong);
    assert_eq!(third["packet"]["turns_by"][1], json!({"worker": "strong", "first": 4, "last": 6}));
    assert_eq!(
        json!([third["packet"]["evidence"][0]["worker"], third["history"][1]["contract"]["max_turns"]]),
        json!(["strong", 2])
    );
}

#[test]
#[ignore = "needs check-jsonschema"]
fn the_schemas_have_the_same_fields() {
    let (_server, lab) = steered(Vec::new());
    lab.run_once(&format!("{} {ALL}", program(&lab))).ok();
    assert!(schema_accepts(&lab, "controller-input", "input4.json"));
    lab.edit("input4.json", "\"exit_code\":0", "\"exit_code\":\"0\"");
    assert!(!schema_accepts(&lab, "controller-input", "input4.json"));
    for fields in [json!({"checks": [" "]}), json!({"max_turns": 0}), json!({"worker": 1})] {
        lab.write("wrong.json", advance("g", fields).to_string());
        assert!(!schema_accepts(&lab, "contract", "wrong.json"));
    }
    assert!(schema_accepts(&lab, "plan", &plans::example("strong-on-call")));
}

#[test]
fn a_person_sees_the_additions_and_is_asked_again_after_an_unknown_name() {
    let (_server, lab) = steered(Vec::new());
    let typed = [json!({"worker": "nobody"}), json!({"worker": "strong", "checks": ["cat answer.txt"]})];
    let input = typed.map(|fields| format!("{}\n", advance(ANSWER, fields))).concat() + "stop\n";
    let run =
        format!("run t --worker mock/worker --controller human --prices prices.toml -k 1 -o out --sandbox host {ALL}");
    let ran = drive::typing(&lab, &run, &input).ok().says("must be one of: default, strong").says("$ cat answer.txt");
    ran.says("strong: mock/strong, $10.00 in and $0.00 out, E2-E3").says("$47.70 is left");
}

#[test]
fn a_drive_takes_the_options_and_asks_again_after_an_invalid_contract() {
    let fix = advance("echo right > answer.txt", json!({"worker": "strong", "checks": ["cat answer.txt"]}));
    let contracts = [advance("true", json!({"worker": "nobody"})), fix];
    let server = Server::start(move |request| script(&contracts, request));
    let lab =
        drive::repository(&server, &[("answer.txt", "wrong\n"), ("looparena.toml", "controller_checks = true\n")]);
    lab.write("prices.toml", PRICES);
    // The stop's own call passes the budget, and a drive keeps work that is done.
    let flags = format!("{} --prices prices.toml --run-budget 2.8 --team strong=mock/strong", drive::CHECK);
    drive::drive(&lab, &flags).ok().says("the goal is met").says("$2.90");
    let packets = packets(&server);
    assert_has(&packets[1], &["`worker` must be one of: default, strong"]);
    assert_has(&packets[2], &["│ right", "E2–E3: `strong`", "has spent $2.70"]);

    lab.write("repo/looparena.toml", "team = [\"own=acp:./agent\"]\n");
    lab.run(&format!("drive Again -C repo -o other {}", drive::ROLES))
        .exits(1)
        .says("a repository's own file cannot set");
}

#[test]
fn exports_have_the_checks_the_budget_and_each_members_share() {
    let (_server, lab) = varied_run();
    let run = &lab.runs("out")[0];
    let member = |place: usize| json!([run["members"][place]["name"], run["members"][place]["turns"]]);
    assert_eq!(json!([run["run_budget_usd"], member(0), member(1)]), json!([50.0, ["default", 5], ["strong", 5]]));
    lab.run("export out --format steps -o steps.jsonl").ok();
    let step = &json_lines(&lab.read("steps.jsonl"))[0];
    let columns = "checks checks_failed segments_bounded segments_cut_short member_default_cost_usd member_strong_cost_usd \
        worker_cost_usd cost_usd";
    assert_eq!(
        Value::from_iter(columns.split(' ').map(|name| step[name].clone())),
        json!([3, 1, 2, 2, 0.5, 5.0, 5.5, 7.0])
    );

    let atif = lab.run("export out --format atif --run type3/t/mock+boss/0").ok().json();
    let steps = atif["steps"].as_array().unwrap();
    let of_strong = steps.iter().filter(|step| step["model_name"] == "mock/strong");
    assert_eq!(
        Value::from_iter(of_strong.map(|step| step["metrics"]["cost_usd"].clone())),
        json!([1.0, 1.0, 1.0, 1.0, 1.0])
    );
    assert!((atif["final_metrics"]["total_cost_usd"].as_f64().unwrap() - 7.0).abs() < 1e-9);
    assert!(steps.iter().any(|step| step["extra"]["checks"][0]["exit_code"] == 1));
}

#[test]
fn the_viewer_shows_checks_budgets_and_members_as_text() {
    let (_server, lab) = steered(vec![advance(ANSWER, json!({"worker": "strong", "checks": ["echo '<b>'; exit 3"]}))]);
    lab.run_once(&format!("{BOSS} {ALL}")).ok();
    let viewer = Served::viewer(&lab, "out");
    let page = viewer.get("/run/type3/t/mock+boss/0").body;
    assert_has(
        &page,
        &["exit 3", "<pre>&lt;b&gt;\n</pre>", "<b>$47.50</b> left of $50.00", "2 turns, $2.00", ">strong</span>"],
    );
    assert_has(&viewer.get("/").body, &["Cost and turns by member", "options changed"]);
}
