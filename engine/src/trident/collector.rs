//! Turns what a spout emits into splits for the workers.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, NullArray};
use tine_connectors::Fault;
use tine_planner::{InputColumn, type_name};
use tine_runtime::{Batch, Failure, Output, Split};

use crate::bolts::CHUNK_ROWS;
use crate::evaluate::conform;
use crate::{Datum, Emitter, Values};

/// Takes the tuples of one batch. Values that do not fit the spout's fields stop the topology, with nothing lost.
pub struct BatchCollector {
    fields: Arc<[InputColumn]>,
    rows: Emitter,
    batches: Vec<Batch>,
    misfit: Option<String>,
}

struct Chunk(Batch);

impl Split for Chunk {
    fn read(self: Box<Self>, out: &mut dyn Output) -> Result<(), Failure> {
        out.emit(self.0)
    }
}

impl BatchCollector {
    pub(super) fn new(fields: Arc<[InputColumn]>) -> Self {
        Self { rows: Emitter::new(fields.len()), fields, batches: Vec::new(), misfit: None }
    }

    /// Emits one tuple: an array, a vector or a Rust tuple, with a value for each field.
    pub fn emit(&mut self, values: impl Values) {
        let emitted = self.rows.attempt(|rows| {
            rows.emit(values);
            Ok(())
        });
        self.note(emitted);
        if self.rows.len == CHUNK_ROWS {
            self.flush();
        }
    }

    /// Emits many tuples, as an Arrow array for each field. Text in a `StringViewArray` is not copied.
    pub fn emit_arrays(&mut self, arrays: impl IntoIterator<Item = ArrayRef>) {
        self.flush();
        let arrays: Vec<ArrayRef> = arrays.into_iter().collect();
        match arrays.len() == self.fields.len() && arrays.iter().all(|array| array.len() == arrays[0].len()) {
            true => self.add(arrays, conform),
            false => self.note(Err(format!("emit_arrays needs {} arrays of one length", self.fields.len()))),
        }
    }

    fn note(&mut self, outcome: Result<(), String>) {
        self.misfit = self.misfit.take().or(outcome.err());
    }

    fn flush(&mut self) {
        if self.rows.len > 0 {
            let columns = self.rows.take_columns();
            self.add(columns, |values, of| Datum::array(&values, of));
        }
    }

    fn add<C>(&mut self, columns: Vec<C>, convert: fn(C, &super::DataType) -> arrow::error::Result<ArrayRef>) {
        let column = |(values, InputColumn { name, data_type, .. }): (C, &InputColumn)| {
            convert(values, data_type).map_err(|why| format!("field \"{name}\" is {}: {why}", type_name(data_type)))
        };
        let columns = columns.into_iter().zip(&*self.fields).map(column).collect::<Result<Vec<_>, _>>();
        let added = columns.map(|columns| self.batches.push(Batch { len: columns[0].len(), columns, weights: None }));
        self.note(added);
    }

    /// Gives their bytes too. A column that is `wanted` beyond the fields is the partition, of which there is one.
    pub(super) fn into_splits(mut self, wanted: &[bool]) -> Result<(Vec<Box<dyn Split>>, u64), Fault> {
        self.flush();
        self.misfit.map_or(Ok(()), |misfit| Err(Fault::Fatal(misfit)))?;
        let bytes = self.batches.iter().map(Batch::bytes).sum::<usize>() as u64;
        let split = |chunk: Batch| {
            let column = |(at, is_wanted): (usize, &bool)| match chunk.columns.get(at) {
                _ if !is_wanted => Arc::new(NullArray::new(chunk.len)) as ArrayRef,
                Some(column) => column.clone(),
                None => Arc::new(Int64Array::from_value(0, chunk.len)),
            };
            Box::new(Chunk(chunk.with_columns(wanted.iter().enumerate().map(column).collect()))) as Box<dyn Split>
        };
        // Even shares keep the workers level, since each txid has only this batch.
        let chunks = self.batches.into_iter().filter(|batch| batch.len > 0).flat_map(|batch| {
            let rows = batch.len.div_ceil(batch.len.div_ceil(CHUNK_ROWS).next_multiple_of(2));
            batch.chunks(rows.max(CHUNK_ROWS / 4))
        });
        Ok((chunks.map(split).collect(), bytes))
    }
}
