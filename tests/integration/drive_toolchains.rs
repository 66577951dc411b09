//! Real projects, built and tested in a real sandbox with this machine's own tools.

use crate::support::drive::*;
use crate::support::*;

/// The Controller stops too early, then assigns the command.
fn fix(files: &[(&str, &str)], prepare: &str, command: &str, flags: &str) -> (Lab, Server) {
    let server = commanding(&["stop", command]);
    let lab = repository(&server, files);
    shell(&lab, &format!("echo draft > draft.txt; {prepare}"));
    let before = fingerprint(&lab);
    lab.run(&arguments(&format!("{ROLES} --network none {flags}"))).ok().says("the stop is turned back");
    assert!(fingerprint(&lab) == before);
    (lab, server)
}

fn changed(lab: &Lab) -> String {
    shell(lab, &format!("git diff --name-only {BRANCH}~ {BRANCH}"))
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_rust_project_builds_from_the_users_crate_cache() {
    let manifest =
        "[package]\nname = \"sum\"\nversion = \"0.1.0\"\nedition = \"2021\"\n[dependencies]\nhex = \"=0.4.3\"\n";
    let code = "pub fn sum(a: u8, b: u8) -> String {\n    hex::encode([a - b])\n}\n";
    let test = "#[test]\nfn adds() {\n    assert_eq!(sum::sum(9, 1), \"0a\");\n}\n";
    let files = [("Cargo.toml", manifest), ("src/lib.rs", code), ("tests/sum.rs", test)];
    let command = "sed -i 's/a - b/a + b/' src/lib.rs && cargo test";
    let (lab, server) = fix(&files, "cargo generate-lockfile --offline", command, "--check 'cargo test'");
    assert!(server.of(Role::Controller)[1].last().contains("test adds ... FAILED"));
    assert!(server.of(Role::Worker).pop().unwrap().results()[0].contains("test adds ... ok"));
    assert_eq!(changed(&lab), "src/lib.rs");
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_python_project_runs_in_its_virtual_environment() {
    let test = "import unittest\nimport installed\nimport total\n\nclass Total(unittest.TestCase):\n    \
        def test_adds(self):\n        self.assertEqual(total.add(2, 1), installed.THREE)\n";
    let files = [("src/total.py", "def add(a, b):\n    return a - b\n"), ("test_total.py", test)];
    // As an editable install does, the .pth file names the repository by its full path.
    let prepare = "python3 -m venv --without-pip .venv; echo .venv >> .git/info/exclude
        site=$(echo .venv/lib/*/site-packages); echo THREE = 3 > $site/installed.py; echo $(pwd -P)/src > $site/own.pth";
    let command = "sed -i 's/a - b/a + b  # mended/' src/total.py; touch .venv/spoiled";
    let (lab, server) = fix(&files, prepare, command, "--check 'python -m unittest'");
    assert!(server.of(Role::Controller)[1].last().contains("AssertionError: 1 != 3"));
    assert_eq!(changed(&lab), "src/total.py");
}

#[test]
#[ignore = "needs bubblewrap and npm"]
fn a_node_project_finds_its_modules() {
    let files = [
        ("package.json", r#"{"scripts": {"test": "node check.js"}}"#),
        ("total.js", "exports.add = (a, b) => a - b;\n"),
        ("check.js", "require('assert').equal(require('./total').add(2, 1), require('three'));\n"),
    ];
    let prepare =
        "echo node_modules >> .gitignore; mkdir node_modules; echo 'module.exports = 3' > node_modules/three.js";
    let (lab, server) = fix(&files, prepare, "sed -i 's/a - b/a + b/' total.js", "--check 'npm test'");
    assert!(server.of(Role::Controller)[1].last().contains("1 == 3"));
    assert_eq!(changed(&lab), "total.js");
}

#[test]
#[ignore = "needs Docker, and the image that .ci/steps/docker.sh builds"]
fn an_image_puts_it_in_docker() {
    let _engine = service::DOCKER.shared();
    let command = "test -e /.dockerenv && echo right > answer.txt && touch /usr/local/installed";
    let flags = format!("--image looparena-test-base {CHECK} --check 'test -e /usr/local/installed'");
    let (lab, _server) = fix(&[("answer.txt", "wrong\n")], "", command, &flags);
    assert_eq!(changed(&lab), "answer.txt");
    lab.run("resume out --say 'Look again'").ok();
}

#[test]
#[ignore = "needs bubblewrap"]
fn the_users_tools_are_seen_and_their_credentials_are_not() {
    let look = "mine; python3; cat ~/.cargo/config.toml ../sibling.txt; grep -rs SEC''RET ~/ $REAL . | cat; env | grep -c MOCK_; touch $REAL/env/spoiled";
    let server = commanding(&[look]);
    let mut lab = repository(&server, &[("Cargo.toml", "")]);
    let home = lab.path("home").display().to_string();
    for name in [".cargo/credentials.toml", ".ssh/id", ".npmrc", "bin/deploy", "env/pip.conf"] {
        lab.write(&format!("home/{name}"), "SECRET");
    }
    lab.write("repo/.env", "SECRET");
    lab.write("sibling.txt", "SECRET");
    let mirrors = "[registry]\ntoken = \"SECRET\"\n[registries.own]\nindex = \"sparse+https://mirror.example/\"\ntoken = \"SECRET\"\n";
    lab.write(
        "home/.cargo/config.toml",
        format!("{mirrors}[source.other]\nregistry = \"https://u:SECRET@mirror.example\"\n"),
    );
    lab.write("home/.cargo/registry/CACHEDIR.TAG", "");
    lab.write("home/env/pyvenv.cfg", "");
    lab.write("home/bin/mine", "#!/bin/sh\necho my tool");
    lab.write("home/env/bin/python3", "#!/bin/sh\necho my python");
    shell(&lab, "chmod +x ../home/bin/* ../home/env/bin/*");
    let path = format!("{home}/bin:{home}/env/bin:/usr/local/bin:/usr/bin:/bin");
    for (name, value) in [("HOME", &home), ("REAL", &home), ("PATH", &path), ("CARGO_HOME", &format!("{home}/.cargo"))]
    {
        lab.set(name, value);
    }
    lab.run(&arguments(&format!("{ROLES} --check mine --worker-env REAL"))).ok().says("bubblewrap");
    let seen = server.of(Role::Worker).pop().unwrap().results()[0].to_owned();
    assert!(
        ["my tool\nmy python\n", "mirror.example", "\n0\n", "Read-only"].iter().all(|part| seen.contains(part)),
        "{seen}"
    );
    assert!(!seen.contains("SECRET"), "{seen}");
}
