//! The tables that Tine keeps itself: `tine_rejects` and `tine_state`.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, StringViewArray};
use arrow::datatypes::DataType;
use tine_planner::plan::{Node, Op, Order, Plan, Traits};
use tine_planner::{Body, Column, Definition, Kind, Relation};
use tine_runtime::{Batch, Failure};
use tine_state::{Snapshot, StateId};

use super::Entry;
use crate::layout::Layout;
use crate::rejects;

pub(crate) const STATE: &str = "tine_state";

pub(crate) fn is_system(name: &str) -> bool {
    [rejects::NAME, STATE].contains(&name)
}

pub(super) fn entries() -> [Arc<Entry>; 2] {
    let state_types = [vec![DataType::Utf8View; 2], vec![DataType::Int64; 2]].concat();
    [
        table(rejects::NAME, &rejects::COLUMNS, rejects::types(), Order::ascending(4), Some(rejects::layout())),
        table(STATE, &["name", "operator", "rows", "bytes"], state_types, Order::ascending(0), None),
    ]
}

fn table(name: &str, columns: &[&str], types: Vec<DataType>, order: Order, layout: Option<Layout>) -> Arc<Entry> {
    let columns =
        columns.iter().zip(&types).map(|(name, of)| Column { name: name.to_string(), data_type: of.clone() }).collect();
    let node = Node {
        op: Op::Input,
        inputs: Vec::new(),
        types,
        per_batch: false,
        mark: None,
        expiry: Vec::new(),
        labels: Default::default(),
    };
    let traits = Traits { order: vec![order], sources: [name.into()].into(), ..Traits::default() };
    let body = Body::Relation(Relation {
        columns,
        traits,
        plan: Plan { nodes: vec![node], output: 0, watermark: None },
        feed: None,
    });
    let definition = Definition { name: name.into(), kind: Kind::Table, text: String::new(), reads: Vec::new(), body };
    Arc::new(Entry::new(0, definition, layout))
}

/// An operator that keeps state: whose it is, what it does, and its states.
pub(crate) type Holder = (String, String, Vec<StateId>);

/// The rows of `tine_state`. Counting rows reads them all, so it is done only if `counts` asks.
pub(crate) fn state_rows(holders: &[Holder], snapshot: &Snapshot, counts: bool) -> Result<Batch, Failure> {
    let text = |field: fn(&Holder) -> &String| {
        Arc::new(StringViewArray::from_iter_values(holders.iter().map(field))) as ArrayRef
    };
    let total = |measure: &dyn Fn(StateId) -> tine_state::Result<i64>| {
        let totals = holders.iter().map(|(.., states)| states.iter().map(|&state| measure(state)).sum());
        totals.collect::<tine_state::Result<Vec<i64>>>().map(|totals| Arc::new(Int64Array::from(totals)) as ArrayRef)
    };
    let rows = total(&|state| if counts { snapshot.count(state) } else { Ok(0) })?;
    let bytes = total(&|state| Ok(snapshot.usage(state).bytes as i64))?;
    Ok(Batch::new(vec![text(|holder| &holder.0), text(|holder| &holder.1), rows, bytes], holders.len()))
}
