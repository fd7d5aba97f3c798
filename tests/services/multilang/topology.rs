//! Shell spouts and shell bolts in topologies of tuples.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tine_engine::multilang::{ShellBolt, ShellSpout};
use tine_engine::tuple::*;

use super::{component, node_bolt, python, recorded};
use crate::harness::{PATIENCE, Sandbox, until};

#[expect(dead_code, reason = "its main is not called")]
#[path = "../../../examples/rust/word_count.rs"]
mod word_count;

/// Emits each word until it is acked.
struct Words(VecDeque<Value>);

impl Spout for Words {
    fn declare_output_fields(&self, declarer: &mut Declarer) {
        declarer.declare(["word"]);
    }

    fn next_tuple(&mut self, collector: &mut SpoutCollector) -> Result<(), Failure> {
        self.0.pop_front().map_or(Ok(()), |word| collector.emit_tracked(&word, values![&word]))
    }

    fn fail(&mut self, id: MessageId, _: &mut SpoutCollector) -> Result<(), Failure> {
        self.0.push_back(id);
        Ok(())
    }
}

type Delivery = (TaskId, Vec<Value>);

/// Keeps each tuple with the task that got it, and fails the first that starts with `unlucky`.
#[derive(Clone, Default)]
struct Gather {
    seen: Arc<Mutex<Vec<Delivery>>>,
    unlucky: Arc<Mutex<Option<Value>>>,
    task: TaskId,
}

impl Gather {
    fn failing_once(value: impl Into<Value>) -> Self {
        Self { unlucky: Arc::new(Mutex::new(Some(value.into()))), ..Self::default() }
    }

    fn tuples(&self) -> Vec<Vec<Value>> {
        self.seen.lock().unwrap().iter().map(|(_, values)| values.clone()).collect()
    }

    fn add_to<'a>(&self, builder: &'a mut TopologyBuilder) -> BoltDeclarer<'a> {
        let gather = self.clone();
        builder.set_basic_bolt("gather", move || gather.clone(), 3)
    }
}

impl BasicBolt for Gather {
    fn prepare(&mut self, context: &Context) -> Result<(), Failure> {
        self.task = context.task_id();
        Ok(())
    }

    fn execute(&mut self, tuple: &Tuple, _: &mut BasicCollector) -> Result<(), Failure> {
        if self.unlucky.lock().unwrap().take_if(|value| *value == tuple.values()[0]).is_some() {
            return Err("unlucky".into());
        }
        self.seen.lock().unwrap().push((self.task, tuple.values().into()));
        Ok(())
    }
}

fn words(words: &[impl AsRef<str>]) -> TopologyBuilder {
    let words: VecDeque<Value> = words.iter().map(|word| word.as_ref().into()).collect();
    let mut builder = TopologyBuilder::new();
    builder.set_spout("words", move || Words(words.clone()), 1);
    builder
}

/// No tuple times out, so only a `fail` can have one replayed.
fn submit(builder: TopologyBuilder) -> Result<LocalCluster, TopologyError> {
    let (cluster, config) = (LocalCluster::new(), Config { message_timeout: 2 * PATIENCE, ..Config::default() });
    cluster.submit_topology("test", config, builder.create_topology()?).map(|()| cluster)
}

fn run_until_acked(builder: TopologyBuilder, trees: usize) -> Stats {
    let cluster = submit(builder).unwrap();
    until("all are acked", || cluster.stats("test").unwrap()["words"].acked == trees as u64);
    cluster.kill_topology("test").unwrap()
}

#[test]
#[ignore = "needs pystorm; run tests/services/run"]
fn a_bolt_that_dies_hangs_or_prints_junk_is_restarted_and_its_tuples_fail() {
    let (sandbox, gather) = (Sandbox::new(), Gather::failing_once("W999"));
    let mut all: Vec<_> = (0..3000).map(|n| format!("w{n}")).collect();
    for (at, mood) in [(1500, "die"), (1700, "raise"), (1900, "junk"), (2100, "wide"), (2999, "hang")] {
        all[at] = format!("{mood} once");
    }
    let (mut builder, command) = (words(&all), component("Moody", &sandbox));
    (builder.set_bolt("moody", move || ShellBolt::new(&command[..]).declare(["word"]), 1))
        .shuffle_grouping("words")
        .add_configuration("topology.subprocess.timeout.secs", 4);
    gather.add_to(&mut builder).shuffle_grouping("moody");
    let errors = run_until_acked(builder, all.len())["moody"].errors.join("\n");
    let seen = gather.tuples();
    assert!(all.iter().all(|word| seen.contains(&vec![word.to_uppercase().into()])));
    for cause in ["SIGKILL", "no such word", "\"Hello from a stray print\"", "but got [1,2]", "not answer within 4s"] {
        assert!(errors.contains(cause), "{cause} is not in {errors}");
    }
}

#[test]
#[ignore = "needs pystorm; run tests/services/run"]
fn a_batching_bolt_holds_any_number_of_tuples_until_a_tick() {
    let (sandbox, gather) = (Sandbox::new(), Gather::failing_once("b"));
    let (mut builder, command) = (words(&["a", "b", "a"].repeat(1000)), component("Summing", &sandbox));
    (builder.set_bolt("sum", move || ShellBolt::new(&command[..]).declare(["word", "count"]), 2))
        .fields_grouping("words", ["word"])
        .set_tick_period(Duration::from_millis(300));
    gather.add_to(&mut builder).global_grouping("sum");
    let stats = run_until_acked(builder, 3000);
    let mut sums = BTreeMap::new();
    for tuple in gather.tuples() {
        *sums.entry(tuple[0].as_text().unwrap().to_owned()).or_insert(0) += tuple[1].as_int().unwrap();
    }
    assert_eq!(sums, BTreeMap::from([("a".into(), 2000), ("b".into(), 1000)]));
    assert!(stats["words"].failed > 0 && stats["sum"].errors.is_empty(), "{stats:?}");
}

#[test]
#[ignore = "needs pystorm; run tests/services/run"]
fn a_bolt_learns_task_ids_and_emits_directly_on_named_streams() {
    let (sandbox, gather) = (Sandbox::new(), Gather::default());
    let all: Vec<_> = (0..1000).map(|n| n.to_string()).collect();
    let (mut builder, command) = (words(&all), component("Routing", &sandbox));
    let routing = move || {
        ShellBolt::new(&command[..]).declare_stream("words", ["word"]).declare_direct_stream("direct", ["task"])
    };
    builder.set_bolt("route", routing, 1).shuffle_grouping("words");
    gather.add_to(&mut builder).fields_grouping(("route", "words"), ["word"]).direct_grouping(("route", "direct"));
    run_until_acked(builder, all.len());
    let mut balances = BTreeMap::new();
    for (task, values) in gather.seen.lock().unwrap().iter() {
        assert!(values[0].as_int().is_none_or(|named| named == i64::from(*task)));
        *balances.entry(*task).or_insert(0) += if values[0].as_int().is_some() { -1 } else { 1 };
    }
    assert_eq!((gather.tuples().len(), balances.into_values().collect()), (2000, vec![0, 0, 0]));
}

#[test]
#[ignore = "needs Node; run tests/services/run"]
fn a_bolt_in_javascript_anchors_its_tuples() {
    let (mut builder, gather) = (words(&["stop"]), Gather::failing_once("pots"));
    builder.set_bolt("reverse", || ShellBolt::new(&node_bolt()[..]).declare(["word"]), 2).shuffle_grouping("words");
    gather.add_to(&mut builder).shuffle_grouping("reverse");
    assert_eq!(run_until_acked(builder, 1)["words"].failed, 1);
    assert_eq!(gather.tuples(), [values!["pots"]]);
}

#[test]
#[ignore = "needs pystorm; run tests/services/run"]
fn a_spout_hears_of_acks_and_fails_and_is_restarted() {
    let (sandbox, gather, mut builder) = (Sandbox::new(), Gather::failing_once(200), TopologyBuilder::new());
    let command = component("Numbers", &sandbox);
    builder.set_spout("numbers", move || ShellSpout::new(&command[..]).declare(["n", "name"]), 1);
    gather.add_to(&mut builder).shuffle_grouping("numbers");
    let cluster = submit(builder).unwrap();
    until("all are acked", || recorded(&sandbox, "acked").len() >= 300);
    assert!(cluster.kill_topology("test").unwrap()["numbers"].errors[0].contains("SIGKILL"));
    assert_eq!((recorded(&sandbox, "acked"), recorded(&sandbox, "failed")), ((0..300).collect(), vec![200]));
    let seen = gather.tuples();
    assert!((0..300).all(|n| seen.contains(&values![n, format!("é{n}")].to_vec())));
}

#[test]
#[ignore = "needs pystorm; run tests/services/run"]
fn a_bolt_that_cannot_get_ready_fails_the_submission() {
    let sandbox = Sandbox::new();
    for (command, cause) in [(component("Unready", &sandbox), "the model is missing"), ("echo Hi".into(), "\"Hi\"")] {
        let mut builder = words(&["a"]);
        builder.set_bolt("bolt", move || ShellBolt::new(&command[..]), 1).shuffle_grouping("words");
        let error = submit(builder).err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
#[ignore = "needs pystorm; run tests/services/run"]
fn the_word_count_example_counts_words() {
    let text = "the cow jumped  over the moon\n\nthe man";
    let counted = word_count::count_words(&format!("'{}'", python()), text, 500).unwrap();
    assert!(counted.ends_with(" 4000 6"), "{counted}");
}
