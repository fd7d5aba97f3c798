//! What is remembered of each file.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;

use serde::{Deserialize, Serialize};
use tine_runtime::Positions;

use super::listing::{Found, Stamp};
use crate::Error;
use crate::disguise::Disguise;
use crate::input::Fingerprint;
use crate::position::{self, Tag};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// The metadata of its rows. A rename changes neither, so that a replay gives the same rows.
    pub file_name: String,
    pub file_path: String,
    /// Where it was last seen.
    pub path: OsString,
    pub inode: u64,
    pub whereabouts: Whereabouts,
    /// How it looked when it was last read to its end. While it looks the same, it need not be opened.
    pub stamp: Option<Stamp>,
    /// That end was in the middle of a record, which was left unread.
    pub is_held_back: bool,
    pub consumed: Fingerprint,
    /// The offsets at which a record was ended by the end of the file, not by a line end.
    pub breaks: Vec<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Whereabouts {
    /// The source's `path` covers it.
    Listed,
    /// It was renamed to something that `path` does not cover. What is still written to it is read.
    Rotated,
    /// It is where it was, but `path` has changed.
    Outside,
    Lost,
}

impl Entry {
    pub fn new(found: &Found, disguise: &Disguise) -> Self {
        let file_path = disguise.label(&found.path);
        Self {
            file_name: if found.path == *found.name { file_path.clone() } else { found.name.clone() },
            file_path,
            path: found.path.clone(),
            inode: found.stamp.inode,
            whereabouts: Whereabouts::Listed,
            stamp: None,
            is_held_back: false,
            consumed: Fingerprint::default(),
            breaks: Vec::new(),
        }
    }

    /// Its whereabouts if `found` is its file.
    pub fn whereabouts_as(&self, found: &Found) -> Whereabouts {
        match self.whereabouts {
            _ if found.is_listed => Whereabouts::Listed,
            Whereabouts::Listed if found.path == self.path => Whereabouts::Outside,
            Whereabouts::Outside => Whereabouts::Outside,
            _ => Whereabouts::Rotated,
        }
    }
}

/// The entries by id, which is also their rows' partition. Only those with records are stored.
#[derive(Default)]
pub struct Entries {
    pub by_id: BTreeMap<u64, Entry>,
    changed: BTreeSet<u64>,
    next_id: u64,
}

impl Entries {
    pub fn load(positions: &Positions, disguise: &Disguise) -> Result<Self, Error> {
        let mut by_id = position::numbered::<Entry>(Tag::File, positions)?;
        by_id.values_mut().for_each(|entry| entry.path = disguise.reveal(&entry.path));
        let next_id = by_id.last_key_value().map_or(0, |(id, _)| id + 1);
        Ok(Self { by_id, changed: BTreeSet::new(), next_id })
    }

    pub fn new_id(&mut self) -> u64 {
        self.next_id += 1;
        self.next_id - 1
    }

    pub fn put(&mut self, id: u64, entry: Entry) {
        if entry.consumed.has_records() && self.by_id.get(&id) != Some(&entry) {
            self.changed.insert(id);
        }
        self.by_id.insert(id, entry);
    }

    /// Notes that these entries have no file. Those that consumed nothing are forgotten.
    pub fn lose(&mut self, is_lost: impl Fn(u64) -> bool) {
        self.by_id.retain(|&id, entry| entry.consumed.has_records() || !is_lost(id));
        for (id, entry) in self.by_id.iter_mut().filter(|(id, _)| is_lost(**id)) {
            if std::mem::replace(&mut entry.whereabouts, Whereabouts::Lost) != Whereabouts::Lost {
                self.changed.insert(*id);
            }
        }
    }

    pub fn take_changes(&mut self, disguise: &Disguise) -> BTreeMap<Vec<u8>, Option<Vec<u8>>> {
        let change = |id: u64| {
            let entry = Entry { path: disguise.hide(&self.by_id[&id].path), ..self.by_id[&id].clone() };
            (id.to_be_bytes().into(), Some(position::encode(Tag::File, &entry)))
        };
        std::mem::take(&mut self.changed).into_iter().map(change).collect()
    }
}
