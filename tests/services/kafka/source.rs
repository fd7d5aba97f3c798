use rdkafka::producer::{BaseRecord, Producer};

use super::{Broker, await_rows, serve};
use crate::harness::{PATIENCE, Sandbox, until};

const TOTALS: &str = "CREATE MATERIALIZED VIEW totals AS SELECT count(*) AS c, sum(n) AS s FROM t;";
const SHOW: &str = "SELECT * FROM totals";

pub fn numbers(numbers: impl IntoIterator<Item = i64>) -> impl Iterator<Item = String> {
    numbers.into_iter().map(|n| format!(r#"{{"n":{n}}}"#))
}

/// Counts and sums all that is there now.
pub fn totals(options: &str) -> String {
    format!("CREATE SOURCE t (n BIGINT) WITH ({options}, stop = 'latest'); {TOTALS} {SHOW};")
}

#[test]
#[ignore = "needs Kafka; run tests/services/run"]
fn a_rerun_goes_on_from_its_offsets_and_a_new_view_replays_up_to_them() {
    let (broker, sandbox) = (Broker::shared(), Sandbox::new());
    broker.create("rerun", 3);
    broker.send("rerun", 0, numbers(1..=30_000));
    broker.send("rerun", 1, [r#"{"n":-5}"#, "{broken"]);
    let script = totals(&broker.options("rerun"));
    assert_eq!(sandbox.run(&script).exits(3, &["rejected: rerun[1]@1"]), "c,s\n30001,450014995\n");
    broker.send("rerun", 1, numbers([5]));
    let more = "CREATE MATERIALIZED VIEW small AS SELECT count(*) AS c, min(n) AS m FROM t WHERE n <= 5;";
    assert_eq!(sandbox.run(&format!("{script} {more}")).rows(), ["30002,450015000"]);
    assert_eq!(sandbox.query("SELECT * FROM small"), ["7,-5"]);
}

#[test]
#[ignore = "needs Kafka; run tests/services/run"]
fn metadata_and_where_to_start_and_stop() {
    let broker = Broker::shared();
    broker.create("bounds.a", 2);
    broker.create("bounds.b", 2);
    let record = |topic, value, second: i64| BaseRecord::to(topic).partition(1).payload(value).timestamp(second * 1000);
    let records = [record("bounds.a", "x", 10), record("bounds.a", "y", 20), record("bounds.b", "z", 30).key("k")];
    broker.writer(None).send_all(records);
    let read = |options: &str, columns: &str| {
        let script = format!(
            "CREATE SOURCE t (v TEXT, topic TEXT METADATA, p INT METADATA FROM 'partition', k TEXT METADATA FROM 'key',
                              o BIGINT METADATA FROM 'offset', ts TIMESTAMP METADATA FROM 'timestamp')
               WITH (connector = 'kafka', 'properties.bootstrap.servers' = '{}', {options});
             SELECT {columns} FROM t ORDER BY v;",
            broker.address
        );
        Sandbox::new().run(&script).rows()
    };
    assert_eq!(
        read(r"'topic-pattern' = 'bounds\..', 'scan.bounded.mode' = 'latest-offset'", "*"),
        [
            "x,bounds.a,1,,0,1970-01-01 00:00:10",
            "y,bounds.a,1,,1,1970-01-01 00:00:20",
            "z,bounds.b,1,k,0,1970-01-01 00:00:30"
        ]
    );
    let between = |bounds| read(&format!("topic = 'bounds.a;bounds.b', {bounds}"), "v");
    let flink = "'scan.startup.mode' = 'timestamp', 'scan.startup.timestamp-millis' = '11000', stop = 'latest'";
    assert_eq!(between(flink), ["y", "z"]);
    assert_eq!(between("stop = '1970-01-01T00:00:20Z'"), ["x"]);
    assert_eq!(between("start = 'latest', stop = 'latest'"), [""; 0]);
}

#[test]
#[ignore = "needs Kafka; run tests/services/run"]
fn partitions_and_topics_that_appear_are_read_from_their_beginnings() {
    let (broker, sandbox) = (Broker::shared(), Sandbox::new());
    broker.create("grow.a", 1);
    broker.send("grow.a", 0, numbers([1000]));
    let options = broker.options("grow.*").replace("topic", "topic_pattern");
    let source = format!("CREATE SOURCE t (n INT) WITH ({options}, start = 'latest', discovery_interval = '100 ms');");
    let script = format!("{source} {TOTALS} FLUSH;");
    let server = serve(&sandbox, &script);
    broker.send("grow.a", 0, numbers([1]));
    broker.grow("grow.a", 2);
    broker.send("grow.a", 1, numbers([2]));
    await_rows(&sandbox, SHOW, &["2,3"]);
    drop(server);
    broker.create("grow.b", 1);
    broker.send("grow.b", 0, numbers([4]));
    let _server = serve(&sandbox, &script);
    assert_eq!(sandbox.query(SHOW), ["3,7"]);
}

#[test]
#[ignore = "needs Kafka; run tests/services/run"]
fn it_catches_up_on_a_transactional_topic_and_sees_only_what_committed() {
    let (broker, sandbox) = (Broker::shared(), Sandbox::new());
    broker.create("holes", 1);
    let writer = broker.writer(Some("holes"));
    let begin = |values: &[i64]| {
        writer.0.begin_transaction().unwrap();
        writer.send("holes", 0, numbers(values.to_vec()));
    };
    begin(&[1, 2]);
    writer.0.commit_transaction(PATIENCE).unwrap();
    begin(&[50]);
    writer.0.abort_transaction(PATIENCE).unwrap();
    begin(&[4]);
    writer.0.commit_transaction(PATIENCE).unwrap();
    begin(&[600]);
    let options = broker.options("holes");
    assert_eq!(Sandbox::new().run(&totals(&options)).rows(), ["3,7"]);
    let server = serve(&sandbox, &format!("CREATE SOURCE t (n INT) WITH ({options}); {TOTALS} FLUSH;"));
    assert_eq!(sandbox.query(SHOW), ["3,7"]);
    let is_no_lag = |line: &str| line.contains("component_lag_records{") && line.ends_with(" 0.0");
    until("it reports no lag", || server.admin("GET /metrics", &[], "").1.lines().any(is_no_lag));
    writer.0.commit_transaction(PATIENCE).unwrap();
    await_rows(&sandbox, SHOW, &["4,607"]);
}

#[test]
#[ignore = "needs Kafka; run tests/services/run"]
fn a_tombstone_deletes_its_key() {
    let broker = Broker::shared();
    broker.create("table", 1);
    let put = |key, value| BaseRecord::to("table").key(key).payload(value);
    let delete = |key| BaseRecord::to("table").key(key);
    let (p, q) = (put("p", r#"{"k":"p","n":4}"#), put("q", r#"{"k":"q","n":7}"#));
    broker.writer(None).send_all([p, q, delete("p"), delete("z"), put("q", r#"{"k":"q","n":1}"#)]);
    let script = totals(&broker.options("table").replace("'kafka'", "'upsert-kafka'"));
    Sandbox::new().run(&script).fails(&["needs a key"]);
    let script = script.replace("SOURCE t (", "TABLE t (k TEXT PRIMARY KEY, ");
    assert_eq!(Sandbox::new().run(&script).rows(), ["1,1"]);
}

#[test]
#[ignore = "needs Kafka; run tests/services/run"]
fn an_empty_partition_goes_idle_and_one_with_a_backlog_does_not() {
    let broker = Broker::shared();
    let first_window = |topics: &str, idle_timeout: &str| {
        let (sandbox, options) = (Sandbox::new(), broker.options(topics));
        let script = format!(
            "CREATE SOURCE e (n TIMESTAMP, WATERMARK FOR n AS n)
               WITH ({options}, timestamp_unit = 's', idle_timeout = '{idle_timeout}');
             CREATE MATERIALIZED VIEW w AS SELECT window_start, count(*) AS c FROM TUMBLE(e, n, INTERVAL '10' SECOND)
               GROUP BY window_start EMIT ON WINDOW CLOSE;"
        );
        let _server = serve(&sandbox, &script);
        let first = || sandbox.query("SELECT c FROM w WHERE window_start = TIMESTAMP '1970-01-01 00:00:00'");
        until("the first window closes", || !first().is_empty());
        first()
    };
    broker.create("idle.a", 2);
    broker.send("idle.a", 0, numbers([1, 4, 25]));
    assert_eq!(first_window("idle.a", "1 s"), ["2"]);
    // It takes many polls, and has the same number as the partition that is ahead.
    broker.create("idle.b", 1);
    broker.send("idle.b", 0, vec![format!(r#"{{"n":3,"padding":"{}"}}"#, "x".repeat(10_000)); 1000]);
    assert_eq!(first_window("idle.a;idle.b", "1 ms"), ["1002"]);
}

#[test]
#[ignore = "needs Kafka; run tests/services/run"]
fn history_that_is_gone_is_an_error() {
    let (broker, sandbox) = (Broker::shared(), Sandbox::new());
    let script = totals(&broker.options("gone"));
    sandbox.run(&script).fails(&["topic 'gone' does not exist"]);
    broker.create("gone", 1);
    broker.send("gone", 0, numbers([1, 2]));
    assert_eq!(sandbox.run(&script).rows(), ["2,3"]);
    broker.expire("gone", 2);
    broker.send("gone", 0, numbers([3]));
    assert_eq!(sandbox.run(&script).rows(), ["3,6"]);
    let late_view = format!("{script} CREATE MATERIALIZED VIEW most AS SELECT max(n) AS m FROM t;");
    sandbox.run(&late_view).fails(&["has lost offsets 0 to 1"]);
    broker.send("gone", 0, numbers([4, 5, 6]));
    broker.expire("gone", 5);
    sandbox.run(&script).fails(&["partition 0 of topic 'gone' has lost offsets 3 to 4"]);
    broker.delete("gone");
    sandbox.run(&script).fails(&["topic 'gone' was deleted"]);
    broker.create("gone", 1);
    broker.send("gone", 0, numbers(1..10));
    sandbox.run(&script).fails(&["it was created again"]);
    assert_eq!(sandbox.run_with(&script, &["--reset"]).rows(), ["9,45"]);
}

#[test]
#[ignore = "needs Kafka; run tests/services/run"]
fn a_compacted_topic_is_read_on_but_not_replayed() {
    let (broker, sandbox) = (Broker::shared(), Sandbox::new());
    broker.create_with(
        "compact",
        1,
        &[("cleanup.policy", "compact"), ("segment.ms", "1"), ("min.cleanable.dirty.ratio", "0")],
    );
    let (writer, script) = (broker.writer(None), totals(&broker.options("compact")));
    let put = |key, ms| writer.send_all([BaseRecord::to("compact").key(key).payload(r#"{"n":1}"#).timestamp(ms)]);
    put("a", 1000);
    assert_eq!(sandbox.run(&script).rows(), ["1,1"]);
    put("a", 2000);
    put("b", 3000);
    until("the first message is compacted away", || broker.read("compact").len() == 2);
    assert_eq!(sandbox.run(&script).rows(), ["3,3"]);
    sandbox
        .run(&format!("{script} CREATE MATERIALIZED VIEW most AS SELECT max(n) AS m FROM t;"))
        .fails(&["was compacted"]);
}

#[test]
#[ignore = "needs Kafka; run tests/services/run"]
fn columns_are_inferred_from_the_first_messages() {
    let broker = Broker::shared();
    broker.create("infer", 2);
    broker.send("infer", 1, numbers([2, 5]));
    let script = totals(&broker.options("infer")).replace("(n BIGINT)", "");
    assert_eq!(Sandbox::new().run(&script).rows(), ["2,7"]);
}

#[test]
#[ignore = "needs Kafka; run tests/services/run"]
fn a_flush_covers_what_was_sent_before_it_while_more_keeps_coming() {
    let (broker, sandbox) = (Broker::shared(), Sandbox::new());
    broker.create("steady", 2);
    let server = serve(&sandbox, &format!("CREATE SOURCE t (n INT) WITH ({}); {TOTALS}", broker.options("steady")));
    let writer = broker.writer(None);
    std::thread::scope(|scope| {
        let (broker, sandbox) = (&broker, &sandbox);
        let checks = scope.spawn(move || {
            for sum in 1..=5 {
                broker.send("steady", 1, numbers([1]));
                server.json("POST /sql", "FLUSH");
                assert_eq!(sandbox.query("SELECT s FROM totals"), [sum.to_string()]);
            }
        });
        while !checks.is_finished() {
            writer.send("steady", 0, numbers([0]));
        }
    });
}

#[test]
fn options_that_would_break_the_guarantee_are_refused() {
    let unused = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = unused.local_addr().unwrap();
    let refused = |option: &str, words: &[&str]| {
        let script = totals(&format!("connector = 'kafka', brokers = '{address}', topic = 't', {option}"));
        Sandbox::new().run(&script).fails(words);
    };
    refused("'properties.isolation.level' = 'read_uncommitted'", &["must be 'read_committed'"]);
    refused("'properties.topic.auto.offset.reset' = 'earliest'", &["would skip lost messages"]);
    refused("'properties.fetch.max.byte' = '1'", &["No such configuration property"]);
    refused("'scan.startup.mod' = 'latest'", &["did you mean 'scan.startup.mode'?"]);
    refused("start = 'group-offsets'", &["must be 'earliest', 'latest' or a time"]);
}
