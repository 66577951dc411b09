//! The viewer's server, with no browser.

use super::*;

const RUN: &str = "type3/t/mock+good/0";

fn packet_on(page: &str) -> String {
    let text = page.split_once("<pre class=\"packet\">").unwrap().1.split_once("</pre>").unwrap().0;
    text.replace("&lt;", "<").replace("&gt;", ">").replace("&quot;", "\"").replace("&amp;", "&")
}

#[test]
fn each_packet_is_shown_as_it_was_sent_even_when_compacted() {
    let server = Server::start(|request| match (request.role(), request.turn()) {
        (Role::Controller, _) => say(if request.last().contains("used 8 of") { STOP } else { ADVANCE }),
        (Role::Worker, turn) if turn % 2 == 0 => call("run_command", json!({"command": "seq 5000"})),
        (Role::Worker, _) => say("Counted."),
        (Role::Reporter, _) => report("See [E1]."),
    });
    let lab = Lab::with(&server);
    panel(&lab, "out", "--controller mock/good --set controller.context_window=12000").ok();
    assert!(lab.events("out", "compacted").iter().any(|event| event["role"] == "controller"));
    let (viewer, sent) = (Served::viewer(&lab, "out"), server.of(Role::Controller));
    assert_eq!(sent.len(), 4);
    for (cycle, request) in (1..).zip(sent) {
        assert_eq!(packet_on(&viewer.get(&format!("/part/packet/1/{cycle}/{RUN}")).body), request.last());
    }
    let page = viewer.get(&format!("/run/{RUN}")).body;
    assert!(page.contains("The Controller's context was compacted") && !page.contains("4999"));
    assert!(viewer.get(&format!("/part/turn/1/3/{RUN}")).body.contains("4999"));
}

#[test]
fn only_the_panel_is_served_and_only_to_loopback_names() {
    let lab = Lab::with(&Server::start(models));
    panel(&lab, "out", "--controller mock/good").ok();
    let viewer = Served::viewer(&lab, "out");
    for (host, status) in
        [("localhost:9000", 200), ("127.0.0.1", 200), ("other.test", 403), ("localhost.other.test", 403), ("", 403)]
    {
        assert_eq!(viewer.ask(&format!("GET {}/", viewer.root), &format!("host: {host}"), "").status, status, "{host}");
    }
    assert!(viewer.get("/").head.contains("content-security-policy: default-src 'none'"));
    let parts = ["packet/1/3", "packet/0/0", "diff/2/1", "turn/1/99"].map(|part| format!("/part/{part}/{RUN}"));
    let files = [
        "/plan.json",
        "/../prices.toml",
        "/run/../../prices.toml",
        "/run/..%2F..%2Fprices.toml",
        "/run/type3/t/none/0",
    ];
    for path in files.into_iter().chain(parts.iter().map(String::as_str)) {
        assert_eq!(viewer.get(path).status, 404, "{path}");
    }
    let journal = lab.path(&format!("out/runs/{RUN}/journal.jsonl"));
    std::fs::rename(&journal, lab.path("elsewhere.jsonl")).unwrap();
    std::os::unix::fs::symlink(lab.path("elsewhere.jsonl"), journal).unwrap();
    let refused = viewer.get(&format!("/run/{RUN}"));
    assert!(refused.body.contains("leads out of the panel") && !refused.body.contains("answer-1"));
    lab.run("view t").exits(1).says("not a panel's folder");
    lab.run(&format!("view out --port {}", viewer.port)).exits(1).says("cannot listen on");
}

#[test]
fn nothing_is_served_without_the_token() {
    let lab = Lab::with(&Server::start(models));
    panel(&lab, "out", "--controller mock/good").ok();
    let (viewer, other) = (Served::viewer(&lab, "out"), Served::viewer(&lab, "out"));
    assert!(viewer.root.len() > 32 && viewer.root != other.root);
    for root in ["", &other.root, &viewer.root[..32], &format!("{}0", viewer.root)] {
        for page in ["/", "/viewer.js", &format!("/run/{RUN}"), &format!("/part/turn/1/1/{RUN}"), "/absent"] {
            let answer = viewer.ask(&format!("GET {root}{page}"), "host: localhost", "");
            assert!(answer.status == 403 && !answer.body.contains(&viewer.root[1..]), "{root}{page}");
        }
    }
    let link = regex::Regex::new(r#"(?:href|src|action)="(/[^#"]*)"#).unwrap();
    for page in [viewer.get(""), viewer.get(&format!("/run/{RUN}"))] {
        assert!(page.head.contains("referrer-policy: no-referrer") && link.captures_iter(&page.body).count() > 2);
        for found in link.captures_iter(&page.body) {
            assert_eq!(viewer.ask(&format!("GET {}", &found[1]), "host: localhost", "").status, 200, "{}", &found[1]);
        }
    }
}

#[test]
fn a_page_is_made_again_only_when_the_folder_changes() {
    let lab = Lab::with(&Server::start(models));
    panel(&lab, "out", "--controller mock/good").ok();
    let viewer = Served::viewer(&lab, "out");
    let page = viewer.get("/").body;
    let version = page.split_once("data-version=\"").unwrap().1.split_once('"').unwrap().0;
    let poll =
        || viewer.ask(&format!("GET {}/", viewer.root), &format!("host: localhost\r\nx-seen-version: {version}"), "");
    assert_eq!(poll().status, 204);
    lab.run("grade out --control-points").ok();
    assert!(!page.contains("Ever passed") && poll().body.contains("Ever passed"));
    lab.edit(&format!("out/runs/{RUN}/journal.jsonl"), "{\"n\":4,", "{\"n\":4");
    assert!(
        poll().body.contains("journal.jsonl, line 4") && viewer.get(&format!("/run/{RUN}")).body.contains("line 4")
    );
}

#[test]
fn a_fork_is_kept_apart_from_its_parent_and_billed_for_its_own_calls() {
    let lab = Lab::with(&Server::start(models));
    panel(&lab, "out", "--controller mock/good").ok();
    lab.run(&format!("fork out --run {RUN} --cycle 2 --controller mock/good -o forked")).ok();
    let found = summary(&lab, "out forked");
    let notes = found["other_groups"][0]["notes"].to_string();
    assert!(notes.contains("cycle 2") && notes.contains("Kept apart from out"), "{notes}");
    let run = &lab.runs("forked")[0];
    let page = Served::viewer(&lab, "forked").get(&format!("/run/{}", run["id"].as_str().unwrap())).body;
    assert!(page.contains("forked here from") && page.matches(">inherited<").count() == 2);
    let trajectory = lab.run("export forked --format atif").ok().json();
    assert_eq!(
        fields(&trajectory, "final_metrics/total_cost_usd steps/3/is_copied_context"),
        json!([run["billed_usd"], true])
    );
    lab.run("grade forked --control-points").ok().says("0 verdicts changed");
}

#[test]
fn a_drive_that_was_told_more_reads_as_it_happened() {
    let server = Server::start(models);
    let lab = Lab::with(&server);
    lab.write("repo/notes.txt", "one\n");
    let commit = "git init -q && git add -A && git -c user.name=u -c user.email=u@example.org commit -qm first";
    assert!(
        std::process::Command::new("sh").args(["-c", commit]).current_dir(lab.path("repo")).status().unwrap().success()
    );
    lab.run("drive 'Write answer-1 down.' -C repo --worker mock/worker --controller mock/good --sandbox host -o out")
        .ok();
    lab.run("resume out --say 'And look again.'").ok();
    let (viewer, id) = (Served::viewer(&lab, "out"), lab.runs("out")[0]["id"].as_str().unwrap().to_owned());
    let page = viewer.get(&format!("/run/{id}")).body;
    assert!(page.contains("Cycle 3") && page.contains("And look again.") && page.contains("Your checks"));
    assert_eq!(packet_on(&viewer.get(&format!("/part/packet/1/1/{id}")).body), server.of(Role::Controller)[0].last());
    assert_eq!(row(&summary(&lab, "out"), "type3", "mock/good")["diagnosis"]["mean_cycles"], 3.0);
    lab.run("export out --format patch").ok().says("+answer-1");
    lab.run("export out --format atif").ok().says("And look again.");
}
