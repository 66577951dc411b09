//! Requests that a server would refuse the same way on every resume.

use super::*;

fn assistants(request: &Request) -> impl Iterator<Item = &Value> {
    request.messages().iter().filter(|message| message["role"] == "assistant")
}

#[test]
fn deepseek_gets_reasoning_content_back_even_when_there_was_none() {
    for (worker, refusals) in [("deepseek/worker", 0), ("mock/worker", 1)] {
        let server = serving(|request| match assistants(request).all(|it| it["reasoning_content"].is_string()) {
            true => competent(request).after(json!({"reasoning_content": ""})),
            false => {
                Response::error(400, "The `reasoning_content` in the thinking mode must be passed back to the API.")
            }
        });
        let mut lab = Lab::with(&server);
        lab.set("DEEPSEEK_BASE_URL", &server.url());
        lab.set("DEEPSEEK_API_KEY", KEY);
        lab.run(&format!("run t --worker {worker} -k 1 -o out --sandbox host --set reasoning_effort=high")).ok();
        assert_eq!((outcome(&lab), server.count()), (json!([true, 2]), 2 + refusals), "{worker}");
    }
}

#[test]
fn repeated_calls_that_dashscope_refuses_are_folded_and_each_still_runs_and_costs_its_turn() {
    for (status, commands) in [(400, ["echo >>count"; 2]), (500, ["echo >>count", "echo  >>count"])] {
        let turns = std::sync::atomic::AtomicUsize::new(0);
        let server = serving(move |request| {
            let calls: Vec<_> = assistants(request).map(|it| &it["tool_calls"][0]["function"]).collect();
            if calls.iter().any(|call| calls.iter().filter(|other| *other == call).count() > 3) {
                return Response::error(status, "Repetitive tool calls detected in the conversation history.");
            }
            match turns.fetch_add(1, SeqCst) {
                turn @ 0..10 => call("run_command", json!({"command": commands[turn % 2]})),
                10 => call("run_command", json!({"command": "test $(wc -l <count) = 10 && echo answer-1 >answer.txt"})),
                _ => say("Done."),
            }
        });
        let lab = Lab::with(&server);
        lab.run_once("--max-attempts 1").ok();
        assert_eq!(outcome(&lab), json!([true, 12]));
        assert!(server.requests().pop().unwrap().text().contains("times; only the last is shown"));
    }
}

/// The rules of Mistral, Groq and OpenAI together.
fn objection(request: &Request) -> Option<&'static str> {
    let mut pairs = request.messages().windows(2);
    let mut schemas = request.body["tools"].as_array().into_iter().flatten().map(|it| &it["function"]["parameters"]);
    let mut names = assistants(request).filter_map(|it| it["tool_calls"][0]["function"]["name"].as_str());
    if pairs.any(|pair| pair[0]["role"] == "tool" && pair[1]["role"] == "user") {
        Some("Unexpected role 'user' after role 'tool'")
    } else if assistants(request).any(|it| it["content"] == "" && it.get("tool_calls").is_none()) {
        Some("Assistant message must have either content or tool_calls")
    } else if schemas.any(|schema| schema["required"] == json!([]) || schema.get("properties").is_none()) {
        Some("'required' present but 'properties' is missing")
    } else {
        names
            .any(|name| name.len() > 64 || name.contains(['.', ' ', 'é']))
            .then_some("A name does not match the pattern")
    }
}

#[test]
fn no_slip_of_the_model_leaves_a_history_that_a_strict_server_refuses_or_passes_for_a_hand_back() {
    let server = serving(|request| match (objection(request), request.number) {
        (Some(objection), _) => Response::error(400, objection),
        (_, 0) => call(&"files.créate ".repeat(9), json!({})),
        (_, 1) => say(""),
        (_, 2) => say("<tool_call>\n<function=create>\n</function>\n</tool_call>"),
        (_, 3) => say("First I will write it.").finishing("tool_calls"),
        (_, 4) => say("I will").finishing("function_call_filter: MALFORMED_FUNCTION_CALL"),
        (_, 5) => Response::json(400, json!({"error": {"code": "tool_use_failed"}})),
        (_, 6) => Response::error(500, "Failed to parse input at pos 0: <tool_call>"),
        (_, 7) => say("A bare thought.\n</think>\n"),
        (_, 8) => answer().finishing("length"),
        (_, 10) => answer(),
        _ => say("Done. A call begins with `<tool_call>`"),
    });
    let lab = Lab::with(&server);
    lab.run_once("--max-attempts 1").ok();
    assert_eq!((outcome(&lab), server.count()), (json!([true, 11]), 12));
    assert_eq!(server.requests()[11].text().matches("could not be read").count(), 5);
    assert_eq!(lab.events("out", "replied")[0]["reply"]["calls"][0]["name"], "files.créate ".repeat(9));
}

#[test]
fn claude_keeps_the_thinking_that_follows_a_compaction() {
    let server = serving(|request| {
        let reply = if request.number < 7 { long_listing() } else { say("Done.") };
        let reply = if (4..7).contains(&request.number) { call("get_status", json!({})) } else { reply };
        reply.after(json!({"reasoning_content": "Hm."}))
    });
    let lab = Lab::with(&server);
    lab.run_once("--set api=messages --set context_window=26000 --set max_tokens=4000").ok();
    // A block is valid only while the results before it are as they were when it was written.
    let requests = server.requests();
    let is_sent = |request: &Request, number| request.text().contains(&format!("\"signed {number}\""));
    for request in &requests {
        for written in requests.iter().filter(|written| is_sent(request, written.number)) {
            assert!(request.as_chat().results().starts_with(&written.as_chat().results()), "{}", request.number);
        }
    }
    assert_eq!(lab.events("out", "compacted").len(), 1);
    assert_eq!([0, 4, 5, 6].map(|number| is_sent(&requests[7], number)), [false, true, true, true]);
}

#[test]
fn an_accounts_limit_is_compacted_for_with_a_warning() {
    let server = serving(|request| match request.number {
        _ if request.bytes > 60_000 => Response::error(429, "Request too large for m: Limit 20000, Requested 24000."),
        0..4 => long_listing(),
        _ => say("Done."),
    });
    let lab = Lab::with(&server);
    lab.run_once("").ok().says("these scores are for a smaller window");
    lab.run("report out --format json").ok().says("an account's or a proxy's limit refused requests of the Worker");
    assert_eq!(lab.runs("out")[0]["imposed_window"], true);
    assert_eq!(successes(&lab), json!([true]));
}

#[test]
fn a_limit_that_no_request_fits_leaves_the_run_unscored_with_its_context_whole() {
    for (status, words) in [(413, "Request Entity Too Large"), (429, "Request too large: Limit 600, Requested 9000")] {
        let (server, is_limited) = switchable(move |request, is_limited| match request.number {
            0 | 1 => long_listing(),
            _ if is_limited => Response::error(status, words),
            _ => say("Done."),
        });
        let lab = Lab::with(&server);
        lab.run_once("--max-attempts 1").exits(1).says("the account's or a proxy's limit").says(words);
        assert_eq!((lab.ending().as_str(), successes(&lab)), ("provider_error", json!([null])));
        is_limited.store(false, SeqCst);
        lab.run("resume out").ok();
        assert_eq!(server.requests().pop().unwrap().body, server.requests()[2].body);
        assert_eq!(outcome(&lab), json!([true, 3]));
    }
}
