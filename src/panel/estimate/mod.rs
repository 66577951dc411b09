//! For `--dry-run`: what a panel will cost, how long it will take, and the smallest gap that it can find.

mod effort;
mod length;
mod paper;
mod pilot;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::Result;

use self::effort::Effort;
use self::length::{Length, SHORT_TURNS};
use self::paper::Control;
use self::pilot::Pilot;
use crate::journal::{Folder, Outcome};
use crate::plan::{Plan, PlannedRun, PlannedTask};
use crate::protocol::message::Role;
use crate::protocol::money::dollars;
use crate::protocol::setting::Setting;
use crate::runner::{DueRun, open_runs};
use crate::stats::{FEWEST_FAMILIES, Noise, fewest_tasks};
use crate::util::text::counted;

/// In points. The low end of a race's cost is for a winner that leads by this much.
const CLEAR_LEAD: f64 = 30.0;

/// Each line with its name.
pub fn estimate(
    folder: &Folder,
    plan: &Plan,
    runs: &[DueRun],
    pilots: &[PathBuf],
) -> Result<Vec<(&'static str, String)>> {
    let pilot = Pilot::read(pilots, folder, plan, runs)?;
    let mut lines = Vec::new();
    let open = open_runs(plan, runs);
    if !open.is_empty() {
        let excluded: f64 = plan.excluded_runs().iter().map(|run| Outcome::read(folder, run).known_billed()).sum();
        let spent = excluded + runs.iter().map(|due| due.outcome.known_billed()).sum::<f64>();
        let money_left = plan.execution.max_cost.map(|cap| cap - spent);
        let mut totals = vec![(Total::of(plan, &open, &pilot, Length::AsInPaper), String::new())];
        if pilot.folders.is_empty() {
            totals[0].1 = format!(", if runs are as long as the paper's ({})", turns_in_paper(&open));
            let short = format!(", if a run takes {SHORT_TURNS} Worker turns");
            totals.insert(0, (Total::of(plan, &open, &pilot, Length::Short), short));
        }
        lines.extend(named("Cost", totals.iter().map(|(total, condition)| total.cost(condition, money_left))));
        lines.extend(named("Time", totals.iter().map(|(total, condition)| total.time(condition, plan))));
        lines.push(("Based on", basis(&pilot)));
    }
    let mut settings = BTreeMap::<Setting, Vec<&PlannedTask>>::new();
    plan.tasks.iter().for_each(|task| settings.entry(task.setting).or_default().push(task));
    for (&setting, cases) in &settings {
        let noise = pilot.noise(setting);
        let findings = match &plan.race {
            Some(terms) => race_finds(plan, cases, noise, terms.margin),
            None => vec![panel_finds(plan, cases, noise)],
        };
        let label = if settings.len() > 1 { format!("in {}, ", setting.label()) } else { String::new() };
        lines.extend(findings.into_iter().map(|finding| ("Finds", format!("{label}{finding}"))));
    }
    Ok(lines)
}

/// Only the first has the name, and one that says the same as the one before is left out.
fn named(name: &'static str, lines: impl Iterator<Item = String>) -> impl Iterator<Item = (&'static str, String)> {
    let mut lines = Vec::from_iter(lines);
    lines.dedup();
    [name].into_iter().chain(std::iter::repeat("")).zip(lines)
}

/// The Worker's calls that the paper's costs come to, for these runs' kinds of control.
fn turns_in_paper(open: &[&DueRun]) -> String {
    let turns = |due: &&DueRun| paper::calls(due.run.key.setting, Control::of(&due.run.method), Role::Worker);
    let tens = BTreeSet::from_iter(open.iter().map(|due| (turns(due) / 10.0).round() as u32 * 10));
    match tens.first().zip(tens.last()).unwrap_or((&0, &0)) {
        (fewest, most) if fewest < most => format!("about {fewest} to {most} turns"),
        (_, most) => format!("about {most} turns"),
    }
}

/// Of the runs that are still to come. Each pair is a low end and a high end.
#[derive(Default)]
struct Total {
    runs: [usize; 2],
    usd: [f64; 2],
    unpriced: BTreeSet<String>,
    /// One run after another.
    seconds: [f64; 2],
    /// However many go at once, the panel takes as long as a run of its slowest method.
    slowest: [f64; 2],
    is_untimed: bool,
}

impl Total {
    /// `length` is assumed where there is no pilot.
    fn of(plan: &Plan, open: &[&DueRun], pilot: &Pilot, length: Length) -> Self {
        let mut groups = BTreeMap::<_, (&PlannedRun, usize)>::new();
        for DueRun { run, .. } in open {
            groups.entry((run.key.setting, &run.method.id)).or_insert((run, 0)).1 += 1;
        }
        let mut total = Self::default();
        for (PlannedRun { key, method, .. }, most) in groups.into_values() {
            let effort = match pilot.most_like(key.setting, method).as_slice() {
                [] => Effort::assuming(length, key.setting, method),
                sample => Effort::by_pilot(key.setting, method, sample, plan.fails_fast(), most),
            };
            let effort = effort.under_options(method);
            let early_win = || pilot.noise(key.setting).rounds_to_win(CLEAR_LEAD, plan.methods.len());
            let fewest = if plan.race.is_some() { early_win().min(most) } else { most };
            for (end, count) in [fewest, most].into_iter().enumerate() {
                let seconds = effort.seconds.map_or(0.0, |seconds| seconds[end]);
                total.runs[end] += count;
                total.usd[end] += count as f64 * effort.usd[end];
                total.seconds[end] += count as f64 * seconds;
                total.slowest[end] = total.slowest[end].max(seconds);
            }
            total.is_untimed |= effort.seconds.is_none();
            total.unpriced.extend(effort.unpriced);
        }
        total
    }

    fn cost(&self, condition: &str, money_left: Option<f64>) -> String {
        let [low, high] = self.usd;
        let runs = match self.runs {
            [fewest, most] if fewest < most => {
                format!("between {fewest} runs, if one method leads by {CLEAR_LEAD} points, and all {most}")
            }
            [_, count] => counted(count, "run"),
        };
        let range = format!("{} to {} for {runs}{condition}", dollars(low), dollars(high));
        let unpriced = Vec::from_iter(self.unpriced.iter().map(String::as_str)).join(", ");
        let cap = match money_left {
            Some(left) if left < low => "; the cap is likely to stop it first",
            Some(left) if left < high => "; the cap may stop it first",
            _ => "",
        };
        match (unpriced.is_empty(), high > 0.0) {
            (true, _) => format!("{range}{cap}"),
            (false, true) => format!("{range}, and more with no price for {unpriced}{cap}"),
            (false, false) => format!("unknown, with no price for {unpriced}"),
        }
    }

    fn time(&self, condition: &str, plan: &Plan) -> String {
        if self.is_untimed {
            return "unknown without --pilot, since a Worker is not a model".into();
        }
        let at_once = plan.execution.concurrency.max(1);
        let [low, high] = [0, 1].map(|end| duration((self.seconds[end] / at_once as f64).max(self.slowest[end])));
        let range = if low == high { format!("about {low}") } else { format!("{low} to {high}") };
        format!("{range}, with {at_once} at once{condition}")
    }
}

fn duration(seconds: f64) -> String {
    let units = [(86_400.0, "day"), (3600.0, "hour"), (60.0, "minute")];
    let (size, name) = units.into_iter().find(|(size, _)| seconds >= 2.0 * size).unwrap_or((1.0, "second"));
    counted((seconds / size).round().max(1.0) as usize, name)
}

fn basis(pilot: &Pilot) -> String {
    if pilot.folders.is_empty() {
        return "assumed lengths, not your tasks'; to measure those, run a few with -o DIR, and add --pilot DIR".into();
    }
    let mark = if pilot.is_simulated() { " (simulated)" } else { "" };
    format!("the tokens and times of the pilot runs in {}{mark}, at these models' prices", pilot.folders.join(", "))
}

/// Slices of one task are not independent.
fn whole_tasks(cases: &[&PlannedTask]) -> usize {
    cases.iter().map(|case| case.slice_of.as_ref().unwrap_or(&case.case_id)).collect::<BTreeSet<_>>().len()
}

/// What a fixed panel's report takes to be independent: its families if it has enough, and otherwise its whole tasks.
fn independent_units(cases: &[&PlannedTask]) -> usize {
    let families: BTreeSet<_> = cases.iter().filter_map(|case| case.metadata.get("family")).collect();
    let mut others = cases.to_vec();
    others.retain(|case| !case.metadata.contains_key("family"));
    if families.len() >= FEWEST_FAMILIES { families.len() + whole_tasks(&others) } else { whole_tasks(cases) }
}

fn panel_finds(plan: &Plan, cases: &[&PlannedTask], noise: Noise) -> String {
    // A method that is repeated for several Workers stands on several leaderboards.
    let methods = plan.methods.iter().map(|method| &method.name).collect::<BTreeSet<_>>().len();
    if methods < 2 {
        return "no gap, since it has one method on a leaderboard".into();
    }
    let pairs = methods * (methods - 1) / 2;
    let units = independent_units(cases);
    let runs_each = (cases.len() * plan.repeats().len()) as f64 / units as f64;
    match noise.smallest_gap_of_panel(units, runs_each, pairs) {
        Some(points) => {
            format!("a gap of about {points} points or more, four times in five; it may miss a smaller one")
        }
        None => {
            let has_families = units < whole_tasks(cases);
            let have = if has_families { format!("{units} families of tasks") } else { counted(units, "task") };
            let fewest = format!("{} {}", fewest_tasks(pairs), if has_families { "families" } else { "tasks" });
            format!(
                "no gap: with {have}, no difference can be significant, however large. That takes at least {fewest}"
            )
        }
    }
}

fn race_finds(plan: &Plan, cases: &[&PlannedTask], noise: Noise, margin: f64) -> Vec<String> {
    let rounds = cases.len() * plan.repeats().len();
    let tasks = whole_tasks(cases);
    let mut lines = vec![match noise.smallest_gap_of_race(rounds, plan.methods.len()) {
        Some(points) => format!("a winner that leads by about {points} points or more, four times in five"),
        None => {
            format!("no gap: {} are too few to be sure of a winner, however far it leads", counted(rounds, "round"))
        }
    }];
    lines.push(match noise.rounds_to_tie(margin) {
        usize::MAX => format!("no tie: a margin of {margin} points is too small to be shown"),
        needed if needed <= rounds => format!("no clear leader among equal methods in about {needed} rounds"),
        needed => format!(
            "no clear leader among equal methods only in about {needed} rounds, which takes -k {}; it has {rounds}",
            needed.div_ceil(cases.len())
        ),
    });
    if tasks < fewest_tasks(1) {
        lines
            .push(format!("no gap that holds beyond its own {}, however many passes it plays", counted(tasks, "task")));
    }
    lines
}
