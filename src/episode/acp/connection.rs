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

use super::transcript::Update;
use crate::sandbox::Process;
use crate::util::text::one_line;

const MAX_LINE_BYTES: u64 = 64 << 20;
const LAST_WORDS_BYTES: usize = 800;
const METHOD_NOT_FOUND: i64 = -32601;
const LOGIN_REQUIRED: i64 = -32000;

/// Dropping it ends the process.
pub struct Connection {
    outbox: mpsc::UnboundedSender<Value>,
    output: BufReader<Box<dyn AsyncRead + Send + Unpin>>,
    tail_line: StderrTail,
    listener: JoinHandle<()>,
    requests: u64,
    _kill_on_drop: Box<dyn Send>,
}

pub enum Message {
    Update(Update),
    /// To our latest request.
    Answer(Value),
    /// Only a sign of life.
    Other,
}

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("crashed")]
    Crashed,
    #[error("hung")]
    Hung,
    #[error("sent a line longer than {} MiB", MAX_LINE_BYTES >> 20)]
    Flooded,
    #[error("is not logged in ({0}); give it its key with --agent-env, or its login folder with --agent-dir")]
    LoggedOut(String),
    #[error("failed: {0}")]
    Failed(String),
}

#[derive(Deserialize)]
struct Line {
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
        let excess = kept.len().saturating_sub(LAST_WORDS_BYTES);
        kept.drain(..excess);
    }
}

impl Connection {
    /// Each stream has a task of its own, so that neither side can block the other on a full pipe.
    pub fn to(Process { mut input, output, mut errors, _kill_on_drop }: Process) -> Self {
        let (outbox, mut due) = mpsc::unbounded_channel::<Value>();
        tokio::spawn(async move {
            while let Some(message) = due.recv().await {
                input.write_all(format!("{message}\n").as_bytes()).await?;
                input.flush().await?;
            }
            std::io::Result::Ok(())
        });
        let tail_line = StderrTail::default();
        let heard = tail_line.clone();
        let listener = tokio::spawn(async move {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = errors.read(&mut buffer).await {
                heard.add(&buffer[..length]);
            }
        });
        Self { outbox, output: BufReader::new(output), tail_line, listener, requests: 0, _kill_on_drop }
    }

    /// A process that cannot be written to shows as one that crashed or hung.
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

    /// The answer to the latest request, passing over all else.
    pub async fn answer(&mut self, within: Duration) -> Result<Value, Fault> {
        let deadline = Instant::now() + within;
        loop {
            if let Message::Answer(result) = self.next(deadline).await? {
                return Ok(result);
            }
        }
    }

    pub async fn next(&mut self, deadline: Instant) -> Result<Message, Fault> {
        // A timer fires only while we wait, and an agent that writes without a pause never lets us.
        while Instant::now() < deadline {
            let (mut bytes, mut output) = (Vec::new(), (&mut self.output).take(MAX_LINE_BYTES));
            match timeout_at(deadline, output.read_until(b'\n', &mut bytes)).await.map_err(|_| Fault::Hung)? {
                Ok(0) | Err(_) => return Err(Fault::Crashed),
                Ok(length) if length as u64 == MAX_LINE_BYTES => return Err(Fault::Flooded),
                Ok(_) => {}
            }
            match serde_json::from_str::<Line>(&String::from_utf8_lossy(&bytes)) {
                Ok(line) if line.id.is_some() || line.method.is_some() => return self.receive(line),
                _ => self.tail_line.add(&bytes),
            }
        }
        Err(Fault::Hung)
    }

    fn receive(&self, Line { id, method, mut params, result, error }: Line) -> Result<Message, Fault> {
        let mut field = |name| params.get_mut(name).map(Value::take).unwrap_or_default();
        Ok(match (method.as_deref(), id) {
            (Some("session/update"), None) => {
                serde_json::from_value(field("update")).map_or(Message::Other, Message::Update)
            }
            (Some("session/request_permission"), Some(id)) => {
                self.send(json!({"id": id, "result": {"outcome": permission(&field("options"))}}));
                let call = serde_json::from_value(field("toolCall"));
                call.map_or(Message::Other, |call| Message::Update(Update::ToolCall(call)))
            }
            (Some(_), Some(id)) => {
                self.send(json!({"id": id, "error": {"code": METHOD_NOT_FOUND, "message": "Method not found"}}));
                Message::Other
            }
            (None, Some(id)) if id == self.requests => match error {
                Some(error) => return Err(refusal(&error)),
                None => Message::Answer(result),
            },
            _ => Message::Other,
        })
    }

    /// Ends the process, and gives the end of its standard error.
    pub async fn hang_up(self) -> String {
        drop(self.outbox);
        timeout(Duration::from_millis(500), self.listener).await.ok();
        let kept = self.tail_line.0.lock();
        one_line(&String::from_utf8_lossy(&kept), LAST_WORDS_BYTES)
    }
}

/// The sandbox is the guard, so all is allowed; but only once, since "always" may be written to the user's settings.
fn permission(options: &Value) -> Value {
    let of_kind = |kind| options.as_array()?.iter().find(|option| option["kind"] == kind);
    match ["allow_once", "allow_always"].into_iter().find_map(of_kind) {
        Some(option) => json!({"outcome": "selected", "optionId": option["optionId"]}),
        None => json!({"outcome": "cancelled"}),
    }
}

fn refusal(error: &Value) -> Fault {
    let parts = [&error["message"], &error["data"]].into_iter().filter(|part| !part.is_null());
    let parts: Vec<_> = parts.map(|part| part.as_str().map_or_else(|| part.to_string(), str::to_owned)).collect();
    let message = one_line(&parts.join(": "), 1000);
    if error["code"] == LOGIN_REQUIRED { Fault::LoggedOut(message) } else { Fault::Failed(message) }
}
