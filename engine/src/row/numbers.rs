//! Every fixed-width type as integers of the same order, and back.

use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, BooleanArray, make_array};
use arrow::buffer::{Buffer, NullBuffer, ScalarBuffer};
use arrow::datatypes::{ArrowNativeType, DataType, IntervalMonthDayNano, IntervalUnit};
use arrow::error::ArrowError;

/// Whether the type's values fit 64 bits.
pub fn is_narrow(data_type: &DataType) -> bool {
    let fits = data_type.primitive_width().is_some_and(|width| width <= 8);
    *data_type == DataType::Boolean
        || (fits
            && !matches!(data_type, DataType::UInt64 | DataType::Float16 | DataType::Interval(IntervalUnit::DayTime)))
}

pub fn is_wide(data_type: &DataType) -> bool {
    matches!(data_type, DataType::UInt64 | DataType::Decimal128(..) | DataType::Interval(IntervalUnit::MonthDayNano))
}

fn raw<T: ArrowNativeType>(array: &dyn Array) -> ScalarBuffer<T> {
    let data = array.to_data();
    ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}

fn mapped<T: ArrowNativeType, U: ArrowNativeType>(array: &dyn Array, map: impl Fn(T) -> U) -> ScalarBuffer<U> {
    raw::<T>(array).iter().map(|&value| map(value)).collect()
}

/// Its own inverse. Zero has one sign, and NaN is one value above all others, as in PostgreSQL.
fn float_order(bits: i64) -> i64 {
    bits ^ (((bits >> 63) as u64) >> 1) as i64
}

fn float_bits(value: f64) -> i64 {
    float_order(if value.is_nan() { f64::NAN } else { value + 0.0 }.to_bits() as i64)
}

pub fn narrow(array: &dyn Array) -> ScalarBuffer<i64> {
    match (array.data_type(), array.data_type().primitive_width()) {
        (DataType::Boolean, _) => array.as_boolean().values().iter().map(i64::from).collect(),
        (DataType::Float64, _) => mapped(array, float_bits),
        (DataType::Float32, _) => mapped(array, |value: f32| float_bits(value.into())),
        (DataType::UInt8, _) => mapped::<u8, _>(array, i64::from),
        (DataType::UInt16, _) => mapped::<u16, _>(array, i64::from),
        (DataType::UInt32, _) => mapped::<u32, _>(array, i64::from),
        (_, Some(1)) => mapped::<i8, _>(array, i64::from),
        (_, Some(2)) => mapped::<i16, _>(array, i64::from),
        (_, Some(4)) => mapped::<i32, _>(array, i64::from),
        _ => raw(array),
    }
}

pub fn wide(array: &dyn Array) -> ScalarBuffer<i128> {
    match array.data_type() {
        DataType::UInt64 => mapped::<u64, _>(array, i128::from),
        DataType::Interval(_) => mapped(array, |interval: IntervalMonthDayNano| {
            (i128::from(interval.months) << 96) + (i128::from(interval.days) << 64) + i128::from(interval.nanoseconds)
        }),
        _ => raw(array),
    }
}

fn array_of(
    data_type: &DataType,
    len: usize,
    values: Buffer,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef, ArrowError> {
    Ok(make_array(ArrayData::builder(data_type.clone()).len(len).add_buffer(values).nulls(nulls).build()?))
}

fn buffer_of<T: Copy, U: ArrowNativeType>(values: &[T], map: impl Fn(T) -> U) -> Buffer {
    values.iter().map(|&value| map(value)).collect::<Vec<U>>().into()
}

pub fn from_narrow(values: Vec<i64>, nulls: Option<NullBuffer>, data_type: &DataType) -> Result<ArrayRef, ArrowError> {
    let (len, float) = (values.len(), |bits: i64| f64::from_bits(float_order(bits) as u64));
    let values = match (data_type, data_type.primitive_width()) {
        (DataType::Boolean, _) => {
            return Ok(Arc::new(BooleanArray::new(values.iter().map(|&value| value != 0).collect(), nulls)));
        }
        (DataType::Float64, _) => buffer_of(&values, float),
        (DataType::Float32, _) => buffer_of(&values, |bits| float(bits) as f32),
        (_, Some(1)) => buffer_of(&values, |value| value as u8),
        (_, Some(2)) => buffer_of(&values, |value| value as u16),
        (_, Some(4)) => buffer_of(&values, |value| value as u32),
        _ => values.into(),
    };
    array_of(data_type, len, values, nulls)
}

pub fn from_wide(values: Vec<i128>, nulls: Option<NullBuffer>, data_type: &DataType) -> Result<ArrayRef, ArrowError> {
    let len = values.len();
    let values = match data_type {
        DataType::UInt64 => buffer_of(&values, |value| value as u64),
        DataType::Interval(_) => buffer_of(&values, |value| {
            let whole_days = (value - i128::from(value as i64)) >> 64;
            IntervalMonthDayNano::new(
                ((whole_days - i128::from(whole_days as i32)) >> 32) as i32,
                whole_days as i32,
                value as i64,
            )
        }),
        _ => values.into(),
    };
    array_of(data_type, len, values, nulls)
}
