//! What every protocol serves, and the commands that manage its topologies.

use std::sync::Arc;

use tine_engine::{Engine, Error, Result, Script, Status, Topology};

use crate::call::Callers;
use crate::monitor::Histories;
use crate::supervisor::Supervisor;
use crate::ward::Restarts;
use crate::{Front, Level};

pub(crate) struct Service {
    pub front: Arc<Front>,
    pub engine: Arc<Engine>,
    pub histories: Histories,
    pub callers: Callers,
    pub supervisor: Supervisor,
}

impl std::ops::Deref for Service {
    type Target = Front;

    fn deref(&self) -> &Front {
        &self.front
    }
}

/// The commands block. Those for one topology take turns, with each other and with its restarts.
impl Service {
    pub fn new(front: Arc<Front>, engine: Arc<Engine>) -> Arc<Self> {
        let supervisor = Supervisor::new(front.logs.clone(), front.settings.restart_delay_ms.duration());
        Arc::new(Self { front, engine, histories: Default::default(), callers: Default::default(), supervisor })
    }

    /// The topology of this name, if it exists and is not killed.
    pub fn topology(&self, name: &str) -> Result<Arc<Topology>> {
        self.engine.existing(name).and_then(living)
    }

    /// The topology named, or else the only one with this function. A killed one serves nothing.
    pub fn topology_of_function(&self, function: &str, named: Option<&str>) -> Result<Arc<Topology>> {
        self.engine.topology_of_function(function, named).and_then(living)
    }

    pub fn topology_of_relation(&self, relation: &str, named: Option<&str>) -> Result<Arc<Topology>> {
        self.engine.topology_of_relation(relation, named).and_then(living)
    }

    pub fn submit(&self, name: &str, script: &Script) -> Result<()> {
        Engine::check_name(name)?;
        let ward = self.supervisor.ward(name);
        let _turn = ward.turn.lock();
        let is_new = self.engine.existing(name).is_err();
        let topology = self.engine.topology(name)?;
        ward.listen_to(&topology);
        let done = if topology.definitions().is_empty() { "submitted" } else { "updated" };
        let submitted = ward.command(&topology, done, |topology| topology.submit_script(script));
        // A script that was refused leaves no empty topology behind.
        if submitted.is_err() && is_new && name != Engine::INTERACTIVE && topology.definitions().is_empty() {
            self.engine.purge(name)?;
            ward.forget();
        }
        submitted
    }

    pub fn set_status(&self, name: &str, status: Status) -> Result<()> {
        check_status(name, status)?;
        let done = match status {
            Status::Active => "activated",
            Status::Inactive => "deactivated",
            Status::Killed => "killed",
        };
        self.command(name, done, |topology| topology.set_status(status))
    }

    pub fn rebalance(&self, name: &str, workers: usize) -> Result<()> {
        self.command(name, &format!("rebalanced to {workers} workers"), |topology| topology.rebalance(workers))
    }

    pub fn purge(&self, name: &str) -> Result<()> {
        let ward = self.supervisor.ward(name);
        let _turn = ward.turn.lock();
        self.engine.purge(name)?;
        ward.forget();
        self.logs.write(None, Level::Info, &format!("purged topology {name}"));
        if name != Engine::INTERACTIVE {
            return Ok(());
        }
        let emptied = self.engine.topology(name)?;
        ward.listen_to(&emptied);
        emptied.resume()
    }

    fn command(&self, name: &str, done: &str, run: impl FnOnce(&Topology) -> Result<()>) -> Result<()> {
        let ward = self.supervisor.ward(name);
        let _turn = ward.turn.lock();
        ward.command(&*self.engine.existing(name)?, done, run)
    }

    pub fn restarts(&self, name: &str) -> Restarts {
        self.supervisor.restarts(name)
    }
}

pub(crate) fn check_status(name: &str, status: Status) -> Result<()> {
    match status == Status::Killed && name == Engine::INTERACTIVE {
        true => Err(Error::Failed(format!("topology \"{name}\" is always there; deactivate or purge it"))),
        false => Ok(()),
    }
}

pub(crate) fn killed(name: &str) -> Error {
    Error::not_found(format!("topology \"{name}\" is killed; activate it, or submit it again"))
}

fn living(topology: Arc<Topology>) -> Result<Arc<Topology>> {
    match topology.status() {
        Status::Killed => Err(killed(topology.name())),
        _ => Ok(topology),
    }
}
