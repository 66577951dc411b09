//! Which markers a request carries for its provider's prompt cache.
//!
//! A marker is first a field of the request, so that a refusal of it, or the user's null, removes it as any other.
//! The body then moves it to the parts that it marks.

use std::borrow::Cow;
use std::ops::Range;

use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::provider::Provider;
use super::{Request, prices};
use crate::protocol::message::Role;
use crate::protocol::money::Usage;
use crate::protocol::names::ModelName;

/// Anthropic's name for a marker, which DashScope and OpenRouter use too.
pub const CONTROL: &str = "cache_control";
/// OpenAI's.
pub const BREAKPOINT: &str = "prompt_cache_breakpoint";
/// OpenAI writes at four breakpoints, and sets one itself.
const MAX_BREAKPOINTS: usize = 3;
/// In seconds: waits that a cache of five minutes does not last, or only just, and one of an hour does.
const LONG_WAITS: Range<i64> = 270..3600;

/// Whether the Reporter or the Controller has had a long wait for one of its `calls`, or for this one.
///
/// The hour's lifetime costs 0.75 of the input's rate more, on one cycle's tokens. A miss costs 1.15 of it, on all the
/// cycles' so far. So the hour pays once there has been one such wait, however many cycles had none.
pub fn has_long_waits(role: Role, workers_calls: &[Usage], calls: &[Usage]) -> bool {
    let began = || workers_calls.iter().take(1).chain(calls).filter_map(|call| call.began_at).chain([Timestamp::now()]);
    let mut waits = began().zip(began().skip(1)).map(|(last, next)| next.duration_since(last).as_secs());
    role != Role::Worker && waits.any(|wait| LONG_WAITS.contains(&wait))
}

/// For a server that is known to take markers, or speaks an API that always has them.
pub fn control(takes_an_hour: bool, request: Request<'_>) -> Value {
    match takes_an_hour && request.has_long_waits {
        true => json!({"type": "ephemeral", "ttl": "1h"}),
        false => json!({"type": "ephemeral"}),
    }
}

fn takes_markers(provider: Provider, name: &ModelName) -> bool {
    let listed_name = ModelName { provider: provider.name.into(), model: name.model.clone() };
    prices::facts(&listed_name).is_ok_and(|facts| facts.takes_cache_markers)
}

/// Only the Reporter needs one: the others' requests grow at the end, where OpenAI sets its own.
pub fn breakpoint(name: &ModelName, provider: Provider, request: Request<'_>) -> (&'static str, Value) {
    let is_wanted = provider.name == "openai" && request.role == Role::Reporter && !request.is_one_off;
    (BREAKPOINT, json!((is_wanted && takes_markers(provider, name)).then(|| json!({"mode": "explicit"}))))
}

/// The marker of a Chat Completions request, or null.
pub fn chat_control(name: &ModelName, provider: Provider, request: Request<'_>) -> (&'static str, Value) {
    let maker = Maker::of(&name.model);
    let is_wanted = match (provider.name, maker) {
        _ if request.is_one_off => false,
        ("openrouter", Maker::Anthropic) => true,
        ("openrouter", Maker::OpenAi) => request.role == Role::Reporter && takes_markers(provider, name),
        ("openrouter", Maker::Alibaba) => takes_markers(provider, name),
        // A marker turns the implicit cache off, and lasts five minutes, which one segment may outlast.
        ("dashscope", _) => request.role == Role::Worker && takes_markers(provider, name),
        _ => false,
    };
    (CONTROL, json!(is_wanted.then(|| control(maker == Maker::Anthropic, request))))
}

/// Of a model, as OpenRouter names it.
#[derive(Clone, Copy, PartialEq)]
pub enum Maker {
    Anthropic,
    OpenAi,
    Alibaba,
    Unnamed,
}

impl Maker {
    pub fn of(model: &str) -> Self {
        match model.to_lowercase().trim_start_matches('~').split_once('/') {
            Some(("anthropic", _)) => Self::Anthropic,
            Some(("openai", _)) => Self::OpenAi,
            Some(("qwen", _)) => Self::Alibaba,
            _ => Self::Unnamed,
        }
    }
}

/// Takes our marker out of the fields. One that the user set stays where the user put it.
pub fn take(fields: &mut Cow<'_, Map<String, Value>>, name: &str, request: Request<'_>) -> Option<Value> {
    let is_ours = fields.contains_key(name) && !request.sampling.extra.contains_key(name);
    is_ours.then(|| fields.to_mut().shift_remove(name))?
}

/// The marker of a request's end. What follows the Reporter's history is of no use to the next cycle.
pub fn at_end(marker: &Value, role: Role) -> Value {
    if role == Role::Reporter { json!({"type": marker["type"]}) } else { marker.clone() }
}

/// Which of the `parts` of the Reporter's prompt get a breakpoint. The last is its request, which changes.
/// OpenAI looks only at a request's own breakpoints, so those of the last cycles are set again.
pub fn breakpoints_among(parts: usize) -> Range<usize> {
    parts.saturating_sub(1 + MAX_BREAKPOINTS)..parts.saturating_sub(1)
}
