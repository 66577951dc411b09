//! A panel's progress: a live display on a terminal, and plain lines elsewhere.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use parking_lot::Mutex;
use tracing::{debug, info};

use super::forecast::Forecast;
use super::race::RaceDisplay;
use super::terminal;
use crate::journal::{Event, Outcome, RunState, RunStatus};
use crate::plan::Plan;
use crate::protocol::ending::Unscored;
use crate::protocol::names::ControllerName;
use crate::protocol::setting::Setting;
use crate::protocol::verdict::Scoring;
use crate::runner::{DueRun, Guard, Observer, Update};
use crate::util::text::one_line;

const MAX_RUNS_SHOWN: usize = 8;

/// Counts what is done. Where no bar can be drawn, each thing that is done gets a line.
pub struct Bar(ProgressBar);

impl Bar {
    pub fn new(done: usize, total: usize, things: &str) -> Self {
        Self::drawn_if(terminal::is_live(), done, total, things)
    }

    fn drawn_if(is_drawn: bool, done: usize, total: usize, things: &str) -> Self {
        let style = ProgressStyle::with_template(&format!("{{bar:24}} {{pos}}/{{len}} {things}, {{elapsed}}, {{msg}}"));
        let bar = ProgressBar::with_draw_target(Some(total as u64), ProgressDrawTarget::hidden());
        let bar = bar.with_position(done as u64).with_style(style.unwrap_or(ProgressStyle::default_bar()));
        if is_drawn {
            terminal::draw(bar.clone()).enable_steady_tick(Duration::from_millis(500));
        }
        Self(bar)
    }

    /// Counts things that get no line.
    pub fn skip_to(&self, done: usize) {
        self.0.set_position(done as u64);
    }

    /// `note` stands beside the bar until the next one, and is usually the money spent.
    pub fn count(&self, result: &str, note: String) {
        self.0.inc(1);
        let line = format!("[{}/{}] {result} ({note})", self.0.position(), self.0.length().unwrap_or(0));
        if self.0.is_hidden() {
            info!("{line}");
        } else {
            debug!("{line}");
        }
        self.0.set_message(note);
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        terminal::erase(&self.0);
    }
}

/// A bar, and under it what each run is doing.
pub struct PanelProgress {
    bar: Bar,
    state: Mutex<Shown>,
}

struct Shown {
    forecast: Forecast,
    /// By the run's id.
    activities: BTreeMap<String, String>,
    /// The runs that were counted with no score, and may be tried once more.
    unscored: HashSet<String>,
    races: BTreeMap<Setting, RaceDisplay>,
}

impl PanelProgress {
    pub fn new(plan: &Plan, runs: &[DueRun]) -> Self {
        let asks_a_person = plan.methods.iter().any(|method| method.controller == ControllerName::Human);
        let done = runs.iter().filter(|due| due.outcome.is_closed()).count();
        let things = if plan.race.is_some() { "runs at most" } else { "runs" };
        let bar = Bar::drawn_if(terminal::is_live() && !asks_a_person, done, runs.len(), things);
        let shown = Shown {
            forecast: Forecast::new(plan, runs),
            activities: BTreeMap::new(),
            unscored: HashSet::new(),
            races: BTreeMap::new(),
        };
        Self { bar, state: Mutex::new(shown) }
    }

    /// A terminal keeps a line only for a run that needs attention.
    fn finish(&self, shown: &mut Shown, run: &Outcome, spent: f64) {
        let id = run.key.id();
        shown.activities.remove(&id);
        let result = match (&run.status, run.success(Scoring::default())) {
            (RunStatus::Suspended(Unscored::Interrupted, _), _) => return,
            (RunStatus::Suspended(ending, cause), _) => format!("{ending}: {cause}"),
            (RunStatus::Damaged(cause), _) => cause.clone(),
            (RunStatus::Closed, Some(true)) => "passed".into(),
            (RunStatus::Closed, _) => "failed".into(),
            (RunStatus::NotStarted | RunStatus::Running, _) => "unscored".into(),
        };
        let line = format!("{id}: {result}{}", if run.method.is_simulated() { ", simulated" } else { "" });
        if shown.unscored.contains(&id) {
            self.bar.0.dec(1);
        }
        if !run.is_closed() {
            shown.unscored.insert(id);
            if !self.bar.0.is_hidden() {
                info!("{line}");
            }
        }
        shown.forecast.note(run);
        // A run that its race no longer needed may end all the same.
        self.bar.0.set_length(self.bar.0.length().unwrap_or(0).max(self.bar.0.position() + 1));
        self.bar.count(&line, shown.forecast.describe(spent));
    }

    fn redraw(&self, shown: &Shown, spent: f64) {
        let lines =
            shown.activities.iter().take(MAX_RUNS_SHOWN).map(|(run, activity)| format!("\n  {run}  {activity}"));
        let more =
            shown.activities.len().checked_sub(MAX_RUNS_SHOWN + 1).map(|more| format!("\n  and {} more", more + 1));
        let races = shown.races.values().map(|race| race.drawing.clone());
        let races = races.chain((!shown.races.is_empty()).then(|| "\n".to_owned()));
        self.bar.0.set_message(shown.forecast.describe(spent) + &races.chain(lines).chain(more).collect::<String>());
    }
}

fn activity(state: &RunState) -> Option<String> {
    let episode = state.episodes.last()?;
    let doing = match episode.end {
        Some(_) => "grading".into(),
        None => format!("cycle {}, turn {}", episode.cycles.len(), episode.meters.worker.calls.len()),
    };
    Some(one_line(&format!("{}: {doing}", episode.step), 60))
}

impl Observer for PanelProgress {
    fn update(&self, update: Update<'_>, guard: &Guard) {
        let is_drawn = !self.bar.0.is_hidden();
        if !is_drawn && !matches!(update, Update::Finished { .. } | Update::Race { .. }) {
            return;
        }
        let mut shown = self.state.lock();
        match update {
            Update::Advanced { run, state, .. } => {
                shown.activities.extend(activity(state).map(|it| (run.key.id(), it)))
            }
            Update::Waiting { run, .. } => shown.activities.extend([(run.key.id(), "waiting to try again".into())]),
            Update::Finished { outcome } => self.finish(&mut shown, outcome, guard.spent()),
            Update::Race { setting, methods, standings, open_runs } => {
                let display = RaceDisplay::new(setting, methods, standings);
                let news = shown.races.get(&setting).map(|before| display.news(before, setting, methods));
                news.into_iter().flatten().for_each(|line| info!("{line}"));
                shown.races.insert(setting, display);
                shown.forecast.set_open(setting, methods, open_runs);
                self.bar.0.set_length(self.bar.0.position() + shown.forecast.open_runs() as u64);
            }
        }
        if is_drawn {
            self.redraw(&shown, guard.spent());
        }
    }
}

/// The few lines of a Slurm job's output. The submitter quotes the last one.
pub struct JobProgress;

impl Observer for JobProgress {
    fn update(&self, update: Update<'_>, _: &Guard) {
        match update {
            Update::Advanced { event: Some(Event::StepStarted { step, .. }), .. } => info!("step {step}"),
            Update::Finished { outcome: Outcome { status: RunStatus::Suspended(ending, cause), .. } } => {
                info!("{ending}: {cause}");
            }
            Update::Finished { .. } => info!("done"),
            Update::Advanced { .. } | Update::Waiting { .. } | Update::Race { .. } => {}
        }
    }
}
