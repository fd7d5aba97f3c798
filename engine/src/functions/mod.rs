//! Users' own functions: what they implement, and how the engine holds and runs them.

pub(crate) mod datum;
pub(crate) mod fold;
mod registry;
pub(crate) mod scalar;
pub(crate) mod shell;
mod tuple;

use std::panic::{AssertUnwindSafe, catch_unwind};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Failure;
pub use datum::Datum;
pub(crate) use registry::Code;
pub use registry::Functions;
pub use tuple::{Emitter, Field, Tuple, Values};

/// Gives any number of tuples for each one: Trident's `Function`, and a table function in SQL.
///
/// A closure `|tuple: &Tuple, out: &mut Emitter| { …; Ok(()) }` is one.
pub trait Function: Send + Sync {
    /// An error or a panic sends the row to `tine_rejects`.
    fn execute(&self, tuple: &Tuple, collector: &mut Emitter) -> Result<(), Failure>;
}

impl<F: Fn(&Tuple, &mut Emitter) -> Result<(), Failure> + Send + Sync> Function for F {
    fn execute(&self, tuple: &Tuple, collector: &mut Emitter) -> Result<(), Failure> {
        self(tuple, collector)
    }
}

/// Says which tuples to keep. A closure `|tuple: &Tuple| …` is one.
pub trait Filter: Send + Sync {
    /// A panic sends the row to `tine_rejects`.
    fn is_keep(&self, tuple: &Tuple) -> bool;
}

impl<F: Fn(&Tuple) -> bool + Send + Sync> Filter for F {
    fn is_keep(&self, tuple: &Tuple) -> bool {
        self(tuple)
    }
}

/// An aggregate whose partial results can be combined in any order, so each worker combines its own rows first.
pub trait CombinerAggregator: Send + Sync {
    /// What is stored for each group, with postcard. That format has no field names, so it takes no untagged enums.
    type Value: Serialize + DeserializeOwned + Into<Datum>;

    /// The value of one tuple.
    fn init(&self, tuple: &Tuple) -> Self::Value;

    /// It must be associative and commutative.
    fn combine(&self, a: Self::Value, b: Self::Value) -> Self::Value;

    /// The value of no tuples. Combining it changes nothing.
    fn zero(&self) -> Self::Value;
}

/// An aggregate that takes a group's tuples one by one, in their order of arrival.
pub trait ReducerAggregator: Send + Sync {
    /// What is stored for each group, as for a [`CombinerAggregator`].
    type Value: Serialize + DeserializeOwned + Into<Datum>;

    /// The value of no tuples.
    fn init(&self) -> Self::Value;

    /// The value with one more tuple.
    fn reduce(&self, current: Self::Value, tuple: &Tuple) -> Self::Value;
}

/// An aggregate of one batch or window that gives any number of tuples. Its state is never stored.
pub trait Aggregator: Send + Sync {
    /// What it keeps while it goes through a group.
    type State;

    /// Starts a group.
    fn init(&self) -> Self::State;

    /// Takes the group's next tuple, in their order of arrival.
    fn aggregate(&self, state: &mut Self::State, tuple: &Tuple, collector: &mut Emitter);

    /// Ends the group.
    fn complete(&self, state: Self::State, collector: &mut Emitter);
}

/// Runs a user's code, and gives what it says if it panics.
pub(crate) fn guarded<T>(run: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(run)).map_err(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        format!("it panicked: {}", message.unwrap_or("no message"))
    })
}

/// The reason of a reject.
pub(crate) fn blame(name: &str, reason: impl std::fmt::Display) -> String {
    format!("{name}() failed: {reason}")
}
