//! Builds one Arrow array. Unlike Arrow's own builders it can take values back, which is what
//! lets a bad record be dropped halfway through.

use std::borrow::Cow;
use std::mem::take;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryViewArray, BooleanBufferBuilder, ListArray, NullArray, PrimitiveArray, StringViewArray,
    StructArray, make_view,
};
use arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow::compute::kernels::cast_utils::{parse_decimal, parse_interval_month_day_nano};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal128Type, Field, Float64Type, Int64Type, IntervalMonthDayNanoType,
    IntervalUnit, TimeUnit, UInt64Type,
};
use arrow::error::ArrowError;

use super::time;
use super::value::{Spelling, Why, parse_bool, parse_float, parse_integer, parse_short_integer};
use crate::error::excerpt;

/// Why a record is rejected.
pub type Flaw = Box<str>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Text,
    Bytes,
    Bool,
    Integer { min: i64, max: u64 },
    Float32,
    Float64,
    Decimal { precision: u8, scale: i8 },
    Date,
    Time,
    Timestamp,
    Interval,
    List,
    Struct,
}

impl Kind {
    pub fn of(data_type: &DataType) -> Option<Self> {
        let unused_bits = || data_type.primitive_width().map(|bytes| 64 - 8 * bytes);
        Some(match data_type {
            DataType::Utf8View | DataType::Utf8 => Self::Text,
            DataType::Binary => Self::Bytes,
            DataType::Boolean => Self::Bool,
            _ if data_type.is_signed_integer() => {
                Self::Integer { min: i64::MIN >> unused_bits()?, max: i64::MAX as u64 >> unused_bits()? }
            }
            _ if data_type.is_unsigned_integer() => Self::Integer { min: 0, max: u64::MAX >> unused_bits()? },
            DataType::Float32 => Self::Float32,
            DataType::Float64 => Self::Float64,
            &DataType::Decimal128(precision, scale) => Self::Decimal { precision, scale },
            DataType::Date32 => Self::Date,
            DataType::Time64(TimeUnit::Microsecond) => Self::Time,
            DataType::Timestamp(TimeUnit::Microsecond, _) => Self::Timestamp,
            DataType::Interval(IntervalUnit::MonthDayNano) => Self::Interval,
            DataType::List(_) => Self::List,
            DataType::Struct(_) => Self::Struct,
            _ => return None,
        })
    }

    pub fn is_number(self) -> bool {
        matches!(self, Self::Integer { .. } | Self::Float32 | Self::Float64 | Self::Decimal { .. })
    }

    fn is_wide(self) -> bool {
        matches!(self, Self::Text | Self::Bytes | Self::Decimal { .. } | Self::Interval)
    }
}

pub struct Column<'a> {
    /// For a nested column, the whole path to it.
    name: Cow<'a, str>,
    /// Its own name alone.
    pub key: &'a str,
    /// Its place among the columns that records fill.
    pub place: usize,
    data_type: &'a DataType,
    pub kind: Kind,
    not_null: bool,
    /// If not, values are checked and counted but not stored.
    pub wanted: bool,
    pub len: usize,
    /// A list's items, or a struct's fields.
    pub children: Vec<Column<'a>>,
    null_rows: Vec<usize>,
    /// The bits of each value, or where each list ends. A column uses either this or `wide`.
    narrow: Vec<i64>,
    wide: Vec<u128>,
    spelling: &'a Spelling,
    /// String views point into this if they can, and otherwise into `copied`.
    input: &'a Buffer,
    copied: Vec<u8>,
}

impl<'a> Column<'a> {
    pub fn new(
        name: Cow<'a, str>,
        key: &'a str,
        data_type: &'a DataType,
        not_null: bool,
        wanted: bool,
        spelling: &'a Spelling,
        input: &'a Buffer,
    ) -> Self {
        let child = |name: String, field: &'a Field| {
            Self::new(name.into(), field.name(), field.data_type(), !field.is_nullable(), wanted, spelling, input)
        };
        let children = match data_type {
            DataType::List(item) => vec![child(format!("{name}[]"), item)],
            DataType::Struct(fields) => {
                fields.iter().map(|field| child(format!("{name}.{}", field.name()), field)).collect()
            }
            _ => Vec::new(),
        };
        let kind = Kind::of(data_type).expect("types are checked with the definition");
        let (null_rows, narrow, wide, copied) = Default::default();
        Self {
            name,
            key,
            place: 0,
            data_type,
            kind,
            not_null,
            wanted,
            len: 0,
            children,
            null_rows,
            narrow,
            wide,
            spelling,
            input,
            copied,
        }
    }

    #[inline(never)]
    pub fn check_between_semicolons(&self, text: &str) -> Result<(), Flaw> {
        self.spelling.check_between_semicolons(text).map_err(|why| self.flaw(text, why))
    }

    pub fn has_null_literal(&self) -> bool {
        self.spelling.null_literal.is_some()
    }

    #[inline(always)]
    pub fn push_narrow(&mut self, value: i64) {
        self.len += 1;
        if self.wanted {
            self.narrow.push(value);
        }
    }

    #[inline(always)]
    fn push_wide(&mut self, value: u128) {
        self.len += 1;
        if self.wanted {
            self.wide.push(value);
        }
    }

    #[inline(always)]
    fn push_text(&mut self, text: &str) {
        self.push_view(text.as_bytes());
    }

    #[inline(always)]
    fn push_view(&mut self, bytes: &[u8]) {
        let view = if self.wanted { self.view(bytes) } else { 0 };
        self.push_wide(view);
    }

    #[inline(always)]
    fn view(&mut self, bytes: &[u8]) -> u128 {
        let offset = bytes.as_ptr().addr().wrapping_sub(self.input.as_ptr().addr());
        // Arrow's own branches on each length that a view can hold.
        if let Some(head) = self.input.get(offset..).and_then(<[u8]>::first_chunk) {
            let (head, len) = (u128::from_le_bytes(*head), bytes.len());
            let held = (head & !(u128::MAX << (8 * len.min(12)))) << 32;
            return len as u128 | if len <= 12 { held } else { u128::from(held as u64) | (offset as u128) << 96 };
        }
        self.copied_view(bytes)
    }

    #[inline(never)]
    fn copied_view(&mut self, bytes: &[u8]) -> u128 {
        let offset = self.copied.len();
        self.copied.extend_from_slice(bytes);
        make_view(bytes, 1, offset as u32)
    }

    pub fn push_bytes(&mut self, bytes: &[u8]) -> Result<(), Flaw> {
        if !matches!(self.kind, Kind::Bytes | Kind::Text) {
            return Err(self.refuse("the value is bytes; declare the column BYTEA"));
        }
        self.push_bytes_or_text(bytes);
        Ok(())
    }

    /// A text column spells bytes that are not UTF-8 in hexadecimal, so that no two become the same.
    pub fn push_bytes_or_text(&mut self, bytes: &[u8]) {
        match self.kind == Kind::Bytes || str::from_utf8(bytes).is_ok() {
            true => self.push_view(bytes),
            false => self.push_text(&format!("\\x{}", hex::encode(bytes))),
        }
    }

    /// Adds the value if this is an integer column that can hold it.
    #[inline(always)]
    pub fn try_integer(&mut self, value: i64) -> bool {
        let fits = matches!(self.kind, Kind::Integer { min, max } if value >= min && value.max(0) as u64 <= max);
        if fits {
            self.push_narrow(value);
        }
        fits
    }

    /// Ends a list or a struct whose children have been given their values.
    pub fn push_nested(&mut self) {
        self.push_narrow(self.children.first().map_or(0, |items| items.len as i64));
    }

    pub fn push_null(&mut self) -> Result<(), Flaw> {
        if self.not_null {
            return Err(format!("column {} is NOT NULL, but has no value", self.name).into());
        }
        self.push_absent();
        Ok(())
    }

    pub fn push_absent(&mut self) {
        if self.wanted {
            self.null_rows.push(self.len);
        }
        if self.kind == Kind::Struct {
            self.children.iter_mut().for_each(Self::push_absent);
        }
        if self.kind.is_wide() { self.push_wide(0) } else { self.push_nested() }
    }

    /// Adds a field of a format that has no types of its own. Only text can be empty without being NULL.
    #[inline(always)]
    pub fn push_field(&mut self, text: &str) -> Result<(), Flaw> {
        if !matches!(self.kind, Kind::Text | Kind::Bytes) && text.trim_ascii_start().is_empty() {
            self.push_null()
        } else {
            self.push_string(text)
        }
    }

    /// Adds a value that is spelt as the source's options say.
    #[inline(always)]
    pub fn push_string(&mut self, text: &str) -> Result<(), Flaw> {
        let kind = self.kind;
        match kind {
            _ if self.spelling.null_literal.as_deref() == Some(text) => self.push_null()?,
            Kind::Text => self.push_text(text),
            Kind::Bytes => self.push_plain(text)?,
            Kind::Timestamp if let Some(micros) = self.spelling.times.iso_timestamp(text) => self.push_narrow(micros),
            Kind::Integer { .. } if parse_short_integer(text).is_some_and(|value| self.try_integer(value)) => {}
            Kind::Integer { .. } | Kind::Float32 | Kind::Float64 | Kind::Decimal { .. } => {
                let plain = self.spelling.plain_number(text.trim_ascii());
                plain.and_then(|plain| self.convert(&plain)).or_else(|why| self.push_respelt(text, why))?;
            }
            _ => self.push_plain(text.trim_ascii())?,
        }
        Ok(())
    }

    /// Gives a number that is refused a second chance, if its separators can mean only one thing.
    #[cold]
    fn push_respelt(&mut self, text: &str, why: Why) -> Result<(), Flaw> {
        let plain = self.spelling.unambiguous_number(text.trim_ascii()).ok_or(why);
        plain.and_then(|plain| self.convert(&plain)).map_err(|why| self.flaw(text, why))
    }

    /// Adds a value to which the options for separators in numbers do not apply.
    #[inline]
    pub fn push_plain(&mut self, text: &str) -> Result<(), Flaw> {
        self.convert(text).map_err(|why| self.flaw(text, why))
    }

    fn convert(&mut self, text: &str) -> Result<(), Why> {
        match self.kind {
            Kind::Text => self.push_text(text),
            Kind::Bytes => match text.strip_prefix("\\x").map(hex::decode) {
                Some(Ok(bytes)) => self.push_view(&bytes),
                _ => self.push_text(text),
            },
            Kind::Bool => self.push_narrow(parse_bool(text).ok_or("is not true or false")?.into()),
            Kind::Integer { min, max } => self.push_narrow(parse_integer(text, min.into()..=max.into())? as i64),
            Kind::Float32 => self.push_narrow(parse_float::<f32>(text)?.to_bits() as i64),
            Kind::Float64 => self.push_narrow(parse_float::<f64>(text)?.to_bits() as i64),
            Kind::Decimal { precision, scale } => {
                let why = |_| parse_float::<f64>(text).err().unwrap_or("does not fit the column's precision");
                self.push_wide(parse_decimal::<Decimal128Type>(text, precision, scale).map_err(why)? as u128);
            }
            Kind::Date => self.push_narrow(self.spelling.times.date(text)?),
            Kind::Time => self.push_narrow(time::time_of_day(text)?),
            Kind::Timestamp => self.push_narrow(self.spelling.times.timestamp(text)?),
            Kind::Interval => {
                let span = parse_interval_month_day_nano(text).map_err(|_| "is not an interval such as '2 days'")?;
                let (months, days) = (u128::from(span.months as u32), u128::from(span.days as u32));
                self.push_wide(months | days << 32 | u128::from(span.nanoseconds as u64) << 64);
            }
            Kind::List => return Err("is not an array"),
            Kind::Struct => return Err("is not an object"),
        }
        Ok(())
    }

    #[cold]
    pub fn flaw(&self, text: &str, why: Why) -> Flaw {
        self.refuse(&format!("{} {why}", excerpt(text)))
    }

    #[cold]
    pub fn refuse(&self, why: &str) -> Flaw {
        format!("column {}: {why}", self.name).into()
    }

    pub fn extend(&mut self, values: impl ExactSizeIterator<Item = i64>) {
        self.len += values.len();
        self.narrow.extend(values);
    }

    pub fn repeat_text(&mut self, text: &str, count: usize) {
        let view = self.view(text.as_bytes());
        self.len += count;
        self.wide.resize(self.len, view);
    }

    /// Also takes back what an unfinished list or struct has given its children.
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
        self.narrow.truncate(len);
        self.wide.truncate(len);
        self.null_rows.truncate(self.null_rows.partition_point(|&row| row < len));
        let child_len = if self.kind == Kind::List { self.narrow.last().map_or(0, |&end| end as usize) } else { len };
        self.children.iter_mut().for_each(|child| child.truncate(child_len));
    }

    /// Takes the `len` values so far.
    pub fn finish(&mut self, len: usize) -> Result<ArrayRef, ArrowError> {
        if !self.wanted {
            self.truncate(0);
            return Ok(Arc::new(NullArray::new(len)));
        }
        assert_eq!(take(&mut self.len), len, "every column has a value for every row");
        let nulls = (!self.null_rows.is_empty()).then(|| {
            let mut valid = BooleanBufferBuilder::new(len);
            valid.append_n(len, true);
            self.null_rows.drain(..).for_each(|row| valid.set_bit(row, false));
            NullBuffer::new(valid.finish())
        });
        let (narrow, wide) = (take_sized(&mut self.narrow), take_sized(&mut self.wide));
        let array: ArrayRef = match self.data_type {
            _ if matches!(self.kind, Kind::Text | Kind::Bytes) => {
                let copied = (!self.copied.is_empty()).then(|| Buffer::from_vec(take(&mut self.copied)));
                let buffers = [self.input.clone()].into_iter().chain(copied).collect();
                // SAFETY: each view is zero, or was made by `view` from the bytes at that place in that buffer, which
                // in a text column are UTF-8. The readers keep buffers far below the 4 GiB that an offset can reach.
                match self.kind {
                    Kind::Text => Arc::new(unsafe { StringViewArray::new_unchecked(wide.into(), buffers, nulls) }),
                    _ => Arc::new(unsafe { BinaryViewArray::new_unchecked(wide.into(), buffers, nulls) }),
                }
            }
            DataType::List(item) => {
                let ends = OffsetBuffer::new([0].iter().chain(&narrow).map(|&end| end as i32).collect());
                let items = &mut self.children[0];
                Arc::new(ListArray::try_new(item.clone(), ends, items.finish(items.len)?, nulls)?)
            }
            DataType::Struct(fields) => {
                let arrays = self.children.iter_mut().map(|child| child.finish(len)).collect::<Result<_, _>>()?;
                Arc::new(StructArray::try_new_with_length(fields.clone(), arrays, nulls, len)?)
            }
            DataType::Decimal128(..) => {
                Arc::new(primitive::<Decimal128Type>(wide.into(), nulls).with_data_type(self.data_type.clone()))
            }
            DataType::Interval(_) => Arc::new(primitive::<IntervalMonthDayNanoType>(wide.into(), nulls)),
            DataType::Float32 | DataType::Float64 => Arc::new(primitive::<Float64Type>(narrow.into(), nulls)),
            DataType::UInt64 => Arc::new(primitive::<UInt64Type>(narrow.into(), nulls)),
            _ => Arc::new(primitive::<Int64Type>(narrow.into(), nulls)),
        };
        if array.data_type() == self.data_type {
            return Ok(array);
        }
        cast_with_options(&array, self.data_type, &CastOptions { safe: false, ..CastOptions::default() })
    }
}

/// The next batch is likely to be as long as this one.
fn take_sized<T>(values: &mut Vec<T>) -> Vec<T> {
    std::mem::replace(values, Vec::with_capacity(values.len()))
}

/// Takes stored bits for values of a type of the same width.
fn primitive<T: ArrowPrimitiveType>(bits: Buffer, nulls: Option<NullBuffer>) -> PrimitiveArray<T> {
    PrimitiveArray::new(bits.into(), nulls)
}
