//! What jobs tell each other through the panel's folder: the cap, the money spent, and a reason to pause.
//!
//! It all follows from the plan and the journals, and each submitter writes it anew from them.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::batch;
use crate::episode::Suspension;
use crate::journal::Folder;
use crate::plan::RunKey;
use crate::protocol::ending::Unscored;
use crate::util::disk;

/// An empty file `<run>_<dollars>` for each run, so that one listing gives the total.
const SPENT: &str = "spent";
/// An empty file for each run that a provider has left unscored since a call was last answered.
const UNANSWERED: &str = "unanswered";
const CAP: &str = "max-cost";
const PAUSE: &str = "pause";

pub struct Board {
    dir: PathBuf,
    /// Kept between listings, which can miss a file while it is replaced.
    spent: HashMap<String, f64>,
}

fn tag(key: &RunKey) -> String {
    blake3::hash(key.id().as_bytes()).to_hex()[..16].to_owned()
}

impl Board {
    pub fn of(folder: &Folder) -> Self {
        Self { dir: batch::home(folder), spent: HashMap::new() }
    }

    /// Sets the cap, also for the jobs that are running, and lifts any pause.
    pub fn reopen(&self, cap: Option<f64>) -> Result<()> {
        disk::write_atomically(&self.dir.join(CAP), &serde_json::to_vec(&cap)?)?;
        [SPENT, UNANSWERED].iter().try_for_each(|name| fs::create_dir_all(self.dir.join(name)))?;
        self.note_answer();
        Ok(disk::remove(&self.dir.join(PAUSE))?)
    }

    pub fn cap(&self) -> Result<Option<f64>> {
        let path = self.dir.join(CAP);
        let read = || anyhow::Ok(serde_json::from_slice(&fs::read(&path)?)?);
        // A network file system calls a file stale when it is replaced in the middle of a read.
        read().or_else(|_| read()).with_context(|| format!("cannot read {}", path.display()))
    }

    /// By all the runs.
    pub fn spent(&mut self) -> Result<f64> {
        for name in self.names(SPENT)? {
            if let Some((run, Ok(usd))) = name.split_once('_').map(|(run, usd)| (run, usd.parse::<f64>())) {
                let known = self.spent.entry(run.to_owned()).or_default();
                *known = known.max(usd);
            }
        }
        Ok(self.spent.values().sum())
    }

    /// Replaces what was last seen of the run's bill.
    pub fn post(&mut self, key: &RunKey, billed: f64) -> Result<()> {
        let run = tag(key);
        let before = self.spent.insert(run.clone(), billed).unwrap_or(0.0);
        if before != billed {
            let path = |usd: f64| self.dir.join(SPENT).join(format!("{run}_{usd}"));
            File::create(path(billed)).with_context(|| format!("cannot write {}", path(billed).display()))?;
            disk::remove(&path(before))?;
        }
        Ok(())
    }

    pub fn pause(&self, suspension: &Suspension) -> Result<()> {
        disk::write_atomically(&self.dir.join(PAUSE), &serde_json::to_vec(&(suspension.ending, &suspension.cause))?)
    }

    pub fn paused(&self) -> Option<Suspension> {
        let (ending, cause): (Unscored, String) = serde_json::from_slice(&fs::read(self.dir.join(PAUSE)).ok()?).ok()?;
        Some(Suspension::new(ending, cause).blocking())
    }

    /// Gives how many runs in a row have now got no answer.
    pub fn note_no_answer(&self, key: &RunKey) -> Result<usize> {
        File::create(self.dir.join(UNANSWERED).join(tag(key)))?;
        Ok(self.names(UNANSWERED)?.len())
    }

    pub fn note_answer(&self) {
        for name in self.names(UNANSWERED).unwrap_or_default() {
            fs::remove_file(self.dir.join(UNANSWERED).join(name)).ok();
        }
    }

    fn names(&self, folder: &str) -> Result<Vec<String>> {
        let path = self.dir.join(folder);
        let list = || fs::read_dir(&path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect();
        let names: std::io::Result<_> = list();
        names.with_context(|| format!("cannot read {}", path.display()))
    }
}
