//! One try of a call: sends the request, and reads the response as it arrives.

use std::borrow::Cow;
use std::num::NonZeroUsize;
use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use regex::{Captures, Regex};
use reqwest::{RequestBuilder, Response, StatusCode};
use sse_core::{SseDecoder, SseEvent};
use tokio::time::{Instant, timeout, timeout_at};

use super::failure::{RequestFailure, parse_wait};
use super::provider::Provider;
use super::retry::RetryPolicy;
use super::wire::{EventOutcome, PartialReply, Wire};

const MAX_RESPONSE_BYTES: usize = 64 << 20;
const MAX_ERROR_BYTES: usize = 1 << 20;
const TAIL_BYTES: usize = 8192;
/// The headers in which servers give the id that their support asks for.
const REQUEST_ID_HEADERS: [&str; 4] = ["x-request-id", "request-id", "apim-request-id", "x-amzn-requestid"];

/// How long to wait for the usage once a reply is whole.
const USAGE_WAIT: Duration = Duration::from_secs(15);
/// How long to wait for the body to end after the last event, so that the connection can be reused.
const CLOSING_WAIT: Duration = Duration::from_millis(50);

pub struct Exchange {
    pub provider: Provider,
    pub wire: Wire,
    pub retry_policy: RetryPolicy,
    pub partial: PartialReply,
    pub status: Option<StatusCode>,
    pub request_id: Option<String>,
    /// The body was in the API's own format, as a reply or as an error, so the address is that of a model's server.
    pub has_events: bool,
}

impl Exchange {
    pub async fn run(&mut self, request: RequestBuilder) -> Result<(), RequestFailure> {
        let deadline = self.retry_policy.deadline;
        let timed_out = |_| Err(RequestFailure::transient(format!("no whole reply within {deadline:.0?}")));
        let received = timeout(deadline, self.receive(request)).await.unwrap_or_else(timed_out);
        received.and_then(|()| self.partial.check())
    }

    async fn receive(&mut self, request: RequestBuilder) -> Result<(), RequestFailure> {
        let mut response = timeout(self.retry_policy.idle, request.send()).await.map_err(|_| self.idle_timeout())??;
        let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
        let exact_wait = header("retry-after-ms").and_then(parse_wait).map(|wait| wait / 1000);
        let wait = exact_wait.or(header("retry-after").and_then(parse_wait));
        self.request_id = REQUEST_ID_HEADERS.into_iter().find_map(header).map(str::to_owned);
        let status = *self.status.insert(response.status());
        // Gateways give streams and JSON the wrong content type, so the body's first character decides which it is.
        let mut body = Vec::new();
        while status.is_success() && body.trim_ascii().is_empty() && body.len() < MAX_ERROR_BYTES {
            match timeout(self.retry_policy.idle, response.chunk()).await.map_err(|_| self.idle_timeout())?? {
                Some(chunk) => body.extend(chunk),
                None => break,
            }
        }
        if status.is_success() && !matches!(body.trim_ascii().first(), Some(b'{' | b'[')) {
            let mut tail = Vec::new();
            self.read_stream(body.into(), response, &mut tail).await?;
            return self.error_in(&String::from_utf8_lossy(&tail)).map_or(Ok(()), Err);
        }
        let limit = if status.is_success() { MAX_RESPONSE_BYTES } else { MAX_ERROR_BYTES };
        while let Some(chunk) = response.chunk().await?.filter(|_| body.len() < limit) {
            body.extend(chunk);
        }
        let body = String::from_utf8_lossy(&body);
        if !status.is_success() {
            return Err(RequestFailure::of_body(self.provider.name, status.as_u16(), &body, wait));
        }
        self.partial.is_done = true;
        self.read_event(&body)?;
        // JSON that holds no reply is an error in some server's own format.
        match self.partial.has_begun {
            true => Ok(()),
            false => Err(RequestFailure::of_body(
                self.provider.name,
                200,
                &format!("the response holds no reply: {body}"),
                wait,
            )),
        }
    }

    /// Finds the `error:` line that some llama.cpp builds send in place of an event.
    fn error_in(&self, tail: &str) -> Option<RequestFailure> {
        let line = tail.lines().find_map(|line| line.strip_prefix("error:")).filter(|_| self.partial.finish.is_none());
        Some(RequestFailure::of_body(self.provider.name, 200, line?, None))
    }

    /// Reads a stream of events, whose `first` chunk has already arrived. Leaves the end of the raw stream in `tail`.
    async fn read_stream(
        &mut self,
        first: Bytes,
        mut response: Response,
        tail: &mut Vec<u8>,
    ) -> Result<(), RequestFailure> {
        let mut decoder = SseDecoder::with_limit(NonZeroUsize::MIN.saturating_add(MAX_RESPONSE_BYTES));
        let mut last_progress = Instant::now();
        let mut received = 0;
        let mut first = Some(first);
        while !self.partial.is_done {
            let is_whole = self.partial.finish.is_some();
            let idle = if is_whole { self.retry_policy.idle.min(USAGE_WAIT) } else { self.retry_policy.idle };
            let next = async { if first.is_some() { Ok(first.take()) } else { response.chunk().await } };
            let (mut chunk, is_last) = match timeout_at(last_progress + idle, next).await {
                Ok(Ok(Some(chunk))) => (chunk, false),
                // The last event may lack its blank line.
                Ok(Ok(None)) => (Bytes::from_static(b"\n\n"), true),
                _ if is_whole => return Ok(()),
                Ok(Err(error)) => return Err(error.into()),
                Err(_) => return Err(self.idle_timeout()),
            };
            received += chunk.len();
            tail.extend(&chunk);
            if tail.len() > 2 * TAIL_BYTES {
                tail.drain(..tail.len() - TAIL_BYTES);
            }
            if received > MAX_RESPONSE_BYTES {
                return Err(RequestFailure::transient(format!(
                    "the response is over {} MiB",
                    MAX_RESPONSE_BYTES >> 20
                )));
            }
            while let Some(event) = decoder.next(&mut chunk).filter(|_| !self.partial.is_done) {
                let Ok(SseEvent::Message(message)) = event else { continue };
                if message.event == "error" {
                    self.has_events = true;
                    return Err(RequestFailure::of_body(self.provider.name, 200, &message.data, None));
                }
                if self.read_event(&replace_lone_surrogates(&message.data))? {
                    last_progress = Instant::now();
                }
            }
            if is_last {
                return Ok(());
            }
        }
        timeout(CLOSING_WAIT, response.chunk()).await.ok();
        Ok(())
    }

    /// Reads one event, and returns whether it added to the reply.
    fn read_event(&mut self, data: &str) -> Result<bool, RequestFailure> {
        // An event that we cannot read is billed all the same.
        let outcome = self.wire.read_event(&mut self.partial, data).inspect_err(|_| self.partial.has_begun = true)?;
        self.has_events |= self.partial.has_begun || matches!(outcome, EventOutcome::Error);
        match outcome {
            EventOutcome::Progress => Ok(true),
            EventOutcome::NoProgress => Ok(false),
            EventOutcome::Error => Err(RequestFailure::of_body(self.provider.name, 200, data, None)),
        }
    }

    fn idle_timeout(&self) -> RequestFailure {
        RequestFailure::transient(format!("the server was silent for {:.0?}", self.retry_policy.idle))
    }
}

/// Some proxies split a surrogate pair between two events. Neither half is valid in JSON, so each becomes U+FFFD.
fn replace_lone_surrogates(data: &str) -> Cow<'_, str> {
    #[expect(clippy::expect_used, reason = "the pattern is a constant, and a test uses it")]
    static ESCAPE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?i)(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..").expect("a valid pattern"));
    ESCAPE.replace_all(data, |found: &Captures<'_>| found.get(1).map_or("\u{fffd}", |whole| whole.as_str()).to_owned())
}

impl From<reqwest::Error> for RequestFailure {
    fn from(error: reqwest::Error) -> Self {
        // The address may hold a password.
        Self::transient(format!("{:#}", anyhow::Error::from(error.without_url())))
    }
}

impl From<serde_json::Error> for RequestFailure {
    fn from(error: serde_json::Error) -> Self {
        Self::transient(format!("the response is not what this API sends: {error}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_half_of_a_surrogate_pair_is_replaced() {
        assert_eq!(replace_lone_surrogates(r"\ud83d\ude00 \\ud83d \ud83d"), "\\ud83d\\ude00 \\\\ud83d \u{fffd}");
    }
}
