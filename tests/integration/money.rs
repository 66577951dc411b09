//! Prices, the two costs, the cap and the forecast.

use crate::support::*;

/// With [`priced`], each call costs $0.50 at list price and is billed $0.25.
const PRICES: &str = "[models.\"mock/worker\"]\ninput = 100\ncached_input = 0\noutput = 1000\n\n\
    [models.\"mock/boss\"]\ninput = 100\ncached_input = 0\noutput = 1000\n";
const PANEL: &str = "run t --worker mock/worker -o out --sandbox host --prices prices.toml";

fn priced() -> (Server, Lab) {
    let server = Server::start(|request| {
        competent(request).using(json!({
            "prompt_tokens": 4000, "prompt_tokens_details": {"cached_tokens": 2500},
            "completion_tokens": 100, "completion_tokens_details": {"reasoning_tokens": 60}, "total_tokens": 4100,
            "cost": 99,
        }))
    });
    let lab = Lab::with(&server);
    lab.write("prices.toml", PRICES);
    (server, lab)
}

fn costs(lab: &Lab) -> Value {
    lab.runs("out").iter().map(|run| json!([run["cost_usd"], run["billed_usd"]])).collect()
}

#[test]
fn cached_and_reasoning_tokens_count_once_over_all_roles() {
    let (server, lab) = priced();
    lab.run(&format!("{PANEL} -k 1 --controller none --controller mock/boss")).ok().says("$2.50 spent");
    assert_eq!((server.count(), costs(&lab)), (2 + 8, json!([[1.0, 0.5], [4.0, 2.0]])));
}

#[test]
fn a_missing_price_is_unknown_and_missing_usage_is_estimated() {
    let (_, lab) = priced();
    lab.run(&format!("{PANEL} -k 1 --controller none --controller mock/other")).ok().says("models with no price");
    assert_eq!(costs(&lab), json!([[1.0, 0.5], [null, null]]));

    let lab = Lab::with(&Server::start(|request| competent(request).using(Value::Null)));
    lab.write("prices.toml", PRICES);
    lab.run(&format!("{PANEL} -k 1")).ok().says("reports no usage");
    assert!(lab.runs("out")[0]["cost_usd"].as_f64().unwrap() > 0.1);
    assert_eq!(lab.events("out", "replied")[0]["call"]["usage"]["estimated"], true);
}

#[test]
fn the_cap_stops_at_whole_repeats_and_a_higher_one_goes_on() {
    let (server, lab) = priced();
    let ran = lab.run(&format!("{PANEL} -k 3 -n 1 --controller none --controller mock/boss --max-cost 3.5"));
    ran.exits(1).says("cap $3.50").says("$3.50 is spent").says("resume out --max-cost");
    let runs = lab.runs("out");
    assert_eq!((server.count(), &runs[3]["steps"][0]["ending"]), (14, &json!("cost_cap")));
    assert_eq!(
        json!(runs.iter().map(|run| &run["success"]).collect::<Vec<_>>()),
        json!([true, true, true, null, null, null])
    );

    lab.run("resume out").exits(1);
    lab.run(&format!("{PANEL} --dry-run")).ok().says("$3.50 spent, forecast $7.50 in all");
    assert_eq!(server.count(), 14);
    lab.run("resume out --max-cost 7.5").ok();
    assert_eq!(server.count(), 30);
}

#[test]
fn the_cap_covers_runs_that_go_at_once_and_calls_that_fail() {
    let (server, lab) = priced();
    lab.run(&format!("{PANEL} -k 20 -n 4 --controller mock/boss --max-cost 5")).exits(1);
    assert!((20..24).contains(&server.count()), "{}", server.count());

    let usage = json!({"choices": [], "usage": {"prompt_tokens": 10_000}});
    let server = Server::start(move |_| Response::Events(vec![delta(json!({"content": "I"})), usage.clone()]));
    let lab = Lab::with(&server);
    lab.write("prices.toml", PRICES);
    lab.run(&format!("{PANEL} -k 1 --max-cost 2.5 --retry-delay 0")).exits(1).says("$3.00 is spent");
    assert_eq!(server.count(), 3);
}

#[test]
fn what_a_damaged_run_spent_still_counts() {
    let (_, lab) = priced();
    lab.run(&format!("{PANEL} -k 1")).ok();
    lab.edit("out/runs/type3/t/none/0/journal.jsonl", "\"graded\"", "\"gr");
    lab.run(&format!("{PANEL} --dry-run")).ok().says("$0.50 spent");
    assert_eq!(costs(&lab), json!([[null, null]]));
}

#[test]
fn a_cap_that_cannot_hold_is_refused_before_any_call() {
    let (server, lab) = priced();
    lab.run(&format!("{PANEL} --controller mock/other --max-cost 5")).exits(1).says("mock/other has no price");
    for flags in ["--max-cost -1", "--max-cost NaN", "--max-cost '$5'", "--max-iterations=3", "--max-turns 0"] {
        lab.run(&format!("{PANEL} {flags}")).exits(2);
    }
    assert!(server.count() == 0 && !lab.path("out").exists());
}

#[test]
fn prices_are_frozen_in_the_plan() {
    let (_, lab) = priced();
    lab.run(&format!("{PANEL} -k 1")).ok();
    lab.edit("prices.toml", "output = 1000", "output = 1");
    lab.run(&format!("{PANEL} -k 2")).exits(1).says("frozen in the plan");
    lab.run("run t --worker mock/worker -o out --sandbox host -k 2").ok();
    assert_eq!(costs(&lab), json!([[1.0, 0.5], [1.0, 0.5]]));
}

#[test]
fn litellm_prices_and_their_tiers_win_over_the_built_in_table() {
    let entry = json!({
        "litellm_provider": "openai", "input_cost_per_token": 1e-6, "output_cost_per_token": 1e-6,
        "input_cost_per_token_above_3k_tokens": 1e-4, "output_cost_per_token_above_3k_tokens": 1e-3,
        "cache_read_input_token_cost": 0.0,
    });
    let cost = |flags: &str| {
        let (_, lab) = priced();
        lab.write(
            "litellm.json",
            json!({"sample_spec": {"input_cost_per_token": "a number"}, "gpt-5.5": entry}).to_string(),
        );
        lab.run(&format!("run t --worker gpt-5.5 -k 1 -o out --sandbox host {flags}")).ok();
        costs(&lab)
    };
    assert_eq!(cost("--prices litellm.json"), json!([[1.0, 0.5]]));
    assert_eq!(cost(""), json!([[0.046, 0.0235]]));
}

#[test]
fn a_price_file_is_read_as_people_save_it_or_its_fault_is_named() {
    let (_, lab) = priced();
    lab.write(
        "prices.toml",
        format!("\u{feff}\r\n{}", PRICES.replace("mock/worker", "Mock/Worker").replace('\n', "\r\n")),
    );
    lab.run(&format!("{PANEL} --max-cost 1 --dry-run")).ok();
    for (old, new, cause) in [
        ("cached_input", "cache_input", "line 3"),
        ("input = 100", "input = -1", "mock/worker: a price must be a number"),
        ("input = 100", "input = \"$1\"", "line 2"),
        ("mock/boss", "MOCK/worker", "listed twice"),
    ] {
        lab.write("prices.toml", PRICES.replacen(old, new, 1));
        lab.run(PANEL).exits(1).says("prices.toml").says(cause);
    }
}

#[test]
fn fail_fast_ends_a_run_at_its_first_lost_step_and_marks_the_cost() {
    let (server, lab) = priced();
    lab.task("t", 3);
    lab.write("t/steps/s2/instruction.md", "Put answer-wrong in answer.txt.");
    lab.run(&format!("{PANEL} -k 1 --fail-fast")).ok();
    let run = &lab.runs("out")[0];
    assert_eq!(json!([run["success"], run["cost_partial"], server.count()]), json!([false, true, 4]));
    lab.run("run t --worker mock/worker -o whole --sandbox host -k 1").ok();
    assert_eq!(json!([lab.runs("whole")[0]["success"], server.count()]), json!([false, 4 + 6]));
}

#[test]
fn runs_go_repeat_by_repeat_with_type_2_first() {
    let (_, lab) = priced();
    lab.task("t", 2);
    let ran = lab.run(&format!("{PANEL} -k 2 -n 1 --setting type3 --setting type2")).ok();
    let ended: Vec<_> =
        ran.err.lines().filter(|line| line.starts_with('[')).flat_map(|line| line.split([' ', ':']).nth(1)).collect();
    assert_eq!(ended, ["type2/t-s2/none/0", "type3/t/none/0", "type2/t-s2/none/1", "type3/t/none/1"]);
}

/// With OpenRouter and DashScope at a server that gives this usage.
fn billing(usage: Value) -> (Server, Lab) {
    let server = Server::start(move |request| competent(&request.as_chat()).using(usage.clone()));
    let mut lab = Lab::with(&server);
    for provider in ["OPENROUTER", "DASHSCOPE"] {
        lab.set(&format!("{provider}_BASE_URL"), &server.url());
        lab.set(&format!("{provider}_API_KEY"), KEY);
    }
    (server, lab)
}

#[test]
fn a_stated_cost_is_billed_and_capped_with_no_list_price() {
    const RUN: &str = "run t --worker openrouter/maker/model -o out --sandbox host -n 1 --max-cost 1.5";
    let fee =
        json!({"prompt_tokens": 4000, "cost": 0.1, "is_byok": true, "cost_details": {"upstream_inference_cost": 0.4}});
    let (server, lab) = billing(fee);
    lab.run(&format!("{RUN} -k 3")).exits(1).says("$1.50 is spent");
    assert_eq!((server.count(), &costs(&lab)[0]), (3, &json!([null, 1.0])));
    lab.run("resume out").exits(1).says("$1.50 is spent");
    lab.run("resume out --max-cost 3").ok();
    lab.run("report out").ok().says("$1.00");

    let (server, lab) = billing(json!({"prompt_tokens": 4000}));
    lab.run(&format!("{RUN} -k 1")).exits(1).says("stated no cost");
    assert_eq!(server.count(), 1);
}

#[test]
fn each_kind_of_cache_has_its_own_rate() {
    let hour = json!({"cache_write_tokens": 100_000, "cache_creation": {"ephemeral_1h_input_tokens": 50_000}});
    for (model, details, expected) in [
        ("dashscope/qwen3.7-plus", json!({"cached_tokens": 100_000}), [0.08, 0.016]),
        ("dashscope/qwen3.7-plus", json!({"cached_tokens": 100_000, "cache_type": "ephemeral"}), [0.08, 0.008]),
        ("dashscope/qwen3.7-plus", json!({"cache_creation": {"cache_creation_input_tokens": 100_000}}), [0.08, 0.1]),
        ("openrouter/anthropic/claude-sonnet-4.6", hour, [0.6, 0.975]),
    ] {
        let (_, lab) = billing(json!({"prompt_tokens": 100_000, "prompt_tokens_details": details}));
        lab.run(&format!("run t --worker {model} -k 1 -o out --sandbox host")).ok();
        assert_eq!(costs(&lab), json!([expected]), "{details}");
    }
}

#[test]
fn the_tier_of_the_response_is_billed() {
    for (tier, billed) in [("flex", 0.25), ("priority", 1.25), ("default", 0.5)] {
        let choice = json!({"delta": {"content": "Goal complete."}, "finish_reason": "stop"});
        let chunk = json!({"choices": [choice], "service_tier": tier, "usage": {"prompt_tokens": 100_000}});
        let lab = Lab::with(&Server::start(move |_| Response::Events(vec![chunk.clone()])));
        lab.run("run t --worker gpt-5.5 -k 1 -o out --sandbox host").ok();
        assert_eq!(costs(&lab), json!([[0.5, billed]]), "{tier}");
    }
}

#[test]
fn off_peak_hours_go_by_when_a_call_began() {
    let (_, mut lab) = billing(json!({"prompt_tokens": 100_000}));
    let address = lab.env.iter().find(|(name, _)| name == "MOCK_BASE_URL").unwrap().1.clone();
    lab.set("DEEPSEEK_BASE_URL", &address);
    lab.set("DEEPSEEK_API_KEY", KEY);
    lab.run("run t --worker deepseek/deepseek-v4-pro -k 1 -o out --sandbox host").ok();
    let journal = "out/runs/type3/t/none/0/journal.jsonl";
    let began_at = regex::Regex::new("\"began_at\":\"[^\"]*\"").unwrap();
    // The 2nd is a Saturday.
    for (moment, billed) in
        [("04T01:00", 0.264), ("04T04:00", 0.132), ("04T09:59", 0.264), ("04T23:59", 0.132), ("02T02:00", 0.132)]
    {
        lab.write(
            journal,
            &*began_at.replace_all(&lab.read(journal), format!("\"began_at\":\"2027-01-{moment}:00Z\"")),
        );
        assert_eq!(costs(&lab), json!([[0.264, billed]]), "{moment}");
    }
}

#[test]
fn a_plan_that_froze_fewer_rates_takes_the_same_file_again() {
    const RUN: &str = "run t --worker gpt-5.5 -o out --sandbox host --prices litellm.json";
    let (_, lab) = priced();
    let mut entry = json!({"input_cost_per_token": 1e-4, "output_cost_per_token": 1e-3});
    lab.write("litellm.json", json!({"gpt-5.5": entry}).to_string());
    lab.run(&format!("{RUN} -k 1")).ok();
    entry["input_cost_per_token_flex"] = json!(5e-5);
    lab.write("litellm.json", json!({"gpt-5.5": entry}).to_string());
    lab.run(&format!("{RUN} -k 2")).ok();
    assert_eq!(costs(&lab), json!([[1.0, 1.0], [1.0, 1.0]]));
}
