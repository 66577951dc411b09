//! The stream parsers' share of fuzzing.

use serde_json::{Map, Value};

use super::draft::Draft;
use super::failure::Failure;
use super::quirks::Quirks;
use super::{Request, anthropic, chat};
use crate::protocol::message::{Conversation, Entry, Role, Turn};

/// Reads each line as an event of both wire formats. Whatever reply results can be sent back as valid JSON.
pub fn feed_stream(text: &str) {
    let sent = Map::from_iter([("max_tokens".into(), 8192.into())]);
    Quirks::default().learn(&Failure::of_body("zai", 400, text, None), &sent, &Map::new());
    for absorb in [chat::absorb, anthropic::absorb] {
        let mut draft = Draft::default();
        text.lines().for_each(|line| drop(absorb(&mut draft, line)));
        let reply = draft.into_reply("origin".into(), Some(8192));
        let turn = Turn { results: reply.calls.iter().map(|_| "result".into()).collect(), reply: reply.into() };
        let conversation = &Conversation { system: "system".into(), entries: vec![Entry::Turn(turn)] };
        let request = Request {
            role: Role::Worker,
            conversation,
            tools: &[],
            sampling: &<_>::default(),
            output_cap: 1,
            seed: None,
            is_one_off: false,
        };
        for body in [chat::body, anthropic::body] {
            let body = body(&sent, request, Some("origin"));
            assert!(body.is_ok_and(|body| serde_json::from_slice::<Value>(&body).is_ok()));
        }
    }
}
