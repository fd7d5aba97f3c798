//! Evaluates a plan's expressions with DataFusion, and finds the rows that make one fail.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, NullArray, RecordBatch, RecordBatchOptions,
    TimestampMicrosecondArray, UInt32Array,
};
use arrow::compute::CastOptions;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion_common::{DataFusionError, ScalarValue, internal_datafusion_err};
use datafusion_physical_expr::expressions as physical;
use datafusion_physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use tine_planner::functions;
use tine_planner::plan::{Binary, Expr, Func};
use tine_runtime::{Batch, Collector, Failure, Reject, Transaction};

use crate::Functions;
use crate::functions::{Code, scalar};

type Result<T, E = DataFusionError> = std::result::Result<T, E>;

/// How much of a rejected row is kept.
pub(crate) const RAW_CHARS_MAX: usize = 4096;

/// One expression, compiled.
#[derive(Clone)]
pub(crate) struct Evaluator {
    /// The columns, arguments and clock that it reads.
    leaves: Vec<Expr>,
    /// `None` if it is just its one leaf.
    computed: Option<(SchemaRef, Arc<dyn PhysicalExpr>)>,
    result: DataType,
}

impl Evaluator {
    pub fn new(expr: &Expr, inputs: &[DataType], result: &DataType, functions: &Functions) -> Result<Self, Failure> {
        let (mut leaves, mut fields) = (Vec::new(), Vec::new());
        expr.any(&mut |expr| {
            let of = match expr {
                Expr::Column(column) => inputs[*column].clone(),
                Expr::Argument(_, of) => of.clone(),
                Expr::Now => functions::timestamp_type(true),
                Expr::Literal(_) | Expr::Call(..) => return false,
            };
            if !leaves.contains(expr) {
                fields.push(Field::new(format!("c{}", leaves.len()), of, true));
                leaves.push(expr.clone());
            }
            false
        });
        let schema = Arc::new(Schema::new(fields));
        let computed = (!leaves.contains(expr) && !result.is_null())
            .then(|| compile(expr, &leaves, &schema, functions))
            .transpose()
            .map_err(|error| reason(&error))?;
        Ok(Self { leaves, computed: computed.map(|expr| (schema, expr)), result: result.clone() })
    }

    pub fn evaluate(&self, batch: &Batch, transaction: &Transaction) -> Result<ArrayRef> {
        let leaf = |leaf: &Expr| match leaf {
            Expr::Column(column) => Ok(batch.columns[*column].clone()),
            Expr::Argument(position, _) if batch.len == 1 => Ok(transaction.arguments[*position].clone()),
            Expr::Argument(position, _) => {
                arrow::compute::take(&transaction.arguments[*position], &UInt32Array::from_value(0, batch.len), None)
            }
            _ => {
                Ok(Arc::new(TimestampMicrosecondArray::from_value(transaction.clock_us, batch.len).with_timezone_utc())
                    as ArrayRef)
            }
        };
        let (schema, expr) = match (&self.computed, &self.leaves[..]) {
            (Some(computed), _) => computed,
            (None, [only]) => return Ok(leaf(only)?),
            (None, _) => return Ok(Arc::new(NullArray::new(batch.len))),
        };
        let columns = self.leaves.iter().map(leaf).collect::<Result<_, _>>()?;
        let rows = RecordBatch::try_new_with_options(
            schema.clone(),
            columns,
            &RecordBatchOptions::new().with_row_count(Some(batch.len)),
        )?;
        Ok(conform(expr.evaluate(&rows)?.into_array(batch.len)?, &self.result)?)
    }
}

/// Some functions give a layout other than the one that they declare.
pub(crate) fn conform(values: ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    if values.data_type() == to {
        Ok(values)
    } else {
        arrow::compute::cast_with_options(&values, to, &CastOptions { safe: false, ..CastOptions::default() })
    }
}

pub(crate) fn compile(
    expr: &Expr,
    leaves: &[Expr],
    schema: &Schema,
    users: &Functions,
) -> Result<Arc<dyn PhysicalExpr>> {
    if let Some(position) = leaves.iter().position(|leaf| leaf == expr) {
        return Ok(Arc::new(physical::Column::new(schema.field(position).name(), position)));
    }
    let (func, operands) = match expr {
        Expr::Literal(literal) => return Ok(physical::lit(ScalarValue::try_from_array(&literal.0, 0)?)),
        Expr::Call(func, operands) => (func, operands),
        leaf => return Err(internal_datafusion_err!("{leaf:?} has no value here")),
    };
    let mut operands =
        operands.iter().map(|operand| compile(operand, leaves, schema, users)).collect::<Result<Vec<_>>>()?;
    match func {
        Func::Binary(operator) => {
            if let Some(length) = fixed_step(*operator, &operands, schema) {
                operands[1] = physical::lit(ScalarValue::DurationMicrosecond(Some(length)));
            }
            // Pairing neighbours keeps a chain of ORs shallow.
            while operands.len() > 1 {
                let pair = |pair: &[Arc<dyn PhysicalExpr>]| match pair {
                    [left, right] => Arc::new(
                        physical::BinaryExpr::new(left.clone(), operator.operator(), right.clone())
                            .with_fail_on_overflow(true),
                    ),
                    _ => pair[0].clone(),
                };
                operands = operands.chunks(2).map(pair).collect();
            }
            Ok(operands.remove(0))
        }
        Func::Not => physical::not(operands.remove(0)),
        Func::IsNull => physical::is_null(operands.remove(0)),
        Func::Case => {
            let otherwise = operands.pop();
            physical::case(None, operands.chunks(2).map(|pair| (pair[0].clone(), pair[1].clone())).collect(), otherwise)
        }
        Func::Cast(to) => physical::cast(operands.remove(0), schema, to.clone()),
        Func::TryCast(to) => physical::try_cast(operands.remove(0), schema, to.clone()),
        Func::In => physical::in_list(operands.remove(0), operands, &false, schema),
        Func::Like { ignores_case } => {
            physical::like(false, *ignores_case, operands.remove(0), operands.remove(0), schema)
        }
        Func::User(call) => {
            let Code::Scalar(code) =
                users.code(call).map_err(|missing| DataFusionError::Execution(missing.to_string()))?
            else {
                return Err(internal_datafusion_err!("{} is not a scalar function", call.name));
            };
            let inputs = operands.iter().map(|operand| operand.data_type(schema)).collect::<Result<_>>()?;
            let function = scalar::udf(call, code, inputs);
            Ok(Arc::new(ScalarFunctionExpr::try_new(function, operands, schema, functions::options().clone())?))
        }
        Func::Named(name) => {
            let function =
                functions::scalar(name).ok_or_else(|| internal_datafusion_err!("there is no function {name}"))?;
            Ok(Arc::new(ScalarFunctionExpr::try_new(function, operands, schema, functions::options().clone())?))
        }
    }
}

/// In UTC, an interval without months is a fixed length, and adding it needs no calendar.
fn fixed_step(operator: Binary, operands: &[Arc<dyn PhysicalExpr>], schema: &Schema) -> Option<i64> {
    let ([time, step], Binary::Plus | Binary::Minus) = (operands, operator) else { return None };
    let ScalarValue::IntervalMonthDayNano(Some(step)) = step.downcast_ref::<physical::Literal>()?.value() else {
        return None;
    };
    let is_fixed = step.months == 0
        && step.nanoseconds % 1000 == 0
        && [false, true].map(functions::timestamp_type).contains(&time.data_type(schema).ok()?);
    is_fixed.then(|| i64::from(step.days).checked_mul(86_400_000_000)?.checked_add(step.nanoseconds / 1000))?
}

/// What went wrong, without DataFusion's and Arrow's wrapping.
pub(crate) fn reason(error: &DataFusionError) -> String {
    match error.find_root() {
        DataFusionError::ArrowError(arrow, _) => match &**arrow {
            ArrowError::DivideByZero => "division by zero".into(),
            ArrowError::ArithmeticOverflow(detail) => {
                format!("overflow: {}", detail.trim_start_matches("Overflow happened on: "))
            }
            ArrowError::CastError(detail)
            | ArrowError::ParseError(detail)
            | ArrowError::InvalidArgumentError(detail) => detail.clone(),
            other => other.to_string(),
        },
        other => other.message().into_owned(),
    }
}

/// Tries `attempt` on the whole batch, and halves any range that fails until the failing rows stand alone.
/// `take` gets each range in order, with its outcome.
pub(crate) fn isolate<T>(
    batch: &Batch,
    attempt: impl Fn(&Batch) -> Result<T>,
    mut take: impl FnMut(Range<usize>, Result<T, String>) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let mut ranges = Vec::new();
    let mut next = Some(0..batch.len);
    while let Some(range) = next.take().or_else(|| ranges.pop()) {
        match if range.len() == batch.len { attempt(batch) } else { attempt(&batch.slice(range.start, range.len())) } {
            Ok(value) => take(range, Ok(value))?,
            Err(bug) if matches!(bug.find_root(), DataFusionError::Internal(_)) => return Err(bug.into()),
            Err(error) if range.len() <= 1 => take(range, Err(reason(&error)))?,
            Err(_) => {
                ranges.extend([range.start + range.len() / 2..range.end, range.start..range.start + range.len() / 2])
            }
        }
    }
    Ok(())
}

/// Conditions that a row must all meet.
#[derive(Clone)]
pub(crate) struct Conditions(Vec<Evaluator>);

impl Conditions {
    pub fn new(conditions: &[Expr], inputs: &[DataType], functions: &Functions) -> Result<Self, Failure> {
        conditions
            .iter()
            .map(|condition| Evaluator::new(condition, inputs, &DataType::Boolean, functions))
            .collect::<Result<_, _>>()
            .map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Which rows pass. A row is rejected if a condition fails on it and no other rules it out.
    pub fn test(&self, batch: &Batch, origin: &str, out: &mut Collector) -> Result<BooleanArray, Failure> {
        let transaction = out.transaction();
        let mut failed: Vec<(usize, String)> = Vec::new();
        let mut passing = arrow::buffer::BooleanBuffer::new_set(batch.len);
        for condition in &self.0 {
            let mut met = BooleanBufferBuilder::new(batch.len);
            isolate(
                batch,
                |rows| condition.evaluate(rows, transaction),
                |rows, outcome| {
                    match outcome.as_ref().map(|values| values.as_boolean_opt()) {
                        Ok(Some(values)) => met.append_buffer(
                            &values.nulls().map_or(values.values().clone(), |nulls| values.values() & nulls.inner()),
                        ),
                        Ok(None) => met.append_n(rows.len(), false),
                        Err(reason) => {
                            failed.push((rows.start, reason.clone()));
                            met.append(true);
                        }
                    }
                    Ok(())
                },
            )?;
            passing = &passing & &met.finish();
        }
        if !failed.is_empty() {
            let mut kept = BooleanBufferBuilder::new(batch.len);
            kept.append_buffer(&passing);
            for (row, reason) in failed {
                if kept.get_bit(row) {
                    kept.set_bit(row, false);
                    reject(batch, row, origin, &reason, out);
                }
            }
            passing = kept.finish();
        }
        Ok(passing.into())
    }
}

/// A row's values as text, for people.
pub(crate) fn row_text(batch: &Batch, row: usize) -> String {
    let options = FormatOptions::new().with_null("NULL");
    let text = |column: &ArrayRef| {
        ArrayFormatter::try_new(column, &options)
            .and_then(|values| values.value(row).try_to_string())
            .unwrap_or_else(|_| "?".into())
    };
    let values: Vec<String> = batch.columns.iter().filter(|column| !column.data_type().is_null()).map(text).collect();
    format!("({})", values.join(", ")).chars().take(RAW_CHARS_MAX).collect()
}

/// Sets a row aside. Its retraction fails in the same way, and is dropped without a second report.
pub(crate) fn reject(batch: &Batch, row: usize, origin: &str, reason: &str, out: &mut Collector) {
    if batch.weight(row) <= 0 {
        return;
    }
    let raw = row_text(batch, row);
    for _ in 0..batch.weight(row) {
        out.reject(Reject { origin: origin.into(), position: None, reason: reason.into(), raw: raw.clone() });
    }
}
