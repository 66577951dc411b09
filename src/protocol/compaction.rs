//! Fitting a conversation into a model's window.
//!
//! A conversation is a sequence of units: turns for the Worker and the Reporter, cycles for the Controller. A
//! [`Compaction`] says how the oldest units are shortened. It changes what is sent, never what is stored, and it holds
//! until the next compaction, so that requests in between grow only by appending.

use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};

use super::message::{Entry, Reply, Role, ToolResults, Turn};
use crate::util::text::{Text, clip};

const EXPIRED: &str = "[result removed to save space; repeat the call if you need it]";
const TASK_ABOVE: &str = "[the task stands in full at the start]";
const CLIP_SIZES: [usize; 9] = [65_536, 32_768, 16_384, 8_192, 4_096, 2_048, 1_024, 512, 256];

/// A compaction aims at this share of the limit, so that compactions, which invalidate the provider's cache, are rare.
const TARGET_SHARE: f64 = 0.6;

/// How many units, from the start, are dropped, expired and clipped. Where several counts cover a unit, the first
/// applies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Compaction {
    pub dropped: usize,
    pub expired: usize,
    pub clipped: usize,
    pub clip_bytes: usize,
}

/// How much of one unit is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retention {
    Whole,
    /// Long texts keep only their two ends.
    Clipped(usize),
    /// Tool results, or a Packet's cited turns, are replaced by a short note.
    Expired,
    Dropped,
}

impl Compaction {
    pub fn retention(&self, unit: usize) -> Retention {
        match unit {
            _ if unit < self.dropped => Retention::Dropped,
            _ if unit < self.expired => Retention::Expired,
            _ if unit < self.clipped => Retention::Clipped(self.clip_bytes),
            _ => Retention::Whole,
        }
    }

    fn map_counts(self, change: impl Fn(usize) -> usize) -> Self {
        let [dropped, expired, clipped] = [self.dropped, self.expired, self.clipped].map(change);
        Self { dropped, expired, clipped, ..self }
    }

    /// The part of this compaction that applies to the first `units`.
    pub fn within(self, units: usize) -> Self {
        self.map_counts(|count| count.min(units))
    }

    /// The part of this compaction that applies after the first `units`.
    pub fn after(self, units: usize) -> Self {
        self.map_counts(|count| count.saturating_sub(units))
    }

    /// The mildest further compaction that fits `limit` bytes with room to grow, or `None` if none fits.
    pub fn tighten(
        self,
        role: Role,
        units: usize,
        limit: usize,
        size: impl Fn(Compaction) -> usize,
    ) -> Option<Compaction> {
        let older = units.saturating_sub(if role == Role::Controller { 1 } else { 6 });
        let all_but_last = units.saturating_sub(1);
        let compaction = |dropped: usize, expired: usize| Compaction {
            dropped: dropped.max(self.dropped),
            expired: expired.max(self.expired),
            ..self
        };
        let expiring: Vec<_> = (0..=older).map(|count| compaction(0, count)).collect();
        let dropping: Vec<_> = (0..=all_but_last).map(|count| compaction(count, older.max(count))).collect();
        let clipping = |dropped: usize, sizes: &[usize]| -> Vec<_> {
            let clip = |&clip_bytes| Compaction { clipped: units, clip_bytes, ..compaction(dropped, all_but_last) };
            sizes.iter().map(clip).collect()
        };
        let target = (limit as f64 * TARGET_SHARE) as usize;
        let mildest = |candidates: &[Compaction], bytes: usize| {
            candidates.get(candidates.partition_point(|compaction| size(*compaction) > bytes)).copied()
        };
        let harshest = || mildest(&clipping(all_but_last, &CLIP_SIZES), limit);
        if role == Role::Controller {
            // Earlier reports and decisions are the Controller's only memory, so they go last.
            return mildest(&expiring, target)
                .or_else(|| mildest(&expiring[older..], limit))
                .or_else(|| mildest(&clipping(0, &CLIP_SIZES[..6]), limit))
                .or_else(|| mildest(&dropping, target))
                .or_else(|| mildest(&dropping[all_but_last..], limit))
                .or_else(harshest);
        }
        mildest(&expiring, target)
            .or_else(|| mildest(&dropping, target))
            .or_else(|| mildest(&dropping, limit))
            .or_else(harshest)
    }

    /// After any compaction, a prompt that repeats the task refers to the first prompt instead.
    pub fn without_task(&self, prompt: &Entry) -> Entry {
        let shorten = |part: &Text| {
            let around =
                part.split_once("<overall_repository_task>").zip(part.split_once("</overall_repository_task>"));
            around.map_or(part.clone(), |((before, _), (_, after))| [before, TASK_ABOVE, after].concat().into())
        };
        match prompt {
            Entry::Prompt(parts) if *self != Self::default() => Entry::Prompt(parts.iter().map(shorten).collect()),
            other => other.clone(),
        }
    }

    /// Compacts a Worker's or Reporter's entries. The first prompt is always kept, and so is the prompt that the first
    /// remaining turn answers.
    pub fn apply(&self, entries: &[Entry]) -> Vec<Entry> {
        let mut kept = Vec::with_capacity(entries.len());
        let mut current_prompt = None;
        let mut unit = 0;
        for (position, entry) in entries.iter().enumerate() {
            match (entry, self.retention(unit)) {
                (Entry::Prompt(_), Retention::Dropped) if position > 0 => {
                    current_prompt = Some(self.without_task(entry))
                }
                (Entry::Prompt(_), _) if position > 0 => kept.push(self.without_task(entry)),
                (Entry::Notice(_), Retention::Dropped) => {}
                (Entry::Turn(_), Retention::Dropped) if unit + 1 < self.dropped => {}
                (Entry::Turn(_), Retention::Dropped) => {
                    kept.extend(current_prompt.take());
                    let note = format!("[the first {} turns were removed to save space]", self.dropped);
                    kept.push(Entry::Notice(note.into()));
                }
                (Entry::Turn(turn), retention) => kept.push(Entry::Turn(shorten(turn, retention))),
                _ => kept.push(entry.clone()),
            }
            unit += usize::from(entry.as_turn().is_some());
        }
        kept
    }
}

fn shorten(turn: &Turn, retention: Retention) -> Turn {
    static ONE_EXPIRED: LazyLock<ToolResults> = LazyLock::new(|| [EXPIRED.into()].into_iter().collect());
    let result = |result: &Text| match retention {
        Retention::Expired if result.len() > EXPIRED.len() => EXPIRED.into(),
        Retention::Clipped(bytes) => clip(result, bytes).into(),
        _ => result.clone(),
    };
    let reply = match retention {
        Retention::Clipped(bytes) if turn.reply.size() > bytes => Arc::new(clip_reply(&turn.reply, bytes)),
        _ => turn.reply.clone(),
    };
    // Nearly every turn takes one of the first two arms, which allocate nothing.
    let results = match (retention, &*turn.results) {
        (Retention::Whole, _) => turn.results.clone(),
        (Retention::Expired, [only]) if only.len() > EXPIRED.len() => ONE_EXPIRED.clone(),
        (_, results) => results.iter().map(result).collect(),
    };
    Turn { reply, results }
}

/// Reasoning stays as it is: providers check it against its signature.
fn clip_reply(reply: &Reply, bytes: usize) -> Reply {
    let mut reply = reply.clone();
    reply.text = clip(&reply.text, bytes).into_owned();
    for call in reply.calls.iter_mut().filter(|call| call.arguments.len() > bytes) {
        call.arguments = serde_json::json!({"shortened": clip(&call.arguments, bytes)}).to_string();
    }
    reply
}

/// What is known of the context window of one role's model.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Window {
    pub tokens: Option<u32>,
    /// As measured on the role's last request.
    pub bytes_per_token: Option<f64>,
}

impl Window {
    /// The output cap to ask for: at most a third of the window.
    pub fn output_cap(&self, wanted: u32) -> u32 {
        self.tokens.map_or(wanted, |tokens| wanted.min(tokens / 3).max(1))
    }

    fn assumed_bytes_per_token(&self) -> f64 {
        // A higher figure comes from a server that silently drops input, so it is capped.
        self.bytes_per_token.map_or(3.0, |measured| measured.clamp(1.0, 5.0))
    }

    /// The largest request worth sending, in bytes: the authors' sizes when the window is unknown.
    pub fn byte_limit(&self, role: Role, output_cap: u32) -> usize {
        match (self.tokens, role) {
            (Some(tokens), _) => {
                (f64::from(tokens.saturating_sub(output_cap)) * self.assumed_bytes_per_token() * 0.95) as usize
            }
            (None, Role::Controller) => 800_000,
            (None, Role::Worker | Role::Reporter) => 3_000_000,
        }
    }

    /// The window to assume after a server refused a request as too long. It always shrinks.
    pub fn after_overflow(&self, stated: Option<u32>, request_bytes: usize, output_cap: u32) -> u32 {
        let known = self.tokens.unwrap_or(u32::MAX);
        let refused = ((request_bytes as f64 / self.assumed_bytes_per_token()) as u32).saturating_add(output_cap);
        let guess = || (f64::from(refused.min(known)) * 0.85) as u32;
        stated.filter(|stated| *stated < known).unwrap_or_else(guess)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::message::{Conversation, ToolCall};

    fn history(turns: usize, result_bytes: usize) -> Vec<Entry> {
        let mut entries = vec![Entry::prompt("task")];
        for number in 0..turns {
            if number % 10 == 0 {
                entries.push(Entry::prompt(format!("assignment {}", number / 10)));
            }
            let call = ToolCall::new(number.to_string(), "search".into(), "{}".into());
            let reply = Arc::new(Reply { calls: vec![call], ..Reply::saying("x".repeat(100)) });
            entries.push(Entry::Turn(Turn { reply, results: ["y".repeat(result_bytes).into()].into_iter().collect() }));
        }
        entries
    }

    fn fit(entries: &[Entry], limit: usize) -> Option<(Compaction, Conversation)> {
        let view = |compaction: Compaction| Conversation { system: "".into(), entries: compaction.apply(entries) };
        let units = view(Compaction::default()).turns().count();
        let compaction =
            Compaction::default().tighten(Role::Worker, units, limit, |compaction| view(compaction).size())?;
        Some((compaction, view(compaction)))
    }

    #[test]
    fn old_results_go_before_whole_turns() {
        let (compaction, view) = fit(&history(40, 1000), 40_000).unwrap();
        assert!(compaction.dropped == 0 && compaction.expired > 0 && view.size() <= 24_000, "{compaction:?}");
        assert_eq!(view.turns().last().unwrap().results[0].len(), 1000);
    }

    #[test]
    fn the_task_and_the_assignment_in_force_outlive_their_turns() {
        let (compaction, view) = fit(&history(38, 1000), 5_000).unwrap();
        assert!(compaction.dropped > 30, "{compaction:?}");
        assert_eq!(view.entries[..2], [Entry::prompt("task"), Entry::prompt("assignment 3")]);
    }

    #[test]
    fn one_huge_result_is_clipped_and_an_impossible_limit_is_refused() {
        let (compaction, view) = fit(&history(3, 50_000), 10_000).unwrap();
        assert!(compaction.clip_bytes == 8_192 && view.size() <= 10_000, "{compaction:?}");
        assert!(fit(&history(3, 50_000), 100).is_none());
    }
}
