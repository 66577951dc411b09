//! A reply as it arrives, in any wire format.

use serde_json::Value;

use super::failure::{Failure, Kind};
use crate::protocol::message::{Reasoning, Reply, Thought, ToolCall};
use crate::protocol::money::Usage;
use crate::util::text::is_blank;

/// No model has a use for more, and each costs a search as the fragments arrive.
const MAX_CALLS: usize = 1024;

/// Finish reasons which say that the model called a tool, or tried to.
const CALL_REASONS: [&str; 6] = [
    "tool_calls",
    "tool_use",
    "function_call",
    "function_call_filter",
    "malformed_function_call",
    "unexpected_tool_call",
];

#[derive(Default)]
pub struct Draft {
    pub text: String,
    pub calls: Vec<DraftCall>,
    pub thought: Option<Thought>,
    pub usage: Option<Usage>,
    pub finish: Option<String>,
    pub version: Option<String>,
    pub service_tier: Option<String>,
    /// The server began a reply, even an empty one.
    pub has_begun: bool,
    /// No conversation hangs on the reply, so one that was filtered stands as the answer.
    pub takes_filtered: bool,
    /// The server said that the stream is over.
    pub is_done: bool,
}

#[derive(Default)]
pub struct DraftCall {
    pub index: Option<i64>,
    pub id: String,
    pub name: String,
    pub arguments: String,
    /// The arguments, if each fragment that repeats those before it stands in their place, as some streams mean it.
    pub restated: String,
    pub extra: Option<Value>,
}

impl Draft {
    pub fn open_call(&mut self, call: DraftCall) -> Result<usize, Failure> {
        if self.calls.len() == MAX_CALLS {
            return Err(Failure::transient(format!("the reply has more than {MAX_CALLS} tool calls")));
        }
        self.calls.push(call);
        Ok(self.calls.len() - 1)
    }

    /// Refuses a reply that the server gave up on, which must not pass for the model's answer.
    pub fn check(&self) -> Result<(), Failure> {
        const ABANDONED: [&str; 5] = ["error", "abort", "incomplete", "network_error", "insufficient_system_resource"];
        const FILTERED: [&str; 8] = [
            "content_filter",
            "sensitive",
            "refusal",
            "safety",
            "recitation",
            "prohibited_content",
            "blocklist",
            "spii",
        ];
        let ended = |reason| format!("the provider ended the reply with `{reason}`");
        let reason = self.finish.as_deref().unwrap_or_default();
        match &self.finish {
            _ if !self.has_begun => Err(Failure::transient("the response holds no reply")),
            None if !self.is_done => Err(Failure::transient("the stream ended in the middle of the reply")),
            None if self.text.is_empty() && self.calls.is_empty() => {
                Err(Failure::transient("the reply is empty, and has no finish reason"))
            }
            _ if self.ended_with(&["model_context_window_exceeded"]) => Err(Failure::new(Kind::Overflow(None), reason)),
            _ if self.ended_with(&ABANDONED) => Err(Failure::transient(ended(reason))),
            _ if self.ended_with(&FILTERED) && !self.takes_filtered => Err(Failure::new(Kind::Rejected, ended(reason))),
            _ => Ok(()),
        }
    }

    /// Gemini's reasons have two parts, as in `content_filter: RECITATION`.
    fn ended_with(&self, reasons: &[&str]) -> bool {
        let mut parts = self.finish.iter().flat_map(|reason| reason.split(':')).map(str::trim);
        parts.any(|part| reasons.iter().any(|reason| part.eq_ignore_ascii_case(reason)))
    }

    /// Some servers report a reply that was cut as an ordinary one.
    fn reached(&self, cap: u32) -> bool {
        const SLACK: u64 = 8;
        let (Usage { output, reasoning, .. }, cap) = (self.usage.unwrap_or_default(), u64::from(cap));
        // A count well past the cap, from a model that thinks, shows that the cap leaves thinking out.
        let hides_thinking = self.thought.is_some() && reasoning == 0;
        self.ended_with(&["length", "max_tokens", "max_output_tokens", "model_length"])
            || (cap..=cap + SLACK).contains(&output)
            || (output.saturating_sub(reasoning) >= cap && !hides_thinking)
    }

    /// `origin` names the model, so that its reasoning goes back to no other.
    pub fn into_reply(self, origin: String, cap: Option<u32>) -> Reply {
        let cut_off = self.reached(cap.unwrap_or(u32::MAX));
        let meant_a_call = self.ended_with(&CALL_REASONS) || !self.calls.is_empty();
        let named = self.calls.into_iter().filter(|call| !is_blank(&call.name));
        let calls: Vec<_> = named.map(DraftCall::into_call).collect();
        let reasoning = self.thought.map(|thought| Reasoning { origin, thought });
        Reply { text: self.text, has_unparsed_call: meant_a_call && calls.is_empty(), calls, reasoning, cut_off }
    }
}

impl DraftCall {
    pub fn add_arguments(&mut self, fragment: &str) {
        self.arguments += fragment;
        if fragment.starts_with(&self.restated) {
            self.restated.clear();
        }
        self.restated += fragment;
    }

    fn into_call(self) -> ToolCall {
        let joined = ToolCall { extra: self.extra, ..ToolCall::new(self.id, self.name, self.arguments) };
        if !joined.malformed || is_blank(&self.restated) {
            return joined;
        }
        let restated = ToolCall::new(joined.id.clone(), joined.name.clone(), self.restated);
        if restated.malformed { joined } else { ToolCall { extra: joined.extra, ..restated } }
    }
}
