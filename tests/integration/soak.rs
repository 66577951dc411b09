//! A race through kills at random moments and failing calls must end as an undisturbed one does, and leave nothing.
//! CONTRIBUTING.md says how to run it at full size.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use crate::kills::temporary_files;
use crate::support::docker::{Dock, docker};
use crate::support::drive::assign;
use crate::support::*;

const SHARE_OF_FAILING_CALLS: f64 = 0.3;
const LONGEST_WAIT: Duration = Duration::from_secs(900);
const START_SERVICE: &str = "bash start.sh";

/// Answers each connection with the workspace's answer.
const SERVICE: &str = r#"
import socket, sys
listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
while True:
    with listener.accept()[0] as client, open("answer.txt", "rb") as answer:
        client.sendall(answer.read())
"#;

/// A compose service. It keeps in a file the last line that was not blank, and answers each line with that.
const STORE: &str = r#"
import pathlib, socketserver
kept = pathlib.Path("/data/kept")
kept.touch()
class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        if line := self.rfile.readline().strip():
            kept.write_bytes(line)
        self.wfile.write(kept.read_bytes())
socketserver.TCPServer(("", 80), Handler).serve_forever()
"#;

const COMPOSE_FILE: &str = r#"
services:
  main:
    depends_on: {store: {condition: service_healthy}}
  store:
    image: looparena-test-base
    command: python3 -S /store.py
    init: true
    volumes: ["./store.py:/store.py:ro", /data]
    healthcheck: {test: [CMD, bash, -c, ": >/dev/tcp/127.0.0.1/80"], interval: 200ms, retries: 600}
"#;

/// Advances once, and then stops. It leaves a process behind each time, which must end all the same.
const PROGRAM: &str = r#"
sh -c 'sleep 900; :' "$1" >/dev/null 2>&1 &
sleep 0.05
if grep -q '"previous_action":"advance"'; then cat stop.json; else cat advance.json; fi
"#;

/// Each role has a model of its own, so that no two runs make the same request.
const METHODS: &str = r#"
[methods.steered]
worker = "mock/good"
reporter = "mock/scribe"
controller = "mock/boss"

[methods.alone]
worker = "mock/fair"
controller = "none"

[methods.scripted]
worker = "mock/bad"
reporter = "none"
controller = "cmd:sh program.sh MARKER"

[methods.agent]
worker = "acp:python3 -S agent.py no-fault MARKER"
reporter = "mock/agents-scribe"
controller = "mock/agents-boss"
"#;

/// What this model does, or has its agent do, in the step that the request is about.
fn commands(request: &Request) -> [String; 3] {
    let text = request.text();
    let task: usize = text.split_once("Task #").unwrap().1.split('#').next().unwrap().parse().unwrap();
    let step = if text.contains("answer-2") { 2 } else { 1 };
    let is_right = match request.body["model"].as_str().unwrap() {
        "good" => true,
        "fair" => task % 6 == 1,
        "agents-boss" => task.is_multiple_of(4) && step == 1 || task % 4 == 1,
        _ => false,
    };
    let word = if is_right { "answer" } else { "wrong" };
    [format!("printf {word} > a"), format!("printf -- -{step} > b; cat a b > answer.txt"), START_SERVICE.into()]
}

/// Repeats a command that was cut off, and starts the service again when told that it has ended.
fn worker(request: &Request) -> Response {
    if request.segment().0.contains("\"orient\"") {
        return say("I have looked.");
    }
    let commands = commands(request);
    let mut done = 0;
    for message in request.messages() {
        let content = message["content"].to_string();
        match message["role"].as_str().unwrap() {
            "tool" if content.starts_with("\"[exit 0]") => done += 1,
            "user" if content.contains("no longer running") => done = done.min(commands.len() - 1),
            _ => {}
        }
    }
    commands.get(done).map_or(say("Goal complete."), |command| call("run_command", json!({"command": command})))
}

fn answer(request: &Request) -> Response {
    let reply = match (request.role(), request.turn()) {
        (Role::Worker, _) => worker(request),
        (Role::Reporter, _) => report("See [E1]."),
        (Role::Controller, 0) if request.body["model"] == "boss" => say(ADVANCE),
        (Role::Controller, 0) => assign(&commands(request).join("; ")),
        (Role::Controller, _) => say(STOP),
    };
    // The journal keeps the usage, which thus says which request a recorded reply answered.
    reply.using(json!({"prompt_tokens": request.bytes / 4, "completion_tokens": request.number + 1}))
}

/// `None` for a call that succeeds.
fn failure(seed: u64, request_number: usize) -> Option<Response> {
    let mut dice = fastrand::Rng::with_seed(seed << 32 | request_number as u64);
    (dice.f64() < SHARE_OF_FAILING_CALLS).then(|| match dice.u8(..5) {
        0 => Response::error(500, "internal error"),
        1 => Response::error(503, "overloaded"),
        2 => Response::error(429, "slow down").header("retry-after", "0"),
        3 => Response::Events(vec![delta(json!({"content": "a stream that is cut"}))]),
        _ => Response::Events(Vec::new()),
    })
}

struct Soak {
    server: Server,
    is_failing: Arc<AtomicBool>,
    dock: Dock,
    sandbox: String,
    at_once: usize,
    /// In the command line of each process that a run starts and that would never end by itself.
    marker: String,
}

impl Soak {
    fn new(sandbox: &str, tasks: usize, seed: u64) -> Self {
        let is_failing = Arc::new(AtomicBool::new(false));
        let fails = is_failing.clone();
        let server = Server::start(move |request| {
            failure(seed, request.number).filter(|_| fails.load(SeqCst)).unwrap_or_else(|| answer(request))
        });
        let mut dock = Dock::of(Lab::with(&server));
        if sandbox == "bwrap" {
            dock.set("PATH", "/usr/local/bin:/usr/bin:/bin");
        }
        let marker = dock.dir.path().file_name().unwrap().to_str().unwrap().to_owned();
        dock.write("plan.toml", METHODS.replace("MARKER", &marker));
        for (name, text) in [("program.sh", PROGRAM), ("advance.json", ADVANCE), ("stop.json", STOP)] {
            dock.write(name, text);
        }
        // Runs on the host share its ports.
        let at_once = if sandbox == "host" { 1 } else { 3 };
        let soak = Self { server, is_failing, dock, sandbox: sandbox.into(), at_once, marker };
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        (0..tasks).for_each(|number| soak.add_task(number, port));
        soak
    }

    /// Its tests get the answer only from the service. Every fourth has two steps.
    fn add_task(&self, number: usize, port: u16) {
        let (lab, dir) = (&self.dock, format!("tasks/t{number}"));
        let steps = if number.is_multiple_of(4) { 2 } else { 1 };
        lab.task(&dir, steps);
        lab.edit(&format!("{dir}/task.toml"), "no-network", "public");
        for step in 1..=steps {
            let folder = if steps > 1 { format!("{dir}/steps/s{step}") } else { dir.clone() };
            lab.write(&format!("{folder}/instruction.md"), format!("Serve answer-{step}. Task #{number}#.\n"));
        }
        let fetch = format!("cat 2>/dev/null </dev/tcp/127.0.0.1/{port}");
        lab.edit(&format!("{dir}/tests/test.sh"), "cat answer.txt 2>/dev/null", &fetch);
        lab.edit(&format!("{dir}/tests/test.sh"), "/bin/sh", "/bin/bash");
        let serve = format!("python3 -S serve.py {port} {} >/dev/null 2>&1 &", self.marker);
        let start = format!("{fetch} || {{ {serve} }}\nuntil {fetch}; do sleep 0.02; done\n");
        for (name, text) in
            [("start.sh", &*start), ("serve.py", SERVICE), ("agent.py", include_str!("support/acp_agent.py"))]
        {
            lab.write(&format!("{dir}/environment/{name}"), text);
        }
        if self.sandbox == "docker" {
            lab.dockerfile(&dir, "COPY *.py start.sh /app/\nWORKDIR /app");
            if steps > 1 {
                self.add_compose_service(&dir);
            }
        }
    }

    /// The answer must then be in that service too.
    fn add_compose_service(&self, dir: &str) {
        let lab = &self.dock;
        let send = |line: &str| format!("exec 3<>/dev/tcp/store/80; echo {line} >&3; cat <&3");
        lab.write(&format!("{dir}/environment/docker-compose.yaml"), COMPOSE_FILE);
        lab.write(&format!("{dir}/environment/store.py"), STORE);
        let start = format!("{dir}/environment/start.sh");
        lab.write(&start, lab.read(&start) + &send("$(cat answer.txt)"));
        let is_kept = format!("&& [ \"$({})\" = \"$EXPECTED\" ] && reward=1", send(""));
        lab.edit(&format!("{dir}/tests/test.sh"), "&& reward=1", &is_kept);
    }

    fn command(&self, dir: &str) -> String {
        let sandbox = format!("--sandbox {}", self.sandbox);
        let retries = "--max-retries 30 --retry-delay 0.001";
        format!("run tasks --plan plan.toml --race -k 1 -n {} {sandbox} {retries} -o {dir}", self.at_once)
    }

    /// The race's verdict, each method's score, and how each run that counts ended.
    fn results(&self, dir: &str) -> Vec<Value> {
        let report = self.dock.run(&format!("report {dir} --format json")).ok().json();
        let board = &report["settings"]["type3"];
        let mut results = vec![json!(["verdict", "winner", "rounds", "dropped"].map(|key| &board["race"][key]))];
        results.extend(
            board["rows"].as_array().unwrap().iter().map(|row| json!([row["method"], row["score"], row["runs"]])),
        );
        for run in self.dock.runs(dir).iter().filter(|run| run["race"] == "counted") {
            let step = |step: &Value| json!([step["ending"], step["tests_passed"], step["rewards"], step["cycles"]]);
            results.push(json!([
                run["id"],
                run["success"],
                run["steps"].as_array().unwrap().iter().map(step).collect::<Value>()
            ]));
        }
        results
    }

    /// The number of each request whose reply is in a journal.
    fn recorded(&self, dir: &str) -> Vec<usize> {
        let replies = self.dock.events(dir, "replied");
        let outputs = replies.iter().filter_map(|reply| reply["call"]["usage"]["output"].as_u64());
        outputs.filter_map(|tokens| (tokens as usize).checked_sub(1)).collect()
    }

    /// All that is wrong with the race in `dir`, which was the last to call the server.
    fn faults(&self, dir: &str, expected: &[Value]) -> Vec<String> {
        let mut faults = Vec::new();
        let results = self.results(dir);
        let only_in =
            |these: &[Value], those: &[Value]| json!(Vec::from_iter(these.iter().filter(|it| !those.contains(it))));
        if results != expected {
            faults.push(format!(
                "other results: {} in place of {}",
                only_in(&results, expected),
                only_in(expected, &results)
            ));
        }

        let (requests, recorded) = (self.server.requests(), self.recorded(dir));
        let since = &requests[recorded.iter().copied().min().unwrap()..];
        let last_asked: HashMap<_, _> =
            since.iter().map(|request| (request.body.to_string(), request.number)).collect();
        let asked_again = recorded.iter().filter(|number| last_asked[&requests[**number].body.to_string()] != **number);
        faults.extend(asked_again.map(|number| format!("paid twice: request {number} was recorded, and made again")));
        if BTreeSet::from_iter(&recorded).len() < recorded.len() {
            faults.push("a reply was recorded twice".into());
        }

        // A process that was killed may take a moment to go.
        let began = Instant::now();
        while is_running(&self.marker) && began.elapsed() < Duration::from_secs(10) {
            std::thread::sleep(Duration::from_millis(50));
        }
        faults.extend(
            is_running(&self.marker).then(|| format!("a process is left, with {} in its command", self.marker)),
        );
        if self.sandbox == "docker" {
            faults.extend(self.dock.containers().iter().map(|id| format!("a container is left: {id}")));
            let list =
                |kind: &str| docker(&format!("{kind} ls --filter label=looparena.project --format {{{{.Labels}}}}"));
            let [volumes, networks, volumes_after] = ["volume", "network", "volume"].map(list);
            let own = networks.lines().filter(|labels| labels.contains(&self.marker));
            faults.extend(own.map(|labels| format!("a network is left: {labels}")));
            // A volume names only its project. A live project of any test has a network for as long as it has volumes.
            let projects = volumes.split([',', '\n']).filter(|label| label.starts_with("looparena.project="));
            let left = projects.filter(|project| !networks.contains(project) && volumes_after.contains(project));
            faults.extend(left.map(|project| format!("a volume is left: {project}")));
        }
        let mut files = temporary_files(self.dock.dir.path());
        // The lock on the host's ports is meant to stay.
        let is_kept =
            |path: &std::path::PathBuf| path.ends_with(".keep") || path.extension().is_some_and(|end| end == "lock");
        files.extend(
            self.dock.path("tmp").read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(|path| !is_kept(path)),
        );
        files.extend(
            self.dock.journals(dir).iter().map(|journal| journal.with_file_name("grading")).filter(|it| it.exists()),
        );
        faults.extend(files.iter().map(|path| format!("a temporary file is left: {}", path.display())));
        faults
    }

    /// Plays the race in `dir` to its end, through at most `most` kills, and gives their number. `pace` is the time
    /// between two calls when nothing goes wrong.
    fn play_with_kills(&self, dir: &str, most: usize, pace: Duration, dice: &mut fastrand::Rng) -> usize {
        for kills in 0.. {
            let can_resume = self.dock.path(dir).join("plan.json").exists() && dice.bool();
            let mut child = self.dock.spawn(&if can_resume { format!("resume {dir}") } else { self.command(dir) });
            if kills < most {
                // A moment is so many calls and then a time, which spreads the kills alike on a fast machine and a slow
                // one. With no call, it falls in the start or the recovery.
                let moment = self.server.count() + dice.usize(..8).saturating_sub(1);
                // Containers on a busy machine can take longer over a few calls than `wait_until` allows.
                let began = Instant::now();
                while self.server.count() < moment && child.try_wait().unwrap().is_none() {
                    if began.elapsed() > LONGEST_WAIT {
                        child.kill().unwrap();
                        panic!("the race in {} has stalled", self.dock.path(dir).display());
                    }
                    std::thread::sleep(Duration::from_millis(5));
                }
                std::thread::sleep(pace.mul_f64(4.0 * dice.f64()));
                child.kill().unwrap();
            }
            let ran = Ran::of(child);
            if ran.code.is_some() {
                ran.ok();
                return kills;
            }
        }
        unreachable!()
    }
}

fn setting<T: std::str::FromStr>(name: &str, default: T) -> T {
    let Ok(text) = std::env::var(format!("LOOPARENA_SOAK_{name}")) else { return default };
    text.parse().unwrap_or_else(|_| panic!("LOOPARENA_SOAK_{name} cannot be {text}"))
}

#[test]
#[ignore = "needs bubblewrap"]
fn kills_and_failing_calls_change_no_result_and_leave_nothing() {
    let (wanted, seed): (usize, u64) = (setting("KILLS", 30), setting("SEED", 1));
    // With 16 tasks the race drops methods and is settled.
    let mut soak = Soak::new(&setting("SANDBOX", "bwrap".to_owned()), (wanted / 15).clamp(2, 16), seed);
    let began = Instant::now();
    soak.dock.run(&soak.command("calm")).ok();
    let pace = began.elapsed() / soak.server.count() as u32;
    let expected = soak.results("calm");
    println!("undisturbed: {} calls in {:.0?}, and {}", soak.server.count(), began.elapsed(), expected[0]);
    assert!([true, false].iter().all(|success| expected.iter().any(|run| run[1] == *success)), "{expected:#?}");
    assert_eq!(soak.faults("calm", &expected), [""; 0]);

    soak.is_failing.store(true, SeqCst);
    soak.dock.dir.disable_cleanup(true);
    let mut dice = fastrand::Rng::with_seed(seed);
    let (mut left, mut faults) = (wanted, Vec::new());
    for round in 1.. {
        let (dir, before) = (format!("round-{round}"), soak.server.count());
        let kills = soak.play_with_kills(&dir, left, pace, &mut dice);
        let asked = before..soak.server.count();
        let failed = asked.clone().filter(|number| failure(seed, *number).is_some()).count();
        let lost = asked.len() - failed - soak.recorded(&dir).len();
        let mut found = soak.faults(&dir, &expected);
        found.extend(
            (lost > kills * soak.at_once).then(|| format!("{lost} replies were lost, more than were in flight")),
        );
        let count = |kind: &str, words: &str| json!(soak.dock.events(&dir, kind)).to_string().matches(words).count();
        println!(
            "{dir}, at {:.0?}: {kills} kills, {} calls, {failed} failed, {lost} lost in flight, {} commands cut off, {} \
             notices of lost services, {} faults",
            began.elapsed(),
            asked.len(),
            count("settled", "was interrupted"),
            count("services_lost", "no longer running"),
            found.len()
        );
        faults.extend(found.into_iter().map(|fault| format!("{dir}: {fault}")).inspect(|fault| println!("{fault}")));
        left -= kills;
        if left == 0 {
            break;
        }
    }
    assert!(faults.is_empty(), "{faults:#?}\nThe panels are kept in {}", soak.dock.dir.path().display());
    soak.dock.dir.disable_cleanup(false);
}

#[test]
fn each_check_finds_a_planted_fault() {
    let soak = Soak::new("host", 1, 1);
    let lab = &soak.dock;
    lab.run(&soak.command("out")).ok();
    let expected = soak.results("out");
    assert_eq!(soak.faults("out", &expected), [""; 0]);

    // A harness that forgot this journal makes its calls again.
    let journal = "out/runs/type3/t0/alone/0/journal.jsonl";
    let recorded = lab.read(journal);
    std::fs::remove_file(lab.path(journal)).unwrap();
    lab.run("resume out").ok();
    lab.write(journal, recorded.replace(r#""ending":"finished""#, r#""ending":"out_of_time""#));
    lab.write("out/snapshots/.looparena-tmp-0", "");
    let mut process = std::process::Command::new("sh")
        .args(["-c", "read _", &soak.marker])
        .stdin(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    let faults = soak.faults("out", &expected).join("\n");
    process.wait().unwrap();
    for fault in ["other results", "paid twice", "a process is left", "a temporary file is left"] {
        assert!(faults.contains(fault), "no {fault:?} in {faults}");
    }
}
