//! `grade` on a panel's folder.

use super::*;

const RUN: &str = "out/runs/type3/t/mock+good/0";

/// After its orientation the Worker writes the right answer, leaves it be, and then breaks it.
fn spoiler(request: &Request) -> Response {
    match (request.role(), request.turn()) {
        (Role::Controller, turn) => say(if turn < 3 { ADVANCE } else { STOP }),
        (Role::Worker, 5) => call("run_command", json!({"command": "echo wrong > answer.txt"})),
        (Role::Worker, 4) => say("Nothing to do."),
        _ => competent(request),
    }
}

fn regraded(lab: &Lab) -> Value {
    row(&summary(lab, "out"), "type3", "mock/good")["diagnosis"]["regraded"].clone()
}

#[test]
fn control_points_show_passing_work_that_was_broken() {
    let server = Server::start(spoiler);
    let mut lab = Lab::with(&server);
    panel(&lab, "out", "--controller mock/good").ok();
    let (calls, journal) = (server.count(), lab.read(&format!("{RUN}/journal.jsonl")));
    assert_eq!(regraded(&lab), Value::Null);
    lab.env.clear();
    lab.run("grade out --control-points").ok().says("1 run graded again, and 0 verdicts changed").says("cycle 2.0");
    let names =
        "mean_first_passing_cycle cycles_after_first_pass broken_after_passing passing_work_lost changed_verdicts";
    assert_eq!(fields(&regraded(&lab), names), json!([2.0, 2, 1, 1, 0]));
    assert_eq!((server.count(), lab.read(&format!("{RUN}/journal.jsonl"))), (calls, journal));

    lab.run("grade out").ok();
    assert_eq!(regraded(&lab)["broken_after_passing"], 1, "grading only the ends keeps the control points");
    lab.write(&format!("{RUN}/regrade.json"), include_str!("../../fixtures/regrade-1.json"));
    assert_eq!(fields(&regraded(&lab), names), json!([2.0, 2, 1, 1, 0]));
    lab.edit(&format!("{RUN}/regrade.json"), "\"format\": 1", "\"format\": 2");
    lab.run("report out").ok().says("regrade.json: format 2 is newer");
}

#[test]
fn mended_tests_change_a_score_only_when_asked() {
    let lab = Lab::with(&Server::start(models));
    lab.edit("t/task.toml", "answer-1", "a slip");
    panel(&lab, "out", "--controller mock/good").ok();
    lab.run("report out --regraded").exits(1).says("needs `looparena grade out`");
    lab.edit("t/task.toml", "a slip", "answer-1");
    lab.run("grade out").ok().says("t has changed since it was run").says("1 verdict changed");
    let of =
        |flags| fields(row(&summary(&lab, flags), "type3", "mock/good"), "score diagnosis/regraded/changed_verdicts");
    assert_eq!([of("out"), of("out --regraded")], [json!([0.0, 1]), json!([100.0, 1])]);
}

#[test]
fn a_run_that_a_faulty_test_cut_short_gets_no_score() {
    let lab = Lab::with(&Server::start(models));
    lab.task("t", 2);
    lab.edit("t/task.toml", "answer-1", "a slip");
    panel(&lab, "out", "--fail-fast").ok();
    lab.edit("t/task.toml", "a slip", "answer-1");
    lab.run("grade out").ok();
    lab.run("report out --regraded").ok().says("withheld").says("skipped steps on a verdict that has since changed");
}

#[test]
fn what_cannot_be_graded_is_named_and_is_no_failure() {
    let lab = Lab::with(&Server::start(models));
    panel(&lab, "out", "--controller mock/good").ok();
    // As a container's journal has it, unless the run was forkable.
    let mut events = json_lines(&lab.read(&format!("{RUN}/journal.jsonl")));
    for event in events.iter_mut().filter(|event| event["event"] == "control_point") {
        event["state"].as_object_mut().unwrap().remove("outside");
    }
    lab.write(&format!("{RUN}/journal.jsonl"), events.iter().map(|event| format!("{event}\n")).collect::<String>());
    lab.run("grade out --control-points").exits(1).says("cycle 1: its grader needs the container");
    assert_eq!(fields(&regraded(&lab), "unavailable traced changed_verdicts"), json!([1, 0, 0]));

    std::fs::remove_dir_all(lab.path("out/snapshots")).unwrap();
    lab.run("grade out").exits(1).says("a pack is missing");
    assert_eq!(
        fields(row(&summary(&lab, "out"), "type3", "mock/good"), "score diagnosis/regraded/changed_verdicts"),
        json!([100.0, 0])
    );
    std::fs::remove_dir_all(lab.path("t")).unwrap();
    lab.run("grade out").exits(1).says("not graded, t:");
    lab.run("grade prices.toml").exits(2).says("not a panel's folder");
}
