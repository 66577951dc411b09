//! The lines of a journal. These types are a file format: a change must still read the old lines.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::setbacks::Setback;
use crate::net::Refusal;
use crate::plan::{Parent, RunKey, SeedSource};
use crate::protocol::additions::{Briefing, CheckResult};
use crate::protocol::compaction::Compaction;
use crate::protocol::contract::Contract;
use crate::protocol::ending::{Ending, Unscored};
use crate::protocol::message::{AgentConversation, PerRole, Reply, Role};
use crate::protocol::money::{Price, Usage};
use crate::protocol::repeats::Folding;
use crate::protocol::services::Services;
use crate::protocol::setting::Isolation;
use crate::protocol::verdict::Verdict;
use crate::util::text::Text;
use crate::workspace::SavedState;

pub const JOURNAL_FORMAT: u32 = 2;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// The line's number, from 1, so that a lost or repeated line shows.
    pub n: u64,
    pub at: Timestamp,
    #[serde(flatten)]
    pub event: Event,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    RunOpened {
        format: u32,
        run: RunKey,
    },
    /// A process started work on the run, for the first time or again.
    AttemptStarted {
        version: String,
        isolation: Isolation,
        /// The base URL of each role's model.
        #[serde(default, skip_serializing_if = "has_no_address")]
        addresses: PerRole<Option<String>>,
    },
    /// An episode opens with the Worker's system prompt and its first message.
    StepStarted {
        step: String,
        task: Text,
        system: Text,
        prompt: Text,
        state: SavedState,
        /// The task's own time for the Worker, in place of the plan's.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        agent_millis: Option<u64>,
        /// Whether the run is scored by its last step alone.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        last_step_decides: bool,
    },
    Assigned {
        text: Text,
        /// The member of the team that takes it, unless the default one does.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        member: Option<String>,
        /// That member's system prompt, with its first assignment.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        system: Option<Text>,
    },
    /// The segment has reached its Contract's bound. The Worker has one more turn.
    AskedToHandBack {
        notice: Text,
    },
    Replied {
        role: Role,
        reply: Arc<Reply>,
        call: Call,
    },
    /// An agent made a model call of its own, or says that its cost has grown.
    Billed {
        role: Role,
        usage: Usage,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        version: Option<String>,
        /// The fields of a [`Self::ConversationKept`] that counts this bill. On a line of their own, a kill could lose
        /// them, and the same tokens would be billed again.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        kept: Option<Box<(String, AgentConversation)>>,
    },
    /// From now on the agent that has this key goes on with this conversation, also after a resume.
    ConversationKept {
        agent: String,
        conversation: AgentConversation,
    },
    /// The outcome of the role's last reply: one result for each of its calls.
    Settled {
        role: Role,
        results: Vec<Text>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        notice: Option<Text>,
        millis: u64,
    },
    /// The Worker's segment is over. It also settles the reply that ended it.
    HandedBack {
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        results: Vec<Text>,
    },
    /// In a drive, the hand-back is refused, and the Worker is told why.
    SentBack {
        notice: Text,
    },
    /// All that now runs in the background.
    ServicesChanged {
        services: Services,
    },
    /// The Worker is told what an interruption has ended or undone. If it had handed back, it goes on.
    ServicesLost {
        notice: Text,
    },
    /// An interruption has undone some of an agent's work.
    SetBack {
        setback: Setback,
    },
    /// The episode had ended, and goes on until the Worker has brought back what an interruption took from the tests.
    Recalled,
    ConnectionsRefused {
        refusals: Vec<Refusal>,
    },
    ControlPoint {
        state: SavedState,
    },
    /// The checks that the last Contract ordered have run, on a clone of the control point.
    Checked {
        results: Vec<CheckResult>,
        millis: u64,
    },
    /// What this cycle's Packet says of the method's options.
    Briefed {
        briefing: Briefing,
    },
    /// The Reporter's last reply holds an accepted report, which cites these turns.
    Reported {
        cited: Vec<u32>,
    },
    /// There is no Reporter: the Packet holds the Worker's turns since the last one.
    Unreported,
    /// The events before this one were copied from the parent, and are billed to it.
    Forked {
        parent: Parent,
        #[serde(rename = "luck")]
        seed_source: SeedSource,
        is_new_controller: bool,
        /// What those events cost at list prices, if that is known. A run budget counts it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        spent: Option<PerRole<f64>>,
    },
    Decided {
        contract: Contract,
    },
    /// In a drive, the Controller's last answer is rejected, and the Controller is told why.
    TurnedBack {
        reason: RejectReason,
        notice: Text,
    },
    /// A drive continues with a new cycle, even if it had ended. The instruction is appended to the task.
    Reopened {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        instruction: Option<Text>,
    },
    /// In a drive, another model plays the role from now on. The calls so far keep the price of the one before.
    ModelChanged {
        role: Role,
        to: String,
        earlier_price: Option<Box<Price>>,
    },
    Compacted {
        role: Role,
        #[serde(rename = "cut")]
        compaction: Compaction,
    },
    /// A server refused a request as too long, and this window is assumed from now on.
    Overflowed {
        role: Role,
        window: u32,
        /// The limit is an account's or a proxy's, and is assumed only for this attempt.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_imposed: bool,
    },
    /// The signed or encrypted reasoning of the role's replies so far is not sent again.
    ReasoningDropped {
        role: Role,
    },
    /// From now on, the calls that the role has repeated so far are sent only once.
    RepeatsFolded {
        role: Role,
        folding: Folding,
    },
    /// A call failed. `usage` is what it may have been billed for all the same.
    CallFailed {
        role: Role,
        cause: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        usage: Option<Usage>,
    },
    Ended {
        ending: Ending,
        #[serde(default, skip_serializing_if = "String::is_empty")]
        detail: String,
        state: SavedState,
    },
    Graded {
        verdict: Verdict,
    },
    /// The attempt is over, and the run is not.
    Suspended {
        ending: Unscored,
        cause: String,
        /// The provider is up, and will not take this run's request.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_rejection: bool,
    },
    Closed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RejectReason {
    Invalid,
    ChecksFailed,
    Overruled,
}

/// The facts of a model call that was answered.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub usage: Usage,
    /// The call's duration, without waits and failed tries.
    pub millis: u64,
    pub request_bytes: usize,
    /// The request's fields as they were really sent, less its messages and tools.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub sent: Map<String, Value>,
    /// The model, as the provider named it in its answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// The reply is an agent's turn and no model call. Those are [`Event::Billed`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_billed_apart: bool,
}

fn has_no_address(addresses: &PerRole<Option<String>>) -> bool {
    addresses.values().all(Option::is_none)
}

impl Event {
    /// Whether losing it to a power cut would cost money or change a score.
    pub fn needs_sync(&self) -> bool {
        matches!(
            self,
            Self::Replied { .. }
                | Self::Billed { .. }
                | Self::Ended { .. }
                | Self::Graded { .. }
                | Self::Suspended { .. }
                | Self::Closed
        )
    }
}
