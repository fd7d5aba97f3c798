//! Storm's WordCount topology, but for its split bolt.

use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};

use hashbrown::HashMap;
use smol_str::SmolStr;
use tine_engine::tuple::*;

/// As in the `tine` binary. Batches are freed on other threads than made them, which the system's allocator does slowly.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A short word lies within its entry, which spares a cache miss.
pub type Counts = HashMap<SmolStr, u64>;

struct Lines {
    lines: Arc<[Value]>,
    total: usize,
    emitted: usize,
    acked: usize,
    began: Option<Instant>,
    done: Sender<Duration>,
}

impl Lines {
    fn emit(&self, line: usize, collector: &mut SpoutCollector) -> Result<(), Failure> {
        collector.emit_tracked(line, &self.lines[line..=line])
    }
}

impl Spout for Lines {
    fn declare_output_fields(&self, declarer: &mut Declarer) {
        declarer.declare(["sentence"]);
    }

    fn next_tuple(&mut self, collector: &mut SpoutCollector) -> Result<(), Failure> {
        if self.emitted < self.total {
            self.began.get_or_insert_with(Instant::now);
            self.emit(self.emitted % self.lines.len(), collector)?;
            self.emitted += 1;
        }
        Ok(())
    }

    fn ack(&mut self, _: MessageId, _: &mut SpoutCollector) -> Result<(), Failure> {
        self.acked += 1;
        if let Some(began) = self.began.filter(|_| self.acked == self.total) {
            self.done.send(began.elapsed())?;
        }
        Ok(())
    }

    fn fail(&mut self, line: MessageId, collector: &mut SpoutCollector) -> Result<(), Failure> {
        self.emit(line.to()?, collector)
    }
}

struct Count(Counts, Sender<Counts>);

impl BasicBolt for Count {
    fn execute(&mut self, tuple: &Tuple, _: &mut BasicCollector) -> Result<(), Failure> {
        let word = tuple.text(0)?;
        match self.0.get_mut(word) {
            Some(count) => *count += 1,
            None => self.0.extend([(word.into(), 1)]),
        }
        Ok(())
    }

    fn cleanup(&mut self) {
        self.1.send(std::mem::take(&mut self.0)).ok();
    }
}

/// Adds the spout `lines` and the bolt `count` around the bolt `split`, and runs them until all lines are acked.
/// Gives the time from the first emit to the last ack.
pub fn count(mut builder: TopologyBuilder, text: &str, passes: usize) -> Result<(Duration, Counts), Failure> {
    let lines: Arc<[Value]> = text.lines().map(Value::from).collect();
    let total = lines.len().checked_mul(passes).filter(|&total| total > 0).ok_or("there is nothing to count")?;
    let ((done, elapsed), (sender, counts)) = (channel(), channel());
    let spout = move || Lines { lines: lines.clone(), total, emitted: 0, acked: 0, began: None, done: done.clone() };
    builder.set_spout("lines", spout, 1);
    builder.set_basic_bolt("count", move || Count(Counts::new(), sender.clone()), 2).fields_grouping("split", ["word"]);

    let cluster = LocalCluster::new();
    let config = Config { max_spout_pending: Some(10_000), ..Config::default() };
    cluster.submit_topology("words", config, builder.create_topology()?)?;
    let elapsed = elapsed.recv()?;
    cluster.kill_topology("words")?;
    Ok((elapsed, counts.try_iter().flatten().collect()))
}

/// `SECONDS WORDS DISTINCT`.
pub fn summary((elapsed, counts): (Duration, Counts)) -> String {
    format!("{:.3} {} {}", elapsed.as_secs_f64(), counts.values().sum::<u64>(), counts.len())
}
