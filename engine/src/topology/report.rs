//! What a topology is doing, and what it defines, for monitors and catalogs.

use std::sync::Arc;

use serde::Serialize;
use tine_planner::plan::Op;
use tine_planner::{Body, Column, Kind};
use tine_runtime::{Activity, NodeId, Readings};
use tine_state::Snapshot;

use super::{Status, Topology};
use crate::catalog::Entry;
use crate::publishing::Outbox;
use crate::wiring::{Step, outline};

/// The counters start from 0 each time that the dataflow does.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// The topology's name.
    pub name: String,
    /// What it is meant to be doing.
    pub status: Status,
    /// The number of its threads.
    pub workers: usize,
    /// The last committed txid.
    pub txid: u64,
    /// When the dataflow started, if it is running.
    pub started_us: Option<i64>,
    /// Why it stopped by itself or could not start, if so.
    pub error: Option<String>,
    /// The size of all its state.
    pub state_bytes: u64,
    /// The number of txids committed.
    pub commits: u64,
    /// The sum over those commits, from the opening of the txid to its being visible.
    pub commit_ns: u64,
    /// The records and rows that went to `tine_rejects`.
    pub rejected: u64,
    /// Its spouts and bolts.
    pub components: Vec<Component>,
}

/// A spout or a bolt.
#[derive(Clone, Debug, Serialize)]
pub struct Component {
    /// Unique within the topology.
    pub id: String,
    /// The source, view or sink that it works for.
    pub owner: String,
    /// Its line in EXPLAIN.
    pub description: String,
    /// False for a bolt.
    pub is_spout: bool,
    /// Each one's id and grouping.
    pub inputs: Vec<(String, String)>,
    /// What it has done.
    #[serde(flatten)]
    pub activity: Activity,
    /// The size of its state.
    pub state_bytes: u64,
    /// The input that is still to be read, if its connector counts bytes.
    pub lag_bytes: Option<u64>,
    /// The same, if it counts records.
    pub lag_records: Option<u64>,
    /// How far event time has come, in microseconds since 1970.
    pub watermark_us: Option<i64>,
    /// An outage that is being retried.
    pub trouble: Option<String>,
}

/// One definition in a topology's catalog.
#[derive(Clone, Debug)]
pub struct Described {
    /// It changes when the definition is rebuilt.
    pub id: u64,
    /// What statements call it.
    pub name: String,
    /// Whether it is a table, a view, a function and so on.
    pub kind: Kind,
    /// The statement that made it.
    pub text: String,
    /// The columns of its rows or its result.
    pub columns: Vec<Column>,
    /// For each column, whether it refuses NULL.
    pub not_null: Vec<bool>,
    /// As SQL.
    pub defaults: Vec<Option<String>>,
    /// The primary key, or an index's columns.
    pub key: Vec<usize>,
    /// The relation that an index is on.
    pub indexed: Option<String>,
    /// Those of a DRPC function.
    pub parameters: Vec<Column>,
}

impl Topology {
    /// Its counters and those of each component, as the web UI shows them.
    pub fn report(&self) -> Report {
        let ((published, snapshot), options, running) = (self.view(), self.options(), self.running());
        let readings = running.as_ref().map(|running| running.executor.readings());
        let outlined = running.is_none().then(|| outline(&published.catalog, &options).ok()).flatten();
        let steps = running.as_ref().map(|running| &running.steps).or(outlined.as_ref().map(|it| &it.steps));
        let outboxes = running.as_ref().map_or(&[][..], |running| &running.sinks.outboxes);
        let components = steps.map_or_else(Vec::new, |steps| components(steps, readings.as_ref(), outboxes, &snapshot));
        Report {
            name: self.name.clone(),
            status: self.status(),
            workers: options.workers,
            txid: snapshot.txid(),
            started_us: running.as_ref().map(|running| running.started_us),
            error: self.failure().map(|error| error.to_string()),
            state_bytes: snapshot.state_ids().map(|state| snapshot.usage(state).bytes).sum(),
            commits: readings.as_ref().map_or(0, |readings| readings.commits),
            commit_ns: readings.as_ref().map_or(0, |readings| readings.commit_time.as_nanos() as u64),
            rejected: components.iter().map(|component| component.activity.failed).sum(),
            components,
        }
    }

    /// What the topology's scripts and statements have defined.
    pub fn definitions(&self) -> Vec<Described> {
        self.view().0.catalog.entries().filter(|entry| !entry.is_hidden()).map(|entry| described(entry)).collect()
    }
}

/// A helper is counted as part of the bolt that it prepares rows for.
fn components(
    steps: &[Step],
    readings: Option<&Readings>,
    outboxes: &[Arc<Outbox>],
    snapshot: &Snapshot,
) -> Vec<Component> {
    let step_of = |id: NodeId| &steps[steps.partition_point(|step| step.id < Some(id))];
    let activity = |step: &Step| readings.zip(step.id).map_or_else(Activity::default, |(all, id)| all.of(id));
    let mut counts = std::collections::HashMap::<&str, usize>::new();
    let ids: std::collections::HashMap<Option<NodeId>, String> = (steps.iter().filter(|step| !step.is_helper))
        .map(|step| {
            let count = counts.entry(&step.owner).or_default();
            *count += 1;
            (step.id, format!("{}-{count}", step.owner))
        })
        .collect();
    let watermark = |owner: &str| {
        let marking = steps.iter().filter(|step| step.owner == owner && step.marks_time);
        marking.filter_map(|step| step.state_ids.first()).map(|&state| snapshot.horizon(state)).min()
    };
    let component = |step: &Step| {
        let inputs = || step.inputs.iter().map(|&(input, grouping)| (step_of(input), grouping));
        let helpers: Vec<Activity> = inputs().filter(|(it, _)| it.is_helper).map(|(it, _)| activity(it)).collect();
        let (own, spout) = (activity(step), readings.zip(step.id).and_then(|(all, id)| all.spout(id)));
        let total = |field: fn(&Activity) -> u64| helpers.iter().chain([&own]).map(field).sum();
        let mut inputs: Vec<_> = inputs()
            .filter_map(|(input, grouping)| {
                let shown = if input.is_helper { step_of(input.inputs[0].0) } else { input };
                Some((ids.get(&shown.id)?.clone(), format!("{grouping:?}").to_lowercase()))
            })
            .collect();
        inputs.dedup();
        let sink = outboxes.iter().find(|it| step.is_sink && it.entry.name() == step.owner).map(|it| it.health());
        Component {
            id: ids[&step.id].clone(),
            owner: step.owner.clone(),
            description: step.line.clone(),
            is_spout: step.is_spout,
            inputs,
            activity: Activity {
                executed: if helpers.is_empty() { own.executed } else { helpers.iter().map(|it| it.executed).sum() },
                failed: total(|it| it.failed),
                busy_ns: total(|it| it.busy_ns),
                busiest_ns: total(|it| it.busiest_ns),
                ..own
            },
            state_bytes: step.state_ids.iter().map(|&state| snapshot.usage(state).bytes).sum(),
            lag_bytes: spout
                .and_then(|(backlog, _)| Some(backlog.total_bytes?.saturating_sub(backlog.read_bytes)))
                .or(sink.as_ref().map(|(bytes, _)| *bytes as u64)),
            lag_records: spout.and_then(|(_, health)| health.lag_records),
            watermark_us: (step.is_spout || step.marks_time)
                .then(|| watermark(&step.owner))
                .flatten()
                .filter(|time| (i64::MIN + 1..crate::bolts::watermark::END_OF_TIME).contains(time)),
            trouble: spout.and_then(|(_, health)| health.trouble.clone()).or(sink.and_then(|(_, trouble)| trouble)),
        }
    };
    steps.iter().filter(|step| !step.is_helper).map(component).collect()
}

fn described(entry: &Entry) -> Described {
    let definition = &entry.definition;
    let (columns, feed) = (definition.columns().to_vec(), definition.feed());
    let inputs = || columns.iter().map(|column| feed?.columns.iter().find(|input| input.name == column.name));
    let upsert_key =
        |node: &tine_planner::plan::Node| if let Op::Upsert { key } = &node.op { Some(key.clone()) } else { None };
    let (key, indexed, parameters) = match &definition.body {
        Body::Index { relation, columns } => (Some(columns.clone()), Some(relation.clone()), Vec::new()),
        Body::Drpc { parameters, .. } => (None, None, parameters.clone()),
        Body::Relation(relation) if feed.is_some() => {
            (relation.plan.nodes.iter().find_map(upsert_key), None, Vec::new())
        }
        _ => (None, None, Vec::new()),
    };
    Described {
        id: entry.id,
        name: definition.name.clone(),
        kind: definition.kind,
        text: definition.text.clone(),
        not_null: inputs().map(|input| input.is_some_and(|input| input.not_null)).collect(),
        defaults: inputs().map(|input| input?.default.clone()).collect(),
        columns,
        key: key.unwrap_or_default(),
        indexed,
        parameters,
    }
}
