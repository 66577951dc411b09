//! One JSON line for each planned run.

use std::num::NonZeroU32;

use anyhow::Result;
use serde::Serialize;

use crate::journal::{Folder, MemberSpend, Outcome, PartInRace, Race, RunStatus};
use crate::plan::RunKey;
use crate::protocol::ending::{Ending, Unscored};
use crate::protocol::verdict::{Rewards, Scoring};
use crate::util::json;

#[derive(Serialize)]
struct Line<'a> {
    id: String,
    #[serde(flatten)]
    key: &'a RunKey,
    success: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    race: Option<PartInRace>,
    #[serde(skip_serializing_if = "Rewards::is_empty")]
    rewards: Rewards,
    cost_usd: Option<f64>,
    billed_usd: Option<f64>,
    /// Steps were skipped, or are still to come.
    cost_partial: bool,
    /// A server gave no token counts, or an agent gave its own figure.
    cost_estimated: bool,
    /// The calls for which a server counted far fewer tokens than it was sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    truncated_prompts: Option<NonZeroU32>,
    /// An account's or a proxy's limit made requests shorter than the model could take.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    imposed_window: bool,
    simulated: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    run_budget_usd: Option<f64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    members: Vec<Member<'a>>,
    steps: Vec<Step<'a>>,
}

#[derive(Serialize)]
struct Member<'a> {
    name: &'a str,
    worker: &'a str,
    turns: u32,
    cost_usd: Option<f64>,
    billed_usd: Option<f64>,
}

impl<'a> Member<'a> {
    fn of(MemberSpend { name, worker, turns, spend, .. }: &'a MemberSpend) -> Self {
        let cost_usd = spend.cost.and_then(|cost| cost.list);
        Self { name, worker, turns: *turns, cost_usd, billed_usd: spend.cost.map(|cost| cost.billed) }
    }
}

#[derive(Serialize)]
struct Step<'a> {
    step: &'a str,
    ending: Option<AnyEnding>,
    tests_passed: Option<bool>,
    #[serde(skip_serializing_if = "Rewards::is_empty")]
    rewards: &'a Rewards,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    put_back: &'a [String],
    worker_turns: u32,
    cycles: usize,
}

#[derive(Clone, Copy, Serialize)]
#[serde(untagged)]
enum AnyEnding {
    Counted(Ending),
    Unscored(Unscored),
}

impl<'a> Line<'a> {
    fn of(run: &'a Outcome, race: Option<PartInRace>, scoring: Scoring) -> Self {
        let suspension = match run.status {
            RunStatus::Suspended(ending, _) => Some(AnyEnding::Unscored(ending)),
            _ => None,
        };
        let steps = run.steps.iter().map(|step| Step {
            step: &step.step,
            // A step that has its verdict was not the one that was suspended.
            ending: suspension.filter(|_| step.policy_pass.is_none()).or(step.ending.map(AnyEnding::Counted)),
            tests_passed: step.policy_pass.map(|pass| pass.under(scoring.pass_policy)),
            rewards: &step.rewards,
            put_back: &step.put_back,
            worker_turns: step.worker_turns,
            cycles: step.actions.len(),
        });
        Self {
            id: run.key.id(),
            key: &run.key,
            success: run.success(scoring),
            race,
            rewards: run.rewards(),
            cost_usd: run.cost().and_then(|cost| cost.list),
            billed_usd: run.cost().map(|cost| cost.billed),
            cost_partial: run.is_cost_partial(),
            cost_estimated: run.spend.values().any(|spend| spend.usage.estimated),
            imposed_window: run.had_imposed_window.values().any(|had| *had),
            truncated_prompts: NonZeroU32::new(run.truncated_prompts.values().sum()),
            simulated: run.method.is_simulated(),
            run_budget_usd: run.method.options.run_budget,
            members: run.members.iter().map(Member::of).collect(),
            steps: steps.collect(),
        }
    }
}

pub fn runs(folder: &Folder, scoring: Scoring) -> Result<String> {
    let plan = folder.read_plan()?;
    let outcomes = Outcome::read_all(folder, &plan);
    let parts = Race::parts(&plan, &outcomes);
    let line = |(place, run): (usize, _)| Line::of(run, parts.get(&place).copied(), scoring);
    // A race may never need the runs that it has not started.
    let is_listed = |(_, run): &(usize, &Outcome)| plan.race.is_none() || run.status != RunStatus::NotStarted;
    json::to_lines(outcomes.iter().enumerate().filter(is_listed).map(line))
}
