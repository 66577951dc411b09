//! Calls a model, over HTTP or simulated, and finds its price.
//!
//! `catalog` resolves model names. `remote` runs one call with its retries, `exchange` one try of it, and `wire` writes
//! and reads each API's format. `agent` runs Claude Code and Codex.
//! A new provider is an entry in `provider::KNOWN`, and a new API a folder under `wire`.

pub mod agent;
pub mod caching;
mod catalog;
mod defaults;
mod dotenv;
mod endpoint;
mod exchange;
mod failure;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
pub mod headers;
mod limiter;
mod outage;
pub mod prices;
mod provider;
mod quirks;
mod remote;
mod retry;
pub mod sim;
mod trust;
mod wire;

use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Map, Value};

pub use self::catalog::Catalog;
pub use self::defaults::{base_url, defaults, listed_name};
pub use self::dotenv::UserVariables;
pub use self::endpoint::{shown, storable, variable_names};
pub use self::retry::{RetryPolicy, with_deadline};
pub use self::trust::{Approval, Provenance, state_folder};
pub use self::wire::BodyCache;
use crate::protocol::message::{Conversation, Reply, Role};
use crate::protocol::money::Usage;
use crate::protocol::sampling::Sampling;
use crate::protocol::tools::{self, ToolSpec};

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub role: Role,
    pub conversation: &'a Conversation,
    /// [`Conversation::size`], which takes long to work out for a long one.
    pub conversation_size: usize,
    pub tools: &'a [ToolSpec],
    pub sampling: &'a Sampling,
    pub output_cap: u32,
    pub seed: Option<u32>,
    /// No later request will begin with this one, so writing it to a cache would only cost more.
    pub is_one_off: bool,
    /// The same for all the requests that may share a provider's cache.
    pub cache_key: Option<&'a str>,
    /// The role's calls have been further apart than a five-minute cache lasts.
    pub has_long_waits: bool,
    /// The signed reasoning of this many turns, from the first, is no longer valid.
    pub stale_turns: usize,
    /// For a conversation that grows over many requests.
    pub body_cache: Option<&'a BodyCache>,
}

#[derive(Debug)]
pub struct Answer {
    pub reply: Reply,
    pub usage: Usage,
    /// The duration of the try that was answered, without earlier tries and waits.
    pub millis: u64,
    /// The request's fields as they were really sent, without its messages and tools.
    pub sent: Map<String, Value>,
    /// The model's name as the server reports it.
    pub version: Option<String>,
}

/// Why a call got no answer, after any retries.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("{cause}")]
    Overflow {
        cause: String,
        window: Option<u32>,
        /// The limit is an account's or a proxy's, and not the model's.
        is_imposed: bool,
    },
    /// The server does not accept signed or encrypted reasoning that was sent back.
    #[error("{0}")]
    StaleReasoning(String),
    /// The server refuses a history in which one call is made again and again.
    #[error("{0}")]
    RepeatedCalls(String),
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

/// Lets the caller allow, and record, each try of a call.
pub trait CallHooks: Send {
    /// Asked just before each try, after any wait.
    fn may_start(&mut self) -> bool;

    /// Called after each failed try. `usage` is what the try may have been billed for.
    fn failed(&mut self, cause: &str, usage: Option<Usage>);
}

#[async_trait]
pub trait Model: Send + Sync {
    /// Dropping the future abandons the call.
    async fn complete(&self, request: Request<'_>, hooks: &mut dyn CallHooks) -> Result<Answer, Fault>;
}

impl<'a> Request<'a> {
    /// A request with no tools, which no later request continues.
    pub fn one_off(role: Role, conversation: &'a Conversation, sampling: &'a Sampling) -> Self {
        Self {
            role,
            conversation,
            conversation_size: conversation.size(),
            tools: &[],
            sampling,
            output_cap: sampling.output_cap(role),
            seed: None,
            is_one_off: true,
            cache_key: None,
            has_long_waits: false,
            stale_turns: 0,
            body_cache: None,
        }
    }

    /// Bytes of content, from which tokens are estimated.
    pub fn size(&self) -> usize {
        let has_roles_tools = self.tools.len() == tools::offered_to(self.role).len();
        self.conversation_size + if has_roles_tools && !self.tools.is_empty() { tools::size_for(self.role) } else { 0 }
    }
}
