//! A summary of a run: its score, its costs and its status, without its conversations.

use std::collections::BTreeSet;
use std::sync::Arc;

use rayon::prelude::*;

use super::episode::Episode;
use super::folder::Folder;
use super::lock::Lock;
use super::meter::Meter;
use super::reader::FoldedJournal;
use super::state::RunState;
use crate::plan::{Method, Plan, PlannedRun, RunKey};
use crate::protocol::additions::DEFAULT_MEMBER;
use crate::protocol::contract::{Action, Contract};
use crate::protocol::ending::{Ending, OutOfTurns, Unscored};
use crate::protocol::message::{PerRole, Role};
use crate::protocol::money::{Cost, Price, Usage};
use crate::protocol::setting::Isolation;
use crate::protocol::verdict::{Groups, PassPolicy, PolicyPass, Rewards, Scoring, Verdict};

#[derive(Clone, Debug)]
pub struct Outcome {
    pub key: RunKey,
    pub method: Arc<Method>,
    pub planned_steps: usize,
    pub status: RunStatus,
    pub steps: Vec<StepOutcome>,
    pub last_step_decides: bool,
    pub spend: PerRole<RoleSpend>,
    /// The Worker's spend, divided. Empty with no team.
    pub members: Vec<MemberSpend>,
    pub was_rejected: bool,
    pub truncated_prompts: PerRole<u32>,
    pub had_imposed_window: PerRole<bool>,
    pub attempts: u32,
    pub harness_versions: BTreeSet<String>,
    pub isolation: Option<Isolation>,
    pub versions: PerRole<BTreeSet<String>>,
    pub addresses: PerRole<BTreeSet<String>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum RunStatus {
    NotStarted,
    Running,
    Suspended(Unscored, String),
    Damaged(String),
    Closed,
}

#[derive(Clone, Debug)]
pub struct StepOutcome {
    pub step: String,
    /// The ending that is scored, which the verdict may have turned into a failure.
    pub ending: Option<Ending>,
    /// The ending before any grading.
    episode_ending: Option<Ending>,
    pub policy_pass: Option<PolicyPass>,
    pub groups: Option<Groups>,
    pub rewards: Rewards,
    pub put_back: Vec<String>,
    pub worker_turns: u32,
    /// One for each cycle that reached a decision.
    pub actions: Vec<Action>,
    pub option_use: OptionUse,
}

/// How often a step's Controller used what its method's options allow.
#[derive(Clone, Copy, Debug, Default)]
pub struct OptionUse {
    pub checks: usize,
    pub failed_checks: usize,
    pub bounded_segments: usize,
    /// Those in which the Worker reached the bound.
    pub segments_cut_short: usize,
}

#[derive(Clone, Debug)]
pub struct MemberSpend {
    pub name: String,
    pub worker: String,
    pub turns: u32,
    pub spend: RoleSpend,
    pub versions: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct RoleSpend {
    pub calls: usize,
    pub usage: Usage,
    pub cap_hits: u32,
    pub millis: u64,
    /// `None` if the role made calls whose cost is unknown.
    pub cost: Option<Cost>,
    known_billed: f64,
}

impl RoleSpend {
    pub fn of(episodes: &[Episode], method: &Method, role: Role) -> Self {
        Self::of_members(episodes, method, role, |_| true)
    }

    /// Each member's calls have that member's price.
    fn of_members(episodes: &[Episode], method: &Method, role: Role, is_counted: impl Fn(&str) -> bool) -> Self {
        let parts = Vec::from_iter(episodes.iter().flat_map(|episode| episode.meters[role].by_member()));
        let counted = parts.iter().filter(|(member, _)| is_counted(member));
        Self::of_meters(counted.map(|(member, meter)| (&**meter, method.price_for(role, member))))
    }

    fn of_meters<'a>(meters: impl Iterator<Item = (&'a Meter, Option<&'a Price>)>) -> Self {
        let mut spend = Self { cost: Some(Cost::default()), ..Self::default() };
        for (meter, price) in meters {
            spend.calls += meter.calls.len();
            spend.cap_hits += meter.cap_hits;
            spend.millis = spend.millis.saturating_add(meter.millis);
            meter.calls.iter().for_each(|usage| spend.usage += *usage);
            let answered = meter.calls.iter().map(|usage| Cost::of(usage, price));
            let failed = meter.failed_calls.iter().map(|usage| Cost::of(usage, price).map(Cost::wasted));
            for cost in answered.chain(failed) {
                spend.cost = spend.cost.zip(cost).map(|(sum, cost)| sum + cost);
                spend.known_billed += cost.map_or(0.0, |cost| cost.billed);
            }
        }
        spend
    }
}

impl MemberSpend {
    /// One for each member of the method's team, over some of the run's episodes.
    pub fn all(state: &RunState, episodes: &[Episode], method: &Method) -> Vec<Self> {
        let spans = || episodes.iter().flat_map(|episode| episode.team.spans(&episode.worker, u32::MAX));
        let names = [DEFAULT_MEMBER].into_iter().chain(method.options.team.keys().map(String::as_str));
        let member = |(name, worker): (&str, _)| Self {
            name: name.to_owned(),
            worker: format!("{worker}"),
            turns: spans().filter(|span| span.worker == name).map(|span| span.last + 1 - span.first).sum(),
            spend: RoleSpend::of_members(episodes, method, Role::Worker, |member| member == name),
            versions: match name {
                DEFAULT_MEMBER => state.versions.worker.clone(),
                _ => state.member_models.get(name).map(|model| model.versions.clone()).unwrap_or_default(),
            },
        };
        names.zip(method.workers()).filter(|_| method.has_team()).map(member).collect()
    }
}

impl OptionUse {
    fn of(episode: &Episode) -> Self {
        let checks = || episode.cycles.iter().flat_map(|cycle| &cycle.checks);
        Self {
            checks: checks().count(),
            failed_checks: checks().filter(|check| !check.has_passed()).count(),
            bounded_segments: episode.decisions().filter_map(|contract| contract.assignment()?.max_turns).count(),
            segments_cut_short: episode.segments_cut_short.len(),
        }
    }
}

impl StepOutcome {
    pub fn of(episode: &Episode) -> Self {
        let ending = episode.end.as_ref().map(|end| end.ending);
        let mut outcome = Self {
            step: episode.step.clone(),
            ending,
            episode_ending: ending,
            policy_pass: None,
            groups: None,
            rewards: Rewards::new(),
            put_back: Vec::new(),
            worker_turns: episode.turns(),
            actions: episode.decisions().map(Contract::action).collect(),
            option_use: OptionUse::of(episode),
        };
        episode.verdict.iter().for_each(|verdict| outcome.set_verdict(verdict));
        outcome
    }

    pub fn set_verdict(&mut self, verdict: &Verdict) {
        self.ending = self.episode_ending.map(|ending| ending.unless_failed(verdict.failure));
        self.policy_pass = Some(verdict.policy_pass);
        self.groups = verdict.groups;
        self.rewards = verdict.rewards.clone();
        self.put_back = verdict.put_back.clone();
    }

    /// `None` while it could still go either way.
    pub fn success(&self, scoring: Scoring) -> Option<bool> {
        if !self.ending?.is_submission(scoring.out_of_turns) {
            return Some(false);
        }
        Some(self.policy_pass?.under(scoring.pass_policy))
    }

    pub fn fails_under_every_scoring(&self) -> bool {
        let fails =
            |pass_policy| self.success(Scoring { pass_policy, out_of_turns: OutOfTurns::Submit }) == Some(false);
        PassPolicy::ALL.into_iter().all(fails)
    }
}

impl Outcome {
    /// One for each planned run, in the plan's order. A damaged journal affects only its own run.
    pub fn read_all(folder: &Folder, plan: &Plan) -> Vec<Self> {
        plan.runs().par_iter().map(|run| Self::read(folder, run)).collect()
    }

    pub fn read(folder: &Folder, run: &PlannedRun) -> Self {
        let path = folder.journal(&run.key);
        let mut folded = FoldedJournal::default();
        let read = folded.read_new_lines(&path, |_, _| {}).and_then(|()| {
            let is_own = folded.state.key.as_ref().is_none_or(|found| *found == run.key);
            anyhow::ensure!(
                is_own,
                "{} belongs to another run; move it back, or delete its folder to run this one anew",
                path.display()
            );
            Ok(())
        });
        let mut outcome = Self::of(&folded.state, run);
        if let Err(error) = read {
            // The lines before the damage give no score, but their costs still count.
            outcome.status = RunStatus::Damaged(format!("{error:#}"));
            outcome.steps.clear();
        } else if outcome.status == RunStatus::Running && !Lock::is_held(&folder.run(&outcome.key)) {
            outcome.status = RunStatus::Suspended(Unscored::Interrupted, "its process ended".into());
        }
        outcome
    }

    pub fn of(state: &RunState, run: &PlannedRun) -> Self {
        let status = match &state.suspension {
            _ if state.is_closed => RunStatus::Closed,
            Some((ending, cause)) => RunStatus::Suspended(*ending, cause.clone()),
            None if state.key.is_none() => RunStatus::NotStarted,
            None => RunStatus::Running,
        };
        Self {
            planned_steps: run.steps().len(),
            status,
            steps: state.episodes.iter().map(StepOutcome::of).collect(),
            last_step_decides: state.episodes.last().is_some_and(|episode| episode.last_step_decides),
            spend: PerRole::from_fn(|role| RoleSpend::of(&state.episodes, &run.method, role)),
            members: MemberSpend::all(state, &state.episodes, &run.method),
            was_rejected: state.was_rejected,
            truncated_prompts: state.truncated_prompts,
            had_imposed_window: state.had_imposed_window,
            attempts: state.attempts,
            harness_versions: state.harness_versions.clone(),
            isolation: state.isolation.clone(),
            versions: state.versions.clone(),
            addresses: state.addresses.clone(),
            key: run.key.clone(),
            method: run.method.clone(),
        }
    }

    /// The steps that decide the score.
    pub fn deciding_steps(&self) -> &[StepOutcome] {
        let first = if self.last_step_decides { self.steps.len().saturating_sub(1) } else { 0 };
        &self.steps[first..]
    }

    /// One failed step fails the run, even if others are unscored. `None` while it is unscored.
    pub fn success(&self, scoring: Scoring) -> Option<bool> {
        if self.last_step_decides {
            let is_last = self.is_closed() || self.steps.len() == self.planned_steps;
            return self.steps.last().filter(|_| is_last)?.success(scoring);
        }
        let count = |wanted| self.steps.iter().filter(|step| step.success(scoring) == Some(wanted)).count();
        match count(true) == self.planned_steps {
            true => Some(true),
            false => (count(false) > 0 || self.is_closed()).then_some(false),
        }
    }

    /// The rewards as Harbor gives them for a trial: the last step's, or each key's mean over the steps. Empty until it
    /// is closed.
    pub fn rewards(&self) -> Rewards {
        let steps = self.deciding_steps();
        let mut means = Rewards::new();
        for (key, reward) in steps.iter().filter(|_| self.is_closed()).flat_map(|step| &step.rewards) {
            *means.entry(key.clone()).or_default() += reward;
        }
        means.values_mut().for_each(|sum| *sum /= steps.len() as f64);
        means
    }

    /// The cause, if a provider left the run unscored in a way that other runs would meet too.
    pub fn outage(&self) -> Option<&str> {
        match &self.status {
            RunStatus::Suspended(Unscored::ProviderError, cause) if !self.was_rejected => Some(cause),
            _ => None,
        }
    }

    pub fn is_closed(&self) -> bool {
        self.status == RunStatus::Closed
    }

    /// Whether steps are still to come, or were skipped.
    pub fn is_cost_partial(&self) -> bool {
        self.steps.iter().filter(|step| step.ending.is_some()).count() < self.planned_steps
    }

    /// `None` when it is unknown.
    pub fn cost(&self) -> Option<Cost> {
        self.spend
            .values()
            .map(|spend| spend.cost)
            .sum::<Option<Cost>>()
            .filter(|_| !matches!(self.status, RunStatus::NotStarted | RunStatus::Damaged(_)))
    }

    /// The model calls that were answered.
    pub fn calls(&self) -> usize {
        self.spend.values().map(|spend| spend.calls).sum()
    }

    /// Grows with each model call that is answered, and each step that is graded.
    pub fn progress(&self) -> usize {
        self.calls() + self.steps.iter().filter(|step| step.policy_pass.is_some()).count()
    }

    /// What the calls whose cost is known were billed.
    pub fn known_billed(&self) -> f64 {
        self.spend.values().fold(0.0, |sum, spend| sum + spend.known_billed)
    }
}
