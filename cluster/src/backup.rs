//! A cluster's backups, which are those of one machine.

use std::io::{Read, Write};
use std::path::Path;
use std::sync::Arc;

use tine_state::Store;

use crate::shared::{Home, SharedDisk, head_path};
use crate::{Cluster, Error, Pin, Result, Spec, Warn, patiently, random_id};

impl Cluster {
    /// Writes each topology as it is at one txid, from the storage. It needs no worker.
    pub fn write_backup(&self, out: &mut dyn Write) -> Result<()> {
        self.pinned(|cache| {
            let specs = self
                .zookeeper
                .keys::<Spec>()?
                .into_iter()
                .filter_map(|key| self.zookeeper.read::<Spec>(&key).transpose());
            let committed = |spec: Result<(Spec, _)>| {
                let (spec, _) = spec?;
                Ok(self.peek(&spec, cache)?.map(|snapshot| (snapshot, spec.name)))
            };
            Ok(Store::write_backup_of(specs.filter_map(|spec| committed(spec).transpose()), out, "the backup")?)
        })
    }

    /// Gives each topology of a backup one worker, once all have been read. Gives their names.
    pub fn restore(&self, input: &mut dyn Read) -> Result<Vec<String>> {
        self.pinned(|cache| {
            let (mut restored, mut refusal) = (Vec::new(), None);
            let mut begin = |name: &str| -> Result<_> {
                self.check_vacancy(name, cache)?;
                let spec = Spec::new(name);
                let disk = SharedDisk::claim(self.home(&spec.id), 0, &cache.join(&spec.id), |_| {})?
                    .ok_or_else(|| name_taken(name))?;
                restored.push(spec);
                Ok(Store::on(Arc::new(disk))?.ledger(name))
            };
            let ledger_of =
                |name: &str| begin(name).map_err(|error| Error::Refused(refusal.insert(error).to_string()).into());
            Store::read_backup(input, "that was sent".into(), ledger_of)
                .map_err(|error| refusal.unwrap_or(error.into()))?;
            // An empty topology may have been written to while the backup was read, which leaves its spec as it was.
            restored.iter().try_for_each(|spec| self.check_vacancy(&spec.name, cache))?;
            for spec in &restored {
                while !self.install(spec, cache)? {}
            }
            Ok(restored.into_iter().map(|spec| spec.name).collect())
        })
    }

    /// The ids of the topologies that have state.
    pub fn topology_ids(&self) -> Result<Vec<String>> {
        self.zookeeper.children_of("heads")
    }

    /// Removes a topology's state and files for good. Its head goes last, so that this can be taken up again.
    pub fn erase(&self, topology: &str) -> Result<()> {
        self.storage.delete(self.storage.list(&format!("topologies/{topology}"))?)?;
        self.zookeeper.remove_at(&head_path(topology))
    }

    fn home(&self, topology: &str) -> Home {
        Home { cluster: self.clone(), topology: topology.into(), warn: unheard() }
    }

    /// Refuses a name whose topology has state.
    fn check_vacancy(&self, name: &str, cache: &Path) -> Result<()> {
        self.zookeeper.read::<Spec>(&Spec::key(name))?.map_or(Ok(()), |(spec, _)| self.check_empty(&spec, cache))
    }

    fn check_empty(&self, spec: &Spec, cache: &Path) -> Result<()> {
        self.peek(spec, cache)?.map_or(Ok(()), |_| Err(name_taken(&spec.name)))
    }

    /// False if something else happened to that name at the same moment.
    fn install(&self, spec: &Spec, cache: &Path) -> Result<bool> {
        match self.zookeeper.read::<Spec>(&Spec::key(&spec.name))? {
            Some(old) => self.replace(old, spec, |old| self.check_empty(old, cache)),
            None => self.zookeeper.create(&Spec::key(&spec.name), spec),
        }
    }

    /// `None` if it has no txid yet.
    fn peek(&self, spec: &Spec, cache: &Path) -> Result<Option<Arc<tine_state::Snapshot>>> {
        let Some(disk) = SharedDisk::peek(self.home(&spec.id), &cache.join(&spec.id))? else { return Ok(None) };
        Ok(Some(Store::on(Arc::new(disk))?.ledger(&spec.name).snapshot()).filter(|snapshot| snapshot.txid() > 0))
    }

    /// `work` gets a temporary folder.
    fn pinned<T>(&self, work: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
        let cache =
            tempfile::tempdir().map_err(|error| Error::Refused(format!("cannot make a temporary folder: {error}")))?;
        let key = random_id();
        let outcome = self.zookeeper.announce(&key, &Pin).and_then(|()| work(cache.path()));
        // The session may outlast an outage, and a pin that is left in it would stop all collection.
        let zookeeper = self.zookeeper.clone();
        std::thread::spawn(move || patiently("the cluster", &unheard(), || zookeeper.remove::<Pin>(&key)));
        outcome
    }
}

fn unheard() -> Warn {
    Arc::new(|_| {})
}

fn name_taken(name: &str) -> Error {
    Error::Refused(format!(
        "the cluster has a topology \"{name}\", and a restore replaces nothing; kill it with --purge first"
    ))
}
