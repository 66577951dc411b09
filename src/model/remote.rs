//! A model behind an HTTP endpoint: tries a call until it is answered, or cannot be.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use http_body_util::Full;
use parking_lot::Mutex;
use reqwest::header::HeaderMap;
use reqwest::{Body, StatusCode, Url};
use serde_json::{Map, Value};
use tracing::{debug, warn};

use super::exchange::Exchange;
use super::failure::{FailureKind, RequestFailure};
use super::limiter::Limiter;
use super::outage::Health;
use super::provider::Provider;
use super::quirks::{Adaptation, Quirks, cap_of};
use super::retry::{RetryPolicy, RetryState};
use super::wire::{PartialReply, Replay, Wire};
use super::{Answer, CallHooks, Fault, Model, Request, prices};
use crate::protocol::message::Reply;
use crate::protocol::money::{ServiceTier, Usage};
use crate::protocol::names::ModelName;
use crate::protocol::sampling::Api;
use crate::util::period::Period;
use crate::util::secrets::Secrets;
use crate::util::stopwatch::Stopwatch;
use crate::util::text::one_line;
use crate::util::url::shown;

/// The most times that one call is changed and sent again after a refusal.
const MAX_ADAPTATIONS: u32 = 10;
/// A shorter wait for the limiter is not logged.
const LOGGED_QUEUE_MILLIS: u64 = 100;

/// State shared by the models that have the same address and key.
#[derive(Default)]
pub struct Server {
    pub limiter: Limiter,
    /// A model's server has responded at this address, so later failures are an outage and not a wrong address.
    is_known: AtomicBool,
}

pub struct Remote {
    pub name: ModelName,
    pub provider: Provider,
    /// The API for a request that names none.
    pub api: Api,
    pub client: reqwest::Client,
    pub base_url: Url,
    /// The user's proxy, without its login, if the calls go through one.
    pub proxy: Option<String>,
    pub key: Option<String>,
    pub own_headers: HeaderMap,
    pub server: Arc<Server>,
    pub health: Arc<Health>,
    pub retry_policy: RetryPolicy,
    pub secrets: Secrets,
    pub quirks: Mutex<Quirks>,
}

#[async_trait]
impl Model for Remote {
    async fn complete(&self, request: Request<'_>, hooks: &mut dyn CallHooks) -> Result<Answer, Fault> {
        let wire = Wire(request.sampling.api.unwrap_or(self.api));
        let mut retry = RetryState::new(self.retry_policy, &self.health);
        let mut adaptations = 0;
        loop {
            let queued = Stopwatch::start();
            let permit = self.server.limiter.admit().await;
            if let millis @ LOGGED_QUEUE_MILLIS.. = queued.millis() {
                debug!(model = %self.name, millis, "waited for the server's rate limit");
            }
            if !hooks.may_start() {
                return Err(Fault::Withheld);
            }
            let quirks = self.quirks.lock().clone();
            let sent = quirks.apply(wire.fields(&self.name, self.provider, request), &request.sampling.extra);
            let (failure, billed_usage) = match self.try_once(wire, request, &sent, &quirks).await {
                Ok(answer) => {
                    permit.answered();
                    if let Some(outage) = self.health.note_answer() {
                        warn!("{} answers again, after {}", self.name, Period(outage));
                    }
                    self.warn_if_suspect(request, &answer);
                    return Ok(answer);
                }
                Err(failed) => failed,
            };
            let RequestFailure { kind, wait, .. } = failure;
            if kind == FailureKind::RateLimited || (kind == FailureKind::Transient && wait.is_some()) {
                permit.refused(wait)
            } else {
                drop(permit)
            }
            let cause = format!("{}: {}", self.name, one_line(&self.secrets.redact_error(&failure.message), 500));
            debug!(?kind, asked_wait = ?wait, is_billed = billed_usage.is_some(), cause, "the try failed");
            hooks.failed(&cause, billed_usage);
            let reopens_in = wait.filter(|_| kind == FailureKind::NoQuota);
            let blocked = |remedy: &str| Fault::Blocked { cause: format!("{cause} ({remedy})"), reopens_in };
            match kind {
                FailureKind::Overflow(window) => return Err(Fault::Overflow { cause, window, is_imposed: false }),
                FailureKind::OverLimit(window) => return Err(Fault::Overflow { cause, window, is_imposed: true }),
                FailureKind::StaleReasoning => return Err(Fault::StaleReasoning(cause)),
                FailureKind::RepeatedCalls => return Err(Fault::RepeatedCalls(cause)),
                FailureKind::BadKey => return Err(blocked("the key was refused; check it")),
                FailureKind::Forbidden => return Err(blocked("check what the account may use, and from where")),
                FailureKind::NoSuchModel if wire.0 == Api::Chat => {
                    return Err(blocked("check the model's name and the base URL"));
                }
                FailureKind::NoSuchModel => {
                    return Err(blocked(&format!("check the model's name, the base URL and `--set api={}`", wire.0)));
                }
                FailureKind::NeedsResponses => {
                    return Err(blocked("use the Responses API, with `--set api=responses`"));
                }
                FailureKind::Rejected | FailureKind::UnparsedCall => {
                    let mut latest_quirks = self.quirks.lock();
                    match latest_quirks.adapt_to(&failure, &sent, request.sampling) {
                        Adaptation::CannotHonour(remedy) => return Err(blocked(&remedy)),
                        Adaptation::Changed(change) if *latest_quirks != quirks && adaptations < MAX_ADAPTATIONS => {
                            warn!("{} {change}", self.name);
                        }
                        // A concurrent call has already adapted the requests.
                        _ if *latest_quirks != quirks && adaptations < MAX_ADAPTATIONS => {}
                        _ => return Err(Fault::Rejected(cause)),
                    }
                    debug!(model = %self.name, quirks = ?*latest_quirks, "retrying with an adapted request");
                    adaptations += 1;
                }
                FailureKind::RateLimited | FailureKind::Transient | FailureKind::NoQuota => {
                    let may_be_waited_out = billed_usage.is_none() && self.server.is_known.load(Ordering::Relaxed);
                    let Some(pause) = retry.pause_after(&failure, may_be_waited_out) else {
                        debug!(cause, "giving up on the call");
                        return Err(match kind {
                            FailureKind::NoQuota => {
                                blocked("the quota is used up; add credit, or wait for it to reset")
                            }
                            _ => Fault::Unavailable(cause),
                        });
                    };
                    debug!(wait = ?pause.length, cause, "waiting to retry");
                    pause.notice.iter().for_each(|notice| warn!("{notice} {cause}"));
                    tokio::time::sleep(pause.length).await;
                }
            }
        }
    }
}

impl Remote {
    /// Makes one try. A failure comes with the usage that it may have been billed for.
    async fn try_once(
        &self,
        wire: Wire,
        request: Request<'_>,
        sent: &Map<String, Value>,
        quirks: &Quirks,
    ) -> Result<Answer, (RequestFailure, Option<Usage>)> {
        let refuse = |error: &dyn std::fmt::Display, usage| {
            (RequestFailure::new(FailureKind::Rejected, error.to_string()), usage)
        };
        let origin = self.name.to_string();
        let replay = Replay { origin: &origin, quirks, stale_turns: request.stale_turns };
        let body = wire.body(sent, request, replay).map_err(|error| refuse(&error, None))?;
        let headers = wire.headers(self.key.as_deref(), &self.own_headers).map_err(|error| refuse(&error, None))?;
        let url = wire.url(&self.base_url, self.provider);
        // The client keeps plain bytes until the reply begins. Wrapped, they are freed once sent, unless a cache has them.
        let body = if request.body_cache.is_some() { body.into() } else { Body::wrap(Full::new(body)) };
        let post = self.client.post(url.clone()).headers(headers).body(body);

        let started = Stopwatch::start();
        let began_at = jiff::Timestamp::now();
        let partial = PartialReply { accepts_filtered: request.is_one_off, ..PartialReply::default() };
        let mut exchange = Exchange {
            provider: self.provider,
            wire,
            retry_policy: self.retry_policy,
            partial,
            status: None,
            request_id: None,
            has_events: false,
        };
        let result = exchange.run(post).await;
        let Exchange { mut partial, status, request_id, has_events, .. } = exchange;
        // A status alone does not show that the address is right: a web page has a 200 too, and a proxy of plain HTTP
        // gives its own 5xx for a host that does not exist.
        let may_be_from_proxy = self.proxy.is_some() && self.base_url.scheme() == "http";
        let is_busy = |status: StatusCode| status.as_u16() == 429 || (status.is_server_error() && !may_be_from_proxy);
        self.server.is_known.fetch_or(has_events || status.is_some_and(is_busy), Ordering::Relaxed);
        let is_billed = partial.has_begun || partial.usage.is_some();
        let version = partial.version.take().map(|version| one_line(&self.secrets.redact(&version), 200));
        let counted = partial.usage;
        let service_tier = ServiceTier::named(partial.service_tier.as_deref());
        debug!(
            model = %self.name,
            role = %request.role,
            address = self.for_log(&shown(&url)),
            status = status.map(|status| status.as_u16()),
            millis = started.millis(),
            input_tokens = counted.map(|usage| usage.input),
            cached_tokens = counted.map(|usage| usage.cached),
            output_tokens = counted.map(|usage| usage.output),
            finish = partial.finish.as_deref().map(|reason| self.for_log(reason)),
            request_id = request_id.map(|id| self.for_log(&id)),
            "model call"
        );
        let mut reply = partial.into_reply(origin.clone(), cap_of(sent).map(|(_, cap)| cap));
        let usage =
            counted.filter(|usage| usage.input > 0).unwrap_or_else(|| Usage::estimate(request.size(), reply.size()));
        // Another server's `cost` may be in any unit.
        let listed_name = ModelName { provider: self.provider.name.into(), ..self.name.clone() };
        let stated_nano_usd = usage.stated_nano_usd.filter(|_| prices::is_stated(&listed_name));
        let usage = Usage { service_tier, stated_nano_usd, began_at: Some(began_at), ..usage };
        match result {
            Ok(()) => {}
            // An unparsed call costs a turn, since a free retry would favour the models behind such servers.
            Err(failure) if failure.kind == FailureKind::UnparsedCall && !request.tools.is_empty() => {
                reply = Reply { has_unparsed_call: true, ..Reply::default() };
            }
            Err(mut failure) => {
                if let Some(proxy) = self.proxy.as_ref().filter(|_| status.is_none() || may_be_from_proxy) {
                    failure.message += &format!(" (through the proxy {proxy})");
                }
                return Err((failure, is_billed.then_some(usage)));
            }
        }
        // A server may echo a key, which must reach neither a tool nor a file of answers.
        let reply =
            self.secrets.masked(&reply, &[]).map(Cow::into_owned).map_err(|error| refuse(&error, Some(usage)))?;
        Ok(Answer { reply, usage, millis: started.millis(), sent: sent.clone(), version })
    }

    /// One short line with no key in it, for text that a server or the user chose.
    fn for_log(&self, text: &str) -> String {
        one_line(&self.secrets.redact_error(text), 200)
    }

    /// Warns if the usage is missing or implausible, or if the output cap cut the reply.
    fn warn_if_suspect(&self, request: Request<'_>, Answer { reply, usage, .. }: &Answer) {
        if usage.estimated && !reply.has_unparsed_call {
            warn!("{} reports no usage, so its tokens and cost are estimated", self.name);
        } else if usage.shows_truncation(request.size()) {
            warn!(
                "{} counts far fewer prompt tokens than it was sent: the server may be truncating the prompt; \
                 raise its context size, and give it with `--set context_window=N`",
                self.name
            );
        }
        if reply.cut_off && !request.tools.is_empty() {
            let role = request.role.to_string().to_lowercase();
            warn!(
                "the output cap of {} tokens cut a reply of {}; `--set {role}.max_tokens=N` raises it",
                request.output_cap, self.name
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::dotenv::{UserVariables, Variable};

    /// `check` is ambiguous, and so does not compile, for a type that has `Debug`.
    trait LacksDebug<Marker> {
        fn check() {}
    }
    impl<T> LacksDebug<()> for T {}
    impl<T: std::fmt::Debug> LacksDebug<u8> for T {}

    #[test]
    fn no_key_can_be_printed_through_debug() {
        Remote::check();
        Secrets::check();
        Variable::check();
        UserVariables::check();
        RequestFailure::check();
        for api in [Api::Chat, Api::Responses, Api::Messages] {
            let headers = Wire(api).headers(Some("sk-secret"), &HeaderMap::new()).unwrap();
            assert!(headers.values().any(|value| value.as_bytes().ends_with(b"sk-secret")));
            assert!(!format!("{headers:?}").contains("sk-secret"));
        }
    }
}
