//! A reply that is being assembled from a response's events, in any wire format.

use serde_json::Value;

use crate::model::failure::{FailureKind, RequestFailure};
use crate::protocol::message::{Reasoning, Reply, Thought, ToolCall};
use crate::protocol::money::Usage;
use crate::util::text::is_blank;

/// No model needs more calls in a reply, and each arriving fragment is searched for among them.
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
pub struct PartialReply {
    pub text: String,
    pub calls: Vec<PartialCall>,
    pub thought: Option<Thought>,
    pub usage: Option<Usage>,
    pub finish: Option<String>,
    pub version: Option<String>,
    pub service_tier: Option<String>,
    /// The server began a reply, even an empty one.
    pub has_begun: bool,
    /// A reply that a content filter ended is accepted as the answer. Set where no conversation continues from it.
    pub accepts_filtered: bool,
    /// The server said that the stream is over.
    pub is_done: bool,
}

#[derive(Default)]
pub struct PartialCall {
    pub index: Option<i64>,
    pub id: String,
    pub name: String,
    pub arguments: String,
    /// The arguments as some servers stream them: a fragment that repeats the earlier ones replaces them.
    pub restated: String,
    pub extra: Option<Value>,
}

impl PartialReply {
    pub fn open_call(&mut self, call: PartialCall) -> Result<usize, RequestFailure> {
        if self.calls.len() == MAX_CALLS {
            return Err(RequestFailure::transient(format!("the reply has more than {MAX_CALLS} tool calls")));
        }
        self.calls.push(call);
        Ok(self.calls.len() - 1)
    }

    /// Refuses a reply that the server gave up on, which must not pass for the model's answer.
    pub fn check(&self) -> Result<(), RequestFailure> {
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
            _ if !self.has_begun => Err(RequestFailure::transient("the response holds no reply")),
            None if !self.is_done => Err(RequestFailure::transient("the stream ended in the middle of the reply")),
            None if self.text.is_empty() && self.calls.is_empty() => {
                Err(RequestFailure::transient("the reply is empty, and has no finish reason"))
            }
            _ if self.ended_with(&["model_context_window_exceeded"]) => {
                Err(RequestFailure::new(FailureKind::Overflow(None), reason))
            }
            _ if self.ended_with(&ABANDONED) => Err(RequestFailure::transient(ended(reason))),
            _ if self.ended_with(&FILTERED) && !self.accepts_filtered => {
                Err(RequestFailure::new(FailureKind::Rejected, ended(reason)))
            }
            _ => Ok(()),
        }
    }

    /// Gemini's reasons have two parts, as in `content_filter: RECITATION`.
    fn ended_with(&self, reasons: &[&str]) -> bool {
        let mut parts = self.finish.iter().flat_map(|reason| reason.split(':')).map(str::trim);
        parts.any(|part| reasons.iter().any(|reason| part.eq_ignore_ascii_case(reason)))
    }

    /// Whether the output cap ended the reply. Some servers report that as an ordinary finish, so the count is checked
    /// too.
    fn reached_cap(&self, cap: u32) -> bool {
        const SLACK: u64 = 8;
        let Usage { output, reasoning, .. } = self.usage.unwrap_or_default();
        let cap = u64::from(cap);
        // A count well past the cap, from a model that reasons, shows that this server's cap does not cover reasoning.
        let hides_thinking = self.thought.is_some() && reasoning == 0;
        self.ended_with(&["length", "max_tokens", "max_output_tokens", "model_length"])
            || (cap..=cap + SLACK).contains(&output)
            || (output.saturating_sub(reasoning) >= cap && !hides_thinking)
    }

    /// `origin` names the model, so that its reasoning goes back to no other.
    pub fn into_reply(self, origin: String, cap: Option<u32>) -> Reply {
        let cut_off = self.reached_cap(cap.unwrap_or(u32::MAX));
        let meant_a_call = self.ended_with(&CALL_REASONS) || !self.calls.is_empty();
        let named = self.calls.into_iter().filter(|call| !is_blank(&call.name));
        let calls: Vec<_> = named.map(PartialCall::into_call).collect();
        let reasoning = self.thought.map(|thought| Reasoning { origin, thought });
        Reply { text: self.text, has_unparsed_call: meant_a_call && calls.is_empty(), calls, reasoning, cut_off }
    }
}

impl PartialCall {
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
