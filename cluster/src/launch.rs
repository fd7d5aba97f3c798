//! What passes between a supervisor and the worker that it starts.

use std::net::IpAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::Placement;

/// A worker finds it as JSON in [`Launch::VARIABLE`], and the token in `TINE_TOKEN`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub zookeeper: String,
    pub storage: String,
    pub host: IpAddr,
    pub placement: Placement,
    /// For its copies of runs. No other living worker has the same one.
    pub cache: PathBuf,
    pub memory_bytes: u64,
}

impl Launch {
    pub const VARIABLE: &str = "TINE_LAUNCH";
    /// The exit status of a worker that ends through no fault of its own: it lost a peer, or was replaced.
    pub const EXIT_DISPLACED: i32 = 75;
}
