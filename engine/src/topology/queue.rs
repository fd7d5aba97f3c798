//! The one line in which all of a topology's writes wait for a txid. Those that wait together commit together.

use std::collections::{HashMap, VecDeque};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::channel::oneshot;
use parking_lot::{Condvar, Mutex};
use tine_runtime::{Backlog, Batch, Cut, Failure, Next, Output, Reject, Split, Spout, Waiting, Waker};
use tine_state::Txid;

use super::dataflow::GLANCE;
use super::records::Record;
use crate::bolts::CHUNK_ROWS;
use crate::{Error, Result};

/// Batches smaller than this are joined before the bolts see them.
const SMALL_ROWS: usize = 64;

/// Changes to one table, in order.
#[derive(Clone, Default)]
pub(crate) struct Part {
    pub batches: Vec<Waiting>,
    pub rejects: Vec<Reject>,
}

/// All of it commits in one txid.
#[derive(Default)]
pub(crate) struct Request {
    pub parts: Vec<(String, Part)>,
    pub records: Vec<Record>,
}

type Answer = Result<Txid, Option<tine_runtime::Error>>;

/// Resolves, to the number of rows written, once a write is durable and every view shows it.
pub struct Receipt {
    answer: Option<oneshot::Receiver<Answer>>,
    pub(crate) rows: usize,
}

/// Each writer waits for its request, so the queue is no longer than the number of writers.
#[derive(Default)]
pub(crate) struct Queue {
    line: Mutex<Line>,
    emptied: Condvar,
}

#[derive(Default)]
struct Line {
    waiting: Vec<(Request, oneshot::Sender<Answer>)>,
    /// The parts of the open txid's requests that their tables' spouts have yet to give.
    owed: HashMap<String, Part>,
    open: Riders,
    cut: VecDeque<(Txid, Riders)>,
    unanswered: usize,
    waker: Option<Waker>,
    /// The executor has stopped, perhaps for a failure.
    closed: Option<Option<tine_runtime::Error>>,
}

/// What rides along with one txid.
#[derive(Default)]
struct Riders {
    records: Vec<Record>,
    writers: Vec<oneshot::Sender<Answer>>,
}

impl Queue {
    pub fn spout(self: &Arc<Self>, table: &str) -> impl Spout + use<> {
        Writes { queue: self.clone(), table: table.into(), has_input: false }
    }

    pub fn push(&self, request: Request, rows: usize) -> Receipt {
        let ((writer, answer), mut line) = (oneshot::channel(), self.line.lock());
        if let Some(failure) = &line.closed {
            _ = writer.send(Err(failure.clone()));
        } else {
            line.unanswered += 1;
            line.waiting.push((request, writer));
            let waker = line.waker.clone().filter(|_| line.waiting.len() == 1);
            drop(line);
            waker.inspect(|wake| wake());
        }
        Receipt { answer: Some(answer), rows }
    }

    /// Waits until every write so far has been answered, and calls `nudge` now and then meanwhile.
    pub fn drain(&self, nudge: impl Fn()) {
        while self.emptied.wait_while_for(&mut self.line.lock(), |line| line.unanswered > 0, GLANCE).timed_out() {
            nudge();
        }
    }

    pub fn take_records(&self, txid: Txid) -> Vec<Record> {
        let mut line = self.line.lock();
        let own = line.cut.front_mut().filter(|(own, _)| *own == txid);
        own.map(|(_, riders)| std::mem::take(&mut riders.records)).unwrap_or_default()
    }

    pub fn committed(&self, txid: Txid) {
        let mut line = self.line.lock();
        let Some((_, Riders { writers, .. })) = line.cut.pop_front_if(|(own, _)| *own == txid) else { return };
        line.unanswered -= writers.len();
        drop(line);
        self.emptied.notify_all();
        // A writer that has gone needs no answer.
        writers.into_iter().for_each(|writer| _ = writer.send(Ok(txid)));
    }

    /// Fails the writes that have not committed, and all that come later.
    pub fn close(&self, failure: Option<tine_runtime::Error>) {
        let mut line = self.line.lock();
        let failure = line.closed.take().unwrap_or(failure);
        let Line { waiting, open, cut, .. } =
            std::mem::replace(&mut *line, Line { closed: Some(failure.clone()), ..Line::default() });
        let taken = cut.into_iter().map(|(_, riders)| riders).chain([open]).flat_map(|riders| riders.writers);
        taken
            .chain(waiting.into_iter().map(|(_, writer)| writer))
            .for_each(|writer| _ = writer.send(Err(failure.clone())));
        self.emptied.notify_all();
    }
}

impl Receipt {
    /// For a write that waits in a transaction.
    pub(crate) fn ready(rows: usize) -> Self {
        Self { answer: None, rows }
    }

    /// The txid, if it has one of its own.
    pub(crate) async fn txid(self) -> Result<Option<Txid>> {
        let Some(answer) = self.answer else { return Ok(None) };
        understood(answer.await).map(Some)
    }

    pub(crate) fn wait(self) -> Result<Option<Txid>> {
        crate::embed::block_on(self.txid())
    }
}

fn understood(answer: Result<Answer, oneshot::Canceled>) -> Result<Txid> {
    answer.unwrap_or(Err(None)).map_err(|failure| failure.map_or(Error::Interrupted, Error::from))
}

impl Future for Receipt {
    type Output = Result<usize>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
        let rows = self.rows;
        match &mut self.answer {
            Some(answer) => Pin::new(answer).poll(context).map(|answer| understood(answer).map(|_| rows)),
            None => Poll::Ready(Ok(rows)),
        }
    }
}

struct Writes {
    queue: Arc<Queue>,
    table: String,
    has_input: bool,
}

impl Spout for Writes {
    fn next_split(&mut self, waker: &Waker) -> Result<Next, Failure> {
        let mut locked = self.queue.line.lock();
        let line = &mut *locked;
        line.waker.get_or_insert_with(|| waker.clone());
        // Taking other tables' requests alone would open no txid for them.
        if line.waiting.iter().any(|(request, _)| request.parts.iter().any(|(table, _)| *table == self.table)) {
            for (Request { parts, records }, writer) in line.waiting.drain(..) {
                parts.into_iter().for_each(|(table, part)| line.owed.entry(table).or_default().append(part));
                line.open.records.extend(records);
                line.open.writers.push(writer);
            }
        }
        drop(locked);
        Ok(self.owed_split().map_or(Next::Dry(None), Next::Split))
    }

    fn owed_split(&mut self) -> Option<Box<dyn Split>> {
        let part = self.queue.line.lock().owed.remove(&self.table)?;
        self.has_input = true;
        Some(Box::new(part))
    }

    /// Its writers hold up a stop.
    fn can_wait(&self) -> bool {
        false
    }

    fn cut(&mut self, txid: Txid) -> Result<Cut, Failure> {
        let line = &mut *self.queue.line.lock();
        if !line.open.writers.is_empty() {
            line.cut.push_back((txid, std::mem::take(&mut line.open)));
        }
        // A source's position says only that it has a history, which a new view cannot be given.
        let positions = std::mem::take(&mut self.has_input).then(|| (Vec::new(), Some(Vec::new())));
        Ok(Cut { positions: positions.into_iter().collect(), ..Cut::default() })
    }

    fn ack(&mut self, _: Txid) {}

    fn is_finite(&self) -> bool {
        false
    }

    fn backlog(&self) -> Backlog {
        Backlog::NONE
    }
}

impl Part {
    pub fn append(&mut self, later: Self) {
        self.batches.extend(later.batches);
        self.rejects.extend(later.rejects);
    }
}

impl Split for Part {
    fn read(self: Box<Self>, out: &mut dyn Output) -> Result<(), Failure> {
        self.rejects.into_iter().for_each(|reject| out.reject(reject));
        let is_small = |waiting: &Waiting| matches!(waiting, Waiting::Held(batch) if batch.len < SMALL_ROWS);
        let mut rest = self.batches.into_iter().peekable();
        while let Some(first) = rest.next() {
            let following = std::iter::from_fn(|| rest.next_if(is_small)).take(CHUNK_ROWS);
            let batches = [first].into_iter().chain(following).map(Waiting::into_batch).collect::<Result<_, _>>()?;
            Batch::concat(batches)?.chunks(CHUNK_ROWS).try_for_each(|chunk| out.emit(chunk))?;
        }
        Ok(())
    }
}
