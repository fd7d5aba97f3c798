//! One topology under supervision: its events become log lines, and its failures become restarts.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use tine_engine::{Event, Result, Status, Topology};

use crate::{Level, Logs};

/// The longest wait before a restart. A topology that has run for as long starts again from the shortest.
const RESTART_DELAY_MAX: Duration = Duration::from_secs(60);
/// Rejects and peeks come at the rate of the stream. Only so many a second are logged.
const ROWS_LOGGED_MAX: u64 = 20;

#[derive(Clone, Default)]
pub(crate) struct Restarts {
    pub count: u64,
    pub last_error: Option<String>,
    pub next_at: Option<SystemTime>,
}

pub(crate) struct Ward {
    name: String,
    logs: Arc<Logs>,
    first_delay: Duration,
    /// Held by whoever starts, stops or changes the topology.
    pub turn: Mutex<()>,
    health: Mutex<Health>,
    /// When the current second began, and the rows that have come in it.
    chatter: Mutex<(Instant, u64)>,
}

#[derive(Default)]
struct Health {
    restarts: u64,
    last_error: Option<String>,
    /// When the latest restart was set for, and the wait before it.
    latest: Option<(Instant, Duration)>,
    /// It has failed, and has not been started since.
    is_down: bool,
}

impl Ward {
    pub fn new(name: &str, logs: Arc<Logs>, first_delay: Duration) -> Self {
        let (turn, health) = Default::default();
        Self { name: name.into(), logs, first_delay, turn, health, chatter: Mutex::new((Instant::now(), 0)) }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn log(&self, level: Level, text: &str) {
        self.logs.write(Some(&self.name), level, text)
    }

    pub fn hear(&self, event: Event) {
        match event {
            Event::Warning(warning) => self.log(Level::Warning, &warning.to_string()),
            Event::Stopped { error, .. } => self.fail(error),
            Event::Rejected(reject) if self.may_log_row() => {
                let place = reject.position.as_ref().unwrap_or(&reject.origin);
                self.log(Level::Warning, &format!("rejected {place}: {}: {}", reject.reason, reject.raw))
            }
            Event::Peeked { origin, weight, row } if self.may_log_row() => {
                self.log(Level::Info, &format!("peek {origin}: {weight:+} {row}"))
            }
            _ => {}
        }
    }

    pub fn listen_to(self: &Arc<Self>, topology: &Topology) {
        let ward = self.clone();
        topology.listen(Arc::new(move |event| {
            ward.hear(event);
            crate::control::pass_on(event)
        }))
    }

    fn may_log_row(&self) -> bool {
        let mut chatter = self.chatter.lock();
        chatter.1 += 1;
        chatter.1 <= ROWS_LOGGED_MAX
    }

    /// Once a second has passed, says how many rows went unlogged in it, and starts another.
    pub fn sum_up_rows(&self) {
        let mut chatter = self.chatter.lock();
        if chatter.0.elapsed() >= Duration::from_secs(1) {
            let (_, rows) = std::mem::replace(&mut *chatter, (Instant::now(), 0));
            drop(chatter);
            if let unlogged @ 1.. = rows.saturating_sub(ROWS_LOGGED_MAX) {
                self.log(Level::Warning, &format!("{unlogged} more rejects and peeks are not logged"));
            }
        }
    }

    pub fn fail(&self, error: &dyn std::error::Error) {
        let mut health = self.health.lock();
        if health.is_down {
            return;
        }
        let recent = health.latest.filter(|(at, _)| at.elapsed() < RESTART_DELAY_MAX);
        let delay = recent.map_or(self.first_delay, |(_, delay)| RESTART_DELAY_MAX.min(delay * 2).max(delay));
        health.latest = Some((Instant::now() + delay, delay));
        (health.is_down, health.last_error) = (true, Some(error.to_string()));
        drop(health);
        self.log(Level::Error, &format!("stopped, and restarts in {delay:?}: {error}"));
    }

    pub fn is_down(&self) -> bool {
        self.health.lock().is_down
    }

    pub fn is_due(&self) -> bool {
        let health = self.health.lock();
        health.is_down && health.latest.is_some_and(|(at, _)| at <= Instant::now())
    }

    /// The caller has the turn.
    pub fn restart(&self, topology: &Topology) {
        let mut health = self.health.lock();
        (health.is_down, health.restarts) = (false, health.restarts + 1);
        drop(health);
        self.log(Level::Info, &format!("restarting from txid {}", topology.txid()));
        topology.resume().unwrap_or_else(|error| self.fail(&error))
    }

    /// Runs a command, and logs it as `done`. The caller has the turn.
    pub fn command(&self, topology: &Topology, done: &str, run: impl FnOnce(&Topology) -> Result<()>) -> Result<()> {
        let outcome = run(topology);
        match &outcome {
            Ok(()) => self.log(Level::Info, done),
            // It may have been stopped for the change that failed.
            Err(_) if !self.is_down() => topology.resume().unwrap_or_else(|error| self.fail(&error)),
            Err(_) => {}
        }
        let mut health = self.health.lock();
        if matches!(topology.status(), Status::Killed) {
            health.is_down = false;
        } else if outcome.is_ok() && health.is_down {
            // The command may have mended it, so it need not wait.
            health.latest = Some((Instant::now(), self.first_delay / 2));
        }
        outcome
    }

    /// Its topology has been purged.
    pub fn forget(&self) {
        *self.health.lock() = Health::default();
        self.logs.forget(&self.name);
    }

    pub fn restarts(&self) -> Restarts {
        let health = self.health.lock();
        let next = health.latest.filter(|_| health.is_down);
        let next_at = next.map(|(at, _)| SystemTime::now() + at.saturating_duration_since(Instant::now()));
        Restarts { count: health.restarts, last_error: health.last_error.clone(), next_at }
    }
}
