//! What the Messages API sends: the events of a stream, or one whole message.

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::model::failure::RequestFailure;
use crate::model::wire::EventOutcome;
use crate::model::wire::partial_reply::{PartialCall, PartialReply};
use crate::model::wire::usage::{LongCacheWrites, TokenCount};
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
pub enum AnthropicBlock {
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
    input_tokens: TokenCount,
    output_tokens: TokenCount,
    cache_read_input_tokens: TokenCount,
    cache_creation_input_tokens: TokenCount,
    /// Only a stream's first event has this field.
    cache_creation: Option<LongCacheWrites>,
    output_tokens_details: Option<OutputDetails>,
    service_tier: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OutputDetails {
    thinking_tokens: TokenCount,
}

pub fn read_event(partial: &mut PartialReply, data: &str) -> Result<EventOutcome, RequestFailure> {
    match serde_json::from_str(data)? {
        Event::Message(message) | Event::MessageStart { message } => add_message(partial, message)?,
        Event::ContentBlockStart { content_block } => open_block(partial, content_block)?,
        Event::ContentBlockDelta { delta } => match delta {
            Delta::Text { text } => partial.text.push_str(&text),
            Delta::Arguments { partial_json } => {
                partial.calls.last_mut().into_iter().for_each(|call| call.arguments.push_str(&partial_json));
            }
            Delta::Thinking { thinking } => extend_thinking(partial, "thinking", thinking),
            Delta::Signature { signature } => extend_thinking(partial, "signature", signature),
            Delta::Other => {}
        },
        Event::MessageDelta { delta, usage } => add_message(partial, Message { usage, ..delta })?,
        Event::MessageStop => partial.is_done = true,
        Event::Error => return Ok(EventOutcome::Error),
        Event::Other => return Ok(EventOutcome::NoProgress),
    }
    Ok(EventOutcome::Progress)
}

fn add_message(partial: &mut PartialReply, message: Message) -> Result<(), RequestFailure> {
    partial.has_begun = true;
    partial.version = partial.version.take().or(message.model);
    partial.finish = message.stop_reason.or(partial.finish.take());
    if let Some(wire) = message.usage {
        // The counts are running totals. Anthropic counts cached tokens apart from `input_tokens`, and we count them in
        // `input`.
        let usage = partial.usage.get_or_insert_default();
        let fresh = usage.input.saturating_sub(usage.cached).saturating_sub(usage.cache_write);
        usage.cached = usage.cached.max(wire.cache_read_input_tokens.0.unwrap_or(0));
        usage.cache_write = usage.cache_write.max(wire.cache_creation_input_tokens.0.unwrap_or(0));
        usage.input =
            fresh.max(wire.input_tokens.0.unwrap_or(0)).saturating_add(usage.cached).saturating_add(usage.cache_write);
        usage.output = usage.output.max(wire.output_tokens.0.unwrap_or(0));
        usage.long_cache_write = usage.long_cache_write.max(wire.cache_creation.map_or(0, LongCacheWrites::long));
        let thinking = wire.output_tokens_details.and_then(|details| details.thinking_tokens.0);
        usage.reasoning = usage.reasoning.max(thinking.unwrap_or(0));
        partial.service_tier = wire.service_tier.or(partial.service_tier.take());
    }
    message.content.into_iter().try_for_each(|block| open_block(partial, block))
}

fn open_block(partial: &mut PartialReply, block: Value) -> Result<(), RequestFailure> {
    match AnthropicBlock::deserialize(&block)? {
        AnthropicBlock::Text { text } => partial.text.push_str(&text),
        AnthropicBlock::ToolUse { id, name, input } => {
            let arguments = if input.is_empty() { String::new() } else { Value::from(input).to_string() };
            partial.open_call(PartialCall { id, name, arguments, ..PartialCall::default() })?;
        }
        AnthropicBlock::Thinking | AnthropicBlock::RedactedThinking => {
            let placed = ThinkingBlock { text_before: partial.text.len(), calls_before: partial.calls.len(), block };
            if let Thought::Blocks(blocks) = partial.thought.get_or_insert(Thought::Blocks(Vec::new())) {
                blocks.push(placed);
            }
        }
        AnthropicBlock::Other => {}
    }
    Ok(())
}

fn extend_thinking(partial: &mut PartialReply, field: &str, more: String) {
    let Some(Thought::Blocks(blocks)) = &mut partial.thought else { return };
    let Some(block) = blocks.last_mut().and_then(|placed| placed.block.as_object_mut()) else { return };
    match block.entry(field).or_insert(Value::Null) {
        Value::String(text) => text.push_str(&more),
        other => *other = more.into(),
    }
}
