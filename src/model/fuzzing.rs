//! The fuzz target for the stream parsers.

use serde_json::{Map, Value};

use super::Request;
use super::failure::RequestFailure;
use super::quirks::Quirks;
use super::wire::{PartialReply, Replay, Wire};
use crate::protocol::message::{Conversation, Entry, Role, Turn};
use crate::protocol::sampling::{Api, Sampling};

const WIRES: [Wire; 3] = [Wire(Api::Chat), Wire(Api::Responses), Wire(Api::Messages)];

/// Reads each line as an event of every wire format. Whatever reply results can be sent back as valid JSON.
pub fn feed_stream(text: &str) {
    let sent = Map::from_iter([("max_tokens".into(), 8192.into())]);
    let mut quirks = Quirks::default();
    let sampling = Sampling::default();
    quirks.adapt_to(&RequestFailure::of_body("zai", 400, text, None), &sent, &sampling);
    for wire in WIRES {
        let mut partial = PartialReply::default();
        text.lines().for_each(|line| drop(wire.read_event(&mut partial, line)));
        let reply = partial.into_reply("origin".into(), Some(8192));
        let turn = Turn { results: reply.calls.iter().map(|_| "result".into()).collect(), reply: reply.into() };
        let conversation = &Conversation { system: "system".into(), entries: vec![Entry::Turn(turn)] };
        let request = Request::one_off(Role::Worker, conversation, &sampling);
        for wire in WIRES {
            let body = wire.body(&sent, request, Replay { origin: "origin", quirks: &quirks, stale_turns: 0 });
            assert!(body.is_ok_and(|body| serde_json::from_slice::<Value>(&body).is_ok()));
        }
    }
}
