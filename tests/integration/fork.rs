//! `fork`: going on from a recorded control point.

use std::fs;

use crate::support::docker::*;
use crate::support::*;

const FORK: &str = "fork out --run type3/t/mock+boss/0 -o fork --retry-delay 0.001";
const PRICES: &str = "[models]\n\"mock/worker\" = {input = 1, output = 0}\n\"mock/boss\" = {input = 2, output = 0}";

const SCATTER: &str = "mkdir -p empty .git; echo x >.git/HEAD; printf 'a\\0b' >blob; chmod 751 blob; ln -sf blob link; \
    echo kept >~/outside";
const SURVEY: &str =
    "find . -mindepth 1 -printf '%p %y %m %l\\n' | sort; cksum blob notes.txt; stat -c %y blob; cat ~/outside";

/// The Worker leaves odd files as it orients. On each assignment it first looks at them, and then changes them.
fn scattering(request: &Request) -> Response {
    let response = match (request.role(), request.turn()) {
        (Role::Worker, 0) => call("run_command", json!({"command": SCATTER})),
        (Role::Worker, 2) => call("run_command", json!({"command": SURVEY})),
        (Role::Worker, 3) => {
            let answer = if request.text().contains("answer-2") { "answer-2" } else { "answer-1" };
            call("run_command", json!({"command": format!("rm link ~/outside; echo {answer} >answer.txt")}))
        }
        _ => competent(request),
    };
    response.using(json!({"prompt_tokens": 1_000_000, "completion_tokens": 1}))
}

/// With a run in `out`.
fn lab(server: &Server, steps: usize, flags: &str) -> Lab {
    let lab = Lab::with(server);
    lab.task("t", steps);
    lab.write("prices.toml", PRICES);
    lab.run_once(&format!("--prices prices.toml --set context_window=1000000000 {flags}")).ok();
    lab
}

fn bodies(requests: &[Request]) -> Vec<&Value> {
    requests.iter().map(|request| &*request.body).collect()
}

fn contents(lab: &Lab, dir: &str) -> Vec<(std::path::PathBuf, Option<Vec<u8>>)> {
    files_under(&lab.path(dir)).into_iter().map(|path| (path.clone(), fs::read(path).ok())).collect()
}

#[test]
fn a_fork_makes_the_originals_requests_in_the_originals_workspace() {
    let server = Server::start(scattering);
    let lab = lab(&server, 1, "--controller mock/boss");
    let (original, files) = (server.requests(), contents(&lab, "out"));
    lab.run(&format!("{FORK} --cycle 1 --controller mock/boss")).ok();

    // The later requests hold the survey of the workspace, and the seeds.
    let point = original.iter().position(|request| request.role() == Role::Controller).unwrap();
    let forked = &server.requests()[original.len()..];
    assert_eq!(bodies(forked), bodies(&original[point..]));
    let survey = forked[2].last();
    assert!(
        ["./link l 777 blob", "./blob f 751", "./empty d", "./.git/HEAD", "kept"].iter().all(|it| survey.contains(it))
    );
    assert_eq!(contents(&lab, "out"), files);

    let (before, after) = (&lab.runs("out")[0], &lab.runs("fork")[0]);
    assert_eq!(after["steps"], before["steps"]);
    assert_eq!([&before["cost_usd"], &after["cost_usd"]], [11.0, 8.0], "two turns and a report are not paid again");
    lab.run(&format!("{FORK} --cycle 1 --controller mock/boss")).ok();
    assert_eq!(server.count(), original.len() + forked.len());
}

#[test]
fn another_controller_inherits_the_history_and_the_later_steps() {
    let server = Server::start(scattering);
    let lab = lab(&server, 2, "--controller mock/boss");
    let original = server.requests();
    lab.run(&format!("{FORK} --step s1 --cycle 2 --controller mock/other")).ok();
    let forked = &server.requests()[original.len()..];
    assert_eq!(forked[0].body["model"], "other");
    assert_eq!(forked[0].messages(), server.of(Role::Controller)[1].messages());
    assert_eq!(lab.runs("fork")[0]["steps"], lab.runs("out")[0]["steps"]);

    // A fork of the fork, in its second step, has the first step's verdict and still the original's seeds.
    let calls = server.count();
    lab.run("fork fork --run type3/t.s1.2/mock+other/0 --step s2 --cycle 2 --controller mock/boss -o again").ok();
    assert_eq!(bodies(&server.requests()[calls..]), bodies(&original[original.len() - 1..]));
    assert_eq!(lab.runs("again")[0]["success"], true);
}

#[test]
fn a_given_contract_takes_the_controllers_place() {
    let server = Server::start(scattering);
    let lab = lab(&server, 1, "--controller mock/boss");
    let calls = server.count();
    lab.write("stop.json", format!("\u{feff}{STOP}\r\n"));
    lab.run(&format!("{FORK} --cycle 1 --contract stop.json")).ok();
    let step = &lab.runs("fork")[0]["steps"][0];
    assert_eq!(json!([step["ending"], step["tests_passed"], step["cycles"]]), json!(["stopped", false, 1]));
    assert_eq!(server.count(), calls);

    lab.write("mine.json", ADVANCE.replace("Write it.", "MY OWN GOAL"));
    lab.run(&format!("{FORK} --cycle 1 --contract mine.json")).exits(1).says("something other than this fork");
    lab.run(&format!("{FORK} --cycle 1 --contract mine.json").replace("-o fork", "-o mine")).ok();
    assert!(server.requests()[calls].last().contains("MY OWN GOAL"));
    assert!(server.requests().pop().unwrap().messages()[2]["content"].as_str().unwrap().contains("MY OWN GOAL"));
    assert_eq!(lab.runs("mine")[0]["success"], true);
}

#[test]
fn a_packet_is_made_where_the_original_had_none_or_had_another_reporter() {
    let server = Server::start(scattering);
    let lab = lab(&server, 1, "--controller fixed --controller mock/boss");
    let calls = server.count();
    lab.run("fork out --run type3/t/fixed/0 --cycle 1 --controller mock/boss -k 2 -n 1 -o fork").ok();
    assert_eq!(server.requests()[calls].role(), Role::Reporter);
    assert!(lab.runs("fork").len() == 2 && lab.runs("fork").iter().all(|run| run["success"] == true));

    let calls = server.count();
    lab.run(&format!("{FORK} --cycle 1 --controller mock/boss --reporter none").replace("-o fork", "-o bare")).ok();
    let first = &server.requests()[calls];
    assert!(first.role() == Role::Controller && !first.text().contains("REPORTED"));
}

#[test]
fn a_fork_is_an_ordinary_panel_that_outlives_its_original() {
    let server = Server::start(scattering);
    let lab = lab(&server, 1, "--controller mock/boss");
    let calls = server.count();
    lab.run(&format!("{FORK} --cycle 1 --controller mock/boss --max-cost 3")).exits(1).says("looparena resume fork");
    assert_eq!(server.count(), calls + 2);
    fs::remove_dir_all(lab.path("out")).unwrap();
    fs::remove_dir_all(lab.journals("fork")[0].with_file_name("sandbox")).unwrap();
    lab.run("resume fork --max-cost 20").ok();
    assert_eq!(lab.runs("fork")[0]["success"], true);
    lab.run("report fork --format html -o fork.html").ok();
    lab.run("export fork --format atif -o atif").ok();
    let cost = |path| {
        serde_json::from_slice::<Value>(&fs::read(path).unwrap()).unwrap()["final_metrics"]["total_cost_usd"].as_f64()
    };
    let trajectory = lab.path("atif/type3/t.task.1/mock+boss/0/trajectory.json");
    assert_eq!(cost(trajectory), Some(8.0), "the other $3 are its parent's");
    lab.run("export fork --format patch -o patches").ok();
    lab.run("grade fork --control-points").ok();
    lab.run("run t --worker mock/worker -o fork").exits(1).says("holds forks");
}

#[test]
fn a_fork_that_has_not_begun_refuses_an_original_that_was_replaced() {
    let server = Server::start(scattering);
    let lab = lab(&server, 1, "--controller mock/boss");
    lab.run(&format!("{FORK} --cycle 1 --controller mock/boss --max-cost 0")).exits(1);
    fs::remove_dir_all(lab.path("out")).unwrap();
    lab.run("resume fork --max-cost 20").exits(1).says("no longer holds that run");
    lab.run_once("--controller mock/boss --set context_window=1000000000").ok();
    lab.run("resume fork").exits(1).says("no longer holds that run");
}

#[test]
fn a_wrong_request_says_what_there_is() {
    let server = Server::start(competent);
    let lab = lab(&server, 2, "--controller none --controller mock/boss");
    let calls = server.count();
    lab.write("bad.json", r#"{"action": "advance"}"#);
    for (flags, code, message) in [
        ("--cycle 1 --controller fixed", 2, "2 cycles in s1, 2 cycles in s2"),
        ("--step s1 --cycle 3 --controller fixed", 1, "no such control point"),
        ("--step s9 --cycle 1 --controller fixed", 1, "2 cycles in s1"),
        ("--step s1 --cycle 0 --controller fixed", 2, "--cycle"),
        ("--step s1 --cycle 1", 2, "--controller"),
        ("--step s1 --cycle 1 --controller none", 2, "makes no decision"),
        ("--step s1 --cycle 1 --controller fixed --contract bad.json", 2, "cannot be used with"),
        ("--step s1 --cycle 1 --contract bad.json", 1, "bad.json is not a valid Contract: `worker_instruction`"),
    ] {
        lab.run(&format!("{FORK} {flags}")).exits(code).says(message);
    }
    lab.run("fork out --run type3/t/none/0 --cycle 1 --controller fixed -o fork").exits(1).says("no control point");
    lab.run("fork out --run t --cycle 1 --controller fixed -o fork").exits(1).says("like type3/t/mock+boss/0");
    let onto_itself = format!("{FORK} --step s1 --cycle 1 --controller fixed").replace("-o fork", "-o out");
    lab.run(&onto_itself).exits(1).says("give another -o");
    assert!(server.count() == calls && !lab.path("fork").exists());
}

#[test]
fn a_worker_that_uses_the_hosts_full_path_is_not_forked() {
    let server = Server::start(|request| match (request.role(), request.turn()) {
        (Role::Worker, 0) => call("run_command", json!({"command": "pwd"})),
        (Role::Worker, 2) => {
            call("run_command", json!({"command": format!("ls {}", request.results()[0].lines().last().unwrap())}))
        }
        _ => competent(request),
    });
    let lab = lab(&server, 1, "--controller mock/boss");
    lab.run(&format!("{FORK} --cycle 2 --controller fixed")).exits(1).says("cycle 2 cannot be restored");
    lab.run(&format!("{FORK} --cycle 1 --controller fixed")).ok();
}

#[test]
fn the_originals_key_goes_to_no_other_provider() {
    let (server, other) = (Server::start(competent), Server::start(competent));
    let mut lab = Lab::with(&server);
    lab.set("OWN_KEY", "sk-own-key-of-the-original");
    lab.set("OTHER_BASE_URL", &other.url());
    lab.run_once(&format!("--controller mock/boss --base-url {} --api-key-env OWN_KEY", server.url())).ok();
    lab.run(&format!("{FORK} --cycle 2 --controller other/boss")).ok();
    assert!(other.count() == 1 && !other.requests()[0].headers.contains_key("authorization"));
}

#[test]
#[ignore = "needs Docker"]
fn a_containers_own_state_is_forked_only_if_it_was_kept() {
    let server = Server::start(|request| match (request.role(), request.turn()) {
        (Role::Worker, 0) => call("run_command", json!({"command": "echo answer-1 >/usr/share/installed"})),
        (Role::Worker, 2) => call("run_command", json!({"command": "mv /usr/share/installed answer.txt"})),
        _ => competent(request),
    });
    let dock = Dock::of(Lab::with(&server));
    let run = format!("run t --worker mock/worker --controller mock/boss -k 1 --image {BASE_IMAGE}");
    dock.run(&format!("{run} -o plain")).ok();
    let fork = "--run type3/t/mock+boss/0 --cycle 1 --controller fixed -o";
    dock.run(&format!("fork plain {fork} fork")).exits(1).says("cycle 1 cannot be restored").says("--forkable");
    let build = "--author sim/author --output q.jsonl";
    dock.run(&format!("type1 build plain {build}")).exits(1).says("mock+boss/0, step").says("--forkable");

    dock.run(&format!("{run} -o out --forkable")).ok();
    dock.run(&format!("fork out {fork} fork")).ok();
    assert_eq!(dock.successes("fork"), json!([true]));
    dock.run(&format!("type1 build out {build} --questions 1")).ok().says("1 question");
    let images = dock.images();
    dock.run("clean --saved out").ok();
    assert_eq!(dock.images(), images, "the fork uses them");
    dock.run("clean --saved q.replays --saved fork --saved out").ok();
    dock.run(&format!("fork out {fork} late")).exits(1).says("the image that its container was saved in");
}
