//! The Rust functions that an engine knows by name.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::datatypes::DataType;
use parking_lot::RwLock;
use tine_planner::functions::{Declaration, Registered};
use tine_planner::plan::{Role, UserCall};
use tine_planner::{Column, plain_type};

use super::fold::{Combiner, Fold, Reducer, Whole};
use super::scalar::Vectorised;
use super::{Aggregator, CombinerAggregator, Filter, Function, ReducerAggregator, Tuple};
use crate::evaluate::conform;
use crate::{Engine, Failure};

#[derive(Clone)]
pub(crate) enum Code {
    Scalar(Vectorised),
    Table(Arc<dyn Function>),
    Fold(Arc<dyn Fold>),
    Whole(Arc<dyn Whole>),
}

/// The functions that have been registered on one [`Engine`]. An engine starts with a copy of those in its options.
#[derive(Clone, Default)]
pub struct Functions(Arc<RwLock<BTreeMap<String, (Declaration, Code)>>>);

impl Functions {
    /// The same functions, in a registry of their own.
    pub(crate) fn copy(&self) -> Self {
        Self(Arc::new(self.0.read().clone().into()))
    }

    /// The code that a stored plan calls.
    pub(crate) fn code(&self, call: &UserCall) -> Result<Code, Failure> {
        let (name, all) = (&call.name, self.0.read());
        let types = |columns: &[Column]| columns.iter().map(|column| column.data_type.clone()).collect::<Vec<_>>();
        match all.get(name) {
            Some((own, code)) if own.role == call.role && types(&own.outputs) == types(&call.outputs) => Ok(code.clone()),
            Some(_) => Err(format!(
                "{name}() is now of another kind or gives other types than when this was defined; drop it and define it again"
            )
            .into()),
            None => Err(format!(
                "{name}() is a Rust function that this program has not registered; only one that registers it can run this"
            )
            .into()),
        }
    }

    fn add(&self, name: &str, role: Role, inputs: Option<Vec<DataType>>, outputs: &[(&str, DataType)], code: Code) {
        let column = |(name, of): &(&str, DataType)| Column { name: (*name).into(), data_type: plain_type(of) };
        let declaration = Declaration { role, inputs, outputs: outputs.iter().map(column).collect() };
        self.0.write().insert(name.to_lowercase(), (declaration, code));
    }
}

impl Registered for Functions {
    fn declaration(&self, name: &str) -> Option<Declaration> {
        Some(self.0.read().get(&name.to_lowercase())?.0.clone())
    }

    fn names(&self) -> Vec<String> {
        self.0.read().keys().cloned().collect()
    }
}

/// Register functions before running a script that calls them, and again each time that the state is opened: plans
/// store only their names and types. A name is not case-sensitive, and hides a built-in function or an earlier one.
///
/// A function may be run more than once for a row, and on any thread. In a view, its input must only grow.
///
/// ```
/// use tine_engine::arrow::datatypes::DataType;
/// use tine_engine::{Emitter, Engine, Options, Tuple};
///
/// let engine = Engine::scratch(Options::default());
/// engine.register_function("letters", &[("letter", DataType::Utf8)], |word: &Tuple, out: &mut Emitter| {
///     word.text(0).unwrap_or_default().chars().for_each(|letter| out.emit([letter]));
///     Ok(())
/// });
/// let rows = engine.topology("words")?.query("SELECT count(DISTINCT letter) FROM letters('banana')")?;
/// assert_eq!(rows.to_json_arrays(), "[[3]]");
/// # Ok::<(), tine_engine::Error>(())
/// ```
impl Engine {
    /// Adds a function that gives one value for each row, and works on whole arrays.
    ///
    /// Its arguments are cast to `inputs`, and its result to `output`. If it fails, it is tried on smaller pieces
    /// until the rows at fault stand alone, and those go to `tine_rejects`. With no inputs it is called for each row.
    pub fn register_scalar(
        &self,
        name: &str,
        inputs: &[DataType],
        output: DataType,
        function: impl Fn(&[ArrayRef]) -> Result<ArrayRef, Failure> + Send + Sync + 'static,
    ) {
        let (types, result) = (inputs.to_vec(), output.clone());
        let code: Vectorised = Arc::new(move |_, arguments, rows| match (arguments, rows) {
            (_, 0) => Ok(arrow::array::new_empty_array(&result)),
            ([], _) => {
                let values = (0..rows).map(|_| function(&[])).collect::<Result<Vec<_>, _>>()?;
                Ok(arrow::compute::concat(&values.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
            }
            _ => {
                let cast = arguments.iter().zip(&types).map(|(values, of)| conform(values.clone(), of));
                function(&cast.collect::<Result<Vec<_>, _>>()?)
            }
        });
        let inputs = inputs.iter().map(plain_type).collect();
        self.options().functions.add(name, Role::Scalar, Some(inputs), &[(name, output)], Code::Scalar(code));
    }

    /// Adds a table function: `each(f(a, b) AS (x, y))` in a pipeline, and `FROM t, f(t.a, t.b) AS r(x, y)` in SQL.
    pub fn register_function(&self, name: &str, outputs: &[(&str, DataType)], function: impl Function + 'static) {
        self.options().functions.add(name, Role::Table, None, outputs, Code::Table(Arc::new(function)));
    }

    /// Adds a condition: `filter(f(a, b))` in a pipeline, and `WHERE f(a, b)` in SQL.
    pub fn register_filter(&self, name: &str, filter: impl Filter + 'static) {
        let code: Vectorised = Arc::new(move |fields, columns, rows| {
            let kept = (0..rows).map(|row| Some(filter.is_keep(&Tuple { fields, columns, row })));
            Ok(Arc::new(kept.collect::<BooleanArray>()))
        });
        self.options().functions.add(name, Role::Scalar, None, &[(name, DataType::Boolean)], Code::Scalar(code));
    }

    /// Adds an aggregate that stores one value for each group, and is combined before the exchange.
    pub fn register_combiner(&self, name: &str, output: DataType, combiner: impl CombinerAggregator + 'static) {
        let code = Code::Fold(Arc::new(Combiner(combiner)));
        self.options().functions.add(name, Role::Combiner, None, &[(name, output)], code);
    }

    /// Adds an aggregate that stores one value for each group, and sees its rows in their order of arrival.
    pub fn register_reducer(&self, name: &str, output: DataType, reducer: impl ReducerAggregator + 'static) {
        let code = Code::Fold(Arc::new(Reducer(reducer)));
        self.options().functions.add(name, Role::Reducer, None, &[(name, output)], code);
    }

    /// Adds an aggregate of a batch or a window: `aggregate(f(a) AS (x, y))`. In SQL its tuples come as a list.
    pub fn register_aggregator(&self, name: &str, outputs: &[(&str, DataType)], aggregator: impl Aggregator + 'static) {
        self.options().functions.add(name, Role::Aggregator, None, outputs, Code::Whole(Arc::new(aggregator)));
    }
}
