//! Operators that remember nothing from one batch of rows to the next.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, NullArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::DataType;
use tine_planner::plan::{Expr, Literal};
use tine_runtime::{Batch, Bolt, Collector, Failure};
use tine_state::Keyed;

use super::CHUNK_ROWS;
use crate::evaluate::{Conditions, Evaluator, conform, isolate, reject};
use crate::{Event, Functions, Listener};

/// A bolt that is a function of each batch.
#[derive(Clone)]
pub struct Each<F>(F);

pub fn each<F>(step: F) -> Each<F>
where
    F: FnMut(Batch, &mut Collector) -> Result<(), Failure> + Send,
{
    Each(step)
}

impl<F: FnMut(Batch, &mut Collector) -> Result<(), Failure> + Send> Bolt for Each<F> {
    fn execute(&mut self, _: usize, batch: Batch, out: &mut Collector) -> Result<(), Failure> {
        (self.0)(batch, out)
    }

    fn finish(&mut self, _: &mut [Keyed], _: &mut Collector) -> Result<(), Failure> {
        Ok(())
    }

    fn held_bytes(&self) -> usize {
        0
    }
}

/// Drops the columns that `types` says nothing reads.
pub fn blanked(batch: &Batch, types: &[DataType]) -> Batch {
    let column = |(column, of): (&ArrayRef, &DataType)| {
        if of.is_null() { Arc::new(NullArray::new(batch.len)) } else { column.clone() }
    };
    batch.with_columns(batch.columns.iter().zip(types).map(column).collect())
}

pub fn project(
    exprs: &[Expr],
    inputs: &[DataType],
    types: &[DataType],
    origin: String,
    functions: &Functions,
) -> Result<impl Bolt + use<>, Failure> {
    let evaluators = exprs
        .iter()
        .zip(types)
        .map(|(expr, of)| Evaluator::new(expr, inputs, of, functions))
        .collect::<Result<Vec<_>, _>>()?;
    let picked: Option<Vec<usize>> = exprs.iter().map(Expr::as_column).collect();
    Ok(each(move |batch, out| {
        if let Some(columns) = &picked {
            return out.emit(batch.project(columns));
        }
        let transaction = out.transaction();
        let attempt = |rows: &Batch| {
            Ok(rows.with_columns(
                evaluators.iter().map(|expr| expr.evaluate(rows, transaction)).collect::<Result<_, _>>()?,
            ))
        };
        isolate(&batch, attempt, |rows, outcome| match outcome {
            Ok(projected) => out.emit(projected),
            Err(reason) => {
                reject(&batch, rows.start, &origin, &reason, out);
                Ok(())
            }
        })
    }))
}

pub fn filter(
    conditions: &[Expr],
    inputs: &[DataType],
    types: Vec<DataType>,
    origin: String,
    functions: &Functions,
) -> Result<impl Bolt + use<>, Failure> {
    let conditions = Conditions::new(conditions, inputs, functions)?;
    Ok(each(move |batch, out| {
        let passing = conditions.test(&batch, &origin, out)?;
        out.emit(blanked(&batch, &types).filter(&passing)?)
    }))
}

pub fn inserts() -> impl Bolt {
    each(|batch, out| out.emit(batch.filter_weights(|weight| weight > 0)?))
}

pub fn peek(origin: String, listener: Listener) -> impl Bolt {
    each(move |batch, out| {
        for row in 0..batch.len {
            listener(Event::Peeked {
                origin: &origin,
                weight: batch.weight(row),
                row: &crate::evaluate::row_text(&batch, row),
            });
        }
        out.emit(batch)
    })
}

pub fn unnest(lists: Vec<usize>, keeps_empty: bool, types: Vec<DataType>) -> impl Bolt {
    each(move |batch, out| {
        let plain = |column: &usize| match batch.columns[*column].data_type() {
            DataType::LargeList(element) | DataType::FixedSizeList(element, _) => {
                conform(batch.columns[*column].clone(), &DataType::List(element.clone()))
            }
            _ => Ok(batch.columns[*column].clone()),
        };
        let arrays = lists.iter().map(plain).collect::<Result<Vec<_>, _>>()?;
        let arrays: Vec<_> = arrays.iter().map(|array| array.as_list::<i32>()).collect();
        let mut others = blanked(&batch, &types);
        lists.iter().for_each(|&list| others.columns[list] = Arc::new(NullArray::new(batch.len)));
        let mut emit = |mut rows: Batch, elements: Vec<ArrayRef>| {
            for (&list, elements) in lists.iter().zip(elements).filter(|(list, _)| !types[**list].is_null()) {
                rows.columns[list] = conform(elements, &types[list])?;
            }
            out.emit(rows)
        };
        let span = |list: &arrow::array::ListArray, row: usize| match list.is_valid(row) {
            true => list.offsets()[row] as u32..list.offsets()[row + 1] as u32,
            false => 0..0,
        };
        // One list with no gaps needs no copy of its elements.
        if let ([list], false) = (&arrays[..], keeps_empty)
            && list.null_count() == 0
        {
            let (first, end) = (list.offsets()[0] as usize, list.offsets()[batch.len] as usize);
            let carries = others.weights.is_some() || others.columns.iter().any(|column| !column.data_type().is_null());
            let mut parents = (0..batch.len).flat_map(|row| span(list, row).map(move |_| row as u32));
            for start in (first..end).step_by(CHUNK_ROWS) {
                let len = CHUNK_ROWS.min(end - start);
                let rows = match carries {
                    true => others.take(&parents.by_ref().take(len).collect())?,
                    false => Batch::new(crate::row::unread(types.len(), len), len),
                };
                emit(rows, vec![list.values().slice(start, len)])?;
            }
            return Ok(());
        }
        let longest =
            |row: usize| arrays.iter().map(|list| span(list, row).len()).max().unwrap_or(0).max(keeps_empty.into());
        let mut places = (0..batch.len).flat_map(|row| (0..longest(row)).map(move |place| (row, place))).peekable();
        while places.peek().is_some() {
            let chunk: Vec<(usize, usize)> = places.by_ref().take(CHUNK_ROWS).collect();
            let elements = |list: &&arrow::array::ListArray| {
                take(
                    list.values(),
                    &chunk.iter().map(|&(row, place)| span(list, row).nth(place)).collect::<UInt32Array>(),
                    None,
                )
            };
            emit(
                others.take(&chunk.iter().map(|&(row, _)| row as u32).collect())?,
                arrays.iter().map(elements).collect::<Result<_, _>>()?,
            )?;
        }
        Ok(())
    })
}

/// Emits fixed rows in the first txid. Its one state remembers that it has.
pub struct Constant(pub Batch);

impl Constant {
    pub fn new(columns: &[Literal], rows: usize) -> Self {
        Self(Batch::new(columns.iter().map(|column| column.0.clone()).collect(), rows))
    }
}

impl Bolt for Constant {
    fn execute(&mut self, _: usize, _: Batch, _: &mut Collector) -> Result<(), Failure> {
        Ok(())
    }

    fn finish(&mut self, states: &mut [Keyed], out: &mut Collector) -> Result<(), Failure> {
        // A horizon is the cheapest thing to store.
        if !out.is_first_worker() || states[0].horizon() == 0 {
            return Ok(());
        }
        states[0].expire_through(0);
        (0..self.0.len)
            .step_by(CHUNK_ROWS)
            .try_for_each(|start| out.emit(self.0.slice(start, CHUNK_ROWS.min(self.0.len - start))))
    }

    fn held_bytes(&self) -> usize {
        0
    }
}
