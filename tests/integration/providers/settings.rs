//! A user's settings, which are never dropped, and the output caps.

use super::*;

const NEWER: &str = "Function tools with reasoning_effort are not supported for m in /v1/chat/completions. \
    To use function tools, use /v1/responses or set reasoning_effort to 'none'.";
const OLDER: &str = "Function tools with reasoning_effort are not supported for m in /v1/chat/completions. Please use /v1/responses instead.";

#[test]
fn a_setting_that_the_server_refuses_stops_the_panel_with_what_would_work() {
    for (settings, refusal, remedy) in [
        ("reasoning_effort=high", NEWER, "`--set api=responses` can"),
        ("reasoning_effort=high", OLDER, "`--set api=responses` can"),
        ("", OLDER, "--set api=responses"),
        ("", "This model is only supported in v1/responses", "--set api=responses"),
        ("temperature=0.2", "Unsupported value: 'temperature'", "the temperature that was set"),
        ("top_p=0.5", "top_p is not supported", "the top_p that was set"),
        ("extra.top_k=5", "Unknown parameter: 'top_k'", "the top_k that was set"),
        ("max_tokens=9000", "max_tokens must be at most 4096", "set max_tokens to 4096 or less"),
        ("api=messages reasoning_effort=high", "adaptive thinking is not supported on this model", "budget_tokens"),
        ("api=responses reasoning_effort=hihg", "", "check the value of reasoning_effort"),
        ("api=responses reasoning_effort=high temperature=1", "", "the temperature that was set"),
    ] {
        let server = serving(move |_| Response::error(400, refusal));
        let flags: String = settings.split_whitespace().map(|setting| format!(" --set {setting}")).collect();
        Lab::with(&server)
            .run(&format!("run t --worker mock/m -n 1 -o out --sandbox host{flags}"))
            .exits(1)
            .says(remedy);
        assert_eq!(server.count(), 1, "{settings}");
    }
}

#[test]
fn only_a_default_of_ours_gives_way() {
    let server = serving(|request| match request.body.get("temperature") {
        Some(_) => Response::error(400, "temperature cannot be used with this reasoning_effort"),
        None => competent(request),
    });
    Lab::with(&server).run_once("--set reasoning_effort=high").ok().says("refuses `temperature`");
    assert!(server.requests().iter().all(|request| request.body["reasoning_effort"] == "high"));

    let server = Server::opening_with(vec![Response::error(400, NEWER)]);
    Lab::with(&server).run_once("").ok().says("with `--set api=responses` it can reason");
    assert_eq!(server.requests()[2].body["reasoning_effort"], "none");
}

#[test]
fn a_worker_or_reporter_that_reasons_gets_room_and_the_papers_caps_stay() {
    let server = serving(competent);
    for (worker, flags, caps) in [
        ("mock/worker", "", [8192, 8192, 20_480]),
        ("mock/worker", "--set reasoning_effort=none", [8192, 8192, 20_480]),
        ("mock/worker", "--set reasoning_effort=low --set reporter.max_tokens=999", [32_768, 999, 20_480]),
        ("openai/gpt-5.4-mini", "", [8192, 8192, 20_480]),
        ("openai/gpt-5.5", "", [32_768, 32_768, 20_480]),
        ("anthropic/claude-sonnet-5-5", "", [32_768, 32_768, 20_480]),
        ("dashscope/qwen3.7-plus", "", [8192, 8192, 20_480]),
    ] {
        let (mut lab, before) = (Lab::with(&server), server.count());
        lab.set("DASHSCOPE_BASE_URL", &server.url());
        lab.set("DASHSCOPE_API_KEY", KEY);
        lab.run(&format!("run t --worker {worker} {CONTROLLED} -k 1 -o out --sandbox host {flags}")).ok();
        let plan: Value = serde_json::from_str(&lab.read("out/plan.json")).unwrap();
        let planned = ["worker", "reporter", "controller"];
        assert_eq!(
            json!(planned.map(|role| &plan["methods"][0]["terms"][role]["defaults"]["max_tokens"])),
            json!(caps),
            "{worker}"
        );
        for request in &server.requests()[before..] {
            let sent = request.body.get("max_tokens").unwrap_or(&request.body["max_completion_tokens"]);
            assert_eq!(*sent, caps[request.role() as usize], "{worker} {flags}");
        }
    }
    let silenced = "run t --worker anthropic/claude-sonnet-5-5 --set reasoning_effort=none --sandbox host";
    Lab::with(&server).run(silenced).exits(1).says("always reasons");
}
