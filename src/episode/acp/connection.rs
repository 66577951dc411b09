//! JSON-RPC lines to and from an agent's process.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout, timeout_at};

use super::transcript::SessionUpdate;
use crate::sandbox::Process;
use crate::util::text::one_line;

const MAX_LINE_BYTES: u64 = 64 << 20;
const STDERR_TAIL_BYTES: usize = 800;
const METHOD_NOT_FOUND: i64 = -32601;
const LOGIN_REQUIRED: i64 = -32000;

/// Dropping the connection ends the agent's process.
pub struct Connection {
    outbox: mpsc::UnboundedSender<Value>,
    output: BufReader<Box<dyn AsyncRead + Send + Unpin>>,
    stderr_tail: StderrTail,
    stderr_reader: JoinHandle<()>,
    requests: u64,
    _kill_on_drop: Box<dyn Send>,
}

pub enum AgentMessage {
    Update(SessionUpdate),
    /// The result of our latest request.
    Answer(Value),
    /// Anything else, which shows only that the agent is alive.
    Other,
}

#[derive(Debug, thiserror::Error)]
pub enum AgentFault {
    #[error("crashed")]
    Crashed,
    #[error("hung")]
    Hung,
    #[error("sent a line longer than {} MiB", MAX_LINE_BYTES >> 20)]
    LineTooLong,
    #[error("is not logged in ({0}); give it its key with --agent-env, or its login folder with --agent-dir")]
    LoggedOut(String),
    #[error("failed: {0}")]
    Failed(String),
}

#[derive(Deserialize)]
struct RpcMessage {
    id: Option<Value>,
    method: Option<String>,
    #[serde(default)]
    params: Value,
    #[serde(default)]
    result: Value,
    error: Option<Value>,
}

/// The end of what the process wrote outside the protocol.
#[derive(Clone, Default)]
struct StderrTail(Arc<Mutex<Vec<u8>>>);

impl StderrTail {
    fn add(&self, bytes: &[u8]) {
        let mut kept = self.0.lock();
        kept.extend(bytes);
        let excess = kept.len().saturating_sub(STDERR_TAIL_BYTES);
        kept.drain(..excess);
    }
}

impl Connection {
    /// Each stream has a task of its own, so that neither side can block the other on a full pipe.
    pub fn to(Process { mut input, output, mut errors, _kill_on_drop }: Process) -> Self {
        let (outbox, mut outgoing) = mpsc::unbounded_channel::<Value>();
        tokio::spawn(async move {
            while let Some(message) = outgoing.recv().await {
                input.write_all(format!("{message}\n").as_bytes()).await?;
                input.flush().await?;
            }
            std::io::Result::Ok(())
        });
        let stderr_tail = StderrTail::default();
        let shared_tail = stderr_tail.clone();
        let stderr_reader = tokio::spawn(async move {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = errors.read(&mut buffer).await {
                shared_tail.add(&buffer[..length]);
            }
        });
        Self { outbox, output: BufReader::new(output), stderr_tail, stderr_reader, requests: 0, _kill_on_drop }
    }

    /// A failed write is ignored: the next read reports that the agent crashed or hung.
    fn send(&self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        self.outbox.send(message).ok();
    }

    pub fn request(&mut self, method: &str, params: Value) {
        self.requests += 1;
        self.send(json!({"id": self.requests, "method": method, "params": params}));
    }

    pub fn notify(&self, method: &str, params: Value) {
        self.send(json!({"method": method, "params": params}));
    }

    /// Waits for the answer to the latest request, and skips all other messages.
    pub async fn answer(&mut self, within: Duration) -> Result<Value, AgentFault> {
        let deadline = Instant::now() + within;
        loop {
            if let AgentMessage::Answer(result) = self.next(deadline).await? {
                return Ok(result);
            }
        }
    }

    pub async fn next(&mut self, deadline: Instant) -> Result<AgentMessage, AgentFault> {
        // A timer fires only while we wait, and an agent that writes without a pause never lets us.
        while Instant::now() < deadline {
            let mut bytes = Vec::new();
            let mut output = (&mut self.output).take(MAX_LINE_BYTES);
            match timeout_at(deadline, output.read_until(b'\n', &mut bytes)).await.map_err(|_| AgentFault::Hung)? {
                Ok(0) | Err(_) => return Err(AgentFault::Crashed),
                Ok(length) if length as u64 == MAX_LINE_BYTES => return Err(AgentFault::LineTooLong),
                Ok(_) => {}
            }
            match serde_json::from_str::<RpcMessage>(&String::from_utf8_lossy(&bytes)) {
                Ok(line) if line.id.is_some() || line.method.is_some() => return self.receive(line),
                _ => self.stderr_tail.add(&bytes),
            }
        }
        Err(AgentFault::Hung)
    }

    fn receive(
        &self,
        RpcMessage { id, method, mut params, result, error }: RpcMessage,
    ) -> Result<AgentMessage, AgentFault> {
        let mut field = |name| params.get_mut(name).map(Value::take).unwrap_or_default();
        Ok(match (method.as_deref(), id) {
            (Some("session/update"), None) => {
                serde_json::from_value(field("update")).map_or(AgentMessage::Other, AgentMessage::Update)
            }
            (Some("session/request_permission"), Some(id)) => {
                self.send(json!({"id": id, "result": {"outcome": permission(&field("options"))}}));
                let call = serde_json::from_value(field("toolCall"));
                call.map_or(AgentMessage::Other, |call| AgentMessage::Update(SessionUpdate::ToolCall(call)))
            }
            (Some(_), Some(id)) => {
                self.send(json!({"id": id, "error": {"code": METHOD_NOT_FOUND, "message": "Method not found"}}));
                AgentMessage::Other
            }
            (None, Some(id)) if id == self.requests => match error {
                Some(error) => return Err(fault_of_error(&error)),
                None => AgentMessage::Answer(result),
            },
            _ => AgentMessage::Other,
        })
    }

    /// Ends the process, and gives the end of its standard error.
    pub async fn close(self) -> String {
        drop(self.outbox);
        timeout(Duration::from_millis(500), self.stderr_reader).await.ok();
        let kept = self.stderr_tail.0.lock();
        one_line(&String::from_utf8_lossy(&kept), STDERR_TAIL_BYTES)
    }
}

/// Grants every request, since the sandbox sets the limits. "Once" is preferred: an agent may save "always" in the
/// user's settings.
fn permission(options: &Value) -> Value {
    let of_kind = |kind| options.as_array()?.iter().find(|option| option["kind"] == kind);
    match ["allow_once", "allow_always"].into_iter().find_map(of_kind) {
        Some(option) => json!({"outcome": "selected", "optionId": option["optionId"]}),
        None => json!({"outcome": "cancelled"}),
    }
}

fn fault_of_error(error: &Value) -> AgentFault {
    let parts = [&error["message"], &error["data"]].into_iter().filter(|part| !part.is_null());
    let parts: Vec<_> = parts.map(|part| part.as_str().map_or_else(|| part.to_string(), str::to_owned)).collect();
    let message = one_line(&parts.join(": "), 1000);
    if error["code"] == LOGIN_REQUIRED { AgentFault::LoggedOut(message) } else { AgentFault::Failed(message) }
}
