//! Decides where workers run. It reads no clock and writes nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use tine_cluster::{Assignment, Node, Placement, Spec};

use crate::Level;

/// After an outage of ZooKeeper, all who are alive have announced themselves again by then.
pub(super) const REUNION: Duration = Duration::from_secs(8);
/// How long a worker that has lost its session may take to announce itself again.
pub(super) const RETURN: Duration = Duration::from_secs(4);
/// How long one may take to announce itself at first, once its files are there.
pub(super) const START_UP: Duration = Duration::from_secs(30);
/// Each move that does not help adds one. Supervisors back off, so a program that runs nowhere moves ever more seldom.
pub(super) const DEATHS_TO_MOVE: u32 = 3;
/// Moves are forgotten once an epoch has lasted so long.
const STEADY: Duration = Duration::from_secs(600);

/// The cluster's records at one moment.
pub(super) struct Scene {
    pub specs: Vec<Spec>,
    /// By the topology's id.
    pub assignments: BTreeMap<String, Assignment>,
    pub nodes: BTreeMap<String, Node>,
    /// The keys of those that are announced.
    pub workers: BTreeSet<String>,
    pub current_since: Instant,
    pub now: Instant,
    pub clock_ms: u64,
}

pub(super) struct Change {
    pub topology: String,
    /// With none, it is removed.
    pub assignment: Option<Assignment>,
    /// For the topology's log.
    pub notes: Vec<(Level, String)>,
}

/// What has been seen of each topology, by id.
#[derive(Default)]
pub(super) struct Planner(BTreeMap<String, Watch>);

struct Watch {
    epoch: u64,
    since: Instant,
    /// By index: by when each worker must next be seen.
    deadlines: BTreeMap<usize, Instant>,
    /// The epochs in a row that ended because a worker kept dying, and whether this one is about to.
    deadly_epochs: u32,
    is_deadly: bool,
}

impl Planner {
    pub fn plan(&mut self, scene: &Scene) -> Vec<Change> {
        self.0.retain(|id, _| scene.specs.iter().any(|spec| spec.id == *id));
        let living = || scene.specs.iter().filter(|spec| !spec.is_killed);
        let (mut changes, mut layout) = (Vec::new(), Layout { nodes: &scene.nodes, slots: BTreeMap::new() });
        for (id, assignment) in &scene.assignments {
            match living().any(|spec| spec.id == *id) {
                true => _ = layout.slots.insert(id, assignment.nodes.clone()),
                false => changes.push(Change { topology: id.clone(), assignment: None, notes: Vec::new() }),
            }
        }
        for spec in living() {
            let last = scene.assignments.get(&spec.id);
            let watch = self.0.entry(spec.id.clone()).or_insert_with(|| Watch::new(scene.now));
            let faults = last.map(|last| watch.faults(spec, last, scene)).unwrap_or_default();
            let workers = spec.workers.max(1);
            let is_as_asked = last.is_some_and(|last| last.nodes.len() == workers && last.program == spec.program);
            if scene.nodes.is_empty() || (is_as_asked && faults.is_empty()) {
                continue;
            }
            let nodes = layout.place(&spec.id, workers, &faults);
            let threads = nodes.iter().map(|node| scene.nodes[node].threads / count(&nodes, node)).min();
            let mut notes: Vec<_> = faults.into_values().map(|fault| (Level::Warning, fault)).collect();
            notes.push((Level::Info, format!("its workers are assigned to the nodes {}", nodes.join(", "))));
            // The clock tells this epoch from any that an earlier Nimbus assigned, but no coordinator claimed.
            let (epoch, threads) = (scene.clock_ms.max(watch.epoch + 1), threads.unwrap_or(1).max(1));
            let assignment = Some(Assignment { epoch, nodes, threads, program: spec.program.clone() });
            changes.push(Change { topology: spec.id.clone(), assignment, notes });
        }
        changes
    }
}

impl Watch {
    fn new(now: Instant) -> Self {
        Self { epoch: 0, since: now, deadlines: BTreeMap::new(), deadly_epochs: 0, is_deadly: false }
    }

    /// By index, why each worker that must move must do so.
    fn faults(&mut self, spec: &Spec, assignment: &Assignment, scene: &Scene) -> BTreeMap<usize, String> {
        let (epoch, now, mut faults) = (assignment.epoch, scene.now, BTreeMap::new());
        if self.epoch != epoch {
            let deadly_epochs = if self.is_deadly && now - self.since < STEADY { self.deadly_epochs + 1 } else { 0 };
            *self = Self { epoch, deadly_epochs, ..Self::new(now) };
        }
        for (index, id) in assignment.nodes.iter().enumerate() {
            let key = Placement { name: spec.name.clone(), topology: spec.id.clone(), epoch, index }.key();
            let (node, is_announced) = (scene.nodes.get(id), scene.workers.contains(&key));
            let deadline = self.deadlines.entry(index).or_insert(now + START_UP);
            if is_announced {
                *deadline = now + RETURN;
            } else if node.is_some_and(|node| node.fetching.contains(&key)) {
                *deadline = now + START_UP;
            }
            let is_missing = !is_announced && now - scene.current_since >= REUNION;
            let fault = match node.map(|node| node.failing.iter().find(|failing| failing.worker == key)) {
                Some(Some(failing)) if failing.deaths >= DEATHS_TO_MOVE + self.deadly_epochs => {
                    if scene.nodes.len() == 1 {
                        continue;
                    }
                    self.is_deadly = true;
                    format!("it has failed {} times in a row, and last it {}", failing.deaths, failing.error)
                }
                // Between two tries it is not expected.
                Some(Some(failing)) if failing.deaths > 1 => {
                    *deadline = now + START_UP;
                    continue;
                }
                None if is_missing => "that node is gone".into(),
                Some(_) if is_missing && now >= *deadline => "it is silent".into(),
                _ => continue,
            };
            faults.insert(index, format!("worker {index} leaves node {id}: {fault}"));
        }
        faults
    }
}

/// The nodes that are there, and the node of each slot of each topology.
struct Layout<'a> {
    nodes: &'a BTreeMap<String, Node>,
    slots: BTreeMap<&'a String, Vec<String>>,
}

impl<'a> Layout<'a> {
    /// Slots stay where their caches are if they can. One whose node has no supervisor cannot, since a new epoch needs
    /// a new process.
    fn place(&mut self, topology: &'a String, workers: usize, faults: &BTreeMap<usize, String>) -> Vec<String> {
        let last = self.slots.remove(topology).unwrap_or_default();
        // A change of size is the time to take in nodes that have joined.
        let share = if last.len() == workers { workers } else { workers.div_ceil(self.nodes.len()) };
        let mut placed = BTreeMap::new();
        for (index, node) in last.iter().enumerate().take(workers) {
            if self.nodes.contains_key(node) && !faults.contains_key(&index) && count(placed.values(), node) < share {
                placed.insert(index, node.clone());
            }
        }
        let shunned: Vec<&String> = faults.keys().filter_map(|index| last.get(*index)).collect();
        for index in 0..workers {
            let burden = |(id, node): &(&String, &Node)| {
                let own = count(placed.values(), id);
                let all = own + count(self.slots.values().flatten(), id);
                (shunned.contains(id), own, (all + 1) * 1_000_000 / node.threads.max(1))
            };
            if let Some((id, _)) = self.nodes.iter().min_by_key(burden) {
                placed.entry(index).or_insert_with(|| id.clone());
            }
        }
        self.slots.entry(topology).or_insert(placed.into_values().collect()).clone()
    }
}

fn count<'a>(slots: impl IntoIterator<Item = &'a String>, node: &str) -> usize {
    slots.into_iter().filter(|slot| *slot == node).count()
}
