//! Deletes the objects that no decided commit names any more.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Home;
use crate::Pin;

/// Another worker may be reading from the snapshot before.
const GRACE: Duration = Duration::from_secs(10);
const ROUND: Duration = Duration::from_secs(1);

/// Oldest first.
type Freed = Mutex<Vec<(Instant, String)>>;

/// What it has not come to when it is dropped is found again by the next generation.
#[derive(Clone)]
pub(crate) struct Collector(Arc<Freed>);

impl Collector {
    pub fn start(home: Home) -> Self {
        let freed = Arc::default();
        let watched = Arc::downgrade(&freed);
        std::thread::spawn(move || collect(&home, &watched));
        Self(freed)
    }

    pub fn free(&self, names: impl IntoIterator<Item = String>) {
        self.0.lock().extend(names.into_iter().map(|name| (Instant::now(), name)));
    }
}

fn collect(home: &Home, freed: &Weak<Freed>) {
    while let Some(freed) = freed.upgrade() {
        let is_due = |(since, _): &&(Instant, String)| since.elapsed() >= GRACE;
        let due: Vec<_> = freed.lock().iter().take_while(is_due).map(|(_, name)| name.clone()).collect();
        // A backup pins before it reads the head, so whatever it needs is freed after its pin can be seen.
        let (count, is_unpinned) =
            (due.len(), || home.cluster.zookeeper.keys::<Pin>().is_ok_and(|pins| pins.is_empty()));
        if count > 0 && is_unpinned() && home.cluster.storage.delete(due).is_ok() {
            freed.lock().drain(..count);
        }
        drop(freed);
        std::thread::sleep(ROUND);
    }
}
