//! A result, and its values as text and as JSON.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, StringViewArray, new_empty_array};
use arrow::compute::{SortColumn, SortOptions, lexsort_to_indices};
use arrow::datatypes::{DataType, Field, Schema};
use arrow::error::ArrowError;
use tine_connectors::encode::{Writer, enclose, json_object, json_writer, text_writer};
use tine_planner::Column;
use tine_planner::plan::Order;
use tine_runtime::Batch;

use crate::Datum;

/// The result of a query or a call, as Arrow arrays.
#[derive(Clone, Debug)]
pub struct Rows {
    /// Each column's name and type.
    pub columns: Arc<[Column]>,
    /// One for each column.
    pub arrays: Vec<ArrayRef>,
    len: usize,
}

/// How a value is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// As PostgreSQL prints it. A null is nothing.
    Text,
    /// As a JSON value.
    Json,
}

impl Rows {
    /// Repeats each row by its weight, sorts, and drops any columns beyond `columns`.
    pub(crate) fn gather(columns: Arc<[Column]>, batches: Vec<Batch>, order: &[Order]) -> Result<Self, ArrowError> {
        if batches.is_empty() {
            let arrays = columns.iter().map(|column| new_empty_array(&column.data_type)).collect();
            return Ok(Self { columns, arrays, len: 0 });
        }
        let mut all = Batch::concat(batches)?.repeated()?;
        if all.len > 1 && !order.is_empty() {
            let by = |order: &Order| SortColumn {
                values: all.columns[order.column].clone(),
                options: Some(SortOptions::new(order.descending, order.nulls_first)),
            };
            let ties =
                (0..columns.len()).filter(|&column| !columns[column].data_type.is_nested()).map(Order::ascending);
            all = all.take(&lexsort_to_indices(
                &order.iter().copied().chain(ties).map(|order| by(&order)).collect::<Vec<_>>(),
                None,
            )?)?;
        }
        all.columns.truncate(columns.len());
        Ok(Self { columns, arrays: all.columns, len: all.len })
    }

    pub(crate) fn followed_by(self, rest: Vec<Self>) -> Result<Self, ArrowError> {
        if rest.is_empty() {
            return Ok(self);
        }
        let columns = self.columns.clone();
        Self::gather(
            columns,
            [self].into_iter().chain(rest).map(|rows| Batch::new(rows.arrays, rows.len)).collect(),
            &[],
        )
    }

    /// The batch's rows, without a copy.
    pub fn from_record_batch(batch: &RecordBatch) -> Self {
        let fields = batch.schema_ref().fields().iter();
        let columns = fields.map(|field| Column { name: field.name().clone(), data_type: field.data_type().clone() });
        Self { columns: columns.collect(), arrays: batch.columns().into(), len: batch.num_rows() }
    }

    /// `len` rows from `offset` on, without a copy.
    pub fn slice(&self, offset: usize, len: usize) -> Self {
        Self {
            columns: self.columns.clone(),
            arrays: self.arrays.iter().map(|array| array.slice(offset, len)).collect(),
            len,
        }
    }

    /// Rows of text, under these column names.
    pub fn of_text<const N: usize>(names: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Self {
        let rows: Vec<[String; N]> = rows.into_iter().collect();
        let arrays = (0..N)
            .map(|column| Arc::new(StringViewArray::from_iter_values(rows.iter().map(|row| &row[column]))) as ArrayRef);
        Self {
            columns: names.map(|name| Column { name: name.into(), data_type: DataType::Utf8View }).into(),
            arrays: arrays.collect(),
            len: rows.len(),
        }
    }

    /// Appends columns of numbers, given row by row.
    pub fn with_numbers<const N: usize>(mut self, names: [&str; N], rows: &[[u64; N]]) -> Self {
        self.columns = self
            .columns
            .iter()
            .cloned()
            .chain(names.map(|name| Column { name: name.into(), data_type: DataType::UInt64 }))
            .collect();
        self.arrays.extend((0..N).map(|column| {
            Arc::new(arrow::array::UInt64Array::from_iter_values(rows.iter().map(|row| row[column]))) as ArrayRef
        }));
        self
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no rows.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Each row's values.
    pub fn tuples(&self) -> impl Iterator<Item = Vec<Datum>> {
        (0..self.len).map(|row| self.arrays.iter().map(|array| Datum::at(array, row)).collect())
    }

    /// The rows as a batch, without a copy.
    pub fn to_record_batch(&self) -> Result<RecordBatch, ArrowError> {
        RecordBatch::try_new_with_options(
            schema(&self.columns),
            self.arrays.clone(),
            &RecordBatchOptions::new().with_row_count(Some(self.len)),
        )
    }

    /// For each column, a function that appends a row's value to a string.
    pub fn writers(&self, style: Style) -> Vec<Writer<'_>> {
        let writer = if style == Style::Json { json_writer } else { text_writer };
        self.arrays.iter().map(|array| writer(array)).collect()
    }

    /// Storm's DRPC result: a JSON array with an array for each row.
    pub fn to_json_arrays(&self) -> String {
        let (writers, mut json) = (self.writers(Style::Json), String::with_capacity(64));
        enclose(&mut json, "[]", 0..self.len, |row, json| {
            enclose(json, "[]", &writers, |write, json| write(row, json))
        });
        json
    }

    /// A function that appends a row as a JSON object.
    pub fn json_objects(&self) -> Writer<'_> {
        json_object(self.columns.iter().map(|column| column.name.as_str()), &self.arrays)
    }
}

pub(crate) fn schema(columns: &[Column]) -> Arc<Schema> {
    let fields = columns.iter().map(|column| Field::new(&column.name, column.data_type.clone(), true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}
