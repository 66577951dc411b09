//! `export`: a release, trajectories and patches.

use std::process::Command;

use super::*;

#[test]
fn a_release_reads_back_with_the_same_figures() {
    let lab = Lab::with(&Server::start(models));
    lab.task("t", 2);
    panel(
        &lab,
        "out",
        "-k 2 --setting type2 --setting type3 --controller none --controller mock/good --controller mock/hasty",
    )
    .ok();
    lab.run("export out --format outcomes -o release").ok();
    let [own, read_back] = ["out", "release"].map(|dir| summary(&lab, dir));
    for setting in ["type2", "type3"] {
        for method in ["none", "mock/good", "mock/hasty"] {
            let names = "role score ci95 cost_usd successes_by_repeat score_by_policy";
            assert_eq!(fields(row(&own, setting, method), names), fields(row(&read_back, setting, method), names));
        }
        assert_eq!(own["settings"][setting]["comparisons"], read_back["settings"][setting]["comparisons"]);
    }
    assert_eq!(
        (&own["findings"], &own["findings"]["type2_type3_spearman_ci95"]),
        (&read_back["findings"], &json!([1.0, 1.0]))
    );
    let lines = lab.run("export out --format outcomes").ok().out;
    assert_eq!(lines, lab.read("release/outcomes.jsonl"));
    let keys: Vec<_> = json_lines(&lines)[0].as_object().unwrap().keys().cloned().collect();
    assert_eq!(keys.join(" "), "case_id method policy_pass repeat_id role setting source strict_valid");

    std::fs::remove_dir_all(lab.path("out/runs/type3/t/none/1")).unwrap();
    lab.run("export out --format outcomes -o part.jsonl").ok().says("repeat 1 is left out");
    assert_eq!(row(&summary(&lab, "part.jsonl"), "type3", "mock/good")["runs"], 1);
    std::fs::remove_dir_all(lab.path("out/runs/type3/t/none/0")).unwrap();
    lab.run("export out --format outcomes").exits(1).says("every repeat in out has an unscored run");
}

/// With reasoning, a call that is not JSON, an empty reply and two calls in one turn.
fn wayward(request: &Request) -> Response {
    let broken =
        json!({"index": 1, "id": "x", "type": "function", "function": {"name": "search", "arguments": "{\"query\":"}});
    match (request.role(), request.turn()) {
        (Role::Worker, 0) => {
            models(request).after(json!({"reasoning_content": "Let me look."})).after(json!({"tool_calls": [broken]}))
        }
        (Role::Worker, 1) => say("").using(json!({"prompt_tokens": 100, "completion_tokens": 0})),
        _ => models(request),
    }
}

#[test]
fn a_trajectory_holds_every_call_and_its_cost() {
    let server = Server::start(wayward);
    let lab = Lab::with(&server);
    panel(&lab, "out", "--controller mock/good").ok();
    let trajectory = lab.run("export out --format atif").ok().json();
    let (steps, subagents) =
        (trajectory["steps"].as_array().unwrap(), trajectory["subagent_trajectories"].as_array().unwrap());
    assert_eq!(steps.iter().filter(|step| step["source"] == "agent").count(), server.of(Role::Worker).len());
    assert_eq!(steps[3]["reasoning_content"], "Let me look.");
    assert_eq!(trajectory["final_metrics"]["total_prompt_tokens"], 100 * server.count());
    let billed = lab.runs("out")[0]["billed_usd"].as_f64().unwrap();
    assert!((trajectory["final_metrics"]["total_cost_usd"].as_f64().unwrap() - billed).abs() < 1e-9);
    // Harbor's validator does not look whether a reference leads anywhere.
    let results = steps.iter().filter_map(|step| step["observation"]["results"].as_array()).flatten();
    let named: Vec<_> =
        results.filter_map(|result| result.pointer("/subagent_trajectory_ref/0/trajectory_id")).collect();
    assert_eq!((named.len(), named), (4, subagents.iter().map(|subagent| &subagent["trajectory_id"]).collect()));
    assert_eq!(subagents[3]["steps"][0]["message"], server.of(Role::Controller)[1].last());
}

#[test]
#[ignore = "needs Harbor, in the Python that LOOPARENA_HARBOR_PYTHON names"]
fn harbor_accepts_every_trajectory() {
    let lab = Lab::with(&Server::start(wayward));
    lab.task("t", 2);
    let controllers =
        ["none", "fixed", "mock/good", "mock/mute", "mock/down"].map(|name| format!("--controller {name}"));
    panel(&lab, "out", &format!("{} --max-attempts 1 -n 5", controllers.join(" "))).exits(1);
    panel(&lab, "solved", "--worker oracle").ok();
    lab.run("export out --format atif -o atif/out").ok();
    lab.run("export solved --format atif -o atif/solved").ok();
    let validate = |file: &std::path::Path| {
        let mut python = Command::new(std::env::var("LOOPARENA_HARBOR_PYTHON").unwrap());
        python.args(["-m", "harbor.utils.trajectory_validator"]).arg(file).output().unwrap()
    };
    let files = files_under(&lab.path("atif"));
    assert_eq!(files.len(), 6);
    for checked in files.iter().map(|file| validate(file)) {
        assert!(checked.status.success(), "{}", String::from_utf8_lossy(&checked.stderr));
    }
    lab.write("faulty.json", std::fs::read_to_string(&files[0]).unwrap().replace("\"step_id\": 2", "\"step_id\": 9"));
    assert!(!validate(&lab.path("faulty.json")).status.success());
}

#[test]
fn a_patch_rebuilds_the_workspace() {
    const WORK: &str = "rm gone.txt; printf 'no line end' >> notes.txt; mkdir 'a b'; echo é > 'a b/ü c.sh'; chmod +x 'a b/ü c.sh'; \
                        touch empty; ln -s notes.txt link; printf 'x\\r\\ny\\rz\\r' > crlf.txt; printf '\\0' > blob";
    let lab = Lab::with(&Server::start(|request| match request.turn() {
        0 => call("run_command", json!({ "command": WORK })),
        _ => say("Done."),
    }));
    lab.write("t/environment/gone.txt", "old\n");
    panel(&lab, "out", "-k 2").ok();
    lab.run("export out --format patch").exits(2).says("name a folder with -o, or one run with --run");
    lab.run("export out --format patch --run type3/t/none/7").exits(1).says("an id looks like type3/t/none/0");
    lab.run("export out --format patch -o patches").ok().says("blob is left out").says("Wrote 2 runs");
    let patch = lab.run("export out --format patch --run type3/t/none/1").ok().out;
    assert_eq!(patch, lab.read("patches/type3/t/none/1/workspace.patch"));
    let script = format!(
        "cp -r t/environment applied; cp -r t/environment worked; (cd worked; {WORK}; rm blob)
         cd applied; git apply ../patches/type3/t/none/1/workspace.patch; git diff --no-index . ../worked"
    );
    let compared = Command::new("sh").args(["-ec", &script]).current_dir(lab.path("")).output().unwrap();
    assert!(compared.status.success(), "{compared:?}\n{patch}");
}
