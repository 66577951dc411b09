//! `--controller-checks`

use super::*;

const CHECKS: &str = "--controller mock/boss --controller-checks";

fn results(lab: &Lab) -> Vec<Value> {
    lab.events("out", "checked").iter().flat_map(|event| event["results"].as_array().unwrap().clone()).collect()
}

#[test]
fn checks_run_in_order_on_a_clone_and_only_the_controller_sees_them() {
    let checks =
        ["cat answer.txt; echo built > made", "cat made; rm answer.txt; echo SECRET-$((6*7)) >&2; exit 3", "seq 99999"];
    let contracts = vec![advance(ANSWER, json!({"checks": checks})), advance("ls", json!({}))];
    let (server, lab) = steered(contracts);
    lab.run_once(CHECKS).ok();
    assert_eq!(lab.runs("out")[0]["success"], true);
    let packets = packets(&server);
    assert_has(&packets[0], &["No checks were ordered"]);
    assert_has(&packets[1], &["Check 1: exit 0", "│ answer-1", "Check 2: exit 3", "│ built\n│ SECRET-42", "│ 99999"]);
    assert!(packets[1].len() < 25_000 && !packets[2].contains("Check 1"));
    let others = server.requests().into_iter().filter(|request| request.role() != Role::Controller);
    assert!(others.map(|request| request.text()).all(|text| !text.contains("SECRET")));
    assert_eq!(server.of(Role::Worker).pop().unwrap().results().pop(), Some("[exit 0]\nanswer.txt\nnotes.txt\n"));
    assert!(!lab.journals("out")[0].with_file_name("grading").exists());
}

#[test]
fn a_slow_check_uses_the_controllers_time() {
    let (_server, lab) = steered(vec![advance(ANSWER, json!({"checks": ["echo begun; sleep 600"]}))]);
    lab.run_once(&format!("{CHECKS} --max-control-seconds 4")).ok();
    assert_eq!(lab.ending(), "out_of_time");
    for result in results(&lab) {
        assert!(result["exit_code"].is_null() && result["output"].as_str().unwrap().contains("timed out"), "{result}");
    }
}

#[test]
fn a_check_that_kills_its_sandbox_is_a_result_and_the_next_gets_a_new_clone() {
    let (_server, lab) =
        steered(vec![advance(ANSWER, json!({"checks": ["kill -9 $PPID; sleep 1", "cat answer.txt"]}))]);
    lab.run_once(CHECKS).ok();
    let results = results(&lab);
    assert_eq!(json!([results[0]["exit_code"], results[1]["output"]]), json!([null, "answer-1\n"]), "{results:?}");
    assert!(lab.runs("out")[0]["success"] == true && lab.events("out", "suspended").is_empty());
}

#[test]
fn a_key_in_a_checks_output_is_masked() {
    let (server, mut lab) = steered(vec![advance(ANSWER, json!({"checks": ["echo $TOKEN $MOCK_API_KEY"]}))]);
    lab.set("TOKEN", "tok-8c1f0e77a9b24d63");
    lab.run_once(&format!("{CHECKS} --worker-env TOKEN")).ok();
    let seen = packets(&server).concat() + &json!(results(&lab)).to_string();
    assert!(seen.contains("Check 1: exit 0") && !seen.contains("tok-8c1f") && !seen.contains(KEY), "{seen}");
}

/// The verifier leaves copies of itself wherever it can. In the second step, the first has been graded.
fn no_step_shows_a_check_the_tests(lab: &Lab, server: &Server, sandbox: &str) {
    lab.edit(
        "t/tests/test.sh",
        "reward=0",
        "reward=0; cp /tests/test.sh .; cp /tests/test.sh ~; cp /tests/test.sh /tmp",
    );
    lab.run(&format!("run t --worker mock/worker -k 1 -o out --sandbox {sandbox} {CHECKS}")).ok();
    let outputs = Vec::from_iter(results(lab).iter().map(|result| result["output"].clone()));
    assert_eq!(outputs, ["outside\n", "", "outside\n", ""]);
    assert_eq!(server.of(Role::Controller).len(), 4);
}

fn looking_for_tests() -> (Server, Lab) {
    let folder = std::sync::Arc::new(std::sync::OnceLock::<String>::new());
    let known = folder.clone();
    let server = Server::start(move |request| {
        let places = format!("/tests /solution /logs /tmp ~ . {}", known.get().unwrap());
        let look = format!(
            "find {places} -name test.sh -o -name solve.sh -o -name 'reward.*' 2>/dev/null; env | grep EXPECTED"
        );
        script(&[advance("echo outside > /tmp/note", json!({"checks": ["cat /tmp/note", look]}))], request)
    });
    let lab = Lab::with(&server);
    lab.task("t", 2);
    folder.set(lab.path("").display().to_string()).unwrap();
    (server, lab)
}

#[test]
#[ignore = "needs bubblewrap"]
fn hidden_tests_are_out_of_reach_in_bubblewrap() {
    let (server, lab) = looking_for_tests();
    no_step_shows_a_check_the_tests(&lab, &server, "bwrap");
}

#[test]
#[ignore = "needs Docker"]
fn hidden_tests_are_out_of_reach_in_docker() {
    let (server, lab) = looking_for_tests();
    let dock = docker::Dock::of(lab);
    dock.dockerfile("t", "");
    no_step_shows_a_check_the_tests(&dock, &server, "docker");
    assert_eq!(dock.containers(), [""; 0]);
}

#[test]
fn a_real_controllers_checks_never_fall_back_to_no_sandbox() {
    let (server, mut lab) = steered(Vec::new());
    lab.write("bin/bwrap", "#!/bin/sh\nexit 1\n");
    std::fs::set_permissions(lab.path("bin/bwrap"), std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    lab.set("PATH", &format!("{}:{}", lab.path("bin").display(), std::env::var("PATH").unwrap()));
    let run = "run t --worker sim/worker --controller mock/boss -k 1";
    lab.run(&format!("{run} -o out --controller-checks")).exits(1).says("bubblewrap");
    lab.run(&format!("{run} -o out --team real=mock/worker")).exits(1).says("bubblewrap");
    assert_eq!(server.count(), 0);
}
