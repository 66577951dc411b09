//! The fold: a run's state after some events. Running, resuming and reporting all use this one.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};

use super::episode::{Episode, Phase};
use super::event::Event;
use super::team::MemberModel;
use crate::plan::{RunKey, SeedSource};
use crate::protocol::additions::DEFAULT_MEMBER;
use crate::protocol::compaction::{Compaction, Window};
use crate::protocol::ending::Unscored;
use crate::protocol::message::{Conversation, Entry, PerRole, Role};
use crate::protocol::money::Price;
use crate::protocol::names::ControllerName;
use crate::protocol::setting::Isolation;

#[derive(Clone, Debug, Default)]
pub struct RunState {
    pub key: Option<RunKey>,
    pub attempts: u32,
    /// Of the looparena that made each attempt.
    pub harness_versions: BTreeSet<String>,
    pub isolation: Option<Isolation>,
    pub episodes: Vec<Episode>,
    pub windows: PerRole<Window>,
    /// The smaller window, in tokens, that an account or a proxy has imposed in this attempt.
    pub imposed_windows: PerRole<Option<u32>>,
    pub versions: PerRole<BTreeSet<String>>,
    pub addresses: PerRole<BTreeSet<String>>,
    /// By the member's name. The Worker's windows and versions above are the default member's.
    pub member_models: BTreeMap<String, MemberModel>,
    /// Why the last attempt ended, if it recorded a cause.
    pub suspension: Option<(Unscored, String)>,
    pub was_rejected: bool,
    /// The calls for which the server counted far fewer tokens than it was sent.
    pub truncated_prompts: PerRole<u32>,
    /// Whether an account or a proxy has imposed a window, in any attempt.
    pub had_imposed_window: PerRole<bool>,
    pub is_closed: bool,
    /// Set in a fork.
    pub seed_source: Option<SeedSource>,
    /// What a fork's parent had spent at list prices, if that is known.
    pub inherited_spend: Option<PerRole<f64>>,
}

impl RunState {
    /// Refuses an event that cannot follow the ones before it.
    pub fn apply(&mut self, event: &Event) -> Result<()> {
        let is_opening = matches!(event, Event::RunOpened { .. });
        ensure!(is_opening == self.key.is_none(), "a journal opens with one `run_opened`");
        self.is_closed &= !matches!(event, Event::Reopened { .. });
        ensure!(!self.is_closed || matches!(event, Event::ModelChanged { .. }), "the run was already closed");
        match event {
            Event::RunOpened { run, .. } => self.key = Some(run.clone()),
            Event::AttemptStarted { version, isolation, addresses } => {
                self.harness_versions.insert(version.clone());
                Role::ALL.into_iter().for_each(|role| self.addresses[role].extend(addresses[role].clone()));
                self.attempts += 1;
                self.isolation = Some(isolation.clone());
                self.suspension = None;
                self.imposed_windows = PerRole::default();
                self.member_models.values_mut().for_each(|model| model.imposed_window = None);
                if let Some(episode) = self.episodes.last_mut().filter(|episode| episode.verdict.is_none()) {
                    episode.services.interrupt();
                    episode.setbacks.cut_off_at = (episode.phase == Phase::Working).then(|| episode.turns());
                }
            }
            Event::StepStarted { step, task, system, prompt, state, agent_millis, last_step_decides } => {
                let is_free = self.episodes.last().is_none_or(|last| last.verdict.is_some());
                ensure!(is_free, "a step starts before the last one was graded");
                let worker = Conversation { system: system.clone(), entries: vec![Entry::prompt(prompt.clone())] };
                let mut episode = Episode::open(step.clone(), task.clone(), worker, state.clone());
                episode.agent_millis = *agent_millis;
                episode.last_step_decides = *last_step_decides;
                self.episodes.push(episode);
            }
            Event::Overflowed { role, window, is_imposed: false } => self.model_of(*role).0.tokens = Some(*window),
            Event::Overflowed { role, window, is_imposed: true } => {
                *self.model_of(*role).1 = Some(*window);
                self.had_imposed_window[*role] = true;
            }
            Event::Suspended { ending, cause, is_rejection } => {
                self.suspension = Some((*ending, cause.clone()));
                self.was_rejected = *is_rejection;
            }
            Event::Closed => self.is_closed = true,
            Event::Reopened { instruction } => {
                // Only a drive is reopened, and its method is named after its Controller.
                let is_controlled = self.key.as_ref().is_some_and(|key| key.method != ControllerName::None.to_string());
                self.episodes.last_mut().context("no step has started")?.reopen(instruction.as_ref(), is_controlled);
            }
            Event::ModelChanged { role, earlier_price, .. } => self.change_model(*role, earlier_price.as_deref()),
            Event::Forked { seed_source, is_new_controller, spent, .. } => {
                self.fork(seed_source, *is_new_controller)?;
                self.inherited_spend = *spent;
            }
            _ => self.episodes.last_mut().context("no step has started")?.apply(event)?,
        }
        if let Event::Billed { role, version, .. } = event {
            self.model_of(*role).2.extend(version.clone());
        }
        if let Event::Replied { role, call, .. } = event {
            self.truncated_prompts[*role] += u32::from(call.usage.shows_truncation(call.request_bytes));
            let (window, _, versions) = self.model_of(*role);
            versions.extend(call.version.clone());
            if !call.usage.estimated && call.usage.input > 0 {
                window.bytes_per_token = Some(call.request_bytes as f64 / call.usage.input as f64);
            }
        }
        Ok(())
    }

    /// The member of the team that has the latest assignment.
    pub fn member(&self) -> &str {
        self.episodes.last().map_or(DEFAULT_MEMBER, |episode| episode.team.member())
    }

    /// The window, the imposed window and the versions of the model that now plays the role.
    fn model_of(&mut self, role: Role) -> (&mut Window, &mut Option<u32>, &mut BTreeSet<String>) {
        if role != Role::Worker || self.member() == DEFAULT_MEMBER {
            return (&mut self.windows[role], &mut self.imposed_windows[role], &mut self.versions[role]);
        }
        let model = self.member_models.entry(self.member().to_owned()).or_default();
        (&mut model.window, &mut model.imposed_window, &mut model.versions)
    }

    /// The new model goes on with the conversation, and with nothing that was learnt of the one before or signed by it.
    fn change_model(&mut self, role: Role, earlier_price: Option<&Price>) {
        self.windows[role] = Window::default();
        self.versions[role].clear();
        self.addresses[role].clear();
        for episode in &mut self.episodes {
            let meter = &mut episode.meters[role];
            meter.calls.iter_mut().chain(&mut meter.failed_calls).for_each(|usage| usage.fix_cost(earlier_price));
            episode.reasoning_dropped_at[role] = Some(meter.replies());
        }
    }

    /// A fork keeps its parent's conversations, turns and time used, but not its costs.
    fn fork(&mut self, seed_source: &SeedSource, is_new_controller: bool) -> Result<()> {
        let is_at_point = |episode: &&mut Episode| matches!(episode.phase, Phase::Reporting | Phase::Deciding);
        let episode = self.episodes.last_mut().filter(is_at_point).context("a fork begins at a control point")?;
        if is_new_controller {
            episode.compactions.controller = Compaction::default();
            self.windows.controller = Window::default();
        }
        for episode in &mut self.episodes {
            episode.meters = PerRole::from_fn(|role| episode.meters[role].inherited());
        }
        self.seed_source = Some(seed_source.clone());
        self.versions = PerRole::default();
        self.member_models.values_mut().for_each(|model| model.versions.clear());
        Ok(())
    }
}
