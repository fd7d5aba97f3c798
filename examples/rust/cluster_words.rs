//! A Trident topology with an operation of its own, for a cluster. It counts the words of the lines sent to
//! `/ingest/lines`, by their first letters.
//!
//! ```console
//! $ cargo build --release --package tine-server --example cluster_words
//! $ tine submit target/release/examples/cluster_words --server localhost:8080 -n 3
//! ```

use tine_engine::trident::{BuiltTopology, Connector, Count, DataType, MapGet, TridentTopology, function};
use tine_engine::{Emitter, Failure, Job, Tuple};
use tine_server::Worker;

fn initials(tuple: &Tuple, out: &mut Emitter) -> Result<(), Failure> {
    let words = tuple.text(0).unwrap_or_default().split_whitespace();
    words.filter_map(|word| word.chars().next()).for_each(|initial| out.emit([initial.to_lowercase().to_string()]));
    Ok(())
}

fn topology() -> Result<BuiltTopology, Failure> {
    let topology = TridentTopology::new();
    let counts = topology
        .new_stream("lines", Connector::new("http").field("line", DataType::Utf8))
        .each(["line"], function("initials", &[DataType::Utf8], initials), ["initial"])
        .group_by(["initial"])
        .persistent_aggregate("counts", [], Count, ["count"]);
    topology.new_drpc_stream("initial").state_query(&counts, ["args"], MapGet, ["count"]);
    Ok(topology.build()?)
}

fn main() -> Result<(), Failure> {
    let worker = Worker::launched()?.ok_or("this program runs on a cluster: give it to tine submit")?;
    worker.run(|_engine| Ok(Some(Job::Trident(topology()?))))
}
