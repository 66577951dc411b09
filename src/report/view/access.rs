//! Who may read the viewer's pages: only a browser that has the token in its address.

use std::io::Read;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, Uri, header, uri::Authority};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

const CONTENT_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; script-src 'self'; \
                              connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// The token is the first part of every path. A cookie would also go to every other port of this machine.
pub struct Access {
    token: String,
    mask: Box<dyn Fn(&str) -> String + Send + Sync>,
}

impl Access {
    /// `mask` takes the secrets out of a page, which may show a workspace's files.
    pub fn new(mask: impl Fn(&str) -> String + Send + Sync + 'static) -> Result<Self> {
        let mut random = [0; 16];
        let read = std::fs::File::open("/dev/urandom").and_then(|mut source| source.read_exact(&mut random));
        read.context("cannot read /dev/urandom")?;
        Ok(Self { token: hex::encode(random), mask: Box::new(mask) })
    }

    pub fn token(&self) -> &str {
        &self.token
    }

    /// The address without the token, if it has it.
    fn admit(&self, uri: &Uri) -> Option<Uri> {
        let path = uri.path().strip_prefix('/')?;
        let (token, page) = path.split_once('/').unwrap_or((path, ""));
        // Hashes are compared in constant time.
        let is_right = blake3::hash(token.as_bytes()) == blake3::hash(self.token.as_bytes());
        let query = uri.query().map_or(String::new(), |query| format!("?{query}"));
        is_right.then(|| format!("/{page}{query}").parse().ok())?
    }

    /// Quotes in a page's text are escaped, so only its own links match.
    fn finish(&self, page: &str) -> String {
        let with_token =
            |page: String, name| page.replace(&format!(" {name}=\"/"), &format!(" {name}=\"/{}/", self.token));
        ["href", "src", "action"].into_iter().fold((self.mask)(page), with_token)
    }
}

/// Another site can point its own name at 127.0.0.1, and the browser then sends that name.
/// The port may be any, since a tunnel changes it.
fn is_local(host: Authority) -> bool {
    !host.as_str().contains('@') && ["127.0.0.1", "localhost", "[::1]"].contains(&&*host.host().to_lowercase())
}

pub async fn guard(State(access): State<Arc<Access>>, mut request: Request, next: Next) -> Response {
    let host = request.headers().get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    if !host.is_some_and(is_local) {
        return (StatusCode::FORBIDDEN, "The viewer answers only to localhost and 127.0.0.1.\n").into_response();
    }
    let Some(uri) = access.admit(request.uri()) else {
        return (StatusCode::FORBIDDEN, "Open the whole address that `looparena view` printed.\n").into_response();
    };
    *request.uri_mut() = uri;
    let (mut head, body) = next.run(request).await.into_parts();
    let Ok(page) = axum::body::to_bytes(body, usize::MAX).await else {
        return StatusCode::INTERNAL_SERVER_ERROR.into_response();
    };
    let headers = [
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-cache"),
        (header::REFERRER_POLICY, "no-referrer"),
    ];
    head.headers.extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    head.headers.remove(header::CONTENT_LENGTH);
    Response::from_parts(head, Body::from(access.finish(&String::from_utf8_lossy(&page))))
}
