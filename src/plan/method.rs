//! A method: who plays each role, with which prompts, sampling, endpoints and limits.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::key::path_part;
use crate::protocol::limits::Limits;
use crate::protocol::message::{PerRole, Role};
use crate::protocol::money::Price;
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
    /// With none, a Controller reads the new Worker turns themselves.
    pub reporter: Option<ModelName>,
    pub controller: ControllerName,
    /// Where a `cmd:` Controller runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub controller_dir: Option<PathBuf>,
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

    pub fn models(&self) -> impl Iterator<Item = ModelSpec> {
        Role::ALL.into_iter().filter_map(|role| self.model_spec(role))
    }

    pub fn price(&self, role: Role) -> Option<&Price> {
        self.terms[role].price.as_ref()
    }

    pub fn is_simulated(&self) -> bool {
        Role::ALL.into_iter().filter_map(|role| self.model(role)).any(ModelName::is_simulated)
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
