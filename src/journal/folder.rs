//! The layout of a panel's folder.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::plan::{Method, Plan, ProgramOutputs, RunKey};
use crate::util::{disk, json};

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

    pub fn log_file(&self) -> PathBuf {
        self.0.join("looparena.log")
    }

    fn runs(&self) -> PathBuf {
        self.0.join("runs")
    }

    pub fn run(&self, key: &RunKey) -> PathBuf {
        self.runs().join(key.id())
    }

    pub fn journal(&self, key: &RunKey) -> PathBuf {
        self.run(key).join(JOURNAL_FILE)
    }

    pub fn program_outputs(&self, method: &Method) -> ProgramOutputs {
        ProgramOutputs(self.0.join(".program-outputs").join(&method.id))
    }

    pub fn has_plan(&self) -> bool {
        self.plan_file().exists()
    }

    pub fn read_plan(&self) -> Result<Plan> {
        ensure!(
            self.has_plan(),
            "{} is not a panel's folder: it has no plan.json; `looparena list` shows your panels and drives",
            self.0.display()
        );
        Plan::read(&self.plan_file())
    }

    /// Writes the plan in the newest format. The caller holds the folder's lock.
    pub fn write_plan(&self, plan: &Plan) -> Result<()> {
        let real_path = self.0.canonicalize().with_context(|| format!("cannot write in {}", self.0.display()))?;
        let mut plan = Plan { format: Plan::FORMAT, ..plan.clone() };
        plan.tasks.iter_mut().for_each(|task| task.refresh_paths(&real_path));
        self.close_to_other_users();
        json::write(&self.plan_file(), &plan)
    }

    /// A Worker's files may hold a secret that it was given. A user who has since opened these folders is not overruled.
    fn close_to_other_users(&self) {
        for part in [self.runs(), self.snapshots()].into_iter().filter(|part| !self.has_plan() || !part.exists()) {
            if let Err(error) = disk::make_private_folder(&part) {
                tracing::warn!("cannot close {} to other users, who may read what it holds: {error}", part.display());
            }
        }
    }
}
