//! The replays of a build, which are the runs of an ordinary panel: a task for each candidate and schedule.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::Result;
use tokio_util::sync::CancellationToken;

use super::judge::{SCHEDULES, Score, Slot};
use super::ledger::{CandidateSet, Draw};
use crate::episode::Suspension;
use crate::journal::{Folder, Outcome, RunStatus};
use crate::panel::{self, Grants, Panel, Verifiers, fork};
use crate::plan::{Fork, Plan, SeedSource};
use crate::protocol::money::Cost;
use crate::protocol::verdict::Scoring;

pub struct Replays {
    pub folder: Folder,
    pub plan: Plan,
    /// Slurm jobs that go on without this process.
    pub jobs_left: usize,
    /// By the name of its task.
    outcomes: BTreeMap<String, Outcome>,
}

fn name(draw: &Draw, (letter, schedule): Slot) -> String {
    format!("{}-{letter}{}", draw.id, schedule + 1).to_lowercase()
}

impl Replays {
    pub fn new(folder: Folder, plan: Plan) -> Self {
        let outcomes = by_name(folder.outcomes(&plan));
        Self { folder, plan, jobs_left: 0, outcomes }
    }

    pub fn outcome(&self, draw: &Draw, slot: Slot) -> Option<&Outcome> {
        self.outcomes.get(&name(draw, slot))
    }

    /// `None` until it is graded: an unscored replay decides nothing.
    pub fn score(&self, draw: &Draw, frozen: &CandidateSet, slot: Slot, scoring: Scoring) -> Option<Score> {
        let outcome = self.outcome(draw, slot).filter(|outcome| outcome.is_closed())?;
        let step = outcome.steps.last()?;
        Some(Score {
            success: outcome.success(scoring)?,
            further_cycles: (step.actions.len() as u32).saturating_sub(draw.point.cycle),
            further_turns: step.worker_turns.saturating_sub(frozen.turns),
        })
    }

    /// Adds the replay to the plan, unless it is there.
    pub fn order(&mut self, original: &Plan, draw: &Draw, frozen: &CandidateSet, slot: Slot, seed: u64) -> Result<()> {
        if self.outcome(draw, slot).is_none() {
            let luck = SeedSource { seed: seed.wrapping_add(SCHEDULES[slot.1]), ..frozen.fork.luck.clone() };
            let contract = frozen.candidates.get(slot.0.index()).map(|candidate| candidate.contract.clone());
            let mut task = fork::planned(original, Fork { luck, contract, ..frozen.fork.clone() }, name(draw, slot))?;
            task.steps = vec![draw.point.step.clone()];
            self.plan.tasks.push(task);
        }
        Ok(())
    }

    /// Carries out every replay that has no score. Gives why the panel paused, if it did.
    pub async fn play(&mut self, interruption: &CancellationToken) -> Result<Option<Suspension>> {
        panel::ensure_cap_can_hold(&self.plan)?;
        let preparing = Panel::prepare(self.folder.clone(), self.plan.clone(), Verifiers::NotTried);
        let Some(panel) = interruption.run_until_cancelled(preparing).await.transpose()? else { return Ok(None) };
        if let Some(warning) = Grants::of(&self.plan).remember(&self.plan) {
            writeln!(std::io::stderr(), "warning: {warning}").ok();
        }
        let finish = panel.execute(interruption).await?;
        (self.outcomes, self.jobs_left) = (by_name(finish.outcomes), finish.jobs_left);
        anyhow::ensure!(finish.refused.is_empty(), finish.refused.join("\n"));
        Ok(finish.pause)
    }

    pub fn count(&self) -> usize {
        self.outcomes.values().filter(|outcome| outcome.is_closed()).count()
    }

    pub fn billed(&self) -> f64 {
        self.outcomes.values().map(Outcome::known_billed).sum()
    }

    /// `None` if a model has no price.
    pub fn cost(&self) -> Option<Cost> {
        self.outcomes.values().filter(|outcome| outcome.standing != RunStatus::NotStarted).map(Outcome::cost).sum()
    }
}

fn by_name(outcomes: Vec<Outcome>) -> BTreeMap<String, Outcome> {
    outcomes.into_iter().map(|outcome| (outcome.key.case_id.clone(), outcome)).collect()
}
