//! Rows in the text format of COPY, which any column that can read a value's text will take.

use std::fmt::Write;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{DataType, TimestampMicrosecondType};
use bytes::Bytes;

use crate::encode::{Writer, enclose, text_writer};

/// The type of a column that is created for these values.
pub fn sql_type(of: &DataType) -> String {
    match of {
        DataType::Boolean => "boolean",
        DataType::Int8 | DataType::Int16 | DataType::UInt8 => "smallint",
        DataType::Int32 | DataType::UInt16 => "integer",
        DataType::Int64 | DataType::UInt32 => "bigint",
        DataType::UInt64 => "numeric(20)",
        DataType::Float32 => "real",
        DataType::Float64 => "double precision",
        DataType::Decimal128(precision, scale @ 0..) => return format!("numeric({precision}, {scale})"),
        _ if of.is_numeric() => "numeric",
        DataType::Date32 | DataType::Date64 => "date",
        DataType::Time32(_) | DataType::Time64(_) => "time",
        DataType::Timestamp(_, None) => "timestamp",
        DataType::Timestamp(_, Some(_)) => "timestamptz",
        DataType::Interval(_) | DataType::Duration(_) => "interval",
        _ if of.is_binary() => "bytea",
        DataType::List(item) if !item.data_type().is_nested() => return sql_type(item.data_type()) + "[]",
        _ if of.is_nested() => "jsonb",
        _ => "text",
    }
    .into()
}

/// `arrays` says, for each column, whether it goes into an array. Other lists go as JSON.
pub fn encode(rows: &RecordBatch, arrays: impl Iterator<Item = bool>) -> Bytes {
    let columns = rows.columns().iter().zip(arrays).map(|(values, is_array)| {
        let is_plain = values.data_type().is_primitive();
        (values.logical_nulls(), writer(values, is_array), is_plain)
    });
    let (columns, mut out) = (columns.collect::<Vec<_>>(), String::new());
    for row in 0..rows.num_rows() {
        for (nulls, write, is_plain) in &columns {
            let start = out.len();
            if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                out.push_str("\\N");
            } else {
                write(row, &mut out);
                if !is_plain && out[start..].bytes().fold(false, |any, byte| any | (byte <= b'\r') | (byte == b'\\')) {
                    let text = out.split_off(start);
                    out += &text.replace('\\', "\\\\").replace('\n', "\\n").replace('\r', "\\r").replace('\t', "\\t");
                }
            }
            out.push('\t');
        }
        out.pop();
        out.push('\n');
    }
    out.into()
}

fn writer(values: &dyn Array, is_array: bool) -> Writer<'_> {
    // The general writer reads its pattern anew for each value.
    if let Some(times) = values.as_primitive_opt::<TimestampMicrosecondType>() {
        let (general, offset) = (text_writer(values), times.timezone().map_or("", |_| "+00"));
        return Box::new(move |row, out| match times.value_as_datetime(row) {
            Some(time) => _ = write!(out, "{time}{offset}"),
            None => general(row, out),
        });
    }
    let Some(lists) = values.as_list_opt::<i32>().filter(|_| is_array) else { return text_writer(values) };
    let (items, write) = (lists.values(), writer(lists.values(), true));
    let (nulls, is_nested) = (items.logical_nulls(), matches!(items.data_type(), DataType::List(_)));
    Box::new(move |row, out| {
        enclose(out, "{}", lists.offsets()[row] as usize..lists.offsets()[row + 1] as usize, |item, out| {
            if nulls.as_ref().is_some_and(|nulls| nulls.is_null(item)) {
                out.push_str("NULL");
            } else if is_nested {
                write(item, out);
            } else {
                let mut text = String::new();
                write(item, &mut text);
                out.extend(["\"", &text.replace('\\', "\\\\").replace('"', "\\\""), "\""]);
            }
        });
    })
}
