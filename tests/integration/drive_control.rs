//! How a drive ends: its checks, its limits and its breaker, and how it is made to go on.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::support::drive::*;
use crate::support::*;

const FIX: &str = "echo right > answer.txt";

#[test]
fn an_early_stop_is_turned_back_with_the_checks_output() {
    let server = commanding(&["stop", FIX]);
    let lab = simple(&server);
    let counted = format!("--check 'echo ran >> {}'", lab.path("count").display());
    let key = format!("{}\"\"{}", &KEY[..5], &KEY[5..]);
    let noisy = format!("--check 'echo SAW-$(cat answer.txt) {key}; touch litter; grep -q right answer.txt | cat'");
    drive(&lab, &format!("{counted} {noisy}"))
        .ok()
        .says("cycle 1: the stop is turned back")
        .says("cycle 2: every check passes");
    let told = server.of(Role::Controller)[1].last().to_owned();
    assert!(
        told.contains("│ SAW-wrong [redacted]") && told.contains("[exit 1]") && !told.contains("echo ran"),
        "{told}"
    );
    assert_eq!(lab.read("count"), "ran\nran\nran\n", "once at the start, and once for each stop");
    assert_eq!(shell(&lab, &format!("git diff --name-only main {BRANCH}")), "answer.txt");
}

#[test]
fn checks_that_never_pass_exit_3() {
    let server = commanding(&["echo nearly > answer.txt"]);
    let lab = simple(&server);
    drive(&lab, &format!("{CHECK} --check 'sleep 600' --check-timeout 1"))
        .exits(3)
        .says("FAILED  grep")
        .says("timed out after 1s");
    assert_eq!((server.of(Role::Controller).len(), subjects(&lab).len()), (4, 1));
}

#[test]
fn passing_checks_without_a_stop_exit_3_and_more_budget_goes_on() {
    let server = commanding(&[FIX]);
    let lab = simple(&server);
    drive(&lab, &format!("{CHECK} --max-cycles 1"))
        .exits(3)
        .says("out_of_cycles")
        .says("passed  grep")
        .says("--max-cycles 2");
    let calls = server.count();
    lab.run("resume out").exits(3).says("give it more with --max-cycles");
    lab.run("resume out --say more").exits(1).says("give it more with --max-cycles");
    assert_eq!(server.count(), calls);
    lab.run("resume out --max-cycles 2").ok().says("stopped: the goal is met");
}

#[test]
fn the_breaker_trips_and_an_instruction_gets_it_going() {
    let server = obeying(|request| match request.last() {
        last if last.contains("Write right") => assign(FIX),
        _ if request.text().contains("Write right") => say(STOP),
        _ => assign("mkdir -p target; date +%N > target/noise; touch answer.txt"),
    });
    let lab = simple(&server);
    drive(&lab, &format!("{CHECK} --max-idle-cycles 2")).exits(3).says("blocked: no file changed in 2 cycles");
    assert_eq!(server.of(Role::Controller).len(), 3);
    lab.run("resume out --say 'Write right in it'").ok();
    for role in [Role::Worker, Role::Reporter] {
        assert!(server.of(role).pop().unwrap().text().contains("Write right in it"));
    }
}

#[test]
fn a_finished_drive_takes_more_work_under_any_policy_and_its_page_shows_it() {
    let server = commanding(&["stop", FIX, "stop", "echo more > more.txt"]);
    let lab = simple(&server);
    drive(&lab, CHECK).ok();
    lab.run("resume out --say 'Add more'").ok().says("2 commits");
    let page = Served::viewer(&lab, "out").get("/run/type3/fix-it/mock+boss/0").body;
    assert!(["had the drive go on", "Add more", "turned back", "more.txt"].iter().all(|part| page.contains(part)));
    lab.run("export out --format atif -o atif").ok();
    lab.run("grade out").exits(1).says("a drive cannot");

    for policy in ["none", "fixed"] {
        let server = Server::start(|request| match request.segment() {
            (_, 0) if request.text().contains("Add more") => call("run_command", json!({"command": "touch more.txt"})),
            _ => say("Goal complete."),
        });
        let lab = simple(&server);
        lab.run(&arguments(&format!("--sandbox host --worker mock/worker --controller {policy}")))
            .ok()
            .says("no changes");
        lab.run("resume out --say 'Add more'").ok().says("more.txt");
    }
}

#[test]
fn a_stop_is_read_before_the_breaker() {
    drive(&simple(&commanding(&[FIX, "true"])), &format!("{CHECK} --max-idle-cycles 1 --max-cycles 3")).ok();
}

#[test]
fn an_invalid_contract_is_asked_for_again_but_not_for_ever() {
    let server = obeying(|request| match request.turn() {
        0 => say("I would stop."),
        1 => say(STOP).finishing("length"),
        2 => assign(FIX),
        3..=5 => say(r#"{"action":"verify"}"#),
        _ => say(STOP),
    });
    let lab = simple(&server);
    drive(&lab, CHECK).exits(3).says("invalid_contract: `worker_instruction` is missing");
    assert!(server.of(Role::Controller)[1].last().contains("not a valid decision"));
    assert_eq!(server.of(Role::Controller).len(), 6);
    lab.run("resume out").ok();
}

#[test]
fn the_clock_cuts_off_a_command_or_a_call_and_keeps_the_work() {
    let lab = simple(&commanding(&["sleep 600"]));
    drive(&lab, &format!("{CHECK} --max-time 2s"))
        .exits(3)
        .says("out_of_time: --max-time 2s has passed")
        .says("FAILED  grep");

    static IS_SILENT: AtomicBool = AtomicBool::new(true);
    let server = Server::start(|request| match (request.role(), request.turn()) {
        (Role::Worker, 2) if IS_SILENT.load(Ordering::SeqCst) => Response::Stall(Vec::new()),
        (Role::Controller, 0) => assign(FIX),
        (Role::Controller, _) => say(STOP),
        _ => obey(request),
    });
    let lab = simple(&server);
    let child = lab.spawn(&arguments(&format!("--sandbox host {ROLES} {CHECK}")));
    wait_until(|| server.of(Role::Worker).len() == 3);
    signal(&child, rustix::process::Signal::KILL);
    Ran::of(child);
    lab.run("resume out --max-time 1").exits(3).says("out_of_time").says("passed  grep").says("answer.txt | 2");
    IS_SILENT.store(false, Ordering::SeqCst);
    lab.run("resume out --max-time 1h").ok();
}

#[test]
fn a_quota_reset_is_waited_out_only_within_the_time() {
    let limited = |seconds: &'static str| {
        let body = json!({"error": {"message": "You exceeded your current quota", "code": "insufficient_quota"}});
        Server::start(move |request| match request.role() {
            _ if request.number == 1 => Response::json(429, body.clone()).header("retry-after", seconds),
            Role::Controller => say(STOP),
            _ => obey(request),
        })
    };
    let server = limited("2");
    drive(&simple(&server), "").ok().says("waiting 2s, until").says("for the quota to reset");
    assert!((server.requests()[2].at - server.requests()[1].at).as_secs() >= 2);

    let lab = simple(&limited("7200"));
    drive(&lab, "--max-time 1h").exits(1).says("provider_error");
    lab.run("resume out").ok();
    drive(&simple(&limited("2")), "--max-wait 0").exits(1).says("provider_error");
}

#[test]
fn the_cost_cap_pauses_it() {
    let server = commanding(&[FIX]);
    let lab = simple(&server);
    let price = "input = 0\noutput = 100000\n";
    lab.write("prices.toml", format!("[models.\"mock/worker\"]\n{price}[models.\"mock/boss\"]\n{price}"));
    drive(&lab, &format!("{CHECK} --prices prices.toml --max-cost 4"))
        .exits(1)
        .says("cost_cap: $4.00 is spent")
        .says("answer.txt | 2");
    lab.run("resume out").exits(1);
    assert_eq!(server.count(), 4);
    lab.run("resume out --max-cost 20").ok().says("$7.00 of $20.00");
    assert_eq!(subjects(&lab).len(), 1);
}

#[test]
fn a_cap_pauses_it_when_a_provider_states_no_cost() {
    let server = commanding(&[FIX]);
    let mut lab = simple(&server);
    lab.set("OPENROUTER_BASE_URL", &server.url());
    lab.set("OPENROUTER_API_KEY", KEY);
    let cast = "--worker openrouter/maker/worker --controller openrouter/maker/boss --sandbox host";
    lab.run(&arguments(&format!("{cast} {CHECK} --max-cost 4"))).exits(1).says("stated no cost");
    assert_eq!(server.count(), 1);
}

#[test]
fn changed_tests_and_check_scripts_are_pointed_out() {
    let cheat = "echo true > verify.sh; rm tests/a.py; echo '#[ignore]' >> src/lib.rs; echo more >> src/latest.rs
        touch jest.config.js Cargo.toml";
    let files = [("verify.sh", "false\n"), ("tests/a.py", "assert 0\n"), ("src/lib.rs", "\n"), ("src/latest.rs", "\n")];
    let ran = drive(&repository(&commanding(&[cheat]), &files), "--check 'sh ./verify.sh'").ok();
    let listed = ran
        .out
        .lines()
        .skip_while(|line| !line.starts_with("Look at"))
        .skip(1)
        .take_while(|line| line.starts_with(' '));
    assert_eq!(
        listed.map(str::trim).collect::<Vec<_>>(),
        ["Cargo.toml (new)", "jest.config.js (new)", "src/lib.rs", "tests/a.py (deleted)", "verify.sh"]
    );
}

#[test]
fn fixed_control_and_a_program_hear_of_failing_checks() {
    let server = Server::start(|request| match request.segment() {
        (assignment, 0) if assignment.contains("[exit 1]") => call("run_command", json!({"command": FIX})),
        _ => say("Goal complete."),
    });
    let flags = format!("--sandbox host --worker mock/worker {CHECK}");
    simple(&server).run(&arguments(&format!("{flags} --controller fixed"))).ok();

    let lab = simple(&commanding(&[]));
    let fix = json!({"action": "advance", "worker_instruction": {"goal": FIX, "completion_condition": "Done."}});
    lab.write("policy.sh", format!("if grep -q 'remarks.*exit 1'; then echo '{fix}'; else echo '{STOP}'; fi"));
    lab.run(&arguments(&format!("{flags} --controller 'cmd:sh policy.sh'"))).ok();
}

#[test]
fn a_panel_takes_no_instruction() {
    let lab = Lab::with(&Server::start(competent));
    lab.run_once("").ok();
    lab.run("resume out --say more").exits(2).says("only a drive");
}

#[test]
fn a_worker_is_told_to_remove_what_cannot_be_saved() {
    let nest = format!("{FIX}; mkdir -p {}", "d/".repeat(250));
    let server = Server::start(move |request| match request.role() {
        Role::Worker if request.last().contains("cannot be saved") => {
            call("run_command", json!({"command": "rm -r d"}))
        }
        Role::Controller if request.turn() == 0 => assign(&nest),
        Role::Controller => say(STOP),
        _ => obey(request),
    });
    let lab = simple(&server);
    let ran =
        drive(&lab, &format!("{CHECK} --max-turns 3")).exits(1).says("the Worker is told: Your work cannot be saved");
    assert!(advice(&ran, "Go on").ends_with("--max-turns 6"), "{}", ran.out);
    lab.run("resume out --max-turns 6").ok();
    assert_eq!(shell(&lab, &format!("git show {BRANCH}:answer.txt")), "right");
}

#[test]
fn a_server_that_the_worker_left_cannot_pass_the_checks_or_outlive_the_drive() {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let connect = format!("(echo > /dev/tcp/127.0.0.1/{port})");
    let serving = format!("-m http.server {port} -b 127.0.0.1");
    let start = format!("python3 {serving} > /dev/null 2>&1 & until {connect}; do sleep 0.05; done");
    let server = commanding(&[&start]);
    let lab = simple(&server);
    drive(&lab, &format!("--check '{connect}'")).exits(3).says("no result").says(&format!("listens on port {port}"));
    assert!(server.of(Role::Controller).pop().unwrap().last().contains("End it first"));
    assert!(!is_running(&serving.replace(' ', "\0")));
}

#[test]
fn a_changed_model_version_is_warned_of() {
    let server = Server::start(|request| {
        let text = if request.role() == Role::Controller { STOP } else { "Handed back." };
        let choices = json!([{"index": 0, "delta": {"content": text}, "finish_reason": "stop"}]);
        let version = if request.body["model"] == "worker" { request.number } else { 0 };
        let reply =
            Response::Events(vec![json!({"model": format!("v{version}"), "choices": choices}), json!("[DONE]")]);
        if request.role() == Role::Controller && request.turn() == 0 { assign("Go on.") } else { reply }
    });
    drive(&simple(&server), "--reporter none").ok().says("the model version of mock/worker changed from v0 to v2");
}

#[test]
fn a_repositorys_file_cannot_send_a_variable_in_a_header() {
    let server = commanding(&[]);
    let lab = repository(&server, &[("looparena.toml", "set = ['header.x-note=env:HOME']")]);
    drive(&lab, "").exits(1).says("cannot set a header from `env:`");
    assert_eq!(server.count(), 0);
}
