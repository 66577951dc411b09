//! `task.toml`. Unknown keys are ignored, as Harbor ignores them.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde::Deserialize;
use serde_with::DeserializeFromStr;

use super::environment::Environment;
use super::network::{Access, NetworkMode};
use super::separate::{Artifact, Collect};
use crate::net::HostPattern;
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
    pub multi_step_reward_strategy: RewardStrategy,
}

#[derive(Deserialize)]
pub struct Identity {
    pub name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Agent {
    pub timeout_sec: Option<Seconds>,
    pub user: Option<User>,
    network_mode: Option<NetworkMode>,
    allowed_hosts: Vec<HostPattern>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Verifier {
    pub timeout_sec: Option<Seconds>,
    pub env: Variables,
    network_mode: Option<NetworkMode>,
    allowed_hosts: Vec<HostPattern>,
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
pub struct Seconds(pub Duration);

/// Harbor takes a number in quotes too.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Number(pub f64);

#[derive(Clone, Copy, Default, PartialEq, DeserializeFromStr, strum::EnumString)]
#[strum(ascii_case_insensitive, parse_err_ty = String, parse_err_fn = unknown_strategy)]
pub enum RewardStrategy {
    #[default]
    Mean,
    Final,
}

fn unknown_strategy(strategy: &str) -> String {
    format!("{strategy:?} is not a reward strategy; write \"mean\" or \"final\"")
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

impl Agent {
    pub fn access(&self) -> Result<Option<Access>> {
        Access::of_table(self.network_mode, &self.allowed_hosts)
    }
}

impl Verifier {
    pub fn access(&self) -> Result<Option<Access>> {
        Access::of_table(self.network_mode, &self.allowed_hosts)
    }
}

impl Config {
    /// Names the first thing that the task asks for and cannot be given. `access` is the agent's.
    pub fn refuse_unsupported(&self, access: &Access) -> Result<()> {
        for agent in self.steps.iter().map(|step| &step.agent) {
            if agent.access()?.is_some_and(|own| own != *access) {
                return refuse("a `network_mode` of its own for one step's agent");
            }
            if agent.user.is_some() && agent.user != self.agent.user {
                return refuse("a `user` of its own for one step's agent");
            }
        }
        Ok(())
    }
}

pub fn refuse(feature: &str) -> Result<()> {
    bail!("the task needs {feature}, which is not supported")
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
