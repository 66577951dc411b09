//! A model in a role: fits each request to its window, asks, and records the reply.

use std::borrow::Cow;
use std::sync::Arc;

use anyhow::Context;

use super::context::RunContext;
use super::conversation_cache::{ConversationCache, Rendered};
use super::{LoopExit, LoopResult, Suspension, budget, end};
use crate::journal::{Call, Episode, Event};
use crate::model::{Answer, CallHooks, Fault, Model, Request, caching};
use crate::protocol::additions::DEFAULT_MEMBER;
use crate::protocol::compaction::{Compaction, Window};
use crate::protocol::ending::{Ending, Unscored};
use crate::protocol::message::{Conversation, Reply, Role, Thought};
use crate::protocol::money::Usage;
use crate::protocol::prompts::PromptError;
use crate::protocol::repeats::{self, Folding};
use crate::protocol::sampling::Sampling;
use crate::protocol::tools;

/// Each refusal takes at least 15% off the window that is assumed, or adapts the history in a new way.
const MAX_REFUSALS: u32 = 24;

#[derive(Clone)]
pub struct RoleModel {
    pub role: Role,
    pub model: Arc<dyn Model>,
    pub sampling: Sampling,
    pub output_cap: u32,
    /// The context window in tokens, if the user or a price table gives it.
    pub window: Option<u32>,
    /// The roles that this same model plays, this one included.
    pub roles: Vec<Role>,
}

/// A conversation of `units` turns or cycles, which `render` builds for a given compaction.
pub struct ConversationView<'a> {
    pub units: usize,
    pub render: &'a (dyn Fn(&Episode, Compaction) -> Result<Conversation, PromptError> + Sync),
}

fn unscored(cause: impl std::fmt::Display) -> Suspension {
    Suspension::new(Unscored::ProviderError, cause)
}

fn rejected(cause: impl std::fmt::Display) -> Suspension {
    Suspension { is_rejection: true, ..unscored(cause) }
}

/// For a fault that no change to the request gets past.
pub(super) fn suspension_of(fault: Fault, context: &RunContext<'_>) -> Suspension {
    match fault {
        Fault::Rejected(cause)
        | Fault::StaleReasoning(cause)
        | Fault::RepeatedCalls(cause)
        | Fault::Overflow { cause, .. } => rejected(cause),
        Fault::Blocked { cause, reopens_in } => Suspension { reopens_in, ..unscored(cause).blocking() },
        Fault::Unavailable(cause) => unscored(cause),
        Fault::Withheld => context.hooks.admit().err().unwrap_or_else(|| unscored(fault)),
    }
}

impl RoleModel {
    pub(super) async fn ask(
        &self,
        context: &mut RunContext<'_>,
        view: ConversationView<'_>,
        cache: &mut ConversationCache,
    ) -> LoopResult<Arc<Reply>> {
        budget::check(context)?;
        let role = self.role;
        let compaction = context.episode()?.compactions[self.role];
        let mut limit = None;
        cache.catch_up(context.episode()?.entries(role));
        match self.ask_until_it_fits(context, &view, cache, &mut limit).await {
            // The model could have taken the request, so the run waits for a higher limit with its context whole.
            Err(LoopExit::Ended(Ending::ContextOverflow, _)) if self.imposed_window(context).is_some() => {
                context.note(&Event::Compacted { role, compaction })?;
                let limit = limit.map(|cause| format!(": {cause}")).unwrap_or_default();
                Err(LoopExit::Suspended(rejected(format!(
                    "no request of the {role} fits the account's or a proxy's limit{limit}"
                ))))
            }
            asked => asked,
        }
    }

    /// `limit` is set to the server's message, if an account or a proxy limits the request's size.
    async fn ask_until_it_fits(
        &self,
        context: &mut RunContext<'_>,
        view: &ConversationView<'_>,
        cache: &mut ConversationCache,
        limit: &mut Option<String>,
    ) -> LoopResult<Arc<Reply>> {
        let role = self.role;
        let seed = Some(context.seed(role)?);
        let run = context.state().key.as_ref().context("the run is not open")?.id();
        let cache_key =
            blake3::hash(format!("{run}\0{role}{}", self.member(context).unwrap_or_default()).as_bytes()).to_hex();
        for refusals in 0..MAX_REFUSALS {
            let window = self.window(context);
            let output_cap = window.output_cap(self.output_cap);
            let byte_limit = window.byte_limit(role, output_cap).saturating_sub(tools::size_for(role));
            // Until the server has counted some tokens, it is the better judge of what fits.
            let is_guess = refusals == 0 && window.bytes_per_token.is_none();
            self.fit(context, view, cache, byte_limit, is_guess)?;
            let episode = context.episode()?;
            let compaction = episode.compactions[role];
            let rendered = cache.rendered(compaction, || (view.render)(episode, compaction))?;
            let (conversation, conversation_size) = self.folded(episode, rendered);
            let stale_turns = self.stale_turns(episode, &conversation);
            let meters = &episode.meters;
            let request = Request {
                role,
                conversation: &conversation,
                conversation_size,
                tools: tools::offered_to(role),
                sampling: &self.sampling,
                output_cap,
                seed,
                is_one_off: false,
                cache_key: Some(&cache_key[..32]),
                has_long_waits: caching::has_long_waits(role, &meters[Role::Worker].calls, &meters[role].calls),
                stale_turns,
                body_cache: (role == Role::Worker).then_some(&rendered.body),
            };
            let adjustment = match self.model.complete(request, &mut CallRecorder { context, role }).await {
                Ok(answer) => {
                    let request_bytes = request.size();
                    return self.record(context, answer, request_bytes, cache).await;
                }
                Err(Fault::Overflow { window: stated, is_imposed, cause }) => {
                    if is_imposed {
                        tracing::warn!(
                            "an account's or a proxy's limit makes requests shorter than the model could take, \
                             so these scores are for a smaller window"
                        );
                        *limit = Some(cause);
                    }
                    Event::Overflowed {
                        role,
                        window: window.after_overflow(stated, request.size(), output_cap),
                        is_imposed,
                    }
                }
                Err(Fault::StaleReasoning(_)) if stale_turns < conversation.turns().count() => {
                    Event::ReasoningDropped { role }
                }
                Err(Fault::RepeatedCalls(cause)) => match self.next_folding(context)? {
                    Some(folding) => Event::RepeatsFolded { role, folding },
                    None => return Err(LoopExit::Suspended(rejected(cause))),
                },
                Err(fault) => return Err(LoopExit::Suspended(suspension_of(fault, context))),
            };
            context.record(adjustment).await?;
        }
        end(Ending::ContextOverflow, format!("the server refused each request of the {role} as too long"))
    }

    /// Its name in a team, unless it is the default member or no Worker.
    fn member<'a>(&self, context: &'a RunContext<'_>) -> Option<&'a str> {
        Some(context.state().member()).filter(|name| self.role == Role::Worker && *name != DEFAULT_MEMBER)
    }

    /// The window and the imposed window that the run has learned in each role of this model, its own role first.
    fn learned(&self, context: &RunContext<'_>) -> Vec<(Window, Option<u32>)> {
        let state = context.state();
        let of_role = |role: &Role| (state.windows[*role], state.imposed_windows[*role]);
        match self.member(context) {
            Some(name) => Vec::from_iter(state.member_models.get(name).map(|it| (it.window, it.imposed_window))),
            None => [&self.role].into_iter().chain(&self.roles).map(of_role).collect(),
        }
    }

    fn imposed_window(&self, context: &RunContext<'_>) -> Option<u32> {
        self.learned(context).into_iter().filter_map(|(_, imposed)| imposed).min()
    }

    fn window(&self, context: &RunContext<'_>) -> Window {
        let windows = self.learned(context);
        let learned = windows.iter().filter_map(|(window, _)| window.tokens);
        let measured = windows.iter().find_map(|(window, _)| window.bytes_per_token);
        Window {
            tokens: learned.chain(self.window).chain(self.imposed_window(context)).min(),
            bytes_per_token: measured,
        }
    }

    /// Records a further compaction, if the conversation is over `limit` bytes.
    fn fit(
        &self,
        context: &mut RunContext<'_>,
        view: &ConversationView<'_>,
        cache: &mut ConversationCache,
        limit: usize,
        is_guess: bool,
    ) -> LoopResult {
        let role = self.role;
        let episode = context.episode()?;
        let compaction = episode.compactions[role];
        let Rendered { conversation, size, .. } = cache.rendered(compaction, || (view.render)(episode, compaction))?;
        if *size <= limit {
            return Ok(());
        }
        match compaction.tighten(role, view.units, limit, |compaction| {
            (view.render)(episode, compaction).map_or(usize::MAX, |rendered| rendered.size())
        }) {
            Some(compaction) => {
                // Claude's thinking is bound to all that came before it, which compaction changes.
                let mut thoughts = conversation.turns().filter_map(|turn| turn.reply.reasoning.as_ref());
                if thoughts.any(|reasoning| matches!(reasoning.thought, Thought::Blocks(_))) {
                    context.note(&Event::ReasoningDropped { role })?;
                }
                Ok(context.note(&Event::Compacted { role, compaction })?)
            }
            None if is_guess => Ok(()),
            None => end(
                Ending::ContextOverflow,
                format!("the {role}'s request does not fit its window, even when compacted"),
            ),
        }
    }

    /// The conversation with its repeated calls folded, if the server has refused them, and its size.
    fn folded<'a>(&self, episode: &Episode, rendered: &'a Rendered) -> (Cow<'a, Conversation>, usize) {
        let Some((then, folding)) = episode.folded_at[self.role] else {
            return (Cow::Borrowed(&rendered.conversation), rendered.size);
        };
        let Conversation { system, entries } = rendered.conversation.clone();
        let folded =
            Conversation { system, entries: repeats::fold(entries, folding, self.replies_since(episode, then)) };
        let size = folded.size();
        (Cow::Owned(folded), size)
    }

    /// How many of the conversation's turns have reasoning that is no longer valid.
    fn stale_turns(&self, episode: &Episode, conversation: &Conversation) -> usize {
        let stale = |then| conversation.turns().count().saturating_sub(self.replies_since(episode, then));
        episode.reasoning_dropped_at[self.role].map_or(0, stale)
    }

    fn replies_since(&self, episode: &Episode, then: usize) -> usize {
        episode.replies(self.role).saturating_sub(then)
    }

    /// How to fold the repeated calls next. `None` if no more can be folded.
    fn next_folding(&self, context: &RunContext<'_>) -> LoopResult<Option<Folding>> {
        let episode = context.episode()?;
        Ok(match episode.folded_at[self.role] {
            None => Some(Folding::InARow),
            Some((then, folding)) if then < episode.replies(self.role) => Some(folding),
            Some((_, Folding::InARow)) => Some(Folding::Anywhere),
            Some((_, Folding::Anywhere)) => None,
        })
    }

    async fn record(
        &self,
        context: &mut RunContext<'_>,
        answer: Answer,
        request_bytes: usize,
        cache: &ConversationCache,
    ) -> LoopResult<Arc<Reply>> {
        let Answer { mut reply, usage, millis, sent, version } = answer;
        reply.make_call_ids_unique(context.episode()?.entries(self.role).len(), |id| cache.has_call_id(id));
        let reply = Arc::new(reply);
        let call = Call { usage, millis, request_bytes, sent, version, ..Call::default() };
        context.record(Event::Replied { role: self.role, reply: reply.clone(), call }).await?;
        Ok(reply)
    }
}

struct CallRecorder<'a, 'b> {
    context: &'a mut RunContext<'b>,
    role: Role,
}

impl CallHooks for CallRecorder<'_, '_> {
    fn may_start(&mut self) -> bool {
        self.context.hooks.admit().is_ok() && !self.context.is_broken()
    }

    fn failed(&mut self, cause: &str, usage: Option<Usage>) {
        // A journal that cannot be written stops the next try.
        self.context.note(&Event::CallFailed { role: self.role, cause: cause.to_owned(), usage }).ok();
    }
}
