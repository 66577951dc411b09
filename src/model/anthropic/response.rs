//! What the Messages API sends: the events of a stream, or one whole message.

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::model::draft::{Draft, DraftCall};
use crate::model::exchange::Piece;
use crate::model::failure::Failure;
use crate::model::usage::{Count, Lifetimes};
use crate::protocol::message::{ThinkingBlock, Thought};

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Event {
    Message(Message),
    MessageStart {
        message: Message,
    },
    ContentBlockStart {
        content_block: Value,
    },
    ContentBlockDelta {
        delta: Delta,
    },
    MessageDelta {
        delta: Message,
        usage: Option<WireUsage>,
    },
    MessageStop,
    Error,
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
struct Message {
    model: Option<String>,
    #[serde(default)]
    content: Vec<Value>,
    stop_reason: Option<String>,
    usage: Option<WireUsage>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Block {
    Text {
        text: String,
    },
    ToolUse {
        id: String,
        name: String,
        #[serde(default)]
        input: Map<String, Value>,
    },
    Thinking,
    RedactedThinking,
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
#[serde(tag = "type")]
enum Delta {
    #[serde(rename = "text_delta")]
    Text { text: String },
    #[serde(rename = "input_json_delta")]
    Arguments { partial_json: String },
    #[serde(rename = "thinking_delta")]
    Thinking { thinking: String },
    #[serde(rename = "signature_delta")]
    Signature { signature: String },
    #[serde(other)]
    Other,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireUsage {
    input_tokens: Count,
    output_tokens: Count,
    cache_read_input_tokens: Count,
    cache_creation_input_tokens: Count,
    /// Only the first event has it.
    cache_creation: Option<Lifetimes>,
    output_tokens_details: Option<OutputDetails>,
    service_tier: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OutputDetails {
    thinking_tokens: Count,
}

pub fn absorb(draft: &mut Draft, data: &str) -> Result<Piece, Failure> {
    match serde_json::from_str(data)? {
        Event::Message(message) | Event::MessageStart { message } => add_message(draft, message)?,
        Event::ContentBlockStart { content_block } => open_block(draft, content_block)?,
        Event::ContentBlockDelta { delta } => match delta {
            Delta::Text { text } => draft.text.push_str(&text),
            Delta::Arguments { partial_json } => {
                draft.calls.last_mut().into_iter().for_each(|call| call.arguments.push_str(&partial_json));
            }
            Delta::Thinking { thinking } => extend_thinking(draft, "thinking", thinking),
            Delta::Signature { signature } => extend_thinking(draft, "signature", signature),
            Delta::Other => {}
        },
        Event::MessageDelta { delta, usage } => add_message(draft, Message { usage, ..delta })?,
        Event::MessageStop => draft.is_done = true,
        Event::Error => return Ok(Piece::Error),
        Event::Other => return Ok(Piece::Nothing),
    }
    Ok(Piece::Progress)
}

fn add_message(draft: &mut Draft, message: Message) -> Result<(), Failure> {
    draft.has_begun = true;
    draft.version = draft.version.take().or(message.model);
    draft.finish = message.stop_reason.or(draft.finish.take());
    if let Some(wire) = message.usage {
        // Counts are running totals, and the cache's are additions to the input, not parts of it.
        let usage = draft.usage.get_or_insert_default();
        let fresh = usage.input.saturating_sub(usage.cached).saturating_sub(usage.cache_write);
        usage.cached = usage.cached.max(wire.cache_read_input_tokens.0.unwrap_or(0));
        usage.cache_write = usage.cache_write.max(wire.cache_creation_input_tokens.0.unwrap_or(0));
        usage.input =
            fresh.max(wire.input_tokens.0.unwrap_or(0)).saturating_add(usage.cached).saturating_add(usage.cache_write);
        usage.output = usage.output.max(wire.output_tokens.0.unwrap_or(0));
        usage.long_cache_write = usage.long_cache_write.max(wire.cache_creation.map_or(0, Lifetimes::long));
        let thinking = wire.output_tokens_details.and_then(|details| details.thinking_tokens.0);
        usage.reasoning = usage.reasoning.max(thinking.unwrap_or(0));
        draft.service_tier = wire.service_tier.or(draft.service_tier.take());
    }
    message.content.into_iter().try_for_each(|block| open_block(draft, block))
}

fn open_block(draft: &mut Draft, block: Value) -> Result<(), Failure> {
    match Block::deserialize(&block)? {
        Block::Text { text } => draft.text.push_str(&text),
        Block::ToolUse { id, name, input } => {
            let arguments = if input.is_empty() { String::new() } else { Value::from(input).to_string() };
            draft.open_call(DraftCall { id, name, arguments, ..DraftCall::default() })?;
        }
        Block::Thinking | Block::RedactedThinking => {
            let placed = ThinkingBlock { text_before: draft.text.len(), calls_before: draft.calls.len(), block };
            if let Thought::Blocks(blocks) = draft.thought.get_or_insert(Thought::Blocks(Vec::new())) {
                blocks.push(placed);
            }
        }
        Block::Other => {}
    }
    Ok(())
}

fn extend_thinking(draft: &mut Draft, field: &str, more: String) {
    let Some(Thought::Blocks(blocks)) = &mut draft.thought else { return };
    let Some(block) = blocks.last_mut().and_then(|placed| placed.block.as_object_mut()) else { return };
    match block.entry(field).or_insert(Value::Null) {
        Value::String(text) => text.push_str(&more),
        other => *other = more.into(),
    }
}
