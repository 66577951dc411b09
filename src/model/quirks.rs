//! What one model turned out to refuse or to demand, so that it is asked only once.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::failure::Failure;
use crate::protocol::sampling::Sampling;

const CHAT_CAP_FIELDS: [&str; 2] = ["max_tokens", "max_completion_tokens"];

/// Fields that a call can do without, each with a word by which servers blame it.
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

/// The words by which servers blame the effort, in any wire format.
const EFFORT: [&str; 5] = ["effort", "reasoning_effort", "output_config", "'reasoning'", "`reasoning`"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Quirks {
    dropped: BTreeSet<&'static str>,
    cap_field: Option<&'static str>,
    largest_cap: Option<u32>,
    needs_no_effort: bool,
    pub refuses_reasoning: bool,
    /// The `reasoning_content` of a reply that had none, for a server that wants the field on each.
    pub blank_reasoning: Option<&'static str>,
    /// It refuses a user's message straight after a tool's.
    pub needs_reply_after_results: bool,
}

/// What comes of a refusal.
pub enum Lesson {
    /// What will be different from now on.
    Changed(String),
    /// It is about something that the user set, which is never dropped. This says what would work.
    CannotHonour(String),
    Nothing,
}

impl Quirks {
    pub fn with_blank_reasoning(blank_reasoning: Option<&'static str>) -> Self {
        Self { blank_reasoning, ..Self::default() }
    }

    /// The fields to send: ours as the model takes them, then the user's. A null removes a field.
    pub fn apply(&self, mut fields: Map<String, Value>, extra: &Map<String, Value>) -> Map<String, Value> {
        fields.retain(|name, _| !self.dropped.contains(name.as_str()));
        if let Some((name, cap)) = cap_of(&fields) {
            fields.shift_remove(name);
            fields.insert(self.cap_field.unwrap_or(name).into(), self.largest_cap.unwrap_or(cap).min(cap).into());
        }
        if self.needs_no_effort {
            fields.insert("reasoning_effort".into(), "none".into());
        }
        fields.extend(extra.clone());
        fields.retain(|_, value| !value.is_null());
        fields
    }

    /// Learns from a refusal of `sent`.
    pub fn learn(&mut self, refusal: &Failure, sent: &Map<String, Value>, sampling: &Sampling) -> Lesson {
        let message = refusal.message.to_lowercase();
        let is_ours = |field: &str| sent.contains_key(field) && !sampling.extra.contains_key(field);
        let param = refusal.param.as_deref().unwrap_or_default();
        let blames =
            |word: &str| param.split('.').any(|part| part == word.trim_matches(['\'', '`'])) || message.contains(word);
        if let Some(name) = users_field(&blames, sampling) {
            return Lesson::CannotHonour(format!("it cannot take the {name} that was set; change it, or leave it out"));
        }
        let optional = OPTIONAL.into_iter().find(|(field, word)| is_ours(field) && blames(word));
        let is_about_history =
            [&message, param].iter().any(|text| text.contains("messages") || text.contains("input["));
        // A refusal of our temperature may name the effort as its reason.
        let may_be_about_effort = optional.is_none() && !is_about_history;
        if let Some(remedy) = users_effort(&message, &blames, sampling).filter(|_| may_be_about_effort) {
            return Lesson::CannotHonour(remedy);
        }
        if message.contains("reasoning_effort to 'none'") && !self.needs_no_effort {
            self.needs_no_effort = true;
            let change = "takes tools only with reasoning_effort \"none\", which is sent from now on; \
                          with `--set api=responses` it can reason";
            return Lesson::Changed(change.into());
        }
        if message.contains("use /v1/responses") {
            return Lesson::CannotHonour("use the Responses API, with `--set api=responses`".into());
        }
        if let Some((field, cap)) = cap_of(sent).filter(|(field, _)| is_ours(field) && blames(field)) {
            return self.learn_of_cap(&message, field, cap, sampling);
        }
        if let Some((field, _)) = optional {
            self.dropped.insert(field);
            return Lesson::Changed(format!("refuses `{field}`, which is left out from now on"));
        }
        if message.contains("role 'user' after role 'tool'") {
            self.needs_reply_after_results = true;
            return Lesson::Changed(
                "refuses a user's message after a tool's, so a short reply is put between them".into(),
            );
        }
        if !["reasoning_content", "reasoning_details", "'reasoning'", ".reasoning"].into_iter().any(blames) {
            return Lesson::Nothing;
        }
        if ["passed back", "missing", "required"].iter().any(|word| message.contains(word)) {
            // Some take an empty one for none.
            self.blank_reasoning = Some(if self.blank_reasoning.is_none() { "" } else { " " });
            return Lesson::Changed("wants `reasoning_content` with each reply, which is sent from now on".into());
        }
        self.refuses_reasoning = true;
        Lesson::Changed("refuses its own reasoning, which is left out from now on".into())
    }

    fn learn_of_cap(&mut self, message: &str, field: &str, cap: u32, sampling: &Sampling) -> Lesson {
        let numbers = message.split(|c: char| !c.is_ascii_digit()).skip(1).filter_map(|word| word.parse().ok());
        if let Some(largest) = numbers.filter(|number| (1000..cap).contains(number)).max() {
            if sampling.max_tokens.is_some() {
                return Lesson::CannotHonour(format!("set max_tokens to {largest} or less"));
            }
            self.largest_cap = Some(largest);
            return Lesson::Changed(format!("allows only {largest} output tokens, which is the cap from now on"));
        }
        let Some(place) = CHAT_CAP_FIELDS.iter().position(|known| *known == field) else { return Lesson::Nothing };
        match *self.cap_field.get_or_insert(CHAT_CAP_FIELDS[1 - place]) {
            other if other == field => Lesson::Nothing,
            other => Lesson::Changed(format!("refuses `{field}`, so `{other}` is sent from now on")),
        }
    }
}

/// The field of the user's that a refusal is about.
fn users_field<'a>(blames: &dyn Fn(&str) -> bool, sampling: &'a Sampling) -> Option<&'a str> {
    let numbers = [("temperature", sampling.temperature), ("top_p", sampling.top_p)];
    let numbers = numbers.into_iter().filter(|(_, value)| value.is_some()).map(|(name, _)| name);
    let extra = sampling.extra.iter().filter(|(_, value)| !value.is_null()).map(|(name, _)| name.as_str());
    let is_named = |name: &str| blames(&format!("'{name}'")) || blames(&format!("`{name}`"));
    numbers.filter(|name| blames(name)).chain(extra.filter(|name| is_named(name))).next()
}

/// What would work, if the refusal is about the effort that the user set.
fn users_effort(message: &str, blames: &dyn Fn(&str) -> bool, sampling: &Sampling) -> Option<String> {
    let effort = sampling.reasoning_effort.as_ref()?;
    if blames("adaptive") {
        let budget = r#"--set 'extra.thinking={"type":"enabled","budget_tokens":4096}'"#;
        return Some(format!(
            "it thinks by a budget, and not by an effort; in place of reasoning_effort, use {budget}"
        ));
    }
    if !EFFORT.into_iter().any(blames) {
        return None;
    }
    Some(match message.contains("/responses") || message.contains("function tools") {
        true => format!("it cannot use tools at reasoning_effort={effort} in this API; `--set api=responses` can"),
        false => {
            format!("it cannot take reasoning_effort={effort}; check the value of reasoning_effort, or leave it out")
        }
    })
}

pub fn cap_of(fields: &Map<String, Value>) -> Option<(&'static str, u32)> {
    let mut names = CHAT_CAP_FIELDS.into_iter().chain(["max_output_tokens"]);
    names.find_map(|name| Some((name, fields.get(name)?.as_u64()?.try_into().ok()?)))
}
