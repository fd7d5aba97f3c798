//! One worker thread's timely dataflow: an operator for each stage of fused bolts.

use std::any::Any;
use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::net::TcpStream;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use timely::WorkerConfig;
use timely::communication::allocator::ProcessBuilder;
use timely::communication::allocator::zero_copy::initialize::initialize_networking_from_sockets;
use timely::communication::{AllocatorBuilder, Hooks, WorkerGuards};
use timely::dataflow::channels::pact::DistributorPact;
use timely::dataflow::channels::pushers::Output;
use timely::dataflow::operators::Capability;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::dataflow::{Scope, Stream};
use timely::execute::execute_from;
use timely::worker::Worker;
use tine_state::{Spool, Txid};

use crate::error::guard;
use crate::feed::{Feed, Phase, Work};
use crate::graph::{Context, Graph, Outcome, States, stages};
use crate::meter::Meter;
use crate::parcel::{Courier, Parcel};
use crate::spout_set::Turn;
use crate::topology::Node;
use crate::{Batch, Error, Failure, Grouping, Transaction, Waiting};

/// The edges between stages, each by its consumer and that bolt's input number.
type Streams<'scope> = HashMap<(usize, usize), Stream<'scope, Txid, Parcel>>;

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
                    outlets.push(Outlet {
                        edge: (consumer, input),
                        grouping: *grouping,
                        output,
                        capability: None,
                        sent: 0,
                    });
                }
            }
            let outlet = |consumer, input| outlets.iter().position(|outlet: &Outlet| outlet.edge == (consumer, input));
            // Timely needs every operator built, even in a dataflow that is about to be dropped.
            let graph = Graph::new(nodes, members, outlet).map_err(|error| failure = Some(error)).unwrap_or_default();
            let stage = Stage {
                feed: feed.clone(),
                graph,
                outlets,
                worker: scope.index(),
                workers: scope.peers(),
                txid: first_txid,
                meters: feed.meters.of_thread(scope.index() % feed.settings.workers),
                outcome: Outcome::default(),
                reported_bytes: 0,
                spool: None,
            };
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

struct Outlet {
    edge: (usize, usize),
    grouping: Grouping,
    output: Output<Txid, Parcel>,
    capability: Option<Capability<Txid>>,
    sent: usize,
}

/// A stage works on one txid at a time, and holds the right to send at that txid.
struct Stage {
    feed: Arc<Feed>,
    graph: Graph,
    outlets: Vec<Outlet>,
    /// Both count across all processes.
    worker: usize,
    workers: usize,
    txid: Txid,
    meters: Arc<[Meter]>,
    outcome: Outcome,
    reported_bytes: isize,
    spool: Option<Arc<Spool>>,
}

impl Stage {
    fn hold(&mut self, capabilities: Vec<Capability<Txid>>) {
        for (outlet, capability) in self.outlets.iter_mut().zip(capabilities) {
            outlet.capability = Some(capability.delayed(&self.txid));
        }
    }

    fn work<T>(
        &mut self,
        transaction: &Transaction,
        split: u32,
        work: impl FnOnce(&mut Graph, &mut Context) -> T,
    ) -> T {
        let (worker, workers, threads) = (self.worker, self.workers, self.feed.settings.workers);
        let (outlets, spool) = (&mut self.outlets, &mut self.spool);
        let send = &mut |outlet: usize, batch: Batch| -> Result<(), Failure> {
            let Outlet { grouping, output, capability, sent, .. } = &mut outlets[outlet];
            let capability = capability.as_ref().expect("a stage holds its capabilities from the start");
            let mut session = output.activate();
            for (to, batch) in grouping.route(batch, worker, workers, *sent)? {
                if *grouping != Grouping::Local {
                    transaction.exchanged_bytes.fetch_add(batch.bytes(), Relaxed);
                }
                // A bolt that finishes can emit any amount before this worker gets to deliver it.
                let stays = to / threads == worker / threads;
                let rows = if stays
                    && transaction.travelling_bytes.load(Relaxed) / threads > transaction.workspace.bytes_max
                {
                    let made = spool.take().map_or_else(|| transaction.workspace.spool().map(Arc::new), Ok)?;
                    Waiting::spooled(&batch, spool.insert(made))?
                } else {
                    Waiting::Held(batch)
                };
                let mut parcel = Parcel::new(to, split, rows);
                transaction.travelling_bytes.fetch_add(if stays { parcel.bytes } else { 0 }, Relaxed);
                session.give(capability, &mut parcel);
            }
            *sent += 1;
            Ok(())
        };
        let result = work(
            &mut self.graph,
            &mut Context {
                transaction,
                split,
                worker,
                workers,
                outcome: &mut self.outcome,
                send,
                meters: Some(&self.meters),
                metered_ns: 0,
            },
        );
        let held = (self.graph.held_bytes() + self.outcome.reject_bytes) as isize;
        transaction.held_bytes.fetch_add(held - std::mem::replace(&mut self.reported_bytes, held), Relaxed);
        result
    }

    fn finish(&mut self, transaction: &Transaction) -> Result<(), Error> {
        let feed = self.feed.clone();
        self.work(transaction, u32::MAX, |graph, context| graph.finish(States::Kept(&feed.ledger), context))?;
        feed.seal(self.txid, std::mem::take(&mut self.outcome));
        self.txid += 1;
        (self.reported_bytes, self.spool) = (0, None);
        self.outlets.iter_mut().flat_map(|outlet| &mut outlet.capability).for_each(|held| held.downgrade(&self.txid));
        Ok(())
    }

    fn stop_on(&self, outcome: Result<(), Error>, over: &Cell<bool>) {
        if let Err(error) = outcome {
            self.feed.enter(Phase::Failed(error));
            over.set(true);
        }
    }
}

/// The first stage does one piece of work each time it is scheduled, so that later stages keep up.
fn build_source(builder: OperatorBuilder<Txid>, scope: Scope<Txid>, mut stage: Stage, over: Rc<Cell<bool>>) {
    let address = builder.operator_info().address;
    let (remote, thread) =
        (scope.worker().sync_activator_for(address.to_vec()), stage.worker % stage.feed.settings.workers);
    // A worker that has gone needs no waking.
    stage.feed.enlist(move || _ = remote.activate());
    let activator = scope.activator_for(address);
    let mut alarm: Option<Instant> = None;
    builder.build_reschedule(move |capabilities| {
        stage.hold(capabilities);
        move |_| {
            if over.get() || stage.feed.line.lock().is_over() {
                over.set(true);
                return true;
            }
            let outcome = stage.feed.next(stage.txid, thread).and_then(|work| match work {
                Work::Read(transaction, Turn { spout, number, split }) => {
                    activator.activate();
                    let rows = stage.work(&transaction, number, |graph, context| graph.read(spout, split, context))?;
                    stage.feed.rows_read.fetch_add(rows as u64, Relaxed);
                    Ok(())
                }
                Work::Finish(transaction) => {
                    activator.activate();
                    stage.finish(&transaction)
                }
                Work::Wait(patience) => {
                    // Timers cannot be cancelled, so each one set would otherwise go on setting another.
                    let now = Instant::now();
                    if let Some(patience) =
                        patience.filter(|&wait| alarm.is_none_or(|at| at <= now || now + wait + wait / 8 < at))
                    {
                        alarm = Some(now + patience);
                        activator.activate_after(patience);
                    }
                    Ok(())
                }
            });
            stage.stop_on(outcome, &over);
            // Stays scheduled even with no outputs, until the worker drops the dataflow.
            true
        }
    });
}

/// Timely interleaves timestamps, so parcels of later txids wait until the current one is finished.
fn build_receiver<'scope>(
    mut builder: OperatorBuilder<'scope, Txid>,
    mut stage: Stage,
    head: usize,
    nodes: &[Node],
    streams: &mut Streams<'scope>,
    over: Rc<Cell<bool>>,
) {
    let mut inputs: Vec<_> = (0..nodes[head].inputs().len())
        .map(|input| streams.remove(&(head, input)).expect("a producer's stage comes before its consumer's"))
        .map(|stream| builder.new_input(stream, DistributorPact(|_| Courier)))
        .collect();
    let mut waiting: BTreeMap<Txid, Vec<(usize, Parcel)>> = BTreeMap::new();
    builder.build(move |capabilities| {
        stage.hold(capabilities);
        move |frontiers| {
            for (input, handle) in inputs.iter_mut().enumerate() {
                handle.for_each(|stamp, parcel| {
                    let txid = *stamp.least().expect("every parcel is sent at a txid");
                    waiting.entry(txid).or_default().push((input, std::mem::take(parcel)));
                });
            }
            let mut advance = || loop {
                let complete = frontiers.iter().all(|frontier| !frontier.less_equal(&stage.txid));
                if over.get() || (!waiting.contains_key(&stage.txid) && !complete) {
                    return Ok(());
                }
                // Another process's parcels can overtake the news that their txid is open. They wait for the next turn.
                let Some(transaction) = stage.feed.transaction(stage.txid) else { return Ok(()) };
                for (input, parcel) in waiting.remove(&stage.txid).unwrap_or_default() {
                    transaction.travelling_bytes.fetch_sub(parcel.bytes, Relaxed);
                    let batch = parcel
                        .rows
                        .map(Waiting::into_batch)
                        .transpose()
                        .map_err(|failure| Error::blame("the exchange", failure))?;
                    stage.work(&transaction, parcel.split, |graph, context| {
                        graph.execute(input, batch.unwrap_or_default(), context)
                    })?;
                }
                if complete {
                    stage.finish(&transaction)?;
                }
            };
            let outcome = advance();
            stage.stop_on(outcome, &over);
        }
    });
}
