//! The parts of a question's user message: the Packet, and four options under their letters.

use std::ops::Range;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::question::{Letter, Question};
use crate::protocol::contract::Contract;
use crate::runner::single_call::Message;
use crate::util::text::is_blank;

const HEADING: &str = "# Candidate control decisions";
const SYSTEM: &str = include_str!("../../prompts/type1/question_system.md");
const CLOSING: &str = include_str!("../../prompts/type1/question_closing.md");

pub struct QuestionLayout<'a> {
    pub packet: &'a str,
    pub options: Vec<Value>,
    spans: Vec<Range<usize>>,
}

impl<'a> QuestionLayout<'a> {
    pub fn of(question: &'a Question) -> Result<Self> {
        Self::split(question.text()).with_context(|| format!("{}: cannot find the four options", question.place))
    }

    /// The task and the quoted turns may hold the same headings, so the last one counts, and each option is
    /// stepped over whole.
    fn split(text: &'a str) -> Result<Self> {
        let heading = lines_equal_to(text, HEADING).last().with_context(|| format!("no line says `{HEADING}`"))?;
        let mut layout = Self { packet: &text[..heading.start], options: Vec::new(), spans: Vec::new() };
        let mut at = heading.end;
        for letter in Letter::ALL {
            let title = format!("## {letter}");
            at += lines_equal_to(&text[at..], &title).next().with_context(|| format!("no line says `{title}`"))?.end;
            at = text.len() - text[at..].trim_start().len();
            let mut values = serde_json::Deserializer::from_str(&text[at..]).into_iter::<Value>();
            let option = values.next().and_then(Result::ok).with_context(|| format!("no JSON follows `{title}`"))?;
            layout.options.push(option);
            layout.spans.push(at..at + values.byte_offset());
            at += values.byte_offset();
        }
        Ok(layout)
    }
}

fn lines_equal_to<'a>(text: &'a str, wanted: &'a str) -> impl Iterator<Item = Range<usize>> + 'a {
    let spans = text.split_inclusive('\n').scan(0, |start, line| {
        *start += line.len();
        Some(*start - line.len()..*start)
    });
    spans.filter(move |span| text[span.clone()].trim_end() == wanted)
}

/// A question's messages, laid out as the authors' are. `options` are four.
pub fn compose<'a>(packet: &str, options: impl Iterator<Item = &'a Contract>, sample_id: &str) -> Vec<Message> {
    let mut text = format!("{}\n\n{HEADING}\n\n", packet.trim_end());
    for (letter, option) in Letter::ALL.into_iter().zip(options) {
        text += &format!("## {letter}\n\n{:#}\n\n", stored_shape(option, sample_id));
    }
    Message::pair(SYSTEM.trim(), &(text + CLOSING.trim()))
}

/// The authors' options are in the shape that their harness stores, not the one that a Controller writes.
fn stored_shape(contract: &Contract, sample_id: &str) -> Value {
    let mut option = json!({
        "control_decision": {"action": contract.action(), "rationale": contract.rationale()},
        "sample_id": sample_id,
        "schema_version": "looparena.loop_contract.v1",
    });
    if let Some(assignment) = contract.assignment() {
        let instruction = &assignment.worker_instruction;
        option["control_instruction"] = json!({
            "goal": instruction.goal,
            "required_actions": instruction.required_outcomes,
            "disallowed_actions": instruction.prohibited_actions,
            "notes_for_worker": Vec::from_iter(Some(&instruction.context).filter(|context| !is_blank(context))),
            "completion_condition": instruction.completion_condition,
        });
        option["protected_invariants"] = json!(assignment.protected_invariants);
        option["verification_plan"] = json!({"acceptance_condition": assignment.verification_acceptance_condition});
    }
    option.sort_all_objects();
    option
}

/// Rotates each question's options, so that the right answer falls evenly on the four letters. No other byte changes,
/// and a question's rotation depends only on those before it.
pub fn shuffle(questions: &mut [Question]) -> Result<()> {
    let mut seen = [0; 4];
    for question in questions {
        seen[question.ideal.index()] += 1;
        let places = seen[question.ideal.index()] % 4;
        let text = question.text();
        let spans = QuestionLayout::of(question)?.spans;
        let mut rotated = String::with_capacity(text.len());
        let mut at = 0;
        for (position, span) in spans.iter().enumerate() {
            rotated.extend([&text[at..span.start], &text[spans[(position + 4 - places) % 4].clone()]]);
            at = span.end;
        }
        rotated += &text[at..];
        question.set_text(rotated);
        question.ideal = Letter::ALL[(question.ideal.index() + places) % 4];
    }
    Ok(())
}
