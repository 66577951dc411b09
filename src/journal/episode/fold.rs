//! How each event changes an episode.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use super::{Cycle, End, Episode, Phase};
use crate::journal::event::{Call, Event};
use crate::journal::services::ServiceRecord;
use crate::journal::setbacks::{EarlierEnd, Setbacks};
use crate::journal::team::{Adaptations, TeamRecord};
use crate::protocol::additions::{Briefing, DEFAULT_MEMBER};
use crate::protocol::message::{Conversation, Entry, PerRole, Reply, Role, Turn};
use crate::protocol::report::Report;
use crate::protocol::turn::INTERRUPTED;
use crate::util::text::Text;
use crate::workspace::SavedState;

impl Episode {
    pub(in crate::journal) fn open(step: String, task: Text, worker: Conversation, start: SavedState) -> Self {
        Self {
            step,
            task,
            start,
            agent_millis: None,
            last_step_decides: false,
            services: ServiceRecord::default(),
            setbacks: Setbacks::default(),
            phase: Phase::Assigning,
            worker,
            team: TeamRecord::default(),
            segment_limit: None,
            segments_cut_short: Vec::new(),
            agent_conversations: BTreeMap::new(),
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

    pub(in crate::journal) fn apply(&mut self, event: &Event) -> Result<()> {
        match (event, self.phase) {
            (Event::Assigned { text, member, system }, Phase::Assigning) => {
                self.hand_over(member.as_deref().unwrap_or(DEFAULT_MEMBER), system.as_ref());
                let bound = self.cycles.last().and_then(|cycle| cycle.contract.as_ref()?.assignment()?.max_turns);
                self.segment_limit = bound.map(|bound| self.turns().saturating_add(bound.get()));
                self.worker.entries.push(Entry::prompt(text.clone()));
                self.phase = Phase::Working;
            }
            (Event::AskedToHandBack { notice }, Phase::Working) if self.unsettled.is_none() => {
                self.worker.entries.push(Entry::Notice(notice.clone()));
                self.segment_limit = Some(self.turns() + 1);
                self.segments_cut_short.push(self.segments());
            }
            (Event::Replied { role, reply, call }, _) => self.add_reply(*role, reply, call)?,
            (Event::Billed { role, usage, kept, .. }, _) => {
                self.meters[*role].calls.push(*usage);
                self.agent_conversations.extend(kept.as_deref().cloned());
            }
            (Event::ConversationKept { agent, conversation }, _) => {
                self.agent_conversations.insert(agent.clone(), conversation.clone());
            }
            (Event::Settled { role, results, notice, millis }, _) => {
                self.settle(*role, results)?;
                self.entries_of(*role)?.extend(notice.clone().map(Entry::Notice));
                self.add_time(*role, *millis);
            }
            (Event::HandedBack { results }, Phase::Working) => {
                if self.unsettled.is_some() {
                    self.settle(Role::Worker, results)?;
                }
                self.segment_limit = None;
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
            (Event::ServicesLost { notice }, Phase::Working | Phase::HandedBack) if self.unsettled.is_none() => {
                self.worker.entries.push(Entry::Notice(notice.clone()));
                self.services.lost = <_>::default();
                self.setbacks.tell(self.turns());
                self.phase = Phase::Working;
            }
            (Event::SetBack { setback }, _) => self.setbacks.add(*setback, self.worker_use()),
            (Event::Recalled, Phase::Ended) if self.verdict.is_none() && self.unsettled != Some(Role::Worker) => {
                let End { ending, detail, state } = self.end.take().context("the episode has not ended")?;
                self.ended_before = Some((state.clone(), self.turns()));
                let end = EarlierEnd { ending, detail, state: Some(state) };
                self.setbacks.recall(end, self.services.has_lost_own_ports(), self.worker_use());
                self.services.interrupt();
                (self.phase, self.unsettled, self.segment_limit) = (Phase::Working, None, None);
            }
            (Event::ConnectionsRefused { .. }, _) => {}
            (Event::ControlPoint { state }, Phase::HandedBack) if self.setbacks.recalled_from.is_none() => {
                self.setbacks.save(self.worker_use());
                self.open_cycle(state.clone());
            }
            (Event::Checked { results, millis }, Phase::Reporting) => {
                self.cycle()?.checks.clone_from(results);
                self.add_time(Role::Controller, *millis);
            }
            (Event::Briefed { briefing }, Phase::Deciding) => self.cycle()?.briefing = briefing.clone(),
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
            (Event::ReasoningDropped { role }, _) => self.reasoning_dropped_at[*role] = Some(self.replies(*role)),
            (Event::RepeatsFolded { role, folding }, _) => {
                self.folded_at[*role] = Some((self.replies(*role), *folding));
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

    fn hand_over(&mut self, member: &str, system: Option<&Text>) {
        if member == self.team.member() {
            return;
        }
        let leaving = Adaptations {
            compaction: self.compactions.worker,
            reasoning_dropped_at: self.reasoning_dropped_at.worker,
            folded_at: self.folded_at.worker,
        };
        let coming = self.team.hand_over(member, system, self.worker.entries.len(), leaving);
        self.compactions.worker = coming.compaction;
        self.reasoning_dropped_at.worker = coming.reasoning_dropped_at;
        self.folded_at.worker = coming.folded_at;
        self.meters.worker.hand_over(member);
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
            counted_turns: self.counted_use().turns,
            checks: Vec::new(),
            briefing: Briefing::default(),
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

    pub(in crate::journal) fn reopen(&mut self, instruction: Option<&Text>, is_controlled: bool) {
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
        self.segment_limit = None;
        self.unsettled = None;
        self.verdict = None;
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
        self.meters[role].calls.extend((!call.is_billed_apart).then_some(call.usage));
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
}
