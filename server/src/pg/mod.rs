//! The Postgres protocol.
//!
//! `pgwire` supplies the messages, TLS and SCRAM. The loop over them is here, because its handlers flush several times
//! in a round trip, and cannot look ahead to see whether a write is alone before its Sync.

mod catalog;
mod command;
mod connection;
mod copy;
mod cursor;
mod execute;
mod extended;
mod interrupts;
mod problem;
mod relay;
mod settings;
mod simple;
mod startup;
mod statement;
mod transaction;
mod values;
mod wire;
mod words;

use std::sync::Arc;

use crate::net::Arrivals;
use crate::{Backend, Level, Protocol, net};
use startup::Door;

pub(crate) async fn serve(arrivals: Arrivals, backend: Backend) {
    let front = backend.front();
    match Door::new(backend.clone()).map(Arc::new) {
        Ok(door) => {
            let converse = |stream, admission| door.clone().converse(stream, admission);
            net::accept(arrivals, front, Protocol::Postgres, converse).await
        }
        Err(error) => front.logs.write(None, Level::Error, &format!("cannot serve the Postgres protocol: {error}")),
    }
}
