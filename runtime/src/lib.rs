//! Spouts, bolts and groupings, run as a timely dataflow in micro-batch transactions.
//!
//! Describe a [`Topology`], then start an [`Executor`] on it. Every worker thread runs a copy of
//! each bolt. A txid is a timely timestamp: a bolt is fed one txid at a time, is told when that
//! txid is complete, and only then writes its state. All workers' writes and the spouts' positions
//! then commit together, off the worker threads, while the next txid runs.

mod batch;
mod bolt;
mod committer;
pub mod crew;
mod error;
mod executor;
mod feed;
mod graph;
mod grouping;
mod inline;
mod meter;
pub mod multilang;
mod pace;
mod parcel;
mod spooled;
mod spout;
mod spout_set;
mod stage;
mod stop;
mod topology;
mod transaction;
pub mod tuple;
mod worker;

pub use batch::Batch;
pub use bolt::{Bolt, Reject};
pub use committer::Observer;
pub use error::{Error, Failure};
pub use executor::{Executor, Goal, Progress, Settings};
pub use graph::Collector;
pub use grouping::Grouping;
pub use inline::Inline;
pub use meter::{Activity, Readings};
pub use spooled::Waiting;
pub use spout::{Backlog, Cut, Elsewhere, Health, Idle, Next, Output, Positions, Split, Spout, Waker};
pub use stop::Stop;
pub use topology::{BoltSpec, NodeId, SpoutSpec, Topology};
pub use transaction::{Clock, SpoutBatch, Transaction, system_clock};
