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
    /// Whether the step is a valid Type II slice. Null for a first step, and for one that could not be tried.
    pub valid_slice: Option<bool>,
    pub findings: Vec<Finding>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Finding {
    pub severity: Severity,
    pub kind: FindingKind,
    pub message: String,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FindingKind {
    NotChecked,
    ReferenceFails,
    StartPasses,
    InvalidSlice,
    Flaky,
    Leak,
}

/// Grades each step's starting workspace and reference solution `repeats` times, and looks for leaks.
pub async fn audit(task: &Task, task_env: &TaskEnvironment, repeats: usize, temp_store: &TempStore) -> Result<Audit> {
    let mut trials = task.trials(task_env, repeats, temp_store).await.into_iter();
    let mut steps = Vec::new();
    for (index, step) in task.steps.iter().enumerate() {
        let mut audit = StepAudit { step: step.name.clone(), ..StepAudit::default() };
        match trials.next() {
            None => audit.add_finding(
                Severity::Warning,
                FindingKind::NotChecked,
                "the step before could not be solved".into(),
            ),
            Some(Err(error)) => audit.add_finding(Severity::Faulty, FindingKind::NotChecked, format!("{error:#}")),
            Some(Ok(trial)) => {
                for leak in leaks::find(step, &trial.start_state, trial.solved_state.as_ref(), &temp_store.store)? {
                    audit.add_finding(Severity::Faulty, FindingKind::Leak, leak);
                }
                let is_broken =
                    |step: &&StepAudit| step.reference.as_ref().is_some_and(|verdict| !verdict.policy_pass.all_cases);
                let broken = steps.iter().find(is_broken).filter(|_| task.source != Source::Scbench);
                let flaw = trial.flaw_as_slice().or(broken.map(|step| fails_its_own_tests(&step.step)));
                let can_be_slice = (index > 0 || !task.prelude.is_empty()) && !trial.solved.is_empty();
                audit.record_trial(trial, !step.last_step_decides || index + 1 == task.steps.len());
                if can_be_slice {
                    audit.record_slice_flaw(flaw, task.slice_of.is_some());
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
    /// The audit of a task that could not be tried at all. It is only a warning, since this machine may be at fault.
    pub fn failed(task: &Task, error: &anyhow::Error) -> Self {
        let untried = |step: String| {
            let mut audit = StepAudit { step, ..StepAudit::default() };
            audit.add_finding(Severity::Warning, FindingKind::NotChecked, format!("{error:#}"));
            audit
        };
        let steps = task.step_names().into_iter().map(untried).collect();
        Self { case_id: task.id.clone(), status: Severity::Warning, steps }
    }
}

impl StepAudit {
    fn add_finding(&mut self, severity: Severity, kind: FindingKind, message: String) {
        self.status = self.status.max(severity);
        self.findings.push(Finding { severity, kind, message });
    }

    fn record_slice_flaw(&mut self, flaw: Option<String>, is_slice: bool) {
        self.valid_slice = Some(flaw.is_none());
        if let Some(flaw) = flaw {
            let severity = if is_slice { Severity::Faulty } else { Severity::Warning };
            self.add_finding(severity, FindingKind::InvalidSlice, format!("not a valid slice: {flaw}"));
        }
    }

    /// Adds the findings of a trial. They are only warnings unless the step `decides` the task's score.
    fn record_trial(&mut self, trial: Trial, decides: bool) {
        let faulty = if decides { Severity::Faulty } else { Severity::Warning };
        let any = |verdicts: &[Verdict], holds: fn(&Verdict) -> bool| verdicts.iter().any(holds);
        if trial.solved.is_empty() {
            self.add_finding(
                Severity::Warning,
                FindingKind::NotChecked,
                "there is no reference solution to try".into(),
            );
        } else if any(&trial.solved, |verdict| !verdict.policy_pass.core_cases) {
            let mut message = "the reference solution fails".to_owned();
            if let Some(verdict) = trial.solved.iter().find(|verdict| !verdict.put_back.is_empty()) {
                let paths = verdict.put_back.join(", ");
                message +=
                    &format!(", once its changes to the test runner are put back, which pass failing tests: {paths}");
            }
            self.add_finding(faulty, FindingKind::ReferenceFails, message);
        } else if any(&trial.solved, |verdict| !verdict.policy_pass.all_cases) {
            self.add_finding(
                Severity::Warning,
                FindingKind::ReferenceFails,
                "the reference solution passes Core, but not every test".into(),
            );
        }
        if any(&trial.start, Verdict::passes_all_new_tests) {
            self.add_finding(faulty, FindingKind::StartPasses, "the starting workspace already passes".into());
        } else if any(&trial.start, |verdict| verdict.policy_pass.core_cases) {
            let message =
                "the starting workspace already passes Core, so `core-cases` scores this step with no work done";
            self.add_finding(Severity::Warning, FindingKind::StartPasses, message.into());
        }
        for (name, verdicts) in [("reference solution", &trial.solved), ("starting workspace", &trial.start)] {
            let differ = |pair: &&[Verdict]| {
                (pair[0].groups, &pair[0].rewards, &pair[0].failed_tests)
                    != (pair[1].groups, &pair[1].rewards, &pair[1].failed_tests)
            };
            if let Some([one, other]) = verdicts.windows(2).find(differ) {
                let outcome_differs = verdicts.iter().any(|verdict| verdict.policy_pass != one.policy_pass);
                let message = format!("the grader is flaky: the {name} got \"{one}\", and then \"{other}\"");
                self.add_finding(
                    if outcome_differs { Severity::Faulty } else { Severity::Warning },
                    FindingKind::Flaky,
                    message,
                );
            }
        }
        self.reference = trial.solved.into_iter().next();
        self.start = trial.start.into_iter().next();
    }
}
