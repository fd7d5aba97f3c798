//! Resumes, restarts and stops the topologies. Each is handled on a thread of its own, so none can hold up another.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tine_engine::{Engine, Result, Script, Status, Topology};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{Instant, sleep, timeout};

use crate::ward::{Restarts, Ward};
use crate::{Level, Logs, Service};

/// A topology reads this long before the server answers, so that small inputs are there from the first call.
const WARM_UP: Duration = Duration::from_millis(500);
/// How long the server waits for topologies that are slow to start. They answer from their state meanwhile.
const START_PATIENCE: Duration = Duration::from_secs(5);
const GLANCE: Duration = Duration::from_millis(100);
const TIDY_PERIOD: Duration = Duration::from_secs(60);

pub(crate) struct Supervisor {
    logs: Arc<Logs>,
    first_delay: Duration,
    wards: Mutex<HashMap<String, Arc<Ward>>>,
}

impl Supervisor {
    pub fn new(logs: Arc<Logs>, first_delay: Duration) -> Self {
        Self { logs, first_delay, wards: Mutex::default() }
    }

    pub fn ward(&self, name: &str) -> Arc<Ward> {
        let new = || Arc::new(Ward::new(name, self.logs.clone(), self.first_delay));
        self.wards.lock().entry(name.into()).or_insert_with(new).clone()
    }

    pub fn restarts(&self, name: &str) -> Restarts {
        self.wards.lock().get(name).map(|ward| ward.restarts()).unwrap_or_default()
    }

    /// All that are in use. A topology's listener holds its ward, so the rest are of names that mean nothing now.
    fn wards(&self) -> Vec<Arc<Ward>> {
        let mut wards = self.wards.lock();
        wards.retain(|_, ward| Arc::strong_count(ward) > 1);
        wards.values().cloned().collect()
    }
}

/// Does a chore for a topology, unless something else is being done to it.
fn attend(
    service: &Arc<Service>,
    ward: Arc<Ward>,
    chore: impl FnOnce(&Ward, &Topology) + Send + 'static,
) -> JoinHandle<()> {
    let service = service.clone();
    spawn_blocking(move || {
        if let Some(_turn) = ward.turn.try_lock()
            && let Ok(topology) = service.engine.existing(ward.name())
            && !service.shutdown.is_cancelled()
        {
            chore(&ward, &topology)
        }
    })
}

/// A script that cannot be submitted is an error. Any other topology that cannot start is tried again later.
pub(crate) async fn start(service: &Arc<Service>, scripts: &[(String, Script)]) -> Result<()> {
    scripts.iter().try_for_each(|(name, script)| service.submit(name, script))?;
    service.engine.topology(Engine::INTERACTIVE)?;
    let starting = service.engine.topologies().into_iter().map(|topology| {
        let is_started = scripts.iter().any(|(name, _)| name == topology.name());
        resume(service, &topology, is_started, WARM_UP)
    });
    _ = timeout(START_PATIENCE, futures::future::join_all(starting)).await;
    Ok(())
}

/// Puts a topology under supervision, and lets it read for at most `warm_up`.
pub(crate) fn resume(
    service: &Arc<Service>,
    topology: &Topology,
    is_started: bool,
    warm_up: Duration,
) -> JoinHandle<()> {
    let ward = service.supervisor.ward(topology.name());
    ward.listen_to(topology);
    attend(service, ward, move |ward, topology| {
        let resumed = if is_started { Ok(()) } else { topology.resume() };
        match resumed {
            Err(error) => ward.fail(&error),
            // A failure while it reads is told to the listener.
            Ok(()) if matches!(topology.status(), Status::Active) && !warm_up.is_zero() => _ = topology.settle(warm_up),
            Ok(()) => {}
        }
        if !is_started && !ward.is_down() && topology.txid() > 0 {
            ward.log(Level::Info, &format!("resumed as {}", topology.status()));
        }
    })
}

pub(crate) async fn watch(service: Arc<Service>) {
    let mut tidied = Instant::now();
    while service.shutdown.run_until_cancelled(sleep(GLANCE)).await.is_some() {
        let is_tidying = tidied.elapsed() >= TIDY_PERIOD;
        if is_tidying {
            tidied = Instant::now();
        }
        for ward in service.supervisor.wards() {
            ward.sum_up_rows();
            if ward.is_due() {
                // A command may have had a turn since.
                attend(&service, ward, |ward, topology| {
                    if ward.is_due() {
                        ward.restart(topology)
                    }
                });
            } else if is_tidying && !ward.is_down() {
                attend(&service, ward, |ward, topology| {
                    topology.tidy().unwrap_or_else(|error| ward.log(Level::Warning, &format!("cannot tidy: {error}")))
                });
            }
        }
    }
}

/// Commits what has been read. A topology that had failed already has nothing to commit, and is no error now.
pub(crate) fn stop(service: &Service) -> Result<()> {
    let stop = |topology: Arc<Topology>| {
        let ward = service.supervisor.ward(topology.name());
        let (_turn, was_down) = (ward.turn.lock(), ward.is_down());
        topology.stop().or_else(|error| if was_down { Ok(()) } else { Err(error) })
    };
    std::thread::scope(|scope| {
        let topologies = service.engine.topologies().into_iter();
        let stopping: Vec<_> = topologies.map(|topology| scope.spawn(|| stop(topology))).collect();
        stopping.into_iter().try_for_each(|thread| thread.join().unwrap_or_else(|it| std::panic::resume_unwind(it)))
    })
}
