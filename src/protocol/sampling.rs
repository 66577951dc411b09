//! What each role asks of its model, where, and with which seeds.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::message::Role;
use super::names::ModelName;
use crate::util::any_case::AnyCase;

/// A wire format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Api {
    /// Chat Completions
    Chat,
    /// OpenAI's Responses
    Responses,
    /// Anthropic's Messages
    Messages,
}

/// The API and output cap of one model in one role. They are fixed when its method is added to a plan.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ModelDefaults {
    pub api: Api,
    pub max_tokens: u32,
}

/// A user's choices for one role. What is unset follows the protocol.
#[serde_with::serde_as]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sampling {
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde_as(deserialize_as = "Option<AnyCase>")]
    pub api: Option<Api>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub temperature: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub top_p: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_tokens: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasoning_effort: Option<String>,
    /// The model's window in tokens, where no price table gives it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context_window: Option<u32>,
    /// Fields for the request body, sent as they are.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub extra: Map<String, Value>,
    /// Headers for the request. A value is text, or `env:` and the variable that holds a secret.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub header: BTreeMap<String, String>,
}

impl Sampling {
    pub fn output_cap(&self, role: Role) -> u32 {
        self.max_tokens.unwrap_or(if role == Role::Controller { 20_480 } else { 8_192 })
    }

    /// The effort, if it asks for any reasoning.
    pub fn effort(&self) -> Option<&str> {
        self.reasoning_effort.as_deref().filter(|effort| *effort != "none")
    }

    pub fn variable_of_header(value: &str) -> Option<&str> {
        value.strip_prefix("env:")
    }

    /// Each header that holds a secret, with its variable.
    pub fn secret_headers(&self) -> impl Iterator<Item = (&str, &str)> {
        self.header.iter().filter_map(|(name, value)| Some((name.as_str(), Self::variable_of_header(value)?)))
    }

    pub fn temperature_for(&self, role: Role, model: &ModelName) -> Option<f64> {
        let default = if role == Role::Controller { 0.0 } else { 0.7 };
        self.temperature.or((!omits_temperature_and_seed(model)).then_some(default))
    }
}

/// Where a role's calls go, when not to its provider's own address with that provider's key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Route {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base_url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base_url_env: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api_key_env: Option<String>,
}

/// A model as it is called in one role.
#[derive(Clone, Debug, PartialEq)]
pub struct ModelSpec {
    pub role: Role,
    pub name: ModelName,
    pub sampling: Sampling,
    pub route: Route,
}

impl Route {
    /// This route, with `base` for what it leaves unset. A key that goes with another address is not inherited.
    pub fn over(&self, base: &Self) -> Self {
        if self.has_address() && base.has_address() {
            return self.clone();
        }
        let address = if self.has_address() { self } else { base };
        Self { api_key_env: self.api_key_env.clone().or(base.api_key_env.clone()), ..address.clone() }
    }

    pub fn has_address(&self) -> bool {
        self.base_url.is_some() || self.base_url_env.is_some()
    }
}

/// GPT and Claude models get neither temperature nor seed, as in the paper.
pub fn omits_temperature_and_seed(name: &ModelName) -> bool {
    let id = name.model.rsplit('/').next().unwrap_or_default().to_ascii_lowercase();
    id.starts_with("gpt-") || id.starts_with("claude-")
}

/// The seeds of one episode. The method is no part of them, so all methods get the same seeds.
#[derive(Clone, Debug)]
pub struct Seeds(blake3::Hasher);

impl Seeds {
    pub fn new(panel_seed: u64, case_id: &str, repeat: u32, step: &str) -> Self {
        let mut hasher = blake3::Hasher::new();
        hasher.update(format!("{panel_seed}\0{case_id}\0{repeat}\0{step}\0").as_bytes());
        Self(hasher)
    }

    /// 31 bits, which every server takes.
    pub fn for_call(&self, role: Role, number: u32) -> u32 {
        let hash = self.0.clone().update(format!("{role}\0{number}").as_bytes()).finalize();
        let [a, b, c, d, ..] = *hash.as_bytes();
        u32::from_le_bytes([a, b, c, d]) >> 1
    }
}
