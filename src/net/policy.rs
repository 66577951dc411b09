//! Which destinations a sandbox may reach. It does no I/O.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};

/// An entry of a task's allow-list, in Harbor's syntax.
#[derive(Clone, Debug, PartialEq, Eq, DeserializeFromStr)]
pub struct HostPattern(String);

/// `HOST[:PORT]`, which the user opens with `--allow-host`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay, DeserializeFromStr)]
pub struct OpenHost(String);

/// A connection that the proxy did not make.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    /// `HOST:PORT`, as the client asked for it.
    pub destination: String,
    pub reason: RefusalReason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RefusalReason {
    NotListed,
    ThisMachine,
    LinkLocal,
}

impl FromStr for HostPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self(text.to_owned()))
    }
}

impl FromStr for OpenHost {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Display for OpenHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reason = match self.reason {
            RefusalReason::NotListed => "it is not among the hosts that this task allows",
            RefusalReason::ThisMachine => "it is an address of the machine outside the sandbox",
            RefusalReason::LinkLocal => "it is a link-local address",
        };
        write!(f, "the connection to {} was refused: {reason}", self.destination)
    }
}
