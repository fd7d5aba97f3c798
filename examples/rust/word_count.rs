//! Storm's WordCount, with a split bolt in Python. It needs `pip install pystorm`.
//!
//! `word_count FILE PASSES` counts the words of the file's lines, so many times over, and prints `SECONDS WORDS DISTINCT`.

mod counting;

use tine_engine::multilang::{Program, ShellBolt};
use tine_engine::tuple::{Failure, TopologyBuilder};

const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/multilang");

pub fn count_words(python: &str, text: &str, passes: usize) -> Result<counting::Counted, Failure> {
    let split = Program::new(&format!("{python} split_sentence.py")).directory(SCRIPTS);
    let mut builder = TopologyBuilder::new();
    builder.set_bolt("split", move || ShellBolt::new(split.clone()).declare(["word"]), 2).shuffle_grouping("sentences");
    counting::run(builder, text, passes)
}

fn main() -> Result<(), Failure> {
    let (text, passes) = counting::arguments()?;
    println!("{}", count_words("python3", &text, passes)?);
    Ok(())
}
