//! A bubblewrap sandbox's private loopback, on which the harness listens as the proxy and for each forwarded port.

#[cfg_attr(not(target_os = "linux"), path = "network/unsupported.rs")]
pub mod namespace;
pub mod sockets;

use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use rustix::process::Pid;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::{JoinSet, spawn_blocking};
use tracing::debug;

use self::sockets::SocketKind;
use super::channel::Channel;
use crate::net::{PROXY_ADDRESS, Proxy};

const BACKLOG: u32 = 1024;
/// The pause after `accept` fails, as it does when file descriptors run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// One sandbox's handle on a loopback. The listeners and their connections close when the last handle is dropped.
pub struct Loopback {
    listeners: Arc<JoinSet<()>>,
    joined: JoinedSandboxes,
    _own_entry: Option<Arc<JoinedSandbox>>,
}

/// A sandbox that has joined another's loopback.
struct JoinedSandbox {
    process: Pid,
    proxy: Proxy,
}

#[derive(Clone, Default)]
struct JoinedSandboxes(Arc<Mutex<Vec<Weak<JoinedSandbox>>>>);

impl Loopback {
    /// The sockets that the guest must hand out for [`Self::open`], in order.
    pub fn sockets_for(proxy: &Proxy) -> Vec<SocketKind> {
        let addresses = proxy.forwards().into_iter().map(|forward| forward.address).chain([PROXY_ADDRESS]);
        let kinds = |address: SocketAddr| {
            let netlink = (!address.ip().is_loopback()).then_some(SocketKind::Netlink);
            netlink.into_iter().chain([if address.is_ipv4() { SocketKind::Ipv4 } else { SocketKind::Ipv6 }])
        };
        addresses.flat_map(kinds).collect()
    }

    pub async fn open(proxy: &Proxy, guest: &Channel) -> Result<Self> {
        let mut listeners = JoinSet::new();
        for forward in proxy.forwards() {
            let listener = listen(forward.address, guest).await?;
            let proxy = proxy.clone();
            listeners.spawn(accept(listener, move |client| {
                let proxy = proxy.clone();
                let forward = forward.clone();
                async move { proxy.forward(&forward, client).await }
            }));
        }
        let joined = JoinedSandboxes::default();
        let own = proxy.clone();
        let others = joined.clone();
        listeners.spawn(accept(listen(PROXY_ADDRESS, guest).await?, move |client| {
            let own = own.clone();
            let others = others.clone();
            async move { others.proxy_for(&client).await.unwrap_or(own).serve(client).await }
        }));
        Ok(Self { listeners: Arc::new(listeners), joined, _own_entry: None })
    }

    /// From now on `proxy` serves the connections of that child of the harness and its descendants, and no others.
    pub fn share_with(&self, process: Pid, proxy: &Proxy) -> Self {
        let entry = Arc::new(JoinedSandbox { process, proxy: proxy.clone() });
        self.joined.0.lock().push(Arc::downgrade(&entry));
        Self { listeners: self.listeners.clone(), joined: self.joined.clone(), _own_entry: Some(entry) }
    }
}

impl JoinedSandboxes {
    /// Finds the sandbox whose processes hold the client's socket. Unlike a proxy password, that works with every
    /// client.
    async fn proxy_for(&self, client: &TcpStream) -> Option<Proxy> {
        let joined: Vec<_> = self.0.lock().iter().filter_map(Weak::upgrade).collect();
        if joined.is_empty() {
            return None;
        }
        let port = client.peer_addr().ok()?.port();
        let is_holder =
            move |one: &Arc<JoinedSandbox>| sockets::has_connection(one.process, port, PROXY_ADDRESS.port());
        let holder = spawn_blocking(move || joined.into_iter().find(is_holder)).await.ok()??;
        Some(holder.proxy.clone())
    }
}

async fn listen(address: SocketAddr, guest: &Channel) -> Result<TcpListener> {
    let context = || format!("cannot listen on {address} in the sandbox");
    if !address.ip().is_loopback() {
        namespace::add_address(guest.receive_socket().await?, address.ip()).with_context(context)?;
    }
    bind(guest.receive_socket().await?, address).with_context(context)
}

fn bind(socket: OwnedFd, address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = std::net::TcpStream::from(socket);
    socket.set_nonblocking(true)?;
    socket.set_nodelay(true)?;
    let socket = TcpSocket::from_std_stream(socket);
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

async fn accept<F: Future<Output = ()> + Send + 'static>(listener: TcpListener, serve: impl Fn(TcpStream) -> F) {
    let mut connections = JoinSet::new();
    loop {
        match listener.accept().await {
            Ok((client, _)) => drop(connections.spawn(serve(client))),
            Err(error) => {
                debug!("the proxy cannot accept a connection: {error}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
        while connections.try_join_next().is_some() {}
    }
}
