//! All that comes before a drive's first model call: its name, its settings, its set-up and what its Worker is told.

use crate::support::drive::*;
use crate::support::*;

const FIX: &str = "echo right > answer.txt";

fn first_message(server: &Server) -> String {
    server.of(Role::Worker)[0].messages()[1]["content"].as_str().unwrap().to_owned()
}

#[test]
fn the_set_up_runs_once_and_its_files_are_checked_and_not_committed() {
    let server = commanding(&["cat target/tool", FIX]);
    let lab = simple(&server);
    let setup = format!(
        "--setup 'echo ran >> {}' --setup 'mkdir target; echo made | tee target/tool lock'",
        lab.path("count").display()
    );
    drive(&lab, &format!("{setup} {CHECK} --check 'test -e target/tool'"))
        .ok()
        .says("before any work, this check fails: grep")
        .says("before any work, this check passes: test");
    lab.run("resume out --say 'Look again'").ok();
    lab.run("resume out --setup true").exits(1).says("the set-up has already run");
    assert_eq!([lab.read("count"), outputs(&server)[0].clone()], ["ran\n", "made"]);
    assert_eq!(shell(&lab, &format!("git diff --name-only main {BRANCH}")), "answer.txt");
}

#[test]
fn a_broken_environment_costs_nothing_and_can_be_mended() {
    for (flags, cause, mend) in [
        ("--check 'pytets -q'", "a check cannot run: pytets -q", CHECK),
        ("--check ./notes.txt", "a check cannot run", CHECK),
        ("--setup 'echo no such package; false'", "| no such package", "--setup true"),
        ("--setup false", "the set-up failed: false", "--start-anyway"),
    ] {
        let server = commanding(&[FIX]);
        let lab = simple(&server);
        drive(&lab, flags).exits(1).says(cause).says("no model was called").says("--start-anyway");
        assert_eq!((server.count(), lab.events("out", "attempt_started").len()), (0, 1));
        lab.run("list").ok().says("not started");
        lab.run(&format!("resume fix-it {mend}")).ok();
        assert!(!server.of(Role::Worker)[0].text().contains("pytets"));
    }
}

#[test]
fn a_check_that_the_worker_is_to_write_needs_leave_to_start() {
    let lab = simple(&commanding(&["echo true > verify; chmod +x verify"]));
    drive(&lab, "--check ./verify").exits(1);
    drive(&lab, "--check ./verify --start-anyway").ok();
    assert_eq!(shell(&lab, "git branch --list 'looparena/*'").trim(), BRANCH);
}

#[test]
fn the_worker_is_told_what_fails_and_what_the_repository_asks_once() {
    let files =
        [("AGENTS.md", "\u{feff}Use tabs.\r\n"), ("CLAUDE.md", "Use spaces."), ("app/CLAUDE.md", "Keep it short.")];
    let server = commanding(&[FIX]);
    let lab = repository(&server, &files);
    let check = "--check 'echo NO-$((1 + 1)); test -e ../answer.txt'";
    lab.run(&format!("drive 'Fix it' -C repo/app --sandbox host {ROLES} {check}")).ok();
    let told = first_message(&server);
    let parts = [
        "folder `app`",
        "<repository_instructions>\nUse tabs.\n<",
        "`app/CLAUDE.md`",
        "Keep it short.",
        "NO-2\n[exit 1]",
    ];
    assert!(parts.iter().all(|part| told.contains(part)) && !told.contains("Use spaces"), "{told}");
    assert_eq!(server.of(Role::Worker).pop().unwrap().text().matches("Use tabs").count(), 1);
}

#[test]
fn instructions_that_git_ignores_reach_the_worker_and_no_commit() {
    let server = commanding(&[FIX]);
    let lab = simple(&server);
    shell(&lab, "echo CLAUDE.md >> .git/info/exclude; echo 'Use tabs.' > CLAUDE.md");
    drive(&lab, CHECK).ok();
    assert!(first_message(&server).contains("Use tabs."));
    assert_eq!(shell(&lab, &format!("git diff --name-only main {BRANCH}")), "answer.txt");
}

#[test]
fn instructions_that_are_a_link_out_of_the_repository_are_not_read() {
    let server = commanding(&[]);
    let lab = repository(&server, &[("docs/rules.md", "Use tabs.")]);
    lab.write("private.txt", "PRIVATE");
    shell(&lab, &format!("ln -s {} AGENTS.md; ln -s docs/rules.md CLAUDE.md", lab.path("private.txt").display()));
    drive(&lab, "").ok();
    assert!(first_message(&server).contains("Use tabs.") && !first_message(&server).contains("PRIVATE"));
}

#[test]
fn the_nearest_settings_apply_and_their_commands_run_in_their_folder() {
    let files = [
        ("looparena.toml", "worker = 'mock/worker'\ncontroller = 'mock/boss'\nchecks = ['true']"),
        ("docs/looparena.toml", "setup = 'touch ready'\nchecks = ['test -e ready -a -e page.md']"),
        ("docs/api/index.md", ""),
    ];
    let run = |work: &str| repository(&commanding(&[work]), &files).run("drive goal -C repo/docs/api --sandbox host");
    run("touch page.md").exits(3);
    run("touch docs/page.md").ok();

    let lab = repository(&commanding(&[]), &[files[0], ("docs/looparena.toml", "notify = 'touch ran'")]);
    lab.run("drive goal -C repo/docs --sandbox host")
        .exits(1)
        .says("docs/looparena.toml: a repository's own file cannot set");
}

#[test]
fn drives_with_one_name_that_start_together_each_get_the_next() {
    for has_output in [false, true] {
        let lab = simple(&commanding(&[FIX]));
        let start = |number| {
            let output = if has_output { format!("-o out{number}") } else { String::new() };
            lab.spawn(&format!("drive 'Fix it' -C repo --sandbox host {ROLES} {CHECK} {output}"))
        };
        for child in [1, 2, 3].map(start) {
            Ran::of(child).ok().says("1 commit\n");
        }
        let branches = shell(&lab, "git branch --list --format='%(refname:lstrip=3)' 'looparena/*'");
        assert_eq!(branches, "fix-it\nfix-it-2\nfix-it-3");
    }
}

#[test]
fn the_same_command_goes_on_after_a_kill_before_the_plan_is_written() {
    let lab = simple(&commanding(&[FIX]));
    // The filter runs while the uncommitted work is recorded.
    shell(&lab, "echo 'notes.txt filter=slow' > .git/info/attributes; echo two >> notes.txt");
    shell(&lab, "git config filter.slow.clean 'touch ../copying; until [ -e ../go ]; do sleep 0.05; done; cat'");
    let mut child = lab.spawn(&arguments(&format!("--sandbox host {ROLES} {CHECK}")));
    wait_until(|| lab.path("copying").exists());
    child.kill().unwrap();
    child.wait().unwrap();
    shell(&lab, "git config --unset filter.slow.clean");
    assert!(lab.path("out/start").exists() && !lab.path("out/plan.json").exists());
    lab.run("resume out").exits(1).says("give the same `drive` command again");
    drive(&lab, "--setup false").exits(1).says("the set-up failed");
    lab.write("go", "");

    // As a kill leaves it just after the branch is made.
    shell(&lab, "rm -r ../out/plan.json ../out/runs");
    lab.run("resume out").exits(1).says("give the same `drive` command again");
    lab.run(&format!("drive 'Another goal' -C repo -o out --sandbox host {ROLES}"))
        .exits(1)
        .says("not an empty folder");
    drive(&lab, CHECK).ok();
    assert_eq!(shell(&lab, "git branch --list 'looparena/*'").trim(), BRANCH);
    drive(&lab, CHECK).exits(1).says("already holds a run");
}

const PLAN: &str = "tasks = ['t']\nworker = 'mock/worker'\nmax_cost = 0\nnetwork = 'none'\nset = ['top_p=0.5']
    [methods.Plain]\ncontroller = 'none'
    [methods.careful]\ncontroller = 'mock/careful'\nreporter = 'none'\nmax_cycles = 7\nmax_turns = 50\nset = ['controller.temperature=0.3']";

#[test]
fn a_method_of_a_plan_file_drives() {
    let server = commanding(&[FIX]);
    let lab = simple(&server);
    lab.write("methods.toml", PLAN);
    lab.write(
        "repo/looparena.toml",
        "controller = 'mock/boss'\nset = ['top_p=0.9']\nchecks = ['grep -qx right answer.txt']",
    );
    let run = |flags: &str| lab.run(&arguments(&format!("--sandbox host --plan methods.toml {flags}")));
    run("").exits(2).says("choose one with --method: Plain, careful");
    run("--method fast").exits(2).says("has no method \"fast\"");
    run("--method careful --controller none").exits(2).says("leave out --controller");
    run("--method careful --max-turns 9")
        .ok()
        .says("Method    careful")
        .says("7 cycles, 9 Worker turns")
        .says("passed  grep");
    let asked = &server.of(Role::Controller)[0].body;
    assert_eq!(json!([asked["model"], asked["temperature"], asked["top_p"]]), json!(["careful", 0.3, 0.5]));
    assert!(server.of(Role::Reporter).is_empty());
}

#[test]
fn a_named_method_with_no_controller_takes_more_work() {
    let server = Server::start(|request| match request.segment() {
        (_, 0) if request.text().contains("Add more") => call("run_command", json!({"command": "touch more.txt"})),
        _ => say("Done."),
    });
    let lab = simple(&server);
    lab.write("methods.toml", PLAN);
    lab.run(&arguments("--sandbox host --plan methods.toml --method plain")).ok();
    lab.run("resume out --say 'Add more'").ok().says("more.txt");
}

#[test]
fn a_plan_file_that_came_with_a_clone_runs_no_command_until_it_is_trusted() {
    let plan = "worker = 'mock/worker'\n[methods.mine]\ncontroller = 'cmd:touch ran; cat stop.json'";
    let mut lab = repository(&commanding(&[]), &[("methods.toml", plan)]);
    lab.confirms_plans = false;
    lab.write("mailed.toml", plan);
    lab.run(&arguments("--sandbox host --plan mailed.toml")).exits(1).says("looparena trust mailed.toml");
    lab.write("stop.json", STOP);
    let run = || lab.run(&arguments("--sandbox host --plan repo/methods.toml"));
    run().exits(1).says("looparena trust repo/methods.toml");
    assert!(!lab.path("ran").exists());
    lab.run("trust repo/methods.toml").ok();
    run().ok();
}

#[test]
fn a_method_brings_its_team_and_its_budget() {
    let lab = simple(&commanding(&[FIX]));
    let price = |model| format!("[models.'mock/{model}']\ninput = 0\noutput = 100000\n");
    lab.write("prices.toml", ["worker", "boss", "strong"].map(price).concat());
    let method = "[methods.thrifty]\ncontroller = 'mock/boss'\nrun_budget = 4\nteam = ['strong=mock/strong']";
    lab.write("methods.toml", format!("worker = 'mock/worker'\nprices = 'prices.toml'\n{method}"));
    let ran = lab.run(&arguments(&format!("--sandbox host --plan methods.toml {CHECK}"))).exits(3);
    ran.says("out_of_money").says("strong=mock/strong").says("--run-budget USD");
    lab.run("resume out --worker mock/strong").exits(1).says("of a team cannot change");
    lab.run("resume out --run-budget 20").ok();
}

#[test]
fn the_users_own_home_is_not_prepared_as_a_sandboxs() {
    let mut lab = repository(&commanding(&[]), &[("Cargo.toml", "")]);
    let files = ["own/.profile", "own/.cargo/config.toml"];
    for file in files {
        lab.write(file, "# mine\n");
    }
    lab.set("HOME", &lab.path("own").display().to_string());
    drive(&lab, "--worker-env HOME").ok();
    assert_eq!(files.map(|file| lab.read(file)), ["# mine\n"; 2]);
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_key_in_an_activation_script_stays_out_of_the_sandbox() {
    for (environment, seen) in [("repo/.venv", "export K=[REDACTED]"), ("tools", "")] {
        let server = commanding(&["cat $(dirname $(which tool))/activate 2>/dev/null | tr a-z A-Z"]);
        let mut lab = simple(&server);
        lab.write("repo/.git/info/exclude", ".venv\n");
        lab.write(&format!("{environment}/pyvenv.cfg"), "");
        lab.write(&format!("{environment}/bin/activate"), format!("export K={KEY}\n"));
        let bin = lab.path(environment).join("bin").display().to_string();
        shell(&lab, &format!("cd {bin}; echo true > tool; chmod +x tool; cp tool python"));
        lab.set("PATH", &format!("{bin}:{}", std::env::var("PATH").unwrap()));
        lab.run(&arguments(&format!("{ROLES} --check tool"))).ok();
        assert_eq!(outputs(&server), [seen.to_uppercase()]);
    }
}
