//! What a Nimbus knows of the cluster: ZooKeeper's latest picture, and each topology's names.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::future::join_all;
use parking_lot::RwLock;
use tine_cluster::{Assignment, Failing, Node, Picture, Placement, Posted, Secret, Spec, Worker};
use tine_engine::{Error, unknown};

use super::Gateway;
use super::link::{Link, Passed};
use crate::control::{OUTLINE, Outline};

const SURVEY_PERIOD: Duration = Duration::from_secs(1);
/// How long a coordinator may take over what is asked of all of them.
pub(super) const SURVEY_PATIENCE: Duration = Duration::from_secs(2);
/// A coordinator that has been replaced has this long to finish its answers.
const FAREWELL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Map {
    pub(super) picture: Arc<Picture>,
    pub(super) nodes: Vec<Posted<Node>>,
    pub(super) topologies: BTreeMap<String, Entry>,
}

#[derive(Clone)]
pub(super) struct Entry {
    pub spec: Arc<Spec>,
    pub seats: Arc<[Seat]>,
    /// Whether its workers are placed as its spec asks. They may not have started.
    pub is_assigned: bool,
    pub link: Option<Arc<Link>>,
    /// The latest, which outlasts the coordinator that gave it.
    pub outline: Arc<RwLock<Option<Outline>>>,
}

/// One worker's place.
pub(super) struct Seat {
    pub node: String,
    pub worker: Option<Worker>,
    pub failing: Option<Failing>,
}

impl Map {
    fn draw(picture: Arc<Picture>, last: &Self, secret: &Secret) -> Self {
        let nodes = picture.all::<Node>();
        let entry = |spec: Spec| {
            let assignment = picture.get::<Assignment>(&spec.id).map(|posted| posted.record);
            let seat = |epoch, (index, node): (usize, &String)| {
                let key = Placement { name: spec.name.clone(), topology: spec.id.clone(), epoch, index }.key();
                let failing = nodes.iter().flat_map(|node| &node.record.failing).find(|it| it.worker == key).cloned();
                Seat { node: node.clone(), worker: picture.get::<Worker>(&key).map(|posted| posted.record), failing }
            };
            let seats: Arc<[Seat]> =
                assignment.iter().flat_map(|it| it.nodes.iter().enumerate().map(|node| seat(it.epoch, node))).collect();
            let earlier = last.topologies.get(&spec.name).filter(|earlier| earlier.spec.id == spec.id);
            let coordinator = seats.first().and_then(|seat| seat.worker.as_ref()).filter(|it| it.generation.is_some());
            let link = coordinator.map(|worker| {
                let same = earlier.and_then(|earlier| earlier.link.clone()).filter(|link| link.worker == *worker);
                same.unwrap_or_else(|| Arc::new(Link::new(secret.clone(), spec.id.clone(), worker.clone())))
            });
            let is_assigned = assignment.is_some_and(|it| it.nodes.len() == spec.workers && it.program == spec.program);
            let outline = earlier.map(|earlier| earlier.outline.clone()).unwrap_or_default();
            (spec.name.clone(), Entry { spec: spec.into(), seats, is_assigned, link, outline })
        };
        let topologies = picture.all::<Spec>().into_iter().map(|posted| entry(posted.record)).collect();
        Self { picture, nodes, topologies }
    }

    pub fn links(&self) -> impl Iterator<Item = &Arc<Link>> {
        self.topologies.values().filter_map(|entry| entry.link.as_ref())
    }

    pub(super) fn existing(&self, name: &str) -> Result<&Entry, Error> {
        let known = self.topologies.keys().map(String::as_str);
        self.topologies.get(name).ok_or_else(|| Error::not_found(unknown("topology", name, known)))
    }

    pub(super) fn living(&self, name: &str) -> Result<&Entry, Error> {
        self.existing(name).and_then(|it| if it.spec.is_killed { Err(crate::service::killed(name)) } else { Ok(it) })
    }

    /// Why a topology does not answer, as far as the records tell.
    pub(super) fn trouble(&self, entry: &Entry) -> String {
        let absent = entry.seats.iter().enumerate().find(|(_, seat)| seat.worker.is_none());
        match (entry.failing(1), absent) {
            _ if self.picture.current_since.is_none() => "this Nimbus cannot reach ZooKeeper".into(),
            _ if self.nodes.is_empty() => "no supervisor is running; start one with tine supervisor".into(),
            (Some(failing), _) => failing,
            _ if !entry.is_assigned => "its workers have not been assigned to nodes yet".into(),
            (_, Some((index, seat))) => format!("worker {index} has not started on node {}", seat.node),
            _ => "its coordinator is starting, or has stopped answering".into(),
        }
    }
}

impl Entry {
    /// What became of a worker that has died at least so often.
    pub fn failing(&self, deaths: u32) -> Option<String> {
        self.seats.iter().enumerate().find_map(|(index, seat)| {
            let failing = seat.failing.as_ref().filter(|failing| failing.deaths >= deaths)?;
            Some(format!("worker {index} on node {} {}", seat.node, failing.error))
        })
    }

    /// By its latest outline.
    pub fn has_components(&self) -> bool {
        self.outline.read().as_ref().is_some_and(|outline| !outline.components.is_empty())
    }

    /// Its link, unless to use that would only be to wait.
    pub fn responsive(&self) -> Option<&Arc<Link>> {
        self.link.as_ref().filter(|link| !self.spec.is_killed && !link.is_silent.load(Relaxed))
    }

    /// False if its coordinator did not answer.
    pub async fn survey(&self) -> bool {
        let Some(link) = &self.link else { return false };
        let outline = link.ask_json::<Outline>(&Passed::get(OUTLINE), SURVEY_PATIENCE).await;
        link.is_silent.store(outline.is_none(), Relaxed);
        outline.map(|outline| *self.outline.write() = Some(outline)).is_some()
    }
}

impl Gateway {
    pub fn map(&self) -> Arc<Map> {
        self.map.borrow().clone()
    }

    pub fn living(&self, name: &str) -> Result<(), Error> {
        self.map().living(name).map(drop)
    }

    /// The map, with the names that each topology has now, if it can tell.
    pub(super) async fn surveyed(&self) -> Arc<Map> {
        let map = self.map();
        let responsive = map.topologies.values().filter(|entry| entry.responsive().is_some());
        join_all(responsive.map(Entry::survey).collect::<Vec<_>>()).await;
        map
    }

    /// Waits until the map shows a write of this Nimbus's own, so that its client's next request finds it.
    pub(super) async fn await_echo(&self, shows: impl Fn(&Map) -> bool) {
        _ = tokio::time::timeout(SURVEY_PATIENCE, self.map.subscribe().wait_for(|map| shows(map))).await;
    }

    /// Draws the map, and from now on keeps it current.
    pub fn follow(self: &Arc<Self>) {
        self.redraw(self.cluster.zookeeper.picture());
        let (gateway, runtime) = (self.clone(), tokio::runtime::Handle::current());
        std::thread::spawn(move || {
            let _runtime = runtime.enter();
            while !gateway.front.shutdown.is_cancelled() {
                gateway.redraw(gateway.cluster.zookeeper.picture_after(&gateway.map().picture, SURVEY_PERIOD));
            }
        });
    }

    fn redraw(&self, picture: Arc<Picture>) {
        let last = self.map();
        let map = Arc::new(Map::draw(picture, &last, &self.cluster.secret));
        self.map.send_replace(map.clone());
        let lacks = |map: &Map, link: &Arc<Link>| !map.links().any(|other| Arc::ptr_eq(other, link));
        for link in last.links().filter(|link| lacks(&map, link)).cloned() {
            tokio::spawn(async move {
                tokio::time::sleep(FAREWELL).await;
                link.gone.cancel()
            });
        }
        for entry in map.topologies.values() {
            let Some(link) = entry.link.as_ref().filter(|link| lacks(&last, link)) else { continue };
            let entry = entry.clone();
            tokio::spawn(link.gone.clone().run_until_cancelled_owned(async move {
                loop {
                    let has_answered = entry.survey().await;
                    tokio::time::sleep(if has_answered { SURVEY_PERIOD } else { SURVEY_PERIOD / 5 }).await;
                }
            }));
        }
    }
}
