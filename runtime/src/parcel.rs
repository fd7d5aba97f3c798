//! A batch as timely carries it between workers.

use std::io::Write;
use std::sync::OnceLock;

use timely::Accountable;
use timely::communication::Push;
use timely::dataflow::channels::pushers::exchange::Distributor;
use timely::dataflow::channels::{ContainerBytes, Message, Stamp};

use crate::{Batch, Waiting};

#[derive(Clone, Default)]
pub(crate) struct Parcel {
    pub worker: usize,
    pub split: u32,
    /// Timely leaves an empty parcel wherever it takes one.
    pub rows: Option<Waiting>,
    /// What it counts towards its txid's memory until it is delivered.
    pub bytes: usize,
    /// Between processes timely asks for the length first, so the encoding is made once and kept.
    encoded: OnceLock<Vec<u8>>,
}

impl Parcel {
    pub fn new(worker: usize, split: u32, rows: Waiting) -> Self {
        let bytes = if let Waiting::Held(batch) = &rows { batch.bytes() } else { 0 };
        Self { worker, split, bytes, rows: Some(rows), encoded: OnceLock::new() }
    }

    /// The split number, then the batch. Timely needs a length that is a multiple of 8.
    fn encoded(&self) -> &[u8] {
        self.encoded.get_or_init(|| {
            let batch =
                self.rows.clone().map(Waiting::into_batch).transpose().expect("timely cannot be told of a failed read");
            batch
                .unwrap_or_default()
                .encode(u64::from(self.split).to_le_bytes().into())
                .expect("Arrow IPC takes every column type")
        })
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let (split, batch) = bytes.split_first_chunk()?;
        Some(Self {
            split: u64::from_le_bytes(*split) as u32,
            rows: Some(Waiting::Held(Batch::decode(batch)?)),
            ..Self::default()
        })
    }
}

impl Accountable for Parcel {
    fn record_count(&self) -> i64 {
        self.rows.is_some().into()
    }
}

impl ContainerBytes for Parcel {
    fn from_bytes(bytes: timely::bytes::arc::Bytes) -> Self {
        Self::decode(&bytes).expect("a worker sent a batch that is not Arrow IPC")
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
    use arrow::array::{ArrayRef, StringViewArray};

    use super::*;

    #[test]
    fn a_batch_survives_the_wire() {
        let words: ArrayRef = std::sync::Arc::new(StringViewArray::from(vec![Some("longer than a view holds"), None]));
        let sent = Parcel::new(0, 3, Waiting::Held(Batch::weighted(vec![words.clone()], vec![1, -2])));
        assert_eq!(sent.length_in_bytes() % 8, 0);
        let Parcel { split, rows, .. } = Parcel::decode(sent.encoded()).unwrap();
        let batch = rows.unwrap().into_batch().unwrap();
        assert_eq!((split, &batch.columns, batch.weight(1)), (3, &vec![words], -2));
    }
}
