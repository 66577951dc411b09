//! What holds of every journal. Random ones are put together from the events of recorded runs.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::strategy::ValueTree;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::{Event, FoldedJournal, Phase, Record, RunState};
use crate::protocol::additions::DEFAULT_MEMBER;
use crate::protocol::limits::Limits;
use crate::protocol::message::{PerRole, Role};
use crate::protocol::money::Usage;

const ROLES: [Role; 3] = [Role::Worker, Role::Reporter, Role::Controller];

static RECORDED: LazyLock<Vec<String>> = LazyLock::new(|| {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/released");
    let files = ignore::WalkBuilder::new(fixtures).standard_filters(false).sort_by_file_name(Ord::cmp).build();
    let journals = files.flatten().filter(|file| file.file_name() == "journal.jsonl");
    journals.map(|file| std::fs::read_to_string(file.path()).unwrap()).collect()
});

/// The events of each kind and role, so that a rare kind is drawn as often as a common one.
static KINDS: LazyLock<Vec<Vec<Event>>> = LazyLock::new(|| {
    let unrecorded = [
        json!({"event": "sent_back", "notice": "It cannot be saved."}),
        json!({"event": "services_lost", "notice": "The server has ended."}),
        json!({"event": "set_back", "setback": "to_last_save"}),
        json!({"event": "recalled"}),
        json!({"event": "connections_refused", "refusals": []}),
        json!({"event": "reasoning_dropped", "role": "worker"}),
        json!({"event": "reopened"}),
        json!({"event": "call_failed", "role": "controller", "cause": "cut off", "usage": {"input": 7}}),
        json!({"event": "settled", "role": "reporter", "results": ["rejected"], "millis": u64::MAX}),
        json!({"event": "assigned", "text": "Go on.", "member": "strong", "system": "Be strong."}),
        json!({"event": "assigned", "text": "Go on.", "member": "quick"}),
        json!({"event": "asked_to_hand_back", "notice": "Hand back."}),
        json!({"event": "checked", "results": [{"command": "make", "exit_code": 2, "output": "no"}], "millis": 5}),
        json!({"event": "briefed", "briefing": {"takes_checks": true, "team": [{"name": "default", "worker": "a/b"}]}}),
    ];
    let lines = RECORDED.iter().flat_map(|journal| journal.lines());
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    for event in lines.map(|line| serde_json::from_str::<Value>(line).unwrap()).chain(unrecorded) {
        let kind = format!("{} {} {}", event["event"], event["role"], event["member"]);
        kinds.entry(kind).or_default().push(serde_json::from_value(event).unwrap());
    }
    let instruction = json!({"goal": "g", "completion_condition": "c"});
    let contract = json!({"action": "verify", "worker_instruction": instruction, "checks": ["make"], "max_turns": 1});
    let with_options = serde_json::from_value(json!({"event": "decided", "contract": contract})).unwrap();
    kinds.into_values().chain([vec![with_options]]).collect()
});

/// Events in any order, most of which cannot follow the ones before them.
fn any_events() -> impl Strategy<Value = Vec<&'static Event>> {
    let event = any::<(Index, Index)>().prop_map(|(kind, event)| event.get(&kind.get(&KINDS[..])[..]));
    prop::collection::vec(event, 0..600)
}

/// The start of a recorded journal, and then those of some random events that the fold accepts.
fn sound_events() -> impl Strategy<Value = Vec<Event>> {
    (any::<Index>(), any::<Index>(), any_events()).prop_map(|(journal, cut, random)| {
        let lines: Vec<_> = journal.get(&RECORDED[..]).lines().collect();
        let start = lines[..=cut.index(lines.len())].iter();
        let start = start.map(|line| serde_json::from_str::<Record>(line).unwrap().event);
        accepted(start.chain(random.into_iter().cloned()))
    })
}

fn accepted(events: impl Iterator<Item = Event>) -> Vec<Event> {
    let mut state = RunState::default();
    let is_accepted = |event: &Event| {
        let mut next = state.clone();
        next.apply(event).map(|()| state = next).is_ok()
    };
    events.filter(is_accepted).collect()
}

/// A sound journal of one episode that never ends, so that it has many cycles and handovers.
fn long_episode() -> impl Strategy<Value = Vec<Event>> {
    (any_events(), any_events(), any_events()).prop_map(|(first, second, third)| {
        let start = RECORDED[0].lines().take(3).map(|line| serde_json::from_str::<Record>(line).unwrap().event);
        let goes_on = |event: &&Event| !matches!(event, Event::Ended { .. } | Event::Closed | Event::Reopened { .. });
        accepted(start.chain([first, second, third].into_iter().flatten().filter(goes_on).cloned()))
    })
}

#[test]
fn a_packet_counts_no_turn_that_was_given_back_and_still_quotes_it() {
    let recorded = RECORDED[0].lines().map(|line| serde_json::from_str::<Record>(line).unwrap().event);
    let mut state = RunState::default();
    let event = |event| serde_json::from_value::<Event>(event).unwrap();
    recorded.take_while(|event| !matches!(event, Event::HandedBack { .. })).for_each(|it| state.apply(&it).unwrap());
    let episode = &state.episodes[0];
    let (turns, saved) = (episode.turns() as usize, episode.start.clone());
    for event in [
        event(json!({"event": "set_back", "setback": "to_start"})),
        Event::HandedBack { results: Vec::new() },
        Event::ControlPoint { state: saved },
        Event::Unreported,
    ] {
        state.apply(&event).unwrap();
    }
    let packet = &state.episodes[0].controller_input(&Limits::default()).rounds[0].packet;
    assert!(turns > 0);
    assert_eq!((packet.budget.used, packet.evidence.len()), (0, turns));
}

fn written(events: &[Event]) -> Vec<u8> {
    let record = |(event, n): (&Event, u64)| Record { n, at: jiff::Timestamp::UNIX_EPOCH, event: event.clone() };
    let lines = events.iter().zip(1..).map(|event| serde_json::to_string(&record(event)).unwrap() + "\n");
    lines.collect::<String>().into_bytes()
}

fn read_new_lines(folded: &mut FoldedJournal, bytes: &[u8]) -> Vec<Event> {
    let mut events = Vec::new();
    let unread = &bytes[folded.end.bytes as usize..];
    folded.add_lines(unread, Path::new("journal"), |record, _| events.push(record.event.clone())).unwrap();
    events
}

/// Everything that the loop and the pages derive from a state.
fn derive_all(state: &RunState) {
    for episode in &state.episodes {
        assert!(episode.controller_input(&Limits::default()).rounds.len() <= episode.cycles.len());
        assert!(episode.last_saved().1 <= episode.turns());
        assert!(episode.cycles.is_sorted_by_key(|cycle| cycle.turns));
        assert!(episode.own_conversation().turns().count() <= episode.turns() as usize);
        assert!(episode.team.hand_backs_for("strong", &episode.worker).len() <= episode.segments());
        assert!(episode.meters.worker.by_member().iter().all(|(_, part)| part.millis <= episode.meters.worker.millis));
        assert!(episode.verdict.is_none() || episode.ending().is_some());
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn events_in_any_order_are_refused_or_folded_and_never_panic(start in sound_events(), rest in any_events()) {
        let mut state = RunState::default();
        for event in start.iter().chain(rest) {
            if state.apply(event).is_ok() {
                derive_all(&state);
            }
        }
    }

    #[test]
    fn a_journal_torn_at_any_byte_gives_its_whole_lines_and_later_the_rest(events in sound_events(), cut: Index) {
        let bytes = written(&events);
        let torn = &bytes[..cut.index(bytes.len())];
        let mut folded = FoldedJournal::default();
        let whole_lines = torn.iter().filter(|byte| **byte == b'\n').count();
        prop_assert_eq!(read_new_lines(&mut folded, torn), &events[..whole_lines]);
        prop_assert_eq!(read_new_lines(&mut folded, &bytes), &events[whole_lines..]);

        let mut live = RunState::default();
        events.iter().for_each(|event| live.apply(event).unwrap());
        prop_assert_eq!(format!("{:?}", folded.state), format!("{live:?}"));
    }

    #[test]
    fn a_lost_or_repeated_line_is_noticed(events in sound_events(), place: Index, is_repeated: bool) {
        prop_assume!(events.len() > 1);
        let bytes = written(&events);
        let mut lines: Vec<_> = bytes.split_inclusive(|byte| *byte == b'\n').collect();
        let place = place.index(lines.len() - 1);
        if is_repeated {
            lines.insert(place, lines[place]);
        } else {
            lines.remove(place);
        }
        let read = FoldedJournal::default().add_lines(&lines.concat()[..], Path::new("journal"), |_, _| {});
        prop_assert!(read.is_err());
    }

    #[test]
    fn the_meters_always_hold_each_call_since_the_last_fork_once(events in sound_events()) {
        let mut state = RunState::default();
        let mut answered = PerRole::<Vec<Usage>>::default();
        let mut failed = PerRole::<Vec<Usage>>::default();
        let mut replies = PerRole::<usize>::default();
        for event in &events {
            state.apply(event).unwrap();
            match event {
                Event::Replied { role, call, .. } => {
                    answered[*role].push(call.usage);
                    replies[*role] += 1;
                }
                Event::CallFailed { role, usage, .. } => failed[*role].extend(usage),
                Event::Forked { .. } => {
                    answered = PerRole::default();
                    failed = PerRole::default();
                }
                _ => {}
            }
            for role in ROLES {
                let meters = || state.episodes.iter().map(|episode| &episode.meters[role]);
                prop_assert!(meters().flat_map(|meter| &meter.calls).eq(&answered[role]));
                prop_assert!(meters().flat_map(|meter| &meter.failed_calls).eq(&failed[role]));
                prop_assert_eq!(meters().map(|meter| meter.replies()).sum::<usize>(), replies[role]);
            }
        }
    }

    #[test]
    fn each_member_has_its_own_turns_calls_and_compaction_and_no_others(events in long_episode()) {
        let mut state = RunState::default();
        let mut member = DEFAULT_MEMBER;
        let mut replies = Vec::new();
        let mut paid = Vec::new();
        let mut compactions = BTreeMap::new();
        for event in &events {
            state.apply(event).unwrap();
            match event {
                Event::Assigned { member: named, .. } => member = named.as_deref().unwrap_or(DEFAULT_MEMBER),
                Event::Replied { role: Role::Worker, reply, call } => {
                    replies.push((member, reply));
                    paid.push((member, call.usage));
                }
                Event::Compacted { role: Role::Worker, compaction } => drop(compactions.insert(member, *compaction)),
                Event::Forked { .. } => paid.clear(),
                _ => {}
            }
            let Some(episode) = state.episodes.last() else { continue };
            let own = replies.iter().filter(|(by, _)| *by == member).map(|(_, reply)| *reply);
            prop_assert!(episode.own_conversation().turns().map(|turn| &turn.reply).eq(own));
            prop_assert_eq!(episode.compactions.worker, compactions.get(member).copied().unwrap_or_default());
            let spans = episode.team.spans(&episode.worker, u32::MAX);
            let makers = spans.iter().flat_map(|span| (span.first..=span.last).map(|_| span.worker.as_str()));
            prop_assert!(makers.eq(replies.iter().map(|(by, _)| *by)));
            let parts = episode.meters.worker.by_member();
            let metered = parts.iter().flat_map(|(by, part)| part.calls.iter().map(|usage| (*by, *usage)));
            prop_assert!(metered.eq(paid.iter().copied()));
        }
    }

    #[test]
    fn a_packet_that_was_decided_never_changes_and_a_bound_ends_with_its_segment(events in long_episode()) {
        let mut state = RunState::default();
        let mut decided = Vec::new();
        for event in &events {
            state.apply(event).unwrap();
            let Some(episode) = state.episodes.last() else { continue };
            let rounds = episode.controller_input(&Limits::default()).rounds.into_iter();
            let now: Vec<_> = rounds.filter(|round| round.contract.is_some()).map(|round| round.packet.additions).collect();
            prop_assert!(now.starts_with(&decided), "{:?}", event);
            decided = now;
            let is_bounded = episode.is_at_segment_limit() || episode.was_asked_to_hand_back();
            prop_assert!(!is_bounded || episode.phase == Phase::Working, "{:?}", event);
        }
    }

    #[test]
    fn only_reopening_changes_a_verdict(events in sound_events()) {
        let mut state = RunState::default();
        let verdicts = |state: &RunState| -> Vec<_> {
            state.episodes.iter().filter_map(|episode| Some((episode.verdict.clone()?, episode.ending()))).collect()
        };
        for event in &events {
            let before = verdicts(&state);
            state.apply(event).unwrap();
            prop_assert!(verdicts(&state).starts_with(&before) || matches!(event, Event::Reopened { .. }), "{:?}", event);
        }
    }
}

/// The properties of a team would hold for nothing if the random journals never had one.
#[test]
fn long_episodes_have_handovers_checks_and_bounds() {
    let mut runner = proptest::test_runner::TestRunner::deterministic();
    let events: Vec<_> = (0..8).flat_map(|_| long_episode().new_tree(&mut runner).unwrap().current()).collect();
    let count = |is_wanted: fn(&Event) -> bool| events.iter().filter(|event| is_wanted(event)).count();
    assert!(count(|event| matches!(event, Event::Assigned { member: Some(_), .. })) > 8);
    assert!(count(|event| matches!(event, Event::Checked { .. })) > 4);
    assert!(count(|event| matches!(event, Event::AskedToHandBack { .. })) > 4);
    assert!(count(|event| matches!(event, Event::Replied { role: Role::Worker, .. })) > 8);
}
