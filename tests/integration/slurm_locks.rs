//! A run's lock, as it looks from a machine that shares the folder and not its `flock`s.

use std::fs::{self, File};
use std::io::Write;
use std::process::Child;
use std::time::{Duration, SystemTime};

use crate::support::*;
use rustix::process::Signal;

const RUN: &str = "out/runs/type3/t/none/0";

/// A process whose run has written its answer and waits for the second reply, and whose locks name another kernel.
fn running_elsewhere() -> (Server, Lab, Child) {
    let server = Server::start(|request| match request.number {
        1 => Response::Stall(Vec::new()),
        _ => competent(request),
    });
    let lab = Lab::with(&server);
    let child = lab.spawn("run t --worker mock/worker -k 1 -o out --sandbox host");
    wait_until(|| server.count() == 2);
    for dir in ["out", RUN] {
        let lock = format!("{dir}/.locks/1");
        let kernel = serde_json::from_str::<Value>(&lab.read(&lock)).unwrap()["kernel"].as_str().unwrap().to_owned();
        lab.edit(&lock, &format!("\"kernel\":\"{kernel}"), &format!("\"kernel\":\"{}", "x".repeat(kernel.len())));
    }
    (server, lab, child)
}

fn backdate_locks(lab: &Lab) {
    for dir in ["out", RUN] {
        let lock = File::options().write(true).open(lab.path(dir).join(".locks/1")).unwrap();
        lock.set_modified(SystemTime::now() - Duration::from_secs(600)).unwrap();
    }
}

#[test]
fn a_holder_elsewhere_keeps_its_lock_fresh_and_hands_it_over_at_once() {
    let (server, lab, child) = running_elsewhere();
    backdate_locks(&lab);
    let age = |dir: &str| {
        lab.path(dir).join(".locks/1").metadata().unwrap().modified().unwrap().elapsed().unwrap_or_default()
    };
    wait_until(|| age("out").max(age(RUN)) < Duration::from_secs(300));
    lab.run("resume out").exits(1).says("another looparena process").says(&format!("pid {} on", child.id()));
    assert_eq!((lab.ending().as_str(), server.count()), ("none", 2));

    signal(&child, Signal::TERM);
    Ran::of(child).exits(130);
    lab.run("resume out").ok();
    assert!(!lab.path("out/.locks/seized").exists() && lab.runs("out")[0]["success"] == true);
}

#[test]
fn a_silent_holder_loses_its_run_and_can_do_it_no_harm() {
    let (server, lab, child) = running_elsewhere();
    signal(&child, Signal::STOP);
    // What a machine that was cut off still has open.
    let open = |name| File::options().append(true).open(lab.path(RUN).join(name)).unwrap();
    let mut held = ["journal.jsonl", "sandbox/workspace/answer.txt"].map(open);
    let journal = lab.read(&format!("{RUN}/journal.jsonl"));
    // Its last edit never reached the file server.
    held[1].set_len(0).unwrap();
    backdate_locks(&lab);
    assert_eq!(lab.ending(), "interrupted");

    let successor = lab.spawn("resume out");
    wait_until(|| server.count() == 3);
    held.iter_mut().for_each(|file| file.write_all(b"late\n").unwrap());
    Ran::of(successor).ok().says("rebuilt");
    let finished = fs::read(lab.path(RUN).join("journal.jsonl")).unwrap();
    assert!(finished.starts_with(journal.as_bytes()) && lab.runs("out")[0]["success"] == true);

    signal(&child, Signal::CONT);
    Ran::of(child).exits(1).says("another process took over");
    assert_eq!((fs::read(lab.path(RUN).join("journal.jsonl")).unwrap(), server.count()), (finished, 3));
}
