//! Figures on panels with gaps, families and metadata, and the choice of tasks.

use super::*;

/// Tasks in the folder `suite`, each with its `[metadata]`. The task `t` is one too.
fn lab_with_suite(metadata: &[String]) -> Lab {
    let lab = Lab::with(&Server::start(models));
    for (number, fields) in metadata.iter().enumerate() {
        let task = format!("suite/s{number}");
        lab.task(&task, 1);
        let file = format!("{task}/task.toml");
        lab.write(&file, format!("[metadata]\n{fields}\n{}", lab.read(&file)));
    }
    lab
}

const TWO_METHODS: &str = "suite --controller none --controller mock/hasty";

fn remove(lab: &Lab, run: &str) {
    std::fs::remove_dir_all(lab.path(&format!("out/runs/type3/{run}"))).unwrap();
}

#[test]
fn what_is_missing_is_left_out_and_bounded() {
    let lab = lab_with_suite(&vec![String::new(); 3]);
    panel(&lab, "out", &format!("{TWO_METHODS} -k 2")).ok();
    let whole = summary(&lab, "out");
    assert_eq!(fields(row(&whole, "type3", "none"), "score ci95 score_bounds"), json!([100.0, [51.01, 100.0], null]));
    let conclusion = whole["settings"]["type3"]["conclusion"].as_str().unwrap();
    assert!(conclusion.starts_with("On 4 tasks, no gap between the methods can be ruled out."), "{conclusion}");

    // No method has `s0`, one lacks `s1`, and the other lacks one repeat of `s2`.
    for run in ["s0", "s1/mock+hasty", "s2/none/1"] {
        remove(&lab, run);
    }
    let found = summary(&lab, "out");
    let of = |method| fields(row(&found, "type3", method), "score runs score_bounds coverage/scored_cases");
    assert_eq!([of("none"), of("mock/hasty")], [json!([100.0, 5, [62.5, 100.0], 3]), json!([0.0, 4, [0.0, 50.0], 2])]);
    let pair = &found["settings"]["type3"]["comparisons"][0];
    assert_eq!(
        fields(pair, "cases score_a score_b difference difference_bounds"),
        json!([2, 0.0, 100.0, -100.0, [-100.0, -12.5]])
    );
    lab.run("report out").ok().says("7 unscored runs could move a rate by up to 50.00 points").says("Shared cases");
}

#[test]
fn eight_families_are_the_unit_and_fewer_limit_the_claim() {
    let metadata: Vec<_> = (0..10).map(|number: usize| format!("family = 'repo{}'", number.min(7))).collect();
    let lab = lab_with_suite(&metadata);
    panel(&lab, "out", TWO_METHODS).ok();
    lab.run("export out --format outcomes -o release").ok();
    let names = "unit families tasks comparisons/0/units comparisons/0/p_value";
    for input in ["out", "release"] {
        let found = summary(&lab, &format!("{input} --exclude t"));
        assert_eq!(fields(&found["settings"]["type3"], names), json!(["family", 8, 10, 8, 2.0 / 256.0]));
    }
    let found = summary(&lab, "out --include 's[1-9]'");
    assert_eq!(fields(&found["settings"]["type3"], names), json!(["task", 7, 9, 9, 2.0 / 512.0]));
    lab.run("report out --include 's[12]'")
        .ok()
        .says("holds only for these repositories (repo1, repo2)")
        .says("--include s[12]");
    lab.run("report out --exclude s77").exits(1).says("\"s77\" matches no task");
    lab.run("report out --exclude '*'").exits(1).says("no task is left");
}

#[test]
fn rates_are_split_by_any_field_or_a_date() {
    let lab = lab_with_suite(&[
        "commit_date = '2025-05-31T23:00:00Z'\nlevel = 1\nkind = '=1+1'".into(),
        "commit_date = 2025-06-01\nlevel = 2\n[metadata.more]\ntags = ['a', 'b']".into(),
        "commit_date = '2026-01-01'\nlevel = 2".into(),
    ]);
    panel(&lab, "out", TWO_METHODS).ok();
    let split = |field: &str| {
        let found = summary(&lab, &format!("out --by {field}"));
        let groups = found["settings"]["type3"]["splits"][0]["groups"].as_array().unwrap();
        Value::from_iter(groups.iter().map(|group| fields(group, "value cases rows/0/successes")))
    };
    assert_eq!(split("level"), json!([["1", 1, 1], ["2", 2, 2], [null, 1, 1]]));
    assert_eq!(split("more.tags"), json!([["a, b", 1, 1], [null, 3, 3]]));
    assert_eq!(split("source"), json!([["Harbor", 4, 4]]));
    assert_eq!(split("2025-06-01"), json!([["before 2025-06-01", 1, 1], ["from 2025-06-01", 2, 2], [null, 1, 1]]));
    assert_eq!(split("commit_date:2025-06-01"), split("2025-06-01"));
    lab.run("report out --by kind --format csv").ok().says(",kind,'=1+1,");
    for format in ["table", "md", "html"] {
        lab.run(&format!("report out --by level --format {format}"))
            .ok()
            .says("By level")
            .says("100.00% (34.24 to 100.00)");
    }
    lab.run("report out --by colour").exits(1).says("the fields are commit_date, kind, level, more.tags, source");
    lab.run("report out --by level:2025-06-01").exits(1).says("the level of s0 is \"1\", which is no date");
    lab.run("report out --by level:June").exits(2).says("is not a date");
}

#[test]
fn a_task_is_set_aside_and_brought_back_with_its_runs() {
    let server = Server::start(models);
    let lab = Lab::with(&server);
    lab.task("u", 1);
    panel(&lab, "out", "u").ok();
    let instruction = lab.read("u/instruction.md");
    lab.write("u/instruction.md", "Broken.");
    let calls = server.count();
    panel(&lab, "out", "u --exclude u").ok().says("Excluded  u;").says("Set aside by `run --exclude`");
    lab.run("resume out").ok();
    assert_eq!(row(&summary(&lab, "out"), "type3", "none")["runs"], 1);
    // The two runs have cost $0.22, of which the excluded one's half still counts.
    panel(&lab, "out", "u --exclude u -k 2 --max-cost 0.2").exits(1).says("cost_cap");
    panel(&lab, "out", "u").exits(1).says("changed");
    assert_eq!(server.count(), calls);
    lab.write("u/instruction.md", instruction);
    panel(&lab, "out", "u --max-cost 9").ok();
    assert_eq!((&row(&summary(&lab, "out"), "type3", "none")["runs"], server.count()), (&json!(4), 2 * calls));
}

#[test]
fn partial_credit_and_the_cost_of_a_success_stand_beside_the_rate() {
    let lab = Lab::with(&Server::start(models));
    lab.task("u", 2);
    lab.edit("u/task.toml", "answer-2", "unreachable");
    panel(&lab, "out", "u --controller none --controller mock/good").ok();
    let found = summary(&lab, "out");
    let names = "score partial_credit/steps_passed_percent partial_credit/rewards/reward cost_usd cost_per_solved_usd on_frontier";
    assert_eq!(fields(row(&found, "type3", "none"), names), json!([50.0, 75.0, 0.75, 0.3, 0.6, true]));
    assert_eq!(row(&found, "type3", "mock/good")["on_frontier"], false);
    lab.run("report out").ok().says("Steps passed").says("Cost / solved");
}

#[test]
fn rho_leaves_out_a_controller_that_did_not_run_in_a_setting() {
    let lab = Lab::with(&Server::start(models));
    lab.task("t", 2);
    let flags = "--setting type2 --setting type3 --controller mock/good --controller mock/hasty --controller mock/mute";
    panel(&lab, "out", flags).ok();
    let controllers = |dir| summary(&lab, dir)["findings"]["type2_type3_controllers"].clone();
    assert_eq!(controllers("out"), 3);
    remove(&lab, "t/mock+mute");
    assert_eq!(controllers("out"), 2);
    // Every run ends in its first segment, before any Controller is called.
    let silent = Lab::with(&Server::start(|_| say("")));
    silent.task("t", 2);
    panel(&silent, "out", flags).ok();
    assert_eq!(summary(&silent, "out")["findings"]["type2_type3_controllers"], 0);
}

#[test]
fn every_report_says_how_to_repeat_it_and_holds_no_secret() {
    const TOKEN: &str = "ghp_16C7e42F292c6912";
    let mut lab = Lab::with(&Server::start(models));
    lab.set("GH_TOKEN", TOKEN);
    panel(
        &lab,
        "out",
        &format!("--worker mock/worker --set header.X-Team=blue --worker-env GH_TOKEN --exclude {TOKEN}"),
    )
    .ok();
    lab.write("own/worker_system.md", "Work.");
    panel(&lab, "plain", "--controller mock/good --prompts own").ok();
    let made = &summary(&lab, "plain")["provenance"][0];
    let names = "looparena_versions/0 methods/0/own_prompts methods/0/models/2/model methods/0/models/2/price/input";
    assert_eq!(fields(made, names), json!([env!("CARGO_PKG_VERSION"), ["worker_system.md"], "mock/good", 1000.0]));
    let plan: Value = serde_json::from_str(&lab.read("plain/plan.json")).unwrap();
    assert_eq!(made["tasks"]["type3/t"], plan["tasks"][0]["hash"]);
    for format in ["table", "md", "csv", "html", "latex", "svg"] {
        let shown =
            lab.run(&format!("report plain --format {format}")).ok().says("looparena run t --controller mock/good");
        let hash = |pointer| &made.pointer(pointer).unwrap().as_str().unwrap()[..12];
        shown.says(hash("/tasks_hash")).says(hash("/methods/0/prompts_hash")).says("1000");
    }
    let command = made["commands"][0].as_str().unwrap();
    lab.run(&command.replace("looparena ", "").replace("-o plain", "-o again")).ok();
    assert_eq!(summary(&lab, "plain again")["other_groups"], json!([]));
    let shown = lab.run("report out --format json").out;
    assert!(shown.contains("--exclude '[redacted]'") && !shown.contains("blue"), "{shown}");
    assert!(!lab.read("out/plan.json").contains(TOKEN));
}

#[test]
fn a_race_gets_no_figure_that_assumes_a_fixed_number_of_runs() {
    let lab = lab_with_suite(&vec!["family = 'one'".into(); 3]);
    panel(&lab, "out", &format!("{TWO_METHODS} --race -k 5 -n 1")).ok();
    let found = summary(&lab, "out --by family");
    let board = &found["settings"]["type3"];
    let names = "race/winner comparisons/0/score_b comparisons/0/ci95_adjusted splits/0/groups/0/rows/0/ci95";
    assert_eq!(fields(board, names), json!(["none", 100.0, null, null]));
    let of = |method| fields(row(&found, "type3", method), "rank rank_worst score_bounds on_frontier");
    assert_eq!([of("none"), of("mock/hasty")], [json!([1, 1, null, null]), json!([null, null, null, null])]);
    for format in ["table", "md", "html", "latex", "svg"] {
        let shown = lab.run(&format!("report out --by family --format {format}")).ok().says("dropped in round").out;
        assert!(["Holm", "Bounds", "needed", "U+"].iter().all(|word| !shown.contains(word)), "{format}: {shown}");
    }
    lab.run("report out --exclude s0").ok().says("still about all of its tasks");
    lab.run("export out --format steps").ok().says(",counted,");
    lab.run("export out --format site -o site").ok();
    assert!(lab.read("site/index.html").contains("Evidence against each method"));
}
