//! What a user can say of a drive, by flags or in the repository's `looparena.toml`.

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_with::{OneOrMany, serde_as};

use super::brief::DriveSpec;
use crate::net::OpenHost;
use crate::panel::{Options, Pace};
use crate::protocol::limits::Limits;
use crate::protocol::names::{Policy, ReporterName, WorkerName};
use crate::protocol::setting::{AnyCase, Network, SandboxChoice};
use crate::util::disk;
use crate::util::period::Period;

pub const FILE: &str = "looparena.toml";
pub const MAX_TIME: Period = Period(Duration::from_secs(10 * 3600));
pub const CHECK_TIMEOUT: Period = Period(Duration::from_secs(1800));
pub const MAX_IDLE_CYCLES: u32 = 4;
const MAX_TURNS: u32 = 2000;
const MAX_CYCLES: u32 = 100;

/// What would show the Worker more of this machine, or send a key elsewhere.
const FLAGS_ONLY: [&str; 9] =
    ["mount", "copy", "worker_env", "allow_env", "allow_host", "agent_env", "agent_dir", "base_url", "api_key"];

#[derive(Default, clap::Args)]
pub struct Settings {
    /// Who codes: provider/model, or acp:COMMAND for your own agent
    #[arg(long, value_name = "W")]
    pub worker: Option<WorkerName>,
    /// Who steers: provider/model, human, cmd:COMMAND, fixed or none
    #[arg(long, value_name = "C")]
    pub controller: Option<Policy>,
    /// Who writes the reports, or none [default: the Worker's model]
    #[arg(long, value_name = "M")]
    pub reporter: Option<ReporterName>,
    /// A command that must succeed before the drive may stop; can be repeated
    #[arg(long = "check", value_name = "COMMAND")]
    pub checks: Vec<String>,
    /// Show each Contract, to accept, edit or replace
    #[arg(long)]
    pub approve: bool,

    /// Copy an ignored file or folder along; it is never committed; can be repeated
    #[arg(long, value_name = "PATH", help_heading = "Sandbox")]
    pub copy: Vec<PathBuf>,
    /// Work in Docker, with this image's tools in place of yours
    #[arg(long, help_heading = "Sandbox")]
    pub image: Option<String>,
    /// [default: auto]
    #[arg(long, value_enum, ignore_case = true, help_heading = "Sandbox")]
    pub sandbox: Option<SandboxChoice>,
    /// [default: public]
    #[arg(long, value_enum, ignore_case = true, help_heading = "Sandbox")]
    pub network: Option<Network>,
    /// Let sandboxes reach this host, be it a database on this machine; can be repeated
    #[arg(long = "allow-host", value_name = "HOST[:PORT]", help_heading = "Sandbox")]
    pub allow_hosts: Vec<OpenHost>,
    /// Show a folder read-only inside bubblewrap, with its bin on PATH; can be repeated
    #[arg(long = "mount", value_name = "PATH", help_heading = "Sandbox")]
    pub mounts: Vec<PathBuf>,
    /// Pass one of your variables to the Worker's commands and the checks; can be repeated
    #[arg(long, value_name = "NAME", help_heading = "Sandbox")]
    pub worker_env: Vec<String>,
    /// Pass one of your variables, such as its key, to an acp: Worker; can be repeated
    #[arg(long, value_name = "NAME", help_heading = "Sandbox")]
    pub agent_env: Vec<String>,
    /// Let an acp: Worker read and write its login folder; can be repeated
    #[arg(long = "agent-dir", value_name = "PATH", help_heading = "Sandbox")]
    pub agent_dirs: Vec<PathBuf>,

    /// Set temperature, top_p, max_tokens, reasoning_effort, context_window or extra.FIELD, for one role or all
    #[arg(long, value_name = "[ROLE.]KEY=VALUE", help_heading = "Models")]
    pub set: Vec<String>,
    /// Prices, in our TOML or LiteLLM's JSON
    #[arg(long, value_name = "FILE", help_heading = "Models")]
    pub prices: Option<PathBuf>,
    /// A folder of templates that replace the built-in ones of the same name
    #[arg(long, value_name = "DIR", help_heading = "Models")]
    pub prompts: Option<PathBuf>,
    /// The address of the Worker's provider, in place of <PROVIDER>_BASE_URL
    #[arg(long, value_name = "URL", help_heading = "Models")]
    pub base_url: Option<String>,

    #[command(flatten)]
    pub budget: Budget,
    #[command(flatten)]
    pub pace: Pace,
}

/// What a drive can be given more of when it is resumed.
#[derive(Default, clap::Args)]
#[command(next_help_heading = "Limits of a drive")]
pub struct Budget {
    /// By the clock, for this command, such as 90m [default: 10h]
    #[arg(long, value_name = "TIME")]
    max_time: Option<Period>,
    /// Control decisions in all [default: 100]
    #[arg(long, value_name = "N")]
    max_cycles: Option<NonZeroU32>,
    /// Worker turns in all [default: 2000]
    #[arg(long, value_name = "N")]
    max_turns: Option<NonZeroU32>,
    /// Cycles in a row that change no file [default: 4]
    #[arg(long, value_name = "N")]
    max_idle_cycles: Option<NonZeroU32>,
    /// For each check [default: 30m]
    #[arg(long, value_name = "TIME")]
    check_timeout: Option<Period>,
}

#[serde_as]
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    worker: Option<WorkerName>,
    controller: Option<Policy>,
    reporter: Option<ReporterName>,
    #[serde(alias = "check")]
    #[serde_as(as = "OneOrMany<_>")]
    checks: Vec<String>,
    approve: bool,
    image: Option<String>,
    #[serde_as(as = "Option<AnyCase>")]
    sandbox: Option<SandboxChoice>,
    #[serde_as(as = "Option<AnyCase>")]
    network: Option<Network>,
    set: Vec<String>,
    #[serde(alias = "max-time")]
    max_time: Option<Period>,
    #[serde(alias = "max-cost")]
    max_cost: Option<f64>,
    #[serde(alias = "max-cycles")]
    max_cycles: Option<NonZeroU32>,
    #[serde(alias = "max-turns")]
    max_turns: Option<NonZeroU32>,
    #[serde(alias = "max-idle-cycles")]
    max_idle_cycles: Option<NonZeroU32>,
    #[serde(alias = "check-timeout")]
    check_timeout: Option<Period>,
}

impl File {
    fn read(path: &Path) -> Result<Self> {
        if !path.exists() {
            return Ok(Self::default());
        }
        // An error quotes the line at fault, and a link could lead to a file of keys.
        ensure!(!path.is_symlink(), "it is a link; make it a plain file");
        let text = disk::read_text(path)?;
        let refuse = |what: &str| bail!("a repository's own file cannot set {what}; pass it as a flag if you trust it");
        for key in text.parse::<toml::Table>()?.keys() {
            if FLAGS_ONLY.iter().any(|name| key.to_lowercase().replace('-', "_").contains(name)) {
                return refuse(&format!("`{key}`, which could widen the sandbox or redirect a key"));
            }
        }
        let file: Self = toml::from_str(&text)?;
        match (&file.worker, &file.controller, file.sandbox, file.network) {
            (Some(WorkerName::Agent(_)), ..) => refuse("an acp: Worker, whose program is shown in the sandbox"),
            (_, Some(Policy::Program(_)), ..) => refuse("a cmd: Controller, which runs outside the sandbox"),
            (_, _, Some(SandboxChoice::Host), _) => refuse("`sandbox = \"host\"`, which hides nothing"),
            (.., Some(Network::Host)) => refuse("`network = \"host\"`, which widens the sandbox"),
            _ => Ok(file),
        }
    }
}

impl Settings {
    /// Fills in what the flags do not say.
    pub fn complete_from(&mut self, repository: &Path) -> Result<()> {
        let path = repository.join(FILE);
        let file = File::read(&path).with_context(|| path.display().to_string())?;
        fn fill<T>(said: &mut Option<T>, default: Option<T>) {
            *said = said.take().or(default);
        }
        fill(&mut self.worker, file.worker);
        fill(&mut self.controller, file.controller);
        fill(&mut self.reporter, file.reporter);
        fill(&mut self.sandbox, file.sandbox.filter(|_| self.image.is_none()));
        fill(&mut self.image, file.image);
        fill(&mut self.network, file.network);
        fill(&mut self.pace.max_cost, file.max_cost);
        fill(&mut self.budget.max_time, file.max_time);
        fill(&mut self.budget.max_cycles, file.max_cycles);
        fill(&mut self.budget.max_turns, file.max_turns);
        fill(&mut self.budget.max_idle_cycles, file.max_idle_cycles);
        fill(&mut self.budget.check_timeout, file.check_timeout);
        self.approve |= file.approve;
        self.set.splice(..0, file.set);
        if self.checks.is_empty() {
            self.checks = file.checks;
        }
        Ok(())
    }

    /// The panel of one run that a drive is.
    pub fn options(&self, repository: &Path) -> Result<Options> {
        let unnamed = |role: &str| format!("name the {role} with --{}, or in {FILE}", role.to_lowercase());
        let worker = self.worker.clone().with_context(|| unnamed("Worker"))?;
        let needs_solution = worker == WorkerName::Oracle || worker.model().is_some_and(|model| model.is_simulated());
        ensure!(!needs_solution, "the Worker {worker} needs a reference solution, and a drive has none");
        let is_sound = |check: &String| !check.trim().is_empty() && !check.contains('\0');
        ensure!(self.checks.iter().all(is_sound), "a check is blank, and would always pass");
        // The drive's own clock stands in for those of the roles.
        let unlimited = NonZeroU32::new(Period::LONGEST.as_secs() as u32 * 12);
        let options = Options {
            tasks: vec![repository.to_owned()],
            worker: Some(worker),
            controllers: vec![self.controller.clone().with_context(|| unnamed("Controller"))?],
            reporter: self.reporter.clone(),
            repeats: NonZeroU32::new(1),
            sandbox: self.sandbox,
            network: self.network,
            allow_hosts: self.allow_hosts.clone(),
            image: self.image.clone(),
            mounts: self.mounts.clone(),
            worker_env: self.worker_env.clone(),
            agent_env: self.agent_env.clone(),
            agent_dirs: self.agent_dirs.clone(),
            max_turns: NonZeroU32::new(MAX_TURNS),
            max_cycles: NonZeroU32::new(MAX_CYCLES),
            max_worker_seconds: unlimited,
            max_control_seconds: unlimited,
            set: self.set.clone(),
            prices: self.prices.clone(),
            prompts: self.prompts.clone(),
            base_url: self.base_url.clone(),
            execution: self.pace.clone(),
            ..Options::default()
        };
        options.check().map(|()| options)
    }
}

impl Budget {
    pub fn is_empty(&self) -> bool {
        let counts = [self.max_cycles, self.max_turns, self.max_idle_cycles];
        counts.iter().all(Option::is_none) && self.max_time.or(self.check_timeout).is_none()
    }

    pub fn apply(&self, brief: &mut DriveSpec, limits: &mut Limits) {
        brief.max_time = self.max_time.unwrap_or(brief.max_time);
        brief.check_timeout = self.check_timeout.unwrap_or(brief.check_timeout);
        brief.max_idle_cycles = self.max_idle_cycles.map_or(brief.max_idle_cycles, u32::from);
        limits.max_cycles = self.max_cycles.map_or(limits.max_cycles, u32::from);
        limits.max_turns = self.max_turns.map_or(limits.max_turns, u32::from);
    }
}
