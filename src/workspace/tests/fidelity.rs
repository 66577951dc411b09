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

fn write_tar(studio: &Studio, present: Option<SnapshotId>, wanted: SnapshotId) -> Vec<std::path::PathBuf> {
    let patch = Patch::between(studio.store.clone(), present, wanted).unwrap();
    let mut tar = Tar::new(fs::File::create(studio.path("patch.tar")).unwrap());
    patch.append_to(&mut tar, Path::new(""), Owner::ROOT).unwrap();
    tar.finish().unwrap();
    patch.removals().map(Path::to_owned).collect()
}

fn read_tar(studio: &Studio, name: &str) -> SnapshotId {
    snapshot_of_tar(&studio.store, fs::File::open(studio.path(name)).unwrap()).unwrap()
}

#[test]
#[cfg(target_os = "linux")]
fn links_fifos_holes_times_and_attributes_survive_a_restore_a_copy_and_a_tar() {
    let mut studio = Studio::new();
    studio.shell("work", MAKE);
    let snapshot = studio.snapshotter.snapshot().unwrap();
    assert!(studio.stored_bytes() < 10_000);

    let other = Store::open(&studio.path("other")).unwrap();
    copy(studio.store.dir(), &other, &[snapshot]).unwrap();
    fs::create_dir(studio.path("copy")).unwrap();
    restore(&other, snapshot, &studio.path("copy")).unwrap();
    studio.shell("copy", CHECK);
    studio.shell(
        "copy",
        "test $(du -k small | cut -f 1) = 0 -a $(du -k zeros | cut -f 1) = $(du -k ../work/zeros | cut -f 1)",
    );
    assert_eq!(studio.snapshot_of("copy"), snapshot);

    write_tar(&studio, None, snapshot);
    studio.restore(read_tar(&studio, "patch.tar"), "read by us");
    studio.shell("read by us", CHECK);
    studio.shell("", "mkdir gnu; tar -xpf patch.tar --xattrs --no-same-owner -C gnu");
    studio.shell("gnu", CHECK);
    for format in ["posix --xattrs", "gnu"] {
        studio.shell("work", &format!("tar -cSf ../gnu.tar --format={format} ."));
        assert!(differing_paths(&studio.store, snapshot, read_tar(&studio, "gnu.tar")).unwrap().is_empty());
    }

    let holes = Path::new("holes");
    assert!(versioned::is_too_sparse(&studio.store, snapshot, holes).unwrap());
    assert!(versioned::blob(&studio.store, snapshot, holes).is_err());
    assert!(versioned::blob(&studio.store, snapshot, Path::new("pipe")).unwrap().is_none());
    let item = Item::at(&studio.store, snapshot, holes).unwrap().unwrap();
    assert_eq!(item.bytes(&studio.store, u64::MAX).unwrap(), None);
}

#[test]
fn a_hard_link_outlives_its_partner() {
    let mut studio = Studio::new();
    studio.shell("work", "mkdir d; echo old > a; ln a b; ln a c; ln a d/e; echo x > other");
    let before = studio.snapshotter.snapshot().unwrap();
    studio.shell("work", "echo new > a");
    let after = studio.snapshotter.snapshot().unwrap();

    let old = Item::at(&studio.store, before, Path::new("b")).unwrap().unwrap();
    let grafted = graft(&studio.store, after, &[(Path::new("a"), None), (Path::new("b"), Some(&old))]).unwrap();
    studio.restore(grafted, "grafted");
    assert_eq!(studio.shell("grafted", "test c -ef d/e -a ! -e a; cat b c"), "old\nnew\n");
    let mut differing = differing_paths(&studio.store, after, grafted).unwrap();
    differing.sort();
    assert_eq!(differing, ["a", "b"].map(Path::new));

    // One new name must be linked to files that did not change.
    studio.shell("work", "ln a z; rm other");
    let linked = studio.snapshotter.snapshot().unwrap();
    assert_eq!(write_tar(&studio, Some(after), linked), [Path::new("other")]);
    assert_eq!(studio.shell("", "tar -tf patch.tar | xargs"), "a b c d d/e z\n");
    studio.restore(after, "patched");
    studio.shell("patched", "tar -xf ../patch.tar --no-same-owner; test z -ef d/e -a z -ef a");
}

#[test]
fn a_folder_time_changes_the_id_and_is_no_change_to_a_file() {
    let mut studio = Studio::new();
    (0..2000).for_each(|number| studio.write(&format!("d/{number}"), ""));
    let before = studio.snapshotter.snapshot().unwrap();
    studio.shell("work", "touch -t 200102030000 d");
    let after = studio.snapshotter.snapshot().unwrap();
    assert_ne!(before, after);
    assert!(changes(&studio.store, before, after, Path::new("")).unwrap().is_empty());
    assert!(differing_paths(&studio.store, before, after).unwrap().is_empty());

    studio.write("d/1234", "new");
    let edited = studio.snapshotter.snapshot().unwrap();
    assert_eq!(differing_paths(&studio.store, after, edited).unwrap(), [Path::new("d/1234")]);
    for number in (0..2100).step_by(37) {
        let found = Item::at(&studio.store, edited, Path::new(&format!("d/{number}"))).unwrap();
        assert_eq!(found.is_some(), number < 2000);
    }
}

/// Each fixture is the pack of one snapshot, and is never written again.
#[test]
#[cfg(target_os = "linux")]
fn packs_of_each_format_open_side_by_side_and_a_newer_one_is_refused() {
    let studio = Studio::new();
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/packs");
    let [first, second] = ["1", "2"].map(|format| {
        fs::copy(fixtures.join(format!("{format}.pack")), studio.path(&format!("store/{format}.pack"))).unwrap();
        fs::read_to_string(fixtures.join(format!("{format}.id"))).unwrap().trim().parse().unwrap()
    });
    studio.restore(second, "second");
    studio.shell("second", "test a -ef d/b -a -p pipe -a $(stat -c %Y d) = 981158400 -a $(du -k holes | cut -f 1) = 0");
    studio.shell("second", r#"python3 -c 'import os; assert os.getxattr("a", "user.k") == b"v"'"#);

    let item = Item::at(&studio.store, second, Path::new("pipe")).unwrap().unwrap();
    let mixed = graft(&studio.store, first, &[(Path::new("pipe"), Some(&item))]).unwrap();
    studio.restore(mixed, "mixed");
    assert_eq!(studio.shell("mixed", "head -c 2500000 /dev/zero | cmp - zeros; test -p pipe; cat link"), "one\n");
    assert_eq!(differing_paths(&studio.store, first, studio.snapshot_of("mixed")).unwrap(), [Path::new("pipe")]);

    studio.shell("store", "head -c -2 2.pack > 3.pack; printf 03 >> 3.pack");
    let error = Store::open(studio.store.dir()).err().unwrap();
    assert!(format!("{error:#}").contains("3.pack: it has format 3, which is newer than this looparena"));
}
