//! Turns snapshots into commits on the drive's branch. Git never runs in, or reads settings from, the Worker's copy.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tracing::{debug, warn};

use super::spec::{DriveSpec, read_json, write_json};
use super::start::is_dotenv;
use crate::journal::{Cycle, Episode, Folder};
use crate::util::disk;
use crate::util::git::{Git, is_beyond_a_link, split};
use crate::util::secrets::Secrets;
use crate::util::text::{head, one_line, printable};
use crate::workspace::{SnapshotId, Store, versioned};

const FILE: &str = "branch.json";
const LINK_MODE: &str = "120000";

/// `branch.json`. It is written before the branch moves, so a crash between the two loses nothing.
#[derive(Clone, Serialize, Deserialize)]
pub struct BranchState {
    format: u32,
    pub name: String,
    pub tip: String,
    /// How many of the control points the tip accounts for.
    control_points: usize,
    /// Changed files that no commit holds, each with the reason.
    pub left_out: BTreeSet<String>,
}

pub struct Branch {
    pub state: BranchState,
    git: Git,
    folder: Folder,
    spec: DriveSpec,
    store: Arc<Store>,
    secrets: Secrets,
    blobs: HashMap<(PathBuf, blake3::Hash), String>,
}

/// What a branch needs to know of an episode.
pub struct BranchHistory {
    start: SnapshotId,
    /// The workspace at each control point, with its commit message.
    points: Vec<(SnapshotId, String)>,
    /// The workspace now, if it is to be committed too, with its commit message.
    rest: Option<(SnapshotId, String)>,
}

impl BranchHistory {
    pub fn of(episode: &Episode, now: Option<SnapshotId>) -> Self {
        let point = |(before, cycle): (usize, &Cycle)| (cycle.state.workspace, message(&episode.cycles[..before], ""));
        let note = if episode.cycles.is_empty() { "" } else { ", which did not finish" };
        let rest = now.map(|now| (now, message(&episode.cycles, note)));
        Self { start: episode.start.workspace, points: episode.cycles.iter().enumerate().map(point).collect(), rest }
    }
}

/// The commit message for the work that followed these cycles.
fn message(cycles: &[Cycle], note: &str) -> String {
    let goal = cycles.last().and_then(|cycle| Some(&cycle.contract.as_ref()?.assignment()?.worker_instruction.goal));
    let goal = printable(goal.map_or("Work on the goal", |goal| goal.trim()));
    let subject = one_line(&goal, 69);
    let body = if subject == goal { String::new() } else { format!("{}\n\n", head(&goal, 4000)) };
    format!("{subject}\n\n{body}Written by the Worker of a looparena drive, in cycle {}{note}.\n", cycles.len())
}

impl BranchState {
    pub fn open(git: &Git, folder: &Folder, name: &str, start: &str) -> Result<()> {
        let name = free_name(git, name)?;
        let tip = start.to_owned();
        let state = Self { format: DriveSpec::FORMAT, name, tip, control_points: 0, left_out: BTreeSet::new() };
        write_json(folder, FILE, &state)?;
        state.point_at_tip(git, "")
    }

    /// Moves the branch to the tip, provided that it is still at `old`. If `old` is empty, the branch must not exist.
    fn point_at_tip(&self, git: &Git, old: &str) -> Result<()> {
        debug!(branch = self.name, from = old, to = self.tip, "moving the branch");
        let moved =
            git.text(&["update-ref", "-m", "looparena drive", &format!("refs/heads/{}", self.name), &self.tip, old]);
        moved.map(drop).with_context(|| format!("cannot write the branch {}", self.name))
    }
}

fn free_name(git: &Git, wanted: &str) -> Result<String> {
    let mut names = [wanted.to_owned()].into_iter().chain((2..1000).map(|number| format!("{wanted}-{number}")));
    names
        .find(|name| git.commit_named(&format!("refs/heads/{name}")).is_none())
        .context("no branch name is free; give one with --name")
}

impl Branch {
    pub fn read(folder: &Folder, spec: &DriveSpec, store: Arc<Store>, secrets: Secrets) -> Result<Self> {
        let git = Git::at(&spec.repository);
        let state = read_json::<BranchState>(folder, FILE)?;
        ensure!(
            git.commit_named(&state.tip).is_some(),
            "{} no longer has this drive's commits: it was moved, or the branch {} was deleted",
            spec.repository.display(),
            state.name
        );
        Ok(Self { state, git, folder: folder.clone(), spec: spec.clone(), store, secrets, blobs: HashMap::new() })
    }

    /// Commits the snapshots that the branch does not have yet.
    pub fn update(&mut self, history: &BranchHistory) -> Result<()> {
        for (snapshot, message) in history.points.iter().skip(self.state.control_points) {
            self.commit(history.start, *snapshot, message)?;
            self.state.control_points += 1;
        }
        if let Some((snapshot, message)) = &history.rest {
            self.commit(history.start, *snapshot, message)?;
        }
        write_json(&self.folder, FILE, &self.state)?;
        self.publish()
    }

    /// Moves the branch to the tip. If the user has checked it out or committed to it, a new branch is used instead.
    fn publish(&mut self) -> Result<()> {
        let git = &self.git;
        let reference = format!("refs/heads/{}", self.state.name);
        let Some(now) = git.commit_named(&reference) else { return self.state.point_at_tip(git, "") };
        let is_within = |older: &str, newer: &str| git.text(&["merge-base", "--is-ancestor", older, newer]).is_ok();
        if is_within(&self.state.tip, &now) {
            return Ok(());
        }
        if is_within(&now, &self.state.tip)
            && git.text(&["for-each-ref", "--format=%(worktreepath)", &reference])?.is_empty()
        {
            return self.state.point_at_tip(git, &now);
        }
        let taken = self.state.name.clone();
        self.state.name = free_name(git, &taken)?;
        write_json(&self.folder, FILE, &self.state)?;
        self.state.point_at_tip(git, "")?;
        warn!("{taken} is checked out or was changed, so the work goes on in {}", self.state.name);
        Ok(())
    }

    fn commit(&mut self, start: SnapshotId, now: SnapshotId, message: &str) -> Result<()> {
        let mut entries = Vec::new();
        self.state.left_out.clear();
        for path in self.changes(start, now)? {
            match self.entry(now, &path)? {
                Ok(entry) => entries.extend([entry.as_bytes(), b"\t", path.as_os_str().as_bytes(), b"\0"].concat()),
                Err(reason) => drop(self.state.left_out.insert(format!("{} ({reason})", path.display()))),
            }
        }
        let scratch = disk::Scratch::new()?;
        let git = self.git.with_index(&scratch.path().join("index"));
        git.text(&["read-tree", &self.spec.start.commit])?;
        git.bytes(["update-index", "-z", "--index-info"], &entries)?;
        if let Some(commit) = git.commit(Some(&self.state.tip), message)? {
            debug!(commit, left_out = self.state.left_out.len(), "committed the workspace");
            self.state.tip = commit;
        }
        Ok(())
    }

    /// Every change to a tracked file, and each new file that neither the user's rules nor the Worker's ignore. The
    /// checks may depend on a new file that only one of the two ignores, so that is noted as left out.
    fn changes(&mut self, start: SnapshotId, now: SnapshotId) -> Result<BTreeSet<PathBuf>> {
        let tracked = self.git.paths(&["ls-tree", "-r", "-t", "-z", "--name-only", &self.spec.start.commit])?;
        let tracked: HashSet<_> = tracked.into_iter().collect();
        let mut changes = versioned::changed_paths(&self.store, start, now, &|path| tracked.contains(path))?;
        let hidden = versioned::hidden_additions(&self.store, start, now, &changes)?;
        let new = changes.iter().filter(|path| !tracked.contains(*path)).chain(&hidden);
        let asked = new.filter(|path| !is_beyond_a_link(self.git.root(), path));
        // The leading `./` keeps a name that starts with a colon from being read as pathspec magic.
        let asked: Vec<u8> = asked.flat_map(|path| [b"./", path.as_os_str().as_bytes(), b"\0"].concat()).collect();
        let answer = self.git.output(["check-ignore", "--no-index", "-z", "--stdin"], &asked)?;
        ensure!(matches!(answer.status.code(), Some(0 | 1)), "git failed: {}", String::from_utf8_lossy(&answer.stderr));
        let ignored: HashSet<_> = split(&answer.stdout).into_iter().collect();
        let is_copied = |path: &Path| self.spec.copied.iter().any(|copied| path.starts_with(copied));
        let is_private =
            |path: &Path| ignored.contains(&Path::new(".").join(path)) || is_dotenv(path) || is_copied(path);
        let is_new_and_ignored =
            |path: &&PathBuf| !tracked.contains(*path) && is_private(path) && !is_dotenv(path) && !is_copied(path);
        let by_user = changes.iter().filter(is_new_and_ignored).map(|path| (path, "your rules ignore it"));
        let by_worker =
            hidden.iter().filter(|path| !is_private(path)).map(|path| (path, "the Worker's rules ignore it"));
        self.state
            .left_out
            .extend(by_user.chain(by_worker).map(|(path, reason)| format!("{} ({reason})", path.display())));
        changes.retain(|path| tracked.contains(path) || !is_private(path));
        Ok(changes)
    }

    /// The file's mode and object id for the index, or why the file is left out.
    fn entry(&mut self, now: SnapshotId, path: &Path) -> Result<Result<String, &'static str>> {
        if self.spec.start.nested.iter().any(|nested| path.starts_with(nested)) {
            return Ok(Err("in a submodule"));
        }
        if self.spec.start.private.contains(path) {
            return Ok(Err("your copy holds a key or local settings"));
        }
        if versioned::is_too_sparse(&self.store, now, path)? {
            return Ok(Err("it is a large sparse file"));
        }
        let Some((mode, bytes)) = versioned::blob(&self.store, now, path)? else {
            return Ok(Ok(format!("0 {}", "0".repeat(self.state.tip.len()))));
        };
        let key = (path.to_owned(), blake3::Hasher::new().update(mode.as_bytes()).update(&bytes).finalize());
        if let Some(blob) = self.blobs.get(&key) {
            return Ok(Ok(format!("{mode} {blob}")));
        }
        let text = String::from_utf8_lossy(&bytes);
        if self.secrets.redact(&text) != text {
            return Ok(Err("it holds a key"));
        }
        // Given the path, git applies the user's filters and line-end settings.
        let filters =
            if mode == LINK_MODE { vec![OsStr::new("--no-filters")] } else { vec!["--path".as_ref(), path.as_ref()] };
        let blob =
            self.git.bytes(["hash-object", "-w", "--stdin"].map(OsStr::new).into_iter().chain(filters), &bytes)?;
        let blob = self.blobs.entry(key).or_insert(String::from_utf8(blob)?.trim_end().to_owned());
        Ok(Ok(format!("{mode} {blob}")))
    }
}
