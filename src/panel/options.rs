//! All that a user can say about a panel, by flags or in a plan file. What is not said is `None` or empty.

use std::num::NonZeroU32;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::serde_as;

use super::slurm::sbatch_words;
use crate::model::headers;
use crate::net::OpenHost;
use crate::plan::{Execution, Executor};
use crate::protocol::limits::Limits;
use crate::protocol::message::{PerRole, Role};
use crate::protocol::names::{Policy, ReporterName, WorkerName};
use crate::protocol::sampling::Sampling;
use crate::protocol::setting::{AnyCase, Network, SandboxChoice, Setting};
use crate::util::period::Wait;

const MAX_COUNT: u32 = 10_000;

#[serde_as]
#[derive(Clone, Debug, Default, clap::Args, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// Of a plan file.
    #[arg(skip)]
    pub format: Option<i64>,
    /// A task, or a folder of tasks
    #[arg(value_name = "TASK")]
    pub tasks: Vec<PathBuf>,
    /// Who codes: provider/model, acp:COMMAND, oracle, nop or sim/worker
    #[arg(long, value_name = "W", alias = "worker-model")]
    pub worker: Option<WorkerName>,
    /// Who steers: provider/model, human, none, fixed, sim/NAME or cmd:COMMAND; can be repeated [default: none]
    #[arg(long = "controller", value_name = "C", alias = "controller-model")]
    pub controllers: Vec<Policy>,
    /// Who writes the reports; `none` gives the Controller the Worker's new turns instead [default: the Worker's model]
    #[arg(long, value_name = "M")]
    pub reporter: Option<ReporterName>,
    /// How much of each task a run covers; can be repeated [default: type3]
    #[arg(long = "setting", value_name = "SETTING", value_enum, ignore_case = true)]
    #[serde_as(deserialize_as = "Vec<AnyCase>")]
    pub settings: Vec<Setting>,
    /// Which steps become Type II cases [default: one]
    #[arg(long, value_enum, ignore_case = true)]
    #[serde_as(deserialize_as = "Option<AnyCase>")]
    pub slices: Option<Slices>,
    /// Runs of each task under each policy [default: 3]
    #[arg(short = 'k', long, value_name = "REPEATS")]
    pub repeats: Option<NonZeroU32>,
    /// In place of `repeats`, the repeats by number.
    #[arg(skip)]
    pub repeat_ids: Vec<u32>,
    /// The panel's folder; an existing one is resumed [default: runs/<time>]
    #[arg(short, long, value_name = "DIR", alias = "out-dir")]
    pub output: Option<PathBuf>,
    /// Varies the seeds of all model calls [default: 0]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// Only tasks whose name matches; can be repeated
    #[arg(long, value_name = "GLOB", alias = "task")]
    pub include: Vec<String>,
    /// No task whose name matches; can be repeated
    #[arg(long, value_name = "GLOB")]
    pub exclude: Vec<String>,
    /// Refuse tasks that differ from this record of `check --manifest`; one beside the tasks always applies
    #[arg(long, value_name = "FILE")]
    pub manifest: Option<PathBuf>,
    /// Where the authors' cases find their sources [default: $LOOPARENA_ASSETS_ROOT, else ~/.cache/looparena/assets]
    #[arg(long, value_name = "DIR")]
    pub assets_root: Option<PathBuf>,
    /// The key of a Harbor task's reward.json that is its verdict [default: success, else reward, else the only key]
    #[arg(long, value_name = "KEY")]
    pub reward_key: Option<String>,
    /// End a run at its first step that fails under every pass policy
    #[arg(long)]
    pub fail_fast: bool,

    /// [default: auto]
    #[arg(long, value_enum, ignore_case = true, help_heading = "Sandbox")]
    #[serde_as(deserialize_as = "Option<AnyCase>")]
    pub sandbox: Option<SandboxChoice>,
    /// The Worker's network [default: what the task declares]
    #[arg(long, value_enum, ignore_case = true, help_heading = "Sandbox")]
    #[serde_as(deserialize_as = "Option<AnyCase>")]
    pub network: Option<Network>,
    /// Let sandboxes reach this host, be it a database on this machine; can be repeated
    #[arg(long = "allow-host", value_name = "HOST[:PORT]", help_heading = "Sandbox")]
    pub allow_hosts: Vec<OpenHost>,
    /// The Docker image for tasks that have none of their own
    #[arg(long, help_heading = "Sandbox")]
    pub image: Option<String>,
    /// Show a folder read-only inside bubblewrap, with its bin on PATH; can be repeated
    #[arg(long = "mount", value_name = "PATH", help_heading = "Sandbox")]
    pub mounts: Vec<PathBuf>,
    /// Pass one of your variables to the Worker's commands; can be repeated
    #[arg(long, value_name = "NAME", help_heading = "Sandbox")]
    pub worker_env: Vec<String>,
    /// Let a task read one of your variables; can be repeated
    #[arg(long, value_name = "NAME", help_heading = "Sandbox")]
    pub allow_env: Vec<String>,
    /// Pass one of your variables, such as its key, to an acp: Worker; can be repeated
    #[arg(long, value_name = "NAME", help_heading = "Sandbox")]
    pub agent_env: Vec<String>,
    /// Let an acp: Worker read and write its login folder; can be repeated
    #[arg(long = "agent-dir", value_name = "PATH", help_heading = "Sandbox")]
    pub agent_dirs: Vec<PathBuf>,

    /// Worker turns [default: 600]
    #[arg(long, value_name = "N", help_heading = "Limits of an episode")]
    pub max_turns: Option<NonZeroU32>,
    /// Control decisions [default: 128]
    #[arg(long, value_name = "N", help_heading = "Limits of an episode")]
    pub max_cycles: Option<NonZeroU32>,
    /// The Worker's model calls and tools [default: the task's own time, else 7200]
    #[arg(long, value_name = "N", help_heading = "Limits of an episode")]
    pub max_worker_seconds: Option<NonZeroU32>,
    /// The Reporter and the Controller together [default: 86400]
    #[arg(long, value_name = "N", help_heading = "Limits of an episode")]
    pub max_control_seconds: Option<NonZeroU32>,
    /// For each report [default: 50]
    #[arg(long, value_name = "N", help_heading = "Limits of an episode")]
    pub max_reporter_turns: Option<NonZeroU32>,
    /// For each report [default: 900]
    #[arg(long, value_name = "N", help_heading = "Limits of an episode")]
    pub max_reporter_seconds: Option<NonZeroU32>,

    /// Set reasoning_effort, temperature, top_p, max_tokens, context_window, api, header.NAME or extra.FIELD, for one role or all
    #[arg(long, value_name = "[ROLE.]KEY=VALUE", help_heading = "Models")]
    pub set: Vec<String>,
    #[arg(skip)]
    pub sampling: PerRole<Sampling>,
    /// Prices, in our TOML or LiteLLM's JSON
    #[arg(long, value_name = "FILE", help_heading = "Models")]
    pub prices: Option<PathBuf>,
    /// A folder of templates that replace the built-in ones of the same name
    #[arg(long, value_name = "DIR", help_heading = "Models")]
    pub prompts: Option<PathBuf>,
    /// The address of the Worker's provider, in place of <PROVIDER>_BASE_URL
    #[arg(long, value_name = "URL", help_heading = "Models")]
    pub base_url: Option<String>,
    /// The variable that holds that address.
    #[arg(skip)]
    pub base_url_env: Option<String>,
    /// The variable that holds its key, in place of <PROVIDER>_API_KEY
    #[arg(long, value_name = "NAME", help_heading = "Models")]
    pub api_key_env: Option<String>,
    /// The same, for the Controllers alone
    #[arg(long, value_name = "URL", help_heading = "Models")]
    pub controller_base_url: Option<String>,
    #[arg(skip)]
    pub controller_base_url_env: Option<String>,
    /// The same, for the Controllers alone
    #[arg(long, value_name = "NAME", help_heading = "Models")]
    pub controller_api_key_env: Option<String>,

    #[command(flatten)]
    pub execution: Pace,
}

/// What may change when a panel is resumed.
#[serde_as]
#[derive(Clone, Debug, Default, clap::Args, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[command(next_help_heading = "Execution")]
pub struct Pace {
    /// Where the runs are carried out [default: local]
    #[arg(long, value_enum, ignore_case = true)]
    #[serde_as(deserialize_as = "Option<AnyCase>")]
    pub executor: Option<Executor>,
    /// Options for sbatch, such as "--partition=cpu --time=8:00:00"; can be repeated
    #[arg(long, value_name = "OPTIONS", allow_hyphen_values = true)]
    pub sbatch: Vec<String>,
    /// Leave once Slurm has the jobs; `resume` follows them again
    #[arg(long)]
    pub detach: bool,
    /// Runs at once [default: 4]
    #[arg(short = 'n', long, value_name = "CONCURRENCY")]
    pub concurrency: Option<NonZeroU32>,
    /// Start no model call once the folder's runs have been billed this much in all
    #[arg(long, value_name = "USD")]
    pub max_cost: Option<f64>,
    /// Attempts in a row that get a run no further, before it is left unscored [default: 3]
    #[arg(long, value_name = "N")]
    pub max_attempts: Option<NonZeroU32>,
    /// Retries of a failed model call [default: 6]
    #[arg(long, value_name = "N")]
    pub max_retries: Option<u32>,
    /// The wait before the first retry, which then doubles [default: 0.5]
    #[arg(long, value_name = "SECONDS")]
    pub retry_delay: Option<f64>,
    /// For one try of a model call [default: 900]
    #[arg(long, value_name = "SECONDS")]
    pub request_timeout: Option<f64>,
    /// For a stream that brings nothing new [default: 450]
    #[arg(long, value_name = "SECONDS")]
    pub idle_timeout: Option<f64>,
    /// For an outage to end or a quota to reset, in seconds or as in 90m; 0 never waits [default: 6h]
    #[arg(long, value_name = "TIME")]
    pub max_wait: Option<Wait>,
    /// Also save a container's own state at each control point, for `fork` and `type1 build`
    #[arg(long)]
    pub forkable: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Slices {
    /// One valid step of each task, picked by the seed
    One,
    /// Every valid step
    All,
}

impl Options {
    /// These options, and for what they do not say, `base`.
    pub fn over(self, mut base: Self) -> Result<Self> {
        fn lay(top: Value, base: &mut Value) {
            match top {
                Value::Object(fields) => fields.into_iter().for_each(|(name, value)| lay(value, &mut base[name])),
                Value::Null | Value::Bool(false) => {}
                Value::Array(items) if items.is_empty() => {}
                said => *base = said,
            }
        }
        if self.repeats.is_some() {
            base.repeat_ids.clear();
        }
        let set = [base.set.clone(), self.set.clone()].concat();
        let mut merged = serde_json::to_value(base)?;
        lay(serde_json::to_value(Self { set, ..self })?, &mut merged);
        Ok(serde_json::from_value(merged)?)
    }

    /// Refuses what the types let through.
    pub fn check(&self) -> Result<()> {
        ensure!(!self.tasks.is_empty(), "name at least one TASK");
        let worker = self.worker.as_ref().context("name the Worker with --worker")?;
        if let Some(policy) = self.controllers.iter().find(|policy| **policy != Policy::None) {
            let takes_assignments = worker.model().is_some() || worker.is_real();
            ensure!(takes_assignments, "the Worker `{worker}` takes only `--controller none`, not {policy}");
        }
        if worker.agent().is_some() {
            let has_reporter = self.reporter.is_some() || self.controllers.iter().all(Policy::is_reference);
            ensure!(has_reporter, "an acp: Worker cannot write the reports; name a model with --reporter");
        } else {
            let is_unused = self.agent_env.is_empty() && self.agent_dirs.is_empty();
            ensure!(is_unused, "--agent-env and --agent-dir are only for an acp: Worker");
        }
        ensure!(self.repeats.is_none_or(|count| count.get() <= MAX_COUNT), "-k can be at most {MAX_COUNT}");
        self.sampling()?;
        self.execution.check()
    }

    pub fn limits(&self) -> Limits {
        let (default, or) = (Limits::default(), |given: Option<NonZeroU32>, default| given.map_or(default, u32::from));
        Limits {
            max_turns: or(self.max_turns, default.max_turns),
            max_worker_seconds: or(self.max_worker_seconds, default.max_worker_seconds),
            max_cycles: or(self.max_cycles, default.max_cycles),
            max_control_seconds: or(self.max_control_seconds, default.max_control_seconds),
            max_reporter_turns: or(self.max_reporter_turns, default.max_reporter_turns),
            max_reporter_seconds: or(self.max_reporter_seconds, default.max_reporter_seconds),
        }
    }

    pub fn sampling(&self) -> Result<PerRole<Sampling>> {
        let mut sampling = self.sampling.clone();
        for assignment in &self.set {
            set(&mut sampling, assignment).with_context(|| format!("--set {assignment}"))?;
        }
        for role in Role::ALL {
            let Sampling { temperature, top_p, max_tokens, context_window, extra, header, .. } = &sampling[role];
            header.iter().try_for_each(|(name, value)| headers::check(name, value))?;
            let is_sound = [temperature, top_p].into_iter().flatten().all(|number| (0.0..=10.0).contains(number));
            ensure!(is_sound, "the {role}'s temperature and top_p must be numbers from 0 to 10");
            ensure!(![max_tokens, context_window].contains(&&Some(0)), "the {role}'s token counts must be above 0");
            if let Some(field) = ["model", "messages", "system", "tools", "input", "instructions"]
                .iter()
                .find(|field| extra.contains_key(**field))
            {
                bail!("the {role}'s extra fields cannot replace `{field}`");
            }
        }
        Ok(sampling)
    }
}

fn set(sampling: &mut PerRole<Sampling>, assignment: &str) -> Result<()> {
    let (path, text) = assignment.split_once('=').context("expected [ROLE.]KEY=VALUE")?;
    let value = serde_json::from_str(text).unwrap_or_else(|_| Value::from(text));
    let prefixed = |role: Role| Some((role, path.strip_prefix(&format!("{}.", role.to_string().to_lowercase()))?));
    let (role, key) = Role::ALL.into_iter().find_map(prefixed).map_or((None, path), |(role, key)| (Some(role), key));
    for role in Role::ALL.into_iter().filter(|each| role.is_none_or(|role| role == *each)) {
        if let Some(field) = key.strip_prefix("extra.") {
            sampling[role].extra.insert(field.into(), value.clone());
        } else if let Some(name) = key.strip_prefix("header.") {
            sampling[role].header.insert(name.to_ascii_lowercase(), text.into());
        } else {
            let mut fields = serde_json::to_value(&sampling[role])?;
            fields[key] = value.clone();
            sampling[role] = serde_json::from_value(fields)?;
        }
    }
    Ok(())
}

impl Pace {
    pub fn check(&self) -> Result<()> {
        ensure!(self.concurrency.is_none_or(|count| count.get() <= MAX_COUNT), "-n can be at most {MAX_COUNT}");
        ensure!(
            self.max_cost.is_none_or(|usd| (0.0..1e12).contains(&usd)),
            "--max-cost must be a sum of dollars, 0 or more"
        );
        sbatch_words(&self.sbatch)?;
        ensure!(!self.detach || self.executor != Some(Executor::Local), "--detach is for `--executor slurm`");
        let waits = [
            ("retry-delay", self.retry_delay),
            ("request-timeout", self.request_timeout),
            ("idle-timeout", self.idle_timeout),
        ];
        for (flag, seconds) in waits {
            let is_sound = seconds.is_none_or(|seconds| (0.0..=Execution::MAX_SECONDS).contains(&seconds));
            ensure!(is_sound, "--{flag} must be a number of seconds, at most {}", Execution::MAX_SECONDS);
        }
        Ok(())
    }

    /// These must have passed [`Self::check`].
    pub fn apply(&self, execution: &mut Execution) {
        let implied = (self.detach || !self.sbatch.is_empty()).then_some(Executor::Slurm);
        execution.executor = self.executor.or(implied).unwrap_or(execution.executor);
        execution.detaches = self.detach;
        if !self.sbatch.is_empty() {
            execution.sbatch = sbatch_words(&self.sbatch).unwrap_or_default();
        }
        execution.concurrency = self.concurrency.map_or(execution.concurrency, |count| count.get() as usize);
        execution.max_cost = self.max_cost.or(execution.max_cost);
        execution.max_wait = self.max_wait.unwrap_or(execution.max_wait);
        execution.forkable |= self.forkable;
        execution.max_attempts = self.max_attempts.map_or(execution.max_attempts, u32::from);
        execution.max_retries = self.max_retries.unwrap_or(execution.max_retries);
        execution.retry_delay_seconds = self.retry_delay.unwrap_or(execution.retry_delay_seconds);
        execution.request_timeout_seconds = self.request_timeout.unwrap_or(execution.request_timeout_seconds);
        execution.idle_timeout_seconds = self.idle_timeout.unwrap_or(execution.idle_timeout_seconds);
    }
}
