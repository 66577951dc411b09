//! `run --race`. Its error rates are simulated in `src/panel/race/simulation.rs`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use crate::support::*;

pub const RACE: &str = "run tasks --race --sandbox host --worker mock/good --worker mock/bad --retry-delay 0.001";
pub const GOOD: &str = "none with mock/good";
const BAD: &str = "none with mock/bad";

/// The tasks `tasks/tN`, whose instructions say N.
pub fn add_tasks(lab: &Lab, numbers: std::ops::Range<usize>) {
    for number in numbers {
        lab.task(&format!("tasks/t{number}"), 1);
        lab.write(
            &format!("tasks/t{number}/instruction.md"),
            format!("Put answer-1 in answer.txt. Task #{number}#.\n"),
        );
    }
}

fn lab_with(server: &Server, tasks: usize) -> Lab {
    let lab = Lab::with(server);
    add_tasks(&lab, 0..tasks);
    lab
}

fn task_of(request: &Request) -> usize {
    request.text().split_once("Task #").unwrap().1.split('#').next().unwrap().parse().unwrap()
}

/// `bad` solves no task, `fair` every fourth, and any other Worker all of them.
pub fn workers(request: &Request) -> Response {
    match request.body["model"].as_str().unwrap() {
        "bad" => say("Goal complete."),
        "fair" if !task_of(request).is_multiple_of(4) => say("Goal complete."),
        _ => competent(request),
    }
}

fn report(lab: &Lab, dir: &str) -> Value {
    lab.run(&format!("report {dir} --format json")).ok().json()
}

pub fn race(lab: &Lab, dir: &str) -> Value {
    report(lab, dir)["settings"]["type3"]["race"].take()
}

pub fn verdict(race: &Value) -> Value {
    json!([race["verdict"], race["winner"], race["rounds"]])
}

#[test]
fn a_race_stops_at_its_winner_and_leaves_nothing_unscored() {
    let server = Server::start(workers);
    let mut lab = lab_with(&server, 12);
    let ran = lab.run(&format!("{RACE} -n 1 -o out")).ok().says("at most 72 runs").says("bad is dropped in round 9");
    ran.says("The winner is none with mock/good").says("▄▅▆▇█");
    let report = report(&lab, "out");
    let board = &report["settings"]["type3"];
    assert_eq!(verdict(&board["race"]), json!(["winner", GOOD, 9]));
    assert_eq!(board["race"]["dropped"], json!([{"method": BAD, "round": 9}]));
    assert_eq!(json!([report["records"], report["unscored"], report["other_groups"]]), json!([18, [], []]));
    assert_eq!(json!([board["rows"][0]["rank"], board["rows"][1]["rank"]]), json!([1, null]));
    // A test for a fixed size would give 2/512.
    let pair = &board["comparisons"][0];
    assert_eq!(json!([pair["difference"], pair["rounds"]]), json!([-100.0, 9]));
    assert!((0.03..0.05).contains(&pair["p_value"].as_f64().unwrap()), "{pair}");
    assert!((-15.0..0.0).contains(&pair["ci95"][1].as_f64().unwrap()), "{pair}");
    let runs = lab.runs("out");
    assert!(runs.len() == 18 && runs.iter().all(|run| run["race"] == "counted"));
    for format in ["table", "md", "html"] {
        let text = lab.run(&format!("report out --format {format}")).ok().out;
        assert!(!text.contains("no score") && !text.contains("not started") && !text.contains("Holm"), "{text}");
    }
    lab.run("report out --format csv").ok().says(",winner,dropped in round 9\n");
    lab.run("export out --format outcomes").exits(1).says("is a race");

    // It stays a race without the flag, and a settled one needs no key.
    let calls = server.count();
    lab.run(&format!("{} -k 5 -o out", RACE.replace("--race", ""))).ok();
    lab.set("MOCK_API_KEY", "");
    lab.run("resume out").ok().says("The winner is");
    assert_eq!(server.count(), calls);
}

#[test]
fn the_results_depend_on_neither_concurrency_nor_finishing_order_nor_a_kill() {
    let server = Server::start(|request| {
        std::thread::sleep(Duration::from_millis(request.number as u64 * 7 % 40));
        workers(request)
    });
    let lab = lab_with(&server, 8);
    let three = format!("{RACE} --worker mock/fair");
    lab.run(&format!("{three} -n 1 -o one")).ok();
    let before = server.count();
    let mut killed = lab.spawn(&format!("{three} -n 5 -o many"));
    wait_until(|| server.count() > before + 25);
    killed.kill().unwrap();
    killed.wait().unwrap();
    assert_eq!(json!([race(&lab, "many")["verdict"], report(&lab, "many")["unscored"]]), json!(["open", []]));
    lab.run("resume many -n 12").ok();
    let [one, many] = ["one", "many"].map(|dir| report(&lab, dir)["settings"]["type3"].take());
    assert_eq!(one["race"]["winner"], GOOD);
    assert_eq!([&one["race"], &one["comparisons"]], [&many["race"], &many["comparisons"]]);
    // Each pair has the rounds up to the first drop among its two.
    let dropped = |place: usize| &one["race"]["dropped"][place]["round"];
    let rounds = Vec::from_iter(one["comparisons"].as_array().unwrap().iter().map(|pair| &pair["rounds"]));
    assert_eq!(rounds, [dropped(0), dropped(1), dropped(0)]);
    assert_ne!(dropped(0), dropped(1));
}

#[test]
fn a_run_that_is_no_longer_needed_starts_no_further_call() {
    // In one panel, the runs of the task that comes last never end by themselves.
    let server = Server::start(workers);
    let lab = lab_with(&server, 10);
    lab.run(&format!("{RACE} -k 1 -n 1 -o first")).ok();
    let last = (0..10).find(|task| !lab.path(&format!("first/runs/type3/t{task}")).exists()).unwrap();
    let endless = Server::start(move |request| match task_of(request) == last {
        true => call("run_command", json!({"command": format!("sleep 0.1; echo {}", request.turn())})),
        false => workers(request),
    });
    let lab = lab_with(&endless, 10);
    lab.run(&format!("{RACE} -k 1 -n 20 -o out")).ok().says("Not counted: 2 runs");
    let runs = lab.runs("out");
    let cancelled: Vec<_> = runs.iter().filter(|run| run["race"] == "not_needed").collect();
    assert!(cancelled.len() == 2 && cancelled.iter().all(|run| run["steps"][0]["ending"] == "interrupted"));
    assert_eq!(report(&lab, "out")["unscored"], json!([]));
    let page = Served::viewer(&lab, "out").get(&format!("/run/{}", cancelled[0]["id"].as_str().unwrap())).body;
    assert!(page.contains("badge not-counted") && !page.contains("badge unscored"), "{page}");
}

#[test]
fn an_open_race_goes_on_with_more_money_and_more_passes() {
    let lab = lab_with(&Server::start(workers), 4);
    lab.write(
        "prices.toml",
        ["good", "bad"].map(|it| format!("[models.\"mock/{it}\"]\ninput = 0\noutput = 25000\n")).concat(),
    );
    let priced = format!("{RACE} --prices prices.toml -n 1 -o out");
    lab.run(&format!("{priced} -k 2 --max-cost 2.5")).ok().says("forecast at most $6.00").says("--max-cost USD");
    assert_eq!(verdict(&race(&lab, "out")), json!(["open", null, 3]));
    assert_eq!(report(&lab, "out")["unscored"], json!([]));
    lab.run("resume out --max-cost 100").ok().says("a -k above 2");
    assert_eq!(verdict(&race(&lab, "out")), json!(["open", null, 8]));
    let ran = lab.run(&format!("{priced} -k 3")).ok().says("these few tasks alone").says("$6.75 spent");
    assert!(!ran.err.contains("new race"));
    assert_eq!(verdict(&race(&lab, "out")), json!(["winner", GOOD, 9]));
}

#[test]
fn equal_methods_have_no_clear_leader_and_each_setting_has_its_own_race() {
    let lab = Lab::with(&Server::start(workers));
    lab.task("two", 2);
    lab.write(
        "plan.toml",
        "race = true\nmargin = 40\n[methods.a]\nworker = 'oracle'\n[methods.b]\nworker = 'oracle'\n",
    );
    let both = "run two --plan plan.toml --setting type2 --setting type3 --sandbox host -k 30 -o out";
    lab.run(both).ok().says("There is no clear leader");
    let report = report(&lab, "out");
    for setting in ["type2", "type3"] {
        assert_eq!(verdict(&report["settings"][setting]["race"]), json!(["no_clear_leader", null, 12]));
    }
    assert_eq!(report["findings"]["type2_type3_controllers"], 0);
}

#[test]
fn a_run_that_stays_unscored_is_skipped_and_reported_and_never_changes_the_verdict_later() {
    let is_mended = Arc::new(AtomicBool::new(false));
    let mended = is_mended.clone();
    let server = Server::start(move |request| match task_of(request) == 1 && request.body["model"] == "bad" {
        true if !mended.load(SeqCst) => Response::error(500, "broken for this task"),
        _ => workers(request),
    });
    let lab = lab_with(&server, 5);
    for concurrency in [1, 6] {
        let flags = format!("--max-retries 0 --max-attempts 1 --max-wait 0 -n {concurrency} -k 4 -o out{concurrency}");
        lab.run(&format!("{RACE} {flags}")).ok().says("the race goes on without type3/t1/").says("Skipped for");
    }
    let announced = race(&lab, "out1");
    let skipped = announced["skipped"].as_array().unwrap();
    assert!(skipped.len() >= 2 && skipped[0]["cause"].as_str().unwrap().contains("broken for this task"));
    assert_eq!(verdict(&announced), json!(["winner", GOOD, 9 + skipped.len()]));
    assert_eq!(report(&lab, "out1")["unscored"].as_array().unwrap().len(), skipped.len());
    let board = report(&lab, "out1")["settings"]["type3"].take();
    assert!(board["conclusion"].as_str().unwrap().contains("mock/bad had no score in"), "{board}");
    assert!(board["rows"][1]["score_bounds"][1].as_f64().unwrap() > 0.0, "{board}");
    assert_eq!(verdict(&race(&lab, "out6")), verdict(&announced));
    is_mended.store(true, SeqCst);
    lab.run("resume out1").ok();
    assert_eq!(race(&lab, "out1"), announced);
}

#[test]
fn an_outage_holds_a_race_up_and_costs_it_no_round() {
    let is_mended = Arc::new(AtomicBool::new(false));
    let mended = is_mended.clone();
    let server = Server::start(move |request| match request.number >= 12 && !mended.load(SeqCst) {
        true => Response::error(503, "down"),
        false => workers(request),
    });
    let lab = lab_with(&server, 12);
    lab.run(&format!("{RACE} --max-retries 0 --max-attempts 1 --max-wait 0 -o out"))
        .exits(1)
        .says("waits for a score of");
    is_mended.store(true, SeqCst);
    lab.run("resume out").ok();
    let race = race(&lab, "out");
    assert_eq!(json!([verdict(&race), race["skipped"]]), json!([["winner", GOOD, 9], []]));
}

#[test]
fn a_race_reuses_a_fixed_panels_runs_and_a_new_method_or_task_makes_a_new_race() {
    let server = Server::start(workers);
    let lab = lab_with(&server, 10);
    lab.run(&format!("{} -k 1 -o out", RACE.replace("--race", ""))).ok();
    let calls = server.count();
    lab.run(&format!("{RACE} -o out")).ok();
    assert_eq!((verdict(&race(&lab, "out")), server.count()), (json!(["winner", GOOD, 9]), calls));

    let earlier = format!("{GOOD} won after 9 rounds");
    lab.run(&format!("{RACE} --worker mock/alike -o out")).ok().says("make a new race").says(&earlier);
    assert!(server.requests()[calls..].iter().all(|request| request.body["model"] == "alike"));
    let joined = report(&lab, "out");
    assert_eq!(verdict(&joined["settings"]["type3"]["race"]), json!(["open", null, 10]));
    assert!(joined["notes"][0].as_str().unwrap().contains(&earlier));
    assert!(!lab.run("resume out").ok().err.contains("new race"));
    add_tasks(&lab, 10..14);
    lab.run(&format!("{RACE} -o out")).ok().says("make a new race").says("open after 10 rounds");
}

#[test]
fn excluding_a_task_makes_a_new_race_and_a_reports_own_choices_change_no_verdict() {
    let lab = lab_with(&Server::start(workers), 5);
    lab.run(&format!("{RACE} -k 2 -n 1 -o out")).ok().says("The winner is");
    let part = report(&lab, "out --exclude t1 --pass-policy all-cases")["settings"]["type3"].take();
    assert_eq!(part["race"], race(&lab, "out"));
    assert!(part["comparisons"][0]["rounds"].as_u64().unwrap() < 9);
    lab.run(&format!("{RACE} --exclude t1 -o out")).ok().says("make a new race").says("won after 9 rounds");
    assert_eq!(verdict(&race(&lab, "out")), json!(["open", null, 8]));
}

#[test]
fn a_race_fails_fast() {
    let lab = Lab::new();
    lab.task("t", 3);
    let race = "run t --worker oracle --worker nop --race --sandbox host -k 1 -o out";
    lab.run(race).ok();
    lab.run(&format!("{race} --fail-fast")).ok();
    assert_eq!(Vec::from_iter(lab.runs("out").iter().map(|run| run["steps"].as_array().unwrap().len())), [3, 1]);
}

#[test]
fn a_race_that_cannot_work_is_refused_before_it_starts() {
    let lab = lab_with(&Server::start(workers), 1);
    lab.run("run tasks --race --worker nop -o out").exits(1).says("two methods or more");
    lab.run("run tasks --margin 5 --worker nop -o out").exits(1).says("add --race");
    for margin in ["0.06", "nan", "100"] {
        lab.run(&format!("{RACE} --margin {margin} -o out")).exits(2).says("in percentage points");
    }
    lab.run(&format!("{RACE} --detach -o out")).exits(1).says("leave out --detach");
    assert!(!lab.path("out").exists());
}
