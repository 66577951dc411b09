//! Puts the rows of panels beside those of a release, on the cases that both ran.

use std::collections::{BTreeMap, HashSet};

use crate::report::method::Origin;
use crate::report::results::{Group, GroupKind, Leaderboard};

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
    let kind = GroupKind::WithRelease(manifest.clone());
    let inputs = [&own.inputs[..], &release.inputs].concat();
    (!boards.is_empty()).then_some(Group {
        kind,
        worker: None,
        inputs,
        boards,
        notes: [vec![note], own.notes.clone()].concat(),
        provenance: own.provenance.clone(),
    })
}

fn shared_board(own: &Leaderboard, released: &Leaderboard) -> Option<Leaderboard> {
    let mut board = within(released, own);
    let mut own = within(own, released);
    for entry in &mut own.entries {
        entry.method.origin = Origin::AnotherHarness;
        if board.entries.iter().any(|known| known.method.name == entry.method.name) {
            entry.method.name += " (local)";
        }
    }
    for (case, own_case) in board.cases.iter_mut().zip(own.cases) {
        case.metadata.extend(own_case.metadata);
        if case.parent == case.id {
            case.parent = own_case.parent;
        }
    }
    board.entries.append(&mut own.entries);
    board.put_references_first();
    (!board.cases.is_empty()).then_some(board)
}

/// The board, less the cases that the other lacks.
fn within(board: &Leaderboard, other: &Leaderboard) -> Leaderboard {
    let ids: HashSet<_> = other.cases.iter().map(|case| &case.id).collect();
    board.narrowed(|case| ids.contains(&case.id))
}
