//! A panel goes on when its folder, its tasks, its programs or its server have moved.

use std::fs;

use crate::support::*;

/// Leaves the panel `project/out` with its first run done and its second not begun.
fn half_done(lab: &Lab, flags: &str) {
    lab.task("project/tasks/t", 1);
    lab.write("prices.toml", "[models.\"mock/worker\"]\ninput = 1000\noutput = 0\n");
    let run =
        format!("run project/tasks --worker mock/worker -o project/out --sandbox host --prices prices.toml {flags}");
    lab.run(&format!("{run} -k 1")).ok();
    lab.run(&format!("{run} -k 2 --max-cost 0")).exits(1);
}

fn rename(lab: &Lab, from: &str, to: &str) {
    fs::rename(lab.path(from), lab.path(to)).unwrap();
}

fn resume(lab: &Lab, dir: &str, flags: &str) -> Ran {
    lab.run(&format!("resume {dir} --max-cost 1000 {flags}"))
}

#[test]
fn a_panel_finds_its_tasks_when_both_move_and_when_it_moves_alone() {
    let server = Server::start(competent);
    for (from, to, panel) in [("project", "moved", "moved/out"), ("project/out", "moved", "moved")] {
        let lab = Lab::with(&server);
        half_done(&lab, "");
        rename(&lab, from, to);
        resume(&lab, panel, "").ok();
        assert_eq!(lab.runs(panel)[1]["success"], true);
        // The other path was corrected, so it can move the other way next.
        rename(&lab, panel, "again");
        lab.run("grade again").ok().says("2 runs graded again, and 0 verdicts changed");
    }
}

#[test]
fn a_copy_takes_the_task_whose_hash_matches() {
    let server = Server::start(competent);
    let lab = Lab::with(&server);
    half_done(&lab, "");
    rename(&lab, "project", "copy");
    lab.task("project/tasks/t", 2);
    resume(&lab, "copy/out", "").ok();
    assert_eq!(lab.runs("copy/out")[1]["steps"].as_array().unwrap().len(), 1);
}

#[test]
fn tasks_that_moved_alone_are_named_with_a_flag() {
    let server = Server::start(competent);
    let lab = Lab::with(&server);
    half_done(&lab, "");
    rename(&lab, "project/tasks", "elsewhere");
    resume(&lab, "project/out", "").exits(1).says("looparena resume project/out --tasks FOLDER");
    lab.task("other", 2);
    resume(&lab, "project/out", "--tasks other").exits(1).says("none of this panel's tasks");
    resume(&lab, "project/out", "--tasks elsewhere").ok();
    lab.run("grade project/out").ok().says("2 runs graded again");
}

#[test]
fn a_changed_address_is_taken_with_a_warning_by_variable_or_by_flag() {
    let [first, second] = [(); 2].map(|()| Server::start(competent));
    let warning = format!("the address of mock/worker changed from {} to {}", first.url(), second.url());
    let mut lab = Lab::with(&first);
    half_done(&lab, "");
    lab.set("MOCK_BASE_URL", &second.url());
    resume(&lab, "project/out", "").ok().says(&warning).says("The Worker answered at more than one address");

    let lab = Lab::with(&first);
    lab.run_once(&format!("--base-url {}", first.url())).ok();
    let calls = second.count();
    let ran = lab.run_once(&format!("--base-url {} --controller fixed", second.url())).ok();
    assert_eq!((ran.err.matches(&warning).count(), second.count() - calls), (1, 4));
}

#[test]
fn each_program_runs_in_the_folder_where_it_was_named() {
    let server = Server::start(competent);
    let lab = Lab::with(&server);
    let run = |name: &str, repeats: u32| {
        lab.write(&format!("{name}/{name}.json"), STOP);
        let flags = format!("../t --worker mock/worker --sandbox host -o ../out -k {repeats} --retry-delay 0.001");
        lab.run_after(&format!("cd {name}"), &format!("run {flags} --controller 'cmd:cat {name}.json'")).ok();
    };
    run("first", 1);
    run("second", 2);
    assert!(lab.runs("out").iter().all(|run| run["steps"][0]["ending"] == "stopped"));
    assert_eq!(lab.runs("out").len(), 4);
}

#[test]
fn one_command_that_names_other_files_is_another_program() {
    let server = Server::start(competent);
    let lab = Lab::with(&server);
    lab.write("a/answer.json", STOP);
    lab.write("b/answer.json", "no Contract");
    lab.write("empty/.keep", "");
    let program = "--controller 'cmd:cat answer.json'";
    let run = |dir: &str, flags: &str| {
        lab.run_after(&format!("cd {dir}"), &format!("run ../t --worker mock/worker --sandbox host {program} {flags}"))
    };
    run("a", "-k 1 -o ../out").ok();
    run("b", "-k 2 -o ../out").exits(1).says("names other files here");
    run("empty", "-k 2 -o ../out").ok();
    assert!(lab.runs("out").iter().all(|run| run["steps"][0]["ending"] == "stopped"));

    let id = lab.runs("out")[0]["id"].as_str().unwrap().to_owned();
    lab.run_after("cd b", &format!("fork ../out --run {id} --cycle 1 {program} -o ../fork")).ok();
    assert_eq!(lab.runs("fork")[0]["steps"][0]["ending"], "invalid_contract");
    run("b", "--repeat-id 7 -o ../other").ok();
    let report = lab.run("report out other --format json").ok().json();
    assert_eq!(report["settings"]["type3"]["rows"].as_array().unwrap().len(), 2);
}
