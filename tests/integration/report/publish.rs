//! What goes into a paper or onto a web host: LaTeX, plots, the table of steps and the static site.

use std::process::Command;

use super::*;

/// A name with all that LaTeX or XML would take for markup.
const MARKUP: &str = "[x]* \\input{/etc/passwd} 100% a&b_c #1 $^^M~ -- <b>\"日é\u{1b}\u{ffff}";

fn lab_with_odd_name() -> Lab {
    let lab = release::lab_with_release();
    for file in ["r/manifest.json", "r/outcomes.jsonl"] {
        lab.write(file, lab.read(file).replace("\"Best\"", &json!(MARKUP).to_string()));
    }
    lab
}

#[test]
fn latex_follows_the_extension_and_keeps_a_name_text() {
    let lab = lab_with_odd_name();
    lab.run("report r -o table.tex").ok();
    let tex = lab.read("table.tex");
    assert_eq!(tex, lab.run("report r --format latex").ok().out);
    assert!(tex.contains(r"2--3 & Fair & 4/24 & 16.67\% & "), "{tex}");
    let name = r"{[}x{]}{*} \textbackslash{}input\{/etc/passwd\} 100\% a\&b\_c \#1 \$\textasciicircum{}\textasciicircum{}M\textasciitilde{} -{}- \textless{}b\textgreater{}''(U+65E5)é";
    assert!(tex.contains(name), "{tex}");
    assert!(tex.lines().all(|line| line.starts_with('%') || !line.contains(r"\input")));
    lab.run("report r -o table.pdf").exits(2).says("cannot be .pdf");
}

#[test]
fn plots_are_well_formed_files_that_replace_only_plots() {
    let lab = lab_with_odd_name();
    lab.run("report r --format svg -o plots").ok().says("Wrote 7 plots");
    lab.run("report r --format svg -o plots").ok();
    lab.run("report r -o plots/all.svg").ok();
    let parse = "import sys, xml.dom.minidom as dom; print(sorted(len(dom.parse(f).getElementsByTagName('circle')) for f in sys.argv[1:]))";
    let parsed = Command::new("python3").args(["-c", parse]).args(files_under(&lab.path("plots"))).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&parsed.stdout).trim(), "[3, 3, 4, 4, 4, 4, 4, 26]", "{parsed:?}");
    let cost = lab.read("plots/type2-cost.svg");
    let frontier = cost.split_once("class=\"frontier\" points=\"").unwrap().1.split_once('"').unwrap().0;
    // Weak beats Base and Fair at their cost, so two methods make the steps.
    assert_eq!(frontier.split_whitespace().count(), 4);
    lab.write("plots/type3-cost.svg", "<svg>my own</svg>");
    lab.run("report r --format svg -o plots").exits(1).says("no earlier output");
}

#[test]
fn each_step_is_a_flat_row_whose_costs_add_up_to_its_run() {
    let lab = Lab::with(&Server::start(models));
    lab.task("t", 2);
    lab.write("t/task.toml", format!("[metadata]\nfamily = '=1+1'\n{}", lab.read("t/task.toml")));
    panel(&lab, "out", "--controller none --controller mock/good").ok();
    for _ in 0..2 {
        lab.run("export out --format steps -o steps.jsonl").ok();
    }
    let rows = json_lines(&lab.read("steps.jsonl"));
    assert!(rows.len() == 4 && rows.iter().flat_map(|row| row.as_object().unwrap().values()).all(|it| !it.is_object()));
    let names = "method step step_number success reward controller_calls controller_input_tokens worker_cached_tokens \
                 reporter_cost_usd cost_usd billed_usd";
    assert_eq!(fields(&rows[3], names), json!(["mock/good", "s2", 2, true, 1.0, 2, 200, 200, 0.2, 0.8, 0.44]));
    assert!((lab.runs("out")[1]["cost_usd"].as_f64().unwrap() - 1.6).abs() < 1e-9);
    let text = lab.run("export out --format steps").ok().out;
    let mut reader = csv::Reader::from_reader(text.as_bytes());
    assert!(reader.headers().unwrap().iter().eq(rows[0].as_object().unwrap().keys()));
    assert_eq!(reader.records().map(|record| record.unwrap()[4].to_owned()).collect::<Vec<_>>(), ["'=1+1"; 4]);

    lab.edit("out/runs/type3/t/none/0/journal.jsonl", "{\"n\":4,", "{\"n\":4");
    assert_eq!(lab.run("export out --format steps").exits(1).says("type3/t/none/0").out.lines().count(), 3);
}

fn site_text(lab: &Lab) -> String {
    files_under(&lab.path("site")).iter().map(|file| std::fs::read_to_string(file).unwrap()).collect()
}

#[test]
fn a_site_has_every_run_and_neither_hidden_tests_nor_secrets() {
    const TOKEN: &str = "ghp_16C7e42F292c6912";
    let server = Server::start(|request| match (request.role(), request.turn()) {
        (Role::Worker, 0) => call("run_command", json!({"command": "echo $GH_TOKEN > kept.txt; seq 4000"})),
        (Role::Worker, _) => say(UNRULY),
        (Role::Reporter, _) => report("See [E1]."),
        (Role::Controller, _) => say(STOP),
    });
    let mut lab = Lab::with(&server);
    lab.set("GH_TOKEN", TOKEN);
    let rewards = r#"echo '{"reward": 0, "test_private_name": 0}' > ${LOOPARENA_LOGS:-/logs}/verifier/reward.json"#;
    lab.write("t/tests/test.sh", format!("#!/bin/sh\necho private_output\n{rewards}\n"));
    lab.task("u", 1);
    panel(&lab, "out", "u --worker mock/worker --controller none --controller mock/good --worker-env GH_TOKEN").ok();
    lab.run("grade out --control-points").ok();
    lab.run("export out --format site").exits(2).says("name it with -o");

    lab.run("export out --format site -o site --with-hidden-tests").ok().says("4 runs");
    assert!(["private_output", "test_private_name"].iter().all(|word| site_text(&lab).contains(word)));
    lab.write("site/run/notes.html", "mine");
    panel(
        &lab,
        "out",
        "u --worker mock/worker --exclude u --controller none --controller mock/good --worker-env GH_TOKEN",
    )
    .ok();
    let journal = "out/runs/type3/t/none/0/journal.jsonl";
    let closed = lab.read(journal).lines().last().unwrap().to_owned();
    let suspended = r#""suspended","ending":"grader_error","cause":"private_cause""#;
    lab.edit(journal, &closed, &closed.replace("\"closed\"", suspended));
    lab.run("export out --format site -o site").ok().says("2 runs");
    assert_eq!(files_under(&lab.path("site")).len(), 4);
    let text = site_text(&lab);
    assert!(["private_", TOKEN, "<img", "/part/", "data-version="].iter().all(|word| !text.contains(word)));
    let page = lab.read("site/run/type3/t/mock+good/0.html");
    assert!(["3999", "<pre class=\"packet\">", "+[redacted]"].iter().all(|word| page.contains(word)));
    assert!(text.contains("The run was suspended (grader_error)."));

    let link = regex::Regex::new(r##" (?:href|src|action)="([^"#]+)"##).unwrap();
    let mut links = 0;
    for file in files_under(&lab.path("site")) {
        for found in link.captures_iter(&std::fs::read_to_string(&file).unwrap()).filter(|it| &it[1] != "data:,") {
            assert!(file.parent().unwrap().join(found[1].replace("%2B", "+")).is_file(), "{}", &found[1]);
            links += 1;
        }
    }
    assert_eq!(links, 7);
    lab.write("site/index.html", "<!DOCTYPE html>my own");
    lab.run("export out --format site -o site").exits(1).says("no earlier output");
    lab.run("export out --format site -o out/snapshots").exits(1).says("a part of the panel");
}
