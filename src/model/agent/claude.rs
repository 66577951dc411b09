//! Claude Code's command line and events.

use std::collections::VecDeque;
use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::InstalledAgent;
use super::event::{AgentEvent, AgentFault, CallStatus, ToolCallUpdate, TurnEnd};
use super::gateway::Pass;
use super::job::{JobKind, SYSTEM_FILE, Script};
use super::reader::{ProgramExit, Reader};
use crate::model::failure::{FailureKind, RequestFailure};
use crate::model::wire::{AnthropicBlock, PartialReply, Wire};
use crate::protocol::message::AgentConversation;
use crate::protocol::money::{Cost, Usage};
use crate::protocol::sampling::Api;

/// Its other tools search the web, schedule work, or move it out of the workspace and out of our sight.
const WORKER_TOOLS: &str = "Bash,Read,Edit,Write,Grep,Glob";

const SWITCHES: [&str; 5] = [
    // `@path` in a prompt would put that file in the request.
    "CLAUDE_CODE_DISABLE_ATTACHMENTS",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
    // One would keep the program alive, and paying, after its hand-back.
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY",
    "CLAUDE_CODE_NO_MODEL_FALLBACK",
];

/// The wait for a usage limit whose reset is overdue.
const OVERDUE_WAIT: Duration = Duration::from_secs(60);

pub fn arguments(
    agent: &InstalledAgent,
    job_kind: &JobKind<'_>,
    pass: Option<&Pass>,
    script: &mut Script,
) -> Vec<String> {
    SWITCHES.iter().for_each(|name| script.set(name, "1"));
    script.set("CLAUDE_CODE_MAX_RETRIES", agent.own_retries().to_string());
    // No source of settings is read: a repository's could send the calls elsewhere, and a user's have hooks.
    let mut words =
        vec!["-p", "--output-format", "stream-json", "--verbose", "--strict-mcp-config", "--setting-sources", ""];
    match pass {
        Some(pass) => {
            script.set("ANTHROPIC_BASE_URL", &pass.url);
            script.set("ANTHROPIC_API_KEY", &pass.placeholder);
            // It runs this file before each command, so that a project's own tests do not call the gateway.
            script.line("export CLAUDE_ENV_FILE=\"$CLAUDE_CONFIG_DIR/unset.sh\"");
            script.line("echo 'unset ANTHROPIC_API_KEY ANTHROPIC_BASE_URL' > \"$CLAUDE_ENV_FILE\"");
        }
        None => {
            // A task's own key would win over the login.
            script.line("unset ANTHROPIC_API_KEY ANTHROPIC_AUTH_TOKEN");
            // Only these events have each call's counts, and its running total loses what a crash cuts off.
            words.push("--include-partial-messages");
        }
    }
    if !agent.name.model.is_empty() {
        words.extend(["--model", &agent.name.model]);
    }
    words.extend(agent.effort.iter().flat_map(|effort| ["--effort", effort]));
    let system_file;
    match job_kind {
        JobKind::Work { conversation, .. } => {
            // As root it would otherwise refuse to skip its questions.
            script.set("IS_SANDBOX", "1");
            words.extend(["--dangerously-skip-permissions", "--tools", WORKER_TOOLS]);
            words.extend(conversation.iter().flat_map(|conversation| ["--resume", &conversation.id]));
        }
        JobKind::Answer { scratch, .. } => {
            // It caches only at the end of a prompt, and no later prompt starts with this one.
            script.set("DISABLE_PROMPT_CACHING", "1");
            system_file = scratch.join(SYSTEM_FILE).display().to_string();
            words.extend(["--safe-mode", "--disable-slash-commands", "--no-session-persistence", "--tools", ""]);
            words.extend(["--system-prompt-file", &system_file]);
        }
    }
    words.into_iter().map(String::from).collect()
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Event {
    System {
        subtype: String,
        #[serde(default)]
        tools: Vec<Value>,
    },
    Assistant {
        message: Message<AnthropicBlock>,
        session_id: String,
        /// Set where the program puts the text of a failure in the model's place.
        error: Option<String>,
    },
    User {
        message: Message<UserBlock>,
    },
    #[serde(rename = "stream_event")]
    Stream {
        event: Value,
    },
    #[serde(rename = "rate_limit_event")]
    RateLimit {
        rate_limit_info: RateLimit,
    },
    Result(Outcome),
}

#[derive(Deserialize)]
struct Message<Block> {
    model: Option<String>,
    content: Vec<Block>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum UserBlock {
    ToolResult {
        tool_use_id: String,
        #[serde(default)]
        content: Value,
        is_error: Option<bool>,
    },
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RateLimit {
    status: String,
    resets_at: Option<i64>,
}

/// Its `subtype` is left out, since that says `success` of a failure too.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Outcome {
    is_error: bool,
    result: Option<String>,
    errors: Vec<String>,
    terminal_reason: Option<String>,
    api_error_status: Option<u16>,
    startup_failure_reason: Option<String>,
    model_usage_since_last_result: Map<String, Value>,
}

pub struct ClaudeReader {
    agent: InstalledAgent,
    may_have_tools: bool,
    conversation_id: Option<String>,
    /// With a login: the call that is being streamed, and what has been billed since the last result.
    call: PartialReply,
    billed_usd: f64,
    error: Option<String>,
    limit_resets_at: Option<i64>,
    outcome: Option<Outcome>,
}

impl ClaudeReader {
    pub fn new(agent: &InstalledAgent, job_kind: &JobKind<'_>) -> Self {
        Self {
            agent: agent.clone(),
            may_have_tools: matches!(job_kind, JobKind::Work { .. }),
            conversation_id: job_kind.conversation().map(|conversation| conversation.id.clone()),
            call: PartialReply::default(),
            billed_usd: 0.0,
            error: None,
            limit_resets_at: None,
            outcome: None,
        }
    }

    /// Bills a call as it ends, at the list price. One that has no price is left to [`Self::rest_of_estimate`].
    fn read_stream(&mut self, event: &Value) -> Option<AgentEvent> {
        if event["type"] == "message_start" {
            self.call = PartialReply::default();
        }
        Wire(Api::Messages).read_event(&mut self.call, &event.to_string()).ok()?;
        let PartialReply { usage, version, .. } = self.call.is_done.then(|| std::mem::take(&mut self.call))?;
        let usage = Usage { estimated: true, ..usage? };
        let price = version.as_deref().and_then(|model| self.agent.price_of(model));
        let cost = price.map_or(Cost::default(), |price| price.of(&usage));
        self.billed_usd += cost.billed;
        Some(AgentEvent::Billed { usage: usage.costing(cost), version, kept: None })
    }

    /// What the program's own estimate has beyond the calls that were billed.
    fn rest_of_estimate(&mut self, outcome: &Outcome) -> Option<AgentEvent> {
        const ROUNDING_USD: f64 = 1e-6;
        let own: f64 = outcome.model_usage_since_last_result.values().filter_map(|it| it["costUSD"].as_f64()).sum();
        let rest = own - std::mem::take(&mut self.billed_usd);
        let is_due = self.agent.login().is_some() && rest > ROUNDING_USD;
        is_due.then(|| AgentEvent::Billed { usage: Usage::estimated_at(rest), version: None, kept: None })
    }

    fn failure(&self, outcome: &Outcome) -> RequestFailure {
        let message = outcome.result.clone().unwrap_or_else(|| outcome.errors.join("; "));
        let kind = match (self.error.as_deref(), outcome.api_error_status, self.limit_resets_at) {
            (Some("rate_limit"), _, Some(second)) => {
                let left = u64::try_from(second.saturating_add(1).saturating_sub(Timestamp::now().as_second()));
                let wait = left.ok().filter(|left| *left > 0).map_or(OVERDUE_WAIT, Duration::from_secs);
                return RequestFailure { wait: Some(wait), ..RequestFailure::new(FailureKind::NoQuota, message) };
            }
            _ if outcome.terminal_reason.as_deref() == Some("prompt_too_long") => FailureKind::Overflow(None),
            (Some("authentication_failed"), ..) => FailureKind::BadKey,
            (Some("billing_error"), ..) => FailureKind::NoQuota,
            (_, Some(status), _) => return RequestFailure::of_body("anthropic", status, &message, None),
            (Some("invalid_request"), ..) => FailureKind::Rejected,
            _ => FailureKind::Transient,
        };
        RequestFailure::new(kind, message)
    }
}

impl Reader for ClaudeReader {
    fn read(&mut self, event: Value, events: &mut VecDeque<AgentEvent>) -> Result<(), AgentFault> {
        let Ok(event) = serde_json::from_value(event) else { return Ok(()) };
        match event {
            Event::System { subtype, tools } if subtype == "init" && !self.may_have_tools && !tools.is_empty() => {
                return Err(AgentFault::Failed(format!("it kept tools that it must not have: {}", Value::from(tools))));
            }
            Event::System { subtype, .. } if subtype == "model_fallback" => {
                let failure = RequestFailure::new(FailureKind::NoSuchModel, "it turned to another model");
                return Err(AgentFault::Provider(failure));
            }
            Event::System { .. } => {}
            Event::Assistant { message, error, .. } if message.model.as_deref() == Some("<synthetic>") => {
                self.error = error;
            }
            Event::Assistant { message, session_id, .. } => {
                // Only a conversation that a model has answered is sure to hold its prompt.
                if self.conversation_id.replace(session_id.clone()).as_ref() != Some(&session_id) {
                    events.push_back(AgentEvent::Conversation(AgentConversation { id: session_id, ..<_>::default() }));
                }
                events.extend(message.content.into_iter().filter_map(event_of));
            }
            Event::User { message } => events.extend(message.content.into_iter().filter_map(result_of)),
            Event::Stream { event } => events.extend(self.read_stream(&event)),
            Event::RateLimit { rate_limit_info: RateLimit { status, resets_at } } => {
                self.limit_resets_at = resets_at.filter(|_| status == "rejected");
            }
            Event::Result(outcome) => {
                events.extend(self.rest_of_estimate(&outcome));
                self.outcome = Some(outcome);
            }
        }
        Ok(())
    }

    fn outcome(&mut self, exit: &ProgramExit) -> Result<TurnEnd, AgentFault> {
        let outcome = self.outcome.take().ok_or(AgentFault::Crashed)?;
        match (outcome.startup_failure_reason.as_deref(), self.error.as_deref()) {
            (Some("resume_target_not_found"), _) => Err(AgentFault::ConversationLost),
            _ if !outcome.is_error && exit.status == 0 => Ok(TurnEnd::Finished),
            (_, Some("max_output_tokens")) => Ok(TurnEnd::Unfinished("max_tokens".into())),
            (_, Some(_)) => Err(AgentFault::Provider(self.failure(&outcome))),
            (_, None) => Err(AgentFault::Failed(self.failure(&outcome).message)),
        }
    }
}

fn event_of(block: AnthropicBlock) -> Option<AgentEvent> {
    match block {
        AnthropicBlock::Text { text } => Some(AgentEvent::Said(text + "\n\n")),
        AnthropicBlock::ToolUse { id, name, input } => {
            let title = ["command", "file_path", "pattern"].iter().find_map(|field| input.get(*field)?.as_str());
            let (title, input) = (title.map(Into::into), Some(input.into()));
            Some(AgentEvent::ToolCall(ToolCallUpdate { id, name: Some(name), title, input, ..<_>::default() }))
        }
        _ => None,
    }
}

fn result_of(block: UserBlock) -> Option<AgentEvent> {
    let UserBlock::ToolResult { tool_use_id, content, is_error } = block else { return None };
    let parts: Vec<_> = content.as_array().into_iter().flatten().filter_map(|it| it["text"].as_str()).collect();
    Some(AgentEvent::ToolCall(ToolCallUpdate {
        id: tool_use_id,
        status: if is_error == Some(true) { CallStatus::Failed } else { CallStatus::Completed },
        output: Some(content.as_str().map_or_else(|| parts.join("\n"), Into::into)),
        ..<_>::default()
    }))
}
