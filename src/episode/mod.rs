//! The loop: a Worker, its Reporter and a Controller, from the first assignment to the verdict.

mod acp;
mod context;
mod controller;
mod cycle;
mod grading;
mod program;
mod recovery;
mod reporter;
mod reviewer;
mod role_model;
mod run;
mod services;
mod tools;
mod worker;

use std::time::Duration;

pub use self::acp::{Agent, AgentLaunch};
pub use self::context::RunSettings;
pub use self::controller::{Controller, ControllerCalls};
pub use self::cycle::{Roles, Steering};
pub use self::grading::history;
pub use self::program::CommandController;
pub use self::recovery::suspended_workspace;
pub use self::reviewer::{Review, Reviewer};
pub use self::role_model::RoleModel;
pub use self::run::Run;
pub use self::worker::{Nop, Oracle, Worker};
use crate::journal::{Event, RunState};
use crate::protocol::ending::{Ending, Unscored};
use crate::protocol::prompts::PromptError;

/// What the loop asks of, and tells, whoever runs it.
pub trait RunHooks: Send + Sync {
    /// Fails if no model call may start now.
    fn admit(&self) -> Result<(), Suspension>;

    /// `state` includes the event.
    fn recorded(&self, event: &Event, state: &RunState);

    /// The wait before an ending or a verdict is recorded, in which a signal can still void it.
    fn commit_delay(&self) -> Duration;
}

/// Why an attempt at a run stopped short of a score.
#[derive(Clone, Debug)]
pub struct Suspension {
    pub ending: Unscored,
    pub cause: String,
    /// Trying again will not help, in this run or any other, until a person acts or `reopens_in` has passed.
    pub is_blocking: bool,
    pub reopens_in: Option<Duration>,
    /// This run has been tried often enough, though each attempt got it a little further.
    pub is_final: bool,
    /// The provider is up, and will not take this run's request.
    pub is_rejection: bool,
}

impl Suspension {
    pub fn new(ending: Unscored, cause: impl std::fmt::Display) -> Self {
        Self {
            ending,
            cause: format!("{cause:#}"),
            is_blocking: false,
            reopens_in: None,
            is_final: false,
            is_rejection: false,
        }
    }

    pub fn blocking(self) -> Self {
        Self { is_blocking: true, ..self }
    }
}

/// What takes an episode out of its loop.
pub enum LoopExit {
    Ended(Ending, String),
    Suspended(Suspension),
}

pub type LoopResult<T = ()> = Result<T, LoopExit>;

/// Leaves the loop with an ending that counts.
fn end<T>(ending: Ending, detail: impl ToString) -> LoopResult<T> {
    Err(LoopExit::Ended(ending, detail.to_string()))
}

/// A fault of this machine says nothing about the models.
impl From<anyhow::Error> for Suspension {
    fn from(error: anyhow::Error) -> Self {
        Self::new(Unscored::SandboxError, error)
    }
}

impl From<anyhow::Error> for LoopExit {
    fn from(error: anyhow::Error) -> Self {
        Self::Suspended(error.into())
    }
}

impl From<PromptError> for LoopExit {
    fn from(error: PromptError) -> Self {
        anyhow::Error::from(error).context("cannot render a prompt").into()
    }
}
