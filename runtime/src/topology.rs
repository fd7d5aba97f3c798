use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tine_state::StateId;

use crate::{Bolt, Failure, Grouping, Spout};

/// A spout or bolt within its topology.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub(crate) usize);

pub struct SpoutSpec {
    pub spout: Box<dyn Spout>,
    /// Where its positions are committed, if anywhere.
    pub positions: Option<StateId>,
    /// Read it dry before any spout that does not lead, as a look-up needs of its table.
    pub leads: bool,
}

#[derive(Clone)]
pub struct BoltSpec {
    pub inputs: Vec<(NodeId, Grouping)>,
    /// The states that `finish` is given. `None` starts empty in every txid.
    pub states: Vec<Option<StateId>>,
    /// Makes each worker's copy.
    pub build: Arc<dyn Fn() -> Result<Box<dyn Bolt>, Failure> + Send + Sync>,
}

pub(crate) struct Node {
    pub name: String,
    /// `None` for a spout.
    pub bolt: Option<BoltSpec>,
}

impl Node {
    pub fn inputs(&self) -> &[(NodeId, Grouping)] {
        self.bolt.as_ref().map_or(&[], |bolt| &bolt.inputs)
    }
}

/// A graph of spouts and bolts. A bolt can name only earlier nodes, so there is no cycle.
#[derive(Default)]
pub struct Topology {
    pub(crate) nodes: Vec<Node>,
    pub(crate) spouts: Vec<(NodeId, SpoutSpec)>,
}

impl Topology {
    pub fn add_spout(&mut self, name: impl Into<String>, spout: SpoutSpec) -> NodeId {
        let id = NodeId(self.nodes.len());
        self.nodes.push(Node { name: name.into(), bolt: None });
        self.spouts.push((id, spout));
        id
    }

    pub fn add_bolt(&mut self, name: impl Into<String>, bolt: BoltSpec) -> NodeId {
        self.nodes.push(Node { name: name.into(), bolt: Some(bolt) });
        NodeId(self.nodes.len() - 1)
    }
}
