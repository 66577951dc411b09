//! No output replaces an input, a part of a panel, or a file that the user did not name.

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use crate::support::*;

fn contents(lab: &Lab) -> BTreeMap<PathBuf, Vec<u8>> {
    files_under(&lab.path("")).into_iter().map(|file| (file.clone(), std::fs::read(file).unwrap())).collect()
}

#[test]
fn an_output_replaces_only_an_earlier_one_or_a_file_that_was_named() {
    let lab = Lab::new();
    lab.task("t", 2);
    lab.run("run t --worker sim/worker --controller sim/skeptical -k 1 --sandbox host -o panel").ok();
    let question = json!({"id": "q1", "input": [{"role": "user", "content": "Pick one."}], "ideal": "A"});
    lab.write("questions.jsonl", question.to_string());
    let server = Server::start(|_| say("Answer: A"));
    let ask = format!("type1 run --data questions.jsonl --model mock/m --base-url {}", server.url());
    lab.write("notes.md", "An old draft.");
    for command in [
        &format!("{ask} -o answers.jsonl"),
        "export panel --format outcomes -o release",
        "export panel --format runs -o runs.jsonl",
        "export panel --format atif -o exported",
        "export panel --format patch -o exported",
        "report panel -o panel/report.json",
        "report panel -o notes.md",
        "check t --sandbox host --manifest checked.json",
    ] {
        lab.run(command).ok();
        lab.run(command).ok();
    }

    let run = "type3/t/sim+skeptical/0";
    for file in ["project/manifest.json", "mine.receipts", "own.manifest.json", "pairs.jsonl"] {
        lab.write(file, "{\"name\": \"mine\"}");
    }
    lab.write(&format!("project/{run}/workspace.patch"), "My notes.");
    symlink("answers.jsonl", lab.path("link.txt")).unwrap();
    symlink("panel/runs", lab.path("linked")).unwrap();
    symlink("t", lab.path("task")).unwrap();
    let (taken, part) = ("is no earlier output", "is a part of the panel");
    let before = contents(&lab);
    for (command, cause) in [
        ("report answers.jsonl -o answers.jsonl", taken),
        ("report answers.jsonl -o answers.summary.json", taken),
        ("report answers.jsonl -o link.txt", "is a link"),
        ("report release -o release/outcomes.jsonl", taken),
        ("report release -o release/manifest.json", taken),
        ("report panel -o panel/plan.json", part),
        ("report panel -o new/../panel/plan.json", part),
        (&format!("export panel --format runs -o linked/{run}/journal.jsonl"), part),
        ("export panel --format atif -o panel/runs", part),
        ("export panel --format outcomes -o project", taken),
        ("export panel --format outcomes -o answers.jsonl", taken),
        ("export panel --format patch -o project", taken),
        (&format!("{ask} -o mine.jsonl"), taken),
        (&format!("{ask} -o panel/snapshots/answers.jsonl"), part),
        ("type1 build panel --author sim/author -o own.jsonl", taken),
        ("type1 build panel --author sim/author -o new.jsonl --preferences pairs.jsonl", taken),
        (&format!("fork panel --run {run} --step s1 --cycle 1 --controller fixed -o linked"), part),
        ("check t --sandbox host --manifest t/task.toml", taken),
        ("slice t --step s2 --sandbox host -o task/cut", "inside its task"),
        ("assets prepare --assets-root panel/snapshots", part),
    ] {
        lab.run(command).exits(1).says(cause);
    }
    assert!(contents(&lab) == before);
}

#[test]
fn the_demo_keeps_changed_tasks_and_runs_only_its_own() {
    let lab = Lab::new();
    lab.task("tasks/mine", 1);
    lab.write("tasks/mine/solution/solve.sh", format!("touch '{}'", lab.path("ran").display()));
    for task in ["crontime", "ledger", "logsum"] {
        lab.write(&format!("tasks/{task}/task.toml"), "# Mine.");
    }
    let exercises = include_str!("../../demo/exercises.toml").lines().filter_map(|line| line.strip_suffix(" = ["));
    exercises.for_each(|task| lab.write(&format!("exercises/{task}/task.toml"), "# Mine."));
    lab.run("demo -o .").ok().says("ledger differs from the demo's task").says("1 task x");
    assert!(lab.runs(".").iter().all(|run| run["case_id"] == "looparena/mdcheck"));
    assert!(!lab.path("ran").exists() && lab.read("tasks/ledger/task.toml") == "# Mine.");
    lab.run("demo -o .").ok();
    lab.write("tasks/mdcheck/tests/test.sh", "# Edited.");
    lab.run("demo -o .").exits(1).says("have been changed");
    assert_eq!(lab.read("tasks/mdcheck/tests/test.sh"), "# Edited.");
}
