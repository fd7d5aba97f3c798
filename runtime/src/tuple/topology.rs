//! A topology whose wiring has been checked.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::{Bolt, DEFAULT_STREAM, Field, Grouping, Spout, TaskId, TopologyError, Value};

/// Each task is a thread, with a channel to every other.
pub(super) const TASKS_MAX: usize = 256;

/// Names a stream: `"split"` is that component's default stream, and `("split", "errors")` a named one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StreamId {
    /// The component that emits on it.
    pub component: String,
    /// Its name within that component.
    pub stream: String,
}

impl From<&str> for StreamId {
    fn from(component: &str) -> Self {
        (component, DEFAULT_STREAM).into()
    }
}

impl From<(&str, &str)> for StreamId {
    fn from((component, stream): (&str, &str)) -> Self {
        Self { component: component.into(), stream: stream.into() }
    }
}

impl fmt::Display for StreamId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "stream {:?} of {:?}", self.stream, self.component)
    }
}

/// A stream as it was declared.
#[derive(Clone, Debug)]
pub struct Stream {
    /// Its component and name.
    pub id: StreamId,
    /// The names of its tuples' values.
    pub fields: Vec<String>,
    /// Whether each emit names its receiver.
    pub direct: bool,
}

impl Stream {
    #[cold]
    pub(super) fn lacks(&self, field: impl Field) -> String {
        format!("{} has no field {field:?}; it has {:?}", self.id, self.fields)
    }
}

/// One input of a bolt.
#[derive(Clone)]
pub struct Subscription {
    /// The stream that is read.
    pub stream: Stream,
    /// The bolt that reads it.
    pub bolt: String,
    /// How its tuples are spread over that bolt's tasks.
    pub grouping: Grouping,
}

#[derive(Clone)]
pub(super) enum Factory {
    Spout(Arc<dyn Fn() -> Box<dyn Spout> + Send + Sync>),
    Bolt(Arc<dyn Fn() -> Box<dyn Bolt> + Send + Sync>),
}

#[derive(Clone)]
pub(super) struct Component {
    pub id: String,
    pub factory: Factory,
    pub tasks: Range<TaskId>,
    pub streams: Vec<Stream>,
    pub inputs: Vec<(StreamId, Grouping)>,
    pub tick_period: Option<Duration>,
    pub max_spout_pending: Option<usize>,
    pub settings: BTreeMap<String, Value>,
}

/// What [`TopologyBuilder`](super::TopologyBuilder) makes, and [`LocalCluster`](super::LocalCluster) runs.
#[derive(Clone)]
pub struct Topology {
    pub(super) components: Vec<Component>,
    pub(super) subscriptions: Vec<Subscription>,
}

impl Topology {
    pub(super) fn new(components: Vec<Component>) -> Result<Self, TopologyError> {
        let mut topology = Self { components, subscriptions: Vec::new() };
        let blame = |component: &str, problem| TopologyError::Component { component: component.into(), problem };
        if let Some(id) = repeated(topology.components.iter().map(|component| &component.id)) {
            return Err(blame(id, "the id is used twice".into()));
        }
        for component in &topology.components {
            component.check().map_err(|problem| blame(&component.id, problem))?;
            for (source, grouping) in &component.inputs {
                let stream = topology.resolve(source, grouping).map_err(|problem| blame(&component.id, problem))?;
                topology.subscriptions.push(Subscription {
                    stream,
                    bolt: component.id.clone(),
                    grouping: grouping.clone(),
                });
            }
        }
        if !topology.components.iter().any(Component::is_spout) {
            return Err(TopologyError::Invalid("a topology needs a spout".into()));
        }
        if topology.components.iter().map(|component| component.tasks.len()).sum::<usize>() > TASKS_MAX {
            return Err(TopologyError::Invalid(format!("a topology can have at most {TASKS_MAX} tasks")));
        }
        Ok(topology)
    }

    fn resolve(&self, source: &StreamId, grouping: &Grouping) -> Result<Stream, String> {
        let component = self.component(&source.component).ok_or_else(|| {
            let known: Vec<_> = self.components.iter().map(|component| &component.id).collect();
            format!("there is no component {:?}; there are {known:?}", source.component)
        })?;
        let stream = &component.streams[component.stream_number(&source.stream)?];
        if let Some(field) = grouping.fields().iter().find(|field| !stream.fields.contains(field)) {
            return Err(stream.lacks(field.as_str()));
        }
        match (stream.direct, matches!(grouping, Grouping::Direct)) {
            (true, false) => Err(format!("{source} is direct, and needs a direct grouping")),
            (false, true) => Err(format!("a direct grouping needs a direct stream, and {source} is not one")),
            _ => Ok(stream.clone()),
        }
    }

    pub(super) fn component(&self, id: &str) -> Option<&Component> {
        self.components.iter().find(|component| component.id == id)
    }

    /// Whether tuples can flow from one component to another, or they are the same.
    pub(super) fn leads(&self, from: &str, to: &str) -> bool {
        let (mut seen, mut next) = (HashSet::new(), vec![from]);
        while let Some(component) = next.pop() {
            if seen.insert(component) {
                let readers = self.subscriptions.iter().filter(|input| input.stream.id.component == component);
                next.extend(readers.map(|input| input.bolt.as_str()));
            }
        }
        seen.contains(to)
    }
}

impl Component {
    pub fn is_spout(&self) -> bool {
        matches!(self.factory, Factory::Spout(_))
    }

    pub fn stream_number(&self, name: &str) -> Result<usize, String> {
        let names = || self.streams.iter().map(|stream| &stream.id.stream);
        names().position(|known| known == name).ok_or_else(|| {
            format!("{:?} declares no stream {name:?}; it declares {:?}", self.id, names().collect::<Vec<_>>())
        })
    }

    fn check(&self) -> Result<(), String> {
        let streams = || self.streams.iter().map(|stream| &stream.id.stream);
        if let Some(name) = streams().chain([&self.id]).find(|name| name.is_empty() || name.starts_with("__")) {
            return Err(format!("the name {name:?} is reserved"));
        }
        if let Some(name) = repeated(streams()) {
            return Err(format!("stream {name:?} is declared twice"));
        }
        if let Some((stream, field)) = self.streams.iter().find_map(|stream| Some(stream).zip(repeated(&stream.fields)))
        {
            return Err(format!("{} has the field {field:?} twice", stream.id));
        }
        if let Some(source) = repeated(self.inputs.iter().map(|(source, _)| source.to_string())) {
            return Err(format!("it subscribes to {source} twice"));
        }
        if self.tasks.is_empty() || self.max_spout_pending == Some(0) || self.tick_period == Some(Duration::ZERO) {
            return Err("its parallelism, max spout pending and tick period must be more than zero".into());
        }
        Ok(())
    }
}

fn repeated<T: Eq + std::hash::Hash>(items: impl IntoIterator<Item = T>) -> Option<T> {
    let mut seen = HashSet::new();
    items.into_iter().find_map(|item| seen.replace(item))
}
