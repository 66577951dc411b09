//! `plan.json`: the methods, tasks and runs of a panel, and all else that its results depend on.

mod execution;
mod fork;
mod key;
mod method;
mod program;
mod race;
mod runs;
mod settings;
mod task;
mod v1;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::execution::{Execution, ExecutorKind};
pub use self::fork::{Fork, Parent, SeedSource};
pub use self::key::{RunKey, path_part};
pub use self::method::{Member, Method, ModelTerms};
pub use self::program::{FileHashes, ProgramFiles, ProgramOutputs, changed_files, is_script, rehash};
pub use self::race::RaceTerms;
pub use self::runs::{ForkedCase, PlannedRun, RunSet};
pub use self::settings::MethodSettings;
pub use self::task::PlannedTask;
use crate::net::OpenHost;
use crate::protocol::prompts::Templates;
use crate::protocol::sampling::ModelSpec;
use crate::protocol::setting::{Network, SandboxChoice};
use crate::util::json;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub format: u32,
    /// Of the looparena that made the plan. Each attempt records its own.
    pub version: String,
    pub created: Timestamp,
    pub conditions: Conditions,
    pub methods: Vec<Method>,
    pub tasks: Vec<PlannedTask>,
    /// The tasks that `run --exclude` has set aside. Their journals stay in the folder, and are not scored.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub excluded: Vec<PlannedTask>,
    /// Why each of these tasks, by its folder, could not be loaded or run.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub left_out: BTreeMap<String, String>,
    #[serde(rename = "runs")]
    pub run_sets: Vec<RunSet>,
    /// With it, only the runs that the race needs are carried out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub race: Option<RaceTerms>,
    /// In a panel of format 1 an `acp:` agent had the internet on any task, and the runs that are left must too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub agent_has_internet: bool,
    pub execution: Execution,
    /// The built-in templates when the panel began, so that an upgrade changes no method, nor one that is added later.
    pub prompts: Templates,
    /// The commands that made the panel and added to it, with no secret. They are shown, and never run.
    /// They come last, since they may be long, and a plan is recognised by its first bytes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub commands: Vec<String>,
}

/// What all the methods of a panel share. None of it can change once the panel has started.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Conditions {
    pub seed: u64,
    pub fail_fast: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reward_key: Option<String>,
    pub sandbox: SandboxChoice,
    pub network: Option<Network>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub allow_hosts: BTreeSet<OpenHost>,
    /// For the tasks that have none of their own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub assets_root: Option<PathBuf>,
    pub mounts: BTreeSet<PathBuf>,
    /// Names only: the values are read at each start.
    pub worker_env: BTreeSet<String>,
    pub allow_env: BTreeSet<String>,
}

impl Plan {
    pub const FORMAT: u32 = 2;

    /// With no methods, tasks or runs yet.
    pub fn new(conditions: Conditions, prompts: Templates) -> Self {
        Self {
            format: Self::FORMAT,
            version: env!("CARGO_PKG_VERSION").into(),
            created: Timestamp::now(),
            commands: Vec::new(),
            conditions,
            methods: Vec::new(),
            tasks: Vec::new(),
            excluded: Vec::new(),
            left_out: BTreeMap::new(),
            run_sets: Vec::new(),
            race: None,
            agent_has_internet: false,
            execution: Execution::default(),
            prompts,
        }
    }

    /// Reads a plan of any format. `format` then still says which one the file has.
    pub fn read(file: &Path) -> Result<Self> {
        let plan = match json::format_of(file, Self::FORMAT)? {
            1 => v1::read(file)?,
            _ => json::read(file)?,
        };
        runs::ensure_complete(&plan).with_context(|| format!("cannot read {}", file.display()))?;
        Ok(plan)
    }

    /// Each model that some method calls, once for each way in which it is called.
    pub fn models(&self) -> Vec<ModelSpec> {
        let mut models = Vec::new();
        for model in self.methods.iter().flat_map(Method::models) {
            if !models.contains(&model) {
                models.push(model);
            }
        }
        models
    }

    /// A race needs only each run's score, which the steps after a failed one cannot change.
    /// For a machine with no bubblewrap.
    pub fn move_to_host(&mut self) -> Result<()> {
        let is_free = matches!(self.conditions.sandbox, SandboxChoice::Auto | SandboxChoice::Host);
        anyhow::ensure!(
            is_free && !self.methods.iter().any(Method::runs_real_commands),
            "this panel keeps its sandbox, since it names one or runs a real model's commands; leave out --sandbox"
        );
        self.conditions.sandbox = SandboxChoice::Host;
        Ok(())
    }

    pub fn fails_fast(&self) -> bool {
        self.conditions.fail_fast || self.race.is_some()
    }

    pub fn templates_of(&self, method: &Method) -> Templates {
        self.prompts.clone().into_iter().chain(method.prompts.clone()).collect()
    }

    pub fn settings_of(&self, method: &Method) -> MethodSettings {
        MethodSettings::of(method, &self.templates_of(method))
    }
}
