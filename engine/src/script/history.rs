//! Which of a script's writes and drops have been carried out in earlier runs.
//!
//! A statement is known by its text, and by how many times that text came before it in the script.

use std::collections::{HashMap, HashSet};

use tine_planner::{Command, Kind, Statement};
use tine_state::{Key, Snapshot};

use crate::Result;
use crate::catalog::{Catalog, DONE};
use crate::topology::Record;

#[derive(Default)]
pub(super) struct History {
    /// By position in the script: each write's or drop's key, and what was recorded for it.
    once: HashMap<usize, (Vec<u8>, Option<Vec<u8>>)>,
    /// The last position at which each name has already been dropped or replaced.
    dropped: HashMap<String, usize>,
}

/// A function may have the name of a relation.
fn qualified(kind: Kind, name: &str) -> String {
    format!("{} {name}", if kind.shares_names_with(Kind::Table) { Kind::Table } else { kind }.name())
}

impl History {
    pub fn new(statements: &[Statement], catalog: &Catalog, snapshot: &Snapshot) -> Result<Self> {
        let (mut history, mut seen, mut done) = (Self::default(), HashMap::new(), snapshot.reader(DONE));
        let mut defined = HashSet::new();
        for (position, statement) in statements.iter().enumerate() {
            if let Command::Create(create) = &statement.command {
                let is_stored =
                    catalog.get(create.kind(), &create.name).is_some_and(|it| it.definition.text == statement.text);
                if !defined.insert(qualified(create.kind(), &create.name)) && create.or_replace && is_stored {
                    history.dropped.insert(qualified(create.kind(), &create.name), position);
                }
            }
            if !matches!(statement.command, Command::Write(_) | Command::Drop { .. }) {
                continue;
            }
            let hash = xxhash_rust::xxh3::xxh3_128(statement.text.as_bytes());
            let repeats: &mut u32 = seen.entry(hash).or_default();
            let key = [&hash.to_be_bytes()[..], &std::mem::replace(repeats, *repeats + 1).to_be_bytes()].concat();
            let record = done.get(Key::new(&key), &[])?.map(<[u8]>::to_vec);
            if let (Command::Drop { .. }, Some(names)) = (&statement.command, &record) {
                history
                    .dropped
                    .extend(String::from_utf8_lossy(names).split('\0').map(|name| (name.to_string(), position)));
            }
            history.once.insert(position, (key, record));
        }
        Ok(history)
    }

    /// Whether an earlier run went on from here to drop `name`, so that statements about it are spent.
    pub fn is_dropped_after(&self, position: usize, kind: Kind, name: &str) -> bool {
        self.dropped.get(&qualified(kind, name)).is_some_and(|&dropped_at| dropped_at > position)
    }

    pub fn has_drop_after(&self, position: usize) -> bool {
        self.dropped.values().any(|&dropped_at| dropped_at > position)
    }

    pub fn is_drop_done(&self, position: usize) -> bool {
        self.once.get(&position).is_some_and(|(_, record)| record.is_some())
    }

    /// A write is done again if its table has since been replaced by an empty one.
    pub fn is_write_done(&self, position: usize, table: &str, table_id: Option<u64>) -> bool {
        let record = self.once.get(&position).and_then(|(_, record)| record.as_deref());
        record.is_some_and(|record| {
            self.is_dropped_after(position, Kind::Table, table) || table_id.is_some_and(|id| record == id.to_be_bytes())
        })
    }

    pub fn write_record(&self, position: usize, table_id: u64) -> Option<Record> {
        self.once.get(&position).map(|(key, _)| Record::new(DONE, key.clone(), table_id.to_be_bytes().into()))
    }

    pub fn drop_record(&self, position: usize, dropped: &[(Kind, String)]) -> Option<Record> {
        let names: Vec<String> = dropped.iter().map(|(kind, name)| qualified(*kind, name)).collect();
        self.once.get(&position).map(|(key, _)| Record::new(DONE, key.clone(), names.join("\0").into()))
    }
}
