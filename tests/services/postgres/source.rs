use super::server::await_rows;
use super::{AT, Postgres, Tine};
use crate::harness::example;

const LEFT_BEHIND: &str = "SELECT (SELECT count(*) FROM pg_replication_slots), (SELECT count(*) FROM pg_publication)";
const PAIRS: &str = "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b')";

fn pairs() -> String {
    format!("CREATE TABLE t (id INT PRIMARY KEY, v TEXT) WITH ({AT});")
}

#[test]
#[ignore = "needs PostgreSQL; run tests/services/run"]
fn every_type_makes_the_round_trip_by_snapshot_and_by_stream() {
    let postgres = Postgres::start();
    let insert = r#"INSERT INTO typed VALUES
        (nextval('ids'), true, -32768, 9223372036854775807, 0.1, 'NaN', -12345678.90, E'새\t"\\N"\n', '\x00ff5c', '2024-02-29',
         '23:59:59.000001', '1969-12-31 23:59:59.5', '2024-03-01 08:15+09', '-1 year -2 months 3 days -04:05:06.7',
         '{1,NULL,-3}', ARRAY['a,"b\', 'NULL', NULL, '', '{}'], '{"a": [1, null]}', '{"\\x00",""}', '{"1 day 02:00:00"}'),
        (nextval('ids'), false, 0, 0, '-Infinity', 5e-324, 0, '', '', '0001-01-01', '00:00', '9999-12-31', '1900-01-01', '0',
         '{}', '{" "}', 'null', '{}', '{}');
        INSERT INTO typed VALUES (nextval('ids'))"#;
    postgres.run(&format!(
        r#"CREATE SEQUENCE ids; CREATE TABLE typed (id int PRIMARY KEY, a bool, b int2, c int8, d real, e float8,
             f numeric(10, 2), "G" text, h bytea, i date, j time, k timestamp, l timestamptz, m interval, n int[], o text[],
             p jsonb, q bytea[], r interval[]); {insert}"#
    ));
    let tine = Tine::of(&postgres);
    let script =
        format!("CREATE TABLE typed WITH ({AT}, on_error = 'fail'); CREATE SINK copied FROM typed WITH ({AT});");
    tine.run(&script).succeeds();
    postgres.run(insert);
    tine.run(&script).succeeds();
    assert_eq!(postgres.rows("SELECT * FROM copied ORDER BY id"), postgres.rows("SELECT * FROM typed ORDER BY id"));
    let types = |table| {
        postgres.rows(&format!(
            "SELECT format_type(atttypid, atttypmod) FROM pg_attribute
         WHERE attrelid = '{table}'::regclass AND attnum > 0 AND attname <> 'p' ORDER BY attnum"
        ))
    };
    assert_eq!(types("copied"), types("typed"));
}

#[test]
#[ignore = "needs PostgreSQL; run tests/services/run"]
fn each_kind_of_change_is_followed() {
    let postgres = Postgres::start();
    postgres.run(
        "CREATE TABLE plain (id int PRIMARY KEY, n int, big text);
         CREATE TABLE whole (id int UNIQUE NOT NULL, n int, big text); ALTER TABLE whole REPLICA IDENTITY FULL;
         CREATE TABLE parted (id int PRIMARY KEY, n int, big text) PARTITION BY RANGE (id);
         CREATE TABLE low PARTITION OF parted FOR VALUES FROM (0) TO (5);
         CREATE TABLE high (big text, n int, id int PRIMARY KEY); ALTER TABLE parted ATTACH PARTITION high DEFAULT",
    );
    let tables = ["plain", "whole", "parted"];
    let tine = Tine::of(&postgres);
    let create = |table| format!("CREATE TABLE {table} (big TEXT, n BIGINT, id INT PRIMARY KEY) WITH ({AT});");
    let (_server, mut client) = tine.serve(&tables.map(create).concat());
    let big = "(SELECT string_agg(md5(i::text), '') FROM generate_series(1, 1000) i)";
    let steps = [
        format!("INSERT INTO @ VALUES (1, 1, {big}), (2, 2, NULL), (3, 3, {big})"),
        "UPDATE @ SET n = n + 10".into(),
        "UPDATE @ SET id = id + 10 WHERE id < 3".into(),
        format!(
            "INSERT INTO @ VALUES (4, 4, {big}); UPDATE @ SET n = 5 WHERE id = 4; UPDATE @ SET id = 0 WHERE id = 4"
        ),
        "UPDATE @ SET n = 0 WHERE id = 3; DELETE FROM @ WHERE id IN (3, 12)".into(),
        "ALTER TABLE @ ADD extra int DEFAULT 1; INSERT INTO @ SELECT i, i FROM generate_series(20, 60) i".into(),
        "INSERT INTO @ VALUES (7, 7); TRUNCATE @; INSERT INTO @ VALUES (1, 8), (20, 20), (8, 8)".into(),
        "ALTER TABLE @ ALTER n TYPE bigint USING n * 1000".into(),
        "TRUNCATE low; DELETE FROM @ WHERE id = 8".into(),
    ];
    for step in steps {
        tables.iter().for_each(|table| postgres.run(&step.replace('@', table)));
        for table in tables {
            let query = format!("SELECT id, n, md5(big) FROM {table} ORDER BY id");
            await_rows(&mut client, &query, &postgres.rows(&query).iter().map(String::as_str).collect::<Vec<_>>());
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL; run tests/services/run"]
fn the_slot_moves_while_the_table_is_idle_and_goes_with_its_source() {
    let postgres = Postgres::start();
    postgres.run(PAIRS);
    let tine = Tine::of(&postgres);
    let (server, mut client) = tine.serve(&pairs());
    await_rows(&mut client, "SELECT count(*) FROM t", &["2"]);
    postgres.run("CREATE TABLE other AS SELECT generate_series(1, 10000)");
    let end = &postgres.rows("SELECT pg_current_wal_lsn()")[0];
    postgres.await_rows(&format!("SELECT confirmed_flush_lsn >= '{end}' FROM pg_replication_slots"), &["t"]);
    client.batch_execute("DROP TABLE t").unwrap();
    assert_eq!(postgres.rows(LEFT_BEHIND), ["0,0"]);

    client.batch_execute(&pairs()).unwrap();
    await_rows(&mut client, "SELECT count(*) FROM t", &["2"]);
    server.json("POST /api/v1/topology/job/kill/0?purge=true", "");
    assert_eq!(postgres.rows(LEFT_BEHIND), ["0,0"]);

    let tine = Tine::of(&postgres);
    tine.run(&pairs()).succeeds();
    assert_eq!(postgres.rows(LEFT_BEHIND), ["1,1"]);
    tine.start("SELECT 1", &["--reset"]).finish().succeeds();
    assert_eq!(postgres.rows(LEFT_BEHIND), ["0,0"]);
}

#[test]
#[ignore = "needs PostgreSQL; run tests/services/run"]
fn history_that_the_slot_has_lost_is_an_error() {
    let postgres = Postgres::start_with(&[], &["--max_slot_wal_keep_size=1MB", "--checkpoint_timeout=1h"]);
    postgres.run(PAIRS);
    let started = || {
        let tine = Tine::of(&postgres);
        tine.run(&pairs()).succeeds();
        postgres.await_rows("SELECT count(*) FROM pg_replication_slots WHERE active", &["0"]);
        tine
    };
    let tine = started();
    postgres.run("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots");
    tine.run(&pairs()).fails(&["is gone", "--reset"]);

    let tine = started();
    tine.roll_back(|| {
        postgres.run("DELETE FROM t");
        let (end, _running) = (&postgres.rows("SELECT pg_current_wal_lsn()")[0], tine.start(&pairs(), &[]));
        postgres.await_rows(&format!("SELECT confirmed_flush_lsn >= '{end}' FROM pg_replication_slots"), &["t"]);
    });
    tine.run(&pairs()).fails(&["older copy"]);

    let tine = started();
    for id in 3..6 {
        postgres.run(&format!("INSERT INTO t VALUES ({id}); SELECT pg_switch_wal()"));
    }
    postgres.run("CHECKPOINT");
    tine.run(&pairs()).fails(&["was invalidated"]);
}

#[test]
#[ignore = "needs PostgreSQL; run tests/services/run"]
fn a_table_that_cannot_be_followed_is_refused_and_left_alone() {
    let postgres = Postgres::start();
    let cases = [
        ("SELECT", r#"has no table "t""#),
        ("CREATE TABLE t (id int, v text)", "has no key to replicate by"),
        ("CREATE TABLE t (id int PRIMARY KEY DEFERRABLE, v text)", "has no key to replicate by"),
        ("CREATE TABLE t (id int PRIMARY KEY, v text); ALTER TABLE t REPLICA IDENTITY NOTHING", "has no key"),
        ("CREATE TABLE t (id int, v text PRIMARY KEY)", "is replicated by (v)"),
        ("CREATE TABLE t (id int PRIMARY KEY, w text)", r#"has no column "v"; its columns are id, w"#),
        ("CREATE TABLE t (id int PRIMARY KEY, v int GENERATED ALWAYS AS (id) STORED)", "is generated"),
        ("CREATE UNLOGGED TABLE t (id int PRIMARY KEY, v text)", "not a logged table"),
    ];
    for (create, message) in cases {
        postgres.run(&format!("DROP TABLE IF EXISTS t; {create}"));
        Tine::of(&postgres).run(&pairs()).fails(&[message]);
        assert_eq!(postgres.rows(LEFT_BEHIND), ["0,0"]);
    }
    let url = postgres.url.replace('@', "-wrong@");
    Tine { url: &url, ..Tine::of(&postgres) }.run(&pairs()).fails(&["password authentication failed"]);
    Tine::of(&postgres).run(&format!("CREATE TABLE t (id INT) WITH ({AT})")).fails(&["needs the PRIMARY KEY"]);
}

#[test]
#[ignore = "needs PostgreSQL; run tests/services/run"]
fn a_look_up_waits_for_the_first_snapshot() {
    let postgres = Postgres::start();
    postgres.run("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t SELECT i, md5(i::text) FROM generate_series(1, 50000) i");
    let tine = Tine::of(&postgres);
    tine.sandbox.write("ids.csv", "id\n1\n50000\n50001\n");
    let script = format!(
        "CREATE TABLE t (id INT PRIMARY KEY, v TEXT) WITH ('connector' = 'postgres-cdc', 'hostname' = '127.0.0.1',
           'port' = '{}', 'username' = 'app', 'password' = '{}', 'database-name' = 'postgres', 'schema-name' = 'public',
           'table-name' = 't', 'slot.name' = 'flink', 'decoding.plugin.name' = 'pgoutput');
         CREATE SOURCE ids (id INT) WITH (connector = 'file', path = 'ids.csv');
         CREATE MATERIALIZED VIEW found AS
           SELECT ids.id FROM ids JOIN t FOR SYSTEM_TIME AS OF proctime() ON ids.id = t.id",
        postgres.port,
        super::server::PASSWORD
    );
    assert_eq!(tine.query(&script, "SELECT id FROM found ORDER BY id").rows(), ["1", "50000"]);
}

#[test]
#[ignore = "needs PostgreSQL; run tests/services/run"]
fn the_example_keeps_totals() {
    let postgres = Postgres::start();
    postgres.run(
        "CREATE TABLE orders (id int PRIMARY KEY, customer text, amount numeric(10, 2));
         INSERT INTO orders VALUES (1, 'a', 1.50), (2, 'a', 2), (3, 'b', 4)",
    );
    let tine = Tine::of(&postgres);
    let _running = tine.start(&std::fs::read_to_string(example("connectors/postgres.sql")).unwrap(), &[]);
    postgres.await_rows("SELECT * FROM spending ORDER BY 1", &["a,2,3.50", "b,1,4.00"]);
    postgres.run("UPDATE orders SET customer = 'a' WHERE id = 3");
    postgres.await_rows("SELECT * FROM spending", &["a,3,7.50"]);
}

#[test]
#[ignore = "needs PostgreSQL; run tests/services/run"]
fn an_ordinary_user_reads_metadata_and_is_told_of_a_dropped_column() {
    let postgres = Postgres::start();
    postgres.run(&format!(
        "{PAIRS}; CREATE USER owner REPLICATION PASSWORD 'a@b/c'; ALTER TABLE t OWNER TO owner;
         GRANT CREATE ON DATABASE postgres TO owner"
    ));
    let url = format!("postgresql://owner:a%40b%2Fc@127.0.0.1:{}/postgres", postgres.port);
    let tine = Tine { url: &url, ..Tine::of(&postgres) };
    let script = format!(
        "CREATE TABLE t (stamp TIMESTAMPTZ METADATA FROM 'op_ts', id INT PRIMARY KEY, loud AS upper(v), v TEXT NOT NULL,
           lsn BIGINT METADATA FROM 'lsn') WITH ({AT})"
    );
    let query = "SELECT id, loud, stamp BETWEEN now() - INTERVAL '1' HOUR AND now(), lsn > 0 FROM t ORDER BY id";
    assert_eq!(tine.query(&script, query).rows(), ["1,A,,true", "2,B,,true"]);
    postgres.run("TRUNCATE t; INSERT INTO t VALUES (2, 'c'), (3, 'd'); DELETE FROM t WHERE id = 3");
    assert_eq!(tine.query(&script, query).rows(), ["2,C,true,true"]);
    postgres.run("ALTER TABLE t DROP v; INSERT INTO t VALUES (4)");
    tine.run(&script).fails(&[r#"has no column "v""#]);
}
