//! What a table of `task.toml` says of the network.

use anyhow::{Result, ensure};
use serde_with::DeserializeFromStr;

use crate::net::HostPattern;
use crate::protocol::setting::Network;
use crate::sandbox::Spec;

#[derive(Clone, Copy, PartialEq, DeserializeFromStr, strum::EnumString)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive, parse_err_ty = String, parse_err_fn = unknown_mode)]
pub enum NetworkMode {
    Public,
    #[strum(serialize = "no-network", serialize = "none")]
    NoNetwork,
    Allowlist,
}

fn unknown_mode(mode: &str) -> String {
    format!("{mode:?} is not a network mode; write \"public\", \"no-network\" or \"allowlist\"")
}

/// The network of the agent or of a verifier. It replaces that of `[environment]`: allow-lists are never merged.
#[derive(Clone, PartialEq)]
pub struct NetworkAccess {
    pub network: Network,
    pub allowed_hosts: Vec<HostPattern>,
}

impl NetworkAccess {
    /// `None` if the table sets no `network_mode`.
    pub fn of_table(mode: Option<NetworkMode>, allowed_hosts: &[HostPattern]) -> Result<Option<Self>> {
        ensure!(
            allowed_hosts.is_empty() || mode == Some(NetworkMode::Allowlist),
            "`allowed_hosts` needs `network_mode = \"allowlist\"` in the same table"
        );
        let network = mode.map(|mode| match mode {
            NetworkMode::Public => Network::Public,
            NetworkMode::NoNetwork => Network::None,
            NetworkMode::Allowlist => Network::Allowlist,
        });
        Ok(network.map(|network| Self { network, allowed_hosts: allowed_hosts.to_vec() }))
    }

    pub fn of_spec(spec: &Spec) -> Self {
        Self { network: spec.network, allowed_hosts: spec.allowed_hosts.clone() }
    }

    pub fn applied_to(self, spec: Spec) -> Spec {
        Spec { network: self.network, allowed_hosts: self.allowed_hosts, ..spec }
    }
}

impl From<Network> for NetworkAccess {
    fn from(network: Network) -> Self {
        Self { network, allowed_hosts: Vec::new() }
    }
}
