//! What ends a statement early: a cancel request, which comes on another connection, or `statement_timeout`.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use pgwire::messages::cancel::CancelRequest;
use pgwire::messages::startup::{BackendKeyData, SecretKey};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::problem::{Problem, Result};

/// A process id and a secret, to the client. Both are random.
type Key = (i32, i32);

/// How to reach each open connection.
#[derive(Clone, Default)]
pub(super) struct Cancellers(Arc<Mutex<HashMap<Key, watch::Sender<()>>>>);

impl Cancellers {
    pub fn cancel(&self, request: &CancelRequest) {
        let Ok(secret) = request.secret_key.to_bytes()[..].try_into().map(i32::from_be_bytes) else { return };
        self.0.lock().get(&(request.pid, secret)).inspect(|canceller| canceller.send_replace(()));
    }
}

pub(super) struct Interrupts {
    key: Key,
    all: Cancellers,
    requests: watch::Receiver<()>,
    deadline: Option<Instant>,
}

impl Interrupts {
    pub fn new(all: &Cancellers) -> Result<Self> {
        let random = getrandom::u64().map_err(|error| Problem::new("58000", error))?;
        let (key, (canceller, requests)) = (((random >> 33) as i32, random as i32), watch::channel(()));
        all.0.lock().insert(key, canceller);
        Ok(Self { key, all: all.clone(), requests, deadline: None })
    }

    pub fn key_data(&self) -> BackendKeyData {
        BackendKeyData::new(self.key.0, SecretKey::I32(self.key.1))
    }

    /// A request that came while the connection was idle is too late.
    pub fn forget_requests(&mut self) {
        self.requests.mark_unchanged();
    }

    pub fn start_timer(&mut self, timeout: Option<Duration>) {
        self.deadline = timeout.map(|timeout| Instant::now() + timeout);
    }

    pub async fn next(&mut self) -> Problem {
        let deadline = self.deadline;
        let cause = tokio::select! {
            _ = self.requests.changed() => "user request",
            () = async { sleep_until(deadline.unwrap_or_else(Instant::now)).await }, if deadline.is_some() => "statement timeout",
        };
        Problem::new("57014", format!("canceling statement due to {cause}"))
    }
}

impl Drop for Interrupts {
    fn drop(&mut self) {
        self.all.0.lock().remove(&self.key);
    }
}
