//! `report`, `grade DIR`, `export` and `view`, through the binary.

mod browser;
mod export;
mod figures;
mod panels;
mod publish;
mod published;
mod questions;
mod regrade;
mod release;
mod view;

use crate::support::*;

/// Markup, a formula and a terminal escape, none of which may take effect anywhere.
const UNRULY: &str = "=1+1 <img src=x onerror=\"document.title='ran'\"></pre>|[a](b)\u{1b}[31m";

/// One dollar for each thousand tokens in, a tenth of that from the cache, and nothing for output.
const PRICES: &str = r#"
[models."mock/worker"]
input = 1000
cached_input = 100
output = 0
[models."mock/good"]
input = 1000
cached_input = 100
output = 0
"#;

/// Each call is 100 tokens in, half of them cached. The Controller `mock/hasty` stops before any work,
/// `mock/mute` writes no Contract, `mock/down` cannot be reached, and any other steers well.
fn models(request: &Request) -> Response {
    let response = match request.body["model"].as_str().unwrap() {
        "hasty" => say(STOP),
        "mute" => say("I have nothing to add."),
        "down" => return Response::error(400, UNRULY),
        _ => competent(request),
    };
    response
        .using(json!({"prompt_tokens": 100, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 50}}))
}

/// Runs the task `t` into `dir`. The flags may name more tasks.
fn panel(lab: &Lab, dir: &str, flags: &str) -> Ran {
    lab.write("prices.toml", PRICES);
    let worker = if flags.contains("--worker") { "" } else { "--worker mock/worker" };
    let repeats = if flags.contains("-k ") { "" } else { "-k 1" };
    lab.run(&format!(
        "run t {flags} {worker} {repeats} -o {dir} --sandbox host --prices prices.toml --retry-delay 0.001"
    ))
}

fn summary(lab: &Lab, arguments: &str) -> Value {
    lab.run(&format!("report {arguments} --format json")).ok().json()
}

#[track_caller]
fn row<'a>(group: &'a Value, setting: &str, method: &str) -> &'a Value {
    let rows = group["settings"][setting]["rows"].as_array().unwrap();
    rows.iter().find(|row| row["method"] == method).unwrap_or_else(|| panic!("no {method} in {rows:?}"))
}

/// The named fields, as a list.
fn fields(value: &Value, names: &str) -> Value {
    names
        .split(' ')
        .map(|name| value.pointer(&format!("/{name}")).unwrap_or_else(|| panic!("no {name} in {value}")).clone())
        .collect()
}
