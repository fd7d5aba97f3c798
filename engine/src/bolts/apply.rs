//! Runs a user's table function, and appends each tuple that it gives to a copy of the row.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array, NullArray, UInt32Array};
use arrow::datatypes::DataType;
use tine_planner::plan;
use tine_runtime::{Batch, Bolt, Collector, Failure};
use tine_state::Keyed;

use super::CHUNK_ROWS;
use super::stateless::blanked;
use crate::evaluate::{conform, reject};
use crate::functions::blame;
use crate::functions::datum::fitted;
use crate::functions::shell::Children;
use crate::{Datum, Emitter, Function, Tuple};

/// How many rows a child gets at once, and so the most whose results are held as JSON.
const SHELL_ROWS: usize = 1024;

pub enum Runner {
    Rust(Arc<dyn Function>),
    Shell(Arc<Children>),
}

pub struct Apply {
    runner: Runner,
    output: Output,
}

struct Output {
    spec: plan::Apply,
    types: Vec<DataType>,
    origin: String,
    emitter: Emitter,
    /// For each emitted tuple: the row that it is for, and its number among that row's.
    parents: Vec<u32>,
    numbers: Vec<Option<i64>>,
}

impl Apply {
    pub fn new(spec: plan::Apply, runner: Runner, types: Vec<DataType>, origin: String) -> Self {
        let emitter = Emitter::new(spec.call.outputs.len());
        Self { runner, output: Output { spec, types, origin, emitter, parents: Vec::new(), numbers: Vec::new() } }
    }
}

impl Output {
    /// Takes what the function does for one row.
    fn take(
        &mut self,
        batch: &Batch,
        row: usize,
        out: &mut Collector,
        run: impl FnOnce(&mut Emitter) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        if let Err(reason) = self.emitter.attempt(run) {
            reject(batch, row, &self.origin, &blame(&self.spec.call.name, reason), out);
            return Ok(());
        }
        let count = self.emitter.len - self.parents.len();
        self.numbers.extend((1..=count as i64).map(Some));
        if count == 0 && self.spec.keeps_empty {
            self.emitter.emit(vec![Datum::Null; self.spec.call.outputs.len()]);
            self.numbers.push(None);
        }
        self.parents.resize(self.emitter.len, row as u32);
        if self.parents.len() >= CHUNK_ROWS { self.flush(batch, out) } else { Ok(()) }
    }

    fn flush(&mut self, batch: &Batch, out: &mut Collector) -> Result<(), Failure> {
        if self.parents.is_empty() {
            return Ok(());
        }
        let (parents, mut failed) = (UInt32Array::from(std::mem::take(&mut self.parents)), BTreeMap::new());
        let mut rows = blanked(batch, &self.types).take(&parents)?;
        for (values, output) in self.emitter.take_columns().into_iter().zip(&self.spec.call.outputs) {
            rows.columns.push(fitted(values, &output.data_type, |at, why| _ = failed.insert(parents.value(at), why))?);
        }
        rows.columns.push(Arc::new(Int64Array::from(std::mem::take(&mut self.numbers))));
        let wanted = |(values, of): (&ArrayRef, &DataType)| match of.is_null() {
            true => Ok(Arc::new(NullArray::new(rows.len)) as ArrayRef),
            false => conform(values.clone(), of),
        };
        let mut rows = rows.with_columns(rows.columns.iter().zip(&self.types).map(wanted).collect::<Result<_, _>>()?);
        if !failed.is_empty() {
            let kept = parents.values().iter().map(|parent| Some(!failed.contains_key(parent)));
            rows = rows.filter(&kept.collect::<BooleanArray>())?;
        }
        for (row, reason) in failed {
            reject(batch, row as usize, &self.origin, &blame(&self.spec.call.name, reason), out);
        }
        rows.chunks(2 * CHUNK_ROWS).try_for_each(|chunk| out.emit(chunk))
    }
}

impl Bolt for Apply {
    fn execute(&mut self, _: usize, batch: Batch, out: &mut Collector) -> Result<(), Failure> {
        // The function sees a row as often as it came, as it would if the copies had not met.
        let batch = batch.repeated()?;
        let (fields, columns) =
            (&self.output.spec.call.fields.clone(), &batch.project(&self.output.spec.arguments).columns);
        match &self.runner {
            Runner::Rust(function) => {
                for row in 0..batch.len {
                    out.transaction().stop.check()?;
                    let tuple = Tuple { fields, columns, row };
                    self.output.take(&batch, row, out, |emitter| function.execute(&tuple, emitter))?;
                }
            }
            Runner::Shell(children) => {
                for start in (0..batch.len).step_by(SHELL_ROWS) {
                    let chunk = Batch::new(columns.clone(), batch.len).slice(start, SHELL_ROWS.min(batch.len - start));
                    let outcomes = children.apply(&chunk.columns, chunk.len, &out.transaction().stop)?;
                    for (outcome, row) in outcomes.into_iter().zip(start..) {
                        self.output.take(&batch, row, out, |emitter| {
                            outcome?.into_iter().for_each(|values| emitter.emit(values));
                            Ok(())
                        })?;
                    }
                }
            }
        }
        self.output.flush(&batch, out)
    }

    fn finish(&mut self, _: &mut [Keyed], _: &mut Collector) -> Result<(), Failure> {
        Ok(())
    }

    fn held_bytes(&self) -> usize {
        0
    }
}
