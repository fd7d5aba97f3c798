//! The Postgres protocol.

use std::sync::Arc;

use crate::Service;

pub(crate) async fn serve(_listener: tokio::net::TcpListener, service: Arc<Service>) {
    service.shutdown.cancelled().await
}
