mod fidelity;
mod limits;
mod properties;

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use super::*;
use crate::util::disk::Scratch;

struct Fixture {
    scratch: Scratch,
    store: Arc<Store>,
    snapshotter: Snapshotter,
}

impl Fixture {
    fn new() -> Self {
        let scratch = Scratch::new().unwrap();
        let store = Store::open(&scratch.path().join("store")).unwrap();
        fs::create_dir(scratch.path().join("work")).unwrap();
        let snapshotter = Snapshotter::new(store.clone(), scratch.path().join("work"));
        Self { scratch, store, snapshotter }
    }

    fn path(&self, name: &str) -> std::path::PathBuf {
        self.scratch.path().join(name)
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let path = self.path("work").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    /// Runs a script in a folder of the fixture, and gives its output.
    #[track_caller]
    fn shell(&self, folder: &str, script: &str) -> String {
        let output = Command::new("bash").args(["-ec", script]).current_dir(self.path(folder)).output().unwrap();
        assert!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    fn restore(&self, snapshot: SnapshotId, folder: &str) {
        fs::create_dir_all(self.path(folder)).unwrap();
        restore(&self.store, snapshot, &self.path(folder)).unwrap();
    }

    fn snapshot_of(&self, folder: &str) -> SnapshotId {
        Snapshotter::new(self.store.clone(), self.path(folder)).snapshot().unwrap()
    }

    fn stored_bytes(&self) -> u64 {
        fs::read_dir(self.path("store")).unwrap().map(|pack| pack.unwrap().metadata().unwrap().len()).sum()
    }
}

fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

#[test]
fn a_snapshot_restores_exactly_from_another_process() {
    let mut fixture = Fixture::new();
    let other_process = Store::open(&fixture.path("store")).unwrap();
    fixture.write(".gitignore", "*.log\n");
    fixture.write(".git/HEAD", "ref");
    fixture.write("ignored.log", noise(1, 2_500_000));
    fixture.write("locked/secret", "s");
    fixture.write("run.sh", "");
    fs::create_dir(fixture.path("work/empty")).unwrap();
    symlink("/nowhere", fixture.path("work/link")).unwrap();
    for (name, mode) in [("run.sh", 0o751), ("locked/secret", 0), ("locked", 0o100)] {
        fs::set_permissions(fixture.path("work").join(name), PermissionsExt::from_mode(mode)).unwrap();
    }
    let snapshot = fixture.snapshotter.snapshot().unwrap();

    fs::create_dir(fixture.path("copy")).unwrap();
    restore(&other_process, snapshot, &fixture.path("copy")).unwrap();
    for name in [".git/HEAD", "ignored.log", "locked", "locked/secret", "run.sh", "empty", "link"] {
        let [old, new] = ["work", "copy"].map(|side| fixture.path(side).join(name).symlink_metadata().unwrap());
        assert_eq!(old.mode(), new.mode(), "{name}");
        assert!(!old.is_file() || old.modified().unwrap() == new.modified().unwrap(), "{name}");
    }
    assert_eq!(fs::metadata(fixture.path("work/locked")).unwrap().mode() & 0o777, 0o100);
    assert_eq!(fs::read(fixture.path("copy/ignored.log")).unwrap(), noise(1, 2_500_000));
    assert_eq!(fs::read_link(fixture.path("copy/link")).unwrap(), Path::new("/nowhere"));
    assert_eq!(Snapshotter::new(other_process, fixture.path("copy")).snapshot().unwrap(), snapshot);
}

#[test]
fn a_snapshot_stores_only_what_changed() {
    let mut fixture = Fixture::new();
    (0..3000).for_each(|number| fixture.write(&format!("flat/{number}"), noise(number, 300)));
    let first = fixture.snapshotter.snapshot().unwrap();
    let whole = fixture.stored_bytes();
    assert_eq!((fixture.snapshotter.snapshot().unwrap(), fixture.stored_bytes()), (first, whole));
    fixture.write("flat/7", "new");
    fixture.snapshotter.snapshot().unwrap();
    assert!(fixture.stored_bytes() - whole < whole / 5);
}

#[test]
fn an_edit_that_keeps_size_and_time_is_still_seen() {
    let mut fixture = Fixture::new();
    fixture.write("a", "old");
    std::thread::sleep(std::time::Duration::from_millis(80));
    let before = fixture.snapshotter.snapshot().unwrap();
    let time = fs::metadata(fixture.path("work/a")).unwrap().modified().unwrap();
    fixture.write("a", "new");
    fs::File::open(fixture.path("work/a")).unwrap().set_modified(time).unwrap();
    assert_ne!(fixture.snapshotter.snapshot().unwrap(), before);
}

#[test]
fn changes_show_new_files_and_skip_ignored_ones_unless_named() {
    let mut fixture = Fixture::new();
    ["same", "edited", "gone/file"].iter().for_each(|name| fixture.write(name, "one\n"));
    let before = fixture.snapshotter.snapshot().unwrap();
    fs::remove_dir_all(fixture.path("work/gone")).unwrap();
    fixture.write("same", "one\n");
    fixture.write("sub/.gitignore", "/out\n");
    ["edited", "out", "sub/out/x", ".venv/y"].iter().for_each(|name| fixture.write(name, "two\n"));
    let after = fixture.snapshotter.snapshot().unwrap();
    let list = |scope: &str| {
        let found = changes(&fixture.store, before, after, Path::new(scope)).unwrap();
        found.iter().map(|change| format!("{} {}", change.letter(), change.path.display())).collect::<Vec<_>>()
    };
    assert_eq!(list(""), ["M edited", "D gone/file", "A out", "A sub/.gitignore"]);
    assert_eq!(list("sub/out"), ["A sub/out/x"]);
}

#[test]
fn a_damaged_pack_is_named() {
    let mut fixture = Fixture::new();
    fixture.write("a", noise(1, 4000));
    let snapshot = fixture.snapshotter.snapshot().unwrap();
    let pack = fs::read_dir(fixture.path("store")).unwrap().next().unwrap().unwrap().path();
    let mut bytes = fs::read(&pack).unwrap();
    bytes[100] ^= 1;
    fs::write(&pack, bytes).unwrap();
    fs::create_dir(fixture.path("copy")).unwrap();
    let error = restore(&fixture.store, snapshot, &fixture.path("copy")).unwrap_err();
    assert!(format!("{error:#}").contains(".pack is damaged"));
}

#[test]
fn a_bundle_replaces_a_planted_link_instead_of_following_it() {
    let fixture = Fixture::new();
    fs::create_dir(fixture.path("outside")).unwrap();
    symlink(fixture.path("outside"), fixture.path("work/folder")).unwrap();
    let mut bundle = Bundle::default();
    bundle.add_text("folder/file", "text", false);
    bundle.write_to(&fixture.path("work")).unwrap();
    assert_eq!(fs::read_to_string(fixture.path("work/folder/file")).unwrap(), "text");
    assert!(!fixture.path("outside/file").exists());
}

#[test]
fn a_script_can_be_run_at_once_while_other_threads_start_processes() {
    let mut bundle = Bundle::default();
    bundle.add_text("run.sh", "#!/bin/sh\n", true);
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                let dir = tempfile::tempdir().unwrap();
                for _ in 0..100 {
                    bundle.write_to(dir.path()).unwrap();
                    std::process::Command::new(dir.path().join("run.sh")).status().unwrap();
                }
            });
        }
    });
}
