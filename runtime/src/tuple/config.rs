use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use super::{TopologyError, Value};

/// How a topology runs.
#[derive(Clone)]
pub struct Config {
    /// Logs each tuple as it is emitted, executed, acked or failed.
    pub debug: bool,
    /// When this is off, a spout's tuple is acked as soon as it is emitted, as in Storm with no ackers.
    pub acking: bool,
    /// A tree that is not complete after this long fails. The default is 30 seconds.
    pub message_timeout: Duration,
    /// A spout task with this many unfinished trees is not asked for more.
    pub max_spout_pending: Option<usize>,
    /// Every bolt gets a tick tuple this often.
    pub tick_period: Option<Duration>,
    /// Senders pause while this many tuples wait for a task. The default is 32,768.
    pub receive_buffer_size: usize,
    /// Anything else that components should find in [`Context::conf`](super::Context::conf).
    pub settings: BTreeMap<String, Value>,
    /// Takes each line of the log. The default writes to standard error.
    pub log: Arc<dyn Fn(&str) + Send + Sync>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            debug: false,
            acking: true,
            message_timeout: Duration::from_secs(30),
            max_spout_pending: None,
            tick_period: None,
            receive_buffer_size: 32_768,
            settings: BTreeMap::new(),
            log: Arc::new(|line| drop(writeln!(std::io::stderr(), "{line}"))),
        }
    }
}

impl Config {
    pub(super) fn check(&self) -> Result<(), TopologyError> {
        let zeros = [
            ("message_timeout", self.message_timeout.is_zero()),
            ("max_spout_pending", self.max_spout_pending == Some(0)),
            ("tick_period", self.tick_period == Some(Duration::ZERO)),
            ("receive_buffer_size", self.receive_buffer_size == 0),
        ];
        match zeros.into_iter().find(|(_, zero)| *zero) {
            Some((name, _)) => Err(TopologyError::Invalid(format!("{name} must be more than zero"))),
            None => Ok(()),
        }
    }
}

/// Storm's periods are whole seconds, and components in other languages expect them so.
pub(super) fn seconds(period: Duration) -> Value {
    if period.subsec_nanos() == 0 { period.as_secs().into() } else { period.as_secs_f64().into() }
}
