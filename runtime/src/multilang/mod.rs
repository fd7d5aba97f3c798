//! Storm's multilang protocol: spouts and bolts that are programs in any language, and speak JSON on their standard
//! input and output.
//!
//! [`ShellSpout`] and [`ShellBolt`] are components of a [topology of tuples](crate::tuple). [`ShellFunction`] runs a
//! bolt within a transaction. No program outlives this process, however that ends.
//!
//! ```
//! use tine_runtime::multilang::{Program, ShellBolt, ShellSpout};
//! use tine_runtime::tuple::TopologyBuilder;
//!
//! let split = Program::new("python3 split_sentence.py").directory("examples/multilang");
//! let mut builder = TopologyBuilder::new();
//! builder.set_spout("sentences", || ShellSpout::new("node sentences.js").declare(["sentence"]), 1);
//! builder.set_bolt("split", move || ShellBolt::new(split.clone()).declare(["word"]), 4).shuffle_grouping("sentences");
//! // The programs start when the topology is submitted.
//! let topology = builder.create_topology()?;
//! # Ok::<(), tine_runtime::Failure>(())
//! ```

mod bolt;
mod child;
mod component;
mod function;
mod inputs;
mod process;
mod spout;
mod turns;
mod wire;

pub use bolt::ShellBolt;
pub use child::{Handshake, Log, Trouble};
pub use component::Shell;
pub use function::ShellFunction;
pub use process::Program;
pub use spout::ShellSpout;
pub use turns::{Order, SpoutChild};
pub use wire::Emit;
