//! Whatever a Worker does to its files, a snapshot either works or names what to remove.

use crate::util::disk;
use std::sync::atomic::{AtomicBool, Ordering};

use super::*;
use crate::workspace::limits::{MAX_BYTES, MAX_ENTRIES, SizeCounter};

fn nest(depth: usize, name: &str, then: &str) -> String {
    let python = format!("import os\nfor _ in range({depth}): os.mkdir('{name}'); os.chdir('{name}')\n{then}");
    format!("python3 -c \"{python}\"")
}

fn path_to_remove(error: anyhow::Error) -> String {
    let path = error.downcast_ref::<TooLarge>().unwrap().path.display().to_string();
    assert!(format!("{error:#}").ends_with(&format!("the path to remove is {path}")));
    path
}

#[test]
fn a_path_longer_than_the_system_takes_is_restored() {
    let mut fixture = Fixture::new();
    let long = "n".repeat(200);
    let then = "open('f', 'w').write('deep'); os.link('f', '../' * 199 + 'z'); os.chmod('f', 0); os.chmod('..', 0)";
    fixture.shell("work", &nest(199, &long, then));
    let snapshot = fixture.snapshotter.snapshot().unwrap();
    let copy = format!("{long}/{long}");
    fixture.restore(snapshot, &copy);
    assert_eq!(fixture.path(&copy).join("z").metadata().unwrap().nlink(), 2);
    assert_eq!(fixture.snapshot_of(&copy), snapshot);
}

#[test]
fn a_tree_that_is_too_deep_is_named_and_can_be_removed() {
    let mut fixture = Fixture::new();
    fixture.write("src/main.py", "");
    fixture.shell("work/src", &nest(3000, "d", "os.chmod('..', 0o500); os.chmod('.', 0)"));
    let path = path_to_remove(fixture.snapshotter.snapshot().unwrap_err());
    assert_eq!(path, "src/d/d/d/d/d/d/d");
    disk::remove(&fixture.path("work").join(path)).unwrap();
    fixture.snapshotter.snapshot().unwrap();
}

#[test]
fn the_path_to_remove_holds_most_of_the_excess() {
    let blamed = |entries: &[(&str, u64, u64)]| {
        let mut counter = SizeCounter::default();
        let mut all = entries.iter().flat_map(|&(folder, count, bytes)| (0..count).map(move |_| (folder, bytes)));
        all.find_map(|(folder, bytes)| counter.add(Path::new(folder), "f".as_ref(), bytes).err()).unwrap().path
    };
    assert_eq!(blamed(&[("logs", 1, MAX_BYTES), ("src", 1, 1)]), Path::new("logs/f"));
    assert_eq!(blamed(&[("out/a", 16, 1 << 30), ("out/b", 15, 1 << 30), ("src", 9, 1 << 29)]), Path::new("out"));
    assert_eq!(blamed(&[("a/cache", MAX_ENTRIES - 1, 0), ("src", 9, 0)]), Path::new("a/cache"));
}

#[test]
fn the_root_may_be_closed_or_deleted_but_not_replaced() {
    let mut fixture = Fixture::new();
    fixture.shell("work", "mkdir d; echo x > d/f; chmod 0 d/f d .");
    let closed = fixture.snapshotter.snapshot().unwrap();
    fixture.restore(closed, "copy");
    assert_eq!(fixture.snapshot_of("copy"), closed);
    assert_eq!(["work", "copy"].map(|name| fixture.path(name).metadata().unwrap().mode() & 0o777), [0, 0]);

    disk::remove(&fixture.path("work")).unwrap();
    let deleted = fixture.snapshotter.snapshot().unwrap();
    assert_eq!(differing_paths(&fixture.store, closed, deleted).unwrap(), [Path::new("d/f")]);
    symlink("store", fixture.path("work")).unwrap();
    assert!(path_to_remove(fixture.snapshotter.snapshot().unwrap_err()).ends_with("/work"));
}

#[test]
fn files_that_keep_changing_never_fail_a_snapshot_or_lead_it_outside() {
    let mut fixture = Fixture::new();
    fixture.shell("", "mkdir private; echo SECRET > private/f; cd work; mkdir a; echo x > a/f; echo x > b; mkfifo c");
    fixture.shell("work", "ln -s ../private d; ln -s ../private/f e");
    let work = fixture.path("work");
    let is_done = AtomicBool::new(false);
    let snapshots: Vec<_> = std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut random = fastrand::Rng::with_seed(1);
            while !is_done.load(Ordering::Relaxed) {
                let [one, other] = [(); 2].map(|()| work.join(random.char('a'..='e').to_string()));
                let spare = work.join("spare");
                for (from, to) in [(&one, &spare), (&other, &one), (&spare, &other)] {
                    fs::rename(from, to).ok();
                }
                fs::write(work.join("log"), vec![1; random.usize(..9000)]).unwrap();
            }
        });
        let snapshots = (0..150).map(|_| fixture.snapshotter.snapshot()).collect();
        is_done.store(true, Ordering::Relaxed);
        snapshots
    });
    for (number, snapshot) in snapshots.into_iter().map(Result::unwrap).enumerate() {
        texts(&fixture.store, snapshot, 100, &mut |_, text| assert!(!text.contains("SECRET"))).unwrap();
        fixture.restore(snapshot, &number.to_string());
    }
}
