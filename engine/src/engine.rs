use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use parking_lot::RwLock;
use tine_planner::Kind;
use tine_state::disk::{Disk, Folder};
use tine_state::{FORMAT_VERSION, Store};

use crate::{Error, Options, Result, Rows, Script, Status, Topology};

const NAME_CHARS_MAX: usize = 200;

/// One state folder, or none, and the topologies in it.
pub struct Engine {
    store: Store,
    is_durable: bool,
    options: Options,
    topologies: RwLock<BTreeMap<String, Arc<Topology>>>,
}

impl Engine {
    /// The topology for work that belongs to no script.
    pub const INTERACTIVE: &str = "tine";

    /// Opens the state folder, creating it if need be. No topology starts until it is asked to.
    pub fn open(path: &Path, options: Options) -> Result<Self> {
        Self::on(Arc::new(Folder::open(path)?), options)
    }

    /// Like [`open`](Self::open), but a folder that holds no state is an error.
    pub fn open_existing(path: &Path, options: Options) -> Result<Self> {
        match Folder::holds_state(path) {
            true => Self::open(path, options),
            false => Err(Error::NotFound(
                tine_planner::Error::new(format!("there is no state in {}", path.display()))
                    .hint("run a script with this --state first"),
            )),
        }
    }

    /// Opens the state on any disk.
    pub fn on(disk: Arc<dyn Disk>, options: Options) -> Result<Self> {
        let engine = Self::new(Store::on(disk)?, options);
        engine.store.topologies().iter().try_for_each(|name| engine.topology(name).map(drop))?;
        Ok(engine)
    }

    /// An engine that starts from nothing and keeps nothing.
    pub fn scratch(options: Options) -> Self {
        Self { is_durable: false, ..Self::new(Store::scratch(), Options { drain: true, ..options }) }
    }

    fn new(store: Store, options: Options) -> Self {
        store.limit_resident_bytes(options.memory_bytes / 8);
        if options.crew.is_some() {
            store.limit_runs_in_memory(crate::crew::RESIDENT_BYTES_MAX);
        }
        let options = Options { functions: options.functions.copy(), ..options };
        Self { store, is_durable: true, options, topologies: RwLock::default() }
    }

    /// The topology of this name, which is empty if it is new.
    pub fn topology(&self, name: &str) -> Result<Arc<Topology>> {
        let mut topologies = self.topologies.write();
        if !topologies.contains_key(name) {
            topologies.insert(
                name.into(),
                Arc::new(Topology::open(name, self.store.ledger(name), self.is_durable, self.options.clone())?),
            );
        }
        Ok(topologies[name].clone())
    }

    /// Every topology, in the order of their names.
    pub fn topologies(&self) -> Vec<Arc<Topology>> {
        self.topologies.read().values().cloned().collect()
    }

    /// Refuses a name that could not stand in a URL's path, or for a file.
    pub fn check_name(name: &str) -> Result<()> {
        let is_odd = name.contains(|c: char| c.is_control() || "/\\".contains(c)) || ["", ".", ".."].contains(&name);
        match is_odd || name.chars().count() > NAME_CHARS_MAX {
            true => Err(Error::Failed(format!(
                "{name:?} cannot name a topology: use 1 to {NAME_CHARS_MAX} characters, with no slash or control character"
            ))),
            false => Ok(()),
        }
    }

    /// Stops a topology, removes its state, and forgets its name.
    pub fn purge(&self, name: &str) -> Result<()> {
        let topology = self.existing(name)?;
        topology.set_status(Status::Killed)?;
        topology.erase()?;
        self.topologies.write().remove(name);
        Ok(())
    }

    /// The topology of this name, if there is one.
    pub fn existing(&self, name: &str) -> Result<Arc<Topology>> {
        let topologies = self.topologies.read();
        let unknown =
            || Error::NotFound(tine_planner::Error::unknown("topology", name, topologies.keys().map(String::as_str)));
        topologies.get(name).cloned().ok_or_else(unknown)
    }

    /// The topology named, or else the only one that has this DRPC function.
    pub fn topology_of_function(&self, function: &str, named: Option<&str>) -> Result<Arc<Topology>> {
        self.topology_of(Kind::Drpc, function, named)
    }

    /// The topology named, or else the only one that has this table, source or view.
    pub fn topology_of_relation(&self, relation: &str, named: Option<&str>) -> Result<Arc<Topology>> {
        self.topology_of(Kind::Table, relation, named)
    }

    fn topology_of(&self, kind: Kind, name: &str, named: Option<&str>) -> Result<Arc<Topology>> {
        match named {
            Some(named) => self.existing(named),
            None => crate::owner_of(kind, name, self.topologies.read().values()).cloned(),
        }
    }

    /// The topology named, or else the script's [`home`](Script::home).
    pub fn topology_for(&self, script: &Script, named: Option<&str>) -> Result<Arc<Topology>> {
        let topologies = self.topologies();
        match named.map_or_else(|| script.home(&topologies), Ok)? {
            Self::INTERACTIVE => self.topology(Self::INTERACTIVE),
            name => self.existing(name),
        }
    }

    /// What each topology starts with.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// A row for each topology: its last txid, the bytes and runs of its state, and the state's format.
    pub fn info(&self) -> Rows {
        let names = self.store.topologies();
        let numbers = names.iter().map(|name| {
            let snapshot = self.store.ledger(name).snapshot();
            let usages = || snapshot.state_ids().map(|state| snapshot.usage(state));
            [
                snapshot.txid(),
                usages().map(|usage| usage.bytes).sum(),
                usages().map(|usage| usage.runs as u64).sum(),
                FORMAT_VERSION.into(),
            ]
        });
        let numbers: Vec<[u64; 4]> = numbers.collect();
        Rows::of_text(["topology"], names.into_iter().map(|name| [name]))
            .with_numbers(["txid", "bytes", "runs", "format"], &numbers)
    }

    /// Reads every stored byte, and checks it.
    pub fn verify(&self) -> Result<()> {
        Ok(self.store.topologies().iter().try_for_each(|name| self.store.ledger(name).snapshot().verify())?)
    }

    /// Writes each topology, as it is at one txid, to a new file. The topologies may be running.
    pub fn backup(&self, file: &Path) -> Result<()> {
        Ok(self.store.backup(file)?)
    }

    /// Like [`backup`](Self::backup), to any writer.
    pub fn write_backup(&self, out: &mut dyn Write) -> Result<()> {
        Ok(self.store.write_backup(out, "the backup")?)
    }

    /// Puts what `fill` writes in a new file that only its owner can read, and that appears only when it is complete.
    pub fn save_backup<E: From<tine_state::Error>>(
        file: &Path,
        fill: impl FnOnce(&mut dyn Write) -> Result<(), E>,
    ) -> Result<(), E> {
        Store::save_backup(file, fill)
    }

    /// Makes a state folder, which must be new or empty, from a backup.
    pub fn restore(file: &Path, folder: &Path) -> Result<()> {
        Ok(Store::restore(file, folder)?)
    }

    /// Commits what has been read, and stops every topology. Their state can still be queried.
    pub fn stop(&self) -> Result<()> {
        self.topologies().iter().map(|topology| topology.stop()).fold(Ok(()), Result::and)
    }
}
