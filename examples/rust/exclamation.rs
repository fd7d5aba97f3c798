//! Storm's ExclamationTopology: names pass through two bolts that each append `!!!`.

use std::sync::mpsc::{Sender, channel};

use tine_engine::tuple::*;

const NAMES: [&str; 5] = ["nathan", "mike", "jackson", "golda", "bertels"];

struct Names(Vec<&'static str>);

impl Spout for Names {
    fn declare_output_fields(&self, declarer: &mut Declarer) {
        declarer.declare(["word"]);
    }

    fn next_tuple(&mut self, collector: &mut SpoutCollector) -> Result<(), Failure> {
        self.0.pop().map_or(Ok(()), |name| collector.emit_tracked(name, values![name]))
    }

    fn fail(&mut self, name: MessageId, collector: &mut SpoutCollector) -> Result<(), Failure> {
        collector.emit_tracked(&name, values![&name])
    }
}

struct Exclaim;

impl Bolt for Exclaim {
    fn declare_output_fields(&self, declarer: &mut Declarer) {
        declarer.declare(["word"]);
    }

    fn execute(&mut self, tuple: Tuple, collector: &mut Collector) -> Result<(), Failure> {
        collector.emit(&[&tuple], values![format!("{}!!!", tuple.text("word")?)])?;
        collector.ack(tuple);
        Ok(())
    }
}

struct Report(Sender<String>);

impl BasicBolt for Report {
    fn execute(&mut self, tuple: &Tuple, _: &mut BasicCollector) -> Result<(), Failure> {
        Ok(self.0.send(tuple.text("word")?.into())?)
    }
}

fn exclaim() -> Result<Vec<String>, Failure> {
    let (sender, results) = channel();
    let mut builder = TopologyBuilder::new();
    builder.set_spout("word", || Names(NAMES.into()), 1);
    builder.set_bolt("exclaim1", || Exclaim, 3).shuffle_grouping("word");
    builder.set_bolt("exclaim2", || Exclaim, 2).shuffle_grouping("exclaim1");
    builder.set_basic_bolt("report", move || Report(sender.clone()), 1).global_grouping("exclaim2");

    let cluster = LocalCluster::new();
    cluster.submit_topology("exclamation", Config::default(), builder.create_topology()?)?;
    let mut words: Vec<_> = results.iter().take(NAMES.len()).collect();
    cluster.kill_topology("exclamation")?;
    words.sort();
    Ok(words)
}

fn main() -> Result<(), Failure> {
    println!("{}", exclaim()?.join("\n"));
    Ok(())
}

#[test]
fn each_name_gets_six_marks() {
    assert_eq!(exclaim().unwrap(), ["bertels!!!!!!", "golda!!!!!!", "jackson!!!!!!", "mike!!!!!!", "nathan!!!!!!"]);
}
