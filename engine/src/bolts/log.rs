//! Writes a [change log](crate::change_log). Every worker encodes its own rows, and the first puts them in order.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{AsArray, LargeBinaryArray, UInt64Array};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::UInt64Type;
use tine_runtime::{Batch, Bolt, Collector, Failure, Waiting};
use tine_state::{Keyed, Txid};

use super::CHUNK_ROWS;
use crate::change_log;
use crate::publishing::Outbox;
use crate::topology::Holding;

/// Makes pieces, each a batch of one row: its place in the txid, and its bytes.
#[derive(Default)]
pub struct Encode {
    /// Retractions, and insertions.
    held: [Vec<Batch>; 2],
    rows: usize,
    split: u32,
}

impl Encode {
    fn flush(&mut self, out: &mut Collector) -> Result<(), Failure> {
        self.rows = 0;
        for (batches, phase) in std::mem::take(&mut self.held).into_iter().zip(0u64..).filter(|(it, _)| !it.is_empty())
        {
            let bytes = Batch::concat(batches)?.encode(Vec::new())?;
            let place = UInt64Array::from(vec![phase << 32 | u64::from(self.split)]);
            let piece = LargeBinaryArray::new(OffsetBuffer::from_lengths([bytes.len()]), bytes.into(), None);
            out.emit(Batch::new(vec![Arc::new(place), Arc::new(piece)], 1))?;
        }
        Ok(())
    }
}

impl Bolt for Encode {
    fn execute(&mut self, _: usize, batch: Batch, out: &mut Collector) -> Result<(), Failure> {
        if self.split != out.split_number() || self.rows + batch.len > CHUNK_ROWS {
            self.flush(out)?;
        }
        (self.split, self.rows) = (out.split_number(), self.rows + batch.len);
        for (held, is_insertion) in self.held.iter_mut().zip([false, true]) {
            held.extend(Some(batch.filter_weights(|weight| (weight > 0) == is_insertion)?).filter(|own| own.len > 0));
        }
        Ok(())
    }

    fn finish(&mut self, _: &mut [Keyed], out: &mut Collector) -> Result<(), Failure> {
        self.flush(out)
    }

    fn held_bytes(&self) -> usize {
        0
    }
}

/// What a log keeps.
#[derive(Clone)]
pub(crate) enum Retention {
    /// The last txids that fit in this many bytes, and at least one.
    Newest(usize),
    /// What a sink has yet to publish; or with `None`, everything.
    Unpublished(Option<Arc<Outbox>>),
}

/// Its states are the log and, for a sink, the record of what has been published.
pub(crate) struct Append {
    retention: Retention,
    pieces: Vec<(u64, Waiting)>,
    holding: Option<Holding>,
    bytes: usize,
    /// What each txid in the log takes up, and all of them together.
    sizes: Option<(VecDeque<(Txid, usize)>, usize)>,
}

impl Append {
    pub fn new(retention: Retention) -> Self {
        Self { retention, pieces: Vec::new(), holding: None, bytes: 0, sizes: None }
    }

    fn trim(&mut self, log: &mut Keyed, txid: Txid, bytes_max: usize) -> Result<(), Failure> {
        let (sizes, total) = match &mut self.sizes {
            Some(known) => known,
            unknown => {
                let sizes = change_log::sizes(log.reader()?, 0, usize::MAX)?;
                let total = sizes.iter().map(|(_, size)| size).sum();
                unknown.insert((sizes.into(), total))
            }
        };
        sizes.push_back((txid, self.bytes));
        *total += self.bytes;
        while let Some((oldest, size)) = sizes.pop_front_if(|(oldest, _)| *total > bytes_max && *oldest < txid) {
            *total -= size;
            log.expire_through(oldest as i64);
        }
        Ok(())
    }
}

impl Bolt for Append {
    fn execute(&mut self, _: usize, batch: Batch, out: &mut Collector) -> Result<(), Failure> {
        let holding = self.holding.get_or_insert_with(|| Holding::new(out.transaction().workspace.clone()));
        self.bytes += batch.columns[1].as_binary::<i64>().value(0).len();
        self.pieces.push((batch.columns[0].as_primitive::<UInt64Type>().value(0), holding.keep(batch)?));
        Ok(())
    }

    fn finish(&mut self, states: &mut [Keyed], out: &mut Collector) -> Result<(), Failure> {
        let txid = out.transaction().txid;
        match self.retention.clone() {
            Retention::Newest(bytes_max) if self.bytes > 0 => self.trim(&mut states[0], txid, bytes_max)?,
            Retention::Unpublished(Some(outbox)) if out.is_first_worker() => {
                outbox.note_logged(self.bytes);
                outbox.record(states);
            }
            _ => {}
        }
        self.pieces.sort_by_key(|(place, _)| *place);
        for ((_, piece), number) in self.pieces.drain(..).zip(0..) {
            change_log::write(&mut states[0], txid, number, piece.into_batch()?.columns[1].as_binary::<i64>().value(0));
        }
        (self.holding, self.bytes) = (None, 0);
        Ok(())
    }

    fn held_bytes(&self) -> usize {
        self.bytes
    }
}
