//! The viewer's server. It serves no file: each page is made from the runs that the plan names.

mod access;
mod hidden_tests;
mod static_site;
mod viewer;

use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware;
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use serde::Deserialize;
use tokio::net::TcpListener;

pub use self::access::Access;
pub use self::static_site::StaticSite;
use self::viewer::NotFound;
pub use self::viewer::Viewer;
use super::page::{self, Part};
use crate::util::disk;

type Shared = State<Arc<Viewer>>;

#[derive(Deserialize)]
struct RunQuery {
    beside: Option<String>,
}

impl Viewer {
    pub async fn serve(self, listener: TcpListener, access: Access) -> Result<()> {
        let pages = Router::new()
            .route("/", get(overview))
            .route("/run/{*id}", get(run))
            .route("/part/{part}/{step}/{number}/{*id}", get(part))
            .route("/viewer.js", get(async || ([(header::CONTENT_TYPE, "text/javascript")], page::SCRIPT)))
            .fallback(async || failure(&NotFound("There is no such page.".into()).into()))
            .with_state(Arc::new(self));
        // The guard takes the token off the path, so it must come before the routes are matched.
        let guard = middleware::from_fn_with_state(Arc::new(access), access::guard);
        let router = Router::new().fallback_service(pages).layer(guard);
        Ok(axum::serve(listener, router).await?)
    }
}

async fn overview(State(viewer): Shared, headers: HeaderMap) -> Response {
    let seen = seen_version(&headers);
    answer(move || viewer.overview(&seen)).await
}

async fn run(
    State(viewer): Shared,
    Path(id): Path<String>,
    Query(query): Query<RunQuery>,
    headers: HeaderMap,
) -> Response {
    // An id has no spaces, and a plus in a query that was typed by hand reads as one.
    let ids: Vec<_> = [id].into_iter().chain(query.beside.map(|id| id.replace(' ', "+"))).collect();
    let seen = seen_version(&headers);
    answer(move || viewer.runs(&ids, &seen)).await
}

async fn part(State(viewer): Shared, Path((part, step, number, id)): Path<(Part, usize, usize, String)>) -> Response {
    answer(move || viewer.part(&id, part, step, number).map(Some)).await
}

/// An open page asks again and again whether its version is still the newest.
fn seen_version(headers: &HeaderMap) -> String {
    headers.get("x-seen-version").and_then(|version| version.to_str().ok()).unwrap_or_default().to_owned()
}

async fn answer(make: impl FnOnce() -> Result<Option<String>> + Send + 'static) -> Response {
    match disk::blocking(make).await {
        Ok(Some(page)) => Html(page).into_response(),
        Ok(None) => StatusCode::NO_CONTENT.into_response(),
        Err(error) => failure(&error),
    }
}

fn failure(error: &anyhow::Error) -> Response {
    let status = if error.is::<NotFound>() { StatusCode::NOT_FOUND } else { StatusCode::INTERNAL_SERVER_ERROR };
    (status, Html(page::failure(&format!("{error:#}"), page::Serving::Still))).into_response()
}
