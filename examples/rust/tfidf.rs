//! TF-IDF in Trident, with a tokenizer of its own. `tfidf 'DOCUMENT TERM' [FOLDER]` scores a term in one of its files.

use std::sync::Arc;

use tine_engine::trident::{
    Connector, Count, DataType, Failure, FilterNull, Input, MapGet, SnapshotGet, Sql, TridentTopology, function,
};
use tine_engine::{Arguments, Emitter, Engine, Options, Topology, Tuple};

const STOP_WORDS: [&str; 6] = ["a", "and", "in", "of", "the", "to"];

/// Lower-cased runs of letters, without stop words.
fn tokenize(tuple: &Tuple, out: &mut Emitter) -> Result<(), Failure> {
    let line = tuple.text("line").unwrap_or_default().to_lowercase();
    for term in line.split(|c: char| !c.is_alphabetic()).filter(|term| !term.is_empty() && !STOP_WORDS.contains(term)) {
        out.emit([term]);
    }
    Ok(())
}

fn split_arguments(tuple: &Tuple, out: &mut Emitter) -> Result<(), Failure> {
    let (document, term) = tuple.text(0).and_then(|text| text.rsplit_once(' ')).ok_or("expected DOCUMENT TERM")?;
    out.emit([document, term]);
    Ok(())
}

/// `lines` has the fields `line` and `document`.
fn tfidf(engine: &Engine, lines: impl Into<Input>) -> Result<Arc<Topology>, Failure> {
    let topology = TridentTopology::new();
    let lines = topology.new_stream("lines", lines);
    let tf = lines
        .each(["line"], function("terms", &[DataType::Utf8], tokenize), ["term"])
        .group_by(["document", "term"])
        .persistent_aggregate("tf", [], Count, ["tf"]);
    let df = tf.rows().group_by(["term"]).persistent_aggregate("df", [], Count, ["df"]);
    let d = lines.persistent_aggregate("d", [], Sql("count(DISTINCT document)"), ["d"]);
    topology
        .new_drpc_stream("tfidfQuery")
        .map(function("split_arguments", &[DataType::Utf8, DataType::Utf8], split_arguments), ["document", "term"])
        .state_query(&tf, ["document", "term"], MapGet, ["tf"])
        .filter(["tf"], FilterNull)
        .state_query(&df, ["term"], MapGet, ["df"])
        .state_query(&d, [], SnapshotGet, ["d"])
        .each([], Sql("tf * ln(d::DOUBLE / (1 + df))"), ["tfidf"])
        .project(["document", "term", "tfidf"]);
    Ok(engine.submit_topology("tfidf", topology.build()?)?)
}

fn score(arguments: &str, folder: &str) -> Result<String, Failure> {
    let files = Connector::new("file").option("path", folder).option("format", "text");
    let engine = Engine::scratch(Options::default());
    let running =
        tfidf(&engine, files.field("line", DataType::Utf8).metadata("document", DataType::Utf8, "file_name"))?;
    running.flush()?;
    Ok(running.call("tfidfQuery", Arguments::Text(arguments))?.to_json_arrays())
}

fn main() -> Result<(), Failure> {
    let mut given = std::env::args().skip(1);
    let arguments = given.next().ok_or("usage: tfidf 'DOCUMENT TERM' [FOLDER]")?;
    println!("{}", score(&arguments, &given.next().unwrap_or("examples/data/documents".into()))?);
    Ok(())
}

#[test]
fn a_term_used_three_times_and_found_in_four_of_ten_documents_scores_three_ln_two() {
    let folder = tempfile::tempdir().unwrap();
    let texts =
        ["The tide, the TIDE,\nthe tide!", "tide in", "tide out", "a tide's turn"].into_iter().chain(["sand"; 6]);
    for (number, text) in texts.enumerate() {
        std::fs::write(folder.path().join(format!("{number}.txt")), text).unwrap();
    }
    let score = |arguments| score(arguments, folder.path().to_str().unwrap());
    assert_eq!(score("0.txt tide").unwrap(), r#"[["0.txt","tide",2.0794415416798357]]"#);
    assert_eq!(score("0.txt the").unwrap(), "[]");
    assert!(score("tide").unwrap_err().to_string().contains("expected DOCUMENT TERM"));
}
