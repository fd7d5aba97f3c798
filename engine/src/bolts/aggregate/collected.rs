//! Aggregates that need their group's values: a min or max that can lose its row, percentiles, and lists.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, ListArray, UInt32Array};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, Schema};
use datafusion_common::ScalarValue;
use datafusion_physical_expr::PhysicalSortExpr;
use datafusion_physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use tine_planner::functions;
use tine_planner::plan::{Call, Expr, Function, Moment};
use tine_runtime::{Batch, Bolt, Failure};
use tine_state::Change;

use super::accumulators::{Failures, picked};
use crate::bolts::keying::{Keyings, times};
use crate::bolts::overlay::Rows;
use crate::bolts::stateless::each;
use crate::evaluate::{compile, conform, reason};
use crate::row::{Codec, Decoder, Encoded};

pub struct Collected {
    call: Call,
    /// The order, then the arguments.
    pub codec: Codec,
    result: DataType,
    recomputed: Option<AggregateFunctionExpr>,
    /// The values read for the groups so far, and where each group's are.
    values: Decoder<1>,
    groups: Vec<Range<usize>>,
}

/// What a stored value starts with, so that several calls can share one state.
pub(super) fn prefix(number: usize) -> [u8; 2] {
    (number as u16).to_be_bytes()
}

impl Collected {
    pub fn new(call: &Call, inputs: &[DataType], result: &DataType) -> Result<Self, Failure> {
        let codec =
            Codec::ordered(inputs, &call.order)?.then(inputs, call.arguments.iter().filter_map(Expr::as_column))?;
        let recomputed =
            if let Function::Recomputed(name) = &call.function { Some(recomputed(name, call, inputs)?) } else { None };
        let values = Decoder::new(inputs, [&codec]);
        Ok(Self { call: call.clone(), codec, result: result.clone(), recomputed, values, groups: Vec::new() })
    }

    pub(super) fn into_bolt(self, key: Codec, number: usize, expiry: Option<Moment>) -> impl Bolt {
        each(move |batch, out| {
            let batch = picked(&self.call, &batch)
                .map_or_else(|| Ok(batch.clone()), |picked| batch.filter(&BooleanArray::from(picked.into_inner())))?;
            let mut values = Encoded::default();
            self.codec.encode_into(&batch.columns, batch.len, &prefix(number), &mut values)?;
            let (keys, expiry) = (key.encode(&batch.columns, batch.len)?, expiry.map(|moment| times(&batch, moment)));
            Keyings { keys, suffixes: values, weights: batch.weights, expiry }.send(out)
        })
    }

    /// The changes that are this call's.
    pub(super) fn own<'a, 'b>(changes: &'a [Change<'b>], number: usize) -> &'a [Change<'b>] {
        &changes[..changes.partition_point(|change| change.suffix < prefix(number + 1).as_slice())]
    }

    /// Reads as many of the next group's values as the result needs.
    pub(super) fn read_group(&mut self, mut rows: Rows, number: usize) -> Result<(), Failure> {
        let needed = match self.call.function {
            Function::First { .. } => 1,
            Function::Single => 2,
            _ => usize::MAX,
        };
        let start = self.values.len();
        while self.values.len() - start < needed
            && let Some(row) = rows.next()?.filter(|row| row.suffix.starts_with(&prefix(number)))
        {
            (0..(row.new.max(0) as usize).min(needed)).for_each(|_| self.values.push([&row.suffix[2..]]));
        }
        self.groups.push(start..self.values.len());
        Ok(())
    }

    pub(super) fn rows_read(&self) -> usize {
        self.values.len()
    }

    /// The results of the groups read since the last call.
    pub(super) fn finish(&mut self, failures: &mut Failures) -> Result<ArrayRef, Failure> {
        let (len, groups) = (self.values.len(), std::mem::take(&mut self.groups));
        let values = Batch::new(self.values.finish()?, len);
        self.evaluate(&values, &groups, failures)
    }

    /// One result for each range of `values`, which are in the call's order.
    pub fn evaluate(
        &self,
        values: &Batch,
        groups: &[Range<usize>],
        failures: &mut Failures,
    ) -> Result<ArrayRef, Failure> {
        let argument = |argument: &Expr, rows: &Range<usize>| match argument {
            Expr::Literal(literal) => ScalarValue::try_from_array(&literal.0, 0)?.to_array_of_size(rows.len()),
            column => Ok(values.columns[column.as_column().unwrap_or(0)].slice(rows.start, rows.len())),
        };
        if let (Function::Single, DataType::List(element)) = (&self.call.function, &self.result) {
            let rows: UInt32Array = groups.iter().cloned().flatten().map(|row| row as u32).collect();
            let elements = arrow::compute::take(&argument(&self.call.arguments[0], &(0..values.len))?, &rows, None)?;
            let offsets = OffsetBuffer::from_lengths(groups.iter().map(Range::len));
            return Ok(Arc::new(ListArray::try_new(element.clone(), offsets, elements, None)?));
        }
        let Some(function) = &self.recomputed else {
            let fraction = match self
                .call
                .arguments
                .get(1)
                .map(|fraction| ScalarValue::try_from_array(&argument(fraction, &(0..1))?, 0))
                .transpose()?
            {
                None => 0.0,
                Some(ScalarValue::Float64(Some(fraction @ 0.0..=1.0))) => fraction,
                Some(_) => return Err("the fraction of percentile_disc must be a constant from 0 to 1".into()),
            };
            let place = |rows: &Range<usize>| {
                rows.clone()
                    .nth(((rows.len() as f64 * fraction).ceil() as usize).saturating_sub(1))
                    .map(|row| row as u32)
            };
            return Ok(arrow::compute::take(
                &argument(&self.call.arguments[0], &(0..values.len))?,
                &groups.iter().map(place).collect::<UInt32Array>(),
                None,
            )?);
        };
        let mut results: Vec<ScalarValue> = Vec::with_capacity(groups.len());
        for (group, rows) in groups.iter().enumerate() {
            let compute = || {
                let mut accumulator = function.create_accumulator()?;
                if !rows.is_empty() {
                    accumulator.update_batch(
                        &self.call.arguments.iter().map(|own| argument(own, rows)).collect::<Result<Vec<_>, _>>()?,
                    )?;
                }
                accumulator.evaluate()?.cast_to(&self.result)
            };
            let repeated = results
                .last()
                .filter(|_| groups[group - 1] == *rows && failures.last().is_none_or(|(failed, _)| failed + 1 != group))
                .cloned();
            results.push(repeated.map_or_else(compute, Ok).or_else(|error| {
                failures.push((group, reason(&error)));
                ScalarValue::try_from(&self.result)
            })?);
        }
        if results.is_empty() {
            Ok(arrow::array::new_empty_array(&self.result))
        } else {
            Ok(conform(ScalarValue::iter_to_array(results)?, &self.result)?)
        }
    }
}

fn recomputed(name: &str, call: &Call, inputs: &[DataType]) -> Result<AggregateFunctionExpr, Failure> {
    let function = functions::aggregate(name).ok_or_else(|| format!("there is no aggregate {name}"))?;
    let schema = Arc::new(Schema::new(
        inputs
            .iter()
            .enumerate()
            .map(|(column, of)| Field::new(format!("c{column}"), of.clone(), true))
            .collect::<Vec<_>>(),
    ));
    let columns: Vec<Expr> = (0..inputs.len()).map(Expr::Column).collect();
    let arguments = call
        .arguments
        .iter()
        .map(|argument| compile(argument, &columns, &schema, &Default::default()))
        .collect::<Result<Vec<_>, _>>()?;
    // The values come in order already. Only WITHIN GROUP needs to be told the direction.
    let direction = call.order.first().filter(|_| function.supports_within_group_clause());
    let order = direction.map(|order| {
        PhysicalSortExpr::new(
            arguments[0].clone(),
            arrow::compute::SortOptions::new(order.descending, order.nulls_first),
        )
    });
    let built = AggregateExprBuilder::new(function, arguments)
        .order_by(order.into_iter().collect())
        .schema(schema)
        .alias(name)
        .build()?;
    built.create_accumulator()?;
    Ok(built)
}
