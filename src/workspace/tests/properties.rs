//! What holds of the snapshots of any workspace, as it is edited at random.

use std::collections::BTreeMap;
use std::path::PathBuf;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;

/// Few, so that edits often meet. `a.b` sorts between `a` and `a/b` as text, and not as a path.
const NAMES: &[&str] = &["a", "a.b", "B", "é \n"];
const MODES: &[u32] = &[0o644, 0o755, 0o600];
const LENGTHS: &[usize] = &[0, 1, 2, 5000, 70_000];

#[derive(Clone, Debug, PartialEq)]
enum Node {
    Folder,
    File { bytes: blake3::Hash, mode: u32, modified: std::time::SystemTime },
    Link(PathBuf),
}

#[derive(Clone, Debug)]
enum Edit {
    Write { seed: u64, length: usize, mode: u32 },
    Link(PathBuf),
    Folder,
    Remove,
}

fn any_path() -> impl Strategy<Value = PathBuf> {
    vec(select(NAMES), 1..4).prop_map(PathBuf::from_iter)
}

fn edits() -> impl Strategy<Value = Vec<(PathBuf, Edit)>> {
    let write = (0..3_u64, select(LENGTHS), select(MODES));
    let edit = prop_oneof![
        4 => write.prop_map(|(seed, length, mode)| Edit::Write { seed, length, mode }),
        1 => any_path().prop_map(Edit::Link),
        1 => Just(Edit::Folder),
        1 => Just(Edit::Remove),
    ];
    vec((any_path(), edit), 0..12)
}

/// Each edit replaces whatever is in its way.
fn apply(top: &Path, edits: &[(PathBuf, Edit)]) {
    let clear = |path: &Path| fs::remove_file(path).or_else(|_| fs::remove_dir_all(path)).ok();
    for (relative, edit) in edits {
        let mut path = top.to_owned();
        for name in relative {
            if !path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                clear(&path);
                fs::create_dir(&path).unwrap();
            }
            path.push(name);
        }
        // A file is rewritten in place, which is the change that is hardest to see.
        if !(matches!(edit, Edit::Write { .. }) && path.symlink_metadata().is_ok_and(|found| found.is_file())) {
            clear(&path);
        }
        match edit {
            Edit::Write { seed, length, mode } => {
                fs::write(&path, noise(*seed, *length)).unwrap();
                fs::set_permissions(&path, fs::Permissions::from_mode(*mode)).unwrap();
            }
            Edit::Link(target) => symlink(target, &path).unwrap(),
            Edit::Folder => fs::create_dir(&path).unwrap(),
            Edit::Remove => {}
        }
    }
}

/// As the file system has it, with no use of the code under test.
fn listing(top: &Path) -> BTreeMap<PathBuf, Node> {
    let entries = ignore::WalkBuilder::new(top).standard_filters(false).build().skip(1);
    let node = |path: &Path| match path.symlink_metadata().unwrap() {
        found if found.is_dir() => Node::Folder,
        found if found.is_symlink() => Node::Link(path.read_link().unwrap()),
        found => Node::File {
            bytes: blake3::hash(&fs::read(path).unwrap()),
            mode: found.mode(),
            modified: found.modified().unwrap(),
        },
    };
    let paths = entries.map(|entry| entry.unwrap().into_path());
    paths.map(|path| (path.strip_prefix(top).unwrap().to_owned(), node(&path))).collect()
}

fn edit_and_snapshot(fixture: &mut Fixture, edits: &[(PathBuf, Edit)]) -> (SnapshotId, BTreeMap<PathBuf, Node>) {
    apply(&fixture.path("work"), edits);
    (fixture.snapshotter.snapshot().unwrap(), listing(&fixture.path("work")))
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn each_snapshot_of_a_series_restores_what_was_there_from_a_copy(series in vec(edits(), 1..4)) {
        let mut fixture = Fixture::new();
        let taken: Vec<_> = series.iter().map(|edits| edit_and_snapshot(&mut fixture, edits)).collect();
        for (number, (snapshot, listed)) in taken.iter().enumerate() {
            let other = Store::open(&fixture.path(&format!("store-{number}"))).unwrap();
            copy(fixture.store.dir(), &other, &[*snapshot]).unwrap();
            let folder = format!("restored-{number}");
            fs::create_dir(fixture.path(&folder)).unwrap();
            restore(&other, *snapshot, &fixture.path(&folder)).unwrap();
            prop_assert_eq!(&listing(&fixture.path(&folder)), listed);
            prop_assert_eq!(fixture.snapshot_of(&folder), *snapshot);
        }
    }

    #[test]
    fn a_snapshot_of_no_change_has_the_same_id_and_stores_nothing(edits in edits()) {
        let mut fixture = Fixture::new();
        let (snapshot, _) = edit_and_snapshot(&mut fixture, &edits);
        let bytes = fixture.stored_bytes();
        prop_assert_eq!([fixture.snapshotter.snapshot().unwrap(), fixture.snapshot_of("work")], [snapshot; 2]);
        prop_assert_eq!(fixture.stored_bytes(), bytes);
    }

    #[test]
    fn a_patch_turns_one_snapshot_into_the_next(first in edits(), second in edits()) {
        let mut fixture = Fixture::new();
        let (before, _) = edit_and_snapshot(&mut fixture, &first);
        let (after, listed) = edit_and_snapshot(&mut fixture, &second);
        fixture.restore(before, "patched");
        let patch = Patch::between(fixture.store.clone(), Some(before), after).unwrap();
        let removals: Vec<_> = patch.removals().map(|path| (path.to_owned(), Edit::Remove)).collect();
        apply(&fixture.path("patched"), &removals);
        let mut tar = Tar::new(fs::File::create(fixture.path("patch.tar")).unwrap());
        patch.append_to(&mut tar, Path::new(""), Owner::ROOT).unwrap();
        tar.finish().unwrap();
        // Docker lets a file replace a full folder, and GNU tar does not.
        let mut archive = tar::Archive::new(fs::File::open(fixture.path("patch.tar")).unwrap());
        let files = archive.entries().unwrap().map(Result::unwrap).filter(|entry| !entry.header().entry_type().is_dir());
        let replaced: Vec<_> = files.map(|entry| (entry.path().unwrap().into_owned(), Edit::Remove)).collect();
        apply(&fixture.path("patched"), &replaced);
        fixture.shell("patched", "tar -xpf ../patch.tar --no-same-owner");
        prop_assert_eq!(listing(&fixture.path("patched")), listed);
    }
}
