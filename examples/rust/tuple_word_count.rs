//! Word count with every word anchored and acked.
//!
//! With no arguments it counts a few sentences. With `FILE PASSES` it emits the file's lines that
//! many times, and prints `SECONDS WORDS DISTINCT`, timed from the first emit to the last ack.

mod counting;

use std::time::Duration;

use counting::Counts;
use tine_engine::tuple::*;

const SENTENCES: &str = "the cow jumped over the moon\nfour score and seven years ago\nsnow white and the seven dwarfs";

struct Split;

impl BasicBolt for Split {
    fn declare_output_fields(&self, declarer: &mut Declarer) {
        declarer.declare(["word"]);
    }

    fn execute(&mut self, tuple: &Tuple, collector: &mut BasicCollector) -> Result<(), Failure> {
        tuple.text(0)?.split_ascii_whitespace().try_for_each(|word| collector.emit(values![word]))
    }
}

fn count(text: &str, passes: usize) -> Result<(Duration, Counts), Failure> {
    let mut builder = TopologyBuilder::new();
    builder.set_basic_bolt("split", || Split, 2).shuffle_grouping("lines");
    counting::count(builder, text, passes)
}

fn main() -> Result<(), Failure> {
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [] => count(SENTENCES, 1)?.1.iter().for_each(|(word, count)| println!("{word} {count}")),
        [file, passes] => {
            let counted = count(&std::fs::read_to_string(file)?, passes.parse()?)?;
            println!("{}", counting::summary(counted));
        }
        _ => return Err("usage: tuple_word_count [FILE PASSES]".into()),
    }
    Ok(())
}

#[test]
fn every_pass_is_counted() {
    let (_, counts) = count(SENTENCES, 5000).unwrap();
    assert_eq!((counts["the"], counts["seven"], counts["cow"], counts.len()), (15_000, 10_000, 5000, 14));
}
