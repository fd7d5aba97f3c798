//! Whether a topology reads, and on how many workers. Both are stored with its state.

use std::fmt;

use serde::{Deserialize, Serialize};
use tine_runtime::Failure;
use tine_state::{Key, Snapshot};

use super::Topology;
use super::records::Record;
use crate::catalog::LIFECYCLE;
use crate::{Listener, Result};

/// What a topology is meant to be doing. It is stored with its state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    /// It reads its sources once it is started.
    #[default]
    Active,
    /// Its sources are paused. It still takes writes, and answers.
    Inactive,
    /// It is stopped and takes no writes, but its state is kept.
    Killed,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&format!("{self:?}").to_uppercase())
    }
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Lifecycle {
    status: Status,
    /// Set by a rebalance, in place of the engine's number.
    pub workers: Option<usize>,
}

impl Lifecycle {
    pub fn load(snapshot: &Snapshot) -> Result<Self> {
        let mut stored = snapshot.reader(LIFECYCLE);
        let lifecycle = stored.get(Key::new(&[]), &[])?.map(serde_json::from_slice).transpose();
        Ok(lifecycle.map_err(Failure::from)?.unwrap_or_default())
    }
}

impl Topology {
    /// What it is meant to be doing. See also [`failure`](Self::failure).
    pub fn status(&self) -> Status {
        self.lifecycle.read().status
    }

    /// What has been read is committed first.
    pub fn set_status(&self, status: Status) -> Result<()> {
        self.alter(|lifecycle| lifecycle.status = status)?;
        self.resume()
    }

    /// State is split by ranges of hashes, so none has to move.
    pub fn rebalance(&self, workers: usize) -> Result<()> {
        self.options.write().set("workers", &workers.to_string())?;
        self.alter(|lifecycle| lifecycle.workers = Some(workers))?;
        self.stop_quietly();
        self.resume()
    }

    /// Starts from the last txid, as the status says: at start-up, or after a failure.
    pub fn resume(&self) -> Result<()> {
        if self.failure().is_some() || self.status() != Status::Active {
            self.stop_quietly();
        }
        if self.status() == Status::Active { self.start() } else { Ok(()) }
    }

    /// Has a script's run go ahead, whatever was done to the topology before.
    pub(crate) fn revive(&self) -> Result<()> {
        self.alter(|lifecycle| lifecycle.status = Status::Active)
    }

    /// Sends this topology's events to `listener`, from its next start on.
    pub fn listen(&self, listener: Listener) {
        self.options.write().listener = listener;
    }

    /// A failure has already been reported to the listener.
    fn stop_quietly(&self) {
        _ = self.pause();
    }

    fn alter(&self, change: impl FnOnce(&mut Lifecycle)) -> Result<()> {
        let _alone = self.alone();
        let mut lifecycle = *self.lifecycle.read();
        change(&mut lifecycle);
        if lifecycle != *self.lifecycle.read() {
            let record = Record::new(LIFECYCLE, Vec::new(), serde_json::to_vec(&lifecycle).map_err(Failure::from)?);
            let mut dataflow = self.dataflow.lock();
            _ = dataflow.stop_reading(self);
            self.commit_aside(|txid| super::records::prepare(vec![record], txid, 0, &self.ledger), |_| true)?;
            *self.lifecycle.write() = lifecycle;
            self.commits.send_replace(());
        }
        Ok(())
    }
}
