//! What the sections of a run's page share.

use std::fmt::Display;

use maud::{Markup, html};
use serde::Deserialize;

use crate::journal::{Regraded, RegradedStep, RunStatus};
use crate::protocol::ending::Unscored;
use crate::protocol::verdict::Scoring;
use crate::report::results::{JournalledRun, RunResult};
use crate::report::timeline::Timeline;
use crate::workspace::Store;

/// A large section of a run's page, which is fetched when it is opened.
#[derive(Clone, Copy, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Part {
    Turn,
    Packet,
    Diff,
}

pub struct RunView<'a> {
    pub timeline: Timeline<'a>,
    pub journalled: JournalledRun,
    /// Some process is at work on it.
    pub is_running: bool,
    pub scoring: Scoring,
    /// No server stands behind its page, which therefore holds every part.
    pub is_static: bool,
    /// The error is why no diff can be shown.
    pub store: Result<&'a Store, &'a str>,
}

impl RunView<'_> {
    pub fn regraded(&self, step: usize) -> Option<&RegradedStep> {
        self.journalled.regrade.as_ref().ok()?.as_ref()?.steps.get(step)
    }

    pub fn result(&self) -> RunResult {
        let outcome = &self.journalled.outcome;
        let has_no_fault = matches!(
            outcome.status,
            RunStatus::NotStarted | RunStatus::Suspended(Unscored::Interrupted | Unscored::CostCap, _)
        );
        match RunResult::of(outcome, self.scoring) {
            RunResult::Unscored if has_no_fault && self.timeline.plan.race.is_some() => RunResult::Uncounted,
            RunResult::Running if !self.is_running => RunResult::Unscored,
            result => result,
        }
    }

    pub fn name(&self) -> String {
        format!("{}, repeat {}", self.timeline.planned.method.label(), self.timeline.planned.key.repeat_id)
    }
}

/// One step of a run on a page.
pub struct StepView<'a> {
    pub run: &'a RunView<'a>,
    /// Tells apart the anchors of two runs on one page.
    pub side: &'a str,
    pub step: usize,
}

impl StepView<'_> {
    pub fn anchor(&self, name: impl Display) -> String {
        format!("{}s{}-{name}", self.side, self.step + 1)
    }

    /// The inside of a `details` that is fetched when it is opened. With no script it is a link.
    pub fn deferred(&self, part: Part, number: usize) -> Markup {
        let address = format!("/part/{part}/{}/{number}/{}", self.step + 1, self.run.timeline.planned.key.id());
        html! { div.later { a href=(address) { "Show the " (part) } } }
    }
}

pub fn duration(millis: u64) -> String {
    match millis / 1000 {
        0..60 => format!("{:.1} s", millis as f64 / 1e3),
        seconds @ 60..3600 => format!("{} min {} s", seconds / 60, seconds % 60),
        seconds => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
    }
}

pub fn pass_badge(name: &str, has_passed: bool) -> Markup {
    let result = if has_passed { RunResult::Passed } else { RunResult::Failed };
    html! { span class={ "badge " (result.class()) } { (result.glyph()) " " (name) " " (result) } " " }
}

pub fn regraded(again: &Regraded, scoring: Scoring) -> Markup {
    match again {
        Regraded::Verdict(seen) => {
            html! { p { (pass_badge("", seen.policy_pass.under(scoring.pass_policy))) span.quiet { (seen) } } }
        }
        Regraded::Unavailable(cause) => html! { p.quiet { "Could not be graded: " (cause) } },
    }
}
