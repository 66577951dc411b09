//! Conversations, in a form that belongs to no provider.

use std::borrow::Cow;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::money::Usage;
use crate::util::text::{Text, is_blank};

/// The longest name or id of a call that every server takes back.
const MAX_NAME_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Worker,
    Reporter,
    Controller,
}

impl Role {
    pub const ALL: [Role; 3] = [Role::Worker, Role::Reporter, Role::Controller];
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, bound(deserialize = "T: Deserialize<'de> + Default"))]
pub struct PerRole<T> {
    pub worker: T,
    pub reporter: T,
    pub controller: T,
}

impl<T> PerRole<T> {
    pub fn from_fn(mut make: impl FnMut(Role) -> T) -> Self {
        let [worker, reporter, controller] = Role::ALL.map(&mut make);
        Self { worker, reporter, controller }
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        Role::ALL.into_iter().map(|role| &self[role])
    }
}

impl<T> Index<Role> for PerRole<T> {
    type Output = T;

    fn index(&self, role: Role) -> &T {
        match role {
            Role::Worker => &self.worker,
            Role::Reporter => &self.reporter,
            Role::Controller => &self.controller,
        }
    }
}

impl<T> IndexMut<Role> for PerRole<T> {
    fn index_mut(&mut self, role: Role) -> &mut T {
        match role {
            Role::Worker => &mut self.worker,
            Role::Reporter => &mut self.reporter,
            Role::Controller => &mut self.controller,
        }
    }
}

/// One model response.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub text: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<ToolCall>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reasoning: Option<Reasoning>,
    /// The output cap ended the response.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cut_off: bool,
    /// The model tried to call a tool, and the server could not read the call.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_unparsed_call: bool,
}

impl Reply {
    pub fn saying(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// The reply's text without the reasoning that some servers leave at its start. The opening tag may be missing,
    /// since some chat templates write it themselves.
    pub fn visible_text(&self) -> &str {
        let is_opened = self.text.trim_start().starts_with("<think>");
        match self.text.split_once("</think>") {
            Some((_, visible_text)) if is_opened => visible_text.trim_start(),
            // An answer may be about the tags themselves.
            Some((before, _)) if before.contains("<think>") || before.ends_with(['`', '"', '\'']) => &self.text,
            Some((_, visible_text)) => visible_text.trim_start(),
            None if is_opened => "",
            None => &self.text,
        }
    }

    /// Replaces missing, long and repeated call ids. Some servers send them, and then refuse the history that results.
    /// `place` is the reply's in its conversation, and `is_taken` knows the ids of the calls before it.
    pub fn make_call_ids_unique(&mut self, place: usize, is_taken: impl Fn(&str) -> bool) {
        for position in 0..self.calls.len() {
            let id = &self.calls[position].id;
            let is_repeated = is_taken(id) || self.calls[..position].iter().any(|call| call.id == *id);
            if is_blank(id) || id.len() > MAX_NAME_BYTES || is_repeated {
                // Nine letters and digits, which is the only form that Mistral's templates take.
                let unique = blake3::hash(format!("{place}/{position}").as_bytes());
                self.calls[position].id = unique.to_hex()[..9].to_owned();
            }
        }
    }

    /// The text to send back in later requests. Servers refuse an assistant message with nothing in it.
    pub fn replayable_text(&self) -> &str {
        if self.calls.is_empty() && is_blank(&self.text) { "(no response)" } else { &self.text }
    }

    /// Its reasoning, if the model named `origin` wrote it.
    pub fn thought_of(&self, origin: &str) -> Option<&Thought> {
        let reasoning = self.reasoning.as_ref().filter(|reasoning| reasoning.origin == origin);
        reasoning.map(|reasoning| &reasoning.thought)
    }

    pub fn size(&self) -> usize {
        let calls = self.calls.iter().map(|call| call.name.len() + call.arguments.len());
        self.text.len() + calls.sum::<usize>() + self.reasoning.as_ref().map_or(0, Reasoning::size)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// As the model wrote them, valid or not.
    pub arguments: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub malformed: bool,
    /// Opaque data that the provider wants back with the call, such as Gemini's thought signature.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub extra: Option<Value>,
}

impl ToolCall {
    pub fn new(id: String, name: String, arguments: String) -> Self {
        let mut call = Self { id, name, arguments, malformed: false, extra: None };
        call.malformed = call.parsed_arguments().is_err();
        call
    }

    pub fn parsed_arguments(&self) -> serde_json::Result<Map<String, Value>> {
        if is_blank(&self.arguments) { Ok(Map::new()) } else { serde_json::from_str(&self.arguments) }
    }

    /// The one argument that best says what the call is about.
    pub fn subject(&self) -> String {
        let arguments = self.parsed_arguments().unwrap_or_default();
        let subject_arguments = ["title", "command", "check_command", "query", "path"];
        subject_arguments.iter().find_map(|name| arguments.get(*name)?.as_str()).unwrap_or_default().to_owned()
    }

    /// The name to send back in later requests. Strict servers refuse a whole history for one invalid name.
    pub fn replayable_name(&self) -> Cow<'_, str> {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
        if self.name.len() <= MAX_NAME_BYTES && self.name.chars().all(is_allowed) {
            return Cow::Borrowed(&self.name);
        }
        self.name.chars().take(MAX_NAME_BYTES).map(|c| if is_allowed(c) { c } else { '_' }).collect()
    }

    /// The arguments to send back in later requests. Servers refuse a whole history if they are not a JSON object.
    pub fn replayable_arguments(&self) -> &str {
        if self.malformed {
            r#"{"malformed_arguments_removed":true}"#
        } else if is_blank(&self.arguments) {
            "{}"
        } else {
            &self.arguments
        }
    }
}

/// A model's private thinking. It goes back to the model that wrote it, and to no one else.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reasoning {
    /// The `provider/model` that wrote it.
    pub origin: String,
    pub thought: Thought,
}

/// Reasoning as a server sent it. Each variant is named after the field that carried it, since it must go back in the
/// same one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Thought {
    ReasoningContent(String),
    Reasoning(String),
    ReasoningDetails(Vec<Value>),
    Blocks(Vec<ThinkingBlock>),
    /// The Responses API's reasoning items, and the start and `phase` of each of its messages.
    Items(Vec<ThinkingBlock>),
}

/// A block or an item of reasoning, and where it stood among the reply's text and calls.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ThinkingBlock {
    pub text_before: usize,
    pub calls_before: usize,
    pub block: Value,
}

impl Reasoning {
    fn size(&self) -> usize {
        let strings = |value: &Value| -> usize {
            let fields = value.as_object().into_iter().flat_map(Map::values);
            fields.filter_map(Value::as_str).map(str::len).sum()
        };
        match &self.thought {
            Thought::ReasoningContent(text) | Thought::Reasoning(text) => text.len(),
            Thought::ReasoningDetails(details) => details.iter().map(strings).sum(),
            Thought::Blocks(blocks) => blocks.iter().map(|placed| strings(&placed.block)).sum(),
            // Encrypted reasoning is much longer than the tokens that it stands for, and older turns' may not be read.
            Thought::Items(items) => items.iter().map(|placed| strings(&placed.block) / 4).sum(),
        }
    }
}

/// A reply, with one result for each of its calls once they have run.
#[derive(Clone, Debug, PartialEq)]
pub struct Turn {
    pub reply: Arc<Reply>,
    pub results: ToolResults,
}

/// The results of a turn's calls. They make up most of a conversation, so its copies share them.
pub type ToolResults = Arc<[Text]>;

impl Turn {
    /// A turn that has no results, or none yet.
    pub fn of(reply: impl Into<Arc<Reply>>) -> Self {
        Self { reply: reply.into(), results: ToolResults::default() }
    }

    pub fn interactions(&self) -> impl Iterator<Item = (&ToolCall, &Text)> {
        self.reply.calls.iter().zip(&*self.results)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Entry {
    /// What the role is to do: the task, an assignment, a Packet. A cache may end after any part.
    Prompt(Vec<Text>),
    /// A remark of the harness on the turn before it.
    Notice(Text),
    Turn(Turn),
}

impl Entry {
    pub fn prompt(text: impl Into<Text>) -> Self {
        Self::Prompt(vec![text.into()])
    }

    pub fn as_turn(&self) -> Option<&Turn> {
        match self {
            Self::Turn(turn) => Some(turn),
            Self::Prompt(_) | Self::Notice(_) => None,
        }
    }

    /// The parts of a user message; a turn has none.
    pub fn user_parts(&self) -> &[Text] {
        match self {
            Self::Prompt(parts) => parts,
            Self::Notice(text) => std::slice::from_ref(text),
            Self::Turn(_) => &[],
        }
    }

    pub fn size(&self) -> usize {
        // Stands for the role markers and call ids that a server adds around each message.
        const FRAMING: usize = 24;
        let total = |texts: &[Text]| texts.iter().map(|text| text.len() + FRAMING).sum::<usize>();
        match self {
            Self::Turn(turn) => turn.reply.size() + FRAMING + total(&turn.results),
            user => total(user.user_parts()),
        }
    }
}

/// A conversation that an agent keeps itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AgentConversation {
    pub id: String,
    /// What has been billed of it, where the agent gives only a running total.
    #[serde(default)]
    pub counted: Usage,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Conversation {
    pub system: Text,
    pub entries: Vec<Entry>,
}

impl Conversation {
    pub fn turns(&self) -> impl DoubleEndedIterator<Item = &Turn> {
        self.entries.iter().filter_map(Entry::as_turn)
    }

    /// Bytes of content, from which tokens are estimated.
    pub fn size(&self) -> usize {
        self.system.len() + self.entries.iter().map(Entry::size).sum::<usize>()
    }
}
