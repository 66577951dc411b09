//! The ways in which an episode ends.

use serde::{Deserialize, Serialize};

/// An ending that is scored: a submission, or a failure whatever the tests say.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Ending {
    Stopped,
    Finished,
    OutOfTurns,
    OutOfTime,
    /// The task's own time for its agent has passed. As in Harbor, the work so far is graded.
    AgentTimeout,
    OutOfCycles,
    /// The run's calls have cost its whole budget.
    OutOfMoney,
    WorkerSilent,
    /// An agent stopped short of an assignment's end, as with a refusal or at its own output limit.
    Unfinished,
    ReporterFailed,
    InvalidContract,
    ControllerOutputCap,
    ContextOverflow,
    /// A drive stopped because several cycles in a row changed nothing.
    Blocked,
    /// The Worker's files keep a verifier from giving a reward, though it gives one for others.
    NoReward,
    /// The Worker's work makes a compose service end under the tests, which other work does not.
    KilledService,
    /// No sandbox can start on the Worker's files.
    BrokenEnvironment,
    /// The Worker's files are too many, too large or too deep to be saved.
    WorkspaceTooLarge,
    /// The step's set-up fails on what the Worker left of the step before.
    SetupFailed,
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
        matches!(self, Self::Stopped | Self::Finished | Self::AgentTimeout)
            || (self == Self::OutOfTurns && rule == OutOfTurns::Submit)
    }

    /// Replaces a submission's ending with the failure that grading found, if any. An ending that is already a failure
    /// is kept.
    pub fn unless_failed(self, failure: Option<Self>) -> Self {
        failure.filter(|_| self.is_submission(OutOfTurns::Fail)).unwrap_or(self)
    }

    /// Such an ending also ends the run, since a later step would have nothing to start from.
    pub fn leaves_nothing_to_grade(self) -> bool {
        matches!(self, Self::BrokenEnvironment | Self::WorkspaceTooLarge | Self::SetupFailed)
    }
}
