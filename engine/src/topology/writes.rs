//! INSERT, UPDATE and DELETE. Each statement is one split of its table's spout, so it commits whole.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use arrow::array::Array;
use crossbeam_channel::{RecvTimeoutError, Sender, bounded};
use parking_lot::Mutex;
use tine_planner::{Feed, Relation, Write, WriteKind};
use tine_runtime::{Backlog, Batch, Cut, Failure, Next, Output, Reject, Split, Spout, Waker};
use tine_state::{Key, Snapshot, Txid};

use super::dataflow::GLANCE;
use super::{Done, Topology};
use crate::bolts::CHUNK_ROWS;
use crate::catalog::Entry;
use crate::evaluate::{conform, row_text};
use crate::row::Codec;
use crate::{Error, Result};

struct Request {
    rows: Rows,
    done: Option<Done>,
    committed: Sender<Txid>,
}

struct Rows {
    batches: Vec<Batch>,
    rejects: Vec<Reject>,
}

/// Each writer waits for its request, so the queue is no longer than the number of writers.
#[derive(Default)]
pub(super) struct Queue(Mutex<(VecDeque<Request>, Option<Waker>)>);

impl Queue {
    pub fn spout(self: &Arc<Self>) -> impl Spout + use<> {
        Writes { queue: self.clone(), cut: Cut::default(), uncut: Vec::new(), unacked: VecDeque::new() }
    }

    fn push(&self, request: Request) {
        let (requests, waker) = &mut *self.0.lock();
        requests.push_back(request);
        waker.iter().for_each(|wake| wake());
    }
}

struct Writes {
    queue: Arc<Queue>,
    cut: Cut,
    uncut: Vec<Sender<Txid>>,
    unacked: VecDeque<(Txid, Sender<Txid>)>,
}

impl Spout for Writes {
    fn next_split(&mut self, waker: &Waker) -> Result<Next, Failure> {
        let (requests, known_waker) = &mut *self.queue.0.lock();
        known_waker.get_or_insert_with(|| waker.clone());
        let Some(Request { rows, done, committed }) = requests.pop_front() else { return Ok(Next::Dry(None)) };
        self.cut.positions.extend(done.map(|done| (done.key, Some(done.value))));
        self.uncut.push(committed);
        Ok(Next::Split(Box::new(rows)))
    }

    fn cut(&mut self, txid: Txid) -> Result<Cut, Failure> {
        self.unacked.extend(self.uncut.drain(..).map(|committed| (txid, committed)));
        Ok(std::mem::take(&mut self.cut))
    }

    fn ack(&mut self, txid: Txid) {
        while let Some((txid, committed)) = self.unacked.pop_front_if(|(own, _)| *own <= txid) {
            // A writer that has gone needs no answer.
            let _ = committed.send(txid);
        }
    }

    fn is_finite(&self) -> bool {
        false
    }

    fn backlog(&self) -> Backlog {
        Backlog { read_bytes: 0, total_bytes: Some(0) }
    }
}

impl Split for Rows {
    fn read(self: Box<Self>, out: &mut dyn Output) -> Result<(), Failure> {
        self.rejects.into_iter().for_each(|reject| out.reject(reject));
        let chunks = |batch: Batch| {
            (0..batch.len).step_by(CHUNK_ROWS).map(move |start| batch.slice(start, CHUNK_ROWS.min(batch.len - start)))
        };
        self.batches.into_iter().flat_map(chunks).try_for_each(|chunk| out.emit(chunk))
    }
}

impl Topology {
    /// Plans and carries out a write, and gives the number of rows once it is durable and every view shows it.
    pub(crate) fn write(
        &self,
        plan: impl Fn(&crate::catalog::Catalog) -> Result<Write>,
        done: Option<Done>,
    ) -> Result<usize> {
        let shared = self.writing.read();
        let (mut published, mut snapshot) = self.view();
        let mut write = plan(&published.catalog)?;
        // A write that reads must see every write before it, and no other may come between.
        let (_shared, _alone) = if write.query.plan.relations().next().is_none() {
            (Some(shared), None)
        } else {
            drop(shared);
            let (alone, planned_on) = (self.writing.write(), published);
            (published, snapshot) = self.view();
            if !Arc::ptr_eq(&planned_on, &published) {
                write = plan(&published.catalog)?;
            }
            (None, Some(alone))
        };
        let (entry, relation) = published.catalog.relation(&write.table)?;
        let feed = relation.feed.as_ref().ok_or_else(|| Failure::from("only a table can be written"))?;
        let (found, rejects) = self.answer(&published.catalog, snapshot.clone(), write.query)?;
        let columns = found
            .arrays
            .iter()
            .zip(feed.columns.iter().cycle())
            .map(|(values, input)| conform(values.clone(), &input.data_type));
        let mut columns = columns.collect::<Result<Vec<_>, _>>()?;
        let new = (write.kind != WriteKind::Delete)
            .then(|| Batch::new(columns.split_off(columns.len() - feed.columns.len()), found.len()));
        let old = (write.kind != WriteKind::Insert).then(|| Batch::weighted(columns, vec![-1; found.len()]));
        new.iter().try_for_each(|new| check_nulls(feed, new))?;
        old.as_ref()
            .zip(new.as_ref())
            .map(|(old, new)| check_keys(entry, relation, feed, [old, new], &snapshot))
            .transpose()?;
        self.submit(&write.table, Rows { batches: old.into_iter().chain(new).collect(), rejects }, done)?;
        Ok(found.len())
    }

    fn submit(&self, table: &str, rows: Rows, done: Option<Done>) -> Result<Txid> {
        let (committed, answer) = bounded(1);
        let mut dataflow = self.dataflow.lock();
        let executor = dataflow.running(self)?;
        dataflow.queues.get(table).ok_or_else(|| Failure::from("this table takes no writes"))?.push(Request {
            rows,
            done,
            committed,
        });
        drop(dataflow);
        loop {
            let has_stopped = executor.has_stopped();
            match answer.recv_timeout(GLANCE) {
                Ok(txid) => return Ok(txid),
                Err(RecvTimeoutError::Timeout) if !has_stopped => {}
                Err(_) => return Err(executor.failure().map_or(Error::Interrupted, Error::from)),
            }
        }
    }
}

fn check_nulls(feed: &Feed, rows: &Batch) -> Result<()> {
    for (input, values) in feed.columns.iter().zip(&rows.columns).filter(|(input, _)| input.not_null) {
        if let Some(row) = (0..rows.len).find(|&row| values.is_null(row)) {
            return Err(Error::Failed(format!(
                "column \"{}\" cannot be NULL, as it is in the row {}",
                input.name,
                row_text(rows, row)
            )));
        }
    }
    Ok(())
}

/// An INSERT means to replace the row with its key. An UPDATE that did so would lose a row by accident.
fn check_keys(
    entry: &Entry,
    relation: &Relation,
    feed: &Feed,
    [old, new]: [&Batch; 2],
    snapshot: &Snapshot,
) -> Result<()> {
    let Some(layout) = entry.layout.as_ref().filter(|layout| layout.value.is_some()) else { return Ok(()) };
    let written = |&column: &usize| feed.columns.iter().position(|input| input.name == relation.columns[column].name);
    let Some(key) = layout.key.iter().map(written).collect::<Option<Vec<_>>>() else { return Ok(()) };
    let codec = Codec::new(&feed.columns.iter().map(|input| input.data_type.clone()).collect::<Vec<_>>(), key.clone())?;
    let (old_keys, new_keys) = (codec.encode(&old.columns, old.len)?, codec.encode(&new.columns, new.len)?);
    if old_keys.bytes == new_keys.bytes {
        return Ok(());
    }
    let (freed, mut taken, mut stored): (HashSet<&[u8]>, _, _) =
        (old_keys.iter().collect(), HashSet::new(), snapshot.reader(layout.state));
    for (row, bytes) in new_keys.iter().enumerate() {
        if !taken.insert(bytes) || (!freed.contains(bytes) && stored.get(Key::new(bytes), &[])?.is_some()) {
            return Err(Error::Failed(format!(
                "two rows would have the primary key {}",
                row_text(&new.project(&key), row)
            )));
        }
    }
    Ok(())
}
