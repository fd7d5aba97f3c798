//! Rows as bytes, for keyed state. The encoding is part of the state format.
//!
//! Equal values have equal bytes, and no value's bytes are a prefix of another's. A field with an
//! order also compares, byte by byte, as its values do.
//!
//! | Values | Bytes |
//! |---|---|
//! | Null | `00`, or `FF` where nulls come last |
//! | Numbers, times, booleans | One byte for 0 to 200; else a byte for sign and length, then that many big-endian |
//! | Text and bytes | A varint of the length plus one, then the bytes |
//! | Text and bytes in order | `02`, the bytes with `00` and `01` escaped by `01`, then `00` |
//! | List | `02`, then `02` before each element, then `01` |
//! | Struct | `02`, then each field |
//!
//! Floats are integers of the same order. A descending field has every byte but a null inverted.

mod decode;
mod encode;
pub(crate) mod numbers;

use arrow::datatypes::DataType;
use tine_planner::plan::Order;
use tine_planner::type_name;
use tine_runtime::Failure;

pub(crate) use decode::Decoder;
pub(crate) use encode::{Encoded, narrow as write_number};

const PRESENT: u8 = 2;
const LIST_END: u8 = 1;
const ESCAPE: u8 = 1;
const NULL_FIRST: u8 = 0;
const NULL_LAST: u8 = 0xff;

/// Stand-ins for columns that nothing reads.
pub(crate) fn unread(columns: usize, rows: usize) -> Vec<arrow::array::ArrayRef> {
    vec![arrow::array::new_null_array(&DataType::Null, rows); columns]
}

/// How a type is encoded.
#[derive(Clone, Debug)]
enum Kind {
    /// Nothing but null.
    Nothing,
    Narrow,
    Wide,
    Bytes,
    OrderedBytes,
    List(Box<Kind>),
    Struct(Vec<Kind>),
}

impl Kind {
    fn of(data_type: &DataType, is_ordered: bool) -> Result<Self, Failure> {
        Ok(match data_type {
            DataType::Null => Self::Nothing,
            narrow if numbers::is_narrow(narrow) => Self::Narrow,
            wide if numbers::is_wide(wide) => Self::Wide,
            bytes if bytes.is_string() || bytes.is_binary() => {
                if is_ordered {
                    Self::OrderedBytes
                } else {
                    Self::Bytes
                }
            }
            DataType::List(element) => Self::List(Box::new(Self::of(element.data_type(), is_ordered)?)),
            DataType::Struct(fields) => Self::Struct(
                fields.iter().map(|field| Self::of(field.data_type(), is_ordered)).collect::<Result<_, _>>()?,
            ),
            other => {
                return Err(
                    format!("values of type {} cannot be stored; cast them to another type", type_name(other)).into()
                );
            }
        })
    }
}

#[derive(Clone, Debug)]
struct Field {
    column: usize,
    kind: Kind,
    null: u8,
    descending: bool,
}

/// Encodes some columns of a batch.
#[derive(Clone, Debug, Default)]
pub(crate) struct Codec {
    fields: Vec<Field>,
}

impl Codec {
    /// Columns of type `Null` take no bytes.
    pub fn new(types: &[DataType], columns: impl IntoIterator<Item = usize>) -> Result<Self, Failure> {
        let field = |column: usize| {
            Ok(Field { column, kind: Kind::of(&types[column], false)?, null: NULL_FIRST, descending: false })
        };
        Ok(Self {
            fields: columns
                .into_iter()
                .filter(|&column| !types[column].is_null())
                .map(field)
                .collect::<Result<_, Failure>>()?,
        })
    }

    pub fn ordered(types: &[DataType], order: &[Order]) -> Result<Self, Failure> {
        let field = |order: &Order| {
            let null = if order.nulls_first { NULL_FIRST } else { NULL_LAST };
            Ok(Field {
                column: order.column,
                kind: Kind::of(&types[order.column], true)?,
                null,
                descending: order.descending,
            })
        };
        Ok(Self {
            fields: order
                .iter()
                .filter(|order| !types[order.column].is_null())
                .map(field)
                .collect::<Result<_, Failure>>()?,
        })
    }

    /// This codec's fields, then the `columns` that it does not have yet.
    pub fn then(&self, types: &[DataType], columns: impl IntoIterator<Item = usize>) -> Result<Self, Failure> {
        let rest = Self::new(
            types,
            columns.into_iter().filter(|&column| self.fields.iter().all(|field| field.column != column)),
        )?;
        Ok(Self { fields: [self.fields.clone(), rest.fields].concat() })
    }

    pub fn is_empty(&self) -> bool {
        self.fields.is_empty()
    }

    /// The start of `bytes` that this codec's fields take up.
    #[inline]
    pub fn prefix<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        let mut rest = bytes;
        self.fields.iter().for_each(|field| _ = decode::skip(field, &mut rest));
        &bytes[..bytes.len() - rest.len()]
    }

    pub fn has_null(&self, mut bytes: &[u8]) -> bool {
        self.fields.iter().any(|field| !decode::skip(field, &mut bytes))
    }

    /// The first field, which must be a number or a time.
    #[inline]
    pub fn first_number(&self, mut bytes: &[u8]) -> Option<i64> {
        let field = &self.fields[0];
        decode::number(&mut bytes, field.null).map(|number| number as i64 ^ -i64::from(field.descending))
    }

    /// The bytes that rows start with if their first field is this number.
    pub fn number_prefix(&self, number: i64) -> Vec<u8> {
        let mut bytes = Vec::new();
        encode::narrow(&mut bytes, number ^ -i64::from(self.fields[0].descending));
        bytes
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{
        ArrayRef, Decimal128Array, Float64Array, Int32Array, Int64Array, ListArray, StringViewArray, StructArray,
    };
    use arrow::compute::SortOptions;
    use arrow::datatypes::Int64Type;

    use super::*;

    fn samples() -> Vec<ArrayRef> {
        let edges = [i64::MIN, -65_537, -257, -256, -1, 0, 200, 201, 255, 256, 1 << 40, i64::MAX];
        let texts = ["", "\0", "\0\0", "\u{1}", "a", "a\0", "ab", "새", "longer than a view holds"];
        let texts: ArrayRef = Arc::new(texts.map(Some).into_iter().chain([None]).collect::<StringViewArray>());
        let lists = [None, Some(vec![]), Some(vec![Some(1)]), Some(vec![Some(1), Some(2)]), Some(vec![Some(300)])];
        vec![
            Arc::new(edges.map(Some).into_iter().chain([None]).collect::<Int64Array>()),
            Arc::new(Int32Array::from(vec![Some(-7), None, Some(i32::MAX)])),
            Arc::new(Decimal128Array::from(vec![Some(-(1 << 100)), Some(-1), None, Some(1 << 64), Some(1 << 100)])),
            Arc::new(Float64Array::from(vec![f64::NEG_INFINITY, -1.5, 0.0, 3e-320, 2.0, f64::INFINITY, f64::NAN])),
            Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists)),
            Arc::new(StructArray::try_from(vec![("text", texts.slice(0, 9))]).unwrap()),
            texts,
        ]
    }

    #[test]
    fn values_come_back_and_their_bytes_sort_as_they_do() {
        for values in samples() {
            let types = [values.data_type().clone()];
            let orders = [(false, false), (false, true), (true, false), (true, true)];
            for order in orders.map(Some).into_iter().chain([None]) {
                let codec = match order {
                    Some((descending, nulls_first)) => {
                        Codec::ordered(&types, &[Order { column: 0, descending, nulls_first }])
                    }
                    None => Codec::new(&types, [0]),
                };
                let codec = codec.unwrap();
                let rows = codec.encode(std::slice::from_ref(&values), values.len()).unwrap();
                let mut decoder = Decoder::new(&types, [&codec]);
                for row in rows.iter() {
                    assert_eq!(codec.prefix(&[row, b"more"].concat()), row);
                    decoder.push([row]);
                }
                assert_eq!(&decoder.finish().unwrap()[0], &values);

                let Some((descending, nulls_first)) = order else { continue };
                let compare =
                    arrow::array::make_comparator(&values, &values, SortOptions { descending, nulls_first }).unwrap();
                for (a, b) in (0..values.len()).flat_map(|a| (0..values.len()).map(move |b| (a, b))) {
                    assert_eq!(rows.row(a).cmp(rows.row(b)), compare(a, b), "{values:?} {a} {b} {order:?}");
                }
            }
        }
    }
}
