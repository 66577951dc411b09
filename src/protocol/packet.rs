//! The Evidence Packet: a report, the turns that it cites and the budget. No model builds it.

use std::ops::RangeInclusive;

use serde::Serialize;

use super::additions::Additions;
use super::compaction::Retention;
use super::contract::Action;
use super::limits::TurnBudget;
use super::message::{Conversation, Turn};
use super::report::{Report, Sections};
use crate::util::text::clip;

/// All that a Controller learns in one cycle.
#[derive(Clone, Debug)]
pub struct Packet {
    /// `None` after the orientation.
    pub previous_action: Option<Action>,
    /// `None` when there is no Reporter.
    pub report: Option<Sections>,
    pub evidence: Vec<(u32, Turn)>,
    pub budget: TurnBudget,
    pub additions: Additions,
}

/// Cited turns with consecutive numbers.
#[derive(Serialize)]
pub struct EvidenceGroup {
    pub label: String,
    /// `None` once compaction has taken the turns away.
    pub text: Option<String>,
}

impl Packet {
    pub fn compile(
        report: &Report,
        history: &Conversation,
        previous_action: Option<Action>,
        budget: TurnBudget,
    ) -> Self {
        let is_cited = |(number, _): &(u32, &Turn)| report.cited().binary_search(number).is_ok();
        let cited = (1..).zip(history.turns()).filter(is_cited);
        let evidence = cited.map(|(number, turn)| (number, turn.clone())).collect();
        Self {
            previous_action,
            report: Some(report.sections().clone()),
            evidence,
            budget,
            additions: Additions::default(),
        }
    }

    /// A Packet for a run with no Reporter: every turn since the last Packet, in place of a report.
    pub fn unreported(
        history: &Conversation,
        turns: RangeInclusive<u32>,
        previous_action: Option<Action>,
        budget: TurnBudget,
    ) -> Self {
        let new = (1..).zip(history.turns()).filter(|(number, _)| turns.contains(number));
        Self {
            previous_action,
            report: None,
            evidence: new.map(|(number, turn)| (number, turn.clone())).collect(),
            budget,
            additions: Additions::default(),
        }
    }

    pub fn evidence_groups(&self, retention: Retention) -> Vec<EvidenceGroup> {
        let group = |turns: &[(u32, Turn)]| {
            let label = match turns {
                [(first, _), .., (last, _)] => format!("E{first}–E{last}"),
                _ => turns.iter().map(|(number, _)| format!("E{number}")).collect(),
            };
            let whole = || turns.iter().map(|(number, turn)| transcribe(*number, turn)).collect::<String>();
            EvidenceGroup { label, text: retained(retention, whole) }
        };
        self.evidence.chunk_by(|a, b| a.0 + 1 == b.0).map(group).collect()
    }
}

/// As much of a piece of evidence as compaction leaves.
pub fn retained(retention: Retention, whole: impl FnOnce() -> String) -> Option<String> {
    match retention {
        Retention::Whole => Some(whole()),
        Retention::Clipped(bytes) => Some(clip(&whole(), bytes).into_owned()),
        Retention::Expired | Retention::Dropped => None,
    }
}

/// A turn as other roles read it, without its reasoning. What the Worker or its tools wrote is
/// indented, so that it cannot pass for a label.
pub fn transcribe(number: u32, turn: &Turn) -> String {
    let mut text = String::new();
    let mut section = |heading: &str, body: &str| {
        text.extend([&format!("[E{number}] "), heading, "\n"]);
        text.extend(body.lines().flat_map(|line| ["  ", line, "\n"]));
    };
    if !turn.reply.visible_text().is_empty() || turn.reply.calls.is_empty() {
        section("Worker said:", turn.reply.visible_text());
    }
    for (call, result) in turn.interactions() {
        section(&format!("Worker called {}:", call.name.escape_debug()), &call.arguments);
        section("Tool result:", result);
    }
    text
}
