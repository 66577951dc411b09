//! A panel's races as the runner's source of runs.

use std::collections::HashMap;

use tracing::warn;

use super::scheduler::{RaceSlot, Scheduler, SlotState};
use crate::journal::{Outcome, Race, RunStatus};
use crate::plan::{Plan, RaceTerms};
use crate::protocol::ending::Unscored;
use crate::runner::{DueRun, RunSource, Runner, Update};
use crate::util::secrets;
use crate::util::text::one_line;

const MAX_CAUSE_BYTES: usize = 500;

pub struct RaceRuns<'a> {
    runner: &'a Runner,
    terms: RaceTerms,
    runs: Vec<DueRun>,
    /// One for each setting. Only the scheduler's standings are kept up to date.
    races: Vec<(Race, Scheduler)>,
    /// By the run's id: its race's place, and its own in that race.
    slots: HashMap<String, (usize, RaceSlot)>,
    /// The ids of the runs that were given out and have not come back.
    under_way: Vec<String>,
}

impl<'a> RaceRuns<'a> {
    /// `runs` has every planned run.
    pub fn new(runner: &'a Runner, terms: RaceTerms, runs: Vec<DueRun>) -> Self {
        let plan = &runner.setup.plan;
        let mut slots = HashMap::new();
        let mut races = Vec::new();
        for race in Race::all(plan, runs.iter().map(|due| &due.outcome)) {
            let mut state_of = |slot: RaceSlot| {
                let DueRun { run, outcome } = &runs[race.rounds[slot.round][slot.method]];
                slots.insert(run.key.id(), (races.len(), slot));
                match Race::score(outcome) {
                    _ if terms.skipped.contains_key(&run.key.id()) => SlotState::Skipped,
                    Some(has_passed) => SlotState::Scored(has_passed),
                    None if runner.setup.is_ready(run) => SlotState::Due,
                    None => SlotState::Awaited,
                }
            };
            let states_of =
                |round| (0..race.methods.len()).map(|method| state_of(RaceSlot { round, method })).collect();
            let states = (0..race.rounds.len()).map(states_of).collect();
            races.push((race, Scheduler::new(states, terms.margin, plan.execution.concurrency.max(1))));
        }
        let source = Self { runner, terms, runs, races, slots, under_way: Vec::new() };
        (0..source.races.len()).for_each(|race| source.tell(race));
        source
    }

    fn tell(&self, race: usize) {
        let (Race { setting, methods, .. }, scheduler) = &self.races[race];
        let open_runs = &scheduler.open_runs();
        self.runner.monitor.tell(Update::Race {
            setting: *setting,
            methods,
            standings: &scheduler.standings,
            open_runs,
        });
    }

    /// A run that ends unscored then may have been stopped, and has shown no fault of its own.
    fn is_halted(&self) -> bool {
        self.runner.interruption.is_cancelled() || self.runner.monitor.guard.admit().is_err()
    }

    /// Acts on what a race has just heard.
    fn follow_up(&mut self, race: usize) {
        while let Some(slot) = self.races[race].1.due_to_be_skipped().filter(|_| !self.is_halted()) {
            match self.store_skip(self.races[race].0.rounds[slot.round][slot.method]) {
                Ok(()) => self.races[race].1.skip(slot),
                Err(error) => self.runner.monitor.guard.pause(&error.into()),
            }
        }
        for id in self.under_way.iter().filter(|id| !self.is_needed(id)) {
            self.runner.monitor.withdraw(id);
        }
        self.tell(race);
    }

    /// The plan has a skip before the race counts past it, so that a resume and a report count the same rounds.
    fn store_skip(&mut self, place: usize) -> anyhow::Result<()> {
        let run = &self.runs[place].outcome;
        let cause = match &run.status {
            RunStatus::Suspended(ending, cause) => format!("{ending}: {cause}"),
            _ => format!("{}: its job did not finish it", Unscored::Interrupted),
        };
        let cause = one_line(&secrets::redact_known(&cause), MAX_CAUSE_BYTES);
        self.terms.skipped.insert(run.key.id(), cause.clone());
        let setup = &self.runner.setup;
        setup.folder.write_plan(&Plan { race: Some(self.terms.clone()), ..setup.plan.clone() })?;
        warn!("the race goes on without {}, which stays unscored ({cause})", run.key.id());
        Ok(())
    }
}

impl RunSource for RaceRuns<'_> {
    fn next(&mut self) -> Option<DueRun> {
        let due = self.races.iter_mut().filter_map(|(race, scheduler)| Some((scheduler.peek()?, race, scheduler)));
        let (slot, race, scheduler) = due.min_by_key(|(slot, ..)| slot.round)?;
        scheduler.start(slot);
        let due = self.runs[race.rounds[slot.round][slot.method]].clone();
        self.under_way.push(due.run.key.id());
        Some(due)
    }

    fn finished(&mut self, outcome: &Outcome) {
        let id = outcome.key.id();
        let Some(&(place, slot)) = self.slots.get(&id) else { return };
        self.under_way.retain(|other| *other != id);
        let is_halted = self.is_halted();
        let (race, scheduler) = &mut self.races[place];
        self.runs[race.rounds[slot.round][slot.method]].outcome = outcome.clone();
        match Race::score(outcome) {
            Some(has_passed) => scheduler.note_score(slot, has_passed),
            None if is_halted => {}
            None => scheduler.note_fault(slot),
        }
        self.follow_up(place);
    }

    fn refill(&mut self) -> bool {
        if self.is_halted() {
            return false;
        }
        for race in 0..self.races.len() {
            self.races[race].1.note_standstill();
            self.follow_up(race);
        }
        self.races.iter().any(|(_, scheduler)| scheduler.peek().is_some())
    }

    fn is_adaptive(&self) -> bool {
        true
    }

    fn is_needed(&self, id: &str) -> bool {
        self.slots.get(id).is_some_and(|&(race, slot)| self.races[race].1.is_needed(slot))
    }
}
