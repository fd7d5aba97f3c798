//! Results go to stdout. Progress and messages go to stderr.

use std::fmt::Arguments;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use parking_lot::Mutex;
use tine_engine::{Event, Progress};
use tine_server::control::Message;

use crate::Result;
use crate::format::{Format, printable};

/// How many rejects are printed. `tine_rejects` has them all.
const REJECTS_SHOWN: u64 = 5;
/// The status of a process that a second Ctrl-C ended, as a shell reports it.
const EXIT_INTERRUPTED: i32 = 130;
/// How often Ctrl-C is looked for while a statement runs.
const GLANCE: Duration = Duration::from_millis(30);

pub struct Console {
    format: Format,
    pub interrupt: Arc<AtomicBool>,
    rejects: AtomicU64,
    is_subscribed: AtomicBool,
    has_printed: AtomicBool,
    /// The bar, and the rows that had been read when it appeared. It draws only on a terminal.
    progress: Mutex<Option<(ProgressBar, u64)>>,
    write_failure: Mutex<Option<io::Error>>,
}

impl Console {
    pub fn new(format: Format) -> Self {
        let (interrupt, rejects, is_subscribed, has_printed, progress, write_failure) = Default::default();
        Self { format, interrupt, rejects, is_subscribed, has_printed, progress, write_failure }
    }

    /// The first Ctrl-C or SIGTERM commits and stops. The second does not wait, which loses nothing that was committed.
    pub fn catch_interrupts(&self) -> Result {
        let interrupt = self.interrupt.clone();
        Ok(ctrlc::set_handler(move || {
            if interrupt.swap(true, Relaxed) {
                std::process::exit(EXIT_INTERRUPTED);
            }
        })?)
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupt.load(Relaxed)
    }

    /// While `wait` runs there is nothing to commit, so one signal is enough. Any earlier one is forgotten.
    pub fn ending_at_interrupt<T>(&self, wait: impl FnOnce() -> T) -> T {
        self.interrupt.store(true, Relaxed);
        let waited = wait();
        self.interrupt.store(false, Relaxed);
        waited
    }

    /// After Ctrl-C, calls `cancel` until `work` ends, since one call may come before there is anything to cancel.
    /// A reader that leaves ends only a subscription: the statements after a query must still run.
    pub fn cancellable<T>(&self, cancel: impl Fn() + Send, work: impl FnOnce() -> T) -> T {
        let (working, ended) = mpsc::channel::<()>();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                while ended.recv_timeout(GLANCE) == Err(RecvTimeoutError::Timeout) {
                    if self.is_interrupted()
                        && (self.is_subscribed.load(Relaxed) || self.write_failure.lock().is_none())
                    {
                        cancel();
                    }
                }
            });
            let _working = working;
            work()
        })
    }

    fn without_progress(&self, print: impl FnOnce()) {
        match &*self.progress.lock() {
            Some((bar, _)) => bar.suspend(print),
            None => print(),
        }
    }

    pub fn say(&self, message: Arguments) {
        // With stderr gone there is nobody to tell.
        self.without_progress(|| _ = writeln!(io::stderr(), "{message}"));
    }

    pub fn print(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) {
        self.without_progress(|| {
            let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
            if let Err(error) = write(&mut out).and_then(|()| out.flush()) {
                self.write_failure.lock().get_or_insert(error);
                self.interrupt.store(true, Relaxed);
            }
        });
    }

    pub fn show(&self, message: Message) {
        match message {
            Message::Rows(rows) => self.print(|out| {
                if self.has_printed.swap(true, Relaxed) && matches!(self.format, Format::Table) {
                    writeln!(out)?;
                }
                self.format.write(&rows, true, out)
            }),
            Message::MoreRows(rows) => self.print(|out| self.format.write(&rows, false, out)),
            Message::Plan(lines) => {
                self.print(|out| lines.iter().try_for_each(|line| writeln!(out, "{}", printable(line))))
            }
            Message::Subscribed => self.is_subscribed.store(true, Relaxed),
            Message::Warning(warning) => self.say(format_args!("warning: {warning}")),
            Message::Rejected { place, reason, raw } if self.rejects.fetch_add(1, Relaxed) < REJECTS_SHOWN => {
                let raw: String = raw.chars().take(120).collect();
                self.say(format_args!("rejected: {}", printable(&format!("{place}: {reason}: {raw}"))));
            }
            Message::Peeked { origin, weight, row } => {
                self.say(format_args!("peek {origin}: {weight:+} {}", printable(&row)))
            }
            Message::Rejected { .. } | Message::Written(_) | Message::End { .. } => {}
        }
    }

    pub fn show_counting_writes(&self, message: Message) {
        match message {
            Message::Written(rows) => self.say(format_args!("{rows} row{} written", if rows == 1 { "" } else { "s" })),
            other => self.show(other),
        }
    }

    pub fn on_event(&self, event: Event) {
        match event {
            Event::Progress(progress) => self.report(progress),
            Event::Changes { rows, is_snapshot, .. } => self.print(|out| self.format.write(rows, is_snapshot, out)),
            other => Message::of_event(other).into_iter().for_each(|message| self.show(message)),
        }
    }

    fn report(&self, progress: Option<Progress>) {
        let mut shown = self.progress.lock();
        let Some(Progress { backlog, rows }) = progress else {
            return shown.take().into_iter().for_each(|(bar, _)| bar.finish_and_clear());
        };
        let (bar, first_rows) =
            shown.get_or_insert_with(|| (ProgressBar::no_length().with_position(backlog.read_bytes), rows));
        let template = match backlog.total_bytes.filter(|total| *total > backlog.read_bytes) {
            Some(total) => {
                bar.set_length(total);
                "{bar:24} {bytes} of {total_bytes}, {msg}, {eta} left"
            }
            None => "{spinner} {bytes} read, {msg}",
        };
        bar.set_style(ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()));
        bar.set_position(backlog.read_bytes);
        bar.set_message(format!(
            "{} rows/s",
            HumanCount((rows.saturating_sub(*first_rows) as f64 / bar.elapsed().as_secs_f64().max(0.01)) as u64)
        ));
    }

    /// Ends a command's output, and gives the number of rows that it rejected.
    pub fn close(&self) -> Result<u64> {
        self.has_printed.store(false, Relaxed);
        let rejects = self.rejects.swap(0, Relaxed);
        if rejects > 0 {
            self.say(format_args!(
                "{rejects} row{} rejected; SELECT * FROM tine_rejects lists them",
                if rejects == 1 { " was" } else { "s were" }
            ));
        }
        // A reader such as `head` may leave when it has seen enough.
        match self.write_failure.lock().take().filter(|error| error.kind() != ErrorKind::BrokenPipe) {
            Some(error) => Err(format!("cannot write the results: {error}").into()),
            None => Ok(rejects),
        }
    }
}
