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
use crate::{Level, Protocol, Service, net};
use startup::Door;

pub(crate) async fn serve(arrivals: Arrivals, service: Arc<Service>) {
    match Door::new(service.clone()).map(Arc::new) {
        Ok(door) => {
            let converse = |stream, admission| door.clone().converse(stream, admission);
            net::accept(arrivals, &service.front, Protocol::Postgres, converse).await
        }
        Err(error) => service.logs.write(None, Level::Error, &format!("cannot serve the Postgres protocol: {error}")),
    }
}
