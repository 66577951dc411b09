//! What is handed to grading.

use std::sync::Arc;

use crate::sandbox::Sandbox;
use crate::workspace::SavedState;

/// A step's files before and after the Worker's work.
#[derive(Clone)]
pub struct StepWork {
    pub start: SavedState,
    pub end: SavedState,
}

/// The work to grade.
#[derive(Clone)]
pub struct Submission {
    /// The work of each step so far. The last is the one to grade.
    pub history: Vec<StepWork>,
    /// The Worker's sandbox, if services still run in it. The Worker must not get it back, since a service may have
    /// kept what the tests sent it.
    pub services_in: Option<Arc<dyn Sandbox>>,
}

impl Submission {
    /// A submission with no earlier state to compare with, so nothing in its test runner is put back.
    pub fn as_it_stands(state: &SavedState) -> Self {
        Self { history: vec![StepWork { start: state.clone(), end: state.clone() }], services_in: None }
    }
}
