//! The rows that one write removes from a table and adds to it, checked before any is applied.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::Array;
use tine_planner::{Feed, WriteKind};
use tine_runtime::{Batch, Failure, Waiting};
use tine_state::{Key, Snapshot, Spool, StateId, Workspace};

use crate::catalog::Catalog;
use crate::evaluate::{conform, row_text};
use crate::row::{Codec, Decoder, Encoded};
use crate::{Error, Result};

pub(super) struct Edit<'a> {
    feed: &'a Feed,
    kind: WriteKind,
    /// All removals go first, so that rows can trade keys.
    removed_then_added: [Vec<Waiting>; 2],
    count: usize,
    holding: &'a mut Holding,
    moves: Option<KeyMoves>,
}

/// Where the rows of a write or a transaction wait: in memory while they fit, and then on disk.
pub(crate) struct Holding {
    bytes: usize,
    workspace: Workspace,
    spool: Option<Arc<Spool>>,
}

impl Holding {
    /// What an array takes up besides its values.
    const ARRAY_BYTES: usize = 256;

    pub fn new(workspace: Workspace) -> Self {
        Self { bytes: 0, workspace, spool: None }
    }

    pub fn keep(&mut self, batch: Batch) -> Result<Waiting> {
        self.bytes += batch.bytes() + Self::ARRAY_BYTES * batch.columns.len();
        if self.bytes > self.workspace.bytes_max && self.spool.is_none() {
            self.spool = Some(Arc::new(self.workspace.spool()?));
        }
        Ok(self.spool.as_ref().map(|spool| Waiting::spooled(&batch, spool)).unwrap_or(Ok(Waiting::Held(batch)))?)
    }
}

/// The primary keys that an UPDATE changes.
struct KeyMoves {
    state: StateId,
    codec: Codec,
    from: Encoded,
    to: Encoded,
}

impl<'a> Edit<'a> {
    pub fn new(catalog: &'a Catalog, table: &str, kind: WriteKind, holding: &'a mut Holding) -> Result<Self> {
        let (entry, relation) = catalog.relation(table)?;
        let feed = relation.feed.as_ref().ok_or_else(|| Failure::from("only a table can be written"))?;
        let keyed = entry.layout.as_ref().filter(|layout| layout.value.is_some() && kind == WriteKind::Update);
        let written =
            |&column: &usize| feed.columns.iter().position(|input| input.name == relation.columns[column].name);
        let key =
            keyed.and_then(|layout| Some((layout.state, layout.key.iter().map(written).collect::<Option<Vec<_>>>()?)));
        let moves = key.map(|(state, key)| {
            Codec::new(&types(feed), key).map(|codec| KeyMoves {
                state,
                codec,
                from: Encoded::default(),
                to: Encoded::default(),
            })
        });
        Ok(Self { feed, kind, removed_then_added: Default::default(), count: 0, holding, moves: moves.transpose()? })
    }

    /// Takes rows of the write's query.
    pub fn push(&mut self, found: &Batch) -> Result<()> {
        let width = self.feed.columns.len();
        let columns = found.columns.iter().take(if self.kind == WriteKind::Update { 2 * width } else { width });
        let columns = columns
            .zip(self.feed.columns.iter().cycle())
            .map(|(values, input)| conform(values.clone(), &input.data_type));
        let mut columns = columns.collect::<Result<Vec<_>, _>>()?;
        let new =
            (self.kind != WriteKind::Delete).then(|| found.with_columns(columns.split_off(columns.len() - width)));
        let old = (self.kind != WriteKind::Insert)
            .then(|| Batch::weighted(columns, found.each_weight().map(|weight| -weight).collect()));
        new.iter().try_for_each(|new| self.check_nulls(new))?;
        if let (Some(moves), Some(old), Some(new)) = (&mut self.moves, &old, &new) {
            let (from, to) = (moves.codec.encode(&old.columns, old.len)?, moves.codec.encode(&new.columns, new.len)?);
            for (from, to) in from.iter().zip(to.iter()).filter(|(from, to)| from != to) {
                moves.from.push(from);
                moves.to.push(to);
            }
        }
        self.count += found.each_weight().sum::<i64>() as usize;
        for (list, batch) in
            self.removed_then_added.iter_mut().zip([old, new]).filter_map(|(list, batch)| Some((list, batch?)))
        {
            list.push(self.holding.keep(batch)?);
        }
        Ok(())
    }

    fn check_nulls(&self, rows: &Batch) -> Result<()> {
        for (input, values) in self.feed.columns.iter().zip(&rows.columns).filter(|(input, _)| input.not_null) {
            if let Some(row) = (0..rows.len).find(|&row| values.is_null(row)) {
                return Err(Error::Failed(format!(
                    "column \"{}\" cannot be NULL, as it is in the row {}",
                    input.name,
                    row_text(rows, row)
                )));
            }
        }
        Ok(())
    }

    /// The batches to apply, and how many rows were written.
    ///
    /// An INSERT means to replace the row with its key. An UPDATE that did so would lose a row by accident.
    pub fn finish(self, snapshot: &Snapshot) -> Result<(Vec<Waiting>, usize)> {
        if let Some(KeyMoves { state, codec, from, to }) = &self.moves {
            let (freed, mut taken, mut stored): (HashSet<&[u8]>, _, _) =
                (from.iter().collect(), HashSet::new(), snapshot.reader(*state));
            for key in to.iter() {
                if !taken.insert(key) || (!freed.contains(key) && stored.get(Key::new(key), &[])?.is_some()) {
                    let mut shown = Decoder::new(&types(self.feed), [codec]);
                    shown.push([key]);
                    return Err(Error::Failed(format!(
                        "two rows would have the primary key {}",
                        row_text(&Batch::new(shown.finish()?, 1), 0)
                    )));
                }
            }
        }
        Ok((self.removed_then_added.concat(), self.count))
    }
}

fn types(feed: &Feed) -> Vec<arrow::datatypes::DataType> {
    feed.columns.iter().map(|input| input.data_type.clone()).collect()
}
