//! Which markers a request carries for its provider's prompt cache.
//!
//! A marker starts as a top-level field of the request, so that a server's refusal or the user's null removes it like
//! any other field. The wire format then moves it to the parts of the body that it marks.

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
/// OpenAI's name for a marker.
pub const BREAKPOINT: &str = "prompt_cache_breakpoint";
/// OpenAI allows four breakpoints, and sets one of them itself.
const MAX_BREAKPOINTS: usize = 3;
/// Waits, in seconds, that a five-minute cache may not survive and a one-hour cache does.
const LONG_WAITS: Range<i64> = 270..3600;

/// Whether the Reporter or the Controller has had a long wait for one of its `calls`, or for this one.
///
/// The one-hour cache costs an extra 0.75 times the input rate, on one cycle's tokens. A miss costs an extra 1.15
/// times, on the tokens of every cycle so far. So the one-hour cache pays after a single long wait.
pub fn has_long_waits(role: Role, workers_calls: &[Usage], calls: &[Usage]) -> bool {
    let began = || workers_calls.iter().take(1).chain(calls).filter_map(|call| call.began_at).chain([Timestamp::now()]);
    let mut waits = began().zip(began().skip(1)).map(|(last, next)| next.duration_since(last).as_secs());
    role != Role::Worker && waits.any(|wait| LONG_WAITS.contains(&wait))
}

/// A `cache_control` marker. It asks for the one-hour cache if the server has one and the role's waits are long.
pub fn control(has_hour_cache: bool, request: Request<'_>) -> Value {
    match has_hour_cache && request.has_long_waits {
        true => json!({"type": "ephemeral", "ttl": "1h"}),
        false => json!({"type": "ephemeral"}),
    }
}

fn takes_markers(provider: Provider, name: &ModelName) -> bool {
    let listed_name = ModelName { provider: provider.name.into(), model: name.model.clone() };
    prices::facts(&listed_name).is_ok_and(|facts| facts.takes_cache_markers)
}

/// OpenAI's breakpoint field, or null. Only the Reporter needs one: the other roles' requests grow at the end, where
/// OpenAI sets its own.
pub fn breakpoint(name: &ModelName, provider: Provider, request: Request<'_>) -> (&'static str, Value) {
    let is_wanted = provider.name == "openai" && request.role == Role::Reporter && !request.is_one_off;
    (BREAKPOINT, json!((is_wanted && takes_markers(provider, name)).then(|| json!({"mode": "explicit"}))))
}

/// The marker of a Chat Completions request, or null.
pub fn chat_control(name: &ModelName, provider: Provider, request: Request<'_>) -> (&'static str, Value) {
    let maker = ModelMaker::of(&name.model);
    let is_wanted = match (provider.name, maker) {
        _ if request.is_one_off => false,
        ("openrouter", ModelMaker::Anthropic) => true,
        ("openrouter", ModelMaker::OpenAi) => request.role == Role::Reporter && takes_markers(provider, name),
        ("openrouter", ModelMaker::Alibaba) => takes_markers(provider, name),
        // On DashScope a marker turns the implicit cache off and lasts five minutes, which the Worker's turns between
        // two reports may outlast.
        ("dashscope", _) => request.role == Role::Worker && takes_markers(provider, name),
        _ => false,
    };
    (CONTROL, json!(is_wanted.then(|| control(maker == ModelMaker::Anthropic, request))))
}

/// The maker of a model, from the prefix of its name on OpenRouter.
#[derive(Clone, Copy, PartialEq)]
pub enum ModelMaker {
    Anthropic,
    OpenAi,
    Alibaba,
    Unnamed,
}

impl ModelMaker {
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
pub fn take_own_marker(fields: &mut Cow<'_, Map<String, Value>>, name: &str, request: Request<'_>) -> Option<Value> {
    let is_ours = fields.contains_key(name) && !request.sampling.extra.contains_key(name);
    is_ours.then(|| fields.to_mut().shift_remove(name))?
}

/// The marker for a request's end. The Reporter's has the short lifetime, since the next cycle reuses only its history.
pub fn marker_for_end(marker: &Value, role: Role) -> Value {
    if role == Role::Reporter { json!({"type": marker["type"]}) } else { marker.clone() }
}

/// Which of the `parts` of the Reporter's prompt get a breakpoint. The last is its request, which changes.
/// OpenAI looks only at a request's own breakpoints, so those of the last cycles are set again.
pub fn breakpoints_among(parts: usize) -> Range<usize> {
    parts.saturating_sub(1 + MAX_BREAKPOINTS)..parts.saturating_sub(1)
}
