//! Word count and Nexmark q4, q17 and q19 as `dbsp` circuits, in memory and without checkpoints.
//!
//! `dbsp-circuits QUERY INPUT STEPS [CSV]` reads the input in about so many steps, keeps the answer current after each, and
//! writes its final rows if it is given a file for them.

mod circuits;
mod input;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use dbsp::{DBData, IndexedZSetReader, OrdIndexedZSet, RootCircuit, Runtime, Stream, ZWeight};

#[global_allocator]
static ALLOCATOR: dbsp::mimalloc::MiMalloc = dbsp::mimalloc::MiMalloc;

/// Each row's weight by its line of CSV, if the rows are wanted.
type Answer = Option<Arc<Mutex<HashMap<String, ZWeight>>>>;

/// Holds the view, as Tine does. This kind of trace is the one that the last operator keeps anyway, so it is no copy.
fn keep<K: DBData, V: DBData>(
    view: &Stream<RootCircuit, OrdIndexedZSet<K, V>>,
    answer: Answer,
    line: fn(&K, &V) -> String,
) {
    view.accumulate_integrate_trace();
    if let Some(answer) = answer {
        view.inspect(move |changes| {
            let mut rows = answer.lock().unwrap();
            changes.iter().for_each(|(key, value, weight)| *rows.entry(line(&key, &value)).or_default() += weight);
        });
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [query, input, steps, csv @ ..] = arguments.as_slice() else {
        return Err("usage: QUERY INPUT STEPS [CSV]".into());
    };
    let build = match query.as_str() {
        "wordcount" => circuits::word_count,
        "q4" => circuits::q4,
        "q17" => circuits::q17,
        "q19" => circuits::q19,
        _ => return Err(format!("there is no circuit for {query}").into()),
    };
    let (input, steps, answer) = (PathBuf::from(input), steps.parse()?, csv.first().map(|_| Arc::default()));
    let shared: Answer = answer.clone();
    let (mut circuit, ()) = Runtime::init_circuit(std::thread::available_parallelism()?.get(), move |circuit| {
        build(circuit, &input, steps, shared);
        Ok(())
    })?;
    while input::UNREAD.load(Relaxed) > 0 {
        circuit.transaction()?;
    }
    if let Some((csv, answer)) = csv.first().zip(answer) {
        let rows: String =
            answer.lock().unwrap().iter().map(|(line, weight)| format!("{line}\n").repeat(*weight as usize)).collect();
        let width = rows.lines().next().unwrap_or_default().split(',').count();
        std::fs::write(csv, format!("{}\n{rows}", vec!["column"; width].join(",")))?;
    }
    // Freeing the state is no part of the work.
    std::process::exit(0)
}
