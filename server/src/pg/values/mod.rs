//! Tine's types and values as PostgreSQL's.

mod decode;
mod encode;
mod numeric;

use arrow::datatypes::{DataType, IntervalUnit, TimeUnit};
use pgwire::api::Type;

pub(super) use decode::{argument, decode, take_field};
pub(super) use encode::{Encoder, framed};

const DAY_US: i64 = 86_400_000_000;
/// PostgreSQL's epoch is 2000-01-01.
const EPOCH_DAYS: i32 = 10_957;
const EPOCH_US: i64 = EPOCH_DAYS as i64 * DAY_US;

/// Each type, its array type, its name in SQL, and its size if that is fixed.
pub(super) static TYPES: [(Type, Type, &str, i16); 21] = [
    (Type::BOOL, Type::BOOL_ARRAY, "boolean", 1),
    (Type::INT2, Type::INT2_ARRAY, "smallint", 2),
    (Type::INT4, Type::INT4_ARRAY, "integer", 4),
    (Type::INT8, Type::INT8_ARRAY, "bigint", 8),
    (Type::OID, Type::OID_ARRAY, "oid", 4),
    (Type::FLOAT4, Type::FLOAT4_ARRAY, "real", 4),
    (Type::FLOAT8, Type::FLOAT8_ARRAY, "double precision", 8),
    (Type::NUMERIC, Type::NUMERIC_ARRAY, "numeric", -1),
    (Type::TEXT, Type::TEXT_ARRAY, "text", -1),
    (Type::VARCHAR, Type::VARCHAR_ARRAY, "character varying", -1),
    (Type::BPCHAR, Type::BPCHAR_ARRAY, "character", -1),
    (Type::NAME, Type::NAME_ARRAY, "name", 64),
    (Type::JSON, Type::JSON_ARRAY, "json", -1),
    (Type::JSONB, Type::JSONB_ARRAY, "jsonb", -1),
    (Type::UUID, Type::UUID_ARRAY, "uuid", 16),
    (Type::BYTEA, Type::BYTEA_ARRAY, "bytea", -1),
    (Type::DATE, Type::DATE_ARRAY, "date", 4),
    (Type::TIME, Type::TIME_ARRAY, "time without time zone", 8),
    (Type::TIMESTAMP, Type::TIMESTAMP_ARRAY, "timestamp without time zone", 8),
    (Type::TIMESTAMPTZ, Type::TIMESTAMPTZ_ARRAY, "timestamp with time zone", 8),
    (Type::INTERVAL, Type::INTERVAL_ARRAY, "interval", 16),
];

/// The type that clients see. Structs, and lists of lists, which may be ragged, are JSON.
pub(super) fn postgres_type(of: &DataType) -> Type {
    match of {
        DataType::Boolean => Type::BOOL,
        DataType::Int8 | DataType::UInt8 | DataType::Int16 => Type::INT2,
        DataType::UInt16 | DataType::Int32 => Type::INT4,
        DataType::UInt32 | DataType::Int64 | DataType::UInt64 => Type::INT8,
        DataType::Float16 | DataType::Float32 => Type::FLOAT4,
        DataType::Float64 => Type::FLOAT8,
        DataType::Date32 | DataType::Date64 => Type::DATE,
        DataType::Time32(_) | DataType::Time64(_) => Type::TIME,
        DataType::Timestamp(_, None) => Type::TIMESTAMP,
        DataType::Timestamp(_, Some(_)) => Type::TIMESTAMPTZ,
        DataType::Interval(_) | DataType::Duration(_) => Type::INTERVAL,
        DataType::List(element) | DataType::LargeList(element) if !element.data_type().is_nested() => {
            let element = postgres_type(element.data_type());
            TYPES.iter().find(|(of, ..)| *of == element).map_or(Type::JSON, |(_, array, ..)| array.clone())
        }
        nested if nested.is_nested() => Type::JSON,
        decimal if decimal.is_decimal() => Type::NUMERIC,
        bytes if bytes.is_binary() => Type::BYTEA,
        _ => Type::TEXT,
    }
}

/// The type in which Tine holds values of a client's type.
pub(super) fn tine_type(of: &Type) -> Option<DataType> {
    Some(match *of {
        Type::BOOL => DataType::Boolean,
        Type::INT2 => DataType::Int16,
        Type::INT4 => DataType::Int32,
        Type::INT8 | Type::OID => DataType::Int64,
        Type::FLOAT4 => DataType::Float32,
        Type::FLOAT8 => DataType::Float64,
        Type::NUMERIC => DataType::Decimal128(38, 10),
        Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME | Type::JSON | Type::JSONB | Type::UUID => {
            DataType::Utf8View
        }
        Type::BYTEA => DataType::Binary,
        Type::DATE => DataType::Date32,
        Type::TIME => DataType::Time64(TimeUnit::Microsecond),
        Type::TIMESTAMP => DataType::Timestamp(TimeUnit::Microsecond, None),
        Type::TIMESTAMPTZ => DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())),
        Type::INTERVAL => DataType::Interval(IntervalUnit::MonthDayNano),
        _ => DataType::new_list(tine_type(element_of(of)?)?, true),
    })
}

fn element_of(array: &Type) -> Option<&'static Type> {
    TYPES.iter().find(|(_, of, ..)| of == array).map(|(element, ..)| element)
}

pub(super) fn size_of(of: &Type) -> i16 {
    TYPES.iter().find(|(known, ..)| known == of).map_or(-1, |(.., size)| *size)
}

/// A decimal's precision and scale, packed as PostgreSQL does.
pub(super) fn modifier(of: &DataType) -> i32 {
    match *of {
        DataType::Decimal128(precision, scale @ 0..) => (i32::from(precision) << 16 | i32::from(scale)) + 4,
        _ => -1,
    }
}

/// Whether the value at `position` is binary, by the format codes of a Bind: none, one for all, or one each.
pub(super) fn is_binary(formats: &[i16], position: usize) -> bool {
    formats.get(if formats.len() == 1 { 0 } else { position }) == Some(&1)
}
