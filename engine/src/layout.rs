//! Where a relation's rows are in keyed state.

use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};
use tine_planner::plan::Order;
use tine_runtime::Failure;
use tine_state::{Entry, StateId, Value, short, varint};

use crate::bolts::keying::RowFormat;
use crate::row::{Codec, Decoder, write_number};

/// Each list is of columns, in the order in which they are encoded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Layout {
    pub state: StateId,
    pub key: Vec<usize>,
    pub suffix: Vec<usize>,
    /// `Some` where the rows are an operator's own state.
    pub value: Option<Vec<usize>>,
    /// `Some` for a top-N's, where this comes before `suffix`. Its value, if any, is the rank, which is counted on reading.
    #[serde(default)]
    pub order: Option<Vec<Order>>,
}

impl Layout {
    pub fn weighted(state: StateId, key: Vec<usize>, width: usize) -> Self {
        Self {
            state,
            suffix: (0..width).filter(|column| !key.contains(column)).collect(),
            key,
            value: None,
            order: None,
        }
    }

    /// The columns that a look-up can seek by, each only with those before it.
    pub fn seekable(&self) -> impl Iterator<Item = &usize> {
        self.key.iter().chain(self.suffix.iter().filter(|_| self.order.is_none()))
    }

    /// How many leading columns of the key and suffix a look-up by `columns` can give. `None` if not the whole key.
    pub fn bound_by(&self, columns: &[usize]) -> Option<usize> {
        let bound = self.seekable().take_while(|column| columns.contains(column)).count();
        (bound >= self.key.len() && (bound > 0 || columns.is_empty())).then_some(bound)
    }

    pub fn format(&self, types: &[DataType]) -> Result<RowFormat, Failure> {
        let order = Codec::ordered(types, self.order.as_deref().unwrap_or_default())?;
        let (key, suffix) = (Codec::new(types, self.key.clone())?, order.then(types, self.suffix.clone())?);
        Ok(RowFormat { types: types.to_vec(), key, order, suffix, expiry: None })
    }

    /// Decodes the columns that `wanted` does not call `Null`.
    pub fn decoder(&self, types: &[DataType], wanted: &[DataType]) -> Result<Decoder<3>, Failure> {
        let (format, value) = (self.format(types)?, Codec::new(types, self.value.iter().flatten().copied())?);
        Ok(Decoder::new(wanted, [&format.key, &format.suffix, &value]))
    }

    pub fn unpacker(&self) -> Unpacker {
        let is_ranked = self.order.is_some() && self.value.as_ref().is_some_and(|rank| !rank.is_empty());
        Unpacker { is_ranked, key: Vec::new(), rows_before: 0, rank: Vec::new() }
    }
}

/// Gives the rows that a layout's entries hold. It must see each key's entries from the first on.
pub(crate) struct Unpacker {
    is_ranked: bool,
    key: Vec<u8>,
    rows_before: i64,
    rank: Vec<u8>,
}

impl Unpacker {
    /// The next entry is its key's first, even if the last one had that key too.
    pub fn restart(&mut self) {
        self.rows_before = 0;
    }

    /// Visits the parts and the weight of each row.
    #[inline]
    pub fn each_row(
        &mut self,
        entry: &Entry,
        mut visit: impl FnMut([&[u8]; 3], i64) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        if !self.is_ranked {
            return row_of(entry).map_or(Ok(()), |row| visit(row, entry.weight()));
        }
        if !short::equal(&self.key, entry.key.bytes) {
            entry.key.bytes.clone_into(&mut self.key);
            self.restart();
        }
        (0..entry.weight()).try_for_each(|_| {
            self.rows_before += 1;
            self.rank.clear();
            write_number(&mut self.rank, self.rows_before);
            visit([entry.key.bytes, entry.suffix, &self.rank], 1)
        })
    }
}

/// The parts of the row that an entry holds, if it holds one.
#[inline]
pub(crate) fn row_of<'a>(entry: &Entry<'a>) -> Option<[&'a [u8]; 3]> {
    let value = if let Value::Put(value) = entry.value { framed_value(value).0? } else { &[] };
    Some([entry.key.bytes, entry.suffix, value])
}

/// Starts a value with the columns that readers see, or with none to hide the row. Its operator may append more.
#[inline]
pub(crate) fn frame_value<'a>(buffer: &'a mut Vec<u8>, shown: Option<&[u8]>) -> &'a mut Vec<u8> {
    buffer.clear();
    varint::write(buffer, shown.map_or(0, |shown| shown.len() as u64 + 1));
    short::append(buffer, shown.unwrap_or_default());
    buffer
}

/// The columns that readers see, and the operator's own bytes.
#[inline]
pub(crate) fn framed_value(mut value: &[u8]) -> (Option<&[u8]>, &[u8]) {
    let len = varint::read(&mut value).and_then(|len| len.checked_sub(1));
    (len.and_then(|len| value.split_off(..len as usize)), value)
}
