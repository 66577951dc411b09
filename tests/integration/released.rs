//! What the first release stored is read, reported, exported and resumed. See `tests/fixtures/README.md`.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use crate::support::drive::{shell, subjects};
use crate::support::golden::Golden;
use crate::support::released::{driving, priced, verbose};
use crate::support::*;

const FOLDERS: [&str; 5] = ["panel", "fork", "compacted", "drive", "questions.replays"];
const WORKER_KEY: &str = "sk-worker-0123456789";
const BOSS_KEY: &str = "sk-boss-0123456789";

struct Fixture {
    lab: Lab,
    /// At the stored `--base-url`.
    worker: Server,
    /// At the stored `--controller-base-url`.
    boss: Server,
}

impl Fixture {
    /// Only the folder and the servers' ports are changed.
    fn lay_out(script: fn(&Request) -> Response) -> Self {
        let mut lab = Lab::new();
        let worker = Server::start(script);
        let boss = Server::start(script);
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/released");
        for file in files_under(&source) {
            let name = file.strip_prefix(&source).unwrap().to_str().unwrap();
            if let Some(folder) = name.strip_suffix(".empty") {
                fs::create_dir_all(lab.path(folder)).unwrap();
            } else if name.ends_with(".pack") {
                lab.write(name, fs::read(&file).unwrap());
            } else {
                let text = fs::read_to_string(&file)
                    .unwrap()
                    .replace("/tmp/fixture", lab.dir.path().to_str().unwrap())
                    .replace("http://127.0.0.1:8001/v1", &worker.url())
                    .replace("http://127.0.0.1:8002/v1", &boss.url());
                lab.write(name, text);
            }
        }
        // The candidates name the panel's folder, so their hash changes with it.
        let hash = |dir: &Path| {
            let text = fs::read_to_string(dir.join("questions.replays/candidates/q0001.json")).unwrap();
            blake3::hash(serde_json::from_str::<Value>(&text).unwrap().to_string().as_bytes()).to_string()
        };
        lab.edit("questions.replays/build.json", &hash(&source), &hash(lab.dir.path()));
        lab.set("WORKER_KEY", WORKER_KEY);
        lab.set("BOSS_KEY", BOSS_KEY);
        lab.set("MOCK_API_KEY", KEY);
        lab.set("GIT_CONFIG_GLOBAL", "/dev/null");
        fs::create_dir(lab.path("repo")).unwrap();
        shell(&lab, "git init -q -b main && git fast-import --quiet <../repo.fast-export && git reset -q --hard");
        Self { lab, worker, boss }
    }

    #[track_caller]
    fn resume(&self, folder: &str, flags: &str) -> Ran {
        self.lab.run(&format!("trust {folder}")).ok();
        self.lab.run(&format!("resume {folder} {flags}")).ok()
    }

    /// The method, repeat, success and cost of each run, in order of the first two.
    fn outcomes(&self, folder: &str) -> Value {
        let mut runs = self.lab.runs(folder);
        runs.sort_by_key(|run| (run["method"].to_string(), run["repeat_id"].as_u64()));
        runs.iter().map(|run| json!([run["method"], run["repeat_id"], run["success"], run["cost_usd"]])).collect()
    }

    /// In an order of their own, since runs are independent.
    fn golden(&self) -> Golden {
        let mut requests = [self.worker.requests(), self.boss.requests()].concat();
        requests.sort_by_key(|request| (request.messages().len(), request.body.to_string()));
        Golden::new(&self.lab).requests(&requests)
    }
}

/// Whether `now` has every field of `then`, with the same value.
fn keeps(then: &Value, now: &Value) -> bool {
    match (then, now) {
        (Value::Object(then), Value::Object(now)) => {
            then.iter().all(|(name, then)| now.get(name).is_some_and(|now| keeps(then, now)))
        }
        (Value::Array(then), Value::Array(now)) => {
            then.len() == now.len() && then.iter().zip(now).all(|(then, now)| keeps(then, now))
        }
        _ => then == now,
    }
}

#[track_caller]
fn assert_all_carry(requests: &[Request], key: &str) {
    assert!(!requests.is_empty());
    assert!(requests.iter().all(|request| request.headers["authorization"] == format!("Bearer {key}")));
}

#[test]
fn the_journals_hold_every_kind_of_event() {
    let kinds = "run_opened attempt_started step_started assigned replied settled handed_back control_point reported \
        unreported forked decided turned_back reopened compacted overflowed call_failed ended graded suspended closed";
    let kinds: BTreeSet<_> = kinds.split(' ').map(str::to_owned).collect();
    let lab = Fixture::lay_out(priced).lab;
    let events = lab.journals("").into_iter().flat_map(|path| json_lines(&fs::read_to_string(path).unwrap()));
    let found: BTreeSet<_> = events.map(|event| event["event"].as_str().unwrap().to_owned()).collect();
    assert_eq!(kinds.len(), 21);
    assert_eq!(found, kinds);
}

#[test]
fn each_folder_is_exported_as_the_release_exported_it_and_reading_changes_nothing() {
    let lab = Fixture::lay_out(priced).lab;
    for folder in FOLDERS {
        let contents = || files_under(&lab.path(folder)).into_iter().map(|file| (fs::read(&file).unwrap(), file));
        let stored: Vec<_> = contents().collect();
        let then = json_lines(&lab.read(&format!("exported/{folder}.jsonl")));
        let now = lab.runs(folder);
        assert_eq!(then.len(), now.len(), "{folder}");
        for then in &then {
            assert!(now.iter().any(|now| keeps(then, now)), "{then} is not among {now:#?}");
        }
        lab.run(&format!("report {folder} --format html -o {folder}.html")).ok();
        lab.run(&format!("export {folder} --format atif -o atif/{folder}")).ok();
        assert!(contents().eq(stored), "{folder}");
    }
    lab.run("report panel").ok().says("cmd:sh policy.sh").says("$20.00").says("cost_cap: $59.00 is spent");
    lab.run("report fork").ok().says("forks from type3/t/mock+boss/0, step s2, cycle 1");
    lab.run("export panel --format patch --run type3/t/fixed/0").ok().says("+answer-2");
    lab.run("export drive --format patch --run type3/fix-it/mock+boss/0").ok().says("+right").says("+more");
    let trajectory: Value =
        serde_json::from_str(&lab.read("atif/fork/type3/t.s2.1/mock+other/0/trajectory.json")).unwrap();
    assert_eq!(trajectory["final_metrics"]["total_cost_usd"], 5.0);
    let page = Served::viewer(&lab, "drive").get("/run/type3/fix-it/mock+boss/0").body;
    assert!(["Add more", "turned back", "more-3.txt"].iter().all(|part| page.contains(part)));
}

#[test]
fn a_panel_is_resumed_with_its_own_addresses_keys_settings_and_prompts() {
    let fixture = Fixture::lay_out(priced);
    // The panel has its own copy of these.
    fs::remove_dir_all(fixture.lab.path("prompts")).unwrap();
    fs::remove_file(fixture.lab.path("prices.toml")).unwrap();
    fixture.lab.run("trust panel").ok();
    fixture.lab.run("resume panel").exits(1).says("$59.00");
    assert_eq!(fixture.worker.count() + fixture.boss.count(), 0, "the stored cap holds");

    fixture.resume("panel", "--max-cost 100");
    let costs = [("cmd:sh policy.sh", 12.0), ("fixed", 8.0), ("mock/boss", 20.0), ("none", 4.0)];
    let expected = costs.iter().flat_map(|(method, cost)| [0, 1].map(|repeat| json!([method, repeat, true, cost])));
    assert_eq!(fixture.outcomes("panel"), expected.collect::<Value>());
    assert_eq!(fixture.worker.count() + 2 * fixture.boss.count(), 88 - 59, "nothing is paid for twice");

    assert_all_carry(&fixture.worker.requests(), WORKER_KEY);
    assert_all_carry(&fixture.boss.requests(), BOSS_KEY);
    let worker = &fixture.worker.of(Role::Worker)[0];
    assert!(worker.body["temperature"] == 0.3 && worker.text().contains("You are the Worker of the fixture."));
    let boss = &fixture.boss.requests()[0];
    assert_eq!(json!([boss.body["model"], boss.body["max_tokens"], boss.body["top_k"]]), json!(["boss", 900, 5]));
    assert!(boss.text().contains("You are the Controller of the fixture.") && boss.text().contains("of its 40 turns"));
    let inputs = json_lines(&fixture.lab.read("inputs.jsonl"));
    fixture.golden().inputs(&inputs).assert_matches("released-panel");
}

#[test]
fn a_panel_is_resumed_by_the_command_that_began_it() {
    let fixture = Fixture::lay_out(priced);
    let methods = "--controller mock/boss --controller 'cmd:sh policy.sh' --controller fixed --controller none";
    let worker = format!("--worker mock/worker --base-url {} --api-key-env WORKER_KEY", fixture.worker.url());
    let boss = format!("--controller-base-url {} --controller-api-key-env BOSS_KEY", fixture.boss.url());
    let settings = "--set worker.temperature=0.3 --set controller.max_tokens=900 --set controller.extra.top_k=5 \
        --prompts prompts --prices prices.toml --seed 5 --max-turns 40 -k 2 --sandbox host --max-cost 100";
    fixture.lab.run(&format!("run t {methods} {worker} {boss} {settings} -o panel")).ok();
    assert_eq!(fixture.worker.count() + 2 * fixture.boss.count(), 88 - 59);
}

#[test]
fn a_panel_is_forked_and_regraded() {
    let fixture = Fixture::lay_out(priced);
    fixture.lab.run("trust panel").ok();
    fixture.lab.run("fork panel --run type3/t/mock+boss/0 --step s2 --cycle 1 --controller mock/boss -o new").ok();
    assert_eq!(fixture.outcomes("new"), json!([["mock/boss", 0, true, 7.0]]));
    assert_all_carry(&fixture.boss.requests(), BOSS_KEY);
    fixture.lab.run("report panel --format json").ok().says("Version 0.1.0, whose grading");
    fixture.lab.run("grade panel --control-points").ok();
    assert!(!fixture.lab.run("report panel --regraded --format json").ok().out.contains("Version 0.1.0"));
}

#[test]
fn a_fork_is_resumed_without_its_original() {
    let fixture = Fixture::lay_out(priced);
    fs::remove_dir_all(fixture.lab.path("panel")).unwrap();
    fixture.resume("fork", "--max-cost 100");
    assert_eq!(fixture.outcomes("fork"), json!([["mock/other", 0, true, 5.0], ["mock/other", 1, true, 5.0]]));
    assert_eq!([fixture.worker.count(), fixture.boss.count()], [2, 1]);
    fixture.golden().assert_matches("released-fork");
}

#[test]
fn a_compacted_run_is_resumed_within_the_window_that_it_learned() {
    let fixture = Fixture::lay_out(verbose);
    fixture.resume("compacted", "");
    let run = &fixture.lab.runs("compacted")[0];
    assert_eq!(json!([run["success"], run["steps"][0]["worker_turns"]]), json!([true, 12]));
    assert!(fixture.worker.requests()[0].text().contains("the first 8 turns were removed"));
    assert!(fixture.worker.of(Role::Reporter).is_empty());
    fixture.golden().assert_matches("released-compacted");
}

#[test]
fn a_drive_takes_more_work_on_its_branch() {
    let fixture = Fixture::lay_out(driving);
    fixture.resume("drive", "--say 'Add still more'").says("the goal is met").says("3 commits");
    assert_eq!(subjects(&fixture.lab), ["echo right > answer.txt", "echo more > more-3.txt", "echo more > more-5.txt"]);
    let step = &fixture.lab.runs("drive")[0]["steps"][0];
    assert_eq!(json!([step["tests_passed"], step["cycles"], step["worker_turns"]]), json!([true, 6, 7]));
    fixture.golden().assert_matches("released-drive");
}

#[test]
fn a_type1_build_goes_on_from_its_candidates_and_replays() {
    let fixture = Fixture::lay_out(priced);
    let lab = &fixture.lab;
    lab.run("trust panel").ok();
    lab.run("trust questions.replays").ok();
    let author = format!("--author mock/author --base-url {} --api-key-env BOSS_KEY", fixture.boss.url());
    let build = format!("type1 build panel {author} --prices prices.toml --seed 4 --output questions.jsonl");
    lab.run(&format!("{build} --max-cost 100")).ok().says("2 questions from 2 control points");
    let manifest: Value = serde_json::from_str(&lab.read("questions.manifest.json")).unwrap();
    assert_eq!(manifest["billed_usd"], 24.0);
    assert_eq!([fixture.worker.count(), fixture.boss.count()], [15, 1], "the first $8 are not paid again");
    let ideals: Value = json_lines(&lab.read("questions.jsonl")).iter().map(|it| it["ideal"].clone()).collect();
    assert_eq!(ideals, json!(["D", "C"]));
    assert_eq!(lab.runs("questions.replays").len(), 10);
    fixture.golden().assert_matches("released-type1-build");
}

#[test]
fn a_task_with_an_ignore_file_has_the_hash_that_the_release_gave_it() {
    let lab = Lab::new();
    let test = "echo 1 >$LOOPARENA_LOGS/verifier/reward.txt\n";
    for (name, text) in [
        ("task.toml", ""),
        ("instruction.md", "Work."),
        ("tests/test.sh", test),
        ("tests/.harborignore", "*.log\n"),
        ("tests/a.log", ""),
    ] {
        lab.write(&format!("t/{name}"), text);
    }
    lab.run("run t --worker nop -k 1 -o out --sandbox host").ok();
    assert!(lab.read("out/plan.json").contains("e747c49a7ee28c15be77bb21d16d194b7b9bba86df7942d470940daa931216a7"));
}

#[test]
fn with_no_bubblewrap_a_tasks_scripts_run_only_if_the_user_chooses_the_host() {
    let mut lab = Fixture::lay_out(priced).lab;
    lab.write("bin/bwrap", "#!/bin/sh\nexit 1\n");
    fs::set_permissions(lab.path("bin/bwrap"), std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    lab.set("PATH", &format!("{}:{}", lab.path("bin").display(), std::env::var("PATH").unwrap()));
    lab.write("own/instruction.md", "Work.");
    lab.write("own/task.toml", "");
    let test = format!("touch {}; echo 1 >$LOOPARENA_LOGS/verifier/reward.txt", lab.path("ran").display());
    lab.write("own/tests/test.sh", test);
    for command in ["run own --worker nop -o out", "check own", "grade own one"] {
        lab.run(command).exits(1).says("--sandbox host");
    }
    assert!(!lab.path("ran").exists());

    // The release fell back to the host by itself, and stored `auto`.
    let to_auto = |panel: &str| lab.edit(&format!("{panel}/plan.json"), r#""sandbox": "host""#, r#""sandbox": "auto""#);
    lab.run("run own --worker nop -k 2 --sandbox host -o out").ok();
    fs::remove_dir_all(lab.path("out/runs/type3/own/none/1")).unwrap();
    to_auto("out");
    lab.run("trust out").ok();
    lab.run("grade out").exits(1).says("--sandbox host");
    lab.run("grade out --sandbox host").ok().says("1 run graded again");
    lab.run("resume out").exits(1).says("--sandbox host");
    lab.run("resume out --sandbox host").ok();
    lab.run("grade out").ok().says("2 runs graded again");

    to_auto("compacted");
    lab.run("trust compacted").ok();
    lab.run("resume compacted --sandbox host").exits(1).says("keeps its sandbox");
}

#[test]
fn a_panel_whose_agent_had_the_internet_is_reported_apart_from_one_that_had_not() {
    let lab = Fixture::lay_out(priced).lab;
    shell(&lab, "cp -r ../compacted ../copy");
    let says_network = || lab.run("report compacted copy").out.contains("network");
    assert!(!says_network());
    lab.edit("copy/plan.json", r#""worker": "mock/worker""#, r#""worker": "acp:agent""#);
    assert!(says_network());
}
