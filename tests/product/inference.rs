//! Sources that leave out their columns.

use crate::harness::Sandbox;

#[test]
fn inferred_columns_are_stored_and_outlast_other_data() {
    let script = |path: &str| {
        format!(
            "CREATE SOURCE sales (twice AS n * 2, WATERMARK FOR at AS at)
               WITH (connector = 'file', path = '{path}', timestamp_unit = 's');
             CREATE MATERIALIZED VIEW total AS SELECT sum(twice) AS total FROM sales;"
        )
    };
    let sandbox = Sandbox::with(&[("in/b.csv", "At;N\n1;2\n2;3\n")]);
    sandbox.run(&script("in/*.csv")).succeeds();
    sandbox.write("in/a.csv", "n,at,more\n10,3,x\n1.5,4,y\n");
    sandbox.run(&script("in/?.csv")).exits(3, &["in/a.csv:3", "list the columns in CREATE"]);
    assert_eq!(sandbox.query("SELECT * FROM total"), ["30"]);
    let described = sandbox.query("DESCRIBE sales");
    let columns: Vec<_> = described.iter().map(|row| row.split(',').take(2).collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(columns, ["at TIMESTAMP", "n BIGINT", "twice BIGINT"]);
}

#[test]
fn a_debezium_table_follows_its_events() {
    let schema = r#"{"fields":[{"field":"after","fields":[{"field":"id","type":"int64"},
                    {"field":"at","type":"int64","name":"io.debezium.time.Timestamp"}]}]}"#
        .replace('\n', "");
    let events = [
        r#"{"op":"r","after":{"id":1,"at":1000}}"#,
        r#"{"op":"c","after":{"id":2,"at":2000}}"#,
        r#"{"op":"u","before":{"id":2},"after":{"id":3,"at":3000}}"#,
        r#"{"op":"d","before":{"id":1}}"#,
        r#"{"op":"d","before":{"id":9}}"#,
    ];
    let lines = events.map(|event| format!("{{\"schema\":{schema},\"payload\":{event}}}\n")).concat();
    let sandbox = Sandbox::with(&[("events", &lines)]);
    let script = "CREATE TABLE t (PRIMARY KEY (id), WATERMARK FOR at AS at)
                    WITH (connector = 'file', path = 'events', format = 'debezium-json');";
    sandbox.run(script).succeeds();
    assert_eq!(sandbox.query("SELECT * FROM t"), ["3,1970-01-01 00:00:03"]);
    assert_eq!(sandbox.query("SELECT count(*) FROM tine_rejects"), ["0"]);
}
