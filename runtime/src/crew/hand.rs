//! A process that runs bolts on the coordinator's orders, and keeps a replica of its range of the state.

use std::collections::HashMap;
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;

use crossbeam_channel::{Sender, unbounded};
use timely::communication::WorkerGuards;
use tine_state::disk::Disk;
use tine_state::{Ledger, Txid};

use super::link::Link;
use super::message::{Load, Order, Piece, Question, Report};
use super::{Network, connected};
use crate::committer::next_sealed;
use crate::error::guard;
use crate::feed::{Feed, Phase};
use crate::spout_set::Turn;
use crate::worker::{Layout, Workers};
use crate::{Batch, Failure, NodeId, Output, Settings, Split, Topology, Transaction};

/// Reads for the coordinator's queries may wait for the storage, so several go on at once.
const READERS: usize = 4;

/// Decodes what a split gave to [`Elsewhere::decode`](crate::Elsewhere::decode).
pub type Unpack = Arc<dyn Fn(&[u8], Vec<u8>, &mut dyn Output) -> Result<(), Failure> + Send + Sync>;

/// The coordinator's topology, as a hand builds it. Its spouts are never asked for input.
pub struct Share {
    pub topology: Topology,
    pub unpackers: HashMap<NodeId, Unpack>,
    pub settings: Settings,
}

pub struct Hand {
    pub network: Arc<dyn Network>,
    pub process: usize,
    pub disk: Arc<dyn Disk>,
    /// The replica, which starts empty.
    pub ledger: Ledger,
}

/// One dataflow.
struct Shift {
    feed: Arc<Feed>,
    unpackers: HashMap<NodeId, Unpack>,
    workers: WorkerGuards<()>,
    reporter: JoinHandle<()>,
    open: Option<Arc<Transaction>>,
}

type Chore = Box<dyn FnOnce() + Send>;

impl Hand {
    /// Serves the coordinator until the link is lost. `build` is given the recipe that each executor was started with.
    pub fn work(self, stream: TcpStream, mut build: impl FnMut(&[u8]) -> Result<Share, Failure>) -> ! {
        let lost = |why: &dyn std::fmt::Display| -> ! { self.network.abandon(&format!("the coordinator {why}")) };
        let (link, mut incoming) = Link::over(stream).unwrap_or_else(|error| lost(&error));
        // Heartbeats go on being read while an order takes long.
        let ((queue, orders), network) = (unbounded(), self.network.clone());
        std::thread::spawn(move || {
            while queue
                .send(incoming.next().unwrap_or_else(|why| network.abandon(&format!("the coordinator {why}"))))
                .is_ok()
            {}
        });
        let (mut built, mut shift, readers) = (None, None::<Shift>, readers());
        for (order, payload) in orders {
            let obeyed = guard("a worker", || {
                match (order, &mut shift) {
                    (Order::Follow(news), _) => self.ledger.follow(news)?,
                    (Order::Ask(number, Question::Build(recipe)), _) => {
                        answer(&link, number, || build(&recipe).map(|share| built = Some(share)).map(|()| Vec::new()))
                    }
                    (Order::Ask(number, Question::Merge(order)), _) => {
                        let (link, ledger) = (link.clone(), self.ledger.clone());
                        std::thread::spawn(move || {
                            answer(&link, number, || Ok(postcard::to_stdvec(&ledger.merge(order)?)?))
                        });
                    }
                    (Order::Ask(number, Question::Read { id, extent, range }), _) => {
                        let (link, disk, mut bytes) =
                            (link.clone(), self.disk.clone(), vec![0; (range.end - range.start) as usize]);
                        let read =
                            move || Ok(disk.open(id, extent)?.read_at(&mut bytes, range.start).map(|()| bytes)?);
                        _ = readers.send(Box::new(move || answer(&link, number, read)));
                    }
                    (Order::Start { dataflow, addresses, threads }, shift) => {
                        let share = built.take().ok_or("nothing was built")?;
                        *shift =
                            Some(self.start(share, threads, connected(&*self.network, dataflow, &addresses), &link)?);
                    }
                    (Order::Open { txid, clock_us }, Some(shift)) => {
                        shift.open = Some(shift.feed.open_as_told(txid, clock_us))
                    }
                    (
                        Order::Deal { thread, spout, split, piece },
                        Some(Shift { feed, unpackers, open: Some(open), .. }),
                    ) => {
                        let (unpack, transaction, link) = (unpackers.get(&spout).cloned(), open.clone(), link.clone());
                        let bytes_max = feed.settings.batch_bytes_max;
                        let dealt = Received { piece, payload, unpack, thread, transaction, bytes_max, link };
                        feed.deal(open.txid, thread, Turn { spout, number: split, split: Box::new(dealt) });
                    }
                    (Order::Cut(spouts), Some(Shift { feed, open: Some(open), .. })) => {
                        feed.cut_as_told(open.txid, spouts)
                    }
                    (Order::Halt, shift) => {
                        shift.take().into_iter().for_each(Shift::halt);
                        link.send(&Report::Halted, Vec::new());
                    }
                    _ => return Err("an order came out of turn".into()),
                }
                Ok(())
            });
            obeyed.unwrap_or_else(|error| lost(&format_args!("could not be obeyed: {error}")));
        }
        lost(&"has gone")
    }

    fn start(&self, share: Share, threads: usize, mesh: Vec<Option<TcpStream>>, link: &Link) -> Result<Shift, Failure> {
        let layout = Layout::new(share.topology.nodes);
        let settings = Settings { workers: threads, ..share.settings };
        let feed = Arc::new(Feed::of_hand(self.ledger.clone(), settings, &layout));
        let workers = Workers { feed: feed.clone(), layout }.start(self.process, mesh)?;
        let (reporting, link) = (feed.clone(), link.clone());
        let reporter = std::thread::spawn(move || report(&reporting, &link));
        Ok(Shift { feed, unpackers: share.unpackers, workers, reporter, open: None })
    }
}

fn readers() -> Sender<Chore> {
    let (queue, chores) = unbounded::<Chore>();
    for chores in std::iter::repeat_n(chores, READERS) {
        std::thread::spawn(move || chores.iter().for_each(|chore| chore()));
    }
    queue
}

fn answer(link: &Link, question: u64, work: impl FnOnce() -> Result<Vec<u8>, Failure>) {
    let outcome = guard("its answer", || Ok(work().map_err(|failure| failure.to_string())));
    let outcome = outcome.unwrap_or_else(|panic| Err(panic.to_string()));
    link.send(&Report::Answer { question, failure: outcome.as_ref().err().cloned() }, outcome.unwrap_or_default());
}

impl Shift {
    fn halt(self) {
        self.feed.enter(Phase::Halted);
        drop((self.workers.join(), self.reporter.join()));
        self.feed.ledger.abandon();
    }
}

/// Takes the committer's place.
fn report(feed: &Feed, link: &Link) {
    while let Some((transaction, _, rejects)) = next_sealed(feed) {
        let txid: Txid = transaction.txid;
        match feed.ledger.hand_over(txid) {
            Ok(states) => {
                let (load, activity) = (load(&transaction, usize::MAX), feed.meters.read());
                let wake_at_us = feed.retire(txid);
                link.send(&Report::Sealed { txid, load, states, rejects, wake_at_us, activity }, Vec::new());
            }
            Err(error) => feed.enter(Phase::Failed(error.into())),
        }
    }
    feed.failure().inspect(|error| link.send(&Report::Failed(error.to_string()), Vec::new()));
}

fn load(transaction: &Transaction, bytes_max: usize) -> Load {
    Load {
        exchanged_bytes: transaction.exchanged_bytes.swap(0, Relaxed),
        is_full: transaction.bytes() >= bytes_max,
        observations: std::mem::take(&mut transaction.observations.lock()),
    }
}

struct Received {
    piece: Piece,
    payload: Vec<u8>,
    unpack: Option<Unpack>,
    thread: usize,
    transaction: Arc<Transaction>,
    bytes_max: usize,
    link: Link,
}

impl Split for Received {
    fn read(self: Box<Self>, out: &mut dyn Output) -> Result<(), Failure> {
        let Self { piece, payload, unpack, thread, transaction, bytes_max, link } = *self;
        match piece {
            Piece::Rows => out.emit(Batch::decode(&payload).ok_or("the coordinator sent rows that cannot be read")?)?,
            Piece::Records(about) => unpack.ok_or("this worker cannot decode its records")?(&about, payload, out)?,
        }
        link.send(&Report::Taken { thread, txid: transaction.txid, load: load(&transaction, bytes_max) }, Vec::new());
        Ok(())
    }
}
