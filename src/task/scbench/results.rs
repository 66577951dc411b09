//! Sorts what pytest found into SCBench's four groups.

use std::collections::HashSet;

use serde::Deserialize;

use crate::protocol::verdict::{Groups, Verdict};

const MAX_FAILURES_NAMED: usize = 100;

/// A line from `runner.py`.
#[derive(Deserialize)]
#[serde(tag = "fact", rename_all = "snake_case")]
enum ResultLine {
    Uncollectable,
    Collected(Test),
    Passed { id: String },
    Exited { status: i32 },
}

#[derive(Deserialize)]
struct Test {
    id: String,
    file: String,
    markers: Vec<String>,
}

#[derive(Default)]
pub struct PytestResults {
    tests: Vec<Test>,
    passed: HashSet<String>,
    has_collection_error: bool,
    status: Option<i32>,
}

impl PytestResults {
    /// Reads the lines that `runner.py` wrote. A run that was killed may end in half a line.
    pub fn parse(lines: &str) -> Self {
        let mut results = Self::default();
        for line in lines.lines().map_while(|line| serde_json::from_str(line).ok()) {
            match line {
                ResultLine::Uncollectable => results.has_collection_error = true,
                ResultLine::Collected(test) => results.tests.push(test),
                ResultLine::Passed { id } => drop(results.passed.insert(id)),
                ResultLine::Exited { status } => results.status = Some(status),
            }
        }
        results
    }

    pub fn count(&self) -> usize {
        self.tests.len()
    }

    pub fn is_collected(&self) -> bool {
        !self.has_collection_error && !self.tests.is_empty()
    }

    /// Whether pytest exited by itself, and was not killed.
    pub fn has_exited(&self) -> bool {
        self.status.is_some()
    }

    /// A test that was skipped, or has no result, counts and does not pass.
    pub fn verdict(&self, earlier_files: &[String]) -> Verdict {
        let mut groups = Groups::default();
        let mut failed_tests = Vec::new();
        for test in &self.tests {
            let is_marked = |name: &str| test.markers.iter().any(|marker| marker == name);
            let count = match () {
                () if earlier_files.contains(&test.file) => &mut groups.regression,
                () if is_marked("error") => &mut groups.error,
                () if is_marked("regression") => &mut groups.regression,
                () if is_marked("functionality") => &mut groups.functionality,
                () => &mut groups.core,
            };
            count.total += 1;
            if self.passed.contains(&test.id) {
                count.passed += 1;
            } else if failed_tests.len() < MAX_FAILURES_NAMED {
                failed_tests.push(test.id.clone());
            }
        }
        let note =
            (!matches!(self.status, Some(0 | 1))).then(|| "pytest was cut short; tests with no result fail".into());
        Verdict { policy_pass: groups.policy_pass(), groups: Some(groups), failed_tests, note, ..Verdict::default() }
    }
}
