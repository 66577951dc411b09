//! Starts again, for an agent, the servers of a step's set-up that an interruption ended.
//!
//! A model's step is replayed beside them when it is graded. An agent's cannot be, so they must run while it works.

use std::path::Path;

use anyhow::{Context, Result};
use tracing::debug;

use super::context::RunContext;
use super::recovery::wait_for_ports;
use super::run::{LiveSandbox, Run, discard};
use crate::journal::{Event, Setback};
use crate::sandbox::{FileError, Sandbox};
use crate::task::Step;
use crate::workspace::changes;

impl Run<'_> {
    /// Runs the set-up again on the agent's files. If it fails on those, the step starts again in a new sandbox.
    pub(super) async fn restart_set_up_servers(
        &self,
        context: &mut RunContext<'_>,
        live: &mut LiveSandbox,
    ) -> Result<()> {
        let step = &self.task.steps[context.state().episodes.len() - 1];
        let services = &context.episode()?.services;
        let ports = &services.lost.ports & &services.set_up_ports;
        if ports.is_empty() || step.setup.is_none() {
            return Ok(());
        }
        // A sandbox that was set up anew has them already.
        let sandbox = live.clone().context("no sandbox was set up")?;
        if sandbox.services().await?.ports.is_superset(&ports) {
            return Ok(());
        }
        context.note(&Event::SetBack { setback: Setback::SetUpRepeated })?;
        if let Err(error) = self.set_up_again(step, &*sandbox).await? {
            debug!("the set-up cannot run a second time, so the step starts again: {error:#}");
            context.note(&Event::SetBack { setback: Setback::ToStart })?;
            discard(live).await?;
            *live = Some(self.set_up_anew(&context.state().episodes).await?);
        }
        wait_for_ports(&**live.as_ref().context("no sandbox was set up")?, &ports).await.map(drop)
    }

    /// Puts back the workspace's files that the set-up overwrites or removes. The inner error is the set-up's own.
    async fn set_up_again(&self, step: &Step, sandbox: &dyn Sandbox) -> Result<Result<()>> {
        let store = &self.task_env.launcher.store;
        let left = sandbox.snapshot().await?;
        let set_up = step.set_up(sandbox).await?;
        for change in changes(store, left, sandbox.snapshot().await?, Path::new(""))? {
            let Some(bytes) = change.old_file(store)? else { continue };
            match sandbox.write(&change.path, bytes).await {
                Err(FileError::Sandbox(error)) => return Err(error),
                Err(FileError::Request(cause)) => debug!(path = ?change.path, "cannot put a file back: {cause}"),
                Ok(()) => {}
            }
        }
        Ok(set_up)
    }
}
