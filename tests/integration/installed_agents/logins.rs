//! With a subscription. Every login here is made up.

use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use super::with_a_key::drive_through_a_kill;
use super::{ANSWER, lab_of, run};
use crate::support::agents::*;
use crate::support::*;

const RENEWED: &str = "renewed-token-0123456789-abcdefgh";

/// Also renews Codex's login, once: a second try would log a real user out.
fn serving_logins(script: impl Fn(&Call<'_>) -> Move + Send + Sync + 'static) -> Server {
    let is_spent = AtomicBool::new(false);
    serving(move |call| match call.0.path.as_str() {
        "/oauth/token" if is_spent.swap(true, Ordering::Relaxed) => {
            Move::Respond(Response::json(401, json!({"error": {"code": "refresh_token_reused"}})))
        }
        "/oauth/token" => {
            Move::Respond(Response::json(200, json!({"access_token": RENEWED, "refresh_token": "second"})))
        }
        _ => script(call),
    })
}

fn model_calls(server: &Server) -> Vec<Request> {
    server.requests().into_iter().filter(|request| request.path.starts_with("/v1/")).collect()
}

#[test]
#[ignore = "needs bubblewrap, and claude and codex on PATH"]
fn the_program_uses_the_login_itself_and_sees_no_more_of_the_users_folder() {
    for agent in BOTH {
        let look = "cat /logs/agent/*-login/.credentials.json /logs/agent/*-login/auth.json; \
            cat $REAL/.c*/*.md; echo x > $REAL/.claude/settings.json; echo answer-1 > answer.txt";
        let server = serving_logins(move |call| obedient(call, &[look]));
        let mut lab = lab_of(&server);
        let (file, flags) = lab.log_in(agent, &server);
        lab.write(agent.either("home/.claude/CLAUDE.md", "home/.codex/AGENTS.md"), "PERSONAL");
        lab.set("REAL", &lab.path("home").display().to_string());
        // Codex makes this when it renews a login.
        lab.write("home/.codex/auth.json.lock", "");
        let home = files_under(&lab.path("home"));
        run(&lab, &format!("{} --sandbox bwrap --worker-env REAL {flags}", agent.roles()))
            .ok()
            .says("with your own login");

        let exported = &lab.runs("out")[0];
        assert_eq!(json!([exported["success"], exported["cost_estimated"]]), json!([true, true]), "{agent}");
        let (calls, token) = (model_calls(&server), agent.either(LOGIN_TOKEN, RENEWED));
        lab.assert_billed(agent.cost_of(calls.len()));
        assert!(
            calls
                .iter()
                .all(|it| it.headers["authorization"].ends_with(token) && !Call(it).text().contains("PERSONAL"))
        );
        assert!(lab.read(file).contains(token), "a renewed login is written back to the user's own file");
        let packet = Call(calls.last().unwrap()).text();
        assert!(packet.contains("[redacted]") && !packet.contains(token) && !lab.holds("out", token), "{packet}");
        assert_eq!(files_under(&lab.path("home")), home);
    }
}

/// Only outside does it hold the lock that keeps two of its processes from spending one refresh token.
#[test]
#[ignore = "needs bubblewrap, openssl, and claude on PATH"]
fn claude_code_renews_a_login_that_expires_in_its_work_outside_the_sandbox() {
    let path = Arc::new(std::sync::OnceLock::<std::path::PathBuf>::new());
    let expiring = path.clone();
    let server = serving(move |call| match call.0.number {
        0 => {
            let file = expiring.get().unwrap();
            std::fs::write(file, std::fs::read_to_string(file).unwrap().replace("9000000000000", "1000")).unwrap();
            Move::Run(ANSWER.into())
        }
        _ if call.0.headers["authorization"].ends_with(LOGIN_TOKEN) => Move::Respond(Response::error(401, "expired")),
        _ => words("Done."),
    });
    let mut lab = lab_of(&server);
    let file = lab.log_in(Agent::Claude, &server).0;
    path.set(lab.path(file)).unwrap();
    let mut python = std::process::Command::new("python3");
    python.args(["-c", include_str!("../support/login_server.py")]).current_dir(lab.dir.path());
    let renewer = Served::by(python.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap(), "port ");
    lab.set("HTTPS_PROXY", &renewer.url(""));
    lab.set("NODE_EXTRA_CA_CERTS", &lab.path("tls.pem").display().to_string());
    let network = "--network host --worker-env HTTPS_PROXY --worker-env NO_PROXY";
    run(&lab, &format!("--worker claude-code --sandbox bwrap --max-retries 0 {network}")).ok();
    assert!(lab.read(file).contains("sk-ant-ort01-renewed") && !lab.holds("out", "sk-ant-ort01-renewed"));
    let last = server.requests().pop().unwrap();
    assert_eq!(last.headers["authorization"], "Bearer sk-ant-oat01-renewed");
    assert_eq!(Call(&last).text().matches("You are the Worker").count(), 1);
    // Outside, it replaces the file. Through the mount, it would have written in place.
    assert!(lab.holds("out", "since its login was renewed") && lab.runs("out")[0]["success"] == true);
}

/// Its own running total loses what the kill cuts off.
#[test]
#[ignore = "needs bubblewrap, and claude on PATH"]
fn claude_codes_estimate_survives_a_kill() {
    drive_through_a_kill(Agent::Claude, "", |lab, server| lab.log_in(Agent::Claude, server).1)
        .says("by the agent's own estimate");
}

#[test]
#[ignore = "needs Docker, the image that .ci/steps/docker.sh builds, and claude on PATH"]
fn a_login_that_is_replaced_is_shown_to_a_container_again() {
    let _engine = service::DOCKER.shared();
    let file = Arc::new(std::sync::OnceLock::<std::path::PathBuf>::new());
    let (renewed, is_done) = (file.clone(), AtomicBool::new(false));
    let server = serving(move |call| {
        // As the user's own Claude Code does when it renews the login.
        if call.role() == Role::Controller && !is_done.swap(true, Ordering::Relaxed) {
            let file = renewed.get().unwrap();
            let login = std::fs::read_to_string(file).unwrap().replace(LOGIN_TOKEN, "sk-ant-oat01-second");
            std::fs::write(file.with_extension("new"), login).unwrap();
            std::fs::rename(file.with_extension("new"), file).unwrap();
        }
        obedient(call, &[ANSWER])
    });
    let mut lab = lab_of(&server);
    let name = lab.log_in(Agent::Claude, &server).0;
    file.set(lab.path(name)).unwrap();
    run(&lab, &format!("{} --sandbox docker --image looparena-test-base", Agent::Claude.roles())).ok();
    let last = server.requests().into_iter().rfind(|request| Call(request).has_tools()).unwrap();
    assert_eq!(last.headers["authorization"], "Bearer sk-ant-oat01-second");
    assert_eq!(Call(&last).text().matches("You are the Worker").count(), 1);
    assert_eq!(lab.runs("out")[0]["success"], true);
}

#[test]
#[ignore = "needs bubblewrap, and codex on PATH"]
fn codex_never_spends_a_refresh_token_in_a_sandbox() {
    let server = serving_logins(|_| Move::Respond(Response::error(401, "expired")));
    let mut lab = lab_of(&server);
    let (file, flags) = lab.log_in(Agent::Codex, &server);
    lab.edit(file, "2020-01-01T00:00:00Z", &jiff::Timestamp::now().to_string());
    lab.edit("bin/codex", "requires_openai_auth", "stream_max_retries=0,request_max_retries=0,requires_openai_auth");
    run(&lab, &format!("--worker codex --sandbox bwrap --max-attempts 1 {flags}")).exits(1).says("login has expired");
    assert_eq!(server.count(), model_calls(&server).len());
}

#[test]
#[ignore = "needs codex on PATH"]
fn codex_runs_one_job_at_a_time_even_across_processes() {
    let (running, overlaps) = (AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)));
    let seen = overlaps.clone();
    let server = serving_logins(move |call| match call.prompt() {
        Some(_) => {
            seen.fetch_add(running.fetch_add(1, Ordering::SeqCst), Ordering::SeqCst);
            Move::Run("sleep 0.5".into())
        }
        None => {
            running.fetch_sub(1, Ordering::SeqCst);
            words("Done.")
        }
    });
    let mut lab = lab_of(&server);
    lab.log_in(Agent::Codex, &server);
    let panels = ["a", "b"].map(|out| lab.spawn(&format!("run t --worker codex -k 2 -n 2 --sandbox host -o {out}")));
    panels.into_iter().for_each(|panel| drop(Ran::of(panel).ok()));
    assert_eq!((overlaps.load(Ordering::SeqCst), model_calls(&server).len(), server.count()), (0, 8, 9));
}

#[test]
#[ignore = "needs claude and codex on PATH"]
fn a_usage_limit_is_waited_out() {
    let in_seconds = |seconds: i64| jiff::Timestamp::now().as_second() + seconds;
    let server = serving(move |call| match call.0.number {
        0 => Move::Run(ANSWER.into()),
        1 => Move::Respond(
            Response::error(429, "limit")
                .header("anthropic-ratelimit-unified-status", "rejected")
                .header("anthropic-ratelimit-unified-representative-claim", "five_hour")
                .header("anthropic-ratelimit-unified-reset", &in_seconds(3).to_string()),
        ),
        _ => words("Done."),
    });
    let mut lab = lab_of(&server);
    lab.log_in(Agent::Claude, &server);
    run(&lab, "--worker claude-code --sandbox host").ok().says("for the quota to reset");
    let requests = server.requests();
    assert!((requests[2].at - requests[1].at).as_secs() >= 2 && lab.runs("out")[0]["success"] == true);

    // Codex gives the time only in words and to the minute, so this looks at the wait that is announced.
    for seconds in [120, 200_000] {
        let reset = in_seconds(seconds);
        let limit = json!({"error": {"type": "usage_limit_reached", "plan_type": "plus", "resets_at": reset}});
        let server = serving_logins(move |_| Move::Respond(Response::json(429, limit.clone())));
        let mut lab = lab_of(&server);
        lab.log_in(Agent::Codex, &server);
        lab.set("TZ", "AAA-9");
        let mut panel = lab.spawn("run t --worker codex -k 1 -o out --sandbox host --worker-env TZ --max-wait 100h");
        let errors = std::io::BufReader::new(panel.stderr.take().unwrap());
        let notice = std::io::BufRead::lines(errors).map(Result::unwrap).find(|line| line.contains("quota to reset"));
        panel.kill().unwrap();
        panel.wait().unwrap();
        let notice = notice.unwrap();
        let until = httpdate::parse_http_date(&notice.split_once("until ").unwrap().1[..29]).unwrap();
        let late = jiff::Timestamp::try_from(until).unwrap().as_second() - reset;
        assert!((0..=120).contains(&late), "{late} s late: {notice}");
    }
}

/// Codex gives its usage only at the end of a turn, which this one never reaches.
#[test]
#[ignore = "needs claude and codex on PATH"]
fn an_assignment_that_is_cut_off_is_billed_and_held_to_the_cap() {
    for agent in BOTH {
        let server = serving_logins(|_| Move::Run("sleep 0.2".into()));
        let mut lab = lab_of(&server);
        lab.log_in(agent, &server);
        let cap = agent.cost_of(2) - 0.001;
        run(&lab, &format!("--worker {agent} --sandbox host --max-turns 50 --max-cost {cap}"))
            .exits(1)
            .says("reaches --max-cost");
        let billed = lab.runs("out")[0]["billed_usd"].as_f64().unwrap();
        assert!(billed > cap && billed < agent.cost_of(model_calls(&server).len()) + 1e-7, "{agent}: {billed}");
        // Wherever a kill cuts the journal, Codex's running total is the sum of the bills before the cut.
        let mut input = 0;
        for bill in lab.events("out", "billed").iter().filter(|_| matches!(agent, Agent::Codex)) {
            input += bill["usage"]["input"].as_u64().unwrap();
            assert_eq!(bill["kept"][1]["counted"]["input"], input);
        }
    }
}
