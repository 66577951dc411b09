//! The Reporter's four-part report.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::citation::Citations;
use crate::util::text::is_blank;

pub const FIELDS: [&str; 4] = [
    "task_context_and_constraints",
    "work_history_and_current_state",
    "verification_and_evidence",
    "open_issues_and_uncertainty",
];

/// The most citation errors that the Reporter is told of.
const MAX_ERRORS: usize = 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sections {
    pub task_context_and_constraints: String,
    pub work_history_and_current_state: String,
    pub verification_and_evidence: String,
    pub open_issues_and_uncertainty: String,
}

/// A report whose fields are all written and whose citations all name real turns.
#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    sections: Sections,
    cited: Vec<u32>,
}

impl Report {
    /// Checks the arguments of a `round_report` call against a history of `turn_count` turns.
    pub fn validate(arguments: &Map<String, Value>, turn_count: u32) -> Result<Self, Vec<String>> {
        let mut errors = Vec::new();
        let texts = FIELDS.map(|field| match arguments.get(field) {
            Some(Value::String(text)) if !is_blank(text) => text.as_str(),
            Some(_) => {
                errors.push(format!("`{field}` must be a string that is not blank"));
                ""
            }
            None => {
                errors.push(format!("`{field}` is missing"));
                ""
            }
        });
        let citations = Citations::find(texts, turn_count);
        errors.extend(citations.errors.iter().take(MAX_ERRORS).map(ToString::to_string));
        if turn_count > 0 && citations.turns.is_empty() && citations.errors.is_empty() {
            errors.push(format!("no turn is cited; the labels run from [E1] to [E{turn_count}]"));
        }
        if !errors.is_empty() {
            return Err(errors);
        }
        let [context, history, evidence, issues] = texts.map(str::to_owned);
        let sections = Sections {
            task_context_and_constraints: context,
            work_history_and_current_state: history,
            verification_and_evidence: evidence,
            open_issues_and_uncertainty: issues,
        };
        Ok(Self { sections, cited: citations.turns.into_iter().collect() })
    }

    /// A report that was accepted before, with the turns that it was then found to cite.
    pub fn recorded(arguments: Map<String, Value>, cited: Vec<u32>) -> serde_json::Result<Self> {
        Ok(Self { sections: serde_json::from_value(arguments.into())?, cited })
    }

    pub fn sections(&self) -> &Sections {
        &self.sections
    }

    /// Turn numbers, from 1, in conversation order.
    pub fn cited(&self) -> &[u32] {
        &self.cited
    }
}
