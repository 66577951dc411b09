//! What is sent to a Chat Completions server.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::model::Request;
use crate::model::provider::Provider;
use crate::protocol::cast::ModelName;
use crate::protocol::message::{Entry, Reply, Thought, ToolCall};
use crate::protocol::sampling::samples_by_itself;
use crate::protocol::tools::ToolSpec;

#[derive(Serialize)]
struct Body<'a> {
    #[serde(flatten)]
    fields: &'a Map<String, Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Tool<'a>>,
    messages: Vec<Message<'a>>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Tool<'a> {
    function: &'a ToolSpec,
}

#[derive(Serialize)]
#[serde(tag = "role", rename_all = "snake_case")]
enum Message<'a> {
    System {
        content: &'a str,
    },
    User {
        content: Cow<'a, str>,
    },
    Assistant {
        content: &'a str,
        #[serde(flatten)]
        thought: Option<&'a Thought>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        tool_calls: Vec<Call<'a>>,
    },
    Tool {
        tool_call_id: &'a str,
        content: &'a RawValue,
    },
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Call<'a> {
    id: &'a str,
    function: Function<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    extra_content: Option<&'a Value>,
}

#[derive(Serialize)]
struct Function<'a> {
    name: &'a str,
    arguments: &'a str,
}

/// Those that are null are left out.
pub fn fields(name: &ModelName, provider: Provider, request: Request<'_>) -> Vec<(&'static str, Value)> {
    // Through OpenRouter, Anthropic's models cache only when they are asked to.
    let asks_for_cache = provider.name == "openrouter" && name.model.starts_with("anthropic/") && !request.is_one_off;
    vec![
        ("model", json!(name.model)),
        ("stream", json!(true)),
        ("stream_options", json!({"include_usage": true})),
        (provider.cap_field, json!(request.output_cap)),
        ("temperature", json!(request.sampling.temperature_for(request.role, name))),
        ("top_p", json!(request.sampling.top_p)),
        ("seed", json!(request.seed.filter(|_| !samples_by_itself(name)))),
        ("reasoning_effort", json!(request.sampling.reasoning_effort)),
        ("parallel_tool_calls", json!((!request.tools.is_empty()).then_some(false))),
        ("cache_control", json!(asks_for_cache.then(|| json!({"type": "ephemeral"})))),
    ]
}

/// Only reasoning that `origin` wrote is sent back.
pub fn body(fields: &Map<String, Value>, request: Request<'_>, origin: Option<&str>) -> serde_json::Result<Vec<u8>> {
    let system = &*request.conversation.system;
    let mut messages = Vec::from_iter((!system.is_empty()).then_some(Message::System { content: system }));
    for entry in &request.conversation.entries {
        match (entry, entry.user_parts()) {
            (Entry::Turn(turn), _) => {
                messages.push(assistant(&turn.reply, origin));
                messages.extend(
                    turn.escaped_interactions()
                        .map(|(call, content)| Message::Tool { tool_call_id: &call.id, content }),
                );
            }
            (_, [only]) => messages.push(Message::User { content: Cow::Borrowed(only) }),
            (_, parts) => messages.push(Message::User { content: parts.join("\n\n").into() }),
        }
    }
    let tools = request.tools.iter().map(|function| Tool { function }).collect();
    // A size that recurs lets the allocator reuse the last request's pages.
    let mut bytes = Vec::with_capacity((request.size() * 5 / 4).next_power_of_two());
    serde_json::to_writer(&mut bytes, &Body { fields, tools, messages })?;
    Ok(bytes)
}

fn assistant<'a>(reply: &'a Reply, origin: Option<&str>) -> Message<'a> {
    let call = |call: &'a ToolCall| Call {
        id: &call.id,
        function: Function { name: &call.name, arguments: call.replayable_arguments() },
        extra_content: call.extra.as_ref(),
    };
    Message::Assistant {
        content: reply.replayable_text(),
        thought: reply.thought_of(origin),
        tool_calls: reply.calls.iter().map(call).collect(),
    }
}
