//! What the Responses API sends: the events of a stream, or one whole response.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::MESSAGE_GAP;
use crate::model::failure::RequestFailure;
use crate::model::wire::EventOutcome;
use crate::model::wire::partial_reply::{PartialCall, PartialReply};
use crate::model::wire::usage::WireUsage;
use crate::protocol::message::{ThinkingBlock, Thought};

#[derive(Deserialize)]
struct Event {
    /// `None` for a whole response, which is not an event of a stream.
    #[serde(rename = "type")]
    kind: Option<String>,
    response: Option<Response>,
    item: Option<Value>,
}

#[derive(Deserialize)]
struct Response {
    model: Option<String>,
    status: Option<String>,
    service_tier: Option<String>,
    output: Option<Vec<Value>>,
    usage: Option<WireUsage>,
    incomplete_details: Option<IncompleteDetails>,
    error: Option<Value>,
}

#[derive(Deserialize)]
struct IncompleteDetails {
    reason: Option<String>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Item {
    Reasoning,
    Message {
        #[serde(default)]
        content: Vec<Part>,
        phase: Option<String>,
    },
    FunctionCall {
        call_id: Option<String>,
        name: Option<String>,
        arguments: Option<String>,
    },
    #[serde(other)]
    Other,
}

/// A part of a message. A refusal counts as the model's answer.
#[derive(Deserialize)]
struct Part {
    text: Option<String>,
    refusal: Option<String>,
}

pub fn read_event(partial: &mut PartialReply, data: &str) -> Result<EventOutcome, RequestFailure> {
    let Event { kind, response, item } = serde_json::from_str(data)?;
    match (kind.as_deref(), response, item) {
        (None, ..) => return finish(partial, serde_json::from_str(data)?, None),
        (Some("error"), ..) => return Ok(EventOutcome::Error),
        (Some(kind @ ("response.completed" | "response.incomplete" | "response.failed")), Some(response), _) => {
            return finish(partial, response, kind.strip_prefix("response."));
        }
        (Some("response.output_item.done"), _, Some(item)) => add_item(partial, item)?,
        // An item is complete only in its `done` event. Other events just show that the model is working.
        (Some(kind), ..) => partial.has_begun |= kind.ends_with(".delta") || kind == "response.output_item.added",
    }
    Ok(EventOutcome::Progress)
}

fn finish(
    partial: &mut PartialReply,
    response: Response,
    status: Option<&str>,
) -> Result<EventOutcome, RequestFailure> {
    partial.is_done = true;
    partial.version = response.model;
    partial.service_tier = response.service_tier;
    partial.usage = response.usage.map(Into::into);
    let status = status.or(response.status.as_deref());
    if response.error.is_some() || status == Some("failed") {
        return Ok(EventOutcome::Error);
    }
    // Some servers send no item before the end.
    if partial.thought.is_none() && partial.text.is_empty() && partial.calls.is_empty() {
        response.output.into_iter().flatten().try_for_each(|item| add_item(partial, item))?;
    }
    partial.has_begun |= status.is_some();
    let reason = response.incomplete_details.and_then(|details| details.reason);
    partial.finish = Some(match (status, reason) {
        (Some("completed"), _) => "stop".into(),
        (_, Some(reason)) if ["max_output_tokens", "content_filter"].contains(&reason.as_str()) => reason,
        // Any other reason means that the server gave up on the reply.
        _ => "incomplete".into(),
    });
    Ok(EventOutcome::Progress)
}

fn add_item(partial: &mut PartialReply, item: Value) -> Result<(), RequestFailure> {
    partial.has_begun = true;
    match Item::deserialize(&item)? {
        Item::Reasoning => replayable(&item).into_iter().for_each(|reasoning| keep_in_position(partial, reasoning)),
        Item::Message { content, phase } => {
            let is_later = !partial.text.is_empty();
            if is_later {
                partial.text += MESSAGE_GAP;
            }
            if is_later || phase.is_some() || !partial.calls.is_empty() {
                keep_in_position(partial, json!({"type": "message", "phase": phase}));
            }
            partial.text.extend(content.into_iter().filter_map(|part| part.text.or(part.refusal)));
        }
        Item::FunctionCall { call_id, name, arguments } => {
            let [id, name, arguments] = [call_id, name, arguments].map(Option::unwrap_or_default);
            partial.open_call(PartialCall { id, name, arguments, ..PartialCall::default() })?;
        }
        Item::Other => {}
    }
    Ok(())
}

/// The fields of a reasoning item that the API takes back. `None` if it has only an id, which the API refuses when
/// nothing is stored.
fn replayable(item: &Value) -> Option<Value> {
    let is_filled = |value: &&Value| {
        value.as_str().is_some_and(|text| !text.is_empty()) || value.as_array().is_some_and(|parts| !parts.is_empty())
    };
    let field = |name: &str| Some((name.to_owned(), item.get(name).filter(is_filled)?.clone()));
    field("encrypted_content").or(field("content"))?;
    let mut kept = Map::from_iter([("type".into(), "reasoning".into()), ("summary".into(), json!([]))]);
    kept.extend(["id", "summary", "encrypted_content", "content"].into_iter().filter_map(field));
    Some(kept.into())
}

fn keep_in_position(partial: &mut PartialReply, block: Value) {
    let placed = ThinkingBlock { text_before: partial.text.len(), calls_before: partial.calls.len(), block };
    if let Thought::Items(items) = partial.thought.get_or_insert(Thought::Items(Vec::new())) {
        items.push(placed);
    }
}
