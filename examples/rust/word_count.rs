//! Storm's WordCount, with a split bolt in Python. It needs `pip install pystorm`.
//!
//! With `FILE PASSES` it emits the file's lines that many times, and prints `SECONDS WORDS DISTINCT`.

mod counting;

use tine_engine::multilang::{Program, ShellBolt};
use tine_engine::tuple::{Failure, TopologyBuilder};

const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/multilang");

pub fn count_words(python: &str, text: &str, passes: usize) -> Result<String, Failure> {
    let split = Program::new(&format!("{python} split_sentence.py")).directory(SCRIPTS);
    let mut builder = TopologyBuilder::new();
    builder.set_bolt("split", move || ShellBolt::new(split.clone()).declare(["word"]), 2).shuffle_grouping("lines");
    counting::count(builder, text, passes).map(counting::summary)
}

fn main() -> Result<(), Failure> {
    let [file, passes] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("usage: word_count FILE PASSES".into());
    };
    println!("{}", count_words("python3", &std::fs::read_to_string(file)?, passes.parse()?)?);
    Ok(())
}
