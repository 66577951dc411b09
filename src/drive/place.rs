//! Gives a new drive its name and its folder, also when others start at the same moment.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::branch::{self, numbered};
use crate::journal::{self, BranchState, DriveSpec, Folder, Inbox, Lock, LockHeld};
use crate::model::state_folder;
use crate::panel::output;
use crate::plan::PlannedRun;
use crate::util::disk;
use crate::util::git::Git;

pub const SUMMARY_FILE: &str = "summary.md";
const MAX_NAME_BYTES: usize = 40;
/// What a drive that never began may have left. They are removed in this order, so that a kill in between
/// leaves a folder that is still known for what it is.
const PARTS: [&str; 8] =
    ["runs", "plan.json", "snapshots", "start", Inbox::FOLDER, SUMMARY_FILE, BranchState::FILE, DriveSpec::FILE];
const OTHER_PARTS: [&str; 2] = [".locks", "looparena.log"];

pub struct DrivePlace {
    pub folder: Folder,
    pub branch: String,
}

/// The text's first words, as a name for a branch and a folder.
pub fn slug(text: &str) -> String {
    let mut slug = String::new();
    for word in text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()) {
        if slug.len() + word.len() > MAX_NAME_BYTES {
            break;
        }
        slug += &format!("{}-", word.to_lowercase());
    }
    slug.strip_suffix('-').unwrap_or("drive").to_owned()
}

impl DrivePlace {
    /// It makes nothing, so another drive may still take the place first.
    pub fn choose(git: &Git, spec: &DriveSpec, name: &str, output: Option<&Path>) -> Result<Self> {
        let branch = format!("{}{name}", BranchState::PREFIX);
        let is_valid = git.text(&["check-ref-format", &format!("refs/heads/{branch}")]).is_ok();
        ensure!(is_valid, "{branch:?} cannot be a branch's name; give --name letters, digits and hyphens");
        let (path, branch) = match output {
            Some(path) => (std::path::absolute(path)?, branch),
            None => {
                let project = slug(&git.root().file_name().unwrap_or_default().to_string_lossy());
                let parent = state_folder()
                    .context("there is no home folder to keep the drive in; name a folder with -o")?
                    .join(project);
                let folder_name = slug(name);
                let mut places = numbered(&folder_name).map(|name| parent.join(name)).zip(numbered(&branch));
                let found = places.find(|(path, branch)| {
                    let folder = Folder::at(path);
                    let is_own = || BranchState::read(&folder).is_ok_and(|state| state.name == *branch);
                    is_free(&folder, spec) && !Lock::is_held(path) && (!branch::exists(git, branch) || is_own())
                });
                found.context("no name is free; give one with --name")?
            }
        };
        output::ensure_outside_panels(&path)?;
        let folder = Folder::at(&output::real_path(&path)?);
        let shown = folder.path().display();
        let is_outside = !folder.path().starts_with(git.root());
        ensure!(is_outside, "{shown} lies inside the repository; give a folder outside it with -o");
        if output.is_some() && (!is_free(&folder, spec) || Lock::is_held(folder.path())) {
            let has_run = folder.has_plan() || Lock::is_held(folder.path());
            ensure!(!has_run, "{shown} already holds a run; go on with `looparena resume`, or give another -o");
            bail!("{shown} is not an empty folder; give another with -o");
        }
        Ok(Self { folder, branch })
    }

    /// `None` if another drive was first.
    pub fn lock(&self, spec: &DriveSpec) -> Result<Option<Lock>> {
        let path = self.folder.path();
        fs::create_dir_all(path).with_context(|| format!("cannot create {}", path.display()))?;
        match Lock::take(path) {
            Err(error) if error.is::<LockHeld>() => Ok(None),
            lock => Ok(Some(lock?).filter(|_| is_free(&self.folder, spec))),
        }
    }

    /// Removes what an earlier start of the same drive left.
    pub fn clear(&self, git: &Git) -> Result<()> {
        BranchState::read(&self.folder).map_or(Ok(()), |state| branch::remove_unused(git, &state))?;
        Ok(PARTS.iter().try_for_each(|name| disk::remove(&self.folder.path().join(name)))?)
    }
}

/// Whether the folder is new or empty, or holds only a start of this drive that was killed or refused before any
/// model call. It must hold nothing of the user's, since the command for dropping a drive removes all of it.
fn is_free(folder: &Folder, spec: &DriveSpec) -> bool {
    let Ok(entries) = folder.path().read_dir() else { return !folder.path().exists() };
    let names: Vec<_> = entries.flatten().map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
    let is_among =
        |known: &[&str]| names.iter().all(|name| known.contains(&&**name) || disk::is_temporary(name.as_ref()));
    if !DriveSpec::is_in(folder) {
        let is_ours = names.iter().any(|name| name == ".locks") && is_among(&[&OTHER_PARTS[..], &["start"]].concat());
        return names.is_empty() || is_ours;
    }
    let is_same = DriveSpec::read(folder).is_ok_and(|it| it.repository == spec.repository && it.goal == spec.goal);
    let has_no_episode =
        |run: &PlannedRun| journal::read_run(&folder.run(&run.key)).is_ok_and(|state| state.episodes.is_empty());
    let never_began = match folder.has_plan() {
        true => folder.read_plan().is_ok_and(|plan| plan.runs().iter().all(has_no_episode)),
        false => !folder.path().join("runs").exists(),
    };
    is_same && never_began && is_among(&[&PARTS[..], &OTHER_PARTS].concat())
}
