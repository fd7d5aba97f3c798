//! A batch as timely carries it between workers.

use std::io::Write;
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::Int64Type;
use arrow::error::ArrowError;
use arrow::ipc::{reader::StreamReader, writer::StreamWriter};
use timely::Accountable;
use timely::communication::Push;
use timely::dataflow::channels::pushers::exchange::Distributor;
use timely::dataflow::channels::{ContainerBytes, Message, Stamp};

use crate::Batch;

#[derive(Clone, Default)]
pub(crate) struct Parcel {
    pub worker: usize,
    pub split: u32,
    pub batch: Batch,
    /// What it counts towards its txid's memory until it is delivered.
    pub bytes: usize,
    /// Between processes timely asks for the length first, so the encoding is made once and kept.
    encoded: OnceLock<Vec<u8>>,
}

impl Parcel {
    pub fn new(worker: usize, split: u32, batch: Batch) -> Self {
        Self { worker, split, bytes: batch.bytes(), batch, encoded: OnceLock::new() }
    }

    fn encoded(&self) -> &[u8] {
        self.encoded.get_or_init(|| encode(self.split, &self.batch).expect("Arrow IPC takes every column type"))
    }
}

impl Accountable for Parcel {
    fn record_count(&self) -> i64 {
        i64::from(self.batch.len > 0)
    }
}

/// The split number, then an Arrow IPC stream whose last column is the weights. Its length is a multiple of 8, as timely needs.
fn encode(split: u32, batch: &Batch) -> Result<Vec<u8>, ArrowError> {
    let weights: ArrayRef = Arc::new(Int64Array::from_iter_values((0..batch.len).map(|row| batch.weight(row))));
    let rows = RecordBatch::try_from_iter(batch.columns.iter().cloned().chain([weights]).map(|column| ("", column)))?;
    let mut writer = StreamWriter::try_new(u64::from(split).to_le_bytes().to_vec(), &rows.schema())?;
    writer.write(&rows)?;
    writer.into_inner()
}

fn decode(bytes: &[u8]) -> Option<Parcel> {
    let (split, bytes) = bytes.split_first_chunk()?;
    let mut columns = StreamReader::try_new(bytes, None).ok()?.next()?.ok()?.columns().to_vec();
    let weights = columns.pop()?.as_primitive_opt::<Int64Type>()?.values().to_vec();
    Some(Parcel {
        split: u64::from_le_bytes(*split) as u32,
        batch: Batch::weighted(columns, weights),
        ..Parcel::default()
    })
}

impl ContainerBytes for Parcel {
    fn from_bytes(bytes: timely::bytes::arc::Bytes) -> Self {
        decode(&bytes).expect("a worker sent a batch that is not Arrow IPC")
    }

    fn length_in_bytes(&self) -> usize {
        self.encoded().len()
    }

    fn into_bytes<W: Write>(&self, writer: &mut W) {
        writer.write_all(self.encoded()).expect("timely reserved this length");
    }
}

/// Delivers each parcel to the worker that it names.
pub(crate) struct Courier;

impl Distributor<Parcel> for Courier {
    fn partition<T: Clone, P: Push<Message<T, Parcel>>>(
        &mut self,
        parcel: &mut Parcel,
        stamp: &Stamp<T>,
        pushers: &mut [P],
    ) {
        let worker = parcel.worker;
        Message::push_at(parcel, stamp.clone(), &mut pushers[worker]);
    }

    fn flush<T: Clone, P: Push<Message<T, Parcel>>>(&mut self, _: &Stamp<T>, _: &mut [P]) {}
}

#[cfg(test)]
mod tests {
    use arrow::array::StringViewArray;

    use super::*;

    #[test]
    fn a_batch_survives_the_wire() {
        let words: ArrayRef = Arc::new(StringViewArray::from(vec![Some("longer than a view holds"), None]));
        let bytes = encode(3, &Batch::weighted(vec![words.clone()], vec![1, -2])).unwrap();
        assert_eq!(bytes.len() % 8, 0);
        let Parcel { split, batch, .. } = decode(&bytes).unwrap();
        assert_eq!((split, &batch.columns, batch.weight(1)), (3, &vec![words], -2));
    }
}
