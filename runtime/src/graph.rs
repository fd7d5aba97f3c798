//! Bolts fused on one thread: a batch passes through all of them while it is still in cache.

use std::sync::Arc;

use tine_state::{Keyed, Ledger, StateId};

use crate::error::guard;
use crate::topology::Node;
use crate::{Batch, Bolt, Error, Failure, NodeId, Output, Reject, Split, Topology, Transaction};

/// Where a node's output goes.
#[derive(Clone, Copy)]
enum Edge {
    Fused { node: usize, input: usize },
    Outlet(usize),
}

struct Fused {
    id: NodeId,
    name: String,
    bolt: Option<Box<dyn Bolt>>,
    states: Vec<Option<StateId>>,
    edges: Vec<Edge>,
}

/// Some of a topology's nodes, in order.
#[derive(Default)]
pub(crate) struct Graph {
    nodes: Vec<Fused>,
}

/// What the bolts of a graph share during one txid.
pub(crate) struct Context<'a> {
    pub transaction: &'a Transaction,
    pub split: u32,
    pub worker: usize,
    pub workers: usize,
    pub outcome: &'a mut Outcome,
    pub send: &'a mut dyn FnMut(usize, Batch) -> Result<(), Failure>,
}

/// What a txid leaves behind besides state.
#[derive(Default)]
pub(crate) struct Outcome {
    pub rejects: Vec<Reject>,
    pub reject_bytes: usize,
    pub wake_at_us: Option<i64>,
}

impl Graph {
    /// Fuses `members`. `outlet` numbers an edge, given by its consumer and input, that leaves them.
    pub fn new(
        nodes: &[Node],
        members: &[usize],
        outlet: impl Fn(usize, usize) -> Option<usize>,
    ) -> Result<Self, Error> {
        let mut fused = Vec::new();
        for &id in members {
            let Node { name, bolt: spec } = &nodes[id];
            let bolt = spec.as_ref().map(|spec| guard(name, || (spec.build)())).transpose()?;
            let states = spec.as_ref().map_or_else(Vec::new, |spec| spec.states.clone());
            fused.push(Fused { id: NodeId(id), name: name.clone(), bolt, states, edges: Vec::new() });
        }
        for (consumer, node) in nodes.iter().enumerate() {
            for (input, (producer, _)) in node.inputs().iter().enumerate() {
                if let Ok(producer) = members.binary_search(&producer.0) {
                    let inside = || members.binary_search(&consumer).ok().map(|node| Edge::Fused { node, input });
                    fused[producer].edges.extend(outlet(consumer, input).map(Edge::Outlet).or_else(inside));
                }
            }
        }
        Ok(Self { nodes: fused })
    }

    /// Reads a split of the spout `id`, and says how many rows it gave.
    pub fn read(&mut self, id: NodeId, split: Box<dyn Split>, context: &mut Context) -> Result<usize, Error> {
        let position = self.nodes.partition_point(|node| node.id < id);
        let (node, rest) = self.nodes[position..].split_first_mut().expect("the spout is in this graph");
        let mut out = Collector { edges: &node.edges, rest, rest_start: position + 1, emitted: 0, context };
        guard(&node.name, || split.read(&mut out))?;
        Ok(out.emitted)
    }

    /// Feeds the first bolt.
    pub fn execute(&mut self, input: usize, batch: Batch, context: &mut Context) -> Result<(), Error> {
        execute(&mut self.nodes, 0, input, batch, context)
    }

    /// Finishes each bolt in turn, and prepares its states in `ledger`.
    pub fn finish(&mut self, ledger: Option<&Ledger>, context: &mut Context) -> Result<(), Error> {
        let Transaction { txid, workspace, .. } = context.transaction;
        let txid = *txid;
        let passing = || {
            let mut state = workspace.keyed();
            state.expire_through(tine_state::NEVER);
            state
        };
        for position in 0..self.nodes.len() {
            let (done, rest) = self.nodes.split_at_mut(position + 1);
            let Fused { name, bolt: Some(bolt), states: ids, edges, .. } = &mut done[position] else { continue };
            let begin =
                |id: &Option<StateId>| ledger.zip(*id).map_or_else(passing, |(ledger, id)| ledger.begin(id, txid));
            let mut states: Vec<Keyed> = ids.iter().map(begin).collect();
            let mut out = Collector { edges, rest, rest_start: position + 1, emitted: 0, context };
            guard(name, || bolt.finish(&mut states, &mut out))?;
            for (state, id) in states.into_iter().zip(ids) {
                if let (Some(ledger), Some(_)) = (ledger, id) {
                    ledger.prepare(state)?;
                }
            }
        }
        Ok(())
    }

    pub fn held_bytes(&self) -> usize {
        self.nodes.iter().filter_map(|node| node.bolt.as_ref()).map(|bolt| bolt.held_bytes()).sum()
    }
}

/// Runs the first of `nodes`, which is number `position` in its graph.
fn execute(
    nodes: &mut [Fused],
    position: usize,
    input: usize,
    batch: Batch,
    context: &mut Context,
) -> Result<(), Error> {
    let Some((Fused { name, bolt: Some(bolt), edges, .. }, rest)) = nodes.split_first_mut() else {
        unreachable!("only bolts have inputs");
    };
    let mut out = Collector { edges, rest, rest_start: position + 1, emitted: 0, context };
    guard(name, || bolt.execute(input, batch, &mut out))
}

/// A bolt's way to the bolts after it, and to its transaction.
pub struct Collector<'a, 'b> {
    edges: &'a [Edge],
    rest: &'a mut [Fused],
    rest_start: usize,
    emitted: usize,
    context: &'a mut Context<'b>,
}

impl<'b> Collector<'_, 'b> {
    pub fn emit(&mut self, batch: Batch) -> Result<(), Failure> {
        if batch.len == 0 {
            return Ok(());
        }
        self.emitted += batch.len;
        let copies = std::iter::repeat_n(batch, self.edges.len());
        for (&edge, batch) in self.edges.iter().zip(copies) {
            match edge {
                Edge::Outlet(outlet) => (self.context.send)(outlet, batch)?,
                Edge::Fused { node, input } => {
                    execute(&mut self.rest[node - self.rest_start..], node, input, batch, self.context)?
                }
            }
        }
        Ok(())
    }

    pub fn reject(&mut self, reject: Reject) {
        self.context.outcome.reject_bytes += size_of::<Reject>() + reject.reason.len() + reject.raw.len();
        self.context.outcome.rejects.push(reject);
    }

    /// False if no bolt takes this one's output, which then need not be built.
    pub fn is_heard(&self) -> bool {
        !self.edges.is_empty()
    }

    pub fn transaction(&self) -> &'b Transaction {
        self.context.transaction
    }

    /// The place, within the txid, of the split that the current batch came from. What a bolt emits
    /// as it finishes comes after every split.
    pub fn split_number(&self) -> u32 {
        self.context.split
    }

    pub fn workers(&self) -> usize {
        self.context.workers
    }

    /// Whether a fields grouping sends this hash here.
    pub fn owns(&self, hash: u64) -> bool {
        tine_state::owner(hash, self.context.workers) == self.context.worker
    }

    /// Whether a global grouping sends its rows here.
    pub fn is_first_worker(&self) -> bool {
        self.context.worker == 0
    }

    /// Asks for a txid at this time even if no input comes. Each txid must ask anew.
    pub fn wake_at(&mut self, clock_us: i64) {
        let earliest = self.context.outcome.wake_at_us.get_or_insert(clock_us);
        *earliest = clock_us.min(*earliest);
    }
}

impl Output for Collector<'_, '_> {
    fn emit(&mut self, batch: Batch) -> Result<(), Failure> {
        Collector::emit(self, batch)
    }

    fn reject(&mut self, reject: Reject) {
        Collector::reject(self, reject);
    }
}

/// A topology of bolts alone, run one batch at a time on the caller's thread, as a DRPC call is.
/// Every state starts empty each time.
pub struct Inline(Graph);

impl Inline {
    pub fn new(topology: &Topology, output: NodeId) -> Result<Self, Error> {
        let members: Vec<usize> = (0..topology.nodes.len()).collect();
        let mut graph = Graph::new(&topology.nodes, &members, |_, _| None)?;
        graph.nodes[output.0].edges.push(Edge::Outlet(0));
        Ok(Self(graph))
    }

    /// Runs one batch into `emit`, and gives its rejects. After an error the bolts may hold part of it, so drop them.
    pub fn run(
        &mut self,
        transaction: &Transaction,
        mut emit: impl FnMut(Batch) -> Result<(), Failure>,
    ) -> Result<Vec<Reject>, Error> {
        let (mut outcome, send) = (Outcome::default(), &mut |_, batch| emit(batch));
        self.0
            .finish(None, &mut Context { transaction, split: 0, worker: 0, workers: 1, outcome: &mut outcome, send })?;
        Ok(outcome.rejects)
    }
}

/// Which nodes run fused, as one timely operator.
///
/// A bolt joins its producer if that is its one input and is local. The first stage has the spouts
/// and the bolts without inputs; each later one starts with the bolt that receives its inputs.
pub(crate) fn stages(nodes: &[Node]) -> Arc<[Vec<usize>]> {
    let mut stages = vec![Vec::new()];
    let mut stage_of = Vec::with_capacity(nodes.len());
    for (id, node) in nodes.iter().enumerate() {
        let stage = match node.inputs() {
            [] => 0,
            [(producer, crate::Grouping::Local)] => stage_of[producer.0],
            _ => {
                stages.push(Vec::new());
                stages.len() - 1
            }
        };
        stages[stage].push(id);
        stage_of.push(stage);
    }
    stages.into()
}
