//! Atomic batches of records, with a head record that proves none was lost or altered.

use std::sync::Arc;

use bytes::Bytes;
use hashbrown::HashMap;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::disk::{Disk, Edit, Record};
use crate::{Error, FORMAT_VERSION, Result};

const HEAD_KEY: &[u8] = b"head";

/// (format, commit number, digest of all other records). The format comes first in every version.
type Head = (u32, u64, u64);

pub(crate) struct Journal {
    disk: Arc<dyn Disk>,
    commit: u64,
    hashes: HashMap<Vec<u8>, u64>,
    digest: u64,
    /// After a failed write nobody knows what the disk holds, so nothing more is written.
    failure: Option<String>,
}

impl Journal {
    pub fn empty(disk: Arc<dyn Disk>) -> Self {
        Self { disk, commit: 0, hashes: HashMap::new(), digest: 0, failure: None }
    }

    pub fn open(disk: Arc<dyn Disk>) -> Result<(Self, Vec<Record>)> {
        let mut records = disk.records()?;
        let head = records.iter().position(|(key, _)| key == HEAD_KEY).map(|position| records.remove(position).1);
        let (_, commit, digest) = head.map_or(Ok((FORMAT_VERSION, 0, 0)), |head| decode_head(&head))?;
        let witness = disk.witness()?;
        if commit < witness {
            return Err(Error::damaged(format!("sled's log ends at commit {commit}, but commit {witness} was made")));
        }
        let mut journal = Self { commit, ..Self::empty(disk) };
        for (key, value) in &records {
            journal.account(key, Some(value));
        }
        if journal.digest != digest {
            return Err(Error::damaged("records in sled are missing or altered"));
        }
        if commit > witness {
            journal.disk.set_witness(commit)?;
        }
        Ok((journal, records))
    }

    pub fn is_new(&self) -> bool {
        self.commit == 0
    }

    pub fn commit(&mut self, mut edits: Vec<Edit>) -> Result<()> {
        if let Some(failure) = &self.failure {
            return Err(Error::Stopped(failure.clone()));
        }
        for (key, value) in &edits {
            self.account(key, value.as_deref());
        }
        self.commit += 1;
        let head: Head = (FORMAT_VERSION, self.commit, self.digest);
        edits.push((HEAD_KEY.to_vec(), Some(encode(&head))));
        let written = self.disk.apply(edits).and_then(|()| self.disk.set_witness(self.commit));
        written.inspect_err(|error| self.failure = Some(error.to_string()))
    }

    fn account(&mut self, key: &[u8], value: Option<&[u8]>) {
        self.digest ^= self.hashes.remove(key).unwrap_or(0);
        if let Some(value) = value {
            let hash = xxh3_64_with_seed(value, xxh3_64(key));
            self.digest ^= hash;
            self.hashes.insert(key.to_vec(), hash);
        }
    }
}

fn decode_head(bytes: &[u8]) -> Result<Head> {
    match postcard::take_from_bytes::<u32>(bytes) {
        Ok((format, _)) if format > FORMAT_VERSION => Err(Error::NewerFormat(format)),
        _ => decode(bytes),
    }
}

pub(crate) fn encode(record: &impl serde::Serialize) -> Bytes {
    postcard::to_stdvec(record).expect("records hold only numbers and text").into()
}

pub(crate) fn decode<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|error| Error::damaged(format!("a record in sled cannot be decoded: {error}")))
}
