//! Adapts requests to what one model's server refuses or demands, as its errors reveal it. Each error is met only once.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::failure::RequestFailure;
use crate::protocol::sampling::Sampling;

const CHAT_CAP_FIELDS: [&str; 2] = ["max_tokens", "max_completion_tokens"];

/// Fields that a call can do without, each with a word by which a server's error names it.
const OPTIONAL: [(&str, &str); 12] = [
    ("temperature", "temperature"),
    ("top_p", "top_p"),
    ("seed", "seed"),
    ("parallel_tool_calls", "parallel_tool_calls"),
    ("stream_options", "stream_options"),
    ("stream_options", "include_usage"),
    ("cache_control", "cache_control"),
    ("prompt_cache_key", "prompt_cache_key"),
    ("prompt_cache_breakpoint", "prompt_cache_breakpoint"),
    ("include", "'include'"),
    ("include", "encrypted content is not supported"),
    ("include", "reasoning.encrypted_content"),
];

/// The words by which a server's error names the reasoning effort, in any wire format.
const EFFORT: [&str; 5] = ["effort", "reasoning_effort", "output_config", "'reasoning'", "`reasoning`"];

/// How requests to one model differ from the default.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Quirks {
    dropped: BTreeSet<&'static str>,
    cap_field: Option<&'static str>,
    largest_cap: Option<u32>,
    needs_effort_none: bool,
    pub refuses_reasoning: bool,
    /// The `reasoning_content` of a reply that had none, for a server that wants the field on each.
    pub blank_reasoning: Option<&'static str>,
    /// The server refuses a user's message straight after a tool's.
    pub needs_reply_after_results: bool,
}

/// How later requests change after a refusal.
pub enum Adaptation {
    /// The requests change, as this text tells the user.
    Changed(String),
    /// The server refused a setting of the user's, which is never dropped. The text says what would work.
    CannotHonour(String),
    /// The refusal is about nothing that can be adapted.
    Unrelated,
}

impl Quirks {
    pub fn with_blank_reasoning(blank_reasoning: Option<&'static str>) -> Self {
        Self { blank_reasoning, ..Self::default() }
    }

    /// The fields to send: ours, adapted to the model, and then the user's `extra`. A null removes a field.
    pub fn apply(&self, mut fields: Map<String, Value>, extra: &Map<String, Value>) -> Map<String, Value> {
        fields.retain(|name, _| !self.dropped.contains(name.as_str()));
        if let Some((name, cap)) = cap_of(&fields) {
            fields.shift_remove(name);
            fields.insert(self.cap_field.unwrap_or(name).into(), self.largest_cap.unwrap_or(cap).min(cap).into());
        }
        if self.needs_effort_none {
            fields.insert("reasoning_effort".into(), "none".into());
        }
        fields.extend(extra.clone());
        fields.retain(|_, value| !value.is_null());
        fields
    }

    /// Adapts later requests to the server's `refusal` of the fields that were `sent`.
    pub fn adapt_to(&mut self, refusal: &RequestFailure, sent: &Map<String, Value>, sampling: &Sampling) -> Adaptation {
        let message = refusal.message.to_lowercase();
        let is_ours = |field: &str| sent.contains_key(field) && !sampling.extra.contains_key(field);
        let param = refusal.param.as_deref().unwrap_or_default();
        let mentions =
            |word: &str| param.split('.').any(|part| part == word.trim_matches(['\'', '`'])) || message.contains(word);
        if let Some(name) = users_field(&mentions, sampling) {
            return Adaptation::CannotHonour(format!(
                "it cannot take the {name} that was set; change it, or leave it out"
            ));
        }
        let optional = OPTIONAL.into_iter().find(|(field, word)| is_ours(field) && mentions(word));
        let is_about_history =
            [&message, param].iter().any(|text| text.contains("messages") || text.contains("input["));
        // A refusal of our temperature may name the effort as its reason.
        let may_be_about_effort = optional.is_none() && !is_about_history;
        if let Some(remedy) = users_effort(&message, &mentions, sampling).filter(|_| may_be_about_effort) {
            return Adaptation::CannotHonour(remedy);
        }
        if message.contains("reasoning_effort to 'none'") && !self.needs_effort_none {
            self.needs_effort_none = true;
            let change = "takes tools only with reasoning_effort \"none\", which is sent from now on; \
                          with `--set api=responses` it can reason";
            return Adaptation::Changed(change.into());
        }
        if message.contains("use /v1/responses") {
            return Adaptation::CannotHonour("use the Responses API, with `--set api=responses`".into());
        }
        if let Some((field, cap)) = cap_of(sent).filter(|(field, _)| is_ours(field) && mentions(field)) {
            return self.adapt_cap(&message, field, cap, sampling);
        }
        if let Some((field, _)) = optional {
            self.dropped.insert(field);
            return Adaptation::Changed(format!("refuses `{field}`, which is left out from now on"));
        }
        if message.contains("role 'user' after role 'tool'") {
            self.needs_reply_after_results = true;
            return Adaptation::Changed(
                "refuses a user's message after a tool's, so a short reply is put between them".into(),
            );
        }
        if !["reasoning_content", "reasoning_details", "'reasoning'", ".reasoning"].into_iter().any(mentions) {
            return Adaptation::Unrelated;
        }
        if ["passed back", "missing", "required"].iter().any(|word| message.contains(word)) {
            // Some servers treat an empty string as missing, so the second try sends a space.
            self.blank_reasoning = Some(if self.blank_reasoning.is_none() { "" } else { " " });
            return Adaptation::Changed("wants `reasoning_content` with each reply, which is sent from now on".into());
        }
        self.refuses_reasoning = true;
        Adaptation::Changed("refuses its own reasoning, which is left out from now on".into())
    }

    fn adapt_cap(&mut self, message: &str, field: &str, cap: u32, sampling: &Sampling) -> Adaptation {
        let numbers = message.split(|c: char| !c.is_ascii_digit()).skip(1).filter_map(|word| word.parse().ok());
        if let Some(largest) = numbers.filter(|number| (1000..cap).contains(number)).max() {
            if sampling.max_tokens.is_some() {
                return Adaptation::CannotHonour(format!("set max_tokens to {largest} or less"));
            }
            self.largest_cap = Some(largest);
            return Adaptation::Changed(format!("allows only {largest} output tokens, which is the cap from now on"));
        }
        let Some(place) = CHAT_CAP_FIELDS.iter().position(|known| *known == field) else {
            return Adaptation::Unrelated;
        };
        match *self.cap_field.get_or_insert(CHAT_CAP_FIELDS[1 - place]) {
            other if other == field => Adaptation::Unrelated,
            other => Adaptation::Changed(format!("refuses `{field}`, so `{other}` is sent from now on")),
        }
    }
}

/// The user's own field that a refusal names.
fn users_field<'a>(mentions: &dyn Fn(&str) -> bool, sampling: &'a Sampling) -> Option<&'a str> {
    let numbers = [("temperature", sampling.temperature), ("top_p", sampling.top_p)];
    let numbers = numbers.into_iter().filter(|(_, value)| value.is_some()).map(|(name, _)| name);
    let extra = sampling.extra.iter().filter(|(_, value)| !value.is_null()).map(|(name, _)| name.as_str());
    let is_named = |name: &str| mentions(&format!("'{name}'")) || mentions(&format!("`{name}`"));
    numbers.filter(|name| mentions(name)).chain(extra.filter(|name| is_named(name))).next()
}

/// What would work, if the refusal is about the effort that the user set.
fn users_effort(message: &str, mentions: &dyn Fn(&str) -> bool, sampling: &Sampling) -> Option<String> {
    let effort = sampling.reasoning_effort.as_ref()?;
    if mentions("adaptive") {
        let budget = r#"--set 'extra.thinking={"type":"enabled","budget_tokens":4096}'"#;
        return Some(format!(
            "it thinks by a budget, and not by an effort; in place of reasoning_effort, use {budget}"
        ));
    }
    if !EFFORT.into_iter().any(mentions) {
        return None;
    }
    Some(match message.contains("/responses") || message.contains("function tools") {
        true => format!("it cannot use tools at reasoning_effort={effort} in this API; `--set api=responses` can"),
        false => {
            format!("it cannot take reasoning_effort={effort}; check the value of reasoning_effort, or leave it out")
        }
    })
}

/// The name and value of the output cap among a request's fields.
pub fn cap_of(fields: &Map<String, Value>) -> Option<(&'static str, u32)> {
    let mut names = CHAT_CAP_FIELDS.into_iter().chain(["max_output_tokens"]);
    names.find_map(|name| Some((name, fields.get(name)?.as_u64()?.try_into().ok()?)))
}
