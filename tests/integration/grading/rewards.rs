//! A Harbor task's rewards, its time for the agent and its files are read as Harbor reads them.

use super::*;

fn writing(rewards: &str) -> String {
    format!("echo '{rewards}' >\"${{LOOPARENA_LOGS:-/logs}}/verifier/reward.json\"")
}

#[test]
fn the_verdict_is_the_named_key_or_success_or_reward_or_the_only_key() {
    let server = Server::start(obey);
    let lab = Lab::with(&server);
    let cases = [
        ("boolean", r#"{"reward": true, "ok": false}"#, true),
        ("success", r#"{"reward": 0.75, "success": 1}"#, true),
        ("no-success", r#"{"reward": 1, "success": false}"#, false),
        ("rate", r#"{"reward": 1, "success": 0.5}"#, true),
        ("counts", r#"{"reward": 0, "errors": 7}"#, false),
        ("only", r#"{"accuracy": 1}"#, true),
        ("named", r#"{"reward": 1, "success": 1, "strict": 0}"#, false),
    ];
    for (name, rewards, _) in cases {
        lab.write(&format!("{}/tests/test.sh", add_task(&lab, name, &[])), writing(rewards));
    }
    let flags = "--worker mock/worker -k 1 -o out --sandbox host --reward-key strict";
    lab.run(&format!("run suite {flags}")).ok().says("only has no reward named `strict`, so `accuracy` decides");
    let runs = by_task(&lab);
    for (name, _, passes) in cases {
        assert_eq!(runs[name]["success"], passes, "{name}");
    }
    assert_eq!(runs["success"]["rewards"], json!({"reward": 0.75, "success": 1.0}));
    assert_eq!(runs["boolean"]["steps"][0]["rewards"], json!({"ok": 0.0, "reward": 1.0}));
}

#[test]
fn ambiguous_rewards_are_named_before_any_model_call() {
    let server = Server::start(obey);
    let lab = Lab::with(&server);
    lab.write("t/tests/test.sh", writing(r#"{"errors": 7, "speed": 1}"#));
    lab.run_once("").exits(1).says("(errors, speed)").says("--reward-key");
    assert_eq!(server.count(), 0);
    lab.run_once("--reward-key speed").ok();
    assert_eq!(lab.runs("out")[0]["success"], true);
}

#[test]
fn the_final_strategy_scores_the_last_step_that_ran() {
    let server = Server::start(obey);
    let lab = Lab::with(&server);
    let second = "echo answer-2 >answer.txt";
    for (name, strategy, commands) in
        [("late", "final", ["true", second]), ("early", "final", [SOLVE, "true"]), ("mean", "mean", ["true", second])]
    {
        let dir = format!("suite/{name}");
        lab.task(&dir, 2);
        lab.edit(
            &format!("{dir}/task.toml"),
            "[environment]",
            &format!("multi_step_reward_strategy = \"{strategy}\"\n[environment]"),
        );
        for (step, command) in (1..).zip(commands) {
            lab.write(&format!("{dir}/steps/s{step}/instruction.md"), instruction(&[command]));
        }
    }
    let runs = run_suite(&lab, "--sandbox host --fail-fast");
    let scores = ["late", "early", "mean"].map(|name| json!([runs[name]["success"], runs[name]["rewards"]["reward"]]));
    assert_eq!(scores, [json!([true, 1.0]), json!([false, 0.0]), json!([false, 0.0])]);
}

#[test]
fn the_tasks_time_for_its_agent_cuts_a_command_and_the_work_counts() {
    let server = Server::start(obey);
    let lab = Lab::with(&server);
    for (name, first) in [("right", SOLVE), ("wrong", "true")] {
        let dir = add_task(&lab, name, &[&format!("{first}; sleep 4; rm answer.txt"), SOLVE]);
        lab.edit(&format!("{dir}/task.toml"), "[environment]", "[agent]\ntimeout_sec = 3.0\n[environment]");
    }
    let runs = run_suite(&lab, "--sandbox host");
    assert_eq!(
        runs.values().map(fate).collect::<Vec<_>>(),
        [json!([true, "agent_timeout"]), json!([false, "agent_timeout"])]
    );

    lab.run("run suite/wrong --worker mock/worker -k 1 -o own --sandbox host --max-worker-seconds 600").ok();
    assert_eq!(fate(&lab.runs("own")[0]), json!([true, "finished"]));
}

#[test]
fn ignore_files_and_compose_files_are_those_that_harbor_reads() {
    let lab = Lab::new();
    lab.task("t", 1);
    lab.write("t/environment/docker-compose.yml", "services: {web: {}, db: {}}\n");
    lab.write("t/.harborignore", "root.txt\n");
    lab.write("t/tests/.harborignore", "\u{feff}*.log\r\nbuild/\r\n");
    lab.write("t/tests/data/.harborignore", "!kept.log\n*.tmp\n");
    lab.write("t/tests/build/.harborignore", "!back.txt\n");
    for name in ["root.txt", "a.log", "a.tmp", "data/kept.log", "data/b.log", "data/b.tmp", "build/back.txt"] {
        lab.write(&format!("t/tests/{name}"), "");
    }
    let listing = "$(cd \"$LOOPARENA_TESTS\" && find . -type f | LC_ALL=C sort | xargs)";
    let expected = "./a.tmp ./data/kept.log ./root.txt ./test.sh";
    lab.write("t/tests/test.sh", verifier(&format!("[ -f docker-compose.yml -a \"{listing}\" = '{expected}' ]")));
    lab.run("run t --worker nop -k 1 -o out --sandbox host").ok();
    assert_eq!(lab.runs("out")[0]["success"], true);

    lab.write("t/environment/docker-compose.yml", "services: {main: {network_mode: none}}\n");
    lab.run("run t --worker nop --dry-run --sandbox host").exits(1).says("only a file named docker-compose.yaml");
    lab.write("t/environment/docker-compose.yml", "");

    lab.write("t/tests/.harborignore", "*.sh\n");
    lab.run("run t --worker nop --dry-run --sandbox host").exits(1).says("test.sh is named by a .harborignore");
}
