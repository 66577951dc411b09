//! A `Lab` for tests against the real engine. `.ci/steps/docker.sh` builds the image that they start from.

use std::ops::{Deref, DerefMut};
use std::process::Command;

use crate::support::service::{DOCKER, Use};
use crate::support::*;

pub const BASE_IMAGE: &str = "looparena-test-base";

/// The trimmed output of a command that must succeed.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}

#[track_caller]
pub fn docker(arguments: &str) -> String {
    output_of(Command::new("docker").args(shlex::split(arguments).unwrap()))
}

pub fn image_id(reference: &str) -> String {
    docker(&format!("image inspect --format {{{{.Id}}}} {reference}"))
}

/// A Worker that runs these commands in turn, and then hands back.
pub fn commanding(commands: &'static [&'static str]) -> Server {
    Server::start(|request| match commands.get(request.turn()) {
        Some(command) => call("run_command", json!({"command": command})),
        None => say("Goal complete."),
    })
}

/// The results of the Worker's calls in its last episode.
pub fn results(server: &Server) -> Vec<String> {
    server.of(Role::Worker).pop().unwrap().results().into_iter().map(str::to_owned).collect()
}

/// Its temporary files are inside it, so that all which its commands leave with the engine can be found.
pub struct Dock {
    lab: Lab,
    engine: Option<Use>,
}

impl Dock {
    pub fn of(mut lab: Lab) -> Self {
        lab.write("tmp/.keep", "");
        lab.set("TMPDIR", lab.path("tmp").to_str().unwrap());
        Self { lab, engine: Some(DOCKER.shared()) }
    }

    /// For a test that would disturb the containers and images of others.
    pub fn alone(mut self) -> Self {
        self.engine.take();
        self.engine = Some(DOCKER.exclusive());
        self
    }

    /// Gives the task an image: the base, and then these lines.
    pub fn dockerfile(&self, task: &str, lines: &str) {
        self.write(&format!("{task}/environment/Dockerfile"), format!("FROM {BASE_IMAGE}\n{lines}\n"));
    }

    /// One repeat of the task `t` by `mock/worker`, into `out`.
    pub fn run_worker(&self, flags: &str) -> Ran {
        self.run(&format!("run t --worker mock/worker -k 1 -o out --retry-delay 0.001 {flags}"))
    }

    /// Whether each run succeeded, in the plan's order.
    pub fn successes(&self, dir: &str) -> Value {
        self.runs(dir).iter().map(|run| run["success"].clone()).collect()
    }

    fn is_mine(&self, label: &str) -> bool {
        label.contains(self.dir.path().file_name().unwrap().to_str().unwrap())
    }

    pub fn containers(&self) -> Vec<String> {
        let listed = docker(r#"ps --all --format '{{.ID}} {{.Label "looparena.dir"}}'"#);
        listed.lines().filter(|line| self.is_mine(line)).map(|line| line[..12].to_owned()).collect()
    }

    /// The tags of saved and suspended containers.
    pub fn images(&self) -> Vec<String> {
        let tags =
            docker("images --filter label=looparena.dir --filter dangling=false --format {{.Repository}}:{{.Tag}}");
        // Another test's image may be gone by now.
        let format = r#"{{index .RepoTags 0}} {{index .Config.Labels "looparena.dir"}}"#;
        let found = Command::new("docker").args(["image", "inspect", "--format", format]).args(tags.lines()).output();
        let found = String::from_utf8(found.unwrap().stdout).unwrap();
        found.lines().filter(|line| self.is_mine(line)).map(|line| line.split(' ').next().unwrap().into()).collect()
    }
}

impl Deref for Dock {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
    }
}

impl DerefMut for Dock {
    fn deref_mut(&mut self) -> &mut Lab {
        &mut self.lab
    }
}

impl Drop for Dock {
    /// Every test ends by showing that it has left no container.
    fn drop(&mut self) {
        let containers = self.containers();
        Command::new("docker").args(["rm", "--force"]).args(&containers).output().unwrap();
        Command::new("docker").arg("rmi").args(self.images()).output().unwrap();
        assert!(containers.is_empty() || std::thread::panicking(), "containers were left: {containers:?}");
    }
}

/// A tag that is removed on drop.
pub struct Tag(Option<String>);

impl Tag {
    pub fn of(reference: &str) -> Self {
        Self(Some(reference.into()))
    }

    /// The base image under this name, unless the engine has the real one.
    pub fn stand_in(reference: &str) -> Self {
        if !docker(&format!("images --quiet {reference}")).is_empty() {
            return Self(None);
        }
        docker(&format!("tag {BASE_IMAGE} {reference}"));
        Self::of(reference)
    }
}

impl Drop for Tag {
    fn drop(&mut self) {
        Command::new("docker").arg("rmi").args(&self.0).output().unwrap();
    }
}

/// A test script whose reward is 1 if every line succeeds. It prints the first that does not.
pub fn checks(lines: &[&str]) -> String {
    let reward = "/logs/verifier/reward.txt";
    let checked: String =
        lines.iter().map(|line| format!("{{ {line}; }} || {{ echo failed: $LINENO; exit; }}\n")).collect();
    format!("#!/bin/bash\necho 0 >{reward}\n{checked}echo 1 >{reward}\n")
}

/// The same as [`commanding`], for commands that are made at run time.
pub fn commanding_each(commands: Vec<String>) -> Server {
    Server::start(move |request| match commands.get(request.turn()) {
        Some(command) => call("run_command", json!({"command": command})),
        None => say("Goal complete."),
    })
}

/// Its task `t` runs in the base image.
pub fn dock_with(server: &Server) -> Dock {
    let dock = Dock::of(Lab::with(server));
    dock.edit("t/task.toml", "[environment]\n", &format!("[environment]\ndocker_image = \"{BASE_IMAGE}\"\n"));
    dock
}
