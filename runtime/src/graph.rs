//! Bolts fused on one thread: a batch passes through all of them while it is still in cache.

use std::sync::Arc;
use std::time::Instant;

use tine_state::{Fork, Keyed, Ledger, StateId};

use crate::error::guard;
use crate::meter::{Meter, add};
use crate::topology::Node;
use crate::{Batch, Bolt, Error, Failure, NodeId, Output, Reject, Split, Transaction};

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
    /// By node. A call is not metered.
    pub meters: Option<&'a [Meter]>,
    /// The time that has been put down to some node, so that the one before it can leave that out.
    pub metered_ns: usize,
}

/// Where the bolts' states come from, and go.
pub(crate) enum States<'a> {
    /// They start empty, and end with the batch.
    Passing,
    Kept(&'a Ledger),
    Forked(&'a mut Fork),
}

impl States<'_> {
    fn begin(&self, id: Option<StateId>, transaction: &Transaction) -> Keyed {
        match (self, id) {
            (Self::Kept(ledger), Some(id)) => ledger.begin(id, transaction.txid),
            (Self::Forked(fork), Some(id)) => fork.begin(id),
            _ => {
                let mut state = transaction.workspace.keyed();
                state.expire_through(tine_state::NEVER);
                state
            }
        }
    }

    fn keep(&mut self, state: Keyed) -> tine_state::Result<()> {
        match self {
            Self::Passing => Ok(()),
            Self::Kept(ledger) => ledger.prepare(state),
            Self::Forked(fork) => fork.add(state),
        }
    }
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

    pub fn add_outlet(&mut self, id: NodeId) {
        self.nodes[id.0].edges.push(Edge::Outlet(0));
    }

    /// Reads a split of the spout `id`, and says how many rows it gave.
    pub fn read(&mut self, id: NodeId, split: Box<dyn Split>, context: &mut Context) -> Result<usize, Error> {
        let position = self.nodes.partition_point(|node| node.id < id);
        work(&mut self.nodes[position..], position, 0, context, |_, out| split.read(out))
    }

    /// Feeds the first bolt.
    pub fn execute(&mut self, input: usize, batch: Batch, context: &mut Context) -> Result<(), Error> {
        execute(&mut self.nodes, 0, input, batch, context)
    }

    /// Finishes each bolt in turn, and keeps what it wrote.
    pub fn finish(&mut self, mut states: States, context: &mut Context) -> Result<(), Error> {
        for position in 0..self.nodes.len() {
            let ids = &self.nodes[position].states;
            let mut own: Vec<Keyed> = ids.iter().map(|&id| states.begin(id, context.transaction)).collect();
            work(&mut self.nodes[position..], position, 0, context, |bolt, out| {
                bolt.map_or(Ok(()), |bolt| bolt.finish(&mut own, out))
            })?;
            for (state, _) in own.into_iter().zip(&self.nodes[position].states).filter(|(_, id)| id.is_some()) {
                states.keep(state)?;
            }
        }
        Ok(())
    }

    pub fn held_bytes(&self) -> usize {
        self.nodes.iter().filter_map(|node| node.bolt.as_ref()).map(|bolt| bolt.held_bytes()).sum()
    }
}

fn execute(
    nodes: &mut [Fused],
    position: usize,
    input: usize,
    batch: Batch,
    context: &mut Context,
) -> Result<(), Error> {
    let rows = batch.len;
    work(nodes, position, rows, context, |bolt, out| bolt.expect("only bolts have inputs").execute(input, batch, out))
        .map(drop)
}

/// Runs `step` as the first of `nodes`, which is number `position` in its graph. Gives the rows that it emitted.
#[inline]
fn work(
    nodes: &mut [Fused],
    position: usize,
    input_rows: usize,
    context: &mut Context,
    step: impl FnOnce(Option<&mut Box<dyn Bolt>>, &mut Collector) -> Result<(), Failure>,
) -> Result<usize, Error> {
    let (Fused { id, name, bolt, edges, .. }, rest) = nodes.split_first_mut().expect("the node is in this graph");
    let start = context.meters.map(|meters| (&meters[id.0], Instant::now(), context.metered_ns));
    let mut out = Collector { edges, rest, rest_start: position + 1, emitted: 0, rejected: 0, context };
    guard(name, || step(bolt.as_mut(), &mut out))?;
    let Collector { emitted, rejected, .. } = out;
    if let Some((meter, began, metered_ns)) = start {
        let own_ns = (began.elapsed().as_nanos() as usize).saturating_sub(context.metered_ns - metered_ns);
        context.metered_ns += own_ns;
        add(&meter.busy_ns, own_ns);
        add(&meter.executed, input_rows);
        add(&meter.emitted, emitted);
        add(&meter.transferred, emitted * edges.len());
        add(&meter.failed, rejected);
    }
    Ok(emitted)
}

/// A bolt's way to the bolts after it, and to its transaction.
pub struct Collector<'a, 'b> {
    edges: &'a [Edge],
    rest: &'a mut [Fused],
    rest_start: usize,
    emitted: usize,
    rejected: usize,
    context: &'a mut Context<'b>,
}

impl<'b> Collector<'_, 'b> {
    pub fn emit(&mut self, batch: Batch) -> Result<(), Failure> {
        self.context.transaction.stop.check()?;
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
        self.rejected += 1;
        self.context.outcome.reject_bytes += reject.bytes();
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
