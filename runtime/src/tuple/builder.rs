use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::component::{Basic, owned};
use super::topology::{Component, Factory, TASKS_MAX};
use super::{BasicBolt, Bolt, Declarer, Grouping, Spout, StreamId, TaskId, Topology, TopologyError, Value};

/// Wires spouts and bolts. Each is given as a function that makes an instance, and a number of tasks.
#[derive(Default)]
pub struct TopologyBuilder {
    components: Vec<Component>,
}

impl TopologyBuilder {
    /// An empty topology.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a spout.
    pub fn set_spout<S: Spout + 'static>(
        &mut self,
        id: &str,
        factory: impl Fn() -> S + Send + Sync + 'static,
        parallelism_hint: usize,
    ) -> SpoutDeclarer<'_> {
        SpoutDeclarer(self.add(id, Factory::Spout(Arc::new(move || Box::new(factory()))), parallelism_hint))
    }

    /// Adds a bolt. Give its inputs to the result.
    pub fn set_bolt<B: Bolt + 'static>(
        &mut self,
        id: &str,
        factory: impl Fn() -> B + Send + Sync + 'static,
        parallelism_hint: usize,
    ) -> BoltDeclarer<'_> {
        BoltDeclarer(self.add(id, Factory::Bolt(Arc::new(move || Box::new(factory()))), parallelism_hint))
    }

    /// Adds a bolt that is anchored and acked for. Give its inputs to the result.
    pub fn set_basic_bolt<B: BasicBolt + 'static>(
        &mut self,
        id: &str,
        factory: impl Fn() -> B + Send + Sync + 'static,
        parallelism_hint: usize,
    ) -> BoltDeclarer<'_> {
        self.set_bolt(id, move || Basic(factory()), parallelism_hint)
    }

    /// Checks every component, stream and field that is named.
    pub fn create_topology(self) -> Result<Topology, TopologyError> {
        Topology::new(self.components)
    }

    fn add(&mut self, id: &str, factory: Factory, tasks: usize) -> &mut Component {
        let mut declarer = Declarer { component: id.into(), streams: Vec::new() };
        match &factory {
            Factory::Spout(make) => make().declare_output_fields(&mut declarer),
            Factory::Bolt(make) => make().declare_output_fields(&mut declarer),
        }
        let first = self.components.last().map_or(1, |last| last.tasks.end);
        self.components.push_mut(Component {
            id: id.into(),
            factory,
            tasks: first..first + tasks.min(TASKS_MAX + 1) as TaskId,
            streams: declarer.streams,
            inputs: Vec::new(),
            tick_period: None,
            max_spout_pending: None,
            settings: BTreeMap::new(),
        })
    }
}

/// A spout's own settings.
pub struct SpoutDeclarer<'a>(&'a mut Component);

impl SpoutDeclarer<'_> {
    /// Overrides [`Config::max_spout_pending`](super::Config::max_spout_pending).
    pub fn set_max_spout_pending(self, trees: usize) -> Self {
        self.0.max_spout_pending = Some(trees);
        self
    }

    /// Adds to this spout's [`Context::conf`](super::Context::conf).
    pub fn add_configuration(self, key: &str, value: impl Into<Value>) -> Self {
        self.0.settings.insert(key.into(), value.into());
        self
    }
}

/// A bolt's inputs, and its own settings.
pub struct BoltDeclarer<'a>(&'a mut Component);

impl BoltDeclarer<'_> {
    /// Subscribes to a stream.
    pub fn grouping(self, source: impl Into<StreamId>, grouping: Grouping) -> Self {
        self.0.inputs.push((source.into(), grouping));
        self
    }

    /// Subscribes with [`Grouping::Shuffle`].
    pub fn shuffle_grouping(self, source: impl Into<StreamId>) -> Self {
        self.grouping(source, Grouping::Shuffle)
    }

    /// Subscribes with [`Grouping::LocalOrShuffle`].
    pub fn local_or_shuffle_grouping(self, source: impl Into<StreamId>) -> Self {
        self.grouping(source, Grouping::LocalOrShuffle)
    }

    /// Subscribes with [`Grouping::None`].
    pub fn none_grouping(self, source: impl Into<StreamId>) -> Self {
        self.grouping(source, Grouping::None)
    }

    /// Subscribes with [`Grouping::Fields`].
    pub fn fields_grouping(self, source: impl Into<StreamId>, fields: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.grouping(source, Grouping::Fields(owned(fields)))
    }

    /// Subscribes with [`Grouping::PartialKey`].
    pub fn partial_key_grouping(
        self,
        source: impl Into<StreamId>,
        fields: impl IntoIterator<Item: AsRef<str>>,
    ) -> Self {
        self.grouping(source, Grouping::PartialKey(owned(fields)))
    }

    /// Subscribes with [`Grouping::All`].
    pub fn all_grouping(self, source: impl Into<StreamId>) -> Self {
        self.grouping(source, Grouping::All)
    }

    /// Subscribes with [`Grouping::Global`].
    pub fn global_grouping(self, source: impl Into<StreamId>) -> Self {
        self.grouping(source, Grouping::Global)
    }

    /// Subscribes with [`Grouping::Direct`].
    pub fn direct_grouping(self, source: impl Into<StreamId>) -> Self {
        self.grouping(source, Grouping::Direct)
    }

    /// Subscribes with [`Grouping::Custom`]: `choose_tasks` gets a tuple's values and this bolt's tasks.
    pub fn custom_grouping(
        self,
        source: impl Into<StreamId>,
        choose_tasks: impl Fn(&[Value], &[TaskId]) -> Vec<TaskId> + Send + Sync + 'static,
    ) -> Self {
        self.grouping(source, Grouping::Custom(Arc::new(choose_tasks)))
    }

    /// Overrides [`Config::tick_period`](super::Config::tick_period).
    pub fn set_tick_period(self, period: Duration) -> Self {
        self.0.tick_period = Some(period);
        self
    }

    /// Adds to this bolt's [`Context::conf`](super::Context::conf).
    pub fn add_configuration(self, key: &str, value: impl Into<Value>) -> Self {
        self.0.settings.insert(key.into(), value.into());
        self
    }
}
