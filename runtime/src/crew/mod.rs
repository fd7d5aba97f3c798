//! One topology across several processes.
//!
//! The first process, the coordinator, has the spouts and the ledger, and decides when a txid opens and is cut. It
//! deals input to the others, its *hands*, and commits once each has sealed. All of them run every bolt, in one timely
//! cluster that is formed anew for each executor. A hand's link to the coordinator lasts as long as both processes do.

mod dealer;
mod hand;
mod link;
mod message;

use std::collections::HashMap;
use std::io;
use std::net::{SocketAddr, TcpStream};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tine_state::disk::Extent;
use tine_state::{MergeOrder, News, Peers, RunNote};

use dealer::Credit;
pub(crate) use dealer::Dealers;
pub use hand::{Hand, Share, Unpack};
use link::Link;
use message::{Order, Question, Report};

use crate::Error;

/// How the processes reach each other.
pub trait Network: Send + Sync {
    /// Connects this process to each of the others for one dataflow. Its own place is `None`.
    fn mesh(&self, dataflow: u64, addresses: &[SocketAddr]) -> io::Result<Vec<Option<TcpStream>>>;

    /// Ends the process, since timely cannot go on without one of its peers.
    fn abandon(&self, why: &str) -> !;
}

/// The coordinator's side.
pub struct Crew {
    network: Arc<dyn Network>,
    pub(crate) threads: usize,
    address: SocketAddr,
    hands: Vec<OnceLock<Arc<Member>>>,
    /// What the hands say of the running dataflow. The links' readers must never wait for an executor.
    reports: (Sender<Reported>, Receiver<Reported>),
    serial: AtomicU64,
}

/// With the number of its process.
type Reported = (usize, Report);
type Answer = Result<Vec<u8>, String>;

struct Member {
    link: Link,
    address: SocketAddr,
    credit: Credit,
    asked: Mutex<HashMap<u64, Sender<Answer>>>,
}

impl Crew {
    /// Each of the `processes` has this many `threads`.
    pub fn new(network: Arc<dyn Network>, address: SocketAddr, processes: usize, threads: usize) -> Arc<Self> {
        let hands = (1..processes).map(|_| OnceLock::new()).collect();
        Arc::new(Self { network, threads, address, hands, reports: unbounded(), serial: 0.into() })
    }

    /// Takes a hand's connection. If it has joined before, it has lost its state, and so the crew is lost.
    pub fn admit(&self, process: usize, address: SocketAddr, stream: TcpStream) -> io::Result<()> {
        let place = process.checked_sub(1).and_then(|at| self.hands.get(at)).ok_or(io::ErrorKind::InvalidInput)?;
        let (link, mut incoming) = Link::over(stream)?;
        let member = Arc::new(Member { link, address, credit: Credit::default(), asked: Mutex::default() });
        if place.set(member.clone()).is_err() {
            self.network.abandon(&format!("worker {process} has started again"));
        }
        let (network, reports) = (self.network.clone(), self.reports.0.clone());
        let listen = move || loop {
            let (report, payload) =
                incoming.next().unwrap_or_else(|why| network.abandon(&format!("worker {process} {why}")));
            match report {
                Report::Answer { question, failure } => {
                    let asker = member.asked.lock().remove(&question);
                    asker.inspect(|asker| _ = asker.send(failure.map_or(Ok(payload), Err)));
                }
                report => {
                    member.credit.note(&report);
                    _ = reports.send((process, report));
                }
            }
        };
        std::thread::Builder::new().name("tine-link".into()).spawn(listen).map(drop)
    }

    /// Waits until it has joined.
    fn hand(&self, process: usize) -> &Member {
        self.hands[process - 1].wait()
    }

    fn members(&self) -> impl Iterator<Item = &Member> {
        (1..self.processes()).map(|process| self.hand(process))
    }

    fn ask(&self, hand: &Member, question: Question) -> Receiver<Answer> {
        let (number, (asker, answer)) = (self.serial.fetch_add(1, Relaxed), bounded(1));
        hand.asked.lock().insert(number, asker);
        hand.link.send(&Order::Ask(number, question), Vec::new());
        answer
    }

    /// Part of a run's file, from the process that owns all of its keys. `None` if no hand that has joined does.
    pub fn read(&self, id: u64, extent: &Extent, range: Range<u64>) -> Option<io::Result<Vec<u8>>> {
        let [first, last] =
            [extent.hashes.start(), extent.hashes.end()].map(|it| tine_state::owner(*it, self.processes()));
        let hand = self.hands.get(first.checked_sub(1).filter(|_| first == last)?)?.get()?;
        Some(
            heard(first, &self.ask(hand, Question::Read { id, extent: extent.clone(), range }))
                .map_err(io::Error::other),
        )
    }

    /// Has every hand build the topology from `recipe`, and connects them all.
    pub(crate) fn assemble(
        self: &Arc<Self>,
        ledger: &tine_state::Ledger,
        recipe: &[u8],
    ) -> Result<Vec<Option<TcpStream>>, Error> {
        let addresses: Vec<_> = [self.address].into_iter().chain(self.members().map(|hand| hand.address)).collect();
        ledger.share_with(self.clone());
        let answers: Vec<_> =
            self.members().map(|hand| self.ask(hand, Question::Build(recipe.to_vec().into()))).collect();
        answers
            .iter()
            .zip(1..)
            .try_for_each(|(answer, process)| heard(process, answer).map(drop))
            .map_err(Error::Start)?;
        let dataflow = self.serial.fetch_add(1, Relaxed);
        for hand in self.members() {
            hand.credit.renew(self.threads);
            hand.link.send(&Order::Start { dataflow, addresses: addresses.clone(), threads: self.threads }, Vec::new());
        }
        Ok(connected(&*self.network, dataflow, &addresses))
    }
}

fn connected(network: &dyn Network, dataflow: u64, addresses: &[SocketAddr]) -> Vec<Option<TcpStream>> {
    network
        .mesh(dataflow, addresses)
        .unwrap_or_else(|error| network.abandon(&format!("cannot reach the other workers: {error}")))
}

fn heard(process: usize, answer: &Receiver<Answer>) -> Answer {
    answer.recv().unwrap_or_else(|_| Err("it did not answer".into())).map_err(|why| format!("worker {process}: {why}"))
}

fn understood<T: DeserializeOwned>(answer: Answer) -> Result<T, String> {
    postcard::from_bytes(&answer?).map_err(|error| error.to_string())
}

impl Peers for Crew {
    fn processes(&self) -> usize {
        self.hands.len() + 1
    }

    fn inform(&self, process: usize, news: News) {
        self.hand(process).link.send(&Order::Follow(news), Vec::new());
    }

    fn merge(&self, process: usize, order: MergeOrder) -> tine_state::Result<Option<RunNote>> {
        let answer = heard(process, &self.ask(self.hand(process), Question::Merge(order)));
        understood(answer).map_err(|why| tine_state::Error::io("merge runs".into(), io::Error::other(why)))
    }
}
