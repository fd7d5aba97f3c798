//! Gives an array the declared type. A value that would not come back the same is a flaw of its row.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, StructArray, new_null_array};
use arrow::buffer::Buffer;
use arrow::compute::kernels::cmp::distinct;
use arrow::compute::{can_cast_types, cast};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Field, TimeUnit, TimestampMicrosecondType, TimestampMillisecondType,
};
use arrow::error::ArrowError;

use super::column::{Column, Flaw, Kind};
use super::csv_header::named;
use super::value::Spelling;
use crate::encode::text_writer;
use crate::error::excerpt;

/// From 1970, either way: about what chrono can print.
const DAYS_MAX: u64 = 95_000_000;

/// The first flaw of each row that has any.
pub type Flaws = BTreeMap<usize, Flaw>;

/// The type that a source would declare for such values.
pub fn declarable(stored: &DataType) -> DataType {
    use DataType::*;
    match stored {
        Int8 | UInt8 => Int16,
        UInt16 => Int32,
        UInt32 => Int64,
        UInt64 => Decimal128(20, 0),
        Float16 => Float32,
        FixedSizeBinary(_) => Binary,
        Time32(_) | Time64(_) => Time64(TimeUnit::Microsecond),
        Timestamp(_, zone) => Timestamp(TimeUnit::Microsecond, zone.as_ref().map(|_| "+00:00".into())),
        List(item) => DataType::new_list(declarable(item.data_type()), true),
        Struct(fields) => {
            Struct(fields.iter().map(|it| Field::new(it.name(), declarable(it.data_type()), true)).collect())
        }
        other if Kind::of(other).is_some() => other.clone(),
        _ => Utf8View,
    }
}

/// Whether a cast keeps every value, but for wild times, and digits beyond the microsecond, which no format keeps.
fn widens(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    match (from, to, Kind::of(from).zip(Kind::of(to))) {
        (.., Some((Kind::Integer { min, max }, Kind::Integer { min: least, max: most }))) => {
            least <= min && max <= most
        }
        (Float16 | Float32, Float32 | Float64, _) | (Int8 | Int16 | Int32, Float64, _) => true,
        (Timestamp(..), Timestamp(..), _) => true,
        (Time32(_) | Time64(_), Time64(_), _) | (FixedSizeBinary(_) | Utf8View, Binary, _) => true,
        _ => from == to && !(from.is_nested() && holds_times(from)),
    }
}

pub fn holds_times(of: &DataType) -> bool {
    match of {
        DataType::List(item) => holds_times(item.data_type()),
        DataType::Struct(fields) => fields.iter().any(|field| holds_times(field.data_type())),
        _ => matches!(of, DataType::Timestamp(..) | DataType::Date32),
    }
}

/// The rows whose times are beyond any calendar, as 'infinity' is stored.
pub fn wild_times(array: &ArrayRef) -> Vec<usize> {
    fn beyond<T: ArrowPrimitiveType<Native: Into<i64>>>(array: &ArrayRef, units_per_day: u64) -> Vec<usize> {
        let values = array.as_primitive::<T>().values();
        let is_wild = |value: &T::Native| (*value).into().unsigned_abs() > DAYS_MAX * units_per_day;
        match values.iter().fold(false, |any, value| any | is_wild(value)) {
            true => (0..values.len()).filter(|&row| is_wild(&values[row]) && array.is_valid(row)).collect(),
            false => Vec::new(),
        }
    }
    match array.data_type() {
        DataType::Date32 => beyond::<Date32Type>(array, 1),
        DataType::Timestamp(TimeUnit::Millisecond, _) => beyond::<TimestampMillisecondType>(array, 86_400_000),
        DataType::Timestamp(TimeUnit::Microsecond, _) => beyond::<TimestampMicrosecondType>(array, 86_400_000_000),
        _ => Vec::new(),
    }
}

pub fn always_fits(from: &DataType, to: &DataType) -> bool {
    widens(from, to) || *to == DataType::Utf8View
}

/// Whether a cast between the two keeps a value's meaning. One from a number to a time does not.
fn are_alike(from: &DataType, to: &DataType) -> bool {
    let is_moment = |of: &DataType| matches!(of, DataType::Timestamp(..) | DataType::Date32);
    let are_alike = from.is_numeric() && to.is_numeric() || is_moment(from) && is_moment(to);
    are_alike && can_cast_types(from, to) && can_cast_types(to, from)
}

#[derive(Clone, Copy)]
pub struct Conversion<'a> {
    pub name: &'a str,
    pub spelling: &'a Spelling,
}

impl Conversion<'_> {
    pub fn apply(
        self,
        array: ArrayRef,
        to: &DataType,
        not_null: bool,
        flaws: &mut Flaws,
    ) -> Result<ArrayRef, ArrowError> {
        for row in wild_times(&array) {
            flaws
                .entry(row)
                .or_insert_with(|| format!("column {}: the time is infinite, or out of range", self.name).into());
        }
        let converted = match (array.data_type(), to) {
            (DataType::Null, _) => new_null_array(to, array.len()),
            (from, _) if widens(from, to) => cast(&array, to)?,
            (from, _) if are_alike(from, to) => self.cast_exactly(&array, to, flaws)?,
            (DataType::List(_), DataType::List(item)) => {
                let (list, mut inner) = (array.as_list::<i32>(), Flaws::new());
                let items = self.apply(list.values().clone(), item.data_type(), false, &mut inner)?;
                for (item, flaw) in inner {
                    flaws.entry(list.offsets().partition_point(|&start| start as usize <= item) - 1).or_insert(flaw);
                }
                Arc::new(ListArray::try_new(item.clone(), list.offsets().clone(), items, list.nulls().cloned())?)
            }
            (DataType::Struct(stored), DataType::Struct(fields)) => {
                let names: Vec<_> = stored.iter().map(|field| field.name().clone()).collect();
                let (_, children) = array.as_struct().flatten();
                let child = |field: &Arc<Field>| match named(&names, field.name()).first() {
                    Some(&at) => self.apply(children[at].clone(), field.data_type(), false, flaws),
                    None => Ok(new_null_array(field.data_type(), array.len())),
                };
                let children = fields.iter().map(child).collect::<Result<_, _>>()?;
                Arc::new(StructArray::try_new_with_length(
                    fields.clone(),
                    children,
                    array.nulls().cloned(),
                    array.len(),
                )?)
            }
            _ => self.through_text(&array, to, flaws)?,
        };
        if let Some(nulls) = converted.nulls().filter(|nulls| not_null && nulls.null_count() > 0) {
            for row in (!nulls.inner()).set_indices() {
                flaws
                    .entry(row)
                    .or_insert_with(|| format!("column {} is NOT NULL, but has no value", self.name).into());
            }
        }
        Ok(converted)
    }

    fn cast_exactly(self, array: &ArrayRef, to: &DataType, flaws: &mut Flaws) -> Result<ArrayRef, ArrowError> {
        let converted = cast(array, to)?;
        let (differs, write) = (distinct(array, &cast(&converted, array.data_type())?)?, text_writer(array));
        for row in differs.values().set_indices() {
            let mut text = String::new();
            write(row, &mut text);
            // Zero keeps its value without its sign.
            if text.parse() != Ok(0.0) {
                let flaw = format!("column {}: {} does not fit the column's type exactly", self.name, excerpt(&text));
                flaws.entry(row).or_insert(flaw.into());
            }
        }
        Ok(converted)
    }

    /// Reads each value as it would be read from CSV.
    fn through_text(self, array: &ArrayRef, to: &DataType, flaws: &mut Flaws) -> Result<ArrayRef, ArrowError> {
        let (no_input, write, mut text) = (Buffer::default(), text_writer(array), String::new());
        let mut column = Column::new(self.name.into(), self.name, to, false, true, self.spelling, &no_input);
        let (strings, bytes) = (array.as_string_view_opt(), array.as_binary_opt::<i32>());
        for row in 0..array.len() {
            let pushed = match (strings, bytes) {
                _ if array.is_null(row) => column.push_null(),
                (Some(strings), _) => column.push_field(strings.value(row)),
                (_, Some(bytes)) => column.push_bytes(bytes.value(row)),
                _ => {
                    text.clear();
                    write(row, &mut text);
                    column.push_plain(&text)
                }
            };
            if let Err(flaw) = pushed {
                flaws.entry(row).or_insert(flaw);
                column.truncate(row);
                column.push_absent();
            }
        }
        column.finish(array.len())
    }
}
