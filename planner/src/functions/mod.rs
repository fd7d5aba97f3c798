//! Every function that a script can call: DataFusion's, and Tine's own in place of some.

mod aggregates;
pub(crate) mod arithmetic;
mod format;
mod json;
mod native;
mod text;
mod user;

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, TimeUnit};
use datafusion_common::config::ConfigOptions;
use datafusion_expr::{AggregateUDF, ScalarUDF, Volatility, WindowUDF};

pub(crate) use aggregates::{ONLY, SINGLE};
pub(crate) use user::{Bound, user_aggregate, user_call};
pub use user::{Declaration, Registered};

macro_rules! by_name {
    ($functions:expr) => {
        LazyLock::new(|| {
            let mut named = BTreeMap::new();
            for function in $functions {
                for name in function.aliases().iter().map(String::as_str).chain([function.name()]) {
                    named.insert(name.to_string(), function.clone());
                }
            }
            named
        })
    };
}

static SCALARS: LazyLock<BTreeMap<String, Arc<ScalarUDF>>> = by_name!(
    datafusion_functions::all_default_functions()
        .into_iter()
        .chain(datafusion_functions_nested::all_default_nested_functions())
        .chain(
            [text::all(), json::all(), arithmetic::all(), vec![format::to_char(), aggregates::only_value()], clock()]
                .concat()
        )
);
static AGGREGATES: LazyLock<BTreeMap<String, Arc<AggregateUDF>>> =
    by_name!(datafusion_functions_aggregate::all_default_aggregate_functions().into_iter().chain(aggregates::all()));
static WINDOWS: LazyLock<BTreeMap<String, Arc<WindowUDF>>> =
    by_name!(datafusion_functions_window::all_default_window_functions());

static OPTIONS: LazyLock<Arc<ConfigOptions>> = LazyLock::new(|| {
    let mut options = ConfigOptions::new();
    options.sql_parser.parse_float_as_decimal = true;
    options.sql_parser.collect_spans = true;
    // As in PostgreSQL, a LIMIT outside a subquery follows the ORDER BY within it.
    options.sql_parser.enable_subquery_sort_elimination = false;
    options.optimizer.enable_physical_uncorrelated_scalar_subquery = false;
    Arc::new(options)
});

pub(crate) const NOW: &str = "now";
pub(crate) const PROCTIME: &str = "proctime";

pub fn scalar(name: &str) -> Option<Arc<ScalarUDF>> {
    SCALARS.get(name).cloned()
}

pub fn aggregate(name: &str) -> Option<Arc<AggregateUDF>> {
    AGGREGATES.get(name).cloned()
}

pub(crate) fn window(name: &str) -> Option<Arc<WindowUDF>> {
    WINDOWS.get(name).cloned()
}

/// One of the functions that are always there.
pub(crate) fn builtin(name: &str) -> Arc<ScalarUDF> {
    scalar(name).unwrap_or_else(|| unreachable!("{name} is built in"))
}

pub(crate) fn names<'a>() -> impl Iterator<Item = &'a str> {
    SCALARS.keys().chain(AGGREGATES.keys()).chain(WINDOWS.keys()).map(String::as_str)
}

pub(crate) fn is_volatile(name: &str) -> bool {
    scalar(name).is_some_and(|function| function.signature().volatility == Volatility::Volatile)
}

/// The settings under which DataFusion plans and evaluates for Tine.
pub fn options() -> &'static Arc<ConfigOptions> {
    &OPTIONS
}

pub fn timestamp_type(zoned: bool) -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, zoned.then(|| "+00:00".into()))
}

/// DataFusion would fold its own `now()` while planning. Lowering turns these into the batch's clock.
fn clock() -> Vec<Arc<ScalarUDF>> {
    let reading = |name| {
        native::Native {
            name,
            volatility: if name == NOW { Volatility::Stable } else { Volatility::Volatile },
            coerce: |arguments| arguments.is_empty().then(Vec::new),
            returns: |_| timestamp_type(true),
            invoke: |_, _| datafusion_common::exec_err!("the clock is not known while planning"),
        }
        .into()
    };
    vec![reading(NOW), reading(PROCTIME)]
}
