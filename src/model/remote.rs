//! A model behind an HTTP endpoint: tries a call until it is answered, or cannot be.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use backon::{BackoffBuilder, ExponentialBuilder};
use parking_lot::{Mutex, MutexGuard};
use reqwest::Url;
use reqwest::header::HeaderMap;
use serde_json::{Map, Value};

use super::draft::Draft;
use super::exchange::Exchange;
use super::failure::{Failure, Kind};
use super::limiter::Limiter;
use super::provider::{Provider, Wire};
use super::quirks::{Quirks, cap_of};
use super::secrets::Secrets;
use super::{Answer, Fault, Model, Observer, Request, anthropic, chat};
use crate::protocol::cast::ModelName;
use crate::protocol::money::Usage;
use crate::protocol::text::one_line;
use crate::sandbox::Stopwatch;

const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
const MAX_ADAPTATIONS: u32 = 10;
/// A rate limit always passes, so it is given this many times the retries of other faults.
const RATE_LIMIT_PATIENCE: u32 = 3;

#[derive(Clone, Copy, Debug)]
pub struct Patience {
    pub retries: u32,
    pub first_delay: Duration,
    /// For one try.
    pub deadline: Duration,
    pub idle: Duration,
}

pub struct Remote {
    pub name: ModelName,
    pub provider: Provider,
    pub client: reqwest::Client,
    pub url: Url,
    pub headers: HeaderMap,
    pub limiter: Arc<Limiter>,
    pub patience: Patience,
    pub secrets: Secrets,
    pub quirks: Mutex<Quirks>,
}

#[async_trait]
impl Model for Remote {
    async fn complete(&self, request: Request<'_>, observer: &mut dyn Observer) -> Result<Answer, Fault> {
        let backoff = ExponentialBuilder::new().with_jitter().without_max_times();
        let mut delays = backoff.with_min_delay(self.patience.first_delay).with_max_delay(LONGEST_BACKOFF).build();
        let (mut strikes, mut adaptations, mut is_signature_stale) = (0, 0, false);
        loop {
            let permit = self.limiter.admit().await;
            if !observer.may_start() {
                return Err(Fault::Withheld);
            }
            let quirks = self.quirks().clone();
            let sent = quirks.apply(self.fields(request), &request.sampling.extra);
            let replays_reasoning = !quirks.refuses_reasoning && !is_signature_stale;
            let (failure, wasted) = match self.try_once(request, &sent, replays_reasoning).await {
                Ok(answer) => {
                    permit.answered();
                    self.warn_of_doubts(request, &answer.usage, observer);
                    return Ok(answer);
                }
                Err(failed) => failed,
            };
            let Failure { kind, wait, .. } = failure;
            if kind == Kind::RateLimited || (kind == Kind::Transient && wait.is_some()) {
                permit.refused(wait)
            } else {
                drop(permit)
            }
            let cause = format!("{}: {}", self.name, one_line(&self.secrets.redact_error(&failure.message), 500));
            observer.failed(&cause, wasted);
            let blocked = |mend: &str| Fault::Blocked { cause: format!("{cause} ({mend})"), reopens_in: wait };
            match kind {
                Kind::Overflow(window) => return Err(Fault::Overflow { cause, window }),
                Kind::BadKey => return Err(blocked("the key was refused; check it")),
                Kind::NoQuota => return Err(blocked("the quota is used up; add credit, or wait for it to reset")),
                Kind::NoSuchModel => return Err(blocked("check the model's name and the base URL")),
                Kind::Rejected if is_about_value(&failure, request.sampling.reasoning_effort.as_deref()) => {
                    return Err(blocked("check the value of reasoning_effort"));
                }
                Kind::Rejected if adaptations == MAX_ADAPTATIONS => return Err(Fault::Rejected(cause)),
                // Thinking is signed with what came before it, which compaction may have changed.
                Kind::Rejected if replays_reasoning && is_about_signed_thinking(&failure) => is_signature_stale = true,
                Kind::Rejected => {
                    let change = self.quirks().learn(&failure, &sent, &request.sampling.extra);
                    let change = change.filter(|_| *self.quirks() != quirks).ok_or(Fault::Rejected(cause))?;
                    observer.warn(&format!("{} {change}", self.name));
                    adaptations += 1;
                }
                Kind::RateLimited | Kind::Transient => {
                    strikes += if kind == Kind::Transient { RATE_LIMIT_PATIENCE } else { 1 };
                    if strikes > self.patience.retries.saturating_mul(RATE_LIMIT_PATIENCE) {
                        return Err(Fault::Unavailable(cause));
                    }
                    let delay = wait.max(delays.next()).unwrap_or_default();
                    if wait.is_some() || delay >= Duration::from_secs(4) {
                        observer.warn(&format!("waiting {} s to retry {cause}", delay.as_secs_f64().ceil()));
                    }
                    tokio::time::sleep(delay).await;
                }
            }
        }
    }
}

fn is_about_signed_thinking(failure: &Failure) -> bool {
    failure.message.contains("signature") && failure.message.contains("thinking")
}

/// A model that has no such setting can do without it, but a mistyped effort must not become the default.
fn is_about_value(failure: &Failure, effort: Option<&str>) -> bool {
    let message = failure.message.to_lowercase();
    let names = |effort: &str| message.contains(&format!("'{effort}'")) || message.contains("one of");
    (message.contains("effort") || failure.param.as_deref() == Some("reasoning_effort"))
        && !message.contains("reasoning_effort to 'none'")
        && effort.is_some_and(names)
}

impl Remote {
    fn quirks(&self) -> MutexGuard<'_, Quirks> {
        self.quirks.lock()
    }

    fn fields(&self, request: Request<'_>) -> Map<String, Value> {
        let fields = match self.provider.wire {
            Wire::Chat => chat::fields(&self.name, self.provider, request),
            Wire::Anthropic => anthropic::fields(&self.name, request),
        };
        let offered = fields.into_iter().filter(|(name, _)| !self.provider.lacks.contains(name));
        offered.map(|(name, value)| (name.to_owned(), value)).collect()
    }

    /// A failure comes with what it may have been billed for.
    async fn try_once(
        &self,
        request: Request<'_>,
        sent: &Map<String, Value>,
        replays_reasoning: bool,
    ) -> Result<Answer, (Failure, Option<Usage>)> {
        let origin = self.name.to_string();
        let replayed = replays_reasoning.then_some(origin.as_str());
        let body = match self.provider.wire {
            Wire::Chat => chat::body(sent, request, replayed),
            Wire::Anthropic => anthropic::body(sent, request, replayed),
        };
        let body = body.map_err(|error| (Failure::new(Kind::Rejected, error.to_string()), None))?;
        let started = Stopwatch::start();
        let draft = Draft { takes_filtered: request.is_one_off, ..Draft::default() };
        let mut exchange = Exchange { provider: self.provider, patience: self.patience, draft };
        let result = exchange.run(self.client.post(self.url.clone()).headers(self.headers.clone()).body(body)).await;
        let Draft { usage, has_begun, is_billed, .. } = exchange.draft;
        let version = exchange.draft.version.take().map(|version| one_line(&self.secrets.redact(&version), 200));
        let reply = exchange.draft.into_reply(origin, cap_of(sent).map(|(_, cap)| cap));
        let usage =
            usage.filter(|usage| usage.input > 0).unwrap_or_else(|| Usage::estimate(request.size(), reply.size()));
        result.map_err(|failure| (failure, (has_begun || is_billed).then_some(usage)))?;
        // A server may echo a key, which must reach neither a tool nor a file of answers.
        let masked = self.secrets.masked(&reply, &[]).map(Cow::into_owned);
        let reply = masked.map_err(|error| (Failure::new(Kind::Rejected, error.to_string()), Some(usage)))?;
        Ok(Answer { reply, usage, millis: started.millis(), sent: sent.clone(), version })
    }

    fn warn_of_doubts(&self, request: Request<'_>, usage: &Usage, observer: &mut dyn Observer) {
        // No tokenizer packs ordinary text and code this tightly.
        const IMPOSSIBLE_BYTES_PER_TOKEN: u64 = 10;
        if usage.estimated {
            observer.warn(&format!("{} reports no usage, so its tokens and cost are estimated", self.name));
        } else if usage.input < request.size() as u64 / IMPOSSIBLE_BYTES_PER_TOKEN {
            observer.warn(&format!(
                "{} counts far fewer prompt tokens than it was sent: the server may be truncating the prompt; \
                 raise its context size, and give it with `--set context_window=N`",
                self.name
            ));
        }
    }
}
