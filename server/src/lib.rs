//! Serves an engine over HTTP: Storm's DRPC routes, and `/health`.

mod access;
mod drpc;

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::routing::get;
use axum::serve::ListenerExt;
use tine_engine::Engine;

use access::Access;

/// The most that a request's body may hold, as in Storm's DRPC.
const BODY_BYTES_MAX: usize = 1 << 20;
/// How long requests under way may take to finish once the server is told to stop.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot listen on {address}: {source}")]
    Listen { address: String, source: std::io::Error },
    #[error("{0} can be reached from other hosts, so it needs a token: set TINE_TOKEN")]
    NeedsToken(SocketAddr),
    #[error("the server failed: {0}")]
    Serve(#[from] std::io::Error),
}

/// A bound socket. Connections wait in its queue until it is told to serve.
pub struct Server {
    listener: TcpListener,
    access: Access,
}

impl Server {
    pub fn bind(address: &str, token: Option<String>) -> Result<Self, Error> {
        let listener =
            TcpListener::bind(address).map_err(|source| Error::Listen { address: address.into(), source })?;
        Ok(Self { access: Access::new(listener.local_addr()?, token)?, listener })
    }

    pub fn address(&self) -> Result<SocketAddr, Error> {
        Ok(self.listener.local_addr()?)
    }

    /// Serves until `stop` is raised.
    pub fn serve(self, engine: Arc<Engine>, stop: Arc<AtomicBool>) -> Result<(), Error> {
        let routes = Router::new()
            .route("/drpc/{*call}", get(drpc::call).post(drpc::call))
            .route_layer(axum::middleware::from_fn_with_state(Arc::new(self.access), access::check))
            .route("/health", get(async || "ok\n"))
            .layer(DefaultBodyLimit::max(BODY_BYTES_MAX))
            .with_state(engine);
        let stopped = async move || {
            while !stop.load(Relaxed) {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        self.listener.set_nonblocking(true)?;
        let runtime = tokio::runtime::Runtime::new()?;
        let served = runtime.block_on(async {
            let listener =
                tokio::net::TcpListener::from_std(self.listener)?.tap_io(|stream| _ = stream.set_nodelay(true));
            let signal = stopped.clone();
            let serving = axum::serve(listener, routes).with_graceful_shutdown(async move { signal().await });
            tokio::select! {
                served = serving => served,
                () = async { stopped().await; tokio::time::sleep(SHUTDOWN_GRACE).await } => Ok(()),
            }
        });
        runtime.shutdown_background();
        Ok(served?)
    }
}
