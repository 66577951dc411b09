//! The one way in which the loop changes its state: by recording an event.

use anyhow::{Context, Result};

use super::RunHooks;
use crate::journal::{Episode, Event, Inbox, Journal, RunState};
use crate::plan::{Conditions, Method};
use crate::protocol::limits::{Limits, TurnBudget};
use crate::protocol::message::{PerRole, Role};
use crate::protocol::prompts::Prompts;
use crate::protocol::sampling::Seeds;
use crate::util::secrets::Secrets;

/// What all the runs of one method share.
pub struct RunSettings {
    pub method: Method,
    pub conditions: Conditions,
    /// The base URL of each role's model.
    pub addresses: PerRole<Option<String>>,
    pub prompts: Prompts,
    pub secrets: Secrets,
    /// Whether a container's own state is saved at each control point.
    pub is_forkable: bool,
}

pub struct RunContext<'a> {
    journal: &'a mut Journal,
    pub settings: &'a RunSettings,
    pub hooks: &'a dyn RunHooks,
    /// Only a drive has one.
    pub inbox: Option<Inbox>,
}

impl<'a> RunContext<'a> {
    pub fn new(journal: &'a mut Journal, settings: &'a RunSettings, hooks: &'a dyn RunHooks) -> Self {
        let secrets = settings.secrets.clone();
        journal.mask_with(Box::new(move |event, spared| secrets.masked(event, spared)));
        Self { journal, settings, hooks, inbox: None }
    }

    /// Whether the user has said something that the journal does not have yet.
    pub fn has_instruction(&self) -> bool {
        self.inbox.as_ref().is_some_and(|inbox| !inbox.is_empty())
    }

    pub fn state(&self) -> &RunState {
        self.journal.state()
    }

    pub fn episode(&self) -> Result<&Episode> {
        self.state().episodes.last().context("no step has started")
    }

    pub fn limits(&self) -> &'a Limits {
        &self.settings.method.limits
    }

    pub fn prompts(&self) -> &'a Prompts {
        &self.settings.prompts
    }

    pub fn budget(&self) -> Result<TurnBudget> {
        Ok(self.limits().budget(self.episode()?.counted_use().turns))
    }

    /// The seed of the role's next call.
    pub fn seed(&self, role: Role) -> Result<u32> {
        let key = self.state().key.as_ref().context("the run is not open")?;
        let episode = self.episode()?;
        let own = (self.settings.conditions.seed, &key.case_id);
        let (seed, case_id) = self.state().seed_source.as_ref().map_or(own, |source| (source.seed, &source.case_id));
        let number = episode.meters[role].replies();
        Ok(Seeds::new(seed, case_id, key.repeat_id, &episode.step).for_call(role, number as u32))
    }

    pub fn is_broken(&self) -> bool {
        self.journal.is_broken()
    }

    /// Appends an event without syncing it, so a power cut may lose it.
    pub fn note(&mut self, event: &Event) -> Result<()> {
        let stored = self.journal.append(event)?;
        self.hooks.recorded(&stored, self.journal.state());
        Ok(())
    }

    /// Appends an event, and syncs the journal if the event needs it.
    pub async fn record(&mut self, event: Event) -> Result<()> {
        let commit_delay = self.hooks.commit_delay();
        if !commit_delay.is_zero() && matches!(event, Event::Ended { .. } | Event::Graded { .. }) {
            tokio::time::sleep(commit_delay).await;
        }
        self.note(&event)?;
        self.journal.sync().await
    }
}
