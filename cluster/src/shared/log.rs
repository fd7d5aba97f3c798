//! A topology's records, as a log of objects. A version-checked write of its head in ZooKeeper decides each commit.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tine_state::disk::{Edit, Record};

use super::{Collector, GENERATION_SHIFT, Home};
use crate::{Cluster, Error, Result, Spec, Version, random_id};

/// The log starts again from a copy of all records when it has this many objects, or outweighs that copy.
const OBJECTS_MAX: u64 = 1000;
const LOG_BYTES_MIN: usize = 4 << 20;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Head {
    /// The assignment of the one who may write.
    epoch: u64,
    generation: u64,
    /// Tells two who claimed the same generation apart, after a lost reply.
    claim: String,
    decided: Option<Stretch>,
}

/// The objects that make up the state.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Stretch {
    generation: u64,
    first: u64,
    last: u64,
}

impl Stretch {
    fn names(self) -> impl Iterator<Item = String> {
        (self.first..=self.last).map(move |number| format!("{}-{number}", self.generation))
    }
}

pub(crate) fn head_path(topology: &str) -> String {
    format!("heads/{topology}")
}

impl Cluster {
    /// The lowest epoch that is later than that of every coordinator which the topology has had.
    pub fn next_epoch(&self, topology: &str) -> Result<u64> {
        // None is later than that of a topology that was replaced.
        Ok(self.zookeeper.read_at::<Head>(&head_path(topology))?.map_or(0, |(head, _)| head.epoch.wrapping_add(1)))
    }

    /// Puts `new` in the place of `old`, which can then commit nothing more. `check` judges the state of `old`. If that
    /// or its spec changes meanwhile, nothing is replaced, and this gives false.
    pub(crate) fn replace(
        &self,
        (old, version): (Spec, Version),
        new: &Spec,
        check: impl FnOnce(&Spec) -> Result<()>,
    ) -> Result<bool> {
        let path = head_path(&old.id);
        self.zookeeper.create_at(&path, &Head::default())?;
        let Some((head, head_version)) = self.zookeeper.read_at::<Head>(&path)? else { return Ok(false) };
        check(&old)?;
        let closed = Head { epoch: u64::MAX, claim: random_id(), ..head };
        self.zookeeper.swap_both((&Spec::key(&new.name), new, version), (&path, &closed, head_version))
    }
}

pub(super) struct Log {
    home: Home,
    head: Head,
    version: Version,
    records: BTreeMap<Vec<u8>, Bytes>,
    record_bytes: usize,
    log_bytes: usize,
    /// `None` if it is only read.
    collector: Option<Collector>,
}

impl Log {
    pub fn claim(home: Home, epoch: u64, collector: Collector) -> Result<Option<Self>> {
        let (zookeeper, path, claim) = (&home.cluster.zookeeper, head_path(&home.topology), random_id());
        let (head, version) = loop {
            let attempt = || match zookeeper.read_at::<Head>(&path)? {
                Some((head, version)) if head.claim == claim || head.epoch > epoch => Ok(Some((head, version))),
                Some((head, version)) => {
                    let own = Head { epoch, generation: head.generation + 1, claim: claim.clone(), ..head };
                    Ok(zookeeper.swap_at(&path, &own, version)?.map(|version| (own, version)))
                }
                None => zookeeper.create_at(&path, &Head::default()).map(|_| None),
            };
            if let Some(settled) = home.patiently(attempt)? {
                break settled;
            }
        };
        if head.claim != claim {
            return Ok(None);
        }
        if head.generation >> (u64::BITS - GENERATION_SHIFT) > 0 {
            return Err(Error::Refused(
                "the topology has been restarted too often; back it up, purge it and restore it".into(),
            ));
        }
        let log = Self::load(home, head, version, Some(collector.clone()))?;
        let (folder, live): (_, Vec<_>) =
            (log.home.folder("log"), log.head.decided.into_iter().flat_map(Stretch::names).collect());
        let is_spent = |name: &String| {
            let name = name.rsplit('/').next().unwrap_or_default();
            let generation = name.split('-').next().and_then(|number| number.parse::<u64>().ok());
            generation.is_some_and(|theirs| theirs < log.head.generation) && !live.iter().any(|own| own == name)
        };
        let found = log.home.patiently(|| log.home.cluster.storage.list(&folder))?;
        collector.free(found.into_iter().filter(is_spent));
        Ok(Some(log))
    }

    /// `None` if nothing has been committed.
    pub fn peek(home: Home) -> Result<Option<Self>> {
        let found = home.cluster.zookeeper.read_at::<Head>(&head_path(&home.topology))?;
        let found = found.filter(|(head, _)| head.decided.is_some());
        found.map(|(head, version)| Self::load(home, head, version, None)).transpose()
    }

    fn load(home: Home, head: Head, version: Version, collector: Option<Collector>) -> Result<Self> {
        let (folder, names): (_, Vec<_>) =
            (home.folder("log"), head.decided.into_iter().flat_map(Stretch::names).collect());
        let objects = home.patiently(|| home.cluster.storage.get_all(&folder, names.clone()))?;
        let mut log = Self { home, head, version, records: BTreeMap::new(), record_bytes: 0, log_bytes: 0, collector };
        for (object, name) in objects.iter().zip(names) {
            let damaged = |_| Error::Refused(format!("{folder}/{name} in the storage is damaged; restore a backup"));
            log.edit(postcard::from_bytes(object).map_err(damaged)?);
        }
        Ok(log)
    }

    pub fn generation(&self) -> u64 {
        self.head.generation
    }

    pub fn records(&self) -> Vec<Record> {
        self.records.iter().map(|(key, value)| (key.clone(), value.clone())).collect()
    }

    fn edit(&mut self, edits: Vec<Edit>) {
        for (key, value) in edits {
            self.record_bytes -= self.records.remove(&key).map_or(0, |old| old.len());
            self.record_bytes += value.as_ref().map_or(0, Bytes::len);
            self.records.extend(value.map(|value| (key, value)));
        }
    }

    /// Waits through any outage. False if this is no longer the writer; the edits may have been decided even so.
    pub fn append(&mut self, mut edits: Vec<Edit>) -> Result<bool> {
        let Some(collector) = self.collector.clone() else { return Ok(false) };
        self.edit(edits.clone());
        let (generation, old) = (self.head.generation, self.head.decided);
        let goes_on = |it: &Stretch| {
            let is_short =
                it.last - it.first < OBJECTS_MAX && self.log_bytes < LOG_BYTES_MIN.max(3 * self.record_bytes);
            it.generation == generation && is_short
        };
        let last = old.map_or(0, |old| old.last + 1);
        let first = old.filter(goes_on).map_or(last, |old| old.first);
        if first == last {
            (edits, self.log_bytes) = (self.records().into_iter().map(|(key, value)| (key, Some(value))).collect(), 0);
        }
        let object = Bytes::from(postcard::to_stdvec(&edits).expect("edits are only bytes"));
        let folder = self.home.folder("log");
        self.home
            .patiently(|| self.home.cluster.storage.put(&format!("{folder}/{generation}-{last}"), object.clone()))?;
        self.log_bytes += object.len();
        let is_decided =
            self.decide(Head { decided: Some(Stretch { generation, first, last }), ..self.head.clone() })?;
        if is_decided && first == last {
            collector.free(old.into_iter().flat_map(Stretch::names).map(|name| format!("{folder}/{name}")));
        }
        Ok(is_decided)
    }

    fn decide(&mut self, head: Head) -> Result<bool> {
        let (zookeeper, path) = (&self.home.cluster.zookeeper, head_path(&self.home.topology));
        let written = self.home.patiently(|| match zookeeper.swap_at(&path, &head, self.version)? {
            Some(version) => Ok(Some(version)),
            // An earlier attempt may have been made, and its reply lost.
            None => {
                Ok(zookeeper.read_at::<Head>(&path)?.filter(|(found, _)| *found == head).map(|(_, version)| version))
            }
        })?;
        Ok(written.map(|version| (self.head, self.version) = (head, version)).is_some())
    }
}
