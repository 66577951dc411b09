//! One try: sends a request, and reads the response into a draft.

use std::borrow::Cow;
use std::num::NonZeroUsize;
use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use regex::{Captures, Regex};
use reqwest::{RequestBuilder, Response, StatusCode};
use sse_core::{SseDecoder, SseEvent};
use tokio::time::{Instant, timeout, timeout_at};

use super::draft::Draft;
use super::failure::{Failure, parse_wait};
use super::provider::Provider;
use super::retry::RetryPolicy;
use super::wire::Wire;

const MAX_RESPONSE_BYTES: usize = 64 << 20;
const MAX_ERROR_BYTES: usize = 1 << 20;
const TAIL_BYTES: usize = 8192;

/// How long to wait for the usage once a reply is whole.
const USAGE_WAIT: Duration = Duration::from_secs(15);
/// How long to wait for the body to end after the last event, so that the connection can be reused.
const CLOSING_WAIT: Duration = Duration::from_millis(50);

/// What one event of a stream amounted to.
pub enum Piece {
    Progress,
    /// A ping, which does not show that the model is at work.
    Nothing,
    Error,
}

pub struct Exchange {
    pub provider: Provider,
    pub wire: Wire,
    pub retry_policy: RetryPolicy,
    pub draft: Draft,
    pub status: Option<StatusCode>,
    /// The body was in the API's own form, as a reply or as an error.
    pub has_events: bool,
}

impl Exchange {
    pub async fn run(&mut self, request: RequestBuilder) -> Result<(), Failure> {
        let deadline = self.retry_policy.deadline;
        let late = |_| Err(Failure::transient(format!("no whole reply within {deadline:.0?}")));
        let received = timeout(deadline, self.receive(request)).await.unwrap_or_else(late);
        received.and_then(|()| self.draft.check())
    }

    async fn receive(&mut self, request: RequestBuilder) -> Result<(), Failure> {
        let mut response = timeout(self.retry_policy.idle, request.send()).await.map_err(|_| self.silence())??;
        let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
        let exact_wait = header("retry-after-ms").and_then(parse_wait).map(|wait| wait / 1000);
        let wait = exact_wait.or(header("retry-after").and_then(parse_wait));
        let status = *self.status.insert(response.status());
        // Gateways mislabel both kinds of body, so its first character decides.
        let mut body = Vec::new();
        while status.is_success() && body.trim_ascii().is_empty() && body.len() < MAX_ERROR_BYTES {
            match timeout(self.retry_policy.idle, response.chunk()).await.map_err(|_| self.silence())?? {
                Some(chunk) => body.extend(chunk),
                None => break,
            }
        }
        if status.is_success() && !matches!(body.trim_ascii().first(), Some(b'{' | b'[')) {
            let mut tail = Vec::new();
            self.follow(body.into(), response, &mut tail).await?;
            return self.error_in(&String::from_utf8_lossy(&tail)).map_or(Ok(()), Err);
        }
        let limit = if status.is_success() { MAX_RESPONSE_BYTES } else { MAX_ERROR_BYTES };
        while let Some(chunk) = response.chunk().await?.filter(|_| body.len() < limit) {
            body.extend(chunk);
        }
        let body = String::from_utf8_lossy(&body);
        if !status.is_success() {
            return Err(Failure::of_body(self.provider.name, status.as_u16(), &body, wait));
        }
        self.draft.is_done = true;
        self.absorb(&body)?;
        // JSON that is no reply is an error in some server's own form.
        match self.draft.has_begun {
            true => Ok(()),
            false => {
                Err(Failure::of_body(self.provider.name, 200, &format!("the response holds no reply: {body}"), wait))
            }
        }
    }

    /// The `error:` line of some llama.cpp builds, which is no event.
    fn error_in(&self, tail: &str) -> Option<Failure> {
        let line = tail.lines().find_map(|line| line.strip_prefix("error:")).filter(|_| self.draft.finish.is_none());
        Some(Failure::of_body(self.provider.name, 200, line?, None))
    }

    /// Leaves the end of the raw stream in `tail`.
    async fn follow(&mut self, first: Bytes, mut response: Response, tail: &mut Vec<u8>) -> Result<(), Failure> {
        let mut decoder = SseDecoder::with_limit(NonZeroUsize::MIN.saturating_add(MAX_RESPONSE_BYTES));
        let (mut last_progress, mut received) = (Instant::now(), 0);
        let mut first = Some(first);
        while !self.draft.is_done {
            let is_whole = self.draft.finish.is_some();
            let idle = if is_whole { self.retry_policy.idle.min(USAGE_WAIT) } else { self.retry_policy.idle };
            let next = async { if first.is_some() { Ok(first.take()) } else { response.chunk().await } };
            let (mut chunk, is_last) = match timeout_at(last_progress + idle, next).await {
                Ok(Ok(Some(chunk))) => (chunk, false),
                // The last event may lack its blank line.
                Ok(Ok(None)) => (Bytes::from_static(b"\n\n"), true),
                _ if is_whole => return Ok(()),
                Ok(Err(error)) => return Err(error.into()),
                Err(_) => return Err(self.silence()),
            };
            received += chunk.len();
            tail.extend(&chunk);
            if tail.len() > 2 * TAIL_BYTES {
                tail.drain(..tail.len() - TAIL_BYTES);
            }
            if received > MAX_RESPONSE_BYTES {
                return Err(Failure::transient(format!("the response is over {} MiB", MAX_RESPONSE_BYTES >> 20)));
            }
            while let Some(event) = decoder.next(&mut chunk).filter(|_| !self.draft.is_done) {
                let Ok(SseEvent::Message(message)) = event else { continue };
                if message.event == "error" {
                    self.has_events = true;
                    return Err(Failure::of_body(self.provider.name, 200, &message.data, None));
                }
                if self.absorb(&whole_characters(&message.data))? {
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

    /// Says whether the event brought the reply any further.
    fn absorb(&mut self, data: &str) -> Result<bool, Failure> {
        // An event that we cannot read is billed all the same.
        let piece = self.wire.absorb(&mut self.draft, data).inspect_err(|_| self.draft.has_begun = true)?;
        self.has_events |= self.draft.has_begun || matches!(piece, Piece::Error);
        match piece {
            Piece::Progress => Ok(true),
            Piece::Nothing => Ok(false),
            Piece::Error => Err(Failure::of_body(self.provider.name, 200, data, None)),
        }
    }

    fn silence(&self) -> Failure {
        Failure::transient(format!("the server was silent for {:.0?}", self.retry_policy.idle))
    }
}

/// Some proxies split an escaped character between two events, and neither half is valid JSON text.
fn whole_characters(data: &str) -> Cow<'_, str> {
    static ESCAPE: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"(?i)(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..").ok());
    let mend = |found: &Captures<'_>| found.get(1).map_or("\u{fffd}", |whole| whole.as_str()).to_owned();
    ESCAPE.as_ref().map_or(Cow::Borrowed(data), |escape| escape.replace_all(data, mend))
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        // The address may hold a password.
        Self::transient(format!("{:#}", anyhow::Error::from(error.without_url())))
    }
}

impl From<serde_json::Error> for Failure {
    fn from(error: serde_json::Error) -> Self {
        Self::transient(format!("the response is not what this API sends: {error}"))
    }
}
