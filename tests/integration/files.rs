//! A Worker's files reach the tests as it left them, and its services live as long as its sandbox.

#![cfg(target_os = "linux")]

use crate::support::*;

/// The task `t` is passed if `test` holds, after a Worker has made these calls.
fn graded_by(test: &str, calls: Vec<(&'static str, Value)>) -> (Lab, Server) {
    let server = Server::start(move |request| match calls.get(request.turn()) {
        Some((tool, arguments)) => call(tool, arguments.clone()),
        None => say("Goal complete."),
    });
    let lab = Lab::with(&server);
    let reward = "> ${LOOPARENA_LOGS:-/logs}/verifier/reward.txt";
    lab.write("t/tests/test.sh", format!("#!/bin/bash\necho 0 {reward}\nset -ex\n{test}\necho 1 {reward}\n"));
    (lab, server)
}

fn shell(command: &str) -> (&'static str, Value) {
    ("run_command", json!({"command": command}))
}

fn files_are_graded_as_they_were_left(sandbox: &str) {
    let make = r#"touch a; ln a b; mkfifo pipe; mkdir d; ln -s a link; touch -h -d @981158400 d link
        truncate -s 40G holes ~/holes; python3 -c 'import os; os.setxattr("a", "user.k", b"v")'
        head -c 2M /dev/urandom > big; for n in $(seq 100); do ln big big$n; done
        name=$(printf 'n%.0s' $(seq 200)); for _ in $(seq 25); do mkdir $name; cd $name; done; echo deep > f"#;
    let test = r#"test a -ef b -a -p pipe -a "$(stat -c %Y d link | uniq)" = 981158400
        test $(stat -c %s ~/holes) = $((40 << 30)) -a $(du -ck holes ~/holes | tail -1 | cut -f 1) -lt 100
        python3 -c 'import os; assert os.getxattr("b", "user.k") == b"v"'
        test $(stat -c %h big) = 101 -a "$(find . -name f -execdir cat {} +)" = deep
        test "$(stat -c %a a notes.txt made/by/tool given/file | uniq)" = 644
        test "$(stat -c %a . ~ d made made/by given | uniq)" = 755"#;
    let create = ("create", json!({"path": "made/by/tool", "file_text": ""}));
    let (lab, _server) = graded_by(test, vec![shell(make), create, ("get_diff", json!({}))]);
    lab.write("t/environment/given/file", "");
    let run = format!("run t --worker mock/worker -k 1 -o out --sandbox {sandbox}");
    lab.run_after("umask 077; chmod -R go= t", &run).ok();
    assert_eq!(lab.runs("out")[0]["success"], true, "{}", json!(lab.events("out", "graded")));
    let packs = files_under(&lab.path("out/snapshots"));
    assert!(packs.iter().map(|pack| pack.metadata().unwrap().len()).sum::<u64>() < 3 << 20);
}

#[test]
fn files_are_graded_as_they_were_left_on_the_host() {
    files_are_graded_as_they_were_left("host");
}

#[test]
#[ignore = "needs bubblewrap"]
fn files_are_graded_as_they_were_left_in_bubblewrap() {
    files_are_graded_as_they_were_left("bwrap");
}

#[test]
fn whatever_is_left_in_place_of_the_outer_folders_a_grader_starts() {
    let wreck = "cd ~/..; rm -r home tmp logs; ln -s /nowhere home; touch logs; chmod 0 .";
    let (lab, _server) = graded_by("touch ~/a $TMPDIR/b", vec![shell(wreck)]);
    lab.run_once("").ok();
    assert_eq!(lab.runs("out")[0]["success"], true);
}

fn a_timeout_spares_earlier_services_and_the_end_spares_none(sandbox: &str, nap: &str) {
    // Its orphans come in new sessions while later commands run, and it writes more than a pipe holds.
    let daemon = format!(
        "setsid bash -c 'while :; do (setsid sleep {nap}1 &); seq 30000 || exit; touch tick; sleep 0.1; done' &"
    );
    let hang = json!({"command": format!("(setsid sleep {nap}2 &); touch hung; sleep {nap}3"), "timeout_sec": 1});
    let count = format!(
        "rm tick; until test -e tick; do sleep 0.02; done
        for n in 1 2 3; do grep -lsa '^sleep.{nap}'$n /proc/[0-9]*/cmdline | wc -l; done"
    );
    let (lab, server) = graded_by("true", vec![shell(&daemon), ("run_command", hang), shell(&count)]);
    lab.run(&format!("run t --worker mock/worker -k 1 -o out --sandbox {sandbox}")).ok();
    let request = server.requests().pop().unwrap();
    let counts: Vec<u32> = request.results()[2].lines().filter_map(|line| line.parse().ok()).collect();
    assert!(counts[0] >= 2 && counts[1..] == [0, 0], "{:?}", request.results()[2]);
    assert!(!is_running(nap));
}

#[test]
fn services_on_the_host() {
    a_timeout_spares_earlier_services_and_the_end_spares_none("host", &format!("601.{}", std::process::id()));
}

#[test]
#[ignore = "needs bubblewrap"]
fn services_in_bubblewrap() {
    a_timeout_spares_earlier_services_and_the_end_spares_none("bwrap", &format!("602.{}", std::process::id()));
}

#[test]
fn an_ignored_sparse_file_and_a_fifo_keep_no_work_off_a_drives_branch() {
    let server = crate::support::drive::commanding(&[
        "mkdir target; truncate -s 40G target/disk.img; mkfifo pipe; echo right > answer.txt",
    ]);
    let lab = crate::support::drive::simple(&server);
    crate::support::drive::drive(&lab, crate::support::drive::CHECK).ok();
    assert_eq!(
        crate::support::drive::shell(&lab, &format!("git diff --name-only main {}", crate::support::drive::BRANCH)),
        "answer.txt"
    );
}
