use arrow::array::AsArray;
use arrow::datatypes::UInt64Type;
use arrow::error::ArrowError;

use crate::Batch;

/// Which workers' copies of a bolt receive a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grouping {
    /// The worker that made it.
    Local,
    /// Each batch goes to the next worker in turn.
    Shuffle,
    /// Each row goes to the owner of its key, whose hash is the first column.
    Fields,
    /// The first worker.
    Global,
    /// Every worker.
    All,
}

impl Grouping {
    /// Splits a batch among the workers. `turn` counts the batches sent before it.
    pub(crate) fn route(
        self,
        batch: Batch,
        from: usize,
        workers: usize,
        turn: usize,
    ) -> Result<Vec<(usize, Batch)>, ArrowError> {
        Ok(match self {
            _ if workers == 1 => vec![(0, batch)],
            Self::Local => vec![(from, batch)],
            Self::Shuffle => vec![((from + turn) % workers, batch)],
            Self::Global => vec![(0, batch)],
            Self::All => (0..workers).map(|worker| (worker, batch.clone())).collect(),
            Self::Fields => {
                let hashes = batch.columns.first().and_then(|column| column.as_primitive_opt::<UInt64Type>());
                let hashes =
                    hashes.ok_or_else(|| ArrowError::SchemaError("a fields grouping needs a hash column".into()))?;
                let mut rows: Vec<Vec<u32>> =
                    (0..workers).map(|_| Vec::with_capacity(2 * batch.len / workers)).collect();
                for (&hash, row) in hashes.values().iter().zip(0..) {
                    rows[tine_state::owner(hash, workers)].push(row);
                }
                let share = |(worker, rows): (usize, Vec<u32>)| match rows.len() == batch.len {
                    true => Ok((worker, batch.clone())),
                    false => Ok((worker, batch.take(&rows.into())?)),
                };
                rows.into_iter()
                    .enumerate()
                    .filter(|(_, rows)| !rows.is_empty())
                    .map(share)
                    .collect::<Result<_, ArrowError>>()?
            }
        })
    }
}
