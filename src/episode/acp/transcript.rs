//! Groups an agent's updates into turns: one for each tool call, with what the agent said before it.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::util::text::{clip, head, is_blank, one_line};

const MAX_TEXT_BYTES: usize = 256 << 10;
/// The limit on a call's input, and on its output.
const MAX_PART_BYTES: usize = 32 << 10;
const MAX_OPEN_CALLS: usize = 256;

/// Agents depart from the schema, so a value that we do not know is never an error.
#[derive(Deserialize)]
#[serde(tag = "sessionUpdate", rename_all = "snake_case")]
pub enum SessionUpdate {
    AgentMessageChunk {
        content: Value,
    },
    ToolCall(Box<ToolCallUpdate>),
    #[serde(rename = "tool_call_update")]
    ToolProgress(Box<ToolCallUpdate>),
    #[serde(other)]
    Other,
}

/// The fields of a tool call that one update sets. Absent fields keep their values.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolCallUpdate {
    tool_call_id: Value,
    title: Option<String>,
    kind: Option<String>,
    status: Option<Status>,
    content: Option<Value>,
    raw_input: Option<Value>,
    raw_output: Option<Value>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Status {
    Completed,
    Failed,
    #[serde(other)]
    Open,
}

#[derive(Default)]
struct OpenCall {
    id: Value,
    said: String,
    kind: String,
    title: String,
    input: Option<Value>,
    content: String,
    raw_output: String,
}

/// A tool call that has ended, with the agent's text before it.
pub struct FinishedCall {
    pub said: String,
    pub name: String,
    pub arguments: String,
    pub result: String,
}

#[derive(Default)]
pub struct Transcript {
    /// The agent's text since the last call began.
    pub said: String,
    open: Vec<OpenCall>,
    closed: Vec<Value>,
}

impl Transcript {
    pub fn is_in_a_call(&self) -> bool {
        !self.open.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        is_blank(&self.said) && self.open.is_empty() && self.closed.is_empty()
    }

    pub fn add(&mut self, update: SessionUpdate) -> Option<FinishedCall> {
        match update {
            SessionUpdate::AgentMessageChunk { content } => {
                let room = MAX_TEXT_BYTES.saturating_sub(self.said.len());
                self.said.push_str(head(content["text"].as_str()?, room));
                None
            }
            SessionUpdate::ToolProgress(call) if self.closed.contains(&call.tool_call_id) => None,
            SessionUpdate::ToolCall(call) | SessionUpdate::ToolProgress(call) => self.apply(*call),
            SessionUpdate::Other => None,
        }
    }

    fn apply(&mut self, call: ToolCallUpdate) -> Option<FinishedCall> {
        let index = self.open.iter().position(|open_call| open_call.id == call.tool_call_id).unwrap_or_else(|| {
            // Some models give every call the same id.
            self.closed.retain(|id| *id != call.tool_call_id);
            let id = call.tool_call_id.clone();
            let said = std::mem::take(&mut self.said);
            self.open.push(OpenCall { id, said, ..OpenCall::default() });
            self.open.len() - 1
        });
        let open_call = &mut self.open[index];
        let status = call.status.unwrap_or(Status::Open);
        open_call.apply(call);
        match status {
            Status::Open if self.open.len() > MAX_OPEN_CALLS => Some(self.close(0, Status::Open)),
            Status::Open => None,
            ended => Some(self.close(index, ended)),
        }
    }

    /// Closes the oldest call whose end the agent never reported.
    pub fn close_unfinished(&mut self) -> Option<FinishedCall> {
        self.is_in_a_call().then(|| self.close(0, Status::Open))
    }

    fn close(&mut self, index: usize, status: Status) -> FinishedCall {
        let OpenCall { id, said, kind, title, input, content, raw_output } = self.open.remove(index);
        self.closed.push(id);
        let ending = match status {
            Status::Completed => "[completed]",
            Status::Failed => "[failed]",
            Status::Open => "[the agent did not say how this call ended]",
        };
        let output = match (content.trim(), raw_output.trim()) {
            ("", "") => "[the agent shared no output]".to_owned(),
            (shown, raw) if shown.contains(raw) => shown.to_owned(),
            (shown, raw) if raw.contains(shown) => raw.to_owned(),
            (shown, raw) => format!("{shown}\n{raw}"),
        };
        let arguments =
            [("title".to_owned(), title.into())].into_iter().chain(input.map(|input| ("input".into(), input)));
        FinishedCall {
            said,
            name: if kind.is_empty() { "other".into() } else { kind },
            arguments: Value::Object(Map::from_iter(arguments)).to_string(),
            result: format!("{ending}\n{}", clip(&output, MAX_PART_BYTES)),
        }
    }
}

impl OpenCall {
    fn apply(&mut self, call: ToolCallUpdate) {
        let set = |field: &mut String, said: Option<String>| said.into_iter().for_each(|said| *field = said);
        let clipped = |text: String| clip(&text, MAX_PART_BYTES).into_owned();
        set(&mut self.kind, call.kind.map(|kind| one_line(&kind, 64)));
        set(&mut self.title, call.title.map(|title| one_line(&title, 2000)));
        set(&mut self.content, call.content.as_ref().map(content_text).map(clipped));
        set(&mut self.raw_output, call.raw_output.as_ref().map(raw_text).map(clipped));
        if let Some(input) = call.raw_input {
            let text = input.to_string();
            self.input = Some(if text.len() > MAX_PART_BYTES { clipped(text).into() } else { input });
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
