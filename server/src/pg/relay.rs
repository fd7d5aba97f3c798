//! Nimbus's part in a session: once the client has proven the token, its bytes go to and from a coordinator.

use bytes::BytesMut;
use pgwire::api::ClientInfo;
use pgwire::messages::Message;
use pgwire::messages::cancel::CancelRequest;
use pgwire::messages::startup::Startup;
use tine_cluster::Errand;
use tokio::io::AsyncWriteExt;

use super::problem::Problem;
use super::startup::{Socket, database, no_database, refuse};
use crate::net::Watched;
use crate::nimbus::Gateway;

/// The start-up parameter by which a coordinator learns this Nimbus's limit.
pub(super) const MESSAGE_BYTES_MAX: &str = "tine.message_bytes_max";
const BUFFER_BYTES: usize = 64 << 10;

pub(super) async fn relay(gateway: &Gateway, socket: Socket, mut startup: Startup) {
    let front = &gateway.front;
    // The version and the options have been negotiated already.
    (startup.protocol_number_major, startup.protocol_number_minor) = socket.protocol_version().version_number();
    startup.parameters.retain(|name, _| !name.starts_with("_pq_."));
    startup.parameters.insert(MESSAGE_BYTES_MAX.into(), front.settings.limits.ingest_bytes_max.to_string());
    let opened = async {
        gateway.living(database(&startup)).map_err(no_database)?;
        let mut first = BytesMut::new();
        startup.encode(&mut first)?;
        first.extend_from_slice(socket.read_buffer());
        let tunnel = gateway.tunnel(database(&startup)).await;
        let (mut stream, gone) = tunnel.map_err(|failure| Problem::new("57P03", failure.message))?;
        stream.write_all(&first).await?;
        Ok((stream, gone))
    };
    let (mut coordinator, gone) = match opened.await {
        Ok(opened) => opened,
        Err(problem) => return refuse(socket, Some(problem), front).await,
    };
    let mut client = Watched::new(socket.into_inner(), front);
    let copy = tokio::io::copy_bidirectional_with_sizes(&mut client, &mut coordinator, BUFFER_BYTES, BUFFER_BYTES);
    front.shutdown.child_token().run_until_cancelled(gone.run_until_cancelled(copy)).await;
}

/// Only the coordinator that gave out the key knows it, so all are told.
pub(super) async fn cancel(gateway: &Gateway, request: &CancelRequest) {
    let mut message = BytesMut::new();
    if request.encode(&mut message).is_ok() {
        let (map, message) = (gateway.map(), &message);
        let tell = map.links().map(async |link| link.knock(Errand::Postgres).await?.write_all(message).await);
        futures::future::join_all(tell.collect::<Vec<_>>()).await;
    }
}
