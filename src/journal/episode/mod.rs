//! An episode's state, and what follows from it.

mod fold;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::event::RejectReason;
use super::meter::Meter;
use super::services::ServiceRecord;
use super::setbacks::{Setbacks, WorkerUse};
use super::team::TeamRecord;
use crate::protocol::additions::{Additions, Briefing, CheckResult};
use crate::protocol::compaction::Compaction;
use crate::protocol::contract::{Assignment, Contract};
use crate::protocol::controller_input::{ControllerInput, Round};
use crate::protocol::ending::Ending;
use crate::protocol::limits::Limits;
use crate::protocol::message::{AgentConversation, Conversation, Entry, PerRole, Reply, Role};
use crate::protocol::packet::Packet;
use crate::protocol::repeats::Folding;
use crate::protocol::report::Report;
use crate::protocol::verdict::Verdict;
use crate::util::text::Text;
use crate::workspace::SavedState;

/// What is due next in an episode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Assigning,
    Working,
    HandedBack,
    Reporting,
    Deciding,
    Ended,
}

#[derive(Clone, Debug)]
pub struct Episode {
    pub step: String,
    pub task: Text,
    pub start: SavedState,
    /// The task's own time for the Worker, in place of the plan's.
    pub agent_millis: Option<u64>,
    pub last_step_decides: bool,
    pub services: ServiceRecord,
    pub setbacks: Setbacks,
    pub phase: Phase,
    /// The history of all its Workers. One of them is sent only [`Self::own_conversation`].
    pub worker: Conversation,
    pub team: TeamRecord,
    /// The number of turns at which the segment has reached its bound, if it has one.
    segment_limit: Option<u32>,
    /// The segments, from 1, in which the Worker was asked to hand back.
    pub segments_cut_short: Vec<usize>,
    /// By a key that tells the agents of a team apart.
    pub agent_conversations: BTreeMap<String, AgentConversation>,
    pub cycles: Vec<Cycle>,
    /// The Worker's, here and in the next two, is that of the member at work.
    pub compactions: PerRole<Compaction>,
    /// How many replies each role had made when its reasoning was last dropped.
    pub reasoning_dropped_at: PerRole<Option<usize>>,
    /// The same, for the last folding of its repeated calls.
    pub folded_at: PerRole<Option<(usize, Folding)>>,
    pub meters: PerRole<Meter>,
    /// The role whose last reply still lacks its results.
    pub unsettled: Option<Role>,
    pub end: Option<End>,
    pub verdict: Option<Verdict>,
    /// The cycles before a drive was last reopened.
    pub reopened_after: usize,
    /// The state in which it had then ended, and the Worker turns before that.
    ended_before: Option<(SavedState, u32)>,
    /// The user's instructions that the Controller has not yet been sent.
    unsent_instructions: Vec<Entry>,
}

#[derive(Clone, Debug)]
pub struct Cycle {
    pub state: SavedState,
    /// Whether a server was listening, which the state does not hold.
    pub had_ports: bool,
    /// Worker turns before this control point.
    pub turns: u32,
    /// Those of them that count toward its limit.
    counted_turns: u32,
    /// Those that the Contract before it ordered, once they have run.
    pub checks: Vec<CheckResult>,
    pub briefing: Briefing,
    /// The Reporter's own turns.
    pub reporter: Vec<Entry>,
    pub reporter_millis: u64,
    pub report: Option<Report>,
    /// Its Packet has no report, because there is no Reporter.
    pub is_unreported: bool,
    pub controller: Vec<Entry>,
    pub rejections: Vec<RejectReason>,
    pub contract: Option<Contract>,
}

#[derive(Clone, Debug)]
pub struct End {
    pub ending: Ending,
    pub detail: String,
    pub state: SavedState,
}

impl Episode {
    /// All that the Worker with the latest assignment has been told and has done. With no team it is the whole history.
    pub fn own_conversation(&self) -> Conversation {
        let system = self.team.system_of(self.team.member()).unwrap_or(&self.worker.system).clone();
        let entries = self.worker.entries.iter().take(1).chain(self.team.own_entries(&self.worker));
        Conversation { system, entries: entries.cloned().collect() }
    }

    /// The role's replies so far. The Worker's are those of the member at work.
    pub fn replies(&self, role: Role) -> usize {
        match role {
            Role::Worker => self.team.own_entries(&self.worker).filter_map(Entry::as_turn).count(),
            Role::Reporter | Role::Controller => self.meters[role].replies(),
        }
    }

    pub fn is_at_segment_limit(&self) -> bool {
        self.segment_limit.is_some_and(|limit| self.turns() >= limit)
    }

    pub fn was_asked_to_hand_back(&self) -> bool {
        self.segment_limit.is_some() && self.segments_cut_short.last() == Some(&self.segments())
    }

    /// The assignment whose checks are due at this control point, unless they have run.
    pub fn unchecked_assignment(&self) -> Option<&Assignment> {
        let [.., ordered_in, now] = self.cycles.as_slice() else { return None };
        ordered_in.contract.as_ref()?.assignment().filter(|it| !it.checks.is_empty() && now.checks.is_empty())
    }

    /// The number of messages to the Worker, after the first, which is the task.
    pub fn segments(&self) -> usize {
        self.worker.entries.iter().skip(1).filter(|entry| matches!(entry, Entry::Prompt(_))).count()
    }

    /// How many answers were rejected for this reason in the current cycle.
    pub fn rejections(&self, reason: RejectReason) -> usize {
        self.cycles.last().map_or(0, |cycle| cycle.rejections.iter().filter(|each| **each == reason).count())
    }

    fn worker_use(&self) -> WorkerUse {
        WorkerUse { turns: self.turns(), millis: self.meters.worker.millis }
    }

    /// What counts toward the Worker's limits.
    pub fn counted_use(&self) -> WorkerUse {
        self.setbacks.counted(self.worker_use())
    }

    /// What is left of the task's own time for the Worker, if it has one.
    pub fn agent_time_left(&self) -> Option<Duration> {
        self.agent_millis.map(|limit| Duration::from_millis(limit.saturating_sub(self.counted_use().millis)))
    }

    /// The Reporter's and the Controller's time together.
    pub fn control_millis(&self) -> u64 {
        self.meters.reporter.millis.saturating_add(self.meters.controller.millis)
    }

    /// The ending that is scored: the verdict may turn a submission into a failure.
    pub fn ending(&self) -> Option<Ending> {
        let failure = self.verdict.as_ref().and_then(|verdict| verdict.failure);
        self.end.as_ref().map(|end| end.ending.unless_failed(failure))
    }

    pub fn turns(&self) -> u32 {
        self.worker.turns().count() as u32
    }

    pub fn decisions(&self) -> impl DoubleEndedIterator<Item = &Contract> {
        self.cycles.iter().filter_map(|cycle| cycle.contract.as_ref())
    }

    /// The role's entries in its present conversation, less what is derived.
    pub fn entries(&self, role: Role) -> &[Entry] {
        match (role, self.cycles.last()) {
            (Role::Worker, _) => &self.worker.entries,
            (Role::Reporter, Some(cycle)) => &cycle.reporter,
            (Role::Controller, Some(cycle)) => &cycle.controller,
            (_, None) => &[],
        }
    }

    pub fn unsettled_reply(&self, role: Role) -> Option<Arc<Reply>> {
        let last = self.entries(role).last().filter(|_| self.unsettled == Some(role));
        Some(last?.as_turn()?.reply.clone())
    }

    /// The newest state that was saved as fully as the start, and the Worker turns before it.
    pub fn last_saved(&self) -> (&SavedState, u32) {
        let is_full = |cycle: &&Cycle| cycle.state.outside.is_some() || self.start.outside.is_none();
        let before = self.ended_before.as_ref().map_or((&self.start, 0), |(state, turns)| (state, *turns));
        let later = |cycle: &&Cycle| cycle.turns >= before.1;
        self.cycles.iter().rfind(is_full).filter(later).map_or(before, |cycle| (&cycle.state, cycle.turns))
    }

    fn additions(&self, cycle: &Cycle) -> Additions {
        let has_team = !cycle.briefing.team.is_empty();
        let turns_by = if has_team { self.team.spans(&self.worker, cycle.turns) } else { Vec::new() };
        Additions { briefing: cycle.briefing.clone(), checks: cycle.checks.clone(), turns_by }
    }

    /// Packets are not stored: they follow from the reports and the turns.
    pub fn controller_input(&self, limits: &Limits) -> ControllerInput {
        // A reopened drive may have left a cycle undecided.
        let previous = self.cycles.iter().scan(None, |last, cycle| {
            Some(std::mem::replace(last, cycle.contract.as_ref().map(Contract::action).or(*last)))
        });
        let mut turns_shown = 0;
        let round = |(cycle, previous_action): (&Cycle, _)| {
            let budget = limits.budget(cycle.counted_turns);
            let packet = match cycle.is_unreported {
                true => Packet::unreported(&self.worker, turns_shown + 1..=cycle.turns, previous_action, budget),
                false => Packet::compile(cycle.report.as_ref()?, &self.worker, previous_action, budget),
            };
            let packet = Packet { additions: self.additions(cycle), ..packet };
            turns_shown = cycle.turns;
            Some(Round { packet, exchange: cycle.controller.clone(), contract: cycle.contract.clone() })
        };
        ControllerInput {
            task: self.task.clone(),
            rounds: self.cycles.iter().zip(previous).filter_map(round).collect(),
        }
    }
}
