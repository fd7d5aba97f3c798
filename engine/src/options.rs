use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use tine_runtime::crew::Crew;
use tine_runtime::{Clock, Progress, Reject, Settings};

use crate::{Functions, Rows};

/// The most worker threads that a topology may have.
pub const WORKERS_MAX: usize = 1024;

/// Something that happened while a topology ran. The engine itself prints nothing.
#[derive(Clone, Copy)]
pub enum Event<'a> {
    /// Something worth a line in a log, which includes what a child process logs.
    Warning(&'a dyn std::fmt::Display),
    /// A topology failed, and is at its last txid.
    Stopped {
        /// Its name.
        topology: &'a str,
        /// Why it stopped.
        error: &'a dyn std::error::Error,
    },
    /// A reject has been committed.
    Rejected(&'a Reject),
    /// Someone is waiting for input to be read. `None` says that the wait is over.
    Progress(Option<Progress>),
    /// The changes of one txid to a view that a script subscribed to. The first are its whole snapshot.
    Changes {
        /// Its name.
        view: &'a str,
        /// `txid`, `diff`, then the view's columns.
        rows: &'a Rows,
        /// These are its rows, and not changes to them.
        is_snapshot: bool,
    },
    /// A row passed a `peek()`.
    Peeked {
        /// The view or function that has the step.
        origin: &'a str,
        /// How many copies were added, or if negative retracted.
        weight: i64,
        /// Its values, as text.
        row: &'a str,
    },
}

/// It is called from any of the engine's threads, which wait for it.
pub type Listener = Arc<dyn Fn(Event) + Send + Sync>;

/// How an engine runs. Start from the default: `Options { workers: 2, ..Options::default() }`.
#[derive(Clone)]
pub struct Options {
    /// The threads of each topology. By default, one for each core.
    pub workers: usize,
    /// What the process should stay within. State beyond it is read from disk.
    pub memory_bytes: u64,
    /// Under backlog, a txid is cut when it is this old.
    pub batch_time: Duration,
    /// Nothing can follow the end of a finite source, so it closes every window. Always so in a scratch engine.
    pub drain: bool,
    /// Gives `now()`, and processing time.
    pub clock: Clock,
    /// Hears of warnings, rejects and failures. By default nothing does.
    pub listener: Listener,
    /// Raise it to end every wait for input. What has been read is committed.
    pub interrupt: Arc<AtomicBool>,
    /// The Rust functions that scripts can call. Add to them with [`Engine::register_function`](crate::Engine::register_function) and its like.
    pub functions: Functions,
    /// The other processes of a cluster, whose number of threads then counts in place of `workers`.
    #[doc(hidden)]
    pub crew: Option<Arc<Crew>>,
}

impl Default for Options {
    fn default() -> Self {
        let Settings { workers, batch_time_max, clock, .. } = Settings::default();
        let (listener, interrupt): (Listener, _) = (Arc::new(|_| {}), Arc::default());
        Self {
            workers,
            memory_bytes: available_memory() / 2,
            batch_time: batch_time_max,
            drain: false,
            clock,
            listener,
            interrupt,
            functions: Functions::default(),
            crew: None,
        }
    }
}

impl Options {
    pub(crate) fn settings(&self) -> Settings {
        // One txid is read while another finishes, and finishing takes as much again.
        let batch_bytes_max = (self.memory_bytes / 6) as usize;
        Settings {
            workers: self.workers,
            batch_time_max: self.batch_time,
            batch_bytes_max,
            bolt_bytes_max: self.bolt_bytes_max(),
            clock: self.clock.clone(),
            starts_with_txid: false,
            announces_end: false,
        }
    }

    pub(crate) fn warn(&self) -> tine_connectors::Warn {
        let listener = self.listener.clone();
        Arc::new(move |warning| listener(Event::Warning(&warning)))
    }

    pub(crate) fn bolt_bytes_max(&self) -> usize {
        (self.memory_bytes / 6) as usize / self.workers
    }

    /// The settings that `SET` can change, with their values.
    pub(crate) fn list(&self) -> [(&'static str, String); 3] {
        [
            ("workers", self.workers.to_string()),
            ("batch_time_ms", self.batch_time.as_millis().to_string()),
            ("timezone", "UTC".into()),
        ]
    }

    pub(crate) fn set(&mut self, name: &str, value: &str) -> Result<(), tine_planner::Error> {
        let number = |most: usize| value.parse().ok().filter(|number| (0..=most).contains(number));
        let refuse = |expected: &str| tine_planner::Error::new(format!("{name} must be {expected}")).about(value);
        match name {
            "workers" | "parallelism.default" => {
                self.workers = number(WORKERS_MAX)
                    .filter(|workers| *workers > 0)
                    .ok_or_else(|| refuse(&format!("from 1 to {WORKERS_MAX}")))?;
            }
            "batch_time_ms" => {
                self.batch_time = Duration::from_millis(number(60_000).ok_or_else(|| refuse("from 0 to 60000"))? as u64)
            }
            "timezone" if value.eq_ignore_ascii_case("utc") => {}
            "timezone" => return Err(refuse("UTC").hint("convert with AT TIME ZONE")),
            _ => return Err(tine_planner::Error::unknown("setting", name, self.list().map(|(name, _)| name))),
        }
        Ok(())
    }
}

/// The machine's memory, or its container's limit if that is less.
fn available_memory() -> u64 {
    // SAFETY: `sysconf` only reads a setting.
    let machine = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES).saturating_mul(libc::sysconf(libc::_SC_PAGESIZE)) };
    let limits = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
    let limits = limits.into_iter().filter_map(|path| std::fs::read_to_string(path).ok()?.trim().parse().ok());
    limits.fold(u64::try_from(machine).unwrap_or(4 << 30), u64::min)
}

/// Reads a size such as `512M` or `1.5GiB`. Units are powers of 1024.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let (number, unit) = text.split_at(text.find(|c: char| c.is_alphabetic()).unwrap_or(text.len()));
    let power = ["", "k", "m", "g", "t"]
        .iter()
        .position(|known| *known == unit.to_lowercase().trim_end_matches('b').trim_end_matches('i'));
    match number.trim().parse::<f64>().ok().zip(power).map(|(number, power)| number * 1024f64.powi(power as i32)) {
        Some(bytes) if bytes >= (1 << 20) as f64 => Ok(bytes as u64),
        _ => Err("expected a size of at least 1M, such as 512M or 4G".into()),
    }
}
