use std::sync::Arc;
use std::time::Instant;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use tine_connectors::{Fault, Marker, Piece, Publisher, Retry, Sink};
use tine_runtime::Failure;
use tine_state::{Ledger, Snapshot, Txid};

use super::{Outbox, Progress, UNPUBLISHED_BYTES_MAX};
use crate::change_log::{self, LogReader};

/// A range of txids ends once it has this much.
const RANGE_BYTES: usize = 32 << 20;

/// One sink's thread.
pub(crate) struct Courier {
    pub outbox: Arc<Outbox>,
    pub sink: Sink,
    pub schema: SchemaRef,
    /// Weak, so that a thread that is stuck at the far side does not keep the state folder locked.
    pub ledger: std::sync::Weak<Ledger>,
    pub retry: Retry,
}

impl Courier {
    /// Runs until the outbox is closed, or a fault that trying again cannot mend.
    pub fn run(mut self, fail: impl FnOnce(Fault)) {
        loop {
            match Fault::catching(|| self.converse()).map_err(|it| self.sink.secrets.hide(it)) {
                Ok(()) => break,
                Err(Fault::Outage(cause)) => {
                    let delay = self.retry.failed(&cause);
                    self.outbox.update(|progress| progress.trouble = Some(cause));
                    let progress = &mut self.outbox.progress.lock();
                    if !self.outbox.changed.wait_while_for(progress, |it| !it.is_closed, delay).timed_out() {
                        break;
                    }
                }
                Err(fatal) => {
                    fail(fatal);
                    break;
                }
            }
        }
        self.outbox.update(|progress| progress.is_over = true);
    }

    fn converse(&mut self) -> Result<(), Fault> {
        let mut publisher = self.sink.connect(&self.outbox.entry.identity)?;
        let mut marker = publisher.marker()?;
        self.reconcile(marker)?;
        if self.outbox.progress.lock().unpublished_bytes == 0 {
            self.recovered();
        }
        let bytes_max = self.sink.gathering().map_or(RANGE_BYTES, |it| it.bytes.min(UNPUBLISHED_BYTES_MAX / 2));
        while let Some((after, snapshot)) = self.await_changes(bytes_max) {
            let sizes =
                change_log::sizes(snapshot.reader(self.outbox.states[0]), after, bytes_max).map_err(Fault::fatal)?;
            let Some(&(through, _)) = sizes.last() else {
                self.outbox.update(|progress| progress.settled = snapshot.txid());
                continue;
            };
            self.publish(&mut *publisher, marker, &snapshot, after, through)?;
            marker = if marker == Marker::NotKept { marker } else { Marker::Through(through) };
            self.note_published(through, &sizes);
            self.recovered();
        }
        Ok(())
    }

    fn recovered(&mut self) {
        self.retry.succeeded();
        self.outbox.update(|progress| progress.trouble = None);
    }

    fn note_published(&self, through: Txid, sizes: &[(Txid, usize)]) {
        let bytes: usize = sizes.iter().filter(|(txid, _)| *txid <= through).map(|(_, bytes)| bytes).sum();
        self.outbox.update(|progress| {
            (progress.published, progress.settled) = (Some(through), progress.settled.max(through));
            progress.unpublished_bytes = progress.unpublished_bytes.saturating_sub(bytes);
        });
    }

    fn snapshot(&self) -> Option<Arc<Snapshot>> {
        Some(self.ledger.upgrade()?.snapshot())
    }

    /// Goes on from the far side's marker, unless it shows that one side has lost something.
    fn reconcile(&self, marker: Marker) -> Result<(), Fault> {
        let Some(snapshot) = self.snapshot() else { return Ok(()) };
        let (published, settled) = {
            let progress = self.outbox.progress.lock();
            (progress.published, progress.settled)
        };
        let theirs = match marker {
            Marker::NotKept => return Ok(()),
            Marker::Absent => None,
            Marker::Through(txid) => Some(txid),
        };
        let remedy = "DROP the sink and create it again to send everything afresh";
        match (theirs, published) {
            (Some(theirs), _) if theirs > snapshot.txid() => Err(Fault::Fatal(format!(
                "the far side has txid {theirs}, but this state ends at {}: it is an older copy; {remedy}",
                snapshot.txid()
            ))),
            (_, Some(ours)) if theirs < published => {
                Err(Fault::Fatal(format!("the far side has lost what was published through txid {ours}; {remedy}")))
            }
            (Some(theirs), _) => {
                let sizes = change_log::sizes(snapshot.reader(self.outbox.states[0]), settled, usize::MAX);
                sizes.map(|sizes| self.note_published(theirs, &sizes)).map_err(Fault::fatal)
            }
            (None, _) => Ok(()),
        }
    }

    /// Waits until a range is due. Gives the txid that it follows, and a snapshot that has it.
    fn await_changes(&self, bytes_max: usize) -> Option<(Txid, Arc<Snapshot>)> {
        let (progress, changed) = (&mut self.outbox.progress.lock(), &self.outbox.changed);
        let is_ending = |it: &Progress| it.is_closed || it.is_over;
        changed.wait_while(progress, |it| it.settled >= it.committed && !is_ending(it));
        if let Some(gathering) = self.sink.gathering().filter(|_| progress.unpublished_bytes > 0) {
            let gathers =
                |it: &mut Progress| it.unpublished_bytes < bytes_max && it.hurried <= it.settled && !is_ending(it);
            changed.wait_while_until(progress, gathers, Instant::now() + gathering.patience);
        }
        (progress.settled < progress.committed && !progress.is_over).then_some(progress.settled).zip(self.snapshot())
    }

    fn publish(
        &self,
        publisher: &mut dyn Publisher,
        marker: Marker,
        snapshot: &Snapshot,
        after: Txid,
        through: Txid,
    ) -> Result<(), Fault> {
        let (mut log, mut next_number) =
            (LogReader::open(snapshot, self.outbox.states[0], after).map_err(Fault::fatal)?, 0);
        let mut next = || -> Result<Option<Piece>, Failure> {
            let Some((txid, changes, is_last)) = log.next()?.filter(|(txid, ..)| *txid <= through) else {
                return Ok(None);
            };
            let (number, is_retraction) = (next_number, changes.weight(0) < 0);
            next_number = if is_last { 0 } else { number + 1 };
            let rows = RecordBatch::try_new(self.schema.clone(), changes.repeated()?.columns)?;
            Ok(Some(Piece { txid, number, is_retraction, rows }))
        };
        publisher.publish(marker, through, &mut std::iter::from_fn(|| next().map_err(Fault::fatal).transpose()).fuse())
    }
}
