//! The loop: a Worker, its Reporter and a Controller, from the first assignment to the verdict.

mod agent;
mod agent_services;
mod assignment;
mod budget;
mod checks;
mod command_controller;
mod context;
mod controller;
mod conversation_cache;
mod cycle;
mod grading;
mod recovery;
mod reporter;
mod reviewer;
mod role_model;
mod run;
mod services;
mod team;
mod tools;
mod worker;

use std::time::Duration;

pub use self::agent::{Agent, AgentLaunch, AgentProgram};
pub use self::command_controller::CommandController;
pub use self::context::RunSettings;
pub use self::controller::{Controller, ControllerCalls};
pub use self::cycle::{Roles, Steering};
pub use self::grading::history;
pub use self::recovery::suspended_workspace;
pub use self::reviewer::{Review, Reviewer};
pub use self::role_model::RoleModel;
pub use self::run::Run;
pub use self::team::Team;
pub use self::worker::{Nop, Oracle, Worker};
use crate::journal::{Event, RunState};
use crate::protocol::ending::{Ending, Unscored};
use crate::protocol::prompts::PromptError;
use crate::sandbox::LostService;

/// Lets the runner allow the loop's model calls, and follow its events.
pub trait RunHooks: Send + Sync {
    /// Fails if no model call may start now.
    fn admit(&self) -> Result<(), Suspension>;

    /// Called after each event is recorded. `state` includes the event.
    fn recorded(&self, event: &Event, state: &RunState);

    /// The wait before an ending or a verdict is recorded, so that a signal which caused it can arrive first.
    fn commit_delay(&self) -> Duration;
}

/// Why an attempt at a run stopped without a score.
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

/// The run cannot start until the user has changed something, so it is not tried again.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NotReady(pub String);

/// Why an episode's loop returned.
pub enum LoopExit {
    Ended(Ending, String),
    Suspended(Suspension),
    /// The segment has reached its Contract's bound. Only the Worker returns; the episode goes on.
    AtSegmentLimit,
}

pub type LoopResult<T = ()> = Result<T, LoopExit>;

/// Leaves the loop with an ending that is scored.
fn end<T>(ending: Ending, detail: impl ToString) -> LoopResult<T> {
    Err(LoopExit::Ended(ending, detail.to_string()))
}

/// An error on this machine says nothing about the method, so it leaves the run unscored.
impl From<anyhow::Error> for Suspension {
    fn from(error: anyhow::Error) -> Self {
        Self { is_blocking: error.is::<NotReady>(), ..Self::new(Unscored::SandboxError, error) }
    }
}

impl From<anyhow::Error> for LoopExit {
    fn from(error: anyhow::Error) -> Self {
        match LostService::is_over_limit(&error) {
            true => Self::Ended(Ending::WorkspaceTooLarge, format!("{error:#}")),
            false => Self::Suspended(error.into()),
        }
    }
}

impl From<PromptError> for LoopExit {
    fn from(error: PromptError) -> Self {
        anyhow::Error::from(error).context("cannot render a prompt").into()
    }
}
