//! `task.toml`. Unknown keys are ignored, as Harbor ignores them.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde::Deserialize;
use serde_with::DeserializeFromStr;

use super::environment::Environment;
use super::separate::{Artifact, Collect};
use crate::protocol::setting::Network;
use crate::sandbox::{Command, Variables};
use crate::task::Permissions;
use crate::task::step::HealthCheck;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Config {
    pub task: Option<Identity>,
    pub agent: Agent,
    pub verifier: Verifier,
    pub environment: Environment,
    pub solution: WithEnv,
    pub steps: Vec<StepConfig>,
    pub artifacts: Vec<Artifact>,
}

#[derive(Deserialize)]
pub struct Identity {
    pub name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Agent {
    pub user: Option<User>,
    pub network_mode: Option<NetworkMode>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Verifier {
    pub timeout_sec: Option<Seconds>,
    pub env: Variables,
    pub network_mode: Option<NetworkMode>,
    pub user: Option<User>,
    pub environment_mode: Option<EnvironmentMode>,
    pub environment: Option<Environment>,
    pub collect: Vec<Collect>,
}

#[derive(Clone, Copy, PartialEq, DeserializeFromStr, strum::EnumString)]
#[strum(ascii_case_insensitive, parse_err_ty = String, parse_err_fn = unknown_environment_mode)]
pub enum EnvironmentMode {
    Shared,
    Separate,
}

fn unknown_environment_mode(mode: &str) -> String {
    format!("{mode:?} is not an environment mode; write \"shared\" or \"separate\"")
}

#[derive(Clone, PartialEq, Deserialize, strum::Display)]
#[serde(untagged, expecting = "a user's name or number")]
pub enum User {
    #[strum(to_string = "{0}")]
    Name(String),
    #[strum(to_string = "{0}")]
    Number(u32),
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct WithEnv {
    pub env: Variables,
}

#[derive(Deserialize)]
pub struct StepConfig {
    pub name: String,
    #[serde(default)]
    pub agent: Agent,
    #[serde(default)]
    pub verifier: Verifier,
    #[serde(default)]
    pub artifacts: Vec<Artifact>,
    pub min_reward: Option<MinReward>,
    pub healthcheck: Option<Health>,
}

#[derive(Clone, Deserialize)]
#[serde(untagged, expecting = "a number, or a table of numbers")]
pub enum MinReward {
    Main(f64),
    ByKey(BTreeMap<String, f64>),
}

#[derive(Deserialize)]
pub struct Health {
    command: String,
    interval_sec: Option<Seconds>,
    timeout_sec: Option<Seconds>,
    start_period_sec: Option<Seconds>,
    start_interval_sec: Option<Seconds>,
    retries: Option<u32>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Number")]
pub struct Seconds(Duration);

/// Harbor takes a number in quotes too.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Number(pub f64);

#[derive(Clone, Copy, PartialEq, DeserializeFromStr, strum::EnumString)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive, parse_err_ty = String, parse_err_fn = unknown_mode)]
pub enum NetworkMode {
    Public,
    #[strum(serialize = "no-network", serialize = "none")]
    NoNetwork,
    Allowlist,
}

fn unknown_mode(mode: &str) -> String {
    format!("{mode:?} is not a network mode; write \"public\" or \"no-network\"")
}

impl TryFrom<toml::Value> for Number {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let number = value.as_float().or(value.as_integer().map(|whole| whole as f64));
        let number = number.or_else(|| value.as_str()?.trim().parse().ok());
        number.map(Self).ok_or_else(|| format!("expected a number, not {value}"))
    }
}

impl TryFrom<Number> for Seconds {
    type Error = &'static str;

    fn try_from(Number(seconds): Number) -> Result<Self, Self::Error> {
        let duration = Duration::try_from_secs_f64(seconds).ok().filter(|_| seconds <= 1e8);
        duration.map(Self).ok_or("expected a number of seconds, from 0 to 100,000,000")
    }
}

pub fn seconds_or(given: Option<Seconds>, default: u64) -> Duration {
    given.map_or(Duration::from_secs(default), |seconds| seconds.0)
}

impl Config {
    /// Names the first thing that the task asks for and cannot be given. `network` is the agent's.
    pub fn refuse_unsupported(&self, network: Network) -> Result<()> {
        let verifiers = || self.steps.iter().map(|step| &step.verifier).chain([&self.verifier]);
        let mut modes = verifiers().map(|verifier| verifier.network_mode).chain([self.agent.network_mode]);
        let agents = || self.steps.iter().map(|step| &step.agent);
        let is_own_mode = |mode| mode == NetworkMode::Allowlist || Network::from(mode) != network;
        let refusals = [
            (modes.any(|mode| mode == Some(NetworkMode::Allowlist)), NetworkMode::ALLOW_LIST),
            (
                agents().filter_map(|agent| agent.network_mode).any(is_own_mode),
                "a `network_mode` of its own for one step's agent",
            ),
            (
                agents().any(|agent| agent.user.is_some() && agent.user != self.agent.user),
                "a `user` of its own for one step's agent",
            ),
        ];
        refusals.into_iter().find(|(is_asked, _)| *is_asked).map_or(Ok(()), |(_, feature)| refuse(feature))
    }
}

pub fn refuse(feature: &str) -> Result<()> {
    bail!("the task needs {feature}, which is not supported")
}

impl NetworkMode {
    pub const ALLOW_LIST: &str = "a network allow-list (`allowlist`)";
}

impl From<NetworkMode> for Network {
    fn from(mode: NetworkMode) -> Self {
        if mode == NetworkMode::Public { Self::Public } else { Self::None }
    }
}

impl From<MinReward> for BTreeMap<String, f64> {
    fn from(least: MinReward) -> Self {
        match least {
            MinReward::Main(least) => Self::from([("reward".into(), least)]),
            MinReward::ByKey(least) => least,
        }
    }
}

impl From<&Health> for HealthCheck {
    fn from(health: &Health) -> Self {
        Self {
            command: Command::new(&health.command, seconds_or(health.timeout_sec, 30)),
            interval: seconds_or(health.interval_sec, 5),
            start_period: seconds_or(health.start_period_sec, 0),
            start_interval: seconds_or(health.start_interval_sec, 5),
            retries: health.retries.unwrap_or(3),
        }
    }
}

/// Fills in each value that is wholly `${NAME}` or `${NAME:-default}`. A task could otherwise read any key of ours.
pub fn resolve(env: &Variables, permissions: &Permissions) -> Result<Variables> {
    let resolve_one = |(key, value): (&String, &String)| {
        ensure!(!key.is_empty() && !key.contains(['=', '\0']) && !value.contains('\0'), "{key:?} cannot be a variable");
        let Some(reference) =
            value.strip_prefix("${").and_then(|rest| rest.strip_suffix('}')).filter(|name| !name.contains('}'))
        else {
            return Ok((key.clone(), value.clone()));
        };
        let (name, default) =
            reference.split_once(":-").map_or((reference, None), |(name, default)| (name, Some(default)));
        let is_allowed = permissions.allow_env.contains(name);
        match (std::env::var(name).ok().filter(|_| is_allowed), default) {
            (Some(value), _) => Ok((key.clone(), value)),
            (None, Some(default)) => Ok((key.clone(), default.to_owned())),
            (None, None) if is_allowed => bail!("`{key}` needs the variable {name}, which is not set"),
            (None, None) => bail!("`{key}` reads this machine's variable {name}; allow that with `--allow-env {name}`"),
        }
    };
    env.iter().map(resolve_one).collect()
}
