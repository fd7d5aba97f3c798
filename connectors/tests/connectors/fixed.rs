use crate::harness::*;

fn fixed(rows: &str, cycle: &str) -> Run {
    Run::new(&[("line", TEXT)], &[("connector", "fixed"), ("rows", rows), ("batch_size", "2"), ("cycle", cycle)])
}

#[test]
fn each_txid_gets_one_batch_which_never_wraps() {
    let mut run = fixed("a\nb\nc", "true");
    let mut spout = run.open();
    assert_eq!([(); 3].map(|()| run.txid(&mut spout).clean().concat()), ["ab", "c", "ab"]);
    assert_eq!(run.replay().unwrap().clean().concat(), "abcab");
    assert_eq!(run.rows(), ["c"]);
}

#[test]
fn rows_may_be_added_but_consumed_ones_may_not_change() {
    let mut run = fixed("a\nb", "false");
    assert_eq!(run.rows(), ["a", "b"]);
    assert_eq!(run.rows(), NOTHING);
    assert_eq!(fixed("a\nb\nc\n", "false").after(&run).rows(), ["c"]);
    for rows in ["a\nx\nc", "a"] {
        assert_says(fixed(rows, "false").after(&run).read().unwrap_err(), "--reset");
    }
}

#[test]
fn several_columns_are_csv_without_a_header() {
    let options = [("connector", "fixed"), ("rows", "\n\"a\nb\",1\nc,2\nd,3"), ("batch_size", "2")];
    assert_eq!(Run::new(&[("word", TEXT), ("n", BIGINT)], &options).rows(), ["a\nb|1", "c|2"]);
}
