//! `--team`

use super::*;

const TEAM: &str = "--team strong=mock/strong";

fn requests_of(server: &Server, name: &str) -> Vec<Request> {
    server.of(Role::Worker).into_iter().filter(|request| model(request) == name).collect()
}

fn alternating() -> Vec<Value> {
    let to = |goal, name: &str| advance(goal, json!({"worker": name}));
    vec![
        to("echo STRONG-$((1+1)) > shared", "strong"),
        advance("cat shared; echo OWN-$((2+2))", json!({})),
        to("true", "default"),
        to(ANSWER, "strong"),
    ]
}

#[test]
fn members_share_the_workspace_keep_their_own_conversations_and_hear_of_the_others() {
    let (server, lab) = steered(alternating());
    lab.run_once(&format!("{BOSS} {TEAM}")).ok();
    assert_eq!(lab.runs("out")[0]["success"], true);
    let [own, strong] = ["worker", "strong"].map(|name| requests_of(&server, name));
    for requests in [&own, &strong] {
        assert!(requests.windows(2).all(|pair| pair[1].messages().starts_with(pair[0].messages())));
    }
    assert_eq!((strong[0].turn(), &strong[0].messages()[..2]), (0, &own[0].messages()[..2]));
    assert_has(strong[0].last(), &["You are `strong`", "`default`:\n│ Summary 0 of worker."]);
    assert_has(own[1].last(), &["You are `default`", "`strong`:\n│ Summary 1 of strong."]);
    assert_eq!(own[2].last(), "[exit 0]\nSTRONG-2\nOWN-4\n");
    assert!(!own[3].last().contains("Summary"));
    assert_has(strong[2].last(), &["│ Summary 2 of worker.", "│ Summary 4 of worker."]);
    assert!(!strong[2].last().contains("Summary 0") && !strong[3].text().contains("OWN-4"));

    assert_has(
        &server.of(Role::Reporter).pop().unwrap().text(),
        &["OWN-4", "Summary 3 of strong.", "ends with turn E9"],
    );
    let turns = "- E1: `default`\n- E2–E3: `strong`\n- E4–E7: `default`\n- E8–E9: `strong`";
    assert_has(&packets(&server)[4], &["`default` is mock/worker: $1.00", "`strong` is mock/strong: $10.00", turns]);
}

#[test]
fn an_empty_team_in_a_method_replaces_the_one_at_the_top() {
    let (server, lab) = steered(vec![advance(ANSWER, json!({}))]);
    let methods = "[methods.pair]\ncontroller = 'mock/boss'\n[methods.solo]\ncontroller = 'mock/boss'\nteam = {}\n";
    lab.write("p.toml", format!("worker = 'mock/worker'\nteam = {{strong = 'mock/strong'}}\n{methods}"));
    lab.run("run t --plan p.toml --prices prices.toml --sandbox host -k 1 -o out").ok();
    let firsts = server.of(Role::Controller).into_iter().filter(|request| request.turn() == 0);
    let mut has_team: Vec<_> = firsts.map(|request| request.text().contains("`strong`")).collect();
    has_team.sort();
    assert_eq!(has_team, [false, true]);
}

#[test]
fn each_members_calls_are_billed_at_its_own_price() {
    let (server, lab) = steered(alternating());
    lab.run_once(&format!("{BOSS} {TEAM} --max-cost 1.3")).says("--max-cost");
    assert_eq!((lab.ending(), server.count()), ("cost_cap".into(), 4));
    lab.run("resume out --max-cost 100").ok();
    let report = lab.run("report out --format json").ok().json();
    let seen = &report["settings"]["type3"]["rows"][0]["diagnosis"];
    let member = |place: usize| json!(["name", "turns", "cost_usd"].map(|field| &seen["members"][place][field]));
    assert_eq!(json!([member(0), member(1)]), json!([["default", 5.0, 0.5], ["strong", 4.0, 4.0]]));
    assert_eq!(seen["roles"]["worker"]["cost_usd"], 4.5);
    assert_has(&report["provenance"].to_string(), &["mock/strong"]);
}

#[test]
fn a_small_window_is_one_members_alone() {
    let flood = |name: &str| advance("seq 5000", json!({"worker": name}));
    let contracts = [flood("default"), flood("strong"), flood("strong"), flood("default"), flood("strong")];
    let server = Server::start(move |request| match model(request) {
        "strong" if request.bytes > 45_000 => {
            Response::error(400, "This model's maximum context length is 15000 tokens.")
        }
        _ => script(&contracts, request).using(json!({"prompt_tokens": request.bytes / 4, "completion_tokens": 1})),
    });
    let lab = priced(&server);
    lab.run_once(&format!("{BOSS} {TEAM}")).ok();
    assert_eq!((lab.ending(), lab.events("out", "overflowed").len()), ("stopped".into(), 1));
    let is_cut = |request: &Request| {
        ["removed to save space", "stands in full at the start"].iter().any(|it| request.text().contains(it))
    };
    assert!(is_cut(&requests_of(&server, "strong").pop().unwrap()));
    assert!(!server.requests().iter().filter(|request| model(request) == "worker").any(is_cut));
}

#[test]
fn the_workers_address_key_and_headers_reach_no_member_of_another_provider() {
    let to = |name: &str| advance("true", json!({"worker": name}));
    let (server, mut lab) = steered(vec![to("near"), to("far")]);
    let other = Server::start(|request| script(&[], request));
    for (name, value) in
        [("OTHER_BASE_URL", &*other.url()), ("OTHER_API_KEY", "other-key-1234567"), ("OWN_KEY", "own-key-1234567")]
    {
        lab.set(name, value);
    }
    let own = format!("--base-url {} --api-key-env OWN_KEY --set worker.header.x-team=env:OWN_KEY", server.url());
    lab.run_once(&format!("{BOSS} --team near=mock/strong --team far=other/model {own} --set worker.temperature=0.25"))
        .ok();
    let [near, far] = [requests_of(&server, "strong"), other.requests()].map(|mut requests| requests.remove(0));
    assert_eq!(
        [&near.headers["authorization"], &near.headers["x-team"]],
        ["Bearer own-key-1234567", "own-key-1234567"]
    );
    assert_eq!((&*far.headers["authorization"], far.headers.get("x-team")), ("Bearer other-key-1234567", None));
    assert_eq!([&near.body["temperature"], &far.body["temperature"]], [0.25; 2]);
}

fn agent(lab: &Lab) -> String {
    lab.write("agent/agent.py", include_str!("../support/acp_agent.py"));
    format!("acp:python3 {}", lab.path("agent/agent.py").display())
}

#[test]
fn an_agent_can_be_a_member_and_keeps_its_session_while_others_work() {
    let to = |goal| advance(goal, json!({"worker": "agent"}));
    let (server, lab) = steered(vec![to("echo by-agent > shared"), advance("cat shared", json!({})), to(ANSWER)]);
    lab.run_once(&format!("{BOSS} --team 'agent={}'", agent(&lab))).ok().says("A team has an external agent");
    let run = &lab.runs("out")[0];
    assert_eq!(json!([run["success"], run["cost_usd"], run["members"][1]["turns"]]), json!([true, null, 6]));
    assert!((run["members"][0]["cost_usd"].as_f64().unwrap() - 0.3).abs() < 1e-9);
    let own = server.of(Role::Worker).pop().unwrap();
    assert_has(&own.text(), &["heard the rules 1 times", "by-agent"]);
    let replies = lab.events("out", "replied");
    let said = replies.iter().filter_map(|event| event["reply"]["text"].as_str()?.strip_prefix("Process "));
    let said = Vec::from_iter(said.map(|text| text.split_once(' ').unwrap()));
    assert_eq!(said, [(said[0].0, "heard the rules 1 times."), (said[0].0, "heard the rules 0 times.")]);
    assert_has(lab.events("out", "assigned")[1]["system"].as_str().unwrap(), &["with your own tools"]);

    let fork = "fork out --run type3/t/mock+boss/0 --controller mock/boss -o fork --cycle";
    lab.run(&format!("{fork} 2")).exits(1).says("keeps its own conversation");
    lab.run(&format!("{fork} 1")).ok();
}

#[test]
fn an_agent_in_a_strangers_team_needs_trust() {
    let (_server, mut lab) = steered(Vec::new());
    lab.run_once(&format!("{BOSS} --team 'agent={}'", agent(&lab))).ok();
    lab.set("XDG_STATE_HOME", &lab.path("another-user").display().to_string());
    lab.run("resume out").exits(1).says("acp:python3").says("looparena trust");
}
