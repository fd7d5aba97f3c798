//! How rows travel to a stateful operator: as columns of (hash, key, suffix, expiry).

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, UInt64Array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Int64Type, UInt64Type};
use tine_planner::plan::{Moment, Order};
use tine_runtime::{Batch, Bolt, Failure};
use tine_state::{Change, Changes, Key, Keyed, NEVER, Workspace};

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

    pub fn encode(&self, batch: &Batch) -> Result<Batch, Failure> {
        let (keys, suffixes) =
            (self.key.encode(&batch.columns, batch.len)?, self.suffix.encode(&batch.columns, batch.len)?);
        Ok(batch.with_columns(keyed_columns(keys, suffixes, self.expiry.map(|moment| times(batch, moment)))))
    }

    pub fn into_bolt(self) -> impl Bolt {
        each(move |batch, out| out.emit(self.encode(&batch)?))
    }

    /// Also drops the rows with a null in one of the first `keys` columns, since they can match nothing.
    pub fn into_bolt_without_nulls(self, keys: usize) -> impl Bolt {
        each(move |batch, out| {
            let nulls = batch.columns[..keys]
                .iter()
                .fold(None, |nulls, key| NullBuffer::union(nulls.as_ref(), key.logical_nulls().as_ref()));
            let batch =
                nulls.map_or(Ok(batch.clone()), |nulls| batch.filter(&BooleanArray::from(nulls.into_inner())))?;
            out.emit(self.encode(&batch)?)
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

pub fn keyed_columns(keys: Encoded, suffixes: Encoded, expiry: Option<Vec<i64>>) -> Vec<ArrayRef> {
    let hashes: Vec<u64> = keys.iter().map(|key| Key::new(key).hash).collect();
    let columns = [Arc::new(UInt64Array::from(hashes)), keys.into_array(), suffixes.into_array()];
    columns.into_iter().chain(expiry.map(|times| Arc::new(Int64Array::from(times)) as ArrayRef)).collect()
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
        let (hashes, keys, suffixes) = (
            batch.columns[0].as_primitive::<UInt64Type>(),
            batch.columns[1].as_binary_view(),
            batch.columns[2].as_binary_view(),
        );
        let expiry = batch.columns.get(3).map(|times| times.as_primitive::<Int64Type>().values());
        for (row, &hash) in hashes.values().iter().enumerate() {
            let (key, expires) = (Key { hash, bytes: keys.value(row) }, expiry.map_or(NEVER, |times| times[row]));
            self.changes.push(&Change {
                key,
                suffix: suffixes.value(row),
                weight: batch.weight(row),
                expires,
                input: tag,
            });
        }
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
