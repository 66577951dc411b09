//! Lets a script that is written for Chat Completions serve the Responses and Messages APIs too.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Request, Response, strict};

/// The path chooses the API. The script sees each request in the form of Chat Completions.
pub fn in_any_api(script: impl Fn(&Request) -> Response) -> impl Fn(&Request) -> Response {
    move |request| {
        let refusal = request.is_responses().then(|| strict::check(&request.body).err()).flatten();
        match refusal.unwrap_or_else(|| script(&request.as_chat())) {
            Response::Reply { deltas, finish, usage } if request.is_responses() => {
                responses_stream(request, Whole::of(request, &deltas, finish, usage))
            }
            Response::Reply { deltas, finish, usage } if request.is_messages() => {
                messages_stream(Whole::of(request, &deltas, finish, usage))
            }
            other => other,
        }
    }
}

/// A reasoning item that the strict server takes back.
pub fn sealed(id: &str) -> Value {
    json!({"type": "reasoning", "id": id, "summary": [], "encrypted_content": format!("sealed {id}")})
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Of a string, or of a list of parts.
fn text_of(content: &Value) -> String {
    let parts: Vec<_> = list(content).iter().filter_map(|part| part["text"].as_str()).collect();
    content.as_str().map_or_else(|| parts.join("\n\n"), str::to_owned)
}

impl Request {
    fn is_responses(&self) -> bool {
        self.path.contains("/responses")
    }

    fn is_messages(&self) -> bool {
        self.path.contains("/messages")
    }

    /// The items of a request to the Responses API.
    pub fn input(&self) -> &[Value] {
        list(&self.body["input"])
    }

    /// With the system prompt, the texts and the results as `messages`.
    pub fn as_chat(&self) -> Self {
        let message = |role: &str, content: &Value| json!({"role": role, "content": text_of(content)});
        let mut messages = Vec::new();
        if self.is_responses() {
            messages.push(message("system", &self.body["instructions"]));
            for item in self.input() {
                match (item["type"].as_str(), item["role"].as_str()) {
                    (Some("function_call_output"), _) => messages.push(message("tool", &item["output"])),
                    (_, Some(role @ ("user" | "developer"))) => messages.push(message(role, &item["content"])),
                    (Some("reasoning"), _) => {}
                    _ if messages.last().unwrap()["role"] == "assistant" => {}
                    _ => messages.push(message("assistant", &item["content"])),
                }
            }
        } else if self.is_messages() {
            messages.push(message("system", &self.body["system"]));
            for said in self.messages() {
                let results = list(&said["content"]).iter().filter(|block| block["type"] == "tool_result");
                messages.extend(results.map(|block| message("tool", &block["content"])));
                let rest = message(said["role"].as_str().unwrap(), &said["content"]);
                messages.extend((rest["role"] == "assistant" || rest["content"] != "").then_some(rest));
            }
        } else {
            messages = self.messages().to_vec();
            messages.iter_mut().for_each(|message| message["content"] = text_of(&message["content"]).into());
        }
        let mut body = Value::clone(&self.body);
        body["messages"] = messages.into();
        Self { body: Arc::new(body), ..self.clone() }
    }
}

/// A scripted reply, with its deltas joined.
struct Whole {
    number: usize,
    thought: String,
    text: String,
    refusal: String,
    /// Its name and its arguments.
    call: Option<(String, String)>,
    finish: &'static str,
    usage: Value,
}

impl Whole {
    fn of(request: &Request, deltas: &[Value], finish: &'static str, usage: Option<Value>) -> Self {
        let joined = |path| deltas.iter().filter_map(|delta| delta.pointer(path)?.as_str()).collect::<String>();
        let name = joined("/tool_calls/0/function/name");
        Self {
            number: request.number,
            thought: joined("/reasoning_content"),
            text: joined("/content"),
            refusal: joined("/refusal"),
            call: (!name.is_empty()).then(|| (name, joined("/tool_calls/0/function/arguments"))),
            finish,
            usage: usage.unwrap_or(json!({"prompt_tokens": request.bytes / 4, "completion_tokens": 10})),
        }
    }

    fn count(&self, path: &str) -> u64 {
        self.usage.pointer(path).and_then(Value::as_u64).unwrap_or(0)
    }
}

/// The model reasons only if it is given an effort.
fn responses_stream(request: &Request, reply: Whole) -> Response {
    let number = reply.number;
    let mut items = Vec::new();
    if request.body["reasoning"]["effort"].as_str().is_some_and(|effort| effort != "none") {
        items.push(sealed(&format!("rs_{number}")));
    }
    let text = (!reply.text.is_empty()).then(|| json!({"type": "output_text", "text": reply.text}));
    let refusal = (!reply.refusal.is_empty()).then(|| json!({"type": "refusal", "refusal": reply.refusal}));
    let phase = if reply.call.is_some() { "commentary" } else { "final_answer" };
    items.extend(text.or(refusal).map(
        |part| json!({"type": "message", "id": format!("msg_{number}"), "role": "assistant", "phase": phase, "content": [part]}),
    ));
    items.extend(reply.call.iter().map(|(name, arguments)| {
        let (id, call_id) = (format!("fc_{number}"), format!("call_{number}"));
        json!({"type": "function_call", "id": id, "call_id": call_id, "name": name, "arguments": arguments})
    }));
    let usage = json!({
        "input_tokens": reply.count("/prompt_tokens"),
        "input_tokens_details": {"cached_tokens": reply.count("/prompt_tokens_details/cached_tokens")},
        "output_tokens": reply.count("/completion_tokens"),
        "output_tokens_details": {"reasoning_tokens": reply.count("/completion_tokens_details/reasoning_tokens")},
    });
    let (kind, details) = match reply.finish {
        "length" => ("response.incomplete", json!({"reason": "max_output_tokens"})),
        "content_filter" => ("response.incomplete", json!({"reason": "content_filter"})),
        _ => ("response.completed", Value::Null),
    };
    Response::items(
        items,
        json!({"type": kind, "response": {"error": null, "incomplete_details": details, "usage": usage}}),
    )
}

impl Response {
    /// A stream of the Responses API with these items, and this last event.
    pub fn items(items: Vec<Value>, last: Value) -> Self {
        let created = json!({"type": "response.created", "response": {"status": "in_progress", "error": null}});
        let mut events = vec![created, json!({"type": "keepalive"})];
        for mut item in items {
            let opening = json!({"type": item["type"], "id": item["id"], "encrypted_content": "only its start"});
            item["status"] = "completed".into();
            events.push(json!({"type": "response.output_item.added", "item": opening}));
            events.push(json!({"type": "response.output_item.done", "item": item}));
        }
        events.push(last);
        let body = events.iter().map(|event| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap()));
        Self::Raw { status: 200, headers: vec![("content-type", "text/event-stream".into())], body: body.collect() }
    }
}

fn messages_stream(reply: Whole) -> Response {
    let cached = reply.count("/prompt_tokens_details/cached_tokens");
    let usage = json!({"input_tokens": reply.count("/prompt_tokens") - cached, "cache_read_input_tokens": cached});
    let mut events = vec![json!({"type": "message_start", "message": {"usage": usage}})];
    let mut add = |block: Value, delta: Value| {
        events.push(json!({"type": "content_block_start", "content_block": block}));
        events.push(json!({"type": "content_block_delta", "delta": delta}));
    };
    if !reply.thought.is_empty() {
        let signature = json!({"type": "signature_delta", "signature": format!("signed {}", reply.number)});
        add(json!({"type": "thinking", "thinking": reply.thought}), signature);
    }
    add(
        json!({"type": "text", "text": ""}),
        json!({"type": "text_delta", "text": reply.text.clone() + &reply.refusal}),
    );
    if let Some((name, arguments)) = &reply.call {
        let block = json!({"type": "tool_use", "id": format!("toolu_{}", reply.number), "name": name, "input": {}});
        add(block, json!({"type": "input_json_delta", "partial_json": arguments}));
    }
    let stop_reason = match reply.finish {
        "length" => "max_tokens",
        "content_filter" => "refusal",
        "tool_calls" => "tool_use",
        _ => "end_turn",
    };
    let details = json!({"thinking_tokens": reply.count("/completion_tokens_details/reasoning_tokens")});
    let usage = json!({"output_tokens": reply.count("/completion_tokens"), "output_tokens_details": details});
    events.push(json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage}));
    events.push(json!({"type": "message_stop"}));
    Response::Events(events)
}
