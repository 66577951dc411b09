//! What a Worker's own files cause is a counted failure with a name, and what the task causes is not.

use super::*;

/// It leaves with no reward unless `main.py` runs.
fn strict_verifier() -> String {
    verifier("[ \"$out\" = 42 ]").replace("\nif", "\nset -e\nout=$(python3 main.py)\nif")
}

#[test]
fn a_missing_reward_is_a_failure_if_the_start_or_the_reference_gets_one() {
    let server = Server::start(obey);
    let lab = Lab::with(&server);
    for (name, file, text) in
        [("start", "environment/main.py", "print(0)"), ("reference", "solution/solve.sh", "echo 'print(42)' >main.py")]
    {
        let dir = add_task(&lab, name, &["echo 'print(42' >main.py"]);
        lab.write(&format!("{dir}/tests/test.sh"), strict_verifier());
        lab.write(&format!("{dir}/{file}"), text);
    }
    let runs = run_suite(&lab, "--sandbox host");
    assert_eq!(runs.values().map(fate).collect::<Vec<_>>(), [json!([false, "no_reward"]), json!([false, "no_reward"])]);
    assert!(lab.events("out", "graded")[0]["verdict"]["note"].as_str().unwrap().contains("SyntaxError"));
    lab.run("report out").ok().says("no_reward");
    lab.run("check suite/reference --sandbox host").ok();

    let dir = add_task(&lab, "broken", &[SOLVE]);
    lab.write(&format!("{dir}/tests/test.sh"), "exit 1");
    let flags = "--worker mock/worker -k 1 -o broken --sandbox host --max-attempts 1";
    lab.run(&format!("run {dir} {flags}")).exits(1).says("gave no reward");
    assert_eq!(fate(&lab.runs("broken")[0]), json!([null, "grader_error"]));
}

#[test]
fn a_worker_that_is_right_once_in_three_scores_a_third_even_if_it_is_right_last() {
    let server = Server::start(|request| match request.turn() {
        0 if request.number < 4 => call("run_command", json!({"command": "echo 'print(42' >main.py"})),
        0 => call("run_command", json!({"command": "echo 'print(42)' >main.py"})),
        _ => say("Done."),
    });
    let lab = Lab::with(&server);
    lab.write("t/tests/test.sh", strict_verifier());
    std::fs::remove_dir_all(lab.path("t/solution")).unwrap();
    lab.run("run t --worker mock/worker -k 3 -n 1 -o out --sandbox host --retry-delay 0.001").ok().says("33.33");
    let fates: Vec<_> = lab.runs("out").iter().map(fate).collect();
    assert_eq!(fates, [json!([false, "no_reward"]), json!([false, "no_reward"]), json!([true, "finished"])]);
    lab.run("grade out").ok().says("0 verdicts changed");
}

#[test]
fn files_that_cannot_be_saved_or_set_up_on_are_named_failures() {
    let server =
        Server::start(|request| if request.role() == Role::Worker { obey(request) } else { competent(request) });
    let lab = Lab::with(&server);
    let nest = "mkdir -p $(printf 'd/%.0s' $(seq 250))";
    add_task(&lab, "deep", &[SOLVE, nest]);
    add_task(&lab, "deep-at-home", &[SOLVE, &format!("cd && {nest}")]);
    lab.task("suite/needed", 2);
    lab.write("suite/needed/steps/s1/instruction.md", instruction(&[SOLVE, "rm notes.txt"]));
    lab.write("suite/needed/steps/s2/workdir/setup.sh", "cp notes.txt copy.txt");
    lab.run("run suite --worker mock/worker --controller none --controller fixed -k 1 -o out --sandbox host").ok();
    for run in lab.runs("out") {
        let ending = if run["case_id"] == "needed" { "setup_failed" } else { "workspace_too_large" };
        assert_eq!(fate(&run), json!([false, ending]), "{run}");
    }
    lab.run("grade out").ok().says("0 verdicts changed");

    // A set-up that fails whatever came before is the task's fault.
    lab.write("suite/needed/steps/s2/workdir/setup.sh", "false");
    lab.run("run suite/needed --worker mock/worker -k 1 -o broken --sandbox host --max-attempts 1").exits(1);
    assert_eq!(lab.runs("broken")[0]["success"], Value::Null);
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_workspace_that_cannot_be_entered_is_a_failure() {
    let server = Server::start(obey);
    let lab = Lab::with(&server);
    add_task(&lab, "closed", &[SOLVE, "chmod -R 644 /app"]);
    let dir = add_task(&lab, "killed", &[&put("run.sh", "trap 'kill 0' EXIT")]);
    lab.write(&format!("{dir}/tests/test.sh"), verifier("bash run.sh"));
    for run in run_suite(&lab, "--sandbox bwrap").values() {
        assert_eq!(fate(run), json!([false, "no_reward"]), "{run}");
    }
}

#[test]
fn a_rebuilt_sandbox_does_not_repeat_the_command_that_was_interrupted() {
    let is_down = std::sync::Arc::new(std::sync::atomic::AtomicBool::new(true));
    let outage = is_down.clone();
    let server = Server::start(move |request| match request.turn() {
        2 if outage.load(std::sync::atomic::Ordering::Relaxed) => Response::error(401, "no"),
        _ => obey(request),
    });
    let lab = Lab::with(&server);
    let log = lab.path("log").display().to_string();
    let hang = format!("echo hung >>{log}; test $(wc -l <{log}) -gt 2 || sleep 600");
    lab.write("t/instruction.md", instruction(&[&format!("echo done >>{log}; {SOLVE}"), &hang]));
    let running = lab.spawn("run t --worker mock/worker -k 1 -o out --sandbox host");
    wait_until(|| std::fs::read_to_string(&log).is_ok_and(|text| text.contains("hung")));
    signal(&running, rustix::process::Signal::INT);
    Ran::of(running).exits(130);
    lab.run("resume out").exits(1);

    std::fs::remove_dir_all(lab.path("out/runs/type3/t/none/0/sandbox")).unwrap();
    is_down.store(false, std::sync::atomic::Ordering::Relaxed);
    lab.run("resume out").ok().says("was rebuilt");
    assert_eq!(lab.read("log"), "done\nhung\ndone\n");
    assert_eq!(fate(&lab.runs("out")[0]), json!([true, "finished"]));
}
