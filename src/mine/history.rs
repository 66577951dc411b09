//! Walks a repository's history, newest first, and sifts out the commits that touch both code and tests.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;

use super::funnel::{Dropped, Reason};
use super::inline_tests;
use super::paths::{Kind, has_extension, kind_of};
use super::repository::{Commit, Repository, Touched};

/// How many commits one call of git compares.
const BATCH: usize = 256;

pub struct History {
    pub repository: Arc<Repository>,
    unread: VecDeque<Commit>,
    read: VecDeque<(Commit, Result<Vec<Touched>, Dropped>)>,
}

impl History {
    pub fn new(repository: Repository, since: Option<Timestamp>) -> Result<Self> {
        let commits = repository.commits()?.into_iter().filter(|commit| since.is_none_or(|since| commit.date >= since));
        Ok(Self { unread: commits.collect(), read: VecDeque::new(), repository: Arc::new(repository) })
    }

    pub fn remaining(&self) -> usize {
        self.read.len() + self.unread.len()
    }

    pub fn give_up(&mut self) {
        self.read.clear();
        self.unread.clear();
    }

    /// The date of the next commit.
    pub fn peek(&mut self) -> Option<Timestamp> {
        while self.read.is_empty() && !self.unread.is_empty() {
            let batch: Vec<_> = self.unread.drain(..BATCH.min(self.unread.len())).collect();
            let mut touched = self.repository.touched_by(&batch);
            for commit in batch {
                let paths = match &mut touched {
                    Ok(touched) => Ok(touched.remove(&commit.id).unwrap_or_default()),
                    Err(error) => Err(Reason::Unreadable.because(format!("{error:#}"))),
                };
                // What happens elsewhere in a monorepo is no part of this history.
                if !paths.as_ref().is_ok_and(Vec::is_empty) || self.repository.subfolder.is_empty() {
                    self.read.push_back((commit, paths));
                }
            }
        }
        self.read.front().map(|(commit, _)| commit.date)
    }

    /// The commit that [`Self::peek`] saw, with why it is no candidate if it is none.
    pub fn take(&mut self) -> Option<(Commit, Option<Dropped>)> {
        let (commit, touched) = self.read.pop_front()?;
        let dropped = match commit.parents.is_empty() {
            true if self.repository.is_shallow() => {
                Some(Reason::NoParent.because("the clone is shallow; `git fetch --unshallow` gets the rest"))
            }
            true => Some(Reason::NoParent.because("")),
            false => touched.map_or_else(Some, |touched| self.sift(&touched)),
        };
        Some((commit, dropped))
    }

    fn sift(&self, touched: &[Touched]) -> Option<Dropped> {
        let mut has_tests = false;
        let mut has_code = false;
        let mut rust = Vec::new();
        for each in touched {
            match kind_of(&each.path) {
                Kind::Test => has_tests = true,
                Kind::Code if has_extension(&each.path, "rs") => rust.push(&each.blobs),
                Kind::Code => has_code = true,
                Kind::Manifest | Kind::Other => {}
            }
        }
        let is_decided = rust.is_empty() || (has_tests && has_code);
        if !is_decided {
            let blobs = match self.repository.blobs(rust.iter().copied().flatten().map(String::as_str)) {
                Ok(blobs) => blobs,
                Err(error) => return Some(Reason::Unreadable.because(format!("{error:#}"))),
            };
            let split = |id| {
                let bytes = blobs.get(id).map(|bytes| &**bytes).unwrap_or_default();
                inline_tests::split(&String::from_utf8_lossy(bytes))
            };
            for [(old_code, old_tests), (code, tests)] in rust.into_iter().map(|ids| ids.each_ref().map(split)) {
                has_code |= old_code.trim() != code.trim();
                has_tests |= old_tests.trim() != tests.trim();
            }
        }
        match (has_tests, has_code) {
            (false, _) => Some(Reason::NoTests.because("")),
            (_, false) => Some(Reason::NoCode.because("")),
            _ => None,
        }
    }
}
