//! Anthropic's Messages wire format.

mod request;
mod response;

use anyhow::Result;
use reqwest::header::{HeaderMap, HeaderValue};
use serde_json::{Map, Value};

pub use self::response::AnthropicBlock;
use super::{EventOutcome, PartialReply, Replay, Span, WireFormat, sensitive};
use crate::model::Request;
use crate::model::failure::RequestFailure;
use crate::model::provider::Provider;
use crate::protocol::names::ModelName;

const API_VERSION: &str = "2023-06-01";

pub struct Messages;

impl WireFormat for Messages {
    fn path(&self) -> &'static str {
        "/messages"
    }

    fn add_headers(&self, headers: &mut HeaderMap, key: Option<&str>) -> Result<()> {
        headers.insert("anthropic-version", HeaderValue::from_static(API_VERSION));
        if let Some(key) = key {
            headers.insert("x-api-key", sensitive(key)?);
        }
        Ok(())
    }

    fn fields(&self, name: &ModelName, _: Provider, request: Request<'_>) -> Vec<(&'static str, Value)> {
        request::fields(name, request)
    }

    fn write(
        &self,
        fields: &Map<String, Value>,
        request: Request<'_>,
        replay: Replay<'_>,
        span: Span<'_>,
    ) -> serde_json::Result<Vec<u8>> {
        request::write(fields, request, replay, span)
    }

    fn read_event(&self, partial: &mut PartialReply, data: &str) -> Result<EventOutcome, RequestFailure> {
        response::read_event(partial, data)
    }
}
