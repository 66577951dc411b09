//! What only the user may choose: where keys go, which variables are read, and what runs outside a sandbox or is
//! shown in one. A stored plan that asks for any of it is used only if this user started it or has confirmed it.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;

use anyhow::{Result, bail};
use jiff::{SignedDuration, Timestamp};

use super::options::Options;
use crate::journal::{Folder, Record};
use crate::model::{Approval, Catalog};
use crate::plan::{Conditions, Plan};
use crate::protocol::message::{PerRole, Role};
use crate::protocol::names::Policy;
use crate::protocol::prompts;
use crate::protocol::sampling::{Route, Sampling};
use crate::protocol::setting::{Network, SandboxChoice};
use crate::util::text::{one_line, shell_word};

/// Each is written as the flag that gives it. Approvals are hashes of these texts.
#[derive(Clone, Default)]
pub struct Grants(BTreeSet<String>);

impl Grants {
    pub fn of(plan: &Plan) -> Self {
        let mut grants = Self::of_commands_and_sandboxes(plan);
        for role in Role::ALL {
            let Route { base_url, base_url_env, api_key_env } = &plan.execution.routes[role];
            grants.add(&format!("the {role}'s --base-url"), base_url);
            grants.add(&format!("the {role}'s base_url_env"), base_url_env);
            grants.add(&format!("the {role}'s --api-key-env"), api_key_env);
        }
        grants.add_secret_headers(&plan.conditions.sampling);
        grants
    }

    pub fn of_commands_and_sandboxes(plan: &Plan) -> Self {
        let mut grants = Self::of_sandboxes(&plan.conditions);
        let programs = commands(&plan.policies);
        grants.add("cmd: Controllers run in", plan.execution.programs_dir.iter().filter(|_| !programs.is_empty()));
        grants.add("--controller", programs);
        grants.add("--worker", plan.conditions.worker.agent().map(|_| plan.conditions.worker.to_string()));
        grants.add("--agent-env", &plan.conditions.agent_env);
        grants.add("--agent-dir", &plan.conditions.agent_dirs);
        grants.add_sbatch(&plan.execution.sbatch);
        grants
    }

    /// All that grading needs.
    pub fn of_sandboxes(conditions: &Conditions) -> Self {
        let mut grants = Self::default();
        grants.add("--worker-env", &conditions.worker_env);
        grants.add("--allow-env", &conditions.allow_env);
        grants.add("--mount", &conditions.mounts);
        grants.add("--allow-host", conditions.allow_hosts.iter().map(ToString::to_string));
        grants.add_host(Some(conditions.sandbox), conditions.network);
        grants
    }

    pub(super) fn of_options(options: &Options) -> Self {
        let mut grants = Self::default();
        grants.add("--controller", commands(&options.controllers));
        grants.add("--worker", options.worker.iter().filter(|it| it.agent().is_some()).map(ToString::to_string));
        grants.add("--worker-env", &options.worker_env);
        grants.add("--allow-env", &options.allow_env);
        grants.add("--agent-env", &options.agent_env);
        grants.add("--agent-dir", &options.agent_dirs);
        grants.add("--mount", &options.mounts);
        grants.add("--allow-host", options.allow_hosts.iter().map(ToString::to_string));
        grants.add("--sbatch", &options.execution.sbatch);
        grants.add_host(options.sandbox, options.network);
        grants
    }

    pub fn add(&mut self, flag: &str, values: impl IntoIterator<Item = impl AsRef<OsStr>>) {
        self.0.extend(values.into_iter().map(|value| format!("{flag} {}", shell_word(value))));
    }

    pub fn add_secret_headers(&mut self, sampling: &PerRole<Sampling>) {
        for role in Role::ALL {
            let headers =
                sampling[role].secret_headers().map(|(name, variable)| format!("header.{name}=env:{variable}"));
            self.add(&format!("the {role}'s --set"), headers);
        }
    }

    pub fn add_sbatch(&mut self, words: &[String]) {
        let line = words.iter().map(shell_word).collect::<Vec<_>>().join(" ");
        self.add("--sbatch", Some(line).filter(|line| !line.is_empty()));
    }

    fn add_host(&mut self, sandbox: Option<SandboxChoice>, network: Option<Network>) {
        self.add("--sandbox", (sandbox == Some(SandboxChoice::Host)).then_some("host"));
        self.add("--network", (network == Some(Network::Host)).then_some("host"));
    }

    pub fn with(mut self, more: Self) -> Self {
        self.0.extend(more.0);
        self
    }

    pub fn without(&self, named: &Self) -> Self {
        Self(&self.0 - &named.0)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn texts(&self) -> impl Iterator<Item = String> {
        self.0.iter().cloned()
    }

    pub fn lines(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|grant| one_line(grant, usize::MAX))
    }

    /// It covers what the grants are used on too, so that it is void for a panel that comes back with other tasks.
    /// It does not cover the folder, which may be moved.
    pub fn approval(&self, plan: &Plan) -> Approval {
        let models = plan.models().into_iter().map(|(role, model)| format!("{role} {model}"));
        let tasks: BTreeSet<_> = plan.tasks.iter().map(|task| task.hash.clone()).collect();
        let panel = [plan.created.to_string(), prompts::hash(&plan.prompts)];
        Approval::of(panel.into_iter().chain(self.texts()).chain(models).chain(tasks))
    }

    /// For a plan that this user is about to store. Gives a warning if that could not be recorded.
    pub fn remember(&self, plan: &Plan) -> Option<String> {
        let error = (!self.is_empty()).then(|| self.approval(plan).give())?.err()?;
        Some(format!("cannot record that this folder is yours, so `resume` will ask you to confirm it: {error:#}"))
    }

    /// `self` are all the grants of the stored `plan`, and `needed` those that the command would use unnamed.
    pub fn ensure_trusted(&self, folder: &Folder, plan: &Plan, needed: &Self) -> Result<()> {
        if needed.is_empty() || self.approval(plan).is_given() || began_here_in_format_1(folder, plan) == Some(true) {
            return Ok(());
        }
        let asked: String = needed.lines().chain(endpoints(plan)).map(|line| format!("\n  {line}")).collect();
        bail!(
            "{} was not started by you on this machine, or has been edited since, and it asks for:{asked}\n\
             If you want all that, confirm it with: looparena trust {}",
            folder.path().display(),
            shell_word(folder.path())
        )
    }
}

fn commands(policies: &[Policy]) -> Vec<String> {
    policies.iter().filter(|policy| matches!(policy, Policy::Program(_))).map(Policy::to_string).collect()
}

/// A line for each address and key that the plan's calls would use.
pub fn endpoints(plan: &Plan) -> Vec<String> {
    Catalog::describe(&plan.models(), &plan.execution.routes)
}

/// The folder's plan, for a command that acts on it.
pub fn read_trusted(folder: &Folder) -> Result<Plan> {
    let plan = folder.read_plan()?;
    let grants = Grants::of(&plan);
    grants.ensure_trusted(folder, &plan, &grants)?;
    Ok(plan)
}

/// Format 1 has no approvals. Such a panel is the user's if the file system says that they created its first journal
/// just before the time in its first line. A copy is created later, and an archive cannot set that time.
fn began_here_in_format_1(folder: &Folder, plan: &Plan) -> Option<bool> {
    const FIRST_LINE_WITHIN: SignedDuration = SignedDuration::from_secs(2);
    let mut runs = (plan.format == 1).then(|| plan.runs())?.into_iter();
    let journal = runs.find_map(|(key, _)| std::fs::File::open(folder.journal(&key)).ok())?;
    let files = [journal.metadata().ok()?, folder.plan_file().metadata().ok()?];
    let first: Record = serde_json::from_str(&BufReader::new(journal).lines().next()?.ok()?).ok()?;
    let delay = first.at.duration_since(Timestamp::try_from(files[0].created().ok()?).ok()?);
    let is_own = files.iter().all(|file| file.uid() == rustix::process::geteuid().as_raw());
    Some(is_own && (SignedDuration::ZERO..FIRST_LINE_WITHIN).contains(&delay))
}
