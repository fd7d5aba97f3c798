//! `tine_rejects`: the records and rows that were set aside.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, StringViewArray};
use arrow::datatypes::DataType;
use tine_runtime::{Batch, Failure, Reject};
use tine_state::{Ledger, Txid};

use crate::bolts::CHUNK_ROWS;
use crate::bolts::keying::Inbox;
use crate::catalog::REJECTS;
use crate::layout::Layout;

pub(crate) const NAME: &str = "tine_rejects";

pub(crate) const COLUMNS: [&str; 5] = ["origin", "position", "reason", "raw", "txid"];

pub(crate) fn types() -> Vec<DataType> {
    [vec![DataType::Utf8View; 4], vec![DataType::Int64]].concat()
}

pub(crate) fn layout() -> Layout {
    Layout::weighted(REJECTS, (0..5).collect(), 5)
}

/// Has the rejects commit with `txid`.
pub(crate) fn prepare(rejects: &[Reject], txid: Txid, ledger: &Ledger) -> Result<(), Failure> {
    if rejects.is_empty() {
        return Ok(());
    }
    let (format, mut inbox) = (layout().format(&types())?, Inbox::new(1));
    for rejects in rejects.chunks(CHUNK_ROWS) {
        let text = |field: fn(&Reject) -> Option<&str>| {
            Arc::new(rejects.iter().map(field).collect::<StringViewArray>()) as ArrayRef
        };
        let mut columns = vec![
            text(|it| Some(&it.origin)),
            text(|it| it.position.as_deref()),
            text(|it| Some(&it.reason)),
            text(|it| Some(&it.raw)),
        ];
        columns.push(Arc::new(Int64Array::from_value(txid as i64, rejects.len())));
        format.encode(&Batch::new(columns, rejects.len()))?.changes().for_each(|change| inbox.changes.push(&change));
    }
    let mut state = ledger.begin(REJECTS, txid);
    inbox.drain(|changes| {
        changes.iter().for_each(|change| state.write(&change.as_entry()));
        Ok(())
    })?;
    Ok(ledger.prepare(state)?)
}
