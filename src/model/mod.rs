//! Endpoints: one call to a model, over HTTP or simulated, and what it is priced at.

mod anthropic;
pub mod caching;
mod catalog;
mod chat;
mod defaults;
mod dotenv;
mod draft;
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
mod responses;
mod retry;
pub mod sim;
mod trust;
mod usage;
mod wire;

use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Map, Value};

pub use self::catalog::Catalog;
pub use self::defaults::{defaults, listed_name};
pub use self::dotenv::Variables;
pub use self::endpoint::{shown, storable, variable_names};
pub use self::retry::{RetryPolicy, with_deadline};
pub use self::trust::{Approval, Provenance, state_folder};
use crate::protocol::message::{Conversation, Reply, Role};
use crate::protocol::money::Usage;
use crate::protocol::sampling::Sampling;
use crate::protocol::tools::{self, ToolSpec};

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
    /// The same for all the requests that may share a provider's cache.
    pub cache_key: Option<&'a str>,
    /// The role's calls have come further apart than a cache of five minutes lasts.
    pub has_long_waits: bool,
    /// The signed reasoning of this many turns, from the first, is no longer valid.
    pub stale_turns: usize,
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

/// Hears of each try of a call.
pub trait CallHooks: Send {
    /// Asked just before each try, after any wait.
    fn may_start(&mut self) -> bool;

    /// `usage` is what the try may have been billed for.
    fn failed(&mut self, cause: &str, usage: Option<Usage>);

    fn warn(&mut self, warning: &str);
}

#[async_trait]
pub trait Model: Send + Sync {
    /// Dropping the future abandons the call.
    async fn complete(&self, request: Request<'_>, hooks: &mut dyn CallHooks) -> Result<Answer, Fault>;
}

impl<'a> Request<'a> {
    /// One with no tools, and no past.
    pub fn one_off(role: Role, conversation: &'a Conversation, sampling: &'a Sampling) -> Self {
        Self {
            role,
            conversation,
            tools: &[],
            sampling,
            output_cap: sampling.output_cap(role),
            seed: None,
            is_one_off: true,
            cache_key: None,
            has_long_waits: false,
            stale_turns: 0,
        }
    }

    /// For its body. A size that recurs lets the allocator reuse the last request's pages.
    fn buffer(&self) -> Vec<u8> {
        Vec::with_capacity((self.size() * 5 / 4).next_power_of_two())
    }

    /// Bytes of content, from which tokens are estimated.
    pub fn size(&self) -> usize {
        let has_roles_tools = self.tools.len() == tools::offered_to(self.role).len();
        self.conversation.size()
            + if has_roles_tools && !self.tools.is_empty() { tools::size_for(self.role) } else { 0 }
    }
}
