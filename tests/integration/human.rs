//! The user as the Controller, and as the judge of a Controller's Contracts.

use crate::support::drive::*;
use crate::support::*;

const RUN: &str = "run t --worker mock/worker --controller human -k 1 -o out --sandbox host";

#[test]
fn a_person_steers_a_benchmark_run_and_may_leave_it() {
    let server = Server::start(competent);
    let lab = Lab::with(&server);
    let input = "\nsotp\nevidence\n{\"action\":\"verify\"}\nWrite the answer down\r\n";
    typing(&lab, RUN, input)
        .exits(1)
        .says("REPORTED doubts")
        .says("[E1] Worker called list_files")
        .says("Not valid")
        .says("the input has ended");
    assert!(server.of(Role::Worker).pop().unwrap().segment().0.contains("\"advance\">\nWrite the answer down\n"));

    typing(&lab, "resume out", "verify that it is there\nSTOP\n").ok();
    assert!(server.of(Role::Worker).pop().unwrap().segment().0.contains("\"verify\">\nverify that it is there\n"));
    let run = &lab.runs("out")[0];
    assert_eq!(json!([run["method"], run["success"], run["steps"][0]["cycles"]]), json!(["human", true, 3]));
    assert!(server.of(Role::Controller).is_empty());
}

#[test]
fn a_persons_stop_is_checked_too() {
    let lab = simple(&commanding(&[]));
    let flags = format!("--sandbox host --worker mock/worker --controller human {CHECK}");
    typing(&lab, &arguments(&flags), "stop\nquit\n")
        .exits(130)
        .says("The `stop` was turned back")
        .says("the user left");
    typing(&lab, "resume out", "echo right > answer.txt\nstop\n").ok();
}

#[test]
fn each_contract_is_accepted_edited_or_replaced() {
    let server = obeying(|request| {
        let cycle = request.text().matches("# Latest coding-work report").count();
        ["touch accepted", "touch proposed", "touch refused"].get(cycle - 1).map_or(say(STOP), |goal| assign(goal))
    });
    let mut lab = simple(&server);
    lab.write("editor.sh", "sed 's/proposed/edited/' \"$1\" > edited.json; cp edited.json \"$1\"");
    lab.set("VISUAL", "sh editor.sh");
    let start = arguments(&format!("--sandbox host {ROLES} --approve"));
    typing(&lab, &start, "\nedit\n").exits(130).says("proposes to advance").says("touch refused");
    let calls = server.of(Role::Controller).len();
    typing(&lab, "resume out", "touch replaced\n").exits(130).says("proposes to stop");
    assert_eq!(server.of(Role::Controller).len(), calls + 1, "a proposal is paid for once");
    lab.run("resume out --no-approve").ok();

    assert_eq!(shell(&lab, &format!("git diff --name-only main {BRANCH}")), "accepted\nedited\nreplaced");
    let told = server.of(Role::Controller).pop().unwrap().text();
    assert!(told.matches("did not take that decision").count() == 2 && told.contains("touch replaced"));
}
