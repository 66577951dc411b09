//! An agent that speaks the Agent Client Protocol. Its process holds the conversation.

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;
use tracing::debug;

use super::rpc::{AgentMessage, Connection};
use super::session::{AgentPrompts, Session};
use crate::model::agent::{AgentEvent, AgentFault, CallStatus, ToolCallUpdate, TurnEnd};
use crate::protocol::money::Usage;
use crate::sandbox::{Sandbox, Variables};
use crate::util::text::{is_blank, tail};

const PROTOCOL_VERSION: u64 = 1;
const CANCEL_TIME: Duration = Duration::from_secs(2);
const LAST_WORDS_BYTES: usize = 500;

/// How to start an agent, and how long to wait for it.
#[derive(Clone)]
pub struct AgentLaunch {
    pub script: String,
    pub env: Variables,
    /// How long the agent may send nothing, outside a tool call.
    pub idle: Duration,
    /// The same, during a tool call.
    pub idle_in_a_call: Duration,
}

pub struct AcpSession {
    launch: AgentLaunch,
    connection: Connection,
    /// `None` until the agent has opened the session.
    id: Option<Value>,
    is_new: bool,
    is_idle: bool,
    /// The session's running total, once the agent has given one in dollars.
    total_usd: Option<f64>,
    /// The end of what it has said in this assignment, which may be the text of an error.
    last_words: String,
}

/// Agents depart from the schema, so a value that we do not know is never an error.
#[derive(Deserialize)]
#[serde(tag = "sessionUpdate", rename_all = "snake_case")]
enum SessionUpdate {
    AgentMessageChunk {
        content: Value,
    },
    #[serde(alias = "tool_call_update")]
    ToolCall(Box<WireCall>),
    /// Its `used` is the size of the context, and no count to add up.
    UsageUpdate {
        cost: Amount,
    },
}

#[derive(Deserialize)]
struct Amount {
    amount: f64,
    currency: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireCall {
    tool_call_id: Value,
    title: Option<String>,
    kind: Option<String>,
    status: Option<String>,
    content: Option<Value>,
    raw_input: Option<Value>,
    raw_output: Option<Value>,
}

impl AcpSession {
    pub async fn start(launch: &AgentLaunch, sandbox: &dyn Sandbox) -> Result<Self> {
        debug!(script = launch.script, "starting the agent");
        Ok(Self {
            connection: Connection::to(sandbox.spawn(&launch.script, &launch.env).await?),
            launch: launch.clone(),
            id: None,
            is_new: true,
            is_idle: true,
            total_usd: None,
            last_words: String::new(),
        })
    }

    fn read(&mut self, update: Value) -> Option<AgentEvent> {
        let is_progress = update["sessionUpdate"] == "tool_call_update";
        Some(match serde_json::from_value(update).ok()? {
            SessionUpdate::AgentMessageChunk { content } => {
                let text = content["text"].as_str()?;
                self.last_words = tail(&format!("{}{text}", self.last_words), LAST_WORDS_BYTES).to_owned();
                AgentEvent::Said(text.to_owned())
            }
            SessionUpdate::ToolCall(call) => AgentEvent::ToolCall(ToolCallUpdate { is_progress, ..(*call).into() }),
            SessionUpdate::UsageUpdate { cost: Amount { amount, currency } } => {
                let before = self.total_usd.unwrap_or(0.0);
                let is_news = amount > before || (amount == 0.0 && self.total_usd.is_none());
                self.total_usd = Some((is_news && currency.eq_ignore_ascii_case("usd")).then_some(amount)?);
                AgentEvent::Billed { usage: Usage::estimated_at(amount - before), version: None, kept: None }
            }
        })
    }

    fn end_of(&mut self, answer: &Value) -> Result<TurnEnd, AgentFault> {
        self.is_idle = true;
        match answer["stopReason"].as_str() {
            Some("end_turn") => Ok(TurnEnd::Finished),
            // Agents report a failure of their own provider in both of these ways.
            Some(reason @ ("error" | "cancelled")) => {
                Err(AgentFault::Failed(format!("it stopped with `{reason}` {}", self.last_words).trim_end().into()))
            }
            Some(reason) => Ok(TurnEnd::Unfinished(reason.into())),
            None => Err(AgentFault::Failed("it gave no reason for stopping".into())),
        }
    }
}

#[async_trait]
impl Session for AcpSession {
    async fn get_ready(&mut self, workdir: &str) -> Result<(), AgentFault> {
        if self.id.is_some() {
            return Ok(());
        }
        let client = json!({"name": "looparena", "version": env!("CARGO_PKG_VERSION")});
        // With no file system or terminal of ours on offer, the agent uses its own, inside the sandbox.
        let offer = json!({"fs": {"readTextFile": false, "writeTextFile": false}, "terminal": false});
        let params = json!({"protocolVersion": PROTOCOL_VERSION, "clientCapabilities": offer, "clientInfo": client});
        self.connection.request("initialize", params);
        let version = &self.connection.answer(self.launch.idle).await?["protocolVersion"];
        if version.as_u64().is_some_and(|version| version > PROTOCOL_VERSION) {
            return Err(AgentFault::Failed(format!(
                "it needs version {version} of the protocol, and we speak {PROTOCOL_VERSION}"
            )));
        }
        self.connection.request("session/new", json!({"cwd": workdir, "mcpServers": []}));
        let id = self.connection.answer(self.launch.idle).await?.get("sessionId").cloned();
        self.id = Some(id.ok_or(AgentFault::Failed("it opened no session".into()))?);
        debug!(protocol_version = %version, "the agent opened a session");
        Ok(())
    }

    fn begin(&mut self, assignment: AgentPrompts<'_>) -> Result<()> {
        let text = if std::mem::take(&mut self.is_new) { assignment.opening } else { assignment.continuation };
        self.is_idle = false;
        self.last_words.clear();
        let params = json!({"sessionId": self.id, "prompt": [{"type": "text", "text": text}]});
        self.connection.request("session/prompt", params);
        Ok(())
    }

    async fn next(&mut self, deadline: Instant) -> Result<AgentEvent, AgentFault> {
        Ok(match self.connection.next(deadline).await? {
            AgentMessage::Update(update) => self.read(update).unwrap_or(AgentEvent::Other),
            AgentMessage::Answer(answer) => AgentEvent::Ended(self.end_of(&answer)?),
            AgentMessage::Other => AgentEvent::Other,
        })
    }

    fn ask_to_stop(&mut self) -> bool {
        debug!("cancelling the agent's prompt");
        self.connection.notify("session/cancel", json!({"sessionId": self.id}));
        true
    }

    async fn finish(&mut self) -> Vec<AgentEvent> {
        let mut bills = Vec::new();
        if !self.is_idle {
            self.ask_to_stop();
            let deadline = Instant::now() + CANCEL_TIME;
            while let Ok(message @ (AgentMessage::Update(_) | AgentMessage::Other)) =
                self.connection.next(deadline).await
            {
                let AgentMessage::Update(update) = message else { continue };
                bills.extend(self.read(update).filter(|event| matches!(event, AgentEvent::Billed { .. })));
            }
        }
        if self.total_usd.is_none() {
            let usage = Usage { estimated: true, ..Usage::default() };
            bills.push(AgentEvent::Billed { usage, version: None, kept: None });
        }
        bills
    }

    async fn close(self: Box<Self>) -> String {
        self.connection.close().await
    }

    fn idle_timeout(&self, is_in_a_call: bool) -> Duration {
        if is_in_a_call { self.launch.idle_in_a_call } else { self.launch.idle }
    }

    fn is_idle(&self) -> bool {
        self.is_idle
    }

    fn has_started(&self) -> bool {
        self.id.is_some()
    }
}

impl From<WireCall> for ToolCallUpdate {
    fn from(call: WireCall) -> Self {
        Self {
            id: call.tool_call_id.to_string(),
            name: call.kind,
            title: call.title,
            status: match call.status.as_deref() {
                Some("completed") => CallStatus::Completed,
                Some("failed") => CallStatus::Failed,
                _ => CallStatus::Open,
            },
            input: call.raw_input,
            output: call.content.as_ref().map(content_text),
            raw_output: call.raw_output.as_ref().map(raw_text),
            is_progress: false,
        }
    }
}

/// The text and diffs in a call's content. Images and terminals have nothing that could be quoted.
fn content_text(content: &Value) -> String {
    let item = |item: &Value| match (item["content"]["text"].as_str(), item["newText"].as_str()) {
        (Some(text), _) => Some(text.to_owned()),
        (_, Some(new)) => {
            let path = item["path"].as_str().unwrap_or_default();
            let old = item["oldText"].as_str().unwrap_or_default();
            let mut differ = similar::TextDiff::configure();
            let diff = differ.timeout(Duration::from_secs(1)).diff_lines(old, new);
            Some(diff.unified_diff().header(path, path).to_string())
        }
        _ => None,
    };
    content.as_array().into_iter().flatten().filter_map(item).collect::<Vec<_>>().join("\n")
}

/// A line for each field, so that a command's output keeps its own lines.
fn raw_text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Object(fields) => {
            let fields = fields.iter().map(|(name, value)| (name, raw_text(value))).filter(|(_, text)| !is_blank(text));
            fields.map(|(name, text)| format!("{name}: {}\n", text.trim_end())).collect()
        }
        other => other.to_string(),
    }
}
