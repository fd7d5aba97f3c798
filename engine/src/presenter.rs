//! Puts a query's rows in order and hands them on, in pieces if they are too many for memory.

use std::sync::Arc;

use arrow::datatypes::DataType;
use tine_planner::Column;
use tine_planner::plan::Order;
use tine_runtime::{Batch, Failure};
use tine_state::{Key, Keyed, Workspace};

use crate::bolts::Emitter;
use crate::bolts::keying::RowFormat;
use crate::row::Encoded;
use crate::{Outcome, Rows};

/// Stored rows are in the order of their hashes. Results up to this size are sorted, to be easier to read.
const TIDIED_ROWS_MAX: usize = 100_000;
/// Sorting takes a few times the room of what is sorted.
const SORTING_OVERHEAD: usize = 3;

pub(crate) struct Presenter<'a> {
    columns: Arc<[Column]>,
    order: Vec<Order>,
    is_stored: bool,
    workspace: Workspace,
    held: Vec<Batch>,
    held_rows: usize,
    held_bytes: usize,
    /// What has outgrown memory, as sorted runs of one key, which reading merges.
    sorted: Option<(RowFormat, Keyed)>,
    has_shown: bool,
    show: &'a mut dyn FnMut(Outcome),
}

impl<'a> Presenter<'a> {
    pub fn new(
        columns: Arc<[Column]>,
        order: &[Order],
        is_stored: bool,
        workspace: Workspace,
        show: &'a mut dyn FnMut(Outcome),
    ) -> Self {
        let (held, held_rows, held_bytes, sorted, has_shown) = Default::default();
        Self {
            columns,
            order: order.into(),
            is_stored,
            workspace,
            held,
            held_rows,
            held_bytes,
            sorted,
            has_shown,
            show,
        }
    }

    pub fn push(&mut self, batch: Batch) -> Result<(), Failure> {
        self.held_rows += batch.len;
        self.held_bytes += batch.bytes();
        self.held.push(batch);
        let is_full = self.held_bytes > self.workspace.bytes_max / SORTING_OVERHEAD;
        match self.order.is_empty() {
            true if is_full || self.held_rows > TIDIED_ROWS_MAX => self.show_held(&[]),
            false if is_full => self.sort_held(),
            _ => Ok(()),
        }
    }

    pub fn finish(mut self) -> Result<(), Failure> {
        if self.sorted.is_some() {
            self.sort_held()?;
        }
        let Some((format, mut state)) = self.sorted.take() else {
            let first = self.columns.iter().position(|column| !column.data_type.is_nested()).map(Order::ascending);
            let tidying = first.filter(|_| self.is_stored && !self.has_shown && self.order.is_empty());
            return self.show_held(&[&self.order, tidying.as_slice()].concat());
        };
        let (mut reader, mut rows) = (state.reader()?, Emitter::new(format.decoder(&format.types)));
        self.order.clear();
        reader.seek(Key::new(&[]), &[])?;
        while let Some(entry) = reader.next_entry()? {
            rows.push([&[], entry.suffix], entry.weight());
            if rows.is_full() {
                self.push(rows.take()?)?;
            }
        }
        self.held.push(rows.take()?);
        self.show_held(&[])
    }

    fn take_held(&mut self) -> Vec<Batch> {
        (self.held_rows, self.held_bytes) = (0, 0);
        std::mem::take(&mut self.held)
    }

    fn show_held(&mut self, order: &[Order]) -> Result<(), Failure> {
        let rows = Rows::gather(self.columns.clone(), self.take_held(), order)?;
        (self.show)(if std::mem::replace(&mut self.has_shown, true) {
            Outcome::MoreRows(rows)
        } else {
            Outcome::Rows(rows)
        });
        Ok(())
    }

    fn sort_held(&mut self) -> Result<(), Failure> {
        let batches = self.take_held();
        let Some(first) = batches.first() else { return Ok(()) };
        let types: Vec<DataType> = first.columns.iter().map(|column| column.data_type().clone()).collect();
        let started = || Ok::<_, Failure>((RowFormat::new(&types, 0, &self.order, None)?, self.workspace.keyed()));
        let sorted = self.sorted.take().map_or_else(started, Ok)?;
        let (format, state) = self.sorted.insert(sorted);
        let encode = |batch: Batch| {
            Ok::<_, Failure>((format.suffix.encode(&batch.columns, batch.len)?, batch.with_columns(Vec::new())))
        };
        let encoded: Vec<(Encoded, Batch)> = batches.into_iter().map(encode).collect::<Result<_, _>>()?;
        let mut rows: Vec<(&[u8], i64)> = encoded
            .iter()
            .flat_map(|(rows, batch)| rows.iter().zip((0..batch.len).map(|row| batch.weight(row))))
            .collect();
        rows.sort_unstable();
        for equal in rows.chunk_by(|a, b| a.0 == b.0) {
            state.add(Key::new(&[]), equal[0].0, equal.iter().map(|(_, weight)| weight).sum());
        }
        Ok(state.reader().map(drop)?)
    }
}
