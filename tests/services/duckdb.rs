//! DuckDB reads the files that Tine writes, and the other way round.

use std::process::Command;

use crate::harness::Sandbox;

/// The last statement's one value.
fn duckdb(sandbox: &Sandbox, script: &str) -> String {
    let program = "import duckdb, sys; print(duckdb.sql(sys.argv[1]).fetchall()[0][0])";
    let mut python = Command::new(std::env::var("TINE_TEST_DUCKDB_PYTHON").unwrap());
    let output = python.args(["-c", program, script]).current_dir(sandbox.path("")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().into()
}

#[test]
#[ignore = "needs DuckDB; run tests/services/run"]
fn rows_go_from_duckdb_through_tine_and_back_unchanged() {
    let sandbox = Sandbox::new();
    let rows = "SELECT n, ['a/b', 'é =%', NULL][n % 3 + 1] AS shop, (n / 8)::DECIMAL(9, 3) AS price, n / 7 AS ratio,
                  n % 2 = 0 AS even, DATE '2024-01-01' + (n % 400)::INT AS day, make_timestamp(n * 1000003) AS ts,
                  [n::INT, NULL] AS list, {'x': n, 'y': 'y' || n} AS pair FROM range(20000) AS t(n)";
    duckdb(
        &sandbox,
        &format!("COPY ({rows}) TO 'in' (FORMAT parquet, PARTITION_BY shop, ROW_GROUP_SIZE 2048); SELECT 1"),
    );
    let flat = "n, shop, price, ratio, even, day, ts";
    let script = format!(
        "CREATE SOURCE s (n BIGINT, shop TEXT, price DECIMAL(9, 3), ratio DOUBLE, even BOOLEAN, day DATE, ts TIMESTAMP,
                          list INT[], pair STRUCT<x BIGINT, y TEXT>) WITH (connector = 'file', path = 'in/**/*.parquet');
         CREATE SINK p FROM s WITH (connector = 'file', path = 'p', format = 'parquet', partition_by = 'shop');
         CREATE SINK j FROM s WITH (connector = 'file', path = 'j', compression = 'zstd', partition_by = 'shop, even');
         CREATE SINK c AS SELECT {flat} FROM s WITH (connector = 'file', path = 'c', format = 'csv', compression = 'gzip');"
    );
    sandbox.run(&script).succeeds();
    let all = format!("{flat}, list, pair");
    for (files, columns) in [("p/**/*.parquet", &*all), ("j/**/*.jsonl.zst", &all), ("c/*.csv.gz", flat)] {
        let script = format!(
            "CREATE TABLE sent AS SELECT {columns} FROM ({rows}); CREATE TABLE got AS FROM sent LIMIT 0;
             INSERT INTO got SELECT {columns} FROM '{files}';
             SELECT count(*) FROM ((FROM sent EXCEPT ALL FROM got) UNION ALL (FROM got EXCEPT ALL FROM sent))"
        );
        assert_eq!(duckdb(&sandbox, &script), "0", "{files}");
    }
}

#[test]
#[ignore = "needs DuckDB; run tests/services/run"]
fn types_that_arrow_lacks_are_read_rightly_or_not_at_all() {
    let (sandbox, uuid) = (Sandbox::new(), "0a1b2c3d-0000-4000-8000-00000000ffee");
    let rows = format!(
        "SELECT '{uuid}'::UUID AS id, INTERVAL 1 MONTH AS span, unnest(['2024-01-01', 'infinity'])::TIMESTAMP AS ts"
    );
    duckdb(&sandbox, &format!("COPY ({rows}) TO 'in.parquet'; SELECT 1"));
    let source = "CREATE SOURCE s WITH (connector = 'file', path = 'in.parquet');";
    let ended = sandbox.run(&format!("{source} SELECT id FROM s"));
    assert_eq!(ended.exits(3, &["in.parquet:2", "infinite"]), format!("id\n{uuid}\n"));
    sandbox.run(&format!("{source} SELECT span FROM s")).fails(&["span holds INTERVALs"]);
}
