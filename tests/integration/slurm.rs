//! Panels as Slurm jobs. The ignored tests need the cluster of `.ci/steps/slurm.sh`, whose arrays hold four jobs.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use crate::support::service::{SLURM, Use};
use crate::support::*;
use rustix::process::{Pid, Signal, kill_process};

const PANEL: &str = "run t --worker mock/worker -o out --sandbox host --executor slurm";
const FIRST_RUN: &str = "out/runs/type3/t/none/0";

/// A lab whose jobs do not outlive a failed test.
struct Site {
    lab: Lab,
    _cluster: Use,
}

impl Site {
    fn with(server: &Server) -> Self {
        Self::on(SLURM.shared(), server)
    }

    fn on(cluster: Use, server: &Server) -> Self {
        assert!(std::env::var_os("SLURM_CONF").is_some(), "source .ci/steps/slurm.sh first");
        Self { lab: Lab::with(server), _cluster: cluster }
    }

    /// One line in `format` for each job of the lab.
    fn jobs(&self, states: &str, format: &str) -> Vec<String> {
        let listed = slurm("squeue", &["-h", "-r", "-t", states, "-o", &format!("%Z|{format}")]);
        let own = format!("{}|", self.path("").canonicalize().unwrap().display());
        listed.lines().filter_map(|line| line.strip_prefix(&own)).map(str::to_owned).collect()
    }

    fn wait_for_jobs(&self, count: usize) {
        wait_until(|| {
            std::thread::sleep(Duration::from_millis(200));
            self.jobs("PD,R,CG", "%i").len() == count
        });
    }

    fn successes(&self) -> usize {
        self.runs("out").iter().filter(|run| run["success"] == true).count()
    }

    /// The process that has the first run.
    fn first_job(&self) -> Pid {
        let lock = files_under(&self.path(FIRST_RUN).join(".locks")).pop().unwrap();
        let holder: Value = serde_json::from_slice(&fs::read(lock).unwrap()).unwrap();
        Pid::from_raw(holder["pid"].as_i64().unwrap() as i32).unwrap()
    }

    /// Puts a script before one of Slurm's commands, which it knows as `$real`.
    fn wrap(&mut self, program: &str, script: &str) {
        let (file, real) = (format!("bin/{program}"), which::which(program).unwrap());
        self.write(&file, format!("#!/bin/bash\nreal={}\n{script}\n", real.display()));
        fs::set_permissions(self.path(&file), fs::Permissions::from_mode(0o755)).unwrap();
        let path = format!("{}:{}", self.path("bin").display(), std::env::var("PATH").unwrap());
        self.lab.set("PATH", &path);
    }
}

impl std::ops::Deref for Site {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        Command::new("scancel").args(self.jobs("PD,R", "%i")).output().ok();
    }
}

fn slurm(program: &str, arguments: &[&str]) -> String {
    let output = Command::new(program).args(arguments).output().unwrap();
    assert!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// A competent server that keeps every second turn waiting until the gate is opened.
fn gated() -> (Server, Arc<AtomicBool>) {
    let gate = Arc::new(AtomicBool::new(false));
    let is_open = gate.clone();
    let server = Server::start(move |request| {
        wait_until(|| request.turn() == 0 || is_open.load(SeqCst));
        competent(request)
    });
    (server, gate)
}

/// Each call is billed $0.25.
fn priced(site: &Site) -> &'static str {
    site.write("prices.toml", "[models.\"mock/worker\"]\ninput = 0\noutput = 25000\n");
    "--prices prices.toml"
}

#[test]
fn options_that_would_lose_the_jobs_or_store_a_key_are_refused() {
    let mut lab = Lab::with(&Server::start(competent));
    for (options, cause) in [
        ("--export=ALL,MOCK_API_KEY=x", "cannot set --export"),
        ("-p cpu -Jmine", "cannot set --job-name"),
        ("-Q", "cannot set --quiet"),
        ("--arr 0-9", "cannot set --array"),
        ("partition=cpu", "sbatch's own options"),
        ("--comment=\"a", "not closed"),
    ] {
        lab.run(&format!("{PANEL} --sbatch '{options}'")).exits(2).says(cause);
    }
    lab.run("run t --worker nop -o out --executor local --detach").exits(2).says("is for `--executor slurm`");
    lab.set("PATH", "/nonexistent");
    lab.run(PANEL).exits(1).says("put Slurm's commands on PATH");
    assert!(!lab.path("out").exists());
}

#[test]
#[ignore = "needs Slurm and bubblewrap"]
fn a_panel_beyond_the_array_limit_is_split_and_scores_as_it_does_locally() {
    let server = Server::start(competent);
    let mut site = Site::with(&server);
    site.write(".env", "OPENAI_API_KEY=sk-only-in-the-file-77\n");
    site.lab.set("OPENAI_API_KEY", "");
    site.lab.set("SBATCH_EXPORT", "NONE");
    site.lab.set("SQUEUE_PARTITION", "spare");
    let panel = "run t --worker mock/worker --controller none --controller openai/boss -n 2 --sandbox bwrap";
    site.run(&format!("{panel} -o out --executor slurm --sbatch '-p nowhere'")).exits(1).says("invalid partition");
    assert!(!site.path("out").exists());

    let odd = "\"it's 100%a $HOME\"";
    let ran = site.run(&format!("{panel} -o {odd} --executor slurm --sbatch '--time=7 --comment \"a b\"'")).ok();
    ran.says("Submitted 4 runs").says("Submitted 2 runs").says("[6/6]");
    assert_eq!(site.jobs("all", "%T %l %k"), ["COMPLETED 7:00 a b"; 6]);
    assert!(server.of(Role::Worker).iter().all(|call| call.headers["authorization"].ends_with(KEY)));
    assert!(server.of(Role::Controller).iter().all(|call| call.headers["authorization"].ends_with("file-77")));
    let (dir, calls) = (odd.trim_matches('"'), server.count());
    for file in files_under(&site.path(dir)) {
        assert!(!String::from_utf8_lossy(&fs::read(&file).unwrap()).contains("sk-"), "{}", file.display());
    }
    assert!(site.read(&format!("{dir}/slurm/2/1.log")).contains("type3/t/openai+boss/2"));
    let moments = |kind| site.events(dir, kind).into_iter().map(|event| event["at"].as_str().unwrap().parse().unwrap());
    let (starts, ends): (Vec<jiff::Timestamp>, Vec<_>) = (moments("run_opened").collect(), moments("closed").collect());
    let running_at = |moment| starts.iter().zip(&ends).filter(|(start, end)| (*start..*end).contains(&moment)).count();
    assert!(starts.iter().all(|start| running_at(start) <= 2));

    site.run(&format!("{panel} -o local")).ok();
    assert_eq!((site.runs(odd), server.count()), (site.runs("local"), calls * 2));
}

#[test]
#[ignore = "needs Slurm"]
fn a_job_that_is_killed_midway_goes_on_in_another() {
    let (server, gate) = gated();
    let site = Site::with(&server);
    let submitter = site.spawn(&format!("{PANEL} -k 1"));
    wait_until(|| server.count() == 2);
    kill_process(site.first_job(), Signal::KILL).unwrap();
    gate.store(true, SeqCst);
    Ran::of(submitter).ok().says("ended as FAILED").says("goes on in another job");
    assert_eq!((site.successes(), server.count(), site.events("out", "attempt_started").len()), (1, 3, 2));
}

#[test]
#[ignore = "needs Slurm"]
fn a_preempted_job_goes_on_from_its_journal_with_no_submitter() {
    let (server, gate) = gated();
    // Other tests' jobs could preempt it too.
    let mut site = Site::on(SLURM.exclusive(), &server);
    site.run(&format!("{PANEL} -k 1 --sbatch '-p spare -c 16' --detach")).ok().says("Slurm goes on with 1 job");
    wait_until(|| server.count() == 2);
    slurm("sbatch", &["-p", "main", "-c", "17", "-o", "/dev/null", "--wrap", "true"]);
    wait_until(|| site.read(&format!("{FIRST_RUN}/journal.jsonl")).contains("\"interrupted\""));
    gate.store(true, SeqCst);
    site.wait_for_jobs(0);
    assert_eq!((site.successes(), server.count(), site.jobs("all", "%T")), (1, 3, vec!["COMPLETED".into()]));
    site.lab.set("PATH", "/nonexistent");
    site.run("resume out").ok().says("1 done");
}

#[test]
#[ignore = "needs Slurm"]
fn the_submitter_leaves_and_comes_back_and_ctrl_c_cancels() {
    let (server, gate) = gated();
    let mut site = Site::with(&server);
    site.wrap("scancel", r#"mkdir failed || mkdir failed/again || exec $real "$@"; exit 1"#);
    let first = site.spawn(&format!("{PANEL} -k 5 -n 2"));
    wait_until(|| server.count() == 4);
    site.wait_for_jobs(5);
    signal(&first, Signal::TERM);
    Ran::of(first).exits(130).says("Slurm goes on with 5 jobs");
    site.run("resume out --executor local").exits(1).says("Slurm still has 5 jobs");
    site.run_after("export SLURM_CLUSTERS=other", "resume out --executor local")
        .exits(1)
        .says("submitted with SLURM_CLUSTERS");
    site.wrap("squeue", r#"rm broken || exec $real "$@"; exit 1"#);
    site.run_after("touch broken", "resume out --executor local").exits(1).says("cannot tell whether");

    let second = site.spawn("resume out -n 3");
    wait_until(|| server.count() == 6);
    site.run("resume out").exits(1).says("another looparena process");
    signal(&second, Signal::INT);
    let ran = Ran::of(second).exits(130).says("already has jobs for 5 runs").says("Go on with: looparena resume out");
    assert!(!ran.err.contains("Submitted") && site.jobs("PD,R,CG", "%i").is_empty());
    assert_eq!(site.events("out", "suspended").len(), 3);

    gate.store(true, SeqCst);
    site.run("resume out -n 5").ok();
    assert_eq!((site.successes(), server.count()), (5, 5 * 2 + 3));
}

#[test]
#[ignore = "needs Slurm"]
fn a_submitter_that_dies_inside_sbatch_has_no_run_submitted_twice() {
    let (server, gate) = gated();
    let mut site = Site::with(&server);
    site.wrap("sbatch", r#"[[ $1 = --test-only || -e died ]] && exec $real "$@"; $real "$@" > died; kill -9 $PPID"#);
    assert_eq!(site.run(&format!("{PANEL} -k 5")).code, None);
    site.run("resume out --detach").ok().says("already has jobs for 4 runs").says("Submitted 1 run ");
    gate.store(true, SeqCst);
    site.run("resume out").ok();
    assert_eq!((site.successes(), server.count(), site.jobs("all", "%i").len()), (5, 10, 5));
}

#[test]
#[ignore = "needs Slurm"]
fn a_controller_that_times_out_is_asked_again_and_gets_no_array_twice() {
    let server = Server::start(competent);
    let mut site = Site::with(&server);
    let time_out = r#"$real "$@" >/dev/null; echo 'Socket timed out on send/recv operation' >&2; exit 1"#;
    for program in ["sbatch", "squeue", "scontrol"] {
        site.wrap(program, &format!(r#"[[ $1 != --test-only ]] && mkdir {program} || exec $real "$@"; {time_out}"#));
    }
    site.run(&format!("{PANEL} -k 2")).ok().says("sbatch failed").says("squeue failed").says("scontrol failed");
    assert_eq!((site.successes(), server.count(), site.jobs("all", "%i").len()), (2, 4, 2));
}

#[test]
#[ignore = "needs Slurm"]
fn a_running_job_can_be_viewed_and_then_forked_into_another() {
    let (server, gate) = gated();
    let site = Site::with(&server);
    let submitter = site.spawn(&format!("{PANEL} -k 1 --controller mock/boss"));
    wait_until(|| server.count() == 2);
    let viewer = Served::viewer(&site, "out");
    assert!(
        viewer.get("/").body.contains("1 running")
            && viewer.get("/run/type3/t/mock+boss/0").body.contains("list_files")
    );
    gate.store(true, SeqCst);
    Ran::of(submitter).ok();
    site.run("fork out --run type3/t/mock+boss/0 --cycle 1 --controller fixed -o forked --executor slurm").ok();
    assert_eq!((&site.runs("forked")[0]["success"], site.jobs("all", "%i").len()), (&json!(true), 2));
}

#[test]
#[ignore = "needs Slurm"]
fn a_second_job_for_a_run_waits_for_the_first() {
    let (server, gate) = gated();
    let site = Site::with(&server);
    site.run(&format!("{PANEL} -k 1 --detach")).ok();
    wait_until(|| server.count() == 2);
    let twin = site.command("job out 1 0").stderr(fs::File::create(site.path("twin.log")).unwrap()).spawn().unwrap();
    wait_until(|| site.read("twin.log").contains("waiting, because"));
    gate.store(true, SeqCst);
    Ran::of(twin).ok();
    assert_eq!((site.successes(), server.count(), site.events("out", "attempt_started").len()), (1, 2, 1));
}

#[test]
#[ignore = "needs Slurm"]
fn the_cap_holds_across_jobs_with_or_without_the_submitter() {
    let server = Server::start(competent);
    let site = Site::with(&server);
    site.run(&format!("{PANEL} -k 4 -n 1 {} --max-cost 0.75 --detach", priced(&site))).ok();
    site.wait_for_jobs(0);
    assert_eq!((server.count(), &site.runs("out")[1]["steps"][0]["ending"]), (3, &json!("cost_cap")));

    assert!(!site.run("resume out").exits(1).says("$0.75 is spent").err.contains("Submitted"));
    site.run("resume out --max-cost 1.25").exits(1).says("$1.25 is spent").says("resume out --max-cost");
    assert_eq!(server.count(), 5);
    site.run("resume out --max-cost 9 --executor local").ok().says("$2.00 spent");
}

#[test]
#[ignore = "needs Slurm"]
fn a_lower_cap_reaches_the_jobs_that_are_running() {
    let is_open = Arc::new(AtomicBool::new(false));
    let gate = is_open.clone();
    let server = Server::start(move |request| {
        wait_until(|| is_open.load(SeqCst));
        competent(request)
    });
    let site = Site::with(&server);
    site.run(&format!("{PANEL} -k 3 {} --detach", priced(&site))).ok();
    wait_until(|| server.count() == 3);
    site.run("resume out --max-cost 0.1 --detach").ok();
    gate.store(true, SeqCst);
    site.run("resume out").exits(1).says("$0.75 is spent");
    assert_eq!(server.count(), 3);
}

#[test]
#[ignore = "needs Slurm"]
fn a_dead_quota_or_an_outage_pauses_all_jobs() {
    let status = Arc::new(AtomicUsize::new(429));
    let now = status.clone();
    let server = Server::start(move |request| match now.load(SeqCst) {
        429 => Response::json(429, json!({"error": {"code": "insufficient_quota"}})),
        500 => Response::error(500, "down"),
        _ => competent(request),
    });
    let site = Site::with(&server);
    site.run(&format!("{PANEL} -k 9 -n 1")).exits(1).says("Paused (provider_error)").says("the quota is used up");
    assert_eq!((server.count(), site.jobs("PD,R,CG", "%i").len()), (1, 0));
    assert!(site.jobs("CA", "%i").len() >= 2, "the waiting arrays were not cancelled");

    status.store(500, SeqCst);
    site.run("resume out --max-retries 0 --max-attempts 1 --max-wait 0 --detach").ok();
    wait_until(|| site.path("out/slurm/pause").exists());
    assert!(site.read("out/slurm/pause").contains("3 runs in a row got no answer") && server.count() == 4);

    status.store(200, SeqCst);
    site.run("resume out -n 4").ok();
    assert_eq!(site.successes(), 9);
}

#[test]
#[ignore = "needs Slurm"]
fn tests_that_slurm_kills_are_not_a_failure_and_a_cancelled_job_stays_cancelled() {
    let server = Server::start(competent);
    let site = Site::with(&server);
    // The first grading fails when it is told to, as if Slurm's signal had reached it just before the job.
    let once = site.path("once");
    let trap = format!("mkdir {once:?} && {{ until test -e {once:?}/die; do sleep 0.1; done; EXPECTED=other; }}");
    site.edit("t/tests/test.sh", "reward=0", &format!("{trap}\nreward=0"));
    let submitter = site.spawn(&format!("{PANEL} -k 1"));
    wait_until(|| once.exists());
    let (job, id) = (site.first_job(), site.jobs("R", "%i").remove(0));
    site.write("once/die", "");
    wait_until(|| !site.path(FIRST_RUN).join("grading").exists());
    std::thread::sleep(Duration::from_millis(20));
    kill_process(job, Signal::STOP).unwrap();
    kill_process(job, Signal::TERM).unwrap();
    slurm("scancel", &[&id]);
    Ran::of(submitter).exits(1).says("ended as CANCELLED");
    assert_eq!((site.runs("out")[0]["success"].clone(), site.jobs("all", "%i").len()), (Value::Null, 1));
    site.run("resume out").ok();
    assert_eq!((site.successes(), server.count()), (1, 2));
}

#[test]
#[ignore = "needs Slurm"]
fn jobs_that_cannot_start_say_why_and_pause_the_panel() {
    let mut site = Site::with(&Server::start(competent));
    site.wrap("sbatch", r#"MOCK_BASE_URL= exec $real "$@""#);
    site.run(&format!("{PANEL} -k 12")).exits(1).says("3 jobs in a row could not start").says("set MOCK_BASE_URL");
}

#[test]
#[ignore = "needs Slurm"]
fn a_limit_on_queued_jobs_is_waited_out() {
    let server = Server::start(competent);
    let mut site = Site::with(&server);
    // A real limit needs an accounting database. This one is two jobs, and at first the user's other work has both.
    site.wrap("sbatch", 
        r#"[[ "$*" =~ --array=0-([0-9]+) ]] || exec $real "$@"
        echo >> tries; (( $(wc -l < tries) > 4 && BASH_REMATCH[1] + $(squeue -h -r -o %Z | grep -cx "$PWD") < 2 )) && exec $real "$@"
        echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit' >&2; exit 1"#,
    );
    site.run(&format!("{PANEL} -k 4")).ok().says("the site takes no more jobs");
    assert_eq!((site.successes(), server.count()), (4, 8));
}

#[test]
#[ignore = "needs Slurm"]
fn type1_build_gives_the_same_questions_with_its_replays_as_jobs() {
    let site = Site::with(&Server::start(competent));
    let task = concat!(env!("CARGO_MANIFEST_DIR"), "/demo/ledger");
    site.run(&format!("run {task} --worker sim/worker --controller sim/skeptical --sandbox host -k 1 -o out")).ok();
    let build = "type1 build out --author sim/author --questions 1";
    site.run(&format!("{build} -o q.jsonl --executor slurm --sbatch '-p nowhere'")).exits(1).says("invalid partition");
    assert!(!site.path("q.replays").exists());
    site.run(&format!("{build} -o q.jsonl --executor slurm --detach")).ok().says("Slurm goes on with");
    site.run(&format!("{build} -o q.jsonl")).ok();
    site.run(&format!("{build} -o local.jsonl")).ok();
    assert!(site.read("q.jsonl").lines().count() == 1 && site.read("q.jsonl") == site.read("local.jsonl"));
    assert_eq!(site.jobs("all", "%T"), vec!["COMPLETED"; site.journals("q.replays").len()]);
}

#[test]
#[ignore = "needs Slurm"]
fn a_race_has_the_same_verdict_as_locally_and_leaves_no_job() {
    use crate::race::{GOOD, RACE, add_tasks, race, workers};

    let site = Site::with(&Server::start(workers));
    add_tasks(&site, 0..20);
    site.run(&format!("{RACE} -n 1 -o local")).ok();
    let submitter = site.spawn(&format!("{RACE} --executor slurm -n 4 -o out"));
    wait_until(|| site.path("out/runs").exists());
    signal(&submitter, Signal::TERM);
    Ran::of(submitter).exits(130);
    site.run("resume out").ok().says(&format!("The winner is {GOOD}"));
    assert_eq!(race(&site, "out"), race(&site, "local"));
    assert!(site.jobs("PD,R", "%i").is_empty() && site.runs("out").len() <= 18 + 3 * 4);
}
