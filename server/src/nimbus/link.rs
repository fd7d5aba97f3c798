//! The way to one coordinator process, with the connections that are kept open to it.

use std::io;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::FromRequest;
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, Request, Response, Uri};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use tine_cluster::{Errand, Secret, Worker};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::http::Failure;

/// All that a coordinator reads. The token is not among them.
const HEADERS: [&str; 5] = ["accept", "content-type", "content-encoding", "idempotency-key", "last-event-id"];
/// Each knock takes a thread, which a frozen coordinator keeps for seconds.
const KNOCKS_AT_ONCE: usize = 16;

/// A request for a coordinator.
pub(crate) struct Passed {
    method: Method,
    pub uri: Uri,
    headers: HeaderMap,
    pub body: Bytes,
    /// Whether it does no harm to carry it out twice.
    pub is_repeatable: bool,
    /// How long its answer may take to begin.
    pub patience: Option<Duration>,
}

impl Passed {
    pub fn of(head: &Parts, body: Bytes) -> Self {
        let kept = HEADERS.iter().filter_map(|name| Some((name.parse().ok()?, head.headers.get(*name)?.clone())));
        let uri = head.uri.path_and_query().cloned().map(Uri::from).unwrap_or_default();
        Self { uri, headers: kept.collect(), ..Self::new(head.method.clone(), &[], body) }
    }

    /// Each part of `path` is one segment, whatever it holds. One that is too long for a URL leads nowhere.
    pub fn new(method: Method, path: &[&str], body: Bytes) -> Self {
        let path: String = path.iter().map(|part| format!("/{}", encoded(part))).collect();
        let (uri, is_repeatable) = (path.parse().unwrap_or_default(), method.is_safe());
        Self { method, uri, headers: HeaderMap::new(), body, is_repeatable, patience: None }
    }

    pub fn get(path: &'static str) -> Self {
        Self { uri: Uri::from_static(path), ..Self::new(Method::GET, &[], Bytes::new()) }
    }

    pub fn post(path: &'static str, body: Bytes) -> Self {
        Self { uri: Uri::from_static(path), ..Self::new(Method::POST, &[], body) }
    }

    fn request(&self) -> Request<Full<Bytes>> {
        let mut request = Request::new(Full::new(self.body.clone()));
        (*request.method_mut(), *request.uri_mut()) = (self.method.clone(), self.uri.clone());
        *request.headers_mut() = self.headers.clone();
        request
    }
}

pub(super) fn encoded(text: &str) -> impl std::fmt::Display {
    const RESERVED: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
    utf8_percent_encode(text, RESERVED)
}

impl<S: Sync> FromRequest<S> for Passed {
    type Rejection = Failure;

    async fn from_request(request: axum::extract::Request, _: &S) -> Result<Self, Failure> {
        let (head, body) = request.into_parts();
        let body = body.collect().await.map_err(|error| Failure::bad_request(error.to_string()))?;
        Ok(Self::of(&head, body.to_bytes()))
    }
}

/// Why a request has no answer.
pub(super) enum Miss {
    Unsent(String),
    /// It may have been carried out.
    Unanswered(String),
}

pub(crate) struct Link {
    secret: Secret,
    topology_id: String,
    pub worker: Worker,
    /// The latest to be used is last. Those whose answers are still coming are here too.
    connections: Mutex<Vec<SendRequest<Full<Bytes>>>>,
    knocks: Semaphore,
    /// Ends its connections, which a frozen process or a lost machine would leave open.
    pub gone: CancellationToken,
    /// It did not answer when it was last asked for its outline, so others do not wait for it.
    pub is_silent: AtomicBool,
}

impl Link {
    pub(super) fn new(secret: Secret, topology_id: String, worker: Worker) -> Self {
        let (connections, gone, is_silent) = Default::default();
        Self { secret, topology_id, worker, connections, knocks: Semaphore::new(KNOCKS_AT_ONCE), gone, is_silent }
    }

    pub async fn knock(&self, errand: fn(String) -> Errand) -> io::Result<TcpStream> {
        let (secret, address, errand) = (self.secret.clone(), self.worker.address, errand(self.topology_id.clone()));
        let knocking = async {
            let _turn = self.knocks.acquire().await;
            tokio::task::spawn_blocking(move || secret.knock(address, &errand)).await?
        };
        let stream = self.gone.run_until_cancelled(knocking).await.ok_or(io::ErrorKind::ConnectionAborted)??;
        stream.set_nonblocking(true)?;
        TcpStream::from_std(stream)
    }

    async fn connection(&self) -> io::Result<SendRequest<Full<Bytes>>> {
        if let Some(idle) = self.idle() {
            return Ok(idle);
        }
        let stream = TokioIo::new(self.knock(Errand::Http).await?);
        let (sender, connection) = http1::handshake(stream).await.map_err(io::Error::other)?;
        tokio::spawn(self.gone.child_token().run_until_cancelled_owned(connection));
        Ok(sender)
    }

    fn idle(&self) -> Option<SendRequest<Full<Bytes>>> {
        let mut all = self.connections.lock();
        let Some(latest) = all.iter().rposition(SendRequest::is_ready) else {
            all.retain(|sender| !sender.is_closed());
            return None;
        };
        Some(all.remove(latest))
    }

    pub(super) async fn send(&self, passed: &Passed) -> Result<Response<Incoming>, Miss> {
        let unreachable =
            |error| Miss::Unsent(format!("its coordinator at {} is silent: {error}", self.worker.address));
        let mut sender = self.connection().await.map_err(unreachable)?;
        match sender.try_send_request(passed.request()).await {
            Ok(response) => {
                self.connections.lock().push(sender);
                Ok(response)
            }
            Err(mut error) => {
                let cause = format!("its coordinator at {} ended before it answered", self.worker.address);
                Err(if error.take_message().is_some() { Miss::Unsent(cause) } else { Miss::Unanswered(cause) })
            }
        }
    }

    /// The whole answer, if it comes in time.
    pub(super) async fn ask(&self, passed: &Passed, patience: Duration) -> Option<Result<Bytes, Failure>> {
        let asking = async { Some(whole(self.send(passed).await.ok()?.map(axum::body::Body::new)).await) };
        tokio::time::timeout(patience, asking).await.ok()?
    }

    pub(super) async fn ask_json<T: DeserializeOwned>(&self, passed: &Passed, patience: Duration) -> Option<T> {
        serde_json::from_slice(&self.ask(passed, patience).await?.ok()?).ok()
    }
}

/// An answer's body, or the failure that it tells of.
pub(super) async fn whole(response: axum::response::Response) -> Result<Bytes, Failure> {
    let status = response.status();
    let body = response.into_body().collect().await;
    let body = body.map_err(|_| Failure::unavailable("the coordinator ended in the middle of its answer"))?.to_bytes();
    if status.is_success() {
        return Ok(body);
    }
    let told: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
    Err(Failure::new(status, told["errorMessage"].as_str().map_or_else(|| status.to_string(), Into::into)))
}
