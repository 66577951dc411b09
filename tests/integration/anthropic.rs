//! Anthropic's Messages API, through the real HTTP client.

use crate::support::*;

const RUN: &str = "run t -k 1 -o out --sandbox host --retry-delay 0.001";

/// Each block is its opening and its deltas.
fn message(blocks: Vec<(Value, Vec<Value>)>, stop_reason: &str) -> Response {
    let usage = json!({"input_tokens": 100, "cache_read_input_tokens": 9000, "cache_creation_input_tokens": 900});
    let mut events = vec![json!({"type": "message_start", "message": {"model": "claude-x", "usage": usage}})];
    for (index, (block, deltas)) in blocks.into_iter().enumerate() {
        events.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
        events.push(json!({"type": "ping"}));
        events.extend(
            deltas.into_iter().map(|delta| json!({"type": "content_block_delta", "index": index, "delta": delta})),
        );
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    events
        .push(json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": {"output_tokens": 50}}));
    Response::Events([events, vec![json!({"type": "message_stop"})]].concat())
}

fn text(text: &str) -> (Value, Vec<Value>) {
    (json!({"type": "text", "text": ""}), vec![json!({"type": "text_delta", "text": text})])
}

fn tool(name: &str, input: Value) -> (Value, Vec<Value>) {
    let pieces = input
        .to_string()
        .split_inclusive(':')
        .map(|piece| json!({"type": "input_json_delta", "partial_json": piece}))
        .collect();
    (json!({"type": "tool_use", "id": "toolu_1", "name": name, "input": {}}), pieces)
}

fn thinker(request: &Request) -> Response {
    let thinking = vec![
        json!({"type": "thinking_delta", "thinking": "Let me "}),
        json!({"type": "thinking_delta", "thinking": "think."}),
        json!({"type": "signature_delta", "signature": "SIGNED"}),
    ];
    let blocks = vec![
        (json!({"type": "thinking", "thinking": "", "signature": ""}), thinking),
        text("Writing it."),
        (json!({"type": "redacted_thinking", "data": "OPAQUE"}), vec![]),
        tool("create", json!({"path": "answer.txt", "file_text": "answer-1"})),
    ];
    if request.turn() == 0 { message(blocks, "tool_use") } else { message(vec![text("Goal complete.")], "end_turn") }
}

#[test]
fn thinking_returns_unchanged_and_in_order_and_the_cache_is_marked() {
    let server = Server::start(thinker);
    let lab = Lab::with(&server);
    lab.run(&format!("{RUN} --worker anthropic/claude-x --set reasoning_effort=high")).ok();
    assert_eq!(lab.runs("out")[0]["success"], true);
    let last = server.requests().pop().unwrap();
    assert_eq!((last.path.as_str(), last.headers["x-api-key"].as_str()), ("/v1/messages", KEY));
    assert!(last.headers.contains_key("anthropic-version") && !last.headers.contains_key("authorization"));
    let expected = json!([
        {"type": "thinking", "thinking": "Let me think.", "signature": "SIGNED"},
        {"type": "text", "text": "Writing it."},
        {"type": "redacted_thinking", "data": "OPAQUE"},
        {"type": "tool_use", "id": "toolu_1", "name": "create", "input": {"path": "answer.txt", "file_text": "answer-1"}},
    ]);
    assert_eq!(last.messages()[1]["content"], expected);
    let result = &last.messages()[2]["content"][0];
    assert_eq!(json!([result["type"], result["tool_use_id"]]), json!(["tool_result", "toolu_1"]));
    assert!([result, &last.body["system"][0]].iter().all(|block| block["cache_control"]["type"] == "ephemeral"));
    assert_eq!(last.body["output_config"]["effort"], "high");
    assert!(["temperature", "seed", "stream_options"].iter().all(|field| last.body.get(field).is_none()));
}

#[test]
fn cache_counts_are_additions_to_the_input() {
    let lab = Lab::with(&Server::start(thinker));
    lab.write(
        "p.toml",
        "[models.\"anthropic/claude-x\"]\ninput = 10\noutput = 100\ncached_input = 1\ncache_write = 20\n",
    );
    lab.run(&format!("{RUN} --worker anthropic/claude-x --prices p.toml")).ok();
    let run = &lab.runs("out")[0];
    let micro_dollars_a_call = |field: &str| (run[field].as_f64().unwrap() * 1e6 / 2.0).round() as u64;
    assert_eq!(micro_dollars_a_call("cost_usd"), 10_000 * 10 + 50 * 100);
    assert_eq!(micro_dollars_a_call("billed_usd"), 100 * 10 + 9000 + 900 * 20 + 50 * 100);
}

#[test]
fn an_error_in_the_stream_is_retried_and_a_cut_reply_is_a_cap_hit() {
    let server = Server::start(|request| match request.path.as_str() {
        "/v1/chat/completions" => competent(request),
        _ if request.number < 4 => {
            Response::Events(vec![json!({"type": "error", "error": {"type": "overloaded_error"}})])
        }
        _ => message(vec![text(STOP)], "max_tokens"),
    });
    let lab = Lab::with(&server);
    lab.run(&format!("{RUN} --worker mock/worker --controller anthropic/claude-x")).ok();
    assert_eq!((lab.ending().as_str(), lab.events("out", "call_failed").len()), ("controller_output_cap", 1));
    assert!(["tools", "tool_choice"].iter().all(|field| server.requests()[4].body.get(field).is_none()));
}

#[test]
fn thinking_whose_signature_is_refused_is_left_out_and_never_made_up() {
    let server = Server::start(|request| match request.text().contains("SIGNED") {
        true => Response::error(400, "messages.1.content.0: Invalid `signature` in `thinking` block"),
        false => thinker(request),
    });
    Lab::with(&server).run(&format!("{RUN} --worker anthropic/claude-x")).ok();
    assert!(server.count() == 3 && !server.requests()[2].text().contains("thinking"));
}
