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
use crate::protocol::ending::Unscored;
use crate::runner::GuardState;
use crate::util::{disk, secrets};

/// An empty file `<run>_<dollars>` for each run, so that one listing gives the total.
const SPENT: &str = "spent";
/// An empty file for each run that a provider has left unscored since a call was last answered.
const UNANSWERED: &str = "unanswered";
const CAP: &str = "max-cost";
const PAUSE: &str = "pause";

pub struct SharedState {
    dir: PathBuf,
    /// Kept between listings, which can miss a file while it is replaced.
    spent: HashMap<String, f64>,
}

fn tag(account: &str) -> String {
    blake3::hash(account.as_bytes()).to_hex()[..16].to_owned()
}

impl SharedState {
    pub fn of(folder: &Folder) -> Self {
        Self { dir: batch::slurm_folder(folder), spent: HashMap::new() }
    }

    /// Sets the cap, also for the jobs that are running, and lifts any pause.
    pub fn reopen(&mut self, cap: Option<f64>) -> Result<()> {
        disk::write_atomically(&self.dir.join(CAP), &serde_json::to_vec(&cap)?)?;
        [SPENT, UNANSWERED].iter().try_for_each(|name| fs::create_dir_all(self.dir.join(name)))?;
        self.note_answer();
        Ok(disk::remove(&self.dir.join(PAUSE))?)
    }

    fn names(&self, folder: &str) -> Result<Vec<String>> {
        let path = self.dir.join(folder);
        let list = || fs::read_dir(&path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect();
        let names: std::io::Result<_> = list();
        names.with_context(|| format!("cannot read {}", path.display()))
    }
}

impl GuardState for SharedState {
    fn cap(&self) -> Result<Option<f64>> {
        let path = self.dir.join(CAP);
        let read = || anyhow::Ok(serde_json::from_slice(&fs::read(&path)?)?);
        // A network file system calls a file stale when it is replaced in the middle of a read.
        read().or_else(|_| read()).with_context(|| format!("cannot read {}", path.display()))
    }

    fn spent(&mut self) -> Result<f64> {
        for name in self.names(SPENT)? {
            if let Some((run, Ok(usd))) = name.split_once('_').map(|(run, usd)| (run, usd.parse::<f64>())) {
                let known = self.spent.entry(run.to_owned()).or_default();
                *known = known.max(usd);
            }
        }
        Ok(self.spent.values().sum())
    }

    fn set_billed(&mut self, account: &str, billed: f64) -> Result<()> {
        let run = tag(account);
        let before = self.spent.insert(run.clone(), billed).unwrap_or(0.0);
        if before != billed {
            let path = |usd: f64| self.dir.join(SPENT).join(format!("{run}_{usd}"));
            File::create(path(billed)).with_context(|| format!("cannot write {}", path(billed).display()))?;
            disk::remove(&path(before))?;
        }
        Ok(())
    }

    fn share_pause(&mut self, why: &Suspension) -> Result<()> {
        if self.shared_pause().is_some() {
            return Ok(());
        }
        disk::write_atomically(
            &self.dir.join(PAUSE),
            &serde_json::to_vec(&(why.ending, secrets::redact_known(&why.cause)))?,
        )
    }

    fn shared_pause(&self) -> Option<Suspension> {
        let (ending, cause): (Unscored, String) = serde_json::from_slice(&fs::read(self.dir.join(PAUSE)).ok()?).ok()?;
        Some(Suspension::new(ending, cause).blocking())
    }

    fn note_no_answer(&mut self, account: &str) -> Result<usize> {
        File::create(self.dir.join(UNANSWERED).join(tag(account)))?;
        Ok(self.names(UNANSWERED)?.len())
    }

    fn note_answer(&mut self) {
        for name in self.names(UNANSWERED).unwrap_or_default() {
            fs::remove_file(self.dir.join(UNANSWERED).join(name)).ok();
        }
    }
}
