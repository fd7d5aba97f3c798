//! What each protocol has served since the server started.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Protocol {
    /// DRPC calls over HTTP. Their connections count as [`Http`](Self::Http)'s.
    Drpc,
    Http,
    Postgres,
    Thrift,
}

impl Protocol {
    pub const ALL: [Self; 4] = [Self::Drpc, Self::Http, Self::Postgres, Self::Thrift];

    pub fn name(self) -> &'static str {
        ["drpc", "http", "postgres", "thrift"][self as usize]
    }
}

#[derive(Default)]
pub(crate) struct Counters([Tally; Protocol::ALL.len()]);

#[derive(Default)]
pub(crate) struct Tally {
    pub requests: AtomicU64,
    pub errors: AtomicU64,
    pub busy_ns: AtomicU64,
    /// Open now.
    pub connections: AtomicU64,
}

impl Counters {
    pub fn of(&self, protocol: Protocol) -> &Tally {
        &self.0[protocol as usize]
    }

    pub fn record(&self, protocol: Protocol, began: Instant, succeeded: bool) {
        let tally = self.of(protocol);
        tally.requests.fetch_add(1, Relaxed);
        tally.busy_ns.fetch_add(began.elapsed().as_nanos() as u64, Relaxed);
        if !succeeded {
            tally.errors.fetch_add(1, Relaxed);
        }
    }
}
