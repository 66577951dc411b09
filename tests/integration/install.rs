//! Each way to install gives a binary that runs the demo, far from any source. Cargo's two also run the tutorial.
//!
//! They build in the tests' own profile and build folder, so that no dependency is compiled twice.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::support::*;
use crate::tutorial;

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");
const PACKAGE: &str = concat!("looparena-", env!("CARGO_PKG_VERSION"));

#[track_caller]
fn run(command: &mut Command) -> Ran {
    Ran::of(command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()).ok()
}

/// Its final products go to the lab, so the binary that the other tests run stays as it is.
fn builder(program: &str, lab: &Lab, dir: impl AsRef<Path>) -> Command {
    let mut command = Command::new(program);
    // Build scripts watch what cargo has set for this test, and would all run again.
    let is_for_this_test =
        |name: &str| ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"].iter().any(|start| name.starts_with(start));
    for (name, _) in std::env::vars_os().filter(|(name, _)| is_for_this_test(&name.to_string_lossy())) {
        command.env_remove(name);
    }
    let build_dir = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
    command.current_dir(dir).env("CARGO_BUILD_BUILD_DIR", build_dir).env("CARGO_TARGET_DIR", lab.path("target"));
    command
}

/// Into the lab's `bin`.
fn cargo_install(lab: &Lab, source: &[&str]) {
    let install = ["install", "--debug", "--locked", "--root", "."];
    // A setting of its own keeps this build of the crate apart from the checkout's, which the wheel reuses.
    let apart = ["--config", "profile.dev.package.looparena.debug-assertions=false"];
    run(builder(env!("CARGO"), lab, lab.path("")).env("CARGO_INCREMENTAL", "0").args(install).args(apart).args(source));
}

fn assert_demo_runs(binary: &Path) {
    let elsewhere = Lab::new();
    let ran = run(Command::new(binary).args(["demo", "-o", "out"]).current_dir(elsewhere.path("")));
    ran.says("sim/skeptical").says("looparena view out");
    let mut runs = elsewhere.runs("out");
    runs.retain(|run| run["race"] == "counted");
    assert!(runs.iter().all(|run| run["success"].is_boolean()) && runs.iter().any(|run| run["success"] == true));
}

#[test]
#[ignore = "builds the program again, and needs the crate registry, bubblewrap, python3's venv and the Python package index"]
fn from_the_package_archive() {
    let lab = Lab::new();
    run(builder(env!("CARGO"), &lab, CHECKOUT).args(["package", "--locked", "--no-verify", "--allow-dirty"]));
    run(Command::new("tar").args(["-xzf", &format!("target/package/{PACKAGE}.crate")]).current_dir(lab.path("")));
    cargo_install(&lab, &["--path", PACKAGE]);
    fs::remove_dir_all(lab.path(PACKAGE)).unwrap();
    assert_demo_runs(&lab.path("bin/looparena"));
    tutorial::assert_it_works_as_written(&lab.path("bin/looparena"));
}

#[test]
#[ignore = "builds the program again, and needs the crate registry, bubblewrap, python3's venv and the Python package index"]
fn from_a_git_url() {
    let lab = Lab::new();
    // A repository of what is tracked, as it stands now: the checkout's own may be shallow, or behind.
    for name in run(Command::new("git").args(["ls-files", "-z"]).current_dir(CHECKOUT)).out.split_terminator('\0') {
        let copy = lab.path("origin").join(name);
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::copy(Path::new(CHECKOUT).join(name), copy).unwrap();
    }
    for line in ["init -q", "add --force .", "-c user.name=test -c user.email=test@example.com commit -q -m all"] {
        run(Command::new("git")
            .args(line.split(' '))
            .env("GIT_CONFIG_GLOBAL", "/dev/null")
            .current_dir(lab.path("origin")));
    }
    cargo_install(&lab, &["--git", &format!("file://{}", lab.path("origin").display()), "looparena"]);
    assert_demo_runs(&lab.path("bin/looparena"));
    tutorial::assert_it_works_as_written(&lab.path("bin/looparena"));
}

#[test]
#[ignore = "needs maturin, at LOOPARENA_MATURIN or on PATH"]
fn from_a_wheel_with_pip_alone() {
    let lab = Lab::new();
    let maturin = std::env::var("LOOPARENA_MATURIN").unwrap_or("maturin".into());
    run(builder(&maturin, &lab, CHECKOUT).args(["build", "--compression-level", "1", "--out"]).arg(lab.path("wheels")));
    run(Command::new("python3").args(["-m", "venv", "venv"]).current_dir(lab.path("")));
    let wheels = files_under(&lab.path("wheels"));
    assert!(wheels.len() == 1 && wheels[0].to_string_lossy().contains(&format!("{PACKAGE}-py3-none-")), "{wheels:?}");
    run(Command::new(lab.path("venv/bin/pip")).env("PATH", "").args(["install", "--no-index"]).arg(&wheels[0]));
    let installed = lab.path("venv/bin/looparena");
    assert!(fs::read(&installed).unwrap() == fs::read(lab.path("target/debug/looparena")).unwrap());
    assert_demo_runs(&installed);
}
