//! Plans that run once on a snapshot: DRPC functions, compiled once and called often, and ad hoc queries.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, Int64Array, StringViewArray};
use arrow::datatypes::DataType;
use parking_lot::Mutex;
use tine_planner::plan::Order;
use tine_planner::{Column, Query, type_name};
use tine_runtime::{Batch, Inline, NodeId, Stop, Transaction};
use tine_state::{Snapshot, Workspace};

use crate::catalog::Catalog;
use crate::evaluate::conform;
use crate::wiring::{Purpose, Wiring};
use crate::{Error, Options, Result, Rows, Topology};

/// How long a call may hold up the other connections of an async thread.
const QUICK: Duration = Duration::from_millis(1);

/// A call's arguments. They are only ever values, and never become SQL.
#[derive(Clone, Copy)]
pub enum Arguments<'a> {
    /// Storm's one string. Several parameters take it apart at whitespace, and the last gets the remainder.
    Text(&'a str),
    /// One text for each parameter. Any other number of them are joined by spaces, and taken as [`Text`](Self::Text).
    Each(&'a [String]),
    /// Each parameter's name, and its value as text.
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
    /// Copies of its bolts that no call is using. A thread keeps to one shelf, so they stay in its core's cache.
    idle: [Shelf; SHELVES],
    workspace: Workspace,
    pub relations: Vec<String>,
    /// Its last run was not quick.
    is_slow: AtomicBool,
    /// A user's code may block, and may have effects.
    calls_user_code: bool,
}

const SHELVES: usize = 16;

#[derive(Default)]
#[repr(align(64))]
struct Shelf(Mutex<Vec<Inline>>);

thread_local! {
    static SHELF: usize = {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        THREADS.fetch_add(1, Relaxed) % SHELVES
    };
}

/// Gives `attempt` a short time, and `None` if that is not enough. Nothing that it did can have had an effect.
pub(crate) fn quickly<T>(function: &Function, attempt: impl FnOnce(&Stop) -> Option<Result<T>>) -> Option<Result<T>> {
    if function.calls_user_code || function.is_slow.load(Relaxed) {
        return None;
    }
    attempt(&Stop::NEVER.or_after(QUICK)).filter(|outcome| !matches!(outcome, Err(Error::TimedOut)))
}

/// An argument as its parameter's type.
pub(crate) fn bound_argument(value: &ArrayRef, of: &DataType, name: impl std::fmt::Display) -> Result<ArrayRef> {
    conform(value.clone(), of).map_err(|_| {
        let shown = tine_planner::plan::Literal(value.clone());
        Error::Failed(format!("parameter {name} is {}, and cannot be {shown}", type_name(of)))
    })
}

/// What `use_it` makes of a query's wiring and its output.
pub(crate) fn wire<T>(
    catalog: &Catalog,
    options: &Options,
    name: &str,
    query: &Query,
    use_it: impl FnOnce(Wiring, NodeId) -> T,
) -> Result<T> {
    let mut wiring = Wiring::idle(catalog, options, Purpose::Call);
    let output = wiring.call(name, &query.plan)?;
    Ok(use_it(wiring, output))
}

impl Function {
    pub fn new(
        topology: &Topology,
        catalog: &Catalog,
        name: &str,
        parameters: &[Column],
        query: &Query,
    ) -> Result<Self> {
        let options = &topology.options();
        Ok(Self {
            name: name.into(),
            parameters: parameters.to_vec(),
            columns: query.columns.clone().into(),
            order: query.order.clone(),
            topology: Mutex::new(wire(catalog, options, name, query, |wiring, output| (wiring.topology, output))?),
            idle: Default::default(),
            workspace: topology.workspace(),
            relations: query.plan.relations().map(Into::into).collect(),
            is_slow: false.into(),
            calls_user_code: query.plan.calls_user_code(),
        })
    }

    pub fn call(&self, snapshot: Arc<Snapshot>, clock_us: i64, arguments: Arguments, stop: &Stop) -> Result<Rows> {
        let mut batches = Vec::new();
        self.run(snapshot, clock_us, self.bind(arguments)?, stop, &mut |batch| {
            batches.push(batch);
            Ok(())
        })?;
        Ok(Rows::gather(self.columns.clone(), batches, &self.order)?)
    }

    pub fn run(
        &self,
        snapshot: Arc<Snapshot>,
        clock_us: i64,
        arguments: Vec<ArrayRef>,
        stop: &Stop,
        emit: Emit,
    ) -> Result<()> {
        let mut transaction = Transaction::new(snapshot.txid(), clock_us, snapshot, arguments, self.workspace.clone());
        transaction.stop = stop.clone();
        let shelf = &self.idle[SHELF.with(|shelf| *shelf)].0;
        let idle = shelf.lock().pop();
        let (mut bolts, began) = (idle.map_or_else(|| self.instantiate(), Ok)?, Instant::now());
        let outcome = bolts.run(&transaction, None, None, emit);
        let is_slow = began.elapsed() > QUICK / 2;
        // Writing only a change keeps the flag in every core's cache.
        if self.is_slow.load(Relaxed) != is_slow {
            self.is_slow.store(is_slow, Relaxed);
        }
        let rejects = outcome?;
        shelf.lock().push(bolts);
        match rejects.into_iter().next() {
            Some(reject) if reject.raw == "()" => Err(Error::Failed(reject.reason)),
            Some(reject) => Err(Error::Failed(format!("{}, in the row {}", reject.reason, reject.raw))),
            None => Ok(()),
        }
    }

    fn instantiate(&self) -> Result<Inline> {
        let (topology, output) = &*self.topology.lock();
        Ok(Inline::new(topology, Some(*output))?)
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
            Arguments::Text(whole)
                if count == 1
                    && let Some(number) = integer(whole, &self.parameters[0].data_type) =>
            {
                vec![number]
            }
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
        values
            .iter()
            .zip(&self.parameters)
            .map(|(value, own)| bound_argument(value, &own.data_type, &own.name))
            .collect()
    }
}

/// The usual key, without the cost of a cast.
fn integer(text: &str, of: &DataType) -> Option<ArrayRef> {
    match of {
        DataType::Int32 => Some(Arc::new(Int32Array::from_value(text.parse().ok()?, 1))),
        DataType::Int64 => Some(Arc::new(Int64Array::from_value(text.parse().ok()?, 1))),
        _ => None,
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
