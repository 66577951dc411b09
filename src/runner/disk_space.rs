//! Notices a full disk, and says which run fills it.

use anyhow::{Result, anyhow};

use crate::journal::Folder;
use crate::plan::Plan;
use crate::util::disk;
use crate::workspace::usage::{DiskUsage, LargeFile};

pub fn ensure_room(folder: &Folder, plan: &Plan) -> Result<()> {
    disk::ensure_room(folder.path()).map_err(|full| match largest_run(folder, plan) {
        Some(run) => anyhow!("{full}; {run}"),
        None => full,
    })
}

/// Names the run that takes the most of the disk, and its largest files.
fn largest_run(folder: &Folder, plan: &Plan) -> Option<String> {
    const FILES_NAMED: usize = 3;
    let dirs = plan.runs().into_iter().map(|run| folder.run(&run.key));
    let measured = dirs.map(|dir| (DiskUsage::of(std::slice::from_ref(&dir)), dir));
    let (usage, dir) = measured.max_by_key(|(usage, _)| usage.bytes).filter(|(usage, _)| usage.bytes >= 1 << 20)?;
    let describe = |file: &LargeFile| {
        let path = file.path.strip_prefix(&dir).unwrap_or(&file.path);
        format!("{} ({} MiB)", path.display(), file.bytes >> 20)
    };
    let large = usage.largest.iter().filter(|file| file.bytes >= 1 << 20);
    let files: Vec<_> = large.take(FILES_NAMED).map(describe).collect();
    let files = if files.is_empty() { "many small files".into() } else { files.join(", ") };
    Some(format!("the run in {} takes the most, {} MiB, with {files}", dir.display(), usage.bytes >> 20))
}
