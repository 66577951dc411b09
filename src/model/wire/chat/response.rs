//! What a Chat Completions server sends: the chunks of a stream, or one whole completion.

use serde::Deserialize;
use serde_json::Value;

use crate::model::failure::RequestFailure;
use crate::model::wire::EventOutcome;
use crate::model::wire::partial_reply::{PartialCall, PartialReply};
use crate::model::wire::usage::WireUsage;
use crate::protocol::message::Thought;
use crate::protocol::money::Usage;

#[derive(Deserialize)]
struct Chunk {
    object: Option<String>,
    model: Option<String>,
    choices: Option<Vec<Choice>>,
    usage: Option<WireUsage>,
    x_groq: Option<Extension>,
    service_tier: Option<String>,
    error: Option<Value>,
}

#[derive(Deserialize)]
struct Extension {
    usage: Option<WireUsage>,
}

#[derive(Deserialize)]
struct Choice {
    index: Option<u64>,
    delta: Option<Delta>,
    message: Option<Delta>,
    finish_reason: Option<String>,
    usage: Option<WireUsage>,
    error: Option<Value>,
}

#[derive(Default, Deserialize, PartialEq)]
struct Delta {
    #[serde(default, deserialize_with = "text_of_parts")]
    content: Option<String>,
    refusal: Option<String>,
    reasoning_content: Option<String>,
    reasoning: Option<String>,
    reasoning_details: Option<Vec<Value>>,
    tool_calls: Option<Vec<CallDelta>>,
}

/// A string by the specification, and a list of typed parts from some servers.
fn text_of_parts<'de, D: serde::Deserializer<'de>>(content: D) -> Result<Option<String>, D::Error> {
    match Value::deserialize(content)? {
        Value::Array(parts) => Ok(Some(parts.iter().filter_map(|part| part["text"].as_str()).collect())),
        other => Option::deserialize(other).map_err(serde::de::Error::custom),
    }
}

#[derive(Deserialize, PartialEq)]
struct CallDelta {
    index: Option<i64>,
    id: Option<String>,
    function: Option<FunctionDelta>,
    extra_content: Option<Value>,
}

#[derive(Default, Deserialize, PartialEq)]
struct FunctionDelta {
    name: Option<String>,
    /// A string by the specification, and an object from some servers.
    arguments: Option<Value>,
}

pub fn read_event(partial: &mut PartialReply, data: &str) -> Result<EventOutcome, RequestFailure> {
    let chunk: Chunk = serde_json::from_str(data)?;
    let mut choice = chunk.choices.into_iter().flatten().find(|choice| choice.index.unwrap_or(0) == 0);
    let is_error = chunk.error.is_some() || choice.as_ref().is_some_and(|choice| choice.error.is_some());
    if is_error || chunk.object.as_deref() == Some("error") {
        return Ok(EventOutcome::Error);
    }
    let in_choice = choice.as_mut().and_then(|choice| choice.usage.take());
    let usages = [chunk.usage, in_choice, chunk.x_groq.and_then(|extension| extension.usage)];
    partial.usage = usages.into_iter().flatten().map(Usage::from).find(|usage| usage.input > 0).or(partial.usage);
    partial.service_tier = chunk.service_tier.or(partial.service_tier.take());
    partial.version = partial.version.take().or(chunk.model.filter(|model| !model.is_empty()));
    let Some(choice) = choice else { return Ok(EventOutcome::NoProgress) };
    partial.has_begun = true;
    partial.finish = choice.finish_reason.filter(|reason| !reason.is_empty()).or(partial.finish.take());
    let mut delta = choice.delta.or(choice.message).unwrap_or_default();
    for text in [&mut delta.content, &mut delta.reasoning_content, &mut delta.reasoning] {
        text.take_if(|text| text.is_empty());
    }
    if delta == Delta::default() && partial.finish.is_none() {
        return Ok(EventOutcome::NoProgress);
    }
    add_thought(partial, &mut delta);
    partial.text.extend(delta.content.into_iter().chain(delta.refusal));
    delta.tool_calls.into_iter().flatten().try_for_each(|call| add_to_call(partial, call))?;
    Ok(EventOutcome::Progress)
}

/// Where a server sends the same reasoning in two fields, the structured one is kept, since it has the signatures.
fn add_thought(partial: &mut PartialReply, delta: &mut Delta) {
    if let Some(fragments) = delta.reasoning_details.take().filter(|fragments| !fragments.is_empty()) {
        let mut details = match partial.thought.take() {
            Some(Thought::ReasoningDetails(details)) => details,
            _ => Vec::new(),
        };
        fragments.into_iter().for_each(|fragment| add_detail(&mut details, fragment));
        partial.thought = Some(Thought::ReasoningDetails(details));
    }
    match (&mut partial.thought, delta.reasoning_content.take(), delta.reasoning.take()) {
        (Some(Thought::ReasoningContent(text)), Some(more), _) | (Some(Thought::Reasoning(text)), _, Some(more)) => {
            text.push_str(&more);
        }
        (Some(_), _, _) => {}
        (none, content, plain) => *none = content.map(Thought::ReasoningContent).or(plain.map(Thought::Reasoning)),
    }
}

/// OpenRouter streams one block of thinking as many fragments, and wants it back in one piece.
fn add_detail(details: &mut Vec<Value>, fragment: Value) {
    let continues = |last: &&mut Value| {
        matches!(fragment["type"].as_str(), Some("reasoning.text" | "reasoning.summary"))
            && (&last["type"], &last["index"]) == (&fragment["type"], &fragment["index"])
    };
    let Some(last) = details.last_mut().filter(continues).and_then(Value::as_object_mut) else {
        return details.push(fragment);
    };
    for (name, value) in fragment.as_object().into_iter().flatten() {
        match (last.entry(name).or_insert(Value::Null), value) {
            (Value::String(text), Value::String(more)) if name == "text" || name == "summary" => text.push_str(more),
            (known, _) if known.is_null() || known == "" => *known = value.clone(),
            _ => {}
        }
    }
}

/// Adds a fragment to its tool call. Servers may leave out `index` or the id, or send 0 for every call, so a new value
/// of either starts a new call.
fn add_to_call(partial: &mut PartialReply, delta: CallDelta) -> Result<(), RequestFailure> {
    let FunctionDelta { name, arguments } = delta.function.unwrap_or_default();
    let id = delta.id.unwrap_or_default();
    let name = name.unwrap_or_default();
    let arguments = match arguments {
        Some(Value::String(text)) => text,
        other => other.map(|object| object.to_string()).unwrap_or_default(),
    };
    let fits = |call: &PartialCall| {
        (delta.index.is_none() || call.index.is_none() || delta.index == call.index)
            && (id.is_empty() || call.id.is_empty() || call.id == id)
    };
    let is_another = |call: &PartialCall| {
        !name.is_empty()
            && !call.name.is_empty()
            && (name != call.name || (is_json(&call.restated) && !arguments.is_empty() && arguments != call.restated))
    };
    let position = match partial.calls.iter().rposition(fits).filter(|at| !is_another(&partial.calls[*at])) {
        Some(position) => position,
        None => partial.open_call(PartialCall { index: delta.index, ..PartialCall::default() })?,
    };
    let call = &mut partial.calls[position];
    for (known, new) in [(&mut call.id, id), (&mut call.name, name)] {
        if known.is_empty() {
            *known = new;
        }
    }
    call.add_arguments(&arguments);
    call.extra = delta.extra_content.or(call.extra.take());
    Ok(())
}

fn is_json(text: &str) -> bool {
    text.trim_end().ends_with('}') && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
}
