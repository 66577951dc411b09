//! What a panel has cost and is likely to cost, and what `--dry-run` says of it.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::{Grants, endpoints, left_out};
use crate::journal::Outcome;
use crate::plan::{Plan, RunKey};
use crate::protocol::money::dollars;
use crate::protocol::names::Policy;
use crate::protocol::setting::Setting;
use crate::util::text::counted;

/// Billed dollars, by setting and policy.
#[derive(Default)]
pub struct Spend {
    groups: BTreeMap<(Setting, Policy), Group>,
    is_partly_unknown: bool,
}

#[derive(Default)]
struct Group {
    closed: Tally,
    open: Tally,
}

#[derive(Clone, Copy, Default)]
struct Tally {
    runs: usize,
    billed: f64,
}

impl Spend {
    pub fn of(plan: &Plan, outcomes: &[Outcome]) -> Self {
        let is_partly_unknown = plan.conditions.worker.agent().is_some() || super::amend::unpriced(plan).is_some();
        let mut purse = Self { is_partly_unknown, ..Self::default() };
        for run in outcomes {
            purse.group(&run.key).open.runs += 1;
            purse.spend(&run.key, run.known_billed());
            if run.is_closed() {
                purse.close(run);
            }
        }
        purse
    }

    fn group(&mut self, key: &RunKey) -> &mut Group {
        self.groups.entry((key.setting, key.method.clone())).or_default()
    }

    pub fn spend(&mut self, key: &RunKey, billed: f64) {
        self.group(key).open.billed += billed;
    }

    pub fn close(&mut self, run: &Outcome) {
        let Group { closed, open } = self.group(&run.key);
        *closed = Tally { runs: closed.runs + 1, billed: closed.billed + run.known_billed() };
        *open = Tally { runs: open.runs.saturating_sub(1), billed: open.billed - run.known_billed() };
    }

    pub fn spent(&self) -> f64 {
        self.groups.values().map(|group| group.closed.billed + group.open.billed).fold(0.0, |sum, billed| sum + billed)
    }

    /// Each open run is expected to cost the mean of the closed runs like it, or failing that, of all.
    fn forecast(&self) -> Option<f64> {
        let mean = |tally: Tally| (tally.runs > 0).then(|| tally.billed / tally.runs as f64);
        let add = |sum: Tally, group: &Group| Tally {
            runs: sum.runs + group.closed.runs,
            billed: sum.billed + group.closed.billed,
        };
        let overall = mean(self.groups.values().fold(Tally::default(), add))?;
        let total = |Group { closed, open }: &Group| {
            closed.billed + open.billed.max(mean(*closed).unwrap_or(overall) * open.runs as f64)
        };
        Some(self.groups.values().map(total).sum())
    }
}

impl std::fmt::Display for Spend {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (self.is_partly_unknown, self.spent(), self.forecast()) {
            (true, 0.0, _) => f.write_str("cost unknown"),
            (true, spent, _) => write!(f, "{} spent, and more on models with no price", dollars(spent)),
            (false, spent, None) => write!(f, "{} spent, no forecast until a run ends", dollars(spent)),
            (false, spent, Some(total)) => write!(f, "{} spent, forecast {} in all", dollars(spent), dollars(total)),
        }
    }
}

/// The plan in a few lines, with the limits in force.
pub fn describe(plan: &Plan, outcomes: &[Outcome], lists_tasks: bool) -> String {
    let (conditions, limits) = (&plan.conditions, &plan.conditions.limits);
    let policies: Vec<_> = plan.policies.iter().map(Policy::to_string).collect();
    let closed = outcomes.iter().filter(|run| run.is_closed()).count();
    let mut text = String::new();
    let mut line = |name: &str, value: String| writeln!(text, "{name:<9} {value}").unwrap_or_default();
    let (tasks, repeats) = (counted(plan.tasks.len(), "task"), counted(plan.repeats.len(), "repeat"));
    let done = if closed > 0 { format!("; {closed} done") } else { String::new() };
    line("Panel", format!("{}: {tasks} x {} x {repeats}{done}", counted(outcomes.len(), "run"), policies.join(", ")));
    let is_simulated = plan.policies.iter().any(|policy| plan.is_simulated(policy));
    line("Worker", format!("{}{}", conditions.worker, if is_simulated { " (sim/ models are simulated)" } else { "" }));
    endpoints(plan).into_iter().for_each(|endpoint| line("Calls", endpoint));
    Grants::of_commands_and_sandboxes(plan).lines().for_each(|grant| line("Allows", grant));
    let (turns, seconds, cycles) = (limits.max_turns, limits.max_worker_seconds, limits.max_cycles);
    let unless = if conditions.uses_task_time { " (or the task's own)" } else { "" };
    line("Limits", format!("{turns} turns, {seconds} s of Worker time{unless} and {cycles} cycles an episode"));
    let cap = plan.execution.max_cost.map_or("no cap".into(), |cap| format!("cap {}", dollars(cap)));
    line("Money", format!("{}; {cap}", Spend::of(plan, outcomes)));
    if conditions.worker.agent().is_some() {
        line("Agent", "its cost is unknown, so --max-cost caps the other roles only; its turns are tool calls".into());
    }
    for task in plan.tasks.iter().filter(|_| lists_tasks) {
        line(
            "Task",
            format!("{} ({}, {}): {}", task.case_id, task.source, task.setting.label(), task.steps.join(", ")),
        );
    }
    if !plan.left_out.is_empty() {
        line("Left out", format!("{} that cannot be loaded or run:", counted(plan.left_out.len(), "task")));
        left_out::lines(&plan.left_out, lists_tasks).into_iter().for_each(|cause| line("", cause));
    }
    text
}
