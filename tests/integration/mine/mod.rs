//! `looparena mine`, on small repositories that the tests make.

mod author;
mod fairness;
mod history;
mod languages;
mod proofs;
mod racing;

use std::cell::Cell;
use std::ops::Deref;

use crate::support::drive::shell;
use crate::support::*;

/// Runs each `tests/*.sh` as a test, and needs no package. A test that exits with 77 is skipped.
const RUNNER: &str = r#"{
  echo '<testsuite>'
  for test in tests/*.sh; do
    bash "$test" >&2; status=$?
    name=$(printf %s "${test#tests/}" | sed 's/&/\&amp;/g; s/</\&lt;/g; s/"/\&quot;/g')
    case $status in 0) result= ;; 77) result='<skipped/>' ;; *) result='<failure/>' ;; esac
    echo "<testcase name=\"$name\">$result</testcase>"
  done
  echo '</testsuite>'
} >"$JUNIT_XML"
"#;
const WITH_RUNNER: &str = "--test 'bash run-tests.sh'";

/// A lab with a repository at `repo`, whose commits are a day apart.
struct Project {
    lab: Lab,
    commits: Cell<u32>,
}

impl Deref for Project {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
    }
}

impl Project {
    fn new(files: &[(&str, &str)]) -> Self {
        Self::in_lab(Lab::new(), files)
    }

    fn in_lab(mut lab: Lab, files: &[(&str, &str)]) -> Self {
        lab.set("GIT_CONFIG_GLOBAL", "/dev/null");
        // Shared, so that each language's environment is made once.
        lab.set("LOOPARENA_CACHE", concat!(env!("CARGO_TARGET_TMPDIR"), "/mining-cache"));
        for role in ["AUTHOR", "COMMITTER"] {
            lab.set(&format!("GIT_{role}_NAME"), "u");
            lab.set(&format!("GIT_{role}_EMAIL"), "u@example.org");
        }
        std::fs::create_dir(lab.path("repo")).unwrap();
        let project = Self { lab, commits: Cell::new(0) };
        project.shell("git init -q -b main");
        project.commit("Begin", files);
        project
    }

    /// One whose tests are shell scripts.
    fn of_scripts() -> Self {
        Self::of_scripts_in(Lab::new())
    }

    fn of_scripts_in(lab: Lab) -> Self {
        Self::in_lab(lab, &[("run-tests.sh", RUNNER), ("old.txt", "old\n"), ("tests/old.sh", "grep -qx old old.txt\n")])
    }

    #[track_caller]
    fn shell(&self, script: &str) -> String {
        shell(&self.lab, &format!("export GIT_COMMITTER_DATE='{} +0000'; {script}", self.next_time()))
    }

    /// The first commit is of 2024-01-01.
    fn next_time(&self) -> u32 {
        1_704_067_200 + self.commits.get() * 86_400
    }

    /// Gives the name that its task would have.
    fn commit(&self, message: &str, files: &[(&str, &str)]) -> String {
        files.iter().for_each(|(name, text)| self.write(&format!("repo/{name}"), text));
        self.write("message", message);
        let commit = self.shell("git add -A && git commit -q -F ../message && git rev-parse HEAD");
        self.commits.update(|count| count + 1);
        format!("repo-{commit:.10}")
    }

    /// A change to a project of scripts, which asks for the word in a file of its own.
    fn add_word(&self, word: &str) -> String {
        let test = format!("grep -qx {word} {word}.txt\n");
        let files = [(&*format!("{word}.txt"), &*format!("{word}\n")), (&format!("tests/{word}.sh"), &test)];
        self.commit(&format!("Write the word {word} into {word}.txt"), &files)
    }

    /// The funnel of mining into `tasks`.
    #[track_caller]
    fn mine(&self, arguments: &str) -> Value {
        let ran = self.run(&format!("mine {arguments} -o tasks --json"));
        assert!([Some(0), Some(3)].contains(&ran.code), "{}\n{}", ran.out, ran.err);
        ran.json()
    }

    fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    /// Whether the task's start passes once the script has been run in a copy of it.
    fn passes_after(&self, task: &str, script: &str) -> bool {
        self.shell(&format!("cd ..; rm -rf work; cp -R tasks/{task}/environment/workspace work; cd work; {script}"));
        self.run(&format!("grade tasks/{task} work --json")).ok().json()["rewards"]["reward"].as_f64().unwrap() == 1.0
    }

    /// What a Worker's command prints, in the task's sandbox.
    fn worker_sees(&self, task: &str, command: &str) -> String {
        let command = command.to_owned();
        let server = Server::start(move |request| match request.turn() {
            0 => call("run_command", json!({"command": command})),
            _ => say("Goal complete."),
        });
        let endpoint = format!("rm -rf seen; export MOCK_BASE_URL={} MOCK_API_KEY={KEY}", server.url());
        self.run_after(&endpoint, &format!("run tasks/{task} --worker mock/worker --controller none -k 1 -o seen"))
            .ok();
        server.of(Role::Worker).pop().unwrap().results().concat()
    }
}

/// How many changes were dropped for each reason that only a candidate can have.
fn dropped(funnel: &Value) -> Value {
    let reasons = funnel["dropped"].as_object().unwrap().iter();
    let late = reasons.filter(|(reason, _)| !["no_parent", "no_tests", "no_code"].contains(&reason.as_str()));
    late.map(|(reason, tally)| (reason.clone(), tally["count"].clone())).collect()
}
