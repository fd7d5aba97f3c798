//! What users implement. A task makes all calls to its component from one thread.

use super::{BasicCollector, Collector, Context, DEFAULT_STREAM, Failure, MessageId, SpoutCollector, Stream, Tuple};

/// A source of tuples.
///
/// The calls are `open`, `activate`, any number of `next_tuple`, `ack` and `fail`, then `deactivate`
/// and `close`. An error is reported, and the spout goes on. After a panic a new instance takes its
/// place, and hears nothing of the old one's tuples.
#[allow(unused_variables)]
pub trait Spout {
    /// Declares its streams. It is called when the topology is built, on an instance that is never opened.
    fn declare_output_fields(&self, declarer: &mut Declarer);

    /// If this fails when the topology starts, the submission fails.
    fn open(&mut self, context: &Context) -> Result<(), Failure> {
        Ok(())
    }

    /// Emits what is ready, if anything, and should not wait for more. A spout that emits nothing is
    /// asked again within 20 ms, or as soon as its [`Context::waker`] is called.
    fn next_tuple(&mut self, collector: &mut SpoutCollector) -> Result<(), Failure>;

    /// The tuple emitted with `id`, and every tuple anchored to it, has been acked.
    fn ack(&mut self, id: MessageId, collector: &mut SpoutCollector) -> Result<(), Failure> {
        Ok(())
    }

    /// The tree of the tuple emitted with `id` failed or timed out. Emit it again to replay it.
    fn fail(&mut self, id: MessageId, collector: &mut SpoutCollector) -> Result<(), Failure> {
        Ok(())
    }

    /// Calls to `next_tuple` are about to start.
    fn activate(&mut self, collector: &mut SpoutCollector) -> Result<(), Failure> {
        Ok(())
    }

    /// Calls to `next_tuple` have stopped. Those to `ack` and `fail` go on.
    fn deactivate(&mut self, collector: &mut SpoutCollector) -> Result<(), Failure> {
        Ok(())
    }

    /// The topology has been killed.
    fn close(&mut self) {}
}

/// A step that anchors and acks for itself, and so may hold on to tuples, as a join does.
///
/// An error is reported, and the bolt goes on. After a panic a new instance takes its place.
/// Either one in `execute` also fails that tuple.
#[allow(unused_variables)]
pub trait Bolt {
    /// Declares its streams. It is called when the topology is built, on an instance that is never prepared.
    fn declare_output_fields(&self, declarer: &mut Declarer) {}

    /// If this fails when the topology starts, the submission fails.
    fn prepare(&mut self, context: &Context) -> Result<(), Failure> {
        Ok(())
    }

    /// Takes one tuple, which it must ack or fail, now or later. A tuple that is dropped times out.
    fn execute(&mut self, tuple: Tuple, collector: &mut Collector) -> Result<(), Failure>;

    /// Called soon after [`Context::waker`] is, for a bolt with threads of its own.
    fn woken(&mut self, collector: &mut Collector) -> Result<(), Failure> {
        Ok(())
    }

    /// The topology has been killed.
    fn cleanup(&mut self) {}
}

/// A bolt whose output is anchored to its input, which is acked on success and failed on an error.
#[allow(unused_variables)]
pub trait BasicBolt {
    /// As [`Bolt::declare_output_fields`].
    fn declare_output_fields(&self, declarer: &mut Declarer) {}

    /// As [`Bolt::prepare`].
    fn prepare(&mut self, context: &Context) -> Result<(), Failure> {
        Ok(())
    }

    /// Takes one tuple.
    fn execute(&mut self, tuple: &Tuple, collector: &mut BasicCollector) -> Result<(), Failure>;

    /// As [`Bolt::cleanup`].
    fn cleanup(&mut self) {}
}

pub(super) struct Basic<B>(pub B);

impl<B: BasicBolt> Bolt for Basic<B> {
    fn declare_output_fields(&self, declarer: &mut Declarer) {
        self.0.declare_output_fields(declarer);
    }

    fn prepare(&mut self, context: &Context) -> Result<(), Failure> {
        self.0.prepare(context)
    }

    fn execute(&mut self, tuple: Tuple, collector: &mut Collector) -> Result<(), Failure> {
        self.0.execute(&tuple, &mut BasicCollector { collector, anchor: &tuple })?;
        collector.ack(tuple);
        Ok(())
    }

    fn cleanup(&mut self) {
        self.0.cleanup();
    }
}

/// Takes the streams that a component emits on.
pub struct Declarer {
    pub(super) component: String,
    pub(super) streams: Vec<Stream>,
}

impl Declarer {
    /// Declares the default stream.
    pub fn declare(&mut self, fields: impl IntoIterator<Item: AsRef<str>>) {
        self.declare_stream(DEFAULT_STREAM, fields);
    }

    /// Declares a named stream.
    pub fn declare_stream(&mut self, stream: &str, fields: impl IntoIterator<Item: AsRef<str>>) {
        self.add(stream, false, fields);
    }

    /// Declares a stream on which each emit names the task that receives it.
    pub fn declare_direct_stream(&mut self, stream: &str, fields: impl IntoIterator<Item: AsRef<str>>) {
        self.add(stream, true, fields);
    }

    fn add(&mut self, stream: &str, direct: bool, fields: impl IntoIterator<Item: AsRef<str>>) {
        self.streams.push(Stream { id: (self.component.as_str(), stream).into(), fields: owned(fields), direct });
    }
}

pub(super) fn owned(names: impl IntoIterator<Item: AsRef<str>>) -> Vec<String> {
    names.into_iter().map(|name| name.as_ref().into()).collect()
}
