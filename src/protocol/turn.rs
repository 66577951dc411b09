//! What a reply from the Worker or the Reporter amounts to, under the rule of one call a turn.

use serde_json::{Map, Value};

use super::message::{Reply, ToolCall};
use super::text::is_blank;

/// Not offered, but models trained on the authors' harness hand back with it.
const FINAL_REPORT: &str = "final_report";

/// The last line with which a Worker tells fixed control that the task is done.
pub const COMPLETION_SIGNAL: &str = "Goal complete.";

/// The result of a call that was under way when a run stopped.
pub const INTERRUPTED: &str = "error: this call was interrupted when the harness stopped. It may have run in full, in part \
    or not at all. Repeat it if that is safe, or check first.";

/// The result of a call that came after the task's time for its agent.
pub const TIME_IS_UP: &str = "error: not run, because the task's time is up";

pub enum Move<'a> {
    /// The output cap cut the reply, so nothing in it runs.
    CutOff,
    Blank,
    Text,
    SeveralCalls,
    MalformedCall(serde_json::Error),
    Call {
        name: &'a str,
        arguments: Map<String, Value>,
    },
}

impl<'a> Move<'a> {
    pub fn of(reply: &'a Reply) -> Self {
        match reply.calls.as_slice() {
            _ if reply.cut_off => Self::CutOff,
            [] if is_blank(reply.speech()) => Self::Blank,
            [] => Self::Text,
            [call] => match call.parsed_arguments() {
                Ok(arguments) => Self::Call { name: &call.name, arguments },
                Err(error) => Self::MalformedCall(error),
            },
            _ => Self::SeveralCalls,
        }
    }

    pub fn is_hand_back(&self) -> bool {
        matches!(self, Self::Text | Self::Call { name: FINAL_REPORT, .. })
    }

    /// The result that each call gets when none may run.
    pub fn refusal(&self) -> String {
        match self {
            Self::CutOff => "error: not run, because the output limit cut the response".into(),
            Self::SeveralCalls => "error: not run; make exactly one tool call in a response".into(),
            Self::MalformedCall(error) => {
                format!("error: not run, because the arguments are not a JSON object: {error}")
            }
            Self::Call { name, .. } => format!("error: you have no tool named {name:?}"),
            Self::Blank | Self::Text => String::new(),
        }
    }
}

/// What the Worker said as it handed back.
pub fn hand_back_text(reply: &Reply) -> String {
    let summary = |call: &ToolCall| Some(call.parsed_arguments().ok()?.get("summary")?.as_str()?.to_owned());
    let summary = reply.calls.first().and_then(summary).filter(|summary| !is_blank(summary));
    summary.unwrap_or_else(|| reply.speech().to_owned())
}

pub fn signals_completion(hand_back: &str) -> bool {
    hand_back.lines().map(str::trim).rfind(|line| !line.is_empty()) == Some(COMPLETION_SIGNAL)
}
