//! A stage of fused bolts as a timely operator. The first reads splits, and each later one receives parcels.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use timely::dataflow::channels::pact::DistributorPact;
use timely::dataflow::channels::pushers::Output;
use timely::dataflow::operators::Capability;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::dataflow::{Scope, Stream};
use tine_state::{Spool, Txid};

use crate::feed::{Feed, Phase, Work};
use crate::graph::{Context, Graph, Outcome, States};
use crate::meter::Meter;
use crate::parcel::{Courier, Parcel};
use crate::spout_set::Turn;
use crate::topology::Node;
use crate::{Batch, Error, Failure, Grouping, Transaction, Waiting};

/// The edges between stages, each by its consumer and that bolt's input number.
pub(crate) type Streams<'scope> = HashMap<(usize, usize), Stream<'scope, Txid, Parcel>>;

pub(crate) struct Outlet {
    pub edge: (usize, usize),
    grouping: Grouping,
    output: Output<Txid, Parcel>,
    capability: Option<Capability<Txid>>,
    sent: usize,
}

impl Outlet {
    pub fn new(edge: (usize, usize), grouping: Grouping, output: Output<Txid, Parcel>) -> Self {
        Self { edge, grouping, output, capability: None, sent: 0 }
    }
}

/// A stage works on one txid at a time, and holds the right to send at that txid.
pub(crate) struct Stage {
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
    pub fn new(feed: Arc<Feed>, graph: Graph, outlets: Vec<Outlet>, scope: Scope<Txid>, txid: Txid) -> Self {
        let (worker, workers) = (scope.index(), scope.peers());
        let (meters, outcome) = (feed.meters.of_thread(worker % feed.settings.workers), Outcome::default());
        Self { feed, graph, outlets, worker, workers, txid, meters, outcome, reported_bytes: 0, spool: None }
    }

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
pub(crate) fn build_source(builder: OperatorBuilder<Txid>, scope: Scope<Txid>, mut stage: Stage, over: Rc<Cell<bool>>) {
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
pub(crate) fn build_receiver<'scope>(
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
