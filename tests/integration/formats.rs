//! What each version of each format stored still opens. The fixtures are never written again.

use std::path::Path;

use crate::support::*;

fn lay_out(lab: &Lab, fixture: &str) {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(fixture);
    for file in files_under(&fixture) {
        let name = file.strip_prefix(&fixture).unwrap_or(&file).display().to_string();
        lab.write(&name, std::fs::read(&file).unwrap_or_default());
    }
}

/// A plan file, a checked suite, a slice, and a panel whose second run stopped at a control point.
fn first_formats() -> Lab {
    let lab = Lab::new();
    lay_out(&lab, "panel-1");
    lab
}

#[test]
fn a_panel_is_scored_exported_and_resumed_from_its_snapshots() {
    let second_format = first_formats();
    assert!(std::fs::remove_dir_all(second_format.path("out")).is_ok());
    lay_out(&second_format, "panel-2");
    let brief = |run: &Value| json!([run["success"], run["steps"][1]["ending"], run["steps"][1]["worker_turns"]]);
    for lab in [first_formats(), second_format] {
        assert_eq!(
            lab.runs("out").iter().map(brief).collect::<Value>(),
            json!([[true, "stopped", 9], [null, "interrupted", 9]])
        );
        lab.run("export out --format patch --run type3/t/sim+skeptical/0").ok().says("+A = 1").says("+A = 2");
        lab.run("resume out").exits(1).says("--sandbox host").says("looparena trust out");
        lab.run("trust out").ok();
        lab.run("resume out").ok();
        assert_eq!(brief(&lab.runs("out")[1]), json!([true, "stopped", 9]));
    }
}

#[test]
fn a_plan_file_a_manifest_and_a_slice_are_read() {
    let lab = first_formats();
    lab.run("run --plan plan.toml -o new --preflight-only").ok().says("2 runs: 1 task x sim/skeptical");
    lab.run("run cut --worker oracle --sandbox host --preflight-only").ok().says("t-s2 (Harbor, Type II): s2");
    lab.write("suite/t/steps/s1/instruction.md", "Another.");
    lab.run("run --plan plan.toml -o new").exits(1).says("no longer matches its manifest");
}

#[test]
fn a_newer_format_is_refused_by_name() {
    for (file, format, arguments) in [
        ("out/plan.json", "\"format\": ", "resume out"),
        ("out/runs/type3/t/sim+skeptical/1/journal.jsonl", "\"format\":", "resume out"),
        ("suite/manifest.json", "\"format\": ", "run --plan plan.toml -o new"),
        ("cut/slice.toml", "format = ", "check cut"),
    ] {
        let lab = first_formats();
        lab.run("trust out").ok();
        lab.edit(file, &format!("{format}1"), &format!("{format}3"));
        lab.run(arguments).exits(1).says(file).says("newer than this looparena");
    }
}
