//! Values from a client. What is the same in Tine's text as in PostgreSQL's stays text, for the engine to cast.

use std::borrow::Cow;
use std::num::{IntErrorKind, ParseIntError};
use std::str::FromStr;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, ArrowPrimitiveType, AsArray, BinaryArray, BooleanArray, ListArray, PrimitiveArray, StringViewArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{
    DataType, Date32Type, Field, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type, IntervalMonthDayNano,
    IntervalMonthDayNanoType, Time64MicrosecondType, TimestampMicrosecondType,
};
use bytes::Buf;
use pgwire::api::Type;
use pgwire::types::FromSqlText;
use pgwire::types::format::FormatOptions;
use tine_engine::{parse_array, parse_interval};

use super::{DAY_US, EPOCH_DAYS, EPOCH_US, element_of, numeric};
use crate::pg::problem::{Problem, Result};

type Values<'a> = &'a [Option<&'a [u8]>];

/// A parameter's value. A decimal is never rounded to fit `planned`: it gets a type of its own.
pub(in crate::pg) fn argument(
    value: Option<&[u8]>,
    of: &Type,
    is_binary: bool,
    planned: &DataType,
) -> Result<ArrayRef> {
    let array = decode(&[value], of, is_binary)?;
    let (DataType::Decimal128(precision, scale), Some(texts)) = (planned, array.as_string_view_opt()) else {
        return Ok(array);
    };
    match texts.iter().flatten().next().and_then(numeric::digits_needed) {
        Some((before, after)) if before + after > 38 => Err(Problem::new("22003", "a numeric has more than 38 digits")),
        Some((before, after)) if after > i64::from(*scale) || before > i64::from(*precision) - i64::from(*scale) => {
            let exact = DataType::Decimal128((before + after) as u8, after as i8);
            Ok(cast_with_options(&array, &exact, &CastOptions { safe: false, ..CastOptions::default() })?)
        }
        _ => Ok(array),
    }
}

pub(in crate::pg) fn decode(values: Values, of: &Type, is_binary: bool) -> Result<ArrayRef> {
    match (element_of(of), is_binary) {
        (Some(element), _) => lists(values, of, element, is_binary),
        (None, true) => from_binary(values, of),
        (None, false) => from_text(values, of),
    }
}

fn each<'a, A: FromIterator<Option<T>>, T>(values: Values<'a>, read: impl Fn(&'a [u8]) -> Result<T>) -> Result<A> {
    values.iter().map(|value| value.map(&read).transpose()).collect()
}

fn utf8(value: &[u8]) -> Result<&str> {
    str::from_utf8(value).map_err(|_| Problem::not_utf8())
}

fn texts<'a, T: AsRef<str>>(values: Values<'a>, read: impl Fn(&'a [u8]) -> Result<T>) -> Result<ArrayRef> {
    // Collecting would set a block of 8 KiB aside for a single parameter.
    if let [Some(value)] = values {
        let text = read(value)?;
        let mut builder = arrow::array::StringViewBuilder::with_capacity(1).with_fixed_block_size(16);
        builder.append_value(text);
        return Ok(Arc::new(builder.finish()));
    }
    Ok(Arc::new(each::<StringViewArray, _>(values, read)?))
}

fn invalid_text(of: &Type, value: &[u8]) -> Problem {
    let shown: String = String::from_utf8_lossy(value).chars().take(100).collect();
    Problem::new("22P02", format!("invalid input syntax for type {of}: \"{shown}\""))
}

fn invalid_binary(of: &Type) -> Problem {
    Problem::new("22P03", format!("a binary value of type {of} is malformed or out of range"))
}

fn from_text(values: Values, of: &Type) -> Result<ArrayRef> {
    match *of {
        Type::INT2 => integers::<Int16Type>(values, of),
        Type::INT4 => integers::<Int32Type>(values, of),
        Type::INT8 | Type::OID => integers::<Int64Type>(values, of),
        Type::BYTEA => {
            let options = FormatOptions::default();
            let read = |value| Vec::<u8>::from_sql_text(of, value, &options).map_err(|_| invalid_text(of, value));
            Ok(Arc::new(each::<BinaryArray, _>(values, read)?))
        }
        Type::INTERVAL => {
            let read = |value| parse_interval(utf8(value)?).ok_or_else(|| invalid_text(of, value));
            Ok(Arc::new(each::<PrimitiveArray<IntervalMonthDayNanoType>, _>(values, read)?))
        }
        Type::DATE | Type::TIME | Type::TIMESTAMP => texts(values, |value| utf8(value).map(without_offset)),
        _ => texts(values, utf8),
    }
}

fn integers<T: ArrowPrimitiveType<Native: FromStr<Err = ParseIntError>>>(
    values: Values,
    of: &Type,
) -> Result<ArrayRef> {
    let read = |value| {
        utf8(value)?.trim().parse::<T::Native>().map_err(|error| match error.kind() {
            IntErrorKind::PosOverflow | IntErrorKind::NegOverflow => {
                Problem::new("22003", format!("a value is out of range for type {of}"))
            }
            _ => invalid_text(of, value),
        })
    };
    Ok(Arc::new(each::<PrimitiveArray<T>, _>(values, read)?))
}

/// PostgreSQL ignores an offset on a type that has no zone, and JDBC counts on that.
fn without_offset(text: &str) -> &str {
    let after_date = text.find([' ', ':']).unwrap_or(text.len());
    let is_offset = |start: &usize| text[start + 1..].bytes().all(|byte| byte.is_ascii_digit() || byte == b':');
    let start = text[after_date..].rfind(['+', '-']).map(|start| after_date + start).filter(is_offset);
    text[..start.unwrap_or(text.len())].trim_end()
}

fn fixed<T: ArrowPrimitiveType, const N: usize>(
    values: Values,
    of: &Type,
    read: impl Fn([u8; N]) -> Option<T::Native>,
) -> Result<PrimitiveArray<T>> {
    each(values, |value| value.try_into().ok().and_then(&read).ok_or_else(|| invalid_binary(of)))
}

fn from_binary(values: Values, of: &Type) -> Result<ArrayRef> {
    let invalid = || invalid_binary(of);
    Ok(match *of {
        Type::BOOL => Arc::new(each::<BooleanArray, _>(values, |value| match value {
            [byte] => Ok(*byte != 0),
            _ => Err(invalid()),
        })?),
        Type::INT2 => Arc::new(fixed::<Int16Type, _>(values, of, |bytes| Some(i16::from_be_bytes(bytes)))?),
        Type::INT4 => Arc::new(fixed::<Int32Type, _>(values, of, |bytes| Some(i32::from_be_bytes(bytes)))?),
        Type::INT8 => Arc::new(fixed::<Int64Type, _>(values, of, |bytes| Some(i64::from_be_bytes(bytes)))?),
        Type::OID => Arc::new(fixed::<Int64Type, _>(values, of, |bytes| Some(u32::from_be_bytes(bytes).into()))?),
        Type::FLOAT4 => Arc::new(fixed::<Float32Type, _>(values, of, |bytes| Some(f32::from_be_bytes(bytes)))?),
        Type::FLOAT8 => Arc::new(fixed::<Float64Type, _>(values, of, |bytes| Some(f64::from_be_bytes(bytes)))?),
        // The extremes stand for infinities, which Tine lacks.
        Type::DATE => Arc::new(fixed::<Date32Type, _>(values, of, |bytes| {
            Some(i32::from_be_bytes(bytes)).filter(|days| *days != i32::MIN)?.checked_add(EPOCH_DAYS)
        })?),
        Type::TIME => Arc::new(fixed::<Time64MicrosecondType, _>(values, of, |bytes| {
            Some(i64::from_be_bytes(bytes)).filter(|time_us| (0..DAY_US).contains(time_us))
        })?),
        Type::TIMESTAMP | Type::TIMESTAMPTZ => {
            let read = |bytes| Some(i64::from_be_bytes(bytes)).filter(|us| *us != i64::MIN)?.checked_add(EPOCH_US);
            let zone = (*of == Type::TIMESTAMPTZ).then_some("+00:00");
            Arc::new(fixed::<TimestampMicrosecondType, _>(values, of, read)?.with_timezone_opt(zone))
        }
        Type::INTERVAL => Arc::new(fixed::<IntervalMonthDayNanoType, 16>(values, of, |bytes| {
            let mut bytes = &bytes[..];
            let (time_us, days, months) = (bytes.get_i64(), bytes.get_i32(), bytes.get_i32());
            Some(IntervalMonthDayNano::new(months, days, time_us.checked_mul(1000)?))
        })?),
        Type::BYTEA => Arc::new(each::<BinaryArray, _>(values, Ok)?),
        Type::NUMERIC => texts(values, |value| numeric::to_text(value).ok_or_else(invalid))?,
        Type::UUID => texts(values, |value| {
            let hex = format!("{:032x}", u128::from_be_bytes(value.try_into().map_err(|_| invalid())?));
            Ok([&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-"))
        })?,
        Type::JSONB => texts(values, |value| utf8(value.strip_prefix(&[1]).ok_or_else(invalid)?))?,
        Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME | Type::JSON => texts(values, utf8)?,
        _ => return Err(Problem::unsupported(format!("binary values of type {of}"))),
    })
}

fn lists(values: Values, of: &Type, element: &Type, is_binary: bool) -> Result<ArrayRef> {
    let lists: Vec<_> = each(values, |value| if is_binary { binary_list(value, of) } else { text_list(value, of) })?;
    let elements: Vec<_> = lists.iter().flatten().flatten().map(Option::as_deref).collect();
    let elements = decode(&elements, element, is_binary)?;
    Ok(Arc::new(ListArray::try_new(
        Arc::new(Field::new_list_field(elements.data_type().clone(), true)),
        OffsetBuffer::from_lengths(lists.iter().map(|list| list.as_ref().map_or(0, Vec::len))),
        elements,
        Some(lists.iter().map(Option::is_some).collect()),
    )?))
}

type Elements<'a> = Vec<Option<Cow<'a, [u8]>>>;

fn several_dimensions() -> Problem {
    Problem::unsupported("an array of several dimensions as a value")
}

fn text_list<'a>(value: &[u8], of: &Type) -> Result<Elements<'a>> {
    let invalid = || if value.starts_with(b"{{") { several_dimensions() } else { invalid_text(of, value) };
    let elements = parse_array(utf8(value)?).ok_or_else(invalid)?;
    Ok(elements.into_iter().map(|element| element.map(|text| text.into_bytes().into())).collect())
}

fn binary_list<'a>(value: &'a [u8], of: &Type) -> Result<Elements<'a>> {
    let mut rest = match value.split_first_chunk::<12>() {
        Some(([0, 0, 0, 0, ..], [])) => return Ok(Vec::new()),
        Some(([0, 0, 0, 1, ..], rest)) if rest.len() >= 8 => rest,
        Some(([0, 0, 0, 2..=6, ..], _)) => return Err(several_dimensions()),
        _ => return Err(invalid_binary(of)),
    };
    let (count, _lower_bound) = (rest.get_i32(), rest.get_i32());
    let elements = (0..count).map(|_| Some(take_field(&mut rest)?.map(Cow::Borrowed))).collect::<Option<_>>();
    elements.filter(|_| rest.is_empty()).ok_or_else(|| invalid_binary(of))
}

/// Takes a length, which is -1 for NULL, and that many bytes. None if there are too few.
pub(in crate::pg) fn take_field<'a>(rest: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match rest.try_get_i32().ok()? {
        -1 => Some(None),
        length => rest.split_off(..usize::try_from(length).ok()?).map(Some),
    }
}
