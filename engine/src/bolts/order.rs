//! Bolts that know the order in which rows arrived.

use std::sync::Arc;

use arrow::array::{Decimal128Array, Int64Array};
use arrow::datatypes::DataType;
use tine_planner::plan::Order;
use tine_runtime::{Batch, Bolt, Collector, Failure};
use tine_state::{Keyed, Txid};

use super::Emitter;
use super::keying::{Inbox, RowFormat};
use super::stateless::each;

/// Appends (txid, split, count within this worker) as one number. A split stays on one worker.
pub fn arrival() -> impl Bolt {
    let (mut txid, mut count): (Txid, u32) = (0, 0);
    each(move |batch, out| {
        if std::mem::replace(&mut txid, out.transaction().txid) != txid {
            count = 0;
        }
        let first = i128::from(txid) << 64 | i128::from(out.split_number()) << 32 | i128::from(count);
        count = count.wrapping_add(batch.len as u32);
        let numbers = Decimal128Array::from_iter_values(first..first + batch.len as i128)
            .with_data_type(DataType::Decimal128(38, 0));
        out.emit(batch.with_columns(batch.columns.iter().cloned().chain([Arc::new(numbers) as _]).collect()))
    })
}

/// Numbers the whole stream from 1, on one worker. Its state's horizon is the last number given.
pub struct Ordinal {
    inbox: Inbox,
    output: Emitter<2>,
}

impl Ordinal {
    pub fn format(types: &[DataType]) -> Result<RowFormat, Failure> {
        RowFormat::new(types, 0, &[Order::ascending(types.len() - 1)], None)
    }

    pub fn new(format: &RowFormat) -> Self {
        Self { inbox: Inbox::new(1), output: Emitter::new(format.decoder(&format.types)) }
    }
}

impl Bolt for Ordinal {
    fn execute(&mut self, input: usize, batch: Batch, out: &mut Collector) -> Result<(), Failure> {
        self.inbox.receive(input, &batch, &out.transaction().workspace)
    }

    fn finish(&mut self, states: &mut [Keyed], out: &mut Collector) -> Result<(), Failure> {
        let mut last = states[0].horizon().max(0);
        let output = &mut self.output;
        self.inbox.drain(|changes| {
            for chunk in changes.chunks(super::CHUNK_ROWS) {
                chunk.iter().for_each(|change| (0..change.weight).for_each(|_| output.push([&[], change.suffix], 1)));
                let mut rows = output.take()?;
                rows.columns.pop();
                rows.columns.push(Arc::new(Int64Array::from_iter_values(last + 1..=last + rows.len as i64)));
                last += rows.len as i64;
                out.emit(rows)?;
            }
            states[0].expire_through(last);
            Ok(())
        })
    }

    fn held_bytes(&self) -> usize {
        self.inbox.changes.bytes()
    }
}
