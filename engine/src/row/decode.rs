//! The bytes come from the encoder, by way of checksummed state, so malformed ones are a bug and panic.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryViewArray, ListArray, NullArray, NullBufferBuilder, StructArray, make_view};
use arrow::buffer::{Buffer, OffsetBuffer};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use tine_state::varint;

use super::encode::{SMALL_MAX, ZERO};
use super::{Codec, ESCAPE, Field, Kind, LIST_END, NULL_FIRST, NULL_LAST, numbers};

#[inline(always)]
fn take<'a>(input: &mut &'a [u8], len: usize) -> &'a [u8] {
    let (taken, rest) = input.split_at(len);
    *input = rest;
    taken
}

#[inline(always)]
fn byte(input: &mut &[u8]) -> u8 {
    take(input, 1)[0]
}

/// Reads a number whose bytes are inverted by `flip`, but for a null.
#[inline(always)]
fn flipped_number(input: &mut &[u8], null: u8, flip: u8) -> Option<i128> {
    let header = byte(input) ^ flip;
    if header.wrapping_sub(ZERO) <= SMALL_MAX {
        return Some((header - ZERO).into());
    }
    if header == null {
        return None;
    }
    let (len, sign) = if header < ZERO { (ZERO - header, -1i128) } else { (header - ZERO - SMALL_MAX, 0) };
    let len = usize::from(len);
    let bytes = take(input, len);
    Some(match len < 8 && flip == 0 {
        true => (big_endian(bytes) | (sign as i64) << (8 * len)).into(),
        false => bytes.iter().fold(sign, |number, byte| number << 8 | i128::from(byte ^ flip)),
    })
}

/// Reads one to seven bytes in pieces that may overlap, since a row often ends with them.
#[inline(always)]
fn big_endian(bytes: &[u8]) -> i64 {
    let len = bytes.len();
    match bytes.first_chunk().zip(bytes.last_chunk()) {
        Some((first, last)) => {
            i64::from(u32::from_be_bytes(*first)) << (8 * (len - 4)) | i64::from(u32::from_be_bytes(*last))
        }
        None => [0, len / 2, len - 1]
            .into_iter()
            .fold(0, |number, at| number | i64::from(bytes[at]) << (8 * (len - 1 - at))),
    }
}

#[inline(always)]
pub(super) fn number(input: &mut &[u8], null: u8) -> Option<i128> {
    flipped_number(input, null, 0)
}

#[inline(always)]
fn plain_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = varint::read(input).expect("text starts with its length").checked_sub(1)?;
    Some(take(input, len as usize))
}

fn ordered_bytes<'a>(input: &mut &'a [u8], flip: u8) -> &'a [u8] {
    let len = memchr::memchr(flip, input).expect("text in order ends in a zero");
    &take(input, len + 1)[..len]
}

/// Passes over a field, and says whether it has a value.
#[inline]
pub(super) fn skip(field: &Field, input: &mut &[u8]) -> bool {
    match field.kind {
        Kind::Narrow | Kind::Wide => number(input, field.null).is_some(),
        Kind::Bytes => plain_bytes(input).is_some(),
        _ if input[0] == field.null => byte(input) != field.null,
        _ => {
            skip_nested(&field.kind, input, if field.descending { 0xff } else { 0 });
            true
        }
    }
}

fn skip_nested(kind: &Kind, input: &mut &[u8], flip: u8) {
    match kind {
        Kind::Narrow | Kind::Wide => _ = flipped_number(input, NULL_LAST, flip),
        Kind::Bytes => _ = plain_bytes(input),
        _ if byte(input) ^ flip == NULL_LAST => {}
        Kind::Nothing => {}
        Kind::OrderedBytes => _ = ordered_bytes(input, flip),
        Kind::List(element) => {
            while byte(input) ^ flip != LIST_END {
                skip_nested(element, input, flip);
            }
        }
        Kind::Struct(fields) => fields.iter().for_each(|field| skip_nested(field, input, flip)),
    }
}

/// A column being built.
struct Sink {
    values: Values,
    nulls: NullBufferBuilder,
}

enum Values {
    Nothing,
    Narrow(Vec<i64>),
    Wide(Vec<i128>),
    Bytes { views: Vec<u128>, bytes: Vec<u8>, is_ordered: bool },
    List(Vec<i32>, Box<Sink>),
    Struct(Vec<Sink>),
}

impl Sink {
    fn new(kind: &Kind) -> Self {
        let values = match kind {
            Kind::Nothing => Values::Nothing,
            Kind::Narrow => Values::Narrow(Vec::new()),
            Kind::Wide => Values::Wide(Vec::new()),
            Kind::Bytes | Kind::OrderedBytes => {
                Values::Bytes { views: Vec::new(), bytes: Vec::new(), is_ordered: matches!(kind, Kind::OrderedBytes) }
            }
            Kind::List(element) => Values::List(vec![0], Box::new(Self::new(element))),
            Kind::Struct(fields) => Values::Struct(fields.iter().map(Self::new).collect()),
        };
        Self { values, nulls: NullBufferBuilder::new(0) }
    }

    #[inline(always)]
    fn read(&mut self, input: &mut &[u8], null: u8, descending: bool) {
        match &mut self.values {
            Values::Narrow(values) => {
                let value = number(input, null);
                values.push(value.unwrap_or(0) as i64 ^ -i64::from(descending));
                self.nulls.append(value.is_some());
            }
            Values::Bytes { views, bytes, is_ordered: false } => {
                let value = plain_bytes(input);
                push_view(views, bytes, value.unwrap_or_default());
                self.nulls.append(value.is_some());
            }
            Values::Wide(values) => {
                let value = number(input, null);
                values.push(value.unwrap_or(0) ^ -i128::from(descending));
                self.nulls.append(value.is_some());
            }
            _ if input[0] == null => {
                byte(input);
                self.push_null();
            }
            _ => self.read_nested(input, if descending { 0xff } else { 0 }),
        }
    }

    fn read_nested(&mut self, input: &mut &[u8], flip: u8) {
        match &mut self.values {
            Values::Bytes { is_ordered: false, .. } => return self.read(input, NULL_FIRST, false),
            _ if input[0] ^ flip == NULL_LAST => {
                byte(input);
                return self.push_null();
            }
            Values::Narrow(values) => values.extend(flipped_number(input, NULL_LAST, flip).map(|value| value as i64)),
            Values::Wide(values) => values.extend(flipped_number(input, NULL_LAST, flip)),
            Values::Bytes { views, bytes, .. } => {
                byte(input);
                let escaped = ordered_bytes(input, flip);
                if flip == 0 && memchr::memchr(ESCAPE, escaped).is_none() {
                    push_view(views, bytes, escaped);
                } else {
                    let mut escaped = escaped.iter().map(|byte| byte ^ flip);
                    let unescape = || {
                        escaped
                            .next()
                            .and_then(|byte| if byte == ESCAPE { Some(escaped.next()? - 1) } else { Some(byte) })
                    };
                    push_view(views, bytes, &std::iter::from_fn(unescape).collect::<Vec<u8>>());
                }
            }
            Values::List(offsets, elements) => {
                byte(input);
                while byte(input) ^ flip != LIST_END {
                    elements.read_nested(input, flip);
                }
                offsets.push(elements.nulls.len() as i32);
            }
            Values::Struct(fields) => {
                byte(input);
                fields.iter_mut().for_each(|field| field.read_nested(input, flip));
            }
            Values::Nothing => unreachable!("it is always null"),
        }
        self.nulls.append_non_null();
    }

    fn push_null(&mut self) {
        self.nulls.append_null();
        match &mut self.values {
            Values::Nothing => {}
            Values::Narrow(values) => values.push(0),
            Values::Wide(values) => values.push(0),
            Values::Bytes { views, .. } => views.push(0),
            Values::List(offsets, elements) => offsets.push(elements.nulls.len() as i32),
            Values::Struct(fields) => fields.iter_mut().for_each(Self::push_null),
        }
    }

    fn finish(&mut self, data_type: &DataType) -> Result<ArrayRef, ArrowError> {
        let (len, nulls) = (self.nulls.len(), self.nulls.finish());
        Ok(match (&mut self.values, data_type) {
            (Values::Narrow(values), _) => numbers::from_narrow(take_sized(values), nulls, data_type)?,
            (Values::Wide(values), _) => numbers::from_wide(take_sized(values), nulls, data_type)?,
            (Values::Bytes { views, bytes, .. }, _) => {
                let buffers = [Buffer::from(take_sized(bytes))].into();
                // SAFETY: `push_view` made each view from its place in this buffer.
                let values = unsafe { BinaryViewArray::new_unchecked(take_sized(views).into(), buffers, nulls) };
                // SAFETY: a text column's bytes were encoded from valid text.
                let values: ArrayRef = if data_type.is_string() {
                    Arc::new(unsafe { values.to_string_view_unchecked() })
                } else {
                    Arc::new(values)
                };
                if values.data_type() == data_type { values } else { arrow::compute::cast(&values, data_type)? }
            }
            (Values::List(offsets, elements), DataType::List(element)) => {
                let offsets = OffsetBuffer::new(std::mem::replace(offsets, vec![0]).into());
                Arc::new(ListArray::try_new(element.clone(), offsets, elements.finish(element.data_type())?, nulls)?)
            }
            (Values::Struct(sinks), DataType::Struct(fields)) => {
                let arrays = sinks
                    .iter_mut()
                    .zip(fields)
                    .map(|(sink, field)| sink.finish(field.data_type()))
                    .collect::<Result<_, _>>()?;
                Arc::new(StructArray::try_new_with_length(fields.clone(), arrays, nulls, len)?)
            }
            _ => Arc::new(NullArray::new(len)),
        })
    }
}

/// The next batch is likely to be as long as this one.
fn take_sized<T>(values: &mut Vec<T>) -> Vec<T> {
    std::mem::replace(values, Vec::with_capacity(values.len().min((256 << 10) / size_of::<T>())))
}

#[inline(always)]
fn push_view(views: &mut Vec<u128>, bytes: &mut Vec<u8>, value: &[u8]) {
    views.push(make_view(value, 0, bytes.len() as u32));
    if value.len() > 12 {
        bytes.extend_from_slice(value);
    }
}

/// Builds columns from rows that come in `N` parts, such as a key and a suffix.
pub(crate) struct Decoder<const N: usize> {
    types: Vec<DataType>,
    /// A field has no sink if its column's type is `Null`, or if another field gives that column.
    parts: [Vec<(Field, Option<Sink>)>; N],
    len: usize,
}

impl<const N: usize> Decoder<N> {
    pub fn new(types: &[DataType], codecs: [&Codec; N]) -> Self {
        let mut given = vec![false; types.len()];
        let mut sink = |field: &Field| {
            let is_wanted = !types[field.column].is_null() && !std::mem::replace(&mut given[field.column], true);
            (field.clone(), is_wanted.then(|| Sink::new(&field.kind)))
        };
        let parts = codecs.map(|codec| {
            let mut part: Vec<_> = codec.fields.iter().map(&mut sink).collect();
            part.truncate(part.iter().rposition(|(_, sink)| sink.is_some()).map_or(0, |last| last + 1));
            part
        });
        Self { types: types.to_vec(), parts, len: 0 }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn push(&mut self, row: [&[u8]; N]) {
        self.len += 1;
        for (fields, mut input) in self.parts.iter_mut().zip(row) {
            for (field, sink) in fields {
                match sink {
                    Some(sink) => sink.read(&mut input, field.null, field.descending),
                    None => _ = skip(field, &mut input),
                }
            }
        }
    }

    pub fn push_nulls(&mut self) {
        self.len += 1;
        self.parts.iter_mut().flatten().flat_map(|(_, sink)| sink).for_each(Sink::push_null);
    }

    /// The rows so far, which it then forgets.
    pub fn finish(&mut self) -> Result<Vec<ArrayRef>, ArrowError> {
        let mut columns = super::unread(self.types.len(), std::mem::take(&mut self.len));
        for (field, sink) in self.parts.iter_mut().flatten() {
            if let Some(sink) = sink {
                columns[field.column] = sink.finish(&self.types[field.column])?;
            }
        }
        Ok(columns)
    }
}
