//! Puts the rows of panels beside those of a release, on the cases that both ran.

use std::collections::{BTreeMap, HashSet};

use crate::report::method::Origin;
use crate::report::results::{Group, GroupKind, Leaderboard, MethodRuns};

/// One for each group of panels and each release that share a case.
pub fn groups(groups: &[Group]) -> Vec<Group> {
    let pairs =
        groups.iter().filter(|own| !own.is_race()).flat_map(|own| groups.iter().map(move |release| (own, release)));
    pairs.filter_map(|(own, release)| combine(own, release)).collect()
}

fn combine(own: &Group, release: &Group) -> Option<Group> {
    let (GroupKind::Panels(_), GroupKind::Release(manifest)) = (&own.kind, &release.kind) else { return None };
    let shared = |(&setting, board)| Some((setting, shared_board(board, release.boards.get(&setting)?)?));
    let boards: BTreeMap<_, _> = own.boards.iter().filter_map(shared).collect();
    let note = format!(
        "The marked rows were run by another harness than the release's, with {}. \
         A difference from a released row may come from the harness, its prompts or the Worker.",
        own.worker.as_ref().map_or("their own Workers".into(), |worker| format!("the Worker {worker}"))
    );
    let (kind, inputs) = (GroupKind::WithRelease(manifest.clone()), [&own.inputs[..], &release.inputs].concat());
    (!boards.is_empty()).then_some(Group {
        kind,
        worker: None,
        inputs,
        boards,
        notes: [vec![note], own.notes.clone()].concat(),
    })
}

fn shared_board(own: &Leaderboard, released: &Leaderboard) -> Option<Leaderboard> {
    let (mut own, mut board) = (within(own, released), within(released, own));
    for entry in &mut own.entries {
        entry.method.origin = Origin::AnotherHarness;
        if board.entries.iter().any(|known| known.method.name == entry.method.name) {
            entry.method.name += " (local)";
        }
    }
    for (case, own_case) in board.cases.iter_mut().zip(own.cases).filter(|(case, _)| case.parent == case.id) {
        case.parent = own_case.parent;
    }
    board.entries.append(&mut own.entries);
    board.put_references_first();
    (!board.cases.is_empty()).then_some(board)
}

/// The board, less the cases that the other lacks.
fn within(board: &Leaderboard, other: &Leaderboard) -> Leaderboard {
    fn keep<T: Clone>(items: &[T], places: &[usize]) -> Vec<T> {
        places.iter().map(|&place| items[place].clone()).collect()
    }
    let ids: HashSet<_> = other.cases.iter().map(|case| &case.id).collect();
    let places: Vec<_> = (0..board.cases.len()).filter(|&place| ids.contains(&board.cases[place].id)).collect();
    let narrowed = |entry: &MethodRuns| MethodRuns {
        method: entry.method.clone(),
        // A mean over all the cases says nothing of a few.
        stated_cost: entry.stated_cost.filter(|_| places.len() == board.cases.len()),
        repeats: entry.repeats.iter().map(|(&id, runs)| (id, keep(runs, &places))).collect(),
    };
    Leaderboard {
        cases: keep(&board.cases, &places),
        entries: board.entries.iter().map(narrowed).collect(),
        race: None,
    }
}
