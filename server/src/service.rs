//! What every protocol serves, and the life of its topologies.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use tine_engine::{Engine, Result, Script, Topology};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use crate::http::Failure;
use crate::monitor::Histories;
use crate::{Counters, Logs, Settings, Tokens};

pub(crate) struct Service {
    pub engine: Arc<Engine>,
    pub settings: Settings,
    pub tokens: Tokens,
    pub logs: Logs,
    pub tls: Option<Arc<rustls::ServerConfig>>,
    pub shutdown: CancellationToken,
    pub started: Instant,
    pub counters: Counters,
    pub histories: Histories,
    pub requests: Arc<Semaphore>,
}

#[derive(Clone, Default)]
pub(crate) struct Restarts {
    pub count: u64,
    pub last_error: Option<String>,
    pub next_at: Option<SystemTime>,
}

impl Service {
    /// A place among the requests being worked on.
    pub fn admit(&self) -> Result<OwnedSemaphorePermit, Failure> {
        let busy = |_| Failure::busy(format!("{} requests are under way", self.settings.limits.requests_max));
        self.requests.clone().try_acquire_owned().map_err(busy)
    }

    /// The topology of this name, if it exists and is not killed.
    pub fn topology(&self, name: &str) -> Result<Arc<Topology>> {
        self.engine.topology_of_function("", Some(name))
    }

    pub fn submit(&self, name: &str, script: &Script) -> Result<()> {
        self.engine.topology(name)?.submit_script(script)
    }

    pub fn restarts(&self, _name: &str) -> Restarts {
        Restarts::default()
    }
}
