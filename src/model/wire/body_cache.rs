//! Keeps the JSON of a conversation's turns from one request to the next, so that each turn is written once.
//!
//! A body is three spans of entries. The first and the last are written anew, since they hold the request's fields and
//! its cache markers. The one between them only grows.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::{Map, Value};

use super::{Replay, Span, Wire};
use crate::model::Request;
use crate::model::quirks::Quirks;
use crate::protocol::message::Entry;
use crate::protocol::sampling::Api;

/// The first span may grow by this much, as it does with a longer seed.
const SPARE_BYTES: usize = 256;

/// Any request may be written with it. One that does not continue the last is only slower.
#[derive(Default)]
pub struct BodyCache(Mutex<Option<Written>>);

struct Written {
    settings: Settings,
    entries: Vec<Entry>,
    /// The turns in and before `entries`.
    turns: usize,
    /// The last body, after some padding.
    buffer: Bytes,
    /// Where the messages of `entries` lie in it, each after a comma.
    start: usize,
    end: usize,
}

/// All but the entries themselves that decides how they are written.
#[derive(PartialEq)]
struct Settings {
    api: Api,
    origin: String,
    quirks: Quirks,
    stale_turns: usize,
    turns_before: usize,
}

impl BodyCache {
    pub(super) fn body(
        &self,
        wire: Wire,
        fields: &Map<String, Value>,
        request: Request<'_>,
        replay: Replay<'_>,
    ) -> serde_json::Result<Bytes> {
        let entries = request.conversation.entries.as_slice();
        let write = |from: usize, to: usize, turns_before: usize| {
            let span = Span { entries: &entries[from..to], is_first: from == 0, is_last: to == entries.len() };
            let replay = Replay { stale_turns: replay.stale_turns.saturating_sub(turns_before), ..replay };
            wire.format().write(fields, request, replay, span)
        };
        let boundaries = || (1..entries.len()).filter(|index| is_boundary(&entries[index - 1], &entries[*index]));
        let Some((first, last)) = boundaries().next().zip(boundaries().next_back()) else {
            return write(0, entries.len(), 0).map(Bytes::from);
        };
        let opening = write(0, first, 0)?;
        let opening = opening.strip_suffix(b"]}").unwrap_or(&opening);
        let settings = Settings {
            api: wire.0,
            origin: replay.origin.to_owned(),
            quirks: replay.quirks.clone(),
            stale_turns: replay.stale_turns,
            turns_before: turns_in(&entries[..first]),
        };
        let continues = |old: &Written| {
            let next = first + old.entries.len();
            old.settings == settings
                && old.start >= opening.len()
                && next <= last
                && is_boundary(&entries[next - 1], &entries[next])
                && old.entries.iter().zip(&entries[first..]).all(|(old, new)| is_same(old, new))
        };
        let mut kept = self.0.lock();
        let mut written = kept.take().filter(continues).unwrap_or_else(|| {
            let start = opening.len() + SPARE_BYTES;
            let turns = settings.turns_before;
            Written { settings, entries: Vec::new(), turns, buffer: vec![0; start].into(), start, end: start }
        });
        // This copies nothing once the last request has been sent.
        let mut buffer = Vec::from(std::mem::take(&mut written.buffer));
        buffer.truncate(written.end);
        let next = first + written.entries.len();
        if next < last {
            append_items(&mut buffer, &write(next, last, written.turns)?);
            written.entries.extend_from_slice(&entries[next..last]);
            written.turns += turns_in(&entries[next..last]);
            written.end = buffer.len();
        }
        append_items(&mut buffer, &write(last, entries.len(), written.turns)?);
        buffer.extend_from_slice(b"]}");
        let start = written.start - opening.len();
        buffer[start..written.start].copy_from_slice(opening);
        written.buffer = buffer.into();
        Ok(kept.insert(written).buffer.slice(start..))
    }
}

/// Between a call's result and the next reply, no API joins messages or puts one in.
fn is_boundary(before: &Entry, after: &Entry) -> bool {
    after.as_turn().is_some() && before.as_turn().is_some_and(|turn| turn.interactions().next().is_some())
}

fn turns_in(entries: &[Entry]) -> usize {
    entries.iter().filter_map(Entry::as_turn).count()
}

/// Nearly always decided by addresses, with no text read.
fn is_same(old: &Entry, new: &Entry) -> bool {
    let turns = old.as_turn().zip(new.as_turn());
    turns.is_some_and(|(old, new)| Arc::ptr_eq(&old.reply, &new.reply) && Arc::ptr_eq(&old.results, &new.results))
        || old == new
}

/// Adds the items of a JSON array that is not empty.
fn append_items(buffer: &mut Vec<u8>, array: &[u8]) {
    // Each run under way holds a body, so doubling would take much of a large panel's memory.
    if buffer.capacity() - buffer.len() <= array.len() {
        buffer.reserve_exact(array.len() + buffer.len() / 8);
    }
    buffer.extend_from_slice(b",");
    buffer.extend_from_slice(array.get(1..array.len() - 1).unwrap_or_default());
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::caching::{BREAKPOINT, CONTROL};
    use crate::protocol::compaction::Compaction;
    use crate::protocol::message::{Conversation, Reasoning, Reply, Role, ThinkingBlock, Thought, ToolCall, Turn};
    use crate::protocol::sampling::Sampling;

    fn any_entry(dice: &mut fastrand::Rng) -> Entry {
        let text = ["", "a \"word\"\n", &"long ".repeat(60)][dice.usize(..3)].to_owned();
        let block = || vec![ThinkingBlock { text_before: 0, calls_before: 0, block: json!({"type": "thinking"}) }];
        let thoughts = [Thought::Blocks(block()), Thought::Items(block()), Thought::ReasoningDetails(vec![json!(1)])];
        let reasoning = dice.choice(thoughts).map(|thought| Reasoning { origin: "origin".into(), thought });
        let count = [0, 1, 1, 2][dice.usize(..4)];
        let call = |_| ToolCall::new(dice.u32(..).to_string(), "search".into(), "{}".into());
        let calls: Vec<_> = (0..count).map(call).collect();
        match dice.usize(..8) {
            0 => Entry::prompt(text),
            1 => Entry::Notice(text.into()),
            _ => Entry::Turn(Turn {
                results: calls.iter().map(|_| text.as_str().into()).collect(),
                reply: Reply { calls, reasoning, ..Reply::saying(text) }.into(),
            }),
        }
    }

    #[test]
    fn a_body_is_the_same_with_a_cache_as_without() {
        let sampling = Sampling::default();
        let mut reused = 0;
        for seed in 0..60 {
            let mut dice = fastrand::Rng::with_seed(seed);
            let wire = Wire::ALL[seed as usize % 3];
            let marker = [CONTROL, BREAKPOINT, "other"][dice.usize(..3)];
            let model = ["anthropic/a", "qwen/q"][dice.usize(..2)];
            let cache = BodyCache::default();
            let mut history = vec![Entry::prompt("task")];
            let (mut compaction, mut quirks, mut stale_turns) = (Compaction::default(), Quirks::default(), 0);
            for _ in 0..40 {
                history.push(any_entry(&mut dice));
                let turns = dice.usize(..=turns_in(&history));
                match dice.usize(..30) {
                    0 => compaction.expired = turns,
                    1 => compaction.dropped = turns / 2,
                    2 => stale_turns = turns,
                    3 => quirks.needs_reply_after_results ^= true,
                    4 => quirks.refuses_reasoning ^= true,
                    _ => {}
                }
                let conversation = &Conversation { system: "system".into(), entries: compaction.apply(&history) };
                let padding = "x".repeat(dice.usize(..SPARE_BYTES + 50));
                let fields = [("model", json!(model)), (marker, json!({"type": "t"})), ("user", json!(padding))];
                let fields = fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
                let request = Request { is_one_off: false, ..Request::one_off(Role::Worker, conversation, &sampling) };
                let replay = Replay { origin: "origin", quirks: &quirks, stale_turns };
                let whole = wire.body(&fields, request, replay).unwrap();
                let cached = wire.body(&fields, Request { body_cache: Some(&cache), ..request }, replay).unwrap();
                assert_eq!(String::from_utf8_lossy(&cached), String::from_utf8_lossy(&whole), "seed {seed}");
                reused += cache.0.lock().as_ref().map_or(0, |written| written.entries.len());
            }
        }
        assert!(reused > 1000, "{reused}");
    }
}
