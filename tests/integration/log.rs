//! `-v`, `RUST_LOG` and the log in a panel's folder.

use crate::support::*;

/// Its first two answers are failures that echo the key.
fn stumbling() -> Server {
    Server::start(|request| match request.number {
        0 | 1 => Response::error(500, &format!("upstream rejected {KEY}\n2000-01-01T00:00:00Z DEBUG forged")),
        _ => competent(request),
    })
}

#[test]
fn the_log_tells_what_happened_to_each_run_and_holds_no_key() {
    let server = stumbling();
    let lab = Lab::with(&server);
    let ran = lab.run_once("--controller mock/boss --max-retries 0 --max-wait 0").ok();
    assert!(!ran.err.contains("DEBUG"), "{}", ran.err);
    lab.run("resume out").ok();
    let log = lab.read("out/looparena.log");
    let of_run: String = log.lines().filter(|line| line.contains("run{id=type3/t/mock+boss/0}")).collect();
    for fact in ["the attempt ends as provider_error", "upstream rejected", "attempt 3 starts", "the decision is stop"]
    {
        assert!(of_run.contains(fact), "no {fact:?} in\n{log}");
    }
    assert!(log.contains("starts: run t --worker mock/worker") && log.contains("starts: resume out"), "{log}");
    assert!(!log.contains(KEY) && !log.contains("\n2000-01-01"), "{log}");
}

#[test]
fn verbose_and_rust_log_show_it_on_the_terminal() {
    for (flag, filter, is_shown) in [("-v", "", true), ("", "trace", true), ("", "looparena::sandbox=debug", false)] {
        let server = stumbling();
        let mut lab = Lab::with(&server);
        lab.set("RUST_LOG", filter);
        let ran = lab.run_once(flag).ok();
        assert_eq!(ran.err.contains("the run is closed"), is_shown, "{}", ran.err);
        assert!(!ran.err.contains(KEY) && !ran.out.contains("DEBUG"));
    }
}

#[test]
fn a_link_in_the_logs_place_is_not_followed() {
    let server = Server::start(competent);
    let lab = Lab::with(&server);
    lab.write("precious", "mine");
    lab.write("out/.keep", "");
    std::os::unix::fs::symlink(lab.path("precious"), lab.path("out/looparena.log")).unwrap();
    lab.run_once("").ok().says("keeps no log");
    assert_eq!(lab.read("precious"), "mine");
}
