//! Trident's builder. It writes the statements of the pipeline language, so a topology has the plans of its script.
//!
//! ```
//! use tine_engine::trident::{Count, DataType, FixedBatchSpout, MapGet, Split, TridentTopology};
//! use tine_engine::{Arguments, Engine, Options};
//!
//! let spout = FixedBatchSpout::new([("sentence", DataType::Utf8)], 3, ["to be or not", "to be"]);
//! let topology = TridentTopology::new();
//! let counts = topology
//!     .new_stream("sentences", spout)
//!     .each(["sentence"], Split, ["word"])
//!     .group_by(["word"])
//!     .persistent_aggregate("counts", [], Count, ["count"]);
//! topology.new_drpc_stream("count").state_query(&counts, ["args"], MapGet, ["count"]);
//!
//! let engine = Engine::scratch(Options::default());
//! let running = engine.submit_topology("words", topology.build()?)?;
//! running.flush()?;
//! assert_eq!(running.call("count", Arguments::Text("be"))?.to_json_arrays(), r#"[["be",2]]"#);
//! # Ok::<(), tine_engine::Error>(())
//! ```

mod batches;
mod builder;
mod collector;
mod input;
mod map_state;
mod operations;
mod persist;
mod shared;
mod spout;
mod state;
mod stream;
mod submit;
mod supplied;
mod text;

pub use arrow::datatypes::DataType;
pub use batches::{ChainedAgg, JoinType, Window};
pub use builder::TridentTopology;
pub use collector::BatchCollector;
pub use input::{Connector, FixedBatchSpout, Input};
pub use map_state::{BackingMap, Key, OpaqueMap, OpaqueValue, TransactionalMap, TransactionalValue};
pub use operations::{
    Aggregation, Count, Equals, FilterNull, Max, Min, Negate, Operation, Predicate, Split, Sql, StringLength, Sum,
    aggregator, combiner, filter, function, reducer,
};
pub use persist::{State, StateUpdater};
pub use spout::{OpaqueSpout, TransactionalSpout};
pub use state::QueryFunction::{self, MapGet, SnapshotGet, TupleCollectionGet};
pub use state::{StateSpec, TridentState};
pub use stream::{FirstN, Stream};
pub use submit::BuiltTopology;
pub(crate) use supplied::Supplied;
pub use tine_runtime::Failure;
