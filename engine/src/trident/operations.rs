//! Functions, filters and aggregators: the built-in ones, which are the language's own, and users'.

use std::sync::Arc;

use arrow::datatypes::DataType;
use tine_planner::Error;

use super::shared::Shared;
use super::text::{naming, quoted};
use crate::{Aggregator, CombinerAggregator, Emitter, Engine, Filter, Function, ReducerAggregator, Tuple};

type Spell = Arc<dyn Fn(&[String]) -> String + Send + Sync>;
type Register = Arc<dyn Fn(&Engine, &str) + Send + Sync>;

/// A user's code, which is registered when its topology is submitted.
#[derive(Clone)]
pub(super) struct Code {
    pub name: String,
    register: Register,
}

impl Code {
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.register, &other.register)
    }

    pub fn register(&self, engine: &Engine) {
        (self.register)(engine, &self.name);
    }
}

/// Any kind of operation.
#[derive(Clone)]
pub(super) struct Applied {
    label: String,
    /// How many fields it takes, if that is fixed, and how many it gives.
    inputs: Option<usize>,
    outputs: usize,
    /// Its expression, given its quoted inputs.
    call: Spell,
    pub code: Option<Code>,
}

impl Applied {
    fn new(
        label: &str,
        inputs: Option<usize>,
        outputs: usize,
        call: impl Fn(&[String]) -> String + Send + Sync + 'static,
    ) -> Self {
        Self { label: label.into(), inputs, outputs, call: Arc::new(call), code: None }
    }

    fn unary(label: &str, function: &'static str) -> Self {
        Self::new(label, Some(1), 1, move |inputs| format!("{function}({})", inputs[0]))
    }

    fn own(name: &str, outputs: usize, register: impl Fn(&Engine, &str) + Send + Sync + 'static) -> Self {
        let name = name.to_lowercase();
        let (function, register) = (quoted(&name), Arc::new(register));
        let applied = Self::new(&name, None, outputs, move |inputs| format!("{function}({})", inputs.join(", ")));
        Self { code: Some(Code { name, register }), ..applied }
    }

    pub fn text(&self, inputs: &[String], outputs: &[String]) -> Result<String, Error> {
        for (verb, wanted, given) in [("takes", self.inputs, inputs), ("gives", Some(self.outputs), outputs)] {
            if let Some(wanted) = wanted.filter(|wanted| *wanted != given.len()) {
                let fields = if wanted == 1 { "field" } else { "fields" };
                return Err(Error::new(format!("{} {verb} {wanted} {fields}, not {given:?}", self.label)));
            }
        }
        Ok((self.call)(&inputs.iter().map(|input| quoted(input)).collect::<Vec<_>>()) + &naming(outputs))
    }
}

/// What `each`, `map` and `flat_map` apply: a built-in, or a [`function`]. Clone it to use it twice.
#[derive(Clone)]
pub struct Operation(pub(super) Applied);

/// What `filter` applies: a built-in, or a [`filter`]. Clone it to use it twice.
#[derive(Clone)]
pub struct Predicate(pub(super) Applied);

/// What an aggregate applies: a built-in, a [`combiner`], a [`reducer`] or an [`aggregator`]. Clone it to use it twice.
#[derive(Clone)]
pub struct Aggregation(pub(super) Applied);

fn columns(types: &[DataType]) -> Vec<(String, DataType)> {
    types.iter().zip(1..).map(|(of, number)| (format!("f{number}"), of.clone())).collect()
}

fn borrowed(columns: &[(String, DataType)]) -> Vec<(&str, DataType)> {
    columns.iter().map(|(name, of)| (name.as_str(), of.clone())).collect()
}

/// Your own function, which emits tuples of these types. Plans know it by `name`, so a new name rebuilds what uses it.
pub fn function(name: &str, outputs: &[DataType], function: impl Function + 'static) -> Operation {
    let (outputs, function) = (columns(outputs), Arc::new(function));
    Operation(Applied::own(name, outputs.len(), move |engine, name| {
        let function = function.clone();
        engine.register_function(name, &borrowed(&outputs), move |tuple: &Tuple, out: &mut Emitter| {
            function.execute(tuple, out)
        })
    }))
}

/// Your own filter.
pub fn filter(name: &str, filter: impl Filter + 'static) -> Predicate {
    let filter = Arc::new(filter);
    Predicate(Applied::own(name, 0, move |engine, name| {
        let filter = filter.clone();
        engine.register_filter(name, move |tuple: &Tuple| filter.is_keep(tuple))
    }))
}

/// Your own combiner, whose result has the type `output`.
pub fn combiner(name: &str, output: DataType, combiner: impl CombinerAggregator + 'static) -> Aggregation {
    let combiner = Arc::new(combiner);
    Aggregation(Applied::own(name, 1, move |engine, name| {
        engine.register_combiner(name, output.clone(), Shared(combiner.clone()))
    }))
}

/// Your own reducer, whose result has the type `output`.
pub fn reducer(name: &str, output: DataType, reducer: impl ReducerAggregator + 'static) -> Aggregation {
    let reducer = Arc::new(reducer);
    Aggregation(Applied::own(name, 1, move |engine, name| {
        engine.register_reducer(name, output.clone(), Shared(reducer.clone()))
    }))
}

/// Your own aggregator, which emits tuples of these types. It works within a batch.
pub fn aggregator(name: &str, outputs: &[DataType], aggregator: impl Aggregator + 'static) -> Aggregation {
    let (outputs, aggregator) = (columns(outputs), Arc::new(aggregator));
    Aggregation(Applied::own(name, outputs.len(), move |engine, name| {
        engine.register_aggregator(name, &borrowed(&outputs), Shared(aggregator.clone()))
    }))
}

macro_rules! built_in {
    ($($(#[$doc:meta])* $name:ident: $kind:ident = $applied:expr;)*) => {$(
        $(#[$doc])*
        pub struct $name;

        impl From<$name> for $kind {
            fn from(_: $name) -> Self {
                Self($applied)
            }
        }
    )*};
}

fn all(conditions: impl Iterator<Item = String>) -> String {
    conditions.reduce(|all, next| format!("{all} AND {next}")).unwrap_or("TRUE".into())
}

built_in! {
    /// Emits the pieces between runs of whitespace.
    Split: Operation = Applied::unary("Split", "split");
    /// The number of characters.
    StringLength: Operation = Applied::unary("StringLength", "length");
    /// Drops a tuple if any input is null.
    FilterNull: Predicate =
        Applied::new("FilterNull", None, 0, |inputs| all(inputs.iter().map(|input| format!("{input} IS NOT NULL"))));
    /// Keeps a tuple if all inputs are equal. Nulls equal each other.
    Equals: Predicate = Applied::new("Equals", None, 0, |inputs| {
        all(inputs.windows(2).map(|pair| format!("({} IS NOT DISTINCT FROM {})", pair[0], pair[1])))
    });
    /// The number of tuples.
    Count: Aggregation = Applied::new("Count", None, 1, |_| "count()".into());
    /// The sum, without nulls.
    Sum: Aggregation = Applied::unary("Sum", "sum");
    /// The least value.
    Min: Aggregation = Applied::unary("Min", "min");
    /// The greatest value.
    Max: Aggregation = Applied::unary("Max", "max");
}

/// Keeps the tuples that a filter drops.
pub struct Negate<F>(pub F);

impl<F: Into<Predicate>> From<Negate<F>> for Predicate {
    fn from(Negate(filter): Negate<F>) -> Self {
        let Self(applied) = filter.into();
        let call = applied.call.clone();
        Self(Applied { call: Arc::new(move |inputs| format!("({}) IS NOT TRUE", call(inputs))), ..applied })
    }
}

/// A SQL expression over the stream's fields, as a function, a filter or an aggregator: `Sql("count(DISTINCT doc)")`.
/// It is code, so it must be a literal.
pub struct Sql(pub &'static str);

impl Sql {
    fn applied(self, outputs: usize) -> Applied {
        Applied::new("Sql", None, outputs, move |_| self.0.into())
    }
}

impl From<Sql> for Operation {
    fn from(sql: Sql) -> Self {
        Self(sql.applied(1))
    }
}

impl From<Sql> for Predicate {
    fn from(sql: Sql) -> Self {
        Self(sql.applied(0))
    }
}

impl From<Sql> for Aggregation {
    fn from(sql: Sql) -> Self {
        Self(sql.applied(1))
    }
}
