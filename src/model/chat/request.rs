//! What is sent to a Chat Completions server.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::model::Request;
use crate::model::provider::Provider;
use crate::model::wire::Replay;
use crate::protocol::cast::ModelName;
use crate::protocol::message::{Entry, Reply, Thought, ToolCall};
use crate::protocol::sampling::samples_by_itself;
use crate::protocol::tools::ToolSpec;

/// Between a tool's message and a user's, for a server that refuses the one after the other.
const FILLER: &str = "(no response)";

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
        thought: Option<Cow<'a, Thought>>,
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
    name: Cow<'a, str>,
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

pub fn body(fields: &Map<String, Value>, request: Request<'_>, replay: Replay<'_>) -> serde_json::Result<Vec<u8>> {
    let system = &*request.conversation.system;
    let mut messages = Vec::from_iter((!system.is_empty()).then_some(Message::System { content: system }));
    let mut turns = 0;
    for entry in &request.conversation.entries {
        let is_after_results = entry.as_turn().is_none() && matches!(messages.last(), Some(Message::Tool { .. }));
        if is_after_results && replay.quirks.needs_reply_after_results {
            messages.push(Message::Assistant {
                content: FILLER,
                thought: blank_thought(replay),
                tool_calls: Vec::new(),
            });
        }
        match (entry, entry.user_parts()) {
            (Entry::Turn(turn), _) => {
                messages.push(assistant(&turn.reply, turns, replay));
                turns += 1;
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
    let mut bytes = request.buffer();
    serde_json::to_writer(&mut bytes, &Body { fields, tools, messages })?;
    Ok(bytes)
}

fn blank_thought<'a>(replay: Replay<'_>) -> Option<Cow<'a, Thought>> {
    replay.quirks.blank_reasoning.map(|blank| Cow::Owned(Thought::ReasoningContent(blank.into())))
}

fn assistant<'a>(reply: &'a Reply, turn: usize, replay: Replay<'_>) -> Message<'a> {
    let is_sent = |thought: &&Thought| match thought {
        Thought::ReasoningContent(_) | Thought::Reasoning(_) => !replay.quirks.refuses_reasoning,
        Thought::ReasoningDetails(_) => replay.keeps_reasoning_of(turn),
        Thought::Blocks(_) | Thought::Items(_) => false,
    };
    let call = |call: &'a ToolCall| Call {
        id: &call.id,
        function: Function { name: call.replayable_name(), arguments: call.replayable_arguments() },
        extra_content: call.extra.as_ref(),
    };
    Message::Assistant {
        content: reply.replayable_text(),
        thought: reply.thought_of(replay.origin).filter(is_sent).map(Cow::Borrowed).or(blank_thought(replay)),
        tool_calls: reply.calls.iter().map(call).collect(),
    }
}
