//! Tine embedded in a program that has functions of its own.

mod aggregates;
mod embedding;
mod rows;

use std::sync::Arc;

use tine_engine::arrow::datatypes::DataType;
use tine_engine::{Emitter, Engine, Failure, Options, Topology, Tuple};

fn options() -> Options {
    Options { workers: 3, ..Options::default() }
}

fn started(engine: &Engine, script: &str) -> Arc<Topology> {
    let topology = engine.topology("job").unwrap();
    topology.execute(script).unwrap();
    topology
}

#[track_caller]
fn json(topology: &Topology, sql: &str) -> String {
    topology.query(sql).unwrap().to_json_arrays()
}

#[track_caller]
fn refuses(topology: &Topology, sql: &str, words: &str) {
    let error = topology.execute(sql).err().unwrap_or_else(|| panic!("{sql} was accepted")).to_string();
    assert!(error.contains(words), "{error}");
}

/// Gives each word and its length. Some words make it misbehave, after it has emitted those before.
fn register_words(engine: &Engine) {
    let words = |tuple: &Tuple, out: &mut Emitter| -> Result<(), Failure> {
        for word in tuple.text(0).unwrap_or_default().split_whitespace() {
            match word {
                "fail" => return Err("no such word".into()),
                "panic" => panic!("at the word"),
                "narrow" => out.emit([word]),
                "huge" => out.emit((word, 1i64 << 40)),
                _ => out.emit((word, word.len())),
            }
        }
        Ok(())
    };
    engine.register_function("words", &[("word", DataType::Utf8), ("length", DataType::Int32)], words);
}
