//! Erases the state and files of topologies that have no spec.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use tine_cluster::{Cluster, Error, Pin, Result, Spec};

use crate::{Level, Logs};

const ROUND: Duration = Duration::from_secs(1);
/// By then its workers have ended, or have lost their sessions, and write no more.
const GRACE: Duration = Duration::from_secs(10);

pub(super) fn run(cluster: &Cluster, nimbus_key: &str, logs: &Logs) {
    let mut last_seen = BTreeMap::new();
    loop {
        std::thread::sleep(ROUND);
        if !super::leads(&cluster.zookeeper.picture(), nimbus_key) {
            last_seen.clear();
        } else if let Err(Error::Refused(why)) = sweep(cluster, &mut last_seen) {
            logs.write(None, Level::Warning, &format!("cannot erase a purged topology: {why}"));
        }
    }
}

/// `last_seen` has, by id, when each topology was last known to be wanted.
fn sweep(cluster: &Cluster, last_seen: &mut BTreeMap<String, Instant>) -> Result<()> {
    let now = Instant::now();
    for id in cluster.topology_ids()? {
        last_seen.entry(id).or_insert(now);
    }
    // One that never ran has no head, but may have files.
    last_seen.extend(cluster.zookeeper.picture().all::<Spec>().into_iter().map(|spec| (spec.record.id, now)));
    // A restore writes heads before specs, and holds a pin until it has written both. Hence the order of the reads.
    if !cluster.zookeeper.keys::<Pin>()?.is_empty() {
        last_seen.values_mut().for_each(|seen| *seen = now);
    }
    let due: Vec<String> = last_seen.iter().filter(|(_, seen)| now - **seen >= GRACE).map(|it| it.0.clone()).collect();
    if due.is_empty() {
        return Ok(());
    }
    let wanted = wanted(cluster)?;
    for id in due {
        last_seen.insert(id.clone(), now);
        if !wanted.contains(&id) {
            cluster.erase(&id)?;
            last_seen.remove(&id);
        }
    }
    Ok(())
}

/// Not from a picture, which may lag, and leaves out a spec that it cannot read.
fn wanted(cluster: &Cluster) -> Result<BTreeSet<String>> {
    let id_of = |key: String| cluster.zookeeper.read::<Spec>(&key).map(|found| Some(found?.0.id)).transpose();
    cluster.zookeeper.keys::<Spec>()?.into_iter().filter_map(id_of).collect()
}
