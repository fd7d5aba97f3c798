use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

const FIRST_DELAY: Duration = Duration::from_millis(100);
const DELAY_MAX: Duration = Duration::from_secs(10);

/// What went wrong with another system.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Fault {
    /// It may pass, so the connection is dropped and made again.
    #[error("{0}")]
    Outage(String),
    /// Trying again cannot help, so the topology stops.
    #[error("{0}")]
    Fatal(String),
}

impl Fault {
    pub fn outage(cause: impl Display) -> Self {
        Self::Outage(cause.to_string())
    }

    pub fn fatal(cause: impl Display) -> Self {
        Self::Fatal(cause.to_string())
    }

    /// Runs a connector's code. A panic in it is fatal, so that nobody is left waiting for its thread.
    pub fn catching(run: impl FnOnce() -> Result<(), Self>) -> Result<(), Self> {
        catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|_| Err(Self::fatal("its connector met a bug")))
    }
}

/// Tells the user, from any thread.
pub type Warn = Arc<dyn Fn(&str) + Send + Sync>;

/// The values that a definition took from the environment, each with what to show in its place.
#[derive(Clone, Default)]
pub struct Secrets(pub Vec<(String, String)>);

impl std::fmt::Debug for Secrets {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_list().entries(self.0.iter().map(|(_, shown)| shown)).finish()
    }
}

impl Secrets {
    pub fn hidden(&self, text: String) -> String {
        let secrets = self.0.iter().filter(|(value, _)| !value.is_empty());
        secrets.fold(text, |text, (value, shown)| text.replace(value, shown))
    }

    /// A client's errors may quote any option.
    pub fn hide(&self, fault: Fault) -> Fault {
        match fault {
            Fault::Outage(text) => Fault::Outage(self.hidden(text)),
            Fault::Fatal(text) => Fault::Fatal(self.hidden(text)),
        }
    }
}

/// The course of an outage: it is told when it starts, changes and ends, and the waits between attempts double.
pub struct Retry {
    name: String,
    warn: Warn,
    delay: Duration,
    trouble: Option<String>,
}

impl Retry {
    pub fn new(name: String, warn: Warn) -> Self {
        Self { name, warn, delay: FIRST_DELAY, trouble: None }
    }

    /// Gives how long to wait.
    pub fn failed(&mut self, cause: &str) -> Duration {
        if self.trouble.replace(cause.into()).is_none_or(|earlier| earlier != cause) {
            (self.warn)(&format!("{}: {cause}; trying again", self.name));
        }
        let next = (self.delay * 2).min(DELAY_MAX);
        std::mem::replace(&mut self.delay, next)
    }

    pub fn succeeded(&mut self) {
        if self.trouble.take().is_some() {
            (self.warn)(&format!("{} is working again", self.name));
        }
        self.delay = FIRST_DELAY;
    }
}
