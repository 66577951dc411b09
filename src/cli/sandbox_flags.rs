//! The flags of the commands that put a task in a sandbox with no panel.

use anyhow::Result;

use crate::config::{SandboxOptions, TaskOptions};
use crate::runner;
use crate::task::{Permissions, SandboxFactory};
use crate::util::secrets::Secrets;

#[derive(clap::Args)]
pub struct SandboxFlags {
    #[command(flatten)]
    sandbox: SandboxOptions,
    #[command(flatten)]
    tasks: TaskOptions,
}

impl SandboxFlags {
    pub fn permissions(&self) -> Result<Permissions> {
        Ok(runner::permissions(&self.sandbox.conditions(&self.tasks)?))
    }

    pub fn sandboxes(&self) -> Result<SandboxFactory> {
        runner::bare_sandboxes(&self.sandbox.conditions(&self.tasks)?, &Secrets::default())
    }
}
