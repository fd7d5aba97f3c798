//! Values on their way to a client, in PostgreSQL's text and binary forms.

use std::fmt::{Display, LowerExp, Write};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringViewArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{
    DataType, Date32Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type, IntervalMonthDayNano,
    IntervalMonthDayNanoType, Time64MicrosecondType, TimestampMicrosecondType,
};
use bytes::{BufMut, BytesMut};
use chrono::{Datelike, NaiveDate};
use pgwire::api::Type;
use tine_engine::{Rows, Style};

use super::{DAY_US, EPOCH_DAYS, EPOCH_US, element_of, numeric, postgres_type, tine_type};
use crate::pg::problem::{Problem, Result};

/// Writes the values of one column.
pub(in crate::pg) struct Encoder {
    of: Type,
    array: ArrayRef,
    is_binary: bool,
    /// Of a list's elements.
    elements: Option<Box<Self>>,
}

impl Encoder {
    pub fn for_each_column(rows: &Rows, is_binary: impl Fn(usize) -> bool) -> Result<Vec<Self>> {
        let of_column = |(column, array): (usize, &ArrayRef)| match postgres_type(array.data_type()) {
            Type::JSON => Self::new(&json(rows, column), is_binary(column)),
            _ => Self::new(array, is_binary(column)),
        };
        rows.arrays.iter().enumerate().map(of_column).collect()
    }

    fn new(array: &ArrayRef, is_binary: bool) -> Result<Self> {
        let of = postgres_type(array.data_type());
        let held_as = match array.data_type() {
            DataType::List(element) | DataType::LargeList(element) => DataType::List(element.clone()),
            _ => tine_type(&of).filter(|_| of != Type::NUMERIC).unwrap_or(DataType::Utf8View),
        };
        let array = match *array.data_type() == held_as {
            true => array.clone(),
            false => cast_with_options(array, &held_as, &CastOptions { safe: false, ..CastOptions::default() })?,
        };
        let elements = array.as_list_opt::<i32>().map(|lists| Self::new(lists.values(), is_binary).map(Box::new));
        Ok(Self { of, elements: elements.transpose()?, array, is_binary })
    }

    pub fn is_null(&self, row: usize) -> bool {
        self.array.is_null(row)
    }

    /// Writes the value's length, or -1 for NULL, and then the value.
    pub fn write_field(&self, row: usize, out: &mut BytesMut) -> Result<()> {
        if self.is_null(row) {
            out.put_i32(-1);
            return Ok(());
        }
        framed(out, 0, |out| self.write(row, out))
    }

    pub fn write(&self, row: usize, out: &mut BytesMut) -> Result<()> {
        match (&self.elements, self.is_binary) {
            (Some(elements), _) => self.write_list(elements, row, out),
            (None, true) => self.write_binary(row, out),
            (None, false) => self.write_text(row, out),
        }
    }

    fn value<T: arrow::array::ArrowPrimitiveType>(&self, row: usize) -> T::Native {
        self.array.as_primitive::<T>().value(row)
    }

    fn write_binary(&self, row: usize, out: &mut BytesMut) -> Result<()> {
        match self.of {
            Type::BOOL => out.put_u8(self.array.as_boolean().value(row).into()),
            Type::INT2 => out.put_i16(self.value::<Int16Type>(row)),
            Type::INT4 => out.put_i32(self.value::<Int32Type>(row)),
            Type::INT8 => out.put_i64(self.value::<Int64Type>(row)),
            Type::FLOAT4 => out.put_f32(self.value::<Float32Type>(row)),
            Type::FLOAT8 => out.put_f64(self.value::<Float64Type>(row)),
            Type::NUMERIC => numeric::to_binary(self.array.as_string_view().value(row), out),
            Type::BYTEA => out.put_slice(self.array.as_binary::<i32>().value(row)),
            Type::DATE => out.put_i32(self.value::<Date32Type>(row).checked_sub(EPOCH_DAYS).ok_or_else(too_far)?),
            Type::TIME => out.put_i64(self.value::<Time64MicrosecondType>(row)),
            Type::TIMESTAMP | Type::TIMESTAMPTZ => {
                out.put_i64(self.value::<TimestampMicrosecondType>(row).checked_sub(EPOCH_US).ok_or_else(too_far)?)
            }
            Type::INTERVAL => {
                let interval = self.value::<IntervalMonthDayNanoType>(row);
                out.put_i64(interval.nanoseconds / 1000);
                out.put_i32(interval.days);
                out.put_i32(interval.months);
            }
            _ => out.put_slice(self.array.as_string_view().value(row).as_bytes()),
        }
        Ok(())
    }

    fn write_text(&self, row: usize, out: &mut BytesMut) -> Result<()> {
        match self.of {
            Type::BOOL => out.put_u8(if self.array.as_boolean().value(row) { b't' } else { b'f' }),
            Type::INT2 => put(out, self.value::<Int16Type>(row)),
            Type::INT4 => put(out, self.value::<Int32Type>(row)),
            Type::INT8 => put(out, self.value::<Int64Type>(row)),
            Type::FLOAT4 => put_float(out, self.value::<Float32Type>(row), 1e6),
            Type::FLOAT8 => put_float(out, self.value::<Float64Type>(row), 1e15),
            Type::BYTEA => {
                put(out, "\\x");
                self.array.as_binary::<i32>().value(row).iter().for_each(|byte| put(out, format_args!("{byte:02x}")));
            }
            Type::DATE => put_date(out, self.value::<Date32Type>(row), |_| {})?,
            Type::TIME => put_time(out, self.value::<Time64MicrosecondType>(row)),
            Type::TIMESTAMP | Type::TIMESTAMPTZ => {
                let time_us = self.value::<TimestampMicrosecondType>(row);
                put_date(out, time_us.div_euclid(DAY_US) as i32, |out| {
                    put(out, ' ');
                    put_time(out, time_us.rem_euclid(DAY_US));
                    put(out, if self.of == Type::TIMESTAMPTZ { "+00" } else { "" });
                })?;
            }
            Type::INTERVAL => put_interval(out, self.value::<IntervalMonthDayNanoType>(row)),
            _ => out.put_slice(self.array.as_string_view().value(row).as_bytes()),
        }
        Ok(())
    }

    fn write_list(&self, elements: &Self, row: usize, out: &mut BytesMut) -> Result<()> {
        let offsets = self.array.as_list::<i32>().offsets();
        let mut range = offsets[row] as usize..offsets[row + 1] as usize;
        if self.is_binary {
            out.put_i32((!range.is_empty()).into());
            out.put_i32(range.clone().any(|element| elements.is_null(element)).into());
            out.put_u32(element_of(&self.of).map_or(0, Type::oid));
            if !range.is_empty() {
                out.put_i32(range.len() as i32);
                out.put_i32(1);
            }
            return range.try_for_each(|element| elements.write_field(element, out));
        }
        let mut text = BytesMut::new();
        put(out, '{');
        for (position, element) in range.enumerate() {
            put(out, if position > 0 { "," } else { "" });
            if elements.is_null(element) {
                put(out, "NULL");
                continue;
            }
            text.clear();
            elements.write(element, &mut text)?;
            let is_special = |byte: &u8| b"{},\"\\ \t\n\r\x0b\x0c".contains(byte);
            let needs_quotes = text.is_empty() || text.eq_ignore_ascii_case(b"null") || text.iter().any(is_special);
            let quote = if needs_quotes { "\"" } else { "" };
            put(out, quote);
            for &byte in text.iter() {
                out.put_bytes(b'\\', usize::from(byte == b'"' || byte == b'\\'));
                out.put_u8(byte);
            }
            put(out, quote);
        }
        put(out, '}');
        Ok(())
    }
}

/// Writes a length, and then what it is the length of, plus `extra`.
pub(in crate::pg) fn framed(
    out: &mut BytesMut,
    extra: usize,
    write: impl FnOnce(&mut BytesMut) -> Result<()>,
) -> Result<()> {
    let start = out.len();
    out.put_i32(0);
    write(out)?;
    let length = i32::try_from(out.len() - start - 4 + extra).map_err(|_| Problem::limit("a row is over 2 GiB"))?;
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
    Ok(())
}

fn json(rows: &Rows, column: usize) -> ArrayRef {
    let write = rows.writers(Style::Json).swap_remove(column);
    let text = |row| {
        let mut text = String::new();
        write(row, &mut text);
        rows.arrays[column].is_valid(row).then_some(text)
    };
    Arc::new((0..rows.len()).map(text).collect::<StringViewArray>())
}

fn too_far() -> Problem {
    Problem::new("22008", "a date or timestamp is out of range")
}

fn put(out: &mut BytesMut, value: impl Display) {
    // The buffer grows, so this cannot fail.
    let _ = write!(out, "{value}");
}

fn put_float<F: Copy + Display + LowerExp + Into<f64>>(out: &mut BytesMut, value: F, plain_below: f64) {
    match value.into() {
        f64::INFINITY => put(out, "Infinity"),
        f64::NEG_INFINITY => put(out, "-Infinity"),
        plain if plain.is_nan() || plain == 0.0 || (1e-4..plain_below).contains(&plain.abs()) => put(out, value),
        _ => {
            let text = format!("{value:e}");
            let (digits, exponent) = text.split_once('e').unwrap_or_default();
            put(out, format_args!("{digits}e{:+03}", exponent.parse::<i32>().unwrap_or(0)));
        }
    }
}

/// The era comes last, after any time of day.
fn put_date(out: &mut BytesMut, days: i32, put_time_of_day: impl FnOnce(&mut BytesMut)) -> Result<()> {
    let date = NaiveDate::from_epoch_days(days).ok_or_else(too_far)?;
    let (is_common_era, year) = date.year_ce();
    put(out, format_args!("{year:04}-{:02}-{:02}", date.month(), date.day()));
    put_time_of_day(out);
    put(out, if is_common_era { "" } else { " BC" });
    Ok(())
}

fn put_time(out: &mut BytesMut, time_us: i64) {
    let (seconds, fraction) = (time_us / 1_000_000, time_us % 1_000_000);
    put(out, format_args!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60));
    if fraction != 0 {
        put(out, format!(".{fraction:06}").trim_end_matches('0'));
    }
}

/// As `1 year -2 days +03:04:05`: a part that follows a negative one shows its sign.
fn put_interval(out: &mut BytesMut, interval: IntervalMonthDayNano) {
    let (mut gap, mut plus) = ("", "");
    for (count, unit) in [(interval.months / 12, "year"), (interval.months % 12, "mon"), (interval.days, "day")] {
        if count != 0 {
            let (sign, plural) = (if count > 0 { plus } else { "" }, if count == 1 { "" } else { "s" });
            put(out, format_args!("{gap}{sign}{count} {unit}{plural}"));
            (gap, plus) = (" ", if count < 0 { "+" } else { "" });
        }
    }
    let time_us = interval.nanoseconds / 1000;
    if time_us != 0 || gap.is_empty() {
        put(out, format_args!("{gap}{}", if time_us < 0 { "-" } else { plus }));
        put_time(out, time_us.abs());
    }
}
