//! `--help`, shell completions and `NO_COLOR`.

use std::process::{Command, Stdio};

use crate::support::*;

/// The help of `command` and of each command under it, by their words.
fn pages(lab: &Lab, command: &str) -> Vec<(String, String)> {
    let help = lab.run(&format!("{command} --help")).ok().out;
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let below = names
        .filter(|name| !["", "help"].contains(name))
        .flat_map(|name| pages(lab, format!("{command} {name}").trim()));
    below.chain([(command.to_owned(), help.clone())]).collect()
}

#[test]
fn every_command_has_an_example_that_it_takes() {
    let lab = Lab::new();
    let pages = [pages(&lab, ""), pages(&lab, "job")].concat();
    assert!(pages.iter().any(|(command, _)| command == "type1 build"));
    for (command, help) in pages {
        let (_, examples) = help.split_once("\nExample").unwrap_or_else(|| panic!("`{command}` has no example"));
        let examples = examples.replace("\\\n", " ");
        let lines: Vec<_> = examples.lines().skip(1).map(str::trim).filter(|line| !line.is_empty()).collect();
        assert!(lines.iter().any(|line| line.starts_with(&format!("looparena {command}"))), "{command}: {lines:?}");
        for line in lines {
            let arguments = line.strip_prefix("looparena ").unwrap_or_else(|| panic!("{command}: cut off: {line}"));
            let arguments = arguments.split(['>', '|', '#']).next().unwrap();
            // An unknown flag or a bad value is refused before `--help` is reached.
            lab.run(&format!("{arguments} --help")).ok().says("Usage:");
        }
    }
}

#[test]
fn bash_completes_commands_flags_and_values() {
    let lab = Lab::new();
    lab.write("completions", lab.run("completions bash").ok().out);
    let complete = |line: &str| {
        let script = format!(
            "source completions; COMP_WORDS=(looparena {line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _looparena looparena \"${{COMP_WORDS[COMP_CWORD]}}\" \"${{COMP_WORDS[COMP_CWORD - 1]}}\"; echo ${{COMPREPLY[*]}}"
        );
        String::from_utf8(Command::new("bash").args(["-c", &script]).current_dir(lab.path("")).output().unwrap().stdout)
            .unwrap()
    };
    assert_eq!(["resu", "type1 build --auth", "run --executor s"].map(complete), ["resume\n", "--author\n", "slurm\n"]);
    for shell in ["zsh", "fish"] {
        lab.run(&format!("completions {shell}")).ok().says("max-cost");
    }
}

#[test]
fn no_color_leaves_a_terminal_without_styles() {
    let lab = Lab::new();
    lab.task("t", 1);
    let is_styled = |arguments: &str, no_color: &str| {
        let mut python = Command::new("python3");
        python.args(["-c", "import pty, sys; pty.spawn(sys.argv[1:])", env!("CARGO_BIN_EXE_looparena")]);
        python.args(arguments.split(' ')).current_dir(lab.path("")).stdin(Stdio::null());
        python
            .env("TERM", "xterm-256color")
            .env("NO_COLOR", no_color)
            .env_remove("CLICOLOR")
            .env_remove("CLICOLOR_FORCE");
        let shown = String::from_utf8(python.output().unwrap().stdout).unwrap();
        assert!(shown.contains("run"), "{shown}");
        regex::Regex::new("\x1b\\[[0-9;]*m").unwrap().is_match(&shown)
    };
    assert!(is_styled("--help", ""));
    for arguments in ["--help", "run --no-such-flag", "run t --worker oracle --sandbox host -o out", "report out"] {
        assert!(!is_styled(arguments, "1"), "{arguments}");
    }
}
