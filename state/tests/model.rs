//! Seeded random work against the store, checked against a B-tree.

use std::collections::BTreeMap;

use tine_state::{Change, Changes, Entry, Key, NEVER, Reader, StateId, Store, Value, owner};

const WEIGHTS: StateId = StateId(1);
const VALUES: StateId = StateId(2);

type Model<V> = BTreeMap<(u64, Vec<u8>, Vec<u8>), V>;

/// A few keys are hot enough to span many blocks.
fn random_place(rng: &mut fastrand::Rng) -> (u64, Vec<u8>, Vec<u8>) {
    let (key, suffix) = match rng.u8(..3) {
        0 => (format!("hot{}", rng.u8(..2)), format!("a long shared prefix {:05}", rng.u16(..4000))),
        _ => (rng.u16(..3000).to_string(), "x".repeat(rng.usize(..3))),
    };
    (Key::new(key.as_bytes()).hash, key.into(), suffix.into())
}

fn check_weights(reader: &mut Reader, model: &Model<i64>, rng: &mut fastrand::Rng) {
    let mut probes: Vec<_> = (0..150).map(|_| random_place(rng)).collect();
    probes[50..].sort();
    for place in probes {
        let (key, suffix) = (Key::new(&place.1), &place.2);
        let of_key = |((_, other, suffix), weight): (&(u64, Vec<u8>, Vec<u8>), &i64)| {
            (*other == place.1).then(|| (suffix.clone(), *weight))
        };
        match rng.u8(..8) {
            0 => assert_eq!(reader.before(key, suffix).unwrap(), model.range(..&place).next_back().and_then(of_key)),
            1 | 2 => {
                reader.seek(key, suffix).unwrap();
                let mut expected = model.range(&place..).map_while(of_key);
                for _ in 0..rng.u16(..300) {
                    let found = reader.next_entry().unwrap().map(|entry| (entry.suffix.to_vec(), entry.weight()));
                    assert_eq!(found, expected.next());
                }
            }
            _ => assert_eq!(reader.weight(key, suffix).unwrap(), model.get(&place).copied().unwrap_or(0)),
        }
    }
}

fn check_values(reader: &mut Reader, model: &Model<Vec<u8>>, rng: &mut fastrand::Rng) {
    let mut probes: Vec<_> = (0..400).map(|_| random_place(rng)).collect();
    probes[50..].sort();
    for place in probes {
        assert_eq!(reader.get(Key::new(&place.1), &place.2).unwrap(), model.get(&place).map(Vec::as_slice));
    }
    reader.scan(0..=u64::MAX).unwrap();
    for ((_, key, suffix), value) in model {
        let entry = reader.next_entry().unwrap().unwrap();
        assert_eq!((entry.key.bytes, entry.suffix, entry.bytes()), (&key[..], &suffix[..], &value[..]));
    }
    assert_eq!(reader.next_entry().unwrap(), None);
}

#[test]
fn state_matches_a_btree_across_compactions_and_restarts() {
    for seed in 0..2 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let folder = tempfile::tempdir().unwrap();
        let (mut weights, mut values) = (Model::new(), Model::new());
        for _restart in 0..3 {
            let store = Store::open(folder.path()).unwrap();
            store.limit_resident_bytes(if seed % 2 == 0 { 0 } else { u64::MAX });
            let ledger = store.ledger("t");
            for _ in 0..12 {
                let (txid, workers) = (ledger.snapshot().txid() + 1, rng.usize(1..4));
                let mut changes = Changes::default();
                for _ in 0..[3, 300, 6000][rng.usize(..3)] {
                    let (_, key, suffix) = random_place(rng);
                    let weight = rng.i64(-1..3);
                    changes.push(&Change { key: Key::new(&key), suffix: &suffix, weight, expires: NEVER, input: 0 });
                    changes.relieve(&ledger.workspace(if seed == 0 { 0 } else { usize::MAX })).unwrap();
                    *weights.entry((Key::new(&key).hash, key, suffix)).or_insert(0) += weight;
                }
                weights.retain(|_, weight| *weight != 0);
                let open = |_| (ledger.begin(WEIGHTS, txid), ledger.begin(VALUES, txid));
                let mut states: Vec<_> = (0..workers).map(open).collect();
                let drained = changes.drain(&mut |changes| {
                    for change in changes {
                        let (weighted, valued) = &mut states[owner(change.key.hash, workers)];
                        weighted.write(&change.as_entry());
                        let place = (change.key.hash, change.key.bytes.to_vec(), change.suffix.to_vec());
                        if change.weight > 0 {
                            let value = vec![rng.u8(..); rng.usize(..60)];
                            valued.put(change.key, change.suffix, &value);
                            values.insert(place, value);
                        } else {
                            valued.delete(change.key, change.suffix);
                            values.remove(&place);
                        }
                    }
                    Ok::<_, tine_state::Error>(())
                });
                drained.unwrap();
                states.into_iter().flat_map(<[_; 2]>::from).for_each(|state| ledger.prepare(state).unwrap());
                check_weights(&mut ledger.begin(WEIGHTS, txid + 1).reader().unwrap(), &weights, rng);
                ledger.decide(txid).unwrap();
                check_weights(&mut ledger.snapshot().reader(WEIGHTS), &weights, rng);
                check_values(&mut ledger.snapshot().reader(VALUES), &values, rng);
            }
        }
    }
}

#[test]
fn a_snapshot_keeps_its_txid_while_later_ones_commit() {
    let ledger = Store::scratch().ledger("t");
    let mut snapshots = Vec::new();
    for txid in 1..=200 {
        let mut state = ledger.begin(WEIGHTS, txid);
        state.add(Key::new(b"n"), b"", 1);
        ledger.prepare(state).unwrap();
        ledger.decide(txid).unwrap();
        snapshots.push(ledger.snapshot());
    }
    for snapshot in snapshots {
        assert_eq!(snapshot.reader(WEIGHTS).weight(Key::new(b"n"), b"").unwrap(), snapshot.txid() as i64);
        assert!(snapshot.usage(WEIGHTS).runs < 20);
    }
}

#[test]
fn what_was_prepared_but_not_decided_is_gone_after_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    for txid in [1, 2] {
        let ledger = Store::open(folder.path()).unwrap().ledger("t");
        for txid in [txid, txid + 1] {
            let mut state = ledger.begin(WEIGHTS, txid);
            state.add(Key::new(b"n"), b"", 1);
            ledger.prepare(state).unwrap();
        }
        ledger.decide(txid).unwrap();
        assert_eq!(ledger.snapshot().reader(WEIGHTS).weight(Key::new(b"n"), b"").unwrap(), txid as i64);
    }
}

#[test]
fn expired_entries_vanish_and_give_their_space_back() {
    let ledger = Store::scratch().ledger("t");
    for time in 1..=300i64 {
        let mut state = ledger.begin(VALUES, time as u64);
        let key = time.to_be_bytes();
        state.write(&Entry { key: Key::new(&key), suffix: b"", value: Value::Put(&[7; 500]), expires: time + 10 });
        state.expire_through(time);
        ledger.prepare(state).unwrap();
        ledger.decide(time as u64).unwrap();
    }
    ledger.settle().unwrap();
    let mut reader = ledger.snapshot().reader(VALUES);
    assert!(reader.get(Key::new(&290i64.to_be_bytes()), b"").unwrap().is_none());
    assert!(reader.get(Key::new(&291i64.to_be_bytes()), b"").unwrap().is_some());
    assert!(ledger.snapshot().usage(VALUES).bytes < 30 * 500);
}

#[test]
fn a_filter_too_large_for_memory_finds_every_key() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).unwrap();
    store.limit_resident_bytes(1 << 20);
    let ledger = store.ledger("t");
    let numbers: Vec<_> = (0..800_000u64).map(u64::to_be_bytes).collect();
    let mut keys: Vec<_> = numbers.iter().map(|number| Key::new(number)).collect();
    keys.sort();
    let mut state = ledger.begin(WEIGHTS, 1);
    keys.iter().for_each(|&key| state.add(key, b"", 3));
    ledger.prepare(state).unwrap();
    ledger.decide(1).unwrap();
    let mut reader = ledger.snapshot().reader(WEIGHTS);
    assert!(keys.iter().step_by(997).all(|&key| reader.weight(key, b"").unwrap() == 3));
}
