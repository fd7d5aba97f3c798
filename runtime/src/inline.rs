use tine_state::Fork;

use crate::graph::{Context, Graph, Outcome, States};
use crate::{Batch, Error, Failure, NodeId, Reject, Split, Topology, Transaction};

/// A topology run one batch at a time on the caller's thread, as a DRPC call is.
/// After an error its bolts may hold part of the batch, so drop it.
pub struct Inline(Graph);

impl Inline {
    pub fn new(topology: &Topology, output: Option<NodeId>) -> Result<Self, Error> {
        let members: Vec<usize> = (0..topology.nodes.len()).collect();
        let mut graph = Graph::new(&topology.nodes, &members, |_, _| None)?;
        output.into_iter().for_each(|output| graph.add_outlet(output));
        Ok(Self(graph))
    }

    /// Runs one batch into `emit`, and gives its rejects. Without a fork to keep them, states start empty.
    pub fn run(
        &mut self,
        transaction: &Transaction,
        input: Option<(NodeId, Box<dyn Split>)>,
        fork: Option<&mut Fork>,
        mut emit: impl FnMut(Batch) -> Result<(), Failure>,
    ) -> Result<Vec<Reject>, Error> {
        let (mut outcome, send) = (Outcome::default(), &mut |_, batch| emit(batch));
        let context = &mut Context {
            transaction,
            split: 0,
            worker: 0,
            workers: 1,
            outcome: &mut outcome,
            send,
            meters: None,
            metered_ns: 0,
        };
        if let Some((spout, split)) = input {
            self.0.read(spout, split, context)?;
        }
        self.0.finish(fork.map_or(States::Passing, States::Forked), context)?;
        Ok(outcome.rejects)
    }
}
