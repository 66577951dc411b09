//! What a grader says of a workspace.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::ending::{Ending, OutOfTurns};

/// What a Harbor verifier wrote, with `true` as 1 and `false` as 0.
pub type Rewards = BTreeMap<String, f64>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum PassPolicy {
    /// Every Core test passes (the paper's headline)
    #[default]
    CoreCases,
    /// Every Core, Functionality and Regression test passes
    #[value(alias = "all-non-error-cases")]
    AllNonError,
    /// Every test passes
    AllCases,
}

impl PassPolicy {
    pub const ALL: [Self; 3] = [Self::CoreCases, Self::AllNonError, Self::AllCases];
}

/// The two choices that turn endings and verdicts into scores.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::Args)]
pub struct Scoring {
    /// Which tests must pass
    #[arg(long, value_name = "POLICY", value_enum, default_value_t, ignore_case = true)]
    pub pass_policy: PassPolicy,
    /// How an episode that ran out of Worker turns is scored
    #[arg(long, value_name = "RULE", value_enum, default_value_t, ignore_case = true)]
    pub out_of_turns: OutOfTurns,
}

/// Whether a workspace passes under each [`PassPolicy`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct PolicyPass {
    pub core_cases: bool,
    pub all_non_error: bool,
    pub all_cases: bool,
}

impl PolicyPass {
    pub fn all(passed: bool) -> Self {
        Self { core_cases: passed, all_non_error: passed, all_cases: passed }
    }

    pub fn under(self, policy: PassPolicy) -> bool {
        match policy {
            PassPolicy::CoreCases => self.core_cases,
            PassPolicy::AllNonError => self.all_non_error,
            PassPolicy::AllCases => self.all_cases,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TestCount {
    pub passed: u32,
    pub total: u32,
}

impl fmt::Display for TestCount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.passed, self.total)
    }
}

/// The counts of SCBench's four groups of tests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Groups {
    pub core: TestCount,
    pub functionality: TestCount,
    pub error: TestCount,
    pub regression: TestCount,
}

impl Groups {
    /// Of all four groups.
    pub fn total(&self) -> TestCount {
        let add = |sum: TestCount, count: TestCount| TestCount {
            passed: sum.passed.saturating_add(count.passed),
            total: sum.total.saturating_add(count.total),
        };
        [self.functionality, self.error, self.regression].into_iter().fold(self.core, add)
    }

    /// A policy whose groups hold no test does not pass.
    pub fn policy_pass(&self) -> PolicyPass {
        let pass = |counts: &[TestCount]| {
            counts.iter().any(|count| count.total > 0) && counts.iter().all(|count| count.passed == count.total)
        };
        PolicyPass {
            core_cases: pass(&[self.core]),
            all_non_error: pass(&[self.core, self.functionality, self.regression]),
            all_cases: pass(&[self.core, self.functionality, self.regression, self.error]),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub policy_pass: PolicyPass,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub groups: Option<Groups>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub rewards: Rewards,
    /// The key of the reward that decided.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reward_key: Option<String>,
    /// Set if the Worker's files kept the tests from giving a result.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Ending>,
    /// The parts of the test runner that the work had changed, and that were put back first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub put_back: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failed_tests: Vec<String>,
    /// Why the usual counts are missing or incomplete, such as a timeout.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// The end of what the tests printed, when something failed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub output: String,
}

impl Verdict {
    pub const MAX_OUTPUT_BYTES: usize = 4096;

    pub fn failure(ending: Ending, cause: impl fmt::Display) -> Self {
        Self { failure: Some(ending), note: Some(cause.to_string()), ..Self::default() }
    }

    /// Whether it passes all but the tests of earlier steps.
    pub fn passes_all_new_tests(&self) -> bool {
        let without_regression = |groups| Groups { regression: TestCount::default(), ..groups }.policy_pass();
        self.groups.map_or(self.policy_pass, without_regression).all_cases
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts = self.groups.map(|Groups { core, functionality, error, regression }| {
            format!("core {core}, functionality {functionality}, error {error}, regression {regression}")
        });
        let rewards = self.rewards.iter().map(|(name, value)| format!("{name} {value}"));
        let facts: Vec<_> = counts.into_iter().chain(rewards).chain(self.note.clone()).collect();
        f.write_str(&crate::util::text::one_line(&facts.join("; "), 300))
    }
}
