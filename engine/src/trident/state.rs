//! The steps that write or read state.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use tine_connectors::SUPPLIED;
use tine_planner::Error;

use super::batches::{pairs, without};
use super::builder::Graph;
use super::map_state::MapStore;
use super::stream::Origin;
use super::supplied::Connect;
use super::text::{Clause, Site, owned, quoted, quoted_list};
use super::{Aggregation, ChainedAgg, Connector, State, StateUpdater, Stream, persist};

/// Where aggregates are kept: a name, for Tine's own state, or a [`TransactionalMap`](super::TransactionalMap) or
/// [`OpaqueMap`](super::OpaqueMap), which also keeps an outside store equal to it.
pub struct StateSpec {
    pub(super) name: String,
    pub(super) store: Option<MapStore>,
}

impl From<&str> for StateSpec {
    fn from(name: &str) -> Self {
        Self { name: name.into(), store: None }
    }
}

/// Stored rows: keys, then values. SQL can read them too, by the state's name.
#[derive(Clone)]
pub struct TridentState {
    graph: Rc<RefCell<Graph>>,
    name: String,
    keys: Vec<String>,
    fields: Vec<String>,
    /// The clause that ends its statement.
    end: usize,
}

/// What [`Stream::state_query`] appends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueryFunction {
    /// The values under the key that the inputs make up, or nulls.
    MapGet,
    /// The values of a state without keys.
    SnapshotGet,
    /// The keys and values of every entry, a tuple for each.
    TupleCollectionGet,
}

impl TridentState {
    /// The entries that each batch touched, with their new values.
    #[track_caller]
    pub fn new_values_stream(&self) -> Stream {
        self.rows().plain_step(Site::of("new_values_stream"), "newValuesStream()")
    }

    /// Its entries as they are: a new value takes the old one back, so an aggregate of this stream counts each key once.
    pub fn rows(&self) -> Stream {
        Stream::new(self.graph.clone(), Origin::Relation(self.name.clone()), self.fields.clone())
    }

    /// If it is new or changed, has it start empty, in place of reading its input's history.
    pub fn start_from_now(self) -> Self {
        const ENDING: &str = " WITH (backfill = false);";
        if let Some(end) = self.graph.borrow_mut().clauses.get_mut(self.end).filter(|end| !end.text.ends_with(ENDING)) {
            end.text.pop();
            end.text.push_str(ENDING);
        }
        self
    }
}

impl ChainedAgg {
    /// Aggregates across batches, into one state that has all the outputs as its values.
    #[track_caller]
    pub fn persistent_chain_end(self, state: impl Into<StateSpec>) -> TridentState {
        let (site, StateSpec { name, store }, stream) = (Site::of("persistent_aggregate"), state.into(), &self.stream);
        let keys = [stream.groups.clone(), without(&stream.window, &stream.groups)].concat();
        let (text, width) = (format!("persistentAggregate({})", self.items.join(", ")), keys.len());
        let state = stream.step(site, text, [keys.clone(), self.outputs].concat()).store(site, &name, keys);
        if let Some(store) = store {
            let connect = Arc::new(move |reached| store(width, reached));
            state.rows().sink(site, &format!("{name}_store"), &Connector::new(SUPPLIED), Some(connect));
        }
        state
    }
}

impl Stream {
    fn store(&self, site: Site, name: &str, keys: Vec<String>) -> TridentState {
        let input = self.check(site, self.input(self));
        self.consume();
        let mut graph = self.graph.borrow_mut();
        graph.claim(site, name);
        graph.define(site, name, &input, &self.steps);
        let end = graph.clauses.len() - 1;
        TridentState { graph: self.graph.clone(), name: name.into(), keys, fields: self.fields.clone(), end }
    }

    pub(super) fn keep(&self, site: Site, name: &str, keys: Vec<String>, unique: &str) -> TridentState {
        self.known(site, keys.iter().map(String::as_str));
        self.plain_step(site, format!("persist({unique})")).store(site, name, keys)
    }

    fn sink(&self, site: Site, name: &str, connector: &Connector, store: Option<Connect>) {
        let (input, mut graph) = (quoted(&self.relation(site, self)), self.graph.borrow_mut());
        graph.claim(site, name);
        let text = format!("CREATE SINK {} FROM {input} {};", quoted(name), connector.with_clause());
        graph.clauses.push(Clause { text, site });
        graph.supplies.stores.extend(store.map(|store| (name.to_string(), store)));
    }

    /// Aggregates across batches: one value for each group after `group_by`, and otherwise one in all.
    #[track_caller]
    pub fn persistent_aggregate<'a>(
        &self,
        state: impl Into<StateSpec>,
        inputs: impl IntoIterator<Item = &'a str>,
        aggregator: impl Into<Aggregation>,
        outputs: impl IntoIterator<Item = &'a str>,
    ) -> TridentState {
        self.chained_agg().aggregate(inputs, aggregator, outputs).persistent_chain_end(state)
    }

    /// Stores the last tuple for each value of `keys`; or with no keys, every tuple.
    #[track_caller]
    pub fn persist<'a>(&self, name: &str, keys: impl IntoIterator<Item = &'a str>) -> TridentState {
        let keys = owned(keys);
        let keys = [self.groups.clone(), without(&keys, &self.groups)].concat();
        self.keep(Site::of("persist"), name, keys.clone(), &quoted_list(&without(&keys, &self.groups)))
    }

    /// Gives each txid's `inputs` to `updater`, once they are durable, between `begin_commit` and `commit` of `state`.
    #[track_caller]
    pub fn partition_persist<'a, S: State>(
        &self,
        name: &str,
        state: S,
        inputs: impl IntoIterator<Item = &'a str>,
        updater: impl StateUpdater<S>,
    ) {
        let (site, connector) = (Site::of("partition_persist"), Connector::new(SUPPLIED).option("append_only", true));
        let inputs = self.known(site, inputs);
        let tuples = self.step(site, format!("project({})", quoted_list(&inputs)), inputs);
        tuples.sink(site, name, &connector, Some(persist::connect(state, updater)));
    }

    /// Sends the tuples out through one of Tine's sinks.
    #[track_caller]
    pub fn publish(&self, name: &str, connector: Connector) {
        self.sink(Site::of("publish"), name, &connector, None);
    }

    /// Appends what `query` finds in `state`, as `outputs`. Only `MapGet` reads `inputs`.
    #[track_caller]
    pub fn state_query<'a>(
        &self,
        state: &TridentState,
        inputs: impl IntoIterator<Item = &'a str>,
        query: QueryFunction,
        outputs: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        let site = Site::of("state_query");
        let (inputs, outputs, TridentState { name, keys, fields, .. }) =
            (self.known(site, inputs), owned(outputs), state);
        let found = if query == QueryFunction::TupleCollectionGet { fields.clone() } else { without(fields, keys) };
        let mistake = match query {
            _ if !Rc::ptr_eq(&self.graph, &state.graph) => Some(format!("state \"{name}\" is of another topology")),
            QueryFunction::MapGet if inputs.len() != keys.len() => {
                Some(format!("state \"{name}\" has the keys {keys:?}, but the inputs are {inputs:?}"))
            }
            QueryFunction::SnapshotGet if !keys.is_empty() => {
                Some(format!("state \"{name}\" has the keys {keys:?}, so it needs MapGet or TupleCollectionGet"))
            }
            _ if found.len() != outputs.len() => {
                Some(format!("{query:?} gives {found:?} from state \"{name}\", but the outputs are {outputs:?}"))
            }
            _ => None,
        };
        self.check(site, mistake.map_or(Ok(()), |mistake| Err(Error::new(mistake))));
        let mut text = format!("stateQuery({}", quoted(name));
        if query == QueryFunction::MapGet && !keys.is_empty() {
            text += &format!(", {}", pairs(&inputs, keys));
        }
        if !found.is_empty() {
            text += &format!(" -> {}", pairs(&found, &outputs));
        }
        let mut next = self.step(site, text + ")", [self.fields.clone(), outputs].concat());
        next.groups.clear();
        next
    }
}
