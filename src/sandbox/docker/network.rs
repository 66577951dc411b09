//! Connects a container to the proxy. The container has only a loopback. A second container, the relay, listens on it
//! and passes each connection to the harness.

use std::net::{IpAddr, SocketAddr};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bollard::container::AttachContainerResults;
use bollard::models::{ContainerCreateBody, HostConfig};
use bollard::query_parameters::AttachContainerOptions;
use tokio::io::AsyncReadExt;
use tokio::task::{AbortHandle, JoinSet};

use super::compose::SERVICES_PROXY;
use super::helper::protocol::{HelperMode, HelperRequest};
use super::helper::{ENVIRONMENT, Helper, HelperBinary, HelperStreams};
use super::multiplex::{ClientAddress, Multiplexer, READY_MESSAGE, Substream};
use super::setup::ContainerSetup;
use crate::net::{self, Forward, NetworkPolicy, PROXY_ADDRESS, Proxy};
use crate::protocol::setting::Network;
use crate::sandbox::{Purpose, Variables};
use crate::util::text::one_line;

/// The proxy ports of containers that join another's loopback, where the usual port is taken.
pub const JOINED_PROXY_PORTS: Range<u16> = PROXY_ADDRESS.port() + 1..PROXY_ADDRESS.port() + 101;
const START_TIMEOUT: Duration = Duration::from_secs(300);
const PIPE_BYTES: usize = 1 << 16;
const MAX_LOCAL_NAMES: usize = 100;

/// The relay's container ends, and removes itself, when this is dropped.
pub struct ProxyRelay {
    pub proxy: Proxy,
    address: SocketAddr,
    pump: AbortHandle,
}

impl ContainerSetup<'_> {
    /// `None` where nothing needs a relay.
    pub(super) fn policy(&self) -> Option<NetworkPolicy> {
        let open_hosts = &self.spec.open_hosts(&self.launcher.host_access);
        if self.spec.network == Network::Host || self.daemon.binary.is_err() {
            return None;
        }
        match self.spec.network {
            Network::Public => Some(NetworkPolicy::public(open_hosts)),
            Network::Allowlist => Some(NetworkPolicy::allowlist(&self.spec.allowed_hosts, open_hosts)),
            Network::None | Network::Host => {
                (!open_hosts.is_empty()).then(|| NetworkPolicy::allowlist(&[], open_hosts))
            }
        }
    }

    /// The container must be running, and have the helper.
    pub(super) async fn open_relay(&self, container: &str) -> Result<Option<ProxyRelay>> {
        static JOINED: AtomicU16 = AtomicU16::new(0);
        let (Some(policy), Ok(binary)) = (self.policy(), &self.daemon.binary) else { return Ok(None) };
        let proxy = Proxy::new(policy);
        let (address, forwards) = match &self.network_owner {
            None => (PROXY_ADDRESS, proxy.forwards()),
            // The owner's relay already forwards the same ports.
            Some(_) => {
                let offset = JOINED.fetch_add(1, Ordering::Relaxed) % JOINED_PROXY_PORTS.len() as u16;
                (SocketAddr::new(PROXY_ADDRESS.ip(), JOINED_PROXY_PORTS.start + offset), Vec::new())
            }
        };
        let mut addresses: Vec<_> = forwards.iter().map(|forward| forward.address).chain([address]).collect();
        addresses.extend((self.project.is_some() && self.network_owner.is_none()).then_some(SERVICES_PROXY));
        let namespace_owner = self.network_owner.as_ref().map_or(container, |network_owner| &network_owner.container);
        let relay = self.start_relay(binary, namespace_owner, &addresses).await;
        let HelperStreams { input, output, .. } =
            relay.context("cannot start the container that relays the sandbox's connections")?;
        let network_owner = self.network_owner.as_ref().and_then(|network_owner| network_owner.helper.clone());
        let router = Arc::new(Router { proxy: proxy.clone(), forwards, network_owner });
        let pump = tokio::spawn(async move {
            let (multiplexer, outgoing) = Multiplexer::new();
            let mut connections = JoinSet::new();
            let accept = |origin, connection| {
                while connections.try_join_next().is_some() {}
                connections.spawn(router.clone().serve(origin, connection));
            };
            multiplexer.pump(outgoing, output, input, accept).await.ok();
        });
        Ok(Some(ProxyRelay { proxy, address, pump: pump.abort_handle() }))
    }

    /// The relay runs from the task's own image. It shares no process or file with the sandbox, so a command cannot end
    /// it.
    async fn start_relay(
        &self,
        binary: &HelperBinary,
        container: &str,
        addresses: &[SocketAddr],
    ) -> Result<HelperStreams> {
        let needs_route = addresses.iter().any(|address| !address.ip().is_loopback() && *address != SERVICES_PROXY);
        let capabilities = ["NET_BIND_SERVICE"].into_iter().chain(needs_route.then_some("NET_ADMIN"));
        let host_config = HostConfig {
            network_mode: Some(format!("container:{container}")),
            mounts: Some(vec![binary.mount()]),
            cap_drop: Some(vec!["ALL".into()]),
            cap_add: Some(capabilities.map(Into::into).collect()),
            readonly_rootfs: Some(true),
            auto_remove: Some(true),
            ..<_>::default()
        };
        let arguments: Vec<_> = addresses.iter().map(ToString::to_string).collect();
        let config = ContainerCreateBody {
            image: Some(self.image.id.clone()),
            entrypoint: Some(binary.command(HelperMode::Relay, &arguments)),
            env: Some(ENVIRONMENT.map(Into::into).into()),
            host_config: Some(host_config),
            ..<_>::default()
        };
        let relay = self.launcher.create(&self.dir.new_child("relay"), config).await?;
        let api = &self.daemon.api;
        let options =
            AttachContainerOptions { stream: true, stdin: true, stdout: true, stderr: true, ..<_>::default() };
        let AttachContainerResults { output, input } = api.attach_container(&relay, Some(options)).await?;
        api.start_container(&relay, None).await?;
        let mut streams = HelperStreams::new(input, output);
        let mut first_bytes = [0; READY_MESSAGE.len()];
        tokio::time::timeout(START_TIMEOUT, streams.output.read_exact(&mut first_bytes)).await?.ok();
        ensure!(first_bytes == READY_MESSAGE, "{}", one_line(&String::from_utf8_lossy(&streams.errors.lock()), 300));
        Ok(streams)
    }
}

struct Router {
    proxy: Proxy,
    forwards: Vec<Forward>,
    /// The helper of the container that owns the network namespace. That container's processes see this relay's port
    /// too, and must not use it to reach hosts that their own spec denies them.
    network_owner: Option<Arc<Helper>>,
}

impl Router {
    async fn serve(self: Arc<Self>, origin: ClientAddress, connection: Substream) {
        if let Some(network_owner) = &self.network_owner
            && network_owner.ask(&HelperRequest::HasConnection { port: origin.port }).await.unwrap_or(false)
        {
            return;
        }
        let (inner, outer) = tokio::io::duplex(PIPE_BYTES);
        let serve = async {
            match self.forwards.get(usize::from(origin.listener)) {
                Some(forward) => self.proxy.forward(forward, outer).await,
                None => self.proxy.serve(outer).await,
            }
        };
        tokio::join!(connection.join(inner), serve);
    }
}

impl Drop for ProxyRelay {
    fn drop(&mut self) {
        self.pump.abort();
    }
}

impl ProxyRelay {
    /// Fails if the relay has stopped, so that a command which then had no network is not blamed.
    pub fn ensure_open(&self) -> Result<()> {
        ensure!(!self.pump.is_finished(), "the container that relays the sandbox's connections has stopped");
        Ok(())
    }

    /// Adds the proxy variables. Names that `hosts` maps to the container's own loopback bypass the proxy.
    pub fn add_variables(&self, variables: &mut Variables, hosts: &str, purpose: Purpose) {
        let local_names: String = loopback_names(hosts).take(MAX_LOCAL_NAMES).map(|name| format!(",{name}")).collect();
        for (name, value) in net::proxy_variables(self.address, purpose == Purpose::Grade) {
            let value = match variables.get(&name) {
                _ if name.eq_ignore_ascii_case("no_proxy") => value + &local_names,
                Some(options) if name.ends_with("_OPTS") => format!("{options} {value}"),
                _ => value,
            };
            variables.insert(name, value);
        }
    }
}

fn loopback_names(hosts: &str) -> impl Iterator<Item = &str> {
    hosts.lines().flat_map(|line| {
        let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
        let address = words.next().and_then(|word| word.parse::<IpAddr>().ok());
        let is_local = address.is_some_and(|address| address.is_loopback());
        words.filter(move |name| is_local && name.len() < 256 && *name != "localhost")
    })
}
