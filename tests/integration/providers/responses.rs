//! What only the Responses API has.

use std::collections::BTreeSet;

use super::*;

const THINKING: &str = "--set api=responses --set reasoning_effort=high";

fn reasoning_ids(request: &Request) -> Vec<&str> {
    request.input().iter().filter(|item| item["type"] == "reasoning").map(|item| item["id"].as_str().unwrap()).collect()
}

fn completed(items: Vec<Value>) -> Response {
    let usage = json!({"input_tokens": 3000, "output_tokens": 10});
    Response::items(items, json!({"type": "response.completed", "response": {"usage": usage}}))
}

#[test]
fn the_strict_server_refuses_what_the_real_one_does() {
    let call = json!({"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"});
    let result = json!({"type": "function_call_output", "call_id": "c", "output": ""});
    let with = |item: &Value, field: &str, value: Value| {
        let mut item = item.clone();
        item[field] = value;
        item
    };
    let thought = sealed("rs_1");
    let spoken = json!({"role": "assistant", "content": [{"type": "input_text", "text": ""}]});
    for (input, words) in [
        (json!([thought, call, result]), "taken"),
        (json!([call]), "No tool output found"),
        (json!([result]), "No tool call found"),
        (json!([with(&thought, "encrypted_content", json!(null)), call, result]), "not persisted"),
        (json!([with(&thought, "encrypted_content", json!("cut")), call, result]), "invalid_encrypted_content"),
        (json!([with(&thought, "status", json!("completed")), call, result]), "input[0].status"),
        (json!([with(&thought, "summary", json!(null)), call, result]), "Missing required parameter"),
        (json!([thought]), "required following item"),
        (json!([thought, thought, call, result]), "Duplicate item"),
        (json!([with(&call, "id", json!("fc_1")), result]), "required 'reasoning' item"),
        (json!([with(&call, "call_id", json!("c".repeat(65)))]), "string too long"),
        (json!([spoken]), "Supported values"),
    ] {
        let (at, body) = (std::time::Instant::now(), Arc::new(json!({"input": input})));
        let request = Request { number: 0, at, path: "/v1/responses".into(), headers: <_>::default(), body, bytes: 0 };
        let response = in_any_api(|_| Response::error(500, "taken"))(&request);
        assert!(matches!(response, Response::Raw { body, .. } if body.contains(words)), "{words}");
    }
}

#[test]
fn reasoning_and_phases_go_back_in_order_across_turns_and_a_resume_under_one_cache_key() {
    let message = |text, phase| json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}], "phase": phase});
    let items = vec![
        sealed("rs_a"),
        message("First.", "commentary"),
        sealed("rs_b"),
        message("Sécond.\n\nMore.", "final_answer"),
        sealed("rs_c"),
        json!({"type": "function_call", "call_id": "call_a", "name": "list_files", "arguments": "{}"}),
    ];
    let first = items.clone();
    let server = serving(move |request| match request.number {
        0 => completed(first.clone()),
        4 => Response::error(401, "no"),
        _ => competent(request),
    });
    let lab = Lab::with(&server);
    lab.run_once(&format!("{CONTROLLED} {THINKING}")).exits(1);
    lab.run("resume out").ok();
    assert_eq!((outcome(&lab), lab.events("out", "call_failed").len()), (json!([true, 4]), 1));
    let last = server.of(Role::Worker).pop().unwrap();
    let start = last.input().iter().position(|item| item["type"] == "reasoning").unwrap();
    assert_eq!(last.input()[start..start + items.len()], items);
    assert_eq!(reasoning_ids(&last), ["rs_a", "rs_b", "rs_c", "rs_1", "rs_5"]);
    assert_eq!(reasoning_ids(&server.of(Role::Controller)[1]), ["rs_3"]);
    assert!(server.of(Role::Reporter).iter().all(|request| !request.body.to_string().contains("sealed")));

    let requests = server.requests();
    let keys: BTreeSet<_> = requests.iter().map(|it| it.body["prompt_cache_key"].as_str().unwrap()).collect();
    assert_eq!(keys.len(), 3, "one for each role");
    for Request { body, .. } in &requests {
        let fields = ["stream", "store", "include", "reasoning"].map(|name| &body[name]);
        assert_eq!(json!(fields), json!([true, false, ["reasoning.encrypted_content"], {"effort": "high"}]));
    }
    assert_eq!(json!([last.body["parallel_tool_calls"], last.body["tools"][0]["strict"]]), json!([false, false]));
}

#[test]
fn reasoning_that_is_refused_is_left_out_for_good_and_later_reasoning_is_kept() {
    let server = serving(|request| match request.number {
        0 => {
            let foreign = json!({"type": "reasoning", "id": "rs_0", "encrypted_content": "of another account"});
            completed(vec![foreign, json!({"type": "function_call", "call_id": "c".repeat(65), "name": "list_files"})])
        }
        2 => answer(),
        3 => Response::error(401, "no"),
        _ => say("Done."),
    });
    let lab = Lab::with(&server);
    lab.run_once(THINKING).exits(1);
    lab.run("resume out").ok();
    let sent: Value = server.requests().iter().map(|request| json!(reasoning_ids(request))).collect();
    assert_eq!(sent, json!([[], ["rs_0"], [], ["rs_2"], ["rs_2"]]));
    assert_eq!(outcome(&lab), json!([true, 3]));
}

#[test]
fn a_stored_run_goes_on_in_the_api_and_with_the_cap_that_it_began_with() {
    for (is_format_1, path, cap) in [(false, "/v1/responses", 32_768), (true, "/v1/chat/completions", 8192)] {
        let server = Server::opening_with(vec![answer(), Response::error(401, "no")]);
        let lab = Lab::with(&server);
        lab.run_once("--set reasoning_effort=high").exits(1);
        let mut plan: Value = serde_json::from_str(&lab.read("out/plan.json")).unwrap();
        let defaults = &mut plan["methods"][0]["terms"]["worker"]["defaults"];
        assert_eq!(*defaults, json!({"api": "chat", "max_tokens": 32_768}));
        // As if it had begun at OpenAI's own address. A plan of format 1 has no such field, and knew no such API.
        defaults["api"] = "responses".into();
        lab.write("out/plan.json", plan.to_string());
        if is_format_1 {
            lab.downgrade_plan();
        }
        lab.run("trust out").ok();
        lab.run("resume out").ok();
        let last = server.requests().pop().unwrap();
        let sent_cap = last.body.get("max_tokens").unwrap_or(&last.body["max_output_tokens"]);
        assert_eq!((last.path.as_str(), sent_cap), (path, &json!(cap)));
    }
}
