use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, UInt32Array};
use arrow::buffer::ScalarBuffer;
use arrow::compute::{FilterBuilder, concat, take};
use arrow::datatypes::Int64Type;
use arrow::error::ArrowError;

/// Rows as Arrow columns, each row with a signed weight: +1 inserts it, and -1 retracts it.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub columns: Vec<ArrayRef>,
    /// Kept apart from the columns, because there may be none.
    pub len: usize,
    /// `None` means that every weight is +1.
    pub weights: Option<ScalarBuffer<i64>>,
}

impl Batch {
    /// A source with a primary key removes all its rows so far with a batch of one row of nulls, of this weight.
    pub const CLEAR: i64 = i32::MIN as i64;

    pub fn new(columns: Vec<ArrayRef>, len: usize) -> Self {
        Self { columns, len, weights: None }
    }

    pub fn weighted(columns: Vec<ArrayRef>, weights: Vec<i64>) -> Self {
        let len = weights.len();
        Self { columns, len, weights: weights.iter().any(|&weight| weight != 1).then(|| weights.into()) }
    }

    #[inline]
    pub fn weight(&self, row: usize) -> i64 {
        self.weights.as_ref().map_or(1, |weights| weights[row])
    }

    /// The same rows and weights with other columns.
    pub fn with_columns(&self, columns: Vec<ArrayRef>) -> Self {
        Self { columns, len: self.len, weights: self.weights.clone() }
    }

    pub fn project(&self, columns: &[usize]) -> Self {
        self.with_columns(columns.iter().map(|&column| self.columns[column].clone()).collect())
    }

    pub fn slice(&self, offset: usize, len: usize) -> Self {
        let columns = self.columns.iter().map(|column| column.slice(offset, len)).collect();
        Self { columns, len, weights: self.weights.as_ref().map(|weights| weights.slice(offset, len)) }
    }

    /// The rows of all the batches, in order. There must be at least one.
    pub fn concat(mut batches: Vec<Self>) -> Result<Self, ArrowError> {
        if batches.len() == 1 {
            return Ok(batches.swap_remove(0));
        }
        let whole = |column: usize| concat(&batches.iter().map(|batch| &*batch.columns[column]).collect::<Vec<_>>());
        let columns = (0..batches[0].columns.len()).map(whole).collect::<Result<_, _>>()?;
        Ok(match batches.iter().all(|batch| batch.weights.is_none()) {
            true => Self::new(columns, batches.iter().map(|batch| batch.len).sum()),
            false => Self::weighted(columns, batches.iter().flat_map(Self::each_weight).collect()),
        })
    }

    pub fn each_weight(&self) -> impl Iterator<Item = i64> {
        (0..self.len).map(|row| self.weight(row))
    }

    /// Each row as many times as its weight's size, with no weights.
    pub fn repeated(self) -> Result<Self, ArrowError> {
        if self.weights.iter().flatten().all(|weight| weight.abs() == 1) {
            return Ok(Self::new(self.columns, self.len));
        }
        let rows = self.each_weight().zip(0..).flat_map(|(weight, row)| (0..weight.abs()).map(move |_| row));
        Self::new(self.columns.clone(), self.len).take(&UInt32Array::from_iter_values(rows))
    }

    /// Slices of at most `rows` rows.
    pub fn chunks(self, rows: usize) -> impl Iterator<Item = Self> {
        (0..self.len).step_by(rows).map(move |start| self.slice(start, rows.min(self.len - start)))
    }

    /// The rows whose weights `keep` accepts.
    pub fn filter_weights(&self, keep: impl Fn(i64) -> bool) -> Result<Self, ArrowError> {
        match &self.weights {
            Some(weights) => self.filter(&weights.iter().map(|&weight| keep(weight)).collect::<Vec<_>>().into()),
            None => Ok(if keep(1) { self.clone() } else { self.slice(0, 0) }),
        }
    }

    pub fn take(&self, rows: &UInt32Array) -> Result<Self, ArrowError> {
        self.select(rows.len(), |column| take(column, rows, None))
    }

    /// The rows where `keep` is true, and not null.
    pub fn filter(&self, keep: &BooleanArray) -> Result<Self, ArrowError> {
        if keep.true_count() == self.len {
            return Ok(self.clone());
        }
        let builder = FilterBuilder::new(keep);
        let predicate = if self.columns.len() > 1 { builder.optimize() } else { builder }.build();
        self.select(predicate.count(), |column| predicate.filter(column))
    }

    fn select(
        &self,
        len: usize,
        pick: impl Fn(&dyn Array) -> Result<ArrayRef, ArrowError>,
    ) -> Result<Self, ArrowError> {
        let columns = self.columns.iter().map(|column| pick(column)).collect::<Result<_, _>>()?;
        let weights = self.weights.clone().map(|weights| pick(&Int64Array::new(weights, None))).transpose()?;
        Ok(Self { columns, len, weights: weights.map(|weights| weights.as_primitive::<Int64Type>().values().clone()) })
    }

    /// The bytes that these rows use, not counting the rest of any buffer that they share.
    pub fn bytes(&self) -> usize {
        let bytes = |column: &ArrayRef| match (column.as_binary_view_opt(), column.as_string_view_opt()) {
            (Some(views), _) => 16 * views.len() + views.total_buffer_bytes_used(),
            (_, Some(views)) => 16 * views.len() + views.total_buffer_bytes_used(),
            _ => column
                .data_type()
                .primitive_width()
                .map_or_else(|| column.get_buffer_memory_size(), |w| w * column.len()),
        };
        self.columns.iter().map(bytes).sum()
    }
}
