//! The conditions of a run: how much of the task it covers, and how it is isolated.

use serde::{Deserialize, Serialize};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display, clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Setting {
    /// One step, from a prepared workspace
    Type2,
    /// The whole task, step by step
    Type3,
}

impl Setting {
    pub fn label(self) -> &'static str {
        match self {
            Self::Type2 => "Type II",
            Self::Type3 => "Type III",
        }
    }
}

/// The benchmark or format that a task comes from.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display, strum::EnumString,
)]
#[strum(ascii_case_insensitive)]
pub enum Source {
    #[serde(rename = "SCBench")]
    #[strum(serialize = "SCBench")]
    Scbench,
    #[serde(rename = "BeyondSWE")]
    #[strum(serialize = "BeyondSWE")]
    Beyondswe,
    #[serde(rename = "LoopsBench")]
    #[strum(serialize = "LoopsBench")]
    Loopsbench,
    Harbor,
    /// The user's own, in a drive.
    Repository,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Network {
    /// A private loopback and nothing else
    None,
    /// A private loopback, and the internet through a proxy
    Public,
    /// The same, to the hosts of a task's allow-list alone
    #[value(skip)]
    Allowlist,
    /// This machine's own network
    Host,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display, clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum SandboxKind {
    Bwrap,
    Docker,
    Host,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum SandboxChoice {
    /// Docker if there is an image, else bubblewrap
    #[default]
    Auto,
    /// Bubblewrap, with this machine's toolchains
    Bwrap,
    /// A container, from --image or a task's own image
    Docker,
    /// No isolation at all
    Host,
}

/// The isolation that was really in force, which may be less than the task asked for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Isolation {
    pub sandbox: SandboxKind,
    pub network: Network,
    /// The id of the Docker image.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
}
