//! The HTTP proxy through which all of a sandbox's connections go. Each kind of sandbox hands it the clients' streams.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::ext::ReasonPhrase;
use hyper::header::{CONNECTION, HOST, HeaderMap, HeaderValue, PROXY_AUTHORIZATION};
use hyper::http::uri::Scheme;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode, Uri};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, copy_bidirectional};
use tokio::sync::Semaphore;
use tracing::debug;

use super::dial::{ByteStream, DialError, DialRoute, reach_open_host};
use super::hosts::Destination;
use super::policy::{Forward, NetworkPolicy, Refusal};

const MAX_CONNECTIONS: usize = 512;
const MAX_HEADER_BYTES: usize = 64 * 1024;
const HEADER_TIMEOUT: Duration = Duration::from_secs(60);
/// How many different refusals are kept until they are taken.
const MAX_REFUSALS: usize = 20;

const TOO_MANY: &[u8] = b"HTTP/1.1 503 The sandbox has too many open connections\r\nContent-Length: 0\r\n\r\n";
const USAGE: &str = "this proxy takes CONNECT HOST:PORT, or a request for an http:// URL";

/// Headers that are meant for one connection, beside those that `Connection` names.
const HOP_BY_HOP: [&str; 7] =
    ["connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection", "te", "upgrade"];

type ProxyResponse = Response<Either<Incoming, Full<Bytes>>>;

/// The client's side and the destination's, once a CONNECT is granted.
type Tunnel = (OnUpgrade, Box<dyn ByteStream>);

/// One sandbox's proxy. Its clones share their limit and their refusals.
#[derive(Clone)]
pub struct Proxy(Arc<State>);

struct State {
    policy: NetworkPolicy,
    connections: Semaphore,
    refusals: Mutex<Vec<Refusal>>,
}

impl Proxy {
    pub fn new(policy: NetworkPolicy) -> Self {
        Self(Arc::new(State { policy, connections: Semaphore::new(MAX_CONNECTIONS), refusals: Mutex::default() }))
    }

    /// Where the sandbox must listen, beside the proxy's own address, for [`Self::forward`].
    pub fn forwards(&self) -> Vec<Forward> {
        self.0.policy.forwards()
    }

    /// The refusals since the last call, without repeats.
    pub fn take_refusals(&self) -> Vec<Refusal> {
        std::mem::take(&mut self.0.refusals.lock())
    }

    /// Serves one client's connection to its end. Dropping the future closes it.
    pub async fn serve(&self, mut client: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) {
        let Ok(_permit) = self.0.connections.try_acquire() else {
            debug!("the proxy refused a connection, since the sandbox has {MAX_CONNECTIONS} open");
            client.write_all(TOO_MANY).await.ok();
            return;
        };
        let tunnel = Mutex::new(None);
        let service = service_fn(|request| async { Ok::<_, Infallible>(self.answer(request, &tunnel).await) });
        let mut server = hyper::server::conn::http1::Builder::new();
        server.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(MAX_HEADER_BYTES);
        server.preserve_header_case(true).auto_date_header(false);
        server.serve_connection(TokioIo::new(client), service).with_upgrades().await.ok();
        if let Some((upgrade, mut destination)) = tunnel.into_inner()
            && let Ok(client) = upgrade.await
        {
            copy_bidirectional(&mut TokioIo::new(client), &mut destination).await.ok();
        }
    }

    /// Joins a connection to a forwarded port with the host that the user opened, until either ends it.
    pub async fn forward(&self, forward: &Forward, mut client: impl AsyncRead + AsyncWrite + Unpin) {
        let Ok(_permit) = self.0.connections.try_acquire() else { return };
        match reach_open_host(&forward.destination).await {
            Ok(mut destination) => drop(copy_bidirectional(&mut client, &mut destination).await),
            Err(error) => debug!(destination = %forward.destination, "the proxy cannot forward a port: {error:#}"),
        }
    }

    async fn answer(&self, request: Request<Incoming>, tunnel: &Mutex<Option<Tunnel>>) -> ProxyResponse {
        let Some(destination) = destination_of(&request) else { return error_response(StatusCode::BAD_REQUEST, USAGE) };
        match self.execute(request, &destination, tunnel).await {
            Ok(answer) => answer,
            Err(DialError::Unreachable(error)) => {
                debug!(%destination, "the proxy cannot connect: {error:#}");
                error_response(StatusCode::BAD_GATEWAY, &format!("cannot reach {destination}: {error:#}"))
            }
            Err(DialError::Refused(reason)) => {
                let refusal = Refusal { destination: destination.to_string(), reason };
                let answer = error_response(StatusCode::FORBIDDEN, &refusal.to_string());
                let mut refusals = self.0.refusals.lock();
                if refusals.len() < MAX_REFUSALS && !refusals.contains(&refusal) {
                    debug!(%destination, ?reason, "the proxy refused a connection");
                    refusals.push(refusal);
                }
                answer
            }
        }
    }

    async fn execute(
        &self,
        request: Request<Incoming>,
        destination: &Destination,
        tunnel: &Mutex<Option<Tunnel>>,
    ) -> Result<ProxyResponse, DialError> {
        if request.method() != Method::CONNECT {
            let route = DialRoute::find(&self.0.policy, destination, &Scheme::HTTP).await?;
            return Ok(forward_request(request, destination, &route).await?);
        }
        let route = DialRoute::find(&self.0.policy, destination, &Scheme::HTTPS).await?;
        let stream = route.tunnel(destination).await?;
        *tunnel.lock() = Some((hyper::upgrade::on(request), stream));
        Ok(Response::new(Either::Right(Full::default())))
    }
}

fn destination_of(request: &Request<Incoming>) -> Option<Destination> {
    let uri = request.uri();
    let port = match *request.method() {
        Method::CONNECT => uri.port_u16()?,
        // The response to TRACE would echo the login for the user's proxy.
        Method::TRACE => return None,
        _ if uri.scheme() == Some(&Scheme::HTTP) => uri.port_u16().unwrap_or(80),
        _ => return None,
    };
    Some(Destination { host: uri.host()?.parse().ok()?, port })
}

/// Forwards a plain HTTP request. Its `Host` header is replaced by the host that the policy checked.
async fn forward_request(
    mut request: Request<Incoming>,
    destination: &Destination,
    route: &DialRoute,
) -> Result<ProxyResponse> {
    let authority = if destination.port == 80 { destination.host.to_string() } else { destination.to_string() };
    let path = request.uri().path_and_query().map_or("/", |path| path.as_str()).to_owned();
    remove_hop_by_hop(request.headers_mut());
    request.headers_mut().insert(HOST, HeaderValue::from_str(&authority)?);
    let mut target = Uri::builder().path_and_query(path);
    if let DialRoute::UserProxy(proxy) = route {
        target = target.scheme(Scheme::HTTP).authority(authority);
        request.headers_mut().extend(proxy.basic_auth().map(|login| (PROXY_AUTHORIZATION, login.clone())));
    }
    *request.uri_mut() = target.build()?;
    let stream = TokioIo::new(route.connect().await?);
    let mut client = hyper::client::conn::http1::Builder::new();
    let (mut sender, connection) = client.preserve_header_case(true).handshake(stream).await?;
    // This task ends when the response has been read or dropped.
    tokio::spawn(connection);
    let mut response = sender.send_request(request).await?;
    remove_hop_by_hop(response.headers_mut());
    Ok(response.map(Either::Left))
}

fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let lists = headers.get_all(CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let named: Vec<_> = lists.flat_map(|list| list.split(',')).map(|name| name.trim().to_owned()).collect();
    for name in named.iter().map(String::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
}

/// The text is in the status line too, which is all that most clients show of a failed CONNECT.
fn error_response(status: StatusCode, text: &str) -> ProxyResponse {
    let mut answer = Response::new(Either::Right(Full::from(format!("{text}\n"))));
    *answer.status_mut() = status;
    if let Ok(phrase) = ReasonPhrase::try_from(text.as_bytes()) {
        answer.extensions_mut().insert(phrase);
    }
    answer
}
