//! A worker's place among the others of its topology.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use parking_lot::Mutex;
use tine_runtime::crew::{Crew, Hand, Network};
use tine_state::Store;

use crate::shared::{Home, SharedDisk, Stop};
use crate::{Assignment, Cluster, Door, Errand, Error, Launch, Placement, Result, Warn, Worker, patiently};

const GLANCE: Duration = Duration::from_millis(50);
const MESH_PATIENCE: Duration = Duration::from_secs(30);

/// Holding one, the process ends as soon as the assignment changes or a peer is lost.
pub struct Seat {
    launch: Launch,
    assignment: Assignment,
    peers: Arc<Peers>,
    joins: Option<Receiver<(usize, SocketAddr, TcpStream)>>,
}

struct Peers {
    home: Home,
    index: usize,
    address: SocketAddr,
    /// By dataflow, and the process that they come from.
    arrivals: Mutex<Receiver<(u64, usize, TcpStream)>>,
}

/// What the first worker runs its topology on.
pub struct Helm {
    pub disk: Arc<SharedDisk>,
    pub crew: Arc<Crew>,
}

impl Seat {
    /// Announces the worker. Clients' connections go to `on_client`.
    pub fn take(
        launch: Launch,
        token: &str,
        warn: Warn,
        on_client: impl Fn(Errand, TcpStream) + Send + Sync + 'static,
    ) -> Result<Self> {
        let cluster = Cluster::join(&launch.zookeeper, &launch.storage, token, Some(launch.host), warn.clone())?;
        let door = Door::open(&cluster)
            .map_err(|error| Error::Refused(format!("cannot listen on {}: {error}", cluster.host)))?;
        let Placement { topology, epoch, index, .. } = launch.placement.clone();
        let ((join, joins), (arrive, arrivals)) = (channel(), channel());
        let home = Home { cluster, topology: topology.clone(), warn };
        let peers = Arc::new(Peers { home, index, address: door.address, arrivals: Mutex::new(arrivals) });
        // The port may have been that of another topology's worker a moment ago.
        door.attend(move |errand, stream| match errand {
            Errand::Join { topology: id, epoch: theirs, index, address } if id == topology && theirs == epoch => {
                _ = join.send((index, address, stream))
            }
            Errand::Mesh { topology: id, dataflow, from } if id == topology => {
                _ = arrive.send((dataflow, from, stream))
            }
            Errand::Http(ref id) | Errand::Postgres(ref id) if *id == topology && index == 0 => {
                on_client(errand, stream)
            }
            _ => {}
        });
        let (assignment, watching) = (peers.assignment(epoch)?, peers.clone());
        std::thread::spawn(move || watching.watch(epoch));
        let seat = Self { launch, assignment, peers, joins: Some(joins) };
        seat.announce(None).map(|()| seat)
    }

    pub fn is_first(&self) -> bool {
        self.peers.index == 0
    }

    pub fn threads(&self) -> usize {
        self.assignment.threads
    }

    /// Ends the process through no fault of its own.
    pub fn leaver(&self) -> impl Fn(&str) + Send + Sync + use<> {
        let peers = self.peers.clone();
        move |why| peers.abandon(why)
    }

    fn announce(&self, generation: Option<u64>) -> Result<()> {
        let (worker, home) =
            (Worker { address: self.peers.address, pid: std::process::id(), generation }, &self.peers.home);
        patiently("the cluster", &home.warn, || home.cluster.zookeeper.announce(&self.launch.placement.key(), &worker))
    }

    /// For the first worker: takes the state over, and lets the others join.
    pub fn take_helm(&mut self) -> Result<Helm> {
        let (peers, ending) = (&self.peers, self.peers.clone());
        let on_stop = move |stop: &Stop| match stop {
            Stop::Fenced => ending.abandon(&stop.to_string()),
            // It counts as a death, so that the supervisor backs off and tells of it.
            Stop::Refused(_) => ending.end(&stop.to_string(), libc::EXIT_FAILURE),
        };
        let disk = SharedDisk::claim(peers.home.clone(), self.assignment.epoch, &self.launch.cache, on_stop)?;
        let disk = Arc::new(disk.unwrap_or_else(|| peers.abandon("the topology has been assigned anew")));
        let crew = Crew::new(peers.clone(), peers.address, self.assignment.nodes.len(), self.threads());
        disk.runs.crew.get_or_init(|| crew.clone());
        let (joins, generation, admitting) = (self.joins.take(), disk.generation(), crew.clone());
        std::thread::spawn(move || {
            for (index, address, mut stream) in joins.into_iter().flatten() {
                // If it has gone, the one that takes its place joins.
                _ = stream.write_all(&generation.to_le_bytes()).and_then(|()| admitting.admit(index, address, stream));
            }
        });
        Ok(Helm { disk, crew })
    }

    /// The state has been opened, and clients may come.
    pub fn announce_ready(&self, disk: &SharedDisk) -> Result<()> {
        disk.prune();
        self.announce(Some(disk.generation()))
    }

    /// For any other: waits for the coordinator. Gives the link to it, and what tidies the cache once the replica is filled.
    pub fn join(&self, resident_bytes: u64) -> Result<(Hand, TcpStream, impl Fn() + use<>)> {
        let (Peers { home, index, address, .. }, epoch) = (&*self.peers, self.assignment.epoch);
        let first = Placement { index: 0, ..self.launch.placement.clone() }.key();
        let errand = Errand::Join { topology: home.topology.clone(), epoch, index: *index, address: *address };
        let (mut picture, mut generation) = (home.cluster.zookeeper.picture(), [0; 8]);
        let stream = loop {
            let stream =
                picture.get::<Worker>(&first).and_then(|it| home.cluster.secret.knock(it.record.address, &errand).ok());
            if let Some(mut stream) = stream
                && stream.read_exact(&mut generation).is_ok()
            {
                break stream;
            }
            picture = home.cluster.zookeeper.picture_after(&picture, GLANCE);
        };
        let disk =
            Arc::new(SharedDisk::of_hand(home.clone(), u64::from_le_bytes(generation), *index, &self.launch.cache)?);
        let store = Store::blank(disk.clone());
        store.limit_resident_bytes(resident_bytes);
        let ledger = store.ledger(&self.launch.placement.name);
        let hand = Hand { network: self.peers.clone(), process: *index, disk: disk.clone(), ledger };
        Ok((hand, stream, move || disk.prune()))
    }
}

impl Peers {
    fn end(&self, why: &str, status: i32) -> ! {
        (self.home.warn)(&format!("the worker ends, because {why}"));
        // SAFETY: it only ends the process. Unlike `exit`, it runs no library's handlers under that library's threads.
        unsafe { libc::_exit(status) }
    }

    fn assignment(&self, epoch: u64) -> Result<Assignment> {
        let found = patiently("the cluster", &self.home.warn, || {
            self.home.cluster.zookeeper.read::<Assignment>(&self.home.topology)
        })?;
        let own = found.map(|(assignment, _)| assignment).filter(|assignment| assignment.epoch == epoch);
        Ok(own.unwrap_or_else(|| self.abandon("the topology has been assigned anew")))
    }

    fn watch(&self, epoch: u64) {
        let mut picture = self.home.cluster.zookeeper.picture();
        loop {
            // A picture may lag, so ZooKeeper itself has the last word.
            if picture.get::<Assignment>(&self.home.topology).is_none_or(|posted| posted.record.epoch != epoch) {
                _ = self.assignment(epoch);
            }
            picture = self.home.cluster.zookeeper.picture_after(&picture, MESH_PATIENCE);
        }
    }
}

impl Network for Peers {
    fn mesh(&self, dataflow: u64, addresses: &[SocketAddr]) -> io::Result<Vec<Option<TcpStream>>> {
        let errand = Errand::Mesh { topology: self.home.topology.clone(), dataflow, from: self.index };
        let earlier =
            addresses[..self.index].iter().map(|address| self.home.cluster.secret.knock(*address, &errand).map(Some));
        let mut mesh = earlier.collect::<io::Result<Vec<_>>>()?;
        mesh.resize_with(addresses.len(), || None);
        while mesh[self.index + 1..].iter().any(Option::is_none) {
            let (theirs, from, stream) = self.arrivals.lock().recv_timeout(MESH_PATIENCE).map_err(io::Error::other)?;
            if let Some(place) = mesh.get_mut(from).filter(|_| theirs == dataflow) {
                *place = Some(stream);
            }
        }
        Ok(mesh)
    }

    fn abandon(&self, why: &str) -> ! {
        self.end(why, Launch::EXIT_DISPLACED)
    }
}
