//! BeyondSWE's grader: the upstream verifier, whose pass counts only if the expected number of tests ran.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use regex::Regex;

use crate::protocol::verdict::{PolicyPass, Verdict};
use crate::sandbox::{Command, Exit, Output, Place};
use crate::task::harbor::Verifier;
use crate::task::{Grader, TaskEnvironment};
use crate::util::text::tail;
use crate::workspace::{Bundle, SavedState};

/// The exit codes after a kill by `timeout`, and by the kernel's OOM killer.
const KILLED: [Exit; 2] = [Exit::Code(124), Exit::Code(137)];
/// Pytest's counts are at both ends of an output that may be long.
pub const MAX_OUTPUT_BYTES: usize = 64 << 20;

pub struct BeyondsweGrader {
    pub verifier: Verifier,
    /// The number of tests. `None` for a Doc2Repo task, whose reward is a fraction.
    pub expected: Option<usize>,
}

#[async_trait]
impl Grader for BeyondsweGrader {
    fn tests(&self) -> &Bundle {
        self.verifier.tests()
    }

    fn with_tests(&self, tests: Bundle) -> Option<Arc<dyn Grader>> {
        self.verifier.with_tests(tests)
    }

    fn check(&self, task_env: &TaskEnvironment) -> Result<()> {
        self.verifier.check(task_env)
    }

    async fn grade(&self, task_env: &TaskEnvironment, state: &SavedState, dir: &Path) -> Result<Verdict> {
        let sandbox = self.verifier.start(task_env, state, dir).await?;
        let ran = self.verifier.run(&*sandbox).await?;
        let output = tail(&ran.text, Verdict::MAX_OUTPUT_BYTES).to_owned();
        if KILLED.contains(&ran.exit) {
            return Ok(Verdict { note: Some("the tests were killed".into()), output, ..Verdict::default() });
        }
        // BeyondSWE's verifiers write only reward.txt. A reward.json, which Harbor prefers, could only be the
        // submission's.
        let planted = Command::quote(format!("{}/reward.json", sandbox.path(Place::Verifier)));
        sandbox.exec(&Command::new(format!("rm -rf {planted}"), self.verifier.timeout)).await?;
        let verdict = self.verifier.read_verdict(&*sandbox, &ran).await?;
        Ok(match self.expected.map(|expected| count_mismatch(&ran, expected)).transpose()?.flatten() {
            Some(mismatch) if verdict.policy_pass.all_cases => {
                Verdict { policy_pass: PolicyPass::all(false), note: Some(mismatch), output, ..verdict }
            }
            _ => verdict,
        })
    }
}

/// Describes how pytest's output differs from a successful run of `expected` tests, if it does.
fn count_mismatch(ran: &Output, expected: usize) -> Result<Option<String>> {
    let counts = |pattern, text| -> Result<Vec<usize>> {
        Ok(Regex::new(pattern)?.captures_iter(text).filter_map(|found| found[1].parse().ok()).collect())
    };
    let summary = Regex::new(r"(?im)^\s*=.*\b\d+\s+(?:x?passed|x?failed|errors?|skipped)\b.*=\s*$")?;
    let summary = summary.find_iter(&ran.text).last().map_or("", |found| found.as_str());
    let executed =
        counts(r"(?i)\b(\d+)\s+(?:x?passed|failed|errors?)\b", summary)?.into_iter().fold(0, usize::saturating_add);
    // A test may start a pytest of its own, whose count then comes last.
    let headers = counts(r"(?i)\bcollected\s+(\d+)\s+items?\b", &ran.text)?;
    let collected = match headers.last() {
        _ if headers.contains(&expected) => expected,
        None | Some(0) if executed == expected => expected,
        last => last.copied().unwrap_or(0),
    };
    let is_complete = ran.is_success() && collected == expected && (1..=collected).contains(&executed);
    let status = if ran.is_success() { "" } else { ", and test.sh failed" };
    Ok((!is_complete).then(|| format!("of {expected} tests {collected} were collected and {executed} ran{status}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reward_needs_the_whole_count_of_tests() {
        let is_accepted = |code, text: &str| {
            count_mismatch(
                &Output { exit: Exit::Code(code), text: text.into(), exceeded: None, services: <_>::default() },
                3,
            )
            .unwrap()
            .is_none()
        };
        assert!(is_accepted(0, "collected 3 items\n=== 2 passed, 1 skipped in 1s ===\n"));
        assert!(is_accepted(0, "collected 3 items\ncollected 1 item\n= 1 failed =\n= 3 passed in 1s =\n"));
        assert!(is_accepted(0, "= 3 passed in 1s =\n"));
        assert!(!is_accepted(1, "collected 3 items\n= 3 passed in 1s =\n"));
        assert!(!is_accepted(0, "collected 2 items\n= 2 passed in 1s =\n"));
        assert!(!is_accepted(0, "collected 3 items\n= 3 skipped in 1s =\n"));
        assert!(!is_accepted(0, "collected 3 items\n"));
    }
}
