//! Results go to stdout. Progress and messages go to stderr.

use std::fmt::Arguments;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use parking_lot::Mutex;
use tine_engine::{Event, Outcome, Progress};

use crate::Result;
use crate::format::{Format, printable};

/// How many rejects are printed. `tine_rejects` has them all.
const REJECTS_SHOWN: u64 = 5;
/// The status of a process that a second Ctrl-C ended, as a shell reports it.
const EXIT_INTERRUPTED: i32 = 130;

pub struct Console {
    format: Format,
    pub interrupt: Arc<AtomicBool>,
    rejects: AtomicU64,
    is_serving: AtomicBool,
    has_printed: AtomicBool,
    /// The bar, and the rows that had been read when it appeared. It draws only on a terminal.
    progress: Mutex<Option<(ProgressBar, u64)>>,
    write_failure: Mutex<Option<io::Error>>,
}

impl Console {
    pub fn new(format: Format) -> Self {
        let (interrupt, rejects, is_serving, has_printed, progress, write_failure) = Default::default();
        Self { format, interrupt, rejects, is_serving, has_printed, progress, write_failure }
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

    /// A server's rejects are not its failure.
    pub fn serves(&self) {
        self.is_serving.store(true, Relaxed);
    }

    pub fn fails_for_rejects(&self) -> bool {
        self.rejects.load(Relaxed) > 0 && !self.is_serving.load(Relaxed)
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

    fn print(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) {
        self.without_progress(|| {
            let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
            if let Err(error) = write(&mut out).and_then(|()| out.flush()) {
                self.write_failure.lock().get_or_insert(error);
                self.interrupt.store(true, Relaxed);
            }
        });
    }

    pub fn show(&self, outcome: &Outcome) {
        match outcome {
            Outcome::Rows(rows) => self.print(|out| {
                if self.has_printed.swap(true, Relaxed) && matches!(self.format, Format::Table) {
                    writeln!(out)?;
                }
                self.format.write(rows, true, out)
            }),
            Outcome::MoreRows(rows) => self.print(|out| self.format.write(rows, false, out)),
            Outcome::Plan(lines) => {
                self.print(|out| lines.iter().try_for_each(|line| writeln!(out, "{}", printable(line))))
            }
            Outcome::Written(_) => {}
        }
    }

    pub fn on_event(&self, event: Event) {
        match event {
            Event::Warning(warning) => self.say(format_args!("warning: {warning}")),
            Event::Stopped { topology, error } if self.is_serving.load(Relaxed) => {
                self.say(format_args!("error: topology {topology} stopped: {error}"))
            }
            Event::Stopped { .. } => {}
            Event::Rejected(reject) if self.rejects.fetch_add(1, Relaxed) < REJECTS_SHOWN => {
                let raw: String = reject.raw.chars().take(120).collect();
                let place = reject.position.as_ref().unwrap_or(&reject.origin);
                self.say(format_args!("rejected: {}", printable(&format!("{place}: {}: {raw}", reject.reason))));
            }
            Event::Rejected(_) => {}
            Event::Progress(progress) => self.report(progress),
            Event::Changes { rows, is_snapshot, .. } => self.print(|out| self.format.write(rows, is_snapshot, out)),
            Event::Peeked { origin, weight, row } => {
                self.say(format_args!("peek {origin}: {weight:+} {}", printable(row)))
            }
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

    pub fn close(&self) -> Result {
        if let rejects @ 1.. = self.rejects.load(Relaxed) {
            self.say(format_args!(
                "{rejects} row{} rejected; SELECT * FROM tine_rejects lists them",
                if rejects == 1 { " was" } else { "s were" }
            ));
        }
        // A reader such as `head` may leave when it has seen enough.
        match self.write_failure.lock().take().filter(|error| error.kind() != ErrorKind::BrokenPipe) {
            Some(error) => Err(format!("cannot write the results: {error}").into()),
            None => Ok(()),
        }
    }
}
