//! HTTP. A request passes the access check and the limits, and then goes to its route with its body already read,
//! unless that is an upload.

mod access;
mod body;
mod connection;
mod drpc;
mod failure;
mod ingest;
mod subscribe;

use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::extract::{DefaultBodyLimit, Query};
use axum::http::{HeaderValue, Method, Request, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use axum::{Extension, Json, Router};
use hyper::body::Incoming;
use hyper::service::Service as _;
use hyper_util::service::TowerToHyperService;
use serde::Deserialize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::net::Arrivals;
use crate::{Backend, Front, Logs, Protocol, Service, control, monitor, net, nimbus};
use access::{Need, Way};
pub(crate) use body::Upload;
pub(crate) use failure::{Failure, json_response};

pub(crate) type Routes<S = Service> = Vec<(&'static str, MethodRouter<Arc<S>>)>;

const DRPC: &str = "/drpc/";
const HEALTH: &str = "/health";

/// Those of an engine that need the admin token. Nimbus has the same paths.
fn routes(is_behind_nimbus: bool) -> Routes {
    let own: Routes = vec![("/ingest/{table}", post(ingest::ingest)), ("/subscribe/{view}", get(subscribe::subscribe))];
    own.into_iter().chain(control::routes(is_behind_nimbus)).chain(monitor::routes()).collect()
}

/// Those that need the admin token, and neither an engine nor a cluster.
fn front_routes<S: Send + Sync + 'static>() -> Routes<S> {
    vec![("/", get(async || monitor::sign_in_page())), ("/ui/{file}", get(monitor::file)), ("/api/v1/logs", get(logs))]
}

/// Every path that is served over HTTP, with `{name}` for what varies.
pub fn paths() -> Vec<&'static str> {
    let paths = routes(false).into_iter().chain(front_routes()).map(|(path, _)| path);
    paths.chain([HEALTH, "/drpc/{function}/{*args}"]).collect()
}

/// Runs work that may block on a thread of its own.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    tokio::task::spawn_blocking(work).await.map_err(|_| Failure::bug())?
}

/// A request's share of the limits, as an extension. Work that goes on after its client has left should keep it.
#[derive(Clone)]
pub(crate) struct Admitted {
    _permits: Arc<Vec<OwnedSemaphorePermit>>,
}

struct Site {
    backend: Backend,
    router: TowerToHyperService<Router>,
    is_loopback: bool,
    /// A permit for each byte.
    buffers: Arc<Semaphore>,
}

pub(crate) async fn serve(arrivals: Arrivals, backend: Backend) {
    let front = backend.front();
    let router = match &backend {
        Backend::Engine(service) => router(routes(front.is_behind_nimbus()), service),
        Backend::Cluster(gateway) => router(nimbus::routes(), gateway),
    };
    let site = Arc::new(Site {
        backend: backend.clone(),
        router: TowerToHyperService::new(router),
        is_loopback: arrivals.is_loopback(),
        buffers: Arc::new(Semaphore::new(front.settings.limits.buffered_bytes_max)),
    });
    let converse = |stream, admission| connection::serve(stream, admission, site.clone());
    net::accept(arrivals, front, Protocol::Http, converse).await
}

fn router<S: Send + Sync + 'static>(routes: Routes<S>, state: &Arc<S>) -> Router {
    (routes.into_iter().chain(front_routes()))
        .fold(Router::new(), |router, (path, route)| router.route(path, route))
        .fallback(async || Failure::new(StatusCode::NOT_FOUND, "there is no such path"))
        .method_not_allowed_fallback(async |method: Method| not_allowed(&method))
        .layer(DefaultBodyLimit::disable())
        .with_state(state.clone())
}

fn not_allowed(method: &Method) -> Failure {
    Failure::new(StatusCode::METHOD_NOT_ALLOWED, format!("this path does not take {method}"))
}

impl Site {
    fn front(&self) -> &Front {
        self.backend.front()
    }

    async fn answer(&self, request: Request<Incoming>, way: Way) -> Response {
        let (began, front) = (Instant::now(), self.front());
        let (need, protocol) = match request.uri().path() {
            path if path.starts_with(DRPC) => (Need::Call, Protocol::Drpc),
            HEALTH => (Need::Nothing, Protocol::Http),
            _ => (Need::Admin, Protocol::Http),
        };
        let check = |tokens| access::check(&front.settings, tokens, way, need, request.headers());
        let answer = match (front.tokens.as_ref().map_or(Ok(()), check), need) {
            (Err(refusal), _) if refusal.status == StatusCode::UNAUTHORIZED && wants_page(&request) => {
                let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
                Ok(guarded((refusal.status, challenge, monitor::sign_in_page()).into_response()))
            }
            (Err(refusal), _) => Err(refusal),
            (Ok(()), Need::Nothing) => Ok("ok\n".into_response()),
            // Calls are many and small, so they skip the router.
            (Ok(()), Need::Call) => drpc::answer(&self.backend, request).await,
            (Ok(()), Need::Admin) => Box::pin(self.route(request)).await.map(guarded),
        };
        let response = answer.unwrap_or_else(Failure::into_response);
        front.counters.record(protocol, began, response.status().as_u16() < 400);
        response
    }

    async fn route(&self, request: Request<Incoming>) -> Result<Response, Failure> {
        let ((mut head, body), limits) = (request.into_parts(), &self.front().settings.limits);
        let is_ingest = head.uri.path().starts_with("/ingest/");
        let bytes_max = if is_ingest { limits.ingest_bytes_max } else { limits.body_bytes_max };
        let mut buffered: Option<OwnedSemaphorePermit> = None;
        let reserve = |bytes| {
            let full = |_| Failure::busy(format!("bodies of {} bytes are in memory", limits.buffered_bytes_max));
            let mut permit = self.buffers.clone().try_acquire_many_owned(bytes as u32).map_err(full)?;
            buffered.take().into_iter().for_each(|earlier| permit.merge(earlier));
            buffered = Some(permit);
            Ok(())
        };
        let body = match control::is_upload(head.uri.path()) {
            true => Body::new(body),
            false => body::read(body, bytes_max.min(limits.buffered_bytes_max), limits, reserve).await?.into(),
        };
        let admitted = Admitted { _permits: Arc::new(buffered.into_iter().chain([self.front().admit()?]).collect()) };
        head.extensions.insert(admitted.clone());
        head.extensions.insert(self.front().logs.clone());
        let Ok(response) = self.router.call(Request::from_parts(head, body)).await;
        Ok(response)
    }
}

fn wants_page(request: &Request<Incoming>) -> bool {
    let accept = request.headers().get(header::ACCEPT).and_then(|accept| accept.to_str().ok());
    request.method() == Method::GET && request.uri().path() == "/" && accept.is_some_and(|it| it.contains("text/html"))
}

/// Keeps a response out of frames and caches, and from being taken for another type.
fn guarded(mut response: Response) -> Response {
    for (name, value) in [
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::X_FRAME_OPTIONS, "DENY"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

#[derive(Deserialize)]
struct LogQuery {
    topology: Option<String>,
    #[serde(default)]
    after: u64,
    #[serde(default)]
    search: String,
    limit: Option<usize>,
}

async fn logs(Extension(logs): Extension<Arc<Logs>>, Query(query): Query<LogQuery>) -> Result<Response, Failure> {
    blocking(move || {
        let LogQuery { topology, after, search, limit } = query;
        let topology = topology.as_deref().filter(|name| !name.is_empty());
        let lines = logs.read(topology, after, &search, limit.unwrap_or(500));
        Ok(Json(serde_json::json!({ "lines": lines })).into_response())
    })
    .await
}
