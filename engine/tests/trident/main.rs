//! The Trident builder, through the public API.

mod builder;
mod failures;
mod outside;
mod storm;

use std::sync::Arc;

use tine_engine::trident::{DataType, FixedBatchSpout, TridentTopology};
use tine_engine::{Arguments, Engine, Options, Outcome, Rows, Topology};

const TEXT: DataType = DataType::Utf8;
const INT: DataType = DataType::Int64;

fn sentences(batch_size: usize, sentences: &[&str]) -> FixedBatchSpout {
    FixedBatchSpout::new([("sentence", TEXT)], batch_size, sentences)
}

/// Runs it until its input is read.
fn run(topology: TridentTopology) -> Arc<Topology> {
    let running = Engine::scratch(Options::default()).submit_topology("t", topology.build().unwrap()).unwrap();
    running.flush().unwrap();
    running
}

fn sorted(rows: &Rows) -> String {
    let mut rows: Vec<serde_json::Value> = serde_json::from_str(&rows.to_json_arrays()).unwrap();
    rows.sort_by_key(ToString::to_string);
    serde_json::to_string(&rows).unwrap()
}

fn call(topology: &Topology, function: &str, arguments: &str) -> String {
    sorted(&topology.call(function, Arguments::Text(arguments)).unwrap())
}

fn stored(topology: &Topology, state: &str) -> String {
    let Some(Outcome::Rows(rows)) = topology.execute(&format!("SELECT * FROM {state}")).unwrap().pop() else {
        panic!("a SELECT gives rows")
    };
    sorted(&rows)
}
