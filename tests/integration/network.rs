//! What a sandbox can and cannot reach. Every server here is the test's own, on the loopback.
//! Names under `.invalid` resolve nowhere, and stand for the internet behind the user's proxy.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use crate::support::*;

const NOT_LISTED: &str = "it is not among the hosts that this task allows";
const THIS_MACHINE: &str = "it is an address of the machine outside the sandbox";

/// An HTTP server that answers `outside`, and as a proxy grants each CONNECT and is then the destination too.
struct Site {
    port: u16,
    /// Each request's head, in lower case.
    heads: Arc<Mutex<Vec<String>>>,
}

impl Site {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let site = Self { port: listener.local_addr().unwrap().port(), heads: Arc::default() };
        let heads = site.heads.clone();
        std::thread::spawn(move || listener.incoming().flatten().for_each(|client| Self::serve(&client, &heads)));
        site
    }

    fn serve(mut client: &TcpStream, heads: &Mutex<Vec<String>>) {
        let lines = BufReader::new(client).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let head = lines.collect::<Vec<_>>().join("\n").to_lowercase();
        let is_tunnel = head.starts_with("connect ");
        heads.lock().unwrap().push(head);
        if is_tunnel {
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            return Self::serve(client, heads);
        }
        client.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 8\r\nConnection: close\r\n\r\noutside\n").ok();
    }

    fn heads(&self) -> Vec<String> {
        self.heads.lock().unwrap().clone()
    }

    fn be_proxy_of(&self, lab: &mut Lab) {
        for name in ["HTTP_PROXY", "HTTPS_PROXY"] {
            lab.set(name, &format!("http://me:hunter2@127.0.0.1:{}", self.port));
        }
    }
}

/// A Worker that runs these commands in order.
struct Script {
    server: Server,
    commands: Vec<(String, String)>,
}

impl Script {
    /// Each command comes with a text that its result must hold.
    fn new(commands: &[(&str, &str)]) -> Self {
        let commands: Vec<_> = commands.iter().map(|(command, text)| (command.to_string(), text.to_string())).collect();
        let calls = commands.clone();
        let server = Server::start(move |request| match calls.get(request.turn()) {
            Some((command, _)) => call("run_command", json!({"command": command})),
            None => say("Goal complete."),
        });
        Self { server, commands }
    }

    #[track_caller]
    fn check(&self, lab: &Lab, flags: &str) {
        lab.run(&format!("run t --worker mock/worker -k 1 -o out {flags}")).ok();
        let last = self.server.requests().pop().unwrap();
        assert_eq!(last.results().len(), self.commands.len());
        for ((command, text), result) in self.commands.iter().zip(last.results()) {
            assert!(result.contains(text), "{command} gave {result:?}, with no {text:?}");
        }
    }
}

fn serving(port: u16) -> String {
    format!(
        "echo inside > index.html; python3 -m http.server {port} >/dev/null 2>&1 & \
         until curl -s localhost:{port}; do sleep 0.05; done"
    )
}

fn allow(lab: &Lab, hosts: &str) {
    lab.edit("t/task.toml", "\"no-network\"", &format!("\"allowlist\"\nallowed_hosts = {hosts}"));
}

fn recorded_network(lab: &Lab) -> Value {
    lab.events("out", "attempt_started")[0]["isolation"]["network"].clone()
}

fn refused(lab: &Lab) -> Vec<String> {
    let refusals = lab.events("out", "connections_refused");
    let refusals = refusals.iter().flat_map(|event| event["refusals"].as_array().unwrap());
    refusals.map(|refusal| refusal["destination"].as_str().unwrap().to_owned()).collect()
}

#[test]
#[ignore = "needs bubblewrap and curl"]
fn a_public_network_has_its_own_loopback_and_no_way_to_this_machine() {
    let site = Site::start();
    let port = site.port;
    let raw = |request: &str| {
        format!("exec 3<>/dev/tcp/127.0.0.1/${{http_proxy##*:}}; printf '{request}\\r\\n\\r\\n' >&3; head -n 1 <&3")
    };
    let refusal = |host: &str| format!("the connection to {host}:{port} was refused: {THIS_MACHINE}");
    let script = Script::new(&[
        (&format!("curl -s 127.0.0.1:{port}"), "[exit 7]"),
        (&format!("curl -s --noproxy '' -o /dev/null 127.0.0.1:{port}"), &refusal("127.0.0.1")),
        (&format!("curl -sp --noproxy '' localhost:{port}"), &refusal("localhost")),
        (&raw(&format!("CONNECT [::ffff:7f00:1]:{port} HTTP/1.1")), &format!("403 {}", refusal("127.0.0.1"))),
        // Only the lookup shows this name to be the loopback.
        (&raw(&format!("CONNECT 0x7f.1:{port} HTTP/1.1")), &refusal("0x7f.1")),
        (&raw("GET / HTTP/1.1"), "400 this proxy takes CONNECT"),
        (&raw("GET http://a.invalid/ HTTP/1.1\\r\\nX: %070000d"), "431"),
        (&serving(port), "inside"),
        ("cat /etc/hosts; echo end", "127.0.0.1\tlocalhost\n::1\tip6-localhost ip6-loopback\nend"),
        ("touch /dev/shm/a && ! touch /dev/a; echo \"$? ${JAVA_TOOL_OPTIONS-unset}\"", "0 unset"),
    ]);
    let lab = Lab::with(&script.server);
    script.check(&lab, "--sandbox bwrap --network public");
    assert_eq!(site.heads(), [""; 0]);
    assert_eq!(recorded_network(&lab), "public");
    assert_eq!(refused(&lab), ["127.0.0.1", "localhost", "127.0.0.1", "0x7f.1"].map(|host| format!("{host}:{port}")));
}

#[test]
#[ignore = "needs bubblewrap and curl"]
fn allow_host_opens_one_port_to_a_client_that_knows_no_proxy() {
    let (open, closed, proxy) = (Site::start(), Site::start(), Site::start());
    let script = Script::new(&[
        (&format!("curl -s --noproxy '*' localhost:{}", open.port), "outside"),
        (&format!("curl -s --noproxy '' -H 'Host: other.invalid' 127.0.0.1:{}", open.port), "outside"),
        (&format!("curl -s --noproxy '*' localhost:{}", closed.port), "[exit 7]"),
        (&format!("curl -s --noproxy '' localhost:{}", closed.port), THIS_MACHINE),
        ("curl -s --noproxy '*' db.invalid:22", "outside"),
        ("curl -s db.invalid:23", NOT_LISTED),
        // 198.51.100.7:5432 is listened on, and never connected to.
        ("grep -c ' 076433C6:1538 .* 0A ' /proc/net/tcp", "[exit 0]"),
    ]);
    let mut lab = Lab::with(&script.server);
    proxy.be_proxy_of(&mut lab);
    let hosts =
        format!("--allow-host 127.0.0.1:{} --allow-host DB.invalid:22 --allow-host 198.51.100.7:5432", open.port);
    script.check(&lab, &format!("--sandbox bwrap {hosts}"));
    assert!(open.heads()[1].contains(&format!("host: 127.0.0.1:{}", open.port)), "{:?}", open.heads());
    assert!(closed.heads().is_empty() && proxy.heads()[0].starts_with("connect db.invalid:22 "));
    assert_eq!(recorded_network(&lab), "none");
}

#[test]
#[ignore = "needs bubblewrap and curl"]
fn an_allow_list_holds_behind_the_users_proxy_and_certificates() {
    let (proxy, local) = (Site::start(), Site::start());
    let script = Script::new(&[
        ("curl -s 'http://files.invalid/a?b'", "outside"),
        ("curl -sp http://a.b.pkg.invalid:8443", "outside"),
        ("curl -s https://pkg.invalid", &format!("the connection to pkg.invalid:443 was refused: {NOT_LISTED}")),
        (&format!("curl -s --noproxy '' 127.0.0.1:{}", local.port), THIS_MACHINE),
        ("curl -s -X TRACE http://files.invalid", "this proxy takes"),
        ("env | grep -c hunter2", "[exit 1]"),
        ("cat $PIP_CERT $SSL_CERT_DIR/own.pem; echo more >> $PIP_CERT", "own\nown\n"),
    ]);
    let mut lab = Lab::with(&script.server);
    allow(&lab, r#"["Files.Invalid.", "*.pkg.invalid", "127.0.0.1", "localhost", "127.0.0.0/8"]"#);
    proxy.be_proxy_of(&mut lab);
    lab.write("certificates/own.pem", "own\n");
    lab.set("PIP_CERT", "certificates/own.pem");
    lab.set("SSL_CERT_DIR", &lab.path("certificates").display().to_string());
    script.check(&lab, "--sandbox bwrap --worker-env HTTPS_PROXY");
    let heads = proxy.heads();
    let starts = ["get http://files.invalid/a?b ", "connect a.b.pkg.invalid:8443 ", "get / "];
    assert!(heads.len() == 3 && heads.iter().zip(starts).all(|(head, start)| head.starts_with(start)), "{heads:?}");
    let has_login: Vec<_> =
        heads.iter().map(|head| head.contains("proxy-authorization: basic bwu6ahvudgvymg==")).collect();
    assert_eq!(has_login, [true, true, false]);
    assert!(local.heads().is_empty());
    assert_eq!(lab.read("certificates/own.pem"), "own\n");
    assert_eq!(recorded_network(&lab), "allowlist");
}

#[test]
#[ignore = "needs bubblewrap and curl"]
fn tests_share_the_loopback_with_a_service_and_each_keeps_its_own_way_out() {
    const SERVICE: &str = r#"
import http.server, subprocess
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        tries = "curl -sf worker.invalid/service; curl -sf tests.invalid/service; ls /tests /proc/*/root/tests"
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
        if self.path == "/try":
            self.wfile.write(subprocess.run(tries, shell=True, capture_output=True).stdout)
http.server.HTTPServer(("", 8080), Handler).serve_forever()
"#;
    const TESTS: &str = r#"#!/bin/bash
curl -sf tests.invalid/tests; curl -sf worker.invalid/tests
[ "$(curl -s localhost:8080/try)" = outside ] && ! grep -qs 'servic[e].py' /proc/*/cmdline
echo $((! $?)) > /logs/verifier/reward.txt
"#;
    let proxy = Site::start();
    let start = "python3 service.py >/dev/null 2>&1 & until curl -s localhost:8080; do sleep 0.05; done";
    let script = Script::new(&[(start, "[exit 0]")]);
    let mut lab = Lab::with(&script.server);
    allow(&lab, r#"["worker.invalid"]"#);
    let own_list = "[verifier]\nnetwork_mode = \"allowlist\"\nallowed_hosts = [\"tests.invalid\"]\n[verifier.env]";
    lab.edit("t/task.toml", "[verifier.env]", own_list);
    lab.write("t/environment/service.py", SERVICE);
    lab.write("t/tests/test.sh", TESTS);
    proxy.be_proxy_of(&mut lab);
    script.check(&lab, "--sandbox bwrap");
    assert_eq!(lab.runs("out")[0]["success"], true);
    let mut reached: Vec<_> = proxy.heads().iter().map(|head| head.split(' ').nth(1).unwrap().to_owned()).collect();
    reached.sort();
    reached.dedup();
    assert_eq!(reached, ["http://tests.invalid/tests", "http://worker.invalid/service"]);
}

#[test]
#[ignore = "needs bubblewrap and curl"]
fn network_host_shares_this_machines() {
    let site = Site::start();
    let script =
        Script::new(&[(&format!("curl -s 127.0.0.1:{}; echo ${{http_proxy-none}}", site.port), "outside\nnone")]);
    let lab = Lab::with(&script.server);
    script.check(&lab, "--sandbox bwrap --network host");
    assert_eq!(recorded_network(&lab), "host");
}

#[test]
fn the_host_sandbox_records_that_it_enforces_no_list() {
    let script = Script::new(&[("echo ${http_proxy-none}", "none")]);
    let lab = Lab::with(&script.server);
    allow(&lab, r#"["files.invalid"]"#);
    script.check(&lab, "--sandbox host");
    assert_eq!(recorded_network(&lab), "host");
}

#[test]
fn a_bad_host_is_refused_with_its_cause() {
    let lab = Lab::with(&Server::start(competent));
    lab.run_once("--allow-host http://files.invalid").exits(2).says("not a URL");
    lab.run_once("--allow-host localhost").exits(2).says("name the port");
    allow(&lab, r#"["files.invalid:443"]"#);
    lab.run_once("").exits(1).says("task.toml").says("leave out the port");
}

#[test]
#[cfg(target_os = "linux")]
fn apparmors_refusal_comes_with_its_remedy() {
    let mut lab = Lab::with(&Server::start(competent));
    lab.set("PATH", &format!("{}:{}", lab.path("bin").display(), std::env::var("PATH").unwrap()));
    std::fs::create_dir(lab.path("bin")).unwrap();
    for (complaint, remedy) in [
        ("setting up uid map: Permission denied", "apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict"),
        ("loopback: Failed RTM_NEWADDR: Operation not permitted", "sudo apt install apparmor-profiles"),
        ("No permissions to create new namespace", "allow unprivileged user namespaces"),
    ] {
        // Written by the shell, since a file that this process has had open may be too busy to run.
        let fake = format!("printf '#!/bin/sh\\necho bwrap: {complaint} >&2; exit 1' > bin/bwrap; chmod +x bin/bwrap");
        for arguments in ["doctor --sandbox bwrap", "run t --worker mock/worker -o out"] {
            lab.run_after(&fake, arguments).exits(1).says(complaint).says(remedy);
        }
    }
}
