//! The coordinator's threads for a running dataflow: one that takes splits on each hand's behalf, as a worker would,
//! and one that hears what the hands have done.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;

use parking_lot::{Condvar, Mutex};
use tine_state::{Peers, Txid};

use super::message::{Load, Order, Piece, Report};
use super::{Crew, Member};
use crate::error::guard;
use crate::feed::{Feed, Phase, Work};
use crate::graph::Outcome;
use crate::spout_set::Turn;
use crate::{Batch, Elsewhere, Error, Failure, NodeId, Output, Reject, Transaction};

/// One being worked on, and enough on their way to cover the round trip.
const PIECES_PER_THREAD: usize = 3;

/// How many more pieces each thread of a hand may be sent. It is empty once the hand has failed.
#[derive(Default)]
pub(super) struct Credit {
    by_thread: Mutex<Vec<usize>>,
    changed: Condvar,
}

impl Credit {
    pub fn renew(&self, threads: usize) {
        *self.by_thread.lock() = vec![PIECES_PER_THREAD; threads];
    }

    pub fn note(&self, report: &Report) {
        let mut by_thread = self.by_thread.lock();
        match report {
            Report::Taken { thread, .. } => by_thread.get_mut(*thread).into_iter().for_each(|credit| *credit += 1),
            Report::Failed(_) => by_thread.clear(),
            _ => return,
        }
        self.changed.notify_one();
    }

    /// Waits for a thread that has room.
    fn idlest(&self) -> Option<usize> {
        let mut by_thread = self.by_thread.lock();
        self.changed.wait_while(&mut by_thread, |it| it.iter().max() == Some(&0));
        (0..by_thread.len()).max_by_key(|&thread| by_thread[thread])
    }

    /// After a failure there is no need, since that stops the topology and the hand discards what it gets.
    fn spend(&self, thread: usize) {
        let mut by_thread = self.by_thread.lock();
        self.changed.wait_while(&mut by_thread, |it| it.get(thread) == Some(&0));
        by_thread.get_mut(thread).into_iter().for_each(|credit| *credit -= 1);
    }
}

pub(crate) struct Dealers(Vec<JoinHandle<()>>);

impl Dealers {
    /// `names` are those of the topology's nodes.
    pub fn start(crew: &Arc<Crew>, feed: &Arc<Feed>, names: Arc<[String]>, first_txid: Txid) -> Self {
        let dealer = |process: usize| {
            let (crew, feed, names) = (crew.clone(), feed.clone(), names.clone());
            std::thread::spawn(move || {
                let (hand, own) = (crew.hand(process), std::thread::current());
                feed.enlist(move || own.unpark());
                deal(hand, &feed, &names, first_txid).unwrap_or_else(|error| feed.enter(Phase::Failed(error)));
                hand.link.send(&Order::Halt, Vec::new());
            })
        };
        let mut threads: Vec<_> = (1..crew.processes()).map(dealer).collect();
        let (crew, feed) = (crew.clone(), feed.clone());
        threads.push(std::thread::spawn(move || hear(&crew, &feed)));
        Self(threads)
    }

    /// Once the feed is over, waits until every hand has halted.
    pub fn join(self) {
        self.0.into_iter().for_each(|thread| _ = thread.join());
    }
}

fn deal(hand: &Member, feed: &Feed, names: &[String], mut txid: Txid) -> Result<(), Error> {
    let mut opened = None;
    let mut open = |&Transaction { txid, clock_us, .. }: &Transaction| {
        if opened.replace(txid) != Some(txid) {
            hand.link.send(&Order::Open { txid, clock_us }, Vec::new());
        }
    };
    while let Some(thread) = hand.credit.idlest().filter(|_| !feed.line.lock().is_over()) {
        match feed.next(txid, 0)? {
            Work::Read(transaction, Turn { spout, number, split }) => {
                open(&transaction);
                let mut out = Dealt { hand, thread, spout, split: number, rejects: Vec::new() };
                guard(&names[spout.0], || split.read(&mut out))?;
                feed.meters.count_rejects(spout, out.rejects.len());
                feed.add_rejects(&transaction, out.rejects);
            }
            Work::Finish(transaction) => {
                open(&transaction);
                hand.link.send(&Order::Cut(transaction.spouts.wait().clone()), Vec::new());
                txid += 1;
            }
            Work::Wait(Some(patience)) => std::thread::park_timeout(patience),
            Work::Wait(None) => std::thread::park(),
        }
    }
    Ok(())
}

/// Where a split's output goes if a hand is to run the bolts on it.
struct Dealt<'a> {
    hand: &'a Member,
    thread: usize,
    spout: NodeId,
    split: u32,
    rejects: Vec<Reject>,
}

impl Dealt<'_> {
    fn send(&self, piece: Piece, payload: Vec<u8>) {
        let Self { hand, thread, spout, split, .. } = *self;
        hand.credit.spend(thread);
        hand.link.send(&Order::Deal { thread, spout, split, piece }, payload);
    }
}

impl Output for Dealt<'_> {
    fn emit(&mut self, batch: Batch) -> Result<(), Failure> {
        Ok(batch.encode(Vec::new()).map(|rows| self.send(Piece::Rows, rows))?)
    }

    fn reject(&mut self, reject: Reject) {
        self.rejects.push(reject);
    }

    fn elsewhere(&mut self) -> Option<&mut dyn Elsewhere> {
        Some(self)
    }
}

impl Elsewhere for Dealt<'_> {
    fn decode(&mut self, about: Vec<u8>, records: Vec<u8>) {
        self.send(Piece::Records(about.into()), records);
    }
}

fn hear(crew: &Crew, feed: &Feed) {
    let (mut running, fail) = (crew.hands.len(), |error| feed.enter(Phase::Failed(error)));
    while running > 0
        && let Ok((process, report)) = crew.reports.1.recv()
    {
        match report {
            Report::Taken { txid, load, .. } => bear(feed, txid, load),
            Report::Sealed { txid, load, states, rejects, wake_at_us, activity } => {
                bear(feed, txid, load);
                feed.meters.note_remote(process, activity);
                match feed.ledger.take_over(txid, states) {
                    Ok(()) => feed.seal(txid, Outcome { rejects, wake_at_us, ..Outcome::default() }),
                    Err(error) => fail(error.into()),
                }
            }
            Report::Failed(why) => fail(Error::blame(&format!("worker {process}"), why.into())),
            Report::Halted => running -= 1,
            Report::Answer { .. } => {}
        }
    }
}

fn bear(feed: &Feed, txid: Txid, load: Load) {
    if let Some(transaction) = feed.transaction(txid) {
        transaction.exchanged_bytes.fetch_add(load.exchanged_bytes, Relaxed);
        transaction.is_full_elsewhere.fetch_or(load.is_full, Relaxed);
        transaction.observations.lock().extend(load.observations);
    }
}
