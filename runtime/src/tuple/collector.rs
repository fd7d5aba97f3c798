//! How components emit, ack and fail.
//!
//! An emit is an error, and sends nothing, if its stream is not declared, if it has the wrong number
//! of values, or if it names a task where it must not or the other way round.

use std::collections::VecDeque;
use std::fmt::Display;

use smallvec::SmallVec;

use super::acker::{Acker, Edge};
use super::outbox::Outbox;
use super::{DEFAULT_STREAM, Failure, MessageId, TaskId, Tuple, Value};

/// A bolt's way to emit, ack and fail.
pub struct Collector {
    pub(super) outbox: Outbox,
}

impl Collector {
    /// Emits on the default stream. The tuple joins the trees of all its `anchors`; with none it is not tracked.
    #[inline]
    pub fn emit(&mut self, anchors: &[&Tuple], values: impl AsRef<[Value]>) -> Result<(), Failure> {
        self.send(DEFAULT_STREAM, None, anchors, values.as_ref())
    }

    /// Emits on a named stream, and gives the tasks that the tuple goes to.
    pub fn emit_on(
        &mut self,
        stream: &str,
        anchors: &[&Tuple],
        values: impl AsRef<[Value]>,
    ) -> Result<&[TaskId], Failure> {
        self.send(stream, None, anchors, values.as_ref())?;
        Ok(&self.outbox.chosen)
    }

    /// Emits on a direct stream, to one of the tasks that subscribe to it.
    pub fn emit_direct(
        &mut self,
        task: TaskId,
        stream: &str,
        anchors: &[&Tuple],
        values: impl AsRef<[Value]>,
    ) -> Result<(), Failure> {
        self.send(stream, Some(task), anchors, values.as_ref())
    }

    fn send(
        &mut self,
        stream: &str,
        task: Option<TaskId>,
        anchors: &[&Tuple],
        values: &[Value],
    ) -> Result<(), Failure> {
        let mut edges = SmallVec::<[Edge; 2]>::new();
        for anchor in anchors {
            anchor.edges.iter().for_each(|edge| edges.push(Edge { root: edge.root, id: 0 }));
        }
        if anchors.len() > 1 {
            edges.sort_unstable_by_key(|edge| edge.root);
            edges.dedup_by_key(|edge| edge.root);
        }
        self.outbox.emit(stream, task, values, &mut edges)?;
        if !self.outbox.chosen.is_empty() {
            self.report(&edges);
        }
        Ok(())
    }

    #[inline]
    fn report(&mut self, edges: &[Edge]) {
        edges.iter().for_each(|&edge| self.outbox.for_acker(edge.root).ack(edge));
    }

    /// This bolt is done with the tuple.
    #[inline]
    pub fn ack(&mut self, tuple: Tuple) {
        self.trace("ack", &tuple);
        self.outbox.counts.acked += u64::from(tuple.task > 0);
        self.report(&tuple.edges);
    }

    /// Fails every tree that the tuple is in, at once.
    pub fn fail(&mut self, tuple: Tuple) {
        self.trace("fail", &tuple);
        if !tuple.is_tick() {
            self.fail_trees(&tuple.edges);
        }
    }

    pub(super) fn fail_trees(&mut self, edges: &[Edge]) {
        self.outbox.counts.failed += 1;
        edges.iter().for_each(|edge| self.outbox.for_acker(edge.root).fails.push(edge.root));
    }

    /// Starts the message timeout of the tuple's trees again. It takes effect during a long call too.
    pub fn reset_timeout(&mut self, tuple: &Tuple) {
        tuple.edges.iter().for_each(|edge| self.outbox.for_acker(edge.root).resets.push(edge.root));
        self.flush();
    }

    /// Sends what has been emitted and acked so far. It is needed only before waiting within a call.
    pub fn flush(&mut self) {
        self.outbox.flush();
    }

    /// As [`Context::report_error`](super::Context::report_error).
    pub fn report_error(&self, error: impl Display) {
        self.outbox.context.report_error(error);
    }

    #[inline]
    pub(super) fn trace(&self, event: &str, tuple: &Tuple) {
        if self.outbox.debug {
            self.outbox.context.log(format_args!("{event} {tuple}"));
        }
    }
}

/// A basic bolt's way to emit tuples, each anchored to its input.
pub struct BasicCollector<'a> {
    pub(super) collector: &'a mut Collector,
    pub(super) anchor: &'a Tuple,
}

impl BasicCollector<'_> {
    /// Emits on the default stream.
    #[inline]
    pub fn emit(&mut self, values: impl AsRef<[Value]>) -> Result<(), Failure> {
        self.collector.emit(&[self.anchor], values)
    }

    /// As [`Collector::emit_on`].
    pub fn emit_on(&mut self, stream: &str, values: impl AsRef<[Value]>) -> Result<&[TaskId], Failure> {
        self.collector.emit_on(stream, &[self.anchor], values)
    }

    /// As [`Collector::emit_direct`].
    pub fn emit_direct(&mut self, task: TaskId, stream: &str, values: impl AsRef<[Value]>) -> Result<(), Failure> {
        self.collector.emit_direct(task, stream, &[self.anchor], values)
    }

    /// As [`Collector::reset_timeout`].
    pub fn reset_timeout(&mut self) {
        self.collector.reset_timeout(self.anchor);
    }
}

pub(super) enum Verdict {
    Ack(MessageId),
    Fail(MessageId),
}

/// A spout's way to emit. Each emit with an id is answered by exactly one `ack` or `fail`.
pub struct SpoutCollector {
    pub(super) outbox: Outbox,
    pub(super) acker: Acker,
    /// What the spout has yet to be told.
    pub(super) verdicts: VecDeque<Verdict>,
}

impl SpoutCollector {
    /// Emits on the default stream, and does not track the tuple.
    pub fn emit(&mut self, values: impl AsRef<[Value]>) -> Result<(), Failure> {
        self.send(DEFAULT_STREAM, None, None, values.as_ref())
    }

    /// Emits on the default stream, and tracks the tuple's tree under `id`.
    pub fn emit_tracked(&mut self, id: impl Into<MessageId>, values: impl AsRef<[Value]>) -> Result<(), Failure> {
        self.send(DEFAULT_STREAM, None, Some(id.into()), values.as_ref())
    }

    /// Emits on a named stream, and gives the tasks that the tuple goes to.
    pub fn emit_on(
        &mut self,
        stream: &str,
        id: Option<MessageId>,
        values: impl AsRef<[Value]>,
    ) -> Result<&[TaskId], Failure> {
        self.send(stream, None, id, values.as_ref())?;
        Ok(&self.outbox.chosen)
    }

    /// Emits on a direct stream, to one of the tasks that subscribe to it.
    pub fn emit_direct(
        &mut self,
        task: TaskId,
        stream: &str,
        id: Option<MessageId>,
        values: impl AsRef<[Value]>,
    ) -> Result<(), Failure> {
        self.send(stream, Some(task), id, values.as_ref())
    }

    fn send(
        &mut self,
        stream: &str,
        task: Option<TaskId>,
        id: Option<MessageId>,
        values: &[Value],
    ) -> Result<(), Failure> {
        let tracked = id.is_some() && self.outbox.context.config().acking;
        let mut edge = tracked.then(|| Edge { root: self.acker.next_root(), id: 0 });
        self.outbox.emit(stream, task, values, edge.as_mut_slice())?;
        match (id, edge) {
            (Some(id), Some(edge)) if !self.outbox.chosen.is_empty() => self.acker.track(edge, id),
            (id, _) => self.verdicts.extend(id.map(Verdict::Ack)),
        }
        Ok(())
    }

    /// Sends what has been emitted so far. It is needed only before waiting within a call.
    pub fn flush(&mut self) {
        (self.outbox.counts.pending, self.outbox.counts.acker_bytes) = (self.acker.pending(), self.acker.bytes());
        self.outbox.flush();
    }

    /// As [`Context::report_error`](super::Context::report_error).
    pub fn report_error(&self, error: impl Display) {
        self.outbox.context.report_error(error);
    }
}
