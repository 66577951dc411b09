//! What holds of every journal. Random ones are put together from the events of recorded runs.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::{Event, FoldedJournal, Record, RunState};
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
        json!({"event": "connections_refused", "refusals": []}),
        json!({"event": "reasoning_dropped", "role": "worker"}),
        json!({"event": "reopened"}),
        json!({"event": "call_failed", "role": "controller", "cause": "cut off", "usage": {"input": 7}}),
        json!({"event": "settled", "role": "reporter", "results": ["rejected"], "millis": u64::MAX}),
    ];
    let lines = RECORDED.iter().flat_map(|journal| journal.lines());
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    for event in lines.map(|line| serde_json::from_str::<Value>(line).unwrap()).chain(unrecorded) {
        let kind = format!("{} {}", event["event"], event["role"]);
        kinds.entry(kind).or_default().push(serde_json::from_value(event).unwrap());
    }
    kinds.into_values().collect()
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
        let mut state = RunState::default();
        let is_accepted = |event: &Event| {
            let mut next = state.clone();
            next.apply(event).map(|()| state = next).is_ok()
        };
        start.chain(random.into_iter().cloned()).filter(is_accepted).collect()
    })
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
