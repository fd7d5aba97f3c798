use std::hint::select_unpredictable;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray};
use arrow::buffer::{NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use tine_state::{short, varint};

use super::{Codec, ESCAPE, Kind, LIST_END, NULL_FIRST, NULL_LAST, PRESENT, numbers};

/// The byte for zero. Below it are the headers of negative numbers, longest first.
pub(super) const ZERO: u8 = 0x20;
/// The greatest number that is one byte. Above its byte are the headers of the others, shortest first.
pub(super) const SMALL_MAX: u8 = 200;

/// The bytes of some rows.
#[derive(Default)]
pub(crate) struct Encoded {
    pub bytes: Vec<u8>,
    /// Where each row ends.
    pub ends: Vec<u32>,
}

impl Encoded {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    #[inline]
    pub fn start(&self, row: usize) -> usize {
        row.checked_sub(1).map_or(0, |before| self.ends[before] as usize)
    }

    #[inline]
    pub fn row(&self, row: usize) -> &[u8] {
        &self.bytes[self.start(row)..self.ends[row] as usize]
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let mut start = 0;
        self.ends.iter().map(move |&end| &self.bytes[std::mem::replace(&mut start, end) as usize..end as usize])
    }

    /// Ends the row that was appended to `bytes`.
    #[inline]
    pub fn end_row(&mut self) {
        self.ends.push(self.bytes.len() as u32);
    }

    #[inline]
    pub fn push(&mut self, row: &[u8]) {
        short::append(&mut self.bytes, row);
        self.end_row();
    }

    /// Each value is written at full width, and the next overwrites what it did not need.
    #[inline(always)]
    fn fill(&mut self, rows: usize, bytes_max: usize, mut write: impl FnMut(usize, &mut [u8], usize) -> usize) {
        self.bytes.resize(bytes_max + 16, 0);
        let (bytes, mut end) = (&mut self.bytes[..], 0);
        self.ends.extend((0..rows).map(|row| {
            end = write(row, bytes, end);
            end as u32
        }));
        self.bytes.truncate(end);
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.ends.clear();
    }
}

/// A text that its view holds: its length plus one, then its bytes.
#[inline(always)]
fn short_text(view: u128) -> [u8; 16] {
    ((view >> 32) << 8 | u128::from(view as u32 + 1)).to_le_bytes()
}

/// A column of one of the commonest kinds, without nulls.
#[derive(Clone, Copy)]
enum Plain<'a> {
    /// With what inverts them.
    Numbers(&'a [i64], i64),
    Texts(&'a BinaryViewArray),
}

impl Plain<'_> {
    fn bytes_max(self) -> usize {
        match self {
            Self::Numbers(values, _) => 9 * values.len(),
            Self::Texts(texts) => 13 * texts.len() + texts.total_buffer_bytes_used(),
        }
    }

    /// Gives where the value ends.
    #[inline(always)]
    fn write(self, row: usize, out: &mut [u8], at: usize) -> usize {
        let (bytes, len) = match self {
            Self::Numbers(values, flip) => narrow_bytes(values[row] ^ flip),
            Self::Texts(texts) => match texts.views()[row] {
                view if view as u32 <= 12 => (short_text(view), view as u32 as usize + 1),
                _ => return long_text(texts.value(row), out, at),
            },
        };
        out[at..at + 16].copy_from_slice(&bytes);
        at + len
    }
}

#[inline]
fn long_text(text: &[u8], out: &mut [u8], at: usize) -> usize {
    let start = at + varint::write_at(&mut out[at..], text.len() as u64 + 1);
    out[start..start + text.len()].copy_from_slice(text);
    start + text.len()
}

/// A column, ready to be read a value at a time.
struct Source {
    values: Values,
    nulls: Option<NullBuffer>,
}

enum Values {
    Nothing,
    Narrow(ScalarBuffer<i64>),
    Wide(ScalarBuffer<i128>),
    Bytes(BinaryViewArray),
    OrderedBytes(BinaryViewArray),
    List(OffsetBuffer<i32>, Box<Source>),
    Struct(Vec<Source>),
}

impl Source {
    fn new(array: &dyn Array, kind: &Kind) -> Result<Self, ArrowError> {
        let bytes = || match array.as_string_view_opt() {
            Some(text) => Ok(text.clone().to_binary_view()),
            None => arrow::compute::cast(array, &DataType::BinaryView).map(|bytes| bytes.as_binary_view().clone()),
        };
        let values = match kind {
            Kind::Nothing => Values::Nothing,
            Kind::Narrow => Values::Narrow(numbers::narrow(array)),
            Kind::Wide => Values::Wide(numbers::wide(array)),
            Kind::Bytes => Values::Bytes(bytes()?),
            Kind::OrderedBytes => Values::OrderedBytes(bytes()?),
            Kind::List(element) => Values::List(
                array.as_list().offsets().clone(),
                Box::new(Self::new(array.as_list::<i32>().values(), element)?),
            ),
            Kind::Struct(kinds) => Values::Struct(
                array
                    .as_struct()
                    .columns()
                    .iter()
                    .zip(kinds)
                    .map(|(field, kind)| Self::new(field, kind))
                    .collect::<Result<_, _>>()?,
            ),
        };
        Ok(Self { values, nulls: array.logical_nulls().filter(|nulls| nulls.null_count() > 0) })
    }

    fn plain(&self, descending: bool) -> Option<Plain<'_>> {
        match (&self.values, &self.nulls) {
            (Values::Narrow(values), None) => Some(Plain::Numbers(values, -i64::from(descending))),
            (Values::Bytes(texts), None) => Some(Plain::Texts(texts)),
            _ => None,
        }
    }

    #[inline(always)]
    fn write(&self, row: usize, out: &mut Vec<u8>, null: u8, descending: bool) {
        if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return out.push(null);
        }
        match &self.values {
            Values::Narrow(values) => narrow(out, values[row] ^ -i64::from(descending)),
            Values::Bytes(values) => {
                let view = values.views()[row];
                let len = view as u32 as usize;
                if len <= 12 {
                    append_prefix(out, short_text(view), len + 1);
                } else {
                    varint::write(out, len as u64 + 1);
                    out.extend_from_slice(values.value(row));
                }
            }
            _ => self.write_rare(row, out, descending),
        }
    }

    fn write_rare(&self, row: usize, out: &mut Vec<u8>, descending: bool) {
        let start = out.len();
        let nested = |source: &Source, row: usize, out: &mut Vec<u8>| {
            let null = if matches!(source.values, Values::Bytes(_)) { NULL_FIRST } else { NULL_LAST };
            source.write(row, out, null, false);
        };
        match &self.values {
            Values::Wide(values) => return wide(out, values[row] ^ -i128::from(descending)),
            Values::OrderedBytes(values) => {
                out.push(PRESENT);
                let value = values.value(row);
                match value.iter().fold(u8::MAX, |least, &byte| least.min(byte)) > ESCAPE {
                    true => out.extend_from_slice(value),
                    false => value
                        .iter()
                        .for_each(|&byte| if byte > ESCAPE { out.push(byte) } else { out.extend([ESCAPE, byte + 1]) }),
                }
                out.push(0);
            }
            Values::List(offsets, elements) => {
                out.push(PRESENT);
                for element in offsets[row]..offsets[row + 1] {
                    out.push(PRESENT);
                    nested(elements, element as usize, out);
                }
                out.push(LIST_END);
            }
            Values::Struct(fields) => {
                out.push(PRESENT);
                fields.iter().for_each(|field| nested(field, row, out));
            }
            Values::Nothing | Values::Narrow(_) | Values::Bytes(_) => unreachable!("these are written in line"),
        }
        if descending {
            out[start..].iter_mut().for_each(|byte| *byte = !*byte);
        }
    }
}

/// A copy of fixed size and a truncation cost less than a copy of variable size.
#[inline(always)]
fn append_prefix<const N: usize>(out: &mut Vec<u8>, bytes: [u8; N], len: usize) {
    let end = out.len() + len;
    out.extend_from_slice(&bytes);
    out.truncate(end);
}

fn header(is_negative: bool, len: u32) -> u8 {
    if is_negative { ZERO - len as u8 } else { ZERO + SMALL_MAX + len as u8 }
}

#[inline(always)]
pub(crate) fn narrow(out: &mut Vec<u8>, value: i64) {
    let (bytes, len) = narrow_bytes(value);
    append_prefix(out, bytes, len);
}

/// A number's bytes, and how many of them count.
#[inline(always)]
fn narrow_bytes(value: i64) -> ([u8; 16], usize) {
    let len = 8 - ((value ^ (value >> 63)) | 1).leading_zeros() / 8;
    let (is_small, digits) = (value as u64 <= SMALL_MAX.into(), (value << (64 - 8 * len)).swap_bytes() as u64);
    let first = select_unpredictable(is_small, ZERO.wrapping_add(value as u8), header(value < 0, len));
    ((u128::from(digits) << 8 | u128::from(first)).to_le_bytes(), 1 + select_unpredictable(is_small, 0, len as usize))
}

fn wide(out: &mut Vec<u8>, value: i128) {
    if let Ok(value) = i64::try_from(value) {
        return narrow(out, value);
    }
    let len = 16 - (value ^ (value >> 127)).leading_zeros() / 8;
    out.push(header(value < 0, len));
    out.extend_from_slice(&value.to_be_bytes()[16 - len as usize..]);
}

impl Codec {
    pub fn encode(&self, columns: &[ArrayRef], rows: usize) -> Result<Encoded, ArrowError> {
        let mut encoded = Encoded::default();
        self.encode_into(columns, rows, &[], &mut encoded).map(|()| encoded)
    }

    /// Replaces what `encoded` holds. Each row starts with `prefix`.
    pub fn encode_into(
        &self,
        columns: &[ArrayRef],
        rows: usize,
        prefix: &[u8],
        encoded: &mut Encoded,
    ) -> Result<(), ArrowError> {
        let source = |field: &super::Field| {
            Ok((Source::new(&columns[field.column], &field.kind)?, field.null, field.descending))
        };
        let sources = self.fields.iter().map(source).collect::<Result<Vec<_>, ArrowError>>()?;
        let plain = sources.iter().map(|(source, _, descending)| source.plain(*descending));
        let plain = plain.collect::<Option<Vec<_>>>().filter(|_| prefix.is_empty());
        let bytes_max = plain.iter().flatten().map(|column| column.bytes_max()).sum();
        encoded.ends.clear();
        match plain.as_deref() {
            Some(&[only @ Plain::Texts(_)]) => encoded.fill(rows, bytes_max, |row, out, at| only.write(row, out, at)),
            Some(&[only @ Plain::Numbers(..)]) => {
                encoded.fill(rows, bytes_max, |row, out, at| only.write(row, out, at))
            }
            Some(all) => {
                encoded.fill(rows, bytes_max, |row, out, at| all.iter().fold(at, |at, it| it.write(row, out, at)))
            }
            None => {
                encoded.bytes.clear();
                for row in 0..rows {
                    prefix.iter().for_each(|&byte| encoded.bytes.push(byte));
                    for (source, null, descending) in &sources {
                        source.write(row, &mut encoded.bytes, *null, *descending);
                    }
                    encoded.end_row();
                    if row == 0 {
                        encoded.ends.reserve(rows);
                        encoded.bytes.reserve((encoded.bytes.len() * rows * 5 / 4).min(4 << 20));
                    }
                }
            }
        }
        match u32::try_from(encoded.bytes.len()) {
            Ok(_) => Ok(()),
            Err(_) => Err(ArrowError::InvalidArgumentError("one batch of rows is larger than 4 GiB".into())),
        }
    }
}
