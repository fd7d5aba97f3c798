//! State stays exact while spouts and stores fail, and the engine is dropped without a stop.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Condvar, Mutex};

use serde_json::json;
use tine_engine::trident::*;
use tine_engine::{Engine, Options, Rows};

use crate::outside::Store;
use crate::{INT, call, stored};

const NUMBERS: i64 = 1000;
const KEYS: i64 = 7;

/// Seeded failures. The default has none.
#[derive(Clone, Default)]
pub struct Dice(Option<Arc<Mutex<(fastrand::Rng, Failures)>>>);

type Failures = BTreeMap<&'static str, usize>;
type Bounds = BTreeMap<u64, Range<i64>>;
type Txid = (u64, Vec<i64>);

impl Dice {
    pub fn below(&self, bound: i64) -> i64 {
        self.0.as_ref().map_or(1, |dice| dice.lock().unwrap().0.i64(0..bound))
    }

    pub fn roll(&self, call: &'static str) -> Result<(), Failure> {
        if self.below(12) > 0 {
            return Ok(());
        }
        *self.0.as_ref().unwrap().lock().unwrap().1.entry(call).or_default() += 1;
        Err(format!("{call} failed").into())
    }
}

/// Emits the numbers below `NUMBERS`, in batches of random sizes.
#[derive(Clone, Default)]
struct Numbers {
    dice: Dice,
    /// The bounds that each batch was first emitted with.
    emitted: Arc<(Mutex<Bounds>, Condvar)>,
    succeeded: Arc<Mutex<u64>>,
}

impl Numbers {
    fn bounds(&self, previous: Option<Range<i64>>) -> Option<Range<i64>> {
        let start = previous.map_or(0, |previous| previous.end);
        (start < NUMBERS).then(|| start..NUMBERS.min(start + 1 + self.dice.below(30)))
    }

    /// Gives the bounds of the batch's first attempt.
    fn emit(&self, batch: u64, bounds: Range<i64>, out: &mut BatchCollector) -> Result<Range<i64>, Failure> {
        assert!(batch > *self.succeeded.lock().unwrap(), "batch {batch} was emitted after its success");
        let first = self.emitted.0.lock().unwrap().entry(batch).or_insert(bounds.clone()).clone();
        self.emitted.1.notify_all();
        bounds.for_each(|number| out.emit([number % KEYS, number]));
        self.dice.roll("emit_batch").map(|()| first)
    }
}

impl TransactionalSpout for Numbers {
    type Metadata = Range<i64>;

    fn output_fields(&self) -> Vec<(&str, DataType)> {
        vec![("key", INT), ("number", INT)]
    }

    fn initialize_transaction(&mut self, _: u64, previous: Option<Range<i64>>) -> Result<Option<Range<i64>>, Failure> {
        self.dice.roll("initialize_transaction").map(|()| self.bounds(previous))
    }

    fn emit_batch(&mut self, batch: u64, bounds: Range<i64>, out: &mut BatchCollector) -> Result<(), Failure> {
        assert_eq!(self.emit(batch, bounds.clone(), out)?, bounds, "batch {batch} changed");
        Ok(())
    }

    fn success(&mut self, batch: u64) {
        *self.succeeded.lock().unwrap() = batch;
    }
}

impl OpaqueSpout for Numbers {
    type Metadata = Range<i64>;

    fn output_fields(&self) -> Vec<(&str, DataType)> {
        TransactionalSpout::output_fields(self)
    }

    fn emit_batch(
        &mut self,
        batch: u64,
        previous: Option<Range<i64>>,
        out: &mut BatchCollector,
    ) -> Result<Option<Range<i64>>, Failure> {
        self.bounds(previous).map(|bounds| self.emit(batch, bounds.clone(), out).map(|_| bounds)).transpose()
    }

    fn success(&mut self, batch: u64) {
        TransactionalSpout::success(self, batch);
    }
}

/// Keeps each txid's numbers, as a database with transactions would.
#[derive(Clone)]
struct Journal {
    dice: Dice,
    open: Vec<i64>,
    committed: Arc<Mutex<Vec<Txid>>>,
}

impl State for Journal {
    fn last_commit(&mut self) -> Result<Option<u64>, Failure> {
        Ok(self.committed.lock().unwrap().last().map(|(txid, _)| *txid))
    }

    fn begin_commit(&mut self, _: u64) -> Result<(), Failure> {
        self.open.clear();
        Ok(())
    }

    fn commit(&mut self, txid: u64) -> Result<(), Failure> {
        self.committed.lock().unwrap().push((txid, self.open.clone()));
        self.dice.roll("commit")
    }
}

fn note(journal: &mut Journal, tuples: &Rows) -> Result<(), Failure> {
    journal.open.extend(serde_json::from_str::<Vec<[i64; 1]>>(&tuples.to_json_arrays())?.concat());
    journal.dice.roll("update_state")
}

fn stays_exact(input: fn(Numbers) -> Input) {
    let (dice, folder) = (
        Dice(Some(Arc::new(Mutex::new((fastrand::Rng::with_seed(7), BTreeMap::new()))))),
        tempfile::tempdir().unwrap(),
    );
    let spout = Numbers { dice: dice.clone(), ..Numbers::default() };
    let stores = [(); 2].map(|()| Store::rolling(dice.clone()));
    let journal = Journal { dice: dice.clone(), open: Vec::new(), committed: Arc::default() };
    let start = |workers| {
        let topology = TridentTopology::new();
        let numbers = topology.new_stream("numbers", input(spout.clone()));
        let sums = |state| numbers.group_by(["key"]).persistent_aggregate(state, ["number"], Sum, ["sum"]);
        sums(TransactionalMap::build::<i64>("transactional", stores[0].clone()));
        let opaque = sums(OpaqueMap::build::<i64>("opaque", stores[1].clone()));
        numbers.partition_persist("journal", journal.clone(), ["number"], note);
        let keys = topology.new_drpc_stream("sum").map(Sql("args::BIGINT"), ["key"]);
        keys.state_query(&opaque, ["key"], MapGet, ["sum"]);
        let engine = Engine::open(folder.path(), Options { workers, ..Options::default() }).unwrap();
        engine.submit_topology("t", topology.build().unwrap()).unwrap()
    };
    for restart in 1..=8 {
        let running = start(1 + restart % 3);
        let (emitted, changed) = &*spout.emitted;
        let (glance, is_early) = (std::time::Duration::from_millis(100), |it: &mut Bounds| it.len() < restart * 6);
        while changed.wait_timeout_while(emitted.lock().unwrap(), glance, is_early).map(|it| it.1.timed_out()).unwrap()
        {
            assert!(running.failure().is_none(), "{:?}", running.failure());
        }
    }
    let running = start(2);
    running.flush().unwrap();

    let sums: Vec<[i64; 2]> = (0..KEYS).map(|key| [key, (key..NUMBERS).step_by(KEYS as usize).sum()]).collect();
    for (state, store) in ["transactional", "opaque"].into_iter().zip(&stores) {
        assert_eq!(stored(&running, state), json!(sums).to_string());
        let outside: Vec<_> = store.entries().values().zip(0..).map(|(stored, key)| json!([key, stored[1]])).collect();
        assert_eq!(json!(outside), json!(sums), "{state}");
    }
    assert_eq!(call(&running, "sum", "3"), json!([sums[3]]).to_string());
    running.stop().unwrap();
    let batches: Vec<Vec<i64>> = journal.committed.lock().unwrap().iter().map(|(_, batch)| batch.clone()).collect();
    assert_eq!(batches.concat(), (0..NUMBERS).collect::<Vec<_>>());
    assert_eq!(batches.len() as u64, *spout.succeeded.lock().unwrap(), "each batch has a txid of its own");
    let failures = &dice.0.as_ref().unwrap().lock().unwrap().1;
    assert!(failures.len() >= 3, "too little failed: {failures:?}");
}

#[test]
fn with_a_transactional_spout() {
    stays_exact(Input::transactional);
}

#[test]
fn with_an_opaque_spout() {
    stays_exact(Input::opaque);
}

#[test]
fn a_spout_must_be_supplied_and_a_new_state_cannot_have_its_history() {
    let (folder, spout) = (tempfile::tempdir().unwrap(), Numbers::default());
    let submit = |more: fn(&Stream)| {
        let topology = TridentTopology::new();
        let numbers = topology.new_stream("numbers", Input::opaque(spout.clone()));
        numbers.persistent_aggregate("all", [], Count, ["n"]);
        more(&numbers);
        let engine = Engine::open(folder.path(), Options::default())?;
        engine.submit_topology("t", topology.build()?)?.flush().and_then(|()| engine.stop())
    };
    submit(|numbers| _ = numbers.peek()).unwrap();
    let error = submit(|numbers| _ = numbers.persist("late", [])).unwrap_err().to_string();
    assert!(error.contains("start_from_now()"), "{error}");
    submit(|numbers| _ = numbers.persist("late", []).start_from_now()).unwrap();

    let topology = Engine::open(folder.path(), Options::default()).unwrap().existing("t").unwrap();
    assert_eq!([stored(&topology, "\"all\""), stored(&topology, "late")], ["[[1000]]", "[]"]);
    assert!(topology.definitions().iter().all(|definition| definition.name != "$end1"));
    assert!(topology.flush().unwrap_err().to_string().contains("this program has not supplied"));
}

/// Emits one batch.
struct Once(fn(&mut BatchCollector));

impl OpaqueSpout for Once {
    type Metadata = ();

    fn output_fields(&self) -> Vec<(&str, DataType)> {
        vec![("number", INT)]
    }

    fn emit_batch(&mut self, _: u64, previous: Option<()>, out: &mut BatchCollector) -> Result<Option<()>, Failure> {
        Ok(previous.is_none().then(|| self.0(out)))
    }
}

#[test]
fn a_large_batch_has_one_txid_and_one_that_does_not_fit_commits_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let count = |emit| {
        let topology = TridentTopology::new();
        topology.new_stream("s", Input::opaque(Once(emit))).aggregate([], Count, ["n"]).persist("sizes", []);
        let options = Options { batch_time: std::time::Duration::ZERO, ..Options::default() };
        let running = Engine::open(folder.path(), options)?.submit_topology("t", topology.build()?)?;
        running.flush().map(|()| stored(&running, "sizes"))
    };
    let refusal = |emit| count(emit).unwrap_err().to_string();
    assert!(refusal(|out| ["1", "x"].into_iter().for_each(|it| out.emit([it]))).contains("\"number\" is BIGINT"));
    assert!(refusal(|out| out.emit([1, 2])).contains("it emitted 2 values, and not 1"));
    assert!(refusal(|out| out.emit_arrays([])).contains("emit_arrays needs 1 arrays"));
    assert_eq!(count(|out| (0..30_000).for_each(|number| out.emit([number]))).unwrap(), "[[30000]]");
}
