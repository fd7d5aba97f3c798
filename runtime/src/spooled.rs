//! Batches as bytes: between processes, and on disk while memory is short.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::Int64Type;
use arrow::error::ArrowError;
use arrow::ipc::{reader::StreamReader, writer::StreamWriter};
use tine_state::Spool;

use crate::{Batch, Failure};

impl Batch {
    /// Appends an Arrow IPC stream whose last column is the weights. Its length is a multiple of 8.
    pub fn encode(&self, out: Vec<u8>) -> Result<Vec<u8>, ArrowError> {
        // Views would drag along the whole of each buffer that they point into.
        let compact = |column: &ArrayRef| match (column.as_binary_view_opt(), column.as_string_view_opt()) {
            (Some(views), _) => Arc::new(views.gc()) as ArrayRef,
            (_, Some(views)) => Arc::new(views.gc()),
            _ => column.clone(),
        };
        let weights: ArrayRef = Arc::new(Int64Array::from_iter_values(self.each_weight()));
        let rows =
            RecordBatch::try_from_iter(self.columns.iter().map(compact).chain([weights]).map(|column| ("", column)))?;
        let mut writer = StreamWriter::try_new(out, &rows.schema())?;
        writer.write(&rows)?;
        writer.into_inner()
    }

    pub fn decode(bytes: &[u8]) -> Option<Batch> {
        let mut columns = StreamReader::try_new(bytes, None).ok()?.next()?.ok()?.columns().to_vec();
        let weights = columns.pop()?.as_primitive_opt::<Int64Type>()?.values().to_vec();
        Some(Batch::weighted(columns, weights))
    }
}

/// A batch that waits, in memory or on disk.
#[derive(Clone)]
pub enum Waiting {
    Held(Batch),
    Spooled(Arc<Spool>, Range<u64>),
}

impl Waiting {
    pub fn spooled(batch: &Batch, spool: &Arc<Spool>) -> Result<Self, Failure> {
        Ok(Self::Spooled(spool.clone(), spool.write(&batch.encode(Vec::new())?)?))
    }

    pub fn into_batch(self) -> Result<Batch, Failure> {
        match self {
            Self::Held(batch) => Ok(batch),
            Self::Spooled(spool, piece) => {
                let mut bytes = Vec::new();
                spool.read(&piece, &mut bytes)?;
                Ok(Batch::decode(&bytes).ok_or("rows that waited on disk cannot be read back")?)
            }
        }
    }
}
