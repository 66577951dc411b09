//! Controllers that are programs, and Controllers with no Reporter.

use std::process::Command;

use crate::support::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const PROGRAM: &str = "--controller 'cmd:sh policy.sh'";

/// Keeps each input as `input-N.json`, advances once, and then stops.
fn recording(server: &Server) -> Lab {
    let lab = Lab::with(server);
    let script = format!(
        "if [ -e input-1.json ]; then cat >input-2.json; echo '{STOP}'; \
         else cat >input-1.json; echo \"thinking of $MOCK_API_KEY\" >&2; echo '{ADVANCE}'; fi"
    );
    lab.write("policy.sh", script);
    lab
}

fn input(lab: &Lab, number: u32) -> Value {
    serde_json::from_str(&lab.read(&format!("input-{number}.json"))).unwrap_or_default()
}

#[test]
fn a_program_reads_the_packet_and_its_own_history() {
    let server = Server::start(|request| competent(request).after(json!({"reasoning_content": "PRIVATE"})));
    let lab = recording(&server);
    lab.write("prices.toml", "[models.\"mock/worker\"]\ninput = 1\noutput = 1\n");
    lab.run_once(&format!("{PROGRAM} --prices prices.toml --max-cost 5")).ok();
    let run = &lab.runs("out")[0];
    assert!(run["method"] == "cmd:sh policy.sh" && run["success"] == true && run["cost_usd"].as_f64() > Some(0.0));

    let (first, second) = (input(&lab, 1), input(&lab, 2));
    assert_eq!(first["task"].as_str().unwrap().trim(), "Put answer-1 in answer.txt.");
    assert_eq!(json!([first["history"], first["packet"]["previous_action"]]), json!([[], null]));
    assert_eq!(second["history"][0]["packet"], first["packet"]);
    assert_eq!(second["history"][0]["contract"]["worker_instruction"]["goal"], "Write it.");
    let packet = &second["packet"];
    assert_eq!(packet["report"]["open_issues_and_uncertainty"], "REPORTED doubts");
    assert_eq!(packet["budget"], json!({"total": 600, "used": 4, "left": 596}));
    let evidence = packet["evidence"].as_array().unwrap();
    assert!(evidence.len() == 1 && evidence[0]["calls"][0]["result"].as_str().unwrap().contains("notes.txt"));
    assert!(!lab.read("input-2.json").contains("PRIVATE") && first["seed"] != second["seed"]);
    let journal = std::fs::read_to_string(&lab.journals("out")[0]).unwrap();
    assert!(journal.contains("thinking of [redacted]") && !journal.contains(KEY));
}

#[test]
fn a_crash_waits_for_a_mend_and_costs_no_turn() {
    let server = Server::start(competent);
    let lab = Lab::with(&server);
    lab.run_once("--controller cmd:./no-such-policy").exits(1).says("there is no program ./no-such-policy");
    lab.run_once("--controller cmd:").exits(2).says("write the command");
    assert_eq!(server.count(), 0);

    lab.write("policy.sh", format!("echo '{STOP}'; echo KeyError >&2; exit 3"));
    lab.run_once(PROGRAM).exits(1).says("exit status: 3").says("KeyError");
    assert_eq!(lab.ending(), "provider_error");
    lab.write("policy.sh", "sleep 86398 & sleep 86398");
    lab.run("resume out --request-timeout 0.2 --max-attempts 1").exits(1).says("no Contract in 0.2 s");
    lab.write("policy.sh", format!("sleep 86398 & echo '{STOP}'"));
    let elsewhere = lab.command("resume ../out --request-timeout 600").current_dir(lab.path("t")).spawn().unwrap();
    Ran::of(elsewhere).ok();
    assert_eq!((lab.ending().as_str(), server.count()), ("stopped", 3));
    wait_until(|| !is_running("sleep\086398"));
}

/// Into `out`, under this command, with no Reporter.
fn repeats(lab: &Lab, count: u32, command: &str) -> Ran {
    let flags = "--worker mock/worker --reporter none --sandbox host --max-attempts 1 -n 1 -o out";
    lab.run(&format!("run t {flags} -k {count} --controller 'cmd:{command}'"))
}

#[test]
fn a_program_that_has_decided_cannot_be_edited_unnoticed() {
    let server = Server::start(competent);
    let lab = Lab::with(&server);
    let command = "sh bin/bash policy.sh --answer=answer.json log.txt; exit";
    let policy = "[ -e crash ] && exit 1; echo called >>$2; cat ${1#*=}";
    for (name, text) in [("policy.sh", policy), ("answer.json", STOP), ("log.txt", ""), ("bin/bash", "exec sh \"$@\"")]
    {
        lab.write(name, text);
    }
    repeats(&lab, 1, command).ok().says("log.txt changed while");
    // Neither the program's own log nor an upgrade of its interpreter is an edit.
    lab.edit("bin/bash", "exec", "exec env");
    repeats(&lab, 2, command).ok();

    let calls = server.count();
    for (name, text) in [("policy.sh", policy), ("answer.json", STOP)] {
        lab.write(name, format!("{text}\n"));
        repeats(&lab, 3, command).exits(1).says(&format!("{name} has changed"));
        lab.run("resume out").ok();
        std::fs::remove_file(lab.path(name)).unwrap();
        repeats(&lab, 3, command).exits(1).says(&format!("{name} is gone"));
        lab.write(name, text);
    }
    assert_eq!(server.count(), calls);

    lab.write("crash", "");
    repeats(&lab, 3, command).exits(1);
    lab.edit("policy.sh", "exit 1", "true");
    lab.run("resume out").exits(1).says("looparena resume out --accept-edits");
    lab.run("resume out --accept-edits").ok().says("was edited between its decisions: policy.sh.");
    repeats(&lab, 4, command).ok();
    assert_eq!(lab.read("log.txt").lines().count(), 4);
}

#[test]
fn a_script_that_is_edited_while_the_panel_runs_makes_no_more_decisions() {
    let lab = Lab::with(&Server::start(competent));
    let policy = format!("echo '{STOP}'; [ -e edited ] || {{ touch edited; echo >>policy.sh; }}\n");
    lab.write("policy.sh", &policy);
    repeats(&lab, 2, "sh policy.sh").exits(1).says("policy.sh has changed since the panel began");
    assert_eq!(lab.events("out", "decided").len(), 1);
    lab.write("policy.sh", &policy);
    assert!(!lab.run("resume out").ok().out.contains("edited"));
}

#[test]
fn a_data_file_that_is_edited_between_calls_is_named_in_the_report() {
    let lab = Lab::with(&Server::start(competent));
    lab.write("stop.json", STOP);
    lab.edit("t/tests/test.sh", "reward=0\n", &format!("reward=0\necho >>{}\n", lab.path("stop.json").display()));
    repeats(&lab, 2, "cat stop.json").ok().says("changed while the panel ran");
    lab.run("report out --format json").ok().says("was edited between its decisions: stop.json");
}

#[test]
fn two_versions_of_a_program_are_two_rows_of_a_report() {
    let lab = Lab::with(&Server::start(competent));
    let rows = |other: &str, repeat: u32| {
        let flags = format!("--worker mock/worker --sandbox host --repeat-id {repeat} -o {other}");
        lab.run(&format!("run t {flags} --controller 'cmd:sh policy.sh >>log.txt; cat stop.json'")).ok();
        let report = lab.run(&format!("report first {other} --format json")).ok().json();
        report["settings"]["type3"]["rows"].as_array().unwrap().len()
    };
    for (name, text) in [("policy.sh", "echo one"), ("log.txt", ""), ("stop.json", STOP)] {
        lab.write(name, text);
    }
    rows("first", 0);
    assert_eq!(rows("same", 1), 1);
    lab.write("policy.sh", "echo two");
    assert_eq!(rows("other", 2), 2);
}

#[test]
fn what_is_no_contract_fails_the_run() {
    for (command, ending) in
        [("echo maybe", "invalid_contract"), ("true", "invalid_contract"), ("yes", "controller_output_cap")]
    {
        let lab = Lab::with(&Server::start(competent));
        lab.run_once(&format!("--controller 'cmd:{command}'")).ok();
        assert_eq!(lab.ending(), ending);
    }
}

#[test]
fn the_example_steers_a_demo_task_and_its_runs_give_questions() {
    let lab = Lab::new();
    let example = format!("--controller 'cmd:python3 {ROOT}/examples/controller.py'");
    lab.run(&format!("run {ROOT}/demo/ledger --worker sim/worker {example} --sandbox host -k 1 -o out")).ok();
    let actions: Vec<_> =
        lab.events("out", "decided").iter().map(|event| event["contract"]["action"].clone()).collect();
    assert_eq!(actions[..3], ["advance", "verify", "stop"]);
    lab.run("type1 build out --author sim/author --questions 1 --output q.jsonl").ok().says("1 question");
}

#[test]
fn with_no_reporter_the_controller_reads_the_new_turns() {
    let server = Server::start(|request| competent(request).after(json!({"reasoning_content": "PRIVATE"})));
    let lab = Lab::with(&server);
    lab.run_once("--controller mock/boss --reporter none").ok();
    assert!(lab.runs("out")[0]["success"] == true && server.of(Role::Reporter).is_empty());
    let packets = server.of(Role::Controller);
    let shown = |packet: &Request| [1, 2, 3, 4].map(|turn| packet.last().contains(&format!("│ [E{turn}] Worker")));
    assert_eq!(packets.iter().map(shown).collect::<Vec<_>>(), [[true, true, false, false], [false, false, true, true]]);
    assert!(!packets[1].last().contains("PRIVATE") && !packets[1].text().contains("Verification and evidence"));

    lab.run_once("--controller mock/boss").exits(1).says("reporter was none");
    lab.run("run t --worker mock/worker --controller mock/boss -k 1 --sandbox host -o reported").ok();
    lab.run("report out reported").ok().says("other Reporter");
}

#[test]
#[ignore = "needs check-jsonschema"]
fn the_schemas_say_what_the_program_does() {
    let validator = std::env::var("LOOPARENA_CHECK_JSONSCHEMA").unwrap_or("check-jsonschema".into());
    let is_valid = |lab: &Lab, schema: &str, file: &str| {
        let schema = format!("{ROOT}/schemas/{schema}.schema.json");
        Command::new(&validator).args(["--schemafile", &schema]).arg(lab.path(file)).status().unwrap().success()
    };
    let server = Server::start(competent);
    for flags in ["", "--reporter none"] {
        let lab = recording(&server);
        lab.run_once(&format!("{PROGRAM} {flags}")).ok();
        assert!(
            is_valid(&lab, "controller-input", "input-1.json") && is_valid(&lab, "controller-input", "input-2.json")
        );
        lab.edit("input-2.json", "\"goal\"", "\"aim\"");
        assert!(!is_valid(&lab, "controller-input", "input-2.json"));
    }
    for contract in [
        ADVANCE.to_owned(),
        r#"{"action":"stop","rationale":7}"#.into(),
        r#"{"action":"verify"}"#.into(),
        r#"{"action":"Stop"}"#.into(),
        ADVANCE.replace("Write it.", " "),
        ADVANCE.replace("\"goal", "\"required_outcomes\":\"x\",\"goal"),
    ] {
        let lab = Lab::with(&server);
        lab.write("contract.json", &contract);
        lab.run_once("--controller 'cmd:cat contract.json' --max-cycles 1").ok();
        assert_eq!(is_valid(&lab, "contract", "contract.json"), lab.ending() != "invalid_contract", "{contract}");
    }
}

#[test]
fn a_key_that_only_the_program_uses_is_masked() {
    let mut lab = Lab::with(&Server::start(competent));
    lab.set("ITS_OWN_API_KEY", "sk-of-the-program");
    lab.write("policy.sh", "echo \"401 for $ITS_OWN_API_KEY\" >&2; exit 1");
    lab.run_once(&format!("{PROGRAM} --max-attempts 1")).exits(1).says("401 for [redacted]");
}
