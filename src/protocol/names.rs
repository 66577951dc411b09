//! How users name models, Workers and Controllers.

use std::fmt;
use std::str::FromStr;

use serde_with::{DeserializeFromStr, SerializeDisplay};

const SIMULATED: &str = "sim";

/// Names that people give Claude Code and Codex, which would otherwise be taken for models of OpenAI's.
const NEAR_NAMES: [(&str, AgentKind); 5] = [
    ("claude", AgentKind::ClaudeCode),
    ("claudecode", AgentKind::ClaudeCode),
    ("claudecli", AgentKind::ClaudeCode),
    ("codexcli", AgentKind::Codex),
    ("openaicodex", AgentKind::Codex),
];

/// An agent that is installed on this machine, and is named like a provider.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum AgentKind {
    ClaudeCode,
    Codex,
}

impl AgentKind {
    pub const ALL: [Self; 2] = [Self::ClaudeCode, Self::Codex];

    /// The provider whose models it calls.
    pub fn maker(self) -> &'static str {
        match self {
            Self::ClaudeCode => "anthropic",
            Self::Codex => "openai",
        }
    }
}

/// `provider/model`, split at the first slash. An installed agent may leave the model empty, for its own default.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, SerializeDisplay, DeserializeFromStr)]
pub struct ModelName {
    pub provider: String,
    pub model: String,
}

impl ModelName {
    pub fn is_simulated(&self) -> bool {
        self.provider == SIMULATED
    }

    pub fn agent(&self) -> Option<AgentKind> {
        self.provider.parse().ok()
    }

    /// The provider that is called, with whose address and key.
    pub fn called_provider(&self) -> &str {
        self.agent().map_or(&self.provider, |agent| agent.maker())
    }

    /// An agent's model under its maker's name. `None` for its default or an alias such as `sonnet`, which only the
    /// program can resolve.
    pub fn at_maker(&self) -> Option<Self> {
        // Claude Code takes a suffix such as `[1m]`, for the size of the window.
        let model = self.model.split('[').next().filter(|model| model.contains(|c: char| c.is_ascii_digit()))?;
        Some(Self { provider: self.agent()?.maker().into(), model: model.into() })
    }
}

impl FromStr for ModelName {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let name = name.trim();
        if let Ok(agent) = name.parse::<AgentKind>() {
            return Ok(Self { provider: agent.to_string(), model: String::new() });
        }
        let letters = name.replace(['-', '_', ' '], "");
        if let Some((_, agent)) = NEAR_NAMES.iter().find(|(near, _)| letters.eq_ignore_ascii_case(near)) {
            return Err(format!("{name:?} is no model; did you mean the agent `{agent}`?"));
        }
        if let Some((agent, model)) = name.split_once(':').filter(|(agent, _)| agent.parse::<AgentKind>().is_ok()) {
            return Err(format!("{name:?} is no model; did you mean `{agent}/{model}`?"));
        }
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
        write!(f, "{}{}{}", self.provider, if self.model.is_empty() { "" } else { "/" }, self.model)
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

    /// Whether it has tools and a conversation of its own, as an `acp:` or an installed agent has.
    pub fn is_agent(&self) -> bool {
        self.agent().is_some() || self.model().is_some_and(|model| model.agent().is_some())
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
