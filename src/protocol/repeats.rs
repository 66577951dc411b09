//! Some servers refuse a history in which the same call is made again and again, as a Worker that polls makes it.
//! The repeats are then folded in what is sent. Each has run, and has cost its turn.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::message::{Entry, Turn};

/// Which repeats of a call are replaced by the last of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Folding {
    InARow,
    Anywhere,
}

/// A key that is the same for calls that differ only in spacing or in the order of their arguments.
fn identity(turn: &Turn) -> Option<String> {
    let call = turn.reply.calls.first()?;
    let mut arguments = call.parsed_arguments().unwrap_or_default();
    arguments.sort_keys();
    Some(format!("{} {}", call.name, serde_json::Value::from(arguments)))
}

/// Folds all but the newest `newest_kept` turns. Later turns change nothing before them, so a provider's cache holds.
pub fn fold(entries: Vec<Entry>, folding: Folding, newest_kept: usize) -> Vec<Entry> {
    let turns = entries.iter().enumerate().filter_map(|(position, entry)| Some((position, entry.as_turn()?)));
    // For each distinct call, the position of its last turn, which is the one that is kept.
    let mut kept = HashMap::new();
    let mut repeats = vec![Some(0_usize); entries.len()];
    for (position, turn) in turns.rev().skip(newest_kept) {
        let Some(identity) = identity(turn) else { continue };
        if let Some(&later) = kept.get(&identity) {
            let count: Option<usize> = repeats[later];
            repeats[later] = count.map(|count| count + 1);
            repeats[position] = None;
            continue;
        }
        if folding == Folding::InARow {
            kept.clear();
        }
        kept.insert(identity, position);
    }
    let note = |(entry, repeats): (Entry, Option<usize>)| match (entry, repeats?) {
        (Entry::Turn(turn), count @ 1..) => {
            let note = format!("[you made this same call {} times; only the last is shown]", count + 1);
            let results = turn.results.iter().map(|result| format!("{note}\n{result}").into()).collect();
            Some(Entry::Turn(Turn { results, ..turn }))
        }
        (entry, _) => Some(entry),
    };
    entries.into_iter().zip(repeats).filter_map(note).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::message::{Reply, ToolCall};

    fn folded(calls: &str, folding: Folding, newest_kept: usize) -> String {
        let turn = |name: char| {
            let reply = Reply { calls: vec![ToolCall::new("id".into(), name.into(), "{}".into())], ..Reply::default() };
            Entry::Turn(Turn { results: ["".into()].into_iter().collect(), ..Turn::of(reply) })
        };
        let shown = |turn: &Turn| {
            turn.reply.calls[0].name.clone() + &String::from_iter(turn.results[0].matches(char::is_numeric))
        };
        fold(calls.chars().map(turn).collect(), folding, newest_kept)
            .iter()
            .filter_map(Entry::as_turn)
            .map(shown)
            .collect()
    }

    #[test]
    fn the_last_of_each_run_stands_for_it() {
        assert_eq!(folded("aaabaa", Folding::InARow, 0), "a3ba2");
        assert_eq!(folded("aaabaaaa", Folding::InARow, 2), "a3ba2aa");
        assert_eq!(folded("ababab", Folding::InARow, 0), "ababab");
        assert_eq!(folded("ababab", Folding::Anywhere, 0), "a3b3");
    }
}
