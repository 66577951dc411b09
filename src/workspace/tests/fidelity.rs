//! What a snapshot keeps besides names and bytes.

use super::*;

const MAKE: &str = r#"
    mkdir -p closed d/e; echo one > closed/a; ln closed/a d/b; ln closed/a z
    mkfifo -m 640 pipe; ln -s nowhere link
    truncate -s 40G holes; printf data | dd of=holes bs=1 seek=5000000000 conv=notrunc status=none
    truncate -s 300K small; head -c 3M /dev/zero > zeros
    echo x > $'noted\n'; python3 -c 'import os; [os.setxattr(path, "user.k", b"v\n\n\0") for path in ("noted\n", "d")]'
    chmod 500 closed; touch -h -d '2001-02-03 00:00:00.5' d d/e link pipe; touch -d 1960-01-01 small
"#;

const CHECK: &str = r#"
    test closed/a -ef d/b -a z -ef d/b -a -p pipe
    test "$(stat -c %a pipe closed | xargs)" = '640 500'
    test "$(stat -c %y d d/e link pipe | cut -c -21 | uniq)" = '2001-02-03 00:00:00.5'
    test "$(stat -c %y small | cut -c -10)" = 1960-01-01
    test $(stat -c %s holes) = $((40 << 30)) -a $(du -k holes | cut -f 1) -le 2048
    test $(dd if=holes bs=1 skip=5000000000 count=4 status=none) = data
    head -c 3M /dev/zero | cmp - zeros
    python3 -c 'import os; assert [os.getxattr(path, "user.k") for path in ("noted\n", "d")] == [b"v\n\n\0"] * 2'
"#;

fn write_tar(fixture: &Fixture, present: Option<SnapshotId>, wanted: SnapshotId) -> Vec<std::path::PathBuf> {
    let patch = Patch::between(fixture.store.clone(), present, wanted).unwrap();
    let mut tar = Tar::new(fs::File::create(fixture.path("patch.tar")).unwrap());
    patch.append_to(&mut tar, Path::new(""), Owner::ROOT).unwrap();
    tar.finish().unwrap();
    patch.removals().map(Path::to_owned).collect()
}

fn read_tar(fixture: &Fixture, name: &str) -> SnapshotId {
    snapshot_of_tar(&fixture.store, fs::File::open(fixture.path(name)).unwrap()).unwrap()
}

#[test]
#[cfg(target_os = "linux")]
fn links_fifos_holes_times_and_attributes_survive_a_restore_a_copy_and_a_tar() {
    let mut fixture = Fixture::new();
    fixture.shell("work", MAKE);
    let snapshot = fixture.snapshotter.snapshot().unwrap();
    assert!(fixture.stored_bytes() < 10_000);

    let other = Store::open(&fixture.path("other")).unwrap();
    copy(fixture.store.dir(), &other, &[snapshot]).unwrap();
    fs::create_dir(fixture.path("copy")).unwrap();
    restore(&other, snapshot, &fixture.path("copy")).unwrap();
    fixture.shell("copy", CHECK);
    fixture.shell(
        "copy",
        "test $(du -k small | cut -f 1) = 0 -a $(du -k zeros | cut -f 1) = $(du -k ../work/zeros | cut -f 1)",
    );
    assert_eq!(fixture.snapshot_of("copy"), snapshot);

    write_tar(&fixture, None, snapshot);
    fixture.restore(read_tar(&fixture, "patch.tar"), "read by us");
    fixture.shell("read by us", CHECK);
    fixture.shell("", "mkdir gnu; tar -xpf patch.tar --xattrs --no-same-owner -C gnu");
    fixture.shell("gnu", CHECK);
    for format in ["posix --xattrs", "gnu"] {
        fixture.shell("work", &format!("tar -cSf ../gnu.tar --format={format} ."));
        assert!(differing_paths(&fixture.store, snapshot, read_tar(&fixture, "gnu.tar")).unwrap().is_empty());
    }

    let holes = Path::new("holes");
    assert!(versioned::is_too_sparse(&fixture.store, snapshot, holes).unwrap());
    assert!(versioned::blob(&fixture.store, snapshot, holes).is_err());
    assert!(versioned::blob(&fixture.store, snapshot, Path::new("pipe")).unwrap().is_none());
    let item = Item::at(&fixture.store, snapshot, holes).unwrap().unwrap();
    assert_eq!(item.bytes(&fixture.store, u64::MAX).unwrap(), None);
}

#[test]
fn a_hard_link_outlives_its_partner() {
    let mut fixture = Fixture::new();
    fixture.shell("work", "mkdir d; echo old > a; ln a b; ln a c; ln a d/e; echo x > other");
    let before = fixture.snapshotter.snapshot().unwrap();
    fixture.shell("work", "echo new > a");
    let after = fixture.snapshotter.snapshot().unwrap();

    let old = Item::at(&fixture.store, before, Path::new("b")).unwrap().unwrap();
    let grafted = graft(&fixture.store, after, &[(Path::new("a"), None), (Path::new("b"), Some(&old))]).unwrap();
    fixture.restore(grafted, "grafted");
    assert_eq!(fixture.shell("grafted", "test c -ef d/e -a ! -e a; cat b c"), "old\nnew\n");
    let mut differing = differing_paths(&fixture.store, after, grafted).unwrap();
    differing.sort();
    assert_eq!(differing, ["a", "b"].map(Path::new));

    // One new name must be linked to files that did not change.
    fixture.shell("work", "ln a z; rm other");
    let linked = fixture.snapshotter.snapshot().unwrap();
    assert_eq!(write_tar(&fixture, Some(after), linked), [Path::new("other")]);
    assert_eq!(fixture.shell("", "tar -tf patch.tar | xargs"), "a b c d d/e z\n");
    fixture.restore(after, "patched");
    fixture.shell("patched", "tar -xf ../patch.tar --no-same-owner; test z -ef d/e -a z -ef a");
}

#[test]
fn a_folder_time_changes_the_id_and_is_no_change_to_a_file() {
    let mut fixture = Fixture::new();
    (0..2000).for_each(|number| fixture.write(&format!("d/{number}"), ""));
    let before = fixture.snapshotter.snapshot().unwrap();
    fixture.shell("work", "touch -t 200102030000 d");
    let after = fixture.snapshotter.snapshot().unwrap();
    assert_ne!(before, after);
    assert!(changes(&fixture.store, before, after, Path::new("")).unwrap().is_empty());
    assert!(differing_paths(&fixture.store, before, after).unwrap().is_empty());

    fixture.write("d/1234", "new");
    let edited = fixture.snapshotter.snapshot().unwrap();
    assert_eq!(differing_paths(&fixture.store, after, edited).unwrap(), [Path::new("d/1234")]);
    for number in (0..2100).step_by(37) {
        let found = Item::at(&fixture.store, edited, Path::new(&format!("d/{number}"))).unwrap();
        assert_eq!(found.is_some(), number < 2000);
    }
}

/// Each fixture is the pack of one snapshot, and is never written again.
#[test]
#[cfg(target_os = "linux")]
fn packs_of_each_format_open_side_by_side_and_a_newer_one_is_refused() {
    let fixture = Fixture::new();
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/packs");
    let [first, second] = ["1", "2"].map(|format| {
        fs::copy(fixtures.join(format!("{format}.pack")), fixture.path(&format!("store/{format}.pack"))).unwrap();
        fs::read_to_string(fixtures.join(format!("{format}.id"))).unwrap().trim().parse().unwrap()
    });
    fixture.restore(second, "second");
    fixture
        .shell("second", "test a -ef d/b -a -p pipe -a $(stat -c %Y d) = 981158400 -a $(du -k holes | cut -f 1) = 0");
    fixture.shell("second", r#"python3 -c 'import os; assert os.getxattr("a", "user.k") == b"v"'"#);

    let item = Item::at(&fixture.store, second, Path::new("pipe")).unwrap().unwrap();
    let mixed = graft(&fixture.store, first, &[(Path::new("pipe"), Some(&item))]).unwrap();
    fixture.restore(mixed, "mixed");
    assert_eq!(fixture.shell("mixed", "head -c 2500000 /dev/zero | cmp - zeros; test -p pipe; cat link"), "one\n");
    assert_eq!(differing_paths(&fixture.store, first, fixture.snapshot_of("mixed")).unwrap(), [Path::new("pipe")]);

    fixture.shell("store", "head -c -2 2.pack > 3.pack; printf 03 >> 3.pack");
    let on_opening = Store::open(fixture.store.dir()).err().unwrap();
    // A store that is open already finds the pack when it looks for a snapshot that it does not know.
    let unknown = "0".repeat(64).parse().unwrap();
    let on_reading = Item::at(&fixture.store, unknown, Path::new("a")).err().unwrap();
    for error in [on_opening, on_reading].map(|error| format!("{error:#}")) {
        assert!(error.contains("3.pack: it has format 3, which is newer than this looparena"), "{error}");
        assert!(!error.contains("damaged"), "{error}");
    }
}
