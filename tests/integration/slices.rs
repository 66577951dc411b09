//! Type II cases of any task, and `check` as the guard of a benchmark.

use crate::support::*;

const ORACLE: &str = "--worker oracle -k 1 --sandbox host";

fn lab_with(steps: usize) -> Lab {
    let lab = Lab::new();
    lab.task("t", steps);
    lab
}

fn cases(lab: &Lab, dir: &str) -> Vec<String> {
    let brief = |run: &Value| format!("{} {} {}", run["setting"], run["case_id"], run["success"]).replace('"', "");
    lab.runs(dir).iter().map(brief).collect()
}

#[test]
fn a_slice_starts_from_the_solution_before_it_and_sees_nothing_later() {
    let server = Server::start(|request| match request.turn() {
        0 => call("run_command", json!({"command": "cat answer.txt; grep -r answer- ~ $LOOPARENA_SOLUTION"})),
        _ => say("Goal complete."),
    });
    let lab = Lab::with(&server);
    lab.task("t", 3);
    lab.run_once("--setting type2 --slices all -n 1").ok();
    assert_eq!(cases(&lab, "out"), ["type2 t-s2 false", "type2 t-s3 false"]);
    for (step, request) in [(2, 1), (3, 3)] {
        let request = &server.requests()[request];
        assert!(request.text().contains(&format!("Put answer-{step}")));
        assert_eq!(request.results()[0].matches("answer-").count(), 1);
        assert!(request.results()[0].contains(&format!("answer-{}", step - 1)));
    }
}

#[test]
fn the_seed_picks_one_slice_of_each_task_and_it_is_paired_with_the_whole() {
    let lab = lab_with(4);
    let picked = |seed: u32| {
        lab.run(&format!("run t {ORACLE} --setting type2 --setting type3 --seed {seed} -o {seed}")).ok();
        let found = cases(&lab, &seed.to_string());
        assert!(found.len() == 2 && found[0].ends_with("true") && found[1] == "type3 t true");
        found[0].split(' ').nth(1).unwrap().to_owned()
    };
    let picks: Vec<_> = (0..4).map(picked).collect();
    assert!(picks.iter().any(|pick| *pick != picks[0]), "{picks:?}");
    lab.run("slice t --seed 3 -o cut --sandbox host").ok().says(&picks[3]);
    let plan: Value = serde_json::from_str(&lab.read("0/plan.json")).unwrap();
    assert!(plan["tasks"].as_array().unwrap().iter().any(|task| task["slice_of"] == "t"));
}

#[test]
fn invalid_slices_and_tasks_with_none_are_named() {
    let lab = lab_with(5);
    lab.task("single", 1);
    lab.edit("t/task.toml", "answer-2", "answer-1");
    lab.edit("t/steps/s2/solution/solve.sh", "answer-2", "answer-1");
    lab.edit("t/steps/s4/solution/solve.sh", "answer-4", "wrong");
    lab.run(&format!("run t single {ORACLE} --setting type2 --slices all -o out"))
        .ok()
        .says("t-s2 is not a valid slice: the starting workspace already passes")
        .says("t-s4 is not a valid slice: the reference solution does not pass")
        .says("t-s5 is not a valid slice: the reference solution of s4 fails")
        .says("single has no Type II slice");
    assert_eq!(cases(&lab, "out"), ["type2 t-s3 true"]);
    let audit = lab.run("check t --json --sandbox host").exits(3).json();
    let valid: Value =
        audit["tasks"][0]["steps"].as_array().unwrap().iter().map(|step| step["valid_slice"].clone()).collect();
    assert_eq!(valid, json!([null, false, true, false, false]));
    lab.run("slice t --step s2 -o cut --sandbox host").exits(3).says("already passes");
    lab.run("slice t --step s1 -o cut").exits(1).says("the first step");
    lab.run("slice t --step s9 -o cut").exits(1).says("its steps are s1, s2");
    lab.run("slice single -o cut").exits(1).says("--start");
    assert!(!lab.path("cut").exists());
}

/// The slice in `cut` stands without its task: the oracle solves it, and doing nothing does not.
fn assert_is_a_sound_case(lab: &Lab, id: &str) {
    std::fs::remove_dir_all(lab.path("t")).unwrap();
    lab.run("check cut --sandbox host").ok();
    lab.run(&format!("run cut {ORACLE} -o oracle")).ok();
    lab.run("run cut --worker nop -k 1 --sandbox host -o nop").ok();
    assert_eq!(
        [cases(lab, "oracle"), cases(lab, "nop")],
        [[format!("type2 {id} true")], [format!("type2 {id} false")]]
    );
    assert!(lab.read("oracle/plan.json").contains("\"slice_of\": \"t\""));
    lab.run(&format!("run cut {ORACLE} --setting type3")).exits(1).says("conflicts with --setting");
}

#[test]
fn a_slice_is_written_with_its_provenance_and_without_the_later_steps() {
    let lab = lab_with(3);
    lab.write("t/.env", KEY);
    lab.run("slice t --step S2 -o cut --sandbox host").ok();
    assert!(!lab.path("cut/.env").exists());
    lab.run("slice t --step s2 -o cut").exits(1).says("cut is in the way");
    assert!(
        files_under(&lab.path("cut")).iter().all(|file| !std::fs::read_to_string(file).unwrap().contains("answer-3"))
    );
    let provenance: toml::Table = toml::from_str(&lab.read("cut/slice.toml")).unwrap();
    assert_eq!((provenance["step"].as_str(), provenance["source"]["case_id"].as_str()), (Some("s2"), Some("t")));
    assert_is_a_sound_case(&lab, "t-s2");
}

#[test]
fn a_partial_fix_makes_a_slice_of_a_task_with_one_step() {
    let lab = lab_with(1);
    let patch = "--- /dev/null\n+++ b/answer.txt\n@@ -0,0 +1 @@\n+answer-\n";
    lab.write("t/solution/solve.sh", "#!/bin/sh\necho answer-1 >> answer.txt\n");
    lab.write("rest.md", "Add the number.");
    lab.write("own/test.sh", lab.read("t/tests/test.sh") + "# for the rest\n");
    let slice = "slice t --start fix.patch --instruction rest.md --tests own -o cut --sandbox host";
    lab.write("fix.patch", patch.replace("answer-\n", "answer-1\n"));
    lab.run(slice).exits(3).says("already passes");
    lab.write("fix.patch", "--- a/notes.txt\n+++ b/notes.txt\n@@ -1 +1 @@\n-no such line\n+x\n");
    lab.run(slice).exits(1).says("does not apply");
    lab.write("fix.patch", format!("\u{feff}{}", patch.replace('\n', "\r\n")));
    lab.run_after("exec 7< <(cat fix.patch)", &slice.replace("fix.patch", "/dev/fd/7")).ok();
    assert!(lab.read("cut/tests/test.sh").contains("for the rest"));
    assert_is_a_sound_case(&lab, "t-rest");

    let server = Server::start(|request| match request.turn() {
        0 => call("run_command", json!({"command": "ls -A; cat answer.txt"})),
        _ => say("Goal complete."),
    });
    let lab = Lab { env: Lab::with(&server).env, ..lab };
    lab.run("run cut --worker mock/worker -k 1 --sandbox host -o model").ok();
    let last = server.requests().pop().unwrap();
    assert_eq!(last.results(), ["[exit 0]\nanswer.txt\nnotes.txt\nanswer-\n"]);
    assert!(last.text().contains("Add the number.") && !last.text().contains("Put answer-1"));
}

#[test]
fn check_finds_a_failing_reference_a_free_pass_and_a_flaky_grader() {
    let check = |spoil: &dyn Fn(&Lab), flags: &str| {
        let lab = lab_with(2);
        spoil(&lab);
        lab.run(&format!("check t --sandbox host {flags}"))
    };
    check(&|_| {}, "--repeat 3").ok().says("0 faulty, 0 with warnings");
    check(&|lab| lab.edit("t/steps/s2/solution/solve.sh", "answer-2", "x"), "")
        .exits(3)
        .says("reference solution fails");
    check(&|lab| lab.edit("t/steps/s2/solution/solve.sh", "echo", "exit 9;"), "").exits(3).says("solve.sh of s2");
    check(&|lab| lab.write("t/environment/answer.txt", "answer-1"), "").exits(3).says("already passes");
    let flaky = |lab: &Lab| {
        let coin = lab.path("coin").display().to_string();
        lab.edit(
            "t/tests/test.sh",
            "&& reward=1",
            &format!("&& {{ mkdir '{coin}' || ! rmdir '{coin}'; }} && reward=1"),
        );
    };
    check(&flaky, "--repeat 2").exits(3).says("the grader is flaky");
}

#[test]
fn check_finds_a_solution_or_a_test_in_what_the_worker_is_given() {
    const CODE: &str =
        "def shortest_route(graph, start):\n    frontier = [(0, start)]\n    return explore(frontier, graph)\n";
    let check = |file: &str, text: &dyn Fn(&Lab) -> String| {
        let lab = lab_with(1);
        lab.write(
            "t/solution/solve.sh",
            format!("#!/bin/sh\necho answer-1 > answer.txt\ncat > route.py <<E\n{CODE}E\n"),
        );
        lab.write(file, text(&lab));
        lab.run("check t --sandbox host")
    };
    check("t/instruction.md", &|_| "Write `def shortest_route(graph, start):`.".into()).ok();
    check("t/instruction.md", &|_| format!("Like this:\n{CODE}"))
        .exits(3)
        .says("text holds the reference solution's route.py");
    check("t/environment/old/route.bak", &|_| CODE.replace('\n', "\r\n"))
        .exits(3)
        .says("old/route.bak in the starting");
    check("t/environment/run.sh", &|lab| lab.read("t/tests/test.sh")).exits(3).says("holds the hidden test test.sh");
}

#[test]
fn check_goes_on_past_a_task_that_cannot_be_tried() {
    let lab = lab_with(1);
    lab.task("boxed", 1);
    lab.write("boxed/tests/test.sh", "echo 1 > /logs/verifier/reward.txt");
    let found = lab.run("check boxed t --sandbox host --json").exits(1).says("needs a real sandbox").json();
    assert_eq!([&found["tasks"][0]["status"], &found["tasks"][1]["status"]], ["warning", "ok"]);
}

#[test]
fn test_data_and_an_older_version_of_a_hidden_test_are_no_leak() {
    let lab = lab_with(1);
    let cases: String = (0..20).map(|number| format!("assert double({number}) == {}\n", number * 2)).collect();
    lab.write("t/environment/test_double.py", &cases);
    lab.write("t/tests/data/sample.py", &cases);
    lab.write("t/tests/test_double.py", cases.clone() + "assert double(-1) == -2\n");
    lab.run("check t --sandbox host").ok();
    lab.write("t/tests/test_double.py", cases);
    lab.run("check t --sandbox host").exits(3).says("holds the hidden test test_double.py");
}

#[test]
fn run_refuses_a_suite_that_no_longer_matches_its_manifest() {
    let changes: [(Change<'_>, &str); 5] = [
        (&|lab| lab.edit("suite/a/instruction.md", "Put", "Write"), "the text of a changed"),
        (&|lab| lab.write("suite/a/environment/hint", ""), "the workspace of a changed"),
        (&|lab| lab.edit("suite/b/tests/test.sh", "reward=0", "reward=1"), "the grader of b changed"),
        (&|lab| lab.task("suite/c", 1), "c is not in it"),
        (&|lab| std::fs::remove_dir_all(lab.path("suite/b")).unwrap(), "b is gone"),
    ];
    for (change, cause) in changes {
        let lab = Lab::new();
        lab.task("suite/a", 1);
        lab.task("suite/b", 1);
        lab.run("check suite --sandbox host --manifest suite/manifest.json").ok();
        lab.run(&format!("run suite {ORACLE} --preflight-only")).ok();
        change(&lab);
        lab.run(&format!("run suite {ORACLE}")).exits(1).says(cause);
        std::fs::rename(lab.path("suite/manifest.json"), lab.path("kept.json")).unwrap();
        lab.run(&format!("run suite {ORACLE} --preflight-only")).ok();
        lab.run(&format!("run suite {ORACLE} --manifest kept.json")).exits(1).says(cause);
    }
}

#[test]
fn slices_are_not_reported_with_the_whole_of_other_tasks() {
    let lab = lab_with(2);
    lab.task("u", 2);
    for (task, setting, dir) in [("t", "type2", "cut"), ("t", "type3", "own"), ("u", "type3", "other")] {
        lab.run(&format!("run {task} {ORACLE} --setting {setting} -o {dir}")).ok();
    }
    let apart =
        |dir| lab.run(&format!("report cut {dir} --format json")).ok().json()["other_groups"].as_array().unwrap().len();
    assert_eq!([apart("own"), apart("other")], [0, 1]);
}
