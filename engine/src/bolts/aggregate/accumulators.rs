//! Aggregates that keep a few bytes for each group, in columns.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, Int64Array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Float64Type, i256};
use tine_planner::plan::{Call, Function};
use tine_planner::type_name;
use tine_runtime::{Batch, Collector, Failure};
use tine_state::varint;

use super::exact::{Dyadic, ExactSum};
use crate::row::{Codec, Decoder, Encoded, numbers};

/// Groups whose result cannot be given, each with the reason.
pub type Failures = Vec<(usize, String)>;

pub trait Accumulator: Send {
    /// New groups start empty.
    fn resize(&mut self, groups: usize);

    /// Adds each row, by its weight, to its group.
    fn update(&mut self, groups: &[u32], batch: &Batch) -> Result<(), Failure>;

    fn save(&self, group: usize, out: &mut Vec<u8>);

    /// Adds what `save` wrote to a group, `times` times, and moves past it.
    fn merge(&mut self, group: usize, saved: &mut &[u8], times: i64) -> Option<()>;

    /// Every group's result.
    fn evaluate(&mut self, failures: &mut Failures) -> Result<ArrayRef, Failure>;

    fn bytes(&self) -> usize;

    /// Rejects the rows that it has left out. Only a user's aggregate leaves any out.
    fn report(&mut self, _origin: &str, _: &mut Collector) {}
}

pub fn accumulator(call: &Call, inputs: &[DataType], result: &DataType) -> Result<Box<dyn Accumulator>, Failure> {
    let argument = call.arguments.first().and_then(|argument| argument.as_column());
    let (column, of) = (argument.unwrap_or(0), argument.map_or(&DataType::Null, |column| &inputs[column]));
    let (call, result) = (call.clone(), result.clone());
    let scale = if let DataType::Decimal128(_, scale) = of { *scale } else { 0 };
    fn boxed<C: Cell>(call: Call, cell: C) -> Box<dyn Accumulator> {
        Box::new(Column { call, cell, groups: Vec::new() })
    }
    Ok(match call.function {
        Function::Count => boxed(call, Count),
        Function::Variance { sample, root } => boxed(call, Variance { column, sample, root }),
        Function::Sum | Function::Avg if of.is_floating() => {
            let is_mean = call.function == Function::Avg;
            boxed(call, FloatSum { column, is_mean })
        }
        Function::Sum | Function::Avg if numbers::is_narrow(of) => {
            boxed(call, NarrowSum(WideSum { column, scale, result }))
        }
        Function::Sum | Function::Avg => boxed(call, WideSum { column, scale, result }),
        Function::First { skips_nulls: true } if numbers::is_narrow(of) => {
            let flip = -i64::from(call.order[0].descending);
            boxed(call, Least { column, flip, result })
        }
        Function::First { .. } => {
            let codec = Codec::ordered(inputs, &call.order)?.then(inputs, [column])?;
            boxed(call, First { column, codec, inputs: inputs.to_vec() })
        }
        _ => return Err(format!("{:?} has no accumulator", call.function).into()),
    })
}

/// The rows that a call uses: those that its filter picks, and that have the values it needs. `None` is all.
pub fn picked(call: &Call, batch: &Batch) -> Option<NullBuffer> {
    let needs_values = !matches!(
        call.function,
        Function::First { skips_nulls: false } | Function::Single | Function::Recomputed(_) | Function::User(_)
    );
    let values = call.arguments.iter().filter_map(|argument| argument.as_column()).filter(|_| needs_values);
    let present = values.chain(call.filter).map(|column| batch.columns[column].logical_nulls());
    let chosen = call
        .filter
        .and_then(|column| batch.columns[column].as_boolean_opt())
        .map(|filter| NullBuffer::new(filter.values().clone()));
    present
        .fold(chosen, |picked, present| NullBuffer::union(picked.as_ref(), present.as_ref()))
        .filter(|picked| picked.null_count() > 0)
}

/// One kind of aggregate.
trait Cell: Send + 'static {
    type State: Clone + Default + Send;
    type Values;

    fn values(&self, batch: &Batch) -> Result<Self::Values, Failure>;
    fn add(&self, state: &mut Self::State, values: &Self::Values, row: usize, weight: i64);
    fn save(&self, state: &Self::State, out: &mut Vec<u8>);
    fn merge(&self, state: &mut Self::State, saved: &mut &[u8], times: i64) -> Option<()>;
    fn evaluate(&self, states: &[Self::State], failures: &mut Failures) -> Result<ArrayRef, Failure>;
}

struct Column<C: Cell> {
    call: Call,
    cell: C,
    groups: Vec<C::State>,
}

impl<C: Cell> Accumulator for Column<C> {
    fn resize(&mut self, groups: usize) {
        if groups == 0 && self.groups.capacity() > 1 << 17 {
            self.groups = Vec::new();
        }
        self.groups.resize(groups, C::State::default());
    }

    fn update(&mut self, groups: &[u32], batch: &Batch) -> Result<(), Failure> {
        let (values, cell, states) = (self.cell.values(batch)?, &self.cell, self.groups.as_mut_slice());
        match (picked(&self.call, batch), &batch.weights) {
            (None, None) => groups
                .iter()
                .enumerate()
                .for_each(|(row, &group)| cell.add(&mut states[group as usize], &values, row, 1)),
            (None, Some(weights)) => {
                (0..batch.len).for_each(|row| cell.add(&mut states[groups[row] as usize], &values, row, weights[row]))
            }
            (Some(picked), _) => picked
                .valid_indices()
                .for_each(|row| cell.add(&mut states[groups[row] as usize], &values, row, batch.weight(row))),
        }
        Ok(())
    }

    fn save(&self, group: usize, out: &mut Vec<u8>) {
        self.cell.save(&self.groups[group], out);
    }

    fn merge(&mut self, group: usize, saved: &mut &[u8], times: i64) -> Option<()> {
        self.cell.merge(&mut self.groups[group], saved, times)
    }

    fn evaluate(&mut self, failures: &mut Failures) -> Result<ArrayRef, Failure> {
        self.cell.evaluate(&self.groups, failures)
    }

    fn bytes(&self) -> usize {
        self.groups.len() * (size_of::<C::State>() + if std::mem::needs_drop::<C::State>() { 32 } else { 0 })
    }
}

pub(super) fn write_wide(out: &mut Vec<u8>, value: i128) {
    let zigzag = ((value << 1) ^ (value >> 127)) as u128;
    varint::write(out, zigzag as u64);
    varint::write(out, (zigzag >> 64) as u64);
}

pub(super) fn read_wide(saved: &mut &[u8]) -> Option<i128> {
    let zigzag = u128::from(varint::read(saved)?) | u128::from(varint::read(saved)?) << 64;
    Some((zigzag >> 1) as i128 ^ -((zigzag & 1) as i128))
}

fn merge_count(count: &mut i64, saved: &mut &[u8], times: i64) -> Option<()> {
    *count += varint::read_signed(saved)? * times;
    Some(())
}

struct Count;

impl Cell for Count {
    type State = i64;
    type Values = ();

    fn values(&self, _: &Batch) -> Result<(), Failure> {
        Ok(())
    }

    #[inline]
    fn add(&self, count: &mut i64, (): &(), _: usize, weight: i64) {
        *count += weight;
    }

    fn save(&self, count: &i64, out: &mut Vec<u8>) {
        varint::write_signed(out, *count);
    }

    fn merge(&self, count: &mut i64, saved: &mut &[u8], times: i64) -> Option<()> {
        merge_count(count, saved, times)
    }

    fn evaluate(&self, counts: &[i64], _: &mut Failures) -> Result<ArrayRef, Failure> {
        Ok(Arc::new(Int64Array::from(counts.to_vec())))
    }
}

/// The sum or mean of decimals. The total has room to spare, so only a result that does not fit is an error.
struct WideSum {
    column: usize,
    scale: i8,
    /// A float for a mean.
    result: DataType,
}

impl WideSum {
    fn results(
        &self,
        totals: impl Iterator<Item = (i256, i64)> + Clone,
        failures: &mut Failures,
    ) -> Result<ArrayRef, Failure> {
        if self.result.is_floating() {
            let float = |total: i256| {
                total.to_i128().map_or_else(|| total.to_parts().1 as f64 * 2f64.powi(128), |total| total as f64)
            };
            let mean =
                |(total, count)| (count != 0).then(|| float(total) / (count as f64 * 10f64.powi(self.scale.into())));
            return Ok(Arc::new(totals.map(mean).collect::<Float64Array>()));
        }
        let range = match self.result {
            DataType::Decimal128(digits, _) => 1 - 10i128.pow(digits.into())..=10i128.pow(digits.into()) - 1,
            DataType::UInt64 => 0..=u64::MAX.into(),
            _ => i64::MIN.into()..=i64::MAX.into(),
        };
        let nulls: NullBuffer = totals.clone().map(|(_, count)| count != 0).collect();
        let sums = totals.enumerate().map(|(group, (total, _))| {
            total.to_i128().filter(|total| range.contains(total)).unwrap_or_else(|| {
                failures.push((group, format!("overflow: the sum does not fit {}", type_name(&self.result))));
                0
            })
        });
        Ok(match numbers::is_wide(&self.result) {
            true => numbers::from_wide(sums.collect(), Some(nulls), &self.result)?,
            false => numbers::from_narrow(sums.map(|sum| sum as i64).collect(), Some(nulls), &self.result)?,
        })
    }
}

impl Cell for WideSum {
    type State = (i256, i64);
    type Values = arrow::buffer::ScalarBuffer<i128>;

    fn values(&self, batch: &Batch) -> Result<Self::Values, Failure> {
        Ok(numbers::wide(&batch.columns[self.column]))
    }

    #[inline]
    fn add(&self, (total, count): &mut Self::State, values: &Self::Values, row: usize, weight: i64) {
        let value = i256::from_i128(values[row]);
        *total = total.wrapping_add(if weight == 1 { value } else { value.wrapping_mul(weight.into()) });
        *count += weight;
    }

    fn save(&self, (total, count): &Self::State, out: &mut Vec<u8>) {
        let (low, high) = total.to_parts();
        write_wide(out, low as i128);
        write_wide(out, high);
        varint::write_signed(out, *count);
    }

    fn merge(&self, (total, count): &mut Self::State, saved: &mut &[u8], times: i64) -> Option<()> {
        *total = total
            .wrapping_add(i256::from_parts(read_wide(saved)? as u128, read_wide(saved)?).wrapping_mul(times.into()));
        merge_count(count, saved, times)
    }

    fn evaluate(&self, states: &[Self::State], failures: &mut Failures) -> Result<ArrayRef, Failure> {
        self.results(states.iter().copied(), failures)
    }
}

/// The same for integers, which need half the room.
struct NarrowSum(WideSum);

impl Cell for NarrowSum {
    type State = (i128, i64);
    type Values = arrow::buffer::ScalarBuffer<i64>;

    fn values(&self, batch: &Batch) -> Result<Self::Values, Failure> {
        Ok(numbers::narrow(&batch.columns[self.0.column]))
    }

    #[inline]
    fn add(&self, (total, count): &mut Self::State, values: &Self::Values, row: usize, weight: i64) {
        *total = total.wrapping_add(i128::from(values[row]) * i128::from(weight));
        *count += weight;
    }

    fn save(&self, (total, count): &Self::State, out: &mut Vec<u8>) {
        write_wide(out, *total);
        varint::write_signed(out, *count);
    }

    fn merge(&self, (total, count): &mut Self::State, saved: &mut &[u8], times: i64) -> Option<()> {
        *total = total.wrapping_add(read_wide(saved)?.wrapping_mul(times.into()));
        merge_count(count, saved, times)
    }

    fn evaluate(&self, states: &[Self::State], failures: &mut Failures) -> Result<ArrayRef, Failure> {
        self.0.results(states.iter().map(|&(total, count)| (i256::from_i128(total), count)), failures)
    }
}

fn floats(batch: &Batch, column: usize) -> Result<Float64Array, Failure> {
    Ok(arrow::compute::cast(&batch.columns[column], &DataType::Float64)?.as_primitive::<Float64Type>().clone())
}

struct FloatSum {
    column: usize,
    is_mean: bool,
}

impl Cell for FloatSum {
    type State = (ExactSum, i64);
    type Values = Float64Array;

    fn values(&self, batch: &Batch) -> Result<Float64Array, Failure> {
        floats(batch, self.column)
    }

    #[inline(always)]
    fn add(&self, (sum, count): &mut Self::State, values: &Float64Array, row: usize, weight: i64) {
        sum.add(values.values()[row], weight);
        *count += weight;
    }

    fn save(&self, (sum, count): &Self::State, out: &mut Vec<u8>) {
        sum.save(out);
        varint::write_signed(out, *count);
    }

    fn merge(&self, (sum, count): &mut Self::State, saved: &mut &[u8], times: i64) -> Option<()> {
        sum.merge(saved, times).and_then(|()| merge_count(count, saved, times))
    }

    fn evaluate(&self, states: &[Self::State], _: &mut Failures) -> Result<ArrayRef, Failure> {
        let result = |(sum, count): &Self::State| {
            (*count != 0).then(|| sum.value() / if self.is_mean { *count as f64 } else { 1.0 })
        };
        Ok(Arc::new(states.iter().map(result).collect::<Float64Array>()))
    }
}

/// From exact sums of the values and of their squares, so nothing cancels badly.
struct Variance {
    column: usize,
    sample: bool,
    root: bool,
}

impl Cell for Variance {
    type State = ([ExactSum; 2], i64);
    type Values = Float64Array;

    fn values(&self, batch: &Batch) -> Result<Float64Array, Failure> {
        floats(batch, self.column)
    }

    fn add(&self, ([sum, squares], count): &mut Self::State, values: &Float64Array, row: usize, weight: i64) {
        sum.add(values.values()[row], weight);
        squares.add_square(values.values()[row], weight);
        *count += weight;
    }

    fn save(&self, (sums, count): &Self::State, out: &mut Vec<u8>) {
        sums.iter().for_each(|sum| sum.save(out));
        varint::write_signed(out, *count);
    }

    fn merge(&self, (sums, count): &mut Self::State, saved: &mut &[u8], times: i64) -> Option<()> {
        sums.iter_mut().try_for_each(|sum| sum.merge(saved, times)).and_then(|()| merge_count(count, saved, times))
    }

    fn evaluate(&self, states: &[Self::State], _: &mut Failures) -> Result<ArrayRef, Failure> {
        let result = |([sum, squares], count): &Self::State| {
            let freedom = Some(count - i64::from(self.sample)).filter(|freedom| *freedom > 0)?;
            let total = sum.finite_part();
            let spread = squares
                .finite_part()
                .times(&Dyadic::new(*count, 0))
                .plus(total.times(&total).times(&Dyadic::new(-1, 0)));
            let variance =
                sum.special().map_or_else(|| spread.over(i128::from(*count) * i128::from(freedom)), |_| f64::NAN);
            Some(if self.root { variance.sqrt() } else { variance })
        };
        Ok(Arc::new(states.iter().map(result).collect::<Float64Array>()))
    }
}

/// The min of numbers that are never retracted, or with their bits flipped the max.
struct Least {
    column: usize,
    flip: i64,
    result: DataType,
}

impl Cell for Least {
    type State = Option<i64>;
    type Values = arrow::buffer::ScalarBuffer<i64>;

    fn values(&self, batch: &Batch) -> Result<Self::Values, Failure> {
        Ok(numbers::narrow(&batch.columns[self.column]))
    }

    #[inline]
    fn add(&self, least: &mut Option<i64>, values: &Self::Values, row: usize, _: i64) {
        *least = Some(least.unwrap_or(i64::MAX).min(values[row] ^ self.flip));
    }

    fn save(&self, least: &Option<i64>, out: &mut Vec<u8>) {
        out.push(least.is_some().into());
        least.iter().for_each(|&least| varint::write_signed(out, least));
    }

    fn merge(&self, least: &mut Option<i64>, saved: &mut &[u8], _: i64) -> Option<()> {
        if *saved.split_off_first()? == 1 {
            *least = Some(least.unwrap_or(i64::MAX).min(varint::read_signed(saved)?));
        }
        Some(())
    }

    fn evaluate(&self, states: &[Option<i64>], _: &mut Failures) -> Result<ArrayRef, Failure> {
        let values = states.iter().map(|least| least.unwrap_or(0) ^ self.flip).collect();
        Ok(numbers::from_narrow(values, Some(states.iter().map(Option::is_some).collect()), &self.result)?)
    }
}

/// The first row in any order, as its encoded order and value, among rows that are never retracted.
struct First {
    column: usize,
    codec: Codec,
    inputs: Vec<DataType>,
}

fn keep_lesser(best: &mut Vec<u8>, candidate: &[u8]) {
    if !candidate.is_empty() && (best.is_empty() || candidate < best.as_slice()) {
        candidate.clone_into(best);
    }
}

impl Cell for First {
    type State = Vec<u8>;
    type Values = Encoded;

    fn values(&self, batch: &Batch) -> Result<Encoded, Failure> {
        Ok(self.codec.encode(&batch.columns, batch.len)?)
    }

    fn add(&self, best: &mut Vec<u8>, values: &Encoded, row: usize, _: i64) {
        keep_lesser(best, values.row(row));
    }

    fn save(&self, best: &Vec<u8>, out: &mut Vec<u8>) {
        varint::write_bytes(out, best);
    }

    fn merge(&self, best: &mut Vec<u8>, saved: &mut &[u8], _: i64) -> Option<()> {
        varint::read_bytes(saved).map(|candidate| keep_lesser(best, candidate))
    }

    fn evaluate(&self, states: &[Vec<u8>], _: &mut Failures) -> Result<ArrayRef, Failure> {
        let mut rows = Decoder::new(&self.inputs, [&self.codec]);
        states.iter().for_each(|best| if best.is_empty() { rows.push_nulls() } else { rows.push([best]) });
        Ok(rows.finish()?.swap_remove(self.column))
    }
}
