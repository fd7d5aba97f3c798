use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::run::{Phase, Run};
use super::{Config, Stats, Topology, TopologyError, dataflow};
use crate::Error;

/// How long a kill waits for tasks to return from their calls and clean up.
const STOP_PATIENCE: Duration = Duration::from_secs(10);

/// Runs topologies in this process. Dropping it kills them without waiting for tuples in flight.
#[derive(Default)]
pub struct LocalCluster {
    runs: Mutex<BTreeMap<String, Arc<Run>>>,
}

impl LocalCluster {
    /// A cluster with nothing running.
    pub fn new() -> Self {
        Self::default()
    }

    /// Starts a topology, and returns once every spout is open and every bolt prepared.
    pub fn submit_topology(&self, name: &str, config: Config, topology: Topology) -> Result<(), TopologyError> {
        config.check()?;
        let run = Arc::new(Run::new(name, config, topology));
        if !Arc::ptr_eq(self.runs.lock().entry(name.into()).or_insert_with(|| run.clone()), &run) {
            return Err(TopologyError::AlreadyAlive(name.into()));
        }
        start(&run).map_err(|error| {
            self.runs.lock().remove(name);
            error.into()
        })
    }

    /// Has the spouts asked for tuples again.
    pub fn activate(&self, name: &str) -> Result<(), TopologyError> {
        self.find(name).map(|run| run.enter(Phase::Active))
    }

    /// Stops asking the spouts for tuples. Those in flight go on.
    pub fn deactivate(&self, name: &str) -> Result<(), TopologyError> {
        self.find(name).map(|run| run.enter(Phase::Inactive))
    }

    /// Each component's figures so far.
    pub fn stats(&self, name: &str) -> Result<Stats, TopologyError> {
        self.find(name).map(|run| run.stats())
    }

    /// The names of the running topologies.
    pub fn topologies(&self) -> Vec<String> {
        self.runs.lock().keys().cloned().collect()
    }

    /// Deactivates a topology, lets the tuples in flight finish for up to the message timeout, and stops it.
    /// Trees that are still open then fail. Gives the final figures.
    pub fn kill_topology(&self, name: &str) -> Result<Stats, TopologyError> {
        self.kill_topology_within(name, self.find(name)?.config.message_timeout)
    }

    /// As [`LocalCluster::kill_topology`], but tuples in flight get at most `wait`.
    pub fn kill_topology_within(&self, name: &str, wait: Duration) -> Result<Stats, TopologyError> {
        let run = self.runs.lock().remove(name).ok_or_else(|| TopologyError::NotAlive(name.into()))?;
        run.enter(Phase::Draining);
        run.wait(wait, |status| status.unfinished == 0);
        stop(&run).map(|()| run.stats())
    }

    fn find(&self, name: &str) -> Result<Arc<Run>, TopologyError> {
        self.runs.lock().get(name).cloned().ok_or_else(|| TopologyError::NotAlive(name.into()))
    }
}

impl Drop for LocalCluster {
    fn drop(&mut self) {
        for run in self.runs.get_mut().values() {
            if let Err(error) = stop(run) {
                (run.config.log)(&format!("{}: {error}", run.name));
            }
        }
    }
}

fn start(run: &Arc<Run>) -> Result<(), Error> {
    let (shared, tasks) = (run.clone(), run.task_ids().len());
    let workers = timely::execute(timely::Config::process(tasks), move |worker| dataflow::run(worker, &shared));
    let workers = workers.map_err(Error::Start)?;
    // Joining them in `stop` would wait for ever on a call that never returns.
    std::thread::spawn(move || workers.join());
    run.wait(Duration::MAX, |status| status.starting == 0 || status.phase == Phase::Stopped);
    match run.update(|status| status.failure.take()) {
        None => run.enter(Phase::Active),
        Some(failure) => {
            drop(stop(run));
            return Err(failure);
        }
    }
    Ok(())
}

fn stop(run: &Run) -> Result<(), TopologyError> {
    run.enter(Phase::Stopped);
    run.wait(STOP_PATIENCE, |status| status.running.is_empty());
    let stuck: Vec<_> = run.update(|status| status.running.iter().map(|&task| run.label(task)).collect());
    if stuck.is_empty() { Ok(()) } else { Err(TopologyError::Stuck(stuck)) }
}
