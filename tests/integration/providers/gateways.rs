//! Headers, proxies, and replies that a gateway has altered.

use super::*;

const SECRET: &str = "gateway-token-77c1e0a9";

#[test]
fn a_secret_header_is_sent_but_never_stored_or_shown_and_needs_trust_in_someone_elses_panel() {
    let server = serving(|request| match request.number {
        0 => call("run_command", json!({"command": "env"})).after(json!({"content": SECRET})),
        1 => Response::error(401, &format!("{SECRET} is not valid")),
        _ => answer().after(json!({"content": "Hm."})),
    });
    let mut lab = Lab::with(&server);
    let flags = "--set header.API-Key=env:GATE --set header.x-team=4071 --max-turns 2";
    lab.run_once(flags).exits(1).says("the header api-key needs GATE");
    lab.set("GATE", SECRET);
    let ran = lab.run_once(flags).exits(1).says("[redacted] is not valid");

    lab.set("XDG_STATE_HOME", &lab.path("someone-else").display().to_string());
    lab.run("resume out").exits(1).says("looparena trust out").says("header.api-key=env:GATE");
    assert_eq!(server.count(), 2);
    lab.run("trust out").ok();
    lab.run("resume out").ok();
    for Request { headers, body, .. } in server.requests() {
        assert_eq!([&headers["api-key"], &headers["x-team"]], [SECRET, "4071"]);
        assert!(!headers.contains_key("authorization") && !body.to_string().contains(SECRET));
    }
    let stored = files_under(lab.dir.path()).into_iter().map(|path| std::fs::read(path).unwrap());
    for bytes in stored.chain([ran.out.into_bytes(), ran.err.into_bytes()]) {
        assert!(!String::from_utf8_lossy(&bytes).contains(SECRET));
    }
}

#[test]
fn a_secret_header_goes_to_one_server_and_a_bad_header_is_refused() {
    let (server, boss) = (serving(competent), serving(competent));
    let mut lab = Lab::with(&server);
    lab.set("GATE", SECRET);
    lab.set("BOSS_BASE_URL", &boss.url());
    for (setting, cause) in [
        ("header.x-gate=env:GATE", "GATE would be sent to several servers"),
        ("header.Authorization=plain", "would be stored in the plan"),
        ("'header.a b=1'", "is not a header's name"),
        ("header.content-length=1", "is set for each request"),
    ] {
        let ran = lab.run_once(&format!("--controller boss/m --set {setting}")).says(cause);
        assert!(ran.code != Some(0) && server.count() == 0);
    }
    lab.run_once("--controller boss/m --set controller.header.x-gate=env:GATE").ok();
    assert_eq!(boss.requests()[0].headers["x-gate"], SECRET);
    assert!(server.requests().iter().all(|request| !request.headers.contains_key("x-gate")));
}

#[test]
fn a_proxy_gets_no_call_for_loopback_and_its_own_failure_is_named_and_not_waited_for() {
    let (server, proxy) = (serving(competent), serving(|_| Response::error(502, "no such host")));
    let mut lab = Lab::with(&server);
    let address = proxy.url().replace("/v1", "");
    for (name, value) in [("HTTP_PROXY", &*address), ("http_proxy", &address), ("NO_PROXY", ""), ("no_proxy", "")] {
        lab.set(name, value);
    }
    lab.run_once("").ok();
    assert_eq!(proxy.count(), 0);

    lab.set("MOCK_BASE_URL", "http://model.invalid/v1");
    let ran = lab.run("run t --worker mock/m -k 1 -o far --sandbox host --max-retries 0 --max-attempts 1");
    ran.exits(1).says(&format!("through the proxy {address}"));
    assert_eq!(proxy.requests()[0].path, "http://model.invalid/v1/chat/completions");
}

#[test]
fn a_good_reply_is_kept_whatever_a_gateway_did_to_it() {
    let fragment = |arguments: &str| {
        delta(
            json!({"tool_calls": [{"index": 0, "id": "a", "function": {"name": "read_file", "arguments": arguments}}]}),
        )
    };
    let (whole, done) = (r#"{"path":"notes.txt"}"#, json!("[DONE]"));
    let read = || call("read_file", json!(whole));
    let mislabelled = format!("data: {}\n\ndata: [DONE]\n\n", fragment(whole));
    let replies = vec![
        Response::Gzip(Box::new(read())),
        Response::Raw { status: 200, headers: vec![("content-type", "application/json".into())], body: mislabelled },
        Response::Events(vec![json!(": keep-alive"), fragment(whole), json!("ping"), done.clone()]),
        Response::Events(vec![fragment(&whole[..5]), fragment(&whole[..9]), fragment(whole), done.clone()]),
        Response::Events(vec![fragment(&whole[..5]), fragment(&whole[5..]), fragment(whole), done]),
        read().using(json!({"prompt_tokens": 3000, "completion_tokens": -20})),
    ];
    let server = Server::opening_with(replies);
    let lab = Lab::with(&server);
    lab.run_once("").ok();
    let last = server.requests().pop().unwrap();
    assert_eq!(last.results().iter().map(|result| result.contains("second line")).collect::<Vec<_>>(), [true; 6]);
    assert!(lab.events("out", "call_failed").is_empty());
}

#[test]
fn a_firewalls_403_leaves_one_run_unscored_and_blames_no_key() {
    let page = Response::Raw { status: 403, headers: vec![], body: "<html>Blocked: unauthorized</html>".into() };
    let lab = Lab::with(&Server::opening_with(vec![page]));
    let ran = lab.run("run t --worker mock/m -k 2 -n 1 -o out --sandbox host --max-attempts 1").exits(1);
    assert!(!ran.says("from a firewall or a proxy").err.contains("key was refused"));
    assert_eq!(successes(&lab), json!([null, true]));
}
