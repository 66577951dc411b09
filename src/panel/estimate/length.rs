//! The two lengths of a run that a panel with no pilot is priced at, since nothing says how long its own will be.

use super::paper::{self, Control};
use crate::protocol::message::Role;
use crate::protocol::money::Usage;
use crate::protocol::setting::Setting;

pub const SHORT_TURNS: u64 = 20;
/// A short run's conversation starts at this many tokens. Each turn adds an answer, and a tool's result of the same size.
const FIRST_INPUT: u64 = 3_000;
const OUTPUT: u64 = 500;
const SHORT_CALL_SECONDS: f64 = 10.0;

#[derive(Clone, Copy)]
pub enum Length {
    Short,
    AsInPaper,
}

impl Length {
    /// The mean call. In a short run, all but the last turn can be cached.
    pub fn call(self) -> Usage {
        let input = FIRST_INPUT + OUTPUT * (SHORT_TURNS - 1);
        match self {
            Self::Short => Usage { input, cached: input - 2 * OUTPUT, output: OUTPUT, ..Usage::default() },
            Self::AsInPaper => paper::usual_call(),
        }
    }

    /// How many of them the role makes. The roles share the calls in the same way at both lengths.
    pub fn calls(self, setting: Setting, control: Control, role: Role) -> f64 {
        let in_paper = |role| paper::calls(setting, control, role);
        match self {
            Self::Short => SHORT_TURNS as f64 * in_paper(role) / in_paper(Role::Worker),
            Self::AsInPaper => in_paper(role),
        }
    }

    pub fn call_seconds(self) -> f64 {
        match self {
            Self::Short => SHORT_CALL_SECONDS,
            Self::AsInPaper => paper::CALL_SECONDS,
        }
    }
}
