//! How rows travel to a stateful operator: encoded, in one packet for each worker.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, LargeBinaryArray, UInt64Array};
use arrow::buffer::{NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow::datatypes::DataType;
use tine_planner::plan::{Moment, Order};
use tine_runtime::{Batch, Bolt, Collector, Failure};
use tine_state::{Change, Changes, Key, Keyed, NEVER, Workspace, owner};

use super::stateless::each;
use super::watermark::Watermark;
use crate::row::{Codec, Decoder, Encoded, numbers};

/// How an operator's input is split into a key and a suffix.
#[derive(Clone)]
pub struct RowFormat {
    pub types: Vec<DataType>,
    pub key: Codec,
    /// The start of `suffix`, by which a key's rows are ordered.
    pub order: Codec,
    pub suffix: Codec,
    pub expiry: Option<Moment>,
}

impl RowFormat {
    /// The first `keys` columns are the key, and the suffix has the others.
    pub fn new(types: &[DataType], keys: usize, order: &[Order], expiry: Option<&Moment>) -> Result<Self, Failure> {
        let order = Codec::ordered(types, order)?;
        let (key, suffix) = (Codec::new(types, 0..keys)?, order.then(types, keys..types.len())?);
        Ok(Self { types: types.to_vec(), key, order, suffix, expiry: expiry.copied() })
    }

    /// Decodes the columns that `wanted` does not call `Null`.
    pub fn decoder(&self, wanted: &[DataType]) -> Decoder<2> {
        Decoder::new(wanted, [&self.key, &self.suffix])
    }

    pub fn encode(&self, batch: &Batch) -> Result<Keyings, Failure> {
        let (keys, suffixes) =
            (self.key.encode(&batch.columns, batch.len)?, self.suffix.encode(&batch.columns, batch.len)?);
        Ok(Keyings {
            keys,
            suffixes,
            weights: batch.weights.clone(),
            expiry: self.expiry.map(|moment| times(batch, moment)),
        })
    }

    pub fn into_bolt(self) -> impl Bolt {
        self.into_bolt_without_nulls(0)
    }

    /// Also drops the rows with a null in one of the first `keys` columns, since they can match nothing.
    pub fn into_bolt_without_nulls(self, keys: usize) -> impl Bolt {
        each(move |batch, out| {
            let nulls = batch.columns[..keys]
                .iter()
                .fold(None, |nulls, key| NullBuffer::union(nulls.as_ref(), key.logical_nulls().as_ref()));
            let batch = nulls
                .map_or_else(|| Ok(batch.clone()), |nulls| batch.filter(&BooleanArray::from(nulls.into_inner())))?;
            self.encode(&batch)?.send(out)
        })
    }
}

/// Each row's moment. A null never comes.
pub fn times(batch: &Batch, Moment { column, offset_us }: Moment) -> Vec<i64> {
    let column = &batch.columns[column];
    let mut times: Vec<i64> =
        numbers::narrow(column).iter().map(|time| time.saturating_add(offset_us).min(NEVER - 1)).collect();
    if let Some(nulls) = column.nulls() {
        nulls.iter().zip(&mut times).filter(|(is_valid, _)| !is_valid).for_each(|(_, time)| *time = NEVER);
    }
    times
}

/// Rows as changes to keyed state.
pub struct Keyings {
    pub keys: Encoded,
    pub suffixes: Encoded,
    pub weights: Option<ScalarBuffer<i64>>,
    pub expiry: Option<Vec<i64>>,
}

impl Keyings {
    #[inline]
    pub fn changes(&self) -> impl Iterator<Item = Change<'_>> {
        self.keys.iter().zip(self.suffixes.iter()).enumerate().map(|(row, (key, suffix))| Change {
            key: Key::new(key),
            suffix,
            weight: self.weights.as_ref().map_or(1, |weights| weights[row]),
            expires: self.expiry.as_ref().map_or(NEVER, |times| times[row]),
            input: 0,
        })
    }

    pub fn send(&self, out: &mut Collector) -> Result<(), Failure> {
        let overhead = Change::OVERHEAD_BYTES + if self.expiry.is_some() { size_of::<i64>() } else { 0 };
        let (workers, bytes) =
            (out.workers(), self.keys.bytes.len() + self.suffixes.bytes.len() + overhead * self.keys.len());
        let mut packets: Vec<(u64, Vec<u8>)> =
            (0..workers).map(|_| (0, Vec::with_capacity(bytes / workers * 9 / 8 + 16))).collect();
        for change in self.changes() {
            let (hash, packet) = &mut packets[owner(change.key.hash, workers)];
            *hash = change.key.hash;
            change.write(packet);
        }
        packets
            .into_iter()
            .filter(|(_, bytes)| !bytes.is_empty())
            .try_for_each(|(hash, bytes)| out.emit(packet(hash, bytes)))
    }
}

/// A batch of one row: a hash that routes it, and its changes.
pub fn packet(hash: u64, bytes: Vec<u8>) -> Batch {
    let bytes = LargeBinaryArray::new(OffsetBuffer::from_lengths([bytes.len()]), bytes.into(), None);
    Batch::new(vec![Arc::new(UInt64Array::from(vec![hash])), Arc::new(bytes)], 1)
}

/// What a stateful operator receives during a txid.
pub struct Inbox {
    pub changes: Changes,
    /// The input that carries the watermark, if there is one, comes after these.
    row_inputs: usize,
    pub watermark: Watermark,
}

impl Inbox {
    pub fn new(row_inputs: usize) -> Self {
        Self { changes: Changes::default(), row_inputs, watermark: Watermark::default() }
    }

    pub fn receive(&mut self, input: usize, batch: &Batch, workspace: &Workspace) -> Result<(), Failure> {
        self.receive_as(input, input as u8, batch, workspace)
    }

    /// Within a key, changes are ordered by `tag` before their suffix.
    pub fn receive_as(&mut self, input: usize, tag: u8, batch: &Batch, workspace: &Workspace) -> Result<(), Failure> {
        if input >= self.row_inputs {
            self.watermark = Watermark::from_batch(batch);
            return Ok(());
        }
        self.changes.absorb(batch.columns[1].as_binary::<i64>().value(0), tag);
        Ok(self.changes.relieve(workspace)?)
    }

    /// Frees what the watermark has passed, as of the next txid.
    pub fn expire(&self, states: &mut [Keyed]) {
        states.iter_mut().for_each(|state| state.expire_through(self.watermark.time));
    }

    /// Visits each key's net changes, in the order of the state.
    pub fn drain(&mut self, mut visit: impl FnMut(&[Change]) -> Result<(), Failure>) -> Result<(), Failure> {
        self.changes.drain(&mut |changes| changes.chunk_by(|a, b| a.key == b.key).try_for_each(&mut visit))
    }
}

/// Adds a change's weight to a state, unless its time has already passed.
#[inline]
pub fn keep(state: &mut Keyed, change: &Change) {
    if state.outlives_txid(change.expires) {
        state.write(&change.as_entry());
    }
}

/// Splits a key's changes into those of the first input and the rest.
pub fn by_input<'a, 'b>(changes: &'a [Change<'b>]) -> [&'a [Change<'b>]; 2] {
    changes.split_at(changes.partition_point(|change| change.input == 0)).into()
}
