//! What happens inside a container: its files, processes, limits and network.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::support::docker::*;
use crate::support::*;

const OPEN_MACHINE: &str = "--allow-host host.docker.internal";
const HELPER_SWITCH: &str = "LOOPARENA_DOCKER_HELPER";

#[track_caller]
fn assert_passed(dock: &Dock, server: &Server) {
    let graded = dock.journals("out").into_iter().map(|path| std::fs::read_to_string(path).unwrap());
    let graded: Vec<_> = graded.flat_map(|text| text.lines().last().map(str::to_owned)).collect();
    assert_eq!(
        dock.successes("out"),
        json!([true]),
        "{:#?} {:?} {graded:?}",
        results(server),
        dock.events("out", "graded")
    );
}

const MAKE_FILES: &str = r#"for place in /app /opt; do cd $place
echo a >a; ln a b; ln old new; mkfifo pipe; mkdir d; touch d/f; touch -d 2001-02-03 d
echo head >sparse; truncate -s 40G sparse; echo tail >>sparse
python3 -c 'import os; os.setxattr("a", "user.k", b"v\n"); os.setxattr("d", "user.k", b"w")'
done; echo 127.0.0.1 shop.test >>/etc/hosts"#;

const CHECK_FILES: [&str; 4] = [
    "test a -ef b && test old -ef new && test -p pipe && [[ $(date -r d +%F) == 2001-02-03 ]]",
    "[[ $(head -c 4 sparse)$(tail -c 5 sparse) == headtail ]] && (($(stat -c %s sparse) > 40 << 30))",
    "(($(du -k sparse | cut -f 1) < 100))",
    r#"python3 -c 'import os; assert os.getxattr("a", "user.k") + os.getxattr("d", "user.k") == b"v\nw"'"#,
];

#[test]
#[ignore = "needs Docker"]
fn links_holes_attributes_and_hosts_reach_the_tests_across_a_pause_and_a_step() {
    let asked = AtomicUsize::new(0);
    let server = Server::start(move |_| match asked.fetch_add(1, Ordering::SeqCst) {
        0 => call("run_command", json!({"command": MAKE_FILES})),
        1 => Response::error(401, "no"),
        3 => call(
            "run_command",
            json!({"command": "umask; getent hosts shop.test; tail -c 5 /opt/sparse; ls -d /.loop*"}),
        ),
        _ => say("Goal complete."),
    });
    let dock = Dock::of(Lab::with(&server));
    dock.task("t", 2);
    dock.dockerfile("t", "WORKDIR /app\nRUN echo old | tee /app/old /opt/old");
    let lines = [&CHECK_FILES[..], &["cd /opt"], &CHECK_FILES, &["getent hosts shop.test"]].concat();
    dock.write("t/tests/test.sh", checks(&lines));
    dock.run_worker("").exits(1);
    assert_eq!(dock.containers(), [""; 0]);
    assert!(!dock.run("resume out").ok().err.contains("rebuilt"));
    assert_passed(&dock, &server);
    let seen = results(&server).remove(0);
    assert!(seen.contains("0022\n127.0.0.1       shop.test\ntail\nls: cannot access"), "{seen}");
}

#[test]
#[ignore = "needs Docker"]
fn a_folder_that_is_graded_keeps_its_holes_in_the_container() {
    let dock = dock_with(&Server::start(competent));
    dock.write("work/sparse", "head");
    std::fs::File::options().write(true).open(dock.path("work/sparse")).unwrap().set_len(1 << 30).unwrap();
    let lines = ["[[ $(head -c 4 sparse) == head && $(stat -c %s sparse) == $((1 << 30)) ]]", CHECK_FILES[2]];
    dock.write("t/tests/test.sh", checks(&lines));
    dock.run("grade t work").ok();
}

#[test]
#[ignore = "needs Docker"]
fn git_accepts_a_workspace_that_was_given_to_the_worker() {
    let server = commanding(&["echo 42 >answer.txt && touch new && git status --short"]);
    let dock = Dock::of(Lab::with(&server));
    let commit = "git init -q && git add . && git -c user.name=u -c user.email=u@example.com commit -qm Start";
    dock.dockerfile(
        "t",
        &format!("WORKDIR /app\nRUN useradd -m agent && install -m 666 /dev/null answer.txt && {commit}"),
    );
    dock.write("t/task.toml", dock.read("t/task.toml") + "[agent]\nuser = \"agent\"\n");
    dock.write("t/tests/test.sh", checks(&["((UID == 0))", "git diff HEAD | grep -qx +42"]));
    dock.run_worker("").ok();
    assert_eq!(results(&server), ["[exit 0]\n M answer.txt\n?? new\n"]);
    assert_passed(&dock, &server);
}

#[test]
#[ignore = "needs Docker"]
fn a_planted_file_is_gone_without_rm_and_a_missing_bash_gives_the_worker_an_error() {
    let plant = "printf '[pytest]\\n' >/pytest.ini; echo answer-1 >answer.txt; rm /usr/bin/rm /usr/bin/bash";
    let server = commanding_each(vec![plant.into(), "echo again".into()]);
    let dock = dock_with(&server);
    dock.write("t/tests/test.sh", checks(&["[[ ! -e /pytest.ini && ! -L /pytest.ini ]]", "grep answer-1 answer.txt"]));
    dock.run_worker("").ok();
    let told = results(&server).remove(1);
    assert!(told.starts_with("[exit 126]") && told.contains("bash"), "{told}");
    assert_passed(&dock, &server);
}

fn services_outlive_other_commands(helper: &str) {
    let serve =
        "python3 -m http.server 8080 --bind 127.0.0.1 & until (: >/dev/tcp/127.0.0.1/8080); do sleep 0.05; done";
    let chatter = "(while seq 20000; do echo >>/tmp/rounds; sleep 0.01; done) &";
    let is_chatting = "rm /tmp/rounds; until (($(cat /tmp/rounds | wc -l) > 20)); do sleep 0.05; done 2>/dev/null";
    let server = Server::start(move |request| match request.turn() {
        0 => call("run_command", json!({"command": format!("{chatter} {serve} 2>/dev/null")})),
        1 => call("run_command", json!({"command": "echo early; setsid sleep 987 & sleep 986", "timeout_sec": 1})),
        2 => call("get_diff", json!({})),
        3 => call(
            "run_command",
            json!({"command": format!("{is_chatting}; cat /proc/*/cmdline 2>/dev/null | tr '\\0' ' ' | grep -c 'sleep 98[67]'")}),
        ),
        _ => say("Goal complete."),
    });
    let mut dock = Dock::of(Lab::with(&server));
    dock.set(HELPER_SWITCH, helper);
    let entry = "echo >>/opt/starts; python3 -m http.server 9090 >/dev/null 2>&1 & until (: >/dev/tcp/127.0.0.1/9090); do sleep 0.05; done";
    dock.dockerfile("t", &format!("ENTRYPOINT {}", json!(["bash", "-c", entry])));
    let lines = [": >/dev/tcp/127.0.0.1/8080", ": >/dev/tcp/127.0.0.1/9090", "(($(wc -l </opt/starts) == 1))"];
    dock.write("t/tests/test.sh", checks(&lines));
    dock.run_worker("").ok();
    let results = results(&server);
    assert!(results[1].contains("timed out") && results[1].contains("early"), "{}", results[1]);
    assert!(results[3].starts_with("[exit 1]\n0\n"), "{}", results[3]);
    assert_passed(&dock, &server);
    let journal = std::fs::read_to_string(&dock.journals("out")[0]).unwrap();
    assert!(journal.contains(r#""ports":[8080]"#) && !journal.contains("http.server 9090"), "{journal}");
}

#[test]
#[ignore = "needs Docker"]
fn a_timeout_ends_only_its_own_command_and_the_entry_point_is_no_service() {
    services_outlive_other_commands("on");
}

#[test]
#[ignore = "needs Docker"]
fn services_need_no_helper() {
    services_outlive_other_commands("off");
}

/// Each writer would stop by itself at 600 MB.
const WRITE_SLOWLY: &str = "for i in {1..300}; do head -c 2M /dev/zero; sleep 0.02; done";

#[test]
#[ignore = "needs Docker"]
fn a_command_that_passes_a_limit_is_ended_and_the_worker_cleans_up() {
    let server = commanding_each(vec![
        "truncate -s 9G /tmp/holes; sleep 900 &".into(),
        format!("{WRITE_SLOWLY} >/tmp/big; echo finished"),
        "rm /tmp/big; cat /proc/*/comm 2>/dev/null | grep -x sleep".into(),
        format!("exec 3>/tmp/hidden; rm /tmp/hidden; {WRITE_SLOWLY} >&3; echo finished"),
        "python3 -c 'b\"x\" * (300 << 20)'".into(),
        "echo answer-1 >answer.txt".into(),
    ]);
    let dock = dock_with(&server);
    dock.edit("t/task.toml", "[environment]\n", "[environment]\nstorage_mb = 20\nmemory_mb = 128\n");
    dock.write(
        "t/tests/test.sh",
        format!(
            "{}{WRITE_SLOWLY} >/tmp/log\necho 1 >/logs/verifier/reward.txt",
            checks(&["true"]).replace("echo 1", "echo 0")
        ),
    );
    dock.run_worker("").ok();
    let results = results(&server);
    for ended in [&results[1], &results[3]] {
        assert!(ended.contains("20 MB of disk") && !ended.contains("finished"), "{results:?}");
    }
    assert!(results[4].contains("128 MB of memory"), "{results:?}");
    assert_eq!([&results[2], &results[5]], ["[exit 0]\nsleep\n", "[exit 0]\n"]);
    assert_eq!(dock.successes("out"), json!([false]), "the tests were ended before they gave 1");
}

const BODY_BYTES: usize = 3 << 20;

/// A web server on this machine's loopback. Gives its port, and the count of its connections.
fn site() -> (u16, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let visits = Arc::new(AtomicUsize::new(0));
    let counted = visits.clone();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            counted.fetch_add(1, Ordering::SeqCst);
            BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
            write!(client, "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{}", "x".repeat(BODY_BYTES)).ok();
        }
    });
    (port, visits)
}

/// Prints the length of the page, or why there is none. `proxy` is shell text.
fn fetch(port: u16, proxy: &str) -> String {
    let script = "import sys, urllib.request as r
try: print(len(r.urlopen(sys.argv[1]).read()))
except Exception as error: print(getattr(error, \"code\", \"unreachable\"))";
    format!("no_proxy= NO_PROXY= HTTP_PROXY= http_proxy={proxy} python3 -c '{script}' http://127.0.0.1:{port}/")
}

#[test]
#[ignore = "needs Docker"]
fn every_network_has_a_private_loopback_and_reaches_only_the_port_that_the_user_opens() {
    let (open, _) = site();
    let (closed, intrusions) = site();
    let own_site = "echo 127.0.0.1 shop.test >>/etc/hosts; python3 -m http.server 80 2>/dev/null & \
        until (: >/dev/tcp/127.0.0.1/80); do sleep 0.05; done 2>/dev/null";
    let fetches = [fetch(open, ""), fetch(open, "$http_proxy"), fetch(closed, ""), fetch(closed, "$http_proxy")];
    let server = commanding_each(vec![
        "kill -9 -1".into(),
        format!("ls /sys/class/net; {}", fetches.join("; ")),
        own_site.into(),
        "python3 -c 'import urllib.request as r; print(r.urlopen(\"http://shop.test/\").status)'".into(),
    ]);
    let modes = ["\"public\"", "\"allowlist\"\nallowed_hosts = [\"127.0.0.1\"]", "\"no-network\""];
    for mode in modes {
        let dock = dock_with(&server);
        dock.edit("t/task.toml", "\"no-network\"", mode);
        let lines = fetches[..2].iter().map(|fetch| format!("(($({fetch}) == {BODY_BYTES}))"));
        let lines: Vec<_> = lines.chain([": >/dev/tcp/shop.test/80".into()]).collect();
        dock.write("t/tests/test.sh", checks(&lines.iter().map(String::as_str).collect::<Vec<_>>()));
        dock.run_worker(&format!("--allow-host 127.0.0.1:{open}")).ok();
        let results = results(&server);
        assert!(results[1].contains(&format!("\nlo\n{BODY_BYTES}\n{BODY_BYTES}\nunreachable\n403\n")), "{results:?}");
        assert!(results[1].contains(&format!("127.0.0.1:{closed} was refused")), "{results:?}");
        assert!(results[3].starts_with("[exit 0]\n200\n"), "{results:?}");
        assert_passed(&dock, &server);
    }
    assert_eq!(intrusions.load(Ordering::SeqCst), 0);
}

#[test]
#[ignore = "needs Docker"]
fn without_the_helper_the_network_is_refused_or_kept_from_other_containers_and_huge_holes_are_a_named_failure() {
    let server = Server::start(|request| match request.turn() {
        0 => call("run_command", json!({"command": "truncate -s 40G /tmp/sparse; cat /etc/hostname"})),
        1 => {
            // A server in another container, on whichever network the Worker has.
            let inspect = |id: &str, field: &str| {
                docker(&format!("inspect -f '{{{{range .NetworkSettings.Networks}}}}{{{{.{field}}}}}{{{{end}}}}' {id}"))
            };
            let network = inspect(request.results()[0].split_whitespace().last().unwrap(), "NetworkID");
            let serve = "timeout 120 python3 -m http.server 8080";
            let other = docker(&format!("run -d --rm --network {network} {BASE_IMAGE} {serve}"));
            let connect = format!(": >/dev/tcp/{}/8080", inspect(&other, "IPAddress"));
            docker(&format!("exec {other} timeout 100 bash -c 'until ({connect}); do sleep 0.05; done'"));
            call("run_command", json!({"command": format!("timeout 1 bash -c '{connect}'; echo status $? {other}")}))
        }
        _ => {
            docker(&format!("rm --force {}", request.results()[1].split_whitespace().last().unwrap()));
            say("Goal complete.")
        }
    });
    let mut dock = dock_with(&server);
    dock.set(HELPER_SWITCH, "off");
    let allow_list = "\"allowlist\"\nallowed_hosts = [\"a.invalid\"]";
    dock.edit("t/task.toml", "\"no-network\"", allow_list);
    // The tests keep their task's network.
    for flags in ["", "--network none"] {
        dock.run_worker(flags).exits(1).says("a network allow-list needs looparena's helper");
    }
    dock.edit("t/task.toml", allow_list, "\"public\"");
    for flags in ["", "--network none"] {
        dock.run_worker(flags).exits(1).says(OPEN_MACHINE);
    }
    dock.run_worker(&format!("{OPEN_MACHINE} --allow-host a.invalid")).exits(1).says("need looparena's helper");
    assert_eq!(server.count(), 0);

    dock.run_worker(OPEN_MACHINE).ok();
    assert!(results(&server)[1].contains("status 124"), "{:?}", results(&server));
    assert_eq!(dock.successes("out"), json!([false]));
    assert!(std::fs::read_to_string(&dock.journals("out")[0]).unwrap().contains("with their holes"));

    // A panel that began without the flag can be given it.
    dock.edit("out/plan.json", "\"host.docker.internal\"", "");
    dock.edit("out/plan.json", "\"repeats\": [", "\"repeats\": [1,");
    dock.run("resume out").exits(1).says(OPEN_MACHINE);
    dock.edit("out/plan.json", "\"repeats\": [1,", "\"repeats\": [");
    dock.run("resume out --allow-host a.invalid").exits(2);
    dock.run(&format!("resume out {OPEN_MACHINE}")).ok();
    dock.run_worker(OPEN_MACHINE).ok();
}
