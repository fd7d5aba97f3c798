use arrow::datatypes::{DataType, Field};

use crate::harness::*;

const JSON: Pairs = &[("format", "json")];

#[test]
fn null_missing_and_empty_stay_distinct() {
    let input = "{\"city\":\"Oslo\"}\n{\"city\":null}\n\n{}\r\n{\"city\":\"\"}";
    assert_eq!(decode(&[("city", TEXT)], JSON, input).unwrap().clean(), ["Oslo", "NULL", "NULL", ""]);
}

#[test]
fn a_bad_record_costs_no_neighbour() {
    let seen = decode(&[("n", BIGINT)], JSON, b"{\"n\":2}\n{\"n\":5\n{\"n\":\"many\"}\n\xff\xfe\n{\"n\":9}\n").unwrap();
    assert_eq!(seen.rows, ["2", "9"]);
    assert_eq!(seen.rejected_lines(), [2, 3, 4]);
    assert_says(&seen.rejects[1].reason, "column n: \"many\"");
    assert_eq!((&*seen.rejects[0].origin, &*seen.rejects[0].raw), ("s", "{\"n\":5"));
}

#[test]
fn on_error_fail_names_the_line() {
    let error = decode(&[("n!", BIGINT)], &[("format", "json"), ("on_error", "fail")], "{\"n\":1}\n{}\n").unwrap_err();
    assert_says(error, "input:2: column n is NOT NULL");
}

#[test]
fn keys_match_exactly_before_ignoring_case() {
    let input = r#"{"S":"a\n\u00e9 and more than twelve bytes","x":[{}],"N":1}
        {"N":1,"n":2,"s":{"k": [1]}}
        {"n":3,"N":4,"s":1.50}
        {"n":5,"n":"6.0","s":true}"#;
    let rows = decode(&[("n", BIGINT), ("s", TEXT)], JSON, input).unwrap().clean();
    assert_eq!(rows, ["1|a\né and more than twelve bytes", "2|{\"k\": [1]}", "3|1.50", "6|true"]);
}

#[test]
fn a_bad_nested_value_leaves_nothing_behind() {
    let point = DataType::Struct(vec![Field::new("x", BIGINT, true), Field::new("tag", TEXT, true)].into());
    let input = r#"{"points":[{"x":1,"tag":"a"},null]}
        {"points":[{"x":2},{"tag":"b","x":"no"}]}
        {"points":null}
        {"points":{"x":4}}
        {"points":[{"x":3}]}"#;
    let seen = decode(&[("points", DataType::new_list(point, true))], JSON, input).unwrap();
    assert_eq!(seen.rows, ["[{x: 1, tag: a}, NULL]", "NULL", "[{x: 3, tag: NULL}]"]);
    assert_says(&seen.rejects[0].reason, "column points[].x");
    assert_says(&seen.rejects[1].reason, "is not an array");
}

#[test]
fn a_json_document_is_refused_but_one_bad_first_line_is_not() {
    for document in ["[{\"n\":1},{\"n\":2}]", "[\n{\"n\":1}\n]\n", "[{\"n\":1},\n{\"n\":2}]", "{\n  \"n\": 1\n}\n"] {
        assert_says(decode(&[("n", BIGINT)], JSON, document).unwrap_err(), "one object from each line");
    }
    for first in ["[1]", "{"] {
        assert_eq!(decode(&[("n", BIGINT)], JSON, format!("{first}\n{{\"n\":2}}\n")).unwrap().rows, ["2"]);
    }
}

#[test]
fn depth_is_limited() {
    let seen = decode(&[("n", BIGINT)], JSON, format!("{{\"x\":{}}}\n{{\"n\":1}}", "[".repeat(100_000))).unwrap();
    assert_eq!(seen.rows, ["1"]);
    assert_says(&seen.rejects[0].reason, "more than 200 deep");
    assert!(seen.rejects[0].raw.len() <= 4096);
}

#[test]
fn an_unwanted_column_is_checked_but_not_built() {
    let folder = Folder::new();
    folder.write("a.jsonl", "{\"a\":1,\"b\":[1]}\n{\"a\":2,\"b\":[\"x\"]}\n{\"a\":3}\n");
    let mut run = folder.source("a.jsonl", &[("a", BIGINT), ("b", DataType::new_list(BIGINT, true))], &[]);
    run.wanted = vec![true, false];
    let seen = run.read().unwrap();
    assert_eq!(seen.rows, ["1|NULL", "3|NULL"]);
    assert_eq!(seen.batches[0].columns[1].data_type(), &DataType::Null);
}
