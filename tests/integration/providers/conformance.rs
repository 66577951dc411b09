//! What holds in every wire format.

use super::*;

const APIS: [(&str, &str); 3] =
    [("chat", "/v1/chat/completions"), ("responses", "/v1/responses"), ("messages", "/v1/messages")];

fn flags(api: &str) -> String {
    format!("--set api={api} --set reasoning_effort=low")
}

#[test]
fn a_controlled_episode_passes_with_its_usage_read() {
    let usage = json!({
        "prompt_tokens": 5000, "prompt_tokens_details": {"cached_tokens": 4000},
        "completion_tokens": 70, "completion_tokens_details": {"reasoning_tokens": 30},
    });
    for (api, path) in APIS {
        let usage = usage.clone();
        let server = serving(move |request| competent(request).using(usage.clone()));
        let lab = Lab::with(&server);
        let ran = lab.run_once(&format!("{CONTROLLED} {}", flags(api))).ok();
        assert!(!ran.err.contains("warning") && lab.events("out", "call_failed").is_empty(), "{api}: {}", ran.err);
        assert_eq!((lab.ending().as_str(), outcome(&lab), server.count()), ("stopped", json!([true, 4]), 8), "{api}");
        assert!(server.requests().iter().all(|request| request.path == path));
        for replied in lab.events("out", "replied") {
            let counts = ["input", "cached", "output", "reasoning"].map(|name| &replied["call"]["usage"][name]);
            assert_eq!(json!(counts), json!([5000, 4000, 70, 30]), "{api}");
        }
    }
}

#[test]
fn a_cut_reply_and_a_malformed_call_run_nothing_and_cost_a_turn_each() {
    for (api, _) in APIS {
        let server = serving(|request| match request.turn() {
            0 => call("run_command", json!({"command": "touch spoiled"})).finishing("length"),
            1 => say("").finishing("length"),
            2 => call("run_command", json!(r#"{"command": "touch spoiled"]"#)),
            3 => call("shell.run", json!({})),
            4 => Response::error(500, "error parsing tool call: invalid character"),
            5 => call("get_status", json!({})),
            6 => answer(),
            _ => say("Done."),
        });
        let lab = Lab::with(&server);
        lab.run_once(&flags(api)).ok().says("cut a reply of mock/worker");
        assert_eq!((outcome(&lab), server.count()), (json!([true, 8]), 8), "{api}");
        let last = server.requests().pop().unwrap().as_chat();
        let starts =
            ["error: not run, because the output", "error: not run, because the arg", "error: you have no", "[no ch"];
        assert!(last.results().iter().zip(starts).all(|(result, start)| result.starts_with(start)), "{api}");
        assert!(last.text().contains("could not be read"), "{api}");
    }
}

#[test]
fn an_overflow_is_compacted_whether_it_comes_as_a_status_or_in_the_stream() {
    for (api, _) in APIS {
        let server = serving(move |request| match request.number {
            _ if request.bytes > 60_000 && api == "responses" => {
                let error = json!({"code": "context_length_exceeded", "message": "Too much."});
                Response::items(vec![], json!({"type": "response.failed", "response": {"error": error}}))
            }
            _ if request.bytes > 60_000 => Response::error(400, "prompt is too long: 16000 tokens > 15000 maximum"),
            0..5 => long_listing(),
            _ => say("Done."),
        });
        let lab = Lab::with(&server);
        lab.run_once(&format!("{} --max-retries 0 --max-attempts 1", flags(api))).ok();
        assert!(successes(&lab) == json!([true]) && !lab.events("out", "compacted").is_empty(), "{api}");
    }
}

/// A stream that has said something, and then ends with this event.
fn broken_off(api: &str, last: Value) -> Response {
    let part = json!({"type": "output_text", "text": "HALF"});
    match api {
        "chat" => Response::Events(vec![delta(json!({"content": "HALF"})), last]),
        "responses" => Response::items(vec![json!({"type": "message", "content": [part]})], last),
        _ => {
            let message = json!({"content": [{"type": "text", "text": "HALF"}]});
            Response::Events(vec![json!({"type": "message_start", "message": message}), last])
        }
    }
}

#[test]
fn an_error_in_a_stream_or_its_early_end_is_tried_again_and_is_no_turn() {
    for (api, _) in APIS {
        let error = json!({"type": "error", "error": {"type": "server_error", "message": "lost midway"}});
        let server = Server::opening_with(vec![broken_off(api, error), broken_off(api, json!({"type": "ping"}))]);
        let lab = Lab::with(&server);
        lab.run_once(&flags(api)).ok();
        let causes = json!(lab.events("out", "call_failed")).to_string();
        assert!(causes.contains("lost midway") && causes.contains("ended in the middle"), "{api}: {causes}");
        assert_eq!(outcome(&lab), json!([true, 2]), "{api}");
        assert!(!server.requests()[3].body.to_string().contains("HALF"));
    }
}

#[test]
fn the_models_refusal_is_its_answer_and_the_providers_filter_leaves_no_score() {
    for (api, _) in APIS {
        let refusing = Lab::with(&serving(|_| say("").after(json!({"refusal": "I will not."}))));
        refusing.run_once(&flags(api)).ok();
        assert_eq!((refusing.ending().as_str(), outcome(&refusing)), ("finished", json!([false, 1])), "{api}");
        assert_eq!(refusing.events("out", "replied")[0]["reply"]["text"], "I will not.");

        let filtered = Lab::with(&serving(|_| say("I").finishing("content_filter")));
        filtered.run_once(&format!("{} --max-attempts 1", flags(api))).exits(1).says("the provider ended the reply");
        assert_eq!(successes(&filtered), json!([null]), "{api}");
    }
}
