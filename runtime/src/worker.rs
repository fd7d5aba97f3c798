//! One worker thread's timely dataflow: an operator for each stage of fused bolts.

use std::any::Any;
use std::cell::Cell;
use std::net::TcpStream;
use std::rc::Rc;
use std::sync::Arc;

use timely::WorkerConfig;
use timely::communication::allocator::ProcessBuilder;
use timely::communication::allocator::zero_copy::initialize::initialize_networking_from_sockets;
use timely::communication::{AllocatorBuilder, Hooks, WorkerGuards};
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::execute::execute_from;
use timely::worker::Worker;
use tine_state::Txid;

use crate::Error;
use crate::error::guard;
use crate::feed::{Feed, Phase};
use crate::graph::{Graph, stages};
use crate::stage::{Outlet, Stage, Streams, build_receiver, build_source};
use crate::topology::Node;

/// A topology's nodes, and which of them run fused.
pub(crate) struct Layout {
    pub nodes: Vec<Node>,
    pub stages: Arc<[Vec<usize>]>,
}

impl Layout {
    pub fn new(nodes: Vec<Node>) -> Self {
        Self { stages: stages(&nodes), nodes }
    }
}

/// The worker threads of this process.
pub(crate) struct Workers {
    pub feed: Arc<Feed>,
    pub layout: Layout,
}

impl Workers {
    /// `mesh` has a connection to each other process, and is empty on one machine.
    pub fn start(self, process: usize, mesh: Vec<Option<TcpStream>>) -> Result<WorkerGuards<()>, Error> {
        let Self { feed, layout } = self;
        let (threads, first_txid, hooks) = (feed.settings.workers, feed.ledger.snapshot().txid() + 1, Hooks::default());
        let local = ProcessBuilder::new_typed_vector(threads, hooks.refill.clone(), None);
        let (allocators, network): (_, Box<dyn Any + Send>) = match mesh.len() {
            0 | 1 => (local.into_iter().map(AllocatorBuilder::Process).collect(), Box::new(())),
            _ => {
                let started = initialize_networking_from_sockets(local, mesh, process, threads, hooks);
                let (allocators, network) = started.map_err(|error| Error::Start(error.to_string()))?;
                (allocators.into_iter().map(AllocatorBuilder::Tcp).collect(), Box::new(network))
            }
        };
        let work = move |timely: &mut Worker| {
            // Timely leaves the other workers waiting for ever if one of them panics.
            let ran = guard("a worker", || {
                run(timely, &feed, &layout, first_txid);
                Ok(())
            });
            if let Err(error) = ran {
                feed.enter(Phase::Failed(error));
                timely.installed_dataflows().into_iter().for_each(|dataflow| timely.drop_dataflow(dataflow));
            }
        };
        execute_from(allocators, network, WorkerConfig::default(), work).map_err(Error::Start)
    }
}

fn run(worker: &mut Worker, feed: &Arc<Feed>, Layout { nodes, stages }: &Layout, first_txid: Txid) {
    let over = Rc::new(Cell::new(false));
    let dataflow = worker.next_dataflow_index();
    let built = worker.dataflow::<Txid, _, _>(|scope| {
        let mut streams = Streams::new();
        let mut failure = None;
        for (number, members) in stages.iter().enumerate() {
            let mut builder = OperatorBuilder::new(format!("stage {number}"), scope);
            let heads = || stages[1..].iter().map(|members| members[0]);
            let mut outlets = Vec::new();
            for (consumer, (input, (producer, grouping))) in
                heads().flat_map(|head| nodes[head].inputs().iter().enumerate().map(move |input| (head, input)))
            {
                if members.binary_search(&producer.0).is_ok() {
                    let (output, stream) = builder.new_output();
                    streams.insert((consumer, input), stream);
                    outlets.push(Outlet::new((consumer, input), *grouping, output));
                }
            }
            let outlet = |consumer, input| outlets.iter().position(|outlet: &Outlet| outlet.edge == (consumer, input));
            // Timely needs every operator built, even in a dataflow that is about to be dropped.
            let graph = Graph::new(nodes, members, outlet).map_err(|error| failure = Some(error)).unwrap_or_default();
            let stage = Stage::new(feed.clone(), graph, outlets, scope, first_txid);
            match number {
                0 => build_source(builder, scope, stage, over.clone()),
                _ => build_receiver(builder, stage, members[0], nodes, &mut streams, over.clone()),
            }
        }
        failure.map_or(Ok(()), Err)
    });
    if let Err(error) = built {
        feed.enter(Phase::Failed(error));
        over.set(true);
    }
    while !over.get() {
        worker.step_or_park(None);
    }
    worker.drop_dataflow(dataflow);
}
