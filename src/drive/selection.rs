//! Decides which of the Worker's changes a commit takes, and which of the others the checks may still see.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::secret_files::is_hidden_dotenv;
use super::tree::TreeEntry;
use crate::journal::DriveSpec;
use crate::util::git::{Git, is_beyond_a_link, joined, split};
use crate::workspace::versioned::{self, DifferenceKind, PathDifference};
use crate::workspace::{Item, SnapshotId, Store, graft};

/// Why a change is in no commit.
#[derive(Clone, Copy, PartialEq, strum::Display)]
pub enum Omission {
    #[strum(to_string = "in a submodule")]
    InSubmodule,
    #[strum(to_string = "your copy holds a key or local settings")]
    Private,
    #[strum(to_string = "it holds a key")]
    Key,
    #[strum(to_string = "it is a large sparse file")]
    Sparse,
    #[strum(to_string = "it is a .env")]
    Dotenv,
    #[strum(to_string = "your rules ignore it")]
    IgnoredByUser,
    #[strum(to_string = "the Worker's rules ignore it")]
    IgnoredByWorker,
    #[strum(to_string = "git ignores it")]
    Ignored,
    #[strum(to_string = "it came by --copy")]
    Copied,
    #[strum(to_string = "git cannot hold it")]
    Untrackable,
    #[strum(to_string = "git refuses its name or content")]
    Refused,
    #[strum(to_string = "it is a plain copy of a filtered file")]
    PlainCopy,
    #[strum(to_string = "it takes a file from its filter")]
    DropsFilter,
}

pub struct ChangeSelection {
    pub start: SnapshotId,
    pub now: SnapshotId,
    pub committed: BTreeSet<PathBuf>,
    pub omitted: BTreeMap<PathBuf, Omission>,
    /// Installed packages, and the ignored files that the set-up made. The checks see them as the Worker left them.
    environment: Vec<PathBuf>,
    caches: Vec<PathBuf>,
    /// The environments and caches that no rule ignores.
    unignored: Vec<PathBuf>,
}

impl ChangeSelection {
    /// `tracked` are the entries of the drive's first commit.
    pub fn of(
        git: &Git,
        spec: &DriveSpec,
        store: &Store,
        tracked: &HashMap<PathBuf, TreeEntry>,
        [start, now]: [SnapshotId; 2],
    ) -> Result<Self> {
        let differences = versioned::differences(store, start, now, &|path| tracked.contains_key(path))?;
        let untracked = differences.iter().map(|it| &*it.path).filter(|path| !tracked.contains_key(*path));
        let ignored_by_user = ignored(git, untracked)?;
        let mut selection = Self {
            start,
            now,
            committed: BTreeSet::new(),
            omitted: BTreeMap::new(),
            environment: Vec::new(),
            caches: Vec::new(),
            unignored: Vec::new(),
        };
        // A Worker that moves a folder takes its committed dotenv files along.
        let is_moved = |path: &Path| {
            let namesakes = tracked.keys().filter(|old| old.file_name() == path.file_name());
            for old in namesakes.filter(|old| !spec.start.private.contains(*old)) {
                if Item::at(store, now, old)?.is_none() {
                    return Ok(true);
                }
            }
            anyhow::Ok(false)
        };
        for PathDifference { path, kind, is_ignored } in differences {
            let is_within = |tops: &[PathBuf]| tops.iter().any(|top| path.starts_with(top));
            let is_new = !tracked.contains_key(&path);
            let ignoring = match (ignored_by_user.contains(&Path::new(".").join(&path)), is_ignored) {
                (true, true) => Some(Omission::Ignored),
                (true, false) => Some(Omission::IgnoredByUser),
                (false, true) => Some(Omission::IgnoredByWorker),
                (false, false) => None,
            };
            let is_tooling = matches!(kind, DifferenceKind::Environment | DifferenceKind::Cache);
            selection.unignored.extend((is_tooling && ignoring.is_none()).then(|| path.clone()));
            let omission = match kind {
                DifferenceKind::Cache => {
                    selection.caches.push(path);
                    continue;
                }
                _ if kind == DifferenceKind::Environment || (is_new && is_within(&spec.start.environments)) => {
                    selection.environment.push(path);
                    continue;
                }
                DifferenceKind::Untrackable => Some(Omission::Untrackable),
                _ if is_within(&spec.start.nested) && is_ignored => Some(Omission::Ignored),
                _ if is_within(&spec.start.nested) => Some(Omission::InSubmodule),
                _ if is_new && is_within(&spec.copied) => Some(Omission::Copied),
                _ if spec.start.private.contains(&path) => Some(Omission::Private),
                _ if ignoring.is_some() && Item::at(store, start, &path)?.is_some() => {
                    selection.environment.push(path);
                    continue;
                }
                _ if is_new && is_hidden_dotenv(&path) && !is_moved(&path)? => ignoring.or(Some(Omission::Dotenv)),
                _ => ignoring,
            };
            match omission {
                Some(omission) => drop(selection.omitted.insert(path, omission)),
                None => drop(selection.committed.insert(path)),
            }
        }
        Ok(selection)
    }

    pub fn omit(&mut self, path: &Path, why: Omission) {
        self.committed.remove(path);
        self.omitted.insert(path.to_owned(), why);
    }

    /// What the user might expect on the branch, and will not find there.
    pub fn left_out(&self) -> BTreeSet<String> {
        let unignored =
            self.unignored.iter().map(|path| format!("{} (installed packages, or a cache)", path.display()));
        self.described(&[Omission::Ignored, Omission::Copied, Omission::Untrackable]).chain(unignored).collect()
    }

    /// The changes that the checks do not see.
    pub fn unchecked(&self) -> Vec<String> {
        self.described(&[]).collect()
    }

    fn described<'a>(&'a self, except: &'a [Omission]) -> impl Iterator<Item = String> + 'a {
        let shown = self.omitted.iter().filter(|(path, why)| !except.contains(why) && !path.ends_with(".git"));
        shown.map(|(path, why)| format!("{} ({why})", path.display()))
    }

    pub fn is_only_in_submodules(&self) -> bool {
        self.committed.is_empty() && self.omitted.values().any(|why| *why == Omission::InSubmodule)
    }

    /// The workspace with each omitted change undone.
    pub fn checked_workspace(&self, store: &Store) -> Result<SnapshotId> {
        let mut undone = BTreeMap::new();
        for path in self.omitted.keys() {
            undone.insert(path, Item::at(store, self.start, path)?);
        }
        // A file that is put back is older than what was built from its changed form, so a cache would hide it.
        let are_caches_stale = undone.iter().any(|(path, old)| old.is_some() && !path.ends_with(".git"));
        let (stale, caches) = if are_caches_stale { (&self.caches[..], &[][..]) } else { (&[][..], &self.caches[..]) };
        undone.extend(stale.iter().map(|cache| (cache, None)));
        let staying: BTreeSet<&Path> =
            self.committed.iter().chain(&self.environment).chain(caches).map(PathBuf::as_path).collect();
        let mut edits = Vec::new();
        for (path, old) in &undone {
            // A new folder goes too, if nothing in it stays.
            let mut top = path.as_path();
            for folder in path.ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty()) {
                let holds_more = staying.range(folder..).next().is_some_and(|next| next.starts_with(folder));
                if holds_more || Item::at(store, self.start, folder)?.is_some() {
                    break;
                }
                top = folder;
            }
            edits.push((top, old.as_ref()));
        }
        graft(store, self.now, &edits)
    }
}

/// Those of the paths that the user's own rules ignore, each with a leading `./`.
fn ignored<'a>(git: &Git, paths: impl Iterator<Item = &'a Path>) -> Result<HashSet<PathBuf>> {
    // Git takes a link with a slash after it for a path beyond that link.
    let is_link = |path: &Path| git.root().join(path.components().as_path()).is_symlink();
    let asked = paths.filter(|path| !is_beyond_a_link(git.root(), path));
    let asked = asked.map(|path| if is_link(path) { path.components().as_path() } else { path });
    // The `./` keeps a name that starts with a colon from being read as pathspec magic.
    let asked = joined(asked.map(|path| Path::new(".").join(path)));
    let answer = git.output(["check-ignore", "--no-index", "-z", "--stdin"], &asked)?;
    ensure!(matches!(answer.status.code(), Some(0 | 1)), "git failed: {}", String::from_utf8_lossy(&answer.stderr));
    Ok(split(&answer.stdout).into_iter().collect())
}
