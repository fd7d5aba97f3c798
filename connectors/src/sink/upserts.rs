//! Changes as a keyed store wants them: each key's last one, so that an update is one write and no delete.

use std::collections::HashSet;

use arrow::array::RecordBatch;
use arrow::compute::interleave_record_batch;
use arrow::error::ArrowError;
use arrow::row::{RowConverter, Rows, SortField};

use super::{Piece, Pieces};
use crate::Fault;

/// A window ends once it has this many rows or bytes.
const WINDOW_ROWS: usize = 1 << 17;
const WINDOW_BYTES: usize = 32 << 20;

/// No key is in both, or twice in one. A deleted key may be one that the far side never had.
pub(crate) struct Upserts {
    /// The whole rows, as they were.
    pub deleted: RecordBatch,
    pub put: RecordBatch,
}

/// The windows must be applied in order: a key may be deleted in one, and put again in the next.
pub(crate) fn upserts(pieces: Pieces, key: &[usize]) -> impl Iterator<Item = Result<Upserts, Fault>> {
    let mut next = move || {
        let (mut window, mut rows, mut bytes) = (Vec::new(), 0, 0);
        while rows < WINDOW_ROWS && bytes < WINDOW_BYTES {
            let Some(piece) = pieces.next().transpose()? else { break };
            rows += piece.rows.num_rows();
            bytes += piece.rows.get_array_memory_size();
            window.push(piece);
        }
        (!window.is_empty()).then(|| last_changes(&window, key).map_err(Fault::fatal)).transpose()
    };
    std::iter::from_fn(move || next().transpose())
}

fn last_changes(window: &[Piece], key: &[usize]) -> Result<Upserts, ArrowError> {
    let schema = window[0].rows.schema().project(key)?;
    let converter = RowConverter::new(schema.fields.iter().map(|it| SortField::new(it.data_type().clone())).collect())?;
    let keys_of = |piece: &Piece| converter.convert_columns(piece.rows.project(key)?.columns());
    let keys: Vec<Rows> = window.iter().map(keys_of).collect::<Result<_, _>>()?;
    let mut seen = HashSet::with_capacity(keys.iter().map(Rows::num_rows).sum());
    let (mut deleted, mut put) = (Vec::new(), Vec::new());
    for (at, piece) in window.iter().enumerate().rev() {
        let is_last = |row: &usize| seen.insert(if key.is_empty() { &[] } else { keys[at].row(*row).data() });
        let lasts = (0..piece.rows.num_rows()).rev().filter(is_last).map(|row| (at, row));
        if piece.is_retraction { &mut deleted } else { &mut put }.extend(lasts);
    }
    let batches: Vec<_> = window.iter().map(|piece| &piece.rows).collect();
    let gather = |mut rows: Vec<(usize, usize)>| {
        rows.reverse();
        interleave_record_batch(&batches, &rows)
    };
    Ok(Upserts { deleted: gather(deleted)?, put: gather(put)? })
}
