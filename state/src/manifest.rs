//! The records that say which runs make up each state. A commit writes only those that changed.
//!
//! | Key | Value |
//! |---|---|
//! | `d` run, piece | 32 KiB of a run that lives in sled |
//! | `m` run | A [`RunRecord`] |
//! | `s` state, topology | The state's horizon |
//! | `t` topology | Its last txid |

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::disk::{Disk, Edit, Record};
use crate::journal::{decode, encode};
use crate::run::{Body, FilterRoom, NamedFile, Run, Summary};
use crate::snapshot::{State, Stored};
use crate::{Error, Result, Snapshot, StateId, Txid};

const PIECE_BYTES: usize = 32 << 10;

#[derive(Serialize, Deserialize)]
struct RunRecord {
    topology: String,
    state: StateId,
    rank: u64,
    in_file: bool,
    summary: Summary,
}

/// The edits that take the manifest from one snapshot of a topology to another.
#[derive(Default)]
pub(crate) struct Difference {
    pub edits: Vec<Edit>,
    pub freed_files: Vec<u64>,
    /// The change in the bytes of runs that live in sled.
    pub resident_growth: i64,
}

impl Difference {
    pub fn between(topology: &str, old: &Snapshot, new: &Snapshot) -> Self {
        let mut difference = Self::default();
        if old.txid != new.txid {
            let txid = (new.txid > 0).then(|| encode(&new.txid));
            difference.edits.push(([b"t", topology.as_bytes()].concat(), txid));
        }
        let nothing = Arc::new(State::default());
        for (&id, state) in &new.states {
            difference.compare(topology, id, old.states.get(&id).unwrap_or(&nothing), state);
        }
        for (&id, state) in old.states.iter().filter(|(id, _)| !new.states.contains_key(id)) {
            difference.compare(topology, id, state, &nothing);
        }
        difference
    }

    fn compare(&mut self, topology: &str, state: StateId, old: &Arc<State>, new: &Arc<State>) {
        if Arc::ptr_eq(old, new) {
            return;
        }
        if old.horizon != new.horizon {
            let key = [b"s", &state.0.to_be_bytes()[..], topology.as_bytes()].concat();
            self.edits.push((key, (new.horizon > i64::MIN).then(|| encode(&new.horizon))));
        }
        for stored in old.beyond(new) {
            self.edits.push((run_key(stored.id), None));
            match &stored.run.body {
                Body::File(_) => self.freed_files.push(stored.id),
                Body::Memory(bytes) => {
                    self.resident_growth -= bytes.len() as i64;
                    self.edits.extend(pieces(stored.id, bytes).map(|(key, _)| (key, None)));
                }
            }
        }
        for Stored { id, rank, run } in new.beyond(old) {
            let in_file = matches!(run.body, Body::File(_));
            let record =
                RunRecord { topology: topology.into(), state, rank: *rank, in_file, summary: run.summary.clone() };
            self.edits.push((run_key(*id), Some(encode(&record))));
            if let Body::Memory(bytes) = &run.body {
                self.resident_growth += bytes.len() as i64;
                self.edits.extend(pieces(*id, bytes).map(|(key, piece)| (key, Some(piece))));
            }
        }
    }
}

fn run_key(id: u64) -> Vec<u8> {
    [b"m", &id.to_be_bytes()[..]].concat()
}

fn pieces(id: u64, bytes: &Bytes) -> impl Iterator<Item = Record> {
    let key = move |number: u32| [b"d", &id.to_be_bytes()[..], &number.to_be_bytes()].concat();
    bytes.chunks(PIECE_BYTES).zip(0..).map(move |(piece, number)| (key(number), bytes.slice_ref(piece)))
}

/// Rebuilds each topology's snapshot from the records, which are in key order.
pub(crate) fn load(
    records: Vec<Record>,
    disk: &Arc<dyn Disk>,
    filter_room: &Arc<FilterRoom>,
) -> Result<BTreeMap<String, Snapshot>> {
    let mut topologies: BTreeMap<String, Snapshot> = BTreeMap::new();
    let mut resident: BTreeMap<u64, Vec<u8>> = BTreeMap::new();
    let name = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    for (key, value) in records {
        let numbered =
            key.get(1..).and_then(<[u8]>::split_first_chunk).map(|(id, rest)| (u64::from_be_bytes(*id), rest));
        match (key.first(), numbered) {
            (Some(b'd'), Some((id, _))) => resident.entry(id).or_default().extend_from_slice(&value),
            (Some(b'm'), Some((id, _))) => {
                let record: RunRecord = decode(&value)?;
                let body = match record.in_file {
                    true => Body::File(NamedFile::open(disk, id, &record.summary)?),
                    false => Body::Memory(resident.remove(&id).unwrap_or_default().into()),
                };
                let state = topologies.entry(record.topology).or_default().state_mut(record.state);
                let run = Arc::new(Run::new(record.summary, body, filter_room.clone()));
                state.runs.push(Stored { id, rank: record.rank, run });
                state.runs.sort_by_key(|stored| stored.rank);
            }
            (Some(b's'), Some((id, topology))) => {
                topologies.entry(name(topology)).or_default().state_mut(StateId(id)).horizon = decode(&value)?;
            }
            (Some(b't'), _) => topologies.entry(name(&key[1..])).or_default().txid = decode::<Txid>(&value)?,
            _ => return Err(Error::damaged("sled holds a record that is not Tine's")),
        }
    }
    Ok(topologies)
}
