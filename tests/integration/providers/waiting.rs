//! `--max-wait`: what passes by itself is waited for, and nothing else.

use std::sync::Mutex;

use super::*;

const PANEL: &str = "run t --worker mock/worker -o out --sandbox host --retry-delay 0.001";
const IMPATIENT: &str = "--max-retries 0 --max-attempts 1";

fn down() -> Response {
    Response::error(503, "we are down")
}

fn quota(seconds: &str) -> Response {
    Response::json(429, json!({"error": {"code": "insufficient_quota"}})).header("retry-after", seconds)
}

#[test]
fn outages_and_a_quota_window_are_waited_out_said_and_not_charged() {
    let listing = || call("list_files", json!({}));
    let server = Server::opening_with(vec![down(), down(), answer(), down(), listing(), quota("1")]);
    let lab = Lab::with(&server);
    let ran = lab.run_once(&format!("{IMPATIENT} --max-worker-seconds 3")).ok();
    let ran = ran.says("(--max-wait): mock/worker: HTTP 503: we are down").says("mock/worker answers again, after");
    let ran = ran.says("waiting 1s, until").says("for the quota to reset");
    assert_eq!(ran.err.matches("waiting for an outage to end").count(), 2, "once for each outage: {}", ran.err);
    assert_eq!((lab.ending().as_str(), outcome(&lab)), ("finished", json!([true, 3])));
}

#[test]
fn a_wait_ends_at_max_wait_with_the_run_unscored() {
    for (refusal, cause) in [(down(), "we are down"), (quota("2"), "the quota is used up")] {
        let lab = Lab::with(&Server::opening_with(vec![refusal, down(), down()]));
        lab.run_once(&format!("{IMPATIENT} --max-wait 1")).exits(1).says(cause);
        assert_eq!(successes(&lab), json!([null]));
    }
}

#[test]
fn a_refused_key_a_wrong_name_and_an_address_that_never_answered_are_not_waited_for() {
    let page = Response::Raw { status: 200, headers: vec![], body: "<html>Sign in</html>".into() };
    for (refusal, cause) in [
        (Response::error(401, "no").header("retry-after", "1"), "the key was refused"),
        (Response::error(404, "no such model"), "check the model's name"),
        (page, "holds no reply"),
    ] {
        let server = Server::opening_with(vec![refusal]);
        Lab::with(&server).run_once(IMPATIENT).exits(1).says(cause);
        assert_eq!(server.count(), 1);
    }

    // Nor on a resume, though the run had answers from another address.
    let mut lab = Lab::with(&Server::opening_with(vec![answer(), Response::error(401, "no")]));
    lab.run_once(IMPATIENT).exits(1);
    let mute = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    lab.set("MOCK_BASE_URL", &format!("http://{}/v1", mute.local_addr().unwrap()));
    std::thread::spawn(move || mute.incoming().for_each(drop));
    assert!(!lab.run("resume out").exits(1).says("provider_error").err.contains("waiting"));
}

#[test]
fn one_model_is_waited_for_while_another_at_its_address_answers() {
    let (server, is_down) = switchable(|request, is_down| match request.role() {
        Role::Controller if is_down => down(),
        // This keeps the other run's Worker at work.
        Role::Worker if is_down && !request.segment().0.contains("\"orient\"") => {
            std::thread::sleep(std::time::Duration::from_millis(100));
            call("list_files", json!({}))
        }
        _ => competent(request),
    });
    let lab = Lab::with(&server);
    let child = lab.spawn(&format!("{PANEL} -k 1 --controller none {CONTROLLED} {IMPATIENT}"));
    wait_until(|| server.of(Role::Controller).len() >= 3);
    is_down.store(false, SeqCst);
    Ran::of(child).ok();
    assert_eq!(lab.runs("out")[1]["success"], true);
}

#[test]
fn a_panel_with_30_percent_of_failing_calls_and_an_outage_ends_with_every_run_scored() {
    let dice = Mutex::new(fastrand::Rng::with_seed(7));
    let server = serving(move |request| match (request.number, dice.lock().unwrap().u8(..10)) {
        (20..52, _) => down(),
        (_, 0) => Response::error(500, "oops"),
        (_, 1) => Response::error(429, "slow down"),
        (_, 2) => Response::Events(vec![delta(json!({"content": "I"}))]),
        _ => competent(request),
    });
    let lab = Lab::with(&server);
    lab.run(&format!("{PANEL} -k 4 --controller none {CONTROLLED}")).ok().says("waiting for an outage to end");
    assert_eq!(successes(&lab), json!(vec![true; 8]));
}

#[test]
fn ctrl_c_ends_a_wait_and_the_run_resumes() {
    let server = Server::opening_with(vec![answer(), quota("14400")]);
    let lab = Lab::with(&server);
    let child = lab.spawn(&format!("{PANEL} -k 1"));
    wait_until(|| lab.journals("out").iter().any(|path| std::fs::read_to_string(path).unwrap().contains("HTTP 429")));
    signal(&child, rustix::process::Signal::INT);
    Ran::of(child).exits(130).says("waiting 4h, until").says("looparena resume out");
    lab.run("resume out").ok();
    assert_eq!((outcome(&lab), server.count()), (json!([true, 2]), 3));
}
