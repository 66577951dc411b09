//! Decides which of a race's runs start, in which order, and when the race goes on without one. It does no I/O.

use std::collections::BTreeMap;

use crate::stats::{RaceVerdict, Standings};

/// Runs may start this many times `-n` beyond the last counted round. Less leaves slots idle behind a slow run, and more
/// is paid for in vain when a method is dropped.
const LOOKAHEAD: usize = 3;
/// While a run is unscored, this many rounds are tried for a sign that its fault is its own.
const ROUNDS_PAST_A_FAULT: usize = 10;

/// One method's run in one round, both from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RaceSlot {
    pub round: usize,
    pub method: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SlotState {
    Due,
    /// It was given out and has not come back, or its task cannot be run now. The race waits for it.
    Awaited,
    Unscored,
    Scored(bool),
    Skipped,
}

/// Of a run that came back unscored. It gets one more try, and is then skipped.
#[derive(Default)]
struct Fault {
    tries: u32,
    /// Since its last try, something has shown that the method's other runs do not meet this fault.
    is_its_own: bool,
    /// Its method has had a score since its first try. One from before says nothing of an outage.
    has_seen_a_score: bool,
}

pub struct Scheduler {
    pub standings: Standings,
    /// By round, then by method.
    states: Vec<Vec<SlotState>>,
    faults: BTreeMap<RaceSlot, Fault>,
    /// For each method, its runs that are neither scored nor skipped.
    undecided: Vec<usize>,
    concurrency: usize,
}

impl SlotState {
    fn is_decided(self) -> bool {
        matches!(self, Self::Scored(_) | Self::Skipped)
    }
}

impl Scheduler {
    pub fn new(states: Vec<Vec<SlotState>>, margin: f64, concurrency: usize) -> Self {
        let methods = states.first().map_or(0, Vec::len);
        let undecided = |method: usize| states.iter().filter(|round| !round[method].is_decided()).count();
        let mut scheduler = Self {
            standings: Standings::new(methods, margin),
            undecided: (0..methods).map(undecided).collect(),
            states,
            faults: BTreeMap::new(),
            concurrency,
        };
        scheduler.count_ready_rounds();
        scheduler
    }

    pub fn is_needed(&self, slot: RaceSlot) -> bool {
        slot.round < self.standings.rounds_of(slot.method) || self.standings.plays_on(slot.method)
    }

    /// For each method, the most runs that the race could still need.
    pub fn open_runs(&self) -> Vec<usize> {
        let open = |(method, count): (usize, &usize)| if self.standings.plays_on(method) { *count } else { 0 };
        self.undecided.iter().enumerate().map(open).collect()
    }

    /// The earliest run that may start now.
    pub fn peek(&self) -> Option<RaceSlot> {
        let playing: Vec<_> = self.standings.still_in().filter(|method| self.standings.plays_on(*method)).collect();
        let ahead = (LOOKAHEAD * self.concurrency).div_ceil(playing.len().max(1));
        let ahead = if self.faults.is_empty() { ahead } else { ahead + ROUNDS_PAST_A_FAULT };
        self.states.iter().enumerate().skip(self.standings.rounds).take(ahead).find_map(|(round, states)| {
            let slots = || playing.iter().map(|&method| RaceSlot { round, method });
            // A second try waits for the rest of its round, whose grading may show that its own files were at fault.
            let is_round_back = || slots().all(|slot| states[slot.method] != SlotState::Awaited);
            let is_worth_a_retry = |slot: &RaceSlot| self.has_own_fault(*slot, 1) && is_round_back();
            slots().find(|slot| states[slot.method] == SlotState::Due).or_else(|| slots().find(is_worth_a_retry))
        })
    }

    fn has_own_fault(&self, slot: RaceSlot, tries: u32) -> bool {
        self.faults.get(&slot).is_some_and(|fault| fault.tries == tries && fault.is_its_own)
            && self.states[slot.round][slot.method] == SlotState::Unscored
    }

    pub fn start(&mut self, slot: RaceSlot) {
        self.states[slot.round][slot.method] = SlotState::Awaited;
    }

    pub fn note_score(&mut self, slot: RaceSlot, has_passed: bool) {
        for (_, fault) in self.faults.iter_mut().filter(|(other, _)| other.method == slot.method) {
            fault.is_its_own = true;
            fault.has_seen_a_score = true;
        }
        self.decide(slot, SlotState::Scored(has_passed));
    }

    /// For a run that used up its attempts. One that was only stopped, as by the cap, stays awaited.
    pub fn note_fault(&mut self, slot: RaceSlot) {
        if self.is_needed(slot) && !self.states[slot.round][slot.method].is_decided() {
            self.states[slot.round][slot.method] = SlotState::Unscored;
            let fault = self.faults.entry(slot).or_default();
            fault.tries += 1;
            fault.is_its_own = false;
        }
    }

    /// For when nothing is under way, so that no further score will say whose fault it was.
    pub fn note_standstill(&mut self) {
        for fault in self.faults.values_mut() {
            fault.is_its_own |= fault.tries == 1 || fault.has_seen_a_score;
        }
    }

    /// A run that the race should go on without.
    pub fn due_to_be_skipped(&self) -> Option<RaceSlot> {
        self.faults.keys().copied().find(|slot| self.has_own_fault(*slot, 2))
    }

    pub fn skip(&mut self, slot: RaceSlot) {
        self.decide(slot, SlotState::Skipped);
    }

    fn decide(&mut self, slot: RaceSlot, decision: SlotState) {
        let state = &mut self.states[slot.round][slot.method];
        if !state.is_decided() {
            *state = decision;
            self.undecided[slot.method] -= 1;
            self.faults.remove(&slot);
            self.count_ready_rounds();
        }
    }

    fn count_ready_rounds(&mut self) {
        while self.standings.verdict == RaceVerdict::Open
            && let Some(states) = self.states.get(self.standings.rounds)
            && self.standings.still_in().all(|method| states[method].is_decided())
        {
            self.standings.count_round(|method| match states[method] {
                SlotState::Scored(has_passed) => Some(has_passed),
                _ => None,
            });
        }
        self.faults.retain(|slot, _| self.standings.plays_on(slot.method));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_score_from_before_an_outage_skips_no_run() {
        let slow = RaceSlot { round: 0, method: 0 };
        let scored = SlotState::Scored(true);
        let mut scheduler = Scheduler::new(vec![vec![SlotState::Due, scored], vec![scored; 2]], 6.0, 4);
        for _ in 0..2 {
            assert_eq!(scheduler.peek(), Some(slow));
            scheduler.start(slow);
            scheduler.note_fault(slow);
            scheduler.note_standstill();
        }
        assert_eq!([scheduler.peek(), scheduler.due_to_be_skipped()], [None, None]);
    }
}
