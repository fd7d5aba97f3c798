//! Storm's TridentWordCount.
//!
//! With no arguments it counts Storm's sentences, and calls its DRPC function. With `FILE PASSES STATE_DIR` it counts the
//! file's words that many times over into durable state, and prints `SECONDS WORDS DISTINCT`.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use tine_engine::arrow::array::{ArrayRef, StringViewArray};
use tine_engine::trident::{
    BatchCollector, Count, DataType, Failure, FilterNull, FixedBatchSpout, Input, MapGet, Split, Sum,
    TransactionalSpout, TridentTopology, TupleCollectionGet,
};
use tine_engine::{Arguments, Engine, Options, Topology};

/// As in the `tine` binary. Batches are freed on other threads than made them, which the system's allocator does slowly.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const SENTENCES: [&str; 5] = [
    "the cow jumped over the moon",
    "the man went to the store and bought some candy",
    "four score and seven years ago",
    "how many apples can you eat",
    "to be or not to be the person",
];
const BATCH_LINES: usize = 10_000;

fn word_count(engine: &Engine, sentences: impl Into<Input>) -> Result<Arc<Topology>, Failure> {
    let topology = TridentTopology::new();
    let counts = topology
        .new_stream("sentences", sentences)
        .each(["sentence"], Split, ["word"])
        .group_by(["word"])
        .persistent_aggregate("counts", [], Count, ["count"]);
    topology
        .new_drpc_stream("words")
        .each(["args"], Split, ["word"])
        .state_query(&counts, ["word"], MapGet, ["count"])
        .filter(["count"], FilterNull)
        .project(["word", "count"]);
    topology
        .new_drpc_stream("totals")
        .state_query(&counts, [], TupleCollectionGet, ["word", "count"])
        .chained_agg()
        .aggregate(["count"], Sum, ["words"])
        .aggregate([], Count, ["distinct"])
        .chain_end();
    Ok(engine.submit_topology("word_count", topology.build()?)?)
}

/// Emits the same lines several times over.
struct Lines {
    lines: ArrayRef,
    passes: usize,
}

impl TransactionalSpout for Lines {
    /// A range of line numbers, counted through all the passes.
    type Metadata = (usize, usize);

    fn output_fields(&self) -> Vec<(&str, DataType)> {
        vec![("sentence", DataType::Utf8)]
    }

    fn initialize_transaction(
        &mut self,
        _: u64,
        previous: Option<(usize, usize)>,
    ) -> Result<Option<(usize, usize)>, Failure> {
        let (start, total) = (previous.map_or(0, |(_, end)| end), self.lines.len() * self.passes);
        Ok((start < total).then(|| (start, total.min(start + BATCH_LINES))))
    }

    fn emit_batch(
        &mut self,
        _: u64,
        (mut start, end): (usize, usize),
        out: &mut BatchCollector,
    ) -> Result<(), Failure> {
        while start < end {
            let offset = start % self.lines.len();
            let len = (end - start).min(self.lines.len() - offset);
            out.emit_arrays([self.lines.slice(offset, len)]);
            start += len;
        }
        Ok(())
    }

    fn is_finite(&self) -> bool {
        true
    }
}

fn count_sentences(words: &str) -> Result<String, Failure> {
    let engine = Engine::scratch(Options::default());
    let running = word_count(&engine, FixedBatchSpout::new([("sentence", DataType::Utf8)], 3, SENTENCES))?;
    running.flush()?;
    Ok(running.call("words", Arguments::Text(words))?.to_json_arrays())
}

fn count_file(file: &Path, passes: usize, state: &Path) -> Result<String, Failure> {
    let lines = Arc::new(StringViewArray::from_iter_values(std::fs::read_to_string(file)?.lines()));
    let (engine, started) = (Engine::open(state, Options::default())?, Instant::now());
    let running = word_count(&engine, Input::transactional(Lines { lines, passes }))?;
    running.flush()?;
    let seconds = started.elapsed().as_secs_f64();
    engine.stop()?;
    let totals = running.call("totals", Arguments::Text(""))?.to_json_arrays();
    let [[words, distinct]]: [[u64; 2]; 1] = serde_json::from_str(&totals)?;
    Ok(format!("{seconds:.3} {words} {distinct}"))
}

fn main() -> Result<(), Failure> {
    let answer = match std::env::args().skip(1).collect::<Vec<_>>().as_slice() {
        [] => count_sentences("cat the dog jumped")?,
        [file, passes, state] => count_file(file.as_ref(), passes.parse()?, state.as_ref())?,
        _ => return Err("usage: trident_word_count [FILE PASSES STATE_DIR]".into()),
    };
    println!("{answer}");
    Ok(())
}

#[test]
fn it_gives_storms_answers() {
    let answer = count_sentences("cat the dog jumped").unwrap();
    assert!([r#"[["the",5],["jumped",1]]"#, r#"[["jumped",1],["the",5]]"#].contains(&answer.as_str()), "{answer}");
    assert_eq!(count_sentences("the the").unwrap(), r#"[["the",5],["the",5]]"#);
    assert_eq!(count_sentences("").unwrap(), "[]");
}

#[test]
fn it_counts_a_file_once_however_often_it_runs() {
    let folder = tempfile::tempdir().unwrap();
    let (file, state) = (folder.path().join("lines"), folder.path().join("state"));
    std::fs::write(&file, format!("{}\n", SENTENCES.join("\n")).repeat(900)).unwrap();
    for (passes, totals) in [(3, " 97200 28"), (3, " 97200 28"), (5, " 162000 28")] {
        let line = count_file(&file, passes, &state).unwrap();
        assert!(line.ends_with(totals), "{line}");
    }
}
