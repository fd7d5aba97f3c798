//! Passing a request on to a topology's coordinator, and holding it while there is none.

use std::time::Duration;

use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::Response;
use tine_cluster::Errand;
use tine_engine::Error;
use tokio::net::TcpStream;
use tokio::sync::SemaphorePermit;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::Gateway;
use super::link::{Miss, Passed};
use crate::http::Failure;

const HOLD_MAX: Duration = Duration::from_secs(20);
/// A supervisor that is started together with its Nimbus has this long to join.
const SUPERVISOR_PATIENCE: Duration = Duration::from_secs(2);
/// A coordinator can fail and recover with no change in ZooKeeper.
const RETRY_DELAY: Duration = Duration::from_millis(100);

/// One request's wait for a topology.
pub(super) struct Hold<'a> {
    gateway: &'a Gateway,
    since: Option<Instant>,
    patience: Duration,
    /// Whether the request has one of the places of `requests_max`.
    is_admitted: bool,
    place: Option<SemaphorePermit<'a>>,
}

impl<'a> Hold<'a> {
    pub fn new(gateway: &'a Gateway) -> Self {
        Self { gateway, since: None, patience: HOLD_MAX, is_admitted: true, place: None }
    }

    /// For what has only a connection to lose, such as a DRPC call.
    pub fn unadmitted(gateway: &'a Gateway) -> Self {
        Self { is_admitted: false, ..Self::new(gateway) }
    }

    pub fn lasting(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Waits a little, unless it is time to give up on the topology.
    pub async fn pause(&mut self, name: &str, cause: Option<String>) -> Result<(), Failure> {
        let (gateway, waited) = (self.gateway, self.since.get_or_insert_with(Instant::now).elapsed());
        let (mut maps, map) = (gateway.map.subscribe(), gateway.map());
        let entry = map.living(name)?;
        if self.is_admitted && self.place.is_none() {
            self.place = gateway.holds.try_acquire().ok();
        }
        let is_hopeless = map.nodes.is_empty() && entry.link.is_none() && waited >= SUPERVISOR_PATIENCE;
        if is_hopeless || waited >= self.patience || self.is_admitted && self.place.is_none() {
            let cause = entry.failing(1).or(cause).unwrap_or_else(|| map.trouble(entry));
            return Err(Failure::unavailable(format!("topology \"{name}\" is not running: {cause}")));
        }
        let pause = gateway.front.shutdown.run_until_cancelled(timeout(RETRY_DELAY, maps.changed()));
        pause.await.map(drop).ok_or_else(Failure::shutting_down)
    }

    /// Gives the coordinator's answer, whose body is streamed.
    pub async fn pass(&mut self, name: &str, passed: &Passed) -> Result<Response, Failure> {
        loop {
            let Some(link) = self.gateway.map().living(name)?.link.clone() else {
                self.pause(name, None).await?;
                continue;
            };
            let sent = match passed.patience {
                Some(patience) => timeout(patience, link.send(passed)).await.map_err(|_| Error::TimedOut)?,
                None => link.send(passed).await,
            };
            let cause = match sent {
                Ok(response) if response.status() == StatusCode::SERVICE_UNAVAILABLE && passed.is_repeatable => None,
                Ok(mut response) => {
                    // These are about the connection to the coordinator.
                    response.headers_mut().remove(header::CONNECTION);
                    response.headers_mut().remove(header::TRANSFER_ENCODING);
                    return Ok(response.map(Body::new));
                }
                Err(Miss::Unanswered(cause)) if !passed.is_repeatable => {
                    let doubt = format!("topology \"{name}\" may or may not have carried out the request: {cause}");
                    return Err(Failure::unavailable(doubt));
                }
                Err(Miss::Unsent(cause) | Miss::Unanswered(cause)) => Some(cause),
            };
            self.pause(name, cause).await?
        }
    }
}

impl Gateway {
    pub(super) async fn pass(&self, name: &str, passed: &Passed) -> Result<Response, Failure> {
        Hold::new(self).pass(name, passed).await
    }

    /// A connection for the Postgres protocol, and what tells that its coordinator is gone.
    pub async fn tunnel(&self, name: &str) -> Result<(TcpStream, CancellationToken), Failure> {
        let mut hold = Hold::unadmitted(self);
        loop {
            if let Some(link) = self.map().living(name)?.link.clone()
                && let Ok(stream) = link.knock(Errand::Postgres).await
            {
                return Ok((stream, link.gone.child_token()));
            }
            hold.pause(name, None).await?
        }
    }
}
