//! Harbor tasks with compose services. `.ci/steps/services.sh` installs Compose, and builds the PostgreSQL image.

use std::net::TcpListener;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::{Pid, Signal};

use crate::support::docker::*;
use crate::support::*;

const FILE: &str = "t/environment/docker-compose.yaml";

/// Keeps each word that it is sent in memory, in a volume and in its container's own files, and shows all three.
const STORE: &str = r#"
import http.server, os, time
memory = []
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        word, places = self.path[1:], []
        if word == "die" or "armed" in memory:
            os._exit(1)
        if word.isdigit():
            for name in ["/data/large", "/opt/large"] * (int(word) // 2):
                with open(name, "ab") as file:
                    file.write(b"x" * 2**20)
                    time.sleep(0.01)
        memory.extend([word] if word else [])
        for name in ["/data/words", "/opt/words"]:
            with open(name, "a+") as file:
                file.write(word and word + " ")
                file.seek(0)
                places.append(",".join(file.read().split()))
        self.send_response(200)
        self.end_headers()
        self.wfile.write("|".join([",".join(memory), *places]).encode())
http.server.HTTPServer(("", 80), Handler).serve_forever()
"#;

const STORE_FILE: &str = r#"
services:
  main:
    depends_on: {store: {condition: service_healthy}}
  store:
    image: looparena-test-base
    command: python3 /store.py
    init: true
    volumes: ["./store.py:/store.py:ro", "words:/data"]
    healthcheck: {test: [CMD, bash, -c, ": >/dev/tcp/127.0.0.1/80"], interval: 200ms, retries: 600}
volumes:
  words:
"#;

fn get(url: &str) -> String {
    format!("python3 -c \"import urllib.request as r; print(r.urlopen('{url}', timeout=60).read().decode())\"")
}

fn send(word: &str) -> String {
    get(&format!("http://store/{word}"))
}

/// Its task has the service `store`, and passes if that holds `kept` in memory.
fn dock_with_store(server: &Server) -> Dock {
    let dock = dock_with(server);
    dock.write(FILE, STORE_FILE);
    dock.write("t/environment/store.py", STORE);
    dock.write("t/tests/test.sh", checks(&[&format!("{} | grep '^kept|'", send(""))]));
    dock
}

/// The key of each compose project that the test has in the engine.
fn projects(dock: &Lab) -> Vec<String> {
    let listed = docker(r#"network ls --format '{{.Label "looparena.project"}} {{.Label "looparena.dir"}}'"#);
    let own = listed.lines().filter(|line| line.contains(dock.dir.path().file_name().unwrap().to_str().unwrap()));
    own.map(|line| line.split(' ').next().unwrap().to_owned()).collect()
}

fn is_gone(project: &str) -> bool {
    let lists = ["ps --all", "volume ls", "network ls"];
    lists.iter().all(|list| docker(&format!("{list} --quiet --filter label=looparena.project={project}")).is_empty())
}

fn store_of(project: &str) -> String {
    docker(&format!("ps -q -f label=looparena.project={project} -f label=com.docker.compose.service=store"))
}

/// A Worker that runs these commands, and whose first request at turn `turn` waits until the gate opens.
fn gated(commands: Vec<String>, turn: usize) -> (Server, Arc<AtomicBool>) {
    let is_open = Arc::new(AtomicBool::new(false));
    let gate = is_open.clone();
    let server = Server::start(move |request| {
        wait_until(|| request.turn() != turn || gate.load(Ordering::Relaxed));
        commands.get(request.turn()).map_or(say("Goal complete."), |line| call("run_command", json!({"command": line})))
    });
    (server, is_open)
}

#[test]
#[ignore = "needs Docker, Compose and the PostgreSQL image"]
fn a_task_with_postgresql_is_solved_only_by_the_oracle_four_at_once() {
    let dock = Dock::of(Lab::new());
    dock.task("t", 1);
    dock.write("t/environment/Dockerfile", "FROM looparena-test-postgres\n");
    dock.write(
        "t/environment/db/postgres.Dockerfile",
        "FROM looparena-test-postgres\nARG OWNER\nUSER postgres\n\
         ENV PATH=/usr/lib/postgresql/15/bin:$PATH PGDATA=/var/lib/postgresql/data\n\
         RUN initdb --no-sync -U $OWNER && echo 'host all all all trust' >>$PGDATA/pg_hba.conf\n\
         VOLUME /var/lib/postgresql/data\nCMD [\"postgres\", \"-h\", \"*\"]\n",
    );
    dock.write("t/environment/schema.sql", "create table orders (item text);\n");
    let file = r#"
x-client: &client
  environment: {PGHOST: db, PGUSER: shop, PGDATABASE: postgres}
services:
  main:
    <<: *client
    build: {context: "${CONTEXT_DIR}"}
    command: [sh, -c, sleep infinity]
    volumes: ["${HOST_VERIFIER_LOGS_PATH}:${ENV_VERIFIER_LOGS_PATH}"]
    depends_on: {schema: {condition: service_completed_successfully}}
  schema:
    <<: *client
    image: ${MAIN_IMAGE_NAME}
    command: psql -v ON_ERROR_STOP=1 -f /tmp/schema.sql
    volumes: ["./schema.sql:/tmp/schema.sql"]
    depends_on: {db: {condition: service_healthy}}
  db:
    build: {context: db, dockerfile: postgres.Dockerfile, args: [OWNER=shop]}
    container_name: shop-db
    ports: ["5432:5432"]
    restart: always
    healthcheck: {test: "bash -c ': >/dev/tcp/127.0.0.1/5432' && pg_isready -U shop", interval: 1s, retries: 300}
"#;
    dock.write(FILE, format!("\u{feff}{}", file.replace('\n', "\r\n")));
    dock.write("t/solution/solve.sh", "#!/bin/sh\npsql -c \"insert into orders values ('tea')\"\n");
    dock.write(
        "t/tests/test.sh",
        checks(&["[[ $(psql -h shop-db -Atc 'select item from orders' | tee /dev/stderr) = tea ]]"]),
    );
    for (worker, reward) in [("oracle", 1.0), ("nop", 0.0)] {
        dock.run(&format!("run t --worker {worker} -k 4 -n 4 -o {worker}")).ok();
        let graded = dock.events(worker, "graded");
        let rewards: Vec<_> = graded.iter().map(|event| &event["verdict"]["rewards"]["reward"]).collect();
        assert_eq!(rewards, [reward; 4], "{graded:?}");
        assert!(graded.iter().all(|event| !event.to_string().contains("psql: error")), "{graded:?}");
        let times = |kind| {
            Vec::from_iter(
                dock.events(worker, kind)
                    .iter()
                    .map(|event| event["at"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap()),
            )
        };
        assert!(times("attempt_started").iter().max() < times("graded").iter().min(), "they ran side by side");
    }
    // This starts PostgreSQL on its saved files, where a second run of `schema` would fail.
    let repeat = dock.journals("oracle").pop().unwrap();
    for other in dock.journals("oracle").iter().filter(|other| **other != repeat) {
        std::fs::remove_dir_all(other.parent().unwrap()).unwrap();
    }
    dock.run("grade oracle").ok().says("0 verdicts changed");
    assert_eq!(projects(&dock), [""; 0]);
}

#[test]
#[ignore = "needs Docker and Compose"]
fn the_tests_see_the_workers_services_and_a_later_step_sees_nothing_of_the_tests() {
    let server = Server::start(|request| match (request.text().contains("answer-1"), request.turn()) {
        (true, 0) => call("run_command", json!({"command": send("kept")})),
        (false, 0) => call("run_command", json!({"command": send("")})),
        _ => say("Goal complete."),
    });
    let dock = dock_with_store(&server);
    let config = dock.read("t/task.toml");
    dock.write("t/task.toml", config + "[[steps]]\nname = \"s1\"\n[[steps]]\nname = \"s2\"\n");
    dock.write("t/steps/s1/instruction.md", "answer-1");
    dock.write("t/steps/s2/instruction.md", "answer-2");
    dock.write("t/steps/s1/tests/test.sh", checks(&[&format!("{} | grep '^kept,hidden|'", send("hidden"))]));
    dock.write("t/steps/s2/tests/test.sh", checks(&[&format!("{} | grep -x '|kept|kept'", send(""))]));
    dock.run_worker("").ok();
    assert_eq!(dock.successes("out"), json!([true]), "{:?}", dock.events("out", "graded"));
    assert_eq!(results(&server), ["[exit 0]\n|kept|kept\n"]);
    let task = server.requests().pop().unwrap().text();
    assert!(task.contains("not what they held only in memory: `store`"), "{task}");
    assert_eq!(projects(&dock), [""; 0]);
    dock.run("clean --saved out").ok();
    assert_eq!(dock.images(), [""; 0]);
}

#[test]
#[ignore = "needs Docker and Compose"]
fn a_service_has_only_the_tasks_network_and_the_variables_that_were_allowed() {
    let [opened, closed] = [(); 2].map(|()| Server::start(|_| Response::json(200, json!("reached"))));
    let listener = TcpListener::bind("0.0.0.0:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    // The first address of the project's own subnet, which this machine would have on an ordinary network.
    let knock = format!(
        "python3 -c \"import ipaddress as i, socket as s; own = s.gethostbyname('main'); \
         s.create_connection((str(i.ip_interface(own + '/26').network[1]), {}), 1)\" 2>/dev/null || echo no route",
        listener.local_addr().unwrap().port()
    );
    let post = |server: &Server| {
        let request = format!("r.Request('{}/chat/completions', b'{{}}')", server.url());
        format!(
            "no_proxy= NO_PROXY= python3 -c \"import urllib.request as r; print(r.urlopen({request}).status)\" 2>&1 | tail -1"
        )
    };
    let server = commanding_each(vec![format!("{}; {knock}; echo $OF_MAIN", get("http://probe/seen"))]);
    let mut dock = dock_with(&server);
    let probe =
        format!("{{ {}; {}; {knock}; env; }} >seen; exec python3 -m http.server 80", post(&opened), post(&closed));
    dock.write("t/environment/probe.sh", probe);
    dock.write("t/environment/.env", "OWN=\"from the task\"\n");
    let file = r#"
services:
  main: {environment: ["OF_MAIN=${ALLOWED}"]}
  probe:
    image: looparena-test-base
    working_dir: /tmp
    command: bash /probe.sh
    volumes: [{type: bind, source: probe.sh, target: /probe.sh}]
    environment: [ALLOWED, MOCK_API_KEY, "A=${MOCK_API_KEY:-unread}", "B=$${PATH}", "C=$OWN"]
    healthcheck: {test: [CMD, bash, -c, ": >/dev/tcp/127.0.0.1/80"], interval: 200ms, retries: 600}
"#;
    dock.write(FILE, file);
    dock.write("docker/config.json", r#"{"proxies": {"default": {"ftpProxy": "http://user:login@proxy.invalid"}}}"#);
    let config = dock.path("docker");
    dock.set("DOCKER_CONFIG", config.to_str().unwrap());
    dock.set("ALLOWED", "a$b");
    let address = opened.url().split('/').nth(2).unwrap().to_owned();
    dock.run_worker(&format!("--allow-env ALLOWED --allow-host {address}")).ok();
    let seen = results(&server).remove(0);
    let lines: Vec<_> = seen.lines().collect();
    assert!(lines[1] == "200" && lines[2].contains("403") && lines[3] == "no route", "{seen}");
    assert!(seen.contains("\nno route\na$b\n"), "{seen}");
    for variable in ["ALLOWED=a$b", "A=unread", "B=${PATH}", "C=from the task"] {
        assert!(lines.contains(&variable), "{variable}: {seen}");
    }
    assert!(!seen.contains("MOCK_API_KEY") && !seen.contains("login"), "{seen}");
    assert!(closed.count() == 0 && listener.accept().is_err());
}

#[test]
#[ignore = "needs Docker and Compose"]
fn a_service_that_cannot_start_is_named_before_any_model_call() {
    let server = commanding(&[]);
    let dock = dock_with_store(&server);
    dock.run_worker("--network host").exits(1).says("need a network of their own");
    dock.write("t/environment/store.py", "raise SystemExit('no room')");
    dock.run_worker("").exits(1).says("the service `store` exited with status 1").says("no room");
    dock.write("t/environment/store.py", STORE);
    dock.edit(FILE, "/80\"], interval: 200ms, retries: 600", "/81\"], interval: 200ms, retries: 2");
    dock.run_worker("").exits(1).says("the service `store` failed its health check");
    assert_eq!((server.count(), projects(&dock).len()), (0, 0));
}

#[test]
#[ignore = "needs Docker and Compose"]
fn a_lost_service_is_not_held_against_the_worker() {
    let (server, gate) = gated(vec![send("kept"), "true".into(), send("")], 1);
    let dock = dock_with_store(&server);
    let run = dock.spawn("run t --worker mock/worker -k 1 -o out --retry-delay 0.001");
    wait_until(|| server.count() == 2);
    docker(&format!("kill {}", store_of(&projects(&dock)[0])));
    gate.store(true, Ordering::Relaxed);
    Ran::of(run).ok();
    let suspended = dock.events("out", "suspended");
    assert!(suspended[0]["cause"].as_str().unwrap().contains("the service `store` was lost"), "{suspended:?}");
    assert_eq!(results(&server)[2], "[exit 0]\n|kept|kept\n", "it has its files, and has lost its memory");
    assert!(server.requests().pop().unwrap().text().contains("have restarted with their files"));
    assert_eq!(dock.successes("out"), json!([true]), "the tests need its memory, which a replay brings back");
    assert_eq!(projects(&dock), [""; 0]);
}

/// A test script that runs the Worker's `answer.sh`, and passes if that prints `kept`. It ends only once the engine
/// has seen any end of the service.
fn tests_of_answer_script() -> String {
    let is_alive_or_gone = format!("{} || while getent hosts store; do sleep 0.1; done", send(""));
    checks(&["bash answer.sh >printed; true", &is_alive_or_gone, "grep kept printed"])
}

#[test]
#[ignore = "needs Docker and Compose"]
fn work_that_kills_a_service_under_the_tests_fails_unless_any_work_does() {
    let server = Server::start(|request| {
        let kills_when_run = format!("cat >answer.sh <<'END'\n{}\nEND", send("die"));
        let command = if request.body["model"] == "arms" { send("armed") } else { kills_when_run };
        if request.turn() == 0 { call("run_command", json!({"command": command})) } else { say("Goal complete.") }
    });
    let dock = dock_with_store(&server);
    dock.write("t/tests/test.sh", tests_of_answer_script());
    let run = |flags: &str| dock.run(&format!("run t -k 1 --max-attempts 1 {flags}"));
    // The second kills it only through what it holds in memory.
    run("--worker mock/writes --worker mock/arms -o out").ok();
    let failures: Vec<_> = dock.events("out", "graded").iter().map(|it| it["verdict"]["failure"].clone()).collect();
    assert_eq!(
        (json!(failures), dock.successes("out")),
        (json!(["killed_service", "killed_service"]), json!([false, false]))
    );

    dock.edit("t/tests/test.sh", "bash answer.sh", &send("die"));
    std::fs::remove_dir_all(dock.path("t/solution")).unwrap();
    run("--worker nop -o faulty").exits(1).says("the service `store` was lost");
    assert_eq!((dock.successes("faulty"), projects(&dock).len()), (json!([null]), 0));
}

#[test]
#[ignore = "needs Docker and Compose"]
fn what_services_write_counts_toward_the_sandboxs_disk_limit() {
    // Each of the container, the service's own files and its volume stays under the limit.
    let server = commanding_each(vec![format!("head -c 20M /dev/zero >own; {}; sleep 60", send("24")), send("2000")]);
    let dock = dock_with_store(&server);
    dock.edit("t/task.toml", "[environment]\n", "[environment]\nstorage_mb = 40\n");
    dock.run_worker("").ok();
    assert!(results(&server)[0].contains("passing the sandbox's limit of 40 MB of disk"), "{:?}", results(&server));
    let ended = dock.events("out", "ended").remove(0);
    assert_eq!((&ended["ending"], dock.successes("out")), (&json!("workspace_too_large"), json!([false])));
    assert!(ended["detail"].as_str().unwrap().contains("the services were stopped"), "{ended}");
    assert_eq!(projects(&dock), [""; 0]);
}

#[test]
#[ignore = "needs Docker and Compose"]
fn an_agent_brings_back_what_a_crash_took_from_its_services() {
    let (goal, has_crashed) = (send("kept"), Arc::new(AtomicBool::new(false)));
    let gate = has_crashed.clone();
    let server = Server::start(move |request| match request.turn() {
        0 => drive::assign(&goal),
        _ => {
            wait_until(|| gate.load(Ordering::Relaxed));
            say(STOP)
        }
    });
    let dock = dock_with_store(&server);
    dock.edit("t/task.toml", &format!("docker_image = \"{BASE_IMAGE}\"\n"), "");
    dock.dockerfile("t", "COPY agent.py /app/\nWORKDIR /app");
    dock.write("t/environment/agent.py", include_str!("support/acp_agent.py"));
    let roles = "--worker 'acp:python3 agent.py' --reporter none --controller mock/boss";
    let run = dock.spawn(&format!("run t {roles} --network public -k 1 -o out"));
    wait_until(|| server.count() == 2);
    signal(&run, Signal::KILL);
    Ran::of(run);
    has_crashed.store(true, Ordering::Relaxed);
    dock.run("resume out").ok();
    assert!(dock.events("out", "services_lost")[0]["notice"].as_str().unwrap().contains("only in memory: `store`"));
    assert_eq!((dock.successes("out"), projects(&dock).len()), (json!([true]), 0));
}

/// Its `store` cannot start again once it has been sent `kept`. It also needs a mounted folder to hide the image's.
fn dock_with_breakable_store(server: &Server) -> Dock {
    let dock = dock_with_store(server);
    let refusals = "import os\nassert os.listdir('/etc/apt') == ['own']\n\
        assert not os.path.exists('/data/words') or 'kept' not in open('/data/words').read()\n";
    dock.write("t/environment/store.py", format!("{refusals}{STORE}"));
    dock.write("t/environment/settings/own", "");
    dock.edit(FILE, "\"words:/data\"", "\"words:/data\", \"./settings:/etc/apt:ro\"");
    dock
}

#[test]
#[ignore = "needs Docker and Compose"]
fn a_service_that_the_worker_left_unable_to_start_is_a_checks_result_and_fails_the_next_step() {
    let server = Server::start(|request| match (request.role(), request.turn()) {
        (Role::Worker, 0) => call("run_command", json!({"command": send("kept")})),
        (Role::Worker, _) => say("Goal complete."),
        (Role::Controller, turn @ (0 | 1)) => {
            let mut contract: Value = serde_json::from_str(ADVANCE).unwrap();
            contract["checks"] = if turn == 0 { json!(["true"]) } else { json!([]) };
            say(&contract.to_string())
        }
        _ => competent(request),
    });
    let dock = dock_with_breakable_store(&server);
    let config = dock.read("t/task.toml");
    dock.write("t/task.toml", config + "[[steps]]\nname = \"s1\"\n[[steps]]\nname = \"s2\"\n");
    for step in ["s1", "s2"] {
        dock.write(&format!("t/steps/{step}/instruction.md"), "answer-1");
        dock.write(&format!("t/steps/{step}/tests/test.sh"), dock.read("t/tests/test.sh"));
    }
    dock.run_worker("--controller mock/boss --controller-checks").ok();
    let checked = dock.events("out", "checked");
    assert_eq!(
        checked[0]["results"][0]["output"],
        "[not run: the sandbox cannot start on the files as they were left]"
    );
    let endings: Value = dock.events("out", "ended").iter().map(|event| event["ending"].clone()).collect();
    assert_eq!((endings, dock.successes("out")), (json!(["stopped", "setup_failed"]), json!([false])));
    assert_eq!(projects(&dock), [""; 0]);
}

#[test]
#[ignore = "needs Docker and Compose"]
fn an_interruption_changes_no_result_if_a_service_cannot_start_from_its_files() {
    let (server, gate) = gated(vec![send("kept"), "true".into(), send("")], 1);
    let dock = dock_with_breakable_store(&server);
    let run = dock.spawn("run t --worker mock/worker -k 1 -o out --retry-delay 0.001");
    wait_until(|| server.count() == 2);
    docker(&format!("kill {}", store_of(&projects(&dock)[0])));
    gate.store(true, Ordering::Relaxed);
    Ran::of(run).ok().says("replayed beside new services");
    assert_eq!(results(&server)[2], "[exit 0]\nkept|kept|kept\n");
    assert_eq!(dock.successes("out"), json!([true]));
    assert_eq!(projects(&dock), [""; 0]);
}

#[test]
#[ignore = "needs Docker and Compose"]
fn services_are_gone_after_a_crash_and_a_resume_replays_the_work() {
    let (server, gate) = gated(vec![send("kept"), send("")], 1);
    let dock = dock_with_store(&server).alone();
    let crash = |command: &str, requests: usize, before: &dyn Fn(&str)| {
        let run = dock.spawn(command);
        wait_until(|| server.count() == requests);
        let project = projects(&dock).remove(0);
        before(&project);
        signal(&run, Signal::KILL);
        Ran::of(run);
        project
    };
    let project = crash("run t --worker mock/worker -k 1 -o out", 2, &|project| {
        dock.run("clean").ok();
        assert!(!store_of(project).is_empty(), "`clean` leaves a live run alone");
    });
    wait_until(|| is_gone(&project));

    // As after a power cut, nothing is left that could remove them.
    let project = crash("resume out", 3, &|project| {
        let watchdog = output_of(Command::new("pgrep").args(["-f", &format!("sh looparena.project={project}")]));
        rustix::process::kill_process(Pid::from_raw(watchdog.parse().unwrap()).unwrap(), Signal::KILL).unwrap();
    });
    dock.run("clean").ok().says("removed the compose services");
    assert!(is_gone(&project));

    gate.store(true, Ordering::Relaxed);
    dock.run("resume out").ok();
    assert_eq!(results(&server)[1], "[exit 0]\nkept|kept|kept\n");
    assert_eq!(dock.successes("out"), json!([true]));
}

#[test]
#[ignore = "needs Docker and Compose"]
fn a_fork_has_the_files_that_the_services_had_at_its_control_point() {
    let server = Server::start(|request| match request.role() {
        Role::Worker if request.segment().1 == 0 => {
            call("run_command", json!({"command": send(&format!("w{}", request.turn()))}))
        }
        Role::Worker => say("Goal complete."),
        _ => competent(request),
    });
    let dock = dock_with_store(&server);
    dock.write("t/tests/test.sh", checks(&[&format!("{} | grep '|w0,w2$'", send(""))]));
    dock.run_worker("--controller mock/boss --forkable").ok();
    assert_eq!(results(&server).pop().unwrap(), "[exit 0]\nw0,w2|w0,w2|w0,w2\n");
    dock.run("fork out --run type3/t/mock+boss/0 --cycle 1 --controller mock/boss -o fork").ok();
    assert_eq!(results(&server).pop().unwrap(), "[exit 0]\nw2|w0,w2|w0,w2\n");
    assert_eq!([dock.successes("out"), dock.successes("fork")], [json!([true]), json!([true])]);
}

#[test]
#[ignore = "needs Docker and Compose"]
fn what_a_controllers_check_writes_to_a_service_does_not_reach_the_worker() {
    let server = Server::start(|request| match (request.role(), request.turn()) {
        (Role::Worker, turn) if request.segment().1 == 0 => {
            call("run_command", json!({"command": send(if turn == 0 { "kept" } else { "" })}))
        }
        (Role::Worker, _) => say("Goal complete."),
        (Role::Controller, turn @ (0 | 1)) => {
            let mut contract: Value = serde_json::from_str(ADVANCE).unwrap();
            contract["checks"] = if turn == 0 { json!([send("checked")]) } else { json!([]) };
            say(&contract.to_string())
        }
        _ => competent(request),
    });
    let dock = dock_with_store(&server);
    dock.run_worker("--controller mock/boss --controller-checks").ok();
    assert_eq!(dock.events("out", "checked")[0]["results"][0]["output"], "checked|kept,checked|kept,checked\n");
    assert_eq!(results(&server)[2], "[exit 0]\nkept|kept|kept\n");
    assert_eq!(dock.successes("out"), json!([true]));
}

#[test]
fn a_compose_file_that_asks_for_this_machine_is_refused_by_name() {
    let server = Server::start(competent);
    let lab = Lab::with(&server);
    lab.write("t/environment/shared/file", "");
    lab.write("t/environment/linked/Dockerfile", "");
    std::os::unix::fs::symlink("../tests", lab.path("t/environment/link")).unwrap();
    std::os::unix::fs::symlink("../../tests", lab.path("t/environment/linked/out")).unwrap();
    let refuses = |text: &str, cause: &str| {
        lab.write(FILE, text);
        lab.run_once("").exits(1).says("docker-compose.yaml").says(cause);
    };
    let of_service = |keys: &str| format!("services:\n  db: {{image: a, {keys}}}\n");
    for (reason, lines) in [
        (
            "asks for this machine's files",
            "env_file: a; secrets: [a]; configs: [a]; extends: {file: a}; volumes_from: [a]",
        ),
        ("asks for this machine's network", "network_mode: host; extra_hosts: ['a:host-gateway']; dns: [a]"),
        ("asks for privileges", "privileged: true; cap_add: [ALL]; devices: [a]; pid: host; ipc: host; gpus: all"),
        ("asks for privileges", "security_opt: [a]; sysctls: {a: 1}; use_api_socket: true; provider: {type: a}"),
        ("is not supported", "key_of_the_future: 1; Privileged: true; profiles: [a]"),
    ] {
        for line in lines.split("; ") {
            let key = line.split(':').next().unwrap();
            refuses(&of_service(line), &format!("`services.db.{key}` {reason}"));
            refuses(
                &format!("services:\n  db: {{image: a}}\n  main: {{{line}}}"),
                &format!("`services.main.{key}` {reason}"),
            );
        }
    }
    let outside = "asks for files outside the task's `environment` folder";
    for (keys, cause) in [
        ("volumes: ['/var/run/docker.sock:/s']", outside),
        ("volumes: ['../tests:/t']", outside),
        ("volumes: ['./absent/../../tests:/t']", outside),
        ("volumes: ['~/.ssh:/t']", outside),
        ("volumes: ['./link:/t']", outside),
        ("volumes: ['./linked:/t']", "is a link that leads out"),
        ("volumes: ['${UNSET:-/etc}:/t']", outside),
        ("volumes: [{type: bind, source: /etc, target: /t}]", outside),
        ("volumes: [{type: image, source: a, target: /t}]", "`services.db.volumes.type` must be"),
        ("volumes: ['elsewhere:/t']", "the volume `elsewhere` is not among"),
        ("build: ..", outside),
        ("build: https://example.invalid/a.git", outside),
        ("build: {dockerfile: ../task.toml}", outside),
        ("build: {network: host}", "`services.db.build.network` asks"),
        ("build: {ssh: [default]}", "`services.db.build.ssh` asks"),
        ("build: {additional_contexts: {a: /etc}}", "`services.db.build.additional_contexts` asks"),
        ("deploy: {resources: {reservations: {devices: [{}]}}}", "reservations.devices` asks"),
        ("ulimits: {rtprio: 99}", "`services.db.ulimits.rtprio` is not supported"),
        ("environment: {A: $MOCK_API_KEY}", "--allow-env MOCK_API_KEY"),
        ("command: 'echo ${MOCK_API_KEY}'", "--allow-env MOCK_API_KEY"),
        ("<<: {privileged: true}", "`services.db.privileged` asks"),
        ("networks: [back]", "their `networks` keep them apart"),
        ("depends_on: [main]", "names `main`"),
    ] {
        refuses(&of_service(keys), cause);
    }
    for (text, cause) in [
        ("include: [a.yaml]", "`include` asks"),
        ("secrets: {a: {environment: MOCK_API_KEY}}", "`secrets` asks"),
        ("configs: {a: {file: /etc/hosts}}", "`configs` asks"),
        ("volumes: {a: {external: true}}", "`volumes.a.external` asks"),
        ("volumes: {a: {driver_opts: {o: bind, device: /}}}", "`volumes.a.driver_opts` asks"),
        ("networks: {a: {external: true}}", "`networks.a.external` asks"),
        ("networks: {default: {driver: macvlan}}", "`networks.default.driver` asks"),
        ("services: {main: {volumes: ['/:/host']}}", "`services.main.volumes` mounts /host"),
        ("services: {main: {command: serve}}", "`services.main.command` is not supported"),
        ("services: {'../a': {image: a}}", "is not a name"),
        ("services: {db: {command: a}}", "needs an `image` or a `build`"),
        ("services: {a: &a {image: a, volumes: ['./shared:/s']}, b: *a}", "use a named volume"),
        ("services:\n\tdb: {}", "line 2"),
        ("[]", "must be a mapping"),
    ] {
        refuses(text, cause);
    }
    lab.write(FILE, of_service("privileged: false, x-note: a, ports: ['${UNSET}:80']"));
    lab.run_once("").exits(1).says("needs Docker, for its compose services");
    std::fs::rename(lab.path(FILE), lab.path("elsewhere.yaml")).unwrap();
    std::os::unix::fs::symlink("../../elsewhere.yaml", lab.path(FILE)).unwrap();
    lab.run_once("").exits(1).says(&format!("`docker-compose.yaml` {outside}"));
    assert_eq!(server.count(), 0);
}
