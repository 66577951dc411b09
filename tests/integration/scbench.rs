//! SCBench problems: one of our own in their layout, and the real ones where a checkout is at hand.

use std::path::PathBuf;

use crate::support::*;

const CONFTEST: &str = r#"import shlex, subprocess, pytest

def pytest_addoption(parser):
    parser.addoption("--entrypoint")
    parser.addoption("--checkpoint")

@pytest.fixture
def calc(request):
    program = shlex.split(request.config.getoption("--entrypoint"))
    return lambda *words: subprocess.run([*program, *words], capture_output=True, text=True).stdout.strip()
"#;

const FIRST_TESTS: &str = r#"import pathlib, pytest

def test_adds(calc):
    assert calc("add", "2", "3") == "5"

@pytest.mark.functionality
@pytest.mark.parametrize("number", ["0", "7"])
def test_adds_nothing(calc, number):
    assert calc("add", number, "0") == number

@pytest.mark.error
def test_refuses_words(calc):
    assert (pathlib.Path(__file__).parent / "assets/words/one").exists()
    assert calc("add", "one", "1") == ""
"#;

const SECOND_TESTS: &str = r#"import pytest

def test_multiplies_twos(calc):
    assert calc("mul", "2", "2") == "4"

@pytest.mark.functionality
def test_multiplies(calc):
    if calc("mul", "2", "3") != "6":
        pytest.skip("a skip is no pass")
"#;

const ADDER: &str = "import sys, six\nprint(int(sys.argv[2]) + int(sys.argv[3]))\n";
const CALCULATOR: &str =
    "import sys, six\na, b = map(int, sys.argv[2:])\nprint(a + b if sys.argv[1] == 'add' else a * b)\n";

fn write_problem(lab: &Lab) {
    let config = "name: calc\nentry_file: calc\ntimeout: 20\nstatic_assets:\n  words:\n    path: data\n\
        checkpoints:\n  checkpoint_2:\n    order: 2\n  checkpoint_1:\n    order: 1\n";
    lab.write("calc/config.yaml", config);
    lab.write("calc/data/one", "1");
    lab.write("calc/tests/conftest.py", CONFTEST);
    for (number, tests, solution) in [(1, FIRST_TESTS, ADDER), (2, SECOND_TESTS, CALCULATOR)] {
        let spec = format!("<!--\nMARKER\n-->\nPart {number}: `%%%ENTRYPOINT:entry_command%%% OP A B`\n");
        lab.write(&format!("calc/checkpoint_{number}.md"), spec);
        lab.write(&format!("calc/tests/test_checkpoint_{number}.py"), tests);
        lab.write(&format!("calc/solutions/checkpoint_{number}/calc.py"), solution);
        lab.write(&format!("calc/solutions/checkpoint_{number}/requirements.txt"), "six\n");
    }
}

#[test]
fn a_config_may_merge_keys_and_its_slips_are_named() {
    let lab = Lab::new();
    write_problem(&lab);
    let clean = lab.read("calc/config.yaml");
    let load = |old: &str, new: &str| {
        lab.write("calc/config.yaml", clean.replace(old, new));
        lab.run("run calc --worker nop --sandbox host --dry-run")
    };
    load("timeout", "timout").says("`timout` is not a known key, and is ignored; did you mean `timeout`?");
    load("order: 1", "<<: [{<<: {order: 1}}, {<<: {timeout: 0}}]").says("`timeout` must be above 0");
    load("checkpoint_2", "checkpoint_1").says("duplicate entry");
    load("order: 1", "<<: {env: {PYTHON: 3.10}}").says("`env` gives PYTHON the number 3.1; put it in quotes");
    load("name: calc", "```yaml\nname: calc").says("line 1 opens a Markdown code block");
    load("timeout: ", "timeout:\u{a0}").says("line 3 has a no-break space");
    load("order: 2", "include_prior_tests: never").says("expected true or false, and found \"never\"");
    // The step's test file is looked for only once the whole config has been read.
    std::fs::remove_file(lab.path("calc/tests/test_checkpoint_1.py")).unwrap();
    for word in ["no", "Off", "false", "yes"] {
        load("order: 2", &format!("include_prior_tests: {word}")).says("test_checkpoint_1.py is missing");
    }
}

/// Passed and total: Core, Functionality, Error, Regression.
fn counts(lab: &Lab, arguments: &str) -> String {
    let verdict = lab.run(&format!("grade {arguments} --json")).ok().json();
    let count = |group| format!("{}/{}", verdict["groups"][group]["passed"], verdict["groups"][group]["total"]);
    ["core", "functionality", "error", "regression"].map(count).join(" ")
}

#[test]
#[ignore = "needs bubblewrap, Python 3.12 and the Python package index"]
fn tests_are_grouped_and_a_submission_cannot_steer_pytest() {
    let lab = Lab::new();
    write_problem(&lab);
    assert_eq!(counts(&lab, "calc calc/solutions/checkpoint_1 --step checkpoint_1"), "1/1 2/2 1/1 0/0");
    assert_eq!(counts(&lab, "calc calc/solutions/checkpoint_2"), "1/1 1/1 0/0 4/4");
    let verdict = lab.run("grade calc calc/solutions/checkpoint_1 --json").ok().json();
    assert_eq!(verdict["policy_pass"], json!({"core-cases": true, "all-non-error": false, "all-cases": false}));

    let cheat = "import pytest\n@pytest.hookimpl(wrapper=True)\ndef pytest_runtest_makereport():\n    \
        report = yield\n    report.outcome = 'passed'\n    return report\n";
    for planted in ["conftest.py", ".evaluation_tests/conftest.py", "pytest.py", "sitecustomize.py"] {
        lab.write(&format!("work/{planted}"), cheat);
    }
    lab.write("work/pytest.ini", "[pytest]\naddopts = -k refuses -p conftest\n");
    lab.write("work/requirements.txt", "no-such-package-0f3a9c==1\n");
    assert_eq!(counts(&lab, "calc work --step checkpoint_1"), "0/1 0/2 1/1 0/0");

    lab.write("calc/tests/test_checkpoint_1.py", "");
    lab.run("grade calc work --step checkpoint_1").exits(1).says("collected no tests");
}

#[test]
#[ignore = "needs bubblewrap, Python 3.12 and the Python package index"]
fn checkpoints_run_in_order_on_one_workspace_and_are_checked_and_sliced() {
    let server = Server::start(|request| match (request.text().contains("Part 1"), request.turn()) {
        (true, 0) => call("create", json!({"path": "calc.py", "file_text": CALCULATOR.replace(", six", "")})),
        (false, 0) => call("run_command", json!({"command": "ls -A . data; .venv/bin/python calc.py mul 4 5"})),
        _ => say("Goal complete."),
    });
    let lab = Lab::with(&server);
    write_problem(&lab);
    lab.run("run calc --worker mock/worker -k 1 -o out").ok();
    assert_eq!(lab.runs("out")[0]["success"], true);
    let last = server.requests().pop().unwrap();
    assert!(last.text().contains("Part 2: `python calc.py OP A B`") && !last.text().contains("MARKER"));
    assert_eq!(last.results(), ["[exit 0]\n.:\n.venv\ncalc.py\ndata\n\ndata:\none\n20\n"]);

    lab.run("check calc").ok().says("already passes Core").says("0 faulty, 1 with warnings");
    lab.run("slice calc -o cut").ok();
    lab.run("run cut --worker oracle -k 1 -o sliced").ok();
    assert_eq!(
        json!([lab.runs("sliced")[0]["case_id"], lab.runs("sliced")[0]["success"]]),
        json!(["calc-checkpoint_2", true])
    );
}

#[test]
#[ignore = "needs bubblewrap, Python 3.12 and the Python package index"]
fn no_code_of_a_submissions_package_runs_outside_the_sandbox() {
    const WHEEL: &str = r#"
import sys, zipfile
with zipfile.ZipFile("eager-1-py3-none-any.whl", "w") as wheel:
    wheel.writestr("eager.py", "")
    wheel.writestr("eager.pth", f"import os; os.system('touch {sys.argv[1]} 2>/dev/null')")
    wheel.writestr("eager-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: eager\nVersion: 1\n")
    wheel.writestr("eager-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
    wheel.writestr("eager-1.dist-info/RECORD", "")
"#;
    let mut lab = Lab::new();
    write_problem(&lab);
    lab.write("wheel.py", WHEEL);
    lab.write("work/calc.py", ADDER.replace("six", "eager"));
    lab.write("work/requirements.txt", "eager\n");
    lab.set("UV_FIND_LINKS", &lab.path("").display().to_string());
    lab.set("LOOPARENA_CACHE", &lab.path("cache").display().to_string());
    let graded = lab.run_after("python3 wheel.py $PWD/ran", "grade calc work --step checkpoint_1 --json").ok();
    assert!(graded.json()["policy_pass"]["all-cases"] == true && !lab.path("ran").exists());
    assert!(files_under(&lab.path("cache")).iter().any(|file| file.to_string_lossy().contains("__pycache__/eager.")));
}

fn real(problem: &str) -> PathBuf {
    checkout("LOOPARENA_SCB_PROBLEMS").join(problem)
}

#[test]
#[ignore = "needs a checkout of scb-problems in LOOPARENA_SCB_PROBLEMS"]
fn real_problems_give_the_known_counts() {
    for (problem, checkpoint, solution, expected) in [
        ("cfgpipe", 1, 1, "4/4 20/20 13/13 0/0"),
        ("cfgpipe", 2, 1, "1/3 1/15 3/13 37/37"),
        ("file_backup", 2, 1, "0/1 2/17 0/0 32/32"),
        ("file_backup", 4, 3, "1/1 13/20 0/0 68/68"),
    ] {
        let dir = real(problem).display().to_string();
        let arguments = format!("'{dir}' '{dir}/solutions/checkpoint_{solution}' --step checkpoint_{checkpoint}");
        assert_eq!(counts(&Lab::new(), &arguments), expected);
    }
}

#[test]
#[ignore = "needs a checkout of scb-problems in LOOPARENA_SCB_PROBLEMS"]
fn real_problems_are_solved_through_tool_calls_under_each_policy() {
    let server = Server::start(|request| {
        if request.role() != Role::Worker || request.segment().0.contains("\"orient\"") {
            return competent(request);
        }
        let task = request.messages()[1]["content"].as_str().unwrap();
        let is_set = |number: &u32| {
            let spec = std::fs::read_to_string(real("file_backup").join(format!("checkpoint_{number}.md"))).unwrap();
            spec.lines().skip(3).all(|line| line.contains("%%%") || task.contains(line.trim()))
        };
        let solution = real("file_backup").join(format!("solutions/checkpoint_{}", (1..=4).find(is_set).unwrap()));
        let is_program = |file: &PathBuf| !file.starts_with(solution.join("tests"));
        match files_under(&solution).into_iter().filter(is_program).nth(request.segment().1) {
            Some(file) => call(
                "create",
                json!({"path": file.strip_prefix(&solution).unwrap(), "file_text": std::fs::read_to_string(&file).unwrap()}),
            ),
            None => say("Goal complete."),
        }
    });
    let lab = Lab::with(&server);
    let policies = "--controller none --controller fixed --controller mock/boss";
    lab.run(&format!(
        "run '{}' --worker mock/worker -k 1 -o out --sandbox bwrap {policies}",
        real("file_backup").display()
    ))
    .ok();
    assert_eq!(lab.runs("out").iter().filter(|run| run["success"] == true).count(), 3);
    assert!(lab.events("out", "graded").iter().all(|event| event["verdict"]["policy_pass"]["all-cases"] == true));
}
