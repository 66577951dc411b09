//! A model's turns: a line each, which opens to the whole reply and its results.

use maud::{Markup, html};
use serde_json::Value;

use super::run_view::{Part, StepView};
use crate::protocol::message::{Entry, ToolCall, Turn};
use crate::report::timeline::{Segment, reasoning};
use crate::util::text::{head, is_blank, one_line};

/// A larger turn is fetched when it is opened, so that a long run's page stays light.
const MAX_INLINE_BYTES: usize = 8 << 10;
const PREVIEW_BYTES: usize = 200;

pub fn worker_turns(place: &StepView<'_>, segment: &Segment<'_>) -> Markup {
    let mut number = segment.turns_before as usize;
    let mut numbered = |entry: &Entry| {
        let Entry::Turn(turn) = entry else { return self::entry(entry) };
        number += 1;
        let size = turn.reply.size() + turn.results.iter().map(|result| result.len()).sum::<usize>();
        html! {
            details.turn id=(place.anchor(format!("E{number}"))) {
                summary { span.label { "E" (number) } (preview(turn)) }
                @if size > MAX_INLINE_BYTES && !place.run.is_static { (place.deferred(Part::Turn, number)) } @else { (whole(turn)) }
            }
        }
    };
    html! {
        @for entry in segment.entries { (numbered(entry)) }
        @if segment.entries.is_empty() { p.quiet { "No turns" } }
    }
}

pub fn entry(entry: &Entry) -> Markup {
    match entry {
        Entry::Turn(turn) => whole(turn),
        said => html! { p.notice { (said.user_parts().concat()) } },
    }
}

fn preview(turn: &Turn) -> Markup {
    let line = |text: &str| one_line(head(text, 4 * PREVIEW_BYTES), PREVIEW_BYTES);
    let Some(call) = turn.reply.calls.first() else {
        let text = &turn.reply.text;
        return html! { span.preview { @if is_blank(text) { i { "No reply" } } @else { (line(text)) } } (cut_off(turn)) };
    };
    let first_line = turn.results.first().and_then(|result| result.lines().next()).unwrap_or_default();
    let exit = first_line.strip_prefix("[exit ").and_then(|rest| rest.split_once(']')).map(|(code, _)| code);
    html! {
        code.tool { (line(&call.name)) }
        code.preview { (line(&call.subject())) }
        @if let Some(code) = exit { span.status.bad[code != "0"] { "exit " (line(code)) } }
        @if first_line.starts_with("error:") { span.status.bad { "error" } }
        (cut_off(turn))
    }
}

fn cut_off(turn: &Turn) -> Markup {
    html! { @if turn.reply.cut_off { span.status.bad { "output cap" } } }
}

pub fn whole(turn: &Turn) -> Markup {
    html! {
        div.whole {
            @if let Some(thought) = reasoning(&turn.reply) { h5 { "Reasoning" } pre.quiet { (thought) } }
            @if !is_blank(&turn.reply.text) { pre.said { (turn.reply.text) } }
            @for (place, call) in turn.reply.calls.iter().enumerate() {
                (arguments(call))
                @if let Some(result) = turn.results.get(place) { h5 { "Result" } pre { (result) } }
            }
        }
    }
}

fn arguments(call: &ToolCall) -> Markup {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    html! {
        @match call.parsed_arguments() {
            Ok(arguments) if !arguments.is_empty() => {
                @for (name, value) in &arguments { h5 { (call.name) " · " (name) } pre { (text(value)) } }
            }
            Ok(_) => h5 { (call.name) },
            Err(_) => { h5 { (call.name) " · not JSON" } pre { (call.arguments) } }
        }
    }
}
