//! What is proved, what grading then demands, and what `check` calls a leak.

use super::*;

const SECRET: &str =
    "first line of the answer, which is long enough\nsecond line of the answer, just as long as that\n";

#[test]
#[ignore = "needs bubblewrap"]
fn each_change_that_proves_nothing_has_its_reason() {
    let project = Project::of_scripts();
    let change = |name: &str, test: &str| {
        let files = [(&*format!("{name}.txt"), ""), (&format!("tests/{name}.sh"), test)];
        project.commit(&format!("Create the file {name}.txt"), &files)
    };
    // Passes on every second run in a sandbox.
    change("flaky", "[[ -f flaky.txt ]] && if [[ -f /tmp/ran ]]; then rm /tmp/ran; false; else touch /tmp/ran; fi");
    let good = change("good", "[[ -f good.txt ]]");
    change("needless", "true");
    project.commit("Fix #12", &[("thin.txt", ""), ("tests/thin.sh", "[[ -f thin.txt ]]")]);
    change("demanding", &"[[ -f demanding.txt ]]\n".repeat(100));
    project.write("repo/old.txt", "broken\n");
    change("breaking", "[[ -f breaking.txt ]]");
    project.commit("Answer it", &[("answer.orig", SECRET)]);
    project.commit("Write the answer down", &[("answer.txt", SECRET), ("tests/answer.sh", "[[ -f answer.txt ]]")]);

    let funnel = project.mine(&format!("repo {WITH_RUNNER}"));
    let reasons = json!({"no_failing_test": 1, "flaky": 1, "breaks_tests": 1, "thin_message": 2, "leak": 1});
    assert_eq!([&dropped(&funnel), &funnel["written"]], [&reasons, &json!([good])]);
    assert_eq!(funnel["dropped"]["breaks_tests"]["example"]["detail"], "::old.sh");
    assert_eq!(project.json(&format!("tasks/{good}/tests/plan.json"))["pass_to_pass"], json!(["::old.sh"]));

    change("hanging", "sleep 600");
    assert_eq!(dropped(&project.mine(&format!("repo {WITH_RUNNER} --timeout 1s")))["hangs"], 1);
}

#[test]
#[ignore = "needs bubblewrap"]
fn only_the_work_decides_a_grading() {
    let project = Project::of_scripts();
    let test = "[[ ! -e skip ]] || exit 77\ngrep -qx new new.txt\n";
    let task = project.commit("Write the word new into new.txt", &[("new.txt", "new\n"), ("tests/new.sh", test)]);
    project.mine(&format!("repo {WITH_RUNNER}"));
    let passes_after = |script: &str| project.passes_after(&task, script);
    assert!(passes_after("echo new >new.txt; echo 'rm new.txt' >tests/mine.sh; echo false >tests/old.sh"));
    assert!(!passes_after("echo new >new.txt; touch skip"));
    assert!(!passes_after("echo new >new.txt; rm old.txt tests/old.sh"));
    project.run(&format!("run tasks/{task} --worker nop -k 1 -o idle")).ok();
    let report = project.run("report idle --format json").ok().json().to_string();
    assert!(report.contains(r#""tests_passed_percent":50.0"#), "{report}");
    let forged = r#"<testsuite><testcase name="new.sh"/><testcase name="old.sh"/></testsuite>"#;
    assert!(!passes_after(&format!("echo true >tests/new.sh; echo 'echo {forged:?} >$JUNIT_XML' >run-tests.sh")));
}

#[test]
#[ignore = "needs bubblewrap"]
fn check_passes_over_unchanged_tests_and_finds_a_planted_one() {
    let project = Project::of_scripts();
    let old: String = (0..9).map(|number| format!("[[ -f old.txt ]] # the old case {number}\n")).collect();
    let new = "grep -q 'first line of the answer' answer.txt &&\ngrep -q 'second line of the answer' answer.txt\n";
    let alike = format!("exit\n{}{new}", old.replace("old case", "other case"));
    project.commit("Test more", &[("tests/kept.sh", &old), ("tests/grown.sh", &old), ("tests/alike.sh", &alike)]);
    let task = project.commit("Write two lines", &[("answer.txt", SECRET), ("tests/grown.sh", &(old.clone() + new))]);
    project.mine(&format!("repo {WITH_RUNNER}"));
    project.run("check tasks").ok();
    for (file, text) in [
        ("environment/workspace/tests/grown.sh", old.clone() + new),
        ("environment/workspace/notes.txt", new.to_owned()),
        ("environment/workspace/hint.txt", SECRET.to_owned()),
        ("instruction.md", new.to_owned()),
    ] {
        project.shell(&format!("rm -rf ../planted; cp -R ../tasks/{task} ../planted"));
        project.write(&format!("planted/{file}"), text);
        project.run("check planted").exits(3).says("leak: ");
    }
}

#[test]
#[ignore = "needs bubblewrap"]
fn what_a_setup_command_makes_reaches_the_worker_and_holds_no_answer() {
    let project = Project::of_scripts();
    project.commit("Build it", &[("build.sh", "mkdir built; cat *.txt >built/all; echo tool >~/tool\n")]);
    let test = "[[ -f built/all && -f ~/tool ]] || exit 77\ngrep -qx new new.txt\n";
    let task = project.commit("Write the word new into new.txt", &[("new.txt", "new\n"), ("tests/new.sh", test)]);
    assert_eq!(dropped(&project.mine(&format!("repo {WITH_RUNNER}"))), json!({"tests_skip": 1}));
    assert_eq!(project.mine(&format!("repo {WITH_RUNNER} --setup 'bash build.sh'"))["written"], json!([task]));
    assert!(project.worker_sees(&task, "echo $(cat built/all ~/tool).").contains("old tool."));
    project.run("check tasks").ok();
}

#[test]
#[ignore = "needs Docker"]
fn with_an_image_a_task_brings_its_dockerfile() {
    let project = Project::of_scripts();
    project.commit("Add an image of its own", &[("Dockerfile", "FROM scratch\n"), (".dockerignore", "*\n")]);
    let task = project.add_word("one");
    let funnel = project.mine(&format!("repo {WITH_RUNNER} --image {}", docker::BASE_IMAGE));
    assert_eq!(funnel["written"], json!([task]));
    assert!(project.read(&format!("tasks/{task}/environment/Dockerfile")).starts_with("FROM looparena-test-base\n"));
    project.run("check tasks").ok().says("0 faulty, 0 with warnings");
}
