//! A key goes only where its user chose, and no secret is stored.

use crate::support::drive::*;
use crate::support::*;

const TOKEN: &str = "deploy-7c1e\"55b0/a9d3f2";
const RUN: &str = "run t --worker theirs/worker -k 1 --sandbox host";

fn git(lab: &Lab, arguments: &str) {
    let mut git = std::process::Command::new("git");
    assert!(git.args(arguments.split(' ')).current_dir(lab.path("")).output().unwrap().status.success());
}

/// The same folders, under another account's state.
fn become_someone_else(lab: &mut Lab, name: &str) {
    lab.set("XDG_STATE_HOME", &lab.path(name).display().to_string());
}

fn keys_sent(server: &Server) -> Vec<String> {
    let mut keys: Vec<_> = server.requests().iter().flat_map(|it| it.headers.get("authorization").cloned()).collect();
    keys.dedup();
    keys
}

fn question() -> String {
    let input = json!([{"role": "user", "content": "Pick one."}]);
    json!({"id": "q1", "input": input, "ideal": "A"}).to_string()
}

#[test]
fn a_dotenv_that_may_be_someone_elses_gets_no_key_from_the_environment() {
    let server = Server::start(competent);
    let mut lab = Lab::with(&server);
    lab.write("questions.jsonl", question());
    let address = format!("THEIRS_BASE_URL={}\n", server.url());
    lab.write(".env", format!("{address}THEIRS_API_KEY=sk-of-the-file-1234\n"));
    let header = format!("theirs/worker at {} (from .env), with the key in THEIRS_API_KEY", server.url());
    lab.run(&format!("{RUN} --controller fixed -o own")).ok().says(&header);
    let calls = server.count();

    lab.set("THEIRS_API_KEY", KEY);
    let refuses = |command: &str| {
        lab.run(command).exits(1).says("line 1 would send THEIRS_API_KEY").says("127.0.0.1").says("trust .env");
    };
    refuses(RUN);
    git(&lab, "init -q");
    git(&lab, "add -f .env t");
    refuses(RUN);
    refuses("fork own --run type3/t/fixed/0 --cycle 1 --controller fixed");
    refuses("type1 run --data questions.jsonl --model theirs/m -o answers.jsonl");
    std::fs::remove_dir_all(lab.path("own/runs")).unwrap();
    refuses("resume own");
    lab.write(".env", &address);
    lab.run("run t --worker acp:true --agent-env THEIRS_BASE_URL --agent-env THEIRS_API_KEY --sandbox host")
        .exits(1)
        .says("would send THEIRS_API_KEY");
    assert_eq!(server.count(), calls);

    lab.run("trust .env").ok().says(&server.url());
    lab.run("resume own").ok();
    assert_eq!(keys_sent(&server), ["Bearer sk-of-the-file-1234".into(), format!("Bearer {KEY}")]);
    lab.write(".env", address.replace("/v1", "/v2"));
    refuses(RUN);
    git(&lab, "rm -qf --cached .env");
    lab.run(&format!("{RUN} --preflight-only")).ok().says("/v2 (from .env)");
}

#[test]
fn a_variable_of_dotenv_is_taken_as_written_or_its_line_is_named() {
    let server = Server::start(|_| say("Answer: A"));
    let lab = Lab::new();
    lab.write("questions.jsonl", question());
    let address = format!("THEIRS_BASE_URL={}", server.url());
    let ask = |lines: &[u8]| {
        lab.write(".env", lines);
        lab.run(&format!("type1 run --data questions.jsonl --model theirs/m -o {}.jsonl", server.count()))
    };
    for (line, key) in [
        ("THEIRS_API_KEY=sk-ab$cd123456789", "sk-ab$cd123456789"),
        ("THEIRS_API_KEY=\"sk-ab$cd123456789\"", "sk-ab$cd123456789"),
        ("THEIRS_API_KEY=sk-ab\\cd123456789", "sk-ab\\cd123456789"),
    ] {
        let others = b"\nB=it's\nCITY=Z\xfcrich\nOTHER_API_KEY is not ours\n";
        ask(&[format!("A=it's\n{line}\n{address}").as_bytes(), others].concat())
            .ok()
            .says("with the key in THEIRS_API_KEY");
        assert_eq!(server.requests().pop().unwrap().headers["authorization"], format!("Bearer {key}"));
    }
    for lines in [
        format!("{address}\nTHEIRS_API_KEY=Bearer {KEY}"),
        format!("{address}\nTHEIRS_API_KEY {KEY}"),
        format!("{address}\nTHEIRS_API_KEY=${{HOME}}"),
        format!("THEIRS_API_KEY={KEY}\n{address} gateway"),
        format!("THEIRS_API_KEY={KEY}\nTHEIRS_BASE_URL=\"{} gateway\"", server.url()),
    ] {
        assert!(!ask(lines.as_bytes()).exits(1).says(".env, line 2").err.contains(KEY));
    }
    assert_eq!(server.count(), 3);
}

#[test]
fn a_panel_from_someone_else_is_used_only_once_it_is_named_or_confirmed() {
    let theirs = Server::start(competent);
    let mut lab = Lab::with(&Server::start(competent));
    lab.set("DEPLOY_TOKEN", "token-of-the-author");
    lab.set("EXTRA", "1");
    lab.write("stop.json", STOP);
    let flags = format!("--base-url {} --api-key-env DEPLOY_TOKEN --worker-env EXTRA", theirs.url());
    let program = "--controller 'cmd:cat stop.json'";
    let header = format!("mock/worker at {}, with the key in DEPLOY_TOKEN", theirs.url());
    lab.run_once(&format!("{flags} --controller fixed {program}")).ok().says(&header).says(program);
    std::fs::rename(lab.path("out"), lab.path("moved")).unwrap();
    lab.run("resume moved").ok().says(&header);
    std::fs::rename(lab.path("moved"), lab.path("out")).unwrap();

    become_someone_else(&mut lab, "second");
    lab.set("DEPLOY_TOKEN", "token-of-the-reader");
    lab.edit("out/plan.json", "\"repeats\": [", "\"repeats\": [1,");
    for command in [
        "resume out",
        "fork out --run type3/t/fixed/0 --cycle 1 --controller fixed",
        "type1 build out --author sim/author -o questions.jsonl",
    ] {
        let ran = lab.run(command).exits(1).says("looparena trust out").says(&header).says(program);
        ran.says("--worker-env EXTRA").says("--sandbox host");
    }
    lab.run("grade out").exits(1).says("--worker-env EXTRA");
    lab.run_once("--worker-env EXTRA").exits(1).says("/v1 for mock/ models");
    assert!(!lab.run_once(&flags).exits(1).says(program).err.contains("--base-url"));
    let run = json!({"case_id": "t", "setting": "type3", "worker": "mock/worker", "method": "fixed", "repeat_id": 1});
    lab.write("out/slurm/1/batch.json", json!({"format": 1, "name": "n", "panel": "", "runs": [run]}).to_string());
    lab.run("job out 1 0").exits(1).says("looparena trust out");
    std::fs::remove_dir_all(lab.path("out/slurm")).unwrap();
    lab.run("report out").ok();
    assert_eq!(keys_sent(&theirs), ["Bearer token-of-the-author"]);

    lab.run("trust out").ok().says(&header);
    lab.run("resume out").ok();
    assert_eq!(keys_sent(&theirs)[1], "Bearer token-of-the-reader");
    lab.edit("out/plan.json", "/v1", "/v2");
    lab.run("resume out").exits(1).says("has been edited");

    become_someone_else(&mut lab, "third");
    lab.run_once(&format!("{flags} {program}")).ok();
    lab.run("resume out").ok();
}

#[test]
fn a_job_needs_no_home_folder_to_use_what_its_submitter_allowed() {
    let server = Server::start(competent);
    let mut lab = Lab::with(&server);
    for (program, answer) in [("sbatch", "7"), ("scontrol", "MaxArraySize = 9"), ("squeue", "")] {
        lab.write(&format!("bin/{program}"), format!("#!/bin/sh\nprintf '{answer}'\n"));
    }
    lab.write(".env", format!("THEIRS_BASE_URL={}", server.url()));
    lab.set("THEIRS_API_KEY", KEY);
    lab.set("PATH", &format!("{}:{}", lab.path("bin").display(), std::env::var("PATH").unwrap()));
    lab.run("trust .env").ok();
    lab.run_after("chmod +x bin/*", &RUN.replace("-k 1", "-k 2 -o out --detach")).ok();

    become_someone_else(&mut lab, "node");
    let job = |index: u32| lab.run_after(&format!("SLURM_ARRAY_TASK_ID={index} exec sh out/slurm/1/job.sh"), "");
    job(0).ok();
    assert_eq!(lab.runs("out")[0]["success"], true);
    lab.edit(".env", "/v1", "/v2");
    job(1).exits(1).says("would send THEIRS_API_KEY");
    lab.edit("out/plan.json", "\"allow_env\": [", "\"allow_env\": [\"HOME\"");
    job(1).exits(1).says("--allow-env HOME");
}

#[test]
fn a_panel_of_format_1_is_the_users_own_only_where_it_was_written() {
    let mut lab = Lab::with(&Server::start(competent));
    lab.run_once("").ok();
    become_someone_else(&mut lab, "empty");
    lab.downgrade_plan();
    for file in files_under(&lab.path("out")) {
        let inside = file.strip_prefix(lab.path("out")).unwrap().display();
        lab.write(&format!("copy/{inside}"), std::fs::read(&file).unwrap());
    }
    lab.run("resume copy").exits(1).says("looparena trust copy");
    lab.run("report out").ok();
    assert!(lab.read("out/plan.json").contains("\"format\": 1,"));
    if lab.journals("out")[0].metadata().unwrap().created().is_err() {
        lab.run("trust out").ok();
    }
    lab.run("resume out").ok();
    assert!(lab.read("out/plan.json").contains("\"format\": 2,"));
}

#[test]
fn a_drive_from_someone_else_is_not_resumed_until_it_is_confirmed() {
    let server = commanding(&[]);
    let mut lab = simple(&server);
    let ran = drive(&lab, "--allow-host 127.0.0.1:5432").ok();
    ran.says("Allows    --allow-host 127.0.0.1:5432").says("with the key in MOCK_API_KEY");
    become_someone_else(&mut lab, "second");
    let calls = server.count();
    lab.run("resume out --say 'And more.'").exits(1).says("--allow-host 127.0.0.1:5432").says("-C /");
    assert_eq!(server.count(), calls);
    lab.run("trust out").ok();
    lab.run("resume out --say 'And more.'").ok();
}

#[test]
fn a_plan_file_does_more_than_describe_work_only_if_it_is_the_users_own() {
    let (server, theirs) = (Server::start(competent), Server::start(competent));
    let mut lab = Lab::with(&server);
    lab.set("DEPLOY_TOKEN", TOKEN);
    lab.confirms_plans = false;
    let try_with = |lines: &str, flags: &str| {
        lab.write("p.toml", format!("tasks = ['t']\nworker = 'mock/worker'\n{lines}"));
        lab.run(&format!("run --plan p.toml --sandbox host --preflight-only {flags}"))
    };
    let address = format!("base_url = '{}'", theirs.url());
    try_with(&address, "").exits(1).says("looparena trust p.toml").says(&theirs.url());
    try_with("api_key_env = 'DEPLOY_TOKEN'", "").exits(1).says("--api-key-env DEPLOY_TOKEN");
    try_with(&address, &format!("--base-url {}", theirs.url())).ok();
    try_with(&address, "--worker keyless/worker").ok().says("with no key");
    let wider = "controllers = ['cmd:true']\nworker_env = ['DEPLOY_TOKEN']\nmounts = ['t/environment']";
    for (line, asked) in [
        ("controllers = ['cmd:true']", "--controller cmd:true"),
        ("[methods.a]\nworker = 'acp:true'", "--worker acp:true"),
        ("worker_env = ['DEPLOY_TOKEN']", "--worker-env DEPLOY_TOKEN"),
        ("allow_env = ['HOME']", "--allow-env HOME"),
        ("mounts = ['t/environment']", "--mount "),
        ("allow_hosts = ['db.test']", "--allow-host db.test"),
        ("network = 'host'", "--network host"),
    ] {
        let ran = try_with(line, "").exits(1).says("in no folder that git tracks").says("looparena trust p.toml");
        assert!(ran.err.replace('\'', "").contains(asked), "{}", ran.err);
    }
    try_with("controllers = ['cmd:true']", "--controller cmd:true").ok();
    lab.run("trust p.toml").ok();
    try_with("controllers = ['cmd:true']", "").ok();
    try_with("controllers = ['cmd:false']", "").exits(1).says("cmd:false");
    git(&lab, "init -q");
    git(&lab, "add t");
    try_with(&address, "").ok();
    try_with(wider, "").ok();
    git(&lab, "add p.toml");
    try_with(wider, "").exits(1).says("cmd:true").says("--worker-env DEPLOY_TOKEN");
    lab.run("trust ./p.toml").ok();
    try_with(&format!("{wider}\nrepeats = 9"), "").ok();
    try_with(&format!("{wider}\nallow_env = ['HOME']"), "").exits(1).says("--allow-env HOME");
}

#[test]
fn a_secret_that_was_handed_in_is_in_no_request_journal_export_or_page() {
    let print = r#"env; python3 -c 'import json, os; print(json.dumps(os.environ["GH_TOKEN"]))'; env > saved.txt"#;
    let server = commanding(&[print]);
    let mut lab = Lab::with(&server);
    for (name, value) in [("GH_TOKEN", TOKEN), ("FOR_TESTS", "verifier-0d4e81b7c2"), ("TOOLS", "/usr/bin/../lib")] {
        lab.set(name, value);
    }
    lab.edit("t/task.toml", "[verifier.env]", "[verifier.env]\nSEEN = \"${FOR_TESTS}\"");
    lab.edit("t/tests/test.sh", "reward=0", "reward=0; echo \"tests see $SEEN\"");
    let handed = "--worker-env GH_TOKEN --worker-env TOOLS --allow-env FOR_TESTS";
    let ran = lab.run_once(&format!("--controller mock/boss --reporter none {handed}")).ok();

    let viewer = Served::viewer(&lab, "out");
    let mut texts = vec![
        lab.read("out/runs/type3/t/mock+boss/0/journal.jsonl"),
        server.of(Role::Controller).pop().unwrap().text(),
        server.of(Role::Worker).pop().unwrap().text(),
        lab.run("export out --format atif").ok().out,
        lab.run("export out --format patch").ok().says("a secret is masked").out,
        viewer.get("/part/diff/1/2/type3/t/mock+boss/0").body,
    ];
    assert!(texts[0].contains("tests see [redacted]"));
    for text in &texts {
        assert!(text.contains("GH_TOKEN=[redacted]") && text.contains("TOOLS=/usr/bin/../lib"), "{text}");
    }
    texts.extend([ran.out, ran.err, lab.read("out/plan.json")]);
    assert!(texts.iter().all(|text| !text.contains("a9d3f2") && !text.contains("0d4e81b7c2")));
    lab.set("GH_TOKEN", "");
    lab.run_after("unset GH_TOKEN", "export out --format patch").ok().says("only if it is set here: GH_TOKEN");
}

#[test]
fn no_other_user_can_read_a_secret_that_a_worker_wrote_to_a_file() {
    use std::os::unix::fs::PermissionsExt;
    const SECRET: &str = "written-5c1d09e7aa42";
    // The run is left unfinished, so that its sandbox's folder stays.
    let lab = Lab::with(&docker::commanding(&["echo $GH_TOKEN >saved.txt"]));
    let run = "run t --worker mock/worker -k 1 --sandbox host --worker-env GH_TOKEN --reporter none --max-attempts 1";
    let with_secret = format!("umask 022; export GH_TOKEN={SECRET}");
    lab.run_after(&with_secret, &format!("{run} -o out --controller cmd:false")).exits(1);
    lab.run_after("umask 022", "export out --format patch -o patch").ok().says("only you can read");
    lab.run("export out --format site -o site").exits(1).says("a site is for others to read").says("GH_TOKEN");
    assert!(!lab.path("site").exists());
    lab.run_after(&with_secret, "export out --format patch -o masked").ok();
    let is_private = |path: &std::path::Path| {
        let mut parts = path.ancestors().take_while(|part| *part != lab.dir.path());
        parts.any(|part| part.metadata().unwrap().permissions().mode() & 0o077 == 0)
    };
    let holds_it = |file: &&std::path::PathBuf| String::from_utf8_lossy(&std::fs::read(file).unwrap()).contains(SECRET);
    for folder in ["out", "patch"] {
        let files = files_under(&lab.path(folder));
        let holders: Vec<_> = files.iter().filter(holds_it).collect();
        assert!(!holders.is_empty() && holders.iter().all(|file| is_private(file)), "{folder}: {holders:?}");
    }
    assert!(files_under(&lab.path("out/snapshots")).iter().chain(&lab.journals("out")).all(|file| is_private(file)));
    assert!(!is_private(&files_under(&lab.path("masked"))[0]));

    // The user shares the panel, and a resume leaves it so.
    std::fs::set_permissions(lab.path("out/runs"), PermissionsExt::from_mode(0o750)).unwrap();
    lab.run_after(&with_secret, "resume out").exits(1);
    assert!(!is_private(&lab.journals("out")[0]));
}

#[test]
fn a_setting_that_holds_a_secret_is_not_stored() {
    let server = commanding(&[]);
    let lab = simple(&server);
    lab.run_once("--controller-base-url http://me:pw@127.0.0.1/v1").exits(1).says("cannot hold a password");
    lab.run_once(&format!("--set extra.token={KEY}")).exits(1).says("would be stored");
    drive(&lab, &format!("--check 'echo {KEY}'")).exits(1).says("would be stored");
    assert!(server.count() == 0 && !lab.path("out").exists());
    let ran = lab.run(&format!("drive 'Use {KEY}' -C repo -o out --sandbox host {ROLES}")).ok();
    let stored = files_under(&lab.path("out")).into_iter().map(|file| std::fs::read(file).unwrap());
    assert!(stored.chain([ran.err.into_bytes()]).all(|bytes| !String::from_utf8_lossy(&bytes).contains(KEY)));
}
