//! INSERT, UPDATE and DELETE. Each statement is one split of its table's spout, so it commits whole.

use std::collections::VecDeque;
use std::sync::Arc;

use crossbeam_channel::{RecvTimeoutError, Sender, bounded};
use parking_lot::Mutex;
use tine_planner::Write;
use tine_runtime::{Backlog, Batch, Cut, Failure, Next, Output, Reject, Split, Spout, Waiting, Waker};
use tine_state::Txid;

use super::dataflow::GLANCE;
use super::edit::Edit;
use super::{Done, Topology};
use crate::bolts::CHUNK_ROWS;
use crate::{Error, Result};

struct Request {
    rows: Rows,
    done: Option<Done>,
    committed: Sender<Txid>,
}

struct Rows {
    batches: Vec<Waiting>,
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
        self.batches.into_iter().try_for_each(|batch| chunks(batch.into_batch()?).try_for_each(|chunk| out.emit(chunk)))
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
        let mut edit = Edit::new(entry, relation, feed, write.kind, self.workspace())?;
        let mut refusal = None;
        let rejects = self.answer(&published.catalog, snapshot.clone(), write.query, &mut |batch| {
            refusal = refusal.take().or_else(|| edit.push(&batch).err());
            Ok(())
        })?;
        refusal.map_or(Ok(()), Err)?;
        let (batches, count) = edit.finish(&snapshot)?;
        self.submit(&write.table, Rows { batches, rejects }, done).map(|_| count)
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
