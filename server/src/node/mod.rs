//! A node's supervisor, which keeps a process running for each slot that the assignments give the node.
//!
//! ```text
//! STATE/id                  the node's id, locked by the supervisor
//! STATE/logs.jsonl          its own lines and its workers'
//! STATE/workers/ID-INDEX/   a slot: see `folder`
//! ```

mod folder;
mod logs;
mod output;
mod process;
mod slot;

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::net::IpAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use tine_cluster::{Assignment, Cluster, Door, Node, Picture, Placement, Spec, Worker, random_id};

use crate::{Error, Level, Line, Logs};
pub(crate) use logs::collect_logs;
use slot::{Order, Slot};

const ROUND: Duration = Duration::from_millis(50);
/// How long a supervisor that stops waits for ZooKeeper. Its records go by themselves a little later.
const FAREWELL_PATIENCE: Duration = Duration::from_secs(2);

pub struct NodeSettings {
    pub zookeeper: String,
    pub storage: String,
    pub token: String,
    pub host: Option<IpAddr>,
    pub state: PathBuf,
    /// Of each topology, whose workers on this node share them.
    pub threads: usize,
    /// Of all its workers together.
    pub memory_bytes: u64,
}

/// This machine, as a member of a cluster.
pub struct LocalNode {
    site: Arc<Site>,
    /// As it was last announced.
    record: Node,
    /// By the name of the folder.
    slots: BTreeMap<String, Slot>,
    _lock: File,
}

/// What all the slots of a node share.
struct Site {
    id: String,
    settings: NodeSettings,
    cluster: Cluster,
    logs: Arc<Logs>,
    tine: PathBuf,
}

impl LocalNode {
    /// Waits through any outage. Each line of the node's log is shown to `echo`.
    pub fn join(mut settings: NodeSettings, echo: impl Fn(&Line) + Send + Sync + 'static) -> Result<Self, Error> {
        // Workers have working directories of their own.
        settings.state = std::path::absolute(&settings.state).map_err(Error::about(&settings.state))?;
        let (lock, id) = claim(&settings.state).map_err(Error::about(&settings.state))?;
        let logs = Arc::new(Logs::open(&settings.state.join("logs.jsonl"), Box::new(echo)));
        let (warned, name) = (logs.clone(), id.clone());
        let warn: tine_cluster::Warn =
            Arc::new(move |text| warned.write(None, Level::Warning, &format!("node {name}: {text}")));
        let NodeSettings { zookeeper, storage, token, host, threads, .. } = &settings;
        let cluster = Cluster::join(zookeeper, storage, token, *host, warn.clone())?;
        let unheard = |source| Error::Listen { option: "host", address: cluster.host.to_string(), source };
        let door = Door::open(&cluster).map_err(unheard)?;
        let record = Node { address: door.address, threads: *threads, fetching: Vec::new(), failing: Vec::new() };
        logs::serve(door, logs.clone());
        tine_cluster::patiently("the cluster", &warn, || cluster.zookeeper.announce(&id, &record))?;
        logs.write(None, Level::Info, &format!("node {id} has joined the cluster, at {}", record.address));
        let site = Arc::new(Site { id, settings, cluster, logs, tine: std::env::current_exe()? });
        Ok(Self { site, record, slots: BTreeMap::new(), _lock: lock })
    }

    /// Runs until `stop` is raised. Then it ends its workers and leaves the cluster, so that they move at once.
    pub fn supervise(mut self, stop: &AtomicBool) {
        let (zookeeper, mut purges) = (self.site.cluster.zookeeper.clone(), logs::Purges::default());
        let (mut picture, mut orders) = (Arc::default(), None);
        while !stop.load(Relaxed) {
            let latest = zookeeper.picture_after(&picture, ROUND);
            let is_news = !Arc::ptr_eq(&picture, &latest);
            picture = latest;
            // During an outage the last orders stand.
            let is_current = picture.current_since.is_some();
            if is_news && is_current {
                orders = Some(self.site.orders(&picture));
                purges.forget(&picture, &self.site.logs);
            }
            orders.iter().for_each(|orders| self.direct(orders));
            if is_current {
                self.report();
            }
        }
        self.leave();
    }

    fn direct(&mut self, orders: &BTreeMap<String, Order>) {
        self.slots.retain(|_, slot| !slot.is_vacated());
        // An earlier supervisor may have left folders, and workers in them.
        let workers = self.site.settings.state.join("workers");
        let found = fs::read_dir(&workers).into_iter().flatten().flatten();
        let found = found.filter(|entry| entry.path().is_dir()).filter_map(|it| it.file_name().into_string().ok());
        for name in found.chain(orders.keys().cloned()) {
            let (path, order) = (workers.join(&name), orders.get(&name).cloned());
            self.slots.entry(name).or_insert_with(|| Slot::keep(self.site.clone(), path, order));
        }
        self.slots.iter().for_each(|(name, slot)| slot.direct(orders.get(name).cloned()));
    }

    fn report(&mut self) {
        let fetching = self.slots.values().filter_map(Slot::fetching).collect();
        let failing = self.slots.values().filter_map(Slot::failing).collect();
        let record = Node { fetching, failing, ..self.record };
        if record != self.record && self.site.cluster.zookeeper.announce(&self.site.id, &record).is_ok() {
            self.record = record;
        }
    }

    fn leave(self) {
        // All are told first, lest one restart a worker that has only lost its peer.
        self.slots.values().for_each(Slot::halt);
        let ended: Vec<Placement> = self.slots.into_values().filter_map(Slot::await_halt).collect();
        let (site, (done, waiting)) = (self.site.clone(), mpsc::channel());
        std::thread::spawn(move || {
            let zookeeper = &site.cluster.zookeeper;
            let removed = ended.iter().try_for_each(|placement| zookeeper.remove::<Worker>(&placement.key()));
            done.send(removed.and_then(|()| zookeeper.remove::<Node>(&site.id)))
        });
        _ = waiting.recv_timeout(FAREWELL_PATIENCE);
        self.site.logs.write(None, Level::Info, &format!("node {} has left the cluster", self.site.id));
    }
}

impl Site {
    /// What should run here, by the name of its folder.
    fn orders(&self, picture: &Picture) -> BTreeMap<String, Order> {
        let mut own = Vec::new();
        for Spec { name, id, .. } in picture.all::<Spec>().into_iter().map(|posted| posted.record) {
            let Some(Assignment { epoch, nodes, program, .. }) = picture.get(&id).map(|it| it.record) else { continue };
            for index in (0..nodes.len()).filter(|index| nodes[*index] == self.id) {
                own.push((Placement { name: name.clone(), topology: id.clone(), epoch, index }, program.clone()));
            }
        }
        let memory_bytes = self.settings.memory_bytes / own.len().max(1) as u64;
        let named = |order: Order| (format!("{}-{}", order.placement.topology, order.placement.index), order);
        own.into_iter().map(|(placement, program)| named(Order { placement, program, memory_bytes })).collect()
    }
}

/// Locks a state folder, and gives the id of its node, which is drawn the first time.
fn claim(state: &Path) -> io::Result<(File, String)> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(state)?;
    let mut file = File::options().read(true).append(true).create(true).open(state.join("id"))?;
    file.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => io::Error::other("another supervisor has it; give each its own --state"),
        TryLockError::Error(error) => error,
    })?;
    let mut id = String::new();
    if file.read_to_string(&mut id)? == 0 {
        id = random_id();
        file.write_all(id.as_bytes()).and_then(|()| file.sync_all())?;
    }
    match id.trim() {
        id if !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_alphanumeric()) => Ok((file, id.into())),
        _ => Err(io::Error::other("its file `id` must hold only letters and digits")),
    }
}
