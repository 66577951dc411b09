//! One change: the files before and after it, and what it does to code and to tests.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::Result;

use super::inline_tests;
use super::paths::{Kind, has_extension, kind_of};
use super::repository::Commit;
use super::test_files::TestFiles;
use super::tree::{File, Tree};
use crate::task::leaks::Edit;
use crate::util::disk::Scratch;
use crate::util::git::Git;

pub struct Changeset {
    pub commit: Commit,
    /// The commit's own, and those of the branch that it merges.
    pub messages: Vec<String>,
    pub start: Tree,
    pub end: Tree,
    pub paths: Vec<PathBuf>,
    /// A Rust file with tests inside is in both lists, with a part in each.
    pub code: Vec<Edit>,
    pub tests: Vec<Edit>,
    pub test_files: TestFiles,
    since_first_step: Option<Box<Self>>,
}

impl Changeset {
    pub fn new(commit: Commit, messages: Vec<String>, [start, end]: [Tree; 2]) -> Self {
        let paths = start.differences(&end);
        let test_files = TestFiles::of(&start, &end, &paths);
        let mut code = Vec::new();
        let mut tests = Vec::new();
        for path in &paths {
            let edit = |old: &str, new: &str| Edit { path: path.clone(), old: old.into(), new: new.into() };
            let old = start.text(path);
            let new = end.text(path);
            match test_files.kind_of(path) {
                Kind::Test => tests.push(edit(old, new)),
                Kind::Code if has_extension(path, "rs") => {
                    let (old_code, old_tests) = inline_tests::split(old);
                    let (new_code, new_tests) = inline_tests::split(new);
                    code.extend((old_code != new_code).then(|| edit(&old_code, &new_code)));
                    tests.extend((old_tests != new_tests).then(|| edit(&old_tests, &new_tests)));
                }
                Kind::Code => code.push(edit(old, new)),
                Kind::Manifest | Kind::Other => {}
            }
        }
        Self { commit, messages, start, end, paths, code, tests, test_files, since_first_step: None }
    }

    /// As a later step of the chain that `first` begins.
    pub fn following(self, first: &Self) -> Self {
        let whole = Self::new(self.commit.clone(), Vec::new(), [first.start.clone(), self.end.clone()]);
        Self { since_first_step: Some(Box::new(Self { tests: self.tests.clone(), ..whole })), ..self }
    }

    pub fn is_later_step(&self) -> bool {
        self.since_first_step.is_some()
    }

    /// With this step's `tests`, but all else since the start of its chain, which is all that its Worker was given.
    pub fn since_first_step(&self) -> &Self {
        self.since_first_step.as_deref().unwrap_or(self)
    }

    /// Of whole files.
    pub fn edits(&self) -> Vec<Edit> {
        let edit = |path: &PathBuf| Edit {
            path: path.clone(),
            old: self.start.text(path).into(),
            new: self.end.text(path).into(),
        };
        self.paths.iter().map(edit).collect()
    }

    /// The same for a change that was cherry-picked, or reverted and made again.
    pub fn fingerprint(&self) -> String {
        let mut hasher = blake3::Hasher::new();
        for Edit { path, old, new } in self.code.iter().chain(&self.tests) {
            hasher.update(path.as_os_str().as_encoded_bytes());
            for line in lines_beyond(new, old).chain(["\0"]).chain(lines_beyond(old, new)) {
                hasher.update(line.as_bytes()).update(b"\n");
            }
            let binary = self.end.files.get(path).filter(|file| file.text().is_none());
            hasher.update(binary.map(|file| &*file.bytes).unwrap_or_default());
        }
        hasher.finalize().to_hex()[..32].to_owned()
    }

    /// The same change made to another tree, if it applies there. Prose that does not, such as a changelog, is left.
    pub fn applied_to(&self, start: &Tree) -> Result<Option<Self>> {
        let mut end = start.clone();
        for path in &self.paths {
            let [base, theirs, ours] = [&self.start, &self.end, start].map(|tree| tree.files.get(path));
            let merged = match (base, theirs, ours) {
                _ if ours == base => Some(theirs.cloned()),
                (Some(base), Some(theirs), Some(ours)) => merge(ours, base, theirs)?.map(Some),
                _ => None,
            };
            match merged {
                Some(Some(file)) => drop(end.files.insert(path.clone(), file)),
                Some(None) => drop(end.files.remove(path)),
                None if kind_of(path) == Kind::Other => {}
                None => return Ok(None),
            }
        }
        Ok(Some(Self::new(self.commit.clone(), self.messages.clone(), [start.clone(), end])))
    }
}

/// The lines of `text` that `other` lacks.
pub fn lines_beyond<'a>(text: &'a str, other: &'a str) -> impl Iterator<Item = &'a str> {
    let known: HashSet<_> = other.lines().map(str::trim).collect();
    text.lines().filter(move |line| !known.contains(line.trim()))
}

/// All the lines that the edits add.
pub fn added_text(edits: &[Edit]) -> String {
    edits.iter().flat_map(|edit| lines_beyond(&edit.new, &edit.old)).flat_map(|line| [line, "\n"]).collect()
}

/// `None` for a conflict.
fn merge(ours: &File, base: &File, theirs: &File) -> Result<Option<File>> {
    let scratch = Scratch::new()?;
    for (name, file) in [("ours", ours), ("base", base), ("theirs", theirs)] {
        std::fs::write(scratch.path().join(name), &file.bytes)?;
    }
    let merged = Git::at(scratch.path()).output(["merge-file", "--stdout", "ours", "base", "theirs"], b"")?;
    Ok(merged.status.success().then(|| File { mode: theirs.mode, bytes: merged.stdout.into() }))
}
