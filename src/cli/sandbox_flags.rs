//! The flags of the commands that put a task in a sandbox with no panel.

use std::path::PathBuf;

use crate::net::OpenHost;
use crate::protocol::setting::{Network, SandboxChoice};
use crate::task::{Permissions, SandboxFactory};

#[derive(clap::Args)]
#[command(next_help_heading = "Sandbox")]
pub struct SandboxFlags {
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    sandbox: SandboxChoice,
    /// The reference solution's network [default: what the task declares]
    #[arg(long, value_enum, ignore_case = true)]
    network: Option<Network>,
    /// Let sandboxes reach this host, be it a database on this machine; can be repeated
    #[arg(long = "allow-host", value_name = "HOST[:PORT]")]
    allow_hosts: Vec<OpenHost>,
    /// The Docker image for tasks that have none of their own
    #[arg(long)]
    image: Option<String>,
    /// Show a folder read-only inside bubblewrap, with its bin on PATH; can be repeated
    #[arg(long = "mount", value_name = "PATH")]
    mounts: Vec<PathBuf>,
    /// Let a task read one of your variables; can be repeated
    #[arg(long, value_name = "NAME")]
    allow_env: Vec<String>,
    /// The key of a Harbor task's reward.json that is its verdict [default: success, else reward, else the only key]
    #[arg(long, value_name = "KEY", help_heading = None)]
    reward_key: Option<String>,
    /// Where the authors' cases find their sources [default: $LOOPARENA_ASSETS_ROOT, else ~/.cache/looparena/assets]
    #[arg(long, value_name = "DIR")]
    assets_root: Option<PathBuf>,
}

impl SandboxFlags {
    pub fn permissions(&self) -> Permissions {
        Permissions {
            allow_env: self.allow_env.iter().cloned().collect(),
            assets_root: self.assets_root.clone(),
            reward_key: self.reward_key.clone(),
        }
    }

    /// These commands run no real model's commands, so they can do with no sandbox.
    pub fn sandboxes(&self) -> SandboxFactory {
        let mounts = self.mounts.iter().flat_map(std::path::absolute).collect();
        SandboxFactory {
            choice: self.sandbox,
            may_use_host: true,
            network: self.network,
            open_hosts: self.allow_hosts.clone(),
            mounts,
            image: self.image.clone(),
            ..SandboxFactory::default()
        }
    }
}
