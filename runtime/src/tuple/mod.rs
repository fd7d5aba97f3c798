//! Storm's core API: spouts and bolts that handle one tuple at a time, with guaranteed processing.
//!
//! Wire components with a [`TopologyBuilder`] and submit the result to a [`LocalCluster`]. Each task
//! is a timely worker on a thread of its own. Nothing here is committed to disk: a tuple that a
//! spout emits with a [`MessageId`] is processed at least once, provided the spout replays it on
//! [`Spout::fail`].
//!
//! ```
//! use std::sync::mpsc::{Sender, channel};
//! use tine_runtime::tuple::*;
//!
//! struct Names(Vec<&'static str>);
//!
//! impl Spout for Names {
//!     fn declare_output_fields(&self, declarer: &mut Declarer) {
//!         declarer.declare(["name"]);
//!     }
//!
//!     fn next_tuple(&mut self, collector: &mut SpoutCollector) -> Result<(), Failure> {
//!         self.0.pop().map_or(Ok(()), |name| collector.emit(values![name]))
//!     }
//! }
//!
//! struct Greet(Sender<String>);
//!
//! impl BasicBolt for Greet {
//!     fn execute(&mut self, tuple: &Tuple, _: &mut BasicCollector) -> Result<(), Failure> {
//!         Ok(self.0.send(format!("hello, {}", tuple.text("name")?))?)
//!     }
//! }
//!
//! let (sender, greetings) = channel();
//! let mut builder = TopologyBuilder::new();
//! builder.set_spout("names", || Names(vec!["golda"]), 1);
//! builder.set_basic_bolt("greet", move || Greet(sender.clone()), 2).shuffle_grouping("names");
//! let cluster = LocalCluster::new();
//! cluster.submit_topology("greetings", Config::default(), builder.create_topology()?)?;
//! assert_eq!(greetings.recv()?, "hello, golda");
//! # Ok::<(), Failure>(())
//! ```

mod acker;
mod bolt_task;
mod builder;
mod cluster;
mod collector;
mod component;
mod config;
mod context;
mod dataflow;
mod error;
mod grouping;
mod input;
mod mail;
mod outbox;
mod run;
mod spout_task;
mod stats;
mod supervisor;
mod topology;
mod turn;
mod value;

pub use builder::{BoltDeclarer, SpoutDeclarer, TopologyBuilder};
pub use cluster::LocalCluster;
pub use collector::{BasicCollector, Collector, SpoutCollector};
pub use component::{BasicBolt, Bolt, Declarer, Spout};
pub use config::Config;
pub use context::Context;
pub use error::TopologyError;
pub use grouping::{CustomGrouping, Grouping};
pub use input::{Field, Tuple};
pub use stats::{ComponentStats, Stats};
pub use topology::{Stream, StreamId, Subscription, Topology};
pub use value::{Object, Value};

pub use crate::{Failure, Waker, values};

/// One instance of a component. Tasks are numbered from 1, and ticks come from task -1.
pub type TaskId = i32;

/// A spout's own name for a tuple, which it gets back in [`Spout::ack`] or [`Spout::fail`].
pub type MessageId = Value;

/// The stream that is meant wherever none is named.
pub const DEFAULT_STREAM: &str = "default";
/// The component that ticks come from.
pub const SYSTEM_COMPONENT: &str = "__system";
/// The stream that ticks come on.
pub const TICK_STREAM: &str = "__tick";
