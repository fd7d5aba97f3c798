//! One SQL value, and the way between such values and Arrow's arrays.

use std::fmt;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Float64Array, Int64Array, ListArray, StringViewArray,
    StructArray, TimestampMicrosecondArray, new_null_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{
    DataType, Decimal128Type, DecimalType, Float64Type, Int32Type, Int64Type, TimeUnit, TimestampMicrosecondType,
};
use arrow::error::ArrowError;
use arrow::temporal_conversions::timestamp_us_to_datetime;
use arrow::util::display::array_value_to_string;
use serde::{Deserialize, Serialize};
use tine_planner::type_name;

use crate::evaluate::conform;

/// One SQL value, for code that works a row at a time.
///
/// A date, a time of day or an interval is its text. On the way out a value is converted to its column's type as a
/// cast from text would be, so nothing is rounded to an integer or wraps.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Datum {
    /// `NULL`, of any type.
    #[default]
    Null,
    /// `BOOLEAN`.
    Bool(bool),
    /// An integer of any width.
    Int(i64),
    /// `REAL` or `DOUBLE`.
    Float(f64),
    /// The digits, and how many of them follow the point.
    Decimal(i128, i8),
    /// `TEXT`.
    Text(String),
    /// `BYTEA`.
    Bytes(Vec<u8>),
    /// Microseconds since 1970, in UTC.
    Timestamp(i64),
    /// An array.
    List(Vec<Datum>),
    /// Named fields.
    Struct(Vec<(String, Datum)>),
}

impl Datum {
    /// The value in one row of an array.
    pub fn at(array: &dyn Array, row: usize) -> Self {
        let cast = |to: DataType| conform(array.slice(row, 1), &to).ok().map(|value| Self::at(&value, 0));
        let all = |elements: ArrayRef| Self::List((0..elements.len()).map(|row| Self::at(&elements, row)).collect());
        let value = match array.data_type() {
            of if of.is_null() || array.is_null(row) => Some(Self::Null),
            DataType::Boolean => Some(array.as_boolean().value(row).into()),
            DataType::Int32 => Some(array.as_primitive::<Int32Type>().value(row).into()),
            DataType::Int64 => Some(array.as_primitive::<Int64Type>().value(row).into()),
            DataType::Float64 => Some(array.as_primitive::<Float64Type>().value(row).into()),
            DataType::Decimal128(_, scale) => {
                Some(Self::Decimal(array.as_primitive::<Decimal128Type>().value(row), *scale))
            }
            DataType::Binary => Some(array.as_binary::<i32>().value(row).into()),
            DataType::Timestamp(TimeUnit::Microsecond, _) => {
                Some(Self::Timestamp(array.as_primitive::<TimestampMicrosecondType>().value(row)))
            }
            DataType::Timestamp(_, zone) => cast(DataType::Timestamp(TimeUnit::Microsecond, zone.clone())),
            DataType::List(_) => Some(all(array.as_list::<i32>().value(row))),
            DataType::LargeList(element) | DataType::FixedSizeList(element, _) => cast(DataType::List(element.clone())),
            DataType::Struct(fields) => {
                let values = array.as_struct().columns().iter().map(|values| Self::at(values, row));
                Some(Self::Struct(fields.iter().map(|field| field.name().clone()).zip(values).collect()))
            }
            of if of.is_integer() => cast(DataType::Int64).or_else(|| cast(DataType::Decimal128(20, 0))),
            of if of.is_floating() => cast(DataType::Float64),
            of if of.is_binary() => cast(DataType::Binary),
            _ => text_at(array, row).map(Into::into),
        };
        value.unwrap_or_else(|| array_value_to_string(array, row).ok().into())
    }

    /// Whether it is `NULL`.
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// Its value, if it is a boolean.
    pub fn as_bool(&self) -> Option<bool> {
        if let Self::Bool(value) = self { Some(*value) } else { None }
    }

    /// Its value, if it is an integer.
    pub fn as_int(&self) -> Option<i64> {
        if let Self::Int(value) = self { Some(*value) } else { None }
    }

    /// The nearest float, if it is any kind of number.
    pub fn as_float(&self) -> Option<f64> {
        match self {
            Self::Float(value) => Some(*value),
            Self::Int(value) => Some(*value as f64),
            Self::Decimal(..) => self.to_string().parse().ok(),
            _ => None,
        }
    }

    /// Its value, if it is text.
    pub fn as_text(&self) -> Option<&str> {
        if let Self::Text(value) = self { Some(value) } else { None }
    }

    /// Its value, if it is bytes.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        if let Self::Bytes(value) = self { Some(value) } else { None }
    }

    /// Its microseconds, if it is a timestamp.
    pub fn as_timestamp(&self) -> Option<i64> {
        if let Self::Timestamp(value) = self { Some(*value) } else { None }
    }

    /// Its elements, if it is a list.
    pub fn as_list(&self) -> Option<&[Datum]> {
        if let Self::List(value) = self { Some(value) } else { None }
    }

    fn as_struct(&self) -> Option<&[(String, Datum)]> {
        if let Self::Struct(value) = self { Some(value) } else { None }
    }

    /// The values as an array of a type. It fails if any does not fit.
    pub fn array(values: &[Self], of: &DataType) -> Result<ArrayRef, ArrowError> {
        let misfit = || ArrowError::CastError(format!("a value is not {}", type_name(of)));
        let nulls = || Some(values.iter().map(|value| !value.is_null()).collect::<NullBuffer>());
        let direct = match of {
            DataType::Boolean => gather::<_, BooleanArray>(values, Self::as_bool),
            DataType::Timestamp(_, zone) => every(values, Self::as_timestamp)
                .map(|times| Arc::new(TimestampMicrosecondArray::from(times).with_timezone_opt(zone.clone())) as _),
            DataType::List(element) => {
                let lists = every(values, Self::as_list).ok_or_else(misfit)?;
                let lists: Vec<&[Self]> = lists.into_iter().map(Option::unwrap_or_default).collect();
                let offsets = OffsetBuffer::from_lengths(lists.iter().map(|list| list.len()));
                let elements = Self::array(&lists.concat(), element.data_type())?;
                Some(Arc::new(ListArray::try_new(element.clone(), offsets, elements, nulls())?) as _)
            }
            DataType::Struct(fields) => {
                let rows = every(values, Self::as_struct).ok_or_else(misfit)?;
                let columns = fields.iter().map(|field| {
                    let own = |row: &Option<&[(String, Self)]>| {
                        row.and_then(|row| row.iter().find(|(name, _)| name == field.name()))
                            .map(|it| it.1.clone())
                            .into()
                    };
                    Self::array(&rows.iter().map(own).collect::<Vec<_>>(), field.data_type())
                });
                let columns = columns.collect::<Result<_, _>>()?;
                Some(Arc::new(StructArray::try_new_with_length(fields.clone(), columns, nulls(), values.len())?) as _)
            }
            _ if values.iter().all(Self::is_null) => Some(new_null_array(of, values.len())),
            _ if of.is_integer() => gather::<_, Int64Array>(values, Self::as_int),
            _ if of.is_floating() => gather::<_, Float64Array>(values, Self::as_float),
            _ if of.is_binary() => Some(gather::<_, BinaryArray>(values, Self::as_bytes).ok_or_else(misfit)?),
            _ => gather::<_, StringViewArray>(values, Self::as_text),
        };
        let as_text = || {
            let texts = values.iter().map(|value| (!value.is_null()).then(|| value.to_string()));
            Arc::new(texts.collect::<StringViewArray>()) as ArrayRef
        };
        conform(direct.unwrap_or_else(as_text), of)
    }
}

/// Like [`Datum::array`], but each value that does not fit is reported, and becomes `NULL`.
pub(crate) fn fitted(
    mut values: Vec<Datum>,
    of: &DataType,
    mut misfit: impl FnMut(usize, String),
) -> Result<ArrayRef, ArrowError> {
    Datum::array(&values, of).or_else(|_| {
        for (row, value) in values.iter_mut().enumerate() {
            if Datum::array(std::slice::from_ref(value), of).is_err() {
                let shown: String = std::mem::take(value).to_string().chars().take(100).collect();
                misfit(row, format!("it gave {shown}, which does not fit {}", type_name(of)));
            }
        }
        Datum::array(&values, of)
    })
}

pub(super) fn text_at(array: &dyn Array, row: usize) -> Option<&str> {
    match array.data_type() {
        DataType::Utf8View => Some(array.as_string_view().value(row)),
        DataType::Utf8 => Some(array.as_string::<i32>().value(row)),
        DataType::LargeUtf8 => Some(array.as_string::<i64>().value(row)),
        _ => None,
    }
}

/// `None` unless each value is null or of the kind that `read` knows.
fn every<'a, T>(values: &'a [Datum], read: fn(&'a Datum) -> Option<T>) -> Option<Vec<Option<T>>> {
    values.iter().map(|value| if value.is_null() { Some(None) } else { read(value).map(Some) }).collect()
}

fn gather<'a, T, A>(values: &'a [Datum], read: fn(&'a Datum) -> Option<T>) -> Option<ArrayRef>
where
    A: Array + From<Vec<Option<T>>> + 'static,
{
    Some(Arc::new(A::from(every(values, read)?)))
}

impl fmt::Display for Datum {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Null => f.write_str("NULL"),
            Self::Bool(value) => value.fmt(f),
            Self::Int(value) => value.fmt(f),
            Self::Float(value) => value.fmt(f),
            Self::Decimal(digits, scale) => Decimal128Type::format_decimal(*digits, 38, *scale).fmt(f),
            Self::Text(value) => value.fmt(f),
            Self::Bytes(bytes) => {
                f.write_str("\\x").and_then(|()| bytes.iter().try_for_each(|it| write!(f, "{it:02x}")))
            }
            Self::Timestamp(us) => match timestamp_us_to_datetime(*us) {
                Some(time) => write!(f, "{time}Z"),
                None => us.fmt(f),
            },
            Self::List(all) => write!(f, "[{}]", all.iter().map(Self::to_string).collect::<Vec<_>>().join(", ")),
            Self::Struct(fields) => {
                let fields: Vec<String> = fields.iter().map(|(name, value)| format!("{name}: {value}")).collect();
                write!(f, "{{{}}}", fields.join(", "))
            }
        }
    }
}

macro_rules! from {
    ($($variant:ident: $($of:ty),*;)*) => {$($(
        impl From<$of> for Datum {
            fn from(value: $of) -> Self {
                Self::$variant(value.into())
            }
        }
    )*)*};
}

from! {
    Bool: bool;
    Int: i8, i16, i32, i64, u16, u32;
    Float: f32, f64;
    Text: String, &String, &str, char;
    Bytes: Vec<u8>, &[u8];
}

impl From<u64> for Datum {
    fn from(value: u64) -> Self {
        i64::try_from(value).map_or(Self::Decimal(value.into(), 0), Self::Int)
    }
}

impl From<usize> for Datum {
    fn from(value: usize) -> Self {
        (value as u64).into()
    }
}

impl<T: Into<Datum>> From<Option<T>> for Datum {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl<T: Into<Datum>> From<Vec<T>> for Datum {
    fn from(values: Vec<T>) -> Self {
        Self::List(values.into_iter().map(Into::into).collect())
    }
}
