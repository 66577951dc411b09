//! What any agent tells us as it works, whichever protocol it speaks.

use serde_json::Value;
use tokio::sync::oneshot;

use crate::model::failure::RequestFailure;
use crate::protocol::message::AgentConversation;
use crate::protocol::money::Usage;

pub enum AgentEvent {
    /// More of its words.
    Said(String),
    ToolCall(ToolCallUpdate),
    /// What a later process needs to go on with this conversation.
    Conversation(AgentConversation),
    /// A model call waits at the gateway. It starts only if this is answered.
    CallWaits(oneshot::Sender<()>),
    /// `version` is the model, as the provider or the program names it.
    Billed {
        usage: Usage,
        version: Option<String>,
        /// The conversation, where it counts what has been billed.
        kept: Option<AgentConversation>,
    },
    /// A model call failed after it had begun, and may be billed all the same.
    CallFailed {
        cause: String,
        usage: Usage,
    },
    /// Anything else, which shows only that the agent is alive.
    Other,
    Ended(TurnEnd),
}

pub enum TurnEnd {
    Finished,
    /// The agent stopped short, for this reason of its own.
    Unfinished(String),
}

/// The fields of a tool call that one event sets. Absent fields keep their values.
#[derive(Default)]
pub struct ToolCallUpdate {
    pub id: String,
    pub name: Option<String>,
    pub title: Option<String>,
    pub status: CallStatus,
    pub input: Option<Value>,
    pub output: Option<String>,
    /// A second form of the output, which an `acp:` agent may send.
    pub raw_output: Option<String>,
    /// It adds to a call that was announced before, and so cannot open one that has ended.
    pub is_progress: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum CallStatus {
    #[default]
    Open,
    Completed,
    Failed,
}

pub enum AgentFault {
    Crashed,
    Hung,
    LineTooLong,
    LoggedOut(String),
    Failed(String),
    /// The program gave up on a call to its model.
    Provider(RequestFailure),
    /// The program no longer has the conversation that it was to go on with.
    ConversationLost,
    /// The sandbox shows a login file that has since been replaced.
    LoginReplaced,
}

impl std::fmt::Display for AgentFault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Crashed => f.write_str("crashed"),
            Self::Hung => f.write_str("hung"),
            Self::LineTooLong => f.write_str("sent a line that is too long to read"),
            Self::LoggedOut(cause) => write!(
                f,
                "is not logged in ({cause}); give it its key with --agent-env, or its login folder with --agent-dir"
            ),
            Self::Failed(cause) => write!(f, "failed: {cause}"),
            Self::Provider(_) => f.write_str("got no answer from its model"),
            Self::ConversationLost => f.write_str("has lost its conversation"),
            Self::LoginReplaced => f.write_str("must start again, since its login was renewed"),
        }
    }
}
