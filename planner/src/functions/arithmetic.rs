//! Arithmetic that fails where DataFusion's would wrap round or give infinity, even while it folds constants.

use std::cell::Cell;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Datum, Scalar};
use arrow::compute::kernels::{cmp, numeric};
use arrow::datatypes::{
    DataType, Float64Type, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit,
};
use arrow::error::ArrowError;
use datafusion_common::{Result, ScalarValue, exec_datafusion_err};
use datafusion_expr::{ColumnarValue, ScalarUDF, Volatility};

use super::native::Native;

pub(crate) const NEGATE: &str = "negate";
/// Rounds an integer down to a multiple of another.
pub(crate) const FLOOR_TO: &str = "floor_to_multiple";
pub(crate) const SCALE_INTERVAL: &str = "scale_interval";
pub(crate) const ROUND_EVEN: &str = "round_half_even";

type Kernel = fn(&dyn Datum, &dyn Datum) -> Result<ArrayRef, ArrowError>;

pub(super) fn all() -> Vec<Arc<ScalarUDF>> {
    let function = |name, invoke| Native {
        name,
        volatility: Volatility::Immutable,
        coerce: |arguments| (!arguments.is_empty()).then(|| arguments.to_vec()),
        returns: |arguments| arguments[0].clone(),
        invoke,
    };
    let of = |wanted: fn(&[_]) -> _, native| Native { coerce: wanted, ..native };
    let natives = [
        function("+", |operands, _| apply(numeric::add, operands)),
        function("-", |operands, _| apply(numeric::sub, operands)),
        function("*", |operands, _| apply(numeric::mul, operands)),
        function("/", |operands, _| divide(numeric::div, operands)),
        function("%", |operands, _| divide(numeric::rem, operands)),
        function(NEGATE, |operands, rows| Ok(numeric::neg(&operands[0].to_array(rows)?)?)),
        of(|given| (given.len() == 2).then(|| vec![DataType::Int64; 2]), function(FLOOR_TO, floor_to)),
        of(
            |given| (given.len() == 2).then(|| vec![DataType::Interval(IntervalUnit::MonthDayNano), DataType::Int64]),
            function(SCALE_INTERVAL, scale_interval),
        ),
        of(
            |given| (given.len() == 1).then(|| vec![DataType::Float64]),
            function(ROUND_EVEN, |operands, rows| {
                Ok(Arc::new(
                    operands[0]
                        .to_array(rows)?
                        .as_primitive::<Float64Type>()
                        .unary::<_, Float64Type>(f64::round_ties_even),
                ))
            }),
        ),
    ];
    natives.map(Into::into).into()
}

fn datum(value: &ColumnarValue) -> Result<Box<dyn Datum>> {
    Ok(match value {
        ColumnarValue::Array(array) => Box::new(array.clone()),
        ColumnarValue::Scalar(scalar) => Box::new(scalar.to_scalar()?),
    })
}

fn apply(kernel: Kernel, operands: &[ColumnarValue]) -> Result<ArrayRef> {
    Ok(kernel(&*datum(&operands[0])?, &*datum(&operands[1])?)?)
}

fn divide(kernel: Kernel, operands: &[ColumnarValue]) -> Result<ArrayRef> {
    let quotients = apply(kernel, operands)?;
    if quotients.data_type().is_floating() {
        let divisors = operands[1].to_array(quotients.len())?;
        let zero = ScalarValue::new_zero(quotients.data_type())?.to_array()?;
        // Arrow compares by total order, in which the two zeros differ.
        for zero in [numeric::neg(&zero)?, zero] {
            let by_zero = cmp::eq(&divisors, &Scalar::new(zero))?;
            if by_zero.values().set_indices().any(|row| quotients.is_valid(row)) {
                return Err(ArrowError::DivideByZero.into());
            }
        }
    }
    Ok(quotients)
}

fn floor_to(operands: &[ColumnarValue], rows: usize) -> Result<ArrayRef> {
    let ColumnarValue::Scalar(ScalarValue::Int64(Some(step @ 1..))) = operands[1] else {
        return Err(exec_datafusion_err!("{FLOOR_TO} needs a constant positive step"));
    };
    // Neighbouring times mostly have the same floor, which spares a division.
    let last = Cell::new(0i64);
    let floor = |value: i64| {
        if value.checked_sub(last.get()).is_none_or(|above| !(0..step).contains(&above)) {
            let overflow = || ArrowError::ArithmeticOverflow(value.to_string());
            last.set(value.checked_sub(value.rem_euclid(step)).ok_or_else(overflow)?);
        }
        Ok::<_, ArrowError>(last.get())
    };
    Ok(Arc::new(operands[0].to_array(rows)?.as_primitive::<Int64Type>().try_unary::<_, Int64Type, _>(floor)?))
}

fn scale_interval(operands: &[ColumnarValue], rows: usize) -> Result<ArrayRef> {
    let (intervals, factors) = (operands[0].to_array(rows)?, operands[1].to_array(rows)?);
    let scale = |interval: IntervalMonthDayNano, factor: i64| {
        let part = |count: i32| factor.checked_mul(count.into())?.try_into().ok();
        let parts = part(interval.months).zip(part(interval.days)).zip(interval.nanoseconds.checked_mul(factor));
        let scaled = parts.map(|((months, days), nanoseconds)| IntervalMonthDayNano::new(months, days, nanoseconds));
        scaled.ok_or_else(|| ArrowError::ArithmeticOverflow(format!("an interval times {factor}")))
    };
    let (intervals, factors) =
        (intervals.as_primitive::<IntervalMonthDayNanoType>(), factors.as_primitive::<Int64Type>());
    Ok(Arc::new(arrow::compute::try_binary::<_, _, _, IntervalMonthDayNanoType>(intervals, factors, scale)?))
}
