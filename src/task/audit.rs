//! Finds what would make a task's scores wrong: a failing reference, a free pass, a flaky grader, a leak.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::trial::{Trial, fails_its_own_tests};
use super::{Task, TaskEnvironment, TempStore, leaks};
use crate::protocol::setting::Source;
use crate::protocol::verdict::Verdict;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Severity {
    #[default]
    Ok,
    Warning,
    Faulty,
}

#[derive(Serialize)]
pub struct Audit {
    pub case_id: String,
    pub status: Severity,
    pub steps: Vec<StepAudit>,
}

#[derive(Default, Serialize)]
pub struct StepAudit {
    pub step: String,
    pub status: Severity,
    pub reference: Option<Verdict>,
    pub start: Option<Verdict>,
    /// Null for a step that has none before it, or that could not be tried.
    pub valid_slice: Option<bool>,
    pub findings: Vec<Finding>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Finding {
    pub severity: Severity,
    pub kind: Kind,
    pub message: String,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    NotChecked,
    ReferenceFails,
    StartPasses,
    InvalidSlice,
    Flaky,
    Leak,
}

/// Each workspace is graded `repeats` times.
pub async fn audit(task: &Task, task_env: &TaskEnvironment, repeats: usize, temp_store: &TempStore) -> Result<Audit> {
    let mut trials = task.trials(task_env, repeats, temp_store).await.into_iter();
    let mut steps = Vec::new();
    for (index, step) in task.steps.iter().enumerate() {
        let mut audit = StepAudit { step: step.name.clone(), ..StepAudit::default() };
        match trials.next() {
            None => audit.find(Severity::Warning, Kind::NotChecked, "the step before could not be solved".into()),
            Some(Err(error)) => audit.find(Severity::Faulty, Kind::NotChecked, format!("{error:#}")),
            Some(Ok(trial)) => {
                for leak in leaks::find(step, &trial.start_state, trial.solved_state.as_ref(), &temp_store.store)? {
                    audit.find(Severity::Faulty, Kind::Leak, leak);
                }
                let is_broken =
                    |step: &&StepAudit| step.reference.as_ref().is_some_and(|verdict| !verdict.policy_pass.all_cases);
                let broken = steps.iter().find(is_broken).filter(|_| task.source != Source::Scbench);
                let flaw = trial.flaw_as_slice().or(broken.map(|step| fails_its_own_tests(&step.step)));
                let can_be_slice = (index > 0 || !task.prelude.is_empty()) && !trial.solved.is_empty();
                audit.judge(trial, !step.last_step_decides || index + 1 == task.steps.len());
                if can_be_slice {
                    audit.judge_as_slice(flaw, task.slice_of.is_some());
                }
            }
        }
        steps.push(audit);
    }
    Ok(Audit {
        case_id: task.id.clone(),
        status: steps.iter().map(|step| step.status).max().unwrap_or_default(),
        steps,
    })
}

impl Audit {
    /// Of a task that could not be tried at all, for which this machine may be at fault.
    pub fn failed(task: &Task, error: &anyhow::Error) -> Self {
        let untried = |step: String| {
            let mut audit = StepAudit { step, ..StepAudit::default() };
            audit.find(Severity::Warning, Kind::NotChecked, format!("{error:#}"));
            audit
        };
        let steps = task.step_names().into_iter().map(untried).collect();
        Self { case_id: task.id.clone(), status: Severity::Warning, steps }
    }
}

impl StepAudit {
    fn find(&mut self, severity: Severity, kind: Kind, message: String) {
        self.status = self.status.max(severity);
        self.findings.push(Finding { severity, kind, message });
    }

    fn judge_as_slice(&mut self, flaw: Option<String>, is_slice: bool) {
        self.valid_slice = Some(flaw.is_none());
        if let Some(flaw) = flaw {
            let severity = if is_slice { Severity::Faulty } else { Severity::Warning };
            self.find(severity, Kind::InvalidSlice, format!("not a valid slice: {flaw}"));
        }
    }

    /// A step that does not decide the score cannot make it wrong.
    fn judge(&mut self, trial: Trial, decides: bool) {
        let faulty = if decides { Severity::Faulty } else { Severity::Warning };
        let any = |verdicts: &[Verdict], holds: fn(&Verdict) -> bool| verdicts.iter().any(holds);
        if trial.solved.is_empty() {
            self.find(Severity::Warning, Kind::NotChecked, "there is no reference solution to try".into());
        } else if any(&trial.solved, |verdict| !verdict.policy_pass.core_cases) {
            let mut message = "the reference solution fails".to_owned();
            if let Some(verdict) = trial.solved.iter().find(|verdict| !verdict.put_back.is_empty()) {
                let paths = verdict.put_back.join(", ");
                message +=
                    &format!(", once its changes to the test runner are put back, which pass failing tests: {paths}");
            }
            self.find(faulty, Kind::ReferenceFails, message);
        } else if any(&trial.solved, |verdict| !verdict.policy_pass.all_cases) {
            self.find(
                Severity::Warning,
                Kind::ReferenceFails,
                "the reference solution passes Core, but not every test".into(),
            );
        }
        if any(&trial.start, Verdict::passes_all_new_tests) {
            self.find(faulty, Kind::StartPasses, "the starting workspace already passes".into());
        } else if any(&trial.start, |verdict| verdict.policy_pass.core_cases) {
            let message =
                "the starting workspace already passes Core, so `core-cases` scores this step with no work done";
            self.find(Severity::Warning, Kind::StartPasses, message.into());
        }
        for (name, verdicts) in [("reference solution", &trial.solved), ("starting workspace", &trial.start)] {
            let differ = |pair: &&[Verdict]| {
                (pair[0].groups, &pair[0].rewards, &pair[0].failed_tests)
                    != (pair[1].groups, &pair[1].rewards, &pair[1].failed_tests)
            };
            if let Some([one, other]) = verdicts.windows(2).find(differ) {
                let flips = verdicts.iter().any(|verdict| verdict.policy_pass != one.policy_pass);
                let message = format!("the grader is flaky: the {name} got \"{one}\", and then \"{other}\"");
                self.find(if flips { Severity::Faulty } else { Severity::Warning }, Kind::Flaky, message);
            }
        }
        (self.reference, self.start) = (trial.solved.into_iter().next(), trial.start.into_iter().next());
    }
}
