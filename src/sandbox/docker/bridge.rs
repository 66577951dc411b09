//! The network where the helper cannot run, and so there is no proxy. The engine can keep `public` containers from each
//! other, but not from this machine, so the user must allow that.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use bollard::models::NetworkCreateRequest;

use super::daemon::{Daemon, if_found};
use crate::net::OpenHost;
use crate::protocol::setting::Network;
use crate::sandbox::{HostAccess, Spec};

/// One network serves all sandboxes, since the engine's pools hold only about thirty.
const NETWORK: &str = "looparena-public";
const CONTAINERS_CONNECT: &str = "com.docker.network.bridge.enable_icc";
/// Older engines let two processes each make a network of one name, but not on one interface. The proxy knows a
/// container bridge by the start of this name.
const INTERFACE: (&str, &str) = ("com.docker.network.bridge.name", "docker-arena");

/// Refuses what only the proxy could enforce.
pub fn check(daemon: &Daemon, spec: &Spec, host_access: &HostAccess) -> Result<()> {
    let Err(reason) = &daemon.binary else { return Ok(()) };
    let machine = OpenHost::docker_host();
    let open_hosts = spec.open_hosts(host_access);
    ensure!(
        spec.network == Network::Host || open_hosts.iter().all(|host| *host == machine),
        "--allow-host, and an installed agent as the Worker, need looparena's helper in the container, and {reason}"
    );
    ensure!(
        spec.network != Network::Allowlist,
        "a network allow-list needs looparena's helper in the container, and {reason}; run on Linux with a local \
         engine, or change the task's `network_mode`"
    );
    ensure!(
        spec.network != Network::Public || open_hosts.contains(&machine),
        "only looparena's helper can keep a container with a `public` network from the servers on this machine, and \
         {reason}; if it may reach them, pass --allow-host {machine} (to `resume`, for a panel that has begun)"
    );
    Ok(())
}

impl Daemon {
    /// What the user must open for a `public` container to start, if anything.
    pub fn host_needed_for_public(&self) -> Option<OpenHost> {
        self.binary.is_err().then(OpenHost::docker_host)
    }

    /// The name of a network that leads out, and on which no container reaches another. It is made if it is missing.
    pub(super) async fn public_bridge(&self) -> Result<&'static str> {
        let find = async || if_found(self.api.inspect_network(NETWORK, None).await);
        let mut found = find().await?;
        if found.is_none() {
            let options = [(CONTAINERS_CONNECT, "false"), INTERFACE].map(|(name, value)| (name.into(), value.into()));
            let request = NetworkCreateRequest {
                name: NETWORK.into(),
                driver: Some("bridge".into()),
                enable_ipv6: Some(false),
                options: Some(HashMap::from(options)),
                ..<_>::default()
            };
            let created = self.api.create_network(request).await;
            // Another run may have made it first.
            found = find().await?;
            if found.is_none() {
                created.with_context(|| format!("Docker cannot create the network {NETWORK}"))?;
            }
        }
        let options = found.and_then(|network| network.options).unwrap_or_default();
        ensure!(
            options.get(CONTAINERS_CONNECT).is_some_and(|value| value == "false"),
            "Docker's network {NETWORK} lets containers reach each other; remove it with `docker network rm {NETWORK}`"
        );
        Ok(NETWORK)
    }
}
