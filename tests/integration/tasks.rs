//! Harbor tasks with no image, the commands that need no model, and what stops a command before any call.

use crate::support::*;

const ORACLE: &str = "--worker oracle -k 1 --sandbox host -o out";

fn lab_with(steps: usize) -> Lab {
    let lab = Lab::new();
    lab.task("t", steps);
    lab
}

#[test]
fn the_demo_needs_nothing_and_says_that_it_is_simulated() {
    let lab = Lab::new();
    let ran = lab.run("demo -o out").ok();
    assert!(["none", "fixed", "sim/trusting", "sim/skeptical", "simulated"].iter().all(|word| ran.out.contains(word)));
    let runs = lab.runs("out");
    assert!(runs.iter().all(|run| run["simulated"] == true));
    assert!(runs.iter().any(|run| run["method"] == "none" && run["success"] == true));
    assert_eq!(crate::race::race(&lab, "out")["winner"], "sim/skeptical");
    // As the docs show.
    let point = "out --run type3/looparena+ledger/fixed/0 --step balances --cycle 2";
    lab.run(&format!("fork {point} --controller sim/skeptical -o what-if")).ok();
    lab.run("check out/tasks out/exercises --sandbox host").ok().says("20 tasks checked: 0 faulty, 0 with warnings");
}

#[test]
fn the_host_passes_the_conformance_test() {
    let ran = Lab::new().run_after("export OPENAI_API_KEY=set", "doctor --sandbox host").ok();
    assert!(!ran.says("ok       your variables").says("it hides nothing").out.contains("out of sight"));
}

#[test]
#[ignore = "needs bubblewrap"]
fn bubblewrap_passes_the_conformance_test() {
    Lab::new().run("doctor --sandbox bwrap").ok().says("ok       this machine is out of sight");
}

#[test]
fn the_oracle_succeeds_and_doing_nothing_fails() {
    let lab = lab_with(3);
    lab.run(&format!("run t {ORACLE}")).ok();
    lab.run("run t --worker nop -k 1 --sandbox host -o nop").ok();
    assert_eq!(json!([lab.runs("out")[0]["success"], lab.runs("nop")[0]["success"]]), json!([true, false]));
    assert_eq!(lab.runs("nop")[0]["steps"].as_array().unwrap().len(), 3);
}

#[test]
fn grade_judges_a_copy_and_exits_0_for_any_verdict() {
    let lab = lab_with(2);
    lab.edit("t/tests/test.sh", "echo $reward", "rm answer.txt; echo $reward");
    lab.write("work/answer.txt", "answer-1");
    let passes =
        |flags| lab.run(&format!("grade t work --json --sandbox host {flags}")).ok().json()["policy_pass"].clone();
    assert_eq!(passes("--step s1"), json!({"core-cases": true, "all-non-error": true, "all-cases": true}));
    assert_eq!(passes("")["core-cases"], false);
    assert_eq!(lab.read("work/answer.txt"), "answer-1");
}

#[test]
fn rewards_are_read_by_harbors_rules_and_a_missing_one_is_not_0() {
    for (script, success) in [
        (r"printf ' 1.0\r\n' > reward.txt; exit 1", json!(true)),
        ("echo 0.99 > reward.txt", json!(false)),
        (r#"echo 1 > reward.txt; echo '{"reward": 0, "style": 1}' > reward.json"#, json!(false)),
        ("sleep 600", json!(false)),
        ("true", Value::Null),
        ("touch reward.txt", Value::Null),
        ("echo nan > reward.txt", Value::Null),
        (r#"echo 1 > reward.txt; echo '{"reward": "1"}' > reward.json"#, Value::Null),
    ] {
        let lab = lab_with(1);
        lab.edit("t/task.toml", "[verifier.env]", "[verifier]\ntimeout_sec = 3\n[verifier.env]");
        lab.write("t/tests/test.sh", format!("#!/bin/sh\ncd $LOOPARENA_LOGS/verifier; {script}\n"));
        lab.run(&format!("run t {ORACLE} --max-attempts 1")).exits(success.is_null().into());
        assert_eq!(lab.runs("out")[0]["success"], success, "{script}");
    }
}

#[test]
fn a_task_saved_on_windows_is_the_same_task() {
    let (clean, saved) = (lab_with(2), lab_with(2));
    for file in files_under(&saved.path("t")).iter().filter(|file| !file.ends_with("notes.txt")) {
        let text = std::fs::read_to_string(file).unwrap();
        std::fs::write(file, format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    }
    let [clean, saved] = [clean, saved].map(|lab| {
        lab.run(&format!("run t {ORACLE}")).ok();
        let plan: Value = serde_json::from_str(&lab.read("out/plan.json")).unwrap();
        (lab.runs("out"), plan["tasks"][0]["hash"].clone())
    });
    assert!(clean == saved && clean.0[0]["success"] == true);
}

#[test]
fn a_folder_of_tasks_is_filtered_and_a_dry_run_writes_nothing() {
    let server = Server::start(competent);
    let lab = Lab::with(&server);
    for name in ["suite/parse-a", "suite/deep/parse-b", "suite/other"] {
        lab.task(name, 1);
    }
    let ran =
        lab.run("run suite --worker mock/worker --sandbox host -o out --dry-run --include 'parse-*' --exclude '*-a'");
    let ran = ran.ok().says("3 runs: 1 task").says("parse-b (Harbor, Type III)").says("600 turns");
    assert!(!ran.out.contains("parse-a") && server.count() == 0 && !lab.path("out").exists());
    lab.write("suite/other/task.toml", "[");
    lab.run("run suite --worker nop --dry-run --include 'parse-*'")
        .ok()
        .says("a task is left out")
        .says("other/task.toml");
    lab.run("run suite --worker nop --include nothing").exits(1).says("no task is left");
}

#[test]
fn a_broken_task_stops_the_command_before_any_call() {
    let spoilers: [(Change<'_>, &[&str]); 8] = [
        (&|lab| lab.edit("u/task.toml", "name = \"s2\"", "name = s2"), &["u/task.toml", "line 10"]),
        (&|lab| lab.edit("u/task.toml", "\"s2\"", "\"S1\""), &["two steps are named"]),
        (&|lab| lab.edit("u/task.toml", "\"s2\"", "\"../t\""), &["not a folder's name"]),
        (&|lab| lab.edit("u/task.toml", "\"answer-1\"", "\"${MOCK_API_KEY}\""), &["--allow-env"]),
        (&|lab| lab.write("u/steps/s2/instruction.md", " \n"), &["s2/instruction.md is empty"]),
        (&|lab| lab.write("u/steps/s2/instruction.md", b"\xff\xfeP\0"), &["s2/instruction.md", "not UTF-8"]),
        (&|lab| std::fs::remove_file(lab.path("u/tests/test.sh")).unwrap(), &["test.sh is missing"]),
        (&|lab| lab.write("u/tests/test.sh", "echo 1 > /logs/verifier/reward.txt"), &["needs a real sandbox"]),
    ];
    let server = Server::start(competent);
    for (spoil, causes) in spoilers {
        let lab = Lab::with(&server);
        lab.task("u", 2);
        spoil(&lab);
        causes
            .iter()
            .fold(lab.run("run t u --worker mock/worker --sandbox host -o out").exits(1), |ran, cause| ran.says(cause));
        assert!(!lab.path("out").exists());
    }
    assert_eq!(server.count(), 0);
}

#[test]
fn a_missing_key_model_or_sandbox_is_named_with_its_mend() {
    let server = Server::start(competent);
    let mut lab = Lab::with(&server);
    for (arguments, code, cause) in [
        ("t --worker mock/worker --controller deepseek/x", 1, "set DEEPSEEK_API_KEY"),
        ("t --worker opneai/gpt", 1, "set OPNEAI_BASE_URL to the server's address, or use a known provider"),
        ("t --worker sim/nobody", 1, "sim/worker"),
        ("t --worker mock/", 2, "mock/"),
        ("t --worker oracle --controller fixed", 2, "takes only `--controller none`"),
        ("t", 2, "--worker"),
        ("absent --worker nop", 1, "absent"),
        ("t/environment --worker nop", 1, "is not a task"),
    ] {
        lab.run(&format!("run {arguments} --sandbox host -o out")).exits(code).says(cause);
    }
    lab.set("PATH", "/nowhere");
    lab.run("run t --worker mock/worker -o out").exits(1).says("install the `bubblewrap` package");
    assert!(server.count() == 0 && !lab.path("out").exists());
}

#[test]
fn tests_that_change_while_a_panel_runs_grade_nothing() {
    let lab = std::sync::Arc::new(lab_with(1));
    lab.write("t/tests/data", "old");
    let editor = lab.clone();
    let server = Server::start(move |request| {
        editor.write("t/tests/data", "newer");
        competent(request)
    });
    let run =
        format!("run t --worker mock/worker --base-url {} -k 1 --sandbox host -o out --max-attempts 1", server.url());
    lab.run(&run).exits(1).says("tests/data has changed");
    lab.run("resume out").exits(1).says("has changed since the panel began");
    lab.write("t/tests/data", "old");
    lab.run("resume out").ok();
    assert_eq!(lab.runs("out")[0]["success"], true);
}

#[test]
fn gradings_that_share_this_machines_ports_go_one_at_a_time() {
    let lab = Lab::with(&Server::start(competent));
    let port = lab.path("port").display().to_string();
    let serve =
        format!("# Serves on localhost.\nmkdir '{port}' || EXPECTED=clash; sleep 0.3; rmdir '{port}'; reward=0");
    lab.edit("t/tests/test.sh", "reward=0", &serve);
    lab.run("run t --worker mock/worker -k 4 --sandbox host -o out").ok().says("can reach each other's servers");
    assert!(lab.runs("out").iter().all(|run| run["success"] == true));
}

#[test]
fn numbers_in_quotes_are_read_as_harbor_reads_them() {
    let lab = lab_with(1);
    lab.edit("t/task.toml", "[environment]\n", "[environment]\ncpus = \"1\"\nmemory_mb = \"512\"\n");
    lab.edit("t/task.toml", "[verifier.env]", "[verifier]\ntimeout_sec = \"60.0\"\n[verifier.env]");
    lab.run(&format!("run t {ORACLE}")).ok();
    lab.edit("t/task.toml", "\"512\"", "\"5\"");
    lab.run("check t").exits(1).says("at least 6 MB");
}

#[test]
fn tests_that_fail_while_the_process_is_suspended_are_run_again() {
    let lab = lab_with(1);
    // The first grading waits for a word, and then fails as a test that had run out of time would.
    let once = lab.path("once");
    let trap = format!("mkdir {once:?} && {{ until test -e {once:?}/go; do sleep 0.1; done; EXPECTED=other; }}");
    lab.edit("t/tests/test.sh", "reward=0", &format!("{trap}\nreward=0"));
    let child = lab.spawn(&format!("run t {ORACLE}"));
    wait_until(|| once.exists());
    signal(&child, rustix::process::Signal::STOP);
    std::thread::sleep(std::time::Duration::from_secs(6));
    lab.write("once/go", "");
    signal(&child, rustix::process::Signal::CONT);
    Ran::of(child).ok();
    assert!(lab.events("out", "suspended")[0]["cause"].as_str().is_some_and(|cause| cause.contains("was suspended")));
    assert_eq!(lab.runs("out")[0]["success"], true);
}
