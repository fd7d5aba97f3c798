use std::sync::Arc;

use arrow::array::{
    ArrayRef, Float64Array, Int64Array, ListArray, RecordBatch, StringArray, TimestampMillisecondArray,
};
use arrow::datatypes::Int64Type;
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;

use super::read;
use crate::harness::Sandbox;

/// Three rows to a row group.
fn parquet(columns: Vec<(&str, ArrayRef)>) -> Vec<u8> {
    let rows = RecordBatch::try_from_iter(columns).unwrap();
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(3)).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), rows.schema(), Some(properties)).unwrap();
    writer.write(&rows).unwrap();
    writer.into_inner().unwrap()
}

fn numbers(range: std::ops::Range<i64>) -> Vec<u8> {
    parquet(vec![("n", Arc::new(Int64Array::from_iter_values(range)))])
}

const TOTAL: &str = "
    CREATE SOURCE s (n BIGINT) WITH (connector = 'file', path = 'in', format = 'parquet', follow = '${follow:-false}');
    CREATE MATERIALIZED VIEW total AS SELECT count(*) AS rows, sum(n) AS n FROM s;";

fn total(sandbox: &Sandbox) -> String {
    sandbox.run(TOTAL).succeeds();
    sandbox.query("SELECT * FROM total").remove(0)
}

#[test]
fn columns_are_found_by_name_or_in_the_path_and_converted() {
    let sandbox = Sandbox::new();
    let file = parquet(vec![
        ("unused", Arc::new(StringArray::from(vec!["a", "b"]))),
        ("Order ID", Arc::new(Int64Array::from(vec![Some(1), None]))),
        ("price", Arc::new(Float64Array::from(vec![19.99, -0.0]))),
        ("ts", Arc::new(TimestampMillisecondArray::from(vec![1500, 0]).with_timezone("+02:00"))),
        ("born", Arc::new(StringArray::from(vec!["1 March 2024", ""]))),
        ("sizes", Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>([Some([Some(4), Some(5)]), None]))),
    ]);
    sandbox.write("in/shop=a%2Fb/x.parquet", file);
    sandbox.write("in/_metadata", "not data");
    let columns = "(sizes INT[], order_id INT, price DECIMAL(6, 2), ts TIMESTAMP, born DATE, shop TEXT,
                    place BIGINT METADATA FROM 'line_number')";
    let query = "SELECT order_id, price, ts, born, shop, sizes[2], place FROM s ORDER BY place";
    assert_eq!(
        read(&sandbox, columns, "path = 'in', format = 'parquet'", query),
        ["1,19.99,1970-01-01 00:00:01.500,2024-03-01,a/b,5,1", ",0.00,1970-01-01 00:00:00,,a/b,,2"]
    );
    let script = "CREATE SOURCE s (prise DOUBLE) WITH (connector = 'file', path = 'in/*/*.parquet'); SELECT * FROM s;";
    sandbox.run(script).fails(&["x.parquet", "did you mean \"price\""]);
}

#[test]
fn a_value_that_does_not_fit_is_rejected_whether_or_not_it_is_used() {
    let sandbox = Sandbox::new();
    let lists = [1, 1, 1, 1, 1 << 40, 1].map(|item| Some([Some(0), Some(item)]));
    let file = parquet(vec![
        ("id", Arc::new(Int64Array::from_iter_values(1..=6))),
        ("big", Arc::new(Int64Array::from(vec![Some(1), Some(1 << 40), Some(1), None, Some(1), Some(1)]))),
        ("whole", Arc::new(Float64Array::from(vec![1.0, 1.0, 1.5, 1.0, 1.0, 1.0]))),
        ("list", Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists))),
    ]);
    sandbox.write("in.parquet", file);
    let script = "CREATE SOURCE s (id BIGINT, big INT NOT NULL, whole BIGINT, list INT[])
                    WITH (connector = 'file', path = 'in.parquet');
                  CREATE MATERIALIZED VIEW ids AS SELECT id FROM s;";
    sandbox.run(script).exits(3, &["1099511627776", "NOT NULL"]);
    assert_eq!(sandbox.query("SELECT id FROM ids ORDER BY 1"), ["1", "6"]);
    let positions = sandbox.query("SELECT position FROM tine_rejects ORDER BY 1");
    assert_eq!(positions, [2, 3, 4, 5].map(|row| format!("in.parquet:{row}")));
}

#[test]
fn a_file_counts_once_wherever_it_moves_and_must_not_change() {
    let sandbox = Sandbox::new();
    sandbox.write("in/a", numbers(0..10));
    assert_eq!(total(&sandbox), "10,45");
    sandbox.rename("in/a", "in/b");
    sandbox.write("in/a", numbers(100..101));
    assert_eq!(total(&sandbox), "11,145");
    sandbox.write("in/copy", numbers(0..10));
    assert_eq!(total(&sandbox), "21,190");

    sandbox.write("in/later", numbers(1000..1001));
    let added = format!("{TOTAL} CREATE MATERIALIZED VIEW added AS SELECT count(*) AS n FROM s;");
    sandbox.run(&added).succeeds();
    assert_eq!(sandbox.query("SELECT * FROM added"), ["22"]);
    sandbox.remove("in/later");
    sandbox.run(&format!("{added} CREATE MATERIALIZED VIEW most AS SELECT max(n) FROM s;")).fails(&["in/later"]);

    sandbox.write("in/b", numbers(0..11));
    sandbox.run(&added).fails(&["in/b", "--reset"]);
}

#[test]
fn a_half_written_file_is_waited_for() {
    let (sandbox, file) = (Sandbox::new(), numbers(0..10));
    let follow = || sandbox.start(&format!("{TOTAL} SUBSCRIBE TO total;"), &["-p", "follow=true"]);
    follow().finish().fails(&["cannot read in"]);
    sandbox.write("in/a", &file[..file.len() - 1]);
    sandbox.write("in/b", numbers(5..6));
    sandbox.run(TOTAL).fails(&["in/a", "follow = true"]);
    let mut tine = follow();
    while !tine.line().ends_with(",1,1,5") {}
    sandbox.append("in/a", &file[file.len() - 1..]);
    while !tine.line().ends_with(",1,11,50") {}
    sandbox.write("in/c", "n\n1\n");
    tine.finish().fails(&["in/c is not a Parquet file"]);
}

#[test]
fn a_file_is_resumed_and_replayed_from_the_middle() {
    let sandbox = Sandbox::new();
    sandbox.write("in/a", numbers(0..3000));
    let mut tine = sandbox.start(&format!("SET batch_time_ms = 0; {TOTAL} SUBSCRIBE TO total;"), &[]);
    tine.stdout.nth(10).unwrap();
    drop(tine);
    let added = "CREATE MATERIALIZED VIEW added AS SELECT count(*) AS rows, sum(n) AS n FROM s;";
    sandbox.run(&format!("{TOTAL} {added}")).succeeds();
    assert_eq!(sandbox.query("SELECT * FROM total UNION ALL SELECT * FROM added"), ["3000,4498500"; 2]);
}

#[test]
fn columns_may_be_left_out() {
    let sandbox = Sandbox::new();
    sandbox.write("in/day=mon/a.parquet", numbers(1..3));
    assert_eq!(
        read(&sandbox, "", "path = 'in/*/*.parquet'", "SELECT n + 1, day FROM s ORDER BY 1"),
        ["2,mon", "3,mon"]
    );
}

#[test]
fn a_damaged_file_is_named() {
    let (sandbox, mut file) = (Sandbox::new(), numbers(0..10));
    file[4..24].fill(0xff);
    sandbox.write("in/a", file);
    sandbox.run(TOTAL).fails(&["in/a cannot be read as Parquet"]);
}
