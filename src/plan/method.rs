//! A method: who plays each role, with which prompts, sampling, endpoints and limits.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::key::path_part;
use super::program::ProgramFiles;
use crate::protocol::additions::{Briefing, DEFAULT_MEMBER, MemberPrice, Money, TeamMember};
use crate::protocol::limits::Limits;
use crate::protocol::message::{PerRole, Role};
use crate::protocol::money::{Price, dollars};
use crate::protocol::names::{ControllerName, ModelName, WorkerName};
use crate::protocol::prompts::Templates;
use crate::protocol::sampling::{ModelDefaults, ModelSpec, Route, Sampling};

/// It keeps the settings of roles that it does not use, because a fork under another Controller needs them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Method {
    /// Unique in its panel, and the folder of its runs. It is fixed when the method is added.
    pub id: String,
    pub name: String,
    /// Whether a plan file gave it its name. Otherwise the name is its Controller's.
    pub is_named: bool,
    pub worker: WorkerName,
    /// The Worker that a drive began with, if it has another now. Its run's key still names that one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_worker: Option<WorkerName>,
    /// With none, a Controller reads the new Worker turns themselves.
    pub reporter: Option<ModelName>,
    pub controller: ControllerName,
    /// Where a `cmd:` Controller runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub controller_dir: Option<PathBuf>,
    /// The files that its command names. A drive, which compares nothing, has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub controller_files: Option<ProgramFiles>,
    pub limits: Limits,
    /// Whether a task's own time for its agent takes the place of `limits.max_worker_seconds`.
    pub uses_task_time: bool,
    pub sampling: PerRole<Sampling>,
    pub routes: PerRole<Route>,
    pub terms: PerRole<ModelTerms>,
    /// The templates that replace built-in ones.
    #[serde(default, skip_serializing_if = "Templates::is_empty")]
    pub prompts: Templates,
    /// For an `acp:` Worker alone: names of variables, and its login folders.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub agent_env: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub agent_dirs: BTreeSet<PathBuf>,
    #[serde(flatten)]
    pub options: LoopOptions,
}

/// How a method's loop goes beyond the paper's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LoopOptions {
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub controller_checks: bool,
    /// Dollars at list prices, for all the steps of a run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run_budget: Option<f64>,
    /// The Workers beside the method's own, by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub team: BTreeMap<String, Member>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub worker: WorkerName,
    pub sampling: Sampling,
    pub route: Route,
    pub terms: ModelTerms,
}

/// What was looked up for a role's model when the method was added. It is kept, so that no upgrade changes a panel.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ModelTerms {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub defaults: Option<ModelDefaults>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub price: Option<Price>,
    /// Whether `--prices` gave it, and not the table.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_price_from_file: bool,
}

impl Method {
    /// The model that plays the role, if one does.
    pub fn model(&self, role: Role) -> Option<&ModelName> {
        match role {
            Role::Worker => self.worker.model(),
            Role::Reporter => self.reporter.as_ref().filter(|_| !self.controller.is_reference()),
            Role::Controller => self.controller.model(),
        }
    }

    pub fn model_spec(&self, role: Role) -> Option<ModelSpec> {
        let name = self.model(role)?.clone();
        Some(ModelSpec { role, name, sampling: self.sampling[role].clone(), route: self.routes[role].clone() })
    }

    /// One for each role that a model plays.
    pub fn role_models(&self) -> impl Iterator<Item = ModelSpec> {
        Role::ALL.into_iter().filter_map(|role| self.model_spec(role))
    }

    /// Every model that it may call: those of its roles, and of its team.
    pub fn models(&self) -> impl Iterator<Item = ModelSpec> {
        self.role_models().chain(self.other_members().filter_map(|(_, member)| member.model_spec(Role::Worker)))
    }

    pub fn price(&self, role: Role) -> Option<&Price> {
        self.terms[role].price.as_ref()
    }

    /// The folder in which the user named its `cmd:` Controller, or the current one if that is gone.
    pub fn program_dir(&self) -> &Path {
        self.controller_dir.as_deref().filter(|dir| dir.is_dir()).unwrap_or(Path::new("."))
    }

    pub fn is_simulated(&self) -> bool {
        let members = self.workers().filter_map(WorkerName::model);
        Role::ALL.into_iter().filter_map(|role| self.model(role)).chain(members).any(ModelName::is_simulated)
    }

    /// Whether a panel takes the two for one method.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.name == other.name && self.worker == other.worker
    }

    /// Whether `--controller` made both, for one Worker. Siblings differ in their Controllers alone.
    pub fn is_sibling_of(&self, other: &Self) -> bool {
        !self.is_named && !other.is_named && self.worker == other.worker
    }

    /// Whether its id has its Worker in it, because another Worker's method has the same name.
    pub fn has_shared_name(&self) -> bool {
        self.id != path_part(&self.name)
    }

    /// Gives it an id that no method with another name or Worker can have.
    pub fn set_id(&mut self, has_shared_name: bool) {
        self.id = path_part(&self.name);
        if has_shared_name {
            self.id += &format!("~{}", path_part(&self.worker.to_string()));
        }
    }

    /// Its name, and its Worker where the name is not enough.
    pub fn label(&self) -> String {
        if self.has_shared_name() { format!("{} with {}", self.name, self.worker) } else { self.name.clone() }
    }
}

impl LoopOptions {
    /// `None` for the paper's loop.
    pub fn describe(&self) -> Option<String> {
        let checks = self.controller_checks.then(|| "ordered checks".to_owned());
        let budget = self.run_budget.map(|usd| format!("{} a run", dollars(usd)));
        let members = self.team.iter().map(|(name, member)| format!("{name}={}", member.worker));
        let parts: Vec<_> = checks.into_iter().chain(budget).chain(members).collect();
        (!parts.is_empty()).then(|| parts.join(", "))
    }
}

/// The options of its loop. Code that sets up, calls or prices a Worker is given a member as a method of its own, and so
/// needs to know nothing of teams.
impl Method {
    pub fn has_team(&self) -> bool {
        !self.options.team.is_empty()
    }

    /// Its own Worker, and then its team's.
    pub fn workers(&self) -> impl Iterator<Item = &WorkerName> {
        [&self.worker].into_iter().chain(self.options.team.values().map(|member| &member.worker))
    }

    /// Whether a real model writes commands that its sandboxes run.
    pub fn runs_real_commands(&self) -> bool {
        let is_real = self.controller.model().is_none_or(|model| !model.is_simulated());
        self.workers().any(WorkerName::is_real) || (self.options.controller_checks && is_real)
    }

    /// A method that has this member for its Worker, and no other role. For the default member it is this method.
    pub fn member(&self, name: &str) -> Cow<'_, Self> {
        let Some(Member { worker, sampling, route, terms }) = self.options.team.get(name).cloned() else {
            return Cow::Borrowed(self);
        };
        Cow::Owned(Self {
            worker,
            reporter: None,
            controller: ControllerName::None,
            sampling: PerRole { worker: sampling, ..PerRole::default() },
            routes: PerRole { worker: route, ..PerRole::default() },
            terms: PerRole { worker: terms, ..PerRole::default() },
            options: LoopOptions { run_budget: self.options.run_budget, ..LoopOptions::default() },
            ..self.clone()
        })
    }

    /// The method that says who plays the role, while this member has the assignment.
    pub fn player(&self, role: Role, member: &str) -> Cow<'_, Self> {
        if role == Role::Worker { self.member(member) } else { Cow::Borrowed(self) }
    }

    /// The price of the role's calls, while this member has the assignment.
    pub fn price_for(&self, role: Role, member: &str) -> Option<&Price> {
        let member = self.options.team.get(member).filter(|_| role == Role::Worker);
        member.map_or(self.price(role), |member| member.terms.price.as_ref())
    }

    /// The default member comes first, and with no team it is the only one.
    pub fn members(&self) -> impl Iterator<Item = (&str, Cow<'_, Self>)> {
        [(DEFAULT_MEMBER, Cow::Borrowed(self))].into_iter().chain(self.other_members())
    }

    pub fn other_members(&self) -> impl Iterator<Item = (&str, Cow<'_, Self>)> {
        self.options.team.keys().map(|name| (name.as_str(), self.member(name)))
    }

    /// Lets `change` set the route and the terms of each member but the default.
    pub fn change_other_members(&mut self, mut change: impl FnMut(&str, &mut Self) -> Result<()>) -> Result<()> {
        for (name, member) in self.options.team.clone() {
            let mut own = self.member(&name).into_owned();
            change(&name, &mut own)?;
            self.options.team.insert(name, Member { route: own.routes.worker, terms: own.terms.worker, ..member });
        }
        Ok(())
    }

    /// A member gets the Worker's sampling, less what is meant for another model or another provider's server.
    pub fn add_member(&mut self, name: &str, worker: &WorkerName) {
        let mut sampling = self.sampling.worker.clone();
        if let Some((own, theirs)) = self.worker.model().zip(worker.model()) {
            sampling.context_window = sampling.context_window.filter(|_| own == theirs);
        }
        let [own, theirs] = [&self.worker, worker].map(|worker| worker.model().map(|model| &model.provider));
        if own != theirs {
            sampling = Sampling { api: None, extra: <_>::default(), header: <_>::default(), ..sampling };
        }
        let member = Member { worker: worker.clone(), sampling, route: Route::default(), terms: <_>::default() };
        self.options.team.insert(name.to_owned(), member);
    }

    /// Only a Controller that reads Packets can order checks, or choose a member.
    pub fn drop_unusable_options(&mut self) {
        if self.controller.is_reference() {
            self.options = LoopOptions { run_budget: self.options.run_budget, ..LoopOptions::default() };
        }
    }

    /// What its Controller is told of the options, once the run has `spent` this much.
    pub fn briefing(&self, spent: PerRole<f64>) -> Briefing {
        let member = |(name, member): (&str, Cow<'_, Self>)| TeamMember {
            name: name.to_owned(),
            worker: member.worker.to_string(),
            price: member.price(Role::Worker).map(|price| MemberPrice { input: price.input, output: price.output }),
        };
        Briefing {
            takes_checks: self.options.controller_checks,
            money: self.options.run_budget.map(|total| Money::of(total, spent)),
            team: self.members().filter(|_| self.has_team()).map(member).collect(),
        }
    }
}
