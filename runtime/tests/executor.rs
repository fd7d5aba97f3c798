//! The executor's promises, on a topology that sums numbers by their last digit.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use arrow::array::{AsArray, UInt64Array};
use arrow::datatypes::UInt64Type;
use tine_runtime::*;
use tine_state::{Key, Keyed, Ledger, StateId, Store, Txid};

const SUMS: StateId = StateId(1);
const POSITION: StateId = StateId(2);
const PATIENCE: Duration = Duration::from_secs(120);

/// Gives the numbers below `end`, one to a split.
struct Numbers {
    next: Arc<AtomicU64>,
    end: u64,
}

struct Number(u64);

impl Split for Number {
    fn read(self: Box<Self>, out: &mut dyn Output) -> Result<(), Failure> {
        let columns =
            [Key::new(&[(self.0 % 10) as u8]).hash, self.0].map(|value| Arc::new(UInt64Array::from(vec![value])) as _);
        out.emit(Batch::new(columns.into(), 1))
    }
}

impl Spout for Numbers {
    fn next_split(&mut self, _: &Waker) -> Result<Next, Failure> {
        Ok(if self.next.load(SeqCst) < self.end {
            Next::Split(Box::new(Number(self.next.fetch_add(1, SeqCst))))
        } else {
            Next::Ended
        })
    }

    fn cut(&mut self, _: Txid) -> Result<Cut, Failure> {
        Ok(Cut {
            positions: [(Vec::new(), Some(self.next.load(SeqCst).to_le_bytes().into()))].into(),
            holding: Vec::new(),
        })
    }

    fn ack(&mut self, _: Txid) {}

    fn is_finite(&self) -> bool {
        true
    }

    fn backlog(&self) -> Backlog {
        Backlog::default()
    }
}

struct Sum {
    numbers: Vec<u64>,
    panics_at: u64,
}

impl Bolt for Sum {
    fn execute(&mut self, _: usize, batch: Batch, _: &mut Collector) -> Result<(), Failure> {
        self.numbers.extend(batch.columns[1].as_primitive::<UInt64Type>().values());
        assert!(!self.numbers.contains(&self.panics_at), "unlucky number");
        Ok(())
    }

    fn finish(&mut self, states: &mut [Keyed], _: &mut Collector) -> Result<(), Failure> {
        self.numbers.drain(..).for_each(|number| states[0].add(Key::new(&[(number % 10) as u8]), &[], number as i64));
        Ok(())
    }

    fn held_bytes(&self) -> usize {
        0
    }
}

/// Checks at each commit that the sums match the committed position, and how far the spout has run ahead of it.
struct Auditor {
    ledger: Ledger,
    handed_out: Arc<AtomicU64>,
}

fn position(ledger: &Ledger) -> u64 {
    ledger
        .snapshot()
        .reader(POSITION)
        .get(Key::new(&[]), &[])
        .unwrap()
        .map_or(0, |bytes| u64::from_le_bytes(bytes.try_into().unwrap()))
}

impl Observer for Auditor {
    fn prepare(&mut self, _: &Transaction, _: &[Reject], _: &Ledger) -> Result<(), Failure> {
        Ok(())
    }

    fn committed(&mut self, _: &Transaction, _: Vec<Reject>) -> Result<(), Failure> {
        let read = position(&self.ledger);
        assert_eq!(self.ledger.snapshot().count(SUMS)?, (0..read).sum::<u64>() as i64);
        assert!(self.handed_out.load(SeqCst) <= read + 2, "the spout was not held back");
        Ok(())
    }

    fn failed(&mut self, _: &Error) {}
}

fn start(ledger: &Ledger, workers: usize, end: u64, panics_at: u64) -> Executor {
    let next = Arc::new(AtomicU64::new(position(ledger)));
    let mut topology = Topology::default();
    let spout =
        SpoutSpec { spout: Box::new(Numbers { next: next.clone(), end }), positions: Some(POSITION), leads: false };
    let inputs = vec![(topology.add_spout("numbers", spout), Grouping::Fields)];
    topology.add_bolt(
        "sum",
        BoltSpec {
            inputs,
            states: vec![Some(SUMS)],
            build: Arc::new(move || Ok(Box::new(Sum { numbers: Vec::new(), panics_at }))),
        },
    );
    let settings = Settings { workers, batch_time_max: Duration::ZERO, ..Settings::default() };
    Executor::start(topology, ledger.clone(), Box::new(Auditor { ledger: ledger.clone(), handed_out: next }), settings)
        .unwrap()
}

#[test]
fn state_and_position_commit_together_on_any_number_of_workers() {
    let ledger = Store::scratch().ledger("sums");
    for (workers, end) in [(1, 100), (3, 200), (2, 300)] {
        let executor = start(&ledger, workers, end, u64::MAX);
        assert_eq!(executor.wait(Goal::InputEnded, PATIENCE).unwrap(), None);
        executor.stop().unwrap();
        assert_eq!((position(&ledger), ledger.snapshot().txid()), (end, end));
    }
}

#[test]
fn a_panic_fails_the_topology_by_the_bolts_name_and_loses_nothing() {
    let ledger = Store::scratch().ledger("sums");
    let failed = start(&ledger, 3, 100, 13);
    assert_eq!(failed.wait(Goal::InputEnded, PATIENCE).unwrap_err().to_string(), "sum panicked: unlucky number");
    assert!(failed.stop().is_err());
    assert!(position(&ledger) <= 13);

    assert_eq!(start(&ledger, 2, 100, u64::MAX).wait(Goal::InputEnded, PATIENCE).unwrap(), None);
    assert_eq!(ledger.snapshot().count(SUMS).unwrap(), 4950);
}
