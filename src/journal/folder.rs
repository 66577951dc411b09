//! Where things lie in a panel's folder.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::outcome::Outcome;
use crate::plan::{Plan, RunKey};
use crate::util::json;

pub(super) const JOURNAL_FILE: &str = "journal.jsonl";

#[derive(Clone, Debug)]
pub struct Folder(PathBuf);

impl Folder {
    pub fn at(path: &Path) -> Self {
        Self(path.to_owned())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn plan_file(&self) -> PathBuf {
        self.0.join("plan.json")
    }

    pub fn snapshots(&self) -> PathBuf {
        self.0.join("snapshots")
    }

    pub fn run(&self, key: &RunKey) -> PathBuf {
        self.0.join("runs").join(key.id())
    }

    pub fn journal(&self, key: &RunKey) -> PathBuf {
        self.run(key).join(JOURNAL_FILE)
    }

    pub fn has_plan(&self) -> bool {
        self.plan_file().exists()
    }

    pub fn read_plan(&self) -> Result<Plan> {
        ensure!(self.has_plan(), "{} is not a panel's folder: it has no plan.json", self.0.display());
        let mut plan: Plan = json::read_versioned(&self.plan_file(), Plan::FORMAT)?;
        if plan.format == 1 {
            plan.add_defaults_of_format_1();
        }
        Ok(plan)
    }

    /// In the newest format. The caller holds the folder's lock.
    pub fn write_plan(&self, plan: &Plan) -> Result<()> {
        json::write(&self.plan_file(), &Plan { format: Plan::FORMAT, ..plan.clone() })
    }

    /// One for each planned run, in the plan's order. A damaged journal spoils only its own.
    pub fn outcomes(&self, plan: &Plan) -> Vec<Outcome> {
        use rayon::prelude::*;
        plan.runs().into_par_iter().map(|(key, task)| Outcome::read(self, plan, key, task)).collect()
    }
}
