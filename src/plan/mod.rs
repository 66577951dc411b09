//! `plan.json`: everything that a panel's results depend on, frozen when it starts.

mod fork;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::fork::{Fork, Parent, SeedSource};
use crate::net::OpenHost;
use crate::protocol::limits::Limits;
use crate::protocol::message::{PerRole, Role};
use crate::protocol::money::{Price, Prices};
use crate::protocol::names::{ModelName, Policy, WorkerName};
use crate::protocol::prompts::Templates;
use crate::protocol::sampling::{Api, ModelDefaults, Route, Sampling};
use crate::protocol::setting::{Network, SandboxChoice, Setting, Source};
use crate::util::period::Wait;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub format: u32,
    /// Of the looparena that made the plan. Each attempt records its own.
    pub version: String,
    pub created: Timestamp,
    pub conditions: Conditions,
    pub tasks: Vec<PlannedTask>,
    /// Why each of these tasks, by its folder, could not be loaded or run.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub left_out: BTreeMap<String, String>,
    /// The tasks that this command named by themselves, and cannot go on without.
    #[serde(skip)]
    pub named_tasks: BTreeSet<PathBuf>,
    pub policies: Vec<Policy>,
    pub repeats: BTreeSet<u32>,
    pub execution: Execution,
    pub prices: Prices,
    #[serde(default)]
    pub defaults: PerRole<BTreeMap<ModelName, ModelDefaults>>,
    pub prompts: Templates,
}

/// What all the runs of a panel share. None of it can change once the panel has started.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Conditions {
    pub worker: WorkerName,
    /// With none, a Controller reads the new Worker turns themselves.
    pub reporter: Option<ModelName>,
    pub seed: u64,
    pub limits: Limits,
    /// Whether a task's own time for its agent takes the place of `limits.max_worker_seconds`.
    #[serde(default)]
    pub uses_task_time: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reward_key: Option<String>,
    pub sampling: PerRole<Sampling>,
    pub prompts_hash: String,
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
    /// For an `acp:` Worker alone: names of variables, and its login folders.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub agent_env: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub agent_dirs: BTreeSet<PathBuf>,
    pub fail_fast: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlannedTask {
    pub case_id: String,
    pub setting: Setting,
    pub source: Source,
    pub path: PathBuf,
    /// Of its text, starting files and tests.
    pub hash: String,
    pub steps: Vec<String>,
    /// For a Type II case, the Type III case that it was cut from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slice_of: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fork: Option<Fork>,
}

/// How the runs are carried out. It has no bearing on a score, and may change on a resume.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Execution {
    pub executor: Executor,
    /// Options for `sbatch`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sbatch: Vec<String>,
    /// Whether this process leaves once Slurm has the jobs.
    #[serde(skip)]
    pub detaches: bool,
    pub concurrency: usize,
    pub max_cost: Option<f64>,
    /// Attempts in a row that get a run no further, before it is left unscored.
    pub max_attempts: u32,
    /// For each model call.
    pub max_retries: u32,
    pub retry_delay_seconds: f64,
    pub request_timeout_seconds: f64,
    pub idle_timeout_seconds: f64,
    /// For an outage to end, or a quota to reset.
    pub max_wait: Wait,
    pub routes: PerRole<Route>,
    /// Whether a container's own state is saved at each control point.
    pub forkable: bool,
    /// Where `cmd:` Controllers run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub programs_dir: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Executor {
    /// In this process
    Local,
    /// Each run as a Slurm job, over a folder that the nodes share
    Slurm,
}

impl Execution {
    /// The longest wait that can be set.
    pub const MAX_SECONDS: f64 = 1e6;
}

impl Default for Execution {
    fn default() -> Self {
        Self {
            executor: Executor::Local,
            sbatch: Vec::new(),
            detaches: false,
            concurrency: 4,
            max_cost: None,
            max_attempts: 3,
            max_retries: 6,
            retry_delay_seconds: 0.5,
            request_timeout_seconds: 900.0,
            idle_timeout_seconds: 450.0,
            max_wait: Wait(std::time::Duration::from_secs(6 * 3600)),
            routes: PerRole::default(),
            forkable: false,
            programs_dir: None,
        }
    }
}

/// One planned run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunKey {
    pub case_id: String,
    pub setting: Setting,
    pub worker: WorkerName,
    pub method: Policy,
    pub repeat_id: u32,
}

impl RunKey {
    /// Also the run's folder under `runs/`.
    pub fn id(&self) -> String {
        let (case, method) = (path_part(&self.case_id), path_part(&self.method.to_string()));
        format!("{}/{case}/{method}/{}", self.setting, self.repeat_id)
    }
}

/// A readable folder name that no other text maps to, even where letter case is ignored.
pub fn path_part(text: &str) -> String {
    const MAX_CHARS: usize = 80;
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "._-".contains(c);
    let is_tidy = text.len() <= MAX_CHARS && !text.starts_with('.') && !text.is_empty();
    if is_tidy && text.chars().all(|c| is_plain(c) || c == '/') {
        return text.replace('/', "+");
    }
    let keep = |c: char| if is_plain(c.to_ascii_lowercase()) { c } else { '_' };
    let readable: String = text.trim_start_matches('.').chars().take(MAX_CHARS).map(keep).collect();
    format!("{readable}@{}", &blake3::hash(text.as_bytes()).to_hex()[..8])
}

impl Plan {
    pub const FORMAT: u32 = 2;

    /// Repeat by repeat and Type II first, so that a panel that is cut short has whole repeats.
    pub fn runs(&self) -> Vec<(RunKey, &PlannedTask)> {
        let mut tasks: Vec<_> = self.tasks.iter().collect();
        tasks.sort_by_key(|task| task.setting);
        let mut runs = Vec::new();
        for &repeat_id in &self.repeats {
            for &task in &tasks {
                runs.extend(self.policies.iter().map(|method| {
                    let (case_id, worker) = (task.case_id.clone(), self.conditions.worker.clone());
                    (RunKey { case_id, setting: task.setting, worker, method: method.clone(), repeat_id }, task)
                }));
            }
        }
        runs
    }

    pub fn task(&self, run: &RunKey) -> anyhow::Result<&PlannedTask> {
        let task = self.tasks.iter().find(|task| (task.setting, &task.case_id) == (run.setting, &run.case_id));
        task.ok_or_else(|| anyhow::anyhow!("the panel has no run {}", run.id()))
    }

    /// The model that plays a role under a policy, if one does.
    pub fn model<'a>(&'a self, role: Role, policy: &'a Policy) -> Option<&'a ModelName> {
        match role {
            Role::Worker => self.conditions.worker.model(),
            Role::Reporter => self.conditions.reporter.as_ref().filter(|_| !policy.is_reference()),
            Role::Controller => policy.model(),
        }
    }

    /// Each model that some run calls, once for each role that it plays.
    pub fn models(&self) -> Vec<(Role, &ModelName)> {
        let mut models = Vec::new();
        for role in Role::ALL {
            let named: BTreeSet<_> = self.policies.iter().filter_map(|policy| self.model(role, policy)).collect();
            models.extend(named.into_iter().map(|name| (role, name)));
        }
        models
    }

    /// Format 1 knew no Responses API, and one output cap for every model.
    pub fn add_defaults_of_format_1(&mut self) {
        for (role, name) in Vec::from_iter(self.models().into_iter().map(|(role, name)| (role, name.clone()))) {
            let api = if name.provider == "anthropic" { Api::Messages } else { Api::Chat };
            let max_tokens = self.conditions.sampling[role].output_cap(role);
            self.defaults[role].insert(name, ModelDefaults { api, max_tokens });
        }
    }

    pub fn price(&self, role: Role, policy: &Policy) -> Option<&Price> {
        self.prices.get(self.model(role, policy)?)
    }

    pub fn is_simulated(&self, policy: &Policy) -> bool {
        Role::ALL.into_iter().filter_map(|role| self.model(role, policy)).any(ModelName::is_simulated)
    }
}

#[cfg(test)]
mod tests {
    use super::path_part;

    #[test]
    fn folder_names_are_safe_and_distinct() {
        assert_eq!(path_part("openai/gpt-5.5"), "openai+gpt-5.5");
        let texts = ["a/b", "a+b", "A/b", "a b", "a_b", "..", "", "日本", &"x".repeat(300)];
        let names: std::collections::BTreeSet<_> = texts.iter().map(|text| path_part(text).to_lowercase()).collect();
        assert_eq!(names.len(), texts.len());
        assert!(names.iter().all(|name| name.len() < 100 && !name.contains('/') && !name.starts_with('.')));
    }
}
