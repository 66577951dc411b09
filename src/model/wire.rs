//! The one place that chooses among the wire formats.

use anyhow::Result;
use reqwest::Url;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use serde_json::{Map, Value};

use super::draft::Draft;
use super::exchange::Piece;
use super::failure::Failure;
use super::provider::Provider;
use super::quirks::Quirks;
use super::{Request, anthropic, chat, responses};
use crate::protocol::names::ModelName;
use crate::protocol::sampling::Api;

const ANTHROPIC_VERSION: &str = "2023-06-01";
const PATHS: [&str; 3] = ["/chat/completions", "/responses", "/messages"];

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

#[derive(Clone, Copy)]
pub struct Wire(pub Api);

impl Wire {
    /// `base` may end in the path of any of the formats.
    pub fn url(self, base: &Url, provider: Provider) -> Url {
        let path = PATHS.iter().fold(base.path().trim_end_matches('/'), |path, end| path.trim_end_matches(end));
        // Anthropic's address is given without its version.
        let is_versioned = self.0 == Api::Messages || provider.api == Api::Messages;
        let path = if is_versioned { format!("{}/v1", path.trim_end_matches("/v1")) } else { path.to_owned() };
        let mut url = base.clone();
        url.set_path(&match self.0 {
            Api::Chat => path + "/chat/completions",
            Api::Responses => path + "/responses",
            Api::Messages => path + "/messages",
        });
        url
    }

    /// A header of the user's takes the place of ours. One that carries a key stands for ours under any name.
    pub fn headers(self, key: Option<&str>, own: &HeaderMap) -> Result<HeaderMap> {
        let mut headers = HeaderMap::new();
        headers.insert("content-type", HeaderValue::from_static("application/json"));
        // A gateway that compresses a stream holds its events back.
        headers.insert("accept-encoding", HeaderValue::from_static("identity"));
        if self.0 == Api::Messages {
            headers.insert("anthropic-version", HeaderValue::from_static(ANTHROPIC_VERSION));
        }
        match key {
            Some(key) if self.0 == Api::Messages => headers.insert("x-api-key", sensitive(key)?),
            Some(key) => headers.insert(AUTHORIZATION, sensitive(&format!("Bearer {key}"))?),
            None => None,
        };
        headers.extend(own.clone());
        Ok(headers)
    }

    /// All but the messages and the tools.
    pub fn fields(self, name: &ModelName, provider: Provider, request: Request<'_>) -> Map<String, Value> {
        let fields = match self.0 {
            Api::Chat => chat::fields(name, provider, request),
            Api::Responses => responses::fields(name, provider, request),
            Api::Messages => anthropic::fields(name, request),
        };
        let offered = fields.into_iter().filter(|(name, _)| !provider.lacks.contains(name));
        offered.map(|(name, value)| (name.to_owned(), value)).collect()
    }

    pub fn body(
        self,
        fields: &Map<String, Value>,
        request: Request<'_>,
        replay: Replay<'_>,
    ) -> serde_json::Result<Vec<u8>> {
        match self.0 {
            Api::Chat => chat::body(fields, request, replay),
            Api::Responses => responses::body(fields, request, replay),
            Api::Messages => anthropic::body(fields, request, replay),
        }
    }

    /// Reads one event of a stream, or a whole response.
    pub fn absorb(self, draft: &mut Draft, data: &str) -> Result<Piece, Failure> {
        match data.trim() {
            "[DONE]" => {
                draft.is_done |= self.0 == Api::Chat;
                Ok(Piece::Nothing)
            }
            // Gemini's errors are lists.
            data if data.starts_with("[{") => Ok(Piece::Error),
            // A gateway's keep-alive. What starts as JSON and is broken may be a part of the reply, and is an error.
            data if !data.starts_with('{') => Ok(Piece::Nothing),
            data => match self.0 {
                Api::Chat => chat::absorb(draft, data),
                Api::Responses => responses::absorb(draft, data),
                Api::Messages => anthropic::absorb(draft, data),
            },
        }
    }
}

pub fn sensitive(text: &str) -> Result<HeaderValue> {
    let mut value = HeaderValue::from_str(text)?;
    value.set_sensitive(true);
    Ok(value)
}
