//! Holds a drive's purse and shows its progress: four live lines on a terminal, and plain lines elsewhere.

use std::collections::BTreeSet;
use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use parking_lot::{Mutex, MutexGuard};

use crate::episode::{RunHooks, Suspension};
use crate::journal::{Episode, Event, Outcome, Phase, RejectReason, RunState};
use crate::model::prices;
use crate::panel::{cap_reached, uncounted};
use crate::plan::Plan;
use crate::protocol::contract::Contract;
use crate::protocol::message::{Reply, Role};
use crate::protocol::money::dollars;
use crate::protocol::names::{ModelName, Policy};
use crate::protocol::verdict::Verdict;
use crate::util::text::{one_line, printable};

const MAX_LINE_BYTES: usize = 200;
const TEMPLATES: [&str; 4] = [
    "{spinner} {elapsed_precise}  {wide_msg}",
    "  Assignment  {wide_msg}",
    "  Worker      {wide_msg}",
    "  Spent       {wide_msg}",
];

pub struct Display {
    plan: Plan,
    is_live: bool,
    started: Instant,
    screen: Mutex<Screen>,
}

#[derive(Default)]
struct Screen {
    /// `None` while a person is being asked.
    bars: Option<(MultiProgress, [ProgressBar; 4])>,
    cycle: usize,
    activity: String,
    assignment: String,
    action: String,
    money: String,
    billed: f64,
    /// Why a cap cannot hold.
    uncounted: Option<Suspension>,
    warnings: BTreeSet<String>,
}

impl Display {
    pub fn new(plan: &Plan) -> Self {
        let is_live = std::io::stderr().is_terminal() && !MultiProgress::new().is_hidden();
        Self { plan: plan.clone(), is_live, started: Instant::now(), screen: Mutex::default() }
    }

    fn screen(&self) -> MutexGuard<'_, Screen> {
        self.screen.lock()
    }

    /// A line that stays.
    pub fn say(&self, line: &str) {
        let write = || writeln!(std::io::stderr(), "{}", printable(line)).ok();
        self.screen().bars.as_ref().map_or_else(write, |(all, _)| all.suspend(write));
    }

    pub fn act(&self, activity: &str) {
        let mut screen = self.screen();
        screen.activity = activity.to_owned();
        if !self.is_live {
            return;
        }
        let status = format!("Cycle {}: {}", screen.cycle, screen.activity);
        let lines = [status, screen.assignment.clone(), screen.action.clone(), screen.money.clone()];
        let (_, bars) = screen.bars.get_or_insert_with(|| self.bars());
        bars.iter().zip(lines).for_each(|(bar, line)| bar.set_message(line));
    }

    fn bars(&self) -> (MultiProgress, [ProgressBar; 4]) {
        let all = MultiProgress::new();
        let bars = TEMPLATES.map(|template| {
            let style = ProgressStyle::with_template(template).unwrap_or(ProgressStyle::default_spinner());
            all.add(ProgressBar::new_spinner().with_style(style).with_elapsed(self.started.elapsed()))
        });
        bars[0].enable_steady_tick(Duration::from_millis(500));
        (all, bars)
    }

    /// Clears the live lines until something next happens.
    pub fn make_way(&self) {
        if let Some((all, bars)) = self.screen().bars.take() {
            bars.iter().for_each(ProgressBar::finish_and_clear);
            all.clear().ok();
        }
    }

    pub fn checked(&self, verdict: &Verdict) {
        let cycle = self.screen().cycle;
        match verdict.failed_tests.as_slice() {
            [] if verdict.note.is_some() => {}
            [] if !verdict.policy_pass.all_cases => self.say(&format!("cycle {cycle}: {}", verdict.output)),
            [] => self.say(&format!("cycle {cycle}: every check passes")),
            failed => self.say(&format!("cycle {cycle}: failing: {}", one_line(&failed.join("; "), MAX_LINE_BYTES))),
        }
    }

    /// What stays on the screen of an event.
    fn note(&self, event: &Event, episode: &Episode) {
        let (cycle, money) = (episode.cycles.len(), self.screen().money.clone());
        let line = match event {
            Event::Assigned { .. } => format!("{} ({money})", self.assignment(episode)),
            Event::Decided { contract } if contract.assignment().is_none() => {
                format!("stop: {}", one_line(contract.rationale(), MAX_LINE_BYTES))
            }
            Event::TurnedBack { reason: RejectReason::ChecksFailed, .. } => "the stop is turned back".into(),
            Event::TurnedBack { reason: RejectReason::Invalid, .. } => {
                "the Contract is not valid, and is asked for again".into()
            }
            Event::SentBack { notice } => format!("the Worker is told: {}", one_line(notice, MAX_LINE_BYTES)),
            Event::ConnectionsRefused { refusals } => {
                one_line(&refusals.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "), MAX_LINE_BYTES)
            }
            Event::Replied { role: Role::Worker, reply, .. } if !self.is_live => {
                format!("  E{} {}", episode.turns(), action(reply))
            }
            _ => return,
        };
        self.say(&format!("cycle {cycle}: {line}"));
    }

    fn assignment(&self, episode: &Episode) -> String {
        let goal = |contract: &Contract| {
            let goal = one_line(&contract.assignment()?.worker_instruction.goal, MAX_LINE_BYTES);
            Some(format!("{}: {goal}", contract.action()))
        };
        let opening = if self.plan.policies.contains(&Policy::None) {
            "the whole goal"
        } else {
            "a first look at the repository"
        };
        episode.decisions().rev().find_map(goal).unwrap_or(opening.into())
    }
}

fn action(reply: &Reply) -> String {
    let Some(call) = reply.calls.first() else { return format!("said: {}", one_line(&reply.text, MAX_LINE_BYTES)) };
    one_line(&format!("{} {}", call.name, call.subject()), MAX_LINE_BYTES)
}

/// What was billed, and what is not known.
pub fn money(plan: &Plan, run: &Outcome) -> String {
    let is_unknown = |role, model: &ModelName| match run.spend[role] {
        spend if spend.calls > 0 => spend.cost.is_none(),
        _ => !plan.prices.contains_key(model) && !prices::is_stated(model),
    };
    let has_no_price = |role| plan.model(role, &run.key.method).is_some_and(|model| is_unknown(role, model));
    let is_agent = |role| role == Role::Worker && plan.conditions.worker.agent().is_some();
    let unknown = Role::ALL.into_iter().filter(|role| has_no_price(*role) || is_agent(*role));
    let unknown = unknown.map(|role| role.to_string()).collect::<Vec<_>>().join(", ");
    let cap = plan.execution.max_cost.map_or(String::new(), |cap| format!(" of {}", dollars(cap)));
    match run.known_billed() {
        billed if unknown.is_empty() => format!("{}{cap}", dollars(billed)),
        0.0 if cap.is_empty() => "cost unknown".into(),
        billed => format!("{}{cap}, and an unknown sum for the {unknown}", dollars(billed)),
    }
}

pub fn outcome(plan: &Plan, state: &RunState) -> Option<Outcome> {
    plan.runs().pop().map(|(key, task)| Outcome::of(state, plan, key, task))
}

impl RunHooks for Display {
    fn refusal(&self) -> Option<Suspension> {
        let (cap, screen) = (self.plan.execution.max_cost?, self.screen());
        screen.uncounted.clone().or_else(|| cap_reached(cap, screen.billed))
    }

    fn recorded(&self, event: &Event, state: &RunState) {
        let (Some(episode), Some(run)) = (state.episodes.last(), outcome(&self.plan, state)) else {
            return self.act("setting up the sandbox");
        };
        {
            let mut screen = self.screen();
            (screen.cycle, screen.billed, screen.money) =
                (episode.cycles.len(), run.known_billed(), money(&self.plan, &run));
            screen.uncounted = screen.uncounted.take().or_else(|| uncounted(&self.plan, &run.key, event));
            screen.assignment = self.assignment(episode);
            let last = episode.worker.turns().next_back().map(|turn| action(&turn.reply));
            screen.action = last.map_or(String::new(), |last| format!("E{} {last}", episode.turns()));
        }
        self.note(event, episode);
        match episode.phase {
            Phase::Deciding if self.plan.policies.contains(&Policy::Human) => self.make_way(),
            Phase::Assigning | Phase::Working => self.act("the Worker is working"),
            Phase::HandedBack | Phase::Reporting => self.act("the Reporter is writing"),
            Phase::Deciding => self.act("the Controller is deciding"),
            Phase::Ended => self.act("running the checks"),
        }
    }

    fn warn(&self, warning: &str) {
        if self.screen().warnings.insert(warning.to_owned()) {
            self.say(&format!("warning: {warning}"));
        }
    }
}
