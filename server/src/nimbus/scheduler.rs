//! What the leading Nimbus does: it writes the assignments, and erases what purged topologies leave behind.

mod plan;
mod sweep;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tine_cluster::{Assignment, Cluster, Nimbus, Node, Picture, Posted, Spec, Worker};

use crate::{Level, Logs};
use plan::{Change, Planner, Scene};

const ROUND: Duration = Duration::from_millis(250);

/// Never returns.
pub(crate) fn run(cluster: Cluster, nimbus_key: String, logs: Arc<Logs>) {
    let sweeping = (cluster.clone(), nimbus_key.clone(), logs.clone());
    // On a thread of its own, since the storage may keep it waiting.
    std::thread::spawn(move || sweep::run(&sweeping.0, &sweeping.1, &sweeping.2));
    let (mut picture, mut planner) = (Arc::default(), None);
    loop {
        picture = cluster.zookeeper.picture_after(&picture, ROUND);
        let Some(current_since) = picture.current_since.filter(|_| leads(&picture, &nimbus_key)) else {
            planner = None;
            continue;
        };
        let planner = planner.get_or_insert_with(|| {
            logs.write(None, Level::Info, "this Nimbus leads the cluster");
            Planner::default()
        });
        let scene = scene(&picture, current_since);
        for change in planner.plan(&scene) {
            let name = scene.specs.iter().find(|spec| spec.id == change.topology).map(|spec| &*spec.name);
            // One that is not made is planned again from the next picture.
            match (apply(&cluster, &picture, &change), name) {
                (Ok(true), Some(_)) => change.notes.iter().for_each(|(level, text)| logs.write(name, *level, text)),
                (Err(tine_cluster::Error::Refused(why)), _) => logs.write(name, Level::Error, &why),
                _ => {}
            }
        }
    }
}

fn leads(picture: &Picture, nimbus_key: &str) -> bool {
    picture.current_since.is_some() && picture.all::<Nimbus>().first().is_some_and(|oldest| oldest.key == nimbus_key)
}

fn scene(picture: &Picture, current_since: Instant) -> Scene {
    fn by_key<R>(all: Vec<Posted<R>>) -> BTreeMap<String, R> {
        all.into_iter().map(|posted| (posted.key, posted.record)).collect()
    }
    Scene {
        specs: picture.all::<Spec>().into_iter().map(|posted| posted.record).collect(),
        assignments: by_key(picture.all::<Assignment>()),
        nodes: by_key(picture.all::<Node>()),
        workers: picture.all::<Worker>().into_iter().map(|posted| posted.key).collect::<BTreeSet<_>>(),
        current_since,
        now: Instant::now(),
        clock_ms: chrono::Utc::now().timestamp_millis().unsigned_abs(),
    }
}

/// False if the assignment is no longer as the picture shows it.
fn apply(cluster: &Cluster, picture: &Picture, change: &Change) -> tine_cluster::Result<bool> {
    let (zookeeper, key) = (&cluster.zookeeper, &change.topology);
    let Some(planned) = &change.assignment else { return zookeeper.remove::<Assignment>(key).map(|()| true) };
    // A kill removes the assignment, so only the head remembers an epoch from a Nimbus whose clock was ahead.
    let next = Assignment { epoch: planned.epoch.max(cluster.next_epoch(key)?), ..planned.clone() };
    match picture.get::<Assignment>(key) {
        Some(last) => zookeeper.swap(key, &next, last.version).map(|version| version.is_some()),
        None => zookeeper.create(key, &next),
    }
}
