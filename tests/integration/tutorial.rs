//! Runs the commands of docs/tutorial.md as they are written, and compares what they print with what the page shows.
//! The tests of `install.rs` do that with the binaries that they install.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use regex::Regex;

use crate::support::*;

const NOBODY: u32 = 65534;
const END_OF_BLOCK: &str = "-- end of a block --\n";
/// In the page, it stands for lines that are left out.
const OMISSION: &str = "...";

/// A `sh` block of the page, and the `text` blocks after it.
struct Example<'a> {
    commands: &'a str,
    shown: String,
}

fn source(name: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(name)).unwrap()
}

fn examples(page: &str) -> Vec<Example<'_>> {
    let mut examples = Vec::new();
    for block in page.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", commands) => examples.push(Example { commands, shown: String::new() }),
            ("text", shown) => examples.last_mut().unwrap().shown += shown,
            (language, _) => panic!("a block of `{language}` would be neither run nor compared"),
        }
    }
    examples
}

/// The Worker solves two of the sample's tasks by itself, and the others only once the Controller has sent it back.
fn models(request: &Request, repository: &Path) -> Response {
    if request.tools() == ["look_up"] {
        return request.results().first().map_or(call("look_up", json!({"name": "door"})), |result| say(result));
    }
    match request.role() {
        Role::Reporter => report("See [E1]."),
        Role::Controller => match request.turn() {
            0 => drive::assign("Write the function."),
            1 => drive::assign("Compare it with the task, and mend it."),
            _ => say(r#"{"action": "stop", "rationale": "the function does what was asked"}"#),
        },
        Role::Worker => match request.segment() {
            (assignment, 0) if !assignment.contains("\"orient\"") => {
                let task = request.messages()[1]["content"].as_str().unwrap();
                let module = Regex::new(r"textkit/(\w+)\.py").unwrap().captures(task).unwrap();
                let (path, name) = (&module[0], &module[1]);
                let text = if assignment.contains("mend it") || ["slug", "digits"].contains(&name) {
                    let new_function = "def count(text):\n    return len(text.split())\n";
                    fs::read_to_string(repository.join(path)).unwrap_or(new_function.into())
                } else {
                    format!("def {name}(text):\n    return text\n")
                };
                call("run_command", json!({"command": format!("cat > {path} <<'EOF'\n{text}EOF")}))
            }
            _ => say("It is done."),
        },
    }
}

/// Without the figures, hashes and widths of columns, which may differ from run to run.
fn shape(line: &str) -> String {
    let masked = Regex::new(r"\b[0-9a-f]{10,}\b|[0-9][0-9,.]*").unwrap().replace_all(line, "0");
    masked.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// A shell of a user who is not root, in their empty home.
fn newcomers_shell(lab: &Lab, server: &Server, binary: &Path) -> Command {
    fs::create_dir(lab.path("home")).unwrap();
    // The build folder may be closed to other users.
    fs::create_dir(lab.path("bin")).unwrap();
    fs::copy(binary, lab.path("bin/looparena")).unwrap();
    let mut shell = Command::new("bash");
    let mut path = std::env::var("PATH").unwrap();
    if rustix::process::getuid().is_root() {
        let owner = format!("{NOBODY}:{NOBODY}");
        assert!(Command::new("chown").args(["-R", &owner]).arg(lab.dir.path()).status().unwrap().success());
        shell.uid(NOBODY).gid(NOBODY);
        path = "/usr/bin:/bin".into();
    }
    let reaches_the_index =
        |name: &str| name.to_lowercase().ends_with("_proxy") || name.contains("_INDEX") || name.starts_with("SSL_CERT");
    shell.env_clear().envs(std::env::vars().filter(|(name, _)| reaches_the_index(name)));
    shell.env("PATH", format!("{}:{path}", lab.path("bin").display())).env("HOME", lab.path("home"));
    shell.env("OPENAI_BASE_URL", server.url()).current_dir(lab.path("home"));
    shell.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    shell
}

pub fn assert_it_works_as_written(binary: &Path) {
    let lab = Lab::new();
    let repository = lab.path("home/textkit");
    let server = Server::start(move |request| models(request, &repository));
    let page = source("docs/tutorial.md");
    let examples = examples(&page);
    let script: String =
        examples.iter().map(|example| format!("{}printf %s '{END_OF_BLOCK}'\n", example.commands)).collect();
    let mut shell = newcomers_shell(&lab, &server, binary);
    let ran = Ran::of(shell.args(["-euo", "pipefail", "-c", &format!("exec 2>&1\n{script}")]).spawn().unwrap()).ok();
    let output = ran.out.replace(lab.path("home").to_str().unwrap(), "~");
    // With `--nocapture`, this gives the text for the page.
    println!("{output}");

    for (Example { commands, shown }, printed) in examples.iter().zip(output.split(END_OF_BLOCK)) {
        let mut printed = printed.lines().map(shape);
        for line in shown.lines().filter(|line| !["", OMISSION].contains(&line.trim())) {
            assert!(printed.any(|actual| actual == shape(line)), "the page has\n{line}\nas an output of\n{commands}");
        }
    }
    assert!(output.contains("The winner is steered"));
    assert!(!output.contains("uncommitted"), "the tasks and the panel are not taken for the user's work");
    assert!(lab.read("home/textkit/textkit/count.py").contains("len(text.split())"), "the drive's work is merged");
}

#[test]
fn the_sample_names_an_author_only_for_a_user_who_has_none() {
    let mut lab = Lab::new();
    let settings = lab.path("gitconfig");
    lab.set("GIT_CONFIG_GLOBAL", settings.to_str().unwrap());
    lab.write("gitconfig", "[user]\nuseConfigOnly = true\n");
    lab.run("demo --sample nameless").ok();
    assert!(lab.read("nameless/.git/config").contains("email = sample@example.org"));

    lab.write("gitconfig", "[user]\nname = a\nemail = a@example.org\n[commit]\ngpgSign = true\n");
    lab.run("demo --sample named").ok();
    assert!(!lab.read("named/.git/config").contains("[user]"));
}

#[test]
fn the_sample_is_made_only_in_a_new_folder() {
    let lab = Lab::new();
    lab.run("demo --sample shop").ok();
    assert!(lab.path("shop/.git").is_dir());
    lab.run("demo --sample shop").exits(1).says("already there");
}
