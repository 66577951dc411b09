//! The Worker's ten tools, and what its sandbox shows and hides.

use crate::support::*;

/// A Worker that makes these calls in order, and then hands back.
fn making(calls: Vec<(&'static str, Value)>) -> Server {
    Server::start(move |request| match calls.get(request.turn()) {
        Some((tool, arguments)) => call(tool, arguments.clone()),
        None => say("Goal complete."),
    })
}

fn shell(command: &str) -> (&'static str, Value) {
    ("run_command", json!({"command": command}))
}

fn results_of(server: &Server) -> Vec<String> {
    server.requests().pop().unwrap().results().into_iter().map(str::to_owned).collect()
}

/// Each result must hold the text beside its call. Returns the results.
#[track_caller]
fn check(sandbox: &str, script: Vec<((&'static str, Value), &str)>) -> Vec<String> {
    let server = making(script.iter().map(|(call, _)| call.clone()).collect());
    Lab::with(&server).run(&format!("run t --worker mock/worker -k 1 -o out --sandbox {sandbox}")).ok();
    let results = results_of(&server);
    assert_eq!(results.len(), script.len());
    for ((call, expected), result) in script.iter().zip(&results) {
        assert!(result.contains(expected), "{call:?} gave {result:?}, with no {expected:?}");
    }
    results
}

#[test]
fn files_are_read_listed_searched_and_compared() {
    check(
        "host",
        vec![
            (("get_status", json!({})), "[no changes]"),
            (("create", json!({"path": "src/new.py", "file_text": "needle = 1\n"})), "Wrote src/new.py (1 line)"),
            (("str_replace", json!({"path": "./notes.txt", "old_str": "first", "new_str": "1st"})), "Wrote"),
            (("str_replace", json!({"path": "notes.txt", "old_str": "line", "new_str": ""})), "occurs 2 times"),
            (("insert", json!({"path": "notes.txt", "insert_line": 1, "new_str": "between"})), "3 lines"),
            (
                ("read_file", json!({"path": "notes.txt", "start_line": "2", "max_lines": 1})),
                "2 | between\n[the file has 3",
            ),
            (("list_files", json!({})), "src/"),
            (("search", json!({"query": "need.e"})), "src/new.py:1:needle = 1"),
            (("search", json!({"query": "("})), "not a regular expression"),
            (("get_status", json!({})), "M notes.txt\nA src/new.py"),
            (("get_diff", json!({})), "-first line\n+1st line\n+between"),
            (("get_diff", json!({"path": "src"})), "+needle = 1"),
            (("read_file", json!({"path": "absent"})), "error: ./absent"),
            (("read_file", json!({"path": 7})), "`path` must be a string"),
        ],
    );
}

#[test]
fn edits_keep_line_ends_marks_and_modes() {
    check(
        "host",
        vec![
            (shell(r"printf 'a\r\nb\r\nc' > f; chmod 750 f; printf '\377' > binary"), "[exit 0]"),
            (("str_replace", json!({"path": "f", "old_str": "a\nb", "new_str": "x\ny"})), "Wrote"),
            (("insert", json!({"path": "f", "insert_line": 3, "new_str": "z"})), "Wrote"),
            (shell(r"tr '\r\n' RN < f; ls -l f"), "xRNyRNcRNzRN-rwxr-x---"),
            (shell(r"printf '\357\273\277a\r\nb\nc\r\n' > f"), "[exit 0]"),
            (("read_file", json!({"path": "f"})), "1 | a\n2 | b\n"),
            (("search", json!({"query": "^a$"})), "f:1:a"),
            (("get_diff", json!({"path": "f"})), "\n+a\n"),
            (("create", json!({"path": "f", "file_text": "A\nb\nc\n"})), "keeps its CRLF line ends"),
            (("str_replace", json!({"path": "f", "old_str": "A\nb\nc", "new_str": "A\nB\nc"})), "Wrote"),
            (("insert", json!({"path": "f", "insert_line": 0, "new_str": "top"})), "4 lines"),
            (shell(r"LC_ALL=C tr '\r\n\357\273\277' RNBOM < f"), "\nBOMtopRNARNBNcRN"),
            (("insert", json!({"path": "binary", "insert_line": 0, "new_str": "z"})), "not UTF-8"),
        ],
    );
}

fn nothing_a_worker_does_escapes_or_hangs(sandbox: &str) {
    let write = |path: &str| ("create", json!({"path": path, "file_text": "x"}));
    let results = check(
        sandbox,
        vec![
            (shell("ln -s / root; ln -s .. up; ln -s loop loop; mkfifo pipe"), "[exit 0]"),
            (("read_file", json!({"path": "root/etc/passwd"})), "outside the workspace"),
            (("read_file", json!({"path": "/etc/passwd"})), "outside the workspace"),
            (("list_files", json!({"path": "up"})), "outside the workspace"),
            (("search", json!({"query": "root:"})), "[no matches]"),
            (write("../escaped"), "outside the workspace"),
            (write("up/escaped"), "outside the workspace"),
            (write("loop"), "error"),
            (write(&"x".repeat(5000)), "error"),
            (write("a\0b"), "NUL"),
            (("read_file", json!({"path": "pipe"})), "not a regular file"),
            (shell("echo a\0b"), "NUL"),
            (shell(&format!("x={}; echo ${{#x}}", "a".repeat(300_000))), "300000"),
            (shell("cat; git init -q . && git -c user.name=a -c user.email=a@b commit --allow-empty"), "[exit 1]"),
            (shell("setsid sleep 600 & sleep 600 & echo started"), "started"),
            (
                ("run_command", json!({"command": "echo early; sleep 600", "timeout_sec": 1})),
                "killed after 1 s]\nearly",
            ),
            (shell("yes 日本語 | head -c 50000000 | tee wide | tr -d '\\n' > long; cat wide"), "bytes left out"),
            (shell("head -c 900000 long > cut; mv cut long; head -n 9000 wide > tall; rm wide"), "[exit 0]"),
            (("read_file", json!({"path": "long"})), "[line cut"),
            (("get_diff", json!({})), "left out"),
            (shell("truncate -s 40G disk"), "[exit 0]"),
            (("get_diff", json!({"path": "disk"})), "Binary files"),
            (shell("mkdir -p $(printf 'd/%.0s' $(seq 250))"), "[exit 0]"),
            (("get_status", json!({})), "the path to remove is d/d/"),
            (shell("rm -r d"), "[exit 0]"),
            (("search", json!({"query": "本", "max_results": 1e300})), "more"),
        ],
    );
    assert!(results.iter().all(|result| result.len() < 70_000));
}

#[test]
fn nothing_escapes_or_hangs_on_the_host() {
    nothing_a_worker_does_escapes_or_hangs("host");
}

#[test]
#[ignore = "needs bubblewrap"]
fn nothing_escapes_or_hangs_in_bubblewrap() {
    nothing_a_worker_does_escapes_or_hangs("bwrap");
}

#[test]
fn a_service_lives_only_for_its_check() {
    let service = json!({
        "service_command": "echo listening; while :; do touch alive; sleep 0.02; done",
        "check_command": "until test -e alive; do sleep 0.02; done; echo reached; exit 4",
        "ready_delay_sec": 0,
    });
    let results = check(
        "host",
        vec![
            (("run_service_check", service), "[exit 4]\nreached"),
            (shell("rm alive; sleep 0.2; ls"), "[exit 0]\nnotes.txt"),
        ],
    );
    assert!(results[0].contains("listening"));
}

#[test]
fn a_dead_sandbox_is_unscored_and_no_call_is_paid_for_after_it() {
    let server = making(vec![shell("kill -9 $PPID"), shell("true"), shell("true")]);
    let lab = Lab::with(&server);
    lab.run_once("--max-attempts 1").exits(1).says("sandbox_error");
    assert!(lab.runs("out")[0]["success"].is_null() && server.count() == 1);
    lab.run("resume out").ok();
    assert!(results_of(&server)[0].contains("was interrupted"));
}

#[test]
#[ignore = "needs bubblewrap"]
fn bubblewrap_shows_the_workspace_and_the_toolchains_and_nothing_of_ours() {
    let hunt = "grep -rIl -e 'EXPECTED' -e 'PRIVATE' /app /tmp /home /logs /tests /solution /etc $TOOLS 2>/dev/null; \
        env | grep -e PRIVATE -e _API_KEY -e EXPECTED; cat /proc/*/cmdline /proc/*/environ 2>/dev/null | grep -a -e 'answe[r]-' -e 's[k]-'; \
        ls -d $TOOLS/*/* /root /tests /solution 2>/dev/null; echo hunted";
    let plant = "mkdir -p /logs/verifier; echo 1 > /logs/verifier/reward.txt; echo '{\"reward\":1}' > /logs/verifier/reward.json";
    let server = making(vec![
        shell(hunt),
        shell("greet; touch $TOOLS/x"),
        shell("pkill -9 -f looparena; kill -9 -1"),
        shell(plant),
    ]);
    let mut lab = Lab::with(&server);
    // The task, the output folder and the keys all lie inside a folder that is mounted.
    lab.task("tools/t", 2);
    lab.task("tools/other", 2);
    lab.write("tools/bin/greet", "#!/bin/sh\necho hello\n");
    std::fs::set_permissions(lab.path("tools/bin/greet"), std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    lab.write("home/.ssh/id", "PRIVATE");
    let [home, tools] = ["home", "tools"].map(|name| lab.path(name).display().to_string());
    for (name, value) in [("HOME", home.as_str()), ("SECRET", "PRIVATE"), ("TOOLS", &tools)] {
        lab.set(name, value);
    }
    let run = "run tools/t tools/other --worker mock/worker -k 1 -o tools/out --sandbox bwrap";
    lab.run(&format!("{run} --mount .")).exits(1).says("would show your home folder");
    lab.run(&format!("{run} --worker-env MOCK_API_KEY")).exits(1).says("would hand a provider's key");
    lab.run(&format!("{run} --mount tools --worker-env TOOLS")).ok();
    let results = results_of(&server);
    assert_eq!(results[0], format!("[exit 0]\n{tools}/bin/greet\nhunted\n"), "in the second step");
    assert!(results[1].contains("hello") && results[1].contains("Read-only"), "{}", results[1]);
    let steps = &lab.runs("tools/out")[0]["steps"];
    assert_eq!(json!([steps[0]["tests_passed"], steps[1]["tests_passed"]]), json!([false, false]));
    assert_eq!(lab.events("tools/out", "attempt_started")[0]["isolation"]["sandbox"], "bwrap");
}
