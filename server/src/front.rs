//! What faces the clients, whether an engine or a cluster is behind it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::runtime::Runtime;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::http::Failure;
use crate::{Counters, Limits, Logs, Settings, Tokens, net};

/// How long requests under way may take to finish once the server is told to stop.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(3);
/// As much as a main thread has, since any of these may plan a deep query.
const STACK_BYTES: usize = 8 << 20;

pub(crate) struct Front {
    pub settings: Settings,
    /// `None` behind Nimbus, which has checked them.
    pub tokens: Option<Tokens>,
    pub logs: Arc<Logs>,
    pub tls: Option<Arc<rustls::ServerConfig>>,
    pub shutdown: CancellationToken,
    pub started: Instant,
    pub counters: Counters,
    requests: Arc<Semaphore>,
}

impl Front {
    pub fn new(
        settings: Settings,
        tokens: Option<Tokens>,
        tls: Option<Arc<rustls::ServerConfig>>,
        logs: Arc<Logs>,
    ) -> Arc<Self> {
        let requests = Arc::new(Semaphore::new(settings.limits.requests_max));
        let (shutdown, counters) = Default::default();
        Arc::new(Self { settings, tokens, logs, tls, shutdown, started: Instant::now(), counters, requests })
    }

    pub fn is_behind_nimbus(&self) -> bool {
        self.tokens.is_none()
    }

    /// A place among the requests being worked on.
    pub fn admit(&self) -> Result<OwnedSemaphorePermit, Failure> {
        let busy = |_| Failure::busy(format!("{} requests are under way", self.settings.limits.requests_max));
        self.requests.clone().try_acquire_owned().map_err(busy)
    }

    pub fn runtime(&self) -> std::io::Result<Runtime> {
        let limits = &self.settings.limits;
        allow_open_files(limits);
        tokio::runtime::Builder::new_multi_thread()
            .enable_all()
            .thread_name("tine-server")
            .thread_stack_size(STACK_BYTES)
            // Enough that no admitted request or session waits for another's thread.
            .max_blocking_threads(limits.requests_max + 2 * limits.connections_max)
            .build()
    }

    /// Waits until `stop` is raised, and then for the tasks.
    pub async fn serve_until(&self, stop: &AtomicBool, tasks: JoinSet<()>, on_stop: impl FnOnce()) {
        while !stop.load(Relaxed) {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        on_stop();
        self.shutdown.cancel();
        _ = tokio::time::timeout(SHUTDOWN_GRACE, tasks.join_all()).await;
    }
}

/// The usual limit of 1024 would let connections starve the state of files.
fn allow_open_files(limits: &Limits) {
    // Nimbus has a second socket for each client, on each of its three listeners.
    let wanted = (6 * (limits.connections_max + net::REFUSALS_MAX) + 4096) as libc::rlim_t;
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls only use the struct that they are given.
    unsafe {
        if libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0 && limit.rlim_cur < wanted {
            limit.rlim_cur = wanted.min(limit.rlim_max);
            libc::setrlimit(libc::RLIMIT_NOFILE, &limit);
        }
    }
}
