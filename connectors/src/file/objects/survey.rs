//! What is remembered of each object, and which are unread.
//!
//! An object is an entry's if it has the same content. Each entry takes at most one, so two objects side by side are
//! two inputs however alike.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::time::Instant;

use serde::{Deserialize, Serialize};
use tine_runtime::Positions;

use super::store::{Object, Store};
use crate::disguise::Disguise;
use crate::file::survey::ROTATION_TIME;
use crate::input::Tally;
use crate::position::{self, Tag};
use crate::{Error, Fault};

#[derive(Clone, Serialize, Deserialize)]
pub enum Progress {
    Unread,
    RowGroups(usize),
    Bytes(Tally),
    Done,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    /// The metadata of its rows. A rename changes neither, so that a replay gives the same rows.
    pub file_name: String,
    pub file_path: String,
    /// Where it was last seen.
    pub label: String,
    stamp: u64,
    print: u64,
    pub progress: Progress,
}

pub struct Task {
    pub id: u64,
    pub object: Object,
    pub entry: Entry,
}

pub struct Catalog {
    /// By id, which is also their rows' partition.
    entries: BTreeMap<u64, Entry>,
    changes: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
    disguise: Disguise,
    /// When each copy of a known object was first seen. On S3, that is how a rename begins.
    copies: HashMap<String, Instant>,
}

#[derive(Default)]
struct Pairing {
    pairs: BTreeMap<u64, Object>,
    /// Those that are no entry's, each with its print, unless it is half written.
    others: Vec<(Object, Option<u64>)>,
}

impl Catalog {
    pub fn load(positions: &Positions, disguise: &Disguise) -> Result<Self, Fault> {
        let entries = position::numbered(Tag::Object, positions).map_err(Fault::fatal)?;
        Ok(Self { entries, changes: BTreeMap::new(), disguise: disguise.clone(), copies: HashMap::new() })
    }

    pub fn advance(&mut self, id: u64, entry: &Entry, progress: Progress) {
        let entry = Entry { progress, ..entry.clone() };
        self.changes.insert(id.to_be_bytes().into(), Some(position::encode(Tag::Object, &entry)));
        self.entries.insert(id, entry);
    }

    pub fn take_changes(&mut self) -> BTreeMap<Vec<u8>, Option<Vec<u8>>> {
        std::mem::take(&mut self.changes)
    }

    pub fn is_postponing(&self) -> bool {
        !self.copies.is_empty()
    }

    fn pair(&self, store: &Store, objects: Vec<Object>) -> Result<Pairing, Fault> {
        let by_label: HashMap<_, _> = self.entries.iter().map(|(id, entry)| (&*entry.label, (*id, entry))).collect();
        let (mut pairing, mut strangers) = (Pairing::default(), Vec::new());
        for object in objects {
            let known = by_label.get(&*self.disguise.label(&object.path));
            let print = match known {
                Some((_, entry)) if entry.stamp == object.stamp && object.stamp != 0 => Some(entry.print),
                _ => store.print(&object)?,
            };
            match known {
                Some((id, entry)) if print == Some(entry.print) => drop(pairing.pairs.insert(*id, object)),
                _ => strangers.push((object, print)),
            }
        }
        let mut free: HashMap<_, Vec<_>> = HashMap::new();
        for (id, entry) in self.entries.iter().filter(|(id, _)| !pairing.pairs.contains_key(id)) {
            free.entry(Some(entry.print)).or_default().push(*id);
        }
        for (object, print) in strangers {
            match free.get_mut(&print).and_then(Vec::pop) {
                Some(id) => drop(pairing.pairs.insert(id, object)),
                None => pairing.others.push((object, print)),
            }
        }
        for (object, _) in pairing.others.iter().filter(|(_, print)| print.is_some()) {
            let known = by_label.get(&*self.disguise.label(&object.path));
            if known.is_some_and(|(id, _)| !pairing.pairs.contains_key(id)) {
                return Err(Fault::fatal(Error::Edited(object.path.clone())));
            }
        }
        Ok(pairing)
    }

    /// All that is unread among `objects`. One that was begun comes first.
    pub fn survey(&mut self, store: &Store, objects: Vec<Object>, follows: bool) -> Result<VecDeque<Task>, Fault> {
        let Pairing { pairs, others } = self.pair(store, objects)?;
        let is_cut_off =
            |(id, entry): &(&u64, &Entry)| !matches!(entry.progress, Progress::Done) && !pairs.contains_key(id);
        if let Some((_, Entry { label, .. })) = self.entries.iter().find(is_cut_off) {
            let remedy = "put it back, or start afresh with --reset";
            return Err(Fault::Fatal(format!("{label} has gone, and only part of it was read; {remedy}")));
        }
        let originals: HashSet<_> = pairs.keys().map(|id| self.entries[id].print).collect();
        let mut tasks = VecDeque::new();
        for (id, object) in pairs {
            let (known, label) = (&self.entries[&id], self.disguise.label(&object.path));
            let has_moved = (known.stamp, &known.label) != (object.stamp, &label);
            if has_moved {
                let entry = Entry { label, stamp: object.stamp, ..known.clone() };
                self.advance(id, &entry, entry.progress.clone());
            }
            if !matches!(self.entries[&id].progress, Progress::Done) {
                tasks.push_back(Task { id, object, entry: self.entries[&id].clone() });
            }
        }
        let (mut ids, earlier_copies) =
            (self.entries.last_key_value().map_or(0, |(id, _)| id + 1).., std::mem::take(&mut self.copies));
        for (object, print) in others {
            let seen = earlier_copies.get(&object.path).copied().unwrap_or_else(Instant::now);
            match print {
                None if follows => {}
                None => {
                    let remedy = "if it is still being written, set follow = true to wait for it";
                    return Err(Fault::Fatal(format!("{} is not a whole Parquet file; {remedy}", object.path)));
                }
                Some(print) if follows && originals.contains(&print) && seen.elapsed() < ROTATION_TIME => {
                    self.copies.insert(object.path, seen);
                }
                Some(print) => {
                    let (label, stamp) = (self.disguise.label(&object.path), object.stamp);
                    let file_name = if object.name == object.path { label.clone() } else { object.name.clone() };
                    let entry =
                        Entry { file_name, file_path: label.clone(), label, stamp, print, progress: Progress::Unread };
                    tasks.extend(ids.next().map(|id| Task { id, object, entry }));
                }
            }
        }
        Ok(tasks)
    }

    /// All that has been read, to read it again.
    pub fn history(&self, store: &Store) -> Result<VecDeque<Task>, Fault> {
        let objects = if self.entries.is_empty() { Vec::new() } else { store.list()? };
        let mut pairs = self.pair(store, objects)?.pairs;
        let task = |(&id, entry): (&u64, &Entry)| {
            let gone = || Fault::Fatal(format!("{} has been deleted, so its rows cannot be read again", entry.label));
            Ok(Task { id, object: pairs.remove(&id).ok_or_else(gone)?, entry: entry.clone() })
        };
        self.entries.iter().map(task).collect()
    }
}
