//! Tine as a library: run scripts, keep their views current, and answer calls from them.
//!
//! Methods block, unless they are `async` or end in `_quickly`; [`unblock`] makes any of them async. Add functions of
//! your own with [`Engine::register_function`] and its like, and rows with [`Topology::push`].
//!
//! ```
//! use tine_engine::{Arguments, Engine, Options};
//!
//! let engine = Engine::scratch(Options::default());
//! let topology = engine.topology("words")?;
//! topology.execute(
//!     "CREATE TABLE lines (line TEXT);
//!      counts = lines |> each(split(line) AS word) |> groupBy(word) |> persistentAggregate(count() AS n);
//!      CREATE DRPC how_many AS SELECT n FROM counts WHERE word = $args;
//!      INSERT INTO lines VALUES ('to be or not to be');",
//! )?;
//! assert_eq!(topology.call("how_many", Arguments::Text("be"))?.to_json_arrays(), "[[2]]");
//! # Ok::<(), tine_engine::Error>(())
//! ```

#![warn(missing_docs)]

mod bolts;
mod call;
mod catalog;
mod change_log;
mod crew;
mod embed;
mod engine;
mod error;
mod evaluate;
mod functions;
mod layout;
mod options;
mod presenter;
mod publishing;
mod rejects;
mod row;
mod rows;
mod script;
mod session;
mod sources;
mod sqlstate;
mod topology;
pub mod trident;
mod wiring;

pub use arrow;
pub use call::Arguments;
pub use crew::Job;
pub use embed::{Updates, unblock};
pub use engine::Engine;
pub use error::{Error, Result, unknown};
pub use functions::{
    Aggregator, CombinerAggregator, Datum, Emitter, Field, Filter, Function, Functions, ReducerAggregator, Tuple,
    Values,
};
pub use options::{Event, Listener, Options, WORKERS_MAX, parse_size};
pub use rows::{Rows, Style};
pub use script::{Candidate, Outcome, Script, owner_of, split_statements};
pub use session::{Phase, Prepared, Quick, Reply, Session};
pub use tine_connectors::encode::Csv;
pub use tine_planner::{Column, Kind, Parameters, nearest, parse_array, parse_interval, type_name};
pub use tine_runtime::multilang;
pub use tine_runtime::tuple;
pub use tine_runtime::{Activity, Clock, Failure, Progress, Reject, Stop};
pub use topology::{Component, Described, Ingested, Receipt, Report, Status, Subscription, Topology, Update};
