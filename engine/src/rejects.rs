//! `tine_rejects`: the records and rows that were set aside.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, StringViewArray};
use arrow::datatypes::DataType;
use tine_planner::plan::{Node, Op, Order, Plan, Traits};
use tine_planner::{Body, Column, Definition, Kind, Relation};
use tine_runtime::{Batch, Failure, Reject};
use tine_state::{Ledger, Txid};

use crate::bolts::CHUNK_ROWS;
use crate::bolts::keying::Inbox;
use crate::catalog::{Entry, REJECTS};
use crate::layout::Layout;

pub(crate) const NAME: &str = "tine_rejects";

fn types() -> Vec<DataType> {
    [vec![DataType::Utf8View; 4], vec![DataType::Int64]].concat()
}

fn layout() -> Layout {
    Layout::weighted(REJECTS, (0..5).collect(), 5)
}

pub(crate) fn entry() -> Entry {
    let columns = ["origin", "position", "reason", "raw", "txid"]
        .into_iter()
        .zip(types())
        .map(|(name, data_type)| Column { name: name.into(), data_type });
    let node = Node {
        op: Op::Input,
        inputs: Vec::new(),
        types: types(),
        per_batch: false,
        mark: None,
        expiry: Vec::new(),
        labels: Default::default(),
    };
    let traits = Traits { order: vec![Order::ascending(4)], sources: [NAME.into()].into(), ..Traits::default() };
    let relation = Relation {
        columns: columns.collect(),
        traits,
        plan: Plan { nodes: vec![node], output: 0, watermark: None },
        feed: None,
    };
    let definition = Definition {
        name: NAME.into(),
        kind: Kind::Table,
        text: String::new(),
        reads: Vec::new(),
        body: Body::Relation(relation),
    };
    Entry { id: 0, definition: Arc::new(definition), layout: Some(layout()), positions: None }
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
        inbox.receive(0, &format.encode(&Batch::new(columns, rejects.len()))?, &ledger.workspace(usize::MAX))?;
    }
    let mut state = ledger.begin(REJECTS, txid);
    inbox.drain(|changes| {
        changes.iter().for_each(|change| state.write(&change.as_entry()));
        Ok(())
    })?;
    Ok(ledger.prepare(state)?)
}
