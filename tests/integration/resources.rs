//! A runaway command is ended at its sandbox's limit, and everything else goes on.

#![cfg(target_os = "linux")]

use crate::support::*;

const RUN: &str = "run t --worker mock/worker -o out --sandbox bwrap";
const ANSWER: &str = "echo answer-1 > answer.txt";
const KILLED: &str = "was killed for passing";

fn running(commands: &'static [&'static str]) -> Server {
    Server::start(move |request| match commands.get(request.turn()) {
        Some(command) => call("run_command", json!({"command": command})),
        None => say("Goal complete."),
    })
}

fn results_under(limit: &str, sandbox: &str, commands: &'static [&'static str]) -> Vec<String> {
    let server = running(commands);
    let lab = Lab::with(&server);
    lab.edit("t/task.toml", "[environment]\n", &format!("[environment]\n{limit}\n"));
    lab.run(&format!("run t --worker mock/worker -k 1 -o out --sandbox {sandbox}")).ok();
    assert_eq!(lab.runs("out")[0]["success"], true);
    server.requests().pop().unwrap().results().into_iter().map(str::to_owned).collect()
}

/// Runs with a disk of 64 MiB at `out`, which only it sees, and leaves a copy of the journals there.
fn on_a_small_disk(lab: &Lab, arguments: &str) -> Ran {
    let inner = r#"mount -t tmpfs -o size=64m small out && "$0" "$@"; status=$?
        tar -cf kept.tar --exclude sandbox out; exit $status"#;
    let script =
        format!(r#"mkdir out; unshare -rm bash -c '{inner}' "$0" "$@"; status=$?; tar -xf kept.tar; exit $status; :"#);
    lab.run_after(&script, arguments)
}

#[test]
#[ignore = "needs bubblewrap"]
fn memory_that_is_used_counts_and_memory_that_is_reserved_or_shared_does_not() {
    let results = results_under(
        "memory_mb = 64",
        "bwrap",
        &[
            "sleep 600 & python3 -c 'import mmap, time; m = mmap.mmap(-1, 2 << 30); time.sleep(0.1)'",
            "python3 -c 'import os, time; x = b\"x\" * (24 << 20); os.fork(); os.fork(); time.sleep(0.3)'",
            "python3 -c 'import time; x = b\"x\" * (400 << 20); time.sleep(60)'; echo went on",
            "(until test -e go; do sleep 0.02; done; exec python3 -c 'x = b\"x\" * (400 << 20); open(\"fifo\")') >log 2>&1 & echo $! > pid",
            "mkfifo fifo; touch go; while kill -0 $(cat pid) 2>/dev/null; do sleep 0.02; done; grep -la '^sleep.600' /proc/[0-9]*/cmdline",
            ANSWER,
        ],
    );
    let killed: Vec<_> = results.iter().map(|result| result.contains("limit of 64 MB of memory")).collect();
    assert_eq!(killed, [false, false, true, false, true, false], "{results:?}");
    assert!(results[2].starts_with("[exit 137]") && !results[2].contains("went on"));
    assert!(results[4].starts_with("[exit 0]"), "the command and the other service live on: {results:?}");
}

#[test]
fn a_tasks_own_disk_limit_ends_the_writer_and_leaves_room_to_clean_up() {
    let results = results_under(
        "storage_mb = 8",
        "host",
        &[
            "truncate -s 40G holes; head -c 4M /dev/zero > a; for n in 1 2 3 4 5; do ln a a$n; done",
            "head -c 40M /dev/zero > out.log; sleep 60",
            "du -m out.log; rm out.log; head -c 2M /dev/zero > b",
            "(until test -e go; do sleep 0.02; done; exec > out.log; head -c 40M /dev/zero; sleep 60) & echo $! > pid",
            "touch go; while kill -0 $(cat pid) 2>/dev/null; do sleep 0.02; done; rm out.log",
            "exec 3> unnamed; rm unnamed; head -c 40M /dev/zero >&3; sleep 60",
            ANSWER,
        ],
    );
    let killed: Vec<_> = results.iter().map(|result| result.contains("limit of 8 MB of disk")).collect();
    assert_eq!(killed, [false, true, false, false, true, true, false], "{results:?}");
    // It is cut to 4 MB, or to more if other tests free space on the same disk meanwhile.
    let megabytes = results[2].strip_prefix("[exit 0]\n").and_then(|rest| rest.split('\t').next()?.parse().ok());
    assert!(megabytes.is_some_and(|size: u32| (4..40).contains(&size)), "{results:?}");
    assert!(results[4].starts_with("[exit 0]"), "{results:?}");
}

#[test]
#[ignore = "needs bubblewrap"]
fn on_a_disk_of_its_own_a_file_is_cut_exactly_to_the_limit() {
    let server = running(&["head -c 4M /dev/zero > a", "head -c 40M /dev/zero > out.log; sleep 60", "du -m out.log"]);
    let lab = Lab::with(&server);
    lab.edit("t/task.toml", "[environment]\n", "[environment]\nstorage_mb = 8\n");
    on_a_small_disk(&lab, &format!("{RUN} -k 1")).ok();
    assert_eq!(server.requests().pop().unwrap().results()[2], "[exit 0]\n4\tout.log\n");
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_runaway_file_stops_neither_its_run_nor_its_neighbours() {
    let server = Server::start(|request| match (request.turn(), request.number) {
        (0, 0) => call("run_command", json!({"command": "yes > out.log"})),
        (0, _) => call("run_command", json!({"command": "for _ in $(seq 20); do seq 999 >> log; sleep 0.02; done"})),
        (1, _) => call("run_command", json!({"command": ANSWER})),
        _ => say("Goal complete."),
    });
    let lab = Lab::with(&server);
    on_a_small_disk(&lab, &format!("{RUN} -k 3 -n 3")).ok();
    assert_eq!(lab.runs("out").iter().map(|run| run["success"].clone()).collect::<Value>(), json!([true, true, true]));
    let told = server.requests().into_iter().filter(|request| request.turn() == 1 && request.last().contains(KILLED));
    assert_eq!(told.count(), 1);
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_submission_that_prints_for_ever_is_a_failure() {
    let lab = Lab::with(&running(&["echo 'exec yes' > main.sh"]));
    lab.edit("t/tests/test.sh", "reward=0\n", "reward=0\nsh main.sh > /tmp/printed\n");
    on_a_small_disk(&lab, &format!("{RUN} -k 1")).ok();
    assert_eq!(lab.runs("out")[0]["success"], false);
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_pause_for_a_full_disk_names_the_run_and_its_files() {
    let lab = Lab::with(&running(&["head -c 52M /dev/zero > out.log"]));
    lab.edit("t/task.toml", "[environment]\n", "[environment]\nstorage_mb = 1000\n");
    let ran = on_a_small_disk(&lab, &format!("{RUN} -k 1")).says("is full").says("runs/type3/t/none/0 takes the most");
    ran.says("sandbox/workspace/out.log (52 MiB)");
}

fn a_low_limit_on_open_files_lowers_the_runs_at_once(sandbox: &str) {
    let lab = Lab::with(&Server::start(competent));
    let run = format!("run t --worker mock/worker -k 20 -n 40 -o out --sandbox {sandbox} --max-attempts 1");
    lab.run_after("ulimit -n 128", &run).ok().says("the limit of 128 open files allows 4 at once, not 40");
    assert_eq!(lab.runs("out").iter().filter(|run| run["success"] == true).count(), 20);
    assert_eq!(lab.events("out", "attempt_started").len(), 20);
}

#[test]
fn a_low_limit_on_open_files_lowers_the_runs_at_once_on_the_host() {
    a_low_limit_on_open_files_lowers_the_runs_at_once("host");
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_low_limit_on_open_files_lowers_the_runs_at_once_in_bubblewrap() {
    a_low_limit_on_open_files_lowers_the_runs_at_once("bwrap");
}

#[test]
#[ignore = "needs bubblewrap and root"]
fn root_is_told_before_the_run_that_another_users_private_folder_is_out_of_reach() {
    let server = Server::start(competent);
    let lab = Lab::with(&server);
    let run = "run t --worker mock/worker -k 1 -o theirs/runs/out --sandbox bwrap";
    lab.run_after("mkdir -m 700 theirs; chown 1234:1234 theirs", run).exits(1).says("another user's private folder");
    assert!(server.count() == 0 && !lab.path("theirs/runs").exists());
    lab.run_after("chmod 711 theirs", run).ok();
}

/// The container stands for a job: it has the harness and its tests, under one limit on memory.
#[test]
#[ignore = "needs Docker"]
fn tests_that_are_killed_because_the_job_ran_out_of_memory_give_no_score() {
    let _engine = service::DOCKER.shared();
    let lab = Lab::with(&Server::start(competent));
    lab.edit("t/tests/test.sh", "reward=0\n", "reward=0\npython3 -c 'b\"x\" * (300 << 20)' || rm answer.txt\n");
    let job = |memory: &str, flags: &str| {
        let mounts = format!("-v {}:/looparena:ro -v {}:/lab -w /lab", binary(), lab.dir.path().display());
        let limits = format!("--network none --memory {memory} --memory-swap {memory}");
        let run = format!("/looparena run t {flags} --sandbox host --max-attempts 1 2>&1");
        docker::docker(&format!("run --rm {mounts} {limits} {} sh -c '{run}; true'", docker::BASE_IMAGE))
    };
    let said = job("200m", "--worker oracle -k 1 -o out");
    assert!(said.contains("grader_error") && said.contains("for want of memory"), "{said}");
    assert!(lab.runs("out")[0]["success"].is_null());
    job("1g", "--worker oracle -k 1 -o out");
    assert_eq!(lab.runs("out")[0]["success"], true);

    // Now only work with no answer takes the memory.
    lab.edit("t/tests/test.sh", "python3 -c", "grep -q answer-1 answer.txt || python3 -c");
    let successes = || json!(Vec::from_iter(lab.runs("runaway").iter().map(|run| run["success"].clone())));
    let said = job("200m", "--worker nop -k 2 -n 2 -o runaway");
    assert_eq!(successes(), json!([null, null]), "either run may have taken the memory: {said}");
    let said = job("200m", "--worker nop -k 2 -n 1 -o runaway");
    assert_eq!(successes(), json!([false, false]), "{said}");
    assert!(json!(lab.events("runaway", "graded")).to_string().contains("ran out of memory twice"));
}
