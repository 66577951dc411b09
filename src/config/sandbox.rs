//! What a sandbox shows and reaches, and what a task may do.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::net::OpenHost;
use crate::plan::Conditions;
use crate::protocol::setting::{Network, SandboxChoice};

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Sandbox")]
pub struct SandboxOptions {
    /// Where commands run [default: auto]
    #[arg(long, value_enum, ignore_case = true)]
    pub sandbox: Option<SandboxChoice>,
    /// The network of the Worker, or of the reference solution [default: what the task declares]
    #[arg(long, value_enum, ignore_case = true)]
    pub network: Option<Network>,
    /// Let sandboxes reach this host, even a database on this machine; can be repeated
    #[arg(long = "allow-host", value_name = "HOST[:PORT]")]
    pub allow_hosts: Vec<OpenHost>,
    /// The Docker image for tasks that have none of their own
    #[arg(long)]
    pub image: Option<String>,
    /// Show a folder read-only inside bubblewrap, with its bin on PATH; can be repeated
    #[arg(long = "mount", value_name = "PATH")]
    pub mounts: Vec<PathBuf>,
    /// Pass one of your variables to the commands in the sandbox; can be repeated
    #[arg(long, value_name = "NAME")]
    pub worker_env: Vec<String>,
}

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Tasks")]
pub struct TaskOptions {
    /// Let a task read one of your variables; can be repeated
    #[arg(long, value_name = "NAME")]
    pub allow_env: Vec<String>,
    /// The key of a Harbor task's reward.json that is its verdict [default: success, else reward, else the only key]
    #[arg(long, value_name = "KEY")]
    pub reward_key: Option<String>,
    /// Where the authors' cases find their sources [default: $LOOPARENA_ASSETS_ROOT, else ~/.cache/looparena/assets]
    #[arg(long, value_name = "DIR")]
    pub assets_root: Option<PathBuf>,
}

impl SandboxOptions {
    pub fn conditions(&self, tasks: &TaskOptions) -> Result<Conditions> {
        Ok(Conditions {
            sandbox: self.sandbox.unwrap_or_default(),
            network: self.network,
            allow_hosts: self.allow_hosts.iter().cloned().collect(),
            image: self.image.clone(),
            mounts: mountable(&self.mounts)?,
            worker_env: self.worker_env.iter().cloned().collect(),
            allow_env: tasks.allow_env.iter().cloned().collect(),
            reward_key: tasks.reward_key.clone(),
            assets_root: tasks.assets_root.as_ref().map(std::path::absolute).transpose()?,
            ..Conditions::default()
        })
    }
}

/// The paths, made absolute. Each must exist.
pub(super) fn mountable(paths: &[PathBuf]) -> Result<BTreeSet<PathBuf>> {
    let absolute = |path: &PathBuf| {
        path.canonicalize().and(std::path::absolute(path)).with_context(|| format!("cannot mount {}", path.display()))
    };
    paths.iter().map(absolute).collect()
}
