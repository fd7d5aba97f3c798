//! Nimbus. It holds no state: it checks each client, and passes it on to the coordinator of the topology that it means.

mod backup;
mod link;
mod manage;
mod map;
mod pass;
mod program;
mod route;
pub(crate) mod scheduler;
mod summary;

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use axum::routing::{get, post};
use parking_lot::Mutex;
use tine_cluster::{Cluster, Nimbus, Spec, Warn, patiently, random_id};
use tine_engine::Engine;
use tokio::sync::{Semaphore, watch};

use crate::http::Routes;
use crate::{Front, control, monitor};
pub(crate) use link::Passed;
use map::Map;
pub use program::Manifest;

pub(crate) struct Gateway {
    pub front: Arc<Front>,
    cluster: Cluster,
    /// The address of the cluster's ZooKeeper.
    ensemble: String,
    /// Of this Nimbus's record.
    key: String,
    map: watch::Sender<Arc<Map>>,
    /// Requests that wait for a coordinator may have only half of the places, so that they cannot shut out the rest.
    holds: Semaphore,
    /// The commands for one topology take turns.
    turns: Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>,
}

impl Gateway {
    /// Takes its place among the Nimbuses. It waits through any outage.
    pub fn join(
        front: Arc<Front>,
        cluster: Cluster,
        ensemble: String,
        url: String,
        warn: &Warn,
    ) -> tine_cluster::Result<Arc<Self>> {
        let (key, record, interactive) = (random_id(), Nimbus { url }, Spec::new(Engine::INTERACTIVE));
        let zookeeper = &cluster.zookeeper;
        patiently("the cluster", warn, || zookeeper.create(&Spec::key(Engine::INTERACTIVE), &interactive))?;
        patiently("the cluster", warn, || zookeeper.announce(&key, &record))?;
        let (scheduling, collecting) = ((cluster.clone(), key.clone(), front.logs.clone()), cluster.clone());
        std::thread::spawn(move || scheduler::run(scheduling.0, scheduling.1, scheduling.2));
        let logs = front.logs.clone();
        std::thread::spawn(move || crate::node::collect_logs(collecting, logs));
        let holds = Semaphore::new(front.settings.limits.requests_max.div_ceil(2));
        Ok(Arc::new(Self { front, cluster, ensemble, key, map: Default::default(), holds, turns: Default::default() }))
    }

    /// Lets another Nimbus lead at once, rather than when this one's session ends.
    pub async fn leave(&self) {
        let (zookeeper, key) = (self.cluster.zookeeper.clone(), self.key.clone());
        let leaving = tokio::task::spawn_blocking(move || zookeeper.remove::<Nimbus>(&key));
        _ = tokio::time::timeout(map::SURVEY_PATIENCE, leaving).await;
    }
}

/// Those that need the admin token.
pub(crate) fn routes() -> Routes<Gateway> {
    let own: Routes<Gateway> = vec![
        ("/ingest/{table}", post(route::to_relation)),
        ("/subscribe/{view}", get(route::to_relation)),
        ("/sql", post(route::sql).delete(route::cancel)),
        ("/api/v1/topology/{id}/submit", post(manage::submit)),
        ("/api/v1/topology/{id}/activate", post(manage::activate)),
        ("/api/v1/topology/{id}/deactivate", post(manage::deactivate)),
        ("/api/v1/topology/{id}/kill/{wait}", post(manage::kill)),
        ("/api/v1/topology/{id}/rebalance/{wait}", post(manage::rebalance)),
        (control::BACKUP, get(backup::write)),
        (control::RESTORE, post(backup::restore)),
        (control::PROGRAM, post(program::submit)),
        ("/api/v1/cluster/configuration", get(summary::configuration)),
        ("/metrics", get(summary::metrics)),
        ("/api/v1/cluster/summary", get(summary::cluster)),
        ("/api/v1/nimbus/summary", get(summary::nimbuses)),
        ("/api/v1/supervisor/summary", get(summary::supervisors)),
        ("/api/v1/topology/summary", get(summary::topologies)),
        ("/api/v1/topology-workers/{id}", get(summary::workers)),
        ("/api/v1/topology/{id}", get(summary::page)),
    ];
    let paths = monitor::routes().into_iter().map(|(path, _)| path);
    let details = paths.filter(|path| path.starts_with("/api/v1/topology/{id}/"));
    own.into_iter().chain(details.map(|path| (path, get(summary::detail)))).collect()
}
