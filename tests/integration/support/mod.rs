//! What the tests share: a scratch folder to run the binary in, small tasks, and a scripted model server.

pub mod agents;
mod apis;
pub mod authors;
pub mod docker;
pub mod drive;
pub mod golden;
mod http;
pub mod released;
mod script;
mod server;
pub mod service;
mod strict;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

pub use apis::{in_any_api, sealed};
pub use http::Served;
pub use script::{ADVANCE, STOP, competent, report};
pub use serde_json::{Value, json};
pub use server::{Request, Response, Role, Server, call, delta, say};

pub const KEY: &str = "sk-test-4f9a1c77e2b8d305";

/// Passes once the workspace's `answer.txt` holds `$EXPECTED`.
const TEST_SCRIPT: &str = r#"#!/bin/sh
reward=0
[ "$(cat answer.txt 2>/dev/null)" = "$EXPECTED" ] && reward=1
echo $reward > "${LOOPARENA_LOGS:-/logs}/verifier/reward.txt"
"#;

/// The current folder of each command, with nothing of the developer's own environment that could steer it.
pub struct Lab {
    pub dir: tempfile::TempDir,
    pub env: Vec<(String, String)>,
    /// Whether a `--plan` file in the lab is confirmed before each command, as its author would confirm it.
    pub confirms_plans: bool,
}

pub type Change<'a> = &'a dyn Fn(&Lab);

pub struct Ran {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Lab {
    pub fn new() -> Self {
        Self { dir: tempfile::tempdir().unwrap(), env: Vec::new(), confirms_plans: true }
    }

    /// With the providers `mock`, `openai` and `anthropic` at the server, and a task `t` of one step.
    pub fn with(server: &Server) -> Self {
        let mut lab = Self::new();
        for provider in ["MOCK", "OPENAI", "ANTHROPIC"] {
            lab.set(&format!("{provider}_BASE_URL"), &server.url());
            lab.set(&format!("{provider}_API_KEY"), KEY);
        }
        lab.task("t", 1);
        lab
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.env.push((name.into(), value.into()));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn edit(&self, name: &str, old: &str, new: &str) {
        assert!(self.read(name).contains(old), "{name} lacks {old}");
        self.write(name, self.read(name).replacen(old, new, 1));
    }

    /// Rewrites the plan of `out`, which has one method, in the shape that 0.1.0 stored.
    pub fn downgrade_plan(&self) {
        let mut plan: Value = serde_json::from_str(&self.read("out/plan.json")).unwrap();
        let method = plan["methods"][0].take();
        for field in ["worker", "reporter", "limits", "sampling", "agent_env"] {
            method.get(field).inspect(|value| plan["conditions"][field] = (*value).clone());
        }
        plan["format"] = 1.into();
        plan["policies"] = json!([method["controller"]]);
        plan["repeats"] = plan["runs"][0]["repeats"].take();
        plan["prices"] = json!({});
        self.write("out/plan.json", format!("{plan:#}"));
    }

    /// A Harbor task whose step N, named `sN`, asks for `answer-N` in `answer.txt`.
    pub fn task(&self, name: &str, steps: usize) {
        let mut config = "[environment]\nnetwork_mode = \"no-network\"\n".to_owned();
        self.write(&format!("{name}/environment/notes.txt"), "first line\nsecond line\n");
        self.write(&format!("{name}/tests/test.sh"), TEST_SCRIPT);
        for step in 1..=steps {
            let mut dir = name.to_owned();
            if steps > 1 {
                dir += &format!("/steps/s{step}");
                config += &format!("\n[[steps]]\nname = \"s{step}\"\n[steps.verifier.env]\n");
            } else {
                config += "\n[verifier.env]\n";
            }
            config += &format!("EXPECTED = \"answer-{step}\"\n");
            self.write(&format!("{dir}/instruction.md"), format!("Put answer-{step} in answer.txt.\n"));
            self.write(&format!("{dir}/solution/solve.sh"), format!("#!/bin/sh\necho answer-{step} > answer.txt\n"));
        }
        self.write(&format!("{name}/task.toml"), config);
    }

    /// `arguments` are split as a shell would.
    pub fn command(&self, arguments: &str) -> Command {
        self.prepare(Command::new(binary()), arguments)
    }

    /// Runs the binary after some shell text, such as a `ulimit`.
    pub fn run_after(&self, script: &str, arguments: &str) -> Ran {
        let mut shell = Command::new("bash");
        shell.args(["-c", &format!("{script}; exec \"$0\" \"$@\""), &binary()]);
        Ran::of(self.prepare(shell, arguments).spawn().unwrap())
    }

    fn prepare(&self, mut command: Command, arguments: &str) -> Command {
        let words = shlex::split(arguments).unwrap();
        let plan = words.iter().skip_while(|word| *word != "--plan").nth(1);
        if let Some(plan) = plan.filter(|plan| self.confirms_plans && Path::new(plan).is_relative()) {
            // A faulty file is for the command itself to refuse.
            self.run(&format!("trust {}", shlex::try_quote(plan).unwrap()));
        }
        let steers = |name: &str| name.ends_with("_API_KEY") || name.ends_with("_BASE_URL");
        for (name, _) in std::env::vars_os().filter(|(name, _)| steers(&name.to_string_lossy())) {
            command.env_remove(name);
        }
        command.args(words).current_dir(self.dir.path()).env("NO_PROXY", "127.0.0.1");
        command.env("XDG_STATE_HOME", self.path(".state")).env_remove("LOOPARENA_TRUSTED");
        command.envs(self.env.iter().cloned()).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn spawn(&self, arguments: &str) -> Child {
        self.command(arguments).spawn().unwrap()
    }

    pub fn run(&self, arguments: &str) -> Ran {
        Ran::of(self.spawn(arguments))
    }

    /// One repeat of the task `t` by `mock/worker`, on the host and with quick retries, into `out`.
    pub fn run_once(&self, flags: &str) -> Ran {
        self.run(&format!("run t --worker mock/worker -k 1 -o out --sandbox host --retry-delay 0.001 {flags}"))
    }

    /// The lines of `export --format runs`.
    pub fn runs(&self, dir: &str) -> Vec<Value> {
        json_lines(&self.run(&format!("export {dir} --format runs")).ok().out)
    }

    /// The ending of the first step of the only run in `out`.
    pub fn ending(&self) -> String {
        self.runs("out")[0]["steps"][0]["ending"].as_str().unwrap_or("none").to_owned()
    }

    pub fn journals(&self, dir: &str) -> Vec<PathBuf> {
        files_under(&self.path(dir)).into_iter().filter(|path| path.ends_with("journal.jsonl")).collect()
    }

    /// The events of one kind, from every journal in `dir`.
    pub fn events(&self, dir: &str, kind: &str) -> Vec<Value> {
        let all = self.journals(dir).into_iter().flat_map(|path| json_lines(&fs::read_to_string(path).unwrap()));
        all.filter(|event| event["event"] == kind).collect()
    }
}

impl Ran {
    pub fn of(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), out: text(&output.stdout), err: text(&output.stderr) }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}\n{}", self.out, self.err);
        self
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    /// On either stream.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.out.contains(text) || self.err.contains(text), "no {text:?} in\n{}\n{}", self.out, self.err);
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|error| panic!("{error}\n{}\n{}", self.out, self.err))
    }
}

/// The one that was built with the tests, unless `LOOPARENA_TEST_BINARY` names another version.
pub fn binary() -> String {
    std::env::var("LOOPARENA_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_looparena").into())
}

pub fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// In path order.
pub fn files_under(dir: &Path) -> Vec<PathBuf> {
    let walk = ignore::WalkBuilder::new(dir).standard_filters(false).sort_by_file_name(Ord::cmp).build();
    walk.flatten()
        .filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()))
        .map(|entry| entry.into_path())
        .collect()
}

#[track_caller]
pub fn wait_until(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(120), "it never happened");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub fn signal(child: &Child, signal: rustix::process::Signal) {
    rustix::process::kill_process(rustix::process::Pid::from_child(child), signal).unwrap();
}

/// Whether some process has `word` in its command line.
pub fn is_running(word: &str) -> bool {
    let lines = fs::read_dir("/proc").unwrap().flatten().flat_map(|entry| fs::read(entry.path().join("cmdline")));
    lines.into_iter().any(|line| String::from_utf8_lossy(&line).contains(word))
}

/// Outside data, which is no part of the project.
pub fn shared(name: &str) -> PathBuf {
    let beside = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared");
    std::env::var_os("LOOPARENA_SHARED").map_or_else(beside, PathBuf::from).join(name)
}

/// Another project's repository, wherever this variable says it is.
pub fn checkout(variable: &str) -> PathBuf {
    std::env::var_os(variable).unwrap_or_else(|| panic!("set {variable}")).into()
}
