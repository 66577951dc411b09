//! The loop, seen from the model server: what each role is sent, and every way in which an episode ends.

use crate::support::*;

const CONTROLLED: &str = "--controller mock/boss";

/// `competent`, but for one role.
fn except(role: Role, script: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Server {
    Server::start(move |request| if request.role() == role { script(request) } else { competent(request) })
}

#[test]
fn all_three_policies_solve_a_task_of_two_steps() {
    let server = Server::start(competent);
    let lab = Lab::with(&server);
    lab.task("t", 2);
    lab.run_once("--controller none --controller fixed --controller mock/boss").ok();
    let brief = |run: &Value| json!([run["method"], run["success"], run["cost_usd"], run["steps"][1]]);
    let step = |ending, turns, cycles| json!({"step": "s2", "ending": ending, "tests_passed": true, "rewards": {"reward": 1.0}, "worker_turns": turns, "cycles": cycles});
    let expected = [
        json!(["none", true, null, step("finished", 2, 0)]),
        json!(["fixed", true, null, step("stopped", 4, 2)]),
        json!(["mock/boss", true, null, step("stopped", 4, 2)]),
    ];
    assert_eq!(lab.runs("out").iter().map(brief).collect::<Vec<_>>(), expected);
    let second_step = server.requests().into_iter().filter(|request| request.text().contains("answer-2"));
    assert!(
        second_step.into_iter().all(|request| !request.text().contains("Put answer-1")),
        "each step is a new episode"
    );
}

#[test]
fn each_role_is_sent_only_what_it_may_know() {
    let server = Server::start(|request| match (request.role(), request.turn()) {
        (Role::Worker, 0) => {
            call("run_command", json!({"command": "echo UN''CITED"})).after(json!({"reasoning_content": "PRIVATE"}))
        }
        (Role::Worker, 1) => {
            call("run_command", json!({"command": "echo CHO''SEN"})).after(json!({"reasoning_content": "PRIVATE"}))
        }
        (Role::Reporter, 0) => call("create", json!({"path": "answer.txt", "file_text": "spoiled"})),
        (Role::Reporter, 1) => call("run_command", json!({"command": "echo spoiled > answer.txt"})),
        (Role::Reporter, 2) => call("read_file", json!({"path": "notes.txt"})),
        (Role::Reporter, _) => report("It printed [E2]."),
        _ => competent(request),
    });
    let lab = Lab::with(&server);
    lab.run_once(CONTROLLED).ok();
    assert_eq!(lab.runs("out")[0]["success"], true, "the last Reporter changed the answer");

    let reporter = server.of(Role::Reporter).pop().unwrap();
    assert_eq!(reporter.tools(), ["read_file", "list_files", "search", "get_status", "get_diff", "round_report"]);
    assert!(reporter.results()[..2].iter().all(|result| result.starts_with("error: you have no tool")));
    assert!(reporter.results()[2].contains("second line") && reporter.text().contains("UNCITED"));
    assert!(!reporter.text().contains("PRIVATE") && !reporter.text().contains("REPORTED"));

    for request in server.of(Role::Controller) {
        assert!(request.body.get("tools").is_none() && request.body.get("parallel_tool_calls").is_none());
        assert!(request.last().contains("│   CHOSEN") && request.last().contains("REPORTED doubts"));
        assert!(["UNCITED", "PRIVATE", "second line"].iter().all(|secret| !request.text().contains(secret)));
        assert_eq!(request.text().matches("Put answer-1").count(), 1);
    }
    let worker = server.of(Role::Worker).pop().unwrap();
    assert_eq!(worker.tools().len(), 10);
    assert!(
        !worker.text().contains("REPORTED")
            && worker.text().contains("nothing is written")
            && worker.text().contains("PRIVATE")
    );
    assert!(server.requests().iter().all(|request| !request.text().contains("EXPECTED")), "the tests are hidden");
}

#[test]
fn requests_grow_only_by_appending() {
    let server = except(Role::Controller, |request| say(if request.turn() < 3 { ADVANCE } else { STOP }));
    Lab::with(&server).run_once(CONTROLLED).ok();
    for role in [Role::Worker, Role::Controller] {
        let requests = server.of(role);
        assert!(requests.len() >= 4);
        for pair in requests.windows(2) {
            assert!(
                pair[1].messages().starts_with(pair[0].messages()) && pair[0].body["tools"] == pair[1].body["tools"]
            );
        }
    }
    assert_eq!(server.of(Role::Reporter).len(), 4);
    for pair in server.of(Role::Reporter).windows(2) {
        let (history, _) = pair[0].last().split_once("</reference_coding_history>").unwrap();
        assert!(
            history.contains("[E2]")
                && pair[1].last().starts_with(history)
                && pair[0].messages()[0] == pair[1].messages()[0]
        );
    }
}

#[test]
fn seeds_are_equal_across_policies_and_unrelated_across_repeats() {
    let server = Server::start(competent);
    Lab::with(&server).run("run t --worker mock/w --controller none --controller fixed -k 2 -n 1 --sandbox host").ok();
    let firsts: Vec<_> = server
        .requests()
        .iter()
        .filter(|request| request.turn() == 0)
        .map(|request| request.body["seed"].as_u64().unwrap())
        .collect();
    assert!(firsts[0] == firsts[1] && firsts[2] == firsts[3] && firsts[0].abs_diff(firsts[2]) > 1000, "{firsts:?}");
    assert_ne!(server.requests()[0].body["seed"], server.requests()[1].body["seed"]);
}

#[test]
fn a_reply_that_breaks_the_rules_costs_a_turn_and_runs_nothing() {
    let spoil = || json!({"command": "touch spoiled"});
    let server = Server::start(move |request| {
        match request.turn() {
        0 => call("run_command", spoil()).after(json!({"tool_calls": [{"index": 1, "id": "b", "function": {"name": "read_file", "arguments": r#"{"path":"notes.txt"}"#}}]})),
        1 => call("run_command", json!(r#"{"command": "touch spoi"#)),
        2 => call("run_command", spoil()).finishing("length"),
        3 => call("teleport", json!({})),
        4 | 5 => say(" "),
        6 => call("get_status", json!("")),
        7 | 8 => say(""),
        _ => call("final_report", json!({"summary": "done"})),
    }
    });
    let lab = Lab::with(&server);
    lab.run_once("").ok();
    let last = server.requests().pop().unwrap();
    let starts = [
        "error: not run; make exactly one",
        "error: not run, because the arguments",
        "error: not run, because the output limit",
        "error: you have no tool",
        "[no changes]",
    ];
    let results = last.results();
    assert!(results[0].contains("second line"), "of several calls the first runs: {results:?}");
    assert!(results[1..].iter().zip(starts).all(|(result, start)| result.starts_with(start)), "{results:?}");
    assert!(last.text().contains("was cut off") && last.text().contains("Your response was empty"));
    assert_eq!((lab.ending().as_str(), &lab.runs("out")[0]["steps"][0]["worker_turns"]), ("finished", &json!(10)));
}

#[test]
fn a_report_is_asked_for_until_it_is_valid() {
    let server = except(Role::Reporter, |request| match request.turn() {
        0 => say("Here is my report."),
        1 => report("No citation."),
        2 => report("A turn that never was [E99]."),
        3 => call("round_report", json!({"verification_and_evidence": "[E1]"})),
        _ => report("[E1-E2]"),
    });
    Lab::with(&server).run_once(CONTROLLED).ok();
    let results = server.of(Role::Reporter)[4].results().join("\n");
    assert!(
        ["no turn is cited", "E99 is not a turn", "`open_issues_and_uncertainty` is missing"]
            .iter()
            .all(|error| results.contains(error)),
        "{results}"
    );
    assert!(server.of(Role::Controller)[0].last().contains("Coding-agent turns E1–E2"));
}

#[test]
fn fixed_control_stops_only_on_the_exact_signal_after_the_orientation() {
    let server = Server::start(|request| {
        say(["Goal complete.", "**Goal complete.**", "Goal complete.\nNearly.", "Done.\n Goal complete. \n"]
            [request.turn()])
    });
    let lab = Lab::with(&server);
    lab.run_once("--controller fixed").ok();
    assert_eq!((lab.ending().as_str(), server.count()), ("stopped", 4));
}

/// The workspace passes in each case, so the ending alone decides.
#[test]
fn every_limit_and_protocol_failure_has_its_ending_and_fails_the_run() {
    type Script = fn(&Request) -> Response;
    fn slowly(response: Response) -> Response {
        std::thread::sleep(std::time::Duration::from_millis(1100));
        response
    }
    let cases: [(&str, &str, Role, Script); 11] = [
        ("out_of_turns", "--max-turns 3", Role::Worker, |_| call("list_files", json!({}))),
        ("out_of_turns", "--max-turns 2", Role::Worker, competent),
        ("out_of_time", "--max-worker-seconds 1", Role::Worker, |_| {
            call("run_command", json!({"command": "sleep 1.1"}))
        }),
        ("out_of_time", "--max-control-seconds 1", Role::Controller, |_| slowly(say(ADVANCE))),
        ("out_of_cycles", "--max-cycles 2", Role::Controller, |_| say(ADVANCE)),
        ("worker_silent", "", Role::Worker, |_| say("\n")),
        ("reporter_failed", "--max-reporter-turns 2", Role::Reporter, |_| say("prose")),
        ("reporter_failed", "--max-reporter-seconds 1", Role::Reporter, |_| slowly(say("prose"))),
        ("invalid_contract", "", Role::Controller, |_| say(r#"{"action":"advance"}"#)),
        ("controller_output_cap", "", Role::Controller, |_| say(STOP).finishing("length")),
        ("context_overflow", "", Role::Worker, |_| Response::error(400, "maximum context length is 500 tokens")),
    ];
    for (ending, flags, role, script) in cases {
        let server = except(role, script);
        let lab = Lab::with(&server);
        lab.write("t/environment/answer.txt", "answer-1");
        lab.run_once(&format!("{CONTROLLED} {flags}")).ok();
        let run = &lab.runs("out")[0];
        assert_eq!(
            json!([lab.ending(), run["success"], run["steps"][0]["tests_passed"]]),
            json!([ending, false, true]),
            "{flags}"
        );
        assert!(server.of(Role::Controller).len() == 1 || ending != "invalid_contract", "a benchmark never asks twice");
    }
}

#[test]
fn a_limit_only_prevents_the_next_step() {
    for (flags, ending) in [("--max-turns 2", "finished"), ("--controller mock/boss --max-cycles 2", "stopped")] {
        let lab = Lab::with(&Server::start(competent));
        lab.run_once(flags).ok();
        assert_eq!((lab.ending().as_str(), &lab.runs("out")[0]["success"]), (ending, &json!(true)));
    }
}

#[test]
fn a_window_of_32000_tokens_gets_through_200_turns() {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
    let (turns, cycles) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let server = Server::start(move |request| match request.role() {
        _ if request.bytes / 4 + request.body["max_tokens"].as_u64().unwrap() as usize > 32_000 => {
            Response::error(400, "This model's maximum context length is 32000 tokens.")
        }
        Role::Worker => match turns.fetch_add(1, SeqCst) + 1 {
            turn if turn % 20 == 0 => say("Handing back."),
            _ => call("run_command", json!({"command": "echo answer-1 >answer.txt; seq 1000 1500"})),
        },
        Role::Reporter => report(&format!("[E{}-E{}]", cycles.load(SeqCst) * 20 + 1, cycles.load(SeqCst) * 20 + 20)),
        Role::Controller => say(if cycles.fetch_add(1, SeqCst) < 9 { ADVANCE } else { STOP }),
    });
    let lab = Lab::with(&server);
    lab.run_once(CONTROLLED).ok();
    let run = &lab.runs("out")[0];
    assert_eq!(json!([run["success"], run["steps"][0]["worker_turns"]]), json!([true, 200]));
    for role in ["worker", "reporter", "controller"] {
        assert!(lab.events("out", "compacted").iter().any(|event| event["role"] == role), "{role}");
    }
    assert!(lab.events("out", "overflowed").len() <= 4, "the window is learned, not found anew each time");
    assert!(
        server.requests().iter().all(|request| request.text().contains("Put answer-1")),
        "the task outlives every cut"
    );
}

#[test]
fn a_task_that_fills_half_the_window_fits_under_control_too() {
    let server = Server::start(|request| match request.bytes / 4 > 11_000 {
        true => Response::error(400, "This model's maximum context length is 16384 tokens"),
        false => competent(request),
    });
    let lab = Lab::with(&server);
    lab.write("t/instruction.md", lab.read("t/instruction.md") + &"A further requirement.\n".repeat(1000));
    lab.run_once("--controller fixed --controller mock/boss --set context_window=16384").ok();
    assert!(lab.runs("out").iter().all(|run| run["success"] == true), "{:?}", lab.runs("out"));
}

#[test]
fn prompts_can_be_replaced_and_a_faulty_one_stops_the_command() {
    let server = Server::start(competent);
    let lab = Lab::with(&server);
    lab.write("mine/worker_system.md", "Line one\n{{ nonsense }}");
    lab.run_once("--prompts mine").exits(1).says("worker_system.md:2");
    lab.write("mine/worker_system.md", "\u{feff}Be brief.\r\n");
    lab.run_once("--prompts mine").ok();
    assert_eq!(server.requests()[0].messages()[0]["content"], "Be brief.");
    lab.run_once("").exits(1).says("the prompt worker_system.md differs");
    lab.write("mine/worker.md", "");
    lab.run_once("--prompts mine").exits(1).says("replaces no prompt");
}
