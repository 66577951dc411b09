//! The Docker sandbox, against the real engine: its images, its containers, and what they leave behind.

use std::collections::BTreeSet;
use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use crate::support::docker::*;
use crate::support::*;
use rustix::process::Signal;
use sha2::{Digest, Sha256};

const NOBODY: u32 = 65_534;

/// Installs a program outside the workspace, and needs it once the flag is down. Until then it never answers.
fn installing() -> (Server, Arc<AtomicBool>) {
    let is_held = Arc::new(AtomicBool::new(true));
    let holds = is_held.clone();
    let server = Server::start(move |request| match request.turn() {
        _ if request.role() != Role::Worker => competent(request),
        0 => call("run_command", json!({"command": "echo 'echo answer-1' >/usr/bin/tool; chmod +x /usr/bin/tool"})),
        1 => say("I have looked."),
        2 if holds.load(Ordering::SeqCst) => Response::Stall(Vec::new()),
        2 => call("run_command", json!({"command": "tool >answer.txt"})),
        _ => say("Goal complete."),
    });
    (server, is_held)
}

/// A run into `dir` that has passed its first control point, and waits for the Worker.
fn held_run(dock: &Dock, server: &Server, dir: &str) -> Child {
    let held = || server.of(Role::Worker).iter().filter(|request| request.turn() == 2).count();
    let before = held();
    let child = dock.spawn(&format!("run t --worker mock/worker --controller fixed -k 1 -o {dir}"));
    wait_until(|| held() > before);
    child
}

#[test]
#[ignore = "needs Docker"]
fn docker_passes_the_conformance_test() {
    let dock = Dock::of(Lab::new());
    dock.run(&format!("doctor --sandbox docker --image {BASE_IMAGE}")).ok().says("ok       a closed sandbox");
    assert_eq!(dock.images(), [""; 0]);
}

#[test]
#[ignore = "needs Docker"]
fn the_tasks_user_workdir_and_limits_apply_and_the_harness_need_not_be_root() {
    let server = Server::start(|request| match request.turn() {
        0 => call("run_command", json!({"command": "echo $(id -un) $PWD $GREETING $MOCK_API_KEY; ls /sys/class/net"})),
        1 => call("create", json!({"path": "deep/answer.txt", "file_text": "answer-1"})),
        2 => call("run_command", json!({"command": "stat -c %U deep/*; mv deep/* .; chmod 600 *.txt; chmod 0 deep"})),
        3 => call("get_diff", json!({})),
        4 => call("run_command", json!({"command": "python3 -c 'b\"x\" * (300 << 20)'"})),
        _ => {
            let limits = "{{.HostConfig.NanoCpus}} {{.HostConfig.Memory}} {{.HostConfig.PidsLimit}}";
            let ours = docker("ps --quiet --filter label=test=limits");
            say(&docker(&format!("inspect --format '{limits}' {ours}")))
        }
    });
    let dock = Dock::of(Lab::with(&server));
    dock.dockerfile("t", "LABEL test=limits\nRUN useradd --uid 4321 coder\nWORKDIR /srv/code\nUSER coder");
    let settings = "[environment]\ncpus = 0.5\nmemory = \"128M\"\nenv = { GREETING = \"hello\" }\n";
    dock.edit("t/task.toml", "[environment]\n", settings);

    // The build folder may be closed to other users.
    fs::copy(env!("CARGO_BIN_EXE_looparena"), dock.path("looparena")).unwrap();
    let mut run = Command::new(dock.path("looparena"));
    run.args("run t --worker mock/worker -k 1 -o out".split(' ')).current_dir(dock.path("")).envs(dock.env.clone());
    if rustix::process::getuid().is_root() {
        for folder in ["", "tmp"] {
            fs::set_permissions(dock.path(folder), fs::Permissions::from_mode(0o777)).unwrap();
        }
        run.uid(NOBODY).gid(fs::metadata("/var/run/docker.sock").unwrap().gid());
    }
    Ran::of(run.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()).ok();

    assert_ne!(fs::metadata(dock.path("out/plan.json")).unwrap().uid(), 0);
    assert_eq!(dock.successes("out"), json!([true]));
    let results = results(&server);
    assert_eq!(results[0], "[exit 0]\ncoder /srv/code hello\nlo\n");
    assert_eq!(results[2], "[exit 0]\ncoder\n");
    assert!(results[3].contains("+answer-1") && results[4].starts_with("[exit 137]"), "{results:?}");
    assert!(fs::read_to_string(&dock.journals("out")[0]).unwrap().contains("500000000 134217728 4096"));
}

#[test]
#[ignore = "needs Docker"]
fn ctrl_c_leaves_no_container_and_a_resume_finds_what_was_installed() {
    let (server, is_held) = installing();
    let dock = dock_with(&server);
    let child = held_run(&dock, &server, "out");
    assert_eq!(dock.containers().len(), 1);
    signal(&child, Signal::INT);
    Ran::of(child).exits(130);
    assert_eq!(dock.containers(), [""; 0]);
    is_held.store(false, Ordering::SeqCst);
    assert!(!dock.run("resume out").ok().err.contains("rebuilt"));
    assert_eq!(dock.successes("out"), json!([true]));
    assert!(dock.images().iter().all(|tag| tag.starts_with("looparena-saved:")), "{:?}", dock.images());
    let isolation = json!({"sandbox": "docker", "network": "none", "image": image_id(BASE_IMAGE)});
    assert_eq!(dock.events("out", "attempt_started")[1]["isolation"], isolation);
}

#[test]
#[ignore = "needs Docker"]
fn clean_removes_the_containers_of_dead_owners_and_their_runs_still_resume() {
    let (server, is_held) = installing();
    let dock = dock_with(&server).alone();
    let kill = |mut child: Child| child.kill().and_then(|()| child.wait()).unwrap();
    let living = held_run(&dock, &server, "living");
    let in_use = dock.containers();
    kill(held_run(&dock, &server, "dead"));
    let stranger = docker(&format!("create {BASE_IMAGE} true"));
    dock.run("clean").ok().says("dead/runs");
    assert_eq!(docker(&format!("rm {stranger}")), stranger);
    assert_eq!(dock.containers(), in_use);

    // As `docker container prune` would, after a power cut.
    kill(living);
    docker(&format!("rm --force {}", in_use[0]));
    is_held.store(false, Ordering::SeqCst);
    assert!(!dock.run("resume dead").ok().err.contains("rebuilt"));
    dock.run("resume living").ok().says("rebuilt");
    assert_eq!([dock.successes("dead"), dock.successes("living")], [json!([true]), json!([true])]);

    assert_eq!(dock.images().len(), 4, "each run has its start and its end");
    fs::remove_dir_all(dock.path("dead")).unwrap();
    dock.run("clean --saved dead").ok();
    assert_eq!(dock.images().len(), 2);
    dock.run("clean --saved living").ok();
    assert_eq!(dock.images(), [""; 0]);
}

/// `clean --missing` reaches every panel of the engine, so the tests that move one take turns.
static MOVES: Mutex<()> = Mutex::new(());

/// Copies and then deletes, as a move to another file system does.
fn move_panel(dock: &Dock, from: &str, to: &str) {
    copy_panel(dock, from, to);
    fs::remove_dir_all(dock.path(from)).unwrap();
}

fn copy_panel(dock: &Dock, from: &str, to: &str) {
    output_of(Command::new("cp").arg("-r").arg(dock.path(from)).arg(dock.path(to)));
}

#[test]
#[ignore = "needs Docker"]
fn a_moved_panel_keeps_its_images_until_it_is_deleted_and_the_user_says_so() {
    let _turn = MOVES.lock();
    let (server, is_held) = installing();
    let dock = dock_with(&server);
    let child = dock.spawn("run t --worker mock/worker --controller fixed -k 1 --forkable -o out");
    wait_until(|| server.of(Role::Worker).iter().any(|request| request.turn() == 2));
    signal(&child, Signal::INT);
    Ran::of(child).exits(130);
    is_held.store(false, Ordering::SeqCst);
    let images = || BTreeSet::from_iter(dock.images());
    let before = images();

    move_panel(&dock, "out", "moved");
    dock.run("clean").ok().says(&format!("{}\n", dock.path("out").display())).says("clean --missing");
    // A new panel at the old path has a run of the same name.
    dock.run("run t --worker mock/worker --controller fixed -k 1 -o out").ok();
    dock.run("clean --saved out").ok();
    dock.run("clean --moved moved --missing").ok();
    assert_eq!(images(), before);

    move_panel(&dock, "moved", "again");
    assert!(!dock.run("resume again").ok().err.contains("rebuilt"));
    dock.run("clean --missing").ok();
    dock.run("grade again").ok();
    dock.run("fork again --run type3/t/fixed/0 --cycle 1 --controller fixed -o fork").ok();
    assert_eq!([dock.successes("again"), dock.successes("fork")], [json!([true]), json!([true])]);

    for dir in ["again", "fork"] {
        fs::remove_dir_all(dock.path(dir)).unwrap();
    }
    dock.run("clean --missing").ok();
    assert_eq!(dock.images(), [""; 0]);
}

#[test]
#[ignore = "needs Docker"]
fn a_killed_runs_container_follows_a_move_and_is_not_taken_by_a_copy() {
    let _turn = MOVES.lock();
    let (server, is_held) = installing();
    let dock = dock_with(&server);
    let mut child = held_run(&dock, &server, "out");
    is_held.store(false, Ordering::SeqCst);
    let container = dock.containers();
    copy_panel(&dock, "out", "copy");
    dock.run("trust copy").ok();
    dock.run("resume copy").ok().says("rebuilt");
    let with_copy = dock.images().len();
    dock.run("clean --saved copy").ok();
    assert_eq!((dock.containers(), dock.images().len()), (container.clone(), with_copy - 1));

    fs::rename(dock.path("out"), dock.path("moved")).unwrap();
    child.kill().and_then(|()| child.wait()).unwrap();
    wait_until(|| docker(&format!("ps --quiet --filter id={}", container[0])).is_empty());
    dock.run("clean").ok();
    assert_eq!(dock.containers(), container);
    assert!(!dock.run("resume moved").ok().err.contains("rebuilt"));
    assert_eq!([dock.successes("copy"), dock.successes("moved")], [json!([true]), json!([true])]);
    dock.run("clean --saved moved --saved copy").ok();
    assert_eq!(dock.images(), [""; 0]);
}

#[test]
#[ignore = "needs Docker"]
fn a_retry_goes_on_in_the_same_container() {
    let server = Server::start(|request| match request.number {
        0 => call("run_command", json!({"command": "hostname >/opt/first || cat /etc/hostname >/opt/first"})),
        1 => Response::error(503, "busy"),
        2 => call("run_command", json!({"command": "cmp /etc/hostname /opt/first && echo answer-1 >answer.txt"})),
        _ => say("Goal complete."),
    });
    let dock = dock_with(&server);
    dock.run_worker("--max-retries 0 --max-wait 0").ok();
    assert_eq!(dock.events("out", "attempt_started").len(), 2);
    assert_eq!(dock.successes("out"), json!([true]));
}

#[test]
#[ignore = "needs Docker"]
fn an_interrupted_check_leaves_nothing() {
    let dock = dock_with(&Server::start(competent));
    dock.write("t/tests/test.sh", "sleep 600");
    let child = dock.spawn("check t");
    wait_until(|| dock.containers().len() > 1 && !dock.images().is_empty());
    signal(&child, Signal::INT);
    Ran::of(child).exits(130);
    assert_eq!(dock.images(), [""; 0]);
}

#[test]
#[ignore = "needs Docker"]
fn an_image_that_cannot_serve_stops_the_command_before_any_call() {
    let server = Server::start(competent);
    let dock = Dock::of(Lab::with(&server));
    dock.run_worker("--sandbox docker").exits(1).says("name one with --image");
    dock.run_worker("--image 'no such/../name'").exits(1).says("not the name of an image");
    dock.write("t/task.toml", "[agent]\nuser = \"stranger\"\n");
    dock.run_worker(&format!("--image {BASE_IMAGE}")).exits(1).says("stranger");
    dock.dockerfile("t", "RUN echo the compiler says no; false");
    dock.run_worker("").exits(1).says("Step 2/2").says("the compiler says no");
    dock.run_worker("--sandbox host").exits(1).says("needs Docker");
    dock.dockerfile("t", "VOLUME /data");
    dock.run_worker("").exits(1).says("VOLUME /data");
    assert_eq!(server.count(), 0);
    assert!(!dock.path("out").exists());
}

#[test]
#[ignore = "needs Docker with BuildKit"]
fn buildkit_syntax_is_built_and_a_new_base_gives_a_new_image() {
    let mut dock = Dock::of(Lab::new());
    // The system's own command is the one that comes with BuildKit.
    dock.set("PATH", &format!("/usr/bin:{}", std::env::var("PATH").unwrap()));
    let base = format!("looparena-test-moving:{}", std::process::id());
    dock.task("t", 1);
    dock.write("t/environment/Dockerfile", format!("FROM {base}\r\nCOPY --chmod=700 notes.txt /\r\n"));
    dock.write("t/tests/test.sh", "echo $(($(stat -c %a /notes.txt) == 700)) >/logs/verifier/reward.txt");
    let _base = Tag::stand_in(&base);
    dock.run("run t --worker nop -k 1 -o out").ok().says("COPY --chmod");
    assert_eq!(dock.successes("out"), json!([true]));
    assert!(!dock.run("run t --worker nop --preflight-only").ok().err.contains("building"));
    dock.dockerfile("newer", "ENV NEWER=1");
    docker(&format!("build --quiet --tag {base} {:?}", dock.path("newer/environment")));
    dock.run("run t --worker nop --preflight-only").ok().says("building");
}

/// Serves one image of one file, whose content is new to the engine. Gives the registry's address.
fn registry(content: &str) -> String {
    let digest = |bytes: &[u8]| format!("sha256:{}", hex::encode(Sha256::digest(bytes)));
    let (mut layer, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
    header.set_size(content.len() as u64);
    layer.append_data(&mut header, "file", content.as_bytes()).unwrap();
    let layer = layer.into_inner().unwrap();
    let config =
        json!({"architecture": "amd64", "os": "linux", "rootfs": {"type": "layers", "diff_ids": [digest(&layer)]}});
    let config = config.to_string().into_bytes();
    let media = |kind| format!("application/vnd.oci.image.{kind}");
    let part = |kind, bytes: &[u8]| json!({"mediaType": media(kind), "size": bytes.len(), "digest": digest(bytes)});
    let parts = (part("config.v1+json", &config), part("layer.v1.tar", &layer));
    let manifest = json!({"schemaVersion": 2, "config": parts.0, "layers": [parts.1]}).to_string().into_bytes();
    let mut files: Vec<_> = [layer, config, manifest.clone()].map(|bytes| (digest(&bytes), bytes)).into();
    files.extend([("/v2/ ".into(), Vec::new()), ("/known/manifests/latest".into(), manifest)]);
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            // The engine tries TLS first, and goes on without it.
            let mut request = [0; 8192];
            let length = stream.read(&mut request).unwrap_or(0);
            let request = String::from_utf8_lossy(&request[..length]);
            let file = files.iter().find(|(name, _)| request.contains(name));
            let (status, body) = file.map_or((404, &[][..]), |(_, body)| (200, body));
            let (kind, length) = (media("manifest.v1+json"), body.len());
            let head = format!(
                "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-type: {kind}\r\ncontent-length: {length}\r\n\r\n"
            );
            stream.write_all(&[head.as_bytes(), body].concat()).ok();
        }
    });
    address
}

#[test]
#[ignore = "needs Docker"]
fn a_missing_image_is_pulled_with_progress_and_must_have_bash() {
    let server = Server::start(competent);
    let dock = Dock::of(Lab::with(&server));
    let address = registry(dock.path("").to_str().unwrap());
    let _pulled = Tag::of(&format!("{address}/known"));
    dock.run_worker(&format!("--image {address}/unknown")).exits(1).says("cannot pull it");
    dock.run_worker(&format!("--image {address}/known")).exits(1).says("Pull complete").says("must have bash");
    assert!(!dock.path("out").exists());
}

#[test]
fn a_missing_engine_is_named_with_its_mend() {
    let mut lab = Lab::new();
    lab.task("t", 1);
    lab.write("t/environment/Dockerfile", "FROM debian\n");
    lab.set("DOCKER_HOST", &format!("unix://{}", lab.path("absent.sock").display()));
    for command in ["run t --worker nop", "check t", "clean"] {
        lab.run(command).exits(1).says("cannot reach Docker; start it");
    }
}

#[test]
fn the_engine_is_the_one_that_the_docker_command_would_use() {
    let mut lab = Lab::new();
    let socket = |name: &str| format!("unix://{}", lab.path(&format!("{name}.sock")).display());
    let hosts = [("current", socket("current")), ("named", socket("named")), ("far", "ssh://me@far.invalid".into())];
    let direct = socket("direct");
    for (name, host) in hosts {
        let context = json!({"Name": name, "Endpoints": {"docker": {"Host": host}}});
        lab.write(
            &format!("config/contexts/meta/{}/meta.json", hex::encode(Sha256::digest(name))),
            context.to_string(),
        );
    }
    lab.write("config/config.json", "\u{feff}{\"currentContext\": \"current\"}\r\n");
    lab.set("DOCKER_CONFIG", lab.path("config").to_str().unwrap());
    let settings = [
        ("DOCKER_CONTEXT", "", "current.sock, from the Docker context `current`"),
        ("DOCKER_CONTEXT", "named", "named.sock"),
        ("DOCKER_CONTEXT", "absent", "there is no Docker context `absent`"),
        ("DOCKER_CONTEXT", "far", "ssh://far.invalid, which the Docker context `far` names: only unix://"),
        ("DOCKER_HOST", &direct, "direct.sock, from DOCKER_HOST"),
    ];
    lab.set("DOCKER_HOST", "");
    for (name, value, said) in settings {
        lab.set(name, value);
        lab.run("clean").exits(1).says(said);
    }
}

#[test]
#[ignore = "needs Docker"]
fn a_dry_run_builds_and_pulls_nothing() {
    let dock = Dock::of(Lab::new());
    dock.task("t", 2);
    dock.dockerfile("t", "RUN exit 7");
    let run = "run t --worker oracle --setting type2 --setting type3";
    let ran = dock.run(&format!("{run} --dry-run")).ok().says("6 runs");
    assert!(!ran.err.contains("exit 7") && !ran.err.contains("could not start"), "{}", ran.err);
    dock.run(&format!("{run} --preflight-only")).exits(1).says("exit 7");
}
