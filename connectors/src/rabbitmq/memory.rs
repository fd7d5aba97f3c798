//! The latest message ids, kept in the source's positions.
//!
//! Tine's own ids count up within a txid, so however many of them there are in a row, they take one place.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};
use tine_runtime::Positions;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128, xxh3_128_with_seed};

use super::OWN_ID;
use crate::Error;
use crate::position::{self, Tag};

/// A page is one position, and is written whole whenever it changes.
const PAGE_RUNS: usize = 64;

/// The ids that differ only in their count, from `first` through `last`.
#[derive(Serialize, Deserialize)]
struct Run {
    stem: u128,
    first: u64,
    last: u64,
}

pub struct Memory {
    /// Oldest first, each with its number.
    pages: VecDeque<(u64, Vec<Run>)>,
    pages_max: usize,
    /// The `last` of each stem and `first`.
    index: BTreeMap<(u128, u64), u64>,
    /// The number of the oldest page that has changed.
    changed_from: Option<u64>,
}

/// Another's id counts only with its body: a producer that uses an id again for a new message loses nothing.
fn stem_and_count(id: &str, body: &[u8]) -> (u128, u64) {
    let own = id.rsplit_once('-').filter(|_| id.starts_with(OWN_ID));
    own.and_then(|(stem, count)| Some((xxh3_128(stem.as_bytes()), count.parse().ok()?)))
        .unwrap_or_else(|| (xxh3_128_with_seed(body, xxh3_64(id.as_bytes())), 0))
}

impl Memory {
    /// It holds at least the last `ids`.
    pub fn new(positions: &Positions, ids: usize) -> Result<Self, Error> {
        let pages: VecDeque<(u64, Vec<Run>)> = position::numbered(Tag::RabbitMq, positions)?.into_iter().collect();
        let index = pages.iter().flat_map(|(_, runs)| runs).map(|run| ((run.stem, run.first), run.last)).collect();
        Ok(Self { pages, pages_max: ids.div_ceil(PAGE_RUNS) + 1, index, changed_from: None })
    }

    /// Says whether the message is new.
    pub fn insert(&mut self, id: &str, body: &[u8]) -> bool {
        let (stem, count) = stem_and_count(id, body);
        if self.index.range((stem, 0)..=(stem, count)).next_back().is_some_and(|(_, last)| count <= *last) {
            return false;
        }
        let continues = |run: &Run| run.stem == stem && run.last.checked_add(1) == Some(count);
        let has_room = |runs: &[Run]| runs.len() < PAGE_RUNS || runs.last().is_some_and(continues);
        if !self.pages.back().is_some_and(|(_, runs)| has_room(runs)) {
            self.pages.push_back((self.pages.back().map_or(0, |(number, _)| number + 1), Vec::new()));
        }
        let (number, runs) = self.pages.back_mut().expect("there is a page with room");
        let first = runs.pop_if(|run| continues(run)).map_or(count, |run| run.first);
        runs.push(Run { stem, first, last: count });
        self.index.insert((stem, first), count);
        self.changed_from.get_or_insert(*number);
        true
    }

    /// Forgets the oldest ids, and gives the positions that have changed since the last call.
    pub fn changes(&mut self) -> BTreeMap<Vec<u8>, Option<Vec<u8>>> {
        let mut changes = BTreeMap::new();
        let Some(from) = self.changed_from.take() else { return changes };
        for (number, runs) in self.pages.drain(..self.pages.len().saturating_sub(self.pages_max)) {
            runs.iter().for_each(|run| _ = self.index.remove(&(run.stem, run.first)));
            changes.insert(number.to_be_bytes().into(), None);
        }
        for (number, runs) in self.pages.iter().rev().take_while(|(number, _)| *number >= from) {
            changes.insert(number.to_be_bytes().into(), Some(position::encode(Tag::RabbitMq, runs)));
        }
        changes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_ids_outlast_a_restart_and_the_rest_are_freed() {
        let (mut memory, mut positions) = (Memory::new(&Positions::new(), 100).unwrap(), Positions::new());
        let ids = (0..1000).map(|n| format!("order-{n}")).chain((0..5000).map(|n| format!("tine-a-7-{n}")));
        for id in ids {
            assert!(memory.insert(&id, b"body"), "{id}");
            for (key, value) in memory.changes() {
                _ = value.map_or(positions.remove(&key), |value| positions.insert(key, value));
            }
        }
        assert_eq!(positions.len(), 3);
        let mut memory = Memory::new(&positions, 100).unwrap();
        for id in ["order-901", "order-999", "tine-a-7-0", "tine-a-7-4999"] {
            assert!(!memory.insert(id, b"body"), "{id}");
        }
        for id in ["order-0", "tine-a-7-5000", "tine-a-8-0"] {
            assert!(memory.insert(id, b"body"), "{id}");
        }
        assert!(memory.insert("order-999", b"another body"));
    }
}
