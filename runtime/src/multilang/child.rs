//! A running program that has shaken hands. Each of its pipes has a thread, so a full one blocks nobody else.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded, unbounded};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::process::{Process, Program};
use super::wire::{self, Emit, INFO, Message, Reader};
use crate::tuple::{DEFAULT_STREAM, TaskId};
use crate::{Failure, Waker};

/// Reads of the child's output that may wait to be handled.
const READS_AHEAD_MAX: usize = 4;
/// Children write each message by itself. Waking for each would cost them more than it costs to make it.
const NAP: Duration = Duration::from_micros(500);
const LOG_LINE_BYTES_MAX: u64 = 4096;
/// How long a child gets to exit, once its input or its output has closed.
const FAREWELL: Duration = Duration::from_millis(500);
/// pystorm says this at every start.
const BANNER: &str = "pystorm StormHandler logging enabled";

/// Takes a child's log messages, and the lines of its standard error.
pub type Log = Arc<dyn Fn(&str) + Send + Sync>;

/// Why a child is of no more use.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Trouble {
    /// It died or hangs.
    #[error("{0}")]
    Lost(String),
    /// It cannot be started, or broke the protocol.
    #[error("{0}")]
    Broken(String),
}

impl Trouble {
    pub(super) fn bad_emit(why: Failure) -> Self {
        Self::Broken(format!("the program emitted a tuple that cannot be sent: {why}"))
    }
}

/// All that it takes to start a child.
#[derive(Clone)]
pub struct Handshake {
    pub(super) program: Program,
    pub(super) conf: Value,
    pub(super) context: Value,
    pub(super) timeout: Duration,
    pub(super) log: Log,
    pub(super) report_error: Log,
    /// Called when messages have come.
    pub(super) waker: Waker,
}

impl Handshake {
    /// For a child outside any topology of tuples, which may be silent for `timeout` at most.
    pub fn alone(program: Program, name: &str, outputs: &[String], timeout: Duration, log: Log) -> Self {
        let context = json!({
            "taskid": 1,
            "componentid": name,
            "task->component": { "1": name },
            "streams": [DEFAULT_STREAM],
            "stream->outputfields": { DEFAULT_STREAM: outputs },
            "stream->target->grouping": {},
            "source->stream->grouping": {},
            "source->stream->fields": {},
        });
        let conf = json!({ "topology.name": name });
        Self { program, conf, context, timeout, report_error: log.clone(), log, waker: Arc::new(|| ()) }
    }
}

pub(super) struct Child<V> {
    process: Process,
    input: Sender<Vec<u8>>,
    output: Receiver<Result<Vec<Message<V>>, String>>,
    unhandled: VecDeque<Message<V>>,
    /// It closes with the child's standard error.
    errors_end: Receiver<()>,
    last_words: Arc<Mutex<String>>,
    is_busy: Arc<AtomicBool>,
    heard: Instant,
    timeout: Duration,
    log: Log,
    is_debug: bool,
}

impl<V: DeserializeOwned + Send + 'static> Child<V> {
    pub fn start(Handshake { program, conf, context, timeout, log, waker, .. }: &Handshake) -> Result<Self, Trouble> {
        let (process, stdin, stdout, stderr) = Process::start(program).map_err(Trouble::Broken)?;
        let ((input, to_write), (read, output), (has_errors, errors_end)) =
            (unbounded(), bounded(READS_AHEAD_MAX), bounded::<()>(0));
        let (last_words, is_busy) = (Arc::<Mutex<String>>::default(), Arc::<AtomicBool>::default());
        // A child that no longer reads is found out by its exit or its silence.
        spawn(move || _ = write_input(stdin, &to_write))?;
        let (waker, busy) = (waker.clone(), is_busy.clone());
        spawn(move || {
            read_output(stdout, read, &busy, &waker);
            waker();
        })?;
        let (words, errors_log) = (last_words.clone(), log.clone());
        spawn(move || {
            log_errors(stderr, &words, &errors_log);
            drop(has_errors);
        })?;
        let mut child = Self {
            process,
            input,
            output,
            unhandled: VecDeque::new(),
            errors_end,
            last_words,
            is_busy,
            heard: Instant::now(),
            timeout: *timeout,
            log: log.clone(),
            is_debug: conf["topology.debug"] == true,
        };
        child.send(&json!({ "conf": conf, "context": context, "pidDir": child.process.pid_directory().to_str() }))?;
        match child.receive() {
            Ok(Message::Pid) => Ok(child),
            Ok(_) => Err(Trouble::Broken("the program did not answer the handshake with its pid".into())),
            Err(trouble) => Err(Trouble::Broken(format!("no handshake: {trouble}"))),
        }
    }

    /// Never waits, so the caller bounds what it sends. Gives the message's length.
    pub fn send(&self, message: &impl Serialize) -> Result<usize, Trouble> {
        let bytes = wire::frame(message).map_err(|why| Trouble::Broken(format!("cannot write JSON: {why}")))?;
        let length = bytes.len();
        _ = self.input.send(bytes);
        Ok(length)
    }

    /// Tells it which tasks its tuple went to, if it has asked.
    pub fn answer(&self, emit: &Emit<V>, tasks: &[TaskId]) -> Result<(), Trouble> {
        if emit.needs_task_ids { self.send(&tasks).map(drop) } else { Ok(()) }
    }

    /// It will be the next to be received.
    pub fn put_back(&mut self, message: Message<V>) {
        self.unhandled.push_front(message);
    }

    /// A busy child has work for a while, so its output is read less eagerly.
    pub fn set_busy(&self, is_busy: bool) {
        self.is_busy.store(is_busy, Ordering::Relaxed);
    }

    /// Its silence counts from now.
    pub fn expect_answer(&mut self) {
        self.heard = Instant::now();
    }

    pub fn receive(&mut self) -> Result<Message<V>, Trouble> {
        loop {
            if let Some(message) = self.receive_within(self.timeout)? {
                return Ok(message);
            }
        }
    }

    /// Gives `None` if the time passes, and may do so sooner. Log messages go to the log.
    pub fn receive_within(&mut self, wait: Duration) -> Result<Option<Message<V>>, Trouble> {
        if self.unhandled.is_empty() {
            match self.output.recv_timeout(wait.min(self.timeout.saturating_sub(self.heard.elapsed()))) {
                Ok(messages) => {
                    (self.unhandled, self.heard) = (messages.map_err(Trouble::Broken)?.into(), Instant::now())
                }
                Err(RecvTimeoutError::Disconnected) => return Err(self.death()),
                Err(_) if self.heard.elapsed() < self.timeout => {}
                Err(_) => return Err(Trouble::Lost(format!("the program did not answer within {:?}", self.timeout))),
            }
        }
        while let Some(message) = self.unhandled.pop_front() {
            match message {
                Message::Log { level, text } if (level < INFO || text.starts_with(BANNER)) && !self.is_debug => {}
                Message::Log { text, .. } => (self.log)(&text),
                Message::Error(text) => {
                    *self.last_words.lock() = gist(&text);
                    return Ok(Some(Message::Error(text)));
                }
                message => return Ok(Some(message)),
            }
        }
        Ok(None)
    }

    /// Whether its output holds more than has been received.
    pub fn has_more(&self) -> bool {
        !self.unhandled.is_empty() || !self.output.is_empty()
    }

    fn death(&mut self) -> Trouble {
        let status = self.process.status(FAREWELL);
        _ = self.errors_end.recv_timeout(FAREWELL);
        let how = status.map_or("closed its output".into(), |status| format!("ended with {status}"));
        Trouble::Lost(match self.last_words.lock().as_str() {
            "" => format!("the program {how}"),
            words => format!("the program {how}, after saying: {words}"),
        })
    }

    /// Closes its input and lets it exit. Dropping it kills it at once.
    pub fn close(&mut self) {
        self.input = unbounded().0;
        self.process.status(FAREWELL);
    }
}

/// A Python traceback ends with the cause, and others begin with it.
pub(super) fn gist(error: &str) -> String {
    let mut lines = error.trim().lines();
    let line = if error.contains("Traceback (most recent call last)") { lines.next_back() } else { lines.next() };
    line.unwrap_or_default().chars().take(500).collect()
}

pub(super) fn spawn(work: impl FnOnce() + Send + 'static) -> Result<(), Trouble> {
    let thread = std::thread::Builder::new().name("tine-multilang".into()).spawn(work);
    thread.map(drop).map_err(|error| Trouble::Broken(format!("cannot start a thread: {error}")))
}

fn write_input(stdin: impl Write, messages: &Receiver<Vec<u8>>) -> std::io::Result<()> {
    let mut stdin = BufWriter::with_capacity(64 << 10, stdin);
    for message in messages {
        stdin.write_all(&message)?;
        if messages.is_empty() {
            stdin.flush()?;
        }
    }
    Ok(())
}

fn read_output<V: DeserializeOwned>(
    stdout: impl Read,
    to: Sender<Result<Vec<Message<V>>, String>>,
    is_busy: &AtomicBool,
    waker: &Waker,
) {
    let (mut reader, mut awaits_replies) = (Reader::new(stdout), false);
    loop {
        let mut messages = Vec::new();
        let outcome = reader.read(&mut messages);
        awaits_replies |= messages.iter().any(|message| matches!(message, Message::Emit(emit) if emit.needs_task_ids));
        let is_trickle = (1..100).contains(&messages.len());
        if !messages.is_empty() && to.send(Ok(messages)).is_err() {
            return;
        }
        match outcome {
            Ok(true) => waker(),
            Ok(false) => return,
            Err(junk) => return drop(to.send(Err(junk))),
        }
        if is_trickle && !awaits_replies && is_busy.load(Ordering::Relaxed) {
            std::thread::sleep(NAP);
        }
    }
}

fn log_errors(stderr: impl Read, last_words: &Mutex<String>, log: &Log) {
    let (mut stderr, mut line) = (BufReader::new(stderr), Vec::new());
    while stderr.by_ref().take(LOG_LINE_BYTES_MAX).read_until(b'\n', &mut line).is_ok_and(|count| count > 0) {
        let text = String::from_utf8_lossy(line.trim_ascii_end());
        if !text.is_empty() {
            log(&text);
            *last_words.lock() = gist(&text);
        }
        line.clear();
    }
}
