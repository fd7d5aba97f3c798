use std::collections::BTreeMap;
use std::time::Instant;

use crate::{Record, Version};

/// All the records, as this node last heard of them.
#[derive(Clone, Default)]
pub struct Picture {
    /// By `FOLDER/KEY`.
    pub(crate) records: BTreeMap<String, Posted<Vec<u8>>>,
    /// Since when it has been kept current without a break. It is `None` during an outage.
    pub current_since: Option<Instant>,
}

#[derive(Clone, Debug)]
pub struct Posted<R> {
    pub key: String,
    pub record: R,
    pub version: Version,
    /// What was created later has a higher number.
    pub created: i64,
}

impl Picture {
    pub fn get<R: Record>(&self, key: &str) -> Option<Posted<R>> {
        self.records.get(&format!("{}/{key}", R::FOLDER)).and_then(decode)
    }

    /// Oldest first.
    pub fn all<R: Record>(&self) -> Vec<Posted<R>> {
        let in_folder = self.records.range(format!("{}/", R::FOLDER)..format!("{}0", R::FOLDER));
        let mut all: Vec<_> = in_folder.filter_map(|(_, posted)| decode(posted)).collect();
        all.sort_by_key(|posted| posted.created);
        all
    }
}

fn decode<R: Record>(Posted { key, record, version, created }: &Posted<Vec<u8>>) -> Option<Posted<R>> {
    Some(Posted {
        key: key.clone(),
        record: serde_json::from_slice(record).ok()?,
        version: *version,
        created: *created,
    })
}
