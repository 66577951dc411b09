//! Makes the connections that a policy admits, directly or through the user's own proxy.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use futures_util::future::select_ok;
use http_body_util::Empty;
use hyper::header::{HOST, PROXY_AUTHORIZATION};
use hyper::http::uri::Scheme;
use hyper::{Request, Uri};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{sleep, timeout};

use super::hosts::{Destination, Host};
use super::machine::LocalAddresses;
use super::policy::{NetworkPolicy, RefusalReason};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// Behind a proxy there may be no name server to answer.
const LOOKUP_TIMEOUT_BEHIND_PROXY: Duration = Duration::from_secs(2);
/// The wait before a name's next address is tried too, as in RFC 8305.
const NEXT_ADDRESS_DELAY: Duration = Duration::from_millis(250);

static USER_PROXIES: LazyLock<Matcher> = LazyLock::new(Matcher::from_env);

pub trait ByteStream: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> ByteStream for T {}

pub enum DialError {
    Refused(RefusalReason),
    Unreachable(anyhow::Error),
}

pub enum DialRoute {
    /// The addresses that passed the policy. The name is not looked up again, since it could then resolve to others.
    Direct(Vec<SocketAddr>),
    UserProxy(Box<Intercept>),
}

impl From<anyhow::Error> for DialError {
    fn from(error: anyhow::Error) -> Self {
        Self::Unreachable(error)
    }
}

fn user_proxy(destination: &Destination, scheme: &Scheme) -> Option<Box<Intercept>> {
    let uri: Uri = format!("{scheme}://{destination}/").parse().ok()?;
    USER_PROXIES.intercept(&uri).filter(|_| !destination.host.is_loopback()).map(Box::new)
}

async fn look_up(Destination { host, port }: &Destination) -> Result<Vec<SocketAddr>> {
    let addresses: Vec<IpAddr> = match host {
        Host::Address(address) => vec![*address],
        Host::Name(_) if host.is_loopback() => vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()],
        Host::Name(name) => return Ok(lookup_host((name.as_str(), *port)).await?.collect()),
    };
    Ok(addresses.into_iter().map(|address| SocketAddr::new(address, *port)).collect())
}

impl DialRoute {
    /// `scheme` picks between the user's `http_proxy` and `https_proxy`.
    pub async fn find(policy: &NetworkPolicy, destination: &Destination, scheme: &Scheme) -> Result<Self, DialError> {
        let by_name = policy.check_name(destination);
        if matches!(destination.host, Host::Name(_)) && !policy.has_addresses() {
            by_name.map_err(DialError::Refused)?;
        }
        let proxy = user_proxy(destination, scheme);
        let lookup_timeout = if proxy.is_some() { LOOKUP_TIMEOUT_BEHIND_PROXY } else { CONNECT_TIMEOUT };
        let Ok(Ok(addresses)) = timeout(lookup_timeout, look_up(destination)).await else {
            by_name.map_err(DialError::Refused)?;
            return Ok(Self::UserProxy(proxy.context("its name cannot be resolved")?));
        };
        let machine = LocalAddresses::read();
        let mut admitted = Vec::new();
        let mut refusal = None;
        for address in addresses {
            match policy.check_address(destination, address.ip(), |form| machine.owns(form)) {
                Ok(()) => admitted.push(address),
                Err(reason) => refusal = refusal.or(Some(reason)),
            }
        }
        let is_here = admitted.iter().any(|address| machine.owns(address.ip()));
        match (proxy.filter(|_| !is_here), refusal) {
            // The user's proxy picks the address itself, so every one must be admitted.
            (Some(_), Some(reason)) => Err(DialError::Refused(reason)),
            (Some(proxy), None) => Ok(Self::UserProxy(proxy)),
            (None, Some(reason)) if admitted.is_empty() => Err(DialError::Refused(reason)),
            (None, _) => Ok(Self::Direct(admitted)),
        }
    }

    /// A connection to the destination, or to the user's proxy.
    pub async fn connect(&self) -> Result<TcpStream> {
        let proxy = match self {
            Self::Direct(addresses) => return connect_to_any(addresses).await,
            Self::UserProxy(proxy) => proxy.uri(),
        };
        ensure!(proxy.scheme() == Some(&Scheme::HTTP), "the proxy outside the sandbox is not an http:// one");
        let host = proxy.host().unwrap_or_default().parse().map_err(anyhow::Error::msg)?;
        let proxy = Destination { host, port: proxy.port_u16().unwrap_or(80) };
        let connected = async { connect_to_any(&look_up(&proxy).await?).await };
        connected.await.context("the proxy outside the sandbox does not answer")
    }

    /// A stream of bytes to the destination itself.
    pub async fn tunnel(&self, destination: &Destination) -> Result<Box<dyn ByteStream>> {
        let stream = self.connect().await?;
        let Self::UserProxy(proxy) = self else { return Ok(Box::new(stream)) };
        let mut request = Request::connect(destination.to_string()).header(HOST, destination.to_string());
        if let Some(login) = proxy.basic_auth() {
            request = request.header(PROXY_AUTHORIZATION, login);
        }
        let mut client = hyper::client::conn::http1::Builder::new();
        let (mut sender, connection) = client.title_case_headers(true).handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection.with_upgrades());
        let response = timeout(CONNECT_TIMEOUT, sender.send_request(request.body(Empty::<Bytes>::new())?)).await??;
        ensure!(response.status().is_success(), "the proxy outside the sandbox answered {}", response.status());
        Ok(Box::new(TokioIo::new(hyper::upgrade::on(response).await?)))
    }
}

/// Connects to a host from `--allow-host`. It tries a direct connection first, as its client would outside a sandbox,
/// and then the user's proxy.
pub async fn reach_open_host(destination: &Destination) -> Result<Box<dyn ByteStream>> {
    let direct = async { DialRoute::Direct(look_up(destination).await?).tunnel(destination).await };
    match (direct.await, user_proxy(destination, &Scheme::HTTPS)) {
        (Err(_), Some(proxy)) => DialRoute::UserProxy(proxy).tunnel(destination).await,
        (direct, _) => direct,
    }
}

async fn connect_to_any(addresses: &[SocketAddr]) -> Result<TcpStream> {
    ensure!(!addresses.is_empty(), "its name has no address");
    let attempts = addresses.iter().zip(0..).map(|(address, turn)| {
        Box::pin(async move {
            if turn > 0 {
                sleep(NEXT_ADDRESS_DELAY * turn).await;
            }
            TcpStream::connect(address).await
        })
    });
    let (stream, _) = timeout(CONNECT_TIMEOUT, select_ok(attempts)).await.map_err(|_| anyhow!("it timed out"))??;
    stream.set_nodelay(true)?;
    Ok(stream)
}
