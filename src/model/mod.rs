//! Endpoints: one call to a model, over HTTP or simulated, and what it is priced at.

mod anthropic;
mod catalog;
mod chat;
mod dotenv;
mod draft;
mod endpoint;
mod exchange;
mod failure;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod limiter;
pub mod prices;
mod provider;
mod quirks;
mod remote;
mod secrets;
pub mod sim;
mod trust;

use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Map, Value};

pub use self::catalog::Catalog;
pub use self::dotenv::Variables;
pub use self::endpoint::{shown, storable, variable_names};
pub use self::remote::Patience;
pub use self::secrets::Secrets;
pub use self::trust::{Approval, Provenance, state_folder};
use crate::protocol::message::{Conversation, Reply, Role};
use crate::protocol::money::Usage;
use crate::protocol::sampling::Sampling;
use crate::protocol::tools::ToolSpec;

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub role: Role,
    pub conversation: &'a Conversation,
    pub tools: &'a [ToolSpec],
    pub sampling: &'a Sampling,
    pub output_cap: u32,
    pub seed: Option<u32>,
    /// No later request will begin with this one, so writing it to a cache would only cost more.
    pub is_one_off: bool,
}

#[derive(Debug)]
pub struct Answer {
    pub reply: Reply,
    pub usage: Usage,
    /// Of the try that was answered, without waits.
    pub millis: u64,
    /// The request's fields as they were really sent, less its messages and tools.
    pub sent: Map<String, Value>,
    pub version: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("{cause}")]
    Overflow { cause: String, window: Option<u32> },
    /// No call to this model can work until a person acts, or until `reopens_in` has passed.
    #[error("{cause}")]
    Blocked { cause: String, reopens_in: Option<Duration> },
    /// The retries ran out.
    #[error("{0}")]
    Unavailable(String),
    /// The server will not take this request.
    #[error("{0}")]
    Rejected(String),
    #[error("the call was not allowed to start")]
    Withheld,
}

/// Hears of each try of a call.
pub trait Observer: Send {
    /// Asked just before each try, after any wait.
    fn may_start(&mut self) -> bool;

    /// `usage` is what the try may have been billed for.
    fn failed(&mut self, cause: &str, usage: Option<Usage>);

    fn warn(&mut self, warning: &str);
}

#[async_trait]
pub trait Model: Send + Sync {
    /// Dropping the future abandons the call.
    async fn complete(&self, request: Request<'_>, observer: &mut dyn Observer) -> Result<Answer, Fault>;
}

impl Request<'_> {
    /// Bytes of content, from which tokens are estimated.
    pub fn size(&self) -> usize {
        self.conversation.size() + if self.tools.is_empty() { 0 } else { crate::protocol::tools::size_for(self.role) }
    }
}
