//! How users name models, Workers and Controllers.

use std::fmt;
use std::str::FromStr;

use serde_with::{DeserializeFromStr, SerializeDisplay};

const SIMULATED: &str = "sim";

/// `provider/model`, split at the first slash.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, SerializeDisplay, DeserializeFromStr)]
pub struct ModelName {
    pub provider: String,
    pub model: String,
}

impl ModelName {
    pub fn is_simulated(&self) -> bool {
        self.provider == SIMULATED
    }
}

impl FromStr for ModelName {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let name = name.trim();
        let (provider, model) = name.split_once('/').unwrap_or(("openai", name));
        let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
        let is_space = |c: char| c.is_whitespace() || c.is_control();
        let is_program = ["acp:", "cmd:"].iter().any(|prefix| name.starts_with(prefix));
        if is_program
            || provider.is_empty()
            || model.is_empty()
            || !provider.chars().all(is_word)
            || model.contains(is_space)
        {
            return Err(format!("{name:?} is not a model name; write provider/model, such as openai/gpt-5.5"));
        }
        let keywords = ["none", "fixed", "human", "oracle", "nop"];
        if keywords.iter().any(|keyword| name.eq_ignore_ascii_case(keyword)) {
            return Err(format!(
                "`{name}` does not fit here: `oracle` and `nop` are Workers, `none`, `fixed` and `human` \
                 are Controllers, and a model is written provider/model"
            ));
        }
        Ok(Self { provider: provider.to_ascii_lowercase(), model: model.to_owned() })
    }
}

impl fmt::Display for ModelName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.provider, self.model)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, SerializeDisplay, DeserializeFromStr)]
pub enum WorkerName {
    /// Applies the reference solution.
    Oracle,
    /// Changes nothing.
    Nop,
    Model(ModelName),
    /// A shell command that speaks the Agent Client Protocol.
    Agent(String),
}

impl WorkerName {
    pub fn model(&self) -> Option<&ModelName> {
        match self {
            Self::Model(name) => Some(name),
            _ => None,
        }
    }

    pub fn agent(&self) -> Option<&str> {
        match self {
            Self::Agent(command) => Some(command),
            _ => None,
        }
    }

    /// Whether a real model chooses its commands.
    pub fn is_real(&self) -> bool {
        self.agent().is_some() || self.model().is_some_and(|model| !model.is_simulated())
    }
}

impl FromStr for WorkerName {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name.trim().to_ascii_lowercase().as_str() {
            "oracle" => Ok(Self::Oracle),
            "nop" => Ok(Self::Nop),
            "acp:" => Err("write the command after `acp:`, and quote the whole, as in 'acp:gemini --acp'".into()),
            lower if lower.starts_with("acp:") => Ok(Self::Agent(name.trim()["acp:".len()..].trim().to_owned())),
            _ => name.parse().map(Self::Model),
        }
    }
}

impl fmt::Display for WorkerName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Oracle => f.write_str("oracle"),
            Self::Nop => f.write_str("nop"),
            Self::Agent(command) => write!(f, "acp:{command}"),
            Self::Model(name) => name.fmt(f),
        }
    }
}

/// The Controller of a method.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay, DeserializeFromStr)]
pub enum ControllerName {
    None,
    Fixed,
    Model(ModelName),
    /// A shell command.
    Program(String),
    /// The user, at the terminal.
    Human,
}

impl ControllerName {
    pub fn model(&self) -> Option<&ModelName> {
        match self {
            Self::Model(name) => Some(name),
            _ => None,
        }
    }

    pub fn command(&self) -> Option<&str> {
        match self {
            Self::Program(command) => Some(command),
            _ => None,
        }
    }

    /// Whether it is one of the paper's two reference methods, which read no Packet.
    pub fn is_reference(&self) -> bool {
        matches!(self, Self::None | Self::Fixed)
    }
}

impl FromStr for ControllerName {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name.trim().to_ascii_lowercase().as_str() {
            "none" => Ok(Self::None),
            "fixed" => Ok(Self::Fixed),
            "human" => Ok(Self::Human),
            "cmd:" => {
                Err("write the command after `cmd:`, and quote the whole, as in 'cmd:python3 controller.py'".into())
            }
            lower if lower.starts_with("cmd:") => Ok(Self::Program(name.trim()["cmd:".len()..].trim().to_owned())),
            _ => name.parse().map(Self::Model),
        }
    }
}

impl fmt::Display for ControllerName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => f.write_str("none"),
            Self::Fixed => f.write_str("fixed"),
            Self::Human => f.write_str("human"),
            Self::Program(command) => write!(f, "cmd:{command}"),
            Self::Model(name) => name.fmt(f),
        }
    }
}

/// A model, or `none`.
#[derive(Clone, Debug, PartialEq, Eq, SerializeDisplay, DeserializeFromStr)]
pub struct ReporterName(pub Option<ModelName>);

impl FromStr for ReporterName {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        (!name.trim().eq_ignore_ascii_case("none")).then(|| name.parse()).transpose().map(Self)
    }
}

impl fmt::Display for ReporterName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Some(name) => name.fmt(f),
            None => f.write_str("none"),
        }
    }
}
