//! Plans that run once on a snapshot: DRPC functions, compiled once and called often, and ad hoc queries.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringViewArray};
use parking_lot::Mutex;
use tine_planner::plan::Order;
use tine_planner::{Column, Query, type_name};
use tine_runtime::{Batch, Inline, NodeId, Transaction};
use tine_state::{Ledger, Snapshot, Workspace};

use crate::catalog::Catalog;
use crate::evaluate::conform;
use crate::wiring::{Idle, Purpose, Wiring};
use crate::{Error, Options, Result, Rows};

/// A call's arguments. They are only ever values, and never become SQL.
#[derive(Clone, Copy)]
pub enum Arguments<'a> {
    /// Storm's one string. Several parameters take it apart at whitespace, and the last gets the remainder.
    Text(&'a str),
    /// One text for each parameter. Any other number of them are joined by spaces, and taken as [`Text`](Self::Text).
    Each(&'a [String]),
    Named(&'a [(String, String)]),
    /// One array of one value for each parameter.
    Values(&'a [ArrayRef]),
}

/// Takes a query's rows as they come.
pub(crate) type Emit<'a> = &'a mut dyn FnMut(Batch) -> Result<(), tine_runtime::Failure>;

pub(crate) struct Function {
    name: String,
    parameters: Vec<Column>,
    columns: Arc<[Column]>,
    order: Vec<Order>,
    topology: Mutex<(tine_runtime::Topology, NodeId)>,
    /// Copies of its bolts that no call is using.
    idle: Mutex<Vec<Inline>>,
    workspace: Workspace,
}

/// What `use_it` makes of a query's wiring and its output.
pub(crate) fn wire<T>(
    catalog: &Catalog,
    options: &Options,
    name: &str,
    query: &Query,
    use_it: impl FnOnce(Wiring, NodeId) -> T,
) -> Result<T> {
    let open = &mut |_: &_, _: &_| Ok((Box::new(Idle) as _, None));
    let mut wiring = Wiring::new(catalog, options, Purpose::Call, open);
    let output = wiring.call(name, &query.plan)?;
    Ok(use_it(wiring, output))
}

impl Function {
    pub fn new(
        ledger: &Ledger,
        catalog: &Catalog,
        options: &Options,
        name: &str,
        parameters: &[Column],
        query: &Query,
    ) -> Result<Self> {
        Ok(Self {
            name: name.into(),
            parameters: parameters.to_vec(),
            columns: query.columns.clone().into(),
            order: query.order.clone(),
            topology: Mutex::new(wire(catalog, options, name, query, |wiring, output| (wiring.topology, output))?),
            idle: Mutex::default(),
            workspace: ledger.workspace(options.settings().bolt_bytes_max),
        })
    }

    pub fn call(&self, snapshot: Arc<Snapshot>, clock_us: i64, arguments: Arguments) -> Result<Rows> {
        let mut batches = Vec::new();
        self.run(snapshot, clock_us, arguments, &mut |batch| {
            batches.push(batch);
            Ok(())
        })?;
        Ok(Rows::gather(self.columns.clone(), batches, &self.order)?)
    }

    pub fn run(&self, snapshot: Arc<Snapshot>, clock_us: i64, arguments: Arguments, emit: Emit) -> Result<()> {
        let transaction =
            Transaction::new(snapshot.txid(), clock_us, snapshot, self.bind(arguments)?, self.workspace.clone());
        let idle = self.idle.lock().pop();
        let mut bolts = idle.map_or_else(|| self.instantiate(), Ok)?;
        let rejects = bolts.run(&transaction, emit)?;
        self.idle.lock().push(bolts);
        match rejects.into_iter().next() {
            Some(reject) if reject.raw == "()" => Err(Error::Failed(reject.reason)),
            Some(reject) => Err(Error::Failed(format!("{}, in the row {}", reject.reason, reject.raw))),
            None => Ok(()),
        }
    }

    fn instantiate(&self) -> Result<Inline> {
        let (topology, output) = &*self.topology.lock();
        Ok(Inline::new(topology, *output)?)
    }

    fn bind(&self, arguments: Arguments) -> Result<Vec<ArrayRef>> {
        let text = |text: &str| Arc::new(StringViewArray::from_iter_values([text])) as ArrayRef;
        let count = self.parameters.len();
        let values: Vec<ArrayRef> = match arguments {
            Arguments::Values([only])
                if count > 1
                    && only.is_valid(0)
                    && let Some(whole) = only.as_string_view_opt() =>
            {
                return self.bind(Arguments::Text(whole.value(0)));
            }
            Arguments::Values([]) if count == 1 && self.parameters[0].name == "args" => vec![text("")],
            Arguments::Values(values) => values.to_vec(),
            Arguments::Text(whole) if count == 1 && self.parameters[0].data_type.is_string() => vec![text(whole)],
            Arguments::Text(whole) => pieces(whole, count).into_iter().map(text).collect(),
            Arguments::Each(texts) if texts.len() == count => texts.iter().map(|each| text(each)).collect(),
            Arguments::Each(texts) => return self.bind(Arguments::Text(&texts.join(" "))),
            Arguments::Named(named) => {
                let names = || self.parameters.iter().map(|parameter| parameter.name.as_str());
                if let Some((stray, _)) = named.iter().find(|(name, _)| names().all(|own| own != name)) {
                    return Err(Error::Failed(tine_planner::Error::unknown("parameter", stray, names()).to_string()));
                }
                names()
                    .filter_map(|own| named.iter().find(|(name, _)| name == own))
                    .map(|(_, value)| text(value))
                    .collect()
            }
        };
        if values.len() != count {
            let parameters: Vec<String> =
                self.parameters.iter().map(|own| format!("{} {}", own.name, type_name(&own.data_type))).collect();
            return Err(Error::Failed(format!(
                "{}({}) takes {count} arguments, but got {}",
                self.name,
                parameters.join(", "),
                values.len()
            )));
        }
        let typed = |(value, own): (ArrayRef, &Column)| {
            let misfit = |_| {
                Error::Failed(format!(
                    "parameter {} is {}, and cannot be {}",
                    own.name,
                    type_name(&own.data_type),
                    tine_planner::plan::Literal(value.clone())
                ))
            };
            conform(value.clone(), &own.data_type).map_err(misfit)
        };
        values.into_iter().zip(&self.parameters).map(typed).collect()
    }
}

/// Up to `count` words, of which the last has all that remains.
fn pieces(text: &str, count: usize) -> Vec<&str> {
    let (mut rest, mut pieces) = (text.trim(), Vec::new());
    while !rest.is_empty() {
        let (piece, after) =
            rest.split_once(char::is_whitespace).filter(|_| pieces.len() + 1 < count).unwrap_or((rest, ""));
        pieces.push(piece);
        rest = after.trim_start();
    }
    pieces
}
