//! What `resume` can change in a drive.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::drive::{DriveLimits, ensure_can_drive, ensure_not_blank};
use super::loop_options::budget;
use super::method::TurnLimits;
use super::model::{assignment, sampling_over};
use super::sandbox::mountable;
use crate::net::OpenHost;
use crate::plan::{Conditions, Method};
use crate::protocol::message::Role;
use crate::protocol::names::{ControllerName, ReporterName, WorkerName};

#[derive(clap::Args)]
#[command(next_help_heading = "A drive")]
pub struct DriveChanges {
    /// Add an instruction to the goal; a drive that has ended goes on
    #[arg(long, value_name = "TEXT")]
    pub say: Option<String>,
    /// Replace all the checks; can be repeated
    #[arg(long = "check", value_name = "COMMAND")]
    pub checks: Vec<String>,
    /// Replace the set-up of a drive that has not started; can be repeated
    #[arg(long, value_name = "COMMAND")]
    pub setup: Vec<String>,
    /// Start although the set-up fails, or a check cannot run
    #[arg(long)]
    pub start_anyway: bool,
    /// Go on with another Worker of the same kind
    #[arg(long, value_name = "W")]
    worker: Option<WorkerName>,
    /// Go on with another Controller
    #[arg(long, value_name = "C")]
    controller: Option<ControllerName>,
    /// Go on with another Reporter
    #[arg(long, value_name = "M")]
    reporter: Option<ReporterName>,
    /// Change a setting of one role's model, or of all; can be repeated
    #[arg(long, value_name = "[ROLE.]KEY=VALUE", value_parser = assignment)]
    set: Vec<String>,
    /// Show one more folder read-only inside bubblewrap; can be repeated
    #[arg(long = "mount", value_name = "PATH")]
    mounts: Vec<PathBuf>,
    /// Pass one more of your variables to the sandbox; can be repeated
    #[arg(long, value_name = "NAME")]
    worker_env: Vec<String>,
    /// Let the sandbox reach one more host; can be repeated
    #[arg(long = "allow-host", value_name = "HOST[:PORT]")]
    allow_hosts: Vec<OpenHost>,
    /// Replace the command that runs when the drive ends or waits for you
    #[arg(long, value_name = "COMMAND")]
    pub notify: Option<String>,
    /// Show each Contract, to accept, edit or replace
    #[arg(long, overrides_with = "no_approve")]
    approve: bool,
    /// Stop showing each Contract for approval
    #[arg(long)]
    no_approve: bool,
    /// Change the dollars that the drive may use, at list prices
    #[arg(long, value_name = "USD", value_parser = budget)]
    run_budget: Option<f64>,
    #[command(flatten)]
    turns: TurnLimits,
    #[command(flatten)]
    pub limits: DriveLimits,
}

impl DriveChanges {
    pub fn check(&self) -> Result<()> {
        ensure!(
            self.say.as_ref().is_none_or(|text| !text.trim().is_empty()),
            "--say is blank; write the instruction after it, in quotes"
        );
        self.worker.iter().try_for_each(ensure_can_drive)?;
        ensure_not_blank(&self.checks, &self.setup)
    }

    pub fn approve(&self) -> Option<bool> {
        (self.approve || self.no_approve).then_some(self.approve)
    }

    /// A new mount also drops those that are gone, which would otherwise keep the sandbox from starting.
    pub fn widen(&self, conditions: &mut Conditions) -> Result<()> {
        conditions.mounts.retain(|mount| self.mounts.is_empty() || mount.exists());
        conditions.mounts.extend(mountable(&self.mounts)?);
        conditions.worker_env.extend(self.worker_env.iter().cloned());
        conditions.allow_hosts.extend(self.allow_hosts.iter().cloned());
        Ok(())
    }

    /// The method keeps its name and id, since they name its run's folder.
    pub fn method(&self, before: &Method) -> Result<Method> {
        let mut method = Method { limits: self.turns.over(before.limits), ..before.clone() };
        method.options.run_budget = self.run_budget.or(before.options.run_budget);
        if let Some(worker) = self.worker.as_ref().filter(|worker| **worker != before.worker) {
            ensure!(!before.has_team(), "the Worker of a team cannot change; start a new drive");
            let kind = |worker: &WorkerName| (std::mem::discriminant(worker), worker.is_agent());
            let is_same_kind = kind(worker) == kind(&before.worker);
            ensure!(
                is_same_kind,
                "{worker} cannot go on with the conversation of {}; start a new drive",
                before.worker
            );
            method.first_worker.get_or_insert(before.worker.clone());
            method.worker = worker.clone();
            if before.reporter.as_ref() == before.worker.model() {
                method.reporter = worker.model().cloned();
            }
        }
        if let Some(controller) = self.controller.as_ref().filter(|controller| **controller != before.controller) {
            ensure!(
                !controller.is_reference() && !before.controller.is_reference(),
                "a drive cannot change to or from the Controller `none` or `fixed`; start a new one"
            );
            method.controller = controller.clone();
            method.controller_dir = controller.command().map(|_| std::env::current_dir()).transpose()?;
            method.is_named = true;
        }
        method.reporter = self.reporter.clone().map_or(method.reporter, |named| named.0);
        for role in Role::ALL {
            let provider = |method: &Method, role| Some(method.model(role)?.provider.clone());
            let now = provider(&method, role);
            // An address, a key or a header that was given for one provider never serves another.
            if now.is_some() && now != provider(before, role) {
                let same_provider = Role::ALL.into_iter().find(|other| provider(before, *other) == now);
                method.routes[role] = same_provider.map(|other| before.routes[other].clone()).unwrap_or_default();
                method.sampling[role] = <_>::default();
            }
        }
        method.sampling = sampling_over(method.sampling, &self.set)?;
        Ok(method)
    }
}
