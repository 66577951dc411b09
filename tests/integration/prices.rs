//! The table of prices, and the command that shows and updates it.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use crate::support::*;

fn list() -> Value {
    let model = |provider: &str, input: f64| json!({"litellm_provider": provider, "mode": "chat", "input_cost_per_token": input, "output_cost_per_token": 9e-6});
    json!({
        "sample_spec": {"input_cost_per_token": "a number"},
        "gpt-5.5": model("openai", 7.5e-7),
        "zai/GLM-99": {"litellm_provider": "zai", "mode": "chat", "input_cost_per_token": "1e-6", "output_cost_per_token": 0},
        "openrouter/openrouter/auto": model("openrouter", -1.0),
        "elsewhere/model": model("elsewhere", 1e-6),
    })
}

/// The address of a server that answers one request.
fn serve(status: u16, body: String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}/list.json", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
        write!(stream, "HTTP/1.1 {status} \r\ncontent-length: {}\r\n\r\n{body}", body.len()).unwrap();
    });
    address
}

fn shown(lab: &Lab, model: &str) -> String {
    Ran::of(lab.spawn(&format!("prices {model}"))).out
}

#[test]
fn the_built_in_table_knows_models_and_their_relatives() {
    let lab = Lab::new();
    for (model, line) in [
        ("dashscope/deepseek-v4-flash-0731", "standard: input 0.44, output 1.32"),
        ("GPT-5.6", "priority, above 272000 tokens: input 20, output 90"),
        ("dashscope/qwen3.7-plus", "explicitly cached input 0.04, cache write 0.5"),
        ("deepseek/deepseek-v4-pro", "off-peak from 04:00 to 06:00 UTC"),
        ("openrouter/anthropic/claude-sonnet-4.6", "cache write 3.75, long cache write 6"),
        ("anthropic/claude-opus-9", "always reasons"),
        ("gpt-9-mini", "reasons with no effort set"),
        ("gateway/gpt-5.5", "reasons with no effort set"),
    ] {
        assert!(shown(&lab, model).contains(line), "{model}: {}", shown(&lab, model));
    }
    for model in ["gpt-5.4-mini-2099-01-01", "gpt-oss-120b", "anthropic/claude-sonnet-4-6-20990101"] {
        let text = lab.run(&format!("prices {model}")).exits(1).out;
        assert!(text.contains("no price is known") && !text.contains("reasons"), "{text}");
    }
    // Every line of it is a valid price.
    lab.run(&format!("prices gpt-5.5 --prices '{}/src/model/prices.toml'", env!("CARGO_MANIFEST_DIR"))).ok();
}

#[test]
fn an_update_is_laid_over_the_table_until_the_program_is_newer() {
    const KEPT: &str = ".state/looparena/prices.toml";
    let lab = Lab::new();
    lab.write("list.json", format!("\u{feff}{:#}", list()).replace('\n', "\r\n"));
    lab.run("prices --update --from list.json -o new/table.toml").ok().says("Wrote 2 prices");
    assert!(shown(&lab, "gpt-5.5").contains("input 5,") && lab.read("new/table.toml").contains("MIT License"));
    lab.run("prices zai/glm-99 --prices new/table.toml").ok().says("input 1,");

    lab.run(&format!("prices --update --from {}", serve(200, list().to_string()))).ok();
    let date = lab.read(KEPT).lines().find(|line| line.starts_with("date")).unwrap().to_owned();
    lab.edit(KEPT, &date, "date = \"2999-01-01\"");
    lab.run("prices gpt-5.5 zai/glm-99 gpt-5.6").ok().says("input 0.75,").says("2999-01-01");
    lab.edit(KEPT, "2999", "2020");
    lab.run("prices gpt-5.5").ok().says("input 5,").says("built in");
    lab.edit(KEPT, "[facts]", "[fa");
    lab.run("prices").exits(1).says("prices.toml is damaged");
    lab.run("prices --update --from list.json gpt-5.5").ok();
}

#[test]
fn a_failed_update_names_its_cause_and_loses_nothing() {
    let lab = Lab::new();
    lab.write("table.toml", "before");
    lab.write("empty.json", "{}");
    lab.write("cut.json", "{\n\"gpt-5.5\": {");
    let address = format!("{}?token=hidden", serve(404, String::new()));
    for (source, cause) in [
        ("empty.json", "no price for any model"),
        ("cut.json", "line 2"),
        ("none.json", "none.json"),
        (&address, "404"),
    ] {
        let ran = lab.run(&format!("prices --update --from {source} -o table.toml")).exits(1).says(cause);
        assert!(!ran.err.contains("hidden") && lab.read("table.toml") == "before", "{}", ran.err);
    }
}
