//! The ways in which an episode ends.

use serde::{Deserialize, Serialize};

/// An ending that counts: a submission, or a failure whatever the tests say.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Ending {
    Stopped,
    Finished,
    OutOfTurns,
    OutOfTime,
    OutOfCycles,
    WorkerSilent,
    ReporterFailed,
    InvalidContract,
    ControllerOutputCap,
    ContextOverflow,
    /// A drive's breaker: several cycles in a row changed nothing.
    Blocked,
}

/// An ending that says nothing about the models. The run is resumed, and missing until then.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Unscored {
    ProviderError,
    SandboxError,
    GraderError,
    CostCap,
    Interrupted,
}

/// How running out of Worker turns is scored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum OutOfTurns {
    /// A failure, as the paper describes it
    #[default]
    Fail,
    /// A submission, as the authors' released code has it
    Submit,
}

impl Ending {
    /// Whether the grader's verdict decides the step.
    pub fn is_submission(self, rule: OutOfTurns) -> bool {
        matches!(self, Self::Stopped | Self::Finished) || (self == Self::OutOfTurns && rule == OutOfTurns::Submit)
    }
}
