//! What a report knows of a method.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::plan::MethodSettings;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct MethodInfo {
    #[serde(rename = "method")]
    pub name: String,
    pub model_id: String,
    pub role: MethodRole,
    pub origin: Origin,
    /// A simulated model played some role in its runs.
    pub simulated: bool,
    /// All but the reference policies are. A method that a plan file names is, with a Controller or without.
    #[serde(rename = "ranked")]
    pub is_ranked: bool,
    /// Only a panel's method has them.
    #[serde(skip)]
    pub details: Option<MethodDetails>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct MethodDetails {
    pub is_named: bool,
    pub settings: Arc<MethodSettings>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::EnumString, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum MethodRole {
    Reference,
    Controller,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    Local,
    Release,
    /// A local row that stands among a release's.
    AnotherHarness,
}

impl MethodInfo {
    pub fn setting(&self, name: &str) -> Option<&str> {
        self.details.as_ref()?.settings.get(name)
    }

    pub fn is_named(&self) -> bool {
        self.details.as_ref().is_some_and(|details| details.is_named)
    }
}
