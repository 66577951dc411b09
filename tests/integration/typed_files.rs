//! Numbers and keys as people type them, in each kind of file.

use crate::support::*;

const RUN: &str = "run t --worker mock/worker --sandbox host";

fn lab() -> Lab {
    Lab::with(&Server::start(competent))
}

fn plan(lab: &Lab) -> Value {
    serde_json::from_str(&lab.read("out/plan.json")).unwrap()
}

#[test]
fn a_number_may_stand_in_quotes_and_a_whole_one_may_have_a_point() {
    let lab = lab();
    let sampling = "[sampling.worker]\ntemperature = \"0.25\"\nmax_tokens = 4096.0\n";
    let top = "format = \"1\"\nmax_cost = \"20.5\"\nconcurrency = \"8.0\"\nrepeats = 2.0\nprices = \"prices.toml\"";
    lab.write("plan.toml", format!("{top}\n{sampling}"));
    lab.write("prices.toml", "[models.\"mock/worker\"]\ninput = \" 1.5 \"\noutput = 2\ncontext_window = 1e5\n");
    lab.edit("t/task.toml", "[environment]\n", "[environment]\ngpus = \"0\"\nmemory_mb = \"512\"\n");
    lab.run(&format!("{RUN} --plan plan.toml -o out")).ok();
    let plan = plan(&lab);
    let (execution, method) = (&plan["execution"], &plan["methods"][0]);
    assert_eq!(json!([execution["max_cost"], execution["concurrency"], lab.runs("out").len()]), json!([20.5, 8, 2]));
    assert_eq!(method["sampling"]["worker"], json!({"temperature": 0.25, "max_tokens": 4096}));
    assert_eq!(method["terms"]["worker"]["price"], json!({"input": 1.5, "output": 2.0, "context_window": 100_000}));
}

#[test]
fn what_is_no_fitting_number_is_named_in_plain_words() {
    let lab = lab();
    let price = |line: &str| format!("[models.\"mock/worker\"]\noutput = 1\n{line}\n");
    for (flag, text, cause) in [
        ("plan", "max_cost = nan".into(), "line 1: `max_cost`: expected a number, and found NaN"),
        ("plan", "margin = \"inf\"".into(), "expected a number, and found inf"),
        ("plan", "[sampling.worker]\ntemperature = nan".into(), "line 2: `temperature`: expected a number"),
        ("plan", "repeats = 2.5".into(), "expected a whole number, and found 2.5"),
        ("plan", "repeats = 0".into(), "it must be 1 or more"),
        ("plan", "repeats = -1".into(), "it cannot be negative"),
        ("plan", "max_cost = \"1,500\"".into(), "expected a number such as 1500 or 2.5, and found \"1,500\""),
        ("plan", "\nrepeats = 10001".into(), "line 2: `repeats`: a number of runs or repeats can be at most 10000"),
        ("plan", "max_cost = -1".into(), "line 1: `max_cost`: write a sum of dollars"),
        ("plan", "margin = 0.06".into(), "line 1: `margin`: the margin is in percentage points"),
        ("plan", "[execution]\nretry_delay = -1".into(), "line 2: `retry_delay`: write a number of seconds"),
        ("plan", "max_cots = 1".into(), "did you mean `max_cost`?"),
        ("prices", price("input = nan"), "line 3, at `input = nan`: expected a number, and found NaN"),
        ("prices", price("input = 1\ncontext_window = 1e12"), "1000000000000 is too large"),
        ("prices", price("input = true"), "expected a number"),
        (
            "prices",
            json!({"mock/worker": {"input_cost_per_token": "$0.01", "output_cost_per_token": 0.01}}).to_string(),
            "mock/worker: `input_cost_per_token`: expected a number",
        ),
    ] {
        lab.write("file", text);
        lab.run(&format!("{RUN} --{flag} file --dry-run")).exits(1).says(cause);
    }
}

#[test]
fn an_error_quotes_only_a_short_part_of_a_long_line() {
    let lab = lab();
    let long = "x".repeat(200_000);
    for (file, flag, text) in [
        ("file", "--plan file", format!("seed = 1\nreporter = \"{long}")),
        ("file", "--plan file", format!("seed = 1\nsandbox = \"{long}\"")),
        ("file", "--plan file", format!("seed = 1\n{long} = 1")),
        ("file", "--plan file", format!("{{\n\"seeds\": \"{long}\"}}")),
        ("file", "--prices file", format!("\nmodels = \"{long}\"")),
        ("t/task.toml", "", format!("\nverifier = \"{long}\"")),
    ] {
        lab.write(file, text);
        let ran = lab.run(&format!("{RUN} {flag} --dry-run")).exits(1).says("line 2");
        assert!(ran.err.len() < 1500, "{}", &ran.err[..1500]);
    }
}

#[test]
fn a_key_of_a_task_that_is_nearly_a_known_one_is_warned_of() {
    let lab = lab();
    let harbors = "schema_version = \"1.1\"\nsource = \"x\"\n[metadata]\nagnet = 1\n[environment]\ngpu_types = []\n";
    lab.edit("t/task.toml", "[environment]\n", harbors);
    assert_eq!(lab.run(&format!("{RUN} --dry-run")).ok().err, "");
    lab.edit("t/task.toml", "[verifier.env]", "[agent]\ntimeout = 5\nUser = \"me\"\n[verifer.env]");
    let mut ran = lab.run(&format!("{RUN} --dry-run")).ok();
    for (written, known) in [("verifer", "verifier"), ("timeout", "timeout_sec"), ("User", "user")] {
        ran = ran.says(&format!("task.toml: `{written}` is not a known key, and is ignored; did you mean `{known}`?"));
    }
}

#[test]
fn old_line_ends_are_read_and_an_empty_prompt_or_a_pasted_space_is_named() {
    let lab = lab();
    lab.write("plan.toml", "repeats = 7\rmax_cost = 3\r");
    lab.write("prices.toml", "[models.\"mock/worker\"]\rinput = 1\routput = 1\r");
    lab.run(&format!("{RUN} --plan plan.toml --prices prices.toml --dry-run")).ok().says("7 repeats").says("$3.00");
    lab.write("plan.toml", "repeats\u{a0}= 7\n");
    lab.run(&format!("{RUN} --plan plan.toml --dry-run")).exits(1).says("retype its no-break spaces");
    lab.write("prompts/worker_task.md", "\n");
    lab.run(&format!("{RUN} --prompts prompts --dry-run")).exits(1).says("worker_task.md is empty");
}
