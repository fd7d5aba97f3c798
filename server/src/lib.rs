//! Serves an engine over HTTP, the Postgres protocol and Storm's Thrift, and keeps its topologies running.

mod backend;
mod call;
mod contact;
pub mod control;
mod counters;
mod front;
mod http;
mod logs;
mod monitor;
mod net;
mod nimbus;
mod node;
mod pg;
mod private;
mod server;
mod service;
mod settings;
mod supervisor;
mod thrift;
mod tls;
mod tokens;
mod ward;
mod worker;

use std::io;
use std::path::{Path, PathBuf};

use backend::Backend;
pub use contact::{Contact, user_folder};
use counters::{Counters, Protocol};
use front::Front;
pub use http::paths;
use logs::Logs;
pub use logs::{Level, Line};
pub use nimbus::Manifest;
pub use node::{LocalNode, NodeSettings};
pub use server::{Nimbus, Server};
use service::Service;
pub use settings::{Limits, Millis, OFF, Settings};
use tokens::Tokens;
pub use worker::Worker;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot listen on {address}: {source}; choose another address with --{option}")]
    Listen { option: &'static str, address: String, source: io::Error },
    #[error("{0}")]
    Setting(String),
    #[error("cannot use {}: {source}", path.display())]
    File { path: PathBuf, source: io::Error },
    #[error(transparent)]
    Engine(#[from] tine_engine::Error),
    #[error(transparent)]
    Cluster(#[from] tine_cluster::Error),
    #[error("the server failed: {0}")]
    Serve(#[from] io::Error),
}

impl Error {
    fn about(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::File { path: path.into(), source }
    }
}
