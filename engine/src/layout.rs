//! Where a relation's rows are in keyed state.

use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};
use tine_runtime::Failure;
use tine_state::{Entry, StateId, Value, varint};

use crate::bolts::keying::RowFormat;
use crate::row::{Codec, Decoder};

/// Each list is of columns, in the order in which they are encoded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Layout {
    pub state: StateId,
    pub key: Vec<usize>,
    pub suffix: Vec<usize>,
    /// `Some` where the rows are the own state of an aggregate or an upsert. Otherwise entries are weights.
    pub value: Option<Vec<usize>>,
}

impl Layout {
    pub fn weighted(state: StateId, key: Vec<usize>, width: usize) -> Self {
        Self { state, suffix: (0..width).filter(|column| !key.contains(column)).collect(), key, value: None }
    }

    /// How many leading columns of the key and suffix a look-up by `columns` can give. `None` if not the whole key.
    pub fn bound_by(&self, columns: &[usize]) -> Option<usize> {
        let bound = self.key.iter().chain(&self.suffix).take_while(|column| columns.contains(column)).count();
        (bound >= self.key.len() && (bound > 0 || columns.is_empty())).then_some(bound)
    }

    pub fn format(&self, types: &[DataType]) -> Result<RowFormat, Failure> {
        let (key, suffix) = (Codec::new(types, self.key.clone())?, Codec::new(types, self.suffix.clone())?);
        Ok(RowFormat { types: types.to_vec(), key, order: Codec::default(), suffix, expiry: None })
    }

    /// Decodes the columns that `wanted` does not call `Null`.
    pub fn decoder(&self, types: &[DataType], wanted: &[DataType]) -> Result<Decoder<3>, Failure> {
        let (format, value) = (self.format(types)?, Codec::new(types, self.value.iter().flatten().copied())?);
        Ok(Decoder::new(wanted, [&format.key, &format.suffix, &value]))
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
    tine_state::short::append(buffer, shown.unwrap_or_default());
    buffer
}

/// The columns that readers see, and the operator's own bytes.
#[inline]
pub(crate) fn framed_value(mut value: &[u8]) -> (Option<&[u8]>, &[u8]) {
    let len = varint::read(&mut value).and_then(|len| len.checked_sub(1));
    (len.and_then(|len| value.split_off(..len as usize)), value)
}
