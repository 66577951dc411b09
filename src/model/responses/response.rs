//! What the Responses API sends: the events of a stream, or one whole response.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::MESSAGE_GAP;
use crate::model::draft::{Draft, DraftCall};
use crate::model::exchange::Piece;
use crate::model::failure::Failure;
use crate::model::usage::WireUsage;
use crate::protocol::message::{ThinkingBlock, Thought};

#[derive(Deserialize)]
struct Event {
    /// A whole response has none.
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

/// A refusal is the model's own answer.
#[derive(Deserialize)]
struct Part {
    text: Option<String>,
    refusal: Option<String>,
}

pub fn absorb(draft: &mut Draft, data: &str) -> Result<Piece, Failure> {
    let Event { kind, response, item } = serde_json::from_str(data)?;
    match (kind.as_deref(), response, item) {
        (None, ..) => return finish(draft, serde_json::from_str(data)?, None),
        (Some("error"), ..) => return Ok(Piece::Error),
        (Some(kind @ ("response.completed" | "response.incomplete" | "response.failed")), Some(response), _) => {
            return finish(draft, response, kind.strip_prefix("response."));
        }
        (Some("response.output_item.done"), _, Some(item)) => add_item(draft, item)?,
        // An item is whole only when it is done, so all else only shows that the model is at work.
        (Some(kind), ..) => draft.has_begun |= kind.ends_with(".delta") || kind == "response.output_item.added",
    }
    Ok(Piece::Progress)
}

fn finish(draft: &mut Draft, response: Response, status: Option<&str>) -> Result<Piece, Failure> {
    draft.is_done = true;
    draft.version = response.model;
    draft.service_tier = response.service_tier;
    draft.usage = response.usage.map(Into::into);
    let status = status.or(response.status.as_deref());
    if response.error.is_some() || status == Some("failed") {
        return Ok(Piece::Error);
    }
    // Some servers send no item before the end.
    if draft.thought.is_none() && draft.text.is_empty() && draft.calls.is_empty() {
        response.output.into_iter().flatten().try_for_each(|item| add_item(draft, item))?;
    }
    draft.has_begun |= status.is_some();
    let reason = response.incomplete_details.and_then(|details| details.reason);
    draft.finish = Some(match (status, reason) {
        (Some("completed"), _) => "stop".into(),
        (_, Some(reason)) if ["max_output_tokens", "content_filter"].contains(&reason.as_str()) => reason,
        // No other reason makes a whole answer.
        _ => "incomplete".into(),
    });
    Ok(Piece::Progress)
}

fn add_item(draft: &mut Draft, item: Value) -> Result<(), Failure> {
    draft.has_begun = true;
    match Item::deserialize(&item)? {
        Item::Reasoning => replayable(&item).into_iter().for_each(|reasoning| place(draft, reasoning)),
        Item::Message { content, phase } => {
            let is_later = !draft.text.is_empty();
            if is_later {
                draft.text += MESSAGE_GAP;
            }
            if is_later || phase.is_some() || !draft.calls.is_empty() {
                place(draft, json!({"type": "message", "phase": phase}));
            }
            draft.text.extend(content.into_iter().filter_map(|part| part.text.or(part.refusal)));
        }
        Item::FunctionCall { call_id, name, arguments } => {
            let [id, name, arguments] = [call_id, name, arguments].map(Option::unwrap_or_default);
            draft.open_call(DraftCall { id, name, arguments, ..DraftCall::default() })?;
        }
        Item::Other => {}
    }
    Ok(())
}

/// The fields that the API takes back. `None` if it holds nothing but an id, which a server that stores nothing refuses.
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

fn place(draft: &mut Draft, block: Value) {
    let placed = ThinkingBlock { text_before: draft.text.len(), calls_before: draft.calls.len(), block };
    if let Thought::Items(items) = draft.thought.get_or_insert(Thought::Items(Vec::new())) {
        items.push(placed);
    }
}
