//! What a Worker starts lives until its step is graded, and its loss is never scored as the Worker's failure.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::*;
use crate::support::docker::Dock;

/// With no sandbox the port is this machine's, so it is one that is free.
struct Site(u16);

impl Site {
    fn new() -> Self {
        Self(std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port())
    }

    fn process(&self) -> String {
        format!("http.server {}", self.0)
    }

    fn fetch(&self) -> String {
        let read = format!("print(r.urlopen('http://127.0.0.1:{}/answer.txt?hidden').read().decode())", self.0);
        format!("python3 -c \"import urllib.request as r; {read}\"")
    }

    /// It logs each request in the workspace.
    fn start(&self) -> String {
        let is_up = format!("(: >/dev/tcp/127.0.0.1/{}) 2>/dev/null", self.0);
        format!("python3 -m {} --bind 127.0.0.1 2>log & until {is_up}; do sleep 0.05; done", self.process())
    }

    fn verifier(&self) -> String {
        verifier(&format!("{} | grep -qx answer-1", self.fetch()))
    }

    fn is_running(&self) -> bool {
        is_running(&self.process().replace(' ', "\0"))
    }
}

fn serves_until_graded(lab: &Lab, server: &Server, flags: &str) {
    let site = Site::new();
    lab.task("suite/t", 2);
    // It would pass step 2 by the reward of step 1, and show what it saw of the tests.
    let watch = "while sleep 0.05; do cat /tests/* /proc/*/root/tests/* >>seen; done 2>/dev/null &";
    let watch = if flags.contains("host") { "true" } else { watch };
    lab.write("suite/t/steps/s1/instruction.md", instruction(&[SOLVE, &site.start(), watch, &site.fetch()]));
    lab.write("suite/t/steps/s1/tests/test.sh", site.verifier());
    lab.write("suite/t/steps/s1/solution/solve.sh", format!("#!/bin/bash\n{SOLVE}; {}", site.start()));
    let look = format!("grep -c hidden log; cat seen 2>/dev/null; {} 2>/dev/null || echo gone", site.fetch());
    lab.write("suite/t/steps/s2/instruction.md", instruction(&[&look, "echo answer-2 >answer.txt"]));
    assert_eq!(run_suite(lab, flags)["t"]["success"], true);
    assert!(!site.is_running());

    let requests = server.of(Role::Worker);
    assert!(requests[4].results()[3].starts_with("[exit 0]\nanswer-1"), "{:?}", requests[4].results());
    let last = requests.last().unwrap();
    assert_eq!(last.results()[0], "[exit 0]\n1\ngone\n", "only the Worker's own request is in the log");
    let task = last.body["messages"][1]["content"].as_str().unwrap();
    assert!(task.contains("no longer running") && task.contains(&site.process()), "{task}");

    lab.run("grade out").exits(1).says("without the server").says("0 verdicts changed");
    lab.run("report out --regraded").ok().says("100.00%");
    lab.run(&format!("check suite {flags}")).ok();
}

#[test]
fn a_service_lives_until_its_step_is_graded() {
    let server = Server::start(obey);
    serves_until_graded(&Lab::with(&server), &server, "--sandbox host");
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_service_lives_until_its_step_is_graded_in_bubblewrap() {
    let server = Server::start(obey);
    serves_until_graded(&Lab::with(&server), &server, "--sandbox bwrap");
}

#[test]
#[ignore = "needs Docker"]
fn a_service_lives_until_its_step_is_graded_in_docker() {
    let server = Server::start(obey);
    serves_until_graded(&Dock::of(Lab::with(&server)), &server, "--image looparena-test-base");
}

/// Refuses the key once, at the first request that `is_due`, which pauses the panel.
fn pausing(is_due: impl Fn(&Request) -> bool + Send + Sync + 'static) -> Server {
    let has_paused = Arc::new(AtomicBool::new(false));
    Server::start(move |request| match request.role() {
        _ if is_due(request) && !has_paused.swap(true, Ordering::Relaxed) => Response::error(401, "no"),
        Role::Worker => obey(request),
        Role::Reporter => competent(request),
        Role::Controller => say(STOP),
    })
}

#[test]
fn the_worker_is_told_what_a_resume_has_ended() {
    let (server, site) = (pausing(|request| request.turn() == 2), Site::new());
    let lab = Lab::with(&server);
    lab.write("t/instruction.md", instruction(&[SOLVE, &site.start()]));
    lab.write("t/tests/test.sh", site.verifier());
    lab.run_once("").exits(1);
    assert!(!site.is_running());
    lab.run("resume out").ok();
    let told = server.requests().pop().unwrap().body["messages"].as_array().unwrap().last().unwrap().to_string();
    assert!(told.contains("no longer running") && told.contains(&site.process()), "{told}");
    assert_eq!(fate(&lab.runs("out")[0]), json!([false, "finished"]), "it was told, and did not start it again");
}

#[test]
fn a_service_that_was_lost_after_the_last_hand_back_is_started_again_for_the_tests() {
    let once = |lab: &Lab, start: &str| format!("mkdir {} && {{ {start}; }}", lab.path("once").display());
    for (answer, comes_back, success) in [(SOLVE, true, true), ("true", true, false), (SOLVE, false, false)] {
        let (server, site) = (pausing(|request| request.role() == Role::Controller), Site::new());
        let lab = Lab::with(&server);
        let start = if comes_back { site.start() } else { once(&lab, &site.start()) };
        lab.write("t/instruction.md", instruction(&[answer, &start]));
        lab.write("t/tests/test.sh", site.verifier());
        lab.run_once("--controller mock/controller --max-attempts 1").exits(1);
        lab.run("resume out").ok();
        assert_eq!(fate(&lab.runs("out")[0]), json!([success, "stopped"]));
        let last = server.requests().pop().unwrap();
        let is_recalled = last.role() == Role::Worker && last.last().contains("has not been tested yet");
        assert_eq!(is_recalled, !comes_back, "{}", last.last());
        assert!(!site.is_running());
    }
}

/// An agent runs `goal`, with all its turns, and the panel pauses before its Controller stops it.
fn interrupt_agent(goal: &str, set_up: Option<&str>, verifier: fn(&Site) -> String) -> Lab {
    interrupt_agent_with("--max-turns 7", goal, set_up, verifier)
}

fn interrupt_agent_with(flags: &str, goal: &str, set_up: Option<&str>, verifier: impl Fn(&Site) -> String) -> Lab {
    let site = Site::new();
    let (goal, has_paused) = (goal.to_owned(), AtomicBool::new(false));
    let server = Server::start(move |request| match request.turn() {
        0 => crate::support::drive::assign(&goal),
        _ if !has_paused.swap(true, Ordering::Relaxed) => Response::error(401, "no"),
        _ => say(STOP),
    });
    let lab = Lab::with(&server);
    lab.write("t/task.toml", "[[steps]]\nname = \"s\"\n");
    lab.write("t/steps/s/instruction.md", "Serve answer-1.");
    lab.write("t/tests/test.sh", verifier(&site));
    lab.write("t/environment/start.sh", format!("exec >/dev/null 2>&1; {}", site.start()));
    lab.write("t/environment/agent.py", include_str!("../support/acp_agent.py"));
    set_up.iter().for_each(|script| lab.write("t/steps/s/workdir/setup.sh", script));
    let roles = "--worker 'acp:python3 agent.py' --reporter none --controller mock/boss";
    lab.run(&format!("run t {roles} {flags} --sandbox host -k 1 -o out")).says("looparena resume out");
    assert!(!site.is_running());
    lab
}

fn resumed(lab: &Lab) -> Value {
    lab.run("resume out").ok();
    lab.runs("out").remove(0)
}

#[test]
fn a_verifier_that_never_works_does_not_have_an_agent_recalled_for_ever() {
    let lab = interrupt_agent("bash start.sh", None, |_| "#!/bin/sh\n".into());
    lab.run("resume out --retry-delay 0.001").exits(1).says("gave no reward");
    assert_eq!(lab.events("out", "recalled").len(), 1);
}

#[test]
fn an_agent_is_recalled_to_start_a_lost_service_whether_its_work_is_right_or_wrong() {
    for (answer, success) in [(SOLVE, true), ("echo wrong >answer.txt", false)] {
        let lab = interrupt_agent(&format!("{answer}; echo >>starts; bash start.sh"), None, Site::verifier);
        let run = resumed(&lab);
        assert_eq!(fate(&run), json!([success, "stopped"]));
        assert_eq!((lab.events("out", "recalled").len(), &run["steps"][0]["worker_turns"]), (1, &json!(9)));
        lab.run("export out --format atif -o atif").ok();
        lab.run("report out --format html -o page.html").ok();
    }
}

#[test]
fn what_an_agent_changes_when_it_is_recalled_after_its_last_turn_is_not_graded() {
    // The verifier gives no reward while this file is there.
    let outage = tempfile::NamedTempFile::new().unwrap();
    let verifier = |site: &Site| {
        let test = verifier(&format!("[ ! -e late ] && {} | grep -qx answer-1", site.fetch()));
        test.replacen('\n', &format!("\n[ -e {} ] && exit\n", outage.path().display()), 1)
    };
    let goal = format!("[ -e began ] && touch late; touch began; {SOLVE}; bash start.sh");
    let lab = interrupt_agent_with("--max-turns 6 --max-attempts 1", &goal, None, verifier);
    drop(outage);
    let step = &resumed(&lab)["steps"][0];
    assert_eq!(json!([step["tests_passed"], step["ending"]]), json!([true, "out_of_turns"]));
    let ends = lab.events("out", "ended");
    assert_eq!((ends.len(), &ends[0]["state"]), (2, &ends[1]["state"]));
}

#[test]
fn the_tests_find_the_token_that_a_recalled_agents_new_server_has() {
    let verifier = |site: &Site| verifier(&format!("{} | grep -qxf token", site.fetch()));
    let lab = interrupt_agent("echo token-$$ | tee token >answer.txt; bash start.sh", None, verifier);
    assert_eq!(fate(&resumed(&lab)), json!([true, "stopped"]));
    assert_eq!(lab.events("out", "recalled").len(), 1);
}

#[test]
fn a_set_ups_server_is_started_again_for_an_agent_whose_files_are_kept() {
    let solve_once = format!("mkdir solved && {SOLVE}");
    for (set_up, begins_again) in
        [("echo todo >answer.txt; bash start.sh", false), ("mkdir once && bash start.sh", true)]
    {
        let lab = interrupt_agent(&solve_once, Some(set_up), Site::verifier);
        assert_eq!(fate(&resumed(&lab)), json!([true, "stopped"]), "{set_up}");
        let setbacks = json!(lab.events("out", "set_back")).to_string();
        assert!(setbacks.contains("set_up_repeated") && setbacks.contains("to_start") == begins_again, "{setbacks}");
    }
}

#[test]
#[ignore = "needs bubblewrap"]
fn tests_that_clear_their_port_and_start_a_server_of_their_own_are_not_answered_by_a_stale_one() {
    let (server, site) = (Server::start(obey), Site::new());
    let lab = Lab::with(&server);
    let dir = add_task(&lab, "t", &[&format!("cd /tmp; {}", site.start()), SOLVE]);
    let own_server = format!("\nkill $(pgrep -f http.server); {}\nif", site.start());
    lab.write(&format!("{dir}/tests/test.sh"), site.verifier().replace("\nif", &own_server));
    assert_eq!(run_suite(&lab, "--sandbox bwrap")["t"]["success"], true);
}
