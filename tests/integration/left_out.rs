//! A task that cannot be loaded or run does not stop its folder.

use crate::support::*;

const RUN: &str = "run suite --worker oracle -k 1 --sandbox host -o out";

fn case_ids(lab: &Lab) -> Value {
    lab.runs("out").iter().map(|run| run["case_id"].clone()).collect()
}

#[test]
fn faulty_tasks_are_named_summed_up_and_left_out() {
    let lab = Lab::new();
    for name in ["good", "garbled", "unsolved", "secretive", "bare"] {
        lab.task(&format!("suite/{name}"), 1);
    }
    lab.write("suite/garbled/task.toml", "[");
    std::fs::remove_dir_all(lab.path("suite/unsolved/solution")).unwrap();
    std::fs::remove_file(lab.path("suite/bare/task.toml")).unwrap();
    lab.edit("suite/secretive/task.toml", "\"answer-1\"", "\"${WORD}\"");
    for number in 10..40 {
        lab.task(&format!("suite/boxed-{number}"), 1);
        let image = format!("[environment]\ndocker_image = \"image:{number}\"\n");
        lab.edit(&format!("suite/boxed-{number}/task.toml"), "[environment]\n", &image);
    }
    for flag in ["--dry-run", "--preflight-only"] {
        lab.run(&format!("{RUN} {flag}")).ok().says("1 run: 1 task").says("34 tasks that cannot").says("boxed-39");
    }
    let ran = lab.run(RUN).ok().says("34 tasks left out").says("boxed-15 and 24 more");
    assert_eq!(ran.err.matches("needs Docker").count(), 1);
    ran.says("garbled/task.toml").says("unsolved has none").says("--allow-env WORD").says("has no task.toml");
    assert_eq!(case_ids(&lab), json!(["good"]));
    lab.run(RUN).ok();

    lab.task("suite/garbled", 1);
    lab.run(RUN).ok().says("33 tasks left out");
    assert_eq!(case_ids(&lab), json!(["good", "garbled"]));

    let other = "--worker oracle --sandbox host -o other";
    lab.run(&format!("run suite suite/unsolved {other}")).exits(1).says("unsolved has none");
    lab.run(&format!("run suite/good suite/secretive {other}")).exits(1).says("--allow-env WORD");
    lab.run(&format!("run suite --exclude 'g*' {other}")).exits(1).says("none of the 33 tasks can be run");
    assert!(!lab.path("other").exists());
    let check = lab.run("check suite --sandbox host --include good --include secretive --manifest m.json").exits(1);
    check.says("cannot be loaded").says("reference  passes").says("1 task could not be tried");
    assert!(!lab.path("m.json").exists());
}

#[test]
fn a_fault_of_the_machine_is_one_error() {
    let mut lab = Lab::with(&Server::start(competent));
    lab.task("suite/a", 1);
    lab.task("suite/b", 1);
    lab.set("PATH", "/nowhere");
    let ran = lab.run("run suite --worker mock/worker -o out").exits(1).says("bubblewrap");
    assert!(!ran.err.contains("likewise") && !ran.err.contains("tasks can be run"), "{}", ran.err);
}

#[test]
fn a_task_that_the_panel_has_stays_in_its_plan() {
    let lab = Lab::new();
    lab.task("suite/a", 1);
    lab.task("suite/b", 1);
    lab.run(RUN).ok();
    let config = lab.read("suite/b/task.toml");
    lab.write("suite/b/task.toml", "[");
    let again = RUN.replace("-k 1", "-k 2");
    lab.run(&format!("{again} --preflight-only")).exits(1).says("cannot be run now");
    lab.run(&again).exits(1).says("cannot be run now").says("b/task.toml");
    let successes = || lab.runs("out").iter().map(|run| run["success"].clone()).collect::<Value>();
    assert_eq!(successes(), json!([true, true, true, null]));
    lab.write("suite/b/task.toml", config);
    lab.run("resume out").ok();
    assert_eq!(successes(), json!([true, true, true, true]));
}

#[test]
fn an_unclear_reward_is_named_before_any_call() {
    let server = Server::start(competent);
    let lab = Lab::with(&server);
    lab.task("suite/clear", 1);
    lab.task("suite/unclear", 1);
    let rewards = r#"echo '{"speed": 1, "style": 0}' > "${LOOPARENA_LOGS:-/logs}/verifier/reward.json""#;
    lab.write("suite/unclear/tests/test.sh", format!("#!/bin/sh\n{rewards}\n"));
    let run = RUN.replace("oracle", "mock/worker");
    lab.run(&format!("{run} --dry-run")).ok().says("2 tasks x");
    lab.run(&format!("{run} --preflight-only")).ok().says("unclear cannot be scored");
    assert_eq!(server.count(), 0);
    lab.run(&run).ok().says("1 task left out");
    assert_eq!(case_ids(&lab), json!(["clear"]));
}
