//! The fold: a run's state after some events. Running, resuming and reporting all use this one.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::event::{Call, Event, RejectReason};
use super::services::ServiceRecord;
use crate::plan::{RunKey, SeedSource};
use crate::protocol::compaction::{Compaction, Window};
use crate::protocol::contract::Contract;
use crate::protocol::controller_input::{ControllerInput, Round};
use crate::protocol::ending::{Ending, Unscored};
use crate::protocol::limits::Limits;
use crate::protocol::message::{Conversation, Entry, PerRole, Reply, Role, Turn};
use crate::protocol::money::Usage;
use crate::protocol::names::ControllerName;
use crate::protocol::packet::Packet;
use crate::protocol::repeats::Folding;
use crate::protocol::report::Report;
use crate::protocol::setting::Isolation;
use crate::protocol::turn::INTERRUPTED;
use crate::protocol::verdict::Verdict;
use crate::util::text::Text;
use crate::workspace::SavedState;

#[derive(Clone, Debug, Default)]
pub struct RunState {
    pub key: Option<RunKey>,
    pub attempts: u32,
    /// Of the looparena that made each attempt.
    pub harness_versions: BTreeSet<String>,
    pub isolation: Option<Isolation>,
    pub episodes: Vec<Episode>,
    pub windows: PerRole<Window>,
    /// The smaller window, in tokens, that an account or a proxy has imposed in this attempt.
    pub imposed_windows: PerRole<Option<u32>>,
    pub versions: PerRole<BTreeSet<String>>,
    pub addresses: PerRole<BTreeSet<String>>,
    /// Why the last attempt ended, if it recorded a cause.
    pub suspension: Option<(Unscored, String)>,
    pub was_rejected: bool,
    pub is_closed: bool,
    /// Set in a fork.
    pub seed_source: Option<SeedSource>,
}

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
    pub phase: Phase,
    pub worker: Conversation,
    pub cycles: Vec<Cycle>,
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

/// What one role has used in an episode.
#[derive(Clone, Debug, Default)]
pub struct Meter {
    /// The usage of each answered call. A price can depend on the call's size, so these are not summed.
    pub calls: Vec<Usage>,
    pub failed_calls: Vec<Usage>,
    /// Calls that a fork's parent made and paid for.
    pub inherited_calls: usize,
    pub cap_hits: u32,
    pub millis: u64,
}

#[derive(Clone, Debug)]
pub struct End {
    pub ending: Ending,
    pub detail: String,
    pub state: SavedState,
}

impl Meter {
    /// The number of answered calls, with those that a fork inherited.
    pub fn replies(&self) -> usize {
        self.inherited_calls + self.calls.len()
    }
}

impl RunState {
    /// Refuses an event that cannot follow the ones before it.
    pub fn apply(&mut self, event: &Event) -> Result<()> {
        let is_opening = matches!(event, Event::RunOpened { .. });
        ensure!(is_opening == self.key.is_none(), "a journal opens with one `run_opened`");
        self.is_closed &= !matches!(event, Event::Reopened { .. });
        ensure!(!self.is_closed, "the run was already closed");
        match event {
            Event::RunOpened { run, .. } => self.key = Some(run.clone()),
            Event::AttemptStarted { version, isolation, addresses } => {
                self.harness_versions.insert(version.clone());
                Role::ALL.into_iter().for_each(|role| self.addresses[role].extend(addresses[role].clone()));
                self.attempts += 1;
                self.isolation = Some(isolation.clone());
                self.suspension = None;
                self.imposed_windows = PerRole::default();
                if let Some(episode) = self.episodes.last_mut().filter(|episode| episode.verdict.is_none()) {
                    episode.services.interrupt();
                }
            }
            Event::StepStarted { step, task, system, prompt, state, agent_millis, last_step_decides } => {
                let is_free = self.episodes.last().is_none_or(|last| last.verdict.is_some());
                ensure!(is_free, "a step starts before the last one was graded");
                let worker = Conversation { system: system.clone(), entries: vec![Entry::prompt(prompt.clone())] };
                self.episodes.push(Episode {
                    agent_millis: *agent_millis,
                    last_step_decides: *last_step_decides,
                    ..Episode::open(step.clone(), task.clone(), worker, state.clone())
                });
            }
            Event::Overflowed { role, window, is_imposed: false } => self.windows[*role].tokens = Some(*window),
            Event::Overflowed { role, window, is_imposed: true } => self.imposed_windows[*role] = Some(*window),
            Event::Suspended { ending, cause, is_rejection } => {
                self.suspension = Some((*ending, cause.clone()));
                self.was_rejected = *is_rejection;
            }
            Event::Closed => self.is_closed = true,
            Event::Reopened { instruction } => {
                // Only a drive is reopened, and its method is named after its Controller.
                let is_controlled = self.key.as_ref().is_some_and(|key| key.method != ControllerName::None.to_string());
                self.episodes.last_mut().context("no step has started")?.reopen(instruction.as_ref(), is_controlled);
            }
            Event::Forked { seed_source, is_new_controller, .. } => self.fork(seed_source, *is_new_controller)?,
            _ => self.episodes.last_mut().context("no step has started")?.apply(event)?,
        }
        if let Event::Replied { role, call, .. } = event {
            self.versions[*role].extend(call.version.clone());
            if !call.usage.estimated && call.usage.input > 0 {
                self.windows[*role].bytes_per_token = Some(call.request_bytes as f64 / call.usage.input as f64);
            }
        }
        Ok(())
    }

    /// A fork keeps its parent's conversations, turns and time used, but not its costs.
    fn fork(&mut self, seed_source: &SeedSource, is_new_controller: bool) -> Result<()> {
        let is_at_point = |episode: &&mut Episode| matches!(episode.phase, Phase::Reporting | Phase::Deciding);
        let episode = self.episodes.last_mut().filter(is_at_point).context("a fork begins at a control point")?;
        if is_new_controller {
            episode.compactions.controller = Compaction::default();
            self.windows.controller = Window::default();
        }
        for episode in &mut self.episodes {
            episode.meters = PerRole::from_fn(|role| {
                let Meter { calls, inherited_calls, millis, .. } = &episode.meters[role];
                Meter { inherited_calls: inherited_calls + calls.len(), millis: *millis, ..Meter::default() }
            });
        }
        self.seed_source = Some(seed_source.clone());
        self.versions = PerRole::default();
        Ok(())
    }
}

impl Episode {
    fn open(step: String, task: Text, worker: Conversation, start: SavedState) -> Self {
        Self {
            step,
            task,
            start,
            agent_millis: None,
            last_step_decides: false,
            services: ServiceRecord::default(),
            phase: Phase::Assigning,
            worker,
            cycles: Vec::new(),
            compactions: PerRole::default(),
            reasoning_dropped_at: PerRole::default(),
            folded_at: PerRole::default(),
            meters: PerRole::default(),
            unsettled: None,
            end: None,
            verdict: None,
            reopened_after: 0,
            ended_before: None,
            unsent_instructions: Vec::new(),
        }
    }

    fn apply(&mut self, event: &Event) -> Result<()> {
        match (event, self.phase) {
            (Event::Assigned { text }, Phase::Assigning) => {
                self.worker.entries.push(Entry::prompt(text.clone()));
                self.phase = Phase::Working;
            }
            (Event::Replied { role, reply, call }, _) => self.add_reply(*role, reply, call)?,
            (Event::Settled { role, results, notice, millis }, _) => {
                self.settle(*role, results)?;
                self.entries_of(*role)?.extend(notice.clone().map(Entry::Notice));
                self.add_time(*role, *millis);
            }
            (Event::HandedBack { results }, Phase::Working) => {
                if self.unsettled.is_some() {
                    self.settle(Role::Worker, results)?;
                }
                self.phase = Phase::HandedBack;
            }
            (Event::SentBack { notice }, Phase::HandedBack) => {
                self.worker.entries.push(Entry::Notice(notice.clone()));
                self.phase = Phase::Working;
            }
            (Event::ServicesChanged { services }, _) => {
                if self.segments() == 0 {
                    self.services.set_up_ports.clone_from(&services.ports);
                }
                self.services.change(services);
            }
            (Event::ServicesLost { notice }, Phase::Working) if self.unsettled.is_none() => {
                self.worker.entries.push(Entry::Notice(notice.clone()));
                self.services.lost = <_>::default();
            }
            (Event::ConnectionsRefused { .. }, _) => {}
            (Event::ControlPoint { state }, Phase::HandedBack) => self.open_cycle(state.clone()),
            (Event::Reported { cited }, Phase::Reporting) => {
                let reply = self.unsettled_reply(Role::Reporter).context("no report was handed in")?;
                let arguments = reply.calls.first().context("no report was handed in")?.parsed_arguments()?;
                self.cycle()?.report = Some(Report::recorded(arguments, cited.clone())?);
                self.phase = Phase::Deciding;
                self.unsettled = None;
            }
            (Event::Unreported, Phase::Reporting) => {
                self.cycle()?.is_unreported = true;
                self.phase = Phase::Deciding;
            }
            (Event::Decided { contract }, Phase::Reporting | Phase::Deciding) => {
                self.cycle()?.contract = Some(contract.clone());
                self.phase = Phase::Assigning;
                self.unsettled = None;
            }
            (Event::TurnedBack { reason, notice }, Phase::Reporting | Phase::Deciding) => {
                let cycle = self.cycle()?;
                cycle.controller.push(Entry::Notice(notice.clone()));
                cycle.rejections.push(*reason);
                self.unsettled = None;
            }
            (Event::Compacted { role, compaction }, _) => self.compactions[*role] = *compaction,
            (Event::ReasoningDropped { role }, _) => {
                self.reasoning_dropped_at[*role] = Some(self.meters[*role].replies())
            }
            (Event::RepeatsFolded { role, folding }, _) => {
                self.folded_at[*role] = Some((self.meters[*role].replies(), *folding));
            }
            (Event::CallFailed { role, usage, .. }, _) => self.meters[*role].failed_calls.extend(usage),
            (Event::Ended { ending, detail, state }, phase) if phase != Phase::Ended => {
                self.end = Some(End { ending: *ending, detail: detail.clone(), state: state.clone() });
                self.phase = Phase::Ended;
            }
            (Event::Graded { verdict }, Phase::Ended) if self.verdict.is_none() => {
                self.verdict = Some(verdict.clone());
            }
            (_, phase) => bail!("this event cannot happen in the phase {phase:?}"),
        }
        Ok(())
    }

    fn cycle(&mut self) -> Result<&mut Cycle> {
        self.cycles.last_mut().context("no cycle has started")
    }

    fn open_cycle(&mut self, state: SavedState) {
        // Each cycle has a new Reporter, so only the compaction of the quoted Worker turns carries over.
        let quoted_before = self.cycles.last().map_or(0, |cycle| cycle.turns as usize);
        self.compactions.reporter = self.compactions.reporter.within(quoted_before);
        self.cycles.push(Cycle {
            state,
            had_ports: self.services.has_ports(),
            turns: self.turns(),
            reporter: Vec::new(),
            reporter_millis: 0,
            report: None,
            is_unreported: false,
            controller: std::mem::take(&mut self.unsent_instructions),
            rejections: Vec::new(),
            contract: None,
        });
        self.phase = Phase::Reporting;
    }

    fn reopen(&mut self, instruction: Option<&Text>, is_controlled: bool) {
        if let Some(Entry::Turn(turn)) = self.worker.entries.last_mut() {
            let filled = turn.results.iter().cloned().chain(std::iter::repeat(INTERRUPTED.into()));
            turn.results = filled.take(turn.reply.calls.len()).collect();
        }
        if let Some(end) = self.end.take() {
            self.ended_before = Some((end.state, self.turns()));
        }
        if let Some(instruction) = instruction {
            self.task = format!("{}\n\n{instruction}", self.task).into();
            self.unsent_instructions.push(Entry::Notice(instruction.clone()));
        }
        // Each cycle follows a segment of its own, so one that follows a decision gets a segment with no turns.
        if !self.cycles.is_empty() && self.segments() == self.cycles.len() {
            self.worker.entries.push(Entry::prompt(instruction.cloned().unwrap_or("The work goes on.".into())));
        } else {
            self.worker.entries.extend(instruction.cloned().map(Entry::Notice));
        }
        self.phase = match self.turns() {
            _ if !is_controlled || self.segments() == 0 => Phase::Assigning,
            0 => Phase::Working,
            _ => Phase::HandedBack,
        };
        self.reopened_after = self.cycles.len();
        self.unsettled = None;
        self.verdict = None;
    }

    /// The number of messages to the Worker, after the first, which is the task.
    pub fn segments(&self) -> usize {
        self.worker.entries.iter().skip(1).filter(|entry| matches!(entry, Entry::Prompt(_))).count()
    }

    /// How many answers were rejected for this reason in the current cycle.
    pub fn rejections(&self, reason: RejectReason) -> usize {
        self.cycles.last().map_or(0, |cycle| cycle.rejections.iter().filter(|each| **each == reason).count())
    }

    fn entries_of(&mut self, role: Role) -> Result<&mut Vec<Entry>> {
        match (role, self.phase) {
            (Role::Worker, Phase::Working) => Ok(&mut self.worker.entries),
            (Role::Reporter, Phase::Reporting) => Ok(&mut self.cycle()?.reporter),
            (Role::Controller, Phase::Deciding) => Ok(&mut self.cycle()?.controller),
            (_, phase) => bail!("the {role} has no turn in the phase {phase:?}"),
        }
    }

    fn add_reply(&mut self, role: Role, reply: &Arc<Reply>, call: &Call) -> Result<()> {
        ensure!(self.unsettled.is_none(), "the reply before this one was not settled");
        self.entries_of(role)?.push(Entry::Turn(Turn::of(reply.clone())));
        self.unsettled = Some(role);
        self.meters[role].calls.push(call.usage);
        self.meters[role].cap_hits += u32::from(reply.cut_off);
        self.add_time(role, call.millis);
        Ok(())
    }

    fn settle(&mut self, role: Role, results: &[Text]) -> Result<()> {
        let is_due = self.unsettled.take() == Some(role);
        match self.entries_of(role)?.last_mut() {
            Some(Entry::Turn(turn)) if is_due && turn.reply.calls.len() == results.len() => {
                turn.results = results.iter().cloned().collect();
                Ok(())
            }
            _ => bail!("these results answer no calls of the {role}"),
        }
    }

    fn add_time(&mut self, role: Role, millis: u64) {
        self.meters[role].millis = self.meters[role].millis.saturating_add(millis);
        if let (Role::Reporter, Some(cycle)) = (role, self.cycles.last_mut()) {
            cycle.reporter_millis = cycle.reporter_millis.saturating_add(millis);
        }
    }

    /// What is left of the task's own time for the Worker, if it has one.
    pub fn agent_time_left(&self) -> Option<Duration> {
        self.agent_millis.map(|limit| Duration::from_millis(limit.saturating_sub(self.meters.worker.millis)))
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

    /// Packets are not stored: they follow from the reports and the turns.
    pub fn controller_input(&self, limits: &Limits) -> ControllerInput {
        // A reopened drive may have left a cycle undecided.
        let previous = self.cycles.iter().scan(None, |last, cycle| {
            Some(std::mem::replace(last, cycle.contract.as_ref().map(Contract::action).or(*last)))
        });
        let mut turns_shown = 0;
        let round = |(cycle, previous_action): (&Cycle, _)| {
            let budget = limits.budget(cycle.turns);
            let packet = match cycle.is_unreported {
                true => Packet::unreported(&self.worker, turns_shown, previous_action, budget),
                false => Packet::compile(cycle.report.as_ref()?, &self.worker, previous_action, budget),
            };
            turns_shown = cycle.turns;
            Some(Round { packet, exchange: cycle.controller.clone(), contract: cycle.contract.clone() })
        };
        ControllerInput {
            task: self.task.clone(),
            rounds: self.cycles.iter().zip(previous).filter_map(round).collect(),
        }
    }
}
