//! One run in full, cut into cycles, for its page and its exports.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;

use crate::journal::{self, Call, Cycle, Episode, Event, Folder, Phase, Record, RunState};
use crate::plan::{Plan, PlannedRun};
use crate::protocol::compaction::Compaction;
use crate::protocol::controller_input::Round;
use crate::protocol::message::{Entry, PerRole, Reply, Role, Thought};
use crate::protocol::money::{Cost, Usage};
use crate::protocol::prompts::Prompts;
use crate::util::text::Text;
use crate::workspace::SnapshotId;

pub const WITHHELD: &str = "the cause is not published";
const SUSPENDED: &str = "The run was suspended";

pub struct Timeline<'a> {
    pub plan: &'a Plan,
    pub planned: PlannedRun,
    pub state: RunState,
    /// For each episode, one for each assignment.
    logs: Vec<Vec<Log>>,
}

/// What the journal says of a cycle, and its fold does not keep.
#[derive(Default)]
pub struct Log {
    pub started: Timestamp,
    pub calls: PerRole<Vec<Answered>>,
    /// What the harness met with on the way.
    pub incidents: Vec<String>,
    /// A fork's parent did the Worker's turns.
    pub is_inherited: bool,
    /// The Controller's cut and the task as they stood, if there was a Packet.
    deciding: Option<(Compaction, Text)>,
    /// What an agent was billed since its last turn, which is shown with its next.
    billed: Option<Usage>,
}

pub struct Answered {
    pub at: Timestamp,
    /// `None` if a fork's parent made the call, and paid for it.
    pub call: Option<Call>,
}

/// An assignment, the Worker's turns on it, and the control that followed.
pub struct Segment<'a> {
    /// From 1.
    pub number: usize,
    pub assignment: String,
    /// The member of the team that had it.
    pub member: &'a str,
    pub entries: &'a [Entry],
    pub turns_before: u32,
    /// `None` with no control, and until the Worker hands back.
    pub control: Option<&'a Cycle>,
    /// The workspace before and after, once both are saved.
    pub workspaces: Option<[SnapshotId; 2]>,
    pub log: &'a Log,
    packet: Option<ShownPacket>,
}

struct ShownPacket {
    /// In the Controller's conversation.
    place: usize,
    round: Round,
    cut: Compaction,
    task: Text,
}

impl<'a> Timeline<'a> {
    pub fn read(folder: &Folder, plan: &'a Plan, planned: PlannedRun) -> Result<Self> {
        let mut logs = Vec::new();
        let path = folder.journal(&planned.key);
        let state = journal::read(&path, |record, state| note(&mut logs, record, state))?.state;
        ensure!(
            state.key.as_ref().is_none_or(|own| *own == planned.key),
            "{} belongs to another run; move it back, or delete its folder to run this one anew",
            path.display()
        );
        Ok(Self { plan, planned, state, logs })
    }

    pub fn segments(&self, step: usize) -> Vec<Segment<'_>> {
        let (Some(episode), Some(logs)) = (self.state.episodes.get(step), self.logs.get(step)) else {
            return Vec::new();
        };
        let mut rounds = episode.controller_input(&self.planned.method.limits).rounds.into_iter().enumerate();
        // The first message is the task.
        let assigned = episode.worker.entries.chunk_by(|_, next| !matches!(next, Entry::Prompt(_))).skip(1);
        let mut segments = Vec::new();
        let mut turns_before = 0;
        let mut entries_before = 1;
        for (place, (entries, log)) in assigned.zip(logs).enumerate() {
            let shown = |(cut, task)| rounds.next().map(|(place, round)| ShownPacket { place, round, cut, task });
            segments.push(Segment {
                number: place + 1,
                assignment: entries[0].user_parts().concat(),
                member: episode.team.member_at(entries_before),
                entries: &entries[1..],
                turns_before,
                control: episode.cycles.get(place),
                workspaces: workspaces(episode, place),
                log,
                packet: log.deciding.clone().and_then(shown),
            });
            entries_before += entries.len();
            turns_before += entries.iter().filter_map(Entry::as_turn).count() as u32;
        }
        segments
    }

    /// Takes the cause off each suspension, since a grader's error may quote the hidden tests.
    pub fn withhold_causes(&mut self) {
        self.state.suspension.iter_mut().for_each(|(_, cause)| *cause = WITHHELD.into());
        for incident in self.logs.iter_mut().flatten().flat_map(|log| &mut log.incidents) {
            if let Some(end) = incident.find(':').filter(|_| incident.starts_with(SUSPENDED)) {
                incident.replace_range(end.., ".");
            }
        }
    }

    /// `None` if it is unknown.
    pub fn cost(&self, role: Role, member: &str, call: &Call) -> Option<Cost> {
        Cost::of(&call.usage, self.planned.method.price_for(role, member))
    }

    pub fn prompts(&self) -> Result<Prompts> {
        Prompts::new(&self.plan.templates_of(&self.planned.method)).context("the plan's prompts are faulty")
    }
}

impl Segment<'_> {
    pub fn has_packet(&self) -> bool {
        self.packet.is_some()
    }

    /// Word for word as it was sent, with any compaction.
    pub fn packet(&self, prompts: &Prompts) -> Result<Option<Text>> {
        let Some(ShownPacket { place, round, cut, task }) = &self.packet else { return Ok(None) };
        let task = (*place == cut.dropped).then_some(&**task);
        Ok(Some(prompts.packet(task, &round.packet, cut.retention(*place))?))
    }
}

fn workspaces(episode: &Episode, place: usize) -> Option<[SnapshotId; 2]> {
    let before = place.checked_sub(1).map_or(Some(&episode.start), |last| Some(&episode.cycles.get(last)?.state))?;
    let after = episode.cycles.get(place).map(|cycle| &cycle.state).or(episode.end.as_ref().map(|end| &end.state))?;
    Some([before.workspace, after.workspace])
}

fn note(logs: &mut Vec<Vec<Log>>, record: &Record, state: &RunState) {
    logs.resize_with(state.episodes.len(), Vec::new);
    if matches!(record.event, Event::Forked { .. }) {
        for log in logs.iter_mut().flatten() {
            log.is_inherited = true;
            Role::ALL.into_iter().for_each(|role| log.calls[role].iter_mut().for_each(|answered| answered.call = None));
        }
    }
    if let Event::ModelChanged { role, earlier_price, .. } = &record.event {
        let calls = logs.iter_mut().flatten().flat_map(|log| &mut log.calls[*role]).flat_map(|it| &mut it.call);
        calls.for_each(|call| call.usage.fix_cost(earlier_price.as_deref()));
    }
    let (Some(logs), Some(episode)) = (logs.last_mut(), state.episodes.last()) else { return };
    if matches!(record.event, Event::Assigned { .. } | Event::Reopened { .. }) && logs.len() < episode.segments() {
        logs.push(Log { started: record.at, ..Log::default() });
    }
    let Some(log) = logs.last_mut() else { return };
    if episode.phase == Phase::Deciding {
        log.deciding = Some((episode.compactions.controller, episode.task.clone()));
    }
    match &record.event {
        Event::Replied { role, call, .. } => {
            let usage = log.billed.take_if(|_| call.is_billed_apart).unwrap_or(call.usage);
            log.calls[*role].push(Answered { at: record.at, call: Some(Call { usage, ..call.clone() }) })
        }
        Event::Billed { usage, .. } => log.billed = Some(log.billed.map_or(*usage, |before| before.with_call(*usage))),
        Event::Reopened { .. } => log.incidents.push("The user had the drive go on from here.".into()),
        Event::SetBack { .. } => log.incidents.push("An interruption undid some of the agent's work.".into()),
        Event::Recalled => {
            log.incidents.push("Before grading, the Worker was recalled to restore its services.".into())
        }
        Event::ModelChanged { role, to, .. } => log.incidents.push(format!("From here on, the {role} is {to}.")),
        Event::ConnectionsRefused { refusals } => {
            log.incidents.extend(refusals.iter().map(|refusal| format!("In the sandbox, {refusal}.")));
        }
        Event::Compacted { role, .. } => log.incidents.push(format!("The {role}'s context was compacted.")),
        Event::ReasoningDropped { role } => {
            log.incidents
                .push(format!("The {role}'s earlier reasoning is no longer valid, and is not sent from here on."));
        }
        Event::RepeatsFolded { role, .. } => {
            log.incidents
                .push(format!("The server refused the {role}'s repeated calls, so it is sent only the last of them."));
        }
        Event::CallFailed { role, cause, .. } => log.incidents.push(format!("A call of the {role} failed: {cause}")),
        Event::Suspended { ending, cause, .. } => log.incidents.push(format!("{SUSPENDED} ({ending}): {cause}")),
        Event::Forked { parent, .. } => {
            log.incidents.push(format!("The run was forked here from {parent}, which paid for all before it."))
        }
        _ => {}
    }
}

/// As much of a model's reasoning as it gave in words.
pub fn reasoning(reply: &Reply) -> Option<String> {
    let words = |part: &serde_json::Value| {
        Some(["text", "summary", "thinking"].iter().find_map(|key| part[key].as_str())?.to_owned())
    };
    let text: String = match &reply.reasoning.as_ref()?.thought {
        Thought::ReasoningContent(text) | Thought::Reasoning(text) => text.clone(),
        Thought::ReasoningDetails(parts) => parts.iter().filter_map(words).collect(),
        Thought::Items(items) => {
            let lists = items.iter().flat_map(|placed| ["summary", "content"].map(|key| placed.block[key].as_array()));
            lists.flatten().flatten().filter_map(words).collect()
        }
        Thought::Blocks(blocks) => blocks.iter().filter_map(|placed| words(&placed.block)).collect(),
    };
    Some(text).filter(|text| !text.is_empty())
}
