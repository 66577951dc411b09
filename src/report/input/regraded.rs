//! Scores a panel by the verdicts of `looparena grade`, as after a fault in its tests was mended.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::panel::PanelResults;
use crate::journal::{Regraded, RunStatus};
use crate::protocol::ending::Unscored;
use crate::report::results::JournalledRun;

impl PanelResults {
    /// All of them or none, so that no score mixes two versions of a task's tests.
    pub(super) fn take_later_verdicts(&mut self) -> Result<()> {
        let mut hashes = std::collections::BTreeMap::new();
        for run in self.runs.iter_mut().filter(|run| run.outcome.steps.iter().any(|step| step.ending.is_some())) {
            let key = run.outcome.key.clone();
            let mut take = || {
                let first_hash = run.planned.task.hash.clone();
                let hash = Arc::make_mut(run).take_later_verdicts(&first_hash)?;
                let first = hashes.entry((key.setting, key.case_id.clone())).or_insert_with(|| hash.clone());
                ensure!(
                    *first == hash,
                    "it was graded on another version of its task than an earlier run; run `looparena grade` on the panel again"
                );
                Ok(())
            };
            let dir = self.folder.path().display();
            take().with_context(|| format!("--regraded needs `looparena grade {dir}` to have graded {}", key.id()))?;
        }
        for run in &mut self.runs {
            if let Some(hash) = hashes.get(&(run.outcome.key.setting, run.outcome.key.case_id.clone())) {
                Arc::make_mut(&mut Arc::make_mut(run).planned.task).hash.clone_from(hash);
            }
        }
        Ok(())
    }
}

impl JournalledRun {
    /// Returns the hash of the task that gave them.
    fn take_later_verdicts(&mut self, first_hash: &str) -> Result<String> {
        let regrade = self.regrade.as_ref().map_err(|cause| anyhow!("{cause}"))?.as_ref().context("it has not")?;
        let run = &mut self.outcome;
        let mut has_changed = false;
        self.is_regraded = true;
        for (place, step) in run.steps.iter_mut().enumerate().filter(|(_, step)| step.ending.is_some()) {
            let verdict = match regrade.steps.get(place).map(|again| &again.end) {
                Some(Regraded::Verdict(verdict)) => verdict,
                // The first verdict is on the same tests, and may rest on a service that is gone.
                Some(Regraded::Unavailable(_)) if regrade.task_hash == first_hash && step.policy_pass.is_some() => {
                    self.is_regraded = false;
                    continue;
                }
                Some(Regraded::Unavailable(cause)) => bail!("{cause}"),
                None => bail!("its step {} has ended since", step.step),
            };
            has_changed |= step.policy_pass != Some(verdict.policy_pass);
            step.set_verdict(verdict);
        }
        if has_changed && run.is_closed() && run.steps.len() < run.planned_steps {
            let cause = "it skipped steps on a verdict that has since changed";
            run.status = RunStatus::Suspended(Unscored::GraderError, cause.into());
        }
        Ok(regrade.task_hash.clone())
    }
}
