//! States in an outside store.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tine_engine::trident::*;
use tine_engine::{Engine, Options};

use crate::{run, sentences};

/// Keeps JSON text. By its dice, a call fails now and then, with any of its writes made.
#[derive(Clone, Default)]
pub struct Store {
    entries: Arc<Mutex<BTreeMap<String, String>>>,
    pub dice: crate::failures::Dice,
}

impl Store {
    pub fn rolling(dice: crate::failures::Dice) -> Self {
        Self { dice, ..Self::default() }
    }

    pub fn entries(&self) -> BTreeMap<String, Value> {
        let entries = self.entries.lock().unwrap();
        entries.iter().map(|(key, value)| (key.clone(), serde_json::from_str(value).unwrap())).collect()
    }
}

impl<T: Serialize + DeserializeOwned> BackingMap<T> for Store {
    fn multi_get(&mut self, keys: &[Key]) -> Result<Vec<Option<T>>, Failure> {
        self.dice.roll("multi_get")?;
        let entries = self.entries.lock().unwrap();
        let get = |key| entries.get(&json!(key).to_string()).map(|text| serde_json::from_str(text)).transpose();
        Ok(keys.iter().map(get).collect::<Result<_, _>>()?)
    }

    fn multi_put(&mut self, keys: Vec<Key>, values: Vec<T>) -> Result<(), Failure> {
        let outcome = self.dice.roll("multi_put");
        for (key, value) in keys.into_iter().zip(values).filter(|_| outcome.is_ok() || self.dice.below(2) == 0) {
            self.entries.lock().unwrap().insert(json!(key).to_string(), serde_json::to_string(&value)?);
        }
        outcome
    }
}

fn counting(state: StateSpec) -> (TridentTopology, TridentState) {
    let topology = TridentTopology::new();
    let words = topology.new_stream("s", sentences(1, &["a b", "a"])).each(["sentence"], Split, ["word"]);
    let counts = words.group_by(["word"]).persistent_aggregate(state, [], Count, ["n"]);
    (topology, counts)
}

#[test]
fn values_have_storms_forms_and_a_group_that_goes_is_null() {
    let (opaque, transactional) = (Store::default(), Store::default());
    let (topology, counts) = counting(OpaqueMap::build::<i64>("counts", opaque.clone()));
    let by_count = counts.rows().filter([], Sql("word = 'a'")).group_by(["n"]).chained_agg();
    let by_count = by_count.aggregate([], Count, ["words"]).aggregate(["word"], Min, ["first"]);
    by_count.persistent_chain_end(TransactionalMap::build::<(i64, String)>("by_count", transactional.clone()));
    run(topology);
    let first = opaque.entries()[r#"["b"]"#][0].as_u64().unwrap();
    assert_eq!(json!(opaque.entries()), json!({ r#"["a"]"#: [first + 1, 2, 1], r#"["b"]"#: [first, 1, null] }));
    assert_eq!(json!(transactional.entries()), json!({ "[1]": [first + 1, null], "[2]": [first + 1, [1, "a"]] }));
}

#[test]
fn a_value_that_the_state_did_not_write_is_refused_and_kept() {
    for txid in (0..8).chain([1000]) {
        let (store, theirs) = (Store::default(), json!([txid, 70, 60]));
        store.entries.lock().unwrap().insert(r#"["b"]"#.into(), theirs.to_string());
        let folder = tempfile::tempdir().unwrap();
        for _ in 0..2 {
            let engine = Engine::open(folder.path(), Options::default()).unwrap();
            let built = counting(OpaqueMap::build::<i64>("counts", store.clone())).0.build().unwrap();
            let ran = engine.submit_topology("t", built).and_then(|running| running.flush());
            let error = ran.and(engine.stop()).expect_err(&format!("txid {txid}")).to_string();
            assert!(error.contains(r#"the key ["b"]"#), "{error}");
            assert_eq!(store.entries()[r#"["b"]"#], theirs);
        }
    }
}
