//! Storm's WordCount topology, but for its split bolt.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};

use tine_engine::tuple::*;

/// Emits each line as a tracked tuple, so many times over, and says how long it took until all were acked.
struct Sentences {
    lines: Arc<[Value]>,
    total: usize,
    emitted: usize,
    acked: usize,
    start: Option<Instant>,
    done: Sender<Duration>,
}

impl Sentences {
    fn emit(&self, number: usize, collector: &mut SpoutCollector) -> Result<(), Failure> {
        collector.emit_tracked(number, values![&self.lines[number % self.lines.len()]])
    }
}

impl Spout for Sentences {
    fn declare_output_fields(&self, declarer: &mut Declarer) {
        declarer.declare(["sentence"]);
    }

    fn next_tuple(&mut self, collector: &mut SpoutCollector) -> Result<(), Failure> {
        if self.emitted < self.total {
            self.start.get_or_insert_with(Instant::now);
            self.emit(self.emitted, collector)?;
            self.emitted += 1;
        }
        Ok(())
    }

    fn ack(&mut self, _: MessageId, _: &mut SpoutCollector) -> Result<(), Failure> {
        self.acked += 1;
        if self.acked == self.total {
            self.done.send(self.start.ok_or("nothing was emitted")?.elapsed())?;
        }
        Ok(())
    }

    fn fail(&mut self, id: MessageId, collector: &mut SpoutCollector) -> Result<(), Failure> {
        self.emit(id.to()?, collector)
    }
}

/// Hands over its counts when the topology is killed.
struct Count {
    counts: HashMap<Value, u64>,
    result: Sender<HashMap<Value, u64>>,
}

impl BasicBolt for Count {
    fn execute(&mut self, tuple: &Tuple, _: &mut BasicCollector) -> Result<(), Failure> {
        *self.counts.entry(tuple.get(0)?.clone()).or_default() += 1;
        Ok(())
    }

    fn cleanup(&mut self) {
        _ = self.result.send(std::mem::take(&mut self.counts));
    }
}

/// It is displayed as `SECONDS WORDS DISTINCT`.
pub struct Counted {
    /// From the first emit to the last ack.
    pub time: Duration,
    pub words: u64,
    pub distinct: usize,
}

impl fmt::Display for Counted {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:.6} {} {}", self.time.as_secs_f64(), self.words, self.distinct)
    }
}

/// The text of `FILE`, and `PASSES`.
pub fn arguments() -> Result<(String, usize), Failure> {
    let [file, passes] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("the arguments are FILE PASSES".into());
    };
    let text = std::fs::read_to_string(file).map_err(|error| format!("cannot read {file}: {error}"))?;
    Ok((text, passes.parse().map_err(|_| format!("PASSES must be a whole number, not {passes}"))?))
}

/// Adds the spout `sentences` and the bolt `count` around the bolt `split`, and runs them until all lines are acked.
pub fn run(mut builder: TopologyBuilder, text: &str, passes: usize) -> Result<Counted, Failure> {
    let lines: Arc<[Value]> = text.lines().map(Value::from).collect();
    let total = lines.len().checked_mul(passes).filter(|&total| total > 0).ok_or("there is nothing to count")?;
    let ((done, time), (result, results)) = (channel(), channel());
    let sentences =
        move || Sentences { lines: lines.clone(), total, emitted: 0, acked: 0, start: None, done: done.clone() };
    builder.set_spout("sentences", sentences, 1).set_max_spout_pending(5000);
    let count = move || Count { counts: HashMap::new(), result: result.clone() };
    builder.set_basic_bolt("count", count, 1).fields_grouping("split", ["word"]);

    let cluster = LocalCluster::new();
    cluster.submit_topology("word-count", Config::default(), builder.create_topology()?)?;
    let time = time.recv()?;
    cluster.kill_topology("word-count")?;
    let counts: Vec<(Value, u64)> = results.try_iter().flatten().collect();
    Ok(Counted { time, words: counts.iter().map(|(_, count)| count).sum(), distinct: counts.len() })
}
