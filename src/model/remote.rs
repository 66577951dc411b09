//! A model behind an HTTP endpoint: tries a call until it is answered, or cannot be.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use parking_lot::Mutex;
use reqwest::header::HeaderMap;
use reqwest::{StatusCode, Url};
use serde_json::{Map, Value};

use super::draft::Draft;
use super::exchange::Exchange;
use super::failure::{Failure, Kind};
use super::limiter::Limiter;
use super::outage::Health;
use super::provider::Provider;
use super::quirks::{Lesson, Quirks, cap_of};
use super::retry::{Retry, RetryPolicy};
use super::wire::{Replay, Wire};
use super::{Answer, CallHooks, Fault, Model, Request, prices};
use crate::protocol::message::Reply;
use crate::protocol::money::{ServiceTier, Usage};
use crate::protocol::names::ModelName;
use crate::protocol::sampling::Api;
use crate::util::period::Period;
use crate::util::secrets::Secrets;
use crate::util::stopwatch::Stopwatch;
use crate::util::text::one_line;

const MAX_ADAPTATIONS: u32 = 10;

/// What the models at one address, under one key, share.
#[derive(Default)]
pub struct Server {
    pub limiter: Limiter,
    /// A model's server has responded, so the address is right.
    is_known: AtomicBool,
}

pub struct Remote {
    pub name: ModelName,
    pub provider: Provider,
    /// For a request that names none.
    pub api: Api,
    pub client: reqwest::Client,
    pub base_url: Url,
    /// The user's, if the calls go through one.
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
        let mut retry = Retry::new(self.retry_policy, &self.health);
        let mut adaptations = 0;
        loop {
            let permit = self.server.limiter.admit().await;
            if !hooks.may_start() {
                return Err(Fault::Withheld);
            }
            let quirks = self.quirks.lock().clone();
            let sent = quirks.apply(wire.fields(&self.name, self.provider, request), &request.sampling.extra);
            let (failure, wasted) = match self.try_once(wire, request, &sent, &quirks).await {
                Ok(answer) => {
                    permit.answered();
                    if let Some(outage) = self.health.note_answer() {
                        hooks.warn(&format!("{} answers again, after {}", self.name, Period(outage)));
                    }
                    self.warn_of_doubts(request, &answer, hooks);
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
            hooks.failed(&cause, wasted);
            let reopens_in = wait.filter(|_| kind == Kind::NoQuota);
            let blocked = |remedy: &str| Fault::Blocked { cause: format!("{cause} ({remedy})"), reopens_in };
            match kind {
                Kind::Overflow(window) => return Err(Fault::Overflow { cause, window, is_imposed: false }),
                Kind::OverLimit(window) => return Err(Fault::Overflow { cause, window, is_imposed: true }),
                Kind::StaleReasoning => return Err(Fault::StaleReasoning(cause)),
                Kind::RepeatedCalls => return Err(Fault::RepeatedCalls(cause)),
                Kind::BadKey => return Err(blocked("the key was refused; check it")),
                Kind::Forbidden => return Err(blocked("check what the account may use, and from where")),
                Kind::NoSuchModel if wire.0 == Api::Chat => {
                    return Err(blocked("check the model's name and the base URL"));
                }
                Kind::NoSuchModel => {
                    return Err(blocked(&format!("check the model's name, the base URL and `--set api={}`", wire.0)));
                }
                Kind::NeedsResponses => return Err(blocked("use the Responses API, with `--set api=responses`")),
                Kind::Rejected | Kind::UnparsedCall => {
                    let mut learned = self.quirks.lock();
                    match learned.learn(&failure, &sent, request.sampling) {
                        Lesson::CannotHonour(remedy) => return Err(blocked(&remedy)),
                        Lesson::Changed(change) if *learned != quirks && adaptations < MAX_ADAPTATIONS => {
                            hooks.warn(&format!("{} {change}", self.name));
                        }
                        // Another call has learned it meanwhile.
                        _ if *learned != quirks && adaptations < MAX_ADAPTATIONS => {}
                        _ => return Err(Fault::Rejected(cause)),
                    }
                    adaptations += 1;
                }
                Kind::RateLimited | Kind::Transient | Kind::NoQuota => {
                    let may_be_waited_out = wasted.is_none() && self.server.is_known.load(Ordering::Relaxed);
                    let Some(pause) = retry.pause_after(&failure, may_be_waited_out) else {
                        return Err(match kind {
                            Kind::NoQuota => blocked("the quota is used up; add credit, or wait for it to reset"),
                            _ => Fault::Unavailable(cause),
                        });
                    };
                    pause.notice.iter().for_each(|notice| hooks.warn(&format!("{notice} {cause}")));
                    tokio::time::sleep(pause.length).await;
                }
            }
        }
    }
}

impl Remote {
    /// A failure comes with what it may have been billed for.
    async fn try_once(
        &self,
        wire: Wire,
        request: Request<'_>,
        sent: &Map<String, Value>,
        quirks: &Quirks,
    ) -> Result<Answer, (Failure, Option<Usage>)> {
        let refuse = |error: &dyn std::fmt::Display, usage| (Failure::new(Kind::Rejected, error.to_string()), usage);
        let origin = self.name.to_string();
        let replay = Replay { origin: &origin, quirks, stale_turns: request.stale_turns };
        let body = wire.body(sent, request, replay).map_err(|error| refuse(&error, None))?;
        let headers = wire.headers(self.key.as_deref(), &self.own_headers).map_err(|error| refuse(&error, None))?;
        let post = self.client.post(wire.url(&self.base_url, self.provider)).headers(headers).body(body);

        let (started, began_at) = (Stopwatch::start(), jiff::Timestamp::now());
        let draft = Draft { takes_filtered: request.is_one_off, ..Draft::default() };
        let mut exchange = Exchange {
            provider: self.provider,
            wire,
            retry_policy: self.retry_policy,
            draft,
            status: None,
            has_events: false,
        };
        let result = exchange.run(post).await;
        let Exchange { mut draft, status, has_events, .. } = exchange;
        // A web page comes with a 200 too, and a proxy of plain HTTP gives its own 5xx for a host that is not there.
        let may_be_proxys = self.proxy.is_some() && self.base_url.scheme() == "http";
        let is_busy = |status: StatusCode| status.as_u16() == 429 || (status.is_server_error() && !may_be_proxys);
        self.server.is_known.fetch_or(has_events || status.is_some_and(is_busy), Ordering::Relaxed);
        let is_billed = draft.has_begun || draft.usage.is_some();
        let version = draft.version.take().map(|version| one_line(&self.secrets.redact(&version), 200));
        let (counted, service_tier) = (draft.usage, ServiceTier::named(draft.service_tier.as_deref()));
        let mut reply = draft.into_reply(origin.clone(), cap_of(sent).map(|(_, cap)| cap));
        let usage =
            counted.filter(|usage| usage.input > 0).unwrap_or_else(|| Usage::estimate(request.size(), reply.size()));
        // Another server's `cost` may be in any unit.
        let listed_name = ModelName { provider: self.provider.name.into(), ..self.name.clone() };
        let stated_nano_usd = usage.stated_nano_usd.filter(|_| prices::is_stated(&listed_name));
        let usage = Usage { service_tier, stated_nano_usd, began_at: Some(began_at), ..usage };
        match result {
            Ok(()) => {}
            // A free retry would favour the models behind such servers.
            Err(failure) if failure.kind == Kind::UnparsedCall && !request.tools.is_empty() => {
                reply = Reply { has_unparsed_call: true, ..Reply::default() };
            }
            Err(mut failure) => {
                if let Some(proxy) = self.proxy.as_ref().filter(|_| status.is_none() || may_be_proxys) {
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

    fn warn_of_doubts(&self, request: Request<'_>, Answer { reply, usage, .. }: &Answer, hooks: &mut dyn CallHooks) {
        // No tokenizer packs ordinary text and code this tightly.
        const IMPOSSIBLE_BYTES_PER_TOKEN: u64 = 10;
        if usage.estimated && !reply.has_unparsed_call {
            hooks.warn(&format!("{} reports no usage, so its tokens and cost are estimated", self.name));
        } else if usage.input < request.size() as u64 / IMPOSSIBLE_BYTES_PER_TOKEN {
            hooks.warn(&format!(
                "{} counts far fewer prompt tokens than it was sent: the server may be truncating the prompt; \
                 raise its context size, and give it with `--set context_window=N`",
                self.name
            ));
        }
        if reply.cut_off && !request.tools.is_empty() {
            let role = request.role.to_string().to_lowercase();
            hooks.warn(&format!(
                "the output cap of {} tokens cut a reply of {}; `--set {role}.max_tokens=N` raises it",
                request.output_cap, self.name
            ));
        }
    }
}
