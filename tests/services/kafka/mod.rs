//! Kafka, as a source and as a sink.

mod broker;
mod kills;
mod security;
mod sink;
mod source;

pub use broker::Broker;

use crate::harness::{Sandbox, Server, until};

/// Serves `script` on the folder `state`.
fn serve(sandbox: &Sandbox, script: &str) -> Server {
    sandbox.write("job.sql", script);
    Server::start(sandbox, &["job.sql"])
}

#[track_caller]
fn await_rows(sandbox: &Sandbox, query: &str, rows: &[&str]) {
    until(&format!("{query} gives {rows:?}"), || sandbox.query(query) == rows);
}
