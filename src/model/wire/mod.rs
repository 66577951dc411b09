//! The wire formats: how a request is written for each API, and how its response is read.
//!
//! A new API is a folder here that implements [`WireFormat`], a variant of [`Api`], and an arm of [`Wire::format`].

mod anthropic;
mod body_cache;
mod chat;
mod partial_reply;
mod responses;
mod usage;

use anyhow::Result;
use bytes::Bytes;
use reqwest::Url;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use serde_json::{Map, Value};

pub use self::anthropic::AnthropicBlock;
pub use self::body_cache::BodyCache;
pub use self::partial_reply::PartialReply;
use super::Request;
use super::failure::RequestFailure;
use super::provider::Provider;
use super::quirks::Quirks;
use crate::protocol::message::Entry;
use crate::protocol::names::ModelName;
use crate::protocol::sampling::Api;

/// What differs from one API to another.
trait WireFormat {
    /// The path that is added to the base URL.
    fn path(&self) -> &'static str;

    /// Adds the key, and any header that the API requires.
    fn add_headers(&self, headers: &mut HeaderMap, key: Option<&str>) -> Result<()> {
        if let Some(key) = key {
            headers.insert(AUTHORIZATION, sensitive(&format!("Bearer {key}"))?);
        }
        Ok(())
    }

    /// The request's fields other than its messages and tools. Those that are null are not sent.
    fn fields(&self, name: &ModelName, provider: Provider, request: Request<'_>) -> Vec<(&'static str, Value)>;

    /// For the first span, a body with `fields` and the tools that ends in the array of its messages. For any other, only
    /// that array.
    fn write(
        &self,
        fields: &Map<String, Value>,
        request: Request<'_>,
        replay: Replay<'_>,
        span: Span<'_>,
    ) -> serde_json::Result<Vec<u8>>;

    /// Reads one JSON object: an event of a stream, or a whole response.
    fn read_event(&self, partial: &mut PartialReply, data: &str) -> Result<EventOutcome, RequestFailure>;
}

/// What one event of a stream meant.
pub enum EventOutcome {
    Progress,
    /// A ping or the like, which does not show that the model is working.
    NoProgress,
    Error,
}

/// Consecutive entries of a request's conversation. Any but the first span begins with a turn.
#[derive(Clone, Copy)]
struct Span<'a> {
    entries: &'a [Entry],
    is_first: bool,
    is_last: bool,
}

/// How earlier replies go back to the model.
#[derive(Clone, Copy)]
pub struct Replay<'a> {
    /// Only reasoning that this model wrote is sent.
    pub origin: &'a str,
    pub quirks: &'a Quirks,
    /// The signed reasoning of this many turns, from the first, is left out.
    pub stale_turns: usize,
}

impl Replay<'_> {
    pub fn keeps_reasoning_of(&self, turn: usize) -> bool {
        turn >= self.stale_turns && !self.quirks.refuses_reasoning
    }
}

/// Writes requests and reads responses in one API's format.
#[derive(Clone, Copy)]
pub struct Wire(pub Api);

impl Wire {
    const ALL: [Self; 3] = [Self(Api::Chat), Self(Api::Responses), Self(Api::Messages)];

    fn format(self) -> &'static dyn WireFormat {
        match self.0 {
            Api::Chat => &chat::ChatCompletions,
            Api::Responses => &responses::Responses,
            Api::Messages => &anthropic::Messages,
        }
    }

    /// The address to post to. `base` may already end in the path of any of the formats.
    pub fn url(self, base: &Url, provider: Provider) -> Url {
        let path = base.path().trim_end_matches('/');
        let path = Self::ALL.iter().fold(path, |path, wire| path.trim_end_matches(wire.format().path()));
        // Anthropic's base URL is given without its version.
        let is_versioned = self.0 == Api::Messages || provider.api == Api::Messages;
        let path = if is_versioned { format!("{}/v1", path.trim_end_matches("/v1")) } else { path.to_owned() };
        let mut url = base.clone();
        url.set_path(&(path + self.format().path()));
        url
    }

    /// The request's headers. Each of the user's `own` replaces ours of the same name.
    pub fn headers(self, key: Option<&str>, own: &HeaderMap) -> Result<HeaderMap> {
        let mut headers = HeaderMap::new();
        headers.insert("content-type", HeaderValue::from_static("application/json"));
        // A gateway that compresses a stream holds its events back.
        headers.insert("accept-encoding", HeaderValue::from_static("identity"));
        self.format().add_headers(&mut headers, key)?;
        headers.extend(own.clone());
        Ok(headers)
    }

    /// The request's fields other than its messages and tools, without those that the provider does not support.
    pub fn fields(self, name: &ModelName, provider: Provider, request: Request<'_>) -> Map<String, Value> {
        let fields = self.format().fields(name, provider, request);
        let supported = fields.into_iter().filter(|(name, _)| !provider.unsupported_fields.contains(name));
        supported.map(|(name, value)| (name.to_owned(), value)).collect()
    }

    pub fn body(
        self,
        fields: &Map<String, Value>,
        request: Request<'_>,
        replay: Replay<'_>,
    ) -> serde_json::Result<Bytes> {
        let whole = Span { entries: &request.conversation.entries, is_first: true, is_last: true };
        match request.body_cache {
            Some(cache) => cache.body(self, fields, request, replay),
            // It is held until the reply comes, so its spare room is given back.
            None => Ok(self.format().write(fields, request, replay, whole)?.into_boxed_slice().into()),
        }
    }

    /// Reads one event of a stream, or a whole response.
    pub fn read_event(self, partial: &mut PartialReply, data: &str) -> Result<EventOutcome, RequestFailure> {
        match data.trim() {
            "[DONE]" => {
                partial.is_done |= self.0 == Api::Chat;
                Ok(EventOutcome::NoProgress)
            }
            // Gemini's errors are lists.
            data if data.starts_with("[{") => Ok(EventOutcome::Error),
            // Text that is not JSON is a gateway's keep-alive. Broken JSON is an error: it may be a part of the reply.
            data if !data.starts_with('{') => Ok(EventOutcome::NoProgress),
            data => self.format().read_event(partial, data),
        }
    }
}

/// A header's value that `Debug` does not print.
pub fn sensitive(text: &str) -> Result<HeaderValue> {
    let mut value = HeaderValue::from_str(text)?;
    value.set_sensitive(true);
    Ok(value)
}
