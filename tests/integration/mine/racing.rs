//! The whole path: a repository's history into tasks, and a race on them.

use super::*;
use crate::race::{race, verdict};

/// The Worker writes what the commit asked for, but only once a Controller has told it to.
fn models(request: &Request) -> Response {
    if request.role() != Role::Worker {
        return competent(request);
    }
    let text = request.text();
    let word = text.split_once("Write the word ").unwrap().1.split(' ').next().unwrap();
    match request.segment() {
        (assignment, 0) if assignment.contains("Write it.") => {
            call("create", json!({"path": format!("{word}.txt"), "file_text": format!("{word}\n")}))
        }
        _ => say("Goal complete."),
    }
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_race_on_mined_tasks_runs_to_its_verdict() {
    let project = Project::of_scripts_in(Lab::with(&Server::start(models)));
    for word in ["alpha", "bravo", "charlie", "delta", "echo"] {
        project.add_word(word);
    }
    project.mine(&format!("repo {WITH_RUNNER}"));
    let methods =
        "worker = 'mock/worker'\n[methods.alone]\ncontroller = 'none'\n[methods.steered]\ncontroller = 'mock/boss'\n";
    project.write("methods.toml", methods);
    project.run("run tasks --plan methods.toml --race -o out").ok().says("The winner is steered").says("on 5 tasks");
    assert_eq!(verdict(&race(&project, "out")), json!(["winner", "steered", 9]));
}
