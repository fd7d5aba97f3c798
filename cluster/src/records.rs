//! What ZooKeeper holds, as JSON, each at `/tine/records/FOLDER/KEY`.

use std::net::SocketAddr;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub trait Record: Serialize + DeserializeOwned {
    const FOLDER: &'static str;
}

macro_rules! folders {
    ($($record:ty => $folder:literal,)*) => {
        $(impl Record for $record {
            const FOLDER: &'static str = $folder;
        })*
        pub(crate) const FOLDERS: &[&str] = &[$($folder),*];
    };
}

folders! {
    Nimbus => "nimbuses",
    Node => "nodes",
    Spec => "topologies",
    Assignment => "assignments",
    Worker => "workers",
    Pin => "pins",
}

/// Announced under a random key. The oldest leads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Nimbus {
    pub url: String,
}

/// Announced by a supervisor, under its node's id.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub address: SocketAddr,
    pub threads: usize,
    /// The workers whose files it is fetching, by [`Placement::key`].
    pub fetching: Vec<String>,
    pub failing: Vec<Failing>,
}

/// A worker that has died lately, or could not start.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failing {
    /// Its [`Placement::key`].
    pub worker: String,
    /// In a row.
    pub deaths: u32,
    /// The last, worded to follow "it".
    pub error: String,
}

/// A topology as it was submitted, under [`Spec::key`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spec {
    pub name: String,
    /// Random, so that nothing of a purged topology is taken for its successor's.
    pub id: String,
    /// Its processes.
    pub workers: usize,
    /// It has no workers, but its state is kept.
    pub is_killed: bool,
    pub program: Program,
    /// New with each launch, so that one that is refused can tell whether another has built on it since.
    #[serde(default)]
    pub stamp: String,
}

impl Spec {
    /// An empty topology with one worker.
    pub fn new(name: &str) -> Self {
        let (id, program) = (crate::random_id(), Program::default());
        Self { name: name.into(), id, workers: 1, is_killed: false, program, stamp: String::new() }
    }

    /// ZooKeeper refuses many characters in a path.
    pub fn key(name: &str) -> String {
        hex::encode(name)
    }
}

/// What a topology's workers run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Program {
    /// The files that travel with it: each one's path below the working directory, and its object in the storage.
    pub files: Vec<(String, String)>,
    /// The one of them to run, and its arguments. With none it is `tine` itself.
    pub command: Vec<String>,
}

/// Where a topology runs, under its id. The leading Nimbus writes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    /// It rises with each change. A worker of an earlier one ends.
    pub epoch: u64,
    /// Each worker's node. The first worker is the coordinator.
    pub nodes: Vec<String>,
    /// Of each worker: timely needs the same number in all.
    pub threads: usize,
    pub program: Program,
}

/// One worker's place, which its supervisor gives it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Placement {
    pub name: String,
    /// The topology's id.
    pub topology: String,
    pub epoch: u64,
    pub index: usize,
}

impl Placement {
    pub fn key(&self) -> String {
        format!("{}-{}-{}", self.topology, self.epoch, self.index)
    }
}

/// Announced by a worker as it starts, under [`Placement::key`]. That of a killed one lingers until its session ends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Worker {
    pub address: SocketAddr,
    pub pid: u32,
    /// A coordinator's, once it has restored the state and takes connections.
    pub generation: Option<u64>,
}

/// Announced while a backup is read. Nothing is collected meanwhile.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pin;
