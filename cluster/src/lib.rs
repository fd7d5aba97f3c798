//! What the machines of a cluster share: a secret, ZooKeeper and storage. Every method blocks.

mod backup;
mod door;
mod launch;
mod picture;
mod records;
mod seat;
mod secret;
mod shared;
mod storage;
mod zookeeper;

use std::io;
use std::net::{IpAddr, ToSocketAddrs, UdpSocket};
use std::sync::Arc;

pub use door::{Door, Errand};
pub use launch::Launch;
pub use picture::{Picture, Posted};
pub use records::{Assignment, Failing, Nimbus, Node, Pin, Placement, Program, Record, Spec, Worker};
pub use seat::{Helm, Seat};
pub use secret::{Secret, random_id};
pub use shared::SharedDisk;
use storage::MARK;
pub use storage::Storage;
pub use tine_connectors::{Retry, Warn};
pub use zookeeper::{Version, ZooKeeper};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It may pass. A write that fails so may have been made.
    #[error("{0}")]
    Outage(String),
    #[error("{0}")]
    Refused(String),
}

/// The ways to a cluster.
#[derive(Clone)]
pub struct Cluster {
    pub zookeeper: ZooKeeper,
    pub storage: Storage,
    pub secret: Secret,
    /// Where the other nodes reach this one.
    pub host: IpAddr,
}

impl Cluster {
    /// Waits through any outage. By default `host` is the address from which this machine reaches ZooKeeper.
    pub fn join(zookeeper: &str, storage: &str, token: &str, host: Option<IpAddr>, warn: Warn) -> Result<Self> {
        let unknown = |error| Error::Refused(format!("cannot find ZooKeeper at {zookeeper}: {error}; give HOST:PORT"));
        let host = host.map_or_else(|| address_towards(zookeeper).map_err(unknown), Ok)?;
        let (secret, background) = (Secret::new(token), Background::new()?);
        let storage = Storage::open(storage, background.clone())?;
        let zookeeper = ZooKeeper::connect(zookeeper, &secret, background, warn.clone())?;
        let cluster = Self { zookeeper, storage, secret, host };
        patiently("the cluster", &warn, || cluster.check_storage())?;
        Ok(cluster)
    }

    /// A node with a folder of its own in place of the shared one would lose state, and so would two clusters in one.
    fn check_storage(&self) -> Result<()> {
        let refuse = |why| Err(Error::Refused(format!("the storage {} {why}", self.storage.url())));
        let is_blank = self.storage.get(MARK)?.is_none();
        if is_blank {
            self.zookeeper.create_at(MARK, &(random_id(), false))?;
        }
        let Some(((id, is_marked), version)) = self.zookeeper.read_at::<(String, bool)>(MARK)? else {
            return refuse("belongs to a cluster that this ZooKeeper does not know; give an empty one");
        };
        if is_blank && !is_marked {
            self.storage.put(MARK, id.clone().into())?;
        }
        match self.storage.get(MARK)? {
            Some(found) if found != id => refuse("belongs to another cluster"),
            Some(_) if is_marked => Ok(()),
            Some(_) => self.zookeeper.swap_at(MARK, &(id, true), version).map(drop),
            None => refuse("is not the one that the other nodes use; a folder must be shared by all of them"),
        }
    }
}

/// Tries again until an outage is over, and tells of it.
pub fn patiently<T>(name: &str, warn: &Warn, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    const DELAY_MAX: std::time::Duration = std::time::Duration::from_secs(1);
    let mut retry = Retry::new(name.into(), warn.clone());
    loop {
        match attempt() {
            Err(Error::Outage(cause)) => std::thread::sleep(retry.failed(&cause).min(DELAY_MAX)),
            outcome => return outcome.inspect(|_| retry.succeeded()),
        }
    }
}

/// Connecting a UDP socket sends nothing, but has the kernel choose a route.
fn address_towards(ensemble: &str) -> io::Result<IpAddr> {
    let first = ensemble.split([',', '/']).next().unwrap_or_default().to_socket_addrs()?;
    let server = first.min_by_key(|address| address.is_ipv6()).ok_or(io::ErrorKind::NotFound)?;
    let socket = UdpSocket::bind(if server.is_ipv6() { "[::]:0" } else { "0.0.0.0:0" })?;
    socket.connect(server)?;
    Ok(socket.local_addr()?.ip())
}

/// Runs the async clients for callers that block, from any thread.
#[derive(Clone)]
struct Background(Arc<std::mem::ManuallyDrop<tokio::runtime::Runtime>>);

impl Background {
    /// It lasts as long as the process, since a runtime cannot be dropped on one of its own threads.
    fn new() -> Result<Self> {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(2).thread_name("tine-cluster").enable_all().build();
        let runtime = runtime.map_err(|error| Error::Refused(format!("cannot start a thread: {error}")))?;
        Ok(Self(Arc::new(std::mem::ManuallyDrop::new(runtime))))
    }

    fn wait<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> T {
        let (answer, answered) = std::sync::mpsc::sync_channel(1);
        self.0.spawn(async move { _ = answer.send(work.await) });
        answered.recv().expect("a client of ZooKeeper or of the storage panicked")
    }
}
