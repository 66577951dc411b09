//! What a panel shows on standard error: a live display on a terminal, and plain lines elsewhere.

use std::collections::BTreeMap;
use std::io::Write;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use crate::util::text::{one_line, printable};

const MAX_RUNS_SHOWN: usize = 8;

/// Counts what is done. Where no bar can be drawn, each thing that is done gets a line.
pub struct Bar(ProgressBar);

impl Bar {
    pub fn new(done: usize, total: usize, things: &str) -> Self {
        let style = ProgressStyle::with_template(&format!("{{bar:24}} {{pos}}/{{len}} {things}, {{elapsed}}, {{msg}}"));
        let style = style.unwrap_or(ProgressStyle::default_bar());
        let bar = ProgressBar::new(total as u64).with_position(done as u64).with_style(style);
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(500));
        }
        Self(bar)
    }

    pub fn say(&self, line: &str) {
        self.0.suspend(|| writeln!(std::io::stderr(), "{}", printable(line)).ok());
    }

    pub fn count(&self, result: &str, money: String) {
        self.0.inc(1);
        if self.0.is_hidden() {
            self.say(&format!("[{}/{}] {result} ({money})", self.0.position(), self.0.length().unwrap_or(0)));
        }
        self.0.set_message(money);
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}

/// A bar, and under it what each run is doing.
pub struct Progress {
    bar: Bar,
    activities: BTreeMap<String, String>,
    money: String,
}

impl Progress {
    pub fn new(done: usize, total: usize) -> Self {
        Self { bar: Bar::new(done, total, "runs"), activities: BTreeMap::new(), money: String::new() }
    }

    /// For a terminal at which a person is to be asked.
    pub fn keep_to_lines(&mut self) {
        let hidden = ProgressBar::with_draw_target(self.bar.0.length(), indicatif::ProgressDrawTarget::hidden());
        self.bar = Bar(hidden.with_position(self.bar.0.position()));
    }

    pub fn is_live(&self) -> bool {
        !self.bar.0.is_hidden()
    }

    pub fn say(&self, line: &str) {
        self.bar.say(line);
    }

    pub fn show(&mut self, run: &str, activity: &str, money: String) {
        self.activities.insert(run.to_owned(), one_line(activity, 60));
        self.money = money;
        self.redraw();
    }

    /// A terminal keeps a line only for a run that needs attention.
    pub fn end(&mut self, run: &str, result: &str, is_scored: bool, money: String) {
        self.activities.remove(run);
        self.money = money;
        let line = format!("{run}: {result}");
        if self.is_live() && !is_scored {
            self.say(&line);
        }
        self.bar.count(&line, self.money.clone());
        self.redraw();
    }

    fn redraw(&self) {
        let shown = self.activities.iter().take(MAX_RUNS_SHOWN).map(|(run, activity)| format!("\n  {run}  {activity}"));
        let more =
            self.activities.len().checked_sub(MAX_RUNS_SHOWN + 1).map(|more| format!("\n  and {} more", more + 1));
        self.bar.0.set_message(self.money.clone() + &shown.chain(more).collect::<String>());
    }
}
